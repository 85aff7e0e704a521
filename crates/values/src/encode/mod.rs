//! Appends a column's cells to a buffer, as JSON or as text.

mod scalar;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::*;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::prelude::{BASE64_STANDARD, Engine};
use penstock_plan::types::{ANY, TEXT};
use penstock_plan::{Result, hidden};

use crate::convert::cast;
use crate::{canonical_type, convert};
pub use scalar::write_json_string;
use scalar::*;

/// The longest text that a view holds in itself.
const INLINE_BYTES: usize = 12;

/// How a date or a time from a script starts in `any`: its first digit is written as an escape. It is plain text to
/// whatever reads the JSON, while a later script knows to make it a date again.
pub const TIME_MARK: &str = "\"\\u003";

/// One column, made ready to be written cell by cell.
///
/// | type | JSON | text |
/// | --- | --- | --- |
/// | null | `null` | nothing |
/// | boolean | `true` | `True` |
/// | float | `1.0`, `1e+16`; `null` unless finite | the same; `NaN`, `inf`, `-inf` |
/// | timestamp, date, time, duration | a string | RFC 3339 in UTC; ISO 8601 |
/// | bytes | a string | base64 |
/// | list, row, map | nested | their JSON |
/// | any | as it is held | as the value's own type |
pub struct Encoder {
    nulls: Option<NullBuffer>,
    cells: Cells,
}

/// The tag is a plain byte, which is quicker to branch on than one hidden in a field.
#[repr(u8)]
enum Cells {
    Integer(ScalarBuffer<i64>),
    Float(ScalarBuffer<f64>),
    Text(StringViewArray),
    Timestamp(ScalarBuffer<i64>, Day),
    Rare(RareCells),
}

/// Kept apart, so that the code for the usual types is small enough to inline in a writer's loop.
enum RareCells {
    Null,
    Boolean(BooleanBuffer),
    Unsigned(ScalarBuffer<u64>),
    NarrowFloat(ScalarBuffer<f32>),
    Decimal(ScalarBuffer<i128>, usize),
    /// Numbers that are already spelled out.
    Digits(StringViewArray),
    Date(ScalarBuffer<i32>),
    Any(LargeBinaryArray),
    List(OffsetBuffer<i32>, Box<Encoder>),
    Map(OffsetBuffer<i32>, Box<[Encoder; 2]>),
    /// Each field's encoder, after the JSON that leads up to its value, padded, and its length.
    Row(Vec<(Vec<u8>, usize, Encoder)>),
}

impl Encoder {
    /// Prepares a column of any type.
    pub fn new(array: &ArrayRef) -> Result<Self> {
        let cells = match array.data_type() {
            DataType::Union(fields, _) => Cells::Rare(RareCells::Any(chosen_values(array.as_union(), fields)?)),
            other => Cells::new(&convert(array, &canonical_type(other))?)?,
        };
        Ok(Self { nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0), cells })
    }

    /// Prepares the visible columns of `batch` as one column of rows, in the batch's order.
    pub fn of_rows(batch: &RecordBatch) -> Result<Self> {
        let columns = batch.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(batch.columns());
        Self::of_columns(columns.filter(|(name, _)| !hidden::is_hidden(name)))
    }

    /// Prepares named columns as one column of rows.
    pub fn of_columns<'a>(columns: impl IntoIterator<Item = (&'a str, &'a ArrayRef)>) -> Result<Self> {
        Ok(Self { nulls: None, cells: Cells::Rare(RareCells::row(columns)?) })
    }

    /// Whether a cell is null.
    #[inline(always)]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a cell as compact JSON.
    #[inline(always)]
    pub fn json(&self, row: usize, out: &mut Vec<u8>) {
        if self.is_null(row) { out.extend_from_slice(b"null") } else { self.cells.write::<true>(row, out) }
    }

    /// Appends a cell as text, with no quotes. A null adds nothing.
    #[inline(always)]
    pub fn text(&self, row: usize, out: &mut Vec<u8>) {
        if !self.is_null(row) {
            self.cells.write::<false>(row, out);
        }
    }

    /// A cell as JSON, for a message.
    pub fn to_json(&self, row: usize) -> String {
        let mut json = Vec::new();
        self.json(row, &mut json);
        String::from_utf8_lossy(&json).into_owned()
    }
}

fn values<T: ArrowPrimitiveType>(array: &ArrayRef) -> ScalarBuffer<T::Native> {
    array.as_primitive::<T>().values().clone()
}

/// The same values, with no [`TIME_MARK`].
fn unmarked(values: &LargeBinaryArray) -> LargeBinaryArray {
    let offsets = values.value_offsets();
    if !values.value_data()[offsets[0] as usize..offsets[values.len()] as usize].contains(&b'\\') {
        return values.clone();
    }
    let unmark = |json| {
        let text = String::from_utf8_lossy(json);
        let mut pieces = text.split(TIME_MARK);
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |text, piece| {
            text + if piece.starts_with(char::is_numeric) { "\"" } else { TIME_MARK } + piece
        })
    };
    values.iter().map(|json| json.map(unmark)).collect()
}

/// The JSON of the value that each cell of a union holds.
fn chosen_values(union: &UnionArray, fields: &UnionFields) -> Result<LargeBinaryArray> {
    let branches = fields.iter().map(|(id, _)| Ok((id, Encoder::new(union.child(id))?))).collect::<Result<Vec<_>>>()?;
    let chosen = |row| branches.iter().find(|(id, _)| *id == union.type_id(row));
    Ok((0..union.len()).map(|row| Some(chosen(row)?.1.to_json(union.value_offset(row)))).collect())
}

fn spell_all(array: &ArrayRef) -> Result<StringViewArray> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false))?;
    (0..array.len()).map(|row| spell(&formatter, row).map(Some)).collect()
}

impl Cells {
    fn new(array: &ArrayRef) -> Result<Self> {
        use DataType::*;
        Ok(Self::Rare(match array.data_type() {
            Int64 => return Ok(Self::Integer(values::<Int64Type>(array))),
            Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 => return Self::new(&cast(array, &Int64)?),
            Float64 => return Ok(Self::Float(values::<Float64Type>(array))),
            &TEXT => return Ok(Self::Text(array.as_string_view().clone())),
            Timestamp(..) => {
                let times = values::<TimestampMicrosecondType>(array);
                let day = Day::of(times.first().copied().unwrap_or_default());
                return Ok(Self::Timestamp(times, day));
            }
            BinaryView => {
                let base64 =
                    array.as_binary_view().iter().map(|bytes| bytes.map(|bytes| BASE64_STANDARD.encode(bytes)));
                return Ok(Self::Text(base64.collect()));
            }
            Null => RareCells::Null,
            Boolean => RareCells::Boolean(array.as_boolean().values().clone()),
            UInt64 => RareCells::Unsigned(values::<UInt64Type>(array)),
            Float32 => RareCells::NarrowFloat(values::<Float32Type>(array)),
            Decimal128(_, scale @ 0..) => RareCells::Decimal(values::<Decimal128Type>(array), *scale as usize),
            Decimal128(..) | Decimal256(..) => RareCells::Digits(spell_all(array)?),
            Date32 => RareCells::Date(values::<Date32Type>(array)),
            &ANY => RareCells::Any(unmarked(array.as_binary())),
            List(_) => {
                let list = array.as_list::<i32>();
                RareCells::List(list.offsets().clone(), Box::new(Encoder::new(list.values())?))
            }
            Map(..) => {
                let map = array.as_map();
                let entries = [Encoder::new(&convert(map.keys(), &TEXT)?)?, Encoder::new(map.values())?];
                RareCells::Map(map.offsets().clone(), Box::new(entries))
            }
            Struct(_) => RareCells::row(array.as_struct().column_names().into_iter().zip(array.as_struct().columns()))?,
            _ => return Self::new(&(Arc::new(spell_all(array)?) as ArrayRef)),
        }))
    }

    #[inline(always)]
    fn write<const JSON: bool>(&self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Integer(values) => write_integer(values[row], out),
            Self::Float(values) => write_float::<JSON>(values[row], out),
            Self::Text(texts) if JSON => write_json_string(texts.value(row).as_bytes(), out),
            Self::Text(texts) => match texts.views()[row] {
                view if view as u32 as usize <= INLINE_BYTES => {
                    write_prefix((view >> 32).to_le_bytes(), view as u32 as usize, out);
                }
                view => {
                    let ByteView { length, buffer_index, offset, .. } = view.into();
                    write_start(&texts.data_buffers()[buffer_index as usize][offset as usize..], length as usize, out);
                }
            },
            Self::Timestamp(times, day) => quoted::<JSON>(out, |out| day.write(times[row], out)),
            Self::Rare(cells) => cells.write::<JSON>(row, out),
        }
    }
}

impl RareCells {
    fn row<'a>(columns: impl IntoIterator<Item = (&'a str, &'a ArrayRef)>) -> Result<Self> {
        let fields = columns.into_iter().enumerate().map(|(index, (name, column))| {
            let mut lead = Vec::from_iter((index > 0).then_some(b','));
            write_json_string(name.as_bytes(), &mut lead);
            lead.push(b':');
            let length = lead.len();
            lead.resize(length.max(SHORT_BYTES), 0);
            Ok((lead, length, Encoder::new(column)?))
        });
        Ok(Self::Row(fields.collect::<Result<_>>()?))
    }

    #[inline(never)]
    fn write<const JSON: bool>(&self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Null => {}
            Self::Boolean(bits) => write_boolean::<JSON>(bits.value(row), out),
            Self::Unsigned(values) => write_long(values[row], out),
            Self::NarrowFloat(values) => write_float::<JSON>(values[row], out),
            Self::Decimal(values, scale) => write_decimal(values[row], *scale, out),
            Self::Digits(digits) => out.extend_from_slice(digits.value(row).as_bytes()),
            Self::Date(days) => quoted::<JSON>(out, |out| write_date(days[row], out)),
            Self::Any(values) if JSON => out.extend_from_slice(values.value(row)),
            Self::Any(values) => write_any_as_text(values.value(row), out),
            Self::List(offsets, items) => enclose(*b"[]", span(offsets, row), out, |item, out| items.json(item, out)),
            Self::Map(offsets, entries) => enclose(*b"{}", span(offsets, row), out, |entry, out| {
                entries[0].json(entry, out);
                out.push(b':');
                entries[1].json(entry, out);
            }),
            Self::Row(fields) => {
                out.push(b'{');
                for (lead, length, field) in fields {
                    write_start(lead, *length, out);
                    field.json(row, out);
                }
                out.push(b'}');
            }
        }
    }
}

#[inline(always)]
fn quoted<const JSON: bool>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    if JSON {
        out.push(b'"');
    }
    write(out);
    if JSON {
        out.push(b'"');
    }
}

fn span(offsets: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn enclose([open, close]: [u8; 2], items: Range<usize>, out: &mut Vec<u8>, write: impl Fn(usize, &mut Vec<u8>)) {
    out.push(open);
    for item in items.clone() {
        out.extend((item > items.start).then_some(b','));
        write(item, out);
    }
    out.push(close);
}

fn write_boolean<const JSON: bool>(value: bool, out: &mut Vec<u8>) {
    let words = if JSON { ["false", "true"] } else { ["False", "True"] };
    out.extend_from_slice(words[usize::from(value)].as_bytes());
}

fn write_any_as_text(json: &[u8], out: &mut Vec<u8>) {
    match json {
        b"true" | b"false" => write_boolean::<false>(json == b"true", out),
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => out.extend_from_slice(text),
        [b'"', ..] => out.extend_from_slice(serde_json::from_slice(json).as_ref().map_or(json, String::as_bytes)),
        _ => out.extend_from_slice(json),
    }
}

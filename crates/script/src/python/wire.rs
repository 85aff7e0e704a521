//! Columns as the runner reads and writes them; `penstock_wire.py` is the other half.
//!
//! A message is a run of parts, each after its length. A column is a part that lists its null rows, and then the parts
//! that its type calls for. Both ends are on one machine, so numbers are in its own byte order.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::*;
use penstock_plan::types::{ANY, BYTES, TEXT};
use penstock_plan::{Error, Result};
use penstock_values::convert;
use serde_json::value::RawValue;
use serde_json::{Value, json};

const LENGTH: usize = size_of::<u64>();

/// A type as the runner knows it: its kind, and the name and type of each of its parts.
pub fn describe(data_type: &DataType) -> Value {
    let parts = |fields: &[FieldRef]| -> Vec<Value> {
        fields.iter().map(|field| json!([field.name(), describe(field.data_type())])).collect()
    };
    let (kind, parts) = match data_type {
        DataType::List(item) => ("array", parts(std::slice::from_ref(item))),
        DataType::Map(entry, _) => ("map", parts(std::slice::from_ref(entry))),
        DataType::Struct(fields) => ("object", parts(fields)),
        scalar => (kind(scalar), Vec::new()),
    };
    json!([kind, parts])
}

fn kind(scalar: &DataType) -> &'static str {
    match scalar {
        DataType::Boolean => "boolean",
        DataType::UInt64 => "unsigned",
        DataType::Timestamp(..) => "timestamp",
        DataType::Date32 => "date",
        DataType::Decimal128(..) | DataType::Decimal256(..) => "decimal",
        &TEXT => "string",
        &BYTES => "bytes",
        number if number.is_integer() => "integer",
        number if number.is_floating() => "number",
        _ => "any",
    }
}

/// A message being written.
pub struct Message(Vec<u8>);

impl Message {
    pub fn new(header: &Value) -> Self {
        let mut message = Self(vec![0; LENGTH]);
        message.add(header.to_string().as_bytes());
        message
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.close(0);
        self.0
    }

    /// Fills in the length that was left blank at `start`.
    fn close(&mut self, start: usize) {
        let length = (self.0.len() - start - LENGTH) as u64;
        self.0[start..start + LENGTH].copy_from_slice(&length.to_le_bytes());
    }

    fn part(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.0.len();
        self.0.extend([0; LENGTH]);
        write(&mut self.0);
        self.close(start);
    }

    fn add(&mut self, bytes: &[u8]) {
        self.part(|out| out.extend_from_slice(bytes));
    }

    fn counts(&mut self, counts: impl Iterator<Item = usize>) {
        self.part(|out| counts.for_each(|count| out.extend((count as i64).to_ne_bytes())));
    }

    fn numbers<T: ArrowPrimitiveType>(&mut self, column: &ArrayRef) -> Result<()> {
        self.add(cast(column, &T::DATA_TYPE)?.as_primitive::<T>().values().inner());
        Ok(())
    }

    fn pieces<'a>(&mut self, pieces: impl Iterator<Item = &'a [u8]> + Clone) {
        self.counts(pieces.clone().map(<[u8]>::len));
        self.part(|out| pieces.for_each(|piece| out.extend_from_slice(piece)));
    }

    /// Python splits at a character much faster than it slices, so lengths are sent only if some text holds a NUL.
    fn texts(&mut self, texts: &StringViewArray) {
        let (start, pieces) = (self.0.len(), (0..texts.len()).map(|row| texts.value(row).as_bytes()));
        self.add(&[]);
        self.part(|out| {
            for piece in pieces.clone() {
                out.extend_from_slice(piece);
                out.push(0);
            }
        });
        if self.0[start + 2 * LENGTH..].iter().filter(|byte| **byte == 0).count() != texts.len() {
            self.0.truncate(start);
            self.pieces(pieces);
        }
    }

    fn items(&mut self, offsets: &OffsetBuffer<i32>, items: &dyn Array) -> Result<()> {
        self.counts(offsets.lengths());
        let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        self.column(&items.slice(first, last - first))
    }

    pub fn column(&mut self, column: &ArrayRef) -> Result<()> {
        let nulls = column.logical_nulls().map_or_else(|| BooleanBuffer::new_unset(0), |valid| !valid.inner());
        self.counts(nulls.set_indices());
        match (column.data_type(), kind(column.data_type())) {
            (DataType::List(_), _) => self.items(column.as_list().offsets(), column.as_list::<i32>().values())?,
            (DataType::Map(..), _) => self.items(column.as_map().offsets(), column.as_map().entries())?,
            (DataType::Struct(_), _) => column.as_struct().columns().iter().try_for_each(|part| self.column(part))?,
            (_, "boolean") => self.part(|out| out.extend(column.as_boolean().values().iter().map(u8::from))),
            (_, "integer" | "timestamp" | "date") => self.numbers::<Int64Type>(column)?,
            (_, "unsigned") => self.numbers::<UInt64Type>(column)?,
            (_, "number") => self.numbers::<Float64Type>(column)?,
            (_, "string" | "decimal") => self.texts(convert(column, &TEXT)?.as_string_view()),
            (_, "bytes") => self.pieces((0..column.len()).map(|row| column.as_binary_view().value(row))),
            _ => {
                let values = convert(column, &ANY)?;
                self.part(|out| {
                    for json in values.as_binary::<i64>() {
                        out.extend_from_slice(json.unwrap_or(b"null"));
                        out.push(b',');
                    }
                });
            }
        }
        Ok(())
    }
}

/// The parts of a message that are yet to be read.
pub struct Parts<'a>(pub &'a [u8]);

pub fn garbled() -> Error {
    Error::internal("the Python runner's answer makes no sense")
}

impl<'a> Parts<'a> {
    pub fn next(&mut self) -> Result<&'a [u8]> {
        let (length, rest) = self.0.split_first_chunk().ok_or_else(garbled)?;
        let (part, rest) = rest.split_at_checked(u64::from_le_bytes(*length) as usize).ok_or_else(garbled)?;
        self.0 = rest;
        Ok(part)
    }

    fn numbers<T: ArrowNativeType>(&mut self, read: impl Fn([u8; 8]) -> T) -> Result<ScalarBuffer<T>> {
        Ok(self.next()?.as_chunks().0.iter().map(|bytes| read(*bytes)).collect())
    }

    fn offsets(&mut self) -> Result<OffsetBuffer<i32>> {
        let lengths = self.numbers(u64::from_ne_bytes)?;
        if i32::try_from(lengths.iter().copied().fold(0, u64::saturating_add)).is_err() {
            return Err(Error::data("a script's results for one batch are larger than 2 GiB"));
        }
        Ok(OffsetBuffer::from_lengths(lengths.iter().map(|length| *length as usize)))
    }

    fn nulls(&mut self, rows: usize) -> Result<Option<NullBuffer>> {
        let mut valid = BooleanBufferBuilder::new(rows);
        valid.append_n(rows, true);
        let nulls = self.numbers(u64::from_ne_bytes)?;
        nulls.iter().filter(|row| **row < rows as u64).for_each(|row| valid.set_bit(*row as usize, false));
        Ok((!nulls.is_empty()).then(|| valid.finish().into()))
    }

    pub fn column(&mut self, data_type: &DataType, rows: usize) -> Result<ArrayRef> {
        let nulls = self.nulls(rows)?;
        let column: ArrayRef = match (data_type, kind(data_type)) {
            (DataType::List(item), _) => {
                let offsets = self.offsets()?;
                let items = self.column(item.data_type(), offsets[offsets.len() - 1] as usize)?;
                Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?)
            }
            (DataType::Map(entry, sorted), _) => {
                let offsets = self.offsets()?;
                let entries = self.column(entry.data_type(), offsets[offsets.len() - 1] as usize)?;
                Arc::new(MapArray::try_new(entry.clone(), offsets, entries.as_struct().clone(), nulls, *sorted)?)
            }
            (DataType::Struct(fields), _) => {
                let parts = fields.iter().map(|field| self.column(field.data_type(), rows)).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), parts, nulls, rows)?)
            }
            (_, "boolean") => {
                let bytes = self.next()?;
                Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(bytes.len(), |row| bytes[row] != 0), nulls))
            }
            (_, "integer" | "timestamp" | "date") => {
                cast(&Int64Array::try_new(self.numbers(i64::from_ne_bytes)?, nulls)?, data_type)?
            }
            (_, "unsigned") => Arc::new(UInt64Array::try_new(self.numbers(u64::from_ne_bytes)?, nulls)?),
            (_, "number") => cast(&Float64Array::try_new(self.numbers(f64::from_ne_bytes)?, nulls)?, data_type)?,
            (_, "string" | "decimal") => convert(
                &(Arc::new(StringArray::try_new(self.offsets()?, self.next()?.into(), nulls)?) as _),
                data_type,
            )?,
            (_, "bytes") => cast(&BinaryArray::try_new(self.offsets()?, self.next()?.into(), nulls)?, data_type)?,
            _ => {
                let values: Vec<Option<&RawValue>> = serde_json::from_slice(self.next()?).map_err(|_| garbled())?;
                let values: LargeBinaryArray = values.into_iter().map(|json| json.map(RawValue::get)).collect();
                convert(&(Arc::new(values) as _), data_type)?
            }
        };
        if column.len() == rows { Ok(column) } else { Err(garbled()) }
    }
}

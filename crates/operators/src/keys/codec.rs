//! Turns key columns into one 16-byte value a row, and back.
//!
//! A key of up to 15 bytes is held whole, with its length in the top byte. A longer one is held as its hash, and its
//! bytes are compared only when the hashes agree.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};
use penstock_plan::{Error, Result, types};

use super::fold;
use super::table::{KeyId, KeyTable};

const SHORT: usize = 15;
const NULL: u128 = 0xfe << 120;
const LONG: u128 = 0xff << 120;

/// The keys of one batch.
pub struct Keys {
    pub(super) packed: Vec<u128>,
    bytes: Bytes,
}

enum Bytes {
    AllShort,
    Views(BinaryViewArray),
    Rows(Rows),
}

impl Keys {
    /// The bytes of a row's key, if it is too long to be held whole.
    #[inline]
    pub(super) fn long(&self, row: usize) -> Option<&[u8]> {
        match &self.bytes {
            _ if self.packed[row] < LONG => None,
            Bytes::AllShort => None,
            Bytes::Views(views) => Some(views.value(row)),
            Bytes::Rows(rows) => Some(rows.row(row).data()),
        }
    }
}

#[inline]
fn pack(bytes: &[u8]) -> u128 {
    if let Some((low, high)) = bytes.first_chunk().zip(bytes.last_chunk()) {
        let (low, high) = (u64::from_le_bytes(*low), u64::from_le_bytes(*high));
        if bytes.len() <= SHORT {
            return u128::from(low) | u128::from(high) << (8 * (bytes.len() - 8)) | (bytes.len() as u128) << 120;
        }
        let words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).chain([high]);
        return LONG
            | u128::from(
                words
                    .fold(bytes.len() as u64, |hash, word| fold(hash ^ word, 0x9e37_79b9_7f4a_7c15).wrapping_add(hash)),
            );
    }
    bytes.iter().rev().fold(0, |packed, &byte| packed << 8 | u128::from(byte)) | (bytes.len() as u128) << 120
}

#[inline]
fn pack_integer(integer: i64) -> u128 {
    u128::from(integer as u64) | 8 << 120
}

/// Columns' names and types, for the signature of a step's state.
pub fn signature(fields: &[FieldRef]) -> String {
    fields
        .iter()
        .map(|field| format!("{:?} {}", field.name(), types::name(field.data_type())))
        .collect::<Vec<_>>()
        .join(", ")
}

enum Layout {
    NoKey,
    Integer(DataType),
    Text(DataType),
    Rows(RowConverter),
}

/// Packs and unpacks the keys of one grouping.
pub struct KeyCodec {
    layout: Layout,
}

impl KeyCodec {
    pub fn new(fields: &[FieldRef]) -> Result<Self> {
        let key_types: Vec<&DataType> = fields.iter().map(|field| field.data_type()).collect();
        let layout = match key_types[..] {
            [] => Layout::NoKey,
            [only @ (DataType::Int64 | DataType::Int32 | DataType::Timestamp(..))] => Layout::Integer(only.clone()),
            [only @ (DataType::Utf8View | DataType::BinaryView)] => Layout::Text(only.clone()),
            _ => Layout::Rows(
                RowConverter::new(key_types.into_iter().cloned().map(SortField::new).collect()).map_err(|_| {
                    let names: Vec<String> = fields.iter().map(|field| types::name(field.data_type())).collect();
                    Error::pipeline(format!("can't group by {}", names.join(", ")))
                        .with_help("group by a simpler field")
                })?,
            ),
        };
        Ok(Self { layout })
    }

    pub fn encode(&self, columns: &[ArrayRef], rows: usize) -> Result<Keys> {
        let (mut packed, bytes): (Vec<u128>, _) = match &self.layout {
            Layout::NoKey => return Ok(Keys { packed: vec![0; rows], bytes: Bytes::AllShort }),
            Layout::Rows(converter) => {
                let rows = converter.convert_columns(&columns.iter().map(with_one_zero).collect::<Vec<_>>())?;
                return Ok(Keys {
                    packed: rows.iter().map(|row| pack(row.data())).collect(),
                    bytes: Bytes::Rows(rows),
                });
            }
            Layout::Integer(_) => {
                let integers = cast(&columns[0], &DataType::Int64)?;
                (
                    integers
                        .as_primitive::<Int64Type>()
                        .values()
                        .iter()
                        .map(|&integer| pack_integer(integer))
                        .collect(),
                    Bytes::AllShort,
                )
            }
            Layout::Text(_) => {
                let views = cast(&columns[0], &DataType::BinaryView)?.as_binary_view().clone();
                let pack_view = |(row, &view): (usize, &u128)| match view as u32 {
                    // Arrow holds these in the view itself, padded with zeros.
                    0..=12 => view >> 32 | view << 120,
                    _ => pack(views.value(row)),
                };
                (views.views().iter().enumerate().map(pack_view).collect(), Bytes::Views(views))
            }
        };
        if let Some(nulls) = columns[0].nulls() {
            (!nulls.inner()).set_indices().for_each(|row| packed[row] = NULL);
        }
        Ok(Keys { packed, bytes })
    }

    pub fn decode(&self, table: &KeyTable, ids: &[KeyId]) -> Result<Vec<ArrayRef>> {
        match &self.layout {
            Layout::NoKey => Ok(Vec::new()),
            Layout::Integer(data_type) => {
                let packed = ids.iter().map(|&id| table.packed(id));
                let nulls = table.find_short(NULL).map(|null| ids.iter().map(|&id| id != null).collect());
                let integers = Int64Array::new(packed.map(|packed| packed as i64).collect(), nulls);
                Ok(vec![cast(&integers, data_type)?])
            }
            Layout::Text(data_type) => Ok(vec![cast(&unpack(table, ids), data_type)?]),
            Layout::Rows(converter) => {
                let (parser, bytes) = (converter.parser(), unpack(table, ids));
                Ok(converter.convert_rows(bytes.iter().flatten().map(|row| parser.parse(row)))?)
            }
        }
    }
}

fn unpack(table: &KeyTable, ids: &[KeyId]) -> BinaryViewArray {
    let mut builder = BinaryViewBuilder::with_capacity(ids.len());
    for &id in ids {
        match table.packed(id) {
            NULL => builder.append_null(),
            LONG.. => builder.append_value(table.long(id)),
            short => builder.append_value(&short.to_le_bytes()[..(short >> 120) as usize]),
        }
    }
    builder.finish()
}

/// Makes `-0.0` and `0.0` one key, and every NaN one key.
pub fn with_one_zero(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float64 => Arc::new(
            column
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
        ),
        DataType::Float32 => Arc::new(
            column
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
        ),
        _ => column.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use arrow::array::{Float64Array, StringViewArray};

    /// Interns the rows, checks that they come back as they were, and gives each row's id.
    fn round_trip(columns: &[ArrayRef]) -> Vec<KeyId> {
        let fields: Vec<FieldRef> =
            columns.iter().map(|column| types::field("k", column.data_type().clone()).into()).collect();
        let (codec, mut table) = (KeyCodec::new(&fields).unwrap(), KeyTable::default());
        let ids = table.intern(&codec.encode(columns, columns[0].len()).unwrap());
        assert_eq!(codec.decode(&table, &ids).unwrap(), columns);
        ids
    }

    #[test]
    fn keys_share_an_id_exactly_when_they_are_equal() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word =
            || (random.u8(..9) > 0).then(|| "\0".repeat(random.usize(..20)) + ["", "a", "é"][random.usize(..3)]);
        let words: Vec<Option<String>> = (0..600).map(|_| word()).collect();
        let text: ArrayRef = Arc::new(StringViewArray::from(words.clone()));
        for ids in [round_trip(std::slice::from_ref(&text)), round_trip(&[text.clone(), text])] {
            for (one, other) in (0..words.len()).flat_map(|one| (0..one).map(move |other| (one, other))) {
                assert_eq!(ids[one] == ids[other], words[one] == words[other]);
            }
        }
        assert_eq!(
            round_trip(&[Arc::new(Int64Array::from(vec![Some(-1), None, Some(0), Some(-1), None]))]),
            [0, 1, 2, 0, 1]
        );
    }

    #[test]
    fn both_zeros_are_one_key() {
        let codec = KeyCodec::new(&[types::field("k", DataType::Float64).into()]).unwrap();
        let keys = codec.encode(&[Arc::new(Float64Array::from(vec![0.0, -0.0, f64::NAN, -f64::NAN]))], 4).unwrap();
        assert_eq!(KeyTable::default().intern(&keys), [0, 0, 1, 1]);
    }
}

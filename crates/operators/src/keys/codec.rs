//! Turns key columns into [`Keys`], and back.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type};
use arrow::row::{RowConverter, SortField};
use penstock_plan::{Error, Result, types};

use super::packed::{Keys, LONG, NULL, pack_text};
use super::table::{KeyId, KeyTable};

/// Columns' names and types, for the signature of a step's state.
pub fn signature(fields: &[FieldRef]) -> String {
    fields
        .iter()
        .map(|field| format!("{:?} {}", field.name(), types::name(field.data_type())))
        .collect::<Vec<_>>()
        .join(", ")
}

/// How a column's values are held.
enum Form {
    /// As so many bytes of their own, and a bit that says whether they are null.
    Fixed {
        bytes: usize,
        flag: usize,
    },
    Text,
    /// As text, in Arrow's row format.
    Nested(RowConverter),
}

struct Column {
    data_type: DataType,
    form: Form,
    /// Its first word in a key.
    place: usize,
}

/// Packs and unpacks the keys of one grouping.
pub struct KeyCodec {
    columns: Vec<Column>,
    /// The first of the words that hold the bits for nulls.
    flags_place: usize,
    width: usize,
}

/// Booleans are bits, which are widened to be copied as numbers are.
fn stored_type(data_type: &DataType) -> &DataType {
    if *data_type == DataType::Boolean { &DataType::UInt8 } else { data_type }
}

impl KeyCodec {
    pub fn new(fields: &[FieldRef]) -> Result<Self> {
        let (mut columns, mut place, mut flags) = (Vec::new(), 0, 0);
        for data_type in fields.iter().map(|field| field.data_type()) {
            let (form, words) = match (data_type, stored_type(data_type).primitive_width()) {
                (_, Some(bytes)) => {
                    flags += 1;
                    (Form::Fixed { bytes, flag: flags - 1 }, bytes.div_ceil(8))
                }
                (&types::TEXT | &types::BYTES | &types::ANY, _) => (Form::Text, 2),
                _ => {
                    let converter = RowConverter::new(vec![SortField::new(data_type.clone())]).map_err(|_| {
                        Error::pipeline(format!("can't group by {}", types::name(data_type)))
                            .with_help("group by a simpler field")
                    })?;
                    (Form::Nested(converter), 2)
                }
            };
            columns.push(Column { data_type: data_type.clone(), form, place });
            place += words;
        }
        Ok(Self { columns, flags_place: place, width: (place + flags.div_ceil(64)).max(1) })
    }

    pub fn encode(&self, columns: &[ArrayRef], rows: usize) -> Result<Keys> {
        let mut keys = Keys { width: self.width, words: vec![0; rows * self.width], long: Vec::new() };
        for (Column { data_type, form, place }, values) in self.columns.iter().zip(columns) {
            match form {
                Form::Fixed { bytes, flag } => {
                    let values = cast(&with_one_zero(values), stored_type(data_type))?.to_data();
                    self.put_fixed(&mut keys, *place, (*bytes, *flag), &values);
                }
                Form::Text => put_texts(&mut keys, *place, &cast(values, data_type)?)?,
                Form::Nested(converter) => {
                    let rows = converter.convert_columns(std::slice::from_ref(values))?;
                    put_texts(&mut keys, *place, &rows.try_into_binary()?)?;
                }
            }
        }
        Ok(keys)
    }

    fn put_fixed(&self, keys: &mut Keys, place: usize, (bytes, flag): (usize, usize), values: &ArrayData) {
        fn put<const N: usize>(keys: &mut Keys, place: usize, values: impl Iterator<Item = [u8; N]>) {
            for (key, value) in keys.words.chunks_exact_mut(keys.width).zip(values) {
                let mut word = [0; 8];
                word[..N].copy_from_slice(&value);
                key[place] = u64::from_le_bytes(word);
            }
        }
        let stored = &values.buffers()[0][values.offset() * bytes..];
        match bytes {
            1 => put::<1>(keys, place, stored.as_chunks().0.iter().copied()),
            2 => put::<2>(keys, place, stored.as_chunks().0.iter().copied()),
            4 => put::<4>(keys, place, stored.as_chunks().0.iter().copied()),
            8 => put::<8>(keys, place, stored.as_chunks().0.iter().copied()),
            _ => (0..bytes / 8).for_each(|word| {
                put::<8>(keys, place + word, stored.as_chunks().0.iter().skip(word).step_by(bytes / 8).copied());
            }),
        }
        for_each_null(keys, values.nulls(), |key| {
            key[place..][..bytes.div_ceil(8)].fill(0);
            key[self.flags_place + flag / 64] |= 1 << (flag % 64);
        });
    }

    pub fn decode(&self, table: &KeyTable, ids: &[KeyId]) -> Result<Vec<ArrayRef>> {
        // What is left of each key's long texts, which lie end to end.
        let mut long: Vec<&[u8]> = ids.iter().map(|&id| table.long(id)).collect();
        let decode = |Column { data_type, form, place }: &Column| {
            let words = ids.iter().map(|&id| &table.words(id)[*place..]);
            Ok(match form {
                Form::Fixed { bytes, flag } => {
                    let is_valid = |&id: &KeyId| table.words(id)[self.flags_place + flag / 64] >> (flag % 64) & 1 == 0;
                    let nulls = Some(ids.iter().map(is_valid).collect::<NullBuffer>());
                    let values = ArrayData::builder(stored_type(data_type).clone()).len(ids.len()).nulls(nulls);
                    cast(&make_array(values.add_buffer(fixed(words, *bytes)).align_buffers(true).build()?), data_type)?
                }
                // SAFETY: these are whole values of this column, which were UTF-8 when they were encoded.
                Form::Text if *data_type == types::TEXT => unsafe {
                    Arc::new(texts(words, &mut long).to_string_view_unchecked())
                },
                Form::Text => cast(&texts(words, &mut long), data_type)?,
                Form::Nested(converter) => {
                    let (parser, rows) = (converter.parser(), texts(words, &mut long));
                    converter.convert_rows(rows.iter().flatten().map(|row| parser.parse(row)))?.remove(0)
                }
            })
        };
        self.columns.iter().map(decode).collect()
    }
}

fn for_each_null(keys: &mut Keys, nulls: Option<&NullBuffer>, each: impl Fn(&mut [u64])) {
    if let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) {
        (!nulls.inner()).set_indices().for_each(|row| each(&mut keys.words[row * keys.width..]));
    }
}

fn put_texts(keys: &mut Keys, place: usize, values: &dyn Array) -> Result<()> {
    let texts = cast(values, &types::BYTES)?.as_binary_view().clone();
    let (buffers, mut has_long) = (texts.data_buffers(), false);
    for (key, &view) in keys.words.chunks_exact_mut(keys.width).zip(texts.views()) {
        let words = pack_text(view, buffers);
        has_long |= words[1] >= LONG;
        key[place..place + 2].copy_from_slice(&words);
    }
    for_each_null(keys, texts.nulls(), |key| key[place..place + 2].copy_from_slice(&[0, NULL]));
    keys.long.extend(has_long.then_some((place + 1, texts)));
    Ok(())
}

/// The values of so many `bytes` that each of `keys` starts with.
fn fixed<'a>(keys: impl Iterator<Item = &'a [u64]>, bytes: usize) -> Buffer {
    match bytes {
        1 => Buffer::from_vec(keys.map(|key| key[0] as u8).collect()),
        2 => Buffer::from_vec(keys.map(|key| key[0] as u16).collect()),
        4 => Buffer::from_vec(keys.map(|key| key[0] as u32).collect()),
        8 => Buffer::from_vec(keys.map(|key| key[0]).collect()),
        _ => Buffer::from_vec(keys.flat_map(|key| &key[..bytes / 8]).copied().collect()),
    }
}

/// The texts that each of `keys` starts with. The long ones are taken off the front of `long`.
fn texts<'a>(keys: impl Iterator<Item = &'a [u64]>, long: &mut [&[u8]]) -> BinaryViewArray {
    let mut builder = BinaryViewBuilder::with_capacity(long.len());
    for (key, long) in keys.zip(long) {
        match key[1] {
            NULL => builder.append_null(),
            LONG.. => builder.append_option(long.split_off(..(key[1] - LONG) as usize)),
            _ => {
                let bytes = (u128::from(key[1]) << 64 | u128::from(key[0])).to_le_bytes();
                builder.append_value(&bytes[..bytes[15].into()]);
            }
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
    use arrow::array::{Float64Array, Int64Array, StringViewArray, UInt32Array};
    use arrow::compute::take;
    use serde_json::json;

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
    fn keys_of_any_types_come_back_as_they_were() {
        let rows = [json!({"n": 0, "t": "", "l": []}), json!({"n": 1, "t": "a".repeat(40), "l": [1, 2, 3]}), json!({})];
        let plain = penstock_values::from_json_rows(&rows).unwrap();
        let numbers = [DataType::Boolean, DataType::Int16, DataType::Float32, DataType::Decimal128(20, 18)];
        let mut samples: Vec<ArrayRef> = numbers.iter().map(|to| cast(plain.column(0), to).unwrap()).collect();
        samples
            .extend([types::timestamp(), types::ANY].map(|to| penstock_values::convert(plain.column(0), &to).unwrap()));
        samples.extend(plain.columns().iter().cloned());
        let mut random = fastrand::Rng::with_seed(1);
        for width in [1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 100].repeat(8) {
            let picks: Vec<Vec<u32>> = (0..width).map(|_| (0..41).map(|_| random.u32(..3)).collect()).collect();
            let column = |picks: &Vec<u32>| {
                let values = take(&samples[random.usize(..samples.len())], &UInt32Array::from(picks.clone()), None);
                values.unwrap().slice(1, 40)
            };
            let ids = round_trip(&picks.iter().map(column).collect::<Vec<_>>());
            for (one, other) in (0..40).flat_map(|one| (0..one).map(move |other| (one, other))) {
                assert_eq!(ids[one] == ids[other], picks.iter().all(|picks| picks[one + 1] == picks[other + 1]));
            }
        }
    }

    #[test]
    fn both_zeros_are_one_key() {
        let codec = KeyCodec::new(&[types::field("k", DataType::Float64).into()]).unwrap();
        let keys = codec.encode(&[Arc::new(Float64Array::from(vec![0.0, -0.0, f64::NAN, -f64::NAN]))], 4).unwrap();
        assert_eq!(KeyTable::default().intern(&keys), [0, 0, 1, 1]);
    }
}

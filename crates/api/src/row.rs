//! Rust values as columns, and back.
//!
//! A struct's fields are the columns, a pair's are `key` and `value`, and anything else is the one column `element`.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use penstock_model::Micros;
use penstock_plan::{Demand, Error, Result, Use, hidden, types};
use penstock_values::{canonical_type, convert};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_arrow::ArrayBuilder;
use serde_arrow::schema::{SchemaLike, TracingOptions};
use serde_arrow::utils::{Item, Items};

use crate::flat::{Cells, Column};

pub const KEY: &str = "key";
pub const VALUE: &str = "value";

/// A type that can be a collection's rows: anything that serde can write and read as structs, tuples, options,
/// sequences, maps, text, numbers and plain enums.
pub trait Row: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Row for T {}

/// An instant, in microseconds since 1970. Its column is a timestamp, where that of an `i64` would be a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub Micros);

/// Serde has no type for instants, and a traced type keeps only the names of fields. So an instant is traced as a struct
/// whose one field has this name, and is read and written as its number.
const INSTANT: &str = "\0instant";

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(self.0)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Traced {
            #[serde(rename = "\0instant")]
            micros: Micros,
        }
        if IS_TRACING.get() {
            Traced::deserialize(deserializer).map(|traced| traced.micros)
        } else {
            Micros::deserialize(deserializer)
        }
        .map(Self)
    }
}

thread_local! {
    static IS_TRACING: Cell<bool> = const { Cell::new(false) };
}

/// The columns of one type of row.
#[derive(Clone)]
pub struct Layout {
    /// The whole row as one column, as serde writes it.
    item: FieldRef,
    is_spread: bool,
    pub fields: Fields,
}

fn mismatch(error: &dyn std::error::Error) -> Error {
    Error::data(format!("a row does not fit its Rust type: {error}"))
        .with_help("make a field that can be missing an `Option`")
}

/// Rewrites the types at the leaves of a field.
pub fn map_leaves(field: &Field, leaf: &impl Fn(&DataType) -> DataType) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) if fields.find(INSTANT).is_some() => types::timestamp(),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| map_leaves(field, leaf)).collect()),
        DataType::List(item) => DataType::List(map_leaves(item, leaf)),
        DataType::Map(entries, sorted) => DataType::Map(map_leaves(entries, leaf), *sorted),
        other => leaf(other),
    };
    Arc::new(field.clone().with_data_type(data_type))
}

impl Layout {
    pub fn of<T: Row>() -> Result<Self> {
        let options = TracingOptions::new().allow_null_fields(true).map_as_struct(false).sequence_as_large_list(false);
        let options = options.bytes_as_large_binary(false).enums_without_data_as_strings(true);
        IS_TRACING.set(true);
        let traced = Vec::<FieldRef>::from_type::<Item<T>>(options);
        IS_TRACING.set(false);
        let traced = traced.map_err(|error| {
            Error::pipeline(format!("the type `{}` can't be a row: {error}", std::any::type_name::<T>()))
                .with_help("use a struct of plain fields")
        })?;
        let item = map_leaves(&traced[0], &|leaf| {
            if matches!(leaf, DataType::Dictionary(..)) { leaf.clone() } else { canonical_type(leaf) }
        });
        let (is_spread, fields) = match canonical_type(item.data_type()) {
            DataType::Struct(pair) if !item.is_nullable() && pair.iter().map(|field| field.name()).eq(["0", "1"]) => (
                true,
                pair.iter()
                    .zip([KEY, VALUE])
                    .map(|(field, name)| types::field(name, field.data_type().clone()))
                    .collect(),
            ),
            DataType::Struct(fields) if !item.is_nullable() => (true, fields),
            other => (false, vec![types::field("element", other)].into()),
        };
        Ok(Self { item, is_spread, fields })
    }

    pub fn add_to(&self, demand: &mut Demand) {
        self.fields.iter().for_each(|field| demand.add(field.name(), Use::Computed));
    }

    pub fn builder(&self) -> Result<Builder> {
        let nested = || ArrayBuilder::from_arrow(std::slice::from_ref(&self.item)).map_err(|error| mismatch(&error));
        let rows =
            Column::of(&self.item).map_or_else(|| nested().map(Rows::Nested), |column| Ok(Rows::Flat(column)))?;
        Ok(Builder { layout: self.clone(), rows })
    }
}

/// Gathers rows into columns.
pub struct Builder {
    layout: Layout,
    rows: Rows,
}

enum Rows {
    Flat(Column),
    Nested(ArrayBuilder),
}

impl Builder {
    #[inline]
    pub fn push(&mut self, row: &(impl Serialize + ?Sized)) -> Result<()> {
        match &mut self.rows {
            Rows::Flat(column) => row.serialize(column).map_err(|error| mismatch(&error)),
            Rows::Nested(builder) => builder.push(Item(row)).map_err(|error| mismatch(&error)),
        }
    }

    /// The rows so far, as named columns.
    pub fn finish(&mut self) -> Result<Vec<(String, ArrayRef)>> {
        let whole = match &mut self.rows {
            Rows::Flat(column) => vec![column.finish()?],
            Rows::Nested(builder) => builder.to_arrow().map_err(|error| mismatch(&error))?,
        };
        let columns = if self.layout.is_spread { whole[0].as_struct().columns() } else { &whole[..] };
        self.layout
            .fields
            .iter()
            .zip(columns)
            .map(|(field, column)| Ok((field.name().clone(), convert(column, field.data_type())?)))
            .collect()
    }
}

/// A [`Layout`] that knows its type.
pub struct Codec<T> {
    pub layout: Layout,
    row: PhantomData<fn() -> T>,
}

impl<T> Clone for Codec<T> {
    fn clone(&self) -> Self {
        Self { layout: self.layout.clone(), row: PhantomData }
    }
}

impl<T: Row> Codec<T> {
    pub fn new() -> Result<Self> {
        Ok(Self { layout: Layout::of::<T>()?, row: PhantomData })
    }

    pub fn encode(&self, rows: &[T]) -> Result<RecordBatch> {
        let mut builder = self.layout.builder()?;
        rows.iter().try_for_each(|row| builder.push(row))?;
        hidden::batch(rows.len(), builder.finish()?)
    }

    pub fn decode(&self, batch: &RecordBatch) -> Result<Vec<T>> {
        decode_column(&self.whole(batch)?)
    }

    /// The rows as one column.
    pub fn whole(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let mut columns = hidden::columns(batch, &self.layout.fields)?;
        match self.layout.item.data_type() {
            DataType::Struct(fields) if self.layout.is_spread => {
                let fields = fields
                    .iter()
                    .zip(&columns)
                    .map(|(field, column)| types::field(field.name(), column.data_type().clone()));
                Ok(Arc::new(StructArray::try_new_with_length(fields.collect(), columns, None, batch.num_rows())?))
            }
            _ => Ok(columns.remove(0)),
        }
    }
}

/// A column whose values are whole `T`s.
pub fn decode_column<T: Row>(column: &ArrayRef) -> Result<Vec<T>> {
    // The general way finds fields by name, and where a value does not fit, says in which.
    if let Some(cells) = Cells::of(column) {
        let mut rows = Vec::with_capacity(column.len());
        if (0..column.len()).try_for_each(|row| cells.get(row).map(|row| rows.push(row))).is_ok() {
            return Ok(rows);
        }
    }
    let field = Arc::new(types::field("item", column.data_type().clone()));
    let rows: Items<Vec<T>> =
        serde_arrow::from_arrow(&[field], std::slice::from_ref(column)).map_err(|error| mismatch(&error))?;
    Ok(rows.0)
}

/// The reverse of [`decode_column`].
pub fn encode_column<T: Row>(values: Vec<T>) -> Result<ArrayRef> {
    let rows: Vec<(T,)> = values.into_iter().map(|value| (value,)).collect();
    Ok(Codec::new()?.encode(&rows)?.column(0).clone())
}

/// A value as the bytes that a checkpoint keeps.
pub fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(|error| Error::pipeline(format!("its state can't be saved: {error}")))
}

/// The reverse of [`to_bytes`].
pub fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => Err(Error::pipeline("its saved state no longer fits its Rust type")
            .with_help("undo the change to the type, or start again with `--fresh`")),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Size {
        Small,
        Large,
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Parcel {
        id: u64,
        size: Size,
        note: Option<String>,
        stops: Vec<(String, f32)>,
        labels: BTreeMap<String, bool>,
    }

    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Reading {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        #[serde(skip_deserializing)]
        derived: u8,
        #[serde(rename = "°C")]
        degrees: f32,
        sensor: (u64, i8, bool),
        from: Option<Box<str>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        at: Option<Timestamp>,
    }

    #[test]
    fn flat_rows_keep_serde_s_attributes_and_are_read_without_the_general_way() {
        let (note, from) = (Some("long enough to lie in a buffer".into()), Some("roof".into()));
        let full =
            Reading { note, derived: 0, degrees: 0.1, sensor: (u64::MAX, -3, true), from, at: Some(Timestamp(5)) };
        let rows = [Reading::default(), full];
        assert_eq!(round_trip(&rows), ["note", "°C", "sensor", "from", "at"]);
        let codec = Codec::<Reading>::new().unwrap();
        assert!(matches!(codec.layout.builder().unwrap().rows, Rows::Flat(_)));
        let cells = Cells::of(&codec.whole(&codec.encode(&rows).unwrap()).unwrap()).unwrap();
        assert_eq!(cells.get::<Reading>(1).unwrap(), rows[1]);
    }

    #[test]
    fn a_nested_row_is_read_by_name_whatever_the_order_of_its_columns() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Point {
            x: i64,
            y: i64,
        }
        let column = |value| Arc::new(arrow::array::Int64Array::from(vec![value])) as ArrayRef;
        let point: ArrayRef = Arc::new(StructArray::try_from(vec![("y", column(2)), ("x", column(1))]).unwrap());
        let batch = hidden::batch(1, [(KEY, column(7)), (VALUE, point)]).unwrap();
        assert_eq!(Codec::<(i64, Point)>::new().unwrap().decode(&batch).unwrap(), [(7, Point { x: 1, y: 2 })]);
    }

    fn round_trip<T: Row + PartialEq + std::fmt::Debug>(rows: &[T]) -> Vec<String> {
        let codec = Codec::<T>::new().unwrap();
        assert_eq!(codec.decode(&codec.encode(rows).unwrap()).unwrap(), rows);
        codec.layout.fields.iter().map(|field| field.name().clone()).collect()
    }

    #[test]
    fn rows_come_back_as_they_were_from_columns_with_the_expected_names() {
        let labels = BTreeMap::from([("fragile".into(), true)]);
        let parcel = Parcel { id: u64::MAX, size: Size::Large, note: None, stops: vec![("quay".into(), 0.5)], labels };
        let other = Parcel { size: Size::Small, note: Some("ring twice at the side door".into()), ..parcel.clone() };
        assert_eq!(round_trip(&[parcel.clone(), other]), ["id", "size", "note", "stops", "labels"]);
        assert_eq!(round_trip(&[((1, 'x'), parcel.clone())]), ["key", "value"]);
        assert_eq!(round_trip(&[Some(parcel), None]), ["element"]);
        assert_eq!(round_trip(&[(Timestamp(-1), Some(Timestamp(7)))]), ["key", "value"]);
        assert_eq!(*Layout::of::<Timestamp>().unwrap().fields[0].data_type(), types::timestamp());
    }
}

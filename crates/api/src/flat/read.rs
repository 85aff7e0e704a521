//! Columns to rows.

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, Float64Type, Int64Type, UInt64Type};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, SeqAccess, Visitor};

use super::Misfit;

/// A column to read values from.
pub struct Cells {
    values: Values,
    nulls: Option<NullBuffer>,
    /// A struct's fields, until they are known to be those of its Rust type, in their order.
    unchecked: std::cell::Cell<Option<Fields>>,
}

enum Values {
    Null,
    Signed(ScalarBuffer<i64>),
    Unsigned(ScalarBuffer<u64>),
    Float(ScalarBuffer<f64>),
    Boolean(BooleanBuffer),
    Text(StringViewArray),
    Fields(Vec<Cells>),
}

impl Cells {
    /// Gives `None` unless the column is flat.
    pub fn of(column: &ArrayRef) -> Option<Self> {
        let widened = |to| cast(column, &to).ok();
        let values = match column.data_type() {
            DataType::Null => Values::Null,
            DataType::UInt64 => Values::Unsigned(column.as_primitive::<UInt64Type>().values().clone()),
            whole if whole.is_integer() || matches!(whole, DataType::Timestamp(..)) => {
                Values::Signed(widened(DataType::Int64)?.as_primitive::<Int64Type>().values().clone())
            }
            float if float.is_floating() => {
                Values::Float(widened(DataType::Float64)?.as_primitive::<Float64Type>().values().clone())
            }
            DataType::Boolean => Values::Boolean(column.as_boolean().values().clone()),
            DataType::Utf8View => Values::Text(column.as_string_view().clone()),
            DataType::Struct(_) => {
                Values::Fields(column.as_struct().columns().iter().map(Self::of).collect::<Option<_>>()?)
            }
            _ => return None,
        };
        let unchecked = column.as_struct_opt().map(|rows| rows.fields().clone()).into();
        Some(Self { values, nulls: column.logical_nulls(), unchecked })
    }

    #[inline]
    pub fn get<T: DeserializeOwned>(&self, row: usize) -> Result<T, Misfit> {
        T::deserialize(Cell { cells: self, row })
    }
}

struct Cell<'a> {
    cells: &'a Cells,
    row: usize,
}

impl Cell<'_> {
    #[inline]
    fn is_null(&self) -> bool {
        self.cells.nulls.as_ref().is_some_and(|nulls| nulls.is_null(self.row))
    }
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = Misfit;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        match &self.cells.values {
            _ if self.is_null() => visitor.visit_unit(),
            Values::Null => visitor.visit_unit(),
            Values::Signed(values) => visitor.visit_i64(values[self.row]),
            Values::Unsigned(values) => visitor.visit_u64(values[self.row]),
            Values::Float(values) => visitor.visit_f64(values[self.row]),
            Values::Boolean(values) => visitor.visit_bool(values.value(self.row)),
            Values::Text(values) => visitor.visit_str(values.value(self.row)),
            Values::Fields(fields) => visitor.visit_seq(Row { fields: fields.iter(), row: self.row }),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        if self.cells.unchecked.take().is_some_and(|fields| !fields.iter().map(|field| field.name()).eq(names)) {
            return Err(Misfit("its fields are not those of its type".into()));
        }
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map enum identifier ignored_any
    }
}

struct Row<'a> {
    fields: std::slice::Iter<'a, Cells>,
    row: usize,
}

impl<'de> SeqAccess<'de> for Row<'_> {
    type Error = Misfit;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Misfit> {
        self.fields.next().map(|cells| seed.deserialize(Cell { cells, row: self.row })).transpose()
    }
}

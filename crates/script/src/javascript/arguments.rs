//! Cells as JavaScript values.

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::*;
use penstock_plan::Result;
use penstock_plan::types::{self, ANY, BYTES, TEXT};
use penstock_values::{TIME_MARK, convert};
use rquickjs::function::Constructor;
use rquickjs::{Atom, BigInt, Ctx, IntoJs, Object, Value};

use super::broken;

/// Every integer up to this size is a JavaScript number. Larger ones are BigInts, and keep their digits.
pub const SAFE: u64 = (1 << 53) - 1;

/// A column, made ready to be read cell by cell.
pub struct Column<'js> {
    nulls: Option<NullBuffer>,
    cells: Cells<'js>,
}

enum Cells<'js> {
    Boolean(BooleanArray),
    Integer(Int64Array),
    Float(Float64Array),
    Text(StringViewArray),
    Bytes(BinaryViewArray),
    Instant(TimestampMicrosecondArray),
    List(OffsetBuffer<i32>, Box<Column<'js>>),
    Row(Vec<(Atom<'js>, Column<'js>)>),
    Json(LargeBinaryArray),
}

impl<'js> Column<'js> {
    pub fn new(ctx: &Ctx<'js>, column: &ArrayRef) -> Result<Self> {
        let cells = match column.data_type() {
            DataType::Boolean => Cells::Boolean(column.as_boolean().clone()),
            &TEXT => Cells::Text(column.as_string_view().clone()),
            &BYTES => Cells::Bytes(column.as_binary_view().clone()),
            DataType::Timestamp(..) | DataType::Date32 => {
                Cells::Instant(cast(column, &types::timestamp())?.as_primitive().clone())
            }
            DataType::List(_) => {
                let lists = column.as_list();
                Cells::List(lists.offsets().clone(), Box::new(Self::new(ctx, lists.values())?))
            }
            DataType::Struct(fields) => {
                let field = |(field, part): (&FieldRef, _)| {
                    Ok((Atom::from_str(ctx.clone(), field.name()).map_err(broken)?, Self::new(ctx, part)?))
                };
                Cells::Row(fields.iter().zip(column.as_struct().columns()).map(field).collect::<Result<_>>()?)
            }
            number if number.is_integer() && number != &DataType::UInt64 => {
                Cells::Integer(cast(column, &DataType::Int64)?.as_primitive().clone())
            }
            number if number.is_numeric() && !number.is_integer() => {
                Cells::Float(cast(column, &DataType::Float64)?.as_primitive().clone())
            }
            _ => Cells::Json(convert(column, &ANY)?.as_binary().clone()),
        };
        Ok(Self { nulls: column.logical_nulls(), cells })
    }

    pub fn value(&self, ctx: &Ctx<'js>, row: usize) -> rquickjs::Result<Value<'js>> {
        match &self.cells {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => Ok(Value::new_null(ctx.clone())),
            Cells::Boolean(values) => values.value(row).into_js(ctx),
            Cells::Integer(values) => integer(ctx, values.value(row)),
            Cells::Float(values) => Ok(Value::new_float(ctx.clone(), values.value(row))),
            Cells::Text(values) => values.value(row).into_js(ctx),
            Cells::Bytes(values) => String::from_utf8_lossy(values.value(row)).as_ref().into_js(ctx),
            Cells::Instant(values) => date(ctx, values.value(row).div_euclid(1000) as f64),
            Cells::List(offsets, items) => {
                let list = rquickjs::Array::new(ctx.clone())?;
                for (place, item) in (offsets[row]..offsets[row + 1]).enumerate() {
                    list.set(place, items.value(ctx, item as usize)?)?;
                }
                Ok(list.into_value())
            }
            Cells::Row(fields) => {
                let object = Object::new(ctx.clone())?;
                fields.iter().try_for_each(|(name, part)| object.set(name.clone(), part.value(ctx, row)?))?;
                Ok(object.into_value())
            }
            Cells::Json(values) => from_json(ctx, values.value(row)),
        }
    }
}

fn integer<'js>(ctx: &Ctx<'js>, value: i64) -> rquickjs::Result<Value<'js>> {
    if value.unsigned_abs() <= SAFE {
        return Ok(Value::new_number(ctx.clone(), value as f64));
    }
    Ok(BigInt::from_i64(ctx.clone(), value)?.into_value())
}

fn date<'js>(ctx: &Ctx<'js>, instant: impl IntoJs<'js>) -> rquickjs::Result<Value<'js>> {
    ctx.globals().get::<_, Constructor>("Date")?.construct((instant,))
}

fn from_json<'js>(ctx: &Ctx<'js>, json: &[u8]) -> rquickjs::Result<Value<'js>> {
    let digits = str::from_utf8(json).unwrap_or_default();
    match (digits.parse(), digits.parse()) {
        (Ok(value), _) => integer(ctx, value),
        (_, Ok(value)) => Ok(BigInt::from_u64(ctx.clone(), value)?.into_value()),
        _ if digits.starts_with(TIME_MARK) && digits.contains('-') => date(ctx, ctx.json_parse(json)?),
        _ => ctx.json_parse(json),
    }
}

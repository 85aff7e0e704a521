//! Turns rows into edges, and sets aside those that are none.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, NullArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Int64Type};
use penstock_operators::rowwise::{Computed, Number, Screen};
use penstock_plan::{Demand, Error, Result, Shape, Use, hidden, types};
use penstock_values::convert;

use crate::names::BIG_INTEGER;
use crate::transform::EDGE_COLUMNS;

/// Past this, floats skip whole numbers.
pub const EXACT_LIMIT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// The types that vertices may have. Each can hold those before it.
const VERTEX_TYPES: [DataType; 4] = [DataType::Int64, BIG_INTEGER, types::TEXT, types::ANY];

/// The column of one end of the edges.
pub struct End {
    field: FieldRef,
    title: String,
    /// For floats, which is how pandas writes a column of integers that has a gap.
    number: Option<Number>,
}

impl End {
    pub fn new(input: &Shape, name: &str) -> Result<Self> {
        let field = input.field(name)?.clone();
        let number = field.data_type().is_floating().then(|| Number::new(input, name, "vertex")).transpose()?;
        Ok(Self { title: format!("the vertex `{}`", field.name()), field, number })
    }

    /// The place in [`VERTEX_TYPES`] of the first that holds its values, unless it has none.
    fn rank(&self) -> Result<Option<usize>> {
        let own = match self.field.data_type() {
            DataType::Null => return Ok(None),
            DataType::UInt64 | DataType::Decimal128(_, 0) => &BIG_INTEGER,
            number if number.is_integer() || number.is_floating() => &DataType::Int64,
            other => other,
        };
        VERTEX_TYPES.iter().position(|known| known == own).map(Some).ok_or_else(|| {
            let (name, kind) = (self.field.name(), types::name(own));
            let error = Error::pipeline(format!("`{name}` is of type {kind}, and vertices are integers or text"));
            error.with_help("cast it with `MapToFields`").about(name)
        })
    }

    fn read(&self, batch: &RecordBatch, vertex: &DataType, screen: &mut Screen<'_>) -> Result<ArrayRef> {
        let Some(number) = &self.number else {
            let column = convert(hidden::column(batch, self.field.name())?, vertex)?;
            return Number::reject_nulls(&self.title, &column, screen).map(|()| column);
        };
        let floats = number.finite(batch, screen)?;
        let is_unfit = |value: f64| value.fract() != 0.0 || value.abs() >= EXACT_LIMIT;
        for (row, value) in floats.values().iter().enumerate().filter(|(_, value)| is_unfit(**value)) {
            let error = Error::data(format!("{} is {value:?}, which is not an exact integer", self.title));
            screen
                .reject(row, error.with_help("make the column text, or set such rows aside with `error_handling`"))?;
        }
        convert(&(Arc::new(floats.unary::<_, Int64Type>(|value| value as i64)) as ArrayRef), vertex)
    }
}

/// The one type that both ends of an edge are given.
pub fn vertex_type([source, target]: &[End; 2]) -> Result<DataType> {
    Ok(source.rank()?.max(target.rank()?).map_or(types::TEXT, |rank| VERTEX_TYPES[rank].clone()))
}

/// The step that gives [`EDGE_COLUMNS`]. Edges carry their weights if `has_floats`, and else nothing.
pub fn check_edges(
    input: &Shape,
    ends: [End; 2],
    vertex: DataType,
    weight: Option<Number>,
    has_floats: bool,
) -> Computed {
    let mut reads = Demand::default();
    ends.iter().for_each(|end| reads.add(end.field.name(), Use::Carried));
    weight.iter().for_each(|weight| weight.add_to(&mut reads));
    let column_types = [vertex.clone(), vertex.clone(), if has_floats { DataType::Float64 } else { DataType::Null }];
    let fields = EDGE_COLUMNS.into_iter().zip(column_types).map(|(name, kind)| types::field(name, kind).into());
    let description = format!("edges from {} to {}", ends[0].field.name(), ends[1].field.name());
    Computed::new(input, description, (reads, &[]), fields.collect(), move |batch, screen| {
        let mut columns = ends.iter().map(|end| end.read(batch, &vertex, screen)).collect::<Result<Vec<_>>>()?;
        columns.push(match weight.as_ref().map(|weight| weights(weight, batch, screen)).transpose()? {
            _ if !has_floats => Arc::new(NullArray::new(batch.num_rows())),
            Some(weights) => Arc::new(weights),
            None => Arc::new(Float64Array::from_value(1.0, batch.num_rows())),
        });
        Ok(columns)
    })
}

fn weights(weight: &Number, batch: &RecordBatch, screen: &mut Screen<'_>) -> Result<Float64Array> {
    let weights = weight.finite(batch, screen)?;
    for (row, value) in weights.values().iter().enumerate().filter(|(_, value)| **value < 0.0) {
        let error = Error::data(format!("{} is negative ({value})", weight.title));
        screen.reject(row, error.with_help("correct it, drop such rows with `Filter`, or set `error_handling`"))?;
    }
    Ok(weights)
}

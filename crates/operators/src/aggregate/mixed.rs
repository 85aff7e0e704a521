//! The sum of values of the type `any`: integers and floats are added apart, so that integers stay exact.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Builder, Int64Builder, LargeBinaryArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use penstock_plan::{Error, Result};
use serde_json::Value;

use super::{Factory, Slot, States, numbers, tuples};

/// A sum that is an integer unless one of its values is a float.
pub fn sum(retracts: bool) -> Option<Factory> {
    let (integers, floats) =
        (numbers::sum(&DataType::Int64, retracts)?.0, numbers::sum(&DataType::Float64, retracts)?.0);
    Some(Arc::new(move || Ok(Box::new(Sums([integers()?, floats()?])))))
}

/// The sums of the integers and of the floats.
struct Sums([Box<dyn States>; 2]);

fn separate(values: &ArrayRef) -> Result<[ArrayRef; 2]> {
    let (mut integers, mut floats) =
        (Int64Builder::with_capacity(values.len()), Float64Builder::with_capacity(values.len()));
    for json in values.as_binary::<i64>() {
        let text = json.and_then(|json| str::from_utf8(json).ok()).unwrap_or("null");
        let (integer, float) = match text {
            "null" => (None, None),
            "true" | "false" => (Some(i64::from(text == "true")), None),
            _ if let Ok(integer) = text.parse() => (Some(integer), None),
            _ if let (Ok(float), true) = (text.parse(), text.contains(['.', 'e', 'E'])) => (None, Some(float)),
            _ => {
                let error = Error::data(format!("`sum` takes floats and 64-bit integers, not {text:.100}"));
                return Err(error.with_help("convert the values to numbers first"));
            }
        };
        integers.append_option(integer);
        floats.append_option(float);
    }
    Ok([Arc::new(integers.finish()), Arc::new(floats.finish())])
}

impl States for Sums {
    fn grow(&mut self, limit: usize) {
        self.0.iter_mut().for_each(|sums| sums.grow(limit));
    }

    fn update(&mut self, arguments: &[ArrayRef], slots: &[Slot], retractions: Option<&BooleanBuffer>) -> Result<()> {
        self.0
            .iter_mut()
            .zip(separate(&arguments[0])?)
            .try_for_each(|(sums, part)| sums.update(&[part], slots, retractions))
    }

    fn merge(&mut self, pairs: &[(Slot, Slot)], consume: bool) -> Result<()> {
        self.0.iter_mut().try_for_each(|sums| sums.merge(pairs, consume))
    }

    fn save(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        tuples(self.0.iter_mut().map(|sums| sums.save(slots)).collect::<Result<_>>()?, slots.len())
    }

    fn absorb(&mut self, saved: &ArrayRef, slots: &[Slot]) -> Result<()> {
        self.0.iter_mut().zip(saved.as_struct().columns()).try_for_each(|(sums, part)| sums.absorb(part, slots))
    }

    fn evaluate(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        let (integers, floats) = (self.0[0].evaluate(slots)?, self.0[1].evaluate(slots)?);
        let both = integers.as_primitive::<Int64Type>().iter().zip(floats.as_primitive::<Float64Type>());
        let totals = both.map(|(integer, float)| match float {
            Some(float) => Value::from(integer.unwrap_or(0) as f64 + float),
            None => Value::from(integer),
        });
        Ok(Arc::new(totals.map(|total| (!total.is_null()).then(|| total.to_string())).collect::<LargeBinaryArray>()))
    }

    fn clear(&mut self, slots: &[Slot]) {
        self.0.iter_mut().for_each(|sums| sums.clear(slots));
    }

    fn bytes(&self, live: usize) -> usize {
        self.0.iter().map(|sums| sums.bytes(live)).sum()
    }

    fn is_compact(&self) -> bool {
        true
    }
}

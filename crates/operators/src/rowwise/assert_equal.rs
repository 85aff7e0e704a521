//! `AssertEqual`: fails the job unless a collection has just the expected rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Int64Type};
use penstock_model::time;
use penstock_plan::{Demand, Error, Operator, Output, Port, Progress, Result, Shape, Transform, Worker, hidden};
use serde_json::{Value, json};

use crate::SendTo;

/// The most rows of each kind that a failure lists.
const LISTED: usize = 10;

/// How many times each row occurs, by its comparable JSON.
type Counts = BTreeMap<String, i64>;

/// Compares a collection, once its retractions are applied, with a list of rows in any order. It gives no rows.
pub struct AssertEqual {
    input: Shape,
    expected: Arc<Counts>,
}

impl AssertEqual {
    /// `elements` are rows as `Create` takes them.
    pub fn new(input: &Shape, elements: Vec<Value>) -> Result<Self> {
        let mut expected = Counts::new();
        for element in elements {
            let row = if element.is_object() { element } else { json!({"element": element}) };
            add(&mut expected, comparable(row, input), 1);
        }
        Ok(Self { input: input.clone(), expected: Arc::new(expected) })
    }
}

impl Transform for AssertEqual {
    fn describe(&self) -> String {
        format!("expect {} rows", self.expected.values().sum::<i64>())
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(Shape { flow: self.input.flow, ..Shape::default() })]
    }

    fn prune(&mut self, _outputs: &[Demand]) -> Result<Vec<Demand>> {
        Ok(vec![super::whole_rows(&self.input)])
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        let (input, expected) = (self.input.clone(), self.expected.clone());
        Ok(Box::new(Judge { input, expected, seen: Counts::new(), presides: worker.index == 0 }))
    }

    fn exchanges(&self) -> bool {
        true
    }

    fn open_sender(&self, _worker: Worker, _input: usize) -> Result<Box<dyn Operator>> {
        Ok(Box::new(SendTo::first()))
    }
}

struct Judge {
    input: Shape,
    expected: Arc<Counts>,
    seen: Counts,
    /// Whether this is the worker that gets all the rows.
    presides: bool,
}

impl Operator for Judge {
    fn push(&mut self, _input: usize, batch: RecordBatch, _output: &mut dyn Output) -> Result<()> {
        let retractions = super::retractions(&self.input, &batch)?;
        let rows = penstock_values::to_json_rows(&hidden::pick(&batch, &self.input.fields)?)?;
        for (row, is_retraction) in rows.into_iter().zip(retractions.values()) {
            add(&mut self.seen, comparable(row, &self.input), if is_retraction { -1 } else { 1 });
        }
        Ok(())
    }

    fn advance(&mut self, progress: Progress, _output: &mut dyn Output) -> Result<Progress> {
        if self.presides && progress.has_ended() && self.seen != *self.expected {
            let missing = list("missing", &self.expected, &self.seen);
            let unexpected = list("unexpected", &self.seen, &self.expected);
            return Err(Error::data(format!("the rows are not the expected ones{missing}{unexpected}")));
        }
        Ok(progress)
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        let rows: ArrayRef = Arc::new(StringViewArray::from_iter_values(self.seen.keys()));
        let counts: ArrayRef = Arc::new(Int64Array::from_iter_values(self.seen.values().copied()));
        output.emit(0, hidden::batch(self.seen.len(), [("row", rows), ("count", counts)])?)
    }

    fn restore(&mut self, snapshot: &RecordBatch) -> Result<()> {
        if self.presides {
            let rows = hidden::column(snapshot, "row")?.as_string_view();
            let counts = hidden::column(snapshot, "count")?.as_primitive::<Int64Type>();
            rows.iter().flatten().zip(counts.values()).for_each(|(row, count)| add(&mut self.seen, row.into(), *count));
        }
        Ok(())
    }
}

fn add(counts: &mut Counts, row: String, change: i64) {
    match counts.remove(&row).unwrap_or(0) + change {
        0 => {}
        count => drop(counts.insert(row, count)),
    }
}

/// A line for each row that `these` has more often than `those`.
fn list(label: &str, these: &Counts, those: &Counts) -> String {
    let count = |counts: &Counts, row| counts.get(row).copied().unwrap_or(0);
    let rows = these.keys().chain(those.keys().filter(|row| !these.contains_key(*row)));
    let mut excess = rows.map(|row| (row, count(these, row) - count(those, row))).filter(|(_, excess)| *excess > 0);
    let line = |(row, times)| {
        if times == 1 { format!("\n  {label}: {row}") } else { format!("\n  {label}: {row} ({times} times)") }
    };
    let listed: String = excess.by_ref().take(LISTED).map(line).collect();
    match excess.count() {
        0 => listed,
        more => format!("{listed}\n  and {more} more {label}"),
    }
}

/// A row's JSON, spelt so that equal rows have equal text.
fn comparable(mut row: Value, shape: &Shape) -> String {
    normalize(&mut row, &DataType::Struct(shape.fields.clone()));
    if let Value::Object(fields) = &mut row {
        fields.retain(|_, value| !value.is_null());
    }
    row.sort_all_objects();
    row.to_string()
}

fn normalize(value: &mut Value, data_type: &DataType) {
    match (&mut *value, data_type) {
        (Value::Number(number), _) if number.is_f64() => {
            let whole = number.as_f64().filter(|float| float.fract() == 0.0).map(|float| float as i128);
            whole.and_then(serde_json::Number::from_i128).into_iter().for_each(|whole| *number = whole);
        }
        (Value::String(text), DataType::Timestamp(..)) => {
            time::parse(text.as_bytes()).into_iter().for_each(|instant| *text = time::to_text(instant));
        }
        (Value::Array(items), DataType::List(item)) => {
            items.iter_mut().for_each(|one| normalize(one, item.data_type()))
        }
        (Value::Array(items), _) => items.iter_mut().for_each(|item| normalize(item, &DataType::Null)),
        // As in `Create`, a field that a nested row leaves out is null.
        (Value::Object(members), DataType::Struct(fields)) => {
            fields
                .iter()
                .for_each(|field| normalize(members.entry(field.name()).or_insert(Value::Null), field.data_type()));
        }
        (Value::Object(members), _) => members.values_mut().for_each(|member| normalize(member, &DataType::Null)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use penstock_plan::types;

    use super::super::testing::{WORKER, input, retracting};
    use super::*;

    /// Gives the rows to one operator, and leaves the verdict to another that is restored from it.
    fn verdict(shape: &Shape, batch: RecordBatch, expected: Value) -> Result<Progress> {
        let step = AssertEqual::new(shape, expected.as_array().unwrap().clone())?;
        let (mut first, mut second) = (step.open(WORKER)?, step.open(WORKER)?);
        first.push(0, batch, &mut Vec::new())?;
        first.advance(Progress::at(5), &mut Vec::new())?;
        step.open(Worker { index: 1, count: 2 })?.advance(Progress::END, &mut Vec::new())?;
        let mut snapshot = Vec::new();
        first.snapshot(&mut snapshot)?;
        snapshot.iter().try_for_each(|(_, batch)| second.restore(batch))?;
        second.advance(Progress::END, &mut Vec::new())
    }

    #[test]
    fn rows_are_equal_by_value_in_any_order_once_retractions_are_applied() {
        let (shape, batch) = input(
            json!([{"a": 2.0, "b": null}, {"a": 0.5, "b": {"x": 1}}, {"a": 9, "b": {"y": 1}}, {"a": 9, "b": {"y": 1}}]),
        );
        let (shape, batch) = retracting(shape, batch, &[false, false, false, true]);
        assert!(verdict(&shape, batch, json!([{"b": {"x": 1.0}, "a": 0.5, "c": null}, {"a": 2}])).is_ok());
    }

    #[test]
    fn an_instant_equals_any_text_for_it() {
        let shape = Shape::default().with_fields(vec![types::field("t", types::timestamp())]);
        let batch = hidden::batch(1, [("t", hidden::instants(vec![0]))]).unwrap();
        assert!(verdict(&shape, batch.clone(), json!([{"t": "1970-01-01 01:00:00+01:00"}])).is_ok());
        assert!(verdict(&shape, batch, json!([{"t": "1970-01-01 01:00:00"}])).is_err());
    }

    #[test]
    fn a_failure_lists_the_missing_and_the_unexpected_rows() {
        let (shape, batch) = input(json!([1, 1, 1, 2]));
        assert_eq!(
            verdict(&shape, batch, json!([1, 2, "2"])).unwrap_err().message(),
            "the rows are not the expected ones\n  missing: {\"element\":\"2\"}\n  unexpected: {\"element\":1} (2 times)"
        );
    }
}

//! Runs a row-wise transform on rows that are spelt as JSON.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use penstock_expr::{Expr, Language};
use penstock_plan::{BATCH_ROWS, Demand, Flow, Hidden, Result, Shape, Transform, Worker, hidden};
use serde_json::Value;

pub const WORKER: Worker = Worker { index: 0, count: 1 };

pub fn input(rows: Value) -> (Shape, RecordBatch) {
    let batch = penstock_values::from_json_rows(rows.as_array().unwrap()).unwrap();
    (Shape::of_source(batch.schema().fields().clone(), Flow::Batch, false), batch)
}

pub fn retracting(shape: Shape, batch: RecordBatch, flags: &[bool]) -> (Shape, RecordBatch) {
    let flags: ArrayRef = Arc::new(BooleanArray::from(flags.to_vec()));
    let visible = Demand::visible(&shape);
    let batch = hidden::batch(flags.len(), visible.select(&batch).chain([(Hidden::Retraction.name(), flags)]));
    (Shape { retracts: true, ..shape }, batch.unwrap())
}

pub fn expr(text: &str, shape: &Shape) -> Expr {
    Expr::compile(text, Language::Generic, shape).unwrap()
}

pub fn demand(names: &[&str]) -> Demand {
    Demand::carried(names.iter().copied())
}

/// The rows of each output when `read` is read of it. A hidden column is shown as `[name]`.
pub fn run(transform: impl Transform, read: &[&str], batch: RecordBatch) -> Result<Vec<Value>> {
    run_all(transform, read, vec![batch])
}

/// The same, with a batch for each input. The transform gets only the columns that it asks for.
pub fn run_all(mut transform: impl Transform, read: &[&str], batches: Vec<RecordBatch>) -> Result<Vec<Value>> {
    let ports = transform.ports().len();
    let needs = transform.prune(&vec![demand(read); ports])?;
    let (mut operator, mut emitted) = (transform.open(WORKER)?, Vec::new());
    for (input, batch) in batches.iter().enumerate() {
        operator.push(input, hidden::batch(batch.num_rows(), needs[input].select(batch))?, &mut emitted)?;
    }
    let mut outputs = vec![Vec::new(); ports];
    for (port, batch) in emitted {
        assert!((1..=BATCH_ROWS).contains(&batch.num_rows()));
        let names = batch.schema_ref().fields().iter().map(|field| match field.name().strip_prefix('\0') {
            Some(name) => format!("[{name}]"),
            None => field.name().clone(),
        });
        let shown = hidden::batch(batch.num_rows(), names.zip(batch.columns().to_vec()))?;
        outputs[port].extend(penstock_values::to_json_rows(&shown)?);
    }
    Ok(outputs.into_iter().map(Value::from).collect())
}

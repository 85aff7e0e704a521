//! Fails the job when too large a share of a step's rows has gone to its error output.

use arrow::array::RecordBatch;
use penstock_plan::{Demand, Error, Flow, Hidden, Operator, Output, Port, Progress, Result, Shape, Transform, Worker};
use serde::{Deserialize, Serialize};

use crate::tagged;

const TALLY: &str = "tally";

/// A stream that goes on is judged as if it had had at least this many rows, so that one early failure is not 100%.
const LEAST_SAMPLE: i64 = 100;

/// What the rows of one of a [`Threshold`]'s inputs count as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    /// Part of the total.
    Total,
    /// Failures, which another input has put in the total.
    Failed,
    /// Failures, and part of the total.
    Both,
}

/// Counts rows and failures over all workers, less their retractions. It gives no rows.
///
/// It has no state signature: a checkpoint keeps its counts, yet the threshold may be changed or removed, which is
/// how a job that it stopped goes on.
pub struct Threshold {
    inputs: Vec<(Shape, Counted)>,
    limit: f64,
    flow: Flow,
}

impl Threshold {
    /// The job, which as a whole has this `flow`, fails if more than the share `limit` of the rows fail.
    pub fn new(inputs: Vec<(Shape, Counted)>, limit: f64, flow: Flow) -> Self {
        Self { inputs, limit, flow }
    }
}

impl Transform for Threshold {
    fn describe(&self) -> String {
        format!("fail if more than {} of the rows do", self.limit)
    }

    fn ports(&self) -> Vec<Port> {
        Vec::new()
    }

    fn prune(&mut self, _outputs: &[Demand]) -> Result<Vec<Demand>> {
        Ok(vec![Demand::carried([Hidden::Retraction.name()]); self.inputs.len()])
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        let (limit, is_unbounded, presides) = (self.limit, self.flow == Flow::Unbounded, worker.index == 0);
        Ok(Box::new(Judge { limit, is_unbounded, presides, tally: Tally::default() }))
    }

    fn exchanges(&self) -> bool {
        true
    }

    fn open_sender(&self, _worker: Worker, input: usize) -> Result<Box<dyn Operator>> {
        let (shape, counted) = self.inputs[input].clone();
        Ok(Box::new(Counter { shape, counted, rows: 0 }))
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Tally {
    total: i64,
    failed: i64,
}

/// Tells the first worker, at the end of each step, how many rows came in it.
struct Counter {
    shape: Shape,
    counted: Counted,
    rows: i64,
}

impl Operator for Counter {
    fn push(&mut self, _input: usize, batch: RecordBatch, _output: &mut dyn Output) -> Result<()> {
        self.rows += batch.num_rows() as i64 - 2 * super::retractions(&self.shape, &batch)?.true_count() as i64;
        Ok(())
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        let rows = std::mem::take(&mut self.rows);
        if rows != 0 {
            let unless = |other| if self.counted == other { 0 } else { rows };
            let tally = Tally { total: unless(Counted::Failed), failed: unless(Counted::Total) };
            output.emit(0, tagged::single(TALLY, tally)?)?;
        }
        Ok(progress)
    }
}

struct Judge {
    limit: f64,
    /// The job commits as it goes, so the verdict can't wait for its end.
    is_unbounded: bool,
    /// Whether this is the worker that gets the counts.
    presides: bool,
    tally: Tally,
}

impl Operator for Judge {
    fn push(&mut self, _input: usize, batch: RecordBatch, _output: &mut dyn Output) -> Result<()> {
        self.restore(&batch)
    }

    fn advance(&mut self, progress: Progress, _output: &mut dyn Output) -> Result<Progress> {
        let Tally { total, failed } = self.tally;
        let sample = if progress.has_ended() { total } else { total.max(LEAST_SAMPLE) };
        // Dividing keeps 29 of 100 equal to 0.29, which multiplying does not.
        if (progress.has_ended() || self.is_unbounded) && failed as f64 / sample as f64 > self.limit {
            let message = format!("{failed} of {total} rows failed, which is over the `threshold` of {}", self.limit);
            return Err(Error::data(message).with_help("to see why in the error output, raise it or leave it out"));
        }
        Ok(progress)
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        if self.presides { output.emit(0, tagged::single(TALLY, self.tally)?) } else { Ok(()) }
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.presides {
            let Tally { total, failed } = tagged::from_single(batch)?;
            self.tally = Tally { total: self.tally.total + total, failed: self.tally.failed + failed };
        }
        Ok(())
    }
}

//! `AssignTimestamps`: new event times, and on a stream a new watermark to go with them.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use penstock_expr::Expr;
use penstock_model::time::{BEGINNING, FOREVER};
use penstock_model::{Micros, WatermarkEstimator, duration};
use penstock_plan::{
    Demand, Error, Flow, Hidden, Operator, Output, Port, Progress, Result, Shape, Transform, Use, Worker, hidden, types,
};
use penstock_values::{BadTime, all_event_times, can_be_event_time};

use crate::rowwise::{ErrorOutput, Fallible, Screen};
use crate::tagged;

const NEWEST: &str = "newest time";
/// Marks error rows on their way through the exchange.
const REJECTED: &str = "rejected";

/// Stamps each row with the value of an expression.
pub struct AssignTimestamps {
    timestamp: Expr,
    /// The watermark follows the newest row by this much; otherwise it waits for the input's end.
    max_delay: Option<Micros>,
    output: Shape,
    wanted: Demand,
    errors: ErrorOutput,
}

impl AssignTimestamps {
    /// `timestamp` gives a timestamp, epoch seconds or date-time text. Input that ends makes no row late unless it is
    /// streamed and `max_delay` is given.
    pub fn new(input: &Shape, timestamp: Expr, max_delay: Option<Micros>) -> Result<Self> {
        if !can_be_event_time(timestamp.data_type()) {
            let error = Error::pipeline(format!(
                "`{timestamp:#}` is of type {}, which is not a time",
                types::name(timestamp.data_type())
            ));
            return Err(error
                .with_help("give a timestamp, epoch seconds or date-time text")
                .about(format!("{timestamp:#}")));
        }
        let max_delay = match input.flow {
            Flow::Batch => None,
            Flow::Stream => max_delay,
            Flow::Unbounded => max_delay.or(Some(0)),
        };
        let time_column = timestamp.as_instant().map(String::from);
        let output = Shape { timed: true, time_column, in_windows: false, in_panes: false, ..input.clone() };
        Ok(Self { timestamp, max_delay, output, wanted: Demand::default(), errors: ErrorOutput::default() })
    }

    fn stamper(&self, port: usize) -> Box<dyn Operator> {
        Box::new(Stamper {
            timestamp: self.timestamp.clone(),
            wanted: self.wanted.clone(),
            errors: self.errors.clone(),
            port,
            retracts: self.output.retracts,
            estimator: self.max_delay.map(WatermarkEstimator::new),
            step_times: Vec::new(),
        })
    }
}

impl Fallible for AssignTimestamps {
    fn error_output(&mut self) -> &mut ErrorOutput {
        &mut self.errors
    }
}

impl Transform for AssignTimestamps {
    fn describe(&self) -> String {
        let delay = self.max_delay.map(|delay| format!(", with the watermark {} behind", duration::to_text(delay)));
        format!("event time from {}{}", self.timestamp, delay.unwrap_or_default())
    }

    fn ports(&self) -> Vec<Port> {
        self.errors.after([Port::main(self.output.clone())])
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.wanted = outputs[0].clone();
        self.wanted.remove(Hidden::Time.name());
        let mut demand = self.wanted.clone();
        self.timestamp.add_to(&mut demand, Use::Computed);
        Ok(self.errors.prune(outputs, demand))
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Operator>> {
        Ok(if self.exchanges() { Box::new(Adopter { watermark: BEGINNING }) } else { self.stamper(0) })
    }

    /// The rows stay on their workers, but the watermark follows the newest row of all.
    fn exchanges(&self) -> bool {
        self.max_delay.is_some()
    }

    fn open_sender(&self, worker: Worker, _input: usize) -> Result<Box<dyn Operator>> {
        Ok(self.stamper(worker.index))
    }
}

/// Stamps rows, and proposes a watermark from those of its own worker.
struct Stamper {
    timestamp: Expr,
    wanted: Demand,
    errors: ErrorOutput,
    port: usize,
    retracts: bool,
    estimator: Option<WatermarkEstimator>,
    /// Kept until the step's end, which brings the clock that they are held against.
    step_times: Vec<ArrayRef>,
}

impl Stamper {
    /// Each row's time. That of a row that fails means nothing.
    fn times(&self, screen: &mut Screen) -> Result<Vec<Micros>> {
        let (times, bad) = all_event_times(&screen.evaluate(&self.timestamp)?, None);
        for BadTime { row, problem } in bad {
            let error = Error::data(format!("`{:#}` gives no event time: {problem}", self.timestamp));
            let hint = "filter such rows out first, or parse them as in `to_timestamp(day, '%d/%m/%Y')`";
            screen.reject(row, error.with_help(hint))?;
        }
        Ok(times)
    }
}

impl Operator for Stamper {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let mut screen = self.errors.screen(&batch);
        let times = hidden::instants(self.times(&mut screen)?);
        match screen.rejected()? {
            Some((_, rows)) if self.estimator.is_some() => output.emit(self.port, tagged::tag(rows, REJECTED)?)?,
            Some((port, rows)) => output.emit(port, rows)?,
            None => {}
        }
        let columns = self.wanted.select(&batch).chain([(Hidden::Time.name(), times)]);
        let stamped = screen.passed(hidden::batch(batch.num_rows(), columns)?)?;
        if self.estimator.is_some() {
            self.step_times.push(Hidden::Time.of(&stamped)?.clone());
        }
        output.emit(self.port, stamped)
    }

    fn advance(&mut self, progress: Progress, _: &mut dyn Output) -> Result<Progress> {
        if let Some(estimator) = &mut self.estimator {
            for times in self.step_times.drain(..) {
                estimator.observe(times.as_primitive::<TimestampMicrosecondType>().values(), progress.clock);
            }
        }
        Ok(Progress {
            watermark: if progress.has_ended() { FOREVER } else { BEGINNING },
            // Nothing says where in the new time a retraction will fall.
            revisable_from: if self.retracts { BEGINNING } else { FOREVER },
            proposed: self.estimator.map_or(BEGINNING, |estimator| estimator.watermark()),
            ..progress
        })
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        self.estimator.iter().try_for_each(|estimator| output.emit(0, tagged::single(NEWEST, estimator.newest())?))
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        let newest = tagged::from_single(batch)?;
        self.estimator.iter_mut().for_each(|estimator| estimator.observe(&[newest], FOREVER));
        Ok(())
    }
}

/// Makes the greatest proposal the watermark, unless the source is in a backlog, whose order says nothing of time.
/// It needs no snapshot: the proposals are made again, and no grouping lets its watermark go back.
struct Adopter {
    watermark: Micros,
}

impl Operator for Adopter {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        if tagged::kind(&batch) != REJECTED {
            return output.emit(0, batch);
        }
        let names = batch.schema_ref().fields().iter().map(|field| field.name());
        output.emit(1, hidden::batch(batch.num_rows(), names.zip(batch.columns().to_vec()))?)
    }

    fn advance(&mut self, progress: Progress, _: &mut dyn Output) -> Result<Progress> {
        if !progress.backlog {
            self.watermark = self.watermark.max(progress.proposed);
        }
        Ok(Progress { watermark: self.watermark.max(progress.watermark), proposed: BEGINNING, ..progress })
    }
}

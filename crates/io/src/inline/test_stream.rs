//! `TestStream`: a scripted stream, which gives the same steps on every run.

use std::ops::Range;
use std::time::Instant;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use penstock_model::Micros;
use penstock_model::time::{self, FOREVER};
use penstock_plan::{
    Attempt, Demand, Error, Flow, Hidden, Output, Port, Progress, Reader, Reading, Result, Shape, Source, Worker,
    hidden,
};
use penstock_values::{event_times, from_json_rows};
use serde_json::Value;

use super::{demanded, emit};

/// One step of a [`TestStream`].
#[derive(Clone, Debug, PartialEq)]
pub enum TestEvent {
    /// These rows arrive.
    Rows(Vec<Value>),
    /// The watermark moves to this time.
    Watermark(Micros),
    /// Processing time moves to this time.
    Clock(Micros),
}

/// A step's rows, counted along the whole script, and the progress at its end.
#[derive(Clone)]
struct Step {
    rows: Range<usize>,
    progress: Progress,
}

/// Plays a list of events, one in each step, and then ends.
pub struct TestStream {
    shape: Shape,
    rows: RecordBatch,
    times: ArrayRef,
    steps: Vec<Step>,
}

const BEFORE_THE_SCRIPT: Progress = Progress { clock: 0, ..Progress::START };

impl TestStream {
    /// `timestamp` names the field that holds each row's event time.
    pub fn new(timestamp: &str, events: Vec<TestEvent>) -> Result<Self> {
        let (mut elements, mut steps, mut progress) = (Vec::new(), Vec::new(), BEFORE_THE_SCRIPT);
        for (event, number) in events.into_iter().zip(1..) {
            let start = elements.len();
            match event {
                TestEvent::Rows(_) if progress.has_ended() => {
                    let error = Error::pipeline(format!("event {number} has rows, after the watermark has ended"));
                    return Err(error.with_help("move them before that watermark").about("rows"));
                }
                TestEvent::Rows(rows) => elements.extend(rows),
                TestEvent::Watermark(to) => advance("watermark", &mut progress.watermark, to, number)?,
                TestEvent::Clock(to) => advance("clock", &mut progress.clock, to, number)?,
            }
            steps.push(Step { rows: start..elements.len(), progress });
        }
        let rows = from_json_rows(&elements)?;
        let mut shape = Shape::of_source(rows.schema_ref().fields().clone(), Flow::Unbounded, true);
        shape.time_column = shape.field(timestamp).ok().map(|field| field.name().clone());
        let times =
            if elements.is_empty() { Vec::new() } else { times_of(&rows, shape.field(timestamp)?.name(), &steps)? };
        Ok(Self { shape, rows, times: hidden::instants(times), steps })
    }
}

fn advance(what: &str, current: &mut Micros, to: Micros, event: usize) -> Result<()> {
    if to < *current {
        let (from, to) = (time::to_text(*current), time::to_text(to));
        return Err(Error::pipeline(format!("event {event} moves the {what} back, from {from} to {to}"))
            .with_help(format!("a {what} only goes forward: put the events in order"))
            .about(what));
    }
    *current = to;
    Ok(())
}

fn times_of(rows: &RecordBatch, field: &str, steps: &[Step]) -> Result<Vec<Micros>> {
    event_times(hidden::column(rows, field)?, None).map_err(|bad| {
        let event = steps.partition_point(|step| step.rows.end <= bad.row);
        let row = bad.row - steps.get(event).map_or(0, |step| step.rows.start);
        Error::pipeline(format!("in row {} of event {}, {}", row + 1, event + 1, bad.problem))
            .with_help(format!("give each row `{field}`, as epoch seconds or RFC 3339"))
            .about(field)
    })
}

impl Source for TestStream {
    fn describe(&self) -> String {
        format!("play a script (events: {}, rows: {})", self.steps.len(), self.rows.num_rows())
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.shape.clone())]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        self.rows = demanded(&self.rows, Some((Hidden::Time, self.times.clone())), &outputs[0])?;
        Ok(())
    }

    /// The number of the step, which a checkpoint keeps, says which event is next.
    fn start(&mut self, _attempt: &Attempt, _positions: &[String]) -> Result<()> {
        Ok(())
    }

    fn position(&self) -> Result<String> {
        Ok(String::new())
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Reader>> {
        let dealt: UInt64Array = (worker.index as u64..self.rows.num_rows() as u64).step_by(worker.count).collect();
        let rows = match self.rows.num_columns() {
            0 => self.rows.slice(0, dealt.len()),
            _ => take_record_batch(&self.rows, &dealt)?,
        };
        let dealt_before = |row: usize| row.saturating_sub(worker.index).div_ceil(worker.count);
        let own = |step: &Step| Step { rows: dealt_before(step.rows.start)..dealt_before(step.rows.end), ..*step };
        let steps = self.steps.iter().map(own).collect::<Vec<_>>().into_iter();
        Ok(Box::new(Player { rows, steps, played: 0, progress: BEFORE_THE_SCRIPT }))
    }

    fn is_scripted(&self) -> bool {
        true
    }
}

struct Player {
    rows: RecordBatch,
    steps: std::vec::IntoIter<Step>,
    played: u64,
    progress: Progress,
}

impl Reader for Player {
    fn read(&mut self, step: u64, output: &mut dyn Output) -> Result<Reading> {
        if self.played >= step || self.progress.has_ended() {
            // The next event is ready as soon as there is a step for it.
            return Ok(Reading::Waiting { retry: (!self.progress.has_ended()).then(Instant::now) });
        }
        // A resumed job starts in the middle of the script.
        let passed = self.steps.by_ref().take((step - self.played - 1) as usize).last();
        self.played = step;
        let end = Step {
            rows: 0..0,
            progress: Progress { watermark: FOREVER, ..passed.map_or(self.progress, |step| step.progress) },
        };
        let next = self.steps.next().unwrap_or(end);
        self.progress = next.progress;
        emit(&self.rows, next.rows, output).map(|()| Reading::Worked)
    }

    fn progress(&mut self) -> Progress {
        self.progress
    }

    /// The script plays on: workers are at different steps, so a cut would split an event.
    fn drain(&mut self) {}
}

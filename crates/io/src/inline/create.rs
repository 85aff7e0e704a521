//! `Create`: a fixed list of rows.

use std::ops::Range;

use arrow::array::RecordBatch;
use penstock_plan::{Demand, Flow, Host, Output, Port, Progress, Reader, Reading, Result, Shape, Source, Worker};
use penstock_values::from_json_rows;
use serde_json::Value;

use super::{demanded, emit};

/// Gives a list of elements as rows, all in the first step. They have no event times.
pub struct Create {
    shape: Shape,
    rows: RecordBatch,
    /// A checkpoint covers its rows, since any checkpoint comes after the first step.
    is_spent: bool,
}

impl Create {
    /// A map is a row, and any other value is `{element}`.
    pub fn new(elements: &[Value], streaming: bool) -> Result<Self> {
        let rows = from_json_rows(elements)?;
        let flow = if streaming { Flow::Stream } else { Flow::Batch };
        Ok(Self { shape: Shape::of_source(rows.schema_ref().fields().clone(), flow, false), rows, is_spent: false })
    }
}

impl Source for Create {
    fn describe(&self) -> String {
        format!("create {} row{}", self.rows.num_rows(), if self.rows.num_rows() == 1 { "" } else { "s" })
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.shape.clone())]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        self.rows = demanded(&self.rows, None, &outputs[0])?;
        Ok(())
    }

    fn start(&mut self, _host: Host, positions: &[String]) -> Result<()> {
        self.is_spent = !positions.is_empty();
        Ok(())
    }

    fn position(&self) -> Result<String> {
        Ok("emitted".into())
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Reader>> {
        // A list that fits one batch stays on one worker, and so keeps its order on the way to a sink.
        let share = self.rows.num_rows().div_ceil(worker.count).max(penstock_plan::BATCH_ROWS);
        let bound = |index: usize| self.rows.num_rows().min(index * share);
        let unread = Some(bound(worker.index)..bound(worker.index + 1)).filter(|_| !self.is_spent);
        Ok(Box::new(CreateReader { rows: self.rows.clone(), unread }))
    }
}

struct CreateReader {
    rows: RecordBatch,
    unread: Option<Range<usize>>,
}

impl Reader for CreateReader {
    fn read(&mut self, _step: u64, output: &mut dyn Output) -> Result<Reading> {
        let Some(range) = self.unread.take() else { return Ok(Reading::Waiting { retry: None }) };
        emit(&self.rows, range, output).map(|()| Reading::Worked)
    }

    fn progress(&mut self) -> Progress {
        if self.unread.is_some() { Progress::START } else { Progress::END }
    }

    /// All of its rows are in hand from the start.
    fn drain(&mut self) {}
}

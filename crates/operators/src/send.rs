//! The operator that sends all rows to fixed workers.

use std::ops::Range;

use arrow::array::RecordBatch;
use penstock_plan::{Demand, Operator, Output, Result, Worker};

/// Gives every batch to each of some outputs, which for the sender of an exchange are workers.
pub struct SendTo {
    outputs: Range<usize>,
    columns: Option<Demand>,
}

impl SendTo {
    /// The first worker, or a step's main output.
    pub fn first() -> Self {
        Self { outputs: 0..1, columns: None }
    }

    /// The worker that has the rows. Only their progress meets that of the others.
    pub fn own(worker: Worker) -> Self {
        Self { outputs: worker.index..worker.index + 1, columns: None }
    }

    /// For a step with side inputs: the rows of its first input stay, and every worker gets those of the others.
    pub fn with_side_inputs(worker: Worker, input: usize) -> Self {
        if input == 0 { Self::own(worker) } else { Self { outputs: 0..worker.count, columns: None } }
    }

    /// The same, for just these columns.
    #[must_use]
    pub fn only(self, columns: Demand) -> Self {
        Self { columns: Some(columns), ..self }
    }
}

impl Operator for SendTo {
    fn push(&mut self, _input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let batch = match &self.columns {
            Some(columns) => columns.project(&batch)?,
            None => batch,
        };
        self.outputs.clone().try_for_each(|port| output.emit(port, batch.clone()))
    }
}

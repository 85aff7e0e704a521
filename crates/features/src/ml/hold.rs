//! Holds each worker's rows, on disk if need be, until all that a round needs has been learnt, and then maps them.

use arrow::array::{AsArray, RecordBatch};
use penstock_operators::relational::heir;
use penstock_operators::relational::pile::{Pile, Scratch, compact};
use penstock_operators::{SendTo, tagged};
use penstock_plan::{
    Budget, Demand, Operator, Output, Port, Progress, Result, Shape, Transform, Worker, hidden, stored,
};

use super::learn::LESSON;
use super::map::Mapper;
use super::{Round, note_lesson};
use crate::steps::rows_signature;

/// In a snapshot: which worker of how many the batches after it are from.
const WORKER: &str = "worker";
const FRAMES_IN_BUDGET: usize = 16;

/// Its first input is the rows, and each of the others says what one operation learnt.
#[derive(Clone)]
pub struct Hold {
    input: Shape,
    output: Shape,
    round: Round,
    /// What it reads of each input.
    reads: Vec<Demand>,
    wanted: Demand,
    budget: Option<Budget>,
}

impl Hold {
    pub(super) fn new(input: Shape, output: Shape, round: Round, lessons: usize) -> Self {
        Self {
            input,
            output,
            round,
            reads: vec![Demand::carried([LESSON]); 1 + lessons],
            wanted: Demand::default(),
            budget: None,
        }
    }
}

impl Transform for Hold {
    fn describe(&self) -> String {
        format!("{}; once that is learnt", self.round.description())
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.output.clone())]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        let mut read = outputs[0].clone();
        self.round.writes().iter().for_each(|name| read.remove(name));
        read.extend(&self.round.reads());
        (self.reads[0], self.wanted) = (read.within(&self.input), outputs[0].clone());
        Ok(self.reads.clone())
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        let scratch = Scratch::new(self.budget.as_ref(), FRAMES_IN_BUDGET);
        let (limit, rows) = (scratch.limit(), Pile::new(&scratch));
        Ok(Box::new(Holder { step: self.clone(), worker, limit, rows, lessons: Vec::new(), is_heir: false }))
    }

    fn state_signature(&self) -> Option<String> {
        Some(stored::write(&self.round.operations).ok()? + &rows_signature(&self.input, &self.reads[0]))
    }

    fn set_budget(&mut self, budget: Budget) {
        self.budget = Some(budget);
    }

    fn exchanges(&self) -> bool {
        true
    }

    fn open_sender(&self, worker: Worker, input: usize) -> Result<Box<dyn Operator>> {
        Ok(Box::new(SendTo::with_side_inputs(worker, input).only(self.reads[input].clone())))
    }
}

struct Holder {
    step: Hold,
    worker: Worker,
    limit: usize,
    rows: Pile,
    lessons: Vec<RecordBatch>,
    /// The snapshot that is being restored is of a worker whose rows this one takes up.
    is_heir: bool,
}

impl Operator for Holder {
    fn push(&mut self, input: usize, batch: RecordBatch, _: &mut dyn Output) -> Result<()> {
        if input > 0 {
            self.lessons
                .extend((!self.lessons.iter().any(|known| known.columns() == batch.columns())).then_some(batch));
            return Ok(());
        }
        self.rows.push(compact(&batch)?);
        if self.rows.held_bytes > self.limit { self.rows.spill() } else { Ok(()) }
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        if progress.has_ended() && self.rows.rows > 0 {
            for batch in std::mem::take(&mut self.lessons) {
                let mut lessons = hidden::column(&batch, LESSON)?.as_string_view().iter().flatten();
                lessons.try_for_each(|lesson| note_lesson(&mut self.step.round.operations, lesson))?;
            }
            let mapper = Mapper::new(&self.step.round)?;
            self.rows.take().drain().try_for_each(|rows| output.emit(0, mapper.map(&rows?, &self.step.wanted)?))?;
        }
        Ok(progress)
    }

    fn state_bytes(&self) -> usize {
        self.rows.held_bytes
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        output.emit(0, tagged::single(WORKER, (self.worker.index, self.worker.count))?)?;
        self.lessons.iter().try_for_each(|lesson| output.emit(0, tagged::tag(lesson.clone(), LESSON)?))?;
        self.rows.iter().try_for_each(|rows| output.emit(0, rows?))
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        match tagged::kind(batch) {
            WORKER => tagged::from_single(batch).map(|(index, count)| {
                self.is_heir = heir(Worker { index, count }, self.worker.count) == self.worker.index;
            }),
            LESSON => self.push(1, batch.clone(), &mut Vec::new()),
            _ if self.is_heir => self.push(0, batch.clone(), &mut Vec::new()),
            _ => Ok(()),
        }
    }
}

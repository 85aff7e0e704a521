//! `--sample`: a plan whose sources stop early, and whose sinks only show what they get.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use penstock_plan::log::say;
use penstock_plan::{
    Action, Attempt, Commit, Demand, Hidden, Output, Plan, Port, Progress, Reader, Reading, Result, Role, Shape, Sink,
    Source, Staged, Use, Worker, Writer, hidden,
};

/// Rewrites a plan that is not yet optimised, for one worker to run.
pub fn rewrite(plan: &mut Plan, rows: usize) {
    for index in 0..plan.steps().len() {
        let step = &plan.steps()[index];
        let shape = step.inputs.first().map(|input| plan.shape(*input).clone()).unwrap_or_default();
        let is_for_side_output = step.inputs.iter().any(|input| plan.port(*input).role != Role::Main);
        let shown = Shown { name: step.name.clone(), shape, is_for_side_output, lines: Arc::default() };
        let action = plan.action_mut(index);
        match std::mem::replace(action, Action::Sink(Box::new(shown))) {
            Action::Source(source) => *action = Action::Source(Box::new(Limited { source, rows })),
            Action::Transform(transform) => *action = Action::Transform(transform),
            Action::Sink(_) => {}
        }
    }
}

struct Limited {
    source: Box<dyn Source>,
    rows: usize,
}

impl Source for Limited {
    fn describe(&self) -> String {
        format!("{}, as far as {} rows", self.source.describe(), self.rows)
    }

    fn ports(&self) -> Vec<Port> {
        self.source.ports()
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        self.source.prune(outputs)
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Reader>> {
        let wanted = self.ports().iter().map(|port| (port.role == Role::Main).then_some(self.rows)).collect();
        Ok(Box::new(LimitedReader { reader: self.source.open(worker)?, wanted }))
    }

    fn start(&mut self, attempt: &Attempt, positions: &[String]) -> Result<()> {
        self.source.start(&Attempt { is_sample: true, ..attempt.clone() }, positions)
    }

    fn position(&self) -> Result<String> {
        self.source.position()
    }

    fn can_reread(&self) -> bool {
        self.source.can_reread()
    }

    fn is_scripted(&self) -> bool {
        self.source.is_scripted()
    }
}

struct LimitedReader {
    reader: Box<dyn Reader>,
    /// How many more rows each main output may give.
    wanted: Vec<Option<usize>>,
}

struct Rationed<'a>(&'a mut [Option<usize>], &'a mut dyn Output);

impl Output for Rationed<'_> {
    fn emit(&mut self, port: usize, batch: RecordBatch) -> Result<()> {
        let rows = self.0[port].map_or(batch.num_rows(), |wanted| wanted.min(batch.num_rows()));
        self.0[port].iter_mut().for_each(|wanted| *wanted -= rows);
        self.1.emit(port, batch.slice(0, rows))
    }
}

impl LimitedReader {
    fn has_enough(&self) -> bool {
        self.wanted.iter().flatten().all(|&wanted| wanted == 0)
    }
}

impl Reader for LimitedReader {
    fn read(&mut self, step: u64, output: &mut dyn Output) -> Result<Reading> {
        if self.has_enough() {
            return Ok(Reading::Waiting { retry: None });
        }
        self.reader.read(step, &mut Rationed(&mut self.wanted, output))
    }

    fn progress(&mut self) -> Progress {
        if self.has_enough() { Progress::END } else { self.reader.progress() }
    }

    fn drain(&mut self) {
        self.reader.drain();
    }
}

#[derive(Clone)]
struct Shown {
    name: String,
    shape: Shape,
    /// It takes late or bad rows, and is worth a word only if there are some.
    is_for_side_output: bool,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Sink for Shown {
    fn describe(&self) -> String {
        "show the rows".into()
    }

    fn demand(&self) -> Demand {
        let mut demand = Demand::visible(&self.shape);
        demand.add(Hidden::Retraction.name(), Use::Carried);
        demand
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.clone()))
    }

    fn stage(&self) -> Result<Staged> {
        Ok(Staged(std::mem::take(&mut self.lines.lock())))
    }

    fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let lines: Vec<&str> = commit.staged.iter().flat_map(|staged| &staged.0).map(String::as_str).collect();
        if lines.is_empty() && self.is_for_side_output {
            return Ok(());
        }
        let plural = if lines.len() == 1 { "" } else { "s" };
        say(format_args!("{} would get {} row{plural}:", self.name, lines.len()));
        crate::terminal::print(lines.concat())
    }
}

impl Writer for Shown {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let visible = self
            .shape
            .fields
            .iter()
            .map(|field| Ok((field.name().as_str(), hidden::column(batch, field.name())?.clone())));
        let retraction = Hidden::Retraction.of(batch).ok().map(|flags| Ok(("retraction", flags.clone())));
        let rows = penstock_values::to_json_rows(&hidden::batch(
            batch.num_rows(),
            visible.chain(retraction).collect::<Result<Vec<_>>>()?,
        )?)?;
        self.lines.lock().extend(rows.iter().map(|row| format!("{row}\n")));
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

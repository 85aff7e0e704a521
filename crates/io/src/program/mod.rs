//! `Pipe`: each worker streams its rows through a program, as Hadoop streaming does.
//!
//! What a program holds can't be saved. So a checkpoint ends it, and saves the last of its output; the next rows
//! start it again.

mod child;
mod records;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{Fields, UInt64Type};
use penstock_model::Micros;
use penstock_model::time::SECOND;
use penstock_plan::{
    Budget, Demand, Error, Flow, Operator, Output, Port, Progress, Result, Shape, Transform, Worker, hidden, types,
};

use self::child::Child;
use self::records::Decoder;
use crate::read::Learned;

/// How often a quiet stream looks for a program's output.
const POLL: Micros = SECOND / 20;
/// Marks saved output, with the number of the worker that had it and how many there were.
const HOLDER: [&str; 2] = ["\0worker", "\0workers"];

/// How a program reads and writes rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PipeFormat {
    /// It reads a line for each row, with tabs between fields. Each line that it writes is a row.
    Text,
    /// CSV with a header, both ways.
    Csv,
    /// An object on each line, both ways.
    Json,
}

/// The keys of `Pipe`.
pub struct PipeOptions {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// How it reads and writes rows.
    pub format: PipeFormat,
    /// The columns that it writes. Without it they are guessed to be the input's, or for CSV those of the header that
    /// the program writes when it is given no rows; and the job starts over if they turn out to be others.
    pub schema: Option<Fields>,
    /// A step that exchanges the rows and puts them in order first, and keeps their columns.
    pub sort: Option<Box<dyn Transform>>,
}

struct Program {
    command: Vec<String>,
    format: PipeFormat,
    input: Shape,
    output: Fields,
    is_stated: bool,
    /// None of its rows have been seen.
    is_guessed: bool,
    learned: Learned,
}

impl Program {
    /// Names it among what is learned. It is stored, so its spelling must not change.
    fn key(&self) -> String {
        serde_json::json!([
            "program",
            self.command,
            self.input.fields.iter().map(|field| field.name()).collect::<Vec<_>>()
        ])
        .to_string()
    }

    fn learn(&self, fields: &Fields) {
        let columns = fields.iter().map(|field| (field.name().clone(), field.data_type().to_string()));
        self.learned.written(&self.key(), Some(columns.collect()));
    }

    fn learned_fields(&self) -> Result<Fields> {
        let field = |(name, data_type): (String, String)| Ok(types::field(name, data_type.parse()?));
        self.learned.written(&self.key(), None).into_iter().map(field).collect()
    }

    fn start(&self, take: child::Take<'_>) -> Result<Child> {
        let mut child = Child::start(&self.command, self.format == PipeFormat::Csv)?;
        child.feed(records::header(self.format, &self.input.fields)?, take).map(|()| child)
    }

    /// The columns of the header that it writes for no rows, if it writes one. Those that the input lacks are `any`.
    fn header_fields(&self) -> Result<Option<Fields>> {
        let mut written = Vec::new();
        let take = &mut |records: Vec<u8>| {
            if written.is_empty() {
                written = records;
            }
            Ok(())
        };
        self.start(take)?.finish(take)?;
        let field = |name: String| {
            self.input
                .fields
                .find(&name)
                .map_or_else(|| types::field(&name, types::ANY).into(), |(_, field)| field.clone())
        };
        Ok(Some(records::names(&written)?.into_iter().map(field).collect::<Fields>())
            .filter(|fields| !fields.is_empty()))
    }
}

/// Runs a program on each worker that has rows. What it writes has no event times or windows.
pub struct Pipe {
    program: Arc<Program>,
    sort: Option<Box<dyn Transform>>,
}

impl Pipe {
    /// For CSV with no `schema`, this runs the program on no rows.
    pub fn new(input: &Shape, options: PipeOptions, learned: &Learned) -> Result<Self> {
        let PipeOptions { command, format, schema, sort } = options;
        let refuse = |message: &str, help: &str, key: &str| Err(Error::pipeline(message).with_help(help).about(key));
        if command.is_empty() {
            return refuse(
                "`command` is empty",
                "list the program and its arguments, such as [awk, -f, map.awk]",
                "command",
            );
        }
        if input.retracts {
            return refuse(
                "a program can't take its output back, and the input has retractions",
                "put `ToChangelog` before this step",
                "command",
            );
        }
        if format == PipeFormat::Text && schema.is_some() {
            return refuse(
                "text has the one column `line`, and takes no `schema`",
                "remove it, or use `format: csv` or `json`",
                "schema",
            );
        }
        let (is_stated, output) = (schema.is_some(), schema.unwrap_or_else(|| input.fields.clone()));
        let mut program = Program {
            command,
            format,
            input: input.clone(),
            output,
            is_stated,
            is_guessed: true,
            learned: learned.clone(),
        };
        let seen = program.learned_fields()?;
        match format {
            PipeFormat::Text => program.output = records::line_fields(),
            _ if !is_stated && !seen.is_empty() => (program.output, program.is_guessed) = (seen, false),
            PipeFormat::Csv if !is_stated => program.output = program.header_fields()?.unwrap_or(program.output),
            _ => {}
        }
        Ok(Self { program: Arc::new(program), sort })
    }
}

impl Transform for Pipe {
    fn describe(&self) -> String {
        let sorted = self.sort.as_ref().map(|sort| format!(", sorted{}", sort.describe())).unwrap_or_default();
        format!("through `{}`{sorted}", self.program.command.join(" "))
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(Shape {
            fields: self.program.output.clone(),
            flow: self.program.input.flow,
            ..Shape::default()
        })]
    }

    fn prune(&mut self, _: &[Demand]) -> Result<Vec<Demand>> {
        let whole = Demand::visible(&self.program.input);
        let Some(sort) = &mut self.sort else { return Ok(vec![whole]) };
        sort.prune(&vec![whole; sort.ports().len()])
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        let runner = Runner { program: self.program.clone(), running: None, saved: Vec::new() };
        Ok(Box::new(Piping {
            runner,
            sort: self.sort.as_ref().map(|sort| sort.open(worker)).transpose()?,
            worker,
            timer: None,
        }))
    }

    fn state_signature(&self) -> Option<String> {
        let columns =
            self.program.output.iter().map(|field| format!("{:?} {}", field.name(), types::name(field.data_type())));
        let sort = self.sort.as_ref().and_then(|sort| sort.state_signature()).unwrap_or_default();
        Some(format!("program giving {}; {sort}", columns.collect::<Vec<_>>().join(", ")))
    }

    fn set_budget(&mut self, budget: Budget) {
        self.sort.iter_mut().for_each(|sort| sort.set_budget(budget.clone()));
    }

    fn exchanges(&self) -> bool {
        self.sort.is_some()
    }

    fn open_sender(&self, worker: Worker, input: usize) -> Result<Box<dyn Operator>> {
        self.sort
            .as_ref()
            .ok_or_else(|| Error::internal("a program with no `sort_by` has no sender"))?
            .open_sender(worker, input)
    }
}

struct Runner {
    program: Arc<Program>,
    running: Option<(Child, Decoder)>,
    /// Output that came during a checkpoint.
    saved: Vec<RecordBatch>,
}

/// Emits the rows of a program's output.
fn emitter<'a>(
    name: &'a str,
    decoder: &'a mut Decoder,
    output: &'a mut dyn Output,
) -> impl FnMut(Vec<u8>) -> Result<()> + 'a {
    move |records| {
        let batches =
            decoder.decode(&records).map_err(|error| error.within(format_args!("in the output of `{name}`")))?;
        batches.into_iter().try_for_each(|batch| output.emit(0, batch))
    }
}

impl Runner {
    fn feed(&mut self, batch: &RecordBatch, output: &mut dyn Output) -> Result<()> {
        let Program { command, format, input, .. } = &*self.program;
        let (child, decoder) = match &mut self.running {
            Some(running) => running,
            none => {
                let mut decoder = Decoder { program: self.program.clone(), header: None };
                let child = self.program.start(&mut emitter(&command[0], &mut decoder, output))?;
                none.insert((child, decoder))
            }
        };
        child.feed(records::encode(*format, &input.fields, batch)?, &mut emitter(&command[0], decoder, output))
    }

    /// Emits the output that is ready; or, if the program `ends`, all of it.
    fn collect(&mut self, ends: bool, output: &mut dyn Output) -> Result<()> {
        self.saved.drain(..).try_for_each(|batch| output.emit(0, batch))?;
        let Some((mut child, mut decoder)) = self.running.take() else { return Ok(()) };
        if ends {
            return child.finish(&mut emitter(&self.program.command[0], &mut decoder, output));
        }
        child.poll(&mut emitter(&self.program.command[0], &mut decoder, output))?;
        self.running = Some((child, decoder));
        Ok(())
    }
}

/// Feeds the program what the sort emits.
struct Feeder<'a>(&'a mut Runner, &'a mut dyn Output);

impl Output for Feeder<'_> {
    fn emit(&mut self, _: usize, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 { Ok(()) } else { self.0.feed(&batch, self.1) }
    }
}

struct Piping {
    runner: Runner,
    sort: Option<Box<dyn Operator>>,
    worker: Worker,
    timer: Option<Micros>,
}

impl Operator for Piping {
    fn push(&mut self, input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        self.runner.saved.drain(..).try_for_each(|batch| output.emit(0, batch))?;
        match &mut self.sort {
            Some(sort) => sort.push(input, batch, &mut Feeder(&mut self.runner, output)),
            None => self.runner.feed(&batch, output),
        }
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        if let Some(sort) = &mut self.sort {
            sort.advance(progress, &mut Feeder(&mut self.runner, output))?;
        }
        self.runner.collect(progress.has_ended(), output)?;
        let may_speak = self.runner.running.is_some() && self.runner.program.input.flow != Flow::Batch;
        self.timer = may_speak.then(|| progress.clock.saturating_add(POLL));
        Ok(progress)
    }

    fn next_timer(&self) -> Option<Micros> {
        if self.runner.saved.is_empty() { self.timer } else { Some(0) }
    }

    fn state_bytes(&self) -> usize {
        self.sort.as_ref().map_or(0, |sort| sort.state_bytes())
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        let mut last = Vec::new();
        self.runner.collect(true, &mut last)?;
        for (_, batch) in last.into_iter().filter(|(_, batch)| batch.num_rows() > 0) {
            let (rows, names) =
                (batch.num_rows(), self.runner.program.output.iter().map(|field| field.name().as_str()));
            let holder = [self.worker.index, self.worker.count]
                .map(|number| Arc::new(UInt64Array::from_value(number as u64, rows)) as _);
            output.emit(
                0,
                hidden::batch(rows, names.chain(HOLDER).zip(batch.columns().iter().cloned().chain(holder)))?,
            )?;
            self.runner.saved.push(batch);
        }
        self.sort.as_mut().map_or(Ok(()), |sort| sort.snapshot(output))
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        let holder = HOLDER
            .map(|name| batch.column_by_name(name).map(|number| number.as_primitive::<UInt64Type>().value(0) as usize));
        let [Some(index), Some(count)] = holder else {
            return self.sort.as_mut().map_or(Ok(()), |sort| sort.restore(batch));
        };
        if index * self.worker.count / count == self.worker.index {
            self.runner.saved.push(batch.project(&(0..self.runner.program.output.len()).collect::<Vec<_>>())?);
        }
        Ok(())
    }
}

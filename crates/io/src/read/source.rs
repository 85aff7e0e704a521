//! Plans the reading of files.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use penstock_model::time::BEGINNING;
use penstock_plan::{
    Demand, Error, ErrorKind, Flow, Output, Port, Reader, Result, Role, Shape, Source, Use, Worker, types,
};

use super::access::{Access, Stored, check_packing};
use super::board::{Board, Supply};
use super::cells::{Basis, Column};
use super::chunker::Cutting;
use super::layout::Layout;
use super::learned::Lesson;
use super::listing::{check_is_local, is_pipe, is_standard_input, list};
use super::pipe::Pipe;
use super::reader::{FileReader, REJECTED_COLUMNS, Rejects, Widen};
use super::survey::{Opener, Survey};
use super::watch::Watcher;
use super::{Learned, ReadContext, ReadFormat, ReadOptions, columns};

/// The most cells that a chunk of JSON should become: where keys are many and rows sparse, chunks are made smaller.
const CELLS_PER_CHUNK: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Files,
    Watched(Duration),
    Pipe,
}

/// Reads text, CSV, JSON or Parquet from files or a pipe.
pub struct FileSource {
    options: ReadOptions,
    kind: Kind,
    flow: Flow,
    opener: Opener,
    /// The files that were there when it was planned.
    files: Arc<[Stored]>,
    learned: Learned,
    lesson: Lesson,
    columns: Vec<Column>,
    /// Which column holds the event time.
    event_time: Option<usize>,
    layout: Arc<Layout>,
    board: OnceLock<Result<Arc<Board>>>,
}

impl FileSource {
    /// Finds the files, and samples them for their columns. It waits for a pipe's first record, or a watched path's
    /// first file, only if it has no other way to know the columns.
    pub fn new(options: ReadOptions, context: &ReadContext) -> Result<Self> {
        let cutting = Cutting::new(options.format.clone(), context.streaming && is_pipe(&options.path));
        Self::with_cutting(options, context, cutting)
    }

    pub(super) fn with_cutting(options: ReadOptions, context: &ReadContext, cutting: Cutting) -> Result<Self> {
        options.check()?;
        let (kind, files) = find_input(&options)?;
        let flow = match (kind, context.streaming) {
            (Kind::Watched(_), _) | (Kind::Pipe, true) => Flow::Unbounded,
            (_, true) => Flow::Stream,
            (_, false) => Flow::Batch,
        };
        let opener = Opener { access: Access::new(options.encoding.as_deref())?, cutting: Arc::new(cutting) };
        let mut source = Self {
            options,
            kind,
            flow,
            opener,
            files: files.into(),
            learned: context.learned.clone(),
            lesson: Lesson::default(),
            columns: Vec::new(),
            event_time: None,
            layout: Arc::default(),
            board: OnceLock::new(),
        };
        source.study()?;
        source.columns = source.plan_columns()?;
        source.event_time = source.find_event_time()?;
        Ok(source)
    }

    /// What its lesson is kept under.
    fn key(&self) -> String {
        format!("{:?}", self.options)
    }

    /// What its pipe is kept under.
    fn pipe_key(&self) -> String {
        if is_standard_input(&self.options.path) { "-".into() } else { self.options.path.clone() }
    }

    /// Recalls what an earlier planning found, or else takes a sample.
    fn study(&mut self) -> Result<()> {
        let memory = &mut *self.learned.memory();
        let (lesson, is_live) = (memory.lessons.entry(self.key()).or_default(), self.flow == Flow::Unbounded);
        if self.kind == Kind::Pipe && !memory.pipes.contains_key(&self.pipe_key()) {
            let pipe = Pipe::open(&self.options.path, &self.opener.access, self.opener.cutting.clone())?;
            memory.pipes.insert(self.pipe_key(), Some(pipe));
        }
        let needs_sample = match (&self.options.format, &self.options.schema) {
            (ReadFormat::Text, _) | (ReadFormat::Json, Some(_)) => false,
            // The names in the files only serve to catch a slip in the schema, which is not worth waiting for.
            (_, Some(_)) => !is_live,
            (_, None) => true,
        };
        if needs_sample && lesson.survey.is_none() {
            let survey = match (self.kind, memory.pipes.get_mut(&self.pipe_key())) {
                (Kind::Files, _) => self.opener.sample(&self.files, lesson.looks_further)?,
                (Kind::Watched(interval), _) => self.sample_watched(interval)?,
                (Kind::Pipe, Some(Some(pipe))) => Survey::of_pipe(pipe, is_live)?,
                (Kind::Pipe, _) => return Err(self.pipe_taken()),
            };
            lesson.survey = Some(Arc::new(survey));
        }
        self.lesson = lesson.clone();
        Ok(())
    }

    /// Waits for a watched path's first rows.
    fn sample_watched(&self, interval: Duration) -> Result<Survey> {
        let mut watcher = Watcher::new(&self.options.path, self.opener.uncounted(), interval);
        let mut survey = Survey::default();
        loop {
            let mut ready = watcher.poll(Instant::now(), BEGINNING)?;
            survey.sample_each(ready.iter_mut().map(|(_, cursor)| cursor));
            if survey.rows > 0 {
                return Ok(survey);
            }
            ready.into_iter().for_each(|(path, cursor)| watcher.rest(&path, cursor, BEGINNING));
            thread::sleep(interval);
        }
    }

    fn plan_columns(&self) -> Result<Vec<Column>> {
        // With no row to go by, the first bad record explains more than a missing column would.
        if let Some(Survey { rows: 0, first_error: Some(error), .. }) = self.lesson.survey.as_deref()
            && self.rejects() == Rejects::Fail
        {
            return Err(error.clone());
        }
        columns::plan(&self.options, &self.lesson, self.kind != Kind::Files)
    }

    fn find_event_time(&self) -> Result<Option<usize>> {
        let Some(event_time) = self.options.event_time.as_ref().filter(|_| !self.columns.is_empty()) else {
            return Ok(None);
        };
        let place = columns::find(&self.columns, &event_time.field)?;
        let Column { name, data_type, .. } = &self.columns[place];
        if !penstock_values::can_be_event_time(data_type) {
            let error =
                Error::pipeline(format!("`{name}` is {}, which can't be an event time", types::name(data_type)));
            return Err(error.with_help("use a timestamp, epoch seconds or date-time text").about(&event_time.field));
        }
        Ok(Some(place))
    }

    fn rejects(&self) -> Rejects {
        match self.kind {
            Kind::Watched(_) => Rejects::RouteAll,
            _ if self.flow == Flow::Unbounded || self.options.error_output.is_some() => Rejects::Route,
            _ => Rejects::Fail,
        }
    }

    /// How to learn what the sample missed, if it can have missed anything and the input can be read again.
    fn widen(&self) -> Option<Widen> {
        let is_sampled = self.lesson.survey.as_ref().is_some_and(|survey| !survey.is_complete);
        if self.kind != Kind::Files || self.options.schema.is_some() || !is_sampled {
            return None;
        }
        let (learned, key, opener, files) = (self.learned.clone(), self.key(), self.opener.clone(), self.files.clone());
        Some(Arc::new(move || {
            let mut memory = learned.memory();
            let lesson = memory.lessons.entry(key.clone()).or_default();
            if !lesson.survey.as_ref().is_some_and(|survey| survey.is_complete) {
                lesson.survey = Some(Arc::new(opener.survey(&files, u64::MAX)?));
            }
            Ok(())
        }))
    }

    fn pipe_taken(&self) -> Error {
        Error::pipeline(format!("the pipe `{}` can be read only once", self.options.path))
            .with_help("read it in one step, and make that step the input of the others")
    }

    fn start(&self) -> Result<Arc<Board>> {
        let supply = match self.kind {
            Kind::Files => Supply::Files(&self.files, &self.opener),
            Kind::Watched(interval) => Supply::Watched(Watcher::new(&self.options.path, self.opener.clone(), interval)),
            Kind::Pipe => {
                let pipe = self.learned.memory().pipes.get_mut(&self.pipe_key()).and_then(Option::take);
                Supply::Pipe(pipe.ok_or_else(|| self.pipe_taken())?)
            }
        };
        Board::new(supply, self.flow, self.options.event_time.as_ref()).map(Arc::new)
    }
}

fn find_input(options: &ReadOptions) -> Result<(Kind, Vec<Stored>)> {
    let path = &options.path;
    check_is_local(path)?;
    if is_pipe(path) {
        let refuse = |message: &str, help: &str| Err(Error::pipeline(message).with_help(help).about(path));
        return match (&options.format, options.watch) {
            (_, Some(_)) => refuse("a pipe can't be watched", "remove `watch`, and run with --streaming"),
            (ReadFormat::Parquet { .. }, _) => refuse("Parquet can't be read from a pipe", "save it to a file first"),
            _ => Ok((Kind::Pipe, Vec::new())),
        };
    }
    let files: Vec<Stored> = list(path)?.into_iter().map(|(path, found)| Stored { path, size: found.len() }).collect();
    files.iter().try_for_each(|file| check_packing(&file.path))?;
    if files.is_empty() && options.watch.is_none() {
        let error = Error::pipeline(format!("no file matches {path}")).about(path);
        return Err(error.with_help("check the path, which is taken from the folder that the command is run in"));
    }
    Ok((options.watch.map_or(Kind::Files, Kind::Watched), files))
}

struct Discard;

impl Output for Discard {
    fn emit(&mut self, _: usize, _: RecordBatch) -> Result<()> {
        Ok(())
    }
}

impl Source for FileSource {
    fn describe(&self) -> String {
        let format = match self.options.format {
            ReadFormat::Text => "text",
            ReadFormat::Csv(_) => "CSV",
            ReadFormat::Json => "JSON",
            ReadFormat::Parquet { .. } => "Parquet",
        };
        let path = if is_standard_input(&self.options.path) { "standard input" } else { &self.options.path };
        let extent = match (self.kind, self.files.len()) {
            (Kind::Watched(interval), _) => format!(", watched every {interval:?}"),
            (Kind::Files, count @ 2..) => format!(" ({count} files)"),
            _ => String::new(),
        };
        let time = self.options.event_time.as_ref().map(|time| format!(", with event time from `{}`", time.field));
        format!("read {format} from {path}{extent}{}", time.unwrap_or_default())
    }

    fn ports(&self) -> Vec<Port> {
        let own = self.columns.iter().map(|column| types::field(&column.name, column.data_type.clone()));
        let fields = own.chain(self.options.filename_column().map(|name| types::field(name, types::TEXT))).collect();
        let mut ports = vec![Port::main(Shape::of_source(fields, self.flow, self.options.event_time.is_some()))];
        if self.rejects() != Rejects::Fail {
            let fields: Fields = REJECTED_COLUMNS.iter().map(|name| types::field(*name, types::TEXT)).collect();
            let tag = self.options.error_output.clone().unwrap_or_else(|| "errors".into());
            ports.push(Port {
                tag,
                role: Role::Rejected,
                shape: Shape { fields, flow: self.flow, ..Shape::default() },
            });
        }
        ports
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        let demand = outputs.first().cloned().unwrap_or_default();
        self.lesson.demand = {
            let mut memory = self.learned.memory();
            let known = &mut memory.lessons.entry(self.key()).or_default().demand;
            known.extend(&demand);
            self.event_time.iter().for_each(|place| known.add(&self.columns[*place].name, Use::Computed));
            known.clone()
        };
        let columns = self.plan_columns()?;
        if let Some((_, changed)) = self.columns.iter().zip(&columns).find(|(old, new)| old.data_type != new.data_type)
        {
            let message = format!("`{}` has both numbers and other values", changed.name);
            return Err(Error::new(ErrorKind::SchemaWidened, message).with_help("give its type in `schema`"));
        }
        let inferred = columns.iter().filter(|column| column.basis != Basis::Declared && demand.has(&column.name));
        if matches!(self.options.format, ReadFormat::Json) {
            let chunk_bytes = self.opener.cutting.chunk_bytes.min(CELLS_PER_CHUNK / inferred.count().max(1));
            self.opener.cutting = Arc::new(Cutting { chunk_bytes, ..(*self.opener.cutting).clone() });
        }
        self.layout = Arc::new(Layout::new(&self.options, columns, self.event_time, &demand));
        Ok(())
    }

    fn rehearse(&self, workers: usize) -> Result<()> {
        let Some(widen) = self.widen() else { return Ok(()) };
        let board = Arc::new(Board::new(Supply::Files(&self.files, &self.opener.uncounted()), Flow::Batch, None)?);
        let read_all = || {
            let mut reader = FileReader::new(board.clone(), self.layout.clone(), Rejects::Ignore, Some(widen.clone()));
            while !reader.progress().has_ended() {
                reader.read(1, &mut Discard).inspect_err(|_| board.drain())?;
            }
            Ok(())
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..workers).map(|_| scope.spawn(read_all)).collect();
            let ends =
                threads.into_iter().map(|thread| thread.join().map_err(|_| Error::internal("a reader panicked"))?);
            ends.collect::<Vec<Result<()>>>().into_iter().collect()
        })
    }

    fn start(&mut self, host: penstock_plan::Host, positions: &[String]) -> Result<()> {
        if host.count > 1 || !positions.is_empty() {
            return Err(penstock_plan::Error::pipeline("files can't be resumed or shared among hosts"));
        }
        Ok(())
    }

    fn position(&self) -> Result<String> {
        Ok(String::new())
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Reader>> {
        let board = self.board.get_or_init(|| self.start()).clone()?;
        Ok(Box::new(FileReader::new(board, self.layout.clone(), self.rejects(), self.widen())))
    }

    fn extent(&self) -> Option<(u64, u64)> {
        let total = self.files.iter().map(|file| file.size).sum();
        (self.kind == Kind::Files).then(|| (self.opener.access.bytes_read().min(total), total))
    }

    fn files(&self) -> Vec<PathBuf> {
        self.files.iter().map(|file| file.path.clone()).collect()
    }

    fn can_reread(&self) -> bool {
        self.kind == Kind::Files
    }
}

//! Plans the reading of files.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use penstock_model::time::BEGINNING;
use penstock_plan::{
    Attempt, Demand, Error, ErrorKind, Flow, Host, Output, Port, Reader, Restriction, Result, Role, Shape, Source, Use,
    Worker, types,
};
use penstock_store::{is_in_local_cloud, is_url, where_to_look};

use super::access::{Access, Stored, check_packing};
use super::board::{Board, Supply};
use super::cells::{Basis, Column};
use super::chunker::Cutting;
use super::layout::Layout;
use super::learned::Lesson;
use super::listing::{is_pipe, is_standard_input, list, would_list};
use super::pipe::Pipe;
use super::position::{Part, Position};
use super::reader::{FileReader, REJECTED_COLUMNS, Rejects, Widen};
use super::shares::{Measure, Work};
use super::survey::{Opener, Survey};
use super::watch::Watcher;
use super::{Decimals, Learned, ReadContext, ReadFormat, ReadOptions, Waiting, columns};

/// The most cells that a chunk of JSON should become: where keys are many and rows sparse, chunks are made smaller.
const CELLS_PER_CHUNK: usize = 32 << 20;
/// The least text that is worth cutting from a file for another host.
const LEAST_STRETCH: u64 = 1 << 20;
const ALONE: Host = Host { index: 0, count: 1, workers: 1 };

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Files,
    Watched(Duration),
    Pipe,
}

/// Reads text, CSV, JSON, Parquet or Avro from files, objects or a pipe.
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
    restrictions: Vec<Restriction>,
    layout: Arc<Layout>,
    host: Host,
    /// Where earlier runs had got to.
    earlier: Position,
    /// This host's share of bounded files, and its bytes: until it starts, those of all, which joins are planned by.
    work: Work,
    bytes: u64,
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
        let (kind, files) = find_input(&options, &context.learned)?;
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
            bytes: files.iter().map(|file| file.stamp.size).sum(),
            files,
            learned: context.learned.clone(),
            lesson: Lesson::default(),
            columns: Vec::new(),
            event_time: None,
            restrictions: Vec::new(),
            layout: Arc::default(),
            host: ALONE,
            earlier: Position::default(),
            work: Work::default(),
            board: OnceLock::new(),
        };
        source.study(&context.waiting)?;
        source.columns = source.plan_columns()?;
        source.event_time = source.find_event_time()?;
        Ok(source)
    }

    /// What marks the decimals of any numbers that are left in its columns of text.
    pub fn decimals(&self) -> Decimals {
        self.lesson.survey.as_ref().map(|survey| survey.decimals).unwrap_or_default()
    }

    /// What its pipe is kept under.
    fn pipe_key(&self) -> String {
        if is_standard_input(&self.options.path) { "-".into() } else { self.options.path.clone() }
    }

    /// Recalls what an earlier planning found, or else takes a sample.
    fn study(&mut self, waiting: &Waiting) -> Result<()> {
        let memory = &mut *self.learned.memory();
        let (lesson, is_live) = (memory.lessons.entry(self.options.key()).or_default(), self.flow == Flow::Unbounded);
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
        if lesson.looks_at_all && !lesson.survey.as_ref().is_some_and(|survey| survey.is_complete) {
            lesson.survey = Some(Arc::new(self.opener.survey(&self.files, u64::MAX)?));
        } else if needs_sample && lesson.survey.is_none() {
            let survey = match (self.kind, memory.pipes.get_mut(&self.pipe_key())) {
                (Kind::Files, _) => self.opener.sample(&self.files, lesson.looks_further)?,
                (Kind::Watched(interval), _) => self.sample_watched(interval, waiting)?,
                (Kind::Pipe, Some(Some(pipe))) if is_live => {
                    waiting.during(&self.options.path, || Survey::of_pipe(pipe, true))?
                }
                (Kind::Pipe, Some(Some(pipe))) => Survey::of_pipe(pipe, false)?,
                (Kind::Pipe, _) => return Err(self.pipe_taken()),
            };
            lesson.survey = Some(Arc::new(survey));
        }
        self.lesson = lesson.clone();
        Ok(())
    }

    /// Waits for a watched path's first rows.
    fn sample_watched(&self, interval: Duration, waiting: &Waiting) -> Result<Survey> {
        let mut watcher = Watcher::new(&self.options.path, self.opener.uncounted(), interval, ALONE);
        let mut survey = Survey::default();
        loop {
            let mut ready = watcher.poll(Instant::now(), BEGINNING)?;
            survey.sample_each(ready.iter_mut().map(|(.., cursor)| cursor));
            if survey.rows > 0 {
                return Ok(survey);
            }
            ready.into_iter().for_each(|(path, _, cursor)| watcher.rest(&path, cursor, BEGINNING));
            if waiting.is_refused && watcher.hold.is_none() {
                let error = Error::pipeline(format!("{} has no rows yet to learn its columns from", self.options.path));
                return Err(error.with_help("put a file there, or give the reader a `schema`").about("path"));
            }
            waiting.during(&self.options.path, || thread::sleep(interval));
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

    fn is_remote(&self) -> bool {
        is_url(&self.options.path) && !is_in_local_cloud(&self.options.path)
    }

    fn rejects(&self) -> Rejects {
        match self.kind {
            Kind::Watched(_) if self.is_remote() => Rejects::RouteUnlessOutage,
            Kind::Watched(_) => Rejects::RouteAll,
            _ if self.flow == Flow::Unbounded || self.options.error_output.is_some() => Rejects::Route,
            _ => Rejects::Fail,
        }
    }

    /// How to have the next planning learn what the sample missed, if it can have missed anything and the input can be read again.
    fn widen(&self) -> Option<Widen> {
        let is_sampled = self.lesson.survey.as_ref().is_some_and(|survey| !survey.is_complete);
        if self.kind != Kind::Files || self.options.schema.is_some() || !is_sampled {
            return None;
        }
        let (learned, key) = (self.learned.clone(), self.options.key());
        Some(Arc::new(move || learned.memory().lessons.entry(key.clone()).or_default().looks_at_all = true))
    }

    fn pipe_taken(&self) -> Error {
        Error::pipeline(format!("the pipe `{}` can be read only once", self.options.path))
            .with_help("read it in one step, and make that step the input of the others")
    }

    /// What its positions count in. A watched path may be edited, since its files are known by their own names.
    fn reading(&self) -> String {
        let (format, encoding) = (self.options.format.name(), self.opener.access.encoding());
        match self.kind {
            Kind::Files => format!("{format} in {encoding} from {}", self.options.path),
            Kind::Watched(_) => format!("{format} in {encoding} from a watched path"),
            Kind::Pipe => "a pipe".into(),
        }
    }

    /// Only a batch cuts files: in a stream, the host with the later stretch would run ahead and swell the state.
    fn measure(&self, file: &Stored, part: &Part) -> Measure {
        let (from, grain) = match self.options.format {
            ReadFormat::Parquet { .. } => (0, Some(1)),
            ReadFormat::Avro => (part.bookmark.offset, None),
            // A host finds where its stretch starts by going through all that is before it, which must be quick.
            _ if file.is_compressed() || self.options.encoding.is_some() || self.is_remote() => (0, None),
            _ => (part.bookmark.offset, Some(LEAST_STRETCH)),
        };
        Measure { from, grain: grain.filter(|_| self.flow == Flow::Batch) }
    }

    fn board(&self) -> Result<Arc<Board>> {
        self.board.get_or_init(|| self.make_board()).clone()
    }

    fn make_board(&self) -> Result<Arc<Board>> {
        let supply = match self.kind {
            Kind::Files => Supply::Files(&self.work.parts, &self.opener),
            Kind::Watched(interval) => {
                let mut watcher = Watcher::new(&self.options.path, self.opener.clone(), interval, self.host);
                watcher.recall(&self.earlier);
                Supply::Watched(Box::new(watcher))
            }
            Kind::Pipe => {
                let pipe = self.learned.memory().pipes.get_mut(&self.pipe_key()).and_then(Option::take);
                Supply::Pipe(Box::new(pipe.ok_or_else(|| self.pipe_taken())?))
            }
        };
        Board::new(supply, self.flow, self.options.event_time.as_ref(), &self.earlier).map(Arc::new)
    }

    fn shown_path(&self) -> &str {
        if is_standard_input(&self.options.path) { "standard input" } else { &self.options.path }
    }
}

fn find_input(options: &ReadOptions, learned: &Learned) -> Result<(Kind, Arc<[Stored]>)> {
    let path = &options.path;
    if is_pipe(path) {
        let refuse = |message: &str, help: &str| Err(Error::pipeline(message).with_help(help).about(path));
        return match (&options.format, options.watch) {
            (_, Some(_)) => refuse("a pipe can't be watched", "remove `watch`, and run with --streaming"),
            (format, _) if format.states_types() => {
                refuse(&format!("{} can't be read from a pipe", format.name()), "save it to a file first")
            }
            _ => Ok((Kind::Pipe, Arc::default())),
        };
    }
    let mut memory = learned.memory();
    let lesson = memory.lessons.entry(options.key()).or_default();
    if let Some(files) = lesson.files.clone().filter(|_| !lesson.is_stale) {
        return Ok((Kind::Files, files));
    }
    let files: Arc<[Stored]> = list(path)?.into_iter().map(|(path, stamp)| Stored { path, stamp }).collect();
    files.iter().try_for_each(|file| check_packing(&file.path))?;
    if files.is_empty() && options.watch.is_none() {
        let error = Error::pipeline(format!("no file matches {path}")).about(path);
        let has_shards = list(&format!("{path}-*")).is_ok_and(|shards| !shards.is_empty());
        let shards = has_shards.then(|| format!("a writer numbers its files, so read `{path}-*`"));
        return Err(error.with_help(shards.unwrap_or_else(|| where_to_look(path))));
    }
    if options.watch.is_none() {
        lesson.take_files(files.clone());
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
        let (format, path) = (self.options.format.name(), self.shown_path());
        let extent = match (self.kind, self.lesson.first_count) {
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
        let time_column = self.event_time.map(|column| self.columns[column].name.clone());
        let shape = Shape::of_source(fields, self.flow, self.options.event_time.is_some());
        let mut ports = vec![Port::main(Shape { time_column, ..shape })];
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

    fn restrict(&mut self, restrictions: Vec<Restriction>) {
        self.restrictions = restrictions;
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        let demand = outputs.first().cloned().unwrap_or_default();
        self.lesson = {
            let mut memory = self.learned.memory();
            let lesson = memory.lessons.entry(self.options.key()).or_default();
            let known = lesson.demand.clone();
            lesson.demand.extend(&demand);
            self.event_time.iter().for_each(|place| lesson.demand.add(&self.columns[*place].name, Use::Computed));
            lesson.is_rehearsed &= lesson.demand == known;
            Lesson { demand: lesson.demand.clone(), is_rehearsed: lesson.is_rehearsed, ..self.lesson.clone() }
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
        let mut layout = Layout::new(&self.options, columns, self.event_time, &demand);
        layout.restrictions = std::mem::take(&mut self.restrictions);
        self.layout = Arc::new(layout);
        Ok(())
    }

    fn rehearse(&self, workers: usize) -> Result<()> {
        let Some(widen) = self.widen().filter(|_| !self.lesson.is_rehearsed) else { return Ok(()) };
        let (all, opener) = (Work::left_of(&self.files, None)?, self.opener.uncounted());
        let board = Arc::new(Board::new(Supply::Files(&all.parts, &opener), Flow::Batch, None, &Position::default())?);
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
            ends.collect::<Vec<Result<()>>>().into_iter().collect::<Result<()>>()
        })?;
        self.learned.memory().lessons.entry(self.options.key()).or_default().is_rehearsed = true;
        Ok(())
    }

    fn is_read_in_order(&self) -> bool {
        self.options.event_time.is_none()
    }

    fn start(&mut self, attempt: &Attempt, positions: &[String]) -> Result<()> {
        let host = attempt.host;
        let (earlier, path) = (Position::merge(positions, &self.reading())?, self.shown_path());
        match self.kind {
            Kind::Pipe if host.count > 1 => {
                let error = Error::pipeline(format!("a cluster can't read {path}, which is a pipe on one machine"));
                return Err(error.with_help("save it where every host can read it, or leave out `--cluster`"));
            }
            Kind::Pipe if earlier.is_some() && self.flow != Flow::Unbounded => {
                let error = Error::pipeline(format!("`--checkpoint` can't resume {path}: a pipe is read only once"));
                return Err(error.with_help("start again with `--fresh`; to be able to resume, read a file"));
            }
            Kind::Files => {
                let mut work = Work::left_of(&self.files, earlier.clone())?;
                self.bytes = work.deal(host, |file, part| self.measure(file, part));
                self.work = work;
            }
            Kind::Pipe | Kind::Watched(_) => {}
        }
        (self.host, self.earlier) = (host, earlier.unwrap_or_default());
        Ok(())
    }

    fn position(&self) -> Result<String> {
        let mut position = Position { reading: self.reading(), ..self.board()?.position() };
        position.files.extend(self.work.seen.iter().filter(|_| self.host.index == 0).cloned());
        position.encode()
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Reader>> {
        Ok(Box::new(FileReader::new(self.board()?, self.layout.clone(), self.rejects(), self.widen())))
    }

    fn extent(&self) -> Option<(u64, u64)> {
        (self.kind == Kind::Files).then(|| (self.opener.access.bytes_read().min(self.bytes), self.bytes))
    }

    fn files(&self) -> Vec<PathBuf> {
        self.files.iter().map(|file| file.path.clone()).collect()
    }

    fn watches(&self, file: &Path) -> bool {
        matches!(self.kind, Kind::Watched(_)) && would_list(&self.options.path, file)
    }

    fn can_reread(&self) -> bool {
        self.kind != Kind::Pipe
    }
}

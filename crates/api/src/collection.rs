//! A collection of typed rows, and what can be done with any.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use penstock_expr::Expr;
use penstock_io::write::{WriteFormat, WriteOptions, file_sink};
use penstock_model::{Micros, Windowing};
use penstock_operators::rowwise::{Flatten, MapToFields, ToChangelog};
use penstock_operators::time::{AssignTimestamps, WindowInto};
use penstock_plan::{Collection as Wire, Result, Shape, Transform, hidden, types};

use crate::row::Codec;
use crate::rowwise::{Appended, Batchwise};
use crate::sink::Custom;
use crate::windows::AssignWindows;
use crate::{Collected, CustomSink, CustomWindows, Fallible, ParDo, Pipeline, Row};

/// The column that an event time passes through on its way to being one.
const STAMP: &str = "event time";

/// The rows that one step gives, each a `T`. Any number of later steps may read it.
pub struct Collection<T> {
    pub(crate) pipeline: Pipeline,
    pub(crate) wire: Wire,
    row: PhantomData<fn() -> T>,
}

impl<T> Collection<T> {
    pub(crate) fn new(pipeline: &Pipeline, step: usize, port: usize) -> Self {
        Self { pipeline: pipeline.clone(), wire: Wire { step, port }, row: PhantomData }
    }

    pub(crate) fn transform<U, X: Transform + 'static>(
        &self,
        name: &str,
        make: impl Fn(&Shape) -> Result<X> + 'static,
    ) -> Collection<U> {
        let step = self.pipeline.reserve(name);
        self.pipeline.define(step, vec![self.wire], move |shapes| make(shapes[0]));
        Collection::new(&self.pipeline, step, 0)
    }

    /// Names the step that gives these rows. A checkpoint keeps a step's state under its name, so name those that
    /// have state if the program may be edited.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        self.pipeline.rename(self.wire.step, name);
        self
    }
}

impl<T: Row> Collection<T> {
    /// Begins a step that can have side inputs, several outputs, and state.
    pub fn par_do(&self) -> ParDo<T> {
        ParDo::new(self)
    }

    /// Any number of rows for each row.
    pub fn flat_map<U: Row, I: IntoIterator<Item = U>>(
        &self,
        function: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Collection<U> {
        let mut step = self.par_do();
        let (output, rows) = step.output::<U>();
        step.run(move |row, context| function(row).into_iter().try_for_each(|row| context.emit(&output, &row)));
        rows.named("FlatMap")
    }

    /// One row for each row.
    pub fn map<U: Row>(&self, function: impl Fn(T) -> U + Send + Sync + 'static) -> Collection<U> {
        self.flat_map(move |row| [function(row)]).named("Map")
    }

    /// The rows that pass a test.
    #[must_use]
    pub fn filter(&self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.flat_map(move |row| keep(&row).then_some(row)).named("Filter")
    }

    /// Each row with a key, ready to be grouped.
    pub fn key_by<K: Row>(&self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Collection<(K, T)> {
        self.map(move |row| (key(&row), row)).named("KeyBy")
    }

    /// Works on whole Arrow columns, with no Rust value made for any row. The function is given `T`'s columns, and
    /// gives `U`'s, with as many rows in the same order, so that each keeps its event time.
    pub fn map_batches<U: Row>(
        &self,
        function: impl Fn(&arrow::array::RecordBatch) -> Fallible<arrow::array::RecordBatch> + Send + Sync + 'static,
    ) -> Collection<U> {
        let function = Arc::new(function);
        self.transform("MapBatches", move |input| Batchwise::new::<T, U>(input, function.clone()))
    }

    /// The rows of this and of `others`.
    #[must_use]
    pub fn flatten(&self, others: &[&Self]) -> Self {
        let step = self.pipeline.reserve("Flatten");
        self.pipeline.define(step, [self].iter().chain(others).map(|rows| rows.wire).collect(), Flatten::new);
        Self::new(&self.pipeline, step, 0)
    }

    /// Gives each row an event time, in microseconds since 1970. On a stream, the watermark then follows the newest
    /// time by `max_delay`.
    #[must_use]
    pub fn with_timestamps(&self, time: impl Fn(&T) -> Micros + Send + Sync + 'static, max_delay: Duration) -> Self {
        let (time, field) = (Arc::new(time), types::field(STAMP, types::timestamp()));
        let (stamp, max_delay) = (Expr::column(&field), Micros::try_from(max_delay.as_micros()).unwrap_or(Micros::MAX));
        let timed: Self = self.transform("Time", move |input| {
            let (codec, time) = (Codec::<T>::new()?, time.clone());
            let times = move |batch: &_| Ok(hidden::instants(codec.decode(batch)?.iter().map(&*time).collect()));
            Ok(Appended::new(input, field.clone(), Arc::new(times)))
        });
        let stamped: Self = timed
            .transform("AssignTimestamps", move |input| AssignTimestamps::new(input, stamp.clone(), Some(max_delay)));
        stamped.transform("DropTime", |input| MapToFields::new(input, Vec::new(), true, &[STAMP.into()]))
    }

    /// Sets the windows, trigger, lateness and accumulation of later groupings.
    #[must_use]
    pub fn window_into(&self, windowing: impl Into<Windowing>) -> Self {
        let windowing = windowing.into();
        self.transform("WindowInto", move |input| WindowInto::new(input, windowing.clone()))
    }

    /// The same, with windows of your own in place of those of `windowing`.
    #[must_use]
    pub fn window_with(&self, windows: impl CustomWindows<T>, windowing: Windowing) -> Self {
        let windows = Arc::new(windows);
        self.transform("WindowWith", move |input| AssignWindows::new(input, windows.clone(), windowing.clone()))
    }

    /// Writes the rows, with every option that YAML has.
    pub fn write(&self, options: WriteOptions) {
        self.pipeline.prints_rows.update(|prints| prints || options.path == "-");
        self.pipeline.add_sink("Write", self.wire, move |input, flow| file_sink(input, options.clone(), flow));
    }

    /// Writes CSV files whose names start with `path`, or standard output for `-`.
    pub fn write_csv(&self, path: impl Into<String>) {
        self.write(WriteOptions::new(path, WriteFormat::Csv { delimiter: ',', header: true, spreadsheet: false }));
    }

    /// Writes JSON lines.
    pub fn write_json(&self, path: impl Into<String>) {
        self.write(WriteOptions::new(path, WriteFormat::Json));
    }

    /// Writes Parquet files.
    pub fn write_parquet(&self, path: impl Into<String>) {
        self.write(WriteOptions::new(path, WriteFormat::Parquet { codec: None }));
    }

    /// Writes to a sink of your own.
    pub fn write_to(&self, sink: impl CustomSink<T>) {
        let sink = Arc::new(sink);
        self.pipeline.add_sink("Sink", self.wire, move |_, _| Ok(Box::new(Custom::new(sink.clone())?)));
    }

    /// Gathers the rows in this process's memory, to be taken once the job has run: for tests and small results.
    pub fn collect(&self) -> Collected<T> {
        let collected = Collected::new();
        self.write_to(collected.handle());
        collected
    }

    /// Makes retractions ordinary rows, which any sink can take: each comes with whether it is one.
    pub fn to_changelog(&self) -> Collection<(T, bool)> {
        let mut step = self.par_do();
        let (output, changes) = step.output::<(T, bool)>();
        step.run(move |row, context| context.emit(&output, &(row, context.is_retraction())));
        let marked: Self = changes.named("Mark").transform("ToChangelog", ToChangelog::new);
        marked.transform("DropMark", |input| MapToFields::new(input, Vec::new(), true, &["retraction".into()]))
    }
}

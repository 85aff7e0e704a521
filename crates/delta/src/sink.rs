//! Writes a pipeline's rows to a table.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Fields};
use parking_lot::Mutex;
use penstock_plan::{
    Attempt, Commit, Demand, Error, Flow, Hidden, Ranking, Result, Shape, Sink, Staged, Use, Worker, Writer, hidden,
    types,
};
use penstock_values::convert;

use crate::commit::Committer;
use crate::features::{self, Intent};
use crate::location::LOG;
use crate::log::{State, Table};
use crate::schema::{self, Columns, Fit, same_name};
use crate::staging::{Label, Parcel, Round};
use crate::terms::{NOTE, Terms};
use crate::upsert;
use crate::write::{self, Files, Layout, Pending};

/// What becomes of the rows that a table has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WriteMode {
    /// They stay, unless a row with their key replaces them.
    #[default]
    Append,
    /// The job's first commit removes them.
    Overwrite,
}

/// The keys of `WriteToDelta`.
#[derive(Clone, Debug, Default)]
pub struct DeltaWriteOptions {
    /// The table's folder or URL.
    pub table: String,
    /// What becomes of the rows that it has.
    pub mode: WriteMode,
    /// The columns by which a row replaces an earlier one, if any.
    pub key: Vec<String>,
    /// The columns that its files are divided by. By default, those of the table as it is.
    pub partition_by: Vec<String>,
}

/// Appends to a Delta table, overwrites it, or upserts into it.
pub struct DeltaSink {
    table: Arc<Table>,
    mode: WriteMode,
    flow: Flow,
    /// There is no table, and the input shows no types. One made with no rows would only clash with later input.
    is_shapeless: bool,
    terms: Terms,
    plan: Arc<WritePlan>,
    /// Once the run has started.
    run: Option<(Arc<Run>, Mutex<Committer>)>,
}

/// How the input becomes files.
struct WritePlan {
    /// The input's name for each of `columns`.
    names: Vec<String>,
    columns: Columns,
    partition_by: Vec<String>,
    key: Vec<String>,
    /// How changes are ordered, if there is a key.
    ranking: Option<Ranking>,
    demand: Demand,
    layout: Arc<Layout>,
}

/// What a host's writers share.
struct Run {
    attempt: Attempt,
    desk: Mutex<Desk>,
}

#[derive(Default)]
struct Desk {
    round: Round,
    flushed: Vec<Pending>,
    sealed: Vec<Pending>,
    /// Staged files that no later run could commit, and that so go with the sink.
    staged: Vec<Pending>,
}

impl DeltaSink {
    /// Checks rows of `shape` against the table, if there is one, for a job that runs as `job` does. Nothing is
    /// created yet.
    pub fn new(shape: &Shape, options: DeltaWriteOptions, job: Flow) -> Result<Self> {
        let table = Table::at(&options.table)?;
        let state = table.latest(None)?;
        if let Some(state) = &state {
            let only_appends = options.mode == WriteMode::Append && options.key.is_empty();
            features::check_writable(
                &table.location,
                state,
                if only_appends { Intent::Append } else { Intent::Replace },
            )?;
            if !only_appends {
                // This is what finds deletion vectors.
                table.files(state)?;
            }
        }
        let plan = WritePlan::new(&table, state.as_ref(), shape, &options)?;
        let is_shapeless = state.is_none() && shape.fields.iter().all(|field| field.data_type().is_null());
        Ok(Self {
            table: Arc::new(table),
            is_shapeless,
            terms: Terms::default(),
            mode: options.mode,
            flow: job,
            plan: Arc::new(plan),
            run: None,
        })
    }

    /// The same write, on further conditions.
    #[must_use]
    pub fn on(self, terms: Terms) -> Self {
        Self { terms, ..self }
    }

    fn check_empty(&self) -> Result<()> {
        let files = self.table.latest(None)?.map(|state| self.table.files(&state)).transpose()?;
        if files.iter().flatten().all(|file| write::Statistics::of(file).rows() == Some(0)) {
            return Ok(());
        }
        let error = Error::data(format!("the table {} is not empty", self.table.location));
        Err(error.with_help("append to it, or replace its rows"))
    }

    fn run(&self) -> Result<&(Arc<Run>, Mutex<Committer>)> {
        self.run.as_ref().ok_or_else(|| Error::internal("a table was written to before the run had started"))
    }
}

impl WritePlan {
    fn new(table: &Table, state: Option<&State>, shape: &Shape, options: &DeltaWriteOptions) -> Result<Self> {
        let mut all = state.map(|state| state.columns.clone()).unwrap_or_default();
        // Empty input shows no columns, and so is taken to have the table's.
        let presumed: Fields = all.fields.iter().map(|column| types::field(&column.name, DataType::Null)).collect();
        let shape = &shape.with_fields(if shape.fields.is_empty() { presumed } else { shape.fields.clone() });
        if shape.fields.is_empty() {
            let error = Error::pipeline("its input has no columns to make a table of");
            return Err(error.with_help("if the input may be empty, give its reader a `schema`"));
        }
        let mut columns = all.admit(&schema::canonical(&shape.fields), Fit::Convertible)?;
        for (column, field) in columns.fields.iter_mut().zip(&shape.fields) {
            column.metadata.extend(field.metadata().get(NOTE).map(|note| (NOTE.into(), note.as_str().into())));
        }
        let fields = columns.stored()?;
        let key = resolve(shape, &columns, &options.key)?;
        let partition_by = partitioning(resolve(shape, &columns, &options.partition_by)?, state)?;
        fields
            .iter()
            .filter(|field| partition_by.contains(field.name()))
            .try_for_each(|field| write::check_partition_column(field))?;
        let mut layout = Layout::new(&table.location, fields.clone(), &partition_by)?;
        let (mut demand, ranking) = (Demand::visible(shape), (!key.is_empty()).then(|| Ranking::of(shape)));
        if let Some(ranking) = ranking {
            let read = ranking.minor.into_iter().chain(shape.retracts.then_some(Hidden::Retraction));
            read.for_each(|hidden| demand.add(hidden.name(), Use::Carried));
            layout = Layout::new(&table.location, upsert::change_fields(&fields, &key)?, &[])?;
        }
        let names = shape.fields.iter().map(|field| field.name().clone()).collect();
        Ok(Self { names, columns, partition_by, key, ranking, demand, layout })
    }

    /// The input's columns, with the table's names and types.
    fn convert(&self, batch: &RecordBatch) -> Result<Vec<(String, ArrayRef)>> {
        let places = self.names.iter().zip(&self.columns.fields).zip(&self.layout.fields);
        let columns = places.map(|((name, column), field)| {
            let absent = || Ok(new_null_array(field.data_type(), batch.num_rows()));
            let values = batch.column_by_name(name).map_or_else(absent, |values| convert(values, field.data_type()));
            let values = values.map_err(|error| error.within(format_args!("column `{name}`")))?;
            if !column.nullable && values.null_count() > 0 {
                let error = Error::data(format!("the table's column `{name}` is NOT NULL, and a row has null there"));
                return Err(error.with_help("filter such rows out, or give them a value"));
            }
            Ok((column.name.clone(), values))
        });
        columns.collect()
    }
}

/// The table's names for some of the input's columns.
fn resolve(shape: &Shape, columns: &Columns, names: &[String]) -> Result<Vec<String>> {
    let mut resolved = Vec::new();
    for name in names {
        let field = shape.field(name)?;
        let column = columns.fields.iter().find(|column| same_name(&column.name, field.name()));
        resolved.extend(column.map(|column| column.name.clone()).filter(|name| !resolved.contains(name)));
    }
    Ok(resolved)
}

fn partitioning(asked: Vec<String>, state: Option<&State>) -> Result<Vec<String>> {
    match state.map(|state| &state.metadata.partition_columns) {
        Some(has) if asked.is_empty() || asked == *has => Ok(has.clone()),
        Some(has) => {
            let message =
                format!("the table is partitioned by [{}], and not by [{}]", has.join(", "), asked.join(", "));
            Err(Error::pipeline(message)
                .with_help("remove `partition_by`, or write to another table")
                .about("partition_by"))
        }
        None => Ok(asked),
    }
}

impl Sink for DeltaSink {
    fn describe(&self) -> String {
        let list = |words: &str, names: &[String]| {
            if names.is_empty() { String::new() } else { format!(", {words} {}", names.join(", ")) }
        };
        let verb = if self.mode == WriteMode::Overwrite { "overwrite" } else { "write to" };
        let (key, partitions) = (list("upserting by", &self.plan.key), list("partitioned by", &self.plan.partition_by));
        format!("{verb} the Delta table {}{key}{partitions}", self.table.location)
    }

    fn demand(&self) -> Demand {
        self.plan.demand.clone()
    }

    fn applies_retractions(&self) -> bool {
        !self.plan.key.is_empty()
    }

    fn start(&mut self, attempt: &Attempt) -> Result<()> {
        if self.terms.needs_empty && !attempt.is_resumed && attempt.host.index == 0 {
            self.check_empty()?;
        }
        let desk = Desk { round: Round::first_of(attempt.epoch), ..Desk::default() };
        let committer = Committer::new(self.table.clone(), attempt.clone(), self.mode, self.flow);
        self.run = Some((Arc::new(Run { attempt: attempt.clone(), desk: Mutex::new(desk) }), Mutex::new(committer)));
        Ok(())
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Writer>> {
        let run = self.run()?.0.clone();
        Ok(Box::new(TableWriter {
            step: Ranking::first_step(run.attempt.epoch),
            plan: self.plan.clone(),
            run,
            files: None,
        }))
    }

    fn seal(&self) -> Result<()> {
        let desk = &mut *self.run()?.0.desk.lock();
        desk.sealed.append(&mut desk.flushed);
        desk.round.0 += 1;
        Ok(())
    }

    fn stage(&self) -> Result<Staged> {
        let Run { attempt, desk } = &*self.run()?.0;
        let round = Round(desk.lock().round.0.saturating_sub(1));
        let sealed = std::mem::take(&mut desk.lock().sealed);
        // A job's first commit creates or empties the table even if it has no rows.
        let is_first = round == Round::first_of(attempt.epoch) && !attempt.is_resumed;
        if sealed.is_empty() && (!is_first || self.is_shapeless || self.terms.is_lazy) {
            return Ok(Staged::default());
        }
        let durable = write::make_durable(sealed)?;
        let parcel = Parcel {
            round,
            columns: self.plan.columns.clone(),
            partition_by: self.plan.partition_by.clone(),
            key: self.plan.key.clone(),
            overwrites: is_first && self.mode == WriteMode::Overwrite,
            files: durable.iter().map(|pending| pending.file.clone()).collect(),
        };
        // The other hosts never learn whether the first has committed their files.
        if attempt.is_checkpointed() || attempt.host.index > 0 {
            durable.iter().for_each(|pending| pending.set_kept(true));
        } else {
            desk.lock().staged.extend(durable);
        }
        Ok(parcel.to_staged())
    }

    fn check_staged(&self, staged: &Staged) -> Result<()> {
        self.run()?.1.lock().check_shared(&Parcel::all_in(std::slice::from_ref(staged))?)
    }

    fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let (run, committer) = self.run()?;
        let staged = std::mem::take(&mut run.desk.lock().staged);
        committer.lock().commit(commit.number, &Parcel::all_in(commit.staged)?, &staged)
    }

    fn sweep(&self, kept: &[Staged]) -> Result<()> {
        self.run()?.1.lock().sweep(&Parcel::all_in(kept)?)
    }

    /// Two sinks of one job would share a transaction id, and so pass for each other's repeats.
    fn replaces(&self, file: &Path) -> bool {
        self.first_file().is_some_and(|own| own == file)
    }

    fn first_file(&self) -> Option<PathBuf> {
        let location = &self.table.location;
        Some(location.local.clone().unwrap_or_else(|| location.url.as_str().into()).join(LOG))
    }
}

struct TableWriter {
    plan: Arc<WritePlan>,
    run: Arc<Run>,
    files: Option<Files>,
    step: u64,
}

impl Writer for TableWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut columns = self.plan.convert(batch)?;
        if let Some(ranking) = self.plan.ranking {
            let retracts = self.plan.demand.has(Hidden::Retraction.name());
            columns.extend(upsert::change_columns(ranking, retracts, batch, self.step)?);
        }
        let files = self.files.get_or_insert_with(|| {
            let round = self.run.desk.lock().round;
            let label = if self.plan.key.is_empty() { Label::Rows(round) } else { Label::Changes(round) };
            Files::new(self.plan.layout.clone(), label.prefix(&self.run.attempt.job))
        });
        files.write(&hidden::batch(batch.num_rows(), columns)?)
    }

    fn end_step(&mut self) -> Result<()> {
        self.step += 1;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let finished = self.files.take().map(Files::finish).transpose()?;
        self.run.desk.lock().flushed.extend(finished.into_iter().flatten());
        Ok(())
    }
}

//! Turns each of a job's commits into one entry of the log, exactly once, and clears up after earlier runs.
//!
//! An entry records three transactions: the number of the commit, which tells a repeat; the last round that it took
//! in, beyond which none of the job's files was ever in the table; and the epoch of the run that made it, since what
//! other runs merged for the same commit can never get in.

use std::collections::HashSet;
use std::sync::Arc;

use deltalake_core::kernel::{StructType, new_metadata};
use penstock_plan::{Attempt, Error, ErrorKind, Flow, Result};
use penstock_store::concurrently;
use serde_json::json;

use crate::actions::{DataFile, Entry, Metadata, recast};
use crate::compact::{Effort, compact_from};
use crate::features::{self, Intent};
use crate::history::check_present;
use crate::log::{State, Table};
use crate::schema::{Columns, Fit};
use crate::sink::WriteMode;
use crate::staging::{Label, Parcel, Round};
use crate::upsert::{Merge, Upsert};
use crate::write::{Layout, Pending, REQUESTS_AT_ONCE};

/// What the ids of the three transactions end with.
const COMMIT: &str = "";
const ROUND: &str = "-round";
const EPOCH: &str = "-epoch";
/// A stream looks for small files once in this many commits.
const COMMITS_PER_COMPACTION: u64 = 8;

pub struct Committer {
    table: Arc<Table>,
    attempt: Attempt,
    mode: WriteMode,
    flow: Flow,
    /// The table as it was last seen.
    state: Option<State>,
    /// How many entries this run has made.
    entries: u64,
}

/// One commit, while it is tried.
struct Task<'a> {
    number: u64,
    parcels: &'a [Parcel],
    last: &'a Parcel,
    files: Vec<&'a DataFile>,
    /// Those of the files that go if the commit fails.
    pending: &'a [Pending],
    /// It outlasts a conflict, since most leave it as good as it was.
    merge: Option<Merge>,
}

impl Committer {
    pub fn new(table: Arc<Table>, attempt: Attempt, mode: WriteMode, flow: Flow) -> Self {
        Self { table, attempt, mode, flow, state: None, entries: 0 }
    }

    fn id(&self, suffix: &str) -> String {
        format!("penstock-{}{suffix}", self.attempt.job)
    }

    pub fn commit(&mut self, number: u64, parcels: &[Parcel], pending: &[Pending]) -> Result<()> {
        let Some(last) = parcels.last() else { return Ok(()) };
        let names =
            |parcel: &Parcel| parcel.columns.fields.iter().map(|column| column.name.clone()).collect::<HashSet<_>>();
        let differs = |parcel: &Parcel| {
            parcel.key != last.key
                || parcel.partition_by != last.partition_by
                || !(last.key.is_empty() || names(parcel).is_subset(&names(last)))
        };
        if parcels.iter().any(differs) {
            let error = Error::pipeline("its `key`, `partition_by` or columns have changed since the job began");
            return Err(error.with_help("start again with `--fresh`"));
        }
        let files = parcels.iter().flat_map(|parcel| &parcel.files).collect();
        let (table, mut task) = (self.table.clone(), Task { number, parcels, last, files, pending, merge: None });
        let version = table.retry(|| self.try_commit(&mut task))?;
        if !last.key.is_empty() {
            // The commit stands whatever becomes of these.
            let _ = concurrently(task.files, REQUESTS_AT_ONCE, |changes| table.location.remove(&changes.name()));
        }
        let Some(version) = version else { return Ok(()) };
        table.checkpoint_if_due(version, self.state.as_ref());
        if self.flow == Flow::Unbounded && self.entries.is_multiple_of(COMMITS_PER_COMPACTION) {
            self.compact()?;
        }
        self.entries += 1;
        Ok(())
    }

    fn compact(&mut self) -> Result<()> {
        self.state = self.table.latest(self.state.as_ref())?;
        let Some(state) = self.state.clone() else { return Ok(()) };
        match compact_from(&self.table, state, Effort::Routine, self.attempt.host.workers) {
            // A table that can be appended to and not read, for its deletion vectors, is left as it is.
            Err(error) if error.kind() == ErrorKind::Pipeline => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// `None` after a conflict; otherwise the version that it made, if it had anything to do.
    fn try_commit(&mut self, task: &mut Task) -> Result<Option<Option<u64>>> {
        self.state = self.table.latest(self.state.as_ref())?;
        let (table, state) = (&*self.table, self.state.as_ref());
        // A job with no checkpoints never repeats a commit, and would only leave the table an id to keep for ever.
        let done = table.transaction(state.filter(|_| self.attempt.is_checkpointed()), &self.id(COMMIT))?;
        if done.is_some_and(|done| done >= task.number) {
            return Ok(Some(None));
        }
        let is_newcomer = self.mode == WriteMode::Overwrite && self.attempt.is_resumed && done.is_none();
        let overwrites = is_newcomer || task.parcels.iter().any(|parcel| parcel.overwrites);
        let Some(mut entry) = self.compose(task, overwrites)? else { return Ok(Some(None)) };
        if self.attempt.is_checkpointed() {
            entry.set_transaction(&self.id(COMMIT), task.number);
            entry.set_transaction(&self.id(ROUND), task.last.round.0);
            entry.set_transaction(&self.id(EPOCH), self.attempt.epoch);
        }
        let written = task.merge.as_ref().map_or(task.pending, |merge| &merge.added);
        Ok(table.try_append(state, entry, &written.iter().collect::<Vec<_>>())?.map(Some))
    }

    /// The entry, or `None` if the commit would change nothing.
    fn compose(&self, task: &mut Task, overwrites: bool) -> Result<Option<Entry>> {
        let (table, state, last) = (&*self.table, self.state.as_ref(), task.last);
        let only_appends = !overwrites && last.key.is_empty();
        let mut present = Vec::new();
        if let Some(state) = state {
            features::check_writable(
                &table.location,
                state,
                if only_appends { Intent::Append } else { Intent::Replace },
            )?;
            present = if only_appends { present } else { table.files(state)? };
        }
        self.check_files(task)?;
        let operation = if last.key.is_empty() || overwrites { "WRITE" } else { "MERGE" };
        let mut parameters = json!({"partitionBy": json!(last.partition_by).to_string()});
        if operation == "WRITE" {
            parameters["mode"] = if overwrites { "Overwrite" } else { "Append" }.into();
        }
        let mut entry = Entry::new(operation, parameters, true);
        let columns =
            admit(state, task.parcels, &mut entry).map_err(|error| error.within("the table changed during the job"))?;
        if overwrites {
            present.drain(..).for_each(|file| entry.remove(&file));
        }
        if last.key.is_empty() {
            task.files.iter().for_each(|file| entry.add(file));
        } else {
            let upsert = Upsert {
                layout: Layout::new(&table.location, columns.stored()?, &last.partition_by)?,
                location: &table.location,
                fields: columns.clone().admit(&last.columns.stored()?, Fit::Exact)?.stored()?,
                key: &last.key,
                changes: &task.files,
                label: Label::Merged { epoch: self.attempt.epoch, commit: task.number }.prefix(&self.attempt.job),
                threads: self.attempt.host.workers,
            };
            let merge = upsert.merge(present, task.merge.take())?;
            let merge = task.merge.insert(merge);
            merge.removed.iter().for_each(|file| entry.remove(file));
            merge.added.iter().for_each(|pending| entry.add(&pending.file));
        }
        Ok(Some(entry).filter(|entry| !entry.is_empty()))
    }

    /// Looks for the files that an earlier run wrote.
    fn check_files(&self, task: &Task) -> Result<()> {
        if task.parcels.iter().all(|parcel| parcel.round >= Round::first_of(self.attempt.epoch)) {
            return Ok(());
        }
        check_present(&self.table.location, &task.files)
            .map_err(|error| error.with_help("if it was removed, start again with `--fresh`"))
    }

    /// Looks for the files that another host wrote.
    pub fn check_shared(&self, parcels: &[Parcel]) -> Result<()> {
        let files: Vec<_> = parcels.iter().flat_map(|parcel| &parcel.files).collect();
        check_present(&self.table.location, &files).map_err(|error| {
            error.with_help("on a cluster, a table has to be in an object store, or in a folder that all hosts share")
        })
    }

    /// Removes the files of earlier runs that were never in the table and never will be.
    pub fn sweep(&mut self, kept: &[Parcel]) -> Result<()> {
        if !self.attempt.is_checkpointed() || self.attempt.epoch <= 1 {
            return Ok(());
        }
        self.state = self.table.latest(self.state.as_ref())?;
        let recorded = |suffix| self.table.transaction(self.state.as_ref(), &self.id(suffix));
        let (done, committed, maker) = (recorded(COMMIT)?, recorded(ROUND)?.map(Round), recorded(EPOCH)?);
        let own = Round::first_of(self.attempt.epoch);
        let is_dead = |label| match label {
            Label::Rows(round) => round < own && Some(round) > committed,
            Label::Changes(round) => round < own,
            Label::Merged { epoch, commit } => Some(commit) == done && Some(epoch) != maker,
        };
        let kept: HashSet<_> = kept.iter().flat_map(|parcel| &parcel.files).map(DataFile::name).collect();
        let mut names: Vec<String> = self.table.location.list("")?.into_iter().map(|(name, _)| name).collect();
        names.retain(|name| Label::of(name, &self.attempt.job).is_some_and(is_dead) && !kept.contains(name.as_str()));
        concurrently(names, REQUESTS_AT_ONCE, |name| self.table.location.remove(&name)).map(drop)
    }
}

/// Has `entry` create the table or add to its columns, as the parcels need. Gives the columns that it will then have.
fn admit(state: Option<&State>, parcels: &[Parcel], entry: &mut Entry) -> Result<Columns> {
    let partition_by = parcels.first().map_or(&[][..], |parcel| &parcel.partition_by);
    let columns = state.map(|state| &state.columns).or(parcels.first().map(|parcel| &parcel.columns));
    let mut columns = columns.cloned().unwrap_or_default();
    for parcel in parcels {
        let held = columns.admit(&parcel.columns.stored()?, Fit::Exact)?;
        let mut pairs = held.fields.iter().zip(&parcel.columns.fields);
        if let Some((column, _)) =
            pairs.find(|(held, written)| held.name != written.name || (written.nullable && !held.nullable))
        {
            return Err(Error::pipeline(format!("its column `{}` is not as it was", column.name)));
        }
    }
    match state {
        Some(state) if state.metadata.partition_columns != partition_by => {
            return Err(Error::pipeline("it is partitioned in another way").with_help("start again with `--fresh`"));
        }
        Some(state) if state.columns == columns => {}
        Some(state) => entry.set_metadata(&Metadata { schema_string: columns.to_text(), ..state.metadata.clone() }),
        None => {
            let schema: StructType = recast(&json!({"type": "struct", "fields": columns.fields}))?;
            let metadata = new_metadata(&schema, partition_by, [("", ""); 0])
                .map_err(|cause| Error::internal(cause.to_string()))?;
            entry.create();
            entry.set_metadata(&recast(&metadata)?);
        }
    }
    Ok(columns)
}

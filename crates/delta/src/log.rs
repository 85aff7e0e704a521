//! A table's log: the state that it gives at any version, and adding to it.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::json::writer::{LineDelimited, WriterBuilder};
use delta_kernel::checkpoint::LastCheckpointHintStats;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::engine_data::FilteredEngineData;
use delta_kernel::{DeltaResult, Engine, Snapshot};
use deltalake_core::logstore::{StorageConfig, default_logstore};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use penstock_plan::{Error, Result};
use penstock_store::block_on;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::actions::{DataFile, Entry, Metadata, PartitionValues, Tags, recast};
use crate::features;
use crate::location::{LOG, Location};
use crate::schema::Columns;
use crate::write::Pending;

/// How many entries lie between two of the log's checkpoints, unless the table says.
const CHECKPOINT_INTERVAL: u64 = 10;
/// How often a commit gives way to other writers before it fails.
const MOST_CONFLICTS: u32 = 200;

/// A table, which need not exist yet.
pub struct Table {
    pub location: Arc<Location>,
    engine: Arc<dyn Engine>,
}

/// A table at one version.
#[derive(Clone)]
pub struct State {
    pub snapshot: Arc<Snapshot>,
    pub metadata: Metadata,
    pub columns: Columns,
}

impl State {
    pub fn version(&self) -> u64 {
        self.snapshot.version()
    }
}

/// What the library lists for each file.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    #[serde(flatten)]
    file: DataFile,
    deletion_vector: Option<IgnoredAny>,
    file_constant_values: Constants,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Constants {
    partition_values: Option<PartitionValues>,
    tags: Option<Tags>,
}

/// The name of a version's entry within the log.
pub fn entry_name(version: u64) -> String {
    format!("{version:020}.json")
}

impl Table {
    pub fn at(table: &str) -> Result<Self> {
        let location = Location::new(table)?;
        let log =
            default_logstore(location.store.clone(), location.store.clone(), &location.url, &StorageConfig::default());
        // The engine takes up the runtime that it is made in.
        Ok(Self { engine: block_on(async { Ok(log.engine(None)) })?, location: Arc::new(location) })
    }

    fn unreadable(&self, cause: impl Display) -> Error {
        // With `RUST_BACKTRACE` set, the library's errors go on with one.
        let cause = cause.to_string();
        let cause = cause.lines().next().unwrap_or_default();
        Error::environment(format!("can't read the log of the table {}: {cause}", self.location))
    }

    /// The newest state, if there is a table. Only the entries after `known` are read.
    pub fn latest(&self, known: Option<&State>) -> Result<Option<State>> {
        if self.location.local.as_ref().is_some_and(|root| !root.join(LOG).is_dir()) {
            return Ok(None);
        }
        let builder = match known {
            Some(known) => Snapshot::builder_from(known.snapshot.clone()),
            None => Snapshot::builder_for(&self.location.url),
        };
        match builder.build(&*self.engine) {
            // The library has no kind of error for this.
            Err(cause) if cause.to_string().contains("No files in log segment") => Ok(None),
            snapshot => self.state(snapshot).map(Some),
        }
    }

    /// The newest state of a table that has to exist.
    pub fn existing(&self) -> Result<State> {
        self.latest(None)?.ok_or_else(|| {
            let error = Error::pipeline(format!("there is no Delta table at {}", self.location));
            error.with_help(format!("give the folder that holds `{LOG}`")).about(self.location.to_string())
        })
    }

    /// The state at `version`, which may be that of `latest` or an earlier one.
    pub fn as_of(&self, version: u64, latest: &State) -> Result<State> {
        if version > latest.version() {
            let error = Error::pipeline(format!("the table {} has no version {version}", self.location));
            return Err(error.with_help(format!("its newest is {}", latest.version())).about("version"));
        }
        if version == latest.version() {
            return Ok(latest.clone());
        }
        let state = self.state(Snapshot::builder_for(&self.location.url).at_version(version).build(&*self.engine));
        state.map_err(|error| error.within(format_args!("version {version}")))
    }

    fn state(&self, snapshot: DeltaResult<Arc<Snapshot>>) -> Result<State> {
        let snapshot = snapshot.map_err(|cause| self.unreadable(cause))?;
        let metadata: Metadata = recast(snapshot.table_configuration().metadata())?;
        let columns = Columns::parse(&metadata.schema_string).map_err(|cause| self.unreadable(cause))?;
        Ok(State { snapshot, metadata, columns })
    }

    /// The files that hold a state's rows, oldest first.
    pub fn files(&self, state: &State) -> Result<Vec<DataFile>> {
        let scan = state.snapshot.clone().scan_builder().build().map_err(|cause| self.unreadable(cause))?;
        let mut files = Vec::new();
        for found in scan.scan_metadata(&*self.engine).map_err(|cause| self.unreadable(cause))? {
            let batch = found.and_then(|found| selected(found.scan_files)).map_err(|cause| self.unreadable(cause))?;
            let mut lines = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
            lines.write(&batch)?;
            for listed in serde_json::Deserializer::from_slice(&lines.into_inner()).into_iter::<Listed>() {
                let listed = listed.map_err(|cause| self.unreadable(cause))?;
                if listed.deletion_vector.is_some() {
                    return Err(features::deletion_vectors(&self.location));
                }
                let Constants { partition_values, tags } = listed.file_constant_values;
                files.push(DataFile { partition_values: partition_values.unwrap_or_default(), tags, ..listed.file });
            }
        }
        files.sort_by(|one, other| (one.modification_time, &one.path).cmp(&(other.modification_time, &other.path)));
        Ok(files)
    }

    /// The number that [`Entry::set_transaction`] last recorded under `id`.
    pub fn transaction(&self, state: Option<&State>, id: &str) -> Result<Option<u64>> {
        let Some(state) = state else { return Ok(None) };
        let number = state.snapshot.get_app_id_version(id, &*self.engine).map_err(|cause| self.unreadable(cause))?;
        Ok(number.map(|number| number as u64))
    }

    /// Makes `entry` the version after `state`, and gives that version; or `None` if another writer got there first.
    /// The files that were `written` for it are kept if it may have got in.
    pub fn try_append(&self, state: Option<&State>, entry: Entry, written: &[&Pending]) -> Result<Option<u64>> {
        let version = state.map_or(0, |state| state.version() + 1);
        let (name, bytes) = (entry_name(version), entry.into_bytes());
        written.iter().for_each(|file| file.set_kept(true));
        // A request that was sent twice finds its own first copy in the way.
        let is_ours = self.location.folder(LOG)?.create(&name, bytes.clone())?
            || self.location.read_whole(&format!("{LOG}/{name}"))? == bytes;
        if is_ours && version == 0 {
            self.location.sync_folders(LOG)?;
        }
        written.iter().for_each(|file| file.set_kept(is_ours));
        Ok(is_ours.then_some(version))
    }

    /// Calls `attempt` until it gives something, which it doesn't when another writer was quicker.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        for conflicts in 0..MOST_CONFLICTS {
            if let Some(outcome) = attempt()? {
                return Ok(outcome);
            }
            std::thread::sleep(Duration::from_millis(fastrand::u64(..=1 << conflicts.min(9))));
        }
        let message =
            format!("other writers changed the table {} under {MOST_CONFLICTS} commits in a row", self.location);
        Err(Error::environment(message).with_help("have them commit less often"))
    }

    /// Sums the log up in one file if it is time to. Readers do as well without it, and the commit before it stands,
    /// so a failure only leaves it to the next commit.
    pub fn checkpoint_if_due(&self, committed: u64, before: Option<&State>) {
        let Some(before) = before else { return };
        let interval = before.snapshot.table_properties().checkpoint_interval.map_or(CHECKPOINT_INTERVAL, u64::from);
        if committed - before.snapshot.log_segment().checkpoint_version.unwrap_or(0) >= interval {
            let _ = self.write_checkpoint(before);
        }
    }

    /// The library would write the file itself, but not sync it, and a torn checkpoint makes a table unreadable.
    fn write_checkpoint(&self, before: &State) -> Result<(), Box<dyn std::error::Error>> {
        let snapshot = Snapshot::builder_from(before.snapshot.clone()).build(&*self.engine)?;
        let name = format!("{:020}.checkpoint.parquet", snapshot.version());
        let writer = snapshot.create_checkpoint_writer(&*self.engine)?;
        let actions = writer.checkpoint_data(&*self.engine)?;
        let tally = actions.state();
        let mut batches = actions.map(|actions| actions.and_then(selected));
        let first = batches.next().ok_or("the log is empty")??;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut file = ArrowWriter::try_new(Vec::new(), first.schema(), Some(properties))?;
        for batch in [Ok(first)].into_iter().chain(batches) {
            file.write(&batch?)?;
        }
        let (bytes, tally) = (file.into_inner()?, Arc::into_inner(tally).ok_or("the log is still being read")?);
        let hint = LastCheckpointHintStats::from_reconciliation_state(tally, bytes.len() as u64, 0)?;
        if self.location.folder(LOG)?.create(&name, bytes)? {
            writer.finalize(&*self.engine, &hint)?;
        }
        Ok(())
    }
}

fn selected(data: FilteredEngineData) -> DeltaResult<RecordBatch> {
    data.apply_selection_vector()?.try_into_record_batch()
}

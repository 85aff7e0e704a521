//! Drives the source and the sink as the runtime does.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Int64Type};
use penstock_io::read::ReadContext;
use penstock_plan::{
    Attempt, Commit, Demand, Flow, Hidden, Host, Shape, Sink, Source, Staged, Worker, Writer, hidden, types,
};
use tempfile::TempDir;

use crate::log::Table;
use crate::*;

const ALONE: Host = Host { index: 0, count: 1, workers: 2 };
const WORKER: Worker = Worker { index: 0, count: 1 };

/// A key, a value, and whether the row is a retraction.
type Change = (Option<i64>, i64, bool);

struct Place(TempDir);

impl Place {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn table(&self) -> String {
        self.0.path().join("a table").display().to_string()
    }

    fn upserts(&self) -> DeltaWriteOptions {
        DeltaWriteOptions { key: vec!["k".into()], ..self.appends() }
    }

    fn appends(&self) -> DeltaWriteOptions {
        DeltaWriteOptions { table: self.table(), ..DeltaWriteOptions::default() }
    }

    fn source(&self, host: Host, positions: &[String]) -> DeltaSource {
        let options = DeltaReadOptions { table: self.table(), ..DeltaReadOptions::default() };
        let mut source = DeltaSource::new(options, &ReadContext::default()).unwrap();
        source.prune(&[Demand::visible(&source.ports()[0].shape)]).unwrap();
        source.start(&Attempt { host, ..Attempt::default() }, positions).unwrap();
        source
    }

    fn rows(&self) -> Vec<(Option<i64>, i64)> {
        let mut rows = read(&self.source(ALONE, &[]), usize::MAX);
        rows.sort_unstable();
        rows
    }

    fn versions(&self) -> Vec<Version> {
        history(&self.table(), usize::MAX).unwrap()
    }

    fn parquet_files(&self) -> usize {
        let files = Table::at(&self.table()).unwrap().location.list("").unwrap();
        files.iter().filter(|(name, _)| name.ends_with(".snappy.parquet")).count()
    }
}

fn read(source: &DeltaSource, most_batches: usize) -> Vec<(Option<i64>, i64)> {
    let (mut reader, mut batches) = (source.open(WORKER).unwrap(), Vec::new());
    while !reader.progress().has_ended() && batches.len() < most_batches {
        reader.read(1, &mut batches).unwrap();
    }
    let rows = |(_, batch): &(usize, RecordBatch)| {
        let [keys, values] = ["k", "v"].map(|name| batch[name].as_primitive::<Int64Type>());
        keys.iter().zip(values.iter().flatten()).collect::<Vec<_>>()
    };
    batches.iter().flat_map(rows).collect()
}

/// One run of a job with checkpoints.
struct Run {
    sink: DeltaSink,
    writers: Vec<Box<dyn Writer>>,
}

impl Run {
    fn new(options: DeltaWriteOptions, job: &str, epoch: u64) -> Self {
        let columns = [("k", DataType::Int64), ("v", DataType::Int64), ("parity", types::TEXT)];
        let fields = columns.into_iter().map(|(name, data_type)| types::field(name, data_type)).collect();
        let shape = Shape { fields, flow: Flow::Unbounded, retracts: !options.key.is_empty(), ..Shape::default() };
        let mut sink = DeltaSink::new(&shape, options, Flow::Unbounded).unwrap();
        let attempt = Attempt {
            job: job.into(),
            epoch,
            checkpoints: Some("state".into()),
            is_resumed: epoch > 1,
            ..Attempt::default()
        };
        sink.start(&attempt).unwrap();
        Self { writers: (0..3).map(|_| sink.open(WORKER).unwrap()).collect(), sink }
    }

    /// Deals the rows out among the workers.
    fn step(&mut self, changes: &[Change]) -> &mut Self {
        let mut shares = changes.chunks(changes.len().div_ceil(self.writers.len()).max(1));
        for writer in &mut self.writers {
            shares.next().into_iter().for_each(|share| writer.write(&batch(share)).unwrap());
            writer.end_step().unwrap();
        }
        self
    }

    fn stage(&mut self) -> Staged {
        self.writers.iter_mut().for_each(|writer| writer.flush().unwrap());
        self.sink.seal().and_then(|()| self.sink.stage()).unwrap()
    }

    fn commit(&mut self, number: u64) {
        let staged = [self.stage()];
        self.sink.commit(Commit { number, staged: &staged }).unwrap();
    }
}

fn batch(changes: &[Change]) -> RecordBatch {
    let parities = changes.iter().map(|change| ["even", "odd"][change.1 as usize % 2]);
    let columns: [(&str, ArrayRef); 4] = [
        ("k", Arc::new(Int64Array::from_iter(changes.iter().map(|change| change.0)))),
        ("v", Arc::new(Int64Array::from_iter_values(changes.iter().map(|change| change.1)))),
        ("parity", Arc::new(StringViewArray::from_iter_values(parities))),
        (Hidden::Retraction.name(), Arc::new(BooleanArray::from_iter(changes.iter().map(|change| Some(change.2))))),
    ];
    hidden::batch(changes.len(), columns).unwrap()
}

fn writes(keys: std::ops::Range<i64>, value: i64) -> Vec<Change> {
    keys.map(|key| (Some(key), value, false)).collect()
}

/// Makes up one step's changes, in any order, and applies them to the map.
fn random_step(random: &mut fastrand::Rng, model: &mut BTreeMap<Option<i64>, i64>) -> Vec<Change> {
    let (first, mut changes) = (random.i64(0..40), Vec::new());
    for key in (first..first + random.i64(0..20)).map(|key| Some(key).filter(|key| *key != 7)) {
        let [retracted, written, passing] = [(); 3].map(|()| random.bool().then(|| random.i64(0..4)));
        changes.extend(
            retracted.map(|value| (key, value, true)).into_iter().chain(written.map(|value| (key, value, false))),
        );
        changes.extend(passing.into_iter().flat_map(|value| [(key, value, false), (key, value, true)]));
        if retracted != written {
            model.retain(|known, value| *known != key || Some(*value) != retracted);
            model.extend(written.map(|value| (key, value)));
        }
    }
    random.shuffle(&mut changes);
    changes
}

#[test]
fn upserts_with_retractions_leave_what_a_map_would() {
    for seed in 0..4 {
        let (place, mut random, mut model) = (Place::new(), fastrand::Rng::with_seed(seed), BTreeMap::new());
        let partition_by = (seed % 2 == 1).then(|| "parity".into()).into_iter().collect();
        let options = DeltaWriteOptions { partition_by, ..place.upserts() };
        let (mut run, mut staged, mut epoch) = (Run::new(options.clone(), "job", 1), Vec::new(), 1);
        for number in 1..=14 {
            for _ in 0..random.usize(0..4) {
                run.step(&random_step(&mut random, &mut model));
            }
            staged.push(run.stage());
            if random.u8(..4) == 0 {
                run.step(&writes(0..9, 99)).stage();
                epoch += 1;
                run = Run::new(options.clone(), "job", epoch);
                run.sink.sweep(&staged).unwrap();
            }
            if random.u8(..3) > 0 {
                run.sink.commit(Commit { number, staged: &std::mem::take(&mut staged) }).unwrap();
                assert_eq!(place.rows(), Vec::from_iter(model.clone()), "seed {seed}, commit {number}");
            }
        }
    }
}

#[test]
fn an_upsert_rewrites_only_the_files_that_hold_its_keys_and_reads_no_others() {
    let place = Place::new();
    Run::new(place.appends(), "first", 1).step(&writes(0..30, 0)).commit(1);
    let table = Table::at(&place.table()).unwrap();
    let files = table.files(&table.existing().unwrap()).unwrap();
    let middle = files.iter().find(|file| file.stats.as_ref().unwrap().contains(r#""minValues":{"k":10"#)).unwrap();
    table.location.remove(&middle.name()).unwrap();
    Run::new(place.upserts(), "second", 1)
        .step(&[(Some(3), 1, false), (Some(25), 1, true), (Some(40), 1, false)])
        .commit(1);
    assert_eq!(place.versions()[0].files_removed, 1);
}

#[test]
fn a_commit_that_is_done_again_and_an_idle_one_make_no_version() {
    let place = Place::new();
    let mut run = Run::new(place.appends(), "job", 1);
    let staged = [run.step(&writes(0..3, 0)).stage()];
    run.sink.commit(Commit { number: 1, staged: &staged }).unwrap();
    run.commit(2);
    Run::new(place.appends(), "job", 2).sink.commit(Commit { number: 1, staged: &staged }).unwrap();
    assert_eq!((place.versions().len(), place.rows().len()), (1, 3));
}

#[test]
fn only_the_first_commit_of_a_job_overwrites() {
    let place = Place::new();
    Run::new(place.appends(), "old", 1).step(&writes(0..1, 0)).commit(1);
    let options = DeltaWriteOptions { mode: WriteMode::Overwrite, ..place.appends() };
    let mut run = Run::new(options.clone(), "job", 1);
    run.step(&writes(1..2, 0)).commit(1);
    run.step(&writes(2..3, 0)).commit(2);
    Run::new(options, "job", 2).step(&writes(3..4, 0)).commit(3);
    assert_eq!(place.rows(), [(Some(1), 0), (Some(2), 0), (Some(3), 0)]);
}

#[test]
fn a_sweep_spares_old_versions_other_jobs_and_what_a_checkpoint_holds() {
    let place = Place::new();
    let mut run = Run::new(place.appends(), "job", 1);
    run.step(&writes(0..2, 0)).commit(1);
    compact(&place.table(), 1).unwrap().unwrap();
    let kept = [run.step(&writes(2..3, 0)).stage()];
    Run::new(place.appends(), "other", 1).step(&writes(3..4, 0)).stage();
    let before = place.parquet_files();
    run.step(&writes(4..7, 0)).stage();
    assert_eq!(place.parquet_files(), before + 3);
    Run::new(place.appends(), "job", 2).sink.sweep(&kept).unwrap();
    assert_eq!(place.parquet_files(), before);
    assert_eq!(rollback(&place.table(), 0).unwrap(), Some(2));
}

#[test]
fn writers_that_race_lose_no_commit() {
    let place = &Place::new();
    std::thread::scope(|scope| {
        for (job, options) in [(0, place.appends()), (1, place.upserts()), (2, place.upserts())] {
            scope.spawn(move || {
                let mut run = Run::new(options, &format!("job{job}"), 1);
                for number in 1..=6 {
                    let shared = (job > 0).then_some((None, 0, false));
                    run.step(&Vec::from_iter(shared.into_iter().chain([(Some(number * 3 + job), 0, false)])))
                        .commit(number as u64);
                }
            });
        }
    });
    assert_eq!(place.rows(), Vec::from_iter([None].into_iter().chain((3..21).map(Some)).map(|key| (key, 0))));
}

#[test]
fn a_long_stream_keeps_its_files_few_and_its_log_summed_up() {
    let place = Place::new();
    let mut run = Run::new(place.appends(), "job", 1);
    (0..25).for_each(|number| run.step(&writes(number * 3..number * 3 + 3, 0)).commit(number as u64 + 1));
    let table = Table::at(&place.table()).unwrap();
    let state = table.existing().unwrap();
    assert_eq!((table.files(&state).unwrap().len(), state.snapshot.log_segment().checkpoint_version), (1, Some(20)));
    assert_eq!(place.rows(), Vec::from_iter((0..75).map(|key| (Some(key), 0))));
    assert_eq!(table.transaction(Some(&state), "penstock-job").unwrap(), Some(25));
}

#[test]
fn a_read_resumes_its_own_version_on_another_number_of_hosts() {
    let place = Place::new();
    let mut run = Run::new(place.appends(), "job", 1);
    run.step(&writes(0..30_000, 0)).commit(1);
    let hosts = |count| (0..count).map(move |index| Host { index, count, workers: 1 });
    let first: Vec<_> = hosts(2).map(|host| place.source(host, &[])).collect();
    let mut rows: Vec<_> = first.iter().flat_map(|source| read(source, 1)).collect();
    let positions: Vec<_> = first.iter().map(|source| source.position().unwrap()).collect();
    run.step(&writes(0..5, 1)).commit(2);
    rows.extend(hosts(3).flat_map(|host| read(&place.source(host, &positions), usize::MAX)));
    rows.sort_unstable();
    assert!(rows.into_iter().eq((0..30_000).map(|key| (Some(key), 0))));
}

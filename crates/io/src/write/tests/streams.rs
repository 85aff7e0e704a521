use std::io::{self, Write};
use std::sync::Mutex;

use penstock_model::WindowFn;
use penstock_model::time::{MINUTE, SECOND};
use penstock_plan::{ErrorKind, Hidden, hidden};

use super::*;

const ONLY: Worker = Worker { index: 0, count: 1 };

#[test]
fn each_commit_of_a_stream_adds_what_was_flushed_before_it_and_no_more() {
    let folder = TempDir::new().unwrap();
    let options = WriteOptions { num_shards: Some(1), ..options(&folder, CSV) };
    let sink = file_sink(&shape_of(&numbers(0..1)), options, Flow::Unbounded).unwrap();
    let [mut one, mut other] = [0, 1].map(|index| sink.open(Worker { index, count: 2 }).unwrap());
    one.write(&numbers(1..2)).unwrap();
    one.flush().unwrap();
    other.write(&numbers(2..3)).unwrap();
    other.flush().unwrap();
    sink.seal().unwrap();
    one.write(&numbers(0..300_000)).unwrap();
    sink.commit(Commit { number: 1, staged: &[sink.stage().unwrap()] }).unwrap();
    assert_eq!(contents(&folder), ["n\n1\n2\n"]);
    one.flush().unwrap();
    sink.commit(Commit { number: 2, staged: &[stage(&*sink)] }).unwrap();
    assert_eq!(contents(&folder).iter().map(|text| text.lines().count()).collect::<Vec<_>>(), [3, 300_001]);
}

#[test]
fn a_streams_files_hold_one_window_each_and_name_its_bounds() {
    let folder = TempDir::new().unwrap();
    let mut shape = Shape { timed: true, ..shape_of(&numbers(0..1)) };
    shape.windowing.windows = WindowFn::fixed(MINUTE, 0);
    let sink = file_sink(&shape, options(&folder, WriteFormat::Text), Flow::Unbounded).unwrap();
    assert!(sink.demand().has(Hidden::Time.name()));
    let times = hidden::instants([61, 0, 119].map(|seconds| seconds * SECOND).into());
    write_with(
        &*sink,
        &[hidden::batch(3, [("n", numbers(0..3).column(0).clone()), (Hidden::Time.name(), times)]).unwrap()],
    );
    commit(&*sink);
    drop(sink);
    assert_eq!(contents(&folder), ["1\n", "0\n2\n"]);
    let name = &names(&folder)[1];
    assert!(
        name.starts_with("out-1970-01-01T00:01:00-1970-01-01T00:02:00-") && name.ends_with("-00000-of-00001"),
        "{name}"
    );
}

#[test]
fn saved_rows_create_nothing_until_one_comes_and_replace_nothing() {
    let folder = TempDir::new().unwrap();
    let saved = |path: String| WriteOptions { path, keep_earlier: true, ..options(&folder, CSV) };
    run(saved(folder.path().join("late/out").display().to_string()), &[numbers(0..1).slice(0, 0)]);
    assert!(names(&folder).is_empty());
    (0..2).for_each(|number| run(saved(options(&folder, CSV).path), &[numbers(number..number + 1)]));
    assert_eq!(contents(&folder), ["n\n0\n", "n\n1\n"]);
}

/// Stands for standard output: it keeps what it is given, or else fails.
#[derive(Clone, Default)]
struct Pipe {
    bytes: Arc<Mutex<Vec<u8>>>,
    fault: Option<io::ErrorKind>,
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut kept = self.bytes.lock().unwrap();
        match self.fault {
            Some(fault) if kept.len() + bytes.len() > 10 => Err(fault.into()),
            _ => kept.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Pipe {
    fn sink(&self, format: WriteFormat, job: Flow) -> Box<dyn Sink> {
        self.sink_of(&shape_of(&numbers(0..1)), format, job)
    }

    fn sink_of(&self, shape: &Shape, format: WriteFormat, job: Flow) -> Box<dyn Sink> {
        let format = Format::new(&shape.fields, &WriteOptions::new("-", format)).unwrap();
        Box::new(StandardOutput::new(Box::new(self.clone()), Arc::new(format), shape, job))
    }

    fn shown(&self) -> Vec<u8> {
        self.bytes.lock().unwrap().clone()
    }
}

#[test]
fn standard_output_shows_a_batch_once_at_its_commit_and_a_stream_at_each_step() {
    let pipe = Pipe::default();
    let sink = pipe.sink(CSV, Flow::Batch);
    write_with(&*sink, &[numbers(0..1), numbers(1..2)]);
    let staged = stage(&*sink);
    assert_eq!(pipe.shown(), b"");
    (0..2).for_each(|_| sink.commit(Commit { number: 1, staged: std::slice::from_ref(&staged) }).unwrap());
    assert_eq!(pipe.shown(), b"n\n0\n1\n");

    let pipe = Pipe::default();
    let sink = pipe.sink(CSV, Flow::Stream);
    let mut writer = sink.open(ONLY).unwrap();
    writer.write(&numbers(5..6)).unwrap();
    writer.end_step().unwrap();
    assert_eq!(pipe.shown(), b"n\n5\n");
}

#[test]
fn a_batch_is_printed_in_the_order_of_its_input_and_so_are_sorted_rows_under_checkpoints() {
    for is_checkpointed in [false, true] {
        let pipe = Pipe::default();
        let shape = Shape { ordered: true, sorted: is_checkpointed, ..shape_of(&numbers(0..1)) };
        let mut sink = pipe.sink_of(&shape, CSV, Flow::Batch);
        sink.start(&Attempt { checkpoints: is_checkpointed.then(|| "state".into()), ..attempt("job", 1, 0) }).unwrap();
        assert!(sink.demand().has(Hidden::Order.name()));
        let mut writers = [0, 1].map(|index| sink.open(Worker { index, count: 2 }).unwrap());
        for (worker, n) in [(1, 1), (0, 0), (0, 2), (1, 3)] {
            let order = Arc::new(arrow::array::UInt64Array::from(vec![n as u64]));
            let columns = [("n", numbers(n..n + 1).column(0).clone()), (Hidden::Order.name(), order)];
            writers[worker].write(&hidden::batch(1, columns).unwrap()).unwrap();
        }
        writers.iter_mut().for_each(|writer| writer.flush().unwrap());
        commit(&*sink);
        assert_eq!(pipe.shown(), b"n\n0\n1\n2\n3\n");
    }
}

#[test]
fn with_checkpoints_a_batch_is_printed_at_once_and_only_by_the_first_host() {
    let pipe = Pipe::default();
    for host in [1, 0] {
        let mut sink = pipe.sink(CSV, Flow::Batch);
        sink.expect_checkpoints();
        assert!(sink.is_immediate() && sink.needs_one_host());
        sink.start(&attempt("job", 1, host)).unwrap();
        write_with(&*sink, &[numbers(0..1).slice(0, 1 - host)]);
        assert_eq!(pipe.shown(), ["n\n0\n", ""][host].as_bytes());
        stage(&*sink);
    }
    assert_eq!(pipe.shown(), b"n\n0\n");
}

#[test]
fn parquet_on_standard_output_is_one_whole_file_however_the_job_runs() {
    for job in [Flow::Batch, Flow::Stream, Flow::Unbounded] {
        let pipe = Pipe::default();
        let sink = pipe.sink(PARQUET, job);
        write_with(&*sink, &[numbers(0..2), numbers(2..5)]);
        commit(&*sink);
        drop(sink);
        let footer =
            ::parquet::file::metadata::ParquetMetaDataReader::new().parse_and_finish(&bytes::Bytes::from(pipe.shown()));
        assert_eq!(footer.unwrap().file_metadata().num_rows(), 5);
    }
}

#[test]
fn a_closed_pipe_and_a_full_disk_are_told_apart_in_every_format() {
    for format in [CSV, PARQUET] {
        for (fault, kind, has_help) in [
            (io::ErrorKind::BrokenPipe, ErrorKind::ClosedPipe, false),
            (io::ErrorKind::StorageFull, ErrorKind::Environment, true),
        ] {
            let sink = Pipe { fault: Some(fault), ..Pipe::default() }.sink(format.clone(), Flow::Stream);
            let mut writer = sink.open(ONLY).unwrap();
            let error = writer.write(&numbers(0..20_000)).and_then(|()| writer.flush()).unwrap_err();
            assert_eq!((error.kind(), error.help().is_some()), (kind, has_help), "{error}");
        }
    }
}

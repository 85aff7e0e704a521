//! File sinks, driven as the runtime drives them.

mod commits;
mod formats;
mod recovery;
mod streams;

use std::fs;

use ::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use arrow::array::RecordBatch;
use penstock_plan::{Attempt, Commit, Host, Staged, Worker};
use penstock_values::{from_json_rows, to_json_rows};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const CSV: WriteFormat = WriteFormat::Csv { delimiter: ',', header: true, spreadsheet: false };
const AVRO: WriteFormat = WriteFormat::Avro { codec: None };
const PARQUET: WriteFormat = WriteFormat::Parquet { codec: None };

fn rows(elements: Value) -> RecordBatch {
    from_json_rows(elements.as_array().unwrap()).unwrap()
}

fn numbers(range: std::ops::Range<i64>) -> RecordBatch {
    rows(range.map(|number| json!({"n": number})).collect())
}

fn shape_of(batch: &RecordBatch) -> Shape {
    Shape { ordered: false, ..Shape::of_source(batch.schema().fields().clone(), Flow::Batch, false) }
}

fn options(folder: &TempDir, format: WriteFormat) -> WriteOptions {
    let path = folder.path().join("out").display().to_string();
    WriteOptions::new(path, format)
}

/// Has one worker for each batch write it, and flush.
fn write_with(sink: &dyn Sink, batches: &[RecordBatch]) {
    for (index, batch) in batches.iter().enumerate() {
        let mut writer = sink.open(Worker { index, count: batches.len() }).unwrap();
        if batch.num_rows() > 0 {
            writer.write(batch).unwrap();
        }
        writer.flush().unwrap();
    }
}

/// A run with checkpoints, on one of two hosts.
fn attempt(job: &str, epoch: u64, host: usize) -> Attempt {
    Attempt {
        job: job.into(),
        epoch,
        host: Host { index: host, count: 2, workers: 1 },
        checkpoints: Some("state".into()),
        ..Attempt::default()
    }
}

fn stage(sink: &dyn Sink) -> Staged {
    sink.seal().unwrap();
    sink.stage().unwrap()
}

fn commit(sink: &dyn Sink) {
    sink.commit(Commit { number: 1, staged: &[stage(sink)] }).unwrap();
}

fn run(options: WriteOptions, batches: &[RecordBatch]) {
    let mut sink = file_sink(&shape_of(&batches[0]), options, Flow::Batch).unwrap();
    sink.start(&Attempt { checkpoints: None, ..attempt("job", 1, 0) }).unwrap();
    write_with(&*sink, batches);
    commit(&*sink);
}

/// Everything in the folder, hidden or not.
fn names(folder: &TempDir) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// The text of each file that `out*` matches.
fn contents(folder: &TempDir) -> Vec<String> {
    let shards = names(folder).into_iter().filter(|name| name.starts_with("out"));
    shards.map(|name| fs::read_to_string(folder.path().join(name)).unwrap()).collect()
}

fn read_parquet(folder: &TempDir, name: &str) -> Vec<Value> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(fs::File::open(folder.path().join(name)).unwrap()).unwrap();
    reader.build().unwrap().flat_map(|batch| to_json_rows(&batch.unwrap()).unwrap()).collect()
}

fn read_avro(folder: &TempDir, name: &str) -> Vec<Value> {
    let file = std::io::BufReader::new(fs::File::open(folder.path().join(name)).unwrap());
    let reader = arrow_avro::reader::ReaderBuilder::new().build(file).unwrap();
    reader.flat_map(|batch| to_json_rows(&batch.unwrap()).unwrap()).collect()
}

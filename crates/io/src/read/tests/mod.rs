//! Runs file sources with no runtime.

mod csv;
mod files;
mod json;
mod resume;
mod stated;
mod streams;

use std::fs;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use penstock_plan::{Attempt, Demand, ErrorKind, Host, Reader, Result, Source, Use, Worker};
use serde_json::Value;
use tempfile::TempDir;

use super::chunker::Cutting;
use super::{CsvOptions, EventTime, FileSource, ReadContext, ReadFormat, ReadOptions};

fn csv() -> ReadFormat {
    ReadFormat::Csv(CsvOptions::default())
}

/// A folder of files, and how to read it.
struct Case {
    folder: TempDir,
    options: ReadOptions,
    context: ReadContext,
    cutting: Cutting,
    /// What is asked for beside the visible columns.
    demand: Demand,
}

#[derive(Debug, Default)]
struct Outcome {
    rows: Vec<Value>,
    /// The element and the message of each bad record.
    rejected: Vec<(String, String)>,
    batches: Vec<RecordBatch>,
    plannings: usize,
}

impl Outcome {
    fn take(&mut self, output: Vec<(usize, RecordBatch)>) {
        for (port, batch) in output {
            batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
            let rows = penstock_values::to_json_rows(&batch).unwrap();
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            if port == 0 {
                self.rows.extend(rows);
                self.batches.push(batch);
            } else {
                self.rejected.extend(rows.iter().map(|row| (text(&row["element"]), text(&row["msg"]))));
            }
        }
    }

    fn read(&mut self, reader: &mut dyn Reader, step: u64) -> Result<()> {
        let mut output = Vec::new();
        reader.read(step, &mut output)?;
        self.take(output);
        Ok(())
    }

    fn json(&self) -> Value {
        self.rows.clone().into()
    }

    fn elements(&self) -> Vec<&str> {
        self.rejected.iter().map(|(element, _)| element.as_str()).collect()
    }
}

impl Case {
    fn new(format: ReadFormat) -> Self {
        let folder = tempfile::Builder::new().prefix("case").tempdir().unwrap();
        let options = ReadOptions::new(folder.path().to_str().unwrap(), format.clone());
        Self {
            folder,
            options,
            context: ReadContext::default(),
            cutting: Cutting::new(format, false),
            demand: Demand::default(),
        }
    }

    fn of(format: ReadFormat, contents: impl AsRef<[u8]>) -> Self {
        Self::new(format).file("a", contents)
    }

    fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.write(name, contents);
        self
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn path(mut self, path: &str) -> Self {
        self.options.path = self.folder.path().join(path).to_str().unwrap().into();
        self
    }

    fn routed(mut self) -> Self {
        self.options.error_output = Some("bad".into());
        self
    }

    fn chunked(mut self, bytes: usize) -> Self {
        self.cutting.chunk_bytes = bytes;
        self
    }

    fn asking(mut self, column: &str, usage: Use) -> Self {
        self.demand.add(column, usage);
        self
    }

    fn schema(mut self, properties: Value) -> Self {
        let schema = serde_json::json!({"type": "object", "properties": properties});
        self.options.schema = Some(penstock_values::fields_from_json_schema(&schema).unwrap());
        self
    }

    fn timed(mut self, field: &str) -> Self {
        self.options.event_time = Some(EventTime { field: field.into(), max_delay: 0, idle_after: None, format: None });
        self
    }

    fn streaming(mut self) -> Self {
        self.context.streaming = true;
        self
    }

    fn plan(&self) -> Result<FileSource> {
        self.resume(0, 1, &[])
    }

    /// The source on one of `count` hosts.
    fn resume(&self, index: usize, count: usize, positions: &[String]) -> Result<FileSource> {
        let mut source = FileSource::with_cutting(self.options.clone(), &self.context, self.cutting.clone())?;
        let mut demand = Demand::visible(&source.ports()[0].shape);
        demand.extend(&self.demand);
        source.prune(&[demand])?;
        source.start(&Attempt { host: Host { index, count, workers: 1 }, ..Attempt::default() }, positions)?;
        Ok(source)
    }

    fn open(&self) -> Box<dyn Reader> {
        self.plan().unwrap().open(Worker { index: 0, count: 1 }).unwrap()
    }

    /// Reads to the end, planning again as a job would.
    fn run(&self) -> Result<Outcome> {
        let attempt = |plannings| {
            let mut reader = self.plan()?.open(Worker { index: 0, count: 1 })?;
            let mut outcome = Outcome { plannings, ..Outcome::default() };
            while !reader.progress().has_ended() {
                outcome.read(&mut *reader, 1)?;
            }
            Ok(outcome)
        };
        let is_over = |end: &Result<Outcome>| !matches!(end, Err(error) if error.kind() == ErrorKind::SchemaWidened);
        (1..5).map(attempt).find(is_over).expect("widening comes to an end")
    }

    fn rows(&self) -> Value {
        self.run().unwrap().json()
    }

    #[track_caller]
    fn fails_with(&self, words: &[&str]) {
        let message = self.run().unwrap_err().to_string();
        assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
    }
}

/// So many rounds of a seeded test, and then more until `PENSTOCK_FUZZ_SECONDS` have passed.
fn rounds(least: usize) -> impl Iterator<Item = ()> {
    let seconds = std::env::var("PENSTOCK_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds);
    (0..).map_while(move |round| {
        if round < least || Instant::now() < end {
            return Some(());
        }
        println!("{round} rounds");
        None
    })
}

/// Changes, removes or adds a few bytes, most of them from `alphabet`.
fn mutate(random: &mut fastrand::Rng, bytes: &mut Vec<u8>, alphabet: &[u8]) {
    for _ in 0..random.usize(1..4) {
        let byte = if random.u8(..8) == 0 { random.u8(..) } else { alphabet[random.usize(..alphabet.len())] };
        let at = random.usize(..=bytes.len());
        let removed = at..bytes.len().min(at + random.usize(..2));
        bytes.splice(removed, random.bool().then_some(byte));
    }
}

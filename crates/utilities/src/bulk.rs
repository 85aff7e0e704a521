//! `CompressFiles` and `DecompressFiles`: each row names a file, of which a copy is written.
//!
//! A copy appears whole, as soon as it is made, and making it again changes nothing. The list of failures appears when
//! the job commits.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use parking_lot::Mutex;
use penstock_plan::log::say;
use penstock_plan::{Commit, Demand, Error, Flow, Result, Shape, Sink, Staged, Worker, Writer, hidden, stored, types};
use penstock_store::{Folder, open_file, resolve};
use penstock_values::convert;
use serde::{Deserialize, Serialize};

use crate::Codec;

/// The column that `MatchAll` gives.
const PATH: &str = "path";
const COPY_BYTES: usize = 256 << 10;

/// The keys of `CompressFiles` and `DecompressFiles`.
#[derive(Clone, Debug)]
pub struct BulkOptions {
    /// The folder that the copies go to.
    pub directory: String,
    /// A CSV file for the names of the files that fail, and why.
    pub failure_file: String,
    /// The codec, and what is added to each name. With none, files are decompressed.
    pub compression: Option<(Codec, String)>,
}

/// What became of one file. It is stored.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    CopiedV1 { file: String, name: String },
    FailedV1 { file: String, error: String },
}

/// Compresses or decompresses files.
pub struct BulkSink {
    column: String,
    shared: Arc<Shared>,
    sealed: Mutex<Vec<Outcome>>,
}

struct Shared {
    options: BulkOptions,
    folder: Folder,
    /// The file that each name in the folder is taken by.
    owners: Mutex<HashMap<String, String>>,
    outcomes: Mutex<Vec<Outcome>>,
}

/// The folder of a path or URL, and its last part.
fn split(path: &str) -> (&str, &str) {
    path.rfind('/').map_or((".", path), |slash| path.split_at(slash + 1))
}

fn outcomes(staged: &[Staged]) -> Result<Vec<Outcome>> {
    Staged::entries(staged).map(stored::read).collect()
}

impl BulkSink {
    /// For rows with a `path`, in a job that runs as `job` does.
    pub fn new(shape: &Shape, options: BulkOptions, job: Flow) -> Result<Self> {
        if job == Flow::Unbounded {
            return Err(Error::pipeline("its list of failures is written when the job ends, and a stream does not"));
        }
        if split(&resolve(&options.failure_file)?).1.is_empty() {
            let error = Error::pipeline(format!("`{}` names a folder, not a file", options.failure_file));
            return Err(error.with_help("end the path with the file's name").about(&options.failure_file));
        }
        if options.compression.as_ref().is_some_and(|(_, suffix)| suffix.contains('/')) {
            return Err(Error::pipeline("`suffix` has a `/`").about("suffix"));
        }
        let (folder, (owners, outcomes)) = (Folder::at(&options.directory)?.shared(), Default::default());
        let shared = Arc::new(Shared { options, folder, owners, outcomes });
        Ok(Self { column: shape.field(PATH)?.name().clone(), shared, sealed: Mutex::default() })
    }
}

impl Shared {
    /// A fault of the file is its outcome. A fault of the folder is the job's.
    fn copy(&self, file: &str) -> Result<Outcome> {
        let failed = |error: String| Ok(Outcome::FailedV1 { file: file.into(), error });
        let (codec, name) = match (&self.options.compression, Codec::of_name(split(file).1)) {
            (Some((codec, suffix)), _) => (*codec, format!("{}{suffix}", split(file).1)),
            (None, Some((codec, stem))) if !matches!(stem, "" | "." | "..") => (codec, stem.into()),
            (None, _) => return failed("its extension is not .bz2, .deflate, .gz or .zst".into()),
        };
        let owner = self.owners.lock().entry(name.clone()).or_insert_with(|| file.into()).clone();
        if owner != file || self.folder.locate(&name) == resolve(file)? {
            return failed(format!("its copy would replace {name}, which is or was made from {owner}"));
        }
        let opened = match open_file(file) {
            Ok(Some(opened)) => opened,
            Ok(None) => return failed("it does not exist".into()),
            Err(error) => return failed(error.message().into()),
        };
        let contents =
            if self.options.compression.is_some() { codec.compressing(opened) } else { codec.decompressing(opened) };
        let mut contents = contents.map_err(|cause| Error::io("start a codec", &cause))?;
        // Hidden, so that no reader takes it for a copy.
        let (mut draft, mut buffer) = (self.folder.draft(".copy")?, vec![0; COPY_BYTES]);
        loop {
            let written = match contents.read(&mut buffer) {
                Ok(0) => {
                    break self
                        .folder
                        .publish_over(draft, &name)
                        .map(|()| Outcome::CopiedV1 { file: file.into(), name });
                }
                Ok(length) => draft.write_all(&buffer[..length]),
                Err(cause) => break failed(format!("it is damaged, or is not what its name says: {cause}")),
            };
            written.map_err(|cause| Error::io(format_args!("write {}", self.folder.locate(&name)), &cause))?;
        }
    }
}

impl Sink for BulkSink {
    fn describe(&self) -> String {
        let BulkOptions { directory, failure_file, compression } = &self.shared.options;
        let verb = if compression.is_some() { "compress" } else { "decompress" };
        format!("{verb} each file into {directory}, and list those that fail in {failure_file}")
    }

    fn demand(&self) -> Demand {
        Demand::carried([&*self.column])
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Writer>> {
        Ok(Box::new(Copier { column: self.column.clone(), shared: self.shared.clone() }))
    }

    fn seal(&self) -> Result<()> {
        self.sealed.lock().append(&mut self.shared.outcomes.lock());
        Ok(())
    }

    fn stage(&self) -> Result<Staged> {
        Ok(Staged(self.sealed.lock().drain(..).map(|outcome| serde_json::json!(outcome).to_string()).collect()))
    }

    fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let cell = |text: &str| {
            // A spreadsheet would run a name that starts so.
            let text = if text.starts_with(['=', '+', '-', '@']) { format!("./{text}") } else { text.into() };
            if text.contains([',', '"', '\n', '\r']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
        };
        let line = |outcome: Outcome| match outcome {
            Outcome::FailedV1 { file, error } => Some(format!("{},{}\n", cell(&file), cell(&error))),
            Outcome::CopiedV1 { .. } => None,
        };
        let mut lines: Vec<String> = outcomes(commit.staged)?.into_iter().filter_map(line).collect();
        lines.sort();
        let (path, (folder, name)) = (&self.shared.options.failure_file, split(&self.shared.options.failure_file));
        if !lines.is_empty() {
            say(format_args!("warning: {} of the files failed, and are listed in {path}", lines.len()));
        }
        Folder::at(folder)?.shared().replace(name, format!("Filename,Error\n{}", lines.concat()).into())
    }

    /// Recalls which names earlier runs have taken.
    fn sweep(&self, kept: &[Staged]) -> Result<()> {
        for outcome in outcomes(kept)? {
            if let Outcome::CopiedV1 { file, name } = outcome {
                self.shared.owners.lock().insert(name, file);
            }
        }
        Ok(())
    }

    /// Only there is it known which names are taken.
    fn needs_one_host(&self) -> bool {
        true
    }

    fn is_immediate(&self) -> bool {
        true
    }
}

struct Copier {
    column: String,
    shared: Arc<Shared>,
}

impl Writer for Copier {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for file in convert(hidden::column(batch, &self.column)?, &types::TEXT)?.as_string_view() {
            let outcome = self.shared.copy(file.unwrap_or_default())?;
            self.shared.outcomes.lock().push(outcome);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_format_1_staged_is_read() {
        let staged = Staged(include_str!("../fixtures/bulk-1.jsonl").lines().map(String::from).collect());
        let copied = Outcome::CopiedV1 { file: "in/a".into(), name: "a.gz".into() };
        assert_eq!(
            outcomes(&[staged]).unwrap(),
            [copied, Outcome::FailedV1 { file: "in/b".into(), error: "why".into() }]
        );
    }
}

//! The file that holds an `MLTransform`'s operations and all that they learnt.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use parking_lot::Mutex;
use penstock_plan::{Commit, Demand, Error, Operator, Output, Result, Sink, Staged, Worker, Writer, hidden, stored};
use penstock_store::Folder;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::learn::LESSON;
use super::note_lesson;
use super::recipe::{Learnt, Operation, Recipe};

const FILE: &str = "ml-transform.json";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Artifact {
    version: u64,
    pub operations: Vec<Operation>,
}

impl Artifact {
    pub fn read(location: &str) -> Result<Self> {
        let folder = Folder::at(location)?;
        let path = folder.locate(FILE);
        let refuse =
            |problem: String, help: &str| Error::pipeline(format!("{path} {problem}")).with_help(help).about(location);
        let relearn = "run a batch job that has this folder as its `write_artifact_location`";
        let file = folder.open(FILE)?.ok_or_else(|| refuse("does not exist".into(), relearn))?;
        let damaged = |error: serde_json::Error| refuse(format!("is damaged: {error}"), relearn);
        let json: Value = serde_json::from_reader(BufReader::new(file)).map_err(damaged)?;
        if let Some(version) = json.get("version").filter(|version| version.as_u64() != Some(VERSION)) {
            return Err(refuse(
                format!("has format {version}, and this release reads {VERSION}"),
                "use the release that wrote it",
            ));
        }
        let artifact: Self = serde_json::from_value(json).map_err(damaged)?;
        match artifact.operations.iter().find(|operation| operation.must_learn()) {
            Some(operation) => Err(refuse(format!("is damaged: it lacks what {operation} learnt"), relearn)),
            None => Ok(artifact),
        }
    }
}

/// The name and text of the list of tokens that an operation asks for, for other programs to read.
fn token_file(operation: &Operation) -> Option<(String, String)> {
    let Some(Learnt::Tokens(tokens)) = &operation.learnt else { return None };
    let (name, text) = match &operation.recipe {
        Recipe::ComputeAndApplyVocabulary { vocab_filename, .. } => {
            (vocab_filename.as_deref()?, tokens.iter().map(|(token, _)| format!("{token}\n")).collect())
        }
        Recipe::BagOfWords { key_vocab_filename, .. } => {
            let lines = tokens.iter().map(|(token, count)| format!("{count} {token}\n"));
            (key_vocab_filename.as_deref().unwrap_or("word_counts"), lines.collect())
        }
        _ => return None,
    };
    Some((format!("{name}_{}", operation.column).replace('/', "_"), text))
}

/// Writes the artifact when the job commits. It is given no rows, which would count as written: the step before it
/// notes them in its `lessons`.
pub struct ArtifactSink {
    folder: Folder,
    operations: Vec<Operation>,
    pub lessons: Lessons,
}

impl ArtifactSink {
    pub fn new(location: &str, operations: Vec<Operation>) -> Result<Self> {
        if Path::new(&*penstock_store::resolve(location)?).ancestors().any(Path::is_file) {
            let error = Error::pipeline(format!("{location} can't be a folder, since a file is in its place"));
            return Err(error.with_help("give another `write_artifact_location`").about(location));
        }
        Ok(Self { folder: Folder::at(location)?.shared(), operations, lessons: Lessons::default() })
    }
}

impl Sink for ArtifactSink {
    fn describe(&self) -> String {
        format!("save what was learnt in {}", self.folder.locate(FILE))
    }

    fn demand(&self) -> Demand {
        Demand::default()
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.lessons.clone()))
    }

    fn seal(&self) -> Result<()> {
        let (written, sealed) = &mut *self.lessons.0.lock();
        sealed.append(written);
        Ok(())
    }

    fn stage(&self) -> Result<Staged> {
        Ok(Staged(std::mem::take(&mut self.lessons.0.lock().1)))
    }

    fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let mut operations = self.operations.clone();
        Staged::entries(commit.staged).try_for_each(|lesson| note_lesson(&mut operations, lesson))?;
        // A job that has a stream beside this batch commits many times, and only once with what was learnt.
        if operations.iter().any(Operation::must_learn) {
            return Ok(());
        }
        for (name, text) in operations.iter().filter_map(token_file) {
            self.folder.replace(&name, text.into_bytes())?;
        }
        self.folder.replace(FILE, (stored::write(&Artifact { version: VERSION, operations })? + "\n").into_bytes())
    }

    fn replaces(&self, file: &Path) -> bool {
        self.first_file().as_deref() == Some(file)
    }

    fn first_file(&self) -> Option<PathBuf> {
        std::path::absolute(self.folder.locate(FILE)).ok()
    }
}

/// Those that were written, and those that were sealed.
#[derive(Clone, Default)]
pub struct Lessons(Arc<Mutex<(Vec<String>, Vec<String>)>>);

impl Operator for Lessons {
    fn push(&mut self, _: usize, batch: RecordBatch, _: &mut dyn Output) -> Result<()> {
        self.write(&batch)
    }
}

impl Writer for Lessons {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let lessons = hidden::column(batch, LESSON)?.as_string_view().iter().flatten();
        self.0.lock().0.extend(lessons.map(String::from));
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

//! A model's file, here or in a bucket, and the sink that writes it.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use penstock_plan::{Attempt, Commit, Demand, Error, Result, Sink, Staged, Worker, Writer, hidden};
use penstock_store::{Bucket, Folder, is_url};

/// The column in which a model's bytes reach the sink.
pub const ONNX: &str = "onnx";

#[derive(Clone)]
pub struct ModelFile {
    pub path: String,
    folder: Folder,
    name: String,
}

impl ModelFile {
    pub fn at(path: &str) -> Result<Self> {
        let path = &*penstock_store::resolve(path)?;
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        if name.is_empty() || name == "-" || Path::new(path).is_dir() {
            let error = Error::pipeline(format!("`{path}` is not the path of a file"));
            return Err(error.with_help("name the model itself, as in `models/delay.onnx`").about(path));
        }
        let folder = Folder::at(if folder.is_empty() { "." } else { folder })?.shared();
        Ok(Self { path: path.into(), folder, name: name.into() })
    }

    /// Its path, if it is on this machine.
    pub fn local(&self) -> Option<&Path> {
        (!is_url(&self.path)).then(|| Path::new(&self.path))
    }

    /// Something that changes whenever the file does.
    pub fn version(&self) -> Result<String> {
        if let Some(path) = self.local() {
            let found = path.metadata().map_err(|error| Error::io(format_args!("read {}", self.path), &error))?;
            return Ok(format!("{} {} {}.{}", found.ino(), found.len(), found.ctime(), found.ctime_nsec()));
        }
        let (bucket, key) = Bucket::of(&self.path)?;
        let found = bucket.head(&bucket.key(key)?)?.ok_or_else(|| self.missing())?;
        Ok(format!("{} {}", found.last_modified, found.e_tag.unwrap_or_default()))
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        let (mut file, mut bytes) = (self.folder.open(&self.name)?.ok_or_else(|| self.missing())?, Vec::new());
        file.read_to_end(&mut bytes).map_err(|error| Error::io(format_args!("read {}", self.path), &error))?;
        Ok(bytes)
    }

    fn missing(&self) -> Error {
        Error::pipeline(format!("there is no model at {}", self.path))
            .with_help("check the path; a model has to be trained by an earlier job than the one that uses it")
            .about(&self.path)
    }
}

/// Writes the model that `Train` gives it, once the job has succeeded. Until then it is kept in what is staged.
#[derive(Clone)]
pub struct ModelSink {
    file: ModelFile,
    taken: Arc<Mutex<Vec<String>>>,
}

impl ModelSink {
    /// The sink of the file at a path or URL.
    pub fn new(path: &str) -> Result<Self> {
        Ok(Self { file: ModelFile::at(path)?, taken: Arc::default() })
    }
}

impl Sink for ModelSink {
    fn describe(&self) -> String {
        format!("write the model to {}", self.file.path)
    }

    fn demand(&self) -> Demand {
        Demand::carried([ONNX])
    }

    /// Finds out now, rather than after the training, if the file can't be written.
    fn start(&mut self, attempt: &Attempt) -> Result<()> {
        let has_folder = self.file.local().and_then(Path::parent).is_some_and(Path::is_dir);
        if attempt.host.index == 0 && has_folder { self.file.folder.draft(&self.file.name).map(drop) } else { Ok(()) }
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.clone()))
    }

    fn stage(&self) -> Result<Staged> {
        Ok(Staged(std::mem::take(&mut self.taken.lock())))
    }

    fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let Some(model) = Staged::entries(commit.staged).next_back() else { return Ok(()) };
        let bytes = BASE64_STANDARD.decode(model).map_err(|error| Error::internal(error.to_string()))?;
        self.file.folder.replace(&self.file.name, bytes)
    }

    fn replaces(&self, file: &Path) -> bool {
        let resolved = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        self.file.local().is_some_and(|own| resolved(own) == resolved(file))
    }

    fn first_file(&self) -> Option<PathBuf> {
        self.file.local().map(Path::to_owned)
    }
}

impl Writer for ModelSink {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let models = hidden::column(batch, ONNX)?.as_binary_view().bytes_iter();
        self.taken.lock().extend(models.map(|model| BASE64_STANDARD.encode(model)));
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

//! Standard output, as one file that all workers append to.

use std::io::{self, Seek, Write};
use std::sync::{Arc, Mutex};

use penstock_plan::{Error, Flow, Result, Staged};
use tempfile::SpooledTempFile;

use super::destination::{Address, Destination, SharedContainer, lock};
use super::format::Format;
use super::storage::Upload;

const NAME: &str = "standard output";
/// A batch job's output moves to a temporary file when it grows past this.
const SPOOLED_IN_MEMORY: usize = 8 << 20;

pub(super) struct StandardOutput {
    format: Arc<Format>,
    job: Flow,
    out: Shared<Box<dyn Write + Send>>,
    /// What a batch job has written, until its commit.
    spool: Shared<SpooledTempFile>,
    container: Mutex<Option<SharedContainer>>,
}

impl StandardOutput {
    pub fn new(format: Arc<Format>, job: Flow) -> Self {
        Self::through(Box::new(io::stdout()), format, job)
    }

    pub fn through(out: Box<dyn Write + Send>, format: Arc<Format>, job: Flow) -> Self {
        let spool = Shared::new(tempfile::spooled_tempfile(SPOOLED_IN_MEMORY));
        Self { format, job, out: Shared::new(out), spool, container: Mutex::default() }
    }

    fn begun(&self) -> Result<SharedContainer> {
        let mut slot = lock(&self.container)?;
        if let Some(container) = &*slot {
            return Ok(container.clone());
        }
        let container = match self.job {
            Flow::Batch => {
                let label = format!("a temporary file in {}, for {NAME}", std::env::temp_dir().display());
                self.format.begin(Box::new(self.spool.clone()), label)?
            }
            _ => self.format.begin(Box::new(self.out.clone()), format!("to {NAME}"))?,
        };
        Ok(slot.insert(Arc::new(Mutex::new(container))).clone())
    }

    fn show_spool(&self) -> Result<()> {
        let mut spool = std::mem::replace(&mut *lock(&self.spool.0)?, tempfile::spooled_tempfile(0));
        let mut out = io::BufWriter::with_capacity(1 << 16, self.out.clone());
        let shown = spool.rewind().and_then(|()| io::copy(&mut spool, &mut out)).and_then(|_| out.flush());
        shown.map_err(|cause| Error::io(format_args!("write to {NAME}"), &cause))
    }
}

impl Destination for StandardOutput {
    fn open(&self) -> Result<()> {
        Ok(())
    }

    fn container(&self, _address: Address) -> Result<SharedContainer> {
        self.begun()
    }

    fn stage(&self) -> Result<Staged> {
        let container = self.begun()?;
        if self.job != Flow::Unbounded {
            lock(&container)?.close()?;
        }
        Ok(Staged::default())
    }

    fn commit(&self, _staged: Staged) -> Result<()> {
        if self.job == Flow::Batch { self.show_spool() } else { Ok(()) }
    }

    fn is_immediate(&self) -> bool {
        self.job != Flow::Batch
    }
}

/// No commit of an unbounded job is known to be its last, so Parquet's footer is written here.
impl Drop for StandardOutput {
    fn drop(&mut self) {
        if self.job == Flow::Unbounded
            && let Ok(Some(container)) = self.container.get_mut()
        {
            lock(container).and_then(|mut container| container.close()).ok();
        }
    }
}

/// A writer with several owners.
struct Shared<W>(Arc<Mutex<W>>);

impl<W> Shared<W> {
    fn new(writer: W) -> Self {
        Self(Arc::new(Mutex::new(writer)))
    }
}

impl<W> Clone for Shared<W> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<W: Write> Write for Shared<W> {
    /// Passes a chunk on in one call, so that another sink's lines can't come in the middle of it.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).map_err(io::Error::other)?.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        lock(&self.0).map_err(io::Error::other)?.flush()
    }
}

impl<W: Write + Send> Upload for Shared<W> {
    /// There is nothing to publish.
    fn finish(&mut self) -> io::Result<String> {
        self.flush().map(|()| String::new())
    }
}

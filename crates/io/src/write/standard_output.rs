//! Standard output, as one file that all workers append to.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use penstock_plan::{Attempt, Commit, Flow, Result, Shape, Staged};
use tempfile::{SpooledData, SpooledTempFile};

use super::destination::{Address, Destination, Shared, SharedContainer, lock};
use super::format::Format;
use super::storage::Upload;

const NAME: &str = "standard output";
/// Output that is held back moves to a temporary file when it grows past this.
const SPOOLED_IN_MEMORY: usize = 8 << 20;

pub(super) struct StandardOutput {
    format: Arc<Format>,
    job: Flow,
    ordered: bool,
    sorted: bool,
    is_checkpointed: bool,
    /// All rows go to the first host, and the others print nothing, not even a header.
    prints: bool,
    out: Shared<Box<dyn Write + Send>>,
    printed: Mutex<Option<SharedContainer>>,
    /// What writers append to while rows are held back.
    spool: Mutex<Option<Spool>>,
    sealed: Mutex<Vec<Spool>>,
}

struct Spool {
    container: SharedContainer,
    file: Shared<SpooledTempFile>,
}

impl StandardOutput {
    pub fn new(out: Box<dyn Write + Send>, format: Arc<Format>, shape: &Shape, job: Flow) -> Self {
        Self {
            format,
            job,
            ordered: shape.ordered,
            sorted: shape.sorted && job != Flow::Unbounded,
            is_checkpointed: false,
            prints: true,
            out: Shared::new(out),
            printed: Mutex::default(),
            spool: Mutex::default(),
            sealed: Mutex::default(),
        }
    }

    /// Sorted rows wait even in a job that is immediate, though only until they are staged.
    fn spools(&self) -> bool {
        self.sorted || !self.is_immediate()
    }

    fn printed(&self) -> Result<SharedContainer> {
        Ok(match &mut *lock(&self.printed)? {
            Some(container) => container.clone(),
            slot => {
                let container = self.format.begin(Box::new(self.out.clone()), format!("to {NAME}"))?;
                slot.insert(Arc::new(Mutex::new(container))).clone()
            }
        })
    }

    fn begin_spool(&self) -> Result<Spool> {
        let file = Shared::new(tempfile::spooled_tempfile(SPOOLED_IN_MEMORY));
        let label = format!("a temporary file in {}, for {NAME}", std::env::temp_dir().display());
        let container = self.format.begin(Box::new(file.clone()), label)?.marking();
        Ok(Spool { container: Arc::new(Mutex::new(container)), file })
    }

    fn show_sealed(&self) -> Result<()> {
        let printed = self.printed()?;
        for Spool { container, file } in lock(&self.sealed)?.drain(..) {
            let mut container = lock(&container)?;
            let spans = container.spans_in_order();
            container.close()?;
            match std::mem::replace(&mut *lock(&file.0)?, tempfile::spooled_tempfile(0)).into_inner() {
                SpooledData::InMemory(bytes) => lock(&printed)?.copy_from(&Bytes::from(bytes.into_inner()), &spans)?,
                SpooledData::OnDisk(file) => lock(&printed)?.copy_from(&file, &spans)?,
            }
        }
        Ok(())
    }

    /// Whether a run can end well with no commit that is known to be its last.
    fn is_open_ended(&self) -> bool {
        self.job == Flow::Unbounded || self.is_checkpointed
    }
}

impl Destination for StandardOutput {
    fn expect_checkpoints(&mut self) {
        self.is_checkpointed = true;
    }

    fn start(&mut self, attempt: &Attempt) -> Result<()> {
        (self.is_checkpointed, self.prints) = (attempt.is_checkpointed(), attempt.host.index == 0);
        Ok(())
    }

    fn open(&self) -> Result<()> {
        Ok(())
    }

    fn container(&self, _address: Address) -> Result<SharedContainer> {
        if !self.spools() {
            return self.printed();
        }
        Ok(match &mut *lock(&self.spool)? {
            Some(spool) => spool.container.clone(),
            slot => slot.insert(self.begin_spool()?).container.clone(),
        })
    }

    fn seal(&self) -> Result<()> {
        lock(&self.sealed)?.extend(lock(&self.spool)?.take());
        Ok(())
    }

    fn stage(&self) -> Result<Staged> {
        if self.prints && self.is_immediate() {
            self.show_sealed()?;
        }
        Ok(Staged::default())
    }

    fn commit(&self, _commit: Commit<'_>) -> Result<()> {
        if self.is_open_ended() {
            return Ok(());
        }
        self.show_sealed()?;
        lock(&*self.printed()?)?.close()
    }

    fn needs_one_host(&self) -> bool {
        true
    }

    fn sorts_chunks(&self) -> bool {
        self.ordered && self.spools()
    }

    fn shows_each_step(&self) -> bool {
        !self.spools()
    }

    fn is_immediate(&self) -> bool {
        self.job != Flow::Batch || self.is_checkpointed
    }
}

/// Writes Parquet's footer, if no commit could.
impl Drop for StandardOutput {
    fn drop(&mut self) {
        if self.is_open_ended()
            && let Ok(Some(container)) = self.printed.get_mut()
        {
            lock(container).and_then(|mut container| container.close()).ok();
        }
    }
}

impl<W: Write + Send> Upload for Shared<W> {
    /// There is nothing to publish.
    fn finish(&mut self, _name: Option<&str>) -> io::Result<String> {
        self.flush().map(|()| String::new())
    }
}

//! Standard output, as one file that all workers append to.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use penstock_plan::{Attempt, Commit, Demand, Flow, Hidden, Result, Shape, Sink, Staged, Use, Worker, Writer};
use tempfile::{SpooledData, SpooledTempFile};

use super::destination::{Destination, Shared, SharedContainer, lock};
use super::format::Format;
use super::storage::Upload;
use super::writer::FileWriter;

const NAME: &str = "standard output";
/// Output that is held back moves to a temporary file when it grows past this.
const SPOOLED_IN_MEMORY: usize = 8 << 20;

pub(super) struct StandardOutput {
    demand: Demand,
    job: Flow,
    ordered: bool,
    sorted: bool,
    is_checkpointed: bool,
    /// All rows go to the first host, and the others print nothing, not even a header.
    prints: bool,
    printer: Arc<Printer>,
    sealed: Mutex<Vec<Spool>>,
}

/// What the writers share.
struct Printer {
    format: Arc<Format>,
    out: Shared<Box<dyn Write + Send>>,
    printed: Mutex<Option<SharedContainer>>,
    /// What they append to while rows are held back.
    spool: Mutex<Option<Spool>>,
}

struct Spool {
    container: SharedContainer,
    file: Shared<SpooledTempFile>,
}

impl Printer {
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

    fn spooled(&self) -> Result<SharedContainer> {
        Ok(match &mut *lock(&self.spool)? {
            Some(spool) => spool.container.clone(),
            slot => slot.insert(self.begin_spool()?).container.clone(),
        })
    }
}

impl StandardOutput {
    pub fn new(out: Box<dyn Write + Send>, format: Arc<Format>, shape: &Shape, job: Flow) -> Self {
        let printer = Printer { format, out: Shared::new(out), printed: Mutex::default(), spool: Mutex::default() };
        Self {
            demand: Demand::visible(shape),
            job,
            ordered: shape.ordered,
            sorted: shape.sorted && job != Flow::Unbounded,
            is_checkpointed: false,
            prints: true,
            printer: Arc::new(printer),
            sealed: Mutex::default(),
        }
    }

    /// Sorted rows wait even in a job that is immediate, though only until they are staged.
    fn spools(&self) -> bool {
        self.sorted || !self.is_immediate()
    }

    fn sorts_chunks(&self) -> bool {
        self.ordered && self.spools()
    }

    fn show_sealed(&self) -> Result<()> {
        let printed = self.printer.printed()?;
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

impl Sink for StandardOutput {
    fn describe(&self) -> String {
        format!("write {} to {NAME}", self.printer.format.name())
    }

    fn demand(&self) -> Demand {
        let mut demand = self.demand.clone();
        if self.sorts_chunks() {
            demand.add(Hidden::Order.name(), Use::Carried);
        }
        demand
    }

    fn expect_checkpoints(&mut self) {
        self.is_checkpointed = true;
    }

    fn start(&mut self, attempt: &Attempt) -> Result<()> {
        self.printer.format.start(&attempt.job);
        (self.is_checkpointed, self.prints) = (attempt.is_checkpointed(), attempt.host.index == 0);
        Ok(())
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Writer>> {
        let (printer, spools) = (self.printer.clone(), self.spools());
        let container = Box::new(move |_| if spools { printer.spooled() } else { printer.printed() });
        let destination =
            Destination { container, shard_count: None, sorts_chunks: self.sorts_chunks(), shows_each_step: !spools };
        Ok(Box::new(FileWriter::new(self.printer.format.clone(), None, destination, worker)))
    }

    fn seal(&self) -> Result<()> {
        lock(&self.sealed)?.extend(lock(&self.printer.spool)?.take());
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
        lock(&*self.printer.printed()?)?.close()
    }

    fn needs_one_host(&self) -> bool {
        true
    }

    fn is_immediate(&self) -> bool {
        self.job != Flow::Batch || self.is_checkpointed
    }
}

/// Writes Parquet's footer, if no commit could.
impl Drop for StandardOutput {
    fn drop(&mut self) {
        if self.is_open_ended()
            && let Ok(Some(container)) = lock(&self.printer.printed).as_deref()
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

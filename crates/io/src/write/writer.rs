//! One worker's share of a file sink.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use penstock_model::Window;
use penstock_plan::{BATCH_ROWS, Hidden, Result, Worker, Writer};

use super::destination::{Address, Destination, SharedContainer, lock};
use super::format::{ChunkEncoder, Format};
use super::windows::{ByWindow, WindowSource};

pub(super) struct FileWriter {
    format: Arc<Format>,
    by_window: Option<ByWindow>,
    appender: Appender,
}

impl FileWriter {
    pub fn new(format: Arc<Format>, windows: Option<WindowSource>, destination: Destination, worker: Worker) -> Self {
        let appender =
            Appender { encoder: format.encoder(), held: BTreeMap::new(), destination, worker, order: None, chunks: 0 };
        Self { format, by_window: windows.map(ByWindow::new), appender }
    }

    fn write_windows(&mut self) -> Result<()> {
        let Some(by_window) = &mut self.by_window else { return Ok(()) };
        by_window.drain(|window, batches| {
            for batch in batches {
                self.appender.encode(&batch?, Some(window))?;
            }
            self.appender.append(Some(window))
        })
    }
}

impl Writer for FileWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let visible = self.format.visible(batch)?;
        if self.appender.destination.sorts_chunks {
            let first = Hidden::Order.of(batch)?.as_primitive::<UInt64Type>().value(0);
            // Other workers' rows may belong between this batch and the next. Row groups that small would be useless.
            return self.appender.write_at(&visible, first, self.format.is_streamable());
        }
        let Some(by_window) = &mut self.by_window else { return self.appender.write(&visible) };
        by_window.push(batch, visible)?;
        if by_window.is_full() { self.write_windows() } else { Ok(()) }
    }

    fn end_step(&mut self) -> Result<()> {
        if self.appender.destination.shows_each_step && self.format.is_streamable() {
            self.appender.append(None)
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.write_windows()?;
        self.appender.append(None)?;
        self.appender.held.clear();
        Ok(())
    }
}

/// Encodes rows into chunks, and appends each to its file.
struct Appender {
    encoder: Box<dyn ChunkEncoder>,
    /// The files that it has appended to since its last flush.
    held: BTreeMap<Address, SharedContainer>,
    destination: Destination,
    worker: Worker,
    /// The place in the input of the first row that the encoder holds, if the destination wants it.
    order: Option<u64>,
    chunks: usize,
}

impl Appender {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        // The first rows are cut small and dealt round the shards, so that a small output fills them all too.
        let empty_shards = self.destination.shard_count.unwrap_or(1).saturating_sub(self.held.len());
        let rows = batch.num_rows().div_ceil(empty_shards.max(1)).clamp(1, BATCH_ROWS);
        for start in (0..batch.num_rows()).step_by(rows) {
            self.encode(&batch.slice(start, rows.min(batch.num_rows() - start)), None)?;
            if empty_shards > 1 {
                self.append(None)?;
            }
        }
        Ok(())
    }

    /// Writes rows that have this place in the input.
    fn write_at(&mut self, batch: &RecordBatch, order: u64, ends_chunk: bool) -> Result<()> {
        self.order.get_or_insert(order);
        self.encoder.push(batch)?;
        if ends_chunk || self.encoder.is_full() { self.append(None) } else { Ok(()) }
    }

    fn encode(&mut self, batch: &RecordBatch, window: Option<Window>) -> Result<()> {
        self.encoder.push(batch)?;
        if self.encoder.is_full() { self.append(window) } else { Ok(()) }
    }

    /// Appends what has been encoded, if anything has.
    fn append(&mut self, window: Option<Window>) -> Result<()> {
        let Some(chunk) = self.encoder.take()? else { return Ok(()) };
        let slot =
            self.destination.shard_count.map_or(self.worker.index, |count| (self.worker.index + self.chunks) % count);
        self.chunks += 1;
        let address = Address { window, slot };
        let container = match self.held.entry(address) {
            Entry::Occupied(held) => held.into_mut(),
            Entry::Vacant(new) => new.insert((self.destination.container)(address)?),
        };
        lock(container)?.append(chunk, self.order.take().unwrap_or_default())
    }
}

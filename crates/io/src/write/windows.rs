//! Sorts a stream's rows by the window that their file's name holds.

use std::collections::BTreeMap;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use penstock_model::{Window, WindowFn};
use penstock_plan::{BATCH_ROWS, Demand, Hidden, Result, Shape, Use};

/// How much a worker gathers before it writes to each window's file, so that one write carries many rows.
const GATHERED_BYTES: usize = 16 << 20;
/// What is counted for each row and each batch, beside the arrays' own memory.
const ROW_BYTES: usize = size_of::<u32>();
const BATCH_BYTES: usize = 512;

/// Where a row's window comes from.
#[derive(Clone, Copy, Debug)]
pub(super) enum WindowSource {
    /// A grouping has put it in one.
    Columns,
    /// Its time does, since these windows neither overlap nor leave gaps.
    Time(WindowFn),
}

impl WindowSource {
    /// Only windows that all keys share name files: with sessions, nearly every row would have its own.
    pub fn of(shape: &Shape) -> Option<Self> {
        match shape.windowing.windows {
            WindowFn::Global | WindowFn::Sessions { .. } | WindowFn::Count { .. } | WindowFn::Custom { .. } => None,
            _ if shape.in_windows => Some(Self::Columns),
            function => (shape.timed && function.sliced().is_none()).then_some(Self::Time(function)),
        }
    }

    pub fn add_to(self, demand: &mut Demand) {
        let columns: &[Hidden] = match self {
            Self::Columns => &[Hidden::WindowStart, Hidden::WindowEnd],
            Self::Time(_) => &[Hidden::Time],
        };
        columns.iter().for_each(|column| demand.add(column.name(), Use::Carried));
    }

    fn windows(self, batch: &RecordBatch) -> Result<Vec<Window>> {
        Ok(match self {
            Self::Columns => {
                let bounds = Hidden::WindowStart.instants(batch)?.iter().zip(Hidden::WindowEnd.instants(batch)?);
                bounds.map(|(&start, &end)| Window { start, end }).collect()
            }
            Self::Time(function) => {
                let mut last = Window::default();
                let window_of = |&time| {
                    if !last.contains(time) {
                        last = function.slice_of(time);
                    }
                    last
                };
                Hidden::Time.instants(batch)?.iter().map(window_of).collect()
            }
        })
    }
}

/// Rows that wait to be written. One encoder then serves each window in turn, however many there are.
pub(super) struct ByWindow {
    source: WindowSource,
    batches: Vec<RecordBatch>,
    /// Each window's rows, counted along all the batches.
    windows: BTreeMap<Window, Vec<u32>>,
    rows: u32,
    bytes: usize,
}

impl ByWindow {
    pub fn new(source: WindowSource) -> Self {
        Self { source, batches: Vec::new(), windows: BTreeMap::new(), rows: 0, bytes: 0 }
    }

    /// Keeps `visible`, the columns of `batch` that are written.
    pub fn push(&mut self, batch: &RecordBatch, visible: RecordBatch) -> Result<()> {
        for run in self.source.windows(batch)?.chunk_by(|one, next| one == next) {
            let end = self.rows + run.len() as u32;
            self.windows.entry(run[0]).or_default().extend(self.rows..end);
            self.rows = end;
        }
        self.bytes += visible.get_array_memory_size() + visible.num_rows() * ROW_BYTES + BATCH_BYTES;
        self.batches.push(visible);
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= GATHERED_BYTES
    }

    /// Gives up its rows, window by window, each in the order that they came.
    pub fn drain(
        &mut self,
        mut write: impl FnMut(Window, &mut dyn Iterator<Item = Result<RecordBatch>>) -> Result<()>,
    ) -> Result<()> {
        let Self { batches, windows, .. } = std::mem::replace(self, Self::new(self.source));
        let Some(first) = batches.first() else { return Ok(()) };
        let all = concat_batches(first.schema_ref(), &batches)?;
        drop(batches);
        let take = |rows: &[u32]| match all.num_columns() {
            0 => Ok(all.slice(0, rows.len())),
            _ => Ok(take_record_batch(&all, &UInt32Array::from(rows.to_vec()))?),
        };
        windows.into_iter().try_for_each(|(window, rows)| write(window, &mut rows.chunks(BATCH_ROWS).map(take)))
    }
}

//! One worker's end of the timely dataflow: a channel from each stage to every worker, and what has come in.

use std::cell::{Ref, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use penstock_plan::{Error, Result};
use timely::communication::Allocator;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::DistributorPact;
use timely::dataflow::operators::core::input::Handle;
use timely::dataflow::operators::generic::Operator;
use timely::worker::{ProgressMode, Worker};

use crate::credit::Credit;
use crate::parcel::{Address, Contents, Courier, Parcel, Report, Rows};

/// What has arrived and is not yet used, by step.
#[derive(Default)]
struct Inbox {
    /// By step and the stage that they are for.
    rows: BTreeMap<(u64, usize), VecDeque<Rows>>,
    /// By step and the stage that they are from.
    reports: BTreeMap<(u64, usize), Vec<Report>>,
    /// For each stage, the first step of which something may yet arrive from it.
    frontiers: Vec<u64>,
    damage: Option<String>,
}

impl Inbox {
    fn deliver(&mut self, step: u64, from_stage: usize, contents: Contents) {
        match contents {
            Contents::Rows(rows) => self.rows.entry((step, rows.address.stage)).or_default().push_back(rows),
            Contents::Report(report) => self.reports.entry((step, from_stage)).or_default().push(report),
            Contents::Damaged(reason) => self.damage = Some(reason),
        }
    }
}

struct Outbox {
    handle: Handle<u64, CapacityContainerBuilder<Parcel>>,
    credit: Arc<Credit>,
}

pub struct Mail {
    worker: Worker,
    outboxes: Vec<Outbox>,
    inbox: Rc<RefCell<Inbox>>,
}

impl Mail {
    pub fn new(allocator: Allocator, stages: usize, first_step: u64) -> Self {
        // Stages run outside timely's scheduler, so their progress has to be told at once.
        let config = timely::WorkerConfig::default().progress_mode(ProgressMode::Eager);
        // With no timer, timely never parks.
        let mut worker = Worker::new(config, allocator, Some(Instant::now()));
        let inbox = Rc::new(RefCell::new(Inbox { frontiers: vec![0; stages], ..Inbox::default() }));
        let outboxes = worker.dataflow::<u64, _, _>(|scope| {
            let connect = |stage| {
                let (mut handle, inbox) = (Handle::new(), inbox.clone());
                handle.to_stream(scope).sink(DistributorPact(|_| Courier), "Stage", move |(input, frontier)| {
                    let mut inbox = inbox.borrow_mut();
                    input.for_each(|capability, parcel: &mut Parcel| {
                        if let Some((step, contents)) = capability.stamp().least().zip(parcel.contents.take()) {
                            inbox.deliver(*step, stage, contents);
                        }
                    });
                    inbox.frontiers[stage] = frontier.frontier().first().copied().unwrap_or(u64::MAX);
                });
                handle.advance_to(first_step);
                Outbox { handle, credit: Credit::new() }
            };
            (0..stages).map(connect).collect()
        });
        Self { worker, outboxes, inbox }
    }

    /// Sends rows as part of the step that `from_stage` is in.
    pub fn send(&mut self, from_stage: usize, worker: usize, address: Address, batch: RecordBatch) {
        let outbox = &mut self.outboxes[from_stage];
        let loan = Arc::new(outbox.credit.lend(batch.get_array_memory_size()));
        outbox.handle.send_batch(&mut Parcel::new(worker, Contents::Rows(Rows { address, batch, _loan: Some(loan) })));
    }

    /// Whether a stage must wait for what it has sent to be taken.
    pub fn is_backed_up(&self, stage: usize) -> bool {
        self.outboxes[stage].credit.is_spent()
    }

    /// Ends a stage's step, and tells every worker.
    pub fn close_step(&mut self, stage: usize, report: &Report) {
        let handle = &mut self.outboxes[stage].handle;
        for worker in 0..self.worker.peers() {
            handle.send_batch(&mut Parcel::new(worker, Contents::Report(report.clone())));
        }
        handle.advance_to(handle.time() + 1);
    }

    /// Moves parcels and progress. If there are none, waits up to `patience` for some, or to be unparked.
    pub fn exchange(&mut self, patience: Option<Duration>) -> Result<()> {
        self.worker.step_or_park(patience);
        self.inbox
            .borrow_mut()
            .damage
            .take()
            .map_or(Ok(()), |reason| Err(Error::internal(reason).within("rows were lost between workers")))
    }

    /// The next rows that have come for a stage in a step.
    pub fn take_rows(&mut self, step: u64, stage: usize) -> Option<Rows> {
        self.inbox.borrow_mut().rows.get_mut(&(step, stage))?.pop_front()
    }

    /// Whether all that the stages before `stage` send in `step` has arrived, from every worker.
    pub fn has_all_for(&self, step: u64, stage: usize) -> bool {
        self.inbox.borrow().frontiers[..stage].iter().all(|&frontier| frontier > step)
    }

    /// The reports that have come from a stage in a step.
    pub fn reports(&self, step: u64, stage: usize) -> Ref<'_, [Report]> {
        Ref::map(self.inbox.borrow(), |inbox| inbox.reports.get(&(step, stage)).map_or(&[][..], Vec::as_slice))
    }

    /// Drops what is kept of a step that every stage has finished.
    pub fn forget(&mut self, step: u64) {
        let mut inbox = self.inbox.borrow_mut();
        for stage in 0..self.outboxes.len() {
            inbox.rows.remove(&(step, stage));
            inbox.reports.remove(&(step, stage));
        }
    }

    /// Lets the other workers know that this one has no more to send, and waits until they say the same.
    pub fn close(mut self, is_abandoned: impl Fn() -> bool) {
        self.outboxes.clear();
        while self.worker.has_dataflows() && !is_abandoned() {
            self.worker.step_or_park(None);
        }
    }
}

//! One worker's end of the timely dataflow: a channel from each stage to every worker, and what has come in.
//!
//! Timely's channels have no bound, so back-pressure is ours: each stage of each worker may have only so many bytes
//! sent and not yet taken. Accounts are not shared, so a worker that runs ahead can't starve the step being waited for.

use std::cell::{Ref, RefCell};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use penstock_plan::{Error, Result};
use timely::communication::Allocator;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::DistributorPact;
use timely::dataflow::operators::core::input::Handle;
use timely::dataflow::operators::generic::Operator;
use timely::worker::{ProgressMode, Worker};

use crate::parcel::{Address, Contents, Courier, Cut, Loan, Parcel, Report};

/// The bytes that one stage of one worker may have outstanding: a share of the worker's memory, within limits.
fn credit_for(memory: usize) -> usize {
    (memory / 16).clamp(1 << 20, 16 << 20)
}

type Rows = (Address, Loan, RecordBatch);

/// What has arrived and is not yet used.
#[derive(Default)]
struct Inbox {
    /// By step and the stage that they are for.
    rows: BTreeMap<(u64, usize), VecDeque<Rows>>,
    /// By step and the stage that they are from.
    reports: BTreeMap<(u64, usize), Vec<Report>>,
    /// For each stage, the first step of which something may yet arrive from it.
    frontiers: Vec<u64>,
    /// For each stage here, the bytes that it has sent and not been repaid.
    outstanding: Vec<usize>,
    cut: Option<Cut>,
    damage: Option<String>,
}

impl Inbox {
    fn deliver(&mut self, step: u64, from_stage: usize, parcel: Parcel) {
        match parcel.contents {
            Some(Contents::Rows(address, loan)) => {
                self.rows
                    .entry((step, address.stage))
                    .or_default()
                    .extend(parcel.batch.map(|batch| (address, loan, batch)));
            }
            Some(Contents::Report(report)) => {
                self.cut = report.cut.or(self.cut);
                self.reports.entry((step, from_stage)).or_default().push(report);
            }
            Some(Contents::Repayment(loan)) => self.outstanding[loan.stage] -= loan.bytes,
            Some(Contents::Damaged(reason)) => self.damage = Some(reason),
            None => {}
        }
    }
}

pub struct Mail {
    worker: Worker,
    /// One for each stage, and a last one for repayments, which belong to no step.
    outboxes: Vec<Handle<u64, CapacityContainerBuilder<Parcel>>>,
    inbox: Rc<RefCell<Inbox>>,
    credit: usize,
    /// The bytes taken and not yet repaid, by the worker and stage that sent them.
    debts: HashMap<(usize, usize), usize>,
}

impl Mail {
    pub fn new(allocator: Allocator, stages: usize, first_step: u64, memory: usize) -> Self {
        // Stages run outside timely's scheduler, so their progress has to be told at once.
        let config = timely::WorkerConfig::default().progress_mode(ProgressMode::Eager);
        // With no timer, timely never parks.
        let mut worker = Worker::new(config, allocator, Some(Instant::now()));
        let inbox = Rc::new(RefCell::new(Inbox {
            frontiers: vec![0; stages + 1],
            outstanding: vec![0; stages],
            ..Inbox::default()
        }));
        let outboxes = worker.dataflow::<u64, _, _>(|scope| {
            let connect = |stage| {
                let (mut handle, inbox) = (Handle::new(), inbox.clone());
                handle.to_stream(scope).sink(DistributorPact(|_| Courier), "Stage", move |(input, frontier)| {
                    let mut inbox = inbox.borrow_mut();
                    input.for_each(|capability, parcel: &mut Parcel| {
                        if let Some(&step) = capability.stamp().least() {
                            inbox.deliver(step, stage, std::mem::take(parcel));
                        }
                    });
                    inbox.frontiers[stage] = frontier.frontier().first().copied().unwrap_or(u64::MAX);
                });
                handle.advance_to(first_step);
                handle
            };
            (0..=stages).map(connect).collect()
        });
        Self { worker, outboxes, inbox, credit: credit_for(memory), debts: HashMap::new() }
    }

    /// Sends rows as part of the step that `from_stage` is in.
    pub fn send(&mut self, from_stage: usize, worker: usize, address: Address, batch: RecordBatch) {
        let loan = Loan {
            worker: self.worker.index(),
            stage: from_stage,
            bytes: batch.get_array_memory_size(),
            credit: self.credit,
        };
        self.inbox.borrow_mut().outstanding[from_stage] += loan.bytes;
        self.outboxes[from_stage].send_batch(&mut Parcel::new(worker, Contents::Rows(address, loan), Some(batch)));
    }

    /// Whether a stage must wait for what it has sent to be taken.
    pub fn is_backed_up(&self, stage: usize) -> bool {
        self.inbox.borrow().outstanding[stage] > self.credit
    }

    /// Ends a stage's step, and tells every worker.
    pub fn close_step(&mut self, stage: usize, report: &Report) {
        let handle = &mut self.outboxes[stage];
        for worker in 0..self.worker.peers() {
            handle.send_batch(&mut Parcel::new(worker, Contents::Report(report.clone()), None));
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
    pub fn take_rows(&mut self, step: u64, stage: usize) -> Option<(Address, RecordBatch)> {
        let (address, loan, batch) = self.inbox.borrow_mut().rows.get_mut(&(step, stage))?.pop_front()?;
        let debt = self.debts.entry((loan.worker, loan.stage)).or_default();
        *debt += loan.bytes;
        // All that the workers together hold back is a fraction of the credit.
        if *debt > loan.credit / (4 * self.worker.peers()) {
            let repayment = Contents::Repayment(Loan { bytes: std::mem::take(debt), ..loan });
            self.outboxes.last_mut()?.send_batch(&mut Parcel::new(loan.worker, repayment, None));
        }
        Some((address, batch))
    }

    /// The cut that is coming, as far as this worker has heard.
    pub fn cut(&self) -> Option<Cut> {
        self.inbox.borrow().cut
    }

    pub fn set_cut(&mut self, cut: Option<Cut>) {
        self.inbox.borrow_mut().cut = cut;
    }

    /// Whether a step has to wait until after the coming cut.
    pub fn is_past_cut(&self, step: u64) -> bool {
        self.cut().is_some_and(|cut| step > cut.step)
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

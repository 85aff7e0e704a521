//! A plan being run: its threads, and the commits of its sinks.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use penstock_plan::{Collection, Error, ErrorKind, Flow, Plan, Result};
use timely::CommunicationConfig;
use timely::communication::initialize_from;

use crate::signals::Signals;
use crate::status::{Meters, Status};
use crate::worker::{self, Pause};

/// A batch goes down a chain of fused steps by nested calls, so a long chain needs a deep stack.
const STACK_BYTES: usize = 64 << 20;

/// How to run a job.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The number of threads.
    pub workers: usize,
    /// How often an unbounded job's output is committed.
    pub commit_interval: Duration,
}

/// One run of a plan. Other threads may watch and stop it.
pub struct Job {
    shared: Arc<Shared>,
    settings: Settings,
}

/// What all of a job's threads see.
pub struct Shared {
    pub plan: Plan,
    pub signals: Signals,
    pub meters: Meters,
}

impl Job {
    /// A job that is ready to run an optimised plan.
    pub fn new(plan: Plan, settings: Settings) -> Self {
        let meters = Meters::new(&plan, settings.workers);
        Self { shared: Arc::new(Shared { plan, meters, signals: Signals::default() }), settings }
    }

    /// Runs it until its input ends, it fails or it is stopped.
    pub fn run(&self) -> Result<()> {
        let (allocators, network) =
            CommunicationConfig::Process(self.settings.workers).try_build().map_err(Error::internal)?;
        let (sender, pauses) = mpsc::channel();
        let shared = self.shared.clone();
        let workers = initialize_from(allocators, network, move |allocator| {
            shared.signals.enrol();
            let run = || stacker::grow(STACK_BYTES, || worker::run(&shared, allocator, &sender));
            if let Err(error) =
                panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err(Error::internal("a worker crashed")))
            {
                shared.signals.fail(error);
            }
        });
        let outcome = match &workers {
            Ok(_) => self.commit_at_pauses(&pauses),
            Err(reason) => Err(Error::new(ErrorKind::Environment, format!("can't start the workers: {reason}"))
                .with_help("lower `--workers`")),
        };
        outcome.inspect_err(|error| self.shared.signals.fail(error.clone()))
    }

    fn commit_at_pauses(&self, pauses: &Receiver<Pause>) -> Result<()> {
        loop {
            let pause = self.await_pause(pauses)?;
            let staged = self
                .shared
                .plan
                .sinks()
                .map(|(step, sink)| sink.stage().map_err(|error| step.blame(error)))
                .collect::<Result<Vec<_>>>()?;
            self.shared.signals.check()?;
            self.shared.signals.release(pause.step);
            // Standard output can fail when its reader leaves, which is no reason to lose the files.
            let commits = self
                .shared
                .plan
                .sinks()
                .zip(staged)
                .map(|((step, sink), staged)| sink.commit(staged).map_err(|error| step.blame(error)));
            commits.fold(Ok(()), Result::and)?;
            if pause.is_last {
                return Ok(());
            }
        }
    }

    /// Waits until every worker has paused, and asks them to if the interval passes first.
    fn await_pause(&self, pauses: &Receiver<Pause>) -> Result<Pause> {
        let mut early = None;
        if self.shared.plan.flow() == Flow::Unbounded {
            match pauses.recv_timeout(self.settings.commit_interval) {
                Ok(pause) => early = Some(pause),
                Err(RecvTimeoutError::Timeout) => self.shared.signals.want_cut(),
                Err(RecvTimeoutError::Disconnected) => {}
            }
        }
        let last = early.into_iter().chain(pauses).nth(self.settings.workers - 1);
        self.shared.signals.check()?;
        last.ok_or_else(|| Error::internal("a worker left before the job's end"))
    }

    /// Makes an unbounded job stop reading, close its windows and commit. A bounded one ends with nothing committed.
    pub fn stop(&self) {
        match self.shared.plan.flow() {
            Flow::Unbounded => self.shared.signals.drain(),
            _ => self.shared.signals.fail(Error::new(ErrorKind::Interrupted, "the job was stopped before its end")),
        }
    }

    /// What it runs.
    pub fn plan(&self) -> &Plan {
        &self.shared.plan
    }

    /// Its figures so far.
    pub fn status(&self) -> Status {
        self.shared.meters.status(&self.shared.plan)
    }

    /// The rows that one output has given so far.
    pub fn rows_out(&self, collection: Collection) -> u64 {
        self.shared.meters.rows(collection)
    }
}

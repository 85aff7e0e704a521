//! A plan being run: how it starts or resumes, and its threads.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_plan::{Action, Attempt, Budget, Error, ErrorKind, Flow, Host, Plan, Result};
use serde::{Deserialize, Serialize};
use timely::communication::initialize_from;

use crate::checkpoint::{Checkpoints, Manifest, Phase};
use crate::committer::Committer;
use crate::coordinator::Coordinator;
use crate::peers::{self, Link, Network, Peers, Supervisor};
use crate::signals::Signals;
use crate::status::{Meters, Status};
use crate::{fault, worker};

/// A batch goes down a chain of fused steps by nested calls, so a long chain needs a deep stack.
const STACK_BYTES: usize = 64 << 20;

/// State is counted without the slack of its tables, and batches in flight need room too.
const MEMORY_PER_STATE_BYTE: usize = 2;

/// What a process takes before it has any rows, most of it pages of the executable.
const PROCESS_BYTES: usize = 44 << 20;

/// How to run a job.
#[derive(Clone)]
pub struct Settings {
    /// The number of threads on each host.
    pub workers: usize,
    /// The bytes that the job may use on each host.
    pub memory: usize,
    /// How often a checkpoint is taken, and an unbounded job's output is committed.
    pub interval: Duration,
    /// Where the job keeps its state, if it does.
    pub checkpoints: Option<Checkpoints>,
}

/// How a run that did not fail came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// Its input ended.
    Finished,
    /// An earlier run had finished the job.
    AlreadyFinished,
    /// It stopped reading, closed all windows and committed.
    Drained,
    /// It stopped at a checkpoint, from which it can be resumed.
    Stopped,
}

/// One run of a plan on one host. Other threads may watch and stop it.
pub struct Job {
    shared: Arc<Shared>,
    /// Taken by the run.
    parts: Mutex<Option<(Coordinator, Network)>>,
}

/// What all of a job's threads see.
pub struct Shared {
    pub plan: Plan,
    pub host: Host,
    pub memory: usize,
    pub checkpoints: Option<Checkpoints>,
    /// What the run starts from.
    pub start: Manifest,
    pub signals: Signals,
    pub meters: Meters,
}

impl Job {
    /// Makes an optimised plan ready to run. With checkpoints, that takes the job over from any run before.
    pub fn new(mut plan: Plan, settings: Settings, peers: Peers) -> Result<Self> {
        let Settings { workers, memory, interval, checkpoints } = settings;
        let host = Host { index: peers.index, count: peers.data.len(), workers };
        let mut links: Vec<Link> = peers.control.into_iter().map(Link::new).collect();
        let (committer, start) = match (links.first_mut().filter(|_| host.index > 0), &checkpoints) {
            (Some(first), _) => (None, first.receive()?),
            (None, checkpoints) => {
                peers.supervisor.iter().try_for_each(|supervisor| (supervisor.ask)(false))?;
                let (ledger, manifest) =
                    checkpoints.as_ref().map(|checkpoints| checkpoints.claim(&plan)).transpose()?.unzip();
                let manifest = manifest.unwrap_or_else(|| match &peers.supervisor {
                    Some(Supervisor { job, attempt, .. }) => {
                        Manifest { job: job.clone(), epoch: *attempt, ..Manifest::default() }
                    }
                    None => Manifest::blank(),
                });
                fault::reach("claimed");
                links.iter_mut().try_for_each(|link| link.send(&manifest))?;
                (Some(Committer { ledger, manifest: manifest.clone() }), manifest)
            }
        };
        start_steps(&mut plan, host, &start, checkpoints.as_ref(), memory)?;
        let coordinator = Coordinator { committer, links, supervisor: peers.supervisor, interval };
        let parts = (coordinator, peers::connect(host.index, peers.data, workers)?);
        let meters = Meters::new(&plan, workers);
        let shared = Shared { plan, host, memory, checkpoints, start, meters, signals: Signals::default() };
        Ok(Self { shared: Arc::new(shared), parts: Mutex::new(Some(parts)) })
    }

    /// Runs it until its input ends, it fails or it is stopped. On a cluster, the process must end afterwards.
    pub fn run(&self) -> Result<Outcome> {
        let parts = self.parts.lock().take();
        let (mut coordinator, (allocators, network)) = parts.ok_or_else(|| Error::internal("a job was run twice"))?;
        let (sender, pauses) = mpsc::channel();
        let recovered = coordinator.committer.iter_mut().try_for_each(|committer| committer.recover(&self.shared.plan));
        let is_done = self.shared.start.phase == Phase::Finished;
        let shared = self.shared.clone();
        let may_work = recovered.is_ok() && !is_done;
        let workers = initialize_from(allocators, Box::new(()), move |allocator| {
            shared.signals.enrol();
            let run = || {
                stacker::grow(STACK_BYTES, || if may_work { worker::run(&shared, allocator, &sender) } else { Ok(()) })
            };
            if let Err(error) =
                panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err(Error::internal("a worker crashed")))
            {
                shared.signals.fail(error);
            }
        });
        let outcome = recovered.and_then(|()| match &workers {
            Ok(_) if is_done => {
                coordinator.committer.iter_mut().try_for_each(Committer::record).map(|()| Outcome::AlreadyFinished)
            }
            Ok(_) => coordinator.run(&self.shared, &pauses),
            Err(reason) => {
                Err(Error::environment(format!("can't start the workers: {reason}")).with_help("lower `--workers`"))
            }
        });
        if let Err(error) = &outcome {
            self.shared.signals.fail(error.clone());
        }
        if self.shared.host.count > 1 {
            // Its threads would wait to take leave of hosts that may be gone, or not know of a failure.
            self.abandon();
            std::mem::forget(network);
        }
        drop(workers);
        outcome.map_err(|error| coordinator.explain(error))
    }

    /// Stops it in the way that loses nothing: at a checkpoint if it can resume from one, by draining if it is
    /// unbounded, and otherwise with nothing committed. On a cluster, tell every host.
    pub fn stop(&self) {
        let Shared { plan, checkpoints, signals, .. } = &*self.shared;
        match plan.flow() {
            _ if checkpoints.is_some() && plan.sources().all(|source| source.can_reread()) => signals.want_stop(),
            Flow::Unbounded => signals.drain(),
            _ => self.abandon(),
        }
    }

    /// Ends it at once, with nothing more committed.
    pub fn abandon(&self) {
        self.shared.signals.fail(Error::new(ErrorKind::Interrupted, "the job was stopped before its end"));
    }

    /// Makes an unbounded job stop reading, close its windows and commit. On a cluster, tell every host.
    pub fn drain(&self) {
        if self.shared.plan.flow() == Flow::Unbounded {
            self.shared.signals.drain();
        }
    }

    /// Whether it goes on from a checkpoint.
    pub fn is_resumed(&self) -> bool {
        self.shared.start.step > 0
    }

    /// What it runs.
    pub fn plan(&self) -> &Plan {
        &self.shared.plan
    }

    /// This host's figures so far.
    pub fn status(&self) -> Status {
        self.shared.meters.status(&self.shared.plan)
    }
}

fn start_steps(
    plan: &mut Plan,
    host: Host,
    start: &Manifest,
    checkpoints: Option<&Checkpoints>,
    memory: usize,
) -> Result<()> {
    let stateful = plan.steps().iter().filter(|step| step.state_signature().is_some()).count();
    let budget = Budget {
        bytes: memory.saturating_sub(PROCESS_BYTES).max(memory / 4)
            / (MEMORY_PER_STATE_BYTE * host.workers * stateful.max(1)),
        scratch: std::env::temp_dir(),
        is_clustered: host.count > 1,
    };
    for index in 0..plan.steps().len() {
        let attempt = Attempt {
            job: start.job.clone(),
            step: plan.steps()[index].name.clone(),
            epoch: start.epoch,
            host,
            checkpoints: checkpoints.map(|checkpoints| checkpoints.location.clone()),
            is_resumed: start.step > 0,
            is_sample: false,
        };
        let positions = start.positions.get(&attempt.step).map_or(&[][..], Vec::as_slice);
        let started = match plan.action_mut(index) {
            Action::Source(source) => source.start(&attempt, positions),
            Action::Sink(sink) => sink.start(&attempt),
            Action::Transform(transform) => {
                transform.set_budget(budget.clone());
                Ok(())
            }
        };
        started.map_err(|error| plan.steps()[index].blame(error))?;
    }
    Ok(())
}

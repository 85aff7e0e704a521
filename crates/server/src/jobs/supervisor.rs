//! Makes the processes follow the database: starts the jobs that there is room for, and tells the others what to do.
//!
//! Only a job's [`Attempt`] changes its record, before it leaves the roster. So what is read under the roster's lock
//! is never older than the roster, and nothing here waits for the database's writer.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_model::Micros;
use penstock_plan::log::say;
use tokio::sync::Notify;

use super::attempt::{Attempt, Ending};
use super::autoscaling::Load;
use super::lending::Lending;
use super::logs::{self, Level};
use super::pool::{Heartbeat, Machine, Need, Placement, Pool};
use super::process::Event;
use super::tuning::Tuning;
use super::{Job, JobSettings, State, recorder};
use crate::clock::SECOND;
use crate::{Error, Result, Service};

const TICK: Duration = Duration::from_millis(250);
const IDLE_TICK: Duration = Duration::from_secs(2);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// What a job's process is told. A later one in this list overrules an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    Drain,
    /// Stop at a checkpoint, to be resumed or replaced.
    Stop,
    /// The same, and soon: it is cancelled, or the service is ending.
    Quit,
}

/// The service's machines, and the jobs on them.
pub struct Supervisor {
    roster: Mutex<Roster>,
    wake: Notify,
    pub(super) lending: Lending,
    /// What [`exposure`](super::trust::exposure) has found.
    pub(super) exposure: OnceLock<Option<String>>,
}

struct Roster {
    pool: Pool,
    /// By the job's number.
    runs: HashMap<i64, Run>,
    is_closing: bool,
}

/// An active job, over all its attempts.
struct Run {
    tuning: Tuning,
    /// The machines that it wants.
    machines: usize,
    attended: Option<Attended>,
    /// The attempts that have failed in a row.
    failures: u32,
    not_before: Instant,
    /// Since its last change of size.
    load: Load,
    /// The time that a stream's results were last known to be complete up to.
    fresh_as_of: Option<Micros>,
}

struct Attended {
    events: Sender<Event>,
    /// `None` if the attempt is only to record that the job is cancelled.
    placement: Option<Placement>,
    order: Option<Order>,
}

/// What one look at the roster leaves to be written.
#[derive(Default)]
struct Chores {
    notes: Vec<(i64, String)>,
    /// The streams that have no process, with the time that they are fresh as of.
    stalled: Vec<(i64, Micros)>,
    /// The workers that the admin's command should keep for each job, by its id.
    lent: HashMap<String, usize>,
}

impl Supervisor {
    pub(crate) fn new(settings: &JobSettings) -> Self {
        let roster = Roster { pool: Pool::new(settings.slots), runs: HashMap::new(), is_closing: false };
        Self { roster: Mutex::new(roster), wake: Notify::new(), lending: Lending::default(), exposure: OnceLock::new() }
    }

    /// This machine, and then each worker in the pool.
    pub fn machines(&self) -> Vec<Machine> {
        self.roster.lock().pool.machines()
    }

    /// The workers that a job is on, if it has a process.
    pub(super) fn placement(&self, job: i64) -> Option<Placement> {
        self.roster.lock().runs.get(&job)?.attended.as_ref()?.placement.clone()
    }

    /// Takes a worker's heartbeat, and gives the number of jobs on it.
    pub(super) fn hear(&self, worker: Heartbeat) -> usize {
        let mut roster = self.roster.lock();
        let jobs = roster.pool.jobs_on(&worker.address);
        if roster.pool.hear(worker) {
            self.wake.notify_one();
        }
        jobs
    }

    /// Gives a job new bounds.
    pub(super) fn retune(&self, job: i64, tuning: Tuning) {
        if let Some(run) = self.roster.lock().runs.get_mut(&job) {
            (run.machines, run.tuning) = (tuning.bounded(tuning.policy.as_ref().map(|_| run.machines)), tuning);
        }
    }

    /// Takes what an attempt has seen of its job since it last said.
    pub(super) fn observe(&self, job: i64, load: Load, fresh_as_of: Option<Micros>) {
        if let Some(run) = self.roster.lock().runs.get_mut(&job) {
            run.load.add(load);
            run.fresh_as_of = fresh_as_of.or(run.fresh_as_of);
        }
    }

    /// Takes an attempt off the roster, once its end is in the database.
    pub(super) fn release(&self, job: i64, ending: Ending) {
        let Roster { pool, runs, .. } = &mut *self.roster.lock();
        if let Some(run) = runs.get_mut(&job) {
            let placement = run.attended.take().and_then(|attended| attended.placement);
            placement.iter().for_each(|placement| pool.count(placement, -1));
            pool.forget(placement.as_deref().filter(|_| ending.has_lost_workers).unwrap_or_default());
            (run.failures, run.load) = (ending.failures, Load::default());
            run.not_before = Instant::now() + backoff(ending.failures);
        }
        self.wake.notify_one();
    }

    /// Stops every job at a checkpoint, from which it resumes at the service's next start.
    pub(crate) async fn shut_down(&self) {
        self.roster.lock().is_closing = true;
        self.wake.notify_one();
        while self.roster.lock().runs.values().any(|run| run.attended.is_some()) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

/// How long a job waits after so many failures in a row.
pub(super) fn backoff(failures: u32) -> Duration {
    failures
        .checked_sub(1)
        .map_or(Duration::ZERO, |doublings| (FIRST_BACKOFF * (1 << doublings.min(16))).min(LONGEST_BACKOFF))
}

/// Runs for as long as the service does.
pub(super) async fn supervise(service: Arc<Service>) {
    let (mut changes, mut last_noted) = (service.database.changes(), Instant::now());
    loop {
        let is_due = last_noted.elapsed() >= Duration::from_secs(1);
        if is_due {
            last_noted = Instant::now();
        }
        if let Err(error) = service.blocking(move |service| reconcile(service)?.carry_out(service, is_due)).await {
            say(format_args!("Can't attend to the jobs: {error}"));
        }
        let tick = if service.supervisor.roster.lock().runs.is_empty() { IDLE_TICK } else { TICK };
        tokio::select! {
            _ = changes.changed() => {}
            () = service.supervisor.wake.notified() => {}
            () = tokio::time::sleep(tick) => {}
        }
    }
}

fn reconcile(service: &Arc<Service>) -> Result<Chores> {
    let (roster, mut chores) = (&mut *service.supervisor.roster.lock(), Chores::default());
    let mut jobs = service.database.read(Job::active)?;
    roster.enrol(service, &jobs)?;
    roster.pool.forget(&[]);
    let (holds, mut reserved) = (Holds::of(&jobs, &roster.runs), Vec::new());
    // Those that have had their turn keep it.
    jobs.sort_by_key(|job| job.state == State::Queued && job.replaces.is_none());
    for job in &jobs {
        let Some(run) = roster.runs.get_mut(&job.number) else { continue };
        chores.notes.extend(run.rescale(job).map(|note| (job.number, note)));
        let is_lent = service.config.jobs.scale_command.is_some() && run.tuning.policy.is_some();
        chores.lent.extend(is_lent.then(|| (job.id.clone(), run.machines)));
        let need = Need { job: &job.id, machines: if is_lent { 1 } else { run.machines }, current: None };
        if let Some(attended) = &mut run.attended {
            let need = Need { current: attended.placement.as_ref(), ..need };
            attended.tell(if roster.is_closing { Some(Order::Quit) } else { holds.order(job, &need, &roster.pool) });
            continue;
        }
        chores.stalled.extend(run.fresh_as_of.map(|time| (job.number, time)));
        // A drain is brief, and must not wait behind streams that never end.
        let may_overflow = job.state == State::Draining && job.is_streaming && service.config.jobs.slots > 0;
        let placement = match job.state {
            _ if roster.is_closing => continue,
            State::Cancelling => None,
            _ if holds.keep_waiting(job) => continue,
            _ => match roster.pool.place(&need).or(may_overflow.then(Vec::new)) {
                Some(placement) if Instant::now() >= run.not_before => Some(placement),
                // While it waits to be retried, no job from the queue may take its place.
                room => {
                    reserved.extend(room.inspect(|placement| roster.pool.count(placement, 1)));
                    continue;
                }
            },
        };
        if let Err(error) = run.start(service, job, placement, &mut roster.pool) {
            say(format_args!("Can't start the job {}: {error}", job.id));
        }
    }
    reserved.iter().for_each(|placement| roster.pool.count(placement, -1));
    Ok(chores)
}

/// What active jobs mean for one another. A job and its update share their checkpoints, so each waits until the other
/// has no process.
struct Holds {
    /// The ids of the jobs that an update waits for.
    replaced: HashSet<String>,
    /// Those of the jobs whose checkpoints some process has.
    busy: HashSet<String>,
    behind: HashSet<i64>,
}

impl Holds {
    fn of(jobs: &[Job], runs: &HashMap<i64, Run>) -> Self {
        let staying = jobs.iter().filter(|job| job.state != State::Cancelling);
        let attended = jobs.iter().filter(|job| runs.get(&job.number).is_some_and(|run| run.attended.is_some()));
        Self {
            replaced: staying.filter_map(|job| job.replaces.clone()).collect(),
            busy: attended.flat_map(|job| [Some(job.id.clone()), job.replaces.clone()]).flatten().collect(),
            behind: behind_an_earlier_run(jobs),
        }
    }

    /// Whether a job with no process must not have one yet.
    fn keep_waiting(&self, job: &Job) -> bool {
        let is_busy = [&job.id].into_iter().chain(&job.replaces).any(|id| self.busy.contains(id));
        is_busy || self.replaced.contains(&job.id) || self.behind.contains(&job.number)
    }

    /// What a job's process should be told.
    fn order(&self, job: &Job, need: &Need<'_>, pool: &Pool) -> Option<Order> {
        match job.state {
            State::Cancelling => Some(Order::Quit),
            _ if self.replaced.contains(&job.id) => Some(Order::Stop),
            State::Draining => Some(Order::Drain),
            State::Running if pool.should_move(need) => Some(Order::Stop),
            _ => None,
        }
    }
}

/// A data pipeline's jobs run one at a time, in the order of launch.
fn behind_an_earlier_run(oldest_first: &[Job]) -> HashSet<i64> {
    let mut taken = HashSet::new();
    let later = oldest_first.iter().filter(|job| job.pipeline.as_ref().is_some_and(|pipeline| !taken.insert(pipeline)));
    later.filter(|job| job.state == State::Queued && job.replaces.is_none()).map(|job| job.number).collect()
}

impl Roster {
    /// Has a run for each of these jobs, and for no other but one whose attempt has yet to leave.
    fn enrol(&mut self, service: &Service, jobs: &[Job]) -> Result<()> {
        let active: HashSet<i64> = jobs.iter().map(|job| job.number).collect();
        self.runs.retain(|number, run| active.contains(number) || run.attended.is_some());
        for job in jobs {
            if self.runs.contains_key(&job.number) {
                continue;
            }
            let (environment, lent) =
                service.database.read(|database| Ok((job.environment(database)?, Lending::count(database, job)?)))?;
            // It was checked at its launch, and the attempt reports what no longer passes.
            let tuning = Tuning::of(&environment).unwrap_or_default();
            let run = Run {
                machines: tuning.bounded(lent),
                tuning,
                attended: None,
                failures: 0,
                not_before: Instant::now(),
                load: Load::default(),
                fresh_as_of: job.freshness.map(|seconds| service.clock.now() - (seconds * SECOND as f64) as Micros),
            };
            self.runs.insert(job.number, run);
        }
        Ok(())
    }
}

impl Run {
    fn start(
        &mut self,
        service: &Arc<Service>,
        job: &Job,
        placement: Option<Placement>,
        pool: &mut Pool,
    ) -> Result<()> {
        let ((sender, events), workers) = (mpsc::channel(), placement.clone().unwrap_or_default());
        let attempt = Attempt {
            service: service.clone(),
            job: job.clone(),
            threads: self.tuning.threads.map_or_else(|| pool.threads(&workers), usize::from),
            service_url: pool.service_url(&workers).unwrap_or_else(|| service.local_url()),
            workers,
            failures: self.failures,
            fresh_as_of: self.fresh_as_of,
            sender: sender.clone(),
        };
        std::thread::Builder::new()
            .spawn(move || attempt.run(&events))
            .map_err(|error| Error::io("start a thread", &error))?;
        placement.iter().for_each(|placement| pool.count(placement, 1));
        self.attended = Some(Attended { events: sender, placement, order: None });
        Ok(())
    }

    /// Applies its policy at the end of each cooldown, and says so if that changes anything.
    fn rescale(&mut self, job: &Job) -> Option<String> {
        let policy = self.tuning.policy.as_ref().filter(|policy| self.load.seconds >= policy.cooldown.as_secs_f64())?;
        let (load, had) = (std::mem::take(&mut self.load), self.attended.as_ref()?.placement.as_ref()?.len().max(1));
        let wanted = self.tuning.bounded(Some(policy.recommend(had, load)));
        // It goes on wanting what it has not been given yet.
        let is_change =
            job.state == State::Running && wanted != self.machines && (wanted <= had || wanted > self.machines);
        is_change.then(|| {
            self.machines = wanted;
            let backlog = load.backlog_seconds.map(|sum| format!(", with a backlog of {:.0} rows", sum / load.seconds));
            let busy = 100.0 * load.busy_seconds / load.seconds;
            format!(
                "Autoscaling from {had} to {wanted} workers: its threads were {busy:.0}% busy{}.",
                backlog.unwrap_or_default()
            )
        })
    }
}

impl Attended {
    fn tell(&mut self, order: Option<Order>) {
        if let Some(order) = order.filter(|_| order > self.order) {
            self.order = Some(order);
            // An attempt that no longer listens is ending anyway.
            let _ = self.events.send(Event::Order(order));
        }
    }
}

impl Chores {
    /// Stalled streams are noted only when that `is_due`.
    fn carry_out(mut self, service: &Arc<Service>, is_due: bool) -> Result<()> {
        self.stalled.retain(|_| is_due);
        if !self.notes.is_empty() || !self.stalled.is_empty() {
            let now = service.clock.now();
            service.database.note(|transaction| {
                self.stalled
                    .iter()
                    .try_for_each(|(job, time)| recorder::note_stalled(transaction, *job, now, *time))?;
                self.notes.iter().try_for_each(|(job, note)| {
                    logs::append(transaction, *job, now, [(Level::Basic, None, note.as_str())])
                })
            })?;
        }
        Lending::settle(service, self.lent)
    }
}

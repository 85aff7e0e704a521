//! One process's life at work on a job, and what its end means for the job.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use penstock_model::Micros;
use penstock_plan::ErrorKind;
use penstock_plan::log::say;
use penstock_runtime::Outcome;

use super::logs::Level;
use super::pool::Placement;
use super::process::{Event, Process, Topics};
use super::protocol::{CHECKPOINTS, Diagnostic, Report, Task, Work};
use super::recorder::Recorder;
use super::spec::Stored;
use super::supervisor::{Order, backoff};
use super::tuning::Tuning;
use super::{Job, State, inspect, upkeep};
use crate::database::{Queries, Transaction};
use crate::{Result, Service};

/// How many attempts in a row may fail before the job does.
const BATCH_ATTEMPTS: u32 = 4;
const STREAM_ATTEMPTS: u32 = 20;
/// A stream that ran for this long was well, so its failure is the first in a row.
const HEALTHY: Duration = Duration::from_secs(120);
/// How long a process has to stop at a checkpoint, and to quit, before it is killed.
const STOP_GRACE: Duration = Duration::from_secs(300);
const QUIT_GRACE: Duration = Duration::from_secs(20);
const TICK: Duration = Duration::from_millis(250);

/// A turn on the machines, which a thread of its own attends.
pub struct Attempt {
    pub service: Arc<Service>,
    pub job: Job,
    pub workers: Placement,
    /// On each machine.
    pub threads: usize,
    /// Where its machines reach the service.
    pub service_url: String,
    /// Of the attempts before it.
    pub failures: u32,
    pub fresh_as_of: Option<Micros>,
    /// The other end of its events.
    pub sender: Sender<Event>,
}

/// What the supervisor needs to know of an attempt that is over.
#[derive(Clone, Copy, Default)]
pub struct Ending {
    /// The attempts that have now failed in a row.
    pub failures: u32,
    pub has_lost_workers: bool,
}

/// What has been heard from the process, and said to it.
#[derive(Default)]
struct Story {
    is_listening: bool,
    running_since: Option<Instant>,
    ordered: Option<Order>,
    signalled: Option<libc::c_int>,
    deadline: Option<Instant>,
    outcome: Option<Outcome>,
    fault: Option<Diagnostic>,
}

impl Attempt {
    pub fn run(mut self, events: &Receiver<Event>) {
        let failed = Ending { failures: self.failures + 1, has_lost_workers: false };
        // Whatever happens, the job must get its place back, to be tried again.
        let ending = catch_unwind(AssertUnwindSafe(|| self.attend(events))).unwrap_or(Ok(failed));
        let ending = ending.inspect_err(|error| say(format_args!("Can't attend to the job {}: {error}", self.job.id)));
        self.service.supervisor.release(self.job.number, ending.unwrap_or(failed));
    }

    fn attend(&mut self, events: &Receiver<Event>) -> Result<Ending> {
        let service = self.service.clone();
        let stored = service.database.write(|transaction| self.begin(transaction))?;
        let tuning = Tuning::of(&stored.spec.environment).unwrap_or_default();
        let (work, mut ending) = (Work::new(&service, &tuning, &stored), Ending::default());
        if !self.job.state.is_terminal() {
            let mut recorder = service.database.read(|database| Recorder::new(database, self, &work.secrets))?;
            let (mut story, grace) =
                (Story::default(), tuning.policy.and_then(|policy| policy.grace).unwrap_or(STOP_GRACE));
            match self.spawn(work.clone(), &mut recorder) {
                Ok(process) => self.follow(process, events, grace, &mut story, &mut recorder)?,
                Err(error) => story.fault = Some(mishap(error.message)),
            }
            ending = service.database.write(|transaction| self.conclude(transaction, &story, &mut recorder))?;
        }
        self.clear_up(work, &stored.folder)?;
        Ok(ending)
    }

    /// Reads the job again, since a cancel may have come meanwhile.
    fn reread(&mut self, transaction: &Transaction<'_>) -> Result<()> {
        self.job = Job::find(transaction, &self.job.project, &self.job.id)?;
        Ok(())
    }

    fn begin(&mut self, transaction: &Transaction<'_>) -> Result<Stored> {
        self.reread(transaction)?;
        match self.job.state {
            State::Queued => self.job.enter(State::Pending, &self.service, transaction)?,
            State::Cancelling => self.job.enter(State::Cancelled, &self.service, transaction)?,
            _ => {}
        }
        if !self.job.state.is_terminal() {
            let threads = (self.threads * self.workers.len().max(1)) as i64;
            transaction.run(
                "UPDATE jobs SET attempts = attempts + 1, threads = ? WHERE number = ?",
                (threads, self.job.number),
            )?;
        }
        Stored::of(transaction, &self.job)
    }

    fn spawn(&self, mut work: Work, recorder: &mut Recorder) -> Result<Process> {
        let Job { id, project, state, is_streaming, attempts, .. } = &self.job;
        work.drains = *state == State::Draining && *is_streaming && recorder.has_run;
        work.cluster.clone_from(&self.workers);
        work.cluster_secret = self.service.config.jobs.cluster_secret.clone().filter(|_| !self.workers.is_empty());
        let place = if self.workers.is_empty() { "the service's machine".into() } else { self.workers.join(", ") };
        recorder.log(Level::Basic, &format!("Attempt {} starts on {place}.", attempts + 1));
        let topics = Topics { url: self.service_url.clone(), holder: id, project };
        Process::spawn(&self.service, Task::Run(work), Some(topics), self.sender.clone())
    }

    /// Attends the process until it has ended.
    fn follow(
        &mut self,
        mut process: Process,
        events: &Receiver<Event>,
        grace: Duration,
        story: &mut Story,
        recorder: &mut Recorder,
    ) -> Result<()> {
        loop {
            match events.recv_timeout(TICK) {
                Ok(Event::Closed) => break,
                Ok(Event::Report(report)) => self.hear(report, story, recorder)?,
                Ok(Event::Order(order)) => story.take_order(order, grace),
                Err(_) => {}
            }
            story.pass_on(&process);
            if recorder.is_due() {
                recorder.take_lines(process.take_printed());
                // Figures that can't be stored are no reason to stop the job.
                match self.service.database.note(|transaction| recorder.store(transaction, self.service.clock.now())) {
                    Ok(load) => self.service.supervisor.observe(self.job.number, load, recorder.fresh_as_of),
                    Err(error) => say(format_args!("Can't store the figures of the job {}: {error}", self.job.id)),
                }
            }
        }
        let status = process.end();
        recorder.take_lines(process.take_printed());
        if !status.success() && story.outcome.is_none() {
            story.fault.get_or_insert_with(|| mishap(format!("the job's process ended with {status}")));
        }
        Ok(())
    }

    fn hear(&mut self, report: Report, story: &mut Story, recorder: &mut Recorder) -> Result<()> {
        let is_running = matches!(report, Report::Waiting | Report::Status(_));
        match report {
            Report::Listening => story.is_listening = true,
            Report::Waiting => recorder.wait(),
            Report::Planned(outline) => recorder.plan(outline),
            Report::Status(status) => recorder.measure(*status),
            Report::Concluded(outcome) => story.outcome = Some(outcome),
            Report::Failed(fault) => story.fault = Some(fault),
            Report::Described(_) => {}
        }
        if is_running && story.running_since.is_none() {
            story.running_since = Some(Instant::now());
            self.service.clone().database.write(|transaction| self.take_over(transaction, recorder))?;
        }
        Ok(())
    }

    /// The process has the job's checkpoints, so the job that it is an update of is no more.
    fn take_over(&mut self, transaction: &Transaction<'_>, recorder: &mut Recorder) -> Result<()> {
        recorder.store(transaction, self.service.clock.now())?;
        self.reread(transaction)?;
        for mut old in Job::select(transaction, "WHERE id = ? AND end_time IS NULL", [&self.job.replaces])? {
            old.replaced_by = Some(self.job.id.clone());
            old.enter(State::Updated, &self.service, transaction)?;
        }
        if self.job.state == State::Pending {
            self.job.enter(State::Running, &self.service, transaction)
        } else {
            Ok(())
        }
    }

    fn conclude(&mut self, transaction: &Transaction<'_>, story: &Story, recorder: &mut Recorder) -> Result<Ending> {
        self.reread(transaction)?;
        let was_healthy = self.job.is_streaming && story.running_since.is_some_and(|since| since.elapsed() > HEALTHY);
        let failures = if was_healthy { 1 } else { self.failures + 1 };
        let (state, fault) = story.verdict(&self.job, recorder.has_run, failures);
        self.job.error = fault.map(|fault| recorder.log_fault(fault)).filter(|_| state.is_some());
        if fault.is_some() && state.is_none() {
            recorder.log(Level::Warning, &format!("Trying again from the last checkpoint in {:?}.", backoff(failures)));
        }
        recorder.finish(state);
        recorder.store(transaction, self.service.clock.now())?;
        if let Some(state) = state {
            self.job = Job { error: self.job.error.take(), ..Job::find(transaction, &self.job.project, &self.job.id)? };
            self.job.enter(state, &self.service, transaction)?;
        }
        Ok(fault.map_or_else(Ending::default, |fault| Ending {
            failures,
            has_lost_workers: fault.kind == ErrorKind::PeerLost,
        }))
    }

    /// Removes the checkpoints of a batch that has ended, and the output that it did not finish. A stream keeps its
    /// last checkpoint, from which another job may go on.
    fn clear_up(&self, work: Work, folder: &str) -> Result<()> {
        let (job, path) = (&self.job, work.folder.clone());
        if !job.state.is_terminal()
            || job.is_streaming
            || self.service.database.read(|database| Stored::is_shared(database, folder, job.number))?
        {
            return Ok(());
        }
        if job.state != State::Done && path.join(CHECKPOINTS).exists() {
            inspect::consult(&self.service, Task::Discard(work), Some(&job.project))?;
        }
        upkeep::remove_checkpoints(&path);
        Ok(())
    }
}

impl Story {
    fn take_order(&mut self, order: Order, grace: Duration) {
        self.ordered = Some(order);
        let patience = [(Order::Stop, grace), (Order::Quit, QUIT_GRACE)].into_iter().find(|(kind, _)| *kind == order);
        self.deadline = self.deadline.into_iter().chain(patience.map(|(_, patience)| Instant::now() + patience)).min();
    }

    /// Sends each signal once: a second SIGTERM would end the process with no checkpoint.
    fn pass_on(&mut self, process: &Process) {
        let signal = match self.ordered {
            _ if self.deadline.is_some_and(|deadline| Instant::now() > deadline) => libc::SIGKILL,
            Some(Order::Drain) if self.is_listening => libc::SIGUSR1,
            Some(Order::Stop | Order::Quit) if self.is_listening => libc::SIGTERM,
            _ => return,
        };
        if self.signalled.replace(signal) != Some(signal) {
            process.signal(signal);
        }
    }

    /// The state that the job ends in, unless it is to be started again; and the fault that counts against it.
    fn verdict(&self, job: &Job, has_run: bool, failures: u32) -> (Option<State>, Option<&Diagnostic>) {
        let is_draining = job.state == State::Draining && job.is_streaming;
        let state = match (self.outcome, &self.fault) {
            (Some(Outcome::Finished | Outcome::AlreadyFinished | Outcome::Drained), _) if is_draining => State::Drained,
            (Some(Outcome::Finished | Outcome::AlreadyFinished), _) => State::Done,
            _ if job.state == State::Cancelling => State::Cancelled,
            _ if self.ordered >= Some(Order::Stop) => return (None, None),
            (Some(Outcome::Drained), _) => State::Drained,
            // It was still waiting for its first rows.
            (None, None) if is_draining => State::Drained,
            (Some(Outcome::Stopped), _) | (None, None) => return (None, None),
            (None, Some(fault)) => {
                let attempts = if job.is_streaming && has_run { STREAM_ATTEMPTS } else { BATCH_ATTEMPTS };
                let would_recur = matches!(
                    fault.kind,
                    ErrorKind::Pipeline | ErrorKind::Data | ErrorKind::SchemaWidened | ErrorKind::Fenced
                );
                return ((would_recur || failures >= attempts).then_some(State::Failed), Some(fault));
            }
        };
        (Some(state), None)
    }
}

/// A fault that the process could not report itself.
fn mishap(message: String) -> Diagnostic {
    Diagnostic { kind: ErrorKind::Environment, message, help: None, line: None, column: None, length: None }
}

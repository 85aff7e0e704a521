//! Attends a running job: passes signals on to it, and keeps its progress on the terminal.

use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, never, select, tick, unbounded};
use penstock_cluster::Driver;
use penstock_io::read::Waiting;
use penstock_plan::log::say;
use penstock_plan::{Error, Flow, Result};
use penstock_runtime::{Job, Outcome, Status};
use penstock_server::jobs::protocol::Report;
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::progress::{ProgressLine, Showing};
use crate::{Failure, hosted};

/// How long a signal waits for the planning to end, so that the job can stop as it would have a moment later.
const PLANNING_TICK: Duration = Duration::from_millis(500);

/// A job that is running, here or on a cluster.
pub trait Running: Sync {
    fn stop(&self);
    fn drain(&self);
    fn status(&self) -> Status;
}

impl Running for Job {
    fn stop(&self) {
        self.stop();
    }

    fn drain(&self) {
        self.drain();
    }

    fn status(&self) -> Status {
        self.status()
    }
}

impl Running for Driver {
    fn stop(&self) {
        self.stop();
    }

    fn drain(&self) {
        self.drain();
    }

    fn status(&self) -> Status {
        self.status()
    }
}

/// Holds the process's signal handlers, for any number of jobs in turn.
pub struct Monitor {
    signals: Receiver<i32>,
    pass_on: Sender<i32>,
}

impl Monitor {
    pub fn install() -> Result<Self> {
        // Caught, SIGXFSZ makes a write past the file size limit fail as one to a full disk does.
        let mut signals =
            Signals::new([SIGINT, SIGTERM, SIGUSR1, SIGXFSZ]).map_err(|error| Error::io("handle signals", &error))?;
        let (pass_on, received) = unbounded();
        let monitor = Self { signals: received, pass_on: pass_on.clone() };
        let listen = move || {
            let mut is_stopping = false;
            for signal in signals.forever().filter(|signal| *signal != SIGXFSZ) {
                if signal != SIGUSR1 && std::mem::replace(&mut is_stopping, true) {
                    signal_hook::low_level::exit(Failure::JOB_FAILED.into());
                }
                // With no job left to hear it, there is nothing to stop.
                let _ = pass_on.send(signal);
            }
        };
        thread::Builder::new().spawn(listen).map_err(|error| Error::io("start a thread", &error))?;
        hosted::report(|| Report::Listening);
        Ok(monitor)
    }

    /// Plans a job. There is nothing to save yet, so a request to stop ends the process: as a success if a stream is
    /// only waiting for its first rows.
    pub fn plan<T>(&self, waiting: &Waiting, work: impl FnOnce() -> T) -> T {
        thread::scope(|scope| {
            let (_working, ended) = bounded::<()>(0);
            scope.spawn(move || self.attend_planning(waiting, &ended));
            work()
        })
    }

    fn attend_planning(&self, waiting: &Waiting, ended: &Receiver<()>) {
        let (ticks, mut signal, mut has_told) = (tick(PLANNING_TICK), None, false);
        loop {
            let is_tick = select! {
                recv(ended) -> _ => break,
                recv(ticks) -> _ => true,
                recv(self.signals) -> received => {
                    signal = signal.filter(|signal| *signal != SIGUSR1).or(received.ok());
                    false
                },
            };
            match (waiting.path(), signal) {
                (Some(_), Some(_)) => {
                    say("Stopped while waiting for the first rows.");
                    signal_hook::low_level::exit(0);
                }
                (None, Some(SIGINT | SIGTERM)) if is_tick => {
                    say("error: the job was stopped before its end");
                    signal_hook::low_level::exit(Failure::JOB_FAILED.into());
                }
                (Some(path), None) if path != "-" && !std::mem::replace(&mut has_told, true) => {
                    say(format_args!("Waiting for the first rows of {path}, to learn its columns."));
                    hosted::report(|| Report::Waiting);
                }
                _ => {}
            }
        }
        // The job that follows is the one that was meant.
        signal.into_iter().for_each(|signal| self.pass_on.send(signal).unwrap_or_default());
    }

    /// Runs the job to its end.
    pub fn run(&self, job: &Job, showing: Showing) -> Result<Outcome> {
        self.watch(job, job.plan().flow(), showing, || job.run())?
    }

    /// Attends the job for as long as `run` takes.
    pub fn watch<T>(&self, job: &dyn Running, flow: Flow, showing: Showing, run: impl FnOnce() -> T) -> Result<T> {
        thread::scope(|scope| {
            let (_running, ended) = bounded::<()>(0);
            let attend = move || self.attend(job, flow, showing, &ended);
            thread::Builder::new().spawn_scoped(scope, attend).map_err(|error| Error::io("start a thread", &error))?;
            Ok(run())
        })
    }

    fn attend(&self, job: &dyn Running, flow: Flow, showing: Showing, ended: &Receiver<()>) {
        let mut progress = Some(ProgressLine::new(showing, flow));
        let ticks = progress.as_ref().and_then(ProgressLine::interval).map_or_else(never, tick);
        let reports = if hosted::is_hosted() { tick(hosted::STATUS_INTERVAL) } else { never() };
        hosted::report_status(|| job.status());
        loop {
            select! {
                recv(ended) -> _ => return hosted::report_status(|| job.status()),
                recv(reports) -> _ => hosted::report_status(|| job.status()),
                recv(ticks) -> _ => progress.iter_mut().for_each(|line| line.show(&job.status())),
                recv(self.signals) -> signal => if signal == Ok(SIGUSR1) {
                    job.drain();
                } else {
                    job.stop();
                    penstock_script::hurry();
                    drop(progress.take());
                    say("Stopping. Interrupt again to quit at once.");
                },
            }
        }
    }
}

//! Attends a running job: passes signals on to it, and keeps its progress on the terminal.

use std::thread;

use crossbeam_channel::{Receiver, bounded, never, select, tick, unbounded};
use penstock_cluster::Driver;
use penstock_plan::{Error, Flow, Result};
use penstock_runtime::{Job, Outcome, Status};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::progress::{ProgressLine, Showing};
use crate::{Failure, say};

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
}

impl Monitor {
    pub fn install() -> Result<Self> {
        // Caught, SIGXFSZ makes a write past the file size limit fail as one to a full disk does.
        let mut signals =
            Signals::new([SIGINT, SIGTERM, SIGUSR1, SIGXFSZ]).map_err(|error| Error::io("handle signals", &error))?;
        let (pass_on, received) = unbounded();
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
        Ok(Self { signals: received })
    }

    /// Does work between two jobs. It has nothing to save, so a request to stop ends the process.
    pub fn between_jobs<T>(&self, work: impl FnOnce() -> T) -> T {
        thread::scope(|scope| {
            let (_working, ended) = bounded::<()>(0);
            scope.spawn(move || {
                loop {
                    select! {
                        recv(ended) -> _ => return,
                        recv(self.signals) -> signal => if signal != Ok(SIGUSR1) {
                            say("error: the job was stopped before its end");
                            signal_hook::low_level::exit(Failure::JOB_FAILED.into());
                        },
                    }
                }
            });
            work()
        })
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
        loop {
            select! {
                recv(ended) -> _ => return,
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

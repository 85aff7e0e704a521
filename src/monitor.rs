//! Attends a running job: passes signals on to it, and keeps its progress on the terminal.

use std::thread;

use crossbeam_channel::{Receiver, bounded, never, select, tick};
use penstock_plan::{Error, Flow, Result};
use penstock_runtime::Job;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::progress::{ProgressLine, Showing};
use crate::{Failure, say};

/// Holds the process's signal handlers, for any number of jobs in turn.
pub struct Monitor {
    stop_requests: Receiver<()>,
}

impl Monitor {
    pub fn install() -> Result<Self> {
        // Caught, SIGXFSZ makes a write past the file size limit fail as one to a full disk does.
        let mut signals =
            Signals::new([SIGINT, SIGTERM, SIGXFSZ]).map_err(|error| Error::io("handle signals", &error))?;
        let (request_stop, stop_requests) = bounded(1);
        let listen = move || {
            let mut stops = signals.forever().filter(|signal| *signal != SIGXFSZ);
            if stops.next().is_some() && request_stop.send(()).is_ok() && stops.next().is_some() {
                signal_hook::low_level::exit(Failure::JOB_FAILED.into());
            }
        };
        thread::Builder::new().spawn(listen).map_err(|error| Error::io("start a thread", &error))?;
        Ok(Self { stop_requests })
    }

    /// Runs the job to its end.
    pub fn run(&self, job: &Job, showing: Showing) -> Result<()> {
        thread::scope(|scope| {
            let (_running, ended) = bounded::<()>(0);
            let attend = move || self.attend(job, showing, &ended);
            thread::Builder::new().spawn_scoped(scope, attend).map_err(|error| Error::io("start a thread", &error))?;
            job.run()
        })
    }

    fn attend(&self, job: &Job, showing: Showing, ended: &Receiver<()>) {
        let mut progress = Some(ProgressLine::new(showing, job.plan().flow()));
        let ticks = progress.as_ref().and_then(ProgressLine::interval).map_or_else(never, tick);
        loop {
            select! {
                recv(ended) -> _ => return,
                recv(ticks) -> _ => progress.iter_mut().for_each(|line| line.show(&job.status())),
                recv(self.stop_requests) -> _ => {
                    job.stop();
                    drop(progress.take());
                    if job.plan().flow() == Flow::Unbounded {
                        say("Stopping: closing the open windows and saving the output. Interrupt again to quit at once.");
                    }
                }
            }
        }
    }
}

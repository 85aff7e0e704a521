//! A process that the service starts to do something with a user's code, and what comes from it.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::Builder;
use std::time::Duration;

use parking_lot::Mutex;

use super::protocol::{ARGUMENTS, Brief, Report, Task};
use super::supervisor::Order;
use super::upkeep;
use crate::auth::Loan;
use crate::{Error, Result, Service};

/// A longer line is taken in parts.
const LINE_BYTES: u64 = 1 << 16;
const REPORT_BYTES: u64 = 64 << 20;
/// The most lines that wait to be stored. Past that, those in the middle are only counted.
const WAITING_LINES: usize = 2000;
/// How long its last lines are waited for, since something that it started may keep its output open.
const LINGER: Duration = Duration::from_secs(1);

/// What the thread that attends a process hears.
pub enum Event {
    Report(Report),
    /// It is ending.
    Closed,
    Order(Order),
}

/// The lines that it has printed, and that have not been taken.
#[derive(Default)]
pub struct Printed {
    pub first: Vec<Vec<u8>>,
    /// How many came between those and the last, and were not kept.
    pub skipped: usize,
    pub last: VecDeque<Vec<u8>>,
}

/// The topics that a process may use.
pub struct Topics<'a> {
    pub url: String,
    pub holder: &'a str,
    pub project: &'a str,
}

/// Dropping it kills it.
pub struct Process {
    child: Child,
    status: Option<ExitStatus>,
    printed: Arc<Mutex<Printed>>,
    output_ended: mpsc::Receiver<()>,
    _loan: Option<Loan>,
}

impl Process {
    pub fn spawn(service: &Service, task: Task, topics: Option<Topics<'_>>, events: Sender<Event>) -> Result<Self> {
        let config = &service.config;
        let mut command = Command::new(program());
        command.arg0("penstock").args(ARGUMENTS).env_clear().envs(config.jobs.environment()).process_group(0);
        let topics = topics.filter(|_| !config.jobs.uses_google_pubsub);
        let loan = topics.as_ref().map(|topics| service.tokens.lend(topics.holder, topics.project)).transpose()?;
        for (topics, loan) in topics.iter().zip(&loan) {
            command.env("PENSTOCK_PUBSUB_URL", &topics.url).env("PENSTOCK_PUBSUB_TOKEN", &loan.secret);
        }
        let hidden = [config.private()]
            .into_iter()
            .chain(config.tls.iter().map(|tls| tls.key.clone()).filter(|key| key.exists()));
        let workplaces = [".".into(), std::env::temp_dir(), upkeep::folder(service, "")]
            .into_iter()
            .chain(config.local_cloud.clone())
            .collect();
        let is_relied_on = !config.jobs.are_trusted && service.supervisor.exposure.get() == Some(&None);
        let must_hide = is_relied_on || matches!(task, Task::Probe);
        // A key in the private folder is gone once that is covered.
        let brief = Brief {
            hidden: hidden.rev().collect(),
            workplaces,
            must_hide,
            local_cloud: config.local_cloud.clone(),
            task,
        };
        Self::start(command, serde_json::to_string(&brief)? + "\n", events, loan)
            .map_err(|error| Error::io("start a process for the job", &error))
    }

    fn start(mut command: Command, brief: String, events: Sender<Event>, loan: Option<Loan>) -> io::Result<Self> {
        let ((socket, theirs), (output, output_end)) = (UnixStream::pair()?, io::pipe()?);
        let child = command.stdin(OwnedFd::from(theirs)).stdout(output_end.try_clone()?).stderr(output_end).spawn()?;
        drop(command);
        let ((reading, output_ended), printed) = (mpsc::channel(), Arc::new(Mutex::default()));
        let process = Self { child, status: None, printed: printed.clone(), output_ended, _loan: loan };
        Builder::new().spawn(move || {
            each_line(output, LINE_BYTES, |line| printed.lock().add(line));
            drop(reading);
        })?;
        Builder::new().spawn(move || {
            // A process that takes no brief has ended, which its status will tell.
            let _ = (&socket).write_all(brief.as_bytes());
            each_line(&socket, REPORT_BYTES, |line| {
                serde_json::from_slice(&line).into_iter().for_each(|report| drop(events.send(Event::Report(report))));
            });
            let _ = events.send(Event::Closed);
        })?;
        Ok(process)
    }

    pub fn take_printed(&self) -> Printed {
        std::mem::take(&mut self.printed.lock())
    }

    pub fn signal(&self, signal: libc::c_int) {
        if self.status.is_none() {
            // SAFETY: `kill` touches no memory, and the child has not been waited for, so the id is still its own.
            unsafe { libc::kill(self.child.id() as libc::pid_t, signal) };
        }
    }

    /// Kills it, unless it is already ending, and waits for it and for the last of what it printed.
    pub fn end(&mut self) -> ExitStatus {
        self.signal(libc::SIGKILL);
        *self.status.get_or_insert_with(|| {
            let status = self.child.wait().unwrap_or_default();
            let _ = self.output_ended.recv_timeout(LINGER);
            status
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

impl Printed {
    fn add(&mut self, line: Vec<u8>) {
        if self.first.len() < WAITING_LINES / 2 {
            return self.first.push(line);
        }
        if self.last.len() == WAITING_LINES / 2 {
            self.last.pop_front();
            self.skipped += 1;
        }
        self.last.push_back(line);
    }
}

/// This very release, even after an upgrade in place.
fn program() -> PathBuf {
    std::env::current_exe().ok().filter(|program| program.exists()).unwrap_or_else(|| "/proc/self/exe".into())
}

fn each_line(source: impl Read, limit: u64, mut take: impl FnMut(Vec<u8>)) {
    let (mut source, mut line) = (BufReader::new(source), Vec::new());
    while source.by_ref().take(limit).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        take(std::mem::take(&mut line));
    }
}

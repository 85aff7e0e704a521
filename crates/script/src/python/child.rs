//! A `python3` process, and the messages that go to and from it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use penstock_plan::log::Relay;
use penstock_plan::{Error, Process, Result};

use super::wire::Message;
use crate::limits;

/// The runner's modules, each after those that it imports. They are sent to `START`, which runs the last.
const MODULES: [(&str, &str); 5] = [
    ("penstock_beam", include_str!("../../python/penstock_beam.py")),
    ("penstock_values", include_str!("../../python/penstock_values.py")),
    ("penstock_wire", include_str!("../../python/penstock_wire.py")),
    ("penstock_load", include_str!("../../python/penstock_load.py")),
    ("penstock_runner", include_str!("../../python/penstock_runner.py")),
];
const START: &str = include_str!("../../python/start.py");
/// How often a wait for the child looks at the clock.
const POLL: Duration = Duration::from_millis(100);
/// How long past its limit a child has to fail the row by itself, which tells more than killing it.
const GRACE: Duration = Duration::from_secs(2);

/// Why a child gave no answer.
pub enum Loss {
    /// It ended, in this way.
    Died(String),
    /// It was on one row for too long.
    Stuck,
    /// It was on one row while the job was stopping.
    Abandoned,
}

/// A running interpreter. Dropping it ends it, and whatever it has started.
pub struct Child {
    process: Process,
    socket: UnixStream,
    relay: Option<Relay>,
    is_busy: bool,
}

impl Child {
    pub fn start() -> Result<Self> {
        Self::spawn().map_err(|cause| {
            Error::io("start `python3`", &cause).with_help("this step runs Python: put Python 3.9 or later on `PATH`")
        })
    }

    fn spawn() -> io::Result<Self> {
        let (mut socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(POLL))?;
        socket.set_write_timeout(Some(crate::Limits::default().time))?;
        let mut command = Command::new("python3");
        command.args(["-c", START]).stdin(OwnedFd::from(theirs));
        let relay = Relay::attach(&mut command)?;
        // Workers must agree on `hash` and on the order of a set.
        command.env("PYTHONHASHSEED", "0");
        let process = Process::start(&mut command)?;
        for (name, source) in MODULES {
            write!(socket, "{name} {}\n{source}", source.len())?;
        }
        Ok(Self { process, socket, relay, is_busy: false })
    }

    /// Sends a request and waits for its answer. Until then the child sends an empty message whenever it has got
    /// further, and `limit` is how long it may go without.
    pub fn ask(&mut self, request: Message, limit: Duration) -> Result<Vec<u8>, Loss> {
        self.is_busy = true;
        self.relay.iter_mut().for_each(Relay::follow);
        self.socket.write_all(&request.finish()).map_err(|_| self.death())?;
        loop {
            let length = self.read(size_of::<u64>() as u64, limit)?.try_into().map_or(0, u64::from_le_bytes);
            if length > 0 {
                return self.read(length, limit).inspect(|_| self.is_busy = false);
            }
        }
    }

    fn read(&mut self, length: u64, limit: Duration) -> Result<Vec<u8>, Loss> {
        let (mut bytes, since) = (Vec::with_capacity(length.min(1 << 24) as usize), Instant::now());
        loop {
            match (&self.socket).take(length - bytes.len() as u64).read_to_end(&mut bytes) {
                Ok(_) if bytes.len() as u64 == length => return Ok(bytes),
                Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
                _ => return Err(self.death()),
            }
            if limits::is_abandoned(since.elapsed()) {
                return Err(Loss::Abandoned);
            }
            if since.elapsed() > limit.saturating_add(GRACE) {
                return Err(Loss::Stuck);
            }
        }
    }

    fn death(&mut self) -> Loss {
        Loss::Died(self.process.kill().map_or_else(|cause| cause.to_string(), |status| status.to_string()))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // An idle one ends by itself at the end of its requests, and closes its scripts' files as it does.
        if !self.is_busy && self.socket.shutdown(Shutdown::Write).is_ok() {
            let _ = self.read(1, Duration::ZERO);
        }
    }
}

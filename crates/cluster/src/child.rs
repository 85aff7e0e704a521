//! The process that is one host of one attempt: how its daemon starts it, and what it inherits.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::SECRET_VARIABLE;
use crate::link::{Kind, Sender};
use crate::messages::Seat;

const INHERITANCE_VARIABLE: &str = "PENSTOCK_CLUSTER_HOST";

/// What a host is born with.
#[derive(Serialize, Deserialize)]
pub struct Inheritance<Socket> {
    pub host: usize,
    pub count: usize,
    /// The link to the daemon, and then the host's streams.
    pub sockets: Vec<Socket>,
}

/// Takes over what the daemon left open for this process.
pub fn inherit() -> io::Result<Inheritance<UnixStream>> {
    static IS_TAKEN: AtomicBool = AtomicBool::new(false);
    let text = std::env::var(INHERITANCE_VARIABLE).ok().filter(|_| !IS_TAKEN.swap(true, Ordering::Relaxed));
    let text = text.ok_or_else(|| io::Error::other("this process was not started by a worker"))?;
    let Inheritance::<RawFd> { host, count, sockets } = serde_json::from_str(&text)?;
    let adopt = |descriptor| {
        set_flags(descriptor, libc::FD_CLOEXEC)?;
        // SAFETY: it is open, the daemon passed it for this use alone, and this is reached once.
        Ok(unsafe { UnixStream::from_raw_fd(descriptor) })
    };
    Ok(Inheritance { host, count, sockets: sockets.into_iter().map(adopt).collect::<io::Result<_>>()? })
}

fn set_flags(descriptor: RawFd, flags: libc::c_int) -> io::Result<()> {
    // SAFETY: this command takes a number, and touches no memory.
    checked(unsafe { libc::fcntl(descriptor, libc::F_SETFD, flags) })
}

fn checked(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// A running host. Dropping it kills it.
pub struct Child {
    process: process::Child,
    status: Option<ExitStatus>,
}

impl Child {
    /// Runs this same program, and gives its standard output and error.
    pub fn spawn(arguments: &[String], seat: &Seat, sockets: Vec<UnixStream>) -> io::Result<(Self, [Outlet; 2])> {
        let descriptors: Vec<RawFd> = sockets.iter().map(AsRawFd::as_raw_fd).collect();
        let inheritance = Inheritance { host: seat.host, count: seat.addresses.len(), sockets: descriptors.clone() };
        let ((output, output_end), (log, log_end)) = (io::pipe()?, io::pipe()?);
        // After an upgrade in place, only the second is still this release.
        let program = std::env::current_exe()?;
        let mut command = Command::new(if program.exists() { &program } else { Path::new("/proc/self/exe") });
        command
            .args(arguments)
            .env_remove(SECRET_VARIABLE)
            .env_remove("PENSTOCK_TOKEN")
            .env(INHERITANCE_VARIABLE, serde_json::to_string(&inheritance)?);
        command.stdin(Stdio::null()).stdout(output_end).stderr(log_end).process_group(0);
        // SAFETY: between fork and exec this only calls `fcntl`, which is safe there, and allocates nothing.
        unsafe { command.pre_exec(move || descriptors.iter().try_for_each(|descriptor| set_flags(*descriptor, 0))) };
        let outlets = [Outlet::new(output.into(), Kind::Data), Outlet::new(log.into(), Kind::Log)];
        Ok((Self { process: command.spawn()?, status: None }, outlets))
    }

    /// Kills it, if it is still running, with the scripts that it started.
    pub fn end(&mut self) -> io::Result<ExitStatus> {
        if let Some(status) = self.status {
            return Ok(status);
        }
        // SAFETY: `kill` touches no memory, and the child has not been waited for, so the group's id is still its own.
        unsafe { libc::kill(-(self.process.id() as libc::pid_t), libc::SIGKILL) };
        Ok(*self.status.insert(self.process.wait()?))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// A pipe from a child, on its way to the driver.
pub struct Outlet {
    /// Only [`Outlet::relay`] closes it.
    pipe: Mutex<Option<File>>,
    kind: Kind,
    is_unread: AtomicBool,
}

impl Outlet {
    /// How long a quiet pipe is waited on, before seeing whether it is still wanted.
    const PATIENCE_MILLISECONDS: libc::c_int = 100;

    fn new(pipe: OwnedFd, kind: Kind) -> Self {
        Self { pipe: Mutex::new(Some(pipe.into())), kind, is_unread: AtomicBool::new(false) }
    }

    /// Sends all that the child has written so far.
    pub fn flush(&self, driver: &Sender) -> io::Result<()> {
        let mut pipe = self.pipe.lock();
        let Some(pipe) = pipe.as_mut() else { return Ok(()) };
        let mut waiting: libc::c_int = 0;
        // SAFETY: this request writes one `c_int`, to a place that outlives the call.
        checked(unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &raw mut waiting) })?;
        let mut bytes = vec![0; waiting as usize];
        pipe.read_exact(&mut bytes)?;
        if bytes.is_empty() { Ok(()) } else { driver.send(self.kind, &bytes) }
    }

    /// Sends what the child writes as it comes, and then closes the pipe.
    pub fn relay(&self, driver: &Sender) {
        let descriptor = self.pipe.lock().as_ref().map_or(-1, AsRawFd::as_raw_fd);
        loop {
            let mut watch = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
            // SAFETY: it is given one `pollfd`, which outlives the call.
            unsafe { libc::poll(&raw mut watch, 1, Self::PATIENCE_MILLISECONDS) };
            let is_last = watch.revents & libc::POLLHUP != 0 || self.is_unread.load(Ordering::Acquire);
            if self.flush(driver).is_err() || is_last {
                break;
            }
        }
        *self.pipe.lock() = None;
    }

    /// Has [`Outlet::relay`] end, after which the child's writes fail as those to any closed pipe do.
    pub fn close(&self) {
        self.is_unread.store(true, Ordering::Release);
    }
}

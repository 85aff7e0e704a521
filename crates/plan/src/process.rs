//! A program that a step runs.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus};

/// Penstock's own credentials, which are no business of a step's.
const SECRETS: [&str; 2] = ["PENSTOCK_CLUSTER_SECRET", "PENSTOCK_TOKEN"];

/// A running program. Dropping it ends it, and whatever it has started.
pub struct Process {
    child: Child,
    status: Option<ExitStatus>,
}

impl Process {
    /// Starts it. It must not outlive the thread that does.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        // In a group of its own it does not get the terminal's Ctrl-C, and so can finish the job's last step.
        SECRETS.iter().fold(command.process_group(0), |command, name| command.env_remove(name));
        // This covers the ends that run no destructor, such as SIGKILL.
        #[cfg(target_os = "linux")]
        // SAFETY: `prctl` is a bare system call, which may be made between `fork` and `exec`.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            })
        };
        Ok(Self { child: command.spawn()?, status: None })
    }

    /// Takes its three pipes, if it has them.
    pub fn pipes(&mut self) -> Option<(ChildStdin, ChildStdout, ChildStderr)> {
        Some((self.child.stdin.take()?, self.child.stdout.take()?, self.child.stderr.take()?))
    }

    /// How it ended, if it has.
    pub fn poll(&mut self) -> Option<ExitStatus> {
        self.status = self.child.try_wait().ok()?;
        self.status
    }

    /// Waits for it to end.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        Ok(*self.status.insert(self.child.wait()?))
    }

    /// Ends it now, unless it is known to have ended.
    pub fn kill(&mut self) -> io::Result<ExitStatus> {
        if self.status.is_none() {
            // SAFETY: the call takes no pointers. The child has not been waited for, so the group is still its own.
            unsafe { libc::killpg(self.child.id() as libc::pid_t, libc::SIGKILL) };
            // It may have moved to another group.
            self.child.kill()?;
        }
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

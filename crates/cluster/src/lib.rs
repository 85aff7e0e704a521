//! Runs a job on many machines, and starts it again when one is lost.
//!
//! A [`Driver`] supervises, and handles no rows. Each machine has a [`Daemon`], which holds every encrypted link, and
//! runs each attempt in a child process that calls [`host`]. What a job is, is the program's own business: it gives the
//! driver a description, and makes a plan of that in each child.

mod attempt;
mod child;
mod daemon;
mod driver;
mod handshake;
mod host;
mod link;
mod mesh;
mod messages;
mod session;

pub use daemon::{Daemon, hide_environment};
pub use driver::{Driver, Recovery, Task};
pub use handshake::{Credentials, SECRET_VARIABLE};
pub use host::host;
pub use messages::{Assignment, Fault};

/// Starts a thread that nobody waits for.
fn detach(work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    std::thread::Builder::new().spawn(work).map(drop)
}

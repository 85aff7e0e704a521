//! A worker's one port, and who is let in by it.

use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_plan::log::say;
use penstock_plan::{Error, Result};

use crate::handshake::Credentials;
use crate::mesh::Switchboard;
use crate::messages::Purpose;
use crate::{detach, session};

/// The most callers that may have yet to prove the secret.
const MAX_PENDING: usize = 256;
/// How long to wait when there is no descriptor or thread for another caller.
const RESPITE: Duration = Duration::from_millis(100);

/// Lends this machine to any driver that holds the secret.
pub struct Daemon {
    listener: TcpListener,
    address: SocketAddr,
    shared: Arc<Shared>,
}

/// What all of a daemon's threads see.
pub(crate) struct Shared {
    pub credentials: Credentials,
    pub host_arguments: Vec<String>,
    pub switchboard: Switchboard,
    /// Oldest first.
    pending: Mutex<VecDeque<Arc<TcpStream>>>,
}

impl Daemon {
    /// Listens at `address`. Run with `host_arguments`, this same program has to call [`host`](crate::host).
    pub fn bind(address: &str, credentials: Credentials, host_arguments: Vec<String>) -> Result<Self> {
        let bound = TcpListener::bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|error| {
            Error::io(format_args!("listen on {address}"), &error)
                .with_help("give an address of this machine and a free port, such as 0.0.0.0:7700")
        })?;
        let shared =
            Shared { credentials, host_arguments, switchboard: Switchboard::default(), pending: Mutex::default() };
        Ok(Self { listener, address, shared: Arc::new(shared) })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves jobs until the process ends, with a log on standard error.
    pub fn serve(self) -> ! {
        hide_environment();
        loop {
            if let Err(error) = self.accept() {
                say(format_args!("Can't take a call: {error}"));
                std::thread::sleep(RESPITE);
            }
        }
    }

    fn accept(&self) -> io::Result<()> {
        let (socket, caller) = self.listener.accept()?;
        let (socket, shared) = (Arc::new(socket), self.shared.clone());
        let mut pending = self.shared.pending.lock();
        // Were the newest turned away, silent callers could keep everyone else out.
        if pending.len() == MAX_PENDING
            && let Some(oldest) = pending.pop_front()
        {
            let _ = oldest.shutdown(Shutdown::Both);
        }
        pending.push_back(socket.clone());
        detach(move || {
            if let Err(error) = answer(&shared, socket, caller) {
                say(format_args!("Turned away {caller}: {error}"));
            }
        })
    }
}

fn answer(shared: &Shared, socket: Arc<TcpStream>, caller: SocketAddr) -> io::Result<()> {
    let cipher = shared.credentials.challenge(&socket);
    shared.pending.lock().retain(|other| !Arc::ptr_eq(other, &socket));
    let (sender, mut receiver) = shared.credentials.compare_versions(socket, cipher?)?;
    match receiver.hear()? {
        Purpose::Drive => session::serve(shared, sender, receiver, caller),
        Purpose::Join(junction) => shared.switchboard.take(&junction).map(|end| end.carry(Ok((sender, receiver))))?,
    }
    Ok(())
}

/// Keeps a job's code, which runs as the same user, from reading the secret out of /proc.
pub fn hide_environment() {
    #[cfg(target_os = "linux")]
    // SAFETY: this option takes a number, and touches no memory.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
    }
}

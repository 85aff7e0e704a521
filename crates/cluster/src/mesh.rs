//! The streams between hosts, which their daemons carry. Of two hosts, the later calls the earlier.
//!
//! Timely panics when a socket closes. So a host's sockets stay open whatever becomes of the links behind them: it
//! merely hears no more, and the driver is told.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use crate::detach;
use crate::handshake::Credentials;
use crate::link::{CONTENT_BYTES, Kind, Receiver, SILENCE, Sender};
use crate::messages::{Junction, Purpose, Report, Seat, Strand};

/// The streams of one host among `count`, in the order that the runtime takes them.
pub fn strands(host: usize, count: usize) -> impl Iterator<Item = Strand> {
    let data = (0..count).filter(move |peer| *peer != host).map(|peer| Strand { peer, is_control: false });
    data.chain((if host == 0 { 1..count } else { 0..1 }).map(|peer| Strand { peer, is_control: true }))
}

/// The daemon's end of one of its child's streams.
pub struct End {
    strand: Strand,
    socket: UnixStream,
    driver: Sender,
    state: Mutex<State>,
}

enum State {
    Waiting,
    Linked(Sender),
    Closed,
}

impl End {
    /// Passes bytes both ways until the link fails or the attempt is over.
    pub fn carry(self: Arc<Self>, link: io::Result<(Sender, Receiver)>) {
        if let Err(error) = link.and_then(|(sender, receiver)| self.pump(sender, receiver))
            && !self.is_closed()
        {
            self.driver.tell(&Report::Severed { peer: self.strand.peer, reason: error.to_string() });
        }
    }

    fn is_closed(&self) -> bool {
        matches!(*self.state.lock(), State::Closed)
    }

    fn pump(self: &Arc<Self>, sender: Sender, mut receiver: Receiver) -> io::Result<()> {
        match &mut *self.state.lock() {
            State::Closed => return Ok(()),
            state => *state = State::Linked(sender.clone()),
        }
        let end = self.clone();
        detach(move || end.send_all(&sender))?;
        // If the child is gone, its session says so.
        while (&self.socket).write_all(receiver.receive()?.1).is_ok() {}
        Ok(())
    }

    /// A link that fails here fails for its receiver too, which reports it.
    fn send_all(&self, sender: &Sender) {
        let mut bytes = vec![0; CONTENT_BYTES];
        loop {
            match (&self.socket).read(&mut bytes) {
                Ok(length @ 1..) if sender.send(Kind::Data, &bytes[..length]).is_ok() => {}
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                _ => return,
            }
        }
    }
}

/// The ends that wait for a call from another daemon.
#[derive(Default)]
pub struct Switchboard {
    ends: Mutex<HashMap<Junction, Arc<End>>>,
    added: Condvar,
}

impl Switchboard {
    /// Waits a little, since the driver may have reached the caller first.
    pub fn take(&self, junction: &Junction) -> io::Result<Arc<End>> {
        let mut ends = self.ends.lock();
        self.added.wait_while_for(&mut ends, |ends| !ends.contains_key(junction), SILENCE);
        ends.remove(junction).ok_or_else(|| io::Error::other("the attempt that it is part of is not running here"))
    }
}

/// All of one host's streams. Dropping it ends their links.
pub struct Mesh<'a> {
    switchboard: &'a Switchboard,
    ends: Vec<(Junction, Arc<End>)>,
}

impl<'a> Mesh<'a> {
    /// Makes a host's streams, and gives the ends that are for its process.
    pub fn new(switchboard: &'a Switchboard, seat: &Seat, driver: &Sender) -> io::Result<(Self, Vec<UnixStream>)> {
        let (mut ends, mut for_child) = (Vec::new(), Vec::new());
        for strand in strands(seat.host, seat.addresses.len()) {
            let (socket, other) = UnixStream::pair()?;
            let end = End { strand, socket, driver: driver.clone(), state: Mutex::new(State::Waiting) };
            ends.push((Junction { attempt: seat.attempt.clone(), host: seat.host, strand }, Arc::new(end)));
            for_child.push(other);
        }
        Ok((Self { switchboard, ends }, for_child))
    }

    /// Expects the later hosts, and calls the earlier ones: in turn and nearest first, so that none is swamped.
    pub fn connect(&self, seat: &Seat, credentials: &Credentials) -> io::Result<()> {
        let (expected, to_call): (Vec<_>, Vec<_>) =
            self.ends.iter().cloned().partition(|(junction, _)| junction.strand.peer > seat.host);
        self.switchboard.ends.lock().extend(expected);
        self.switchboard.added.notify_all();
        let (addresses, credentials) = (seat.addresses.clone(), credentials.clone());
        detach(move || {
            for (near, end) in to_call.into_iter().rev().take_while(|(_, end)| !end.is_closed()) {
                let far =
                    Junction { host: near.strand.peer, strand: Strand { peer: near.host, ..near.strand }, ..near };
                let link = credentials.call(&addresses[far.host]).inspect(|link| link.0.tell(&Purpose::Join(far)));
                let carrier = end.clone();
                if let Err(error) = detach(move || carrier.carry(link)) {
                    end.carry(Err(error));
                }
            }
        })
    }
}

impl Drop for Mesh<'_> {
    fn drop(&mut self) {
        for (junction, end) in &self.ends {
            self.switchboard.ends.lock().remove(junction);
            if let State::Linked(sender) = std::mem::replace(&mut *end.state.lock(), State::Closed) {
                sender.close();
            }
        }
    }
}

//! A connection that carries records, and heartbeats between them.
//!
//! A record is two bytes of length, and then its kind and its content, which between machines are encrypted.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use snow::StatelessTransportState;

use crate::detach;

const BEAT: Duration = Duration::from_millis(500);
/// Whoever says nothing for this long is taken for lost.
pub const SILENCE: Duration = Duration::from_secs(4);
/// How long a new process may take to say its first word: its executable may be on a slow disk.
const STARTING: Duration = Duration::from_secs(15);

/// What encryption adds to a record.
pub const TAG_BYTES: usize = 16;
const RECORD_BYTES: usize = u16::MAX as usize;
/// The most content that one record holds.
pub const CONTENT_BYTES: usize = RECORD_BYTES - TAG_BYTES - 1;
/// The longest message. A job's description lists its input files.
const MESSAGE_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Beat,
    /// A piece of something that goes on in the next record.
    Part,
    /// JSON.
    Message,
    /// Bytes of a stream: between workers the runtime's, and to a driver standard output.
    Data,
    /// Bytes of standard error.
    Log,
    /// Nobody reads the driver's standard output any more.
    Unread,
}

impl Kind {
    const ALL: [Self; 6] = [Self::Beat, Self::Part, Self::Message, Self::Data, Self::Log, Self::Unread];
}

enum Wire {
    /// To another machine.
    Encrypted(Arc<TcpStream>, Box<StatelessTransportState>),
    /// Between a daemon and its child.
    Private(UnixStream),
}

struct Incoming(Arc<Wire>);

impl Read for Incoming {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        match &*self.0 {
            Wire::Encrypted(socket, _) => (&**socket).read(bytes),
            Wire::Private(socket) => (&*socket).read(bytes),
        }
    }
}

/// The link of a socket whose handshake is done. The first nonce was spent on that.
pub fn encrypted(socket: Arc<TcpStream>, cipher: StatelessTransportState) -> io::Result<(Sender, Receiver)> {
    socket.set_read_timeout(Some(SILENCE))?;
    open(Wire::Encrypted(socket, Box::new(cipher)))
}

/// The link of one end of a socket pair.
pub fn private(socket: UnixStream) -> io::Result<(Sender, Receiver)> {
    socket.set_read_timeout(Some(STARTING))?;
    open(Wire::Private(socket))
}

fn open(wire: Wire) -> io::Result<(Sender, Receiver)> {
    let wire = Arc::new(wire);
    let outgoing = Outgoing { nonce: 1, plain: Vec::new(), record: vec![0; 2 + RECORD_BYTES] };
    let sender = Sender { wire: wire.clone(), outgoing: Arc::new(Mutex::new(outgoing)) };
    let receiver = Receiver {
        incoming: BufReader::new(Incoming(wire)),
        nonce: 1,
        record: vec![0; RECORD_BYTES],
        plain: vec![0; RECORD_BYTES],
        gathered: Vec::new(),
    };
    let heart = sender.clone();
    detach(move || {
        while heart.send(Kind::Beat, &[]).is_ok() {
            thread::sleep(BEAT);
        }
    })?;
    Ok((sender, receiver))
}

impl Wire {
    fn close(&self) {
        // It fails only if the other end has closed it first.
        let _ = match self {
            Self::Encrypted(socket, _) => socket.shutdown(Shutdown::Both),
            Self::Private(socket) => socket.shutdown(Shutdown::Both),
        };
    }
}

struct Outgoing {
    nonce: u64,
    plain: Vec<u8>,
    record: Vec<u8>,
}

impl Outgoing {
    fn write(&mut self, wire: &Wire, kind: Kind, content: &[u8]) -> io::Result<()> {
        self.plain.clear();
        self.plain.push(kind as u8);
        self.plain.extend_from_slice(content);
        let body = &mut self.record[2..];
        let (length, socket): (_, &mut dyn Write) = match wire {
            Wire::Encrypted(socket, cipher) => {
                (cipher.write_message(self.nonce, &self.plain, body).map_err(io::Error::other)?, &mut &**socket)
            }
            Wire::Private(socket) => (self.plain.as_slice().read(body)?, &mut &*socket),
        };
        self.nonce += 1;
        self.record[..2].copy_from_slice(&(length as u16).to_be_bytes());
        socket.write_all(&self.record[..2 + length])
    }
}

/// The sending half, which any thread may use. It waits for as long as the other end is slow to read.
#[derive(Clone)]
pub struct Sender {
    wire: Arc<Wire>,
    outgoing: Arc<Mutex<Outgoing>>,
}

impl Sender {
    pub fn send(&self, kind: Kind, mut content: &[u8]) -> io::Result<()> {
        let mut outgoing = self.outgoing.lock();
        while content.len() > CONTENT_BYTES {
            outgoing.write(&self.wire, Kind::Part, &content[..CONTENT_BYTES])?;
            content = &content[CONTENT_BYTES..];
        }
        outgoing.write(&self.wire, kind, content)
    }

    /// Sends a message. If the link is broken, that is for its receiver to find and report.
    pub fn tell(&self, message: &impl Serialize) {
        if serde_json::to_vec(message)
            .map_err(io::Error::other)
            .and_then(|json| self.send(Kind::Message, &json))
            .is_err()
        {
            self.close();
        }
    }

    /// Ends the link, and with it every wait on either half.
    pub fn close(&self) {
        self.wire.close();
    }
}

/// The receiving half. Dropping it ends the link.
pub struct Receiver {
    incoming: BufReader<Incoming>,
    nonce: u64,
    record: Vec<u8>,
    plain: Vec<u8>,
    gathered: Vec<u8>,
}

impl Receiver {
    /// The next thing that was sent, heartbeats aside.
    pub fn receive(&mut self) -> io::Result<(Kind, &[u8])> {
        self.gathered.clear();
        loop {
            let (kind, length) = self.read_record().map_err(in_plain_words)?;
            if self.gathered.len() > MESSAGE_BYTES {
                return Err(io::Error::other("it sent a message of more than 1 GiB"));
            }
            match kind {
                Kind::Beat => {}
                Kind::Part => self.gathered.extend_from_slice(&self.plain[1..length]),
                _ if self.gathered.is_empty() => return Ok((kind, &self.plain[1..length])),
                _ => {
                    self.gathered.extend_from_slice(&self.plain[1..length]);
                    return Ok((kind, &self.gathered));
                }
            }
        }
    }

    /// The next thing, which has to be a message.
    pub fn hear<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_slice(self.receive()?.1)?)
    }

    fn read_record(&mut self) -> io::Result<(Kind, usize)> {
        let mut length = [0; 2];
        self.incoming.read_exact(&mut length)?;
        let record = &mut self.record[..u16::from_be_bytes(length).into()];
        self.incoming.read_exact(record)?;
        let damaged = || io::Error::other("what it sent was changed on the way");
        let length = match &*self.incoming.get_ref().0 {
            Wire::Encrypted(_, cipher) => {
                cipher.read_message(self.nonce, record, &mut self.plain).map_err(|_| damaged())?
            }
            Wire::Private(socket) => {
                socket.set_read_timeout(Some(SILENCE))?;
                (&*record).read(&mut self.plain)?
            }
        };
        self.nonce += 1;
        let kind = self.plain[..length].first().and_then(|kind| Kind::ALL.get(usize::from(*kind)));
        Ok((*kind.ok_or_else(damaged)?, length))
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.incoming.get_ref().0.close();
    }
}

/// Words a failed read as something that the other end did.
pub fn in_plain_words(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => io::Error::new(ErrorKind::TimedOut, "it does not answer"),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection")
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_of_any_length_arrives_whole() {
        let (near, far) = UnixStream::pair().unwrap();
        let ((sender, _open), (_, mut receiver)) = (private(near).unwrap(), private(far).unwrap());
        for length in [0, 1, CONTENT_BYTES, CONTENT_BYTES + 1, 5 * CONTENT_BYTES] {
            let content: Vec<u8> = (0..length).map(|place| (place % 251) as u8).collect();
            thread::scope(|scope| {
                scope.spawn(|| sender.send(Kind::Beat, &[]).and_then(|()| sender.send(Kind::Data, &content)).unwrap());
                assert_eq!(receiver.receive().unwrap(), (Kind::Data, &content[..]));
            });
        }
    }
}

//! The other processes of a job on a cluster.

use std::any::Any;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use penstock_plan::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks};

/// Streams to a job's other hosts. Whoever makes them has checked who is at the other end, and guards what passes.
/// They have to stay open until the process ends, since timely panics when one closes.
pub struct Peers {
    /// This host's number.
    pub index: usize,
    /// For rows: one to each host, by its number, and `None` for this one.
    pub data: Vec<Option<UnixStream>>,
    /// For checkpoints: on the first host, one to each of the others, in order; on those, one to the first.
    pub control: Vec<UnixStream>,
    /// Whoever starts the job again when a host is lost.
    pub supervisor: Option<Supervisor>,
}

/// What a job needs of whoever runs its attempts.
pub struct Supervisor {
    /// Letters and digits that name a job with no checkpoints, so that it can sweep up after its earlier attempts.
    pub job: String,
    /// Greater in each attempt than in the one before.
    pub attempt: u64,
    /// The first host calls it before it claims the job, and before each checkpoint with whether that is the last. It
    /// fails if the attempt has been given up, so a host that was only stalled can't commit over its successor.
    pub ask: Box<dyn Fn(bool) -> Result<()> + Send>,
}

/// Timely's ends of the channels, one for each worker here, and its network threads.
pub type Network = (Vec<AllocatorBuilder>, Box<dyn Any + Send>);

impl Peers {
    /// Those of a job on one machine.
    pub fn none() -> Self {
        Self { index: 0, data: vec![None], control: Vec::new(), supervisor: None }
    }
}

pub fn connect(index: usize, data: Vec<Option<UnixStream>>, workers: usize) -> Result<Network> {
    let hooks = Hooks::default();
    let local = ProcessBuilder::new_typed_vector(workers, hooks.refill.clone(), hooks.spill.clone());
    if data.len() == 1 {
        return Ok((local.into_iter().map(AllocatorBuilder::Process).collect(), Box::new(())));
    }
    let (builders, threads) = initialize_networking_from_sockets(local, data, index, workers, hooks).map_err(lost)?;
    Ok((builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Box::new(threads)))
}

fn lost(cause: io::Error) -> Error {
    Error::new(ErrorKind::PeerLost, format!("lost touch with another of the job's hosts: {cause}"))
}

/// A stream of messages, each a line of JSON.
pub struct Link(BufReader<UnixStream>);

impl Link {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(message).map_err(|error| Error::internal(error.to_string()))?;
        line.push(b'\n');
        self.0.get_mut().write_all(&line).map_err(lost)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        self.0.read_line(&mut line).and_then(|_| Ok(serde_json::from_str(&line)?)).map_err(lost)
    }
}

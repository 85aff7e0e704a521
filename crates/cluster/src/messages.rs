//! What drivers, daemons and hosts say to one another. All are of one release, so any of it may change.

use std::ops::Range;

use penstock_plan::{Error, ErrorKind, Place};
use penstock_runtime::{Outcome, Status};
use serde::{Deserialize, Serialize};

/// Why a daemon is called.
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// To run an attempt. The daemon answers with its number of cores, and is given a [`Seat`].
    Drive,
    /// To carry one stream between two hosts.
    Join(Junction),
}

/// Names one host's end of one stream.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Junction {
    pub attempt: String,
    pub host: usize,
    pub strand: Strand,
}

/// One of a host's streams.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Strand {
    pub peer: usize,
    /// It is for checkpoints, not rows.
    pub is_control: bool,
}

/// A worker's place in an attempt.
#[derive(Serialize, Deserialize)]
pub struct Seat {
    pub attempt: String,
    pub host: usize,
    /// Of every host, in order.
    pub addresses: Vec<String>,
}

/// What a host is to run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    /// The job, in the program's own terms.
    pub description: String,
    /// The number of threads on each host.
    pub workers: usize,
    /// Start again instead of resuming.
    pub fresh: bool,
    pub(crate) job: String,
    pub(crate) attempt: u64,
}

/// From the driver to a host.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Run(Assignment),
    Stop,
    Drain,
    /// Answers [`Report::Asks`].
    Proceed,
    /// The attempt is over, and nothing more will be committed: clear up and exit.
    Close,
}

/// To the driver. Whatever a host printed before a report arrives before it.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The job is claimed.
    Started {
        is_resumed: bool,
    },
    Status(Status),
    /// The first host is about to do what can't be undone.
    Asks {
        is_last: bool,
    },
    Ended(Result<Outcome, Fault>),
    /// From the daemon: its link to another host has failed.
    Severed {
        peer: usize,
        reason: String,
    },
    /// From the daemon, and the last: the host's process is no more.
    Gone {
        reason: String,
    },
}

/// A job's failure.
#[derive(Serialize, Deserialize)]
pub struct Fault {
    /// What went wrong.
    #[serde(with = "portable")]
    pub error: Error,
    /// With [`ErrorKind::SchemaWidened`], what the host that met it has learned.
    pub lesson: Option<String>,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, lesson: None }
    }
}

/// An [`Error`] as it crosses between machines.
mod portable {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Parts {
        kind: ErrorKind,
        message: String,
        help: Option<String>,
        place: Option<(String, String, Range<usize>)>,
    }

    pub fn serialize<S: serde::Serializer>(error: &Error, serializer: S) -> Result<S::Ok, S::Error> {
        let place = error.place().map(|place| (place.file.to_string(), place.text.to_string(), place.span.clone()));
        Parts { kind: error.kind(), message: error.message().into(), help: error.help().map(String::from), place }
            .serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Error, D::Error> {
        let Parts { kind, message, help, place } = Parts::deserialize(deserializer)?;
        let error = help.into_iter().fold(Error::new(kind, message), Error::with_help);
        let place = place.map(|(file, text, span)| Place { file: file.into(), text: text.into(), span });
        Ok(place.into_iter().fold(error, Error::at))
    }
}

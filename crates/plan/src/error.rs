//! Errors that say what is wrong, where, and what to do.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use crate::strike_secrets;

/// The result of anything that can fail with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who has to act on an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The pipeline's author: the pipeline or the call is wrong.
    Pipeline,
    /// The data's owner: a record or a value can't be used.
    Data,
    /// Nobody, if the job can start over: a source met a value that its sample missed, and will allow for it when
    /// the pipeline is planned again. The message describes the record as a bad one, for when it can't.
    SchemaWidened,
    /// Nobody, if the job can go back to its last checkpoint or its start: a source lost its server part of the way
    /// through rows that it can only read again from the first. The server has come back since.
    InputLost,
    /// The machine's operator: a file, a disk or a service failed.
    Environment,
    /// Nobody: the program reading our output has gone.
    ClosedPipe,
    /// Nobody: the job was told to stop.
    Interrupted,
    /// Nobody: another run has taken the job over.
    Fenced,
    /// Whoever runs the cluster, if the job can't go on without a host that is gone.
    PeerLost,
    /// Penstock's maintainers.
    Internal,
}

/// A stretch of a pipeline's text.
#[derive(Clone, Debug)]
pub struct Place {
    /// The file's name.
    pub file: Arc<str>,
    /// Its whole text.
    pub text: Arc<str>,
    /// The bytes to point at.
    pub span: Range<usize>,
}

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    help: Option<String>,
    subject: Option<String>,
    place: Option<Place>,
}

/// Any failure of planning or running a job.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: struck(message), help: None, subject: None, place: None }))
    }

    /// The pipeline or the call is wrong.
    pub fn pipeline(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Pipeline, message)
    }

    /// A record or a value can't be used.
    pub fn data(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    /// A file, a disk or a service has failed.
    pub fn environment(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Environment, message)
    }

    /// Something that should be impossible has happened.
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// An I/O failure, where `attempt` completes "can't ...", as in "write out/a.csv".
    pub fn io(attempt: impl fmt::Display, cause: &std::io::Error) -> Self {
        use std::io::ErrorKind::{BrokenPipe, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let kind = if cause.kind() == BrokenPipe { ErrorKind::ClosedPipe } else { ErrorKind::Environment };
        let error = Self::new(kind, format!("can't {attempt}: {cause}"));
        match cause.kind() {
            StorageFull | QuotaExceeded => error.with_help("free some space, or write somewhere else"),
            PermissionDenied | ReadOnlyFilesystem => error.with_help("check the permissions, or use another path"),
            _ => error,
        }
    }

    /// Says what to do about it.
    #[must_use]
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(struck(help));
        self
    }

    /// Names the word at fault, such as a column or a key, so that a front end can point at it.
    #[must_use]
    pub fn about(mut self, subject: impl Into<String>) -> Self {
        self.0.subject = Some(subject.into());
        self
    }

    /// Points into the pipeline's text, unless the error already does.
    #[must_use]
    pub fn at(mut self, place: Place) -> Self {
        self.0.place.get_or_insert(place);
        self
    }

    /// Words the message anew.
    #[must_use]
    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        self.0.message = struck(message);
        self
    }

    /// Puts `context` before the message.
    #[must_use]
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.message = struck(format!("{context}: {}", self.0.message));
        self
    }

    /// Who has to act.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to do about it.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// The word at fault.
    pub fn subject(&self) -> Option<&str> {
        self.0.subject.as_deref()
    }

    /// Where in the pipeline the fault is.
    pub fn place(&self) -> Option<&Place> {
        self.0.place.as_ref()
    }
}

/// The innermost cause of another library's error, which is the one that a person can act on.
pub fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error)
}

fn struck(text: impl Into<String>) -> String {
    strike_secrets(&text.into()).into_owned()
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        self.help().map_or(Ok(()), |help| write!(f, "; {help}"))
    }
}

impl std::error::Error for Error {}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::CastError(message) | ArrowError::ParseError(message) => Self::data(message),
            ArrowError::DivideByZero | ArrowError::ArithmeticOverflow(_) | ArrowError::OffsetOverflowError(_) => {
                Self::data(error.to_string())
            }
            other => Self::internal(other.to_string()),
        }
    }
}

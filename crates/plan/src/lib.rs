//! The pipeline graph, and the contracts of sources, transforms and sinks.
//!
//! A front end adds steps to a [`Plan`], each checked against the [`Shape`] of its input as it is made.
//! [`Plan::optimize`] then tells each step which columns anything reads, and fuses the steps into stages.

mod attempt;
mod demand;
mod error;
mod explain;
mod graph;
pub mod hidden;
pub mod log;
mod names;
mod process;
mod progress;
mod ranking;
mod restriction;
mod secrecy;
mod shape;
mod sink;
mod source;
pub mod stored;
mod transform;
pub mod types;

pub use attempt::Attempt;
pub use demand::{Demand, Use};
pub use error::{Error, ErrorKind, Place, Result, root_cause};
pub use graph::{Action, Collection, Plan, Step};
pub use hidden::Hidden;
pub use names::{nearest, suggest};
pub use process::Process;
pub use progress::{Bid, Progress};
pub use ranking::Ranking;
pub use restriction::{End, Restriction};
pub use secrecy::{Secrets, conceal, strike_secrets};
pub use shape::{Flow, Port, Role, Shape};
pub use sink::{Commit, Sink, Staged, Writer};
pub use source::{Backlog, Reader, Reading, Source};
pub use transform::{Budget, Host, Kept, Operator, Output, Transform, Worker};

/// The rows that a step puts in one batch, where it has the choice: enough to spread the cost of a call, and few
/// enough to stay in the processor's cache.
pub const BATCH_ROWS: usize = 8192;

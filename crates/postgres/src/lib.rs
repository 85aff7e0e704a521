//! PostgreSQL: reads from one snapshot, writes exactly once, and change data capture.

mod capture;
mod catalog;
mod fault;
mod kind;
mod read;
mod server;
mod settings;
mod tls;
mod write;

pub use capture::{CaptureOptions, CaptureSource};
pub use read::{PostgresSource, ReadOptions, RowOptions};
pub use settings::Login;
pub use write::{PostgresSink, WriteOptions};

/// What a step reads or writes.
#[derive(Clone, Debug)]
pub enum Subject {
    /// A table's name. It is looked up, and never becomes SQL.
    Table(String),
    /// The user's own SQL.
    Query(String),
}

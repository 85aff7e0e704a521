//! Delta Lake tables, on this machine or in an object store.
//!
//! The Delta library replays a table's log (`log`). The rows are read (`scan`, `source`) and written (`write`) here, so
//! that the job's own workers do it. Each of the sink's commits becomes one entry of the log (`commit`), after any
//! changes by key have been merged with the table's files (`upsert`).

mod actions;
mod commit;
mod compact;
mod features;
mod history;
mod location;
mod log;

mod scan;
mod schema;
mod sink;
mod source;
mod staging;
mod terms;
#[cfg(test)]
mod tests;
mod upsert;
mod write;

pub use compact::{Compaction, compact};
pub use history::{Version, history, rollback};
pub use location::is_table;
pub use sink::{DeltaSink, DeltaWriteOptions, WriteMode};
pub use source::{DeltaReadOptions, DeltaSource};
pub use terms::{NOTE, Terms, columns_of};

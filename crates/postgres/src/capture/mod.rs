//! Change data capture: a snapshot of a table, and then its changes from exactly there.
//!
//! A replication slot is made together with a snapshot (`slot`), which is read as any table is. A task then follows
//! the slot (`stream`), turning its messages (`pgoutput`) into chunks of whole transactions (`changes`) for one worker
//! (`reader`). The slot is told of a place in the log only once a checkpoint holds it.

mod changes;
mod layout;
mod pgoutput;
mod reader;
mod slot;
mod source;
mod stream;

use penstock_plan::Error;
pub use source::{CaptureOptions, CaptureSource};

/// The changes that would bring the job's rows up to date are not to be had.
fn broken(message: String) -> Error {
    Error::environment(message).with_help(
        "take a new snapshot: run the job with `--fresh`, after emptying its output or with `mode: overwrite`",
    )
}

//! Checkpoints: a manifest, and a file of state for each worker, in a folder or an object store.

mod fit;
mod ledger;
mod manifest;
mod state;

pub use ledger::{Checkpoints, Ledger};
pub use manifest::{Manifest, Phase, StateFile};
pub use state::{Label, StateDraft, StateReader, StateWriter};

use penstock_plan::Error;

/// A file of a checkpoint is not as it was written. No older checkpoint can stand in: output has been committed since.
fn damaged(file: &str, how: &str) -> Error {
    Error::environment(format!("the checkpoint is corrupt: {file} {how}"))
        .with_help("put back a copy of the checkpoint's folder, or start again with `--fresh`")
}

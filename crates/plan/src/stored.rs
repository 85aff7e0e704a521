//! What sources and sinks put in a checkpoint, as JSON.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

/// A value as its text.
pub fn write(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| Error::internal(cause.to_string()))
}

/// The reverse of [`write()`]. The pipeline may have been edited since.
pub fn read<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|_| misfit())
}

/// [`write()`] for a struct, with a format version among its fields.
pub fn write_versioned(value: &impl Serialize) -> Result<String> {
    write(&Versioned { version: VERSION, value })
}

/// The reverse of [`write_versioned`].
pub fn read_versioned<T: DeserializeOwned>(text: &str) -> Result<T> {
    let Versioned { version, value } = read(text)?;
    if version == VERSION { Ok(value) } else { Err(misfit()) }
}

fn misfit() -> Error {
    Error::pipeline("its part of the checkpoint is of another kind of step, or of a later release")
        .with_help("undo the change to resume, or start again with `--fresh`")
}

//! Sources and sinks.

pub mod inline;
pub mod read;
pub mod write;

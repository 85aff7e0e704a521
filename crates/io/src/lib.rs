//! Sources and sinks.

pub mod inline;
pub mod nexmark;
pub mod program;
pub mod read;
pub mod write;

//! The transforms: row-wise steps and groupings.

pub mod grouping;
pub mod rowwise;
pub mod time;

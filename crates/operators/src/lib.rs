//! The transforms: row-wise steps and groupings.

mod aggregate;
mod deduplicate;
pub mod grouping;
mod keys;
mod prefetch;
pub mod rowwise;
mod select;
mod small_map;
mod spill;
mod tagged;
pub mod time;

pub use deduplicate::deduplicate;

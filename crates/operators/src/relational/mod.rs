//! Joins, sorts and window functions, for batches and for streams.
//!
//! Each works within each window of a windowed input, and has a half before the exchange that narrows rows to the
//! columns that it needs, under a fixed schema. From there on, columns go by number.

mod join;
mod narrow;
mod net;
mod order;
mod over;
mod pile;
mod sort;
mod sorter;
mod store;
#[cfg(test)]
mod tests;

pub use join::{Join, JoinKind, JoinSpec, TimeBound};
pub use order::SortKey;
pub use over::{Over, WindowCall};
pub use sort::Sort;

use penstock_plan::Error;

fn not_pruned() -> Error {
    Error::internal("a step was opened before the plan was optimised")
}

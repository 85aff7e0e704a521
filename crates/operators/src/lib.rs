//! The transforms: row-wise steps and groupings.

mod aggregate;
mod deduplicate;
pub mod grouping;
#[doc(hidden)]
pub mod keys;
mod places;
mod prefetch;
pub mod relational;
pub mod rounds;
pub mod rowwise;
#[doc(hidden)]
pub mod select;
mod send;
mod small_map;
mod spill;
#[doc(hidden)]
pub mod tagged;
pub mod time;

pub use aggregate::ExactSum;
pub use deduplicate::deduplicate;
pub use send::SendTo;

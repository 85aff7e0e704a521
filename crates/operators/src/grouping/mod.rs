//! The one grouping operator, behind `Combine` and `Top`.
//!
//! Each worker's [`sender`] cuts rows down to keys, times and arguments, combines them where keys repeat, and sends
//! them to the key's worker. There a [`receiver`] keeps one cell of aggregate states for each key and window, and
//! fires the cells in the cheapest way that the windowing allows.

mod cells;
mod count;
mod emitted;
mod groups;
mod holds;
mod index;
mod late;
mod panes;
mod plan;
mod receiver;
mod recipe;
mod results;
mod roller;
mod sender;
mod sessions;
mod timers;

pub use crate::aggregate::{Combiner, Slot, States};
pub use cells::carried_windows;
pub use plan::Grouping;

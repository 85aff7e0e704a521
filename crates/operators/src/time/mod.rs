//! Steps that set or show event times and windows.

mod assign;
mod info;
mod window_into;
mod windows;

pub use assign::AssignTimestamps;
pub use info::ExtractWindowingInfo;
pub use window_into::WindowInto;
pub use windows::spread_over_windows;
pub(crate) use windows::{window_objects, window_type};

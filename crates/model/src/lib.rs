//! Time, windows, triggers and panes: the Dataflow Model as small pure types.

mod calendar;
pub mod duration;
mod pane;
pub mod time;
mod trigger;
mod trigger_machine;
mod watermark;
mod window;
mod windowing;

pub use calendar::{Calendar, CalendarUnit};
pub use pane::{Pane, Timing};
pub use time::Micros;
pub use trigger::Trigger;
pub use trigger_machine::{Moment, TriggerMachine, TriggerState};
pub use watermark::WatermarkEstimator;
pub use window::{Sliding, Window, WindowFn};
pub use windowing::{Accumulation, TimestampCombiner, Windowing};

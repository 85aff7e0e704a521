//! The whole strategy: where rows are grouped, when panes come out, and how they relate.

use std::fmt;

use crate::time::FOREVER;
use crate::{Micros, Trigger, WindowFn, duration};

/// How a window's pane relates to the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accumulation {
    /// It holds only the rows since the last.
    Discarding,
    /// It holds all the rows so far.
    Accumulating,
    /// It holds all the rows so far, and the panes that it replaces are first taken back.
    Retracting,
}

/// The event time that a pane is stamped with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampCombiner {
    /// The last microsecond of its window.
    #[default]
    EndOfWindow,
    /// The earliest of its rows.
    Earliest,
    /// The latest of its rows.
    Latest,
}

/// How a collection is windowed. The default is the global window with the watermark trigger.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Windowing {
    /// Where in event time rows are grouped.
    pub windows: WindowFn,
    /// When panes come out.
    pub trigger: Trigger,
    /// How long past its end a window takes rows; may be [`FOREVER`].
    pub allowed_lateness: Micros,
    /// How panes relate; needed only if there can be several.
    pub accumulation: Option<Accumulation>,
    /// How panes are stamped.
    pub timestamp_combiner: TimestampCombiner,
}

impl Windowing {
    /// Whether a window can give more than one pane on a stream.
    pub fn can_fire_twice(&self) -> bool {
        self.trigger.can_fire_early() || (self.allowed_lateness > 0 && self.windows != WindowFn::Global)
    }

    /// Windows that end at or before this time have closed.
    pub fn closing_line(&self, watermark: Micros) -> Micros {
        match (watermark, self.allowed_lateness) {
            (FOREVER, _) => FOREVER,
            (_, FOREVER) => Micros::MIN,
            (_, lateness) => watermark.saturating_sub(lateness),
        }
    }
}

impl From<WindowFn> for Windowing {
    fn from(windows: WindowFn) -> Self {
        Self { windows, ..Self::default() }
    }
}

impl fmt::Display for Windowing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.windows)?;
        if self.trigger != Trigger::default() {
            write!(f, ", trigger {}", self.trigger)?;
        }
        match self.allowed_lateness {
            0 => {}
            FOREVER => write!(f, ", any lateness")?,
            lateness => write!(f, ", lateness {}", duration::to_text(lateness))?,
        }
        if let Some(accumulation) = self.accumulation {
            write!(f, ", {}", format!("{accumulation:?}").to_lowercase())?;
        }
        match self.timestamp_combiner {
            TimestampCombiner::EndOfWindow => Ok(()),
            TimestampCombiner::Earliest => write!(f, ", stamped earliest"),
            TimestampCombiner::Latest => write!(f, ", stamped latest"),
        }
    }
}

//! The Dataflow Model, written to be read: it keeps every row, and judges every open window in every step.
//!
//! It shares no code with the engine. Each transform is a function from a whole [`Stream`] to another.

mod aggregate;
mod count;
mod grouping;
mod stage;
mod trigger;
mod window;

use serde_json::{Map, Value};

pub use aggregate::{Function, Summary};
pub use grouping::Grouping;
pub use stage::Stage;
pub use trigger::{Rule, Trigger};
pub use window::{Mode, Stamp, Unit, Window, Windowing, Windows};

/// Microseconds.
pub type Time = i64;

pub const SECOND: Time = 1_000_000;
pub const BEGINNING: Time = Time::MIN;
pub const FOREVER: Time = Time::MAX;

pub type Fields = Map<String, Value>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub fields: Fields,
    pub time: Time,
    /// Where and when a grouping gave it, if one did.
    pub pane: Option<Pane>,
    /// Whether it takes back an equal row.
    pub retraction: bool,
}

impl Row {
    /// The field `v`, which is the one that every stage computes on.
    pub fn value(&self) -> Option<i64> {
        self.fields["v"].as_i64()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pane {
    pub window: Window,
    pub timing: Timing,
    /// How many panes of exactly this window came before.
    pub index: i64,
    /// How many of those were not early; -1 if this one is.
    pub nonspeculative_index: i64,
    /// Whether the window closed in the same step.
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timing {
    Early,
    OnTime,
    Late,
}

/// How far a stream has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    pub watermark: Time,
    /// No row before this time will be given or taken back by a retracting grouping upstream.
    pub settled: Time,
    /// Processing time.
    pub clock: Time,
}

impl Progress {
    pub const START: Self = Self { watermark: BEGINNING, settled: BEGINNING, clock: 0 };
}

/// Rows, which are judged against the progress `before` them, and then a move to `after`.
#[derive(Clone, Debug)]
pub struct Step {
    pub rows: Vec<Row>,
    pub before: Progress,
    pub after: Progress,
}

impl Step {
    pub fn timing(&self, window: Window) -> Timing {
        if self.before.watermark >= window.end {
            Timing::Late
        } else if self.after.watermark >= window.end {
            Timing::OnTime
        } else {
            Timing::Early
        }
    }
}

/// A batch is the stream of one step, in which the watermark goes from the beginning to forever.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    pub steps: Vec<Step>,
    /// Whether it comes from a retracting grouping.
    pub retracts: bool,
}

impl Stream {
    pub fn progress(&self) -> Progress {
        self.steps.last().map_or(Progress::START, |step| step.after)
    }

    /// Adds a step. Nothing moves backwards.
    pub fn push(&mut self, rows: Vec<Row>, to: Progress) {
        let before = self.progress();
        let after = Progress {
            watermark: to.watermark.max(before.watermark),
            settled: to.settled.max(before.settled),
            clock: to.clock.max(before.clock),
        };
        self.steps.push(Step { rows, before, after });
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.steps.iter().flat_map(|step| &step.rows)
    }
}

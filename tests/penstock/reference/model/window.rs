//! Where in event time rows are grouped.

use chrono::{DateTime, Datelike};
use chrono_tz::Tz;

use super::{FOREVER, SECOND, Time, Trigger};

/// From `start` up to, but without, `end`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub start: Time,
    pub end: Time,
}

impl Window {
    /// The years 1 to 9999.
    pub const GLOBAL: Self = Self { start: -62_135_596_800 * SECOND, end: 253_402_300_800 * SECOND - 1 };

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Windows {
    Global,
    Fixed { size: Time, offset: Time },
    Sliding { size: Time, period: Time, offset: Time },
    Sessions { gap: Time },
    Calendar { unit: Unit, zone: Tz },
    Count { size: usize, period: usize },
}

impl Windows {
    /// The windows of a row, in order, by its time alone.
    pub fn of(self, time: Time) -> Vec<Window> {
        match self {
            Self::Global => vec![Window::GLOBAL],
            Self::Fixed { size, offset } => Self::Sliding { size, period: size, offset }.of(time),
            Self::Sliding { size, period, offset } => {
                let near = (time - size - offset) / period - 1..=(time - offset) / period + 1;
                near.map(|n| Window { start: offset + n * period, end: offset + n * period + size })
                    .filter(|window| window.start <= time && time < window.end)
                    .collect()
            }
            Self::Sessions { gap } => vec![Window { start: time, end: time + gap }],
            Self::Calendar { unit, zone } => {
                let name = unit.name(time, zone);
                let start = first_time_near(time, |other| unit.name(other, zone) >= name);
                vec![Window { start, end: first_time_near(time, |other| unit.name(other, zone) > name) }]
            }
            Self::Count { .. } => vec![Window { start: time, end: time + 1 }],
        }
    }
}

/// The instant, within 400 days of `time`, from which `holds` does.
fn first_time_near(time: Time, holds: impl Fn(Time) -> bool) -> Time {
    let reach = 400 * 86_400 * SECOND;
    let (mut no, mut yes) = (time - reach, time + reach);
    while yes - no > 1 {
        let middle = no.midpoint(yes);
        if holds(middle) { yes = middle } else { no = middle }
    }
    yes
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Day,
    Week,
    Month,
    Year,
}

impl Unit {
    /// Which day, week, month or year a calendar on the wall shows. Weeks begin on Monday.
    fn name(self, time: Time, zone: Tz) -> (i32, u32) {
        let date = DateTime::from_timestamp_micros(time).unwrap().with_timezone(&zone).date_naive();
        match self {
            Self::Day => (date.year(), date.ordinal()),
            Self::Week => (date.iso_week().year(), date.iso_week().week()),
            Self::Month => (date.year(), date.month()),
            Self::Year => (date.year(), 0),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Discarding,
    Accumulating,
    Retracting,
}

/// The timestamp combiner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stamp {
    EndOfWindow,
    Earliest,
    Latest,
}

impl Stamp {
    /// The time of a pane, given the times of the rows that have a say in it.
    pub fn of(self, window: Window, times: impl Iterator<Item = Time>) -> Time {
        let chosen = match self {
            Self::EndOfWindow => None,
            Self::Earliest => times.min(),
            Self::Latest => times.max(),
        };
        chosen.unwrap_or(window.end - 1)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Windowing {
    pub windows: Windows,
    pub trigger: Trigger,
    pub lateness: Time,
    /// It may be left out if a window can fire only once.
    pub mode: Option<Mode>,
    pub stamp: Stamp,
}

impl Windowing {
    pub fn can_fire_twice(&self) -> bool {
        self.trigger.can_fire_early() || (self.lateness > 0 && self.windows != Windows::Global)
    }

    pub fn retracts(&self) -> bool {
        self.mode == Some(Mode::Retracting) && self.can_fire_twice()
    }

    /// The watermark at which a window closes.
    pub fn closing_time(&self, window: Window) -> Time {
        if self.lateness == FOREVER { FOREVER } else { window.end + self.lateness }
    }
}

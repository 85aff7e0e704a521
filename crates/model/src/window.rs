//! Windows, and the functions that assign rows to them.

use std::cmp::Ordering;
use std::fmt;

use crate::time::{MAX_TIME, MIN_TIME};
use crate::{Calendar, Micros, duration};

/// A half-open span of event time. Windows are ordered by their ends, the order in which the watermark passes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Window {
    /// The first instant in the window.
    pub start: Micros,
    /// The first instant after it.
    pub end: Micros,
}

impl Window {
    /// The window that holds all of event time.
    pub const GLOBAL: Self = Self { start: MIN_TIME, end: MAX_TIME };

    /// Whether `time` is in the window.
    #[inline]
    pub fn contains(self, time: Micros) -> bool {
        self.start <= time && time < self.end
    }

    /// Whether the two share an instant. Windows that only touch do not.
    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// The smallest window that holds both.
    #[inline]
    pub fn span(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

impl Ord for Window {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.end, self.start).cmp(&(other.end, other.start))
    }
}

impl PartialOrd for Window {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Windows of one size that start at a regular period. Fixed windows are those whose period is their size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sliding {
    /// The length of each window; above zero.
    pub size: Micros,
    /// The time between two starts; above zero.
    pub period: Micros,
    /// Where the starts lie, counted from the epoch.
    pub offset: Micros,
}

impl Sliding {
    fn last_start_by(&self, time: Micros) -> Micros {
        time - (time - self.offset).rem_euclid(self.period)
    }

    /// The first window whose end is after `time`. Where windows leave gaps, it may start after `time` too.
    pub fn first_ending_after(&self, time: Micros) -> Window {
        let start = self.last_start_by(time - self.size) + self.period;
        Window { start, end: start + self.size }
    }

    /// The span around `time` in which no window starts or ends, so that all its rows have the same windows.
    pub fn slice_of(&self, time: Micros) -> Window {
        let (last_start, next_end) = (self.last_start_by(time), self.first_ending_after(time).end);
        Window { start: last_start.max(next_end - self.period), end: next_end.min(last_start + self.period) }
    }
}

/// How rows are put in windows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WindowFn {
    /// One window for all of time.
    #[default]
    Global,
    /// Fixed or sliding windows.
    Sliding(Sliding),
    /// Runs of one key's rows that are less than `gap` apart.
    Sessions {
        /// The silence that ends a session; above zero.
        gap: Micros,
    },
    /// Days, weeks, months or years in a time zone.
    Calendar(Calendar),
    /// Runs of one key's rows, counted in event-time order.
    Count {
        /// The rows in a full window; above zero.
        size: usize,
        /// The rows between two starts; above zero.
        period: usize,
    },
    /// Windows that a program of the user's has given the rows.
    Custom {
        /// Whether a key's windows that overlap become one.
        merges: bool,
    },
}

impl WindowFn {
    /// Windows of one size, end to end.
    pub fn fixed(size: Micros, offset: Micros) -> Self {
        Self::Sliding(Sliding { size, period: size, offset })
    }

    /// The windows that a row is in by its time alone, in order. For sessions that is the window before any merge,
    /// and for count windows the row's own instant.
    pub fn windows_of(&self, time: Micros) -> impl Iterator<Item = Window> + use<> {
        let (first, period) = match *self {
            Self::Sliding(sliding) => (sliding.first_ending_after(time), Some(sliding.period)),
            _ => (self.slice_of(time), None),
        };
        let next = move |last: &Window| period.map(|by| Window { start: last.start + by, end: last.end + by });
        std::iter::successors(Some(first), next).take_while(move |window| window.start <= time)
    }

    /// The span that a row's value is first gathered under: its one window, or its slice where windows overlap.
    #[inline]
    pub fn slice_of(&self, time: Micros) -> Window {
        match *self {
            Self::Global => Window::GLOBAL,
            Self::Sliding(sliding) => sliding.slice_of(time),
            Self::Sessions { gap } => Window { start: time, end: time + gap },
            Self::Calendar(calendar) => calendar.window_of(time),
            Self::Count { .. } | Self::Custom { .. } => Window { start: time, end: time + 1 },
        }
    }

    /// The sliding windows, if a slice is not simply a window.
    pub fn sliced(&self) -> Option<Sliding> {
        match *self {
            Self::Sliding(sliding) if sliding.size != sliding.period => Some(sliding),
            _ => None,
        }
    }
}

impl fmt::Display for WindowFn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = duration::to_text;
        match *self {
            Self::Global => write!(f, "the global window"),
            Self::Sliding(Sliding { size, period, offset }) => {
                if size == period {
                    write!(f, "fixed windows of {}", text(size))?;
                } else {
                    write!(f, "sliding windows of {} every {}", text(size), text(period))?;
                }
                if offset == 0 { Ok(()) } else { write!(f, " offset by {}", text(offset)) }
            }
            Self::Sessions { gap } => write!(f, "sessions with a gap of {}", text(gap)),
            Self::Calendar(Calendar { unit, zone }) => {
                write!(f, "calendar {}s in {zone}", format!("{unit:?}").to_lowercase())
            }
            Self::Count { size, period } => write!(f, "windows of {size} rows every {period}"),
            Self::Custom { merges } => write!(f, "custom windows{}", if merges { " that merge" } else { "" }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_in_exactly_the_windows_that_contain_it_and_so_is_its_whole_slice() {
        for (size, period, offset) in [(5, 5, 0), (5, 3, 1), (6, 2, 0), (2, 5, 3), (7, 7, 9)] {
            let function = WindowFn::Sliding(Sliding { size, period, offset });
            let naive = |time| {
                let all = (-20..20).map(|n| Window { start: offset + n * period, end: offset + n * period + size });
                all.filter(|window| window.contains(time)).collect::<Vec<_>>()
            };
            for time in -15..15 {
                assert_eq!(function.windows_of(time).collect::<Vec<_>>(), naive(time));
                let slice = function.slice_of(time);
                assert!(slice.contains(time));
                assert!(
                    (slice.start..slice.end)
                        .all(|other| naive(other) == naive(time) && function.slice_of(other) == slice)
                );
            }
        }
    }
}

//! Triggers, as a pipeline states them.

use std::fmt;

use crate::{Micros, duration};

/// When, in processing time, a window's panes come out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// When the watermark reaches the window's end.
    Watermark {
        /// Repeated before the end.
        early: Option<Box<Trigger>>,
        /// Repeated after it; by default, each step that brings rows.
        late: Option<Box<Trigger>>,
    },
    /// When the pane has at least this many rows.
    Count(u64),
    /// At the first multiple of this length after the pane's first row.
    Period(Micros),
    /// This long after the pane's first row.
    Delay(Micros),
    /// On a row that matches a predicate, in the generic expression language.
    When(String),
    /// Each time `each` fires.
    Repeat {
        /// What is repeated.
        each: Box<Trigger>,
        /// Fires once, and ends the repetition.
        until: Option<Box<Trigger>>,
    },
    /// Each in turn, the next starting when the one before has finished.
    Sequence(Vec<Trigger>),
    /// Once, when the first of these fires.
    Any(Vec<Trigger>),
    /// Once, when all of these have.
    All(Vec<Trigger>),
}

impl Default for Trigger {
    fn default() -> Self {
        Self::Watermark { early: None, late: None }
    }
}

impl Trigger {
    /// Fires in each step that brings rows.
    pub fn each_step() -> Self {
        Self::Repeat { each: Box::new(Self::Count(1)), until: None }
    }

    /// Whether it can fire before the watermark reaches the window's end.
    pub fn can_fire_early(&self) -> bool {
        match self {
            Self::Watermark { early, .. } => early.as_deref().is_some_and(Self::can_fire_early),
            Self::Count(_) | Self::Period(_) | Self::Delay(_) | Self::When(_) => true,
            Self::Repeat { each, until } => each.can_fire_early() || until.as_deref().is_some_and(Self::can_fire_early),
            Self::Sequence(parts) => parts.first().is_some_and(Self::can_fire_early),
            Self::Any(parts) => parts.iter().any(Self::can_fire_early),
            Self::All(parts) => parts.iter().all(Self::can_fire_early),
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |parts: &[Self]| parts.iter().map(Self::to_string).collect::<Vec<_>>().join(", ");
        match self {
            Self::Watermark { early: None, late: None } => write!(f, "watermark"),
            Self::Watermark { early: Some(early), late: None } => write!(f, "watermark(early {early})"),
            Self::Watermark { early: None, late: Some(late) } => write!(f, "watermark(late {late})"),
            Self::Watermark { early: Some(early), late: Some(late) } => {
                write!(f, "watermark(early {early}, late {late})")
            }
            Self::Count(rows) => write!(f, "count {rows}"),
            Self::Period(length) => write!(f, "period {}", duration::to_text(*length)),
            Self::Delay(length) => write!(f, "delay {}", duration::to_text(*length)),
            Self::When(predicate) => write!(f, "when {predicate}"),
            Self::Repeat { each, until: None } => write!(f, "repeat({each})"),
            Self::Repeat { each, until: Some(until) } => write!(f, "repeat({each}, until {until})"),
            Self::Sequence(parts) => write!(f, "sequence({})", list(parts)),
            Self::Any(parts) => write!(f, "any({})", list(parts)),
            Self::All(parts) => write!(f, "all({})", list(parts)),
        }
    }
}

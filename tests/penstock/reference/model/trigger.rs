//! When in processing time a window gives its panes.

use super::{Row, Time, Timing};

/// A trigger, with what it has seen of one window. It starts, and restarts, having seen nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    pub rule: Rule,
    /// The rows since it started: the clock when each came, and its value.
    seen: Vec<(Time, Option<i64>)>,
    /// It has fired for the last time.
    finished: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    Watermark {
        early: Option<Box<Trigger>>,
        late: Option<Box<Trigger>>,
    },
    Count(usize),
    Period(Time),
    Delay(Time),
    /// On a row whose value is above this.
    Above(i64),
    Repeat {
        each: Box<Trigger>,
        until: Option<Box<Trigger>>,
    },
    Sequence(Vec<Trigger>),
    Any(Vec<Trigger>),
    All(Vec<Trigger>),
}

impl From<Rule> for Trigger {
    fn from(rule: Rule) -> Self {
        Self { rule, seen: Vec::new(), finished: false }
    }
}

impl Default for Trigger {
    fn default() -> Self {
        Rule::Watermark { early: None, late: None }.into()
    }
}

impl Trigger {
    /// The trigger of a grouping that inherits its windowing.
    pub fn on_every_row() -> Self {
        Rule::Repeat { each: Box::new(Rule::Count(1).into()), until: None }.into()
    }

    pub fn can_fire_early(&self) -> bool {
        match &self.rule {
            Rule::Watermark { early, .. } => early.as_deref().is_some_and(Self::can_fire_early),
            Rule::Count(_) | Rule::Period(_) | Rule::Delay(_) | Rule::Above(_) => true,
            Rule::Repeat { each, until } => each.can_fire_early() || until.as_deref().is_some_and(Self::can_fire_early),
            Rule::Sequence(parts) => parts[0].can_fire_early(),
            Rule::Any(parts) => parts.iter().any(Self::can_fire_early),
            Rule::All(parts) => parts.iter().all(Self::can_fire_early),
        }
    }

    fn parts(&mut self) -> Vec<&mut Self> {
        match &mut self.rule {
            Rule::Watermark { early, late } => early.iter_mut().chain(late).map(Box::as_mut).collect(),
            Rule::Repeat { each, until } => [each].into_iter().chain(until).map(Box::as_mut).collect(),
            Rule::Sequence(parts) | Rule::Any(parts) | Rule::All(parts) => parts.iter_mut().collect(),
            Rule::Count(_) | Rule::Period(_) | Rule::Delay(_) | Rule::Above(_) => Vec::new(),
        }
    }

    pub fn see(&mut self, row: &Row, clock: Time) {
        self.seen.push((clock, row.value()));
        self.parts().into_iter().for_each(|part| part.see(row, clock));
    }

    fn restart(&mut self) {
        (self.seen, self.finished) = (Vec::new(), false);
        self.parts().into_iter().for_each(Self::restart);
    }

    /// Takes in the trigger of a session that merges with this one's.
    pub fn merge(&mut self, other: &mut Self) {
        self.seen.append(&mut other.seen);
        self.finished |= other.finished;
        self.parts().into_iter().zip(other.parts()).for_each(|(part, other)| part.merge(other));
    }

    /// Goes back to waiting for the watermark, in a session whose end has moved ahead of it. Any other condition that
    /// has fired stays fired. `once` says that it is inside an `until`, `any` or `all`.
    pub fn reopen(&mut self, once: bool) {
        let reopened = |part: &mut Self, once| {
            part.reopen(once);
            part.finished
        };
        self.finished = match &mut self.rule {
            Rule::Watermark { early, late } => {
                late.iter_mut().for_each(|late| late.reopen(once));
                early.as_mut().is_some_and(|early| reopened(early, once)) && once
            }
            Rule::Repeat { each, until } => {
                (reopened(each, once) && once) | until.as_mut().is_some_and(|until| reopened(until, true))
            }
            Rule::Sequence(parts) if once => reopened(&mut parts[0], true),
            Rule::Sequence(parts) => parts.iter_mut().fold(true, |all, part| all & reopened(part, false)),
            Rule::Any(parts) => parts.iter_mut().fold(false, |any, part| any | reopened(part, true)),
            Rule::All(parts) => parts.iter_mut().fold(true, |all, part| all & reopened(part, true)),
            Rule::Count(_) | Rule::Period(_) | Rule::Delay(_) | Rule::Above(_) => self.finished,
        };
    }

    /// Whether its first firing is due, or past. That is all that `until`, `any` and `all` ask of their parts.
    fn is_met(&self, timing: Timing, clock: Time) -> bool {
        let met = |part: &Self| part.is_met(timing, clock);
        let first = self.seen.iter().map(|(clock, _)| *clock).min();
        match &self.rule {
            _ if self.finished => true,
            Rule::Watermark { early, .. } => timing != Timing::Early || early.as_deref().is_some_and(met),
            Rule::Count(rows) => self.seen.len() >= *rows,
            Rule::Period(period) => first.is_some_and(|first| clock / period > first / period),
            Rule::Delay(delay) => first.is_some_and(|first| clock >= first + delay),
            Rule::Above(bound) => self.seen.iter().any(|(_, value)| *value > Some(*bound)),
            Rule::Repeat { each, until } => met(each) || until.as_deref().is_some_and(met),
            Rule::Sequence(parts) => met(&parts[0]),
            Rule::Any(parts) => parts.iter().any(met),
            Rule::All(parts) => parts.iter().all(met),
        }
    }

    /// Judges it, once a step.
    pub fn fires(&mut self, timing: Timing, clock: Time) -> bool {
        if self.finished {
            return false;
        }
        match &mut self.rule {
            Rule::Watermark { early, late } => {
                let fires = match timing {
                    Timing::Early => early.as_mut().is_some_and(|early| early.fires_again(timing, clock)),
                    Timing::OnTime => true,
                    Timing::Late => late.as_mut().is_none_or(|late| late.fires_again(timing, clock)),
                };
                for (part, turn) in [(early, Timing::Early), (late, Timing::Late)] {
                    part.iter_mut().filter(|_| fires && turn != timing).for_each(|part| part.restart());
                }
                fires
            }
            Rule::Repeat { each, until } => {
                self.finished = until.as_mut().is_some_and(|until| until.fires_once(timing, clock));
                if self.finished {
                    each.forget_rows();
                }
                self.finished || each.fires_again(timing, clock)
            }
            Rule::Sequence(parts) => {
                let turn = parts.iter().position(|part| !part.finished);
                let fires = turn.is_some_and(|turn| parts[turn].fires(timing, clock));
                let others = parts.iter_mut().enumerate().filter(|(place, _)| fires && Some(*place) != turn);
                others.for_each(|(_, part)| part.forget_rows());
                self.finished = parts.iter().all(|part| part.finished);
                fires
            }
            _ => self.fires_once(timing, clock),
        }
    }

    /// Judges a trigger that is repeated.
    fn fires_again(&mut self, timing: Timing, clock: Time) -> bool {
        let fires = self.fires(timing, clock);
        if self.finished {
            self.restart();
        }
        fires
    }

    /// Judges a trigger that finishes when it first fires, as do the parts that made it fire.
    fn fires_once(&mut self, timing: Timing, clock: Time) -> bool {
        self.finished = self.is_met(timing, clock);
        if self.finished {
            self.parts().into_iter().for_each(|part| _ = part.fires_once(timing, clock));
            self.forget_rows();
        }
        self.finished
    }

    /// A pane has taken the rows that it was counting.
    fn forget_rows(&mut self) {
        self.seen.clear();
        self.parts().into_iter().for_each(Self::forget_rows);
    }
}

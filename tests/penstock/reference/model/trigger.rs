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
    Watermark { early: Option<Box<Trigger>>, late: Option<Box<Trigger>> },
    Count(usize),
    Period(Time),
    Delay(Time),
    /// On a row whose value is above this.
    Above(i64),
    Repeat { each: Box<Trigger>, until: Option<Box<Trigger>> },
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

    /// Goes back to waiting for the watermark, in a session whose end has moved ahead of it.
    pub fn reopen(&mut self, clock: Time) {
        self.parts().into_iter().for_each(|part| part.reopen(clock));
        self.finished &= match &self.rule {
            Rule::Repeat { until, .. } => until.as_ref().is_some_and(|until| until.is_met(Timing::Early, clock)),
            Rule::Sequence(parts) => parts.iter().all(|part| part.finished),
            _ => self.is_met(Timing::Early, clock),
        };
    }

    /// Whether its first firing is due, or past. That is all that `until`, `any` and `all` ask of their parts.
    fn is_met(&self, timing: Timing, clock: Time) -> bool {
        let met = |part: &Self| part.is_met(timing, clock);
        let first = self.seen.iter().map(|(clock, _)| *clock).min();
        match &self.rule {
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
                let idle = [(early, Timing::Early), (late, Timing::Late)].into_iter().filter(|(_, own)| *own != timing);
                idle.filter_map(|(part, _)| part.as_mut()).filter(|_| fires).for_each(|part| part.forget_pane());
                fires
            }
            Rule::Repeat { each, until } => {
                self.finished = until.as_ref().is_some_and(|until| until.is_met(timing, clock));
                if self.finished {
                    each.forget_pane();
                }
                self.finished || each.fires_again(timing, clock)
            }
            Rule::Sequence(parts) => {
                let turn = parts.iter().position(|part| !part.finished);
                let fires = turn.is_some_and(|turn| parts[turn].fires(timing, clock));
                let idle = parts.iter_mut().enumerate().filter(|(index, _)| fires && Some(*index) != turn);
                idle.for_each(|(_, part)| part.forget_pane());
                self.finished = parts.iter().all(|part| part.finished);
                fires
            }
            _ => {
                self.finished = self.is_met(timing, clock);
                self.finished
            }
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

    /// Another trigger gave a pane, whose rows do not count for this one. What has finished stays so.
    fn forget_pane(&mut self) {
        match &mut self.rule {
            Rule::Repeat { each, .. } if self.finished => each.forget_pane(),
            Rule::Watermark { .. } | Rule::Repeat { .. } | Rule::Sequence(_) => {
                self.parts().into_iter().for_each(Self::forget_pane)
            }
            _ if self.finished => {}
            _ => self.restart(),
        }
    }
}

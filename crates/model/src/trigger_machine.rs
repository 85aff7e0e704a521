//! The one machine that runs every trigger.
//!
//! A trigger compiles to a tree whose leaves are conditions. Only the leaves have state, one number each; whether a
//! composite has finished is worked out from them. So merging two windows' triggers is merging their leaves.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{Micros, Timing, Trigger};

/// One window's place in its trigger: a number for each condition.
pub type TriggerState = SmallVec<[i64; 3]>;

/// The state of a condition that has no rows behind it.
const UNSET: i64 = i64::MAX;
/// The state of a condition that has fired.
const FINISHED: i64 = i64::MIN;

/// What a trigger is judged against, at the end of a step.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// Where the watermark stands against the window's end.
    pub timing: Timing,
    /// Processing time.
    pub clock: Micros,
}

#[derive(Clone, Copy, Debug)]
enum Condition {
    /// Holds the rows so far, which add up in a merge.
    Count(i64),
    /// Holds a deadline; the earliest survives a merge.
    Period(Micros),
    /// Holds a deadline; the earliest survives a merge.
    Delay(Micros),
    /// Is set once the numbered predicate has matched.
    When(usize),
    /// Holds only whether it has fired, which is forgotten when a session's end moves ahead of the watermark.
    EndOfWindow,
}

#[derive(Debug)]
enum Kind {
    Leaf,
    Any(Vec<Node>),
    All(Vec<Node>),
    Sequence(Vec<Node>),
    Repeat { each: Box<Node>, until: Option<Box<Node>> },
    Watermark { early: Option<Box<Node>>, late: Box<Node> },
}

#[derive(Debug)]
struct Node {
    kind: Kind,
    /// The conditions at and below this node.
    leaves: Range<usize>,
}

/// A compiled trigger. It is shared by all windows, each of which has its own [`TriggerState`].
#[derive(Debug)]
pub struct TriggerMachine {
    root: Node,
    conditions: Vec<Condition>,
    predicates: Vec<String>,
}

#[derive(Default)]
struct Compiler {
    conditions: Vec<Condition>,
    predicates: Vec<String>,
}

impl Compiler {
    /// With `once`, the result fires when `trigger` first would, and then finishes.
    fn node(&mut self, trigger: &Trigger, once: bool) -> Node {
        let first = self.conditions.len();
        let kind = match trigger {
            Trigger::Count(rows) => self.leaf(Condition::Count(i64::try_from(*rows).unwrap_or(i64::MAX))),
            Trigger::Period(length) => self.leaf(Condition::Period(*length)),
            Trigger::Delay(length) => self.leaf(Condition::Delay(*length)),
            Trigger::When(predicate) => {
                self.predicates.push(predicate.clone());
                self.leaf(Condition::When(self.predicates.len() - 1))
            }
            Trigger::Any(parts) => Kind::Any(self.nodes(parts, true)),
            Trigger::All(parts) => Kind::All(self.nodes(parts, true)),
            Trigger::Sequence(parts) if once => Kind::Any(self.nodes(parts.first(), true)),
            Trigger::Sequence(parts) => Kind::Sequence(self.nodes(parts, false)),
            Trigger::Repeat { each, until } if once => {
                Kind::Any(self.nodes([&**each].into_iter().chain(until.as_deref()), true))
            }
            Trigger::Repeat { each, until } => Kind::Repeat {
                each: Box::new(self.node(each, false)),
                until: until.as_ref().map(|until| Box::new(self.node(until, true))),
            },
            Trigger::Watermark { early, .. } if once => {
                let mut parts = vec![Node { kind: self.leaf(Condition::EndOfWindow), leaves: first..first + 1 }];
                parts.extend(self.nodes(early.as_deref(), true));
                Kind::Any(parts)
            }
            Trigger::Watermark { early, late } => Kind::Watermark {
                early: early.as_ref().map(|early| Box::new(self.node(early, false))),
                late: Box::new(self.node(late.as_deref().unwrap_or(&Trigger::Count(1)), false)),
            },
        };
        Node { kind, leaves: first..self.conditions.len() }
    }

    fn nodes<'a>(&mut self, parts: impl IntoIterator<Item = &'a Trigger>, once: bool) -> Vec<Node> {
        parts.into_iter().map(|part| self.node(part, once)).collect()
    }

    fn leaf(&mut self, condition: Condition) -> Kind {
        self.conditions.push(condition);
        Kind::Leaf
    }
}

impl TriggerMachine {
    /// Compiles a trigger.
    pub fn new(trigger: &Trigger) -> Self {
        let mut compiler = Compiler::default();
        let root = compiler.node(trigger, false);
        Self { root, conditions: compiler.conditions, predicates: compiler.predicates }
    }

    /// The predicates of its `when` conditions, as [`TriggerMachine::on_rows`] numbers them.
    pub fn predicates(&self) -> &[String] {
        &self.predicates
    }

    /// The state of a window that has seen nothing.
    pub fn start(&self) -> TriggerState {
        SmallVec::from_elem(UNSET, self.conditions.len())
    }

    /// Takes in a step's rows. Parts of the trigger whose turn has not come hear of them too, so that rows stay
    /// counted when a merge changes whose turn it is.
    pub fn on_rows(&self, state: &mut [i64], rows: i64, matched: impl Fn(usize) -> bool, clock: Micros) {
        for (condition, held) in self.conditions.iter().zip(state) {
            let new = match *condition {
                Condition::Count(_) => rows,
                Condition::Period(length) => (clock.div_euclid(length) + 1).saturating_mul(length),
                Condition::Delay(length) => clock.saturating_add(length),
                Condition::When(predicate) if matched(predicate) => 1,
                Condition::When(_) | Condition::EndOfWindow => UNSET,
            };
            *held = condition.merge(*held, new);
        }
    }

    /// Takes in the state of a session that has merged into this one.
    pub fn merge(&self, state: &mut [i64], other: &[i64]) {
        for ((condition, held), other) in self.conditions.iter().zip(state).zip(other) {
            *held = condition.merge(*held, *other);
        }
    }

    /// Goes back to waiting for the watermark, for a session whose end is now ahead of it.
    pub fn reopen(&self, state: &mut [i64]) {
        for (condition, held) in self.conditions.iter().zip(state) {
            if matches!(condition, Condition::EndOfWindow) {
                *held = UNSET;
            }
        }
    }

    /// Whether the trigger would fire now.
    pub fn is_ready(&self, state: &[i64], moment: Moment) -> bool {
        self.ready(&self.root, state, moment)
    }

    /// Judges the trigger, and moves it on if it fires.
    pub fn fire(&self, state: &mut [i64], moment: Moment) -> bool {
        let ready = self.is_ready(state, moment);
        if ready {
            self.on_fire(&self.root, state, moment);
        }
        ready
    }

    /// The first processing time after `clock` at which the trigger must be judged again.
    pub fn next_timer(&self, state: &[i64], clock: Micros) -> Option<Micros> {
        let timers = self
            .conditions
            .iter()
            .zip(state)
            .filter(|(condition, _)| matches!(condition, Condition::Period(_) | Condition::Delay(_)));
        timers.map(|(_, deadline)| *deadline).filter(|&deadline| deadline > clock && deadline != UNSET).min()
    }

    fn ready(&self, node: &Node, state: &[i64], moment: Moment) -> bool {
        let ready = |part: &Node| self.ready(part, state, moment);
        match &node.kind {
            Kind::Leaf => self.conditions[node.leaves.start].is_met(state[node.leaves.start], moment),
            Kind::Any(parts) => !node.is_finished(state) && parts.iter().any(ready),
            Kind::All(parts) => {
                !node.is_finished(state) && parts.iter().all(|part| part.is_finished(state) || ready(part))
            }
            Kind::Sequence(parts) => parts.iter().find(|part| !part.is_finished(state)).is_some_and(ready),
            Kind::Repeat { each, until } => {
                !node.is_finished(state) && (ready(each) || until.as_deref().is_some_and(ready))
            }
            Kind::Watermark { early, late } => match moment.timing {
                Timing::Early => early.as_deref().is_some_and(ready),
                Timing::OnTime => true,
                Timing::Late => ready(late),
            },
        }
    }

    fn on_fire(&self, node: &Node, state: &mut [i64], moment: Moment) {
        match &node.kind {
            Kind::Leaf => state[node.leaves.start] = FINISHED,
            Kind::Any(parts) | Kind::All(parts) => {
                for part in parts {
                    if self.ready(part, state, moment) {
                        self.on_fire(part, state, moment);
                    }
                }
                node.forget_rows(state);
            }
            Kind::Sequence(parts) => {
                let turn = parts.iter().position(|part| !part.is_finished(state));
                for (place, part) in parts.iter().enumerate() {
                    if Some(place) == turn { self.on_fire(part, state, moment) } else { part.forget_rows(state) }
                }
            }
            Kind::Repeat { until: Some(until), each } if self.ready(until, state, moment) => {
                self.on_fire(until, state, moment);
                each.forget_rows(state);
            }
            Kind::Repeat { each, .. } => self.on_repeated_fire(each, state, moment),
            Kind::Watermark { early: Some(early), late } if moment.timing == Timing::Early => {
                self.on_repeated_fire(early, state, moment);
                late.restart(state);
            }
            Kind::Watermark { early, late } if moment.timing == Timing::Late => {
                self.on_repeated_fire(late, state, moment);
                early.iter().for_each(|early| early.restart(state));
            }
            Kind::Watermark { .. } => node.restart(state),
        }
    }

    fn on_repeated_fire(&self, node: &Node, state: &mut [i64], moment: Moment) {
        self.on_fire(node, state, moment);
        if node.is_finished(state) {
            node.restart(state);
        }
    }
}

impl Node {
    fn is_finished(&self, state: &[i64]) -> bool {
        match &self.kind {
            Kind::Leaf => state[self.leaves.start] == FINISHED,
            Kind::Any(parts) => parts.iter().any(|part| part.is_finished(state)),
            Kind::All(parts) | Kind::Sequence(parts) => parts.iter().all(|part| part.is_finished(state)),
            Kind::Repeat { until, .. } => until.as_ref().is_some_and(|until| until.is_finished(state)),
            Kind::Watermark { .. } => false,
        }
    }

    fn restart(&self, state: &mut [i64]) {
        state[self.leaves.clone()].fill(UNSET);
    }

    /// A pane has taken the rows that these conditions were counting.
    fn forget_rows(&self, state: &mut [i64]) {
        state[self.leaves.clone()].iter_mut().filter(|held| **held != FINISHED).for_each(|held| *held = UNSET);
    }
}

impl Condition {
    fn merge(self, one: i64, other: i64) -> i64 {
        let (low, high) = (one.min(other), one.max(other));
        if matches!(self, Self::Count(_)) && low != FINISHED && high != UNSET { low + high } else { low }
    }

    fn is_met(self, held: i64, moment: Moment) -> bool {
        match self {
            _ if held == FINISHED => false,
            Self::EndOfWindow => moment.timing != Timing::Early,
            _ if held == UNSET => false,
            Self::Count(rows) => held >= rows,
            Self::Period(_) | Self::Delay(_) => held <= moment.clock,
            Self::When(_) => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Timing::{Early, Late, OnTime};
    use Trigger::{All, Any, Count, Delay, Period, Sequence};

    fn repeat(each: Trigger, until: Option<Trigger>) -> Trigger {
        Trigger::Repeat { each: Box::new(each), until: until.map(Box::new) }
    }

    /// Runs steps of (rows, timing, clock), and spells each as `x` if the trigger fired.
    fn transcript(trigger: &Trigger, steps: &[(i64, Timing, Micros)]) -> String {
        let machine = TriggerMachine::new(trigger);
        let mut state = machine.start();
        let step = |&(rows, timing, clock)| {
            if rows > 0 {
                machine.on_rows(&mut state, rows, |_| false, clock);
            }
            if machine.fire(&mut state, Moment { timing, clock }) { 'x' } else { '.' }
        };
        steps.iter().map(step).collect()
    }

    #[test]
    fn until_counts_across_the_panes_that_it_ends() {
        assert_eq!(transcript(&repeat(Count(2), Some(Count(5))), &[(1, Early, 0); 8]), ".x.xx...");
    }

    #[test]
    fn a_repeated_sequence_starts_over() {
        assert_eq!(transcript(&repeat(Sequence(vec![Count(1), Count(3)]), None), &[(1, Early, 0); 8]), "x..xx..x");
    }

    #[test]
    fn a_period_is_the_next_multiple_and_a_delay_counts_from_the_first_row() {
        let steps = [(1, Early, 10), (1, Early, 14), (0, Early, 15), (0, Early, 19), (0, Early, 20)];
        assert_eq!(transcript(&Period(10), &steps), "....x");
        assert_eq!(transcript(&Delay(5), &steps), "..x..");
    }

    #[test]
    fn the_watermark_fires_once_inside_any_and_all() {
        let steps = [(1, Early, 0), (0, OnTime, 0), (1, Late, 0), (1, Late, 0)];
        assert_eq!(transcript(&Trigger::default(), &steps), ".xxx");
        assert_eq!(transcript(&Any(vec![Trigger::default(), Count(9)]), &steps), ".x..");
        assert_eq!(transcript(&All(vec![Trigger::default(), Count(2)]), &steps), "..x.");
    }

    #[test]
    fn a_merge_adds_counts_and_keeps_the_earliest_timer() {
        let machine = TriggerMachine::new(&All(vec![Count(3), Delay(10)]));
        let (mut one, mut other) = (machine.start(), machine.start());
        machine.on_rows(&mut one, 1, |_| false, 7);
        machine.on_rows(&mut other, 2, |_| false, 2);
        machine.merge(&mut one, &other);
        assert_eq!(machine.next_timer(&one, 7), Some(12));
        assert!(machine.fire(&mut one, Moment { timing: Early, clock: 12 }));
    }
}

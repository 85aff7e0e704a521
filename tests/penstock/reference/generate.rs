//! Makes random cases from a seed. Times are a few ticks apart, so that rows often tie and fall on boundaries.

use chrono_tz::{America, Asia, Australia, UTC};
use fastrand::Rng;
use serde_json::json;

use super::case::{Branch, Case, Event, seconds};
use super::model::{
    FOREVER, Function, Grouping, Mode, Row, Rule, SECOND, Stage, Stamp, Summary, Time, Trigger, Unit, Windowing,
    Windows,
};

const HOUR: Time = 3600 * SECOND;
const BRANCHES: usize = 24;

pub fn case(seed: u64) -> Case {
    let mut random = Rng::with_seed(seed);
    // Around the epoch, around a change of the clocks in March 2026, and around the turn of that year.
    let scales = [
        (0, SECOND),
        (0, SECOND),
        (0, SECOND),
        (1_772_841_600 * SECOND, 5 * HOUR),
        (1_765_843_200 * SECOND, 72 * HOUR),
    ];
    let (origin, tick) = random.choice(scales).unwrap();
    let mut generator = Generator { random, origin, tick };
    Case { events: generator.events(), branches: (0..BRANCHES).map(|_| generator.branch()).collect(), batch: false }
}

struct Generator {
    random: Rng,
    origin: Time,
    tick: Time,
}

impl Generator {
    fn one_in(&mut self, times: usize) -> bool {
        self.random.usize(..times) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn ticks(&mut self, least: i64, most: i64) -> Time {
        self.random.i64(least..=most) * self.tick
    }

    fn events(&mut self) -> Vec<Event> {
        let (mut watermark, mut clock) = (self.origin - 8 * self.tick, 0);
        let tardiness = self.pick(&[0, 3, 10, 10]);
        // In a crowd, a step has enough rows of one key for them to be combined before the exchange.
        let crowd = self.pick(&[4, 4, 4, 4, 4, 25]);
        let mut events = vec![Event::Rows(vec![row("a".into(), Some(1), watermark + self.ticks(0, 9))])];
        for _ in 0..self.random.usize(10..40) {
            events.push(match self.random.usize(..4) {
                0 => {
                    watermark += self.ticks(1, 5);
                    Event::Watermark(watermark)
                }
                1 => {
                    clock += self.random.i64(1..=4) * SECOND;
                    Event::Clock(clock)
                }
                _ => Event::Rows((0..self.random.usize(1..=crowd)).map(|_| self.row(watermark, tardiness)).collect()),
            });
        }
        events
    }

    fn row(&mut self, watermark: Time, tardiness: i64) -> Row {
        let time = watermark + self.ticks(-tardiness, 9) + self.pick(&[0, 0, 0, 0, 0, 0, 1, self.tick - 1]);
        let value = (!self.one_in(8)).then(|| self.random.i64(-3..=6));
        row(self.pick(&[Some("a"), Some("a"), Some("a"), Some("b"), Some("b"), Some("c"), None]), value, time)
    }

    fn branch(&mut self) -> Branch {
        let mut stages = Vec::new();
        if self.tick == SECOND && self.one_in(5) {
            stages.push(Stage::Trail(self.ticks(0, 8)));
        }
        if self.one_in(8) {
            stages.push(self.deduplicate());
            if self.one_in(2) {
                return Branch { stages, shows_panes: false };
            }
        }
        let windowing = self.windowing(false, false);
        let mut last = Grouping { keyed: !self.one_in(4), summary: self.summary(), windowing, inherited: false };
        stages.push(Stage::Group(last.clone()));
        while stages.len() < 7 && self.one_in(2) {
            stages.push(self.row_stage(&last));
            let is_keyed = matches!(stages.last(), Some(Stage::Rekey(_)));
            if is_keyed && !last.windowing.retracts() && self.one_in(6) {
                stages.push(self.deduplicate());
                // Of two rows that differ only in their panes, either may be the one kept.
                return Branch { stages, shows_panes: false };
            }
            if last.windowing.mode == Some(Mode::Accumulating) || self.one_in(5) {
                break;
            }
            let keyed = is_keyed && !self.one_in(3);
            let inherited = self.one_in(2);
            let retracts = last.windowing.mode == Some(Mode::Retracting);
            let windowing = if inherited { last.windowing } else { self.windowing(true, retracts) };
            last = Grouping { keyed, summary: self.summary(), windowing, inherited };
            stages.push(Stage::Group(last.clone()));
        }
        Branch { stages, shows_panes: !self.one_in(4) }
    }

    fn deduplicate(&mut self) -> Stage {
        Stage::Deduplicate { within: (!self.one_in(4)).then(|| self.ticks(1, 4)) }
    }

    fn row_stage(&mut self, after: &Grouping) -> Stage {
        let bound = self.random.i64(0..=5);
        match &after.summary {
            Summary::Combine(functions) if functions.contains(&("all", Function::Group)) && self.one_in(2) => {
                Stage::Explode
            }
            Summary::Combine(functions) if functions.len() == 1 && !after.keyed && self.one_in(2) => {
                Stage::Filter(bound)
            }
            _ => Stage::Rekey(bound),
        }
    }

    fn summary(&mut self) -> Summary {
        use Function::*;
        if self.one_in(5) {
            return Summary::Top { n: self.random.usize(1..=3), descending: self.one_in(2) };
        }
        let mut functions = vec![("v", self.pick(&[Count, Sum, Sum, Min, Max, CountDistinct]))];
        let others = [
            ("n", Count),
            ("sum", Sum),
            ("min", Min),
            ("max", Max),
            ("mean", Mean),
            ("all", Group),
            ("median", Median),
        ];
        if self.one_in(2) {
            functions.extend(others.into_iter().filter(|_| self.one_in(3)));
        }
        Summary::Combine(functions)
    }

    /// One that is not refused. Rows from a grouping have no order for count windows to settle ties by.
    fn windowing(&mut self, regroups: bool, input_retracts: bool) -> Windowing {
        loop {
            let windows = self.windows();
            let plain = matches!(windows, Windows::Count { .. }) || self.one_in(5);
            let trigger = if plain || self.one_in(8) { Trigger::default() } else { self.trigger(3) };
            let lateness = if plain { 0 } else { self.pick(&[0, self.tick, 3 * self.tick, 10 * self.tick, FOREVER]) };
            let modes = [Mode::Retracting, Mode::Retracting, Mode::Accumulating, Mode::Discarding];
            let mode = (!plain).then(|| self.pick(if input_retracts { &modes[..3] } else { &modes }));
            let stamp = self.pick(&[Stamp::EndOfWindow, Stamp::EndOfWindow, Stamp::Earliest, Stamp::Latest]);
            let refused = match windows {
                Windows::Global => !trigger.can_fire_early(),
                Windows::Sessions { .. } => input_retracts,
                Windows::Count { .. } => regroups,
                _ => false,
            };
            if !refused {
                return Windowing { windows, trigger, lateness, mode, stamp };
            }
        }
    }

    fn windows(&mut self) -> Windows {
        match self.random.usize(..if self.tick == SECOND { 10 } else { 14 }) {
            0 => Windows::Global,
            1 | 2 => Windows::Fixed { size: self.ticks(1, 10), offset: self.ticks(-3, 3) },
            3..=5 => Windows::Sliding { size: self.ticks(1, 10), period: self.ticks(1, 6), offset: self.ticks(-3, 3) },
            6..=8 => Windows::Sessions { gap: self.ticks(1, 5) },
            9 => Windows::Count { size: self.random.usize(1..=5), period: self.random.usize(1..=5) },
            _ => Windows::Calendar {
                unit: self.pick(&[Unit::Day, Unit::Week, Unit::Month, Unit::Year]),
                zone: self.pick(&[UTC, America::New_York, America::Havana, Asia::Kathmandu, Australia::Sydney]),
            },
        }
    }

    fn trigger(&mut self, depth: usize) -> Trigger {
        let part = |this: &mut Self| {
            let depth = this.random.usize(..depth);
            this.trigger(depth)
        };
        let maybe = |this: &mut Self| (!this.one_in(3)).then(|| Box::new(part(this)));
        let parts = |this: &mut Self| (0..this.random.usize(1..=3)).map(|_| part(this)).collect();
        let rule = match if depth == 0 { self.random.usize(..6) } else { self.random.usize(5..16) } {
            0 => return Trigger::default(),
            1 => Rule::Period(self.random.i64(1..=5) * SECOND),
            2 => Rule::Delay(self.random.i64(0..=5) * SECOND),
            3 => Rule::Above(self.random.i64(0..=5)),
            4 | 5 => Rule::Count(self.random.usize(1..=4)),
            6..=8 => Rule::Watermark { early: maybe(self), late: maybe(self) },
            9..=11 => Rule::Repeat { each: Box::new(part(self)), until: maybe(self) },
            12 | 13 => Rule::Sequence(parts(self)),
            14 => Rule::Any(parts(self)),
            _ => Rule::All(parts(self)),
        };
        rule.into()
    }
}

fn row(key: Option<&str>, value: Option<i64>, time: Time) -> Row {
    let fields = json!({"k": key, "v": value, "t": seconds(time)}).as_object().unwrap().clone();
    Row { fields, time, ..Row::default() }
}

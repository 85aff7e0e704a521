//! Groupings: each key's rows in each window, and the panes that they give.

use serde_json::json;

use super::trigger::Rule;
use super::{
    FOREVER, Fields, Mode, Pane, Progress, Row, Stamp, Step, Stream, Summary, Time, Timing, Trigger, Window, Windowing,
    Windows, count,
};

/// A `Combine` or a `Top`.
#[derive(Clone, Debug, PartialEq)]
pub struct Grouping {
    /// Whether it groups by the field `k`, or by nothing.
    pub keyed: bool,
    pub summary: Summary,
    pub windowing: Windowing,
    /// Whether the windowing is that of the grouping before it.
    pub inherited: bool,
}

/// A row in a group.
struct Member {
    row: Row,
    /// Its place in the input.
    order: usize,
    /// Whether it has a say in the time of a pane.
    is_punctual: bool,
}

/// One key in one open window.
struct Group {
    key: Fields,
    window: Window,
    /// The rows that its next pane would hold.
    members: Vec<Member>,
    /// Whether a row came or was taken back since its last pane.
    has_news: bool,
    /// Whether that happened in this step.
    is_touched: bool,
    /// The time of its next pane, which the watermark of later steps waits at.
    hold: Option<Time>,
    trigger: Trigger,
    /// The timing of each pane of exactly this window.
    panes: Vec<Timing>,
    /// The rows that it gave, or a session merged into it did, and that are not yet taken back.
    standing: Vec<Row>,
}

impl Grouping {
    /// Gives the panes, and the late rows.
    pub fn apply(&self, input: &Stream) -> (Stream, Vec<Row>) {
        if let (Windows::Count { size, period }, false) = (self.windowing.windows, self.inherited) {
            return count::apply(self, size, period, input);
        }
        let (mut groups, mut late) = (Vec::new(), Vec::new());
        let mut output = Stream { retracts: self.windowing.retracts(), ..Stream::default() };
        let mut orders = 0..;
        for step in &self.steps_of(input) {
            for (row, order) in step.rows.iter().zip(&mut orders) {
                // A row from a retracting grouping is never late.
                let is_missed = |window: &Window| self.is_closed(*window, step.before) && !input.retracts;
                let (missed, open): (Vec<_>, Vec<_>) = self.windows_of(row).into_iter().partition(is_missed);
                late.extend(late_row(row, &missed));
                for window in open {
                    let is_punctual = row.time >= step.before.watermark || self.inherited || input.retracts;
                    let member = Member { row: row.clone(), order, is_punctual };
                    self.group_for(&mut groups, self.key_of(row), window, step).take(member, step.after.clock);
                }
            }
            let rows = groups.iter_mut().flat_map(|group| self.judge(group, step)).collect();
            groups.retain(|group| !self.is_closed(group.window, step.after) && !self.is_forgotten(group));
            output.push(rows, self.progress(&groups, step.after, input.retracts));
        }
        (output, late)
    }

    /// A window that gives one pane can't be put right later, so it waits until its rows are past revising.
    fn steps_of(&self, input: &Stream) -> Vec<Step> {
        let wait = |progress: Progress| Progress { watermark: progress.watermark.min(progress.settled), ..progress };
        let waiting = |step: Step| Step { before: wait(step.before), after: wait(step.after), ..step };
        if self.windowing.can_fire_twice() {
            input.steps.clone()
        } else {
            input.steps.iter().cloned().map(waiting).collect()
        }
    }

    pub fn key_of(&self, row: &Row) -> Fields {
        self.keyed.then(|| ("k".into(), row.fields["k"].clone())).into_iter().collect()
    }

    fn windows_of(&self, row: &Row) -> Vec<Window> {
        if self.inherited { vec![row.pane.unwrap().window] } else { self.windowing.windows.of(row.time) }
    }

    /// A window stays open while a grouping upstream can revise its rows.
    fn is_closed(&self, window: Window, progress: Progress) -> bool {
        progress.watermark >= self.windowing.closing_time(window) && progress.settled >= window.end
    }

    /// An emptied group that fires on every row has nothing left to remember, and counts its panes afresh.
    fn is_forgotten(&self, group: &Group) -> bool {
        self.windowing.retracts() && group.members.is_empty() && self.trigger() == Trigger::on_every_row()
    }

    fn trigger(&self) -> Trigger {
        if self.inherited { Trigger::on_every_row() } else { self.windowing.trigger.clone() }
    }

    /// Finds or starts the group of a key and a window, which for sessions swallows those that it overlaps.
    fn group_for<'a>(&self, groups: &'a mut Vec<Group>, key: Fields, window: Window, step: &Step) -> &'a mut Group {
        let merges = matches!(self.windowing.windows, Windows::Sessions { .. }) && !self.inherited;
        let joins =
            |group: &mut Group| group.key == key && (group.window == window || merges && group.window.overlaps(window));
        let joined: Vec<Group> = groups.extract_if(.., joins).collect();
        let window = joined.iter().fold(window, |span, Group { window, .. }| Window {
            start: span.start.min(window.start),
            end: span.end.max(window.end),
        });
        let trigger = self.trigger();
        let mut group = Group {
            key,
            window,
            members: vec![],
            has_news: true,
            is_touched: true,
            hold: None,
            trigger,
            panes: vec![],
            standing: vec![],
        };
        for mut old in joined {
            group.members.append(&mut old.members);
            group.standing.append(&mut old.standing);
            group.hold = group.hold.into_iter().chain(old.hold).min();
            group.trigger.merge(&mut old.trigger);
            if old.window == window {
                group.panes = old.panes;
            }
        }
        if window.end > step.before.watermark {
            group.trigger.reopen(false);
        }
        groups.push(group);
        groups.last_mut().unwrap()
    }

    /// What a group gives at the end of a step.
    fn judge(&self, group: &mut Group, step: &Step) -> Vec<Row> {
        if std::mem::take(&mut group.is_touched) && self.time_of(group) >= step.before.watermark {
            group.hold = Some(self.time_of(group));
        }
        let (timing, closes) = (step.timing(group.window), self.is_closed(group.window, step.after));
        let fires = group.trigger.fires(timing, step.after.clock) && self.windowing.can_fire_twice();
        let owed = timing == Timing::OnTime
            && matches!(group.trigger.rule, Rule::Watermark { .. })
            && self.windowing.mode != Some(Mode::Retracting);
        if !((fires || closes) && (group.has_news || owed)) {
            return Vec::new();
        }
        (group.has_news, group.hold) = (false, None);
        if group.members.is_empty() && group.panes.is_empty() && self.windowing.mode != Some(Mode::Discarding) {
            // Its rows were all taken back before any pane showed them.
            return Vec::new();
        }
        let rows = self.pane_of(group, timing, closes);
        let mut given = Vec::new();
        match self.windowing.mode {
            Some(Mode::Discarding) => group.members.clear(),
            Some(Mode::Retracting) if says_the_same(&rows, &group.standing) => return Vec::new(),
            Some(Mode::Retracting) => {
                let replaced = std::mem::replace(&mut group.standing, rows.clone());
                given.extend(replaced.into_iter().map(|row| Row { retraction: true, ..row }));
            }
            Some(Mode::Accumulating) | None => {}
        }
        if !(rows.is_empty() && self.windowing.mode == Some(Mode::Retracting)) {
            group.panes.push(timing);
        }
        given.extend(rows);
        given
    }

    fn pane_of(&self, group: &mut Group, timing: Timing, is_last: bool) -> Vec<Row> {
        if group.members.is_empty() && self.windowing.retracts() {
            return Vec::new();
        }
        let not_early = group.panes.iter().filter(|timing| **timing != Timing::Early).count() as i64;
        let nonspeculative_index = if timing == Timing::Early { -1 } else { not_early };
        let pane =
            Pane { window: group.window, timing, index: group.panes.len() as i64, nonspeculative_index, is_last };
        group.members.sort_by_key(|member| member.order);
        let rows =
            self.summary.of(&group.key, group.members.iter().map(|member| &member.row).collect(), self.windowing.mode);
        let time = self.time_of(group);
        rows.into_iter().map(|fields| Row { fields, time, pane: Some(pane), retraction: false }).collect()
    }

    /// The time of a group's next pane. A row that came behind the watermark has no say.
    fn time_of(&self, group: &Group) -> Time {
        let punctual = group.members.iter().filter(|member| member.is_punctual);
        self.windowing.stamp.of(group.window, punctual.map(|member| member.row.time))
    }

    /// The progress that later steps see.
    fn progress(&self, groups: &[Group], input: Progress, input_retracts: bool) -> Progress {
        // A retraction can move the earliest or latest row of a window to anywhere in it.
        let stamps_move = input_retracts && self.windowing.stamp != Stamp::EndOfWindow;
        let starts = groups.iter().filter(|_| stamps_move).map(|group| group.window.start);
        let mut watermark = groups.iter().filter_map(|group| group.hold).fold(input.watermark, Time::min);
        let mut settled = FOREVER;
        if !self.windowing.can_fire_twice() {
            watermark = starts.fold(watermark, Time::min);
        } else if self.windowing.retracts() && input.watermark < FOREVER {
            let open_from = input.watermark.saturating_sub(self.windowing.lateness).min(input.settled);
            let standing = groups.iter().flat_map(|group| &group.standing).map(|row| row.time);
            settled = standing.chain(starts).fold(open_from.min(watermark), Time::min);
        }
        Progress { watermark, settled, clock: input.clock }
    }
}

impl Group {
    fn take(&mut self, member: Member, clock: Time) {
        self.trigger.see(&member.row, clock);
        if member.row.retraction {
            let undone = Row { retraction: false, ..member.row };
            let place = self.members.iter().position(|member| member.row == undone);
            self.members.remove(place.expect("a retraction follows its row"));
        } else {
            self.members.push(member);
        }
    }
}

fn says_the_same(new: &[Row], old: &[Row]) -> bool {
    let gist = |row: &Row| (row.fields.clone(), row.time, row.pane.map(|pane| pane.window));
    new.iter().map(gist).eq(old.iter().map(gist))
}

/// What goes to the output `late`: the row, once, with all the windows that it missed.
pub fn late_row(row: &Row, missed: &[Window]) -> Option<Row> {
    let mut row = Row { pane: None, ..row.clone() };
    let bounds = missed.iter().map(|window| json!({"start": window.start, "end": window.end}));
    row.fields.insert("missed_windows".into(), bounds.collect());
    (!missed.is_empty()).then_some(row)
}

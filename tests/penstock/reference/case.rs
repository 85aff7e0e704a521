//! One input and the pipelines that run on it, with the rows that the model expects of them.

use serde_json::{Value, json};

use super::model::{FOREVER, Fields, Progress, Row, SECOND, Stage, Stream, Time, Timing};

#[derive(Clone, Debug)]
pub enum Event {
    Rows(Vec<Row>),
    Watermark(Time),
    Clock(Time),
}

/// A chain of stages on the input.
#[derive(Clone, Debug)]
pub struct Branch {
    pub stages: Vec<Stage>,
    /// Whether it prints `pane_info`. The engine has shorter paths for when nothing asks.
    pub shows_panes: bool,
}

impl Branch {
    pub fn groups(&self) -> bool {
        self.stages.iter().any(|stage| matches!(stage, Stage::Group(_)))
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub events: Vec<Event>,
    pub branches: Vec<Branch>,
    /// Whether the rows come from `Create`, all at once, instead of from `TestStream`.
    pub batch: bool,
}

impl Case {
    pub fn rows(&self) -> Vec<Row> {
        self.events.iter().flat_map(|event| if let Event::Rows(rows) = event { rows.clone() } else { vec![] }).collect()
    }

    pub fn input(&self) -> Stream {
        let mut stream = Stream::default();
        for event in self.events.iter().filter(|_| !self.batch) {
            let now = Progress { settled: FOREVER, ..stream.progress() };
            match *event {
                Event::Rows(ref rows) => stream.push(rows.clone(), now),
                Event::Watermark(watermark) => stream.push(vec![], Progress { watermark, ..now }),
                Event::Clock(clock) => stream.push(vec![], Progress { clock, ..now }),
            }
        }
        let rows = if self.batch { self.rows() } else { vec![] };
        stream.push(rows, Progress { watermark: FOREVER, settled: FOREVER, ..stream.progress() });
        stream
    }

    /// What each branch prints, by the model.
    pub fn expected(&self) -> Vec<Vec<Fields>> {
        let input = self.input();
        let printed = |branch: &Branch| {
            let (mut stream, mut lines) = (input.clone(), Vec::new());
            for (place, stage) in branch.stages.iter().enumerate() {
                let late;
                (stream, late) = stage.apply(&stream);
                lines.extend(
                    late.iter()
                        .map(|row| with(row.fields.clone(), json!({"late_at": place, "retraction": row.retraction}))),
                );
            }
            lines.extend(stream.rows().map(|row| line(row, branch.shows_panes)));
            lines
        };
        self.branches.iter().map(printed).collect()
    }

    /// The same input with just one of the branches.
    pub fn only(&self, branch: usize) -> Self {
        Self { branches: vec![self.branches[branch].clone()], ..self.clone() }
    }

    /// The cases that are a little simpler than this one, which has one branch.
    pub fn simpler(&self) -> Vec<Self> {
        let mut cases = Vec::new();
        let mut add = |change: &dyn Fn(&mut Self)| {
            let mut case = self.clone();
            change(&mut case);
            cases.extend(
                (!case.branches[0].stages.is_empty() && case.rows().iter().any(|row| row.value().is_some()))
                    .then_some(case),
            );
        };
        add(&|case| drop(case.branches[0].stages.pop()));
        for (place, event) in self.events.iter().enumerate().rev() {
            add(&|case| drop(case.events.remove(place)));
            let Event::Rows(rows) = event else { continue };
            for row in (0..rows.len()).filter(|_| rows.len() > 1) {
                add(&|case| case.events[place] = Event::Rows([&rows[..row], &rows[row + 1..]].concat()));
            }
        }
        cases
    }
}

pub fn seconds(time: Time) -> f64 {
    time as f64 / SECOND as f64
}

fn with(mut fields: Fields, more: Value) -> Fields {
    fields.extend(more.as_object().unwrap().clone());
    fields
}

/// A row as `ExtractWindowingInfo` and `ToChangelog` show it, with instants in microseconds.
fn line(row: &Row, shows_panes: bool) -> Fields {
    let line = with(row.fields.clone(), json!({"timestamp": row.time, "retraction": row.retraction}));
    let Some(pane) = row.pane else { return line };
    let line = with(line, json!({"window_start": pane.window.start, "window_end": pane.window.end}));
    let timing = match pane.timing {
        Timing::Early => "EARLY",
        Timing::OnTime => "ON_TIME",
        Timing::Late => "LATE",
    };
    let info = json!({
        "is_first": pane.index == 0,
        "is_last": pane.is_last,
        "timing": timing,
        "index": pane.index,
        "nonspeculative_index": pane.nonspeculative_index,
    });
    if shows_panes { with(line, json!({"pane_info": info})) } else { line }
}

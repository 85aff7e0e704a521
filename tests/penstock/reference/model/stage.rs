//! The steps of a pipeline. Those that take one row at a time treat a retraction as they treated its row.

use serde_json::{Value, json};

use super::{FOREVER, Grouping, Progress, Row, Stream, Time};

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    Group(Grouping),
    /// Keeps the rows whose value is below this.
    Filter(i64),
    /// Keeps only the value, and a key that says whether it is above this.
    Rekey(i64),
    /// Gives a row for each item of the list `all`, with that as its value.
    Explode,
    /// Sets the watermark anew, this far behind the newest row.
    Trail(Time),
    /// Keeps the first row of each key.
    Deduplicate {
        within: Option<Time>,
    },
}

impl Stage {
    /// Gives the output, and the late rows.
    pub fn apply(&self, input: &Stream) -> (Stream, Vec<Row>) {
        let output = match *self {
            Self::Group(ref grouping) => return grouping.apply(input),
            Self::Filter(bound) => {
                each_row(input, |row| row.value().is_some_and(|value| value < bound).then(|| row.clone()))
            }
            Self::Rekey(bound) => each_row(input, |row| {
                Some(with_fields(
                    row,
                    json!({"v": row.value(), "k": if row.value() > Some(bound) { "x" } else { "y" }}),
                ))
            }),
            Self::Explode => each_row(input, |row| {
                let items = row.fields["all"].as_array().unwrap().iter();
                items.map(|item| with_fields(row, json!({"v": item, "k": "x"}))).collect::<Vec<_>>()
            }),
            Self::Trail(delay) => trail(input, delay),
            Self::Deduplicate { within } => deduplicate(input, within),
        };
        (output, Vec::new())
    }
}

fn with_fields(row: &Row, fields: Value) -> Row {
    Row { fields: fields.as_object().unwrap().clone(), ..row.clone() }
}

fn each_row<Rows: IntoIterator<Item = Row>>(input: &Stream, change: impl Fn(&Row) -> Rows) -> Stream {
    let mut output = input.clone();
    output.steps.iter_mut().for_each(|step| step.rows = step.rows.iter().flat_map(&change).collect());
    output
}

fn trail(input: &Stream, delay: Time) -> Stream {
    let mut output = Stream::default();
    for step in &input.steps {
        let behind = step.rows.iter().map(|row| row.time - delay).fold(output.progress().watermark, Time::max);
        let watermark = if step.after.watermark == FOREVER { FOREVER } else { behind };
        output.push(step.rows.clone(), Progress { watermark, ..step.after });
    }
    output
}

fn deduplicate(input: &Stream, within: Option<Time>) -> Stream {
    let (mut output, mut kept) = (input.clone(), Vec::<Row>::new());
    let key = |row: &Row| (row.fields["k"].clone(), row.pane.map(|pane| pane.window));
    for step in &mut output.steps {
        let mut earliest_first: Vec<usize> = (0..step.rows.len()).collect();
        // Ties go by input order, which is by value after a grouping.
        earliest_first
            .sort_by_key(|place| (step.rows[*place].time, step.rows[*place].pane.and(step.rows[*place].value())));
        let mut keeps = vec![false; step.rows.len()];
        for place in earliest_first {
            let row = &step.rows[place];
            let is_near = |old: &Row| within.is_none_or(|within| (old.time - row.time).abs() < within);
            keeps[place] = !kept.iter().any(|old| key(old) == key(row) && is_near(old));
            kept.extend(keeps[place].then(|| row.clone()));
        }
        let mut keeps = keeps.into_iter();
        step.rows.retain(|_| keeps.next().unwrap());
        kept.retain(|old| within.is_none_or(|within| step.after.watermark < old.time + within));
    }
    output
}

//! Holds the engine equal to a naive [`model`] on random pipelines.
//!
//! `PENSTOCK_SEEDS=100..400 cargo test --test penstock -- reference` runs other seeds than the usual ones. A failure
//! prints the smallest pipeline that still shows it.

mod case;
mod document;
mod generate;
mod model;

use std::ops::Range;

use chrono::{DateTime, Utc};
use libtest_mimic::{Failed, Trial};
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, sorted};
use case::{Branch, Case};
use model::{Fields, Mode, Stage, Stamp, Time};

const USUAL_SEEDS: Range<u64> = 0..8;

/// What each branch prints.
type Printed = Vec<Vec<Fields>>;
/// Rows as text, sorted.
type Lines = Vec<String>;

pub fn trials() -> Vec<Trial> {
    let seeds = std::env::var("PENSTOCK_SEEDS").map_or(USUAL_SEEDS, |range| {
        let (first, end) = range.split_once("..").expect("PENSTOCK_SEEDS is a range, such as 0..100");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let trial =
        |seed| Trial::test(format!("reference: the engine agrees with the model on seed {seed}"), move || check(seed));
    seeds.map(trial).collect()
}

fn check(seed: u64) -> Result<(), Failed> {
    let stream = generate::case(seed);
    let batch = Case { batch: true, ..stream.clone() };
    agreed(&stream, 1)?;
    agreed(&stream, 2)?;
    let (streamed, batched) = (agreed(&stream, 3)?, agreed(&batch, 1 + seed % 3)?);
    for (number, branch) in stream.branches.iter().enumerate() {
        if must_net_out(&stream, branch) && net(&streamed[number]) != net(&batched[number]) {
            let alone = |case: &Case, batch| net(&Case { batch, ..case.clone() }.expected()[0]);
            let both = |case: &Case| Ok((alone(case, false), alone(case, true)));
            return Err(explain(stream.only(number), "the stream nets out to", "the batch gives", both));
        }
    }
    Ok(())
}

/// What the engine prints, if the model agrees.
fn agreed(case: &Case, workers: u64) -> Result<Printed, Failed> {
    let printed = run(case, workers)?;
    let Some(number) = printed.iter().zip(case.expected()).position(|(engine, model)| texts(engine) != texts(&model))
    else {
        return Ok(printed);
    };
    let both = |case: &Case| Ok((texts(&run(case, workers)?[0]), texts(&case.expected()[0])));
    Err(explain(case.only(number), &format!("the engine gives, on {workers} workers"), "the model gives", both))
}

fn run(case: &Case, workers: u64) -> Result<Printed, String> {
    let sandbox = Sandbox::new();
    sandbox.write("pipeline.yaml", document::document(case));
    let outcome = sandbox.run(&["--workers", &workers.to_string()]);
    if outcome.status != 0 {
        return Err(outcome.stderr);
    }
    let mut printed = vec![Vec::new(); case.branches.len()];
    for line in &outcome.lines {
        let mut fields: Fields = serde_json::from_str(line).unwrap();
        printed[fields.remove("branch").unwrap().as_u64().unwrap() as usize].push(fields);
    }
    Ok(printed)
}

/// Shrinks a case of one branch for as long as `both` gives two results, and shows them under their titles.
fn explain(mut case: Case, one: &str, other: &str, both: impl Fn(&Case) -> Result<(Lines, Lines), String>) -> Failed {
    let mut tried = 0;
    while let Some(simpler) = case.simpler().into_iter().nth(tried) {
        if both(&simpler).is_ok_and(|(one, other)| one != other) { case = simpler } else { tried += 1 }
    }
    let results = both(&case).map(|(a, b)| format!("{one}:\n{}\n{other}:\n{}", a.join("\n"), b.join("\n")));
    (document::document(&case) + &results.unwrap_or_else(|error| error)).into()
}

/// Whether every grouping retracts or fires once, and takes every row as a batch would.
fn must_net_out(case: &Case, branch: &Branch) -> bool {
    let input = case.input();
    let behind =
        input.steps.iter().flat_map(|step| step.rows.iter().map(|row| step.before.watermark.saturating_sub(row.time)));
    let tardiness = behind.fold(0, Time::max);
    let mut groupings = 0;
    branch.stages.iter().all(|stage| match stage {
        Stage::Group(grouping) => {
            let windowing = &grouping.windowing;
            groupings += 1;
            let allowed = if windowing.stamp == Stamp::EndOfWindow { windowing.lateness } else { 0 };
            let takes_all = groupings > 1 || tardiness <= allowed;
            takes_all && matches!(windowing.mode, None | Some(Mode::Retracting))
        }
        Stage::Trail(_) | Stage::Deduplicate { .. } => false,
        Stage::Filter(_) | Stage::Rekey(_) | Stage::Explode => true,
    })
}

/// The rows that are left once each retraction has taken one back.
fn net(rows: &[Fields]) -> Lines {
    let (mut given, mut taken_back) = (Vec::new(), Vec::new());
    for mut row in rows.iter().cloned() {
        row.remove("pane_info");
        if row.remove("retraction") == Some(json!(true)) { taken_back.push(row) } else { given.push(row) }
    }
    let mut left = texts(&given);
    for row in texts(&taken_back) {
        left.remove(left.binary_search(&row).expect("a retraction matches a row"));
    }
    left
}

fn texts(rows: &[Fields]) -> Lines {
    sorted(rows.iter().map(|row| canonical(&row.clone().into()).to_string()).collect())
}

/// One spelling for each value: fields are sorted, an instant is its microseconds, and 2.0 is 2.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let mut fields: Fields = fields.iter().map(|(name, value)| (name.clone(), canonical(value))).collect();
            fields.sort_keys();
            fields.into()
        }
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::String(text) => {
            text.parse::<DateTime<Utc>>().map_or(value.clone(), |time| json!(time.timestamp_micros()))
        }
        Value::Number(number) if number.is_f64() && number.as_f64().unwrap().fract() == 0.0 => {
            json!(number.as_f64().unwrap() as i64)
        }
        _ => value.clone(),
    }
}

//! Runs the cases in `tests/cases/*.yaml`, whose format is in the README beside them.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::recovery;
use crate::sandbox::{Running, Sandbox, repository, sorted};

const KEYS: &str = "name source files steps pipeline text top args stdin expect stdout outputs refuse says status";

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for path in glob::glob(repository("tests/cases/*.yaml").to_str().unwrap()).unwrap().flatten() {
        let suite = path.file_stem().unwrap().to_str().unwrap();
        let file = penstock_yaml::to_json(suite, &std::fs::read_to_string(&path).unwrap()).unwrap_or_else(|error| {
            let line = error.place().map_or(0, |place| place.text[..place.span.start].matches('\n').count() + 1);
            panic!("{}, line {line}: {error}", path.display())
        });
        for case in file["cases"].as_array().unwrap().iter().cloned() {
            trials.push(Trial::test(format!("{suite}: {}", case["name"].as_str().unwrap()), move || {
                ["1", "3"].into_iter().for_each(|workers| check(&case, Some(workers)));
                if can_be_resumed(&case) {
                    check(&case, None);
                }
                Ok(())
            }));
        }
    }
    trials
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(|text| text.as_str().expect("a list holds text")).collect()
}

fn lines(list: &Value) -> Vec<String> {
    sorted(texts(list).into_iter().map(String::from).collect())
}

fn document(case: &Value) -> String {
    if let Some(text) = case["text"].as_str() {
        return text.into();
    }
    let mut document = case["top"].clone();
    document["pipeline"] = match case["steps"].as_array() {
        Some(steps) => {
            let sink = json!({"type": "WriteToJson", "config": {"path": "-"}});
            json!({"type": "chain", "transforms": ([&steps[..], &[sink]].concat())})
        }
        None => case["pipeline"].clone(),
    };
    format!("{document:#}")
}

/// A pipe can't be read again, a failure has no result, and each run prints a CSV header of its own.
fn can_be_resumed(case: &Value) -> bool {
    ["stdin", "refuse", "status"].iter().all(|key| case.get(key).is_none())
        && texts(&case["args"]).iter().all(|flag| !flag.starts_with("--checkpoint") && *flag != "--sample")
        && !(case.get("stdout").is_some() && document(case).contains("WriteToCsv"))
}

/// With no `workers`, the job stops at a checkpoint after each step, and is resumed on another number of them.
fn check(case: &Value, workers: Option<&str>) {
    let keys = case.as_object().unwrap();
    assert_eq!(keys.keys().find(|key| !KEYS.split(' ').any(|known| known == *key)), None, "an unknown key");
    assert!(["expect", "stdout", "outputs", "refuse"].iter().any(|key| keys.contains_key(*key)), "it asserts nothing");

    let sandbox = Sandbox::new();
    for (name, content) in case["files"].as_object().into_iter().flatten() {
        sandbox.write(name, content.as_str().unwrap());
    }
    sandbox.write("pipeline.yaml", document(case));
    let outcome = match workers {
        Some(workers) => {
            let mut running = Running::start(sandbox.run_command(&["--workers", workers]).args(texts(&case["args"])));
            running.feed(case["stdin"].as_str().unwrap_or_default());

            let status = case["status"].as_i64().unwrap_or(if keys.contains_key("refuse") { 2 } else { 0 });
            running.finish().ends(status as i32, &[texts(&case["refuse"]), texts(&case["says"])].concat())
        }
        None => recovery::step_by_step(&sandbox, &texts(&case["args"])),
    };
    let workers = workers.unwrap_or("changing");
    if let Some(expected) = case["expect"].as_array() {
        let rows = outcome.lines.iter().map(|line| canonical(&serde_json::from_str(line).unwrap()).to_string());
        let expected = expected.iter().map(|row| canonical(row).to_string());
        assert_eq!(sorted(rows.collect()), sorted(expected.collect()), "on {workers} workers");
    }
    if keys.contains_key("stdout") {
        assert_eq!(outcome.lines, lines(&case["stdout"]), "on {workers} workers");
    }
    for (pattern, expected) in case["outputs"].as_object().into_iter().flatten() {
        assert_eq!(sandbox.lines(pattern), lines(expected), "in {pattern}, on {workers} workers");
    }
}

/// One spelling for values that users see as equal: an absent field is null, 2.0 is 2, and a float has 12 digits.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let mut fields: serde_json::Map<_, _> = fields
                .iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(name, value)| (name.clone(), canonical(value)))
                .collect();
            fields.sort_keys();
            fields.into()
        }
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Number(number) if number.is_f64() => {
            let rounded: f64 = format!("{:.11e}", number.as_f64().unwrap()).parse().unwrap();
            if rounded.fract() == 0.0 && rounded.abs() < 1e12 { json!(rounded as i64) } else { json!(rounded) }
        }
        other => other.clone(),
    }
}

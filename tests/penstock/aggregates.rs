//! Batch groupings against a naive model, where keys are mostly new, mostly repeated, and first one and then the other.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, sorted};

trials![keys_that_are_mostly_new, keys_that_are_few, keys_that_are_new_and_then_repeat];

const ROWS: usize = 24_000;
const READ: &str = "{type: ReadFromCsv, config: {path: rows.csv}}";
const WRITE: &str = "{type: WriteToJson, config: {path: out/rows}}";
const COMBINE: &str = "{type: Combine, config: {language: sql, group_by: [name, number], combine: {\
    least: min(word), most: max(word), words: count(DISTINCT word), usual: median(v + 0e0), all: array_agg(v)}}}";
const TOP: &str = "{type: Top, config: {n: 2, order_by: v, descending: true, group_by: [name, number]}}";

struct Row {
    word: Option<String>,
    v: i64,
}

/// What a step gives for one group, less its key.
type Model = fn(&[Row]) -> Vec<Value>;

fn combined(rows: &[Row]) -> Value {
    let words: BTreeSet<&String> = rows.iter().flat_map(|row| &row.word).collect();
    let all: Vec<i64> = rows.iter().map(|row| row.v).collect();
    let mut rising = all.clone();
    rising.sort();
    let usual = (rising[(all.len() - 1) / 2] + rising[all.len() / 2]) as f64 / 2.0;
    json!({"least": words.first(), "most": words.last(), "words": words.len(), "usual": usual, "all": all})
}

fn top(rows: &[Row]) -> Vec<Value> {
    let mut rows: Vec<&Row> = rows.iter().collect();
    rows.sort_by_key(|row| -row.v);
    rows.iter().take(2).map(|row| json!({"word": row.word, "v": row.v})).collect()
}

/// `keys` says how many keys a row's is drawn from.
fn assert_agrees(keys: impl Fn(usize) -> usize) {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(1));
    let (mut groups, mut text) = (BTreeMap::<_, Vec<Row>>::new(), String::from("name,number,word,v\n"));
    for place in 0..ROWS {
        let (key, word) = (random.usize(..keys(place)), random.usize(..300));
        let (name, number) = ("name ".repeat(key % 5) + "x", key / 5);
        let row = Row {
            word: (word % 9 > 0).then(|| format!("{}{word}", "w".repeat(word % 40 + 1))),
            v: random.i64(-50..50),
        };
        text += &format!("{name},{number},{},{}\n", row.word.as_deref().unwrap_or(""), row.v);
        groups.entry((name, number)).or_default().push(row);
    }
    sandbox.write("rows.csv", text);
    let models: [(&str, Model); 2] = [(COMBINE, |rows| vec![combined(rows)]), (TOP, top)];
    for (step, model) in models {
        let lines = groups.iter().flat_map(|((name, number), rows)| {
            let key = format!(r#"{{"name":"{name}","number":{number},"#);
            model(rows).into_iter().map(move |values| key.clone() + &values.to_string()[1..])
        });
        let expected = sorted(lines.collect());
        sandbox.chain(&[READ, step, WRITE]);
        for [workers, memory] in [["2", "1GB"], ["1", "6MB"], ["3", "2MB"]] {
            sandbox.run(&["--workers", workers, "--memory", memory]).succeeds();
            assert!(sandbox.lines("out/rows*") == expected, "{step} is wrong with {memory}");
        }
    }
}

fn keys_that_are_mostly_new() {
    assert_agrees(|_| ROWS);
}

fn keys_that_are_few() {
    assert_agrees(|_| 7);
}

fn keys_that_are_new_and_then_repeat() {
    assert_agrees(|place| if place < ROWS / 6 { ROWS } else { 3 });
}

//! A query on a stream nets out to its answer as a batch: random ones after every step, and Nexmark's at the end.

use std::collections::BTreeMap;

use fastrand::Rng;
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, repository};

const STEPS: usize = 5;

pub fn trials() -> Vec<Trial> {
    let seeds = std::env::var("SQL_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    let random = (0..seeds).map(|seed| {
        Trial::test(format!("sql streams: random query {seed} nets out after every step"), move || {
            random_query_nets_out(seed);
            Ok(())
        })
    });
    let nexmark = (0..=22).map(|number| {
        Trial::test(format!("sql streams: Nexmark's q{number} nets out to its batch answer"), move || {
            nexmark_nets_out(number);
            Ok(())
        })
    });
    random.chain(nexmark).collect()
}

/// Queries of the integer columns `k` and `v`, made of others: `$a` and `$b`. `$n` is a small number.
const FORMS: &[&str] = &[
    "SELECT k, v FROM $a WHERE v > $n OR k IS NULL",
    "SELECT v % 3 AS k, k + v AS v FROM $a",
    "SELECT DISTINCT k, v FROM $a",
    "SELECT k, sum(v) AS v FROM $a GROUP BY k",
    "SELECT k, count(DISTINCT v) AS v FROM $a GROUP BY k HAVING count(*) > 1",
    "SELECT min(k) AS k, count(*) FILTER (WHERE v > $n) AS v FROM $a",
    "SELECT k, max(v) AS v FROM $a GROUP BY ROLLUP (k)",
    "SELECT a.k, b.v FROM $a JOIN $b ON a.k = b.k",
    "SELECT a.k, b.v FROM $a LEFT JOIN $b ON a.k = b.k AND a.v < b.v",
    "SELECT b.k, a.v FROM $a RIGHT JOIN $b ON a.v = b.k",
    "SELECT k, a.v - b.v AS v FROM $a FULL JOIN $b USING (k)",
    "SELECT k, v FROM $a WHERE v IN (SELECT k FROM $b)",
    "SELECT k, v FROM $a WHERE k NOT IN (SELECT v FROM $b WHERE k = $n)",
    "SELECT k, v FROM $a WHERE NOT EXISTS (SELECT 1 FROM $b WHERE b.k = a.k AND b.v > a.v)",
    "SELECT k, (SELECT count(*) FROM $b WHERE b.v < a.v) AS v FROM $a",
    "SELECT k, v FROM $a WHERE v >= (SELECT avg(v) FROM $b)",
    "SELECT k, CAST(v > ALL (SELECT v FROM $b WHERE b.k = a.k) AS BIGINT) AS v FROM $a",
    "SELECT k, CAST(v IN (SELECT v FROM $b) AS BIGINT) AS v FROM $a",
    "SELECT k, v FROM $a UNION ALL SELECT v, k FROM $b",
    "SELECT k, v FROM $a UNION SELECT k, v FROM $b",
    "SELECT k, v FROM $a EXCEPT ALL SELECT k, v FROM $b",
    "SELECT k, v FROM $a INTERSECT SELECT v, k FROM $b",
    "SELECT k, v FROM $a ORDER BY v DESC, k LIMIT 3 OFFSET $n",
    "SELECT k, v FROM $a QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) <= 2",
    "SELECT k, sum(v) OVER (PARTITION BY k ORDER BY v) AS v FROM $a",
    "SELECT k, rank() OVER (ORDER BY v DESC) AS v FROM $a",
];

fn random_query(rng: &mut Rng, depth: usize) -> String {
    if depth == 0 {
        return format!("SELECT k, v FROM PCOLLECTION WHERE side <> {}", rng.u8(0..3));
    }
    let [one, other] = [depth - 1, rng.usize(0..depth)].map(|depth| random_query(rng, depth));
    let form = FORMS[rng.usize(..FORMS.len())].replace("$n", &rng.u8(0..4).to_string());
    form.replace("$a", &format!("({one}) AS a")).replace("$b", &format!("({other}) AS b"))
}

/// The rows of one step. The first has no nulls, so that both columns are integers.
fn random_rows(rng: &mut Rng, step: usize) -> Vec<Value> {
    let row = |index: usize| {
        let [k, v] = [3, 5].map(|most| (index == 0 || rng.u8(..6) > 0).then(|| rng.u8(..=most)));
        json!({"step": step, "side": rng.u8(0..3), "k": k, "v": v})
    };
    (0..4).map(row).collect()
}

fn run(steps: Vec<Value>, workers: &str) -> Vec<Value> {
    let sandbox = Sandbox::new();
    let print = json!({"type": "WriteToJson", "input": "Last", "config": {"path": "-"}});
    sandbox
        .write("pipeline.yaml", format!("{:#}", json!({"pipeline": {"transforms": ([steps, vec![print]].concat())}})));
    let lines = sandbox.run(&["--workers", workers]).succeeds().lines;
    lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn sql(name: &str, input: &str, query: &str) -> Value {
    json!({"type": "Sql", "name": name, "input": input, "config": {"query": query}})
}

/// Each step's changes. They are gathered into one pane a step, with the step's own rows to tell which it is.
fn changes(query: &str, steps: &[Vec<Value>]) -> BTreeMap<u64, Vec<Value>> {
    let events: Vec<Value> = steps.iter().map(|rows| json!({"rows": rows})).collect();
    let windowing = json!({"type": "global", "trigger": {"repeat": {"count": 1}}, "accumulation": "discarding"});
    let gather = json!({"at": {"value": "step", "fn": "max"}, "changes": {"value": "change", "fn": "group"}});
    let panes = run(
        vec![
            json!({"type": "TestStream", "config": {"timestamp": "step", "events": events}}),
            sql("Query", "TestStream", query),
            json!({"type": "ToChangelog", "input": "Query"}),
            sql(
                "Changes",
                "ToChangelog",
                "SELECT {'k': k, 'v': v, 'retraction': retraction} AS change FROM PCOLLECTION",
            ),
            sql("Steps", "TestStream", "SELECT step FROM PCOLLECTION"),
            json!({"type": "Combine", "name": "Last", "input": ["Changes", "Steps"], "windowing": windowing,
                "config": {"group_by": [], "combine": gather}}),
        ],
        "3",
    );
    let step = |pane: &Value| pane["at"].as_u64().unwrap_or_else(|| panic!("{query}\nchanged after its input: {pane}"));
    panes.iter().map(|pane| (step(pane), pane["changes"].as_array().unwrap().clone())).collect()
}

/// The answer on the rows up to each step, with that step as `at`.
fn answers(query: &str, steps: &[Vec<Value>]) -> Vec<Value> {
    let mut all = vec![json!({"type": "Create", "config": {"elements": steps.concat()}})];
    for step in 0..STEPS {
        all.push(sql(&format!("Rows{step}"), "Create", &format!("SELECT * FROM PCOLLECTION WHERE step <= {step}")));
        all.push(sql(
            &format!("At{step}"),
            &format!("Rows{step}"),
            &format!("SELECT {step} AS at, k, v FROM ({query})"),
        ));
    }
    let inputs: Vec<String> = (0..STEPS).map(|step| format!("At{step}")).collect();
    all.push(json!({"type": "Flatten", "name": "Last", "input": inputs}));
    run(all, "2")
}

/// How many copies of each row are left when retractions are applied.
fn net<'a>(rows: impl Iterator<Item = &'a Value>) -> BTreeMap<String, i64> {
    let mut copies = BTreeMap::new();
    for row in rows.filter_map(Value::as_object) {
        let values: Vec<_> = row.iter().filter(|(name, _)| !["retraction", "at"].contains(&name.as_str())).collect();
        *copies.entry(format!("{values:?}")).or_default() +=
            if row.get("retraction") == Some(&json!(true)) { -1 } else { 1 };
    }
    copies.retain(|_, copies| *copies != 0);
    copies
}

fn random_query_nets_out(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let query = random_query(&mut rng, 2 + seed as usize % 2);
    let steps: Vec<Vec<Value>> = (0..STEPS).map(|step| random_rows(&mut rng, step)).collect();
    let (changes, answers) = (changes(&query, &steps), answers(&query, &steps));
    for step in 0..STEPS as u64 {
        let expected = net(answers.iter().filter(|row| row["at"] == step));
        assert_eq!(net(changes.range(..=step).flat_map(|(_, rows)| rows)), expected, "after step {step} of\n{query}");
    }
}

fn nexmark_nets_out(number: usize) {
    let (sandbox, pipeline) = (Sandbox::new(), repository("examples/nexmark/run.yaml"));
    let query = format!("query=q{number}");
    let run = |flags: &[&str]| -> Vec<Value> {
        let call = [&["run", pipeline.to_str().unwrap(), "-p", &query, "-p", "events=3000", "-p", "rate=100"], flags];
        let lines = sandbox.call(&call.concat()).ends(0, &[" 0 late"]).lines;
        lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let (batch, stream) = (run(&["--workers", "1"]), run(&["--streaming", "--workers", "3"]));
    assert!(!batch.is_empty());
    if number == 12 {
        // Its windows are in processing time, so only the total is certain.
        let bids = |rows: &[Value]| rows.iter().map(|row| row["bids"].as_u64().unwrap()).sum::<u64>();
        return assert_eq!([bids(&batch), bids(&stream)], [2760, 2760]);
    }
    assert_eq!(net(stream.iter()), net(batch.iter()));
    if ![4, 6, 9, 15, 16, 17, 18, 19].contains(&number) {
        assert!(stream.iter().all(|row| row["retraction"] == false), "q{number} should only append");
    }
}

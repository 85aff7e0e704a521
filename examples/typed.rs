//! Three jobs in the Rust API, picked by `-p job=...`:
//!
//! ```sh
//! cargo run --release --example typed -- -p job=wordcount -p input=README.md -p output=-
//! ```

use std::process::ExitCode;

use penstock::{Clock, Context, Fallible, Output, Pipeline, State, StatefulFn, time};
use serde::{Deserialize, Serialize};

#[global_allocator]
static ALLOCATOR: penstock::Allocator = penstock::Allocator;

fn main() -> ExitCode {
    penstock::run(|pipeline, parameters| {
        let job = match parameters.require("job")? {
            "wordcount" => wordcount,
            "etl" => etl,
            "visits" => visits,
            other => return Err(format!("no job `{other}`: choose wordcount, etl or visits").into()),
        };
        job(pipeline, parameters.require("input")?, parameters.require("output")?);
        Ok(())
    })
}

#[derive(Serialize, Deserialize)]
struct WordCount {
    word: String,
    hits: u64,
}

fn wordcount(pipeline: &Pipeline, input: &str, output: &str) {
    let mut split = pipeline.read_text(input).par_do();
    let (word, words) = split.output::<String>();
    split.run(move |line, context| line.split(' ').try_for_each(|part| context.emit(&word, part)));
    words.count_per_row().map(|(word, hits)| WordCount { word, hits }).write_csv(output);
}

#[derive(Serialize, Deserialize)]
struct Request {
    ts: String,
    user_id: i64,
    path: String,
    status: i64,
    latency_ms: f64,
    size: i64,
}

#[derive(Serialize, Deserialize)]
struct Served {
    micros: i64,
    user_id: i64,
    path: String,
    latency_s: f64,
    size: i64,
}

fn etl(pipeline: &Pipeline, input: &str, output: &str) {
    let mut clean = pipeline.read_csv::<Request>(input).par_do();
    let (served, rows) = clean.output::<Served>();
    clean.run(move |Request { ts, user_id, path, status, latency_ms, size }, context| {
        if status == 500 {
            return Ok(());
        }
        let (micros, path) = (time::parse(ts.as_bytes())?, path.to_uppercase());
        context.emit(&served, &Served { micros, user_id, path, latency_s: latency_ms / 1000.0, size })
    });
    rows.write_parquet(output);
}

#[derive(Serialize, Deserialize)]
struct Visit {
    user_id: i64,
}

/// Counts each user's visits in state, and gives the count when the input ends.
struct Tally(Output<(i64, u64)>);

impl StatefulFn<i64, ()> for Tally {
    type State = u64;

    fn process(&self, _: &i64, (): (), state: &mut State<u64>, _: &mut Context) -> Fallible {
        *state.value.get_or_insert(0) += 1;
        state.set_timer(Clock::Event, time::MAX_TIME);
        Ok(())
    }

    fn on_timer(&self, user: &i64, _: Clock, state: &mut State<u64>, context: &mut Context) -> Fallible {
        context.emit(&self.0, &(*user, state.value.unwrap_or(0)))
    }
}

fn visits(pipeline: &Pipeline, input: &str, output: &str) {
    let mut tally = pipeline.read_csv::<Visit>(input).map(|visit| (visit.user_id, ())).par_do();
    let (count, counts) = tally.output();
    tally.run_stateful(Tally(count));
    counts.named("Tally").write_csv(output);
}

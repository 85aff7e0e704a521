//! The jobs of the `steps` benchmark in the Rust API, picked by `-p job=...`.

use std::process::ExitCode;
use std::time::Duration;

use penstock::time::MINUTE;
use penstock::{Clock, Collection, Context, Fallible, Output, State, StatefulFn, Timestamp, WindowFn};
use serde::{Deserialize, Serialize};

#[global_allocator]
static ALLOCATOR: penstock::Allocator = penstock::Allocator;

#[derive(Serialize, Deserialize)]
struct Request {
    seen: String,
    visitor: i64,
    page: String,
    status: i64,
    took_ms: f64,
    sent: i64,
}

#[derive(Serialize, Deserialize)]
struct Page {
    page: String,
    sent: i64,
}

#[derive(Serialize, Deserialize)]
struct Visit {
    visitor: i64,
    sent: i64,
}

#[derive(Serialize, Deserialize)]
struct TimedVisit {
    seen: Timestamp,
    visitor: i64,
    sent: i64,
}

/// Gives each visitor's total when the input has ended.
struct Total(Output<(i64, i64)>);

impl StatefulFn<i64, i64> for Total {
    type State = i64;

    fn process(&self, _: &i64, sent: i64, state: &mut State<i64>, _: &mut Context) -> Fallible {
        *state.value.get_or_insert(0) += sent;
        state.set_timer(Clock::Event, 0);
        Ok(())
    }

    fn on_timer(&self, visitor: &i64, _: Clock, state: &mut State<i64>, context: &mut Context) -> Fallible {
        context.emit(&self.0, &(*visitor, state.value.take().unwrap_or_default()))
    }
}

fn main() -> ExitCode {
    penstock::run(|pipeline, parameters| {
        let (input, output) = (parameters.require("input")?, parameters.require("output")?);
        let (requests, pages) = (|| pipeline.read_csv::<Request>(input), || pipeline.read_csv::<Page>(input));
        let visits = || pipeline.read_csv::<Visit>(input).map(|visit| (visit.visitor, visit.sent));
        let timed_visits = || -> Collection<(i64, i64)> {
            let timed = pipeline.read_csv::<TimedVisit>(input).with_timestamps(|visit| visit.seen.0, Duration::ZERO);
            timed.map(|visit| (visit.visitor, visit.sent))
        };
        match parameters.require("job")? {
            "copy" => requests().write_csv(output),
            "filter" => requests().filter(|it| it.status == 404 && it.page.ends_with('7')).write_csv(output),
            "map" => pages().map(|it| (it.page.to_uppercase(), it.sent * 8)).write_csv(output),
            "explode" => {
                let mut split = pages().par_do();
                let (part, parts) = split.output::<String>();
                split.run(move |it, context| it.page.split('/').skip(1).try_for_each(|text| context.emit(&part, text)));
                parts.write_csv(output);
            }
            "sum" => visits().sum_per_key().write_csv(output),
            "group" => visits().group_by_key().map(|(visitor, all)| (visitor, all.len() as u64)).write_csv(output),
            "sessions" => {
                timed_visits().window_into(WindowFn::Sessions { gap: 30 * MINUTE }).sum_per_key().write_csv(output)
            }
            "stateful" => {
                let mut step = timed_visits().par_do();
                let (total, totals) = step.output();
                step.run_stateful(Total(total));
                totals.write_csv(output);
            }
            other => return Err(format!("no job `{other}`").into()),
        }
        Ok(())
    })
}

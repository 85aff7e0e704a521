//! What a pipeline would do, without creating it.

use axum::response::Response;
use serde_json::{Value, json};

use super::record::Pipeline;
use super::workload::Launcher;
use super::{api, workflow};
use crate::routes::{Call, reply};
use crate::{Error, Result, Service, clock, jobs};

const NEXT_RUNS: usize = 5;
const REPEATED_HOUR: &str = "When clocks go back, an hour comes twice and this schedule runs in both, so `%H` gives \
                             the same path twice. A schedule in UTC avoids that.";

/// Takes a pipeline as `create` does. Gives its next runs with their expanded parameters, `warnings`, and in `problem`
/// why its launch would be refused. What `create` would refuse is an error.
pub fn preview(call: &Call) -> Result<Response> {
    let (service, pipeline) = (&*call.service, api::draft(call, api::fields(call)?)?);
    let (now, (schedule, zone)) =
        (service.clock.now(), service.database.read(|database| workflow::timing(database, &pipeline))?);
    let periods: Vec<i64> =
        schedule.as_ref().map_or(vec![now], |schedule| schedule.from(now + 1).take(NEXT_RUNS).collect());
    let launcher = Launcher::new(service, &pipeline);
    let expanded =
        |period| launcher.as_ref().ok().and_then(|launcher| launcher.expanded(period).ok()).unwrap_or_default();
    let runs: Value = periods
        .iter()
        .map(|period| json!({"period": clock::format(*period), "parameters": expanded(*period)}))
        .collect();
    let names_hours = serde_json::to_string(&pipeline.definition.workload)?.contains("%H");
    let repeats = names_hours && schedule.as_ref().is_some_and(|schedule| schedule.repeats_a_local_time(now));
    let unfilled = launcher.iter().flat_map(Launcher::unfilled).map(|name| {
        format!("`{name}` has no `/`, so it is not taken for a path, and its `%Y` stays as it is. Start it with `./`.")
    });
    let warnings: Vec<String> = repeats.then(|| REPEATED_HOUR.into()).into_iter().chain(unfilled).collect();
    let problem = launcher
        .and_then(|launcher| check(service, &pipeline, &launcher, periods.first().copied().unwrap_or(now)))
        .err();
    reply(json!({
        "schedule": schedule.map(|schedule| schedule.describe()),
        "timeZone": zone.name(),
        "runs": runs,
        "warnings": warnings,
        "problem": problem.map(|problem| problem.message),
    }))
}

fn check(service: &Service, pipeline: &Pipeline, launcher: &Launcher, period: i64) -> Result<()> {
    let template = pipeline.definition.workload.template();
    if !pipeline.is_streaming() && !template.is_empty() && jobs::describe_template(service, template)?.streaming {
        return Err(Error::invalid("the template's jobs never end, so the pipeline has to be a streaming one"));
    }
    let launch = launcher.at(period)?;
    let yaml = template.is_empty().then(|| launch.spec.clone());
    launch.check(service)?;
    yaml.map_or(Ok(()), |spec| jobs::read_yaml(service, spec))
}

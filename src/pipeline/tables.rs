//! The service's answers about pipelines, for people.

use serde_json::Value;

use super::settings::launch_of;
use crate::client::{items, text};
use crate::terminal;

/// `STATE_ACTIVE` as `active`.
fn word(name: &Value) -> String {
    text(name).trim_start_matches("STATE_").trim_start_matches("PIPELINE_TYPE_").to_lowercase().replace('_', " ")
}

fn last_part(name: &Value) -> String {
    text(name).rsplit('/').next().unwrap_or_default().into()
}

fn first_line(message: &Value) -> String {
    text(message).lines().next().unwrap_or_default().into()
}

fn joined(texts: impl Iterator<Item = String>) -> String {
    texts.collect::<Vec<_>>().join(", ")
}

fn table<const N: usize>(heading: [&str; N], list: &Value, row: impl Fn(&Value) -> [String; N]) -> String {
    terminal::table(heading, items(list).iter().map(row))
}

/// One line on a pipeline's state and its next run.
pub fn standing(pipeline: &Value) -> String {
    let next = pipeline["scheduleInfo"]["nextJobTime"].as_str().map(|time| format!(" Its next run is at {time}."));
    format!("{} is {}.{}\n", last_part(&pipeline["name"]), word(&pipeline["state"]), next.unwrap_or_default())
}

fn schedule(pipeline: &Value) -> String {
    let info = &pipeline["scheduleInfo"];
    format!("{} {}", text(&info["schedule"]), text(&info["timeZone"])).trim().into()
}

pub fn pipeline(pipeline: &Value) -> String {
    let (template, launch) = launch_of(pipeline);
    let pairs = |map: &Value| -> Vec<String> {
        map.as_object().into_iter().flatten().map(|(name, value)| format!("{name}={}", text(value))).collect()
    };
    let facts = [
        ("name", text(&pipeline["name"])),
        ("display name", text(&pipeline["displayName"])),
        ("type", word(&pipeline["type"])),
        ("state", word(&pipeline["state"])),
        ("schedule", schedule(pipeline)),
        ("next run", text(&pipeline["scheduleInfo"]["nextJobTime"])),
        ("waits for", joined(items(&pipeline["dependsOn"]).iter().map(text))),
        ("retries", text(&pipeline["retryConfig"]["retryCount"])),
        ("retry delay", text(&pipeline["retryConfig"]["minBackoffDuration"])),
        ("objective", pairs(&pipeline["objectives"]).join(", ")),
        ("labels", pairs(&launch["environment"]["additionalUserLabels"]).join(", ")),
        ("jobs", text(&pipeline["jobCount"])),
        ("template", template),
    ];
    let parameters: String = pairs(&launch["parameters"])
        .iter()
        .map(|pair| format!("  {}\n", pair.trim_end().replace('\n', "\n    ")))
        .collect();
    let yaml = launch["yaml"].as_str().map(|yaml| format!("\n{}\n", yaml.trim_end()));
    terminal::facts(facts) + &parameters + &yaml.unwrap_or_default()
}

pub fn pipelines(list: &Value) -> String {
    table(["ID", "TYPE", "STATE", "SCHEDULE", "NEXT RUN", "LAST RUN", "ALERTS"], list, |pipeline| {
        let follows = pipeline.get("dependsOn").map(|ids| format!("after {}", joined(items(ids).iter().map(text))));
        [
            last_part(&pipeline["name"]),
            word(&pipeline["type"]),
            word(&pipeline["state"]),
            joined([schedule(pipeline)].into_iter().filter(|cron| !cron.is_empty()).chain(follows)),
            text(&pipeline["scheduleInfo"]["nextJobTime"]),
            word(&pipeline["runs"][0]["state"]),
            joined(items(&pipeline["openAlerts"]).iter().map(word)),
        ]
    })
}

pub fn preview(preview: &Value) -> String {
    let run = |run: &Value| {
        let parameters = run["parameters"].as_object().into_iter().flatten();
        text(&run["period"])
            + "\n"
            + &parameters.map(|(name, value)| format!("  {name}={}\n", text(value))).collect::<String>()
    };
    items(&preview["runs"]).iter().map(run).collect()
}

pub fn runs(list: &Value) -> String {
    table(["PERIOD", "STATE", "CAUSE", "ATTEMPT", "JOB", "NOTE"], list, |run| {
        let stretch = (run["periods"].as_u64() > Some(1))
            .then(|| format!("{} periods, through {}: ", run["periods"], text(&run["through"])));
        let note = stretch.unwrap_or_default() + &first_line(&run["reason"]);
        [
            text(&run["period"]),
            word(&run["state"]),
            word(&run["cause"]),
            text(&run["attempt"]),
            text(&run["job"]["id"]),
            note,
        ]
    })
}

pub fn backfill(answer: &Value) -> String {
    let periods: Vec<String> = items(&answer["periods"]).iter().map(text).collect();
    let range = periods.first().zip(periods.last()).map(|(first, last)| format!(", from {first} through {last}"));
    let skipped = (answer["skipped"] != 0)
        .then(|| format!(" Skipped, as they have succeeded or are under way: {}.", answer["skipped"]));
    format!("Periods queued: {}{}.{}\n", periods.len(), range.unwrap_or_default(), skipped.unwrap_or_default())
}

pub fn rerun(answer: &Value) -> String {
    format!("{} runs again for {}.\n", last_part(&answer["pipeline"]), text(&answer["period"]))
}

pub fn alerts(list: &Value) -> String {
    table(["TIME", "PIPELINE", "KIND", "OPEN", "MESSAGE"], list, |alert| {
        let open = if alert["isOpen"] == true { "open" } else { "" };
        [
            text(&alert["time"]),
            text(&alert["pipeline"]),
            word(&alert["kind"]),
            open.into(),
            first_line(&alert["message"]),
        ]
    })
}

pub fn webhooks(list: &Value) -> String {
    table(["NAME", "ADDRESS", "UNDELIVERED", "LAST FAILURE"], list, |hook| {
        ["id", "origin", "undelivered", "error"].map(|field| text(&hook[field]))
    })
}

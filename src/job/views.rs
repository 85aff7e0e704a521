//! Jobs and their logs as text.

use indicatif::{HumanBytes, HumanCount};
use serde_json::Value;

use crate::client::{items, text};
use crate::terminal::{self, harmless, table};

/// To the second.
fn time(value: &Value) -> String {
    value.as_str().map(|time| format!("{time:.19}Z")).unwrap_or_default()
}

fn count(value: &Value) -> String {
    HumanCount(value.as_u64().unwrap_or(0)).to_string()
}

fn seconds(value: &Value) -> String {
    value.as_f64().map(|seconds| format!("{seconds:.2} s")).unwrap_or_default()
}

pub fn state(job: &Value) -> String {
    format!("The job {} is {}.", text(&job["name"]), text(&job["state"]).to_lowercase())
}

pub fn list(jobs: &[Value]) -> String {
    let row = |job: &Value| {
        let [id, project, name, kind, state] = ["id", "project", "name", "type", "state"].map(|key| text(&job[key]));
        [id, project, name, kind, state, time(&job["createTime"]), count(&job["rowsRead"]), count(&job["rowsWritten"])]
    };
    table(["ID", "PROJECT", "NAME", "TYPE", "STATE", "CREATED", "READ", "WRITTEN"], jobs.iter().map(row))
}

pub fn describe(job: &Value) -> String {
    let pairs = |value: &Value| {
        let pairs = value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| format!("{key}={:.200}", text(value).replace('\n', " ")));
        pairs.collect::<Vec<_>>().join(", ")
    };
    let [read, written, rejected, late] =
        ["rowsRead", "rowsWritten", "rowsRejected", "rowsLate"].map(|key| count(&job[key]));
    let workers: Vec<String> = items(&job["workers"]).iter().map(text).collect();
    let mut facts =
        Vec::from(["id", "name", "project", "location", "type", "state", "error"].map(|key| (key, text(&job[key]))));
    facts.extend([
        ("template", text(&job["spec"]["workload"]["template"])),
        ("parameters", pairs(&job["spec"]["parameters"])),
        ("labels", pairs(&job["labels"])),
        ("replaces", text(&job["replaces"])),
        ("replaced by", text(&job["replacedBy"])),
        ("created", time(&job["createTime"])),
        ("started", time(&job["startTime"])),
        ("ended", time(&job["endTime"])),
        ("attempts", count(&job["attempts"])),
        ("workers", workers.join(", ")),
        ("rows", format!("{read} read, {written} written, {rejected} rejected, {late} late")),
        ("CPU time", seconds(&job["cpuSeconds"])),
        ("peak memory", HumanBytes(job["peakMemory"].as_u64().unwrap_or(0)).to_string()),
        ("freshness", seconds(&job["freshness"])),
    ]);
    let row = |step: &Value| {
        let [given, gave, rejected, late] =
            ["rowsIn", "rowsOut", "rowsRejected", "rowsLate"].map(|key| count(&step[key]));
        [text(&step["name"]), given, gave, rejected, late, seconds(&step["threadSeconds"]), time(&step["watermark"])]
    };
    let steps = job["steps"].as_array().filter(|steps| !steps.is_empty());
    let steps = steps.map(|steps| {
        table(["STEP", "IN", "OUT", "REJECTED", "LATE", "THREAD TIME", "WATERMARK"], steps.iter().map(row))
    });
    [terminal::facts(facts)].into_iter().chain(steps).collect::<Vec<_>>().join("\n")
}

pub fn log_line(line: &Value) -> String {
    let step = line["step"].as_str().map(|step| format!("[{step}] ")).unwrap_or_default();
    harmless(&format!("{} {:8} {step}{}\n", time(&line["time"]), text(&line["level"]), text(&line["text"])))
}

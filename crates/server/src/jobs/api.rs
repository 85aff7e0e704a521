//! Our own routes for jobs and templates, for what Dataflow's have no place for.

use std::collections::BTreeMap;

use axum::response::Response;
use penstock_templates::{Metadata, Template};
use rusqlite::Connection;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Job, LogQuery, Sample, Step, check_yaml, describe_template, require_trust};
use crate::auth::Permission::{EditPipelines, LaunchJobs, ViewJobs};
use crate::database::Json;
use crate::paging::Page;
use crate::routes::{Access, Call, Route, reply};
use crate::{Error, Result, clock};

pub fn routes() -> Vec<Route> {
    let may_launch = Access::Either(EditPipelines, LaunchJobs);
    vec![
        Route::get("/api/jobs", Access::SignedIn, list),
        Route::get("/api/jobs/{job}", Access::SignedIn, |call| {
            with_job(call, |job, database| whole(call, job, database))
        }),
        Route::get("/api/jobs/{job}/logs", Access::SignedIn, |call| {
            with_job(call, |job, database| logs(call, job, database))
        }),
        Route::get("/api/jobs/{job}/samples", Access::SignedIn, |call| with_job(call, samples)),
        Route::get("/api/jobs/{job}/rows", Access::SignedIn, |call| with_job(call, rows)),
        Route::get("/api/templates", Access::SignedIn, |_| {
            reply(
                json!({"templates": penstock_templates::built_in().iter().map(Template::metadata).collect::<Vec<_>>()}),
            )
        }),
        Route::get("/api/projects/{project}/template", may_launch, |call| {
            reply(template(call, call.query("name").ok_or_else(|| Error::invalid("the query needs `name`"))?)?)
        }),
        Route::post("/api/projects/{project}/yaml:check", may_launch, check),
    ]
}

/// A template's metadata. Reading a user's own opens a path or a URL, which only those who may launch it may have done.
pub fn template(call: &Call, name: &str) -> Result<Metadata> {
    let project = call.param("project");
    if Template::find_built_in(name).is_none() {
        if !call.caller.may(EditPipelines, project) {
            call.caller.require(LaunchJobs, project)?;
        }
        require_trust(call)?;
    }
    describe_template(&call.service, name)
}

/// Which jobs a list has, besides the query's `name`, `state`, and `search` for a part of a name or an id.
pub struct Selection<'a> {
    /// With none, those of all projects that the caller may see.
    pub project: Option<&'a str>,
    pub location: Option<&'a str>,
    pub is_active: Option<bool>,
}

impl Selection<'_> {
    /// The page that the query asks for, newest first.
    pub fn page(&self, call: &Call) -> Result<Page<Job>> {
        let (name, state, search) = (call.query("name"), call.query("state"), call.query("search"));
        let projects = call.caller.projects(ViewJobs).filter(|_| self.project.is_none());
        let (index, ending) = match self.is_active {
            Some(true) => ("INDEXED BY jobs_active", "AND end_time IS NULL"),
            ended => (
                if name.is_some() { "INDEXED BY jobs_by_name" } else { "" },
                if ended.is_some() { "AND +end_time IS NOT NULL" } else { "" },
            ),
        };
        // A condition that is not wanted is left out, so that the best index is used.
        let conditions = [
            (self.project.is_some(), "AND project = ?1 "),
            (self.location.is_some(), "AND location = ?2 "),
            (name.is_some(), "AND name = ?3 "),
            (projects.is_some(), "AND +project IN (SELECT value FROM json_each(?4)) "),
            (state.is_some(), "AND state = ?5 "),
            (search.is_some(), "AND (instr(name, ?6) OR instr(id, ?6)) "),
        ];
        let conditions: String =
            conditions.into_iter().filter(|(is_wanted, _)| *is_wanted).map(|(_, sql)| sql).collect();
        let rest = format!("{index} WHERE number < ?7 {conditions}{ending} ORDER BY number DESC LIMIT ?8");
        let select = |before, limit| {
            let parameters = (self.project, self.location, name, Json(projects), state, search, before, limit);
            call.service.database.read(|database| Job::select(database, &rest, parameters))
        };
        Page::read(call, select, |job| job.number)
    }
}

fn list(call: &Call) -> Result<Response> {
    let project = call.query("project");
    project.map_or(Ok(()), |project| call.caller.require(ViewJobs, project))?;
    let page = Selection { project, location: None, is_active: call.parsed("active")? }.page(call)?;
    page.reply("jobs", |job| Ok(summary(job)))
}

/// Ids are unique in the whole service, so these routes name no project.
fn with_job(call: &Call, answer: impl FnOnce(&Job, &Connection) -> Result<Value>) -> Result<Response> {
    let id = call.param("job");
    reply(call.service.database.read(|database| {
        let job = Job::select(database, "WHERE id = ?", [id])?.pop();
        let job = job.ok_or_else(|| Error::not_found(format!("Could not find the job {id:.100}")))?;
        call.caller.require(ViewJobs, &job.project)?;
        answer(&job, database)
    })?)
}

/// A job's record as our own routes give it.
pub fn summary(job: &Job) -> Value {
    json!({
        "id": job.id,
        "project": job.project,
        "location": job.location,
        "name": job.name,
        "type": if job.is_streaming { "stream" } else { "batch" },
        "state": job.state.name(),
        "labels": job.labels,
        "createTime": clock::format(job.create_time),
        "startTime": job.start_time.map(clock::format),
        "endTime": job.end_time.map(clock::format),
        "error": job.error,
        "attempts": job.attempts,
        "replaces": job.replaces,
        "replacedBy": job.replaced_by,
        "rowsRead": job.rows_read,
        "rowsWritten": job.rows_written,
        "rowsLate": job.rows_late,
        "rowsRejected": job.rows_rejected,
        "cpuSeconds": job.cpu_seconds,
        "peakMemory": job.peak_memory,
        "threads": job.threads,
        "freshness": job.freshness,
    })
}

fn whole(call: &Call, job: &Job, database: &Connection) -> Result<Value> {
    let show = |step: Step| {
        let mut value = json!(step);
        value["watermark"] = step.watermark.map(clock::format).into();
        value
    };
    let mut value = summary(job);
    value["workers"] = json!(call.service.supervisor.placement(job.number).unwrap_or_default());
    value["steps"] = job.steps(database)?.into_iter().map(show).collect();
    value["spec"] = json!(job.spec(database)?);
    Ok(value)
}

fn logs(call: &Call, job: &Job, database: &Connection) -> Result<Value> {
    let level = call.query("level").map(|level| serde_json::from_value(level.into())).transpose();
    let query = LogQuery {
        after: call.parsed("after")?.unwrap_or(0),
        level: level.map_err(|error| Error::invalid(format!("in `level`: {error}")))?.unwrap_or_default(),
        step: call.query("step"),
        limit: call.page_size()?,
        is_tail: call.parsed("tail")?.unwrap_or(false),
        ..LogQuery::default()
    };
    let lines = job.logs(database, &query)?.into_iter().map(|line| {
        json!({"number": line.number, "time": clock::format(line.time), "level": line.level, "step": line.step, "text": line.text})
    });
    Ok(json!({"lines": lines.collect::<Vec<_>>(), "hasEnded": job.state.is_terminal()}))
}

fn samples(job: &Job, database: &Connection) -> Result<Value> {
    Ok(json!({"samples": job.samples(database)?.into_iter().map(show_sample).collect::<Vec<_>>()}))
}

/// A sample as our own routes give it.
pub fn show_sample(sample: Sample) -> Value {
    let Sample { time, cores, memory, freshness, backlog, rows_read, rows_written, machines } = sample;
    json!({
        "time": clock::format(time), "cores": cores, "memory": memory, "freshness": freshness, "backlog": backlog,
        "rowsRead": rows_read, "rowsWritten": rows_written, "machines": machines,
    })
}

fn rows(job: &Job, database: &Connection) -> Result<Value> {
    let rows = job.aside_rows(database)?.into_iter();
    let rows =
        rows.map(|row| json!({"time": clock::format(row.time), "step": row.step, "kind": row.kind, "json": row.json}));
    Ok(json!({"rows": rows.collect::<Vec<_>>()}))
}

fn check(call: &Call) -> Result<Response> {
    #[derive(Deserialize)]
    struct Request {
        yaml: String,
        #[serde(default)]
        parameters: BTreeMap<String, String>,
    }
    require_trust(call)?;
    let Request { yaml, parameters } = call.json()?;
    reply(json!({"errors": check_yaml(&call.service, call.param("project"), &yaml, &parameters)?}))
}

//! Google's Dataflow v1b3 REST API.

use axum::http::Method;
use axum::http::header::USER_AGENT;
use axum::response::Response;
use penstock_model::Micros;
use rusqlite::Connection;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::api::{self, Selection};
use super::google::{self, IMPORTANCES, without_nulls};
use super::tuning::{RUNTIME_BOUNDS, Tuning};
use super::{Job, Launch, Level, LogQuery, State, inspect, require_trust};
use crate::auth::Permission::{LaunchJobs, ViewJobs};
use crate::auth::check_id;
use crate::clock::{self, SECOND};
use crate::database::{Json, Queries, Transaction};
use crate::pipelines::camel_case_fields;
use crate::routes::{Access, Call, Handler, Route, reply};
use crate::{Code, Error, Result};

const DEFAULT_LOCATION: &str = "us-central1";
/// Terraform takes a job that is done before it was seen running for a failure, so it is shown running for this long.
const TERRAFORM_GLIMPSE: Micros = 10 * SECOND;

pub fn routes() -> Vec<Route> {
    let (view, launch) = (Access::Project(ViewJobs), Access::Project(LaunchJobs));
    let either_way: [(Method, &str, Access, Handler); 10] = [
        (Method::POST, "templates", launch, create_from_template),
        (Method::POST, "templates:launch", launch, launch_template),
        (Method::GET, "templates:get", view, get_template),
        (Method::GET, "jobs", view, |call| list(call, Some(location(call)?))),
        (Method::POST, "jobs", launch, create),
        (Method::GET, "jobs/{job}", view, get),
        (Method::PUT, "jobs/{job}", launch, update),
        (Method::POST, "jobs/{job}:snapshot", launch, snapshot),
        (Method::GET, "jobs/{job}/messages", view, messages),
        (Method::GET, "jobs/{job}/metrics", view, metrics),
    ];
    let mut routes = vec![
        Route::get("/v1b3/projects/{project}/jobs:aggregated", view, |call| list(call, None)),
        Route::post("/v1b3/projects/{project}/locations/{location}/flexTemplates:launch", launch, launch_flex),
    ];
    for (method, path, access, handler) in either_way {
        let at = |parent| Route::new(method.clone(), format!("/v1b3/projects/{parent}/{path}"), access, handler);
        routes.extend(["{project}/locations/{location}", "{project}"].map(at));
    }
    routes
}

fn location(call: &Call) -> Result<&str> {
    let location = Some(call.param("location")).filter(|given| !given.is_empty()).or(call.query("location"));
    location.map_or(Ok(DEFAULT_LOCATION), |location| check_id("location", location).map(|()| location))
}

fn is_terraform(call: &Call) -> bool {
    call.headers
        .get(USER_AGENT)
        .and_then(|agent| agent.to_str().ok())
        .is_some_and(|agent| agent.to_lowercase().contains("terraform"))
}

/// An enum of the query, which one client sends by its name and another by its number. 0 is one that was left out.
fn choice<T: Copy>(call: &Call, key: &str, choices: &[(T, &str, i64)]) -> Result<Option<T>> {
    let Some(given) = call.query(key).filter(|given| *given != "0" && !given.ends_with("UNKNOWN")) else {
        return Ok(None);
    };
    match choices.iter().find(|(_, name, number)| *name == given || given.parse() == Ok(*number)) {
        Some((choice, ..)) => Ok(Some(*choice)),
        None => {
            let names: Vec<&str> = choices.iter().map(|(_, name, _)| *name).collect();
            Err(Error::invalid(format!("Invalid value at `{key}`: {given:.40}; it is one of {}", names.join(", "))))
        }
    }
}

fn find(call: &Call, database: &Connection) -> Result<Job> {
    let (job, location) = (Job::find(database, call.param("project"), call.param("job"))?, location(call)?);
    if job.location != location {
        return Err(Error::not_found(format!(
            "Could not find the job {} in {location}; it is in {}",
            job.id, job.location
        )));
    }
    Ok(job)
}

fn create_from_template(call: &Call) -> Result<Response> {
    reply(launch(call, None, &call.json()?, false)?)
}

fn launch_template(call: &Call) -> Result<Response> {
    let template = call.query("gcsPath").or(call.query("dynamicTemplate.gcsPath"));
    let job = launch(
        call,
        template,
        &call.json()?,
        call.query("validateOnly").is_some_and(|flag| flag.eq_ignore_ascii_case("true")),
    )?;
    reply(without_nulls(json!({"job": job})))
}

fn launch_flex(call: &Call) -> Result<Response> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Request {
        #[serde(alias = "launch_parameter")]
        launch_parameter: Value,
        #[serde(alias = "validate_only")]
        validate_only: Option<bool>,
    }
    let Request { launch_parameter, validate_only } = call.json()?;
    reply(without_nulls(json!({"job": launch(call, None, &launch_parameter, validate_only.unwrap_or(false))?})))
}

/// Gives the job, unless it is only validated.
fn launch(call: &Call, template: Option<&str>, body: &Value, only_validates: bool) -> Result<Option<Value>> {
    require_trust(call)?;
    let (service, project) = (&call.service, call.param("project"));
    let checked = Launch::from_google(project, location(call)?, template, body)?.check(service)?;
    if !only_validates {
        return Ok(Some(service.database.write(|transaction| checked.enqueue(service, transaction))?.to_google()));
    }
    service.database.read(|database| checked.replaced(database))?;
    // A template's parameters have been checked, and its input need not exist yet.
    let spec = checked.launch.spec;
    let faults = if spec.is_yaml() { inspect::check(service, project, spec)? } else { Vec::new() };
    faults.first().map_or(Ok(None), |fault| Err(Error::invalid(fault.to_string())))
}

fn get_template(call: &Call) -> Result<Response> {
    let path = call.query("gcsPath").ok_or_else(|| Error::invalid("the query needs `gcsPath`"))?;
    let kind = if path.contains("/flex/") || path.ends_with("_Flex") { "FLEX" } else { "LEGACY" };
    reply(json!({"status": {}, "metadata": api::template(call, path)?, "templateType": kind}))
}

/// Beam's SDKs send a graph of their own code here, which can't be run.
fn create(call: &Call) -> Result<Response> {
    let (body, location): (Value, _) = (call.json()?, location(call)?);
    let name = body["name"].as_str().unwrap_or_default();
    let active =
        call.service.database.read(|database| Job::active_by_name(database, call.param("project"), location, name))?;
    let refusal = "a job's graph from a Beam SDK is not supported; launch a template, or YAML with `Yaml_Template`";
    reply(active.first().ok_or_else(|| Error::new(Code::Unimplemented, refusal))?.to_google())
}

fn snapshot(_: &Call) -> Result<Response> {
    Err(Error::new(Code::Unimplemented, "snapshots are not supported; an update keeps a stream's state"))
}

fn list(call: &Call, location: Option<&str>) -> Result<Response> {
    let is_active =
        choice(call, "filter", &[(None, "ALL", 1), (Some(false), "TERMINATED", 2), (Some(true), "ACTIVE", 3)])?
            .flatten();
    let page = Selection { project: Some(call.param("project")), location, is_active }.page(call)?;
    page.reply("jobs", |job| Ok(as_seen(call, job.clone()).to_google()))
}

fn as_seen(call: &Call, job: Job) -> Job {
    let is_glimpsed = job.state == State::Done
        && is_terraform(call)
        && call.service.clock.now() < job.create_time + TERRAFORM_GLIMPSE;
    Job { state: if is_glimpsed { State::Running } else { job.state }, ..job }
}

fn get(call: &Call) -> Result<Response> {
    let views = [(false, "JOB_VIEW_SUMMARY", 1), (true, "JOB_VIEW_ALL", 2), (true, "JOB_VIEW_DESCRIPTION", 3)];
    let is_whole = choice(call, "view", &views)?.unwrap_or(false);
    reply(call.service.database.read(|database| {
        let job = as_seen(call, find(call, database)?);
        // Terraform needs the environment whatever view it asks for.
        let mut value =
            if is_whole || is_terraform(call) { job.with_environment(&job.spec(database)?) } else { job.to_google() };
        if is_whole {
            value["pipelineDescription"] = google::description(&job.steps(database)?);
        }
        Ok(value)
    })?)
}

fn update(call: &Call) -> Result<Response> {
    let (service, body) = (&call.service, Value::from(camel_case_fields(call.json()?)));
    let requested = Some(&body["requestedState"])
        .filter(|state| !state.is_null() && **state != 0 && **state != "JOB_STATE_UNKNOWN");
    let (job, tuning) = service.database.write(|transaction| {
        let mut job = find(call, transaction)?;
        let tuning = match (requested, call.query("updateMask")) {
            (Some(state), None) => request_state(call, transaction, &mut job, state).map(|()| None),
            (None, Some(mask)) => set_bounds(transaction, &job, mask, &body[RUNTIME_BOUNDS]).map(Some),
            _ => Err(Error::invalid("an update has either `requestedState` or an `updateMask`, and not both")),
        };
        Ok((job, tuning?))
    })?;
    tuning.into_iter().for_each(|tuning| service.supervisor.retune(job.number, tuning));
    let mut value = job.with_environment(&service.database.read(|database| job.spec(database))?);
    value["requestedState"] = requested.and_then(state_of).map(|state| format!("JOB_STATE_{}", state.name())).into();
    reply(without_nulls(value))
}

fn state_of(value: &Value) -> Option<State> {
    value.as_str().and_then(State::named).or_else(|| State::ALL.into_iter().find(|state| *value == *state as i64))
}

fn request_state(call: &Call, transaction: &Transaction<'_>, job: &mut Job, requested: &Value) -> Result<()> {
    match state_of(requested) {
        // Terraform would wait for ever on a drain that was refused.
        Some(State::Drained | State::Draining) if job.is_streaming || !is_terraform(call) => {
            job.drain(&call.service, transaction)
        }
        Some(State::Drained | State::Draining | State::Cancelled | State::Cancelling) => {
            job.cancel(&call.service, transaction)
        }
        _ => Err(Error::invalid("`requestedState` has to be JOB_STATE_CANCELLED or JOB_STATE_DRAINED")),
    }
}

fn set_bounds(transaction: &Transaction<'_>, job: &Job, mask: &str, given: &Value) -> Result<Tuning> {
    const FIELDS: [&str; 3] = ["minNumWorkers", "maxNumWorkers", "workerUtilizationHint"];
    if job.state.is_terminal() {
        return Err(job.has_ended());
    }
    let mut environment = job.environment(transaction)?;
    let mut bounds: Map<String, Value> =
        environment.get(RUNTIME_BOUNDS).and_then(Value::as_object).cloned().unwrap_or_default();
    for path in mask.split(',') {
        let plain = path.trim().replace('_', "").to_lowercase();
        let is_masked = |field: &&str| {
            [RUNTIME_BOUNDS.into(), format!("{RUNTIME_BOUNDS}.{field}")].iter().any(|it| it.to_lowercase() == plain)
        };
        let masked: Vec<&str> = FIELDS.into_iter().filter(is_masked).collect();
        if masked.is_empty() {
            return Err(Error::invalid(format!("`{path:.100}` can't be updated; only `runtime_updatable_params` can")));
        }
        bounds.extend(masked.into_iter().map(|field| (field.into(), given[field].clone())));
    }
    environment.insert(RUNTIME_BOUNDS.into(), without_nulls(bounds.into()));
    let tuning = Tuning::of(&environment)?;
    transaction.run("UPDATE job_specs SET environment = ? WHERE job = ?", (Json(environment), job.number))?;
    Ok(tuning)
}

fn messages(call: &Call) -> Result<Response> {
    let time = |key, default| call.query(key).map_or(Ok(default), clock::parse);
    let query = LogQuery {
        after: call.parsed("pageToken")?.unwrap_or(0),
        level: choice(call, "minimumImportance", &IMPORTANCES)?.unwrap_or(Level::Debug),
        during: time("startTime", Micros::MIN)?..time("endTime", Micros::MAX)?,
        limit: call.page_size()?,
        ..LogQuery::default()
    };
    let (job, lines) = call
        .service
        .database
        .read(|database| find(call, database).and_then(|job| Ok((job.clone(), job.logs(database, &query)?))))?;
    let next = lines.last().filter(|_| lines.len() == query.limit).map(|last| last.number.to_string());
    let messages: Vec<Value> = lines.iter().map(|line| google::message(&job, line)).collect();
    reply(without_nulls(json!({"jobMessages": messages, "nextPageToken": next})))
}

fn metrics(call: &Call) -> Result<Response> {
    reply(call.service.database.read(|database| {
        let job = find(call, database)?;
        let time = clock::format(job.end_time.unwrap_or_else(|| call.service.clock.now()));
        Ok(json!({"metricTime": time, "metrics": google::metrics(&job, &job.steps(database)?, &time)}))
    })?)
}

//! Holds runs to their pipeline's objectives.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use penstock_model::time::SECOND;
use penstock_model::{Micros, duration};
use penstock_plan::log::say;
use rusqlite::Connection;

use super::lifecycle::Change;
use super::record::{Pipeline, State};
use super::runs::{Run, Stage};
use crate::alerts::Kind;
use crate::database::Queries;
use crate::jobs::{self, Job};
use crate::{Result, Service, clock};

/// As often as a job's figures are renewed.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How many looks in a row have to find a stream fresh before it has recovered, so that one near the line does not
/// raise an alert each second.
const LOOKS_TO_RECOVER: u32 = 3;

/// Raises an alert, once, if a run's job has taken longer than the objective, and ends one if it was done in time.
pub fn judge_duration(change: &Change<'_>, run: &mut Run, job: &Job) -> Result<()> {
    let (Some(objective), Some(start)) = (change.pipeline.definition.objectives.duration, job.start_time) else {
        return Ok(());
    };
    let (period, limit) = (clock::format(run.period), duration::to_text(objective.0));
    if run.is_overdue {
        Ok(())
    } else if job.end_time.unwrap_or(change.now()) - start > objective.0 {
        run.is_overdue = true;
        run.save(change.transaction)?;
        change.raise(
            Kind::DurationBreached,
            Some(job),
            &format!("The run for {period} has taken longer than its objective of {limit}."),
        )
    } else if job.state == jobs::State::Done {
        change.recover(
            Kind::DurationBreached,
            Some(job),
            &format!("The run for {period} met its objective of {limit}."),
        )
    } else {
        Ok(())
    }
}

/// Judges a pipeline's active runs, and gives the time at which the next of them will be overdue.
pub fn watch_duration(change: &Change<'_>) -> Result<Option<Micros>> {
    let Some(objective) = change.pipeline.definition.objectives.duration else { return Ok(None) };
    let mut deadlines = Vec::new();
    for mut run in Run::in_stage(change.transaction, change.pipeline.number, Stage::Active)? {
        if let Some(job) = run.job(change.transaction)? {
            judge_duration(change, &mut run, &job)?;
            deadlines.extend(job.start_time.filter(|_| !run.is_overdue).map(|start| start + objective.0 + 1));
        }
    }
    Ok(deadlines.into_iter().min())
}

/// Compares each stream's freshness with its objective, for as long as the service runs.
pub async fn watch_freshness(service: Arc<Service>) {
    let mut fresh_looks = HashMap::new();
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let before = std::mem::take(&mut fresh_looks);
        match service.blocking(move |service| look(service, &before)).await {
            Ok(after) => fresh_looks = after,
            Err(error) => say(format_args!("Freshness was not checked: {error}")),
        }
    }
}

/// An active stream that has a freshness objective.
struct Watched {
    pipeline: i64,
    objective: Micros,
    is_breached: bool,
    /// In seconds, if a job of its is at work.
    freshness: Option<f64>,
    /// When it was last changed, or its last job ended.
    since: Micros,
}

fn watched(database: &Connection) -> Result<Vec<Watched>> {
    let sql = "SELECT number, freshness_objective, \
               EXISTS (SELECT 1 FROM alerts WHERE pipeline = pipelines.number AND kind = ? AND is_open), \
               (SELECT max(freshness) FROM runs CROSS JOIN jobs ON jobs.number = job \
                WHERE runs.pipeline = pipelines.number AND runs.state = 'ACTIVE'), \
               max(update_time, coalesce((SELECT time FROM runs WHERE pipeline = pipelines.number \
                AND job IS NOT NULL AND +state <> 'ACTIVE' ORDER BY number DESC LIMIT 1), update_time)) \
               FROM pipelines WHERE freshness_objective IS NOT NULL AND state = 'STATE_ACTIVE'";
    database.all(sql, [Kind::FreshnessBreached], |row| {
        let (pipeline, objective, is_breached, freshness, since) = row.try_into()?;
        Ok(Watched { pipeline, objective, is_breached, freshness, since })
    })
}

/// Takes and gives, for each pipeline in breach, how many looks in a row have found it fresh.
fn look(service: &Service, before: &HashMap<i64, u32>) -> Result<HashMap<i64, u32>> {
    let mut after = HashMap::new();
    for stream in service.database.read(watched)? {
        // With no job at work it falls behind with the clock, and can't recover.
        let behind =
            stream.freshness.map_or(service.clock.now() - stream.since, |seconds| (seconds * SECOND as f64) as Micros);
        let looks = before.get(&stream.pipeline).unwrap_or(&0) + 1;
        match (stream.is_breached, behind > stream.objective) {
            (false, true) => announce(service, &stream, behind)?,
            (true, false) if stream.freshness.is_none() => {}
            (true, false) if looks < LOOKS_TO_RECOVER => drop(after.insert(stream.pipeline, looks)),
            (true, false) => announce(service, &stream, behind)?,
            _ => {}
        }
    }
    Ok(after)
}

/// Raises the alert for a breach, or for the end of one.
fn announce(service: &Service, stream: &Watched, behind: Micros) -> Result<()> {
    let (seconds, limit) = ((behind as f64 / SECOND as f64).ceil(), duration::to_text(stream.objective));
    let fact = match stream.freshness {
        Some(_) => format!("The data is {seconds}s behind"),
        None => format!("No job has been at work for {seconds}s"),
    };
    let side = if stream.is_breached { "within" } else { "over" };
    let message = format!("{fact}, which is {side} the freshness objective of {limit}.");
    service.database.write(|transaction| {
        let found = Pipeline::numbered(transaction, stream.pipeline)?;
        let Some(pipeline) = found.as_ref().filter(|pipeline| pipeline.state == State::Active) else { return Ok(()) };
        let (change, job) = (Change { service, transaction, pipeline }, pipeline.latest_job(transaction)?);
        if stream.is_breached {
            change.recover(Kind::FreshnessBreached, job.as_ref(), &message)
        } else {
            change.raise(Kind::FreshnessBreached, job.as_ref(), &message)
        }
    })
}

//! Turns times that have come into runs, and runs whose turn it is into jobs.
//!
//! Each pipeline stores when it next needs looking at, so the scheduler sleeps until the earliest such time, or until
//! something changes, and then reads only the pipelines that are due.

use std::sync::Arc;
use std::time::Duration;

use penstock_model::Micros;
use penstock_model::time::MINUTE;
use penstock_plan::log::say;
use tokio::sync::Semaphore;

use super::lifecycle::Change;
use super::record::{Pipeline, State, wake};
use super::runs::{Cause, Run, Stage};
use super::{objectives, workflow, workload};
use crate::database::{Queries, Transaction};
use crate::{Result, Service};

/// The most pipelines, and the most runs of each, that one transaction looks at, so that other writers get a turn.
const PER_TURN: u32 = 32;
/// Checking a launch may wait for a bucket, so several are checked at once.
const LAUNCHES_AT_ONCE: usize = 16;
const PAUSE_AFTER_A_FAULT: Duration = Duration::from_secs(1);

/// Takes back the launches that the last process did not finish, and starts the scheduler.
pub fn start(service: &Arc<Service>) -> Result<()> {
    service.database.write(|transaction| {
        let sql = "UPDATE runs SET state = 'WAITING' WHERE pipeline IN (SELECT number FROM pipelines) \
                   AND state = 'LAUNCHING' RETURNING pipeline";
        transaction.all(sql, [], |row| row.get(0))?.into_iter().try_for_each(|pipeline| wake(transaction, pipeline))
    })?;
    tokio::spawn(schedule(service.clone()));
    Ok(())
}

async fn schedule(service: Arc<Service>) {
    let (mut changes, launches) = (service.database.changes(), Arc::new(Semaphore::new(LAUNCHES_AT_ONCE)));
    loop {
        changes.mark_unchanged();
        let (ready, wake_time) = persist(&service, |service| take_turn(service)).await;
        for run in ready {
            let (service, launches) = (service.clone(), launches.clone());
            tokio::spawn(async move {
                let _permit = launches.acquire().await;
                persist(&service, move |service| launch(service, run)).await;
            });
        }
        tokio::select! { () = service.clock.sleep_until(wake_time) => (), _ = changes.changed() => () }
    }
}

/// Does `work` until the database takes it. A full disk then delays runs, and loses none.
async fn persist<T: Send + 'static>(
    service: &Arc<Service>,
    work: impl Fn(&Arc<Service>) -> Result<T> + Copy + Send + 'static,
) -> T {
    loop {
        match service.blocking(work).await {
            Ok(value) => return value,
            Err(error) => say(format_args!("The scheduler will try again: {error}")),
        }
        tokio::time::sleep(PAUSE_AFTER_A_FAULT).await;
    }
}

/// Looks at some pipelines that are due. Gives the numbers of the runs to launch, and when to be called again.
fn take_turn(service: &Service) -> Result<(Vec<i64>, Micros)> {
    let earliest = "SELECT min(wake_time) FROM pipelines WHERE wake_time IS NOT NULL";
    let wake_time =
        service.database.read(|database| database.first(earliest, [], |row| row.get::<_, Option<Micros>>(0)))?;
    let (wake_time, now) = (wake_time.flatten().unwrap_or(Micros::MAX), service.clock.now());
    if wake_time > now {
        return Ok((Vec::new(), wake_time));
    }
    // If a power cut undoes this, the same times come due again. The launch that follows waits for the disk.
    service.database.note(|transaction| {
        let due = Pipeline::select(transaction, "WHERE wake_time <= ? ORDER BY wake_time LIMIT ?", (now, PER_TURN))?;
        let ready = due.into_iter().filter_map(|pipeline| attend_alone(service, transaction, pipeline).transpose());
        Ok((ready.collect::<Result<_>>()?, Micros::MIN))
    })
}

/// A pipeline that can't be attended to is put off, so that it holds up no other.
fn attend_alone(service: &Service, transaction: &Transaction<'_>, pipeline: Pipeline) -> Result<Option<i64>> {
    let (number, name) = (pipeline.number, pipeline.name());
    transaction.run("SAVEPOINT attend", [])?;
    let ready = attend(service, transaction, pipeline).or_else(|error| {
        say(format_args!("The scheduler will try {name} again in a minute: {error}"));
        transaction.run("ROLLBACK TO attend", [])?;
        let later = service.clock.now() + MINUTE;
        transaction.run("UPDATE pipelines SET wake_time = ? WHERE number = ?", [later, number]).map(|_| None)
    })?;
    transaction.run("RELEASE attend", []).map(|_| ready)
}

/// Does what is due for one pipeline, and gives the run to launch, if it is any run's turn.
fn attend(service: &Service, transaction: &Transaction<'_>, mut pipeline: Pipeline) -> Result<Option<i64>> {
    catch_up(service, transaction, &mut pipeline)?;
    let change = Change { service, transaction, pipeline: &pipeline };
    let mut wake_times = vec![objectives::watch_duration(&change)?];
    let mut ready = None;
    if pipeline.state == State::Active {
        wake_times.push(pipeline.next_time);
        if !Run::is_under_way(transaction, pipeline.number)? {
            ready = next_in_turn(&change)?;
            if ready.is_none() {
                let sql = "SELECT min(time) FROM runs WHERE pipeline = ? AND state = 'WAITING'";
                wake_times.extend(transaction.first(sql, [pipeline.number], |row| row.get::<_, Option<Micros>>(0))?);
            }
        }
    }
    let wake_time = wake_times.into_iter().flatten().min();
    transaction.run("UPDATE pipelines SET wake_time = ? WHERE number = ?", (wake_time, pipeline.number))?;
    Ok(ready)
}

/// Queues the latest period of an active pipeline that has come, and records any before it as missed.
pub fn catch_up(service: &Service, transaction: &Transaction<'_>, pipeline: &mut Pipeline) -> Result<()> {
    let now = service.clock.now();
    let Some(first) = pipeline.next_time.filter(|time| *time <= now && pipeline.state == State::Active) else {
        return Ok(());
    };
    let schedule = pipeline.definition.schedule()?;
    let latest = schedule.as_ref().and_then(|schedule| schedule.up_to(now)).unwrap_or(first).max(first);
    pipeline.next_time = schedule.as_ref().and_then(|schedule| schedule.after(now));
    transaction.run("UPDATE pipelines SET next_time = ? WHERE number = ?", (pipeline.next_time, pipeline.number))?;
    let change = Change { service, transaction, pipeline };
    if let Some(last) = schedule.and_then(|schedule| schedule.up_to(latest - 1)).filter(|last| *last >= first) {
        change.miss(first, last, "the service was not running")?;
    }
    change.queue(&[latest], Cause::Schedule)
}

/// Marks the first run that is free to start as launching. Those before it that wait for another pipeline are blocked.
fn next_in_turn(change: &Change<'_>) -> Result<Option<i64>> {
    let Change { transaction, pipeline, .. } = *change;
    let rest = "WHERE pipeline = ? AND state = 'WAITING' AND time <= ? ORDER BY cause = 'BACKFILL', period LIMIT ?";
    for mut run in Run::select(transaction, rest, (pipeline.number, change.now(), PER_TURN))? {
        run.awaited =
            if run.cause == Cause::Manual { None } else { workflow::awaited(transaction, pipeline, run.period)? };
        run.stage = if run.awaited.is_some() { Stage::Blocked } else { Stage::Launching };
        run.save(transaction)?;
        if run.stage == Stage::Launching {
            return Ok(Some(run.number));
        }
    }
    Ok(None)
}

/// Gives a launching run its job, or fails it.
pub fn launch(service: &Service, number: i64) -> Result<()> {
    let load = |database: &rusqlite::Connection| -> Result<Option<(Pipeline, Run)>> {
        let Some(run) = Run::select(database, "WHERE number = ? AND state = 'LAUNCHING'", [number])?.pop() else {
            return Ok(None);
        };
        Ok(Pipeline::numbered(database, run.pipeline)?.map(|pipeline| (pipeline, run)))
    };
    let Some((before, run)) = service.database.read(load)? else { return Ok(()) };
    let checked = workload::prepare(service, &before, run.period, false);
    service.database.write(|transaction| {
        let Some((pipeline, mut run)) = load(transaction)? else { return Ok(()) };
        if pipeline.state != State::Active || pipeline.definition != before.definition {
            run.stage = Stage::Waiting;
            return run.save(transaction).and_then(|()| wake(transaction, pipeline.number));
        }
        let change = Change { service, transaction, pipeline: &pipeline };
        match checked.and_then(|checked| checked.enqueue(service, transaction)) {
            Ok(job) => change.attach(&mut run, &job),
            Err(error) => change.fail(&mut run, None, &error.message),
        }
    })
}

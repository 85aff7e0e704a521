//! What follows when a run is made, gets its job, and ends.

use penstock_model::Micros;

use super::record::{Pipeline, State, wake};
use super::runs::{Cause, Run, Stage};
use super::{objectives, workflow};
use crate::alerts::{self, Kind};
use crate::database::{Queries, Transaction};
use crate::jobs::{self, Job};
use crate::{Result, Service, clock};

/// A change to one pipeline, inside a transaction.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub service: &'a Service,
    pub transaction: &'a Transaction<'a>,
    pub pipeline: &'a Pipeline,
}

impl Change<'_> {
    pub fn now(&self) -> Micros {
        self.service.clock.now()
    }

    /// A first attempt at a period, due now and not yet stored.
    pub fn new_run(&self, period: Micros, cause: Cause) -> Run {
        Run::new(self.pipeline.number, period, cause, self.now())
    }

    /// Queues a run for each period, here and in the pipelines that follow this one.
    pub fn queue(&self, periods: &[Micros], cause: Cause) -> Result<()> {
        periods.iter().try_for_each(|period| self.new_run(*period, cause).insert(self.transaction).map(drop))?;
        self.queue_followers(periods, cause)
    }

    /// Gives each pipeline that follows this one a run for each period, unless it has one that is yet to start.
    pub fn queue_followers(&self, periods: &[Micros], cause: Cause) -> Result<()> {
        if periods.is_empty() {
            return Ok(());
        }
        let cause = if cause == Cause::Backfill { cause } else { Cause::Upstream };
        for follower in
            workflow::downstream(self.transaction, self.pipeline)?.iter().filter(|other| other.definition.is_follower())
        {
            let change = Change { pipeline: follower, ..*self };
            let mut lacking = Vec::new();
            for &period in periods {
                let stage = Run::of_period(self.transaction, follower.number, period)?.map(|run| run.stage);
                match (follower.state, stage) {
                    (_, Some(Stage::Waiting | Stage::Blocked)) | (State::Paused, Some(Stage::Missed)) => {}
                    (State::Paused, _) => change.miss(period, period, "the pipeline was paused")?,
                    _ => lacking.push(period),
                }
            }
            change.queue(&lacking, cause)?;
        }
        Ok(())
    }

    /// Records that the periods from `first` through `last` were not run.
    pub fn miss(&self, first: Micros, last: Micros, reason: &str) -> Result<()> {
        let (stage, through, reason) = (Stage::Missed, Some(last), Some(reason.into()));
        Run { stage, through, reason, ..self.new_run(first, Cause::Schedule) }.insert(self.transaction).map(drop)
    }

    /// Gives a run its job.
    pub fn attach(&self, run: &mut Run, job: &Job) -> Result<()> {
        (run.stage, run.time, run.job) = (Stage::Active, self.now(), Some(job.number));
        self.transaction
            .run("UPDATE pipelines SET job_count = job_count + 1 WHERE number = ?", [self.pipeline.number])?;
        run.save(self.transaction)
    }

    /// Stores a new run for a job that exists.
    pub fn adopt(&self, job: &Job, period: Micros, cause: Cause) -> Result<Run> {
        let mut run = self.new_run(period, cause).insert(self.transaction)?;
        self.attach(&mut run, job).map(|()| run)
    }

    /// Ends a run as failed, and queues a retry or raises an alert.
    pub fn fail(&self, run: &mut Run, job: Option<&Job>, reason: &str) -> Result<()> {
        run.reason = Some(reason.into());
        self.end(run, Stage::Failed)?;
        // A stream whose update failed runs on as it was.
        let runs_on = self.pipeline.is_streaming() && Run::is_under_way(self.transaction, run.pipeline)?;
        let may_retry = !runs_on && !self.pipeline.is_archived();
        if let Some(wait) = self.pipeline.definition.retry_config.wait_after(run.attempt).filter(|_| may_retry) {
            let retry =
                Run { attempt: run.attempt + 1, time: self.now() + wait, ..self.new_run(run.period, run.cause) };
            return retry.insert(self.transaction).map(drop);
        }
        let what = match (self.pipeline.is_streaming(), runs_on) {
            (false, _) => format!("The run for {}", clock::format(run.period)),
            (true, false) => "The stream".into(),
            (true, true) => "The update of the stream".into(),
        };
        let attempts = if run.attempt > 1 { format!(" after {} attempts", run.attempt) } else { String::new() };
        self.raise(Kind::RunFailed, job, &format!("{what} failed{attempts}: {reason}"))
    }

    /// Cancels the runs that have no job yet, and gives their number.
    pub fn cancel_waiting(&self) -> Result<usize> {
        let sql = "UPDATE runs SET state = 'CANCELLED', time = ?, awaited_pipeline = NULL, awaited_period = NULL \
                   WHERE pipeline = ? AND state IN ('WAITING', 'BLOCKED', 'LAUNCHING')";
        wake(self.transaction, self.pipeline.number)?;
        self.transaction.run(sql, [self.now(), self.pipeline.number])
    }

    pub fn raise(&self, kind: Kind, job: Option<&Job>, message: &str) -> Result<()> {
        alerts::raise(self.service, self.transaction, self.pipeline, kind, job, message)
    }

    /// Closes the open alert of a kind, if there is one, and raises one that says so.
    pub fn recover(&self, kind: Kind, job: Option<&Job>, message: &str) -> Result<()> {
        if alerts::close(self.transaction, self.pipeline, kind)? {
            self.raise(Kind::Recovered, job, message)?;
        }
        Ok(())
    }

    fn end(&self, run: &mut Run, stage: Stage) -> Result<()> {
        (run.stage, run.time) = (stage, self.now());
        run.save(self.transaction)?;
        wake(self.transaction, run.pipeline)
    }

    /// Ends the alert for a failure. One period's success does not fill the gap that another left, so that is named.
    fn announce_success(&self, run: &Run, job: &Job) -> Result<()> {
        if !alerts::open_kinds(self.transaction, self.pipeline)?.contains(&Kind::RunFailed) {
            return Ok(());
        }
        let mut message = format!("The run for {} succeeded.", clock::format(run.period));
        let rest = "WHERE pipeline = ? AND state = 'FAILED' ORDER BY number DESC LIMIT 1";
        if let Some(failed) = Run::select(self.transaction, rest, [run.pipeline])?.pop()
            && !self.pipeline.is_streaming()
            && Run::of_period(self.transaction, run.pipeline, failed.period)?
                .is_some_and(|it| it.stage == Stage::Failed)
        {
            message += &format!(" The one for {} stays failed until it is rerun.", clock::format(failed.period));
        }
        self.recover(Kind::RunFailed, Some(job), &message)
    }

    /// Brings a run up to date with its job.
    pub fn follow(&self, run: &mut Run, job: &Job) -> Result<()> {
        objectives::judge_duration(self, run, job)?;
        match job.state {
            // The objective's deadline is known from here on.
            jobs::State::Pending if self.pipeline.definition.objectives.duration.is_some() => {
                wake(self.transaction, run.pipeline)
            }
            jobs::State::Running if self.pipeline.is_streaming() => {
                self.recover(Kind::RunFailed, Some(job), "The stream is running again.")
            }
            jobs::State::Done | jobs::State::Drained => {
                self.end(run, Stage::Done)?;
                workflow::unblock(self.transaction, run)?;
                self.announce_success(run, job)
            }
            jobs::State::Updated => self.end(run, Stage::Done),
            jobs::State::Cancelled => self.end(run, Stage::Cancelled),
            jobs::State::Failed => self.fail(run, Some(job), job.error.as_deref().unwrap_or("see the job's log")),
            _ => Ok(()),
        }
    }
}

/// Passes a job's new state on to its run. An update that was launched through Dataflow's API gets its run here.
pub fn job_changed(service: &Service, transaction: &Transaction<'_>, job: &Job) -> Result<()> {
    let run = Run::select(transaction, "WHERE job = ?", [job.number])?.pop();
    let inherited = job.replaces.as_ref().and(job.pipeline.as_ref()).and_then(|number| number.parse().ok());
    let Some(number) = run.as_ref().map(|run| run.pipeline).or(inherited) else { return Ok(()) };
    let Some(pipeline) = Pipeline::numbered(transaction, number)? else { return Ok(()) };
    let change = Change { service, transaction, pipeline: &pipeline };
    let mut run = run.map_or_else(|| change.adopt(job, job.create_time, Cause::Update), Ok)?;
    change.follow(&mut run, job)
}

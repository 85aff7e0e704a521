//! Stores what one attempt says and measures, on top of what the attempts before it did.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use penstock_model::Micros;
use penstock_plan::log::unmark;
use penstock_plan::{Backlog, Secrets};
use penstock_runtime::{ASIDE_ROWS, Status};
use rusqlite::Connection;

use super::attempt::Attempt;
use super::autoscaling::Load;
use super::logs::{self, Level};
use super::process::Printed;
use super::protocol::{Diagnostic, Outline};
use super::spec::HIDDEN;
use super::{Job, Sample, State, Step, figures};
use crate::Result;
use crate::clock::SECOND;
use crate::database::{Json, Queries};
use crate::topics::{self, Topics};

const INTERVAL: Duration = Duration::from_millis(950);
/// Samples are thinned out each time that so many have been added.
const THINNING: u32 = 120;

pub struct Recorder {
    /// As it was when these figures began.
    job: Job,
    earlier_steps: Vec<Step>,
    machines: usize,
    threads: usize,
    secrets: Secrets,
    /// Whether any attempt has got as far as running.
    pub has_run: bool,
    /// The time up to which a stream's results are complete.
    pub fresh_as_of: Option<Micros>,
    is_waiting: bool,
    /// With no more rows to come, there are no watermarks to show.
    is_over: bool,
    outline: Option<Outline>,
    status: Status,
    topics: Topics,
    /// What its sources have yet to read, with what waits in the service's topics.
    backlog: Option<Backlog>,
    /// When the last sample was taken, and of what.
    sampled: (Instant, Status),
    samples: u32,
    lines: Vec<(Level, Option<String>, String)>,
    /// The ids of the set-aside rows that are stored.
    known_rows: HashSet<u64>,
}

impl Recorder {
    pub fn new(database: &Connection, attempt: &Attempt, hidden: &[String]) -> Result<Self> {
        let mut secrets = Secrets::default();
        hidden.iter().for_each(|secret| secrets.add(secret, HIDDEN));
        let earlier_steps = attempt.job.steps(database)?;
        Ok(Self {
            job: attempt.job.clone(),
            has_run: !earlier_steps.is_empty(),
            earlier_steps,
            machines: attempt.workers.len().max(1),
            threads: attempt.threads,
            secrets,
            fresh_as_of: attempt.fresh_as_of,
            is_waiting: false,
            is_over: false,
            outline: None,
            status: Status::default(),
            topics: attempt.service.topics.clone(),
            backlog: None,
            sampled: (Instant::now(), Status::default()),
            samples: 0,
            lines: Vec::new(),
            known_rows: HashSet::new(),
        })
    }

    pub fn log(&mut self, level: Level, text: &str) {
        self.lines.push((level, None, self.secrets.strike(text).into_owned()));
    }

    /// Logs a fault, with the step that it names, and gives its text.
    pub fn log_fault(&mut self, fault: &Diagnostic) -> String {
        let text = self.secrets.strike(&fault.to_string()).into_owned();
        let names = self.steps().into_iter().map(|step| step.name);
        let step = names.filter(|name| text.contains(&format!("{name}: "))).min_by_key(|name| text.find(name.as_str()));
        self.lines.push((Level::Error, step, text.clone()));
        text
    }

    pub fn take_lines(&mut self, Printed { first, skipped, last }: Printed) {
        first.iter().for_each(|line| self.take_line(line));
        if skipped > 0 {
            self.log(Level::Warning, &format!("{skipped} lines came too fast to be kept."));
        }
        last.iter().for_each(|line| self.take_line(line));
    }

    fn take_line(&mut self, line: &[u8]) {
        let (step, text) = unmark(line.trim_ascii_end());
        let text = String::from_utf8_lossy(text);
        let level = if ["warning: ", "Lost ", "Leaving out "].iter().any(|start| text.starts_with(start)) {
            Level::Warning
        } else {
            Level::Basic
        };
        // This one is for a terminal.
        if !text.is_empty() && !text.starts_with("Stopping. Interrupt again") {
            let step = self.outline.as_ref().zip(step).and_then(|(outline, step)| outline.name(step)).map(String::from);
            self.lines.push((level, step, self.secrets.strike(&text).into_owned()));
        }
    }

    /// The job is a stream that has had no rows.
    pub fn wait(&mut self) {
        (self.job.is_streaming, self.is_waiting) = (true, true);
    }

    /// The job starts, or starts over, with this plan.
    pub fn plan(&mut self, outline: Outline) {
        (self.job.is_streaming, self.is_waiting) = (outline.is_streaming, false);
        (self.outline, self.status) = (Some(outline), Status { usage: self.status.usage, ..Status::default() });
    }

    pub fn measure(&mut self, status: Status) {
        // A driver that has lost a worker counts from nothing again.
        if status.read < self.status.read {
            (self.job, self.earlier_steps) = (self.totals(), self.steps());
        }
        (self.status, self.has_run) = (status, true);
    }

    /// Ends the log of a job that has ended with a line for each step.
    pub fn finish(&mut self, state: Option<State>) {
        self.is_over = matches!(state, Some(State::Done | State::Drained));
        for Step { name, rows_in, rows_out, thread_seconds, .. } in self.steps().into_iter().filter(|_| state.is_some())
        {
            let text = format!("Rows: {rows_in} in, {rows_out} out. Thread time: {thread_seconds:.3} s.");
            self.lines.push((Level::Detailed, Some(name), text));
        }
    }

    pub fn is_due(&self) -> bool {
        self.sampled.0.elapsed() >= INTERVAL
    }

    fn totals(&self) -> Job {
        let (job, status) = (&self.job, &self.status);
        Job {
            rows_read: job.rows_read + status.read as i64,
            rows_written: job.rows_written + self.outline.as_ref().map_or(0, |outline| outline.written(status)) as i64,
            rows_late: job.rows_late + status.late as i64,
            rows_rejected: job.rows_rejected + status.rejected as i64,
            cpu_seconds: job.cpu_seconds + status.usage.cpu.as_secs_f64(),
            peak_memory: job.peak_memory.max(status.usage.peak_memory as i64),
            ..job.clone()
        }
    }

    fn steps(&self) -> Vec<Step> {
        let Some(outline) = &self.outline else { return self.earlier_steps.clone() };
        let mut steps = outline.steps(&self.status);
        for (step, earlier) in
            steps.iter_mut().zip(&self.earlier_steps).filter(|(step, earlier)| step.name == earlier.name)
        {
            step.rows_in += earlier.rows_in;
            step.rows_out += earlier.rows_out;
            step.rows_late += earlier.rows_late;
            step.rows_rejected += earlier.rows_rejected;
            step.thread_seconds += earlier.thread_seconds;
            step.watermark = step.watermark.or(earlier.watermark).filter(|_| !self.is_over);
        }
        steps
    }

    /// Stores all that is new, and gives the job's load since the last time.
    pub fn store(&mut self, database: &Connection, now: Micros) -> Result<Load> {
        let (job, steps) = (self.totals(), self.steps());
        self.backlog = topics::whole_backlog(&self.topics, &job.id, self.status.backlog);
        if job.is_streaming && (self.is_waiting || !self.status.steps.is_empty()) {
            let watermarks = steps.iter().filter_map(|step| step.watermark);
            self.fresh_as_of = watermarks.chain(self.backlog.and_then(|backlog| backlog.oldest)).chain([now]).min();
        }
        let freshness = self.fresh_as_of.map(|time| seconds_since(time, now));
        database.run(
            "UPDATE jobs SET is_streaming = ?, rows_read = ?, rows_written = ?, rows_late = ?, rows_rejected = ?, \
             cpu_seconds = max(cpu_seconds, ?), peak_memory = max(peak_memory, ?), freshness = ? WHERE number = ?",
            (
                job.is_streaming,
                job.rows_read,
                job.rows_written,
                job.rows_late,
                job.rows_rejected,
                job.cpu_seconds,
                job.peak_memory,
                freshness,
                job.number,
            ),
        )?;
        if self.has_run {
            database.run("INSERT OR REPLACE INTO job_details VALUES (?, ?)", (job.number, Json(&steps)))?;
        }
        let lines = std::mem::take(&mut self.lines);
        logs::append(
            database,
            job.number,
            now,
            lines.iter().map(|(level, step, text)| (*level, step.as_deref(), text.as_str())),
        )?;
        self.store_rows(database, now)?;
        self.sample(database, &job, now, freshness)
    }

    fn store_rows(&mut self, database: &Connection, now: Micros) -> Result<()> {
        let rows = || {
            self.status
                .steps
                .iter()
                .enumerate()
                .flat_map(|(step, status)| status.aside.iter().map(move |row| (step, row)))
        };
        for (step, row) in rows().filter(|(_, row)| !self.known_rows.contains(&row.id)) {
            let name = self.outline.as_ref().and_then(|outline| outline.name(step)).unwrap_or_default();
            let (job, kind) = (self.job.number, if row.is_late { "late" } else { "rejected" });
            database.run(
                "INSERT INTO job_rows VALUES (NULL, ?, ?, ?, ?, ?)",
                (job, now, name, kind, self.secrets.strike(&row.json).into_owned()),
            )?;
            database.run(
                "DELETE FROM job_rows WHERE number IN \
                 (SELECT number FROM job_rows WHERE job = ? AND step = ? AND kind = ? ORDER BY number DESC LIMIT -1 OFFSET ?)",
                (job, name, kind, ASIDE_ROWS as i64),
            )?;
        }
        self.known_rows = rows().map(|(_, row)| row.id).collect();
        Ok(())
    }

    fn sample(&mut self, database: &Connection, job: &Job, now: Micros, freshness: Option<f64>) -> Result<Load> {
        let (since, before) = std::mem::replace(&mut self.sampled, (Instant::now(), self.status.clone()));
        let (seconds, status) = (since.elapsed().as_secs_f64(), &self.status);
        let threads = (self.threads * self.machines) as f64;
        let sample = Sample {
            time: now,
            cores: status.usage.cpu.saturating_sub(before.usage.cpu).as_secs_f64() / seconds,
            memory: status.usage.memory as i64,
            freshness,
            backlog: self.backlog.map(|backlog| backlog.rows as i64),
            rows_read: job.rows_read,
            rows_written: job.rows_written,
            machines: self.machines as i64,
        };
        sample.insert(database, job.number)?;
        self.samples += 1;
        if self.samples % THINNING == 1 {
            figures::thin_out(database, job, now)?;
        }
        let busy = |status: &Status| status.steps.iter().map(|step| step.busy).sum::<Duration>();
        Ok(if before.steps.is_empty() {
            Load::default()
        } else {
            Load {
                seconds,
                backlog_seconds: self.backlog.map(|backlog| backlog.rows as f64 * seconds),
                rows: status.read.saturating_sub(before.read) as f64,
                busy_seconds: busy(status).saturating_sub(busy(&before)).as_secs_f64() / threads,
            }
        })
    }
}

fn seconds_since(time: Micros, now: Micros) -> f64 {
    now.saturating_sub(time).max(0) as f64 / SECOND as f64
}

/// Notes that a stream with no process is falling behind.
pub fn note_stalled(database: &Connection, number: i64, now: Micros, fresh_as_of: Micros) -> Result<()> {
    let freshness = Some(seconds_since(fresh_as_of, now));
    for job in Job::select(database, "WHERE number = ? AND end_time IS NULL", [number])? {
        database.run("UPDATE jobs SET freshness = ? WHERE number = ?", (freshness, number))?;
        let Job { rows_read, rows_written, .. } = job;
        Sample { time: now, freshness, rows_read, rows_written, ..Sample::default() }.insert(database, number)?;
        if fastrand::u32(..THINNING) == 0 {
            figures::thin_out(database, &job, now)?;
        }
    }
    Ok(())
}

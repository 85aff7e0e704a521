//! Workers for one job alone, which the admin's command starts and stops.
//!
//! The command is told how many a job should have, not what to change, so running it again after a crash does no harm.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_plan::log::say;
use rusqlite::Connection;

use super::Job;
use super::logs::{self, Level};
use crate::database::Queries;
use crate::{Error, Result, Service};

/// How long after a failure the command is run again.
const RESPITE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Lending {
    /// The ids of the jobs for which the command is running.
    busy: Mutex<HashSet<String>>,
}

impl Lending {
    /// How many workers a job was last to have.
    pub fn count(database: &Connection, job: &Job) -> Result<Option<usize>> {
        database.first(
            "SELECT count FROM job_workers WHERE id = ?",
            [&job.id],
            |row| Ok(row.get::<_, u32>(0)? as usize),
        )
    }

    /// Runs the command for each job that it has not yet given these workers, and with 0 for those that are not named.
    pub fn settle(service: &Arc<Service>, mut wanted: HashMap<String, usize>) -> Result<()> {
        let Some(program) = &service.config.jobs.scale_command else { return Ok(()) };
        let mut busy = service.supervisor.lending.busy.lock();
        let known: Vec<(String, u32, bool)> = service
            .database
            .read(|database| database.all("SELECT id, count, is_done FROM job_workers", [], |row| row.try_into()))?;
        for (id, count, is_done) in known {
            if *wanted.entry(id.clone()).or_insert(0) == count as usize && is_done {
                wanted.remove(&id);
            }
        }
        for (id, count) in wanted {
            if busy.contains(&id) {
                continue;
            }
            let (service, program, job) = (service.clone(), program.clone(), id.clone());
            let scale = move || {
                if let Err(error) = scale(&service, &program, &job, count) {
                    complain(&service, &job, &error);
                    std::thread::sleep(RESPITE);
                }
                service.supervisor.lending.busy.lock().remove(&job);
            };
            std::thread::Builder::new().spawn(scale).map_err(|error| Error::io("start a thread", &error))?;
            busy.insert(id);
        }
        Ok(())
    }
}

fn scale(service: &Service, program: &Path, job: &str, count: usize) -> Result<()> {
    let record = |sql| service.database.write(|transaction| transaction.run(sql, (job, count as i64)).map(drop));
    record("INSERT OR REPLACE INTO job_workers VALUES (?, ?, 0)")?;
    let mut command = Command::new(program);
    command
        .args([job, &count.to_string()])
        .env("PENSTOCK_URL", service.url())
        .env_remove("PENSTOCK_TOKEN")
        .stdin(Stdio::null());
    match command.status().map_err(|error| Error::io(format_args!("run {}", program.display()), &error))? {
        status if !status.success() => Err(Error::internal(format_args!("{} ended with {status}", program.display()))),
        _ if count == 0 => record("DELETE FROM job_workers WHERE id = ? AND count = ?"),
        _ => record("UPDATE job_workers SET is_done = 1 WHERE id = ? AND count = ?"),
    }
}

fn complain(service: &Service, id: &str, error: &Error) {
    let text = format!("Can't start or stop the workers of the job {id}: {error}. Trying again.");
    say(&text);
    // It is in the service's own log, whatever becomes of this.
    let _ = service.database.note(|transaction| {
        let note = |job: &Job| {
            logs::append(transaction, job.number, service.clock.now(), [(Level::Warning, None, text.as_str())])
        };
        Job::select(transaction, "WHERE id = ?", [id])?.iter().try_for_each(note)
    });
}

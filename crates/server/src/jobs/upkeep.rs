//! Chores: warns at the start of what will surprise the admin, and forgets old jobs.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use penstock_plan::log::say;

use super::protocol::CHECKPOINTS;
use super::spec::Stored;
use super::trust;
use crate::database::Queries;
use crate::{Result, Service};

const INTERVAL: Duration = Duration::from_secs(600);
/// So few jobs are forgotten in one transaction that no launch waits long for it.
const BATCH: i64 = 20;

/// Runs for as long as the service does.
pub async fn keep_up(service: Arc<Service>) {
    for name in service.config.jobs.withheld() {
        say(format_args!("Jobs are not given {name}. To let every job use it, name it in `--job-env`."));
    }
    if !service.config.jobs.are_trusted {
        match service.blocking(|service| Ok(trust::exposure(service)?.map(trust::refusal))).await {
            Ok(refusal) => refusal.into_iter().for_each(|refusal| say(format_args!("warning: {refusal}"))),
            Err(error) => say(format_args!("Can't tell whether jobs are kept from the service's files: {error}")),
        }
    }
    loop {
        match service.blocking(|service| forget_old_jobs(service)).await {
            Ok(BATCH) => tokio::time::sleep(Duration::from_millis(50)).await,
            ended => {
                ended.err().into_iter().for_each(|error| say(format_args!("Can't forget old jobs: {error}")));
                tokio::time::sleep(INTERVAL).await;
            }
        }
    }
}

/// Removes their records and their checkpoints, and leaves the late and rejected rows that they saved.
fn forget_old_jobs(service: &Service) -> Result<i64> {
    let (count, unused) = service.database.write(|transaction| {
        let sql = "SELECT number, (SELECT folder FROM job_specs WHERE job = number) FROM jobs \
                   WHERE end_time < ? AND number NOT IN resumable_jobs LIMIT ?";
        let before = service.clock.now().saturating_sub(service.config.jobs.retention);
        let (old, mut unused): (Vec<(i64, Option<String>)>, _) =
            (transaction.all(sql, (before, BATCH), |row| row.try_into())?, Vec::new());
        for (number, name) in &old {
            transaction.run("DELETE FROM jobs WHERE number = ?", [number])?;
            if let Some(name) = name
                && !Stored::is_shared(transaction, name, *number)?
            {
                unused.push(folder(service, name));
            }
        }
        Ok((old.len() as i64, unused))
    })?;
    unused.iter().for_each(|folder| remove_checkpoints(folder));
    Ok(count)
}

/// The path of a job's folder.
pub fn folder(service: &Service, name: &str) -> PathBuf {
    service.config.data.join("jobs").join(name)
}

/// The folder stays if it has saved rows. What can't be removed only takes room.
pub fn remove_checkpoints(folder: &Path) {
    let _ = std::fs::remove_dir_all(folder.join(CHECKPOINTS));
    let _ = std::fs::remove_dir(folder);
}

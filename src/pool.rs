//! A worker's membership of a service's pool.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use clap::Args;
use penstock_cluster::Credentials;
use penstock_plan::log::say;
use penstock_plan::{Error, ErrorKind, Result};
use penstock_server::jobs::{Heartbeat, JobSettings};
use serde_json::json;

use crate::client::Client;
use crate::{Failure, diagnostic, worker};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a worker that is told to stop waits for its jobs to move.
const LEAVING: Duration = Duration::from_secs(300);

#[derive(Args)]
#[command(next_help_heading = "The pool of a service")]
pub struct PoolArguments {
    /// Be in the pool of the `penstock serve` at this address, until Ctrl-C or SIGTERM moves its jobs off
    #[arg(long, value_name = "URL")]
    pub join: Option<String>,
    /// Where the service and other workers reach this one [default: that of --listen, with this machine's name for
    /// 0.0.0.0]
    #[arg(long, value_name = "ADDR", requires = "join", value_parser = worker::address)]
    advertise: Option<String>,
    /// The most jobs to take at once [default: four for each core]
    #[arg(long, value_name = "N", requires = "join")]
    slots: Option<usize>,
    /// Work only for the job with this id
    #[arg(long, value_name = "ID", requires = "join")]
    job: Option<String>,
    /// Trust only the certificates in this PEM file
    #[arg(long, value_name = "FILE", requires = "join")]
    ca_cert: Option<PathBuf>,
}

impl PoolArguments {
    /// Keeps the worker that listens at `bound` in the pool of the service at `url`, and ends the process once it
    /// `is_leaving` and has no job left.
    pub fn join(
        &self,
        url: &str,
        bound: SocketAddr,
        credentials: &Credentials,
        is_leaving: Arc<AtomicBool>,
    ) -> Result<()> {
        let client = Client::new(url, &credentials.token(), self.ca_cert.as_deref())?;
        let name = sysinfo::System::host_name().filter(|_| bound.ip().is_unspecified());
        let address =
            self.advertise.clone().or(name.map(|name| format!("{name}:{}", bound.port()))).unwrap_or(bound.to_string());
        let slots = self.slots.unwrap_or_else(JobSettings::default_slots);
        let heartbeat = Heartbeat { job: self.job.clone(), ..Heartbeat::new(&address, client.url(), slots) };
        let stay = move || {
            let left = stay(&client, heartbeat, &is_leaving).inspect_err(diagnostic::print);
            std::process::exit(if left.is_ok() { 0 } else { Failure::WRONG_PIPELINE.into() })
        };
        std::thread::Builder::new().spawn(stay).map(drop).map_err(|error| Error::io("start a thread", &error))
    }
}

/// A service that can't be reached is waited for, since it may be restarting. One that never took the worker in is not.
fn stay(client: &Client, mut heartbeat: Heartbeat, is_leaving: &AtomicBool) -> Result<()> {
    let (mut leaving_since, mut was_heard, mut has_joined) = (None, None, false);
    loop {
        heartbeat.is_leaving = is_leaving.load(Relaxed);
        let answer = client.post("/api/workers", &json!(heartbeat));
        if heartbeat.is_leaving {
            let is_needed = answer.as_ref().is_ok_and(|answer| answer["jobs"] != 0);
            if !is_needed || leaving_since.get_or_insert_with(Instant::now).elapsed() > LEAVING {
                return Ok(());
            }
        }
        match (&answer, was_heard.replace(answer.is_ok()) == Some(answer.is_ok())) {
            (Err(error), _) if error.kind() == ErrorKind::Pipeline && !has_joined => {
                let error = error.clone().within("the service refused this worker");
                return Err(error.with_help("give both the same PENSTOCK_CLUSTER_SECRET and the same release"));
            }
            (_, true) => {}
            (Ok(_), false) => say(format_args!("In the pool of {} as {}", client.url(), heartbeat.address)),
            (Err(error), false) => say(format_args!("warning: {}. Trying again.", error.message())),
        }
        has_joined |= answer.is_ok();
        std::thread::sleep(if heartbeat.is_leaving { HEARTBEAT / 10 } else { HEARTBEAT });
    }
}

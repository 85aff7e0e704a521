//! `penstock worker`: lends this machine to a cluster.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::Args;
use penstock_cluster::{Credentials, Daemon};
use penstock_io::read::Learned;
use penstock_plan::log::say;
use penstock_plan::{Error, Result};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

use crate::execute::prepare_host;
use crate::pool::PoolArguments;
use crate::program::Build;
use crate::{Failure, hosted};

#[derive(Args)]
pub struct WorkerArguments {
    /// The address and port to take jobs on, such as 0.0.0.0:7700. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", required_unless_present = "host", value_parser = address)]
    listen: Option<String>,
    /// Be one host of one job, as a child of a worker
    #[arg(long, hide = true)]
    host: bool,
    #[command(flatten)]
    pool: PoolArguments,
}

/// Checks the form of an address, and leaves its name to be looked up when it is used.
pub fn address(text: &str) -> Result<String, &'static str> {
    let is_valid =
        text.trim().rsplit_once(':').is_some_and(|(name, port)| !name.is_empty() && port.parse::<u16>().is_ok());
    is_valid.then(|| text.trim().into()).ok_or("expected HOST:PORT, such as 10.0.0.5:7700")
}

/// What this process shows to the others of its cluster.
pub fn credentials() -> Result<Credentials> {
    const VERSION: &str = concat!("penstock ", env!("CARGO_PKG_VERSION"));
    hosted::cluster_secret()
        .map_or_else(|| Credentials::from_environment(VERSION), |secret| Ok(Credentials::new(secret, VERSION)))
}

pub fn run(arguments: &WorkerArguments, build: Option<Build<'_>>) -> Result<(), Failure> {
    match &arguments.listen {
        Some(address) => serve(address, &arguments.pool).map_err(Failure::before_start),
        None => host(build).map_err(Failure::while_running),
    }
}

fn serve(address: &str, pool: &PoolArguments) -> Result<()> {
    let daemon = Daemon::bind(address, credentials()?, vec!["worker".into(), "--host".into()])?;
    // The first process of a container ignores the signals that it has no handler for. In a pool, the first signal
    // only has the worker leave.
    let is_ending = Arc::new(AtomicBool::new(pool.join.is_none()));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, 0, is_ending.clone())
            .and_then(|_| flag::register(signal, is_ending.clone()))
            .map_err(|error| Error::io("handle signals", &error))?;
    }
    say(format_args!("Listening on {}", daemon.address()));
    pool.join.iter().try_for_each(|url| pool.join(url, daemon.address(), &credentials()?, is_ending.clone()))?;
    daemon.serve()
}

fn host(build: Option<Build<'_>>) -> Result<()> {
    // Caught, it makes a write past the file size limit fail as one to a full disk does.
    flag::register(SIGXFSZ, Arc::default()).map_err(|error| Error::io("handle signals", &error))?;
    let learned = OnceCell::new();
    penstock_cluster::host(
        |assignment| {
            let (plan, settings, lessons) = prepare_host(assignment, build)?;
            learned.get_or_init(|| lessons);
            Ok((plan, settings))
        },
        || learned.get().map(Learned::export),
        penstock_script::hurry,
    )
}

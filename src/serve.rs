//! `penstock serve`: the flags of the service.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use penstock_connect::variable;
use penstock_model::Micros;
use penstock_plan::{Error, Result};
use penstock_server::jobs::JobSettings;
use penstock_server::pipelines::Quotas;
use penstock_server::{Config, Tls};

use crate::arguments::{CloudArguments, interval};
use crate::client::{self, DEFAULT_ADDRESS, DEFAULT_DATA, TOKEN_VARIABLE};
use crate::{Failure, worker};

const JOBS: &str = "Jobs";
const PIPELINES: &str = "Data pipelines";

#[derive(Args)]
#[command(
    after_help = "The admin's token is PENSTOCK_TOKEN. Without it, one is made, kept in --data, and printed as a \
    sign-in link.\nWith PENSTOCK_CLUSTER_SECRET, workers can join: `penstock worker --listen ADDR --join URL`."
)]
pub struct ServeArguments {
    /// The folder for the service's state, and its jobs' checkpoints and saved rows
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    /// The address and port for the APIs and the console. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = worker::address)]
    listen: String,
    #[command(flatten)]
    cloud: CloudArguments,
    /// Serve the topics with no token at this loopback address too, for PUBSUB_EMULATOR_HOST
    #[arg(long, value_name = "ADDR", value_parser = worker::address)]
    pubsub_listen: Option<String>,
    /// Speak only HTTPS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The address that users reach it at, for links [default: that of --listen]
    #[arg(long, value_name = "URL", value_parser = web_address)]
    public_url: Option<String>,
    /// The most jobs that run on this machine at once; others queue. With 0, only workers run jobs [default: four for
    /// each core]
    #[arg(long, value_name = "N", help_heading = JOBS)]
    slots: Option<usize>,
    /// Give every job these variables of the service's environment. A name may end in *
    #[arg(long, value_name = "NAME,NAME", value_delimiter = ',', help_heading = JOBS)]
    job_env: Vec<String>,
    /// Let others than the admin launch jobs even where the system can't hide the admin's token and the database from
    /// those, as in Docker with `--data` in the working directory
    #[arg(long, help_heading = JOBS)]
    trust_jobs: bool,
    /// How often a job takes a checkpoint, unless it says
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = interval, help_heading = JOBS)]
    checkpoint_interval: Duration,
    /// How long after its end a job's record, log and checkpoint are kept
    #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = interval, help_heading = JOBS)]
    keep_jobs: Duration,
    /// Have jobs use Google's Pub/Sub, and not the service's topics
    #[arg(long, help_heading = JOBS)]
    google_pubsub: bool,
    /// Run `PROGRAM JOB_ID COUNT` to give a job with an autoscaling policy that many workers of its own
    #[arg(long, value_name = "PROGRAM", help_heading = JOBS)]
    scale_command: Option<PathBuf>,
    /// The most data pipelines in one project
    #[arg(long, value_name = "N", default_value_t = Quotas::PER_PROJECT, help_heading = PIPELINES)]
    pipelines_per_project: u32,
    /// The most in the whole service; with no number, Google's 2500 [default: no limit]
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "2500", help_heading = PIPELINES)]
    pipelines_in_all: Option<u32>,
    /// Stop the service's clock at this time, so that a test can move it
    #[arg(long, hide = true, value_parser = penstock_server::clock::parse)]
    clock: Option<Micros>,
}

fn web_address(text: &str) -> Result<String, &'static str> {
    let is_valid = text.starts_with("http://") || text.starts_with("https://");
    is_valid.then(|| text.into()).ok_or("expected a URL such as https://penstock.example.com")
}

pub fn run(arguments: &ServeArguments) -> Result<(), Failure> {
    let config = arguments.config().map_err(Failure::before_start)?;
    penstock_server::serve(config).map_err(|error| Failure::while_running(client::translate(error)))
}

impl ServeArguments {
    fn config(&self) -> Result<Config> {
        let whole =
            |path: &Path| std::path::absolute(path).map_err(|error| Error::io(format_args!("find {path:?}"), &error));
        let micros = |length: Duration| Micros::try_from(length.as_micros()).unwrap_or(Micros::MAX);
        let cluster_secret = std::env::var_os(penstock_cluster::SECRET_VARIABLE).filter(|secret| !secret.is_empty());
        if cluster_secret.is_none() && (self.scale_command.is_some() || self.slots == Some(0)) {
            worker::credentials()?;
        }
        self.cloud.enter()?;
        Ok(Config {
            data: whole(&self.data)?,
            listen: self.listen.clone(),
            pubsub_listen: self.pubsub_listen.clone(),
            local_cloud: self.cloud.local_cloud.as_deref().map(whole).transpose()?,
            tls: self.tls_cert.clone().zip(self.tls_key.clone()).map(|(certificate, key)| Tls { certificate, key }),
            admin_token: variable(TOKEN_VARIABLE)
                .map(|token| token.trim().to_owned())
                .filter(|token| !token.is_empty()),
            public_url: self.public_url.clone(),
            clock: self.clock,
            pipelines: Quotas { per_project: self.pipelines_per_project, total: self.pipelines_in_all },
            jobs: JobSettings {
                slots: self.slots.unwrap_or_else(JobSettings::default_slots),
                checkpoint_interval: micros(self.checkpoint_interval),
                retention: micros(self.keep_jobs),
                variables: self.job_env.clone(),
                are_trusted: self.trust_jobs,
                uses_google_pubsub: self.google_pubsub,
                cluster_secret: cluster_secret.map(OsStringExt::into_vec),
                scale_command: self.scale_command.clone(),
            },
        })
    }
}

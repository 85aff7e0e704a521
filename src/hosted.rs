//! The process in which the service runs a job, reads a template or checks YAML, and what it reports.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_plan::{Error, Plan, Result};
use penstock_runtime::Status;
use penstock_server::jobs::protocol::{Brief, CHECKPOINTS, Outline, Report, Task, Work};
use penstock_server::jobs::{HIDDEN, TYPED_VARIABLES, Workload, isolation};
use penstock_templates::Template;
use penstock_yaml::{Pipeline, Variables};

use crate::Failure;
use crate::arguments::{CloudArguments, RunOptions};
use crate::execute::Execution;
use crate::program::Program;
use crate::saved::Saved;

/// How often the service is told how far the job is.
pub const STATUS_INTERVAL: Duration = Duration::from_millis(250);
/// What the service sets for a job, which its hosts on other machines need too.
const TOPIC_VARIABLES: [&str; 2] = ["PENSTOCK_PUBSUB_URL", "PENSTOCK_PUBSUB_TOKEN"];

static SERVICE: OnceLock<Mutex<File>> = OnceLock::new();
static CLUSTER_SECRET: OnceLock<Vec<u8>> = OnceLock::new();

/// Whether this is such a process.
pub fn is_hosted() -> bool {
    SERVICE.get().is_some()
}

/// Tells the service, if this is such a process.
pub fn report(report: impl FnOnce() -> Report) {
    if let Some(service) = SERVICE.get() {
        let line = serde_json::to_string(&report()).unwrap_or_default() + "\n";
        // If the service is gone, so is this process in a moment.
        let _ = service.lock().write_all(line.as_bytes());
    }
}

pub fn report_plan(plan: &Plan, saved: &[Saved]) {
    report(|| Report::Planned(Outline::of(plan, &Vec::from_iter(saved.iter().map(|saved| saved.collection)))));
}

/// A cluster's driver has no figures until a host has started, and until then the job is not running.
pub fn report_status(status: impl FnOnce() -> Status) {
    if let Some(status) = is_hosted().then(status).filter(|status| !status.steps.is_empty()) {
        report(|| Report::Status(Box::new(status)));
    }
}

/// The secret of the service's workers, if the job runs on them.
pub fn cluster_secret() -> Option<&'static [u8]> {
    CLUSTER_SECRET.get().map(Vec::as_slice)
}

/// What a driver passes to its hosts if the service watches it.
pub fn bequest() -> Option<Vec<(String, String)>> {
    is_hosted().then(|| {
        TOPIC_VARIABLES.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?))).collect()
    })
}

/// Makes a worker's child part of a job that the service watches.
pub fn inherit(variables: &[(String, String)]) {
    penstock_plan::log::watch();
    for (name, value) in variables {
        // SAFETY: the job has yet to be planned, and the only other threads are the link's, which read no variable.
        unsafe { std::env::set_var(name, value) };
    }
}

/// Is all that `penstock job host` does.
pub fn run() -> Result<(), Failure> {
    let (brief, socket) = attach().map_err(|error| {
        Failure::before_start(
            Error::io("hear from the service", &error).with_help("only `penstock serve` runs this command"),
        )
    })?;
    if let Err(Failure { error, status }) = carry_out(brief, socket) {
        report(|| Report::Failed((&naming_job_env(error)).into()));
        signal_hook::low_level::exit(status.into());
    }
    Ok(())
}

/// Advice to set a variable would not help by itself, since a job gets few of the service's.
fn naming_job_env(error: Error) -> Error {
    let Some(help) = error.help() else { return error };
    let names_credentials = ["GOOGLE_", "AWS_"].iter().any(|start| help.contains(start));
    if !names_credentials && !error.message().contains("the secret ${env:") {
        return error;
    }
    let help = format!("{help}; a job has such a variable only if `penstock serve --job-env` names it");
    error.with_help(help)
}

/// Takes the socket off standard input, where the pipeline could read it.
fn attach() -> io::Result<(Brief, File)> {
    let (socket, nothing) = (File::from(io::stdin().as_fd().try_clone_to_owned()?), File::open("/dev/null")?);
    // SAFETY: both descriptors are open, and nothing has read from standard input.
    if unsafe { libc::dup2(nothing.as_raw_fd(), libc::STDIN_FILENO) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let mut line = String::new();
    BufReader::new(&socket).read_line(&mut line)?;
    let (brief, reports) = (serde_json::from_str(&line)?, socket.try_clone()?);
    SERVICE.get_or_init(|| Mutex::new(reports));
    Ok((brief, socket))
}

fn carry_out(
    Brief { hidden, workplaces, must_hide, local_cloud, task }: Brief,
    mut socket: File,
) -> Result<(), Failure> {
    let is_isolated = isolation::isolate(&hidden, &workplaces)
        .map_err(|error| Failure::while_running(Error::io("hide the service's files", &error)))?;
    if must_hide && !is_isolated {
        let help = "allow it user namespaces; or, on Linux 6.2 or later, keep `--data` and the TLS key outside the \
                    working directory, TMPDIR and `--local-cloud`";
        let error = Error::environment("this system gives the service no mount namespace");
        return Err(Failure::while_running(error.with_help(help)));
    }
    // A service that was killed starts the job again, and it must not run twice.
    let end_with_service = move || {
        let _ = io::copy(&mut socket, &mut io::sink());
        signal_hook::low_level::exit(Failure::JOB_FAILED.into())
    };
    std::thread::Builder::new()
        .spawn(end_with_service)
        .map_err(|error| Failure::while_running(Error::io("start a thread", &error)))?;
    let cloud = CloudArguments { local_cloud };
    cloud.enter().map_err(Failure::before_start)?;
    let prepare = |work: Work| execution(work, cloud.clone()).map_err(Failure::before_start);
    match task {
        Task::Probe => Ok(()),
        Task::Describe(name, parameters) => {
            let template = Template::find(&name).map_err(Failure::before_start)?;
            parameters.iter().try_for_each(|parameters| template.check(parameters)).map_err(Failure::before_start)?;
            report(|| Report::Described(template.metadata().clone()));
            Ok(())
        }
        Task::Read(work) => pipeline(&work).and_then(|it| it.check_supported()).map_err(Failure::before_start),
        Task::Check(work) => prepare(work)?.inspect().map(drop),
        Task::Discard(work) => prepare(work)?.discard(),
        Task::Run(work) => {
            let _claim = claim(&work).map_err(|error| {
                Failure::while_running(Error::io(format_args!("lock {}", work.folder.display()), &error))
            })?;
            penstock_plan::log::watch();
            prepare(work)?.run()
        }
    }
}

/// Waits until the job's last process is gone, which may have outlived its service by a moment.
fn claim(work: &Work) -> io::Result<File> {
    std::fs::create_dir_all(&work.folder)?;
    let folder = File::open(&work.folder)?;
    // Some network file systems lock no folders. There, the checkpoints' own fence keeps the output right.
    let _ = folder.lock();
    Ok(folder)
}

fn pipeline(work: &Work) -> Result<Pipeline> {
    work.secrets.iter().for_each(|secret| penstock_plan::conceal(secret, HIDDEN));
    let mut text = work.parameters.clone();
    match &work.workload {
        Workload::Template(name) => crate::template::pipeline(&Template::find(name)?.launch(&text)?),
        Workload::Yaml(yaml) => {
            let json = text.remove(TYPED_VARIABLES).map(|json| serde_json::from_str(&json)).transpose();
            let json =
                json.map_err(|error| Error::pipeline(format!("`{TYPED_VARIABLES}` has to be a JSON object: {error}")))?;
            Pipeline::from_text("pipeline.yaml", yaml, &Variables { json: json.unwrap_or_default(), text })
        }
    }
}

fn execution(mut work: Work, cloud: CloudArguments) -> Result<Execution> {
    if let Some(secret) = work.cluster_secret.take() {
        penstock_cluster::hide_environment();
        CLUSTER_SECRET.get_or_init(|| secret);
    }
    let pipeline = pipeline(&work)?;
    let options = RunOptions {
        workers: work.threads,
        streaming: work.is_streaming,
        memory: work.memory.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX)),
        cluster: work.cluster,
        checkpoint: Some(work.folder.join(CHECKPOINTS).to_string_lossy().into()),
        checkpoint_interval: Duration::from_micros(work.checkpoint_interval.unsigned_abs()),
        drain: work.drains,
        cloud,
        ..RunOptions::default()
    };
    Ok(Execution::of(Program::Yaml(Box::new(pipeline)), options, work.folder))
}

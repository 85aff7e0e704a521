//! Reads users' templates and checks their YAML. That takes paths and code from a user, so it is done as a job is: in
//! a process that can't see the service's secrets.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use penstock_plan::ErrorKind;
use penstock_templates::{Metadata, Template};

use super::process::{Event, Process, Topics};
use super::protocol::{Diagnostic, Report, Task, Work};
use super::spec::Stored;
use super::tuning::Tuning;
use super::{Spec, Workload, upkeep};
use crate::{Code, Error, Result, Service};

/// How long such a process may wait for its turn, and then how long it may take.
const PATIENCE: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 8;

/// How many such processes there are.
static RUNNING: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

/// The metadata of the template with this name, path or URL.
pub fn describe_template(service: &Service, name: &str) -> Result<Metadata> {
    template(service, name, None)
}

/// The same, if the template takes these parameters.
pub(super) fn template(
    service: &Service,
    name: &str,
    parameters: Option<&BTreeMap<String, String>>,
) -> Result<Metadata> {
    if let Some(template) = Template::find_built_in(name).transpose()? {
        parameters.map_or(Ok(()), |parameters| template.check(parameters))?;
        return Ok(template.metadata().clone());
    }
    match consult(service, Task::Describe(name.into(), parameters.cloned()), None)? {
        Some(Report::Described(metadata)) => Ok(metadata),
        Some(Report::Failed(fault)) if fault.message.ends_with("it does not exist") => {
            Err(Error::not_found(fault.message))
        }
        Some(Report::Failed(fault)) if fault.kind == ErrorKind::Environment => {
            Err(Error::new(Code::Unavailable, fault.to_string()))
        }
        Some(Report::Failed(fault)) => Err(Error::invalid(fault.to_string())),
        _ => Err(Error::internal("the process that read the template gave no answer")),
    }
}

/// What is wrong with a pipeline, as `penstock check` finds it: nothing, or its first fault. This runs its code.
pub fn check_yaml(
    service: &Service,
    project: &str,
    yaml: &str,
    parameters: &BTreeMap<String, String>,
) -> Result<Vec<Diagnostic>> {
    let spec =
        Spec { workload: Workload::Yaml(yaml.into()), parameters: parameters.clone(), environment: Default::default() };
    check(service, project, spec)
}

/// The same for anything that can be launched.
pub(super) fn check(service: &Service, project: &str, spec: Spec) -> Result<Vec<Diagnostic>> {
    fault(service, Task::Check, Some(project), spec).map(Vec::from_iter)
}

/// Refuses YAML whose variables, types or keys are wrong. It opens none of its inputs, and runs none of its code.
pub fn read_yaml(service: &Service, spec: Spec) -> Result<()> {
    fault(service, Task::Read, None, spec)?.map_or(Ok(()), |fault| Err(Error::invalid(fault.to_string())))
}

fn fault(service: &Service, task: fn(Work) -> Task, project: Option<&str>, spec: Spec) -> Result<Option<Diagnostic>> {
    let secrets = spec.parameters.keys().filter(|name| Spec::sounds_secret(name)).cloned().collect();
    let work = Work::new(service, &Tuning::of(&spec.environment)?, &Stored { spec, secrets, folder: "check".into() });
    match consult(service, task(work), project)? {
        Some(Report::Failed(fault)) => Ok(Some(fault)),
        _ => Ok(None),
    }
}

/// Has a process do a short task, with the topics of a project, and gives its last report.
pub(super) fn consult(service: &Service, task: Task, project: Option<&str>) -> Result<Option<Report>> {
    let (_turn, (sender, events)) = (Turn::take()?, mpsc::channel());
    let topics = project.map(|project| Topics { url: service.local_url(), holder: "check", project });
    let mut process = Process::spawn(service, task, topics, sender)?;
    let (deadline, mut last) = (Instant::now() + PATIENCE, None);
    loop {
        match events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Event::Report(report)) => last = Some(report),
            Ok(_) => break,
            Err(_) => {
                return Err(Error::new(
                    Code::Unavailable,
                    "reading the pipeline and its input took more than a minute",
                ));
            }
        }
    }
    match process.end() {
        status if status.success() || last.is_some() => Ok(last),
        status => Err(Error::new(Code::Unavailable, format!("the process that read the pipeline ended with {status}"))),
    }
}

struct Turn;

impl Turn {
    fn take() -> Result<Self> {
        let mut running = RUNNING.0.lock();
        if RUNNING.1.wait_while_for(&mut running, |running| *running >= AT_ONCE, PATIENCE).timed_out() {
            return Err(Error::new(Code::Unavailable, "too many pipelines are being checked; try again"));
        }
        *running += 1;
        Ok(Self)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *RUNNING.0.lock() -= 1;
        RUNNING.1.notify_one();
    }
}

impl Work {
    /// A stored job, to be run in its own process.
    pub(super) fn new(service: &Service, tuning: &Tuning, stored: &Stored) -> Self {
        Self {
            workload: stored.spec.workload.clone(),
            parameters: stored.spec.parameters.clone(),
            secrets: stored.secret_texts(),
            folder: upkeep::folder(service, &stored.folder),
            threads: tuning.threads,
            memory: tuning.memory,
            checkpoint_interval: tuning.checkpoint_interval.unwrap_or(service.config.jobs.checkpoint_interval),
            is_streaming: tuning.is_streaming,
            drains: false,
            cluster: Vec::new(),
            cluster_secret: None,
        }
    }
}

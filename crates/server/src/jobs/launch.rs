//! A request for a job: how it is read, checked and queued.

use std::collections::{BTreeMap, BTreeSet};

use chrono::DateTime;
use penstock_model::Micros;
use rusqlite::Connection;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::spec::{Spec, Stored, Workload, plain_text};
use super::tuning::{RUNTIME_BOUNDS, Tuning};
use super::{Job, State, inspect};
use crate::database::{Json, Queries, Transaction};
use crate::pipelines::camel_case_fields;
use crate::{Code, Error, Result, Service};

const NAME_LENGTH: usize = 1024;
const MAX_PARAMETERS: usize = 1000;
/// The most jobs that may be queued or running, in all projects.
const MAX_ACTIVE: i64 = 10_000;

/// A request for a job.
#[derive(Clone, Debug)]
pub struct Launch {
    /// Its project.
    pub project: String,
    /// Its location.
    pub location: String,
    /// Its name: up to 1,024 letters, digits, `-`, `_` and `.`.
    pub name: String,
    /// What it runs.
    pub spec: Spec,
    /// Whether it is to replace the active stream of this name, and keep its state.
    pub is_update: bool,
    /// The data pipeline that it is a run of, under any name that no other has had. An update inherits it.
    pub pipeline: Option<String>,
}

/// The fields of Google's three kinds of launch, and `yaml`, which is ours.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    job_name: Option<String>,
    #[serde(alias = "containerSpecGcsPath")]
    gcs_path: Option<String>,
    container_spec: Option<Value>,
    yaml: Option<String>,
    parameters: Option<BTreeMap<String, Value>>,
    environment: Option<Map<String, Value>>,
    update: Option<bool>,
    #[serde(alias = "transformNameMappings")]
    transform_name_mapping: Option<BTreeMap<String, String>>,
}

impl Launch {
    /// Reads a classic `launchParameters`, whose template is `gcs_path`, or a flex `launchParameter`, which names its
    /// own or has a pipeline's text in `yaml`. With no `jobName` the name is empty. It only parses.
    pub fn from_google(project: &str, location: &str, gcs_path: Option<&str>, body: &Value) -> Result<Self> {
        let request = Option::<Map<String, Value>>::deserialize(body)
            .and_then(|fields| Request::deserialize(camel_case_fields(fields.unwrap_or_default())))
            .map_err(|error| Error::invalid(format!("Invalid launch: {error}")))?;
        let Request {
            job_name,
            gcs_path: named,
            container_spec,
            yaml,
            parameters,
            environment,
            update,
            transform_name_mapping,
        } = request;
        if transform_name_mapping.iter().flatten().any(|(old, new)| old != new) {
            return Err(Error::invalid(
                "`transformNameMapping` is not supported; keep the names of the steps that have state",
            ));
        }
        let workload = match (gcs_path.map(String::from).or(named).filter(|path| !path.is_empty()), yaml) {
            (Some(path), None) => Workload::Template(path),
            (None, Some(yaml)) => Workload::Yaml(yaml),
            _ if container_spec.is_some() => {
                return Err(Error::invalid("`containerSpec` is not supported; name a template"));
            }
            _ => return Err(Error::invalid("a launch needs one of `gcsPath`, `containerSpecGcsPath` and `yaml`")),
        };
        let parameters = parameters.into_iter().flatten().filter(|(_, value)| !value.is_null());
        let parameters = parameters.map(|(name, value)| (name, plain_text(value))).collect();
        Ok(Self {
            project: project.into(),
            location: location.into(),
            name: job_name.unwrap_or_default(),
            spec: Spec { workload, parameters, environment: environment.unwrap_or_default() },
            is_update: update.unwrap_or(false),
            pipeline: None,
        })
    }

    /// Checks its name, its environment, and its template's parameters; YAML is checked when the job starts. It may
    /// read files. It fails with `UNAVAILABLE` if it is worth trying again.
    pub fn check(self, service: &Service) -> Result<Checked> {
        let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
        if !(1..=NAME_LENGTH).contains(&self.name.len()) || !self.name.chars().all(is_allowed) {
            let rule = "1 to 1,024 letters, digits, `-`, `_` and `.`";
            return Err(Error::invalid(format!("JobName invalid: `{:.100}` does not consist of {rule}", self.name)));
        }
        if self.spec.parameters.len() > MAX_PARAMETERS {
            return Err(Error::invalid(format!("a job has at most {MAX_PARAMETERS} parameters")));
        }
        let tuning = Tuning::of(&self.spec.environment)?;
        let metadata = match &self.spec.workload {
            Workload::Template(name) => inspect::template(service, name, Some(&self.spec.parameters))?,
            Workload::Yaml(_) => Default::default(),
        };
        let is_secret =
            |name: &&String| Spec::sounds_secret(name) || metadata.parameter(name).is_some_and(|it| it.is_secret());
        let secrets = self.spec.parameters.keys().filter(is_secret).cloned().collect();
        Ok(Checked { launch: self, tuning, secrets, is_streaming: metadata.streaming, heir_of: None })
    }
}

/// A launch whose template exists and takes its parameters.
pub struct Checked {
    pub(super) launch: Launch,
    tuning: Tuning,
    secrets: BTreeSet<String>,
    is_streaming: bool,
    heir_of: Option<Job>,
}

impl Checked {
    /// Makes it a stream, which goes on from the last checkpoint of a job that has ended, if one is given.
    #[must_use]
    pub fn into_stream(self, heir_of: Option<Job>) -> Self {
        Self { is_streaming: true, heir_of, ..self }
    }

    /// Adds the job to the queue. It starts once the transaction is committed. It fails with `ALREADY_EXISTS` if an
    /// active job has its name, and when it refuses it has written nothing.
    pub fn enqueue(&self, service: &Service, transaction: &Transaction<'_>) -> Result<Job> {
        let launch = &self.launch;
        let replaced = self.replaced(transaction)?;
        let count = "SELECT count(*) FROM jobs INDEXED BY jobs_active WHERE end_time IS NULL";
        if transaction.first(count, [], |row| row.get::<_, i64>(0))? >= Some(MAX_ACTIVE) {
            return Err(Error::new(
                Code::ResourceExhausted,
                format!("{MAX_ACTIVE} jobs are active; wait for some, or cancel them"),
            ));
        }
        let (now, old) = (service.clock.now(), replaced.as_ref());
        let id = new_id(now);
        let folder = old
            .or(self.heir_of.as_ref())
            .map_or(Ok(id.clone()), |old| Stored::of(transaction, old).map(|stored| stored.folder))?;
        let pipeline = launch.pipeline.as_ref().or(old.and_then(|old| old.pipeline.as_ref()));
        transaction.run(
            "INSERT INTO jobs (id, project, location, name, is_streaming, state, labels, pipeline, \
             create_time, state_time, replaces) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?9, ?10)",
            (
                &id,
                &launch.project,
                &launch.location,
                &launch.name,
                self.is_streaming || old.is_some(),
                State::Queued,
                Json(&self.tuning.labels),
                pipeline,
                now,
                old.map(|old| &old.id),
            ),
        )?;
        let job = Job::find(transaction, &launch.project, &id)?;
        Stored { spec: launch.spec.clone(), secrets: self.secrets.clone(), folder }.insert(transaction, job.number)?;
        transaction.announce();
        Ok(job)
    }

    /// The job that this one is to replace, if it is an update.
    pub(super) fn replaced(&self, database: &Connection) -> Result<Option<Job>> {
        let Launch { project, location, name, is_update, .. } = &self.launch;
        let namesakes = Job::active_by_name(database, project, location, name)?;
        match (&namesakes[..], *is_update || self.tuning.creates_or_updates) {
            ([], _) if !is_update => Ok(None),
            ([job, ..], false) => Err(Error::new(
                Code::AlreadyExists,
                format!(
                    "There is already an active job named {name}. If you want to submit a second job, try again by \
                     setting a different name. Its id is {}",
                    job.id
                ),
            )),
            ([job], true) if job.state == State::Running && !job.is_streaming => {
                Err(Error::precondition(format!("the job {name} is a batch, and only a stream can be updated")))
            }
            ([job], true) if job.state != State::Cancelling => Ok(Some(job.clone())),
            ([_, _, ..], _) => {
                Err(Error::precondition(format!("the job {name} is being updated; wait until that has ended")))
            }
            _ => Err(Error::not_found(format!(
                "Could not find a job named {name} in RUNNING OR DRAINING state to update"
            ))),
        }
    }
}

fn new_id(now: Micros) -> String {
    let time = DateTime::from_timestamp_micros(now).unwrap_or_default().format("%Y-%m-%d_%H_%M_%S");
    format!("{time}-{}", fastrand::u64(10_u64.pow(18)..10_u64.pow(19)))
}

impl Job {
    /// The active jobs of a name: none, one, or one and then its update.
    pub(super) fn active_by_name(
        database: &Connection,
        project: &str,
        location: &str,
        name: &str,
    ) -> Result<Vec<Self>> {
        let rest = "INDEXED BY jobs_active_by_name WHERE end_time IS NULL AND project = ? AND location = ? AND name = ? ORDER BY number";
        Self::select(database, rest, [project, location, name])
    }

    /// A launch of the same again. It holds the secret parameters, so it must not be shown.
    pub fn launch(&self, database: &Connection) -> Result<Launch> {
        let (project, location, name) = (self.project.clone(), self.location.clone(), self.name.clone());
        let mut spec = Stored::of(database, self)?.spec;
        spec.environment.shift_remove(RUNTIME_BOUNDS);
        Ok(Launch { project, location, name, spec, is_update: false, pipeline: None })
    }
}

//! What a job runs, as it is stored, and the parts of that which are never shown.

use std::collections::{BTreeMap, BTreeSet};

use penstock_templates::{mask_passwords, without_query};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Job;
use crate::database::{Json, Queries};
use crate::{Error, Result};

/// What is shown in place of a secret parameter.
pub const HIDDEN: &str = "********";

/// The parameter of a YAML job that holds variables of any type, as a JSON object.
pub const TYPED_VARIABLES: &str = "jinja_variables";

/// A parameter with one of these in its name is secret, whatever its template says.
const SECRET_WORDS: [&str; 6] = ["password", "passwd", "secret", "credential", "apikey", "privatekey"];

/// What a job runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Workload {
    /// A template, by its name, path or URL.
    Template(String),
    /// The text of a pipeline, whose Jinja variables are the parameters.
    Yaml(String),
}

/// What a job runs, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// What it runs.
    pub workload: Workload,
    /// Its parameters.
    pub parameters: BTreeMap<String, String>,
    /// Google's `RuntimeEnvironment`, as it was sent. Its `additionalUserLabels` are the job's labels.
    pub environment: Map<String, Value>,
}

impl Spec {
    /// Whether it is a user's YAML, which has to be planned to learn if it is right, and if it is a stream.
    pub(super) fn is_yaml(&self) -> bool {
        matches!(self.workload, Workload::Yaml(_))
            || self.parameters.keys().any(|name| name.starts_with("yaml_pipeline"))
    }

    /// Whether a parameter's name alone says that it is secret.
    pub fn sounds_secret(name: &str) -> bool {
        let name = name.to_ascii_lowercase().replace(['_', '-'], "");
        name.ends_with("token") || SECRET_WORDS.iter().any(|word| name.contains(word))
    }
}

/// A row of `job_specs`.
#[derive(Clone)]
pub(super) struct Stored {
    pub spec: Spec,
    /// The names of the secret parameters.
    pub secrets: BTreeSet<String>,
    /// The name of the job's folder.
    pub folder: String,
}

impl Stored {
    pub fn of(database: &Connection, job: &Job) -> Result<Self> {
        let sql = "SELECT folder, environment, secrets, parameters, workload FROM job_specs WHERE job = ?";
        let found = database.first(sql, [job.number], |row| {
            let (Json(environment), Json(secrets)) = (row.get(1)?, row.get(2)?);
            let (Json(parameters), Json(workload)) = (row.get(3)?, row.get(4)?);
            Ok(Self { spec: Spec { workload, parameters, environment }, secrets, folder: row.get(0)? })
        })?;
        found.ok_or_else(|| Error::not_found(format!("what the job {} ran is no longer kept", job.id)))
    }

    pub fn insert(&self, database: &Connection, job: i64) -> Result<()> {
        let Spec { workload, parameters, environment } = &self.spec;
        let row = (job, &self.folder, Json(environment), Json(&self.secrets), Json(parameters), Json(workload));
        database.run("INSERT INTO job_specs VALUES (?, ?, ?, ?, ?, ?)", row).map(drop)
    }

    /// Whether any job but this one has a folder.
    pub fn is_shared(database: &Connection, folder: &str, job: i64) -> Result<bool> {
        Ok(database
            .first("SELECT 1 FROM job_specs WHERE folder = ? AND job <> ?", (folder, job), |_| Ok(()))?
            .is_some())
    }

    /// The texts that must not appear in what the job says.
    pub fn secret_texts(&self) -> Vec<String> {
        let values = self.secrets.iter().filter_map(|name| self.spec.parameters.get(name));
        let typed = self.spec.parameters.get(TYPED_VARIABLES).map(|json| secret_variables(json)).unwrap_or_default();
        values.chain(&typed).filter(|text| !is_reference(text)).cloned().collect()
    }
}

/// The values of those members of a JSON object that are secret by their names.
fn secret_variables(json: &str) -> Vec<String> {
    let members = serde_json::from_str::<Map<String, Value>>(json).unwrap_or_default().into_iter();
    members.filter(|(name, _)| Spec::sounds_secret(name)).map(|(_, value)| plain_text(value)).collect()
}

/// A string without its quotes, or any other value as JSON.
pub(super) fn plain_text(value: Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Whether a value only says where a secret is.
fn is_reference(text: &str) -> bool {
    (text.starts_with("${env:") || text.starts_with("${file:")) && text.find('}') == Some(text.len() - 1)
}

impl Job {
    /// What it was launched with, as it may be shown: with [`HIDDEN`] for each secret parameter.
    pub fn spec(&self, database: &Connection) -> Result<Spec> {
        let Stored { mut spec, secrets, .. } = Stored::of(database, self)?;
        for (name, value) in spec.parameters.iter_mut().filter(|(_, value)| !is_reference(value)) {
            let is_secret = secrets.contains(name) || (name == TYPED_VARIABLES && !secret_variables(value).is_empty());
            *value = if is_secret { HIDDEN.into() } else { mask_passwords(value) };
        }
        match &mut spec.workload {
            Workload::Yaml(text) => *text = mask_passwords(text),
            Workload::Template(url) => *url = without_query(url).into(),
        }
        Ok(spec)
    }

    /// Its `RuntimeEnvironment` alone.
    pub(super) fn environment(&self, database: &Connection) -> Result<Map<String, Value>> {
        let found =
            database.first("SELECT environment FROM job_specs WHERE job = ?", [self.number], |row| row.get(0))?;
        Ok(found.map(|Json(environment)| environment).unwrap_or_default())
    }
}

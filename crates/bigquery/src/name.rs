//! The names of tables.

use std::fmt;

use penstock_connect::variable;
use penstock_plan::{Error, Result};
use penstock_store::local_cloud;
use serde::{Deserialize, Serialize};

/// The project of a name that has none, in a local cloud for which nothing gives one.
const LOCAL_PROJECT: &str = "local";
const MAX_PART_BYTES: usize = 1024;

/// A table's full name. No part of it can mean anything in a path, a URL or between backticks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TableName {
    pub(crate) project_id: String,
    pub(crate) dataset_id: String,
    pub(crate) table_id: String,
}

/// The project that is `given`, or else the environment's.
pub fn default_project(given: Option<&str>) -> Result<String> {
    let project = given.map(String::from).or_else(|| variable("GOOGLE_CLOUD_PROJECT"));
    let project = project.or_else(|| local_cloud().map(|_| LOCAL_PROJECT.into())).ok_or_else(|| {
        Error::pipeline("no project is named").with_help("give `project`, or set GOOGLE_CLOUD_PROJECT")
    })?;
    if is_project(&project) { Ok(project) } else { Err(Error::pipeline(format!("`{project}` is not a project's id"))) }
}

/// One that belongs to a domain is `example.com:name`.
fn is_project(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && is_part(text, |it| it.is_ascii_alphanumeric() || "-_.:".contains(it))
}

fn is_part(text: &str, allows: fn(char) -> bool) -> bool {
    (1..=MAX_PART_BYTES).contains(&text.len()) && text.chars().all(allows)
}

impl TableName {
    /// Reads `P:D.T`, `P.D.T`, `projects/P/datasets/D/tables/T`, or `D.T` in the [`default_project`].
    pub fn parse(text: &str, project: Option<&str>) -> Result<Self> {
        let invalid = || {
            let error = Error::pipeline(format!("`{text}` is not the name of a BigQuery table")).about(text);
            error.with_help("write PROJECT:DATASET.TABLE, in letters, digits and `_`, with `-` in the first and last")
        };
        let (stated, dataset, table) = match text.split('/').collect::<Vec<_>>()[..] {
            ["projects", project, "datasets", dataset, "tables", table] => (Some(project), dataset, table),
            _ => {
                let (before, table) = text.rsplit_once('.').ok_or_else(invalid)?;
                before.rsplit_once([':', '.']).map_or((None, before, table), |(it, dataset)| (Some(it), dataset, table))
            }
        };
        let is_valid = stated.is_none_or(is_project)
            && is_part(dataset, |it| it.is_ascii_alphanumeric() || it == '_')
            && is_part(table, |it| it.is_alphanumeric() || "_- ".contains(it));
        if !is_valid {
            return Err(invalid());
        }
        let project_id = default_project(stated.or(project)).map_err(|error| error.within(text).about(text))?;
        Ok(Self { project_id, dataset_id: dataset.into(), table_id: table.into() })
    }

    /// Its last part.
    pub fn table(&self) -> &str {
        &self.table_id
    }

    /// The folder of its Delta table, if there is a local cloud.
    pub fn local_path(&self) -> Option<String> {
        local_cloud().map(|cloud| format!("{cloud}/bigquery/{}/{}/{}", self.project_id, self.dataset_id, self.table_id))
    }

    /// What the Storage API calls it.
    pub(crate) fn resource(&self) -> String {
        format!("projects/{}/datasets/{}/tables/{}", self.project_id, self.dataset_id, self.table_id)
    }

    /// What a query calls it.
    pub(crate) fn quoted(&self) -> String {
        format!("`{}.{}.{}`", self.project_id, self.dataset_id, self.table_id)
    }

    /// The query, in BigQuery's SQL, for some `fields`, or else all, of the rows that meet a `restriction`.
    pub fn select(&self, fields: &[String], restriction: Option<&str>) -> Result<String> {
        if let Some(name) = fields.iter().find(|name| name.contains(['`', '\\', '.'])) {
            let error = Error::pipeline(format!("`{name}` is not the name of a column"));
            return Err(error.with_help("list whole columns, and take records apart in a later step").about(name));
        }
        if !restriction.is_none_or(crate::dialect::stays_enclosed) {
            let error = Error::pipeline("`row_restriction` is not one condition");
            return Err(error.with_help("check its parentheses and backticks").about("row_restriction"));
        }
        let names: Vec<String> = fields.iter().map(|name| format!("`{name}`")).collect();
        let names = if names.is_empty() { "*".into() } else { names.join(", ") };
        let condition = restriction.map(|restriction| format!(" WHERE ({restriction}\n)")).unwrap_or_default();
        Ok(format!("SELECT {names} FROM {}{condition}", self.quoted()))
    }

    pub(crate) fn missing(&self) -> Error {
        let help = self.local_path().map(|path| format!("check its name, which in the local cloud stands for {path}"));
        Error::pipeline(format!("the BigQuery table {self} does not exist"))
            .with_help(help.unwrap_or("check its name".into()))
            .about("table")
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}.{}", self.project_id, self.dataset_id, self.table_id)
    }
}

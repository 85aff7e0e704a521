//! What the YAML front end needs to make a job of a template.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use penstock_plan::{Error, Result};
use penstock_store::{is_url, read_text, resolve};
use serde_json::Value;

use crate::{Kind, Parameter, Parameters, Template, check, locate};

/// The built-in template whose parameters hold the pipeline itself.
const YAML_TEMPLATE: &str = "Yaml_Template";

/// A pipeline's text, with the values of its variables.
#[derive(Clone, Debug)]
pub struct Launch {
    /// What errors call the text.
    pub file: String,
    /// YAML with Jinja.
    pub text: String,
    /// The value of each variable.
    pub values: BTreeMap<String, Value>,
    /// The variables that may be read as code or as references to secrets; the rest stay text. `None` if the text is an
    /// ordinary pipeline's, whose variables are pasted into it.
    pub trusted: Option<BTreeSet<String>>,
    /// What tells this job from the template's others: its parameters as they were given, less the secrets.
    pub identity: BTreeMap<String, Value>,
}

pub fn prepare(template: &Template, parameters: &Parameters) -> Result<Launch> {
    let mut values = check::settle(&template.metadata, parameters)?;
    let (mut trusted, mut identity) = (BTreeSet::new(), BTreeMap::new());
    for parameter in &template.metadata.parameters {
        let Some(value) = values.get_mut(&parameter.name) else { continue };
        // Not the defaults, so that a job still resumes when its template has gained a parameter.
        if !parameter.is_secret() && parameters.get(&parameter.name).is_some_and(|text| !text.is_empty()) {
            identity.insert(parameter.name.clone(), value.clone());
        }
        if let Value::String(text) = value {
            *text = complete(parameter, text).map_err(|error| error.within(&parameter.name))?;
            trusted.extend(is_trusted(parameter, text).then(|| parameter.name.clone()));
        }
    }
    if template.is_built_in && template.origin == YAML_TEMPLATE {
        return given_pipeline(&values, identity);
    }
    Ok(Launch { file: template.origin.clone(), text: template.body.clone(), values, trusted: Some(trusted), identity })
}

/// A choice was written by the template's author.
fn is_trusted(parameter: &Parameter, text: &str) -> bool {
    parameter.kind == Kind::Code || !parameter.choices.is_empty() || (parameter.is_secret() && has_reference(text))
}

fn has_reference(text: &str) -> bool {
    text.contains("${env:") || text.contains("${file:")
}

fn complete(parameter: &Parameter, text: &str) -> Result<String> {
    let text = if parameter.kind.is_path() { as_meant(text) } else { text.into() };
    if parameter.loads && (parameter.kind.is_path() || is_url(&text)) {
        let contents = Some(read_text(&text)?).filter(|contents| check::is_printable(contents));
        return contents.ok_or_else(|| Error::pipeline(format!("{text} is not printable text")));
    }
    // A connector reads `$${` as `${`.
    Ok(if parameter.is_secret() && !has_reference(&text) { text.replace("${", "$${") } else { text })
}

/// Google's guides leave `gs://` off. It is meant if the path starts with a bucket of the local cloud, and no folder.
fn as_meant(path: &str) -> String {
    let is_bucket = |name: &str| resolve(&format!("gs://{name}")).is_ok_and(|folder| Path::new(&*folder).is_dir());
    match path.split_once('/') {
        Some((first, _)) if !is_url(path) && !Path::new(first).exists() && is_bucket(first) => format!("gs://{path}"),
        _ => path.into(),
    }
}

fn given_pipeline(values: &BTreeMap<String, Value>, identity: BTreeMap<String, Value>) -> Result<Launch> {
    let given = |name: &str| values.get(name).and_then(Value::as_str);
    let (file, text) = match given("yaml_pipeline_file") {
        Some(file) => (file, locate::read(file)?),
        None => ("yaml_pipeline", given("yaml_pipeline").unwrap_or_default().into()),
    };
    let values = given("jinja_variables").map(serde_json::from_str).transpose().map_err(|cause| {
        Error::pipeline(format!("the parameter `jinja_variables` has to be a JSON object: {cause}"))
    })?;
    Ok(Launch { file: file.into(), text, values: values.unwrap_or_default(), trusted: None, identity })
}

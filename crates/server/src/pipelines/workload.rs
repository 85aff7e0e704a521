//! What a pipeline runs, and the launch that it makes for a period.

use std::collections::BTreeMap;

use chrono::DateTime;
use chrono_tz::Tz;
use penstock_model::Micros;
use penstock_templates::{Kind, Metadata, Parameter, Template, mask_passwords, without_query};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::placeholders::{expand, has_extension, is_url, looks_like_a_path};
use super::record::Pipeline;
use super::workflow;
use crate::jobs::{self, Checked, HIDDEN, Launch, Spec, TYPED_VARIABLES};
use crate::{Error, Result, Service, auth};

/// One of Dataflow's two requests for a launch, as it was sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Map<String, Value>", into = "Map<String, Value>")]
pub struct Workload {
    is_flex: bool,
    request: Value,
}

impl Workload {
    const CLASSIC: &str = "dataflowLaunchTemplateRequest";
    const FLEX: &str = "dataflowFlexTemplateRequest";

    /// The workload that launches what a job ran.
    pub fn of_job(Spec { workload, parameters, environment }: Spec) -> Self {
        let (field, text) = match workload {
            jobs::Workload::Template(template) => ("containerSpecGcsPath", template),
            jobs::Workload::Yaml(text) => ("yaml", text),
        };
        let launch = json!({field: text, "parameters": parameters, "environment": environment});
        Self { is_flex: true, request: json!({"launchParameter": launch}) }
    }

    fn body_field(&self) -> &'static str {
        if self.is_flex { "launchParameter" } else { "launchParameters" }
    }

    fn body(&self) -> &Value {
        &self.request[self.body_field()]
    }

    /// Its template's name, path or URL, which is empty if it holds YAML instead.
    pub fn template(&self) -> &str {
        let path = if self.is_flex { &self.body()["containerSpecGcsPath"] } else { &self.request["gcsPath"] };
        path.as_str().unwrap_or_default()
    }

    /// What lists call it.
    pub fn short_name(&self) -> &str {
        let name = without_query(self.template()).rsplit('/').next();
        name.filter(|name| !name.is_empty()).unwrap_or("YAML")
    }

    /// The labels that it gives its jobs.
    pub fn labels(&self) -> BTreeMap<String, String> {
        BTreeMap::deserialize(&self.body()["environment"]["additionalUserLabels"]).unwrap_or_default()
    }

    /// Checks its shape. Its template and its files need not exist until it runs.
    pub fn check(&self) -> Result<()> {
        if self.request["validateOnly"] == true {
            return Err(Error::invalid(
                "a workload with `validateOnly` would never run; call `pipelines:preview` to check one",
            ));
        }
        self.to_launch("", "").map(drop)
    }

    /// The jobs are in the pipeline's project, whatever `projectId` says, since roles are granted by project.
    fn to_launch(&self, project: &str, location: &str) -> Result<Launch> {
        let own_location = self.request["location"].as_str().filter(|location| !location.is_empty());
        own_location.map_or(Ok(()), |location| auth::check_id("location", location))?;
        Launch::from_google(
            project,
            own_location.unwrap_or(location),
            (!self.is_flex).then(|| self.template()),
            self.body(),
        )
    }

    /// Replaces its secret parameters. Only a template's file says which those are, so of a user's own template all
    /// but the URLs of files are replaced.
    pub fn hide_secrets(&mut self) {
        let built_in = Template::find_built_in(self.template()).and_then(|found| found.ok());
        let is_yaml = self.template().is_empty();
        let pointer = format!("/{}/parameters", self.body_field());
        for (name, value) in self.request.pointer_mut(&pointer).and_then(Value::as_object_mut).into_iter().flatten() {
            let text = value.as_str().unwrap_or_default();
            let is_declared = match &built_in {
                Some(template) => template.metadata().parameter(name).is_some_and(Parameter::is_secret),
                // A key in base64 has slashes, and so may pass for a local path.
                None => !is_yaml && !is_url(text),
            };
            let holds_one = variables_in(name, text)
                .is_some_and(|variables| variables.keys().any(|name| Spec::sounds_secret(name)));
            if is_declared || holds_one || Spec::sounds_secret(name) {
                *value = HIDDEN.into();
            } else if value.is_string() {
                *value = mask_passwords(text).into();
            }
        }
        if let Some(Value::String(yaml)) = self.request.pointer_mut("/launchParameter/yaml") {
            *yaml = mask_passwords(yaml);
        }
        let pointer = if self.is_flex { "/launchParameter/containerSpecGcsPath" } else { "/gcsPath" };
        if let Some(Value::String(url)) = self.request.pointer_mut(pointer) {
            *url = without_query(url).into();
        }
    }
}

impl TryFrom<Map<String, Value>> for Workload {
    type Error = String;

    fn try_from(fields: Map<String, Value>) -> Result<Self, String> {
        let mut given = fields.into_iter().filter(|(_, request)| !request.is_null());
        match (given.next(), given.next()) {
            (Some((name, request)), None)
                if request.is_object() && [Self::CLASSIC, Self::FLEX].contains(&name.as_str()) =>
            {
                Ok(Self { is_flex: name == Self::FLEX, request })
            }
            _ => Err(format!("`workload` must have either `{}` or `{}`", Self::CLASSIC, Self::FLEX)),
        }
    }
}

impl From<Workload> for Map<String, Value> {
    fn from(Workload { is_flex, request }: Workload) -> Self {
        Map::from_iter([(if is_flex { Workload::FLEX } else { Workload::CLASSIC }.into(), request)])
    }
}

/// A pipeline's launch, with what it takes to fill in its placeholders for any period.
pub struct Launcher {
    launch: Launch,
    /// The template's, if any parameter may have a placeholder.
    metadata: Option<Metadata>,
    /// A stream has no periods, so its paths are taken as they are.
    zone: Option<Tz>,
}

impl Launcher {
    /// Reads the template, so it may block.
    pub fn new(service: &Service, pipeline: &Pipeline) -> Result<Self> {
        let mut launch = pipeline.definition.workload.to_launch(&pipeline.project, &pipeline.location)?;
        let is_unfit = |character: char| !character.is_ascii_alphanumeric() && character != '.';
        let stem = if launch.name.is_empty() { &pipeline.id } else { &launch.name };
        launch.name = stem[..stem.floor_char_boundary(200)].to_lowercase().replace(is_unfit, "-");
        (launch.is_update, launch.pipeline) = (false, Some(pipeline.number.to_string()));
        let has_marks = launch.spec.parameters.values().any(|value| value.contains(['%', '{']));
        let metadata = match &launch.spec.workload {
            jobs::Workload::Template(template) if has_marks => Some(jobs::describe_template(service, template)?),
            _ => None,
        };
        let (_, zone) = service.database.read(|database| workflow::timing(database, pipeline))?;
        Ok(Self { launch, metadata, zone: (!pipeline.is_streaming()).then_some(zone) })
    }

    /// The launch for a period, under a name of its own.
    pub fn at(&self, period: Micros) -> Result<Launch> {
        let mut launch = self.launch.clone();
        let time = DateTime::from_timestamp_micros(period).unwrap_or_default().format("%Y%m%d-%H%M%S");
        launch.name = format!("{}-{time}-{:06x}", launch.name, fastrand::u32(..1 << 24));
        let mut expanded = self.expanded(period)?;
        for (name, value) in &mut launch.spec.parameters {
            if let Some(mut variables) = variables_in(name, value) {
                variables
                    .iter_mut()
                    .for_each(|(name, value)| *value = expanded.remove(name).map_or(value.take(), Value::from));
                *value = serde_json::to_string(&variables)?;
            } else if let Some(filled) = expanded.remove(name) {
                *value = filled;
            }
        }
        Ok(launch)
    }

    /// The parameters that have placeholders, as they are for a period.
    pub fn expanded(&self, period: Micros) -> Result<BTreeMap<String, String>> {
        let (Some(zone), mut expanded) = (self.zone, BTreeMap::new()) else { return Ok(BTreeMap::new()) };
        let mut fill = |name: &str, value: &str| -> Result<()> {
            let filled = expand(value, period, zone)?;
            expanded.extend((filled != value).then(|| (name.to_owned(), filled)));
            Ok(())
        };
        for (name, value) in &self.launch.spec.parameters {
            if let Some(variables) = variables_in(name, value) {
                let texts = variables.iter().filter_map(|(name, value)| Some((name, value.as_str()?)));
                texts
                    .filter(|(name, value)| looks_like_a_path(name, value))
                    .try_for_each(|(name, value)| fill(name, value))?;
            } else if self.is_path(name, value) {
                fill(name, value)?;
            }
        }
        Ok(expanded)
    }

    /// The parameters that look like the bare name of a file with a date in it, and whose placeholders are not filled.
    pub fn unfilled(&self) -> impl Iterator<Item = &String> {
        let parameters = self.launch.spec.parameters.iter().filter(|_| self.zone.is_some());
        let dated =
            parameters.filter(|(_, value)| value.contains("%Y") && has_extension(value) && !value.contains('/'));
        let unfilled =
            dated.filter(|(name, value)| !self.is_path(name, value) && self.is_path(name, &format!("./{value}")));
        unfilled.map(|(name, _)| name)
    }

    fn is_path(&self, name: &str, value: &str) -> bool {
        match self.metadata.as_ref().and_then(|metadata| metadata.parameter(name)) {
            Some(parameter) if parameter.kind == Kind::Text => value.contains("://") && looks_like_a_path(name, value),
            Some(parameter) if parameter.kind != Kind::Any => parameter.is_path_or_table(),
            _ => looks_like_a_path(name, value),
        }
    }
}

fn variables_in(name: &str, value: &str) -> Option<Map<String, Value>> {
    (name == TYPED_VARIABLES).then(|| serde_json::from_str(value).ok()).flatten()
}

/// A pipeline's launch for one period, ready for the queue. It may block.
///
/// Unless it is to be fresh, a stream goes on from the checkpoint of the job before it, which a pause, a cancel or a
/// failure leaves. Otherwise it would read its files again, and lose its open windows.
pub fn prepare(service: &Service, pipeline: &Pipeline, period: Micros, is_fresh: bool) -> Result<Checked> {
    let checked = Launcher::new(service, pipeline)?.at(period)?.check(service)?;
    if !pipeline.is_streaming() {
        return Ok(checked);
    }
    let before = service.database.read(|database| pipeline.latest_job(database))?;
    Ok(checked
        .into_stream(before.filter(|job| !is_fresh && !matches!(job.state, jobs::State::Done | jobs::State::Drained))))
}

//! The flags that describe a pipeline, and how they change its JSON.

use std::path::PathBuf;

use clap::Args;
use penstock_plan::{Error, Result};
use serde_json::{Value, json};

use crate::client::{Client, escape, text};
use crate::template::{ParameterArguments, refuse_as_pipeline};
use crate::variables::assignment;

const CLASSIC: &str = "dataflowLaunchTemplateRequest";
const FLEX: &str = "dataflowFlexTemplateRequest";

/// What a pipeline runs.
#[derive(Args)]
pub struct WorkloadArguments {
    /// Run this template: a built-in one's name, or a path or URL that the service can read
    #[arg(long, value_name = "NAME", conflicts_with = "yaml")]
    template: Option<String>,
    /// Run the Beam YAML in this file, which is sent to the service. Parameters are its variables
    #[arg(long, value_name = "FILE")]
    yaml: Option<PathBuf>,
    /// A label for its jobs; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = assignment)]
    labels: Vec<(String, String)>,
    #[command(flatten)]
    parameters: ParameterArguments,
}

/// When a pipeline runs, and what is expected of it.
#[derive(Args)]
#[command(next_help_heading = "Schedule and objectives")]
pub struct Settings {
    /// When it runs, in five-field cron, such as '0 6 * * MON-FRI'
    #[arg(long, value_name = "CRON")]
    schedule: Option<String>,
    /// The zone of its schedule and its placeholders, such as Europe/Paris [default: UTC]
    #[arg(long, alias = "timezone", value_name = "ZONE")]
    time_zone: Option<String>,
    /// Wait for these pipelines' runs of the same period. With no schedule, it runs whenever they do
    #[arg(long, alias = "depends-on", value_name = "ID,ID")]
    after: Option<String>,
    /// How often a failed launch or job is tried again [default: 0]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// The wait before the first retry, which then doubles [default: 1m]
    #[arg(long, value_name = "DURATION")]
    retry_delay: Option<String>,
    /// Raise an alert when a batch job takes longer than this
    #[arg(long, value_name = "DURATION")]
    duration_objective: Option<String>,
    /// Raise an alert when a stream is further behind than this
    #[arg(long, value_name = "DURATION")]
    freshness_objective: Option<String>,
    /// The name that the console shows
    #[arg(long, value_name = "NAME")]
    display_name: Option<String>,
}

/// Sets a field, or removes it if its text is empty.
fn set(object: &mut Value, field: &str, text: &str) {
    if !text.is_empty() {
        object[field] = text.into();
    } else if let Some(fields) = object.as_object_mut() {
        fields.shift_remove(field);
    }
}

/// A pipeline's template, and the part of its workload that has the parameters and the environment.
pub fn launch_of(pipeline: &Value) -> (String, &Value) {
    match &pipeline["workload"][CLASSIC] {
        Value::Null => {
            let launch = &pipeline["workload"][FLEX]["launchParameter"];
            (text(&launch["containerSpecGcsPath"]), launch)
        }
        request => (text(&request["gcsPath"]), &request["launchParameters"]),
    }
}

impl WorkloadArguments {
    /// Changes the workload of `pipeline`. Another template starts with no parameters.
    pub fn apply(&self, pipeline: &mut Value) -> Result<()> {
        let (old_template, launch) = launch_of(pipeline);
        let (mut launch, is_classic) =
            (launch.clone(), !pipeline["workload"][CLASSIC].is_null() && self.yaml.is_none());
        let template =
            self.template.clone().or(self.yaml.as_ref().map(|_| String::new())).unwrap_or(old_template.clone());
        if template != old_template {
            launch["parameters"] = json!({});
            set(&mut launch, "yaml", "");
        }
        if let Some(path) = &self.yaml {
            let name = path.to_string_lossy();
            let yaml = penstock_store::read_text(&name)?;
            refuse_as_pipeline(&name, &yaml, "give it with `--template`")?;
            launch["yaml"] = yaml.into();
        }
        if template.is_empty() && launch["yaml"].is_null() {
            return Err(Error::pipeline("the pipeline has nothing to run").with_help("give `--template` or `--yaml`"));
        }
        self.parameters.values()?.iter().for_each(|(name, value)| set(&mut launch["parameters"], name, value));
        self.labels
            .iter()
            .for_each(|(name, value)| set(&mut launch["environment"]["additionalUserLabels"], name, value));
        if launch == *launch_of(pipeline).1 && template == old_template {
            return Ok(());
        }
        let workload = &mut pipeline["workload"];
        if is_classic {
            (workload[CLASSIC]["gcsPath"], workload[CLASSIC]["launchParameters"]) = (template.into(), launch);
        } else {
            set(&mut launch, "containerSpecGcsPath", &template);
            set(workload, CLASSIC, "");
            workload[FLEX]["launchParameter"] = launch;
        }
        Ok(())
    }

    /// Whether its template's jobs never end.
    pub fn is_streaming(&self, client: &Client) -> Result<bool> {
        let Some(template) = &self.template else { return Ok(false) };
        Ok(client.get(&format!("/api/projects/{}/template?name={}", client.project, escape(template)))?["streaming"]
            == true)
    }
}

impl Settings {
    /// Changes the fields of `pipeline` whose flags were given.
    pub fn apply(&self, pipeline: &mut Value) {
        let nested = [
            ("scheduleInfo", "schedule", &self.schedule),
            ("scheduleInfo", "timeZone", &self.time_zone),
            ("retryConfig", "minBackoffDuration", &self.retry_delay),
            ("objectives", "duration", &self.duration_objective),
            ("objectives", "freshness", &self.freshness_objective),
        ];
        for (object, field, text) in nested {
            text.iter().for_each(|text| set(&mut pipeline[object], field, text));
        }
        if let Some(count) = self.retries {
            pipeline["retryConfig"]["retryCount"] = count.into();
        }
        if let Some(ids) = &self.after {
            pipeline["dependsOn"] = ids.split(',').map(str::trim).filter(|id| !id.is_empty()).collect();
        }
        if let Some(name) = &self.display_name {
            pipeline["displayName"] = Some(name.as_str()).filter(|name| !name.is_empty()).into();
        }
    }
}

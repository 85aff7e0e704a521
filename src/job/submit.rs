//! `penstock job submit` and `update`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use penstock_plan::{Error, Result};
use penstock_server::auth::check_id;
use penstock_server::jobs::TYPED_VARIABLES;
use penstock_templates::{declares_parameters, without_query};
use serde_json::{Map, Value, json};

use super::{Jobs, report};
use crate::client::text;
use crate::template::ParameterArguments;
use crate::variables::assignment;
use crate::{Failure, print};

/// A job that is still queued after this long is waiting for room, and not just for the supervisor to see it.
const QUEUE_PATIENCE: Duration = Duration::from_secs(1);
const RUNNING: &str = "How it runs";

#[derive(Args)]
pub struct SubmitArguments {
    /// A pipeline's file, which is sent; or a template's name, or its path or URL as the service sees it. Paths inside
    /// either are relative to the service's working directory
    #[arg(value_name = "FILE_OR_TEMPLATE")]
    source: String,
    /// The job's name, which no other active job may have [default: the file's or the template's]
    #[arg(long)]
    name: Option<String>,
    /// Label the job; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = assignment)]
    labels: Vec<(String, String)>,
    /// Return only once it has ended, with its exit status
    #[arg(long)]
    wait: bool,
    /// Set a pipeline's variables of any type from a JSON object
    #[arg(long = "jinja_variables", alias = "jinja-variables", value_name = "JSON")]
    typed_variables: Option<String>,
    /// Threads to run on each machine [default: all cores]
    #[arg(long, value_name = "N", help_heading = RUNNING)]
    workers: Option<String>,
    /// The memory that it may use on each machine, such as 512MiB [default: half of what is free]
    #[arg(long, value_name = "SIZE", help_heading = RUNNING)]
    memory: Option<String>,
    /// How often a checkpoint is taken and a stream's output appears [default: the service's]
    #[arg(long, value_name = "DURATION", help_heading = RUNNING)]
    checkpoint_interval: Option<String>,
    /// Advance the watermark of files by their `event_time`
    #[arg(long, help_heading = RUNNING)]
    streaming: bool,
    /// How many of the pool's workers to run on, if they are free [default: one machine]
    #[arg(long, value_name = "N", help_heading = RUNNING)]
    machines: Option<u16>,
    /// Rescale it by its backlog, as this file in Dataproc's YAML says
    #[arg(long, value_name = "FILE", help_heading = RUNNING)]
    autoscaling_policy: Option<PathBuf>,
    #[command(flatten)]
    parameters: ParameterArguments,
}

impl SubmitArguments {
    pub(super) fn run(&self, jobs: &Jobs, is_update: bool) -> Result<(), Failure> {
        let request = json!({"launchParameter": self.launch(is_update).map_err(Failure::before_start)?});
        let text_sent = request.to_string();
        let project = jobs.project.as_deref().or_else(|| project_of_topics(&text_sent)).unwrap_or(&jobs.client.project);
        let path = format!("/v1b3/projects/{project}/locations/{}/flexTemplates:launch", jobs.client.location);
        let id = text(&jobs.client.post(&path, &request).map_err(Failure::while_running)?["job"]["id"]);
        print(&format!("{id}\n"))?;
        self.follow(jobs, &id, is_update).map_err(Failure::while_running)
    }

    fn follow(&self, jobs: &Jobs, id: &str, is_update: bool) -> Result<()> {
        let since = Instant::now();
        let has_started = |job: &Value| match job["state"].as_str() {
            Some("QUEUED") => !is_update && since.elapsed() > QUEUE_PATIENCE,
            state => state != Some("PENDING"),
        };
        report(&jobs.wait(id, |job| !self.wait && has_started(job))?)
    }

    fn launch(&self, is_update: bool) -> Result<Value> {
        let mut parameters = self.parameters.values()?;
        parameters.extend(self.typed_variables.clone().map(|json| (TYPED_VARIABLES.into(), json)));
        let name = self.name.clone().unwrap_or_else(|| default_name(&self.source));
        let mut launch =
            json!({"jobName": name, "parameters": parameters, "environment": self.environment()?, "update": is_update});
        let path = Path::new(&self.source);
        // A pipe, such as /dev/stdin, is read here too.
        match (path.exists() && !path.is_dir()).then(|| penstock_store::read_text(&self.source)).transpose()? {
            // The service has to read a template itself, to learn its parameters.
            Some(text) if declares_parameters(&text) => {
                let whole = std::path::absolute(path)
                    .map_err(|error| Error::io(format_args!("find {}", self.source), &error))?;
                launch["containerSpecGcsPath"] = whole.to_string_lossy().into();
            }
            Some(text) => launch["yaml"] = text.into(),
            None => launch["containerSpecGcsPath"] = self.source.as_str().into(),
        }
        Ok(launch)
    }

    fn environment(&self) -> Result<Value> {
        let read = |path: &PathBuf| {
            let name = path.to_string_lossy();
            penstock_yaml::to_json(&name, &penstock_store::read_text(&name)?).map(|policy| policy.to_string())
        };
        let policy = self.autoscaling_policy.as_ref().map(read).transpose()?;
        let settings = [
            ("threads", &self.workers),
            ("memory", &self.memory),
            ("checkpoint_interval", &self.checkpoint_interval),
            ("autoscaling_policy", &policy),
        ];
        let given = settings.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?)));
        let experiments: Vec<String> = given.chain(self.streaming.then(|| "streaming".into())).collect();
        let labels: Map<String, Value> =
            self.labels.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect();
        Ok(
            json!({"additionalExperiments": experiments, "additionalUserLabels": labels, "numWorkers": self.machines.unwrap_or(1)}),
        )
    }
}

/// Such as `word-count` for `Word_Count`, and `etl` for `jobs/etl.yaml`.
fn default_name(source: &str) -> String {
    let stem = Path::new(without_query(source)).file_stem().unwrap_or_default().to_string_lossy();
    stem.to_lowercase().replace(|character: char| !character.is_ascii_alphanumeric(), "-")
}

/// The one project whose topics and subscriptions a launch names. A job reaches only those of its own.
fn project_of_topics(launch: &str) -> Option<&str> {
    let named = launch.split("projects/").skip(1).filter_map(|rest| rest.split_once('/'));
    let named = named.filter(|(_, rest)| rest.starts_with("topics/") || rest.starts_with("subscriptions/"));
    let mut projects = named.map(|(project, _)| project);
    let first = projects.next().filter(|project| check_id("project", project).is_ok())?;
    projects.all(|other| other == first).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_has_a_project_only_if_all_its_topics_are_plainly_in_one() {
        assert_eq!(project_of_topics("a: projects/shop/subscriptions/s, b: projects/shop/topics/t"), Some("shop"));
        assert_eq!(project_of_topics("projects/shop/topics/s projects/bank/topics/t"), None);
        assert_eq!(project_of_topics("projects/{{ project }}/topics/t /home/projects/shop/data"), None);
    }
}

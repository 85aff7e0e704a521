//! `penstock pipeline`: a client of the service's data pipelines.

mod settings;
mod tables;

use clap::{Args, Subcommand};
use penstock_plan::log::say;
use penstock_plan::{Error, Result};
use serde_json::{Value, json};

use crate::client::{Client, ClientArguments, Method, escape, items, text};
use crate::job::await_end;
use crate::terminal::harmless;
use crate::{Failure, print};
use settings::{Settings, WorkloadArguments};

const AFTER_HELP: &str = "\
Examples:
  penstock pipeline create counts --template Word_Count --schedule '0 * * * *' \\
    -p 'inputFile=logs/%Y-%m-%d/%H.txt{-1h}' -p 'output=counts/%Y-%m-%d-%H'
  penstock pipeline create report --yaml report.yaml --after counts --retries 2
  penstock pipeline backfill counts --from 2026-04-01 --to 2026-04-07";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct PipelineCommand {
    #[command(subcommand)]
    action: Action,
    /// Print the service's JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    client: ClientArguments,
}

#[derive(Args)]
struct Named {
    /// The pipeline's id
    id: String,
}

#[derive(Subcommand)]
enum Action {
    /// Create a pipeline from a template or from YAML. A stream starts at once
    #[command(after_help = AFTER_HELP)]
    Create {
        /// Its id, of letters, digits, - and _
        id: String,
        /// Make it a streaming pipeline [default: as its template is]
        #[arg(long)]
        streaming: bool,
        /// Create it paused
        #[arg(long)]
        paused: bool,
        /// Print its next runs with their paths, and create nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        workload: WorkloadArguments,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the project's pipelines
    List {
        /// Only those that fit, such as type:BATCH,status:ACTIVE
        #[arg(long, default_value = "")]
        filter: String,
    },
    /// Describe a pipeline
    #[command(aliases = ["get", "describe"])]
    Show(Named),
    /// Change what the flags name; an empty value removes it. A running stream is updated in place
    Edit {
        /// The pipeline's id
        id: String,
        #[command(flatten)]
        workload: WorkloadArguments,
        #[command(flatten)]
        settings: Settings,
    },
    /// Hold its schedule, or stop its stream at a checkpoint
    Pause(Named),
    /// Go on after a pause
    Resume(Named),
    /// Archive it for good. A stream drains, and a batch job finishes
    Stop(Named),
    /// Stop it, and forget it and its runs
    Delete(Named),
    /// Run it now, and print the job's id
    Run {
        /// The pipeline's id
        id: String,
        /// The time that fills its placeholders, such as 2026-04-15T18:00:00Z [default: now]
        #[arg(long, value_name = "TIME")]
        period: Option<String>,
        /// Start a stream with no state, instead of from its last checkpoint
        #[arg(long)]
        fresh: bool,
        /// Return only once the job has ended, with its exit status
        #[arg(long)]
        wait: bool,
    },
    /// Make a pipeline of a job, which becomes its first run
    Import {
        /// The job's id
        job: String,
        /// The pipeline's id [default: the job's name]
        id: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Run past periods, one at a time
    Backfill {
        /// The pipeline's id
        id: String,
        /// The first day, in the schedule's zone, or a time
        #[arg(long, value_name = "DATE", required_unless_present = "missed")]
        from: Option<String>,
        /// The last, which is included [default: now]
        #[arg(long, value_name = "DATE")]
        to: Option<String>,
        /// Take the periods that were missed
        #[arg(long, conflicts_with_all = ["from", "to"])]
        missed: bool,
        /// Run those that have succeeded too
        #[arg(long)]
        again: bool,
        /// The periods to take, if it has no schedule
        #[arg(long, value_name = "CRON")]
        schedule: Option<String>,
    },
    /// Run a period again from the pipeline that failed, so that those that wait for it go on
    Rerun {
        /// The id of any pipeline of the workflow
        id: String,
        /// The period [default: the latest that failed]
        #[arg(long, value_name = "TIME")]
        period: Option<String>,
    },
    /// Cancel its runs that have no job yet, such as the rest of a backfill
    Cancel(Named),
    /// List its runs, newest first
    Runs {
        /// The pipeline's id
        id: String,
        /// Only some of them
        #[arg(long, value_parser = ["launched", "failed", "waiting", "missed"])]
        only: Option<String>,
        /// The most to list
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: usize,
    },
    /// List the project's alerts, newest first
    Alerts {
        /// Only those that have not recovered
        #[arg(long)]
        open: bool,
        /// The most to list
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: usize,
    },
    /// Manage the addresses that the project's alerts are posted to
    #[command(subcommand)]
    Webhook(Webhook),
}

#[derive(Subcommand)]
enum Webhook {
    /// Post every later alert to a URL
    Add {
        /// A name for it
        name: String,
        /// Its http:// or https:// URL
        #[arg(value_name = "WEBHOOK_URL")]
        address: String,
    },
    /// List them, with what each has yet to take
    List,
    /// Post a test message
    Test {
        /// Its name
        name: String,
    },
    /// Remove one, with the alerts that it has yet to take
    Remove {
        /// Its name
        name: String,
    },
}

/// What the service gave, and the same for people.
type Answer = (Value, String);

impl PipelineCommand {
    pub fn run(&self) -> Result<(), Failure> {
        let client = self.client.connect().map_err(Failure::while_running)?;
        let (json, words) = self.action.carry_out(&client).map_err(Failure::while_running)?;
        print(&if self.json { format!("{json:#}\n") } else { harmless(&words) })?;
        match self.action {
            Action::Run { wait: true, .. } => {
                await_end(client, &text(&json["job"]["id"])).map_err(Failure::while_running)
            }
            _ => Ok(()),
        }
    }
}

impl Action {
    fn carry_out(&self, client: &Client) -> Result<Answer> {
        let post = |id: &str, verb: &str, body: Value| client.post(&format!("{}:{verb}", path(client, id)), &body);
        let enter = |id: &str, verb: &str| post(id, verb, json!({})).map(|json| told(json, tables::standing));
        let project = &client.project;
        Ok(match self {
            Self::Create { id, streaming, paused, dry_run, workload, settings } => {
                let mut body = json!({"name": id, "state": if *paused { "STATE_PAUSED" } else { "STATE_ACTIVE" }});
                workload.apply(&mut body)?;
                settings.apply(&mut body);
                let is_streaming = *streaming || workload.is_streaming(client)?;
                body["type"] = if is_streaming { "PIPELINE_TYPE_STREAMING" } else { "PIPELINE_TYPE_BATCH" }.into();
                let preview = preview(client, &body)?;
                if *dry_run {
                    told(preview, tables::preview)
                } else {
                    told(
                        client.post(&all(client), &body).map_err(|error| unless_taken(error, client, id))?,
                        tables::standing,
                    )
                }
            }
            Self::List { filter } => {
                let query = format!("/api/pipelines?project={project}&filter={}", escape(filter));
                told(client.list(&query, "pipelines", usize::MAX)?.into(), tables::pipelines)
            }
            Self::Show(Named { id }) => told(client.get(&path(client, id))?, tables::pipeline),
            Self::Edit { id, workload, settings } => told(edit(client, id, workload, settings)?, tables::standing),
            Self::Pause(Named { id }) => enter(id, "pause")?,
            Self::Resume(Named { id }) => enter(id, "resume")?,
            Self::Stop(Named { id }) => enter(id, "stop")?,
            Self::Delete(Named { id }) => {
                (client.call(Method::DELETE, &path(client, id), None)?, format!("{id} is deleted.\n"))
            }
            Self::Run { id, period, fresh, .. } => {
                told(post(id, "run", json!({"period": period, "fresh": fresh}))?, |json| {
                    text(&json["job"]["id"]) + "\n"
                })
            }
            Self::Import { job, id, settings } => {
                let mut body = id.as_ref().map_or(json!({"jobId": job}), |id| json!({"jobId": job, "name": id}));
                settings.apply(&mut body);
                told(client.post(&format!("{}:import", all(client)), &body)?, tables::standing)
            }
            Self::Backfill { id, from, to, missed, again, schedule } => {
                let body = json!({"from": from, "to": to, "missed": missed, "again": again, "schedule": schedule});
                told(post(id, "backfill", body)?, tables::backfill)
            }
            Self::Rerun { id, period } => told(post(id, "rerun", json!({"period": period}))?, tables::rerun),
            Self::Cancel(Named { id }) => {
                told(post(id, "cancel", json!({}))?, |json| format!("Runs cancelled: {}.\n", json["cancelled"]))
            }
            Self::Runs { id, only, limit } => {
                let query = format!("{}/runs?only={}", path(client, id), only.as_deref().unwrap_or_default());
                told(client.list(&query, "runs", *limit)?.into(), tables::runs)
            }
            Self::Alerts { open, limit } => told(
                client.list(&format!("/api/alerts?project={project}&open={open}"), "alerts", *limit)?.into(),
                tables::alerts,
            ),
            Self::Webhook(webhook) => webhook.carry_out(client)?,
        })
    }
}

impl Webhook {
    fn carry_out(&self, client: &Client) -> Result<Answer> {
        let all = format!("/api/projects/{}/webhooks", client.project);
        Ok(match self {
            Self::Add { name, address } => {
                (client.post(&all, &json!({"id": name, "url": address}))?, format!("{name} is added.\n"))
            }
            Self::List => told(
                client.get(&format!("/api/webhooks?project={}", client.project))?["webhooks"].take(),
                tables::webhooks,
            ),
            Self::Test { name } => (
                client.post(&format!("{all}/{}:test", escape(name)), &json!({}))?,
                "A test message is queued.\n".into(),
            ),
            Self::Remove { name } => (
                client.call(Method::DELETE, &format!("{all}/{}", escape(name)), None)?,
                format!("{name} is removed.\n"),
            ),
        })
    }
}

fn told(json: Value, words: impl FnOnce(&Value) -> String) -> Answer {
    let words = words(&json);
    (json, words)
}

fn all(client: &Client) -> String {
    format!("/v1/{}/pipelines", client.parent())
}

fn path(client: &Client, id: &str) -> String {
    format!("{}/{}", all(client), escape(id))
}

/// Google's words for an id that is taken name neither it nor the cure.
fn unless_taken(error: Error, client: &Client, id: &str) -> Error {
    match client.get(&path(client, id)) {
        Ok(_) => Error::pipeline(format!("there is a pipeline named {id} already"))
            .with_help("change it with `penstock pipeline edit`, or choose another id"),
        Err(_) => error,
    }
}

/// Refuses a pipeline whose launch would be refused. Google's API takes one, and fails only when it runs.
fn preview(client: &Client, pipeline: &Value) -> Result<Value> {
    let preview = client.post(&format!("{}:preview", all(client)), pipeline)?;
    for warning in items(&preview["warnings"]) {
        say(format_args!("warning: {}", text(warning)));
    }
    preview["problem"].as_str().map(Error::pipeline).map_or(Ok(preview), Err)
}

fn edit(client: &Client, id: &str, workload: &WorkloadArguments, settings: &Settings) -> Result<Value> {
    let old = client.get(&path(client, id))?;
    let mut new = old.clone();
    workload.apply(&mut new)?;
    settings.apply(&mut new);
    let changed = new.as_object().into_iter().flatten().filter(|(field, value)| old[field] != **value);
    let mask: Vec<&str> = changed.map(|(field, _)| field.as_str()).collect();
    if mask.is_empty() {
        return Ok(old);
    }
    if mask.contains(&"workload") {
        preview(client, &new)?;
    }
    client.call(Method::PATCH, &format!("{}?updateMask={}", path(client, id), mask.join(",")), Some(&new))
}

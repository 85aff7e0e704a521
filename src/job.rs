//! `penstock job`: launches, watches and stops the service's jobs.

mod submit;
mod views;

use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use penstock_plan::log::say;
use penstock_plan::{Error, ErrorKind, Result};
use serde_json::{Value, json};

use crate::client::{Client, ClientArguments, Method, escape, items, text};
use crate::terminal::harmless;
use crate::{Failure, hosted, print};
use submit::SubmitArguments;

const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_millis(500);
const WHERE_TO_FIND: &str = "`penstock job list` names the jobs, and `penstock pipeline runs` those of a data pipeline";

#[derive(Args)]
pub struct JobArguments {
    #[command(subcommand)]
    command: JobCommand,
    #[command(flatten)]
    client: ClientArguments,
}

#[derive(Subcommand)]
enum JobCommand {
    /// Launch a pipeline or a template, and print the job's id once it has started or is queued
    Submit(SubmitArguments),
    /// Replace the running stream of the same name with this pipeline, which keeps its state
    Update(SubmitArguments),
    /// List jobs, newest first, in --project or else in all
    List {
        /// Only those that have not ended
        #[arg(long)]
        active: bool,
        /// Only those of this name
        #[arg(long)]
        name: Option<String>,
        /// The most to list
        #[arg(long, value_name = "N", default_value = "50")]
        limit: std::num::NonZeroUsize,
        /// What to print
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Describe a job, with each step's rows, thread time and watermark
    #[command(aliases = ["get", "describe"])]
    Show {
        /// The job's id, or its name for the latest of that name
        job: String,
        /// What to print
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Print a job's log
    Logs {
        /// The job's id, or its name for the latest of that name
        job: String,
        /// Go on printing until the job has ended
        #[arg(long, short)]
        follow: bool,
        /// Only this step's lines
        #[arg(long, value_name = "NAME")]
        step: Option<String>,
        /// Only lines of at least this level
        #[arg(long, default_value = "debug", value_parser = ["debug", "detailed", "basic", "warning", "error"])]
        level: String,
    },
    /// Stop a job for good. A batch's output does not appear, and a stream's open windows are not closed
    Cancel(StopArguments),
    /// Have a stream stop reading, close its windows and commit
    Drain(StopArguments),
    /// Be a job's process, as a child of the service
    #[command(hide = true)]
    Host,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// For people
    Text,
    /// The service's JSON
    Json,
}

#[derive(Args)]
struct StopArguments {
    /// The job's id, or its name
    job: String,
    /// Return only once it has ended
    #[arg(long)]
    wait: bool,
}

impl JobArguments {
    pub fn run(&self) -> Result<(), Failure> {
        if matches!(self.command, JobCommand::Host) {
            return hosted::run();
        }
        let client = self.client.connect().map_err(Failure::before_start)?;
        let jobs = Jobs { client, project: self.client.named_project() };
        let shown = match &self.command {
            JobCommand::Submit(arguments) => return arguments.run(&jobs, false),
            JobCommand::Update(arguments) => return arguments.run(&jobs, true),
            JobCommand::Logs { job, follow, step, level } => {
                let query = format!("level={level}&step={}", escape(step.as_deref().unwrap_or_default()));
                return jobs.print_log(&jobs.find(job).map_err(Failure::while_running)?, &query, *follow);
            }
            JobCommand::List { active, name, limit, format } => jobs
                .list(name.as_deref(), *active, limit.get())
                .map(|all| if *format == Format::Json { format!("{:#}\n", json!(all)) } else { views::list(&all) }),
            JobCommand::Show { job, format } => jobs
                .find(job)
                .map(|job| if *format == Format::Json { format!("{job:#}\n") } else { views::describe(&job) }),
            JobCommand::Cancel(arguments) => jobs.stop(arguments, "JOB_STATE_CANCELLED"),
            JobCommand::Drain(arguments) => jobs.stop(arguments, "JOB_STATE_DRAINED"),
            JobCommand::Host => Ok(String::new()),
        };
        print(&shown.map_err(Failure::while_running)?)
    }
}

struct Jobs {
    client: Client,
    /// The project that names are looked for in, unless they are looked for in all.
    project: Option<String>,
}

impl Jobs {
    fn list(&self, name: Option<&str>, is_active: bool, limit: usize) -> Result<Vec<Value>> {
        let [project, name] = [self.project.as_deref(), name].map(|text| escape(text.unwrap_or_default()));
        let path = format!("/api/jobs?project={project}&name={name}&active={}", if is_active { "true" } else { "" });
        self.client.list(&path, "jobs", limit)
    }

    fn get(&self, id: &str) -> Result<Value> {
        self.client.get(&format!("/api/jobs/{}", escape(id)))
    }

    /// The job with this id, or else the active one of this name, or else the latest.
    fn find(&self, word: &str) -> Result<Value> {
        let unknown = match self.get(word) {
            Err(error) if error.kind() == ErrorKind::Pipeline && !word.is_empty() => error,
            found => return found,
        };
        let active = self.list(Some(word), true, 2)?;
        if let [one, other] = &active[..]
            && one["replaces"] != other["id"]
        {
            return Err(Error::pipeline(format!("several active jobs are named {word}"))
                .with_help("give the id, or `--project`"));
        }
        let named = if active.is_empty() { self.list(Some(word), false, 1)? } else { active };
        self.get(&text(&named.last().ok_or_else(|| unknown.with_help(WHERE_TO_FIND))?["id"]))
    }

    /// The job, once it has ended or else `is_ready`.
    fn wait(&self, id: &str, is_ready: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut pause = FIRST_POLL;
        loop {
            let job = self.get(id)?;
            if is_ready(&job) || !job["endTime"].is_null() {
                return Ok(job);
            }
            std::thread::sleep(pause);
            pause = pause.mul_f32(1.3).min(SLOWEST_POLL);
        }
    }

    fn stop(&self, arguments: &StopArguments, state: &str) -> Result<String> {
        let job = self.find(&arguments.job)?;
        let [project, location, id] = ["project", "location", "id"].map(|key| text(&job[key]));
        let path = format!("/v1b3/projects/{project}/locations/{location}/jobs/{id}");
        self.client.call(Method::PUT, &path, Some(&json!({"requestedState": state})))?;
        let job = self.wait(&id, |_| !arguments.wait)?;
        failure(&job).map_or(Ok(()), Err)?;
        say(views::state(&job));
        Ok(String::new())
    }

    fn print_log(&self, job: &Value, query: &str, follows: bool) -> Result<(), Failure> {
        let mut after = json!(0);
        loop {
            let path = format!("/api/jobs/{}/logs?{query}&pageSize=1000&after={after}", text(&job["id"]));
            let page = self.client.get(&path).map_err(Failure::while_running)?;
            let lines = items(&page["lines"]);
            print(&lines.iter().map(views::log_line).collect::<String>())?;
            match lines.last() {
                Some(last) => after = last["number"].clone(),
                None if follows && page["hasEnded"] == false => std::thread::sleep(SLOWEST_POLL),
                None => return Ok(()),
            }
        }
    }
}

/// Waits until a job has ended, and says how.
pub fn await_end(client: Client, id: &str) -> Result<()> {
    report(&Jobs { client, project: None }.wait(id, |_| false)?)
}

/// Says what state a job that was launched is in, or fails if it came to nothing.
fn report(job: &Value) -> Result<()> {
    failure(job).map_or(Ok(()), Err)?;
    if job["state"] == "CANCELLED" {
        return Err(Error::new(ErrorKind::Interrupted, format!("the job {} was cancelled", text(&job["id"]))));
    }
    say(views::state(job));
    Ok(())
}

/// Why a job failed, if it did.
fn failure(job: &Value) -> Option<Error> {
    let message = format!("the job {} failed: {}", text(&job["id"]), harmless(job["error"].as_str()?));
    // One that never had a graph was wrong from the start.
    let has_run = job["steps"].as_array().is_some_and(|steps| !steps.is_empty());
    Some(Error::new(if has_run { ErrorKind::Environment } else { ErrorKind::Pipeline }, message))
}

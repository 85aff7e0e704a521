//! What the service and a job's process say to each other: lines of JSON on a socket that is the process's standard
//! input. Both are of one release, so any of it may change. The process ends at once when the socket closes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use penstock_model::Micros;
use penstock_plan::{Action, Collection, ErrorKind, Flow, Place, Plan, Role, strike_secrets};
use penstock_runtime::{Outcome, Status};
use penstock_templates::{Kind, Metadata, Parameter, Template};
use serde::{Deserialize, Serialize};

use super::{Input, Step, Workload};

/// The words after the program's name that make it a job's process.
pub const ARGUMENTS: [&str; 2] = ["job", "host"];

/// Where in its folder a job keeps its checkpoints.
pub const CHECKPOINTS: &str = "checkpoints";

/// All that the process is told.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    /// The folders and files that it must [hide](super::isolation) from itself first.
    pub hidden: Vec<PathBuf>,
    /// The folders that it must still be able to make files in.
    pub workplaces: Vec<PathBuf>,
    /// Whether it has to fail if it can't hide them, because roles have been let in on the word that jobs do.
    pub must_hide: bool,
    /// The folder in which Google's names resolve.
    pub local_cloud: Option<PathBuf>,
    /// What it is to do.
    pub task: Task,
}

/// What a process is for.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// To say whether this machine can isolate a job.
    Probe,
    /// To read a template, and check these parameters against it if there are any.
    Describe(String, Option<BTreeMap<String, String>>),
    /// To read a pipeline as far as its types and keys, for which its input need not exist.
    Read(Work),
    /// To plan a job, and write nothing.
    Check(Work),
    /// To run a job, or resume it.
    Run(Work),
    /// To remove the unfinished output of a batch that will not be resumed.
    Discard(Work),
}

/// A job, and how it runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Work {
    /// What it runs.
    pub workload: Workload,
    /// Its parameters.
    pub parameters: BTreeMap<String, String>,
    /// The texts to keep out of its errors.
    pub secrets: Vec<String>,
    /// Its own folder, for its checkpoints and its saved rows.
    pub folder: PathBuf,
    /// Its threads on each machine.
    pub threads: Option<u16>,
    /// Its budget of bytes on each machine.
    pub memory: Option<u64>,
    /// How often it takes a checkpoint.
    pub checkpoint_interval: Micros,
    /// Whether bounded sources advance their watermark too.
    pub is_streaming: bool,
    /// Whether it resumes only to drain.
    pub drains: bool,
    /// The workers that it runs on, unless it runs in this process.
    pub cluster: Vec<String>,
    /// Their secret, which is not put in the environment, where scripts would have it.
    pub cluster_secret: Option<Vec<u8>>,
}

/// What the process says.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// It has its signal handlers: SIGTERM stops it at a checkpoint, and SIGUSR1 drains it.
    Listening,
    /// It is a stream that can't be planned until its first rows come.
    Waiting,
    /// It has a plan, whose figures start from nothing.
    Planned(Outline),
    /// It has claimed the job's checkpoints, and this is how far it is.
    Status(Box<Status>),
    /// How its run ended, unless that failed.
    Concluded(Outcome),
    /// Answers [`Task::Describe`].
    Described(#[serde(with = "MetadataFields")] Metadata),
    /// Its task failed.
    Failed(Diagnostic),
}

/// A fault, and where in a pipeline's text it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnostic {
    /// Who has to act.
    pub kind: ErrorKind,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
    /// The line that it starts on, from 1.
    pub line: Option<usize>,
    /// The character in that line, from 1.
    pub column: Option<usize>,
    /// How many characters of that line it covers.
    pub length: Option<usize>,
}

impl From<&penstock_plan::Error> for Diagnostic {
    fn from(error: &penstock_plan::Error) -> Self {
        let locate = |Place { text, span, .. }: &Place| {
            let (before, after) = text.split_at(text.floor_char_boundary(span.start));
            let marked = after[..after.floor_char_boundary(span.len())].lines().next().unwrap_or_default();
            let head = before.rsplit('\n').next().unwrap_or_default();
            [before.matches('\n').count() + 1, head.chars().count() + 1, marked.chars().count()]
        };
        // The lines of a built-in template mean nothing to its user.
        let place = error.place().filter(|place| Template::find_built_in(&place.file).is_none());
        let [line, column, length] = place.map_or([None; 3], |place| locate(place).map(Some));
        Self {
            kind: error.kind(),
            message: error.message().into(),
            help: error.help().map(String::from),
            line,
            column,
            length,
        }
    }
}

impl std::fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)?;
        self.line
            .zip(self.column)
            .map_or(Ok(()), |(line, column)| write!(f, " (line {line}, column {column} of the pipeline)"))?;
        self.help.as_ref().map_or(Ok(()), |help| write!(f, "; {help}"))
    }
}

/// As much of a plan as gives a [`Status`] its meaning.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    /// Whether its input has no end.
    pub is_streaming: bool,
    steps: Vec<OutlinedStep>,
    /// The step and port of each output that is written only to the job's own folder.
    saved: Vec<(usize, usize)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct OutlinedStep {
    /// With no figures.
    step: Step,
    /// The port of each of its inputs.
    input_ports: Vec<usize>,
    /// Its own ports of each role: main, late and rejected.
    ports: [Vec<usize>; 3],
    /// It is there only to save late or rejected rows, so the graph leaves it out. Such steps come last.
    is_added: bool,
}

impl Outline {
    /// That of a plan in which these outputs were given sinks, after all of the pipeline's own steps.
    pub fn of(plan: &Plan, saved: &[Collection]) -> Self {
        let first_added = plan.steps().iter().position(|step| step.inputs.iter().any(|input| saved.contains(input)));
        let outline = |(index, step): (usize, &penstock_plan::Step)| {
            let (kind, description) = match &step.action {
                Action::Source(source) => ("source", source.describe()),
                Action::Transform(transform) => ("transform", transform.describe()),
                Action::Sink(sink) => ("sink", sink.describe()),
            };
            let input = |from: &Collection| Input {
                step: from.step,
                output: Some(plan.port(*from).tag.clone()).filter(|tag| !tag.is_empty()),
            };
            let ports = |role| (0..step.ports.len()).filter(|port| step.ports[*port].role == role).collect();
            OutlinedStep {
                step: Step {
                    name: step.name.clone(),
                    kind: kind.into(),
                    description: strike_secrets(&description).into(),
                    inputs: step.inputs.iter().map(input).collect(),
                    stage: step.stage,
                    ..Step::default()
                },
                input_ports: step.inputs.iter().map(|input| input.port).collect(),
                ports: [Role::Main, Role::Late, Role::Rejected].map(ports),
                is_added: first_added.is_some_and(|first| index >= first),
            }
        };
        Self {
            is_streaming: plan.flow() == Flow::Unbounded,
            steps: plan.steps().iter().enumerate().map(outline).collect(),
            saved: saved.iter().map(|output| (output.step, output.port)).collect(),
        }
    }

    /// The name of a step.
    pub(super) fn name(&self, step: usize) -> Option<&str> {
        self.steps.get(step).map(|outlined| outlined.step.name.as_str())
    }

    /// The rows that went to the pipeline's own sinks.
    pub(super) fn written(&self, status: &Status) -> u64 {
        status
            .written
            .saturating_sub(self.saved.iter().map(|&(step, port)| status.rows_out(Collection { step, port })).sum())
    }

    /// The graph, with these figures.
    pub(super) fn steps(&self, status: &Status) -> Vec<Step> {
        let rows = |step: usize, port: &usize| status.rows_out(Collection { step, port: *port });
        let fill = |(index, OutlinedStep { step, input_ports, ports, .. }): (usize, &OutlinedStep)| {
            let rows_in = step.inputs.iter().zip(input_ports).map(|(input, port)| rows(input.step, port)).sum();
            let [given, rows_late, rows_rejected] =
                ports.each_ref().map(|ports| ports.iter().map(|port| rows(index, port)).sum());
            let measured = status.steps.get(index);
            Step {
                rows_in,
                rows_out: if step.kind == "sink" { rows_in } else { given },
                rows_late,
                rows_rejected,
                thread_seconds: measured.map_or(0.0, |measured| measured.busy.as_secs_f64()),
                watermark: measured.and_then(|measured| measured.watermark),
                ..step.clone()
            }
        };
        self.steps.iter().take_while(|outlined| !outlined.is_added).enumerate().map(fill).collect()
    }
}

/// Metadata's own JSON is Google's, which leaves things out.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Metadata")]
struct MetadataFields {
    name: String,
    description: String,
    streaming: bool,
    #[serde(with = "parameters")]
    parameters: Vec<Parameter>,
    one_of: Vec<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Parameter")]
struct ParameterFields {
    name: String,
    label: String,
    help_text: String,
    is_optional: bool,
    kind: Kind,
    regexes: Vec<String>,
    default_value: Option<String>,
    choices: Vec<String>,
    required_when: BTreeMap<String, Vec<String>>,
    loads: bool,
}

mod parameters {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Whole(#[serde(with = "ParameterFields")] Parameter);

    pub fn serialize<S: serde::Serializer>(parameters: &[Parameter], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(parameters.iter().cloned().map(Whole))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Parameter>, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().map(|Whole(parameter)| parameter).collect())
    }
}

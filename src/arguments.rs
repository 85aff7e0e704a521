//! The commands and their flags.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::{ContextKind, ErrorKind};
use clap::{Args, Parser, Subcommand};
use penstock_model::duration;
use penstock_runtime::Settings;

use crate::variables::{self, VariableArguments};

/// The most threads that a job may use.
const MAX_WORKERS: u16 = 256;

/// Commands and flags that are refused by name, since the nearest one would be a poor guess.
const UNSUPPORTED: &str = "test sql template table profile worker serve job pipeline topic \
    --memory --checkpoint --fresh --cluster --local-cloud --sample";

const AFTER_HELP: &str = "\
Examples:
  penstock run examples/sessions.yaml
  penstock run etl.yaml -p input='logs/*.csv' --workers 4
  tail -f app.json | penstock run alerts.yaml --streaming

Exit status: 0 done, 1 the job failed, 2 the pipeline or the call is wrong.";

/// Runs Apache Beam YAML pipelines, as a batch or as a stream, on all the cores of this machine
#[derive(Parser)]
#[command(name = "penstock", version, after_help = AFTER_HELP)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a pipeline, with its progress and a summary on standard error
    #[command(after_help = AFTER_HELP)]
    Run(PipelineArguments),
    /// Validate a pipeline against a sample of its input, and write nothing
    Check(PipelineArguments),
    /// Print the optimised plan, with each step's columns
    Explain(PipelineArguments),
}

#[derive(Args)]
pub struct PipelineArguments {
    /// The pipeline, in Beam YAML. Paths inside it are relative to the working directory
    pub file: PathBuf,
    #[command(flatten)]
    pub options: RunOptions,
    #[command(flatten)]
    pub variables: VariableArguments,
}

/// The flags that say how a job runs.
#[derive(Args, Clone, Debug)]
pub struct RunOptions {
    /// Threads to run on, from 1 to 256 [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_WORKERS)))]
    pub workers: Option<u16>,
    /// Advance the watermark of files by their `event_time`, and read standard input as a stream, so that results
    /// flow and state stays small
    #[arg(long)]
    pub streaming: bool,
    /// How often an unbounded job's files appear, such as 500ms, 10s or 5m
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = interval)]
    pub checkpoint_interval: Duration,
}

impl RunOptions {
    /// What the runtime needs of them.
    pub fn settings(&self) -> Settings {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_WORKERS.into());
        Settings { workers: self.workers.map_or_else(cores, usize::from), commit_interval: self.checkpoint_interval }
    }
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let micros = duration::parse(text).filter(|micros| *micros > 0);
    Ok(Duration::from_micros(micros.ok_or("expected a length of time above zero, such as 10s")? as u64))
}

/// Reads a command line. Asking for help is an error too, which prints it.
pub fn parse(arguments: Vec<OsString>) -> Result<Command, clap::Error> {
    let parsed = CommandLine::try_parse_from(variables::gather_named_flags(arguments));
    parsed.map(|line| line.command).map_err(|error| {
        let word = error.get(ContextKind::InvalidArg).or(error.get(ContextKind::InvalidSubcommand));
        match word.map(ToString::to_string).filter(|word| UNSUPPORTED.split(' ').any(|known| known == word)) {
            Some(word) => {
                let message = format!("`{word}` is not supported\n\nFor what is, try '--help'.\n");
                clap::Error::raw(ErrorKind::UnknownArgument, message)
            }
            None => error,
        }
    })
}

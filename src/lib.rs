#![doc = include_str!("../docs/rust-api.md")]

mod arguments;
mod client;
mod diagnostic;
mod embed;
mod execute;
mod hosted;
mod job;
mod memory;
mod monitor;
mod pipeline;
mod pool;
mod profile;
mod program;
mod progress;
mod sample;
mod saved;
mod serve;
mod sql;
mod summary;
mod table;
mod template;
mod terminal;
mod testing;
mod token;
mod topic;
mod variables;
mod worker;

use std::ffi::OsString;
use std::process::ExitCode;

pub use embed::{Parameters, run, run_quietly};
pub use mimalloc::MiMalloc as Allocator;
pub use penstock_api::*;
pub use penstock_io::read::{CsvOptions, EventTime, Header, ReadFormat, ReadOptions};
pub use penstock_io::write::{WriteFormat, WriteOptions};
pub use penstock_model::{
    Accumulation, Calendar, CalendarUnit, Micros, Sliding, TimestampCombiner, Trigger, Window, WindowFn, Windowing,
    time,
};
pub use penstock_plan::{Error, ErrorKind};

use arguments::{Command, PipelineArguments, RunOptions};
use execute::Execution;

/// The `penstock` command itself: carries out a command line, whose first word is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    exit_status(arguments::parse(arguments.into_iter().collect()), carry_out)
}

/// Carries out a command if it could be parsed, and reports what went wrong.
fn exit_status<C>(parsed: Result<C, clap::Error>, carry_out: impl FnOnce(&C) -> Result<(), Failure>) -> ExitCode {
    let command = match parsed {
        Ok(command) => command,
        Err(usage) => {
            // With its stream closed there is nobody to tell.
            let _ = usage.print();
            return if usage.use_stderr() { ExitCode::from(Failure::WRONG_PIPELINE) } else { ExitCode::SUCCESS };
        }
    };
    match carry_out(&command) {
        Err(Failure { error, status }) if error.kind() != ErrorKind::ClosedPipe => {
            diagnostic::print(&error);
            ExitCode::from(status)
        }
        _ => ExitCode::SUCCESS,
    }
}

fn carry_out(command: &Command) -> Result<(), Failure> {
    let prepare = |arguments: &PipelineArguments| Execution::new(arguments).map_err(Failure::before_start);
    let text = match command {
        Command::Run(arguments) => return prepare(arguments)?.run(),
        Command::Check(arguments) => {
            prepare(arguments)?.inspect().map(|_| format!("{} is valid\n", arguments.file.display()))?
        }
        Command::Profile(arguments) => return profile::run(arguments),
        Command::Sql(arguments) => return sql::run(arguments),
        Command::Worker(arguments) => return worker::run(arguments, None),
        Command::Serve(arguments) => return serve::run(arguments),
        Command::Job(arguments) => return arguments.run(),
        Command::Pipeline(command) => return command.run(),
        Command::Topic(arguments) => return topic::run(arguments).map_err(Failure::while_running),
        Command::Token(arguments) => arguments.run().map_err(Failure::while_running)?,
        Command::Table(command) => command.run().map_err(Failure::while_running)?,
        Command::Explain(arguments) => prepare(arguments)?.inspect()?.to_string(),
        Command::Template(command) => return command.run(),
        Command::Test(arguments) => return testing::run(arguments),
        Command::Schema => penstock_yaml::reference::json_schema(),
        Command::Completions { shell } => arguments::completions(*shell),
    };
    print(&text)
}

fn print(text: &str) -> Result<(), Failure> {
    terminal::print(text).map_err(Failure::while_running)
}

/// An error, with the exit status that it earns.
struct Failure {
    error: Error,
    status: u8,
}

impl Failure {
    const JOB_FAILED: u8 = 1;
    const WRONG_PIPELINE: u8 = 2;

    /// A bad record is the same fault whether the sample or the job finds it.
    fn before_start(error: Error) -> Self {
        let failed = matches!(error.kind(), ErrorKind::Data | ErrorKind::SchemaWidened | ErrorKind::Internal);
        Self { error, status: if failed { Self::JOB_FAILED } else { Self::WRONG_PIPELINE } }
    }

    fn while_running(error: Error) -> Self {
        let status = if error.kind() == ErrorKind::Pipeline { Self::WRONG_PIPELINE } else { Self::JOB_FAILED };
        Self { error, status }
    }
}

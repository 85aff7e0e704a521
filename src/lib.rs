//! Runs Apache Beam YAML pipelines, as a batch or as a stream, on one machine or a cluster.
//!
//! [`main`] is the whole command line. [`RunOptions`] are the flags that say how a job runs.

mod arguments;
mod diagnostic;
mod execute;
mod monitor;
mod progress;
mod saved;
mod summary;
mod table;
mod testing;
mod variables;
mod worker;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use penstock_plan::{Error, ErrorKind};

pub use arguments::RunOptions;
use arguments::{Command, PipelineArguments};
use execute::Execution;

/// Carries out a command line, whose first word is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let command = match arguments::parse(arguments.into_iter().collect()) {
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
            prepare(arguments)?.plan().map(|_| format!("{} is valid\n", arguments.file.display()))?
        }
        Command::Worker(arguments) => return worker::run(arguments),
        Command::Table(command) => command.run().map_err(Failure::while_running)?,
        Command::Explain(arguments) => prepare(arguments)?.plan()?.0.to_string(),
        Command::Test(arguments) => return testing::run(arguments),
        Command::Schema => penstock_yaml::reference::json_schema(),
        Command::Completions { shell } => arguments::completions(*shell),
    };
    print(&text)
}

fn print(text: &str) -> Result<(), Failure> {
    let written = std::io::stdout().write_all(text.as_bytes());
    written.map_err(|error| Failure::while_running(Error::io("write to standard output", &error)))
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

/// Prints a line on standard error. With that closed there is nobody to tell, so the job goes on.
fn say(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

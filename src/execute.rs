//! Plans a pipeline and runs it, starting over when the input turns out wider than its sample.

use std::path::PathBuf;
use std::time::Instant;

use penstock_io::read::ReadContext;
use penstock_plan::{Error, ErrorKind, Flow, Plan, Result};
use penstock_runtime::Job;
use penstock_yaml::Pipeline;

use crate::arguments::{PipelineArguments, RunOptions};
use crate::monitor::Monitor;
use crate::progress::Showing;
use crate::saved::{self, Saved};
use crate::{Failure, say, summary};

/// One pipeline, on its way through one command.
pub struct Execution {
    started: Instant,
    pipeline: Pipeline,
    options: RunOptions,
    context: ReadContext,
    directory: PathBuf,
}

impl Execution {
    pub fn new(arguments: &PipelineArguments) -> Result<Self> {
        let (started, variables) = (Instant::now(), arguments.variables.values());
        Ok(Self {
            started,
            pipeline: Pipeline::load(&arguments.file, &variables)?,
            options: arguments.options.clone(),
            context: ReadContext { streaming: arguments.options.streaming, ..ReadContext::default() },
            directory: saved::job_directory(&arguments.file, &variables),
        })
    }

    /// The optimised plan, and the outputs that were given a sink so that their rows are not lost.
    pub fn plan(&self) -> Result<(Plan, Vec<Saved>), Failure> {
        loop {
            match self.plan_once() {
                Err(error) if self.context.learned.should_plan_again(&error) => {}
                planned => return planned.map_err(Failure::before_start),
            }
        }
    }

    fn plan_once(&self) -> Result<(Plan, Vec<Saved>)> {
        let mut plan = self.pipeline.plan(&self.context)?;
        let saved = saved::add_sinks(&mut plan, &self.directory)?;
        plan.optimize()?;
        Ok((plan, saved))
    }

    pub fn run(&self) -> Result<(), Failure> {
        let (mut plan, mut saved) = self.plan()?;
        // Until now a signal could simply end the process, even one that was waiting for a sample of its input.
        let monitor = Monitor::install().map_err(Failure::while_running)?;
        loop {
            let showing = Showing::of(&self.pipeline, plan.flow());
            let job = Job::new(plan, self.options.settings());
            match monitor.run(&job, showing) {
                Ok(()) => {
                    say(&summary::summary(&job, &saved, self.started.elapsed()));
                    break Ok(());
                }
                Err(error) if error.kind() == ErrorKind::SchemaWidened && job.plan().can_start_over() => drop(job),
                Err(error) => break Err(Failure::while_running(unless_harmless(error, &job, &saved))),
            }
            (plan, saved) = self.plan()?;
        }
    }
}

/// A closed pipe is no failure, unless it cut short a stream that had files to write too. A batch job prints only
/// as it commits, and commits its files all the same.
fn unless_harmless(error: Error, job: &Job, saved: &[Saved]) -> Error {
    let file_sinks = job.plan().sinks().filter(|(_, sink)| !sink.is_immediate()).count();
    if error.kind() != ErrorKind::ClosedPipe || job.plan().flow() == Flow::Batch || file_sinks == saved.len() {
        return error;
    }
    Error::new(ErrorKind::Environment, "the job's output was closed before its files were finished")
        .with_help("read all that it prints, or write that to a file too")
}

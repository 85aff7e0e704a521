//! A job on a cluster: the driver plans it, and describes it so that each host plans the very same.

use std::ffi::OsString;
use std::path::PathBuf;

use penstock_cluster::{Assignment, Driver, Fault, Recovery, Task};
use penstock_io::read::Learned;
use penstock_plan::{Error, Plan, Result, Source};
use penstock_runtime::Settings;
use serde::{Deserialize, Serialize};

use super::{Execution, unless_harmless};
use crate::arguments::RunOptions;
use crate::monitor::Monitor;
use crate::program::{Build, Portable};
use crate::progress::Showing;
use crate::{Failure, hosted, worker};

/// All that a host needs to make the driver's plan.
#[derive(Serialize, Deserialize)]
struct Description {
    program: Portable,
    options: RunOptions,
    working_directory: OsString,
    job_directory: PathBuf,
    learned: String,
    /// The plan as `explain` prints it, to check the host's against.
    outline: String,
    /// If the service watches the job, the variables that it has set for it.
    bequest: Option<Vec<(String, String)>>,
}

impl Execution {
    /// Supervises the job on the workers that `--cluster` names.
    pub(super) fn drive(mut self) -> Result<(), Failure> {
        let driver = Driver::new(self.options.cluster.clone(), worker::credentials().map_err(Failure::before_start)?);
        let monitor = Monitor::install().map_err(Failure::while_running)?;
        let (mut plan, mut saved) = monitor.plan(&self.context.waiting, || self.first_plan())?;
        if self.options.drain {
            driver.drain();
        }
        let mut fresh = self.options.fresh;
        loop {
            let task = self.task(&plan, fresh).map_err(Failure::while_running)?;
            let showing = Showing::of(&self.program, plan.flow());
            hosted::report_plan(&plan, &saved);
            let ended = monitor.watch(&driver, plan.flow(), showing, || driver.run(&task));
            match ended.map_err(Failure::while_running)? {
                Ok(outcome) => break self.conclude(&plan, &driver.status(), outcome, &saved),
                Err(Fault { lesson: Some(lesson), .. }) if plan.can_start_over() => {
                    self.context.learned = Learned::import(&lesson).map_err(Failure::while_running)?;
                }
                Err(fault) => break Err(Failure::while_running(unless_harmless(fault.error, &plan, &saved))),
            }
            fresh = true;
            (plan, saved) = monitor.plan(&self.context.waiting, || self.plan())?;
        }
    }

    fn task(&self, plan: &Plan, fresh: bool) -> Result<Task> {
        if !plan.sources().all(Source::can_reread) {
            let error = Error::pipeline("a job on a cluster can't read standard input or a pipe");
            return Err(error.with_help("put the input in files that every worker can read, or leave `--cluster` out"));
        }
        let recovery = match self.checkpoints(plan, fresh)? {
            Some(_) => Recovery::Checkpoint,
            None if plan.can_start_over() => Recovery::Start,
            None => Recovery::None,
        };
        let working_directory =
            std::env::current_dir().map_err(|error| Error::io("find the working directory", &error))?;
        let description = Description {
            program: self.program.portable(),
            options: self.options.clone(),
            working_directory: working_directory.into(),
            job_directory: self.directory.clone(),
            learned: self.context.learned.export(),
            outline: plan.to_string(),
            bequest: hosted::bequest(),
        };
        let description = serde_json::to_string(&description).map_err(|error| Error::pipeline(error.to_string()))?;
        Ok(Task { description, workers: self.options.workers.map(usize::from), fresh, recovery })
    }
}

/// Plans the job in a worker's child, and gives what its sources will go on to learn.
pub fn prepare_host(assignment: &Assignment, build: Option<Build<'_>>) -> Result<(Plan, Settings, Learned)> {
    let Description { program, mut options, working_directory, job_directory, learned, outline, bequest } =
        serde_json::from_str(&assignment.description).map_err(|error| Error::internal(error.to_string()))?;
    bequest.iter().for_each(|variables| hosted::inherit(variables));
    std::env::set_current_dir(&working_directory).map_err(|error| {
        Error::io(format_args!("enter the working directory {}", working_directory.display()), &error)
            .with_help("run the job from a folder that every worker has at the same path")
    })?;
    options.cloud.enter()?;
    options.workers = Some(u16::try_from(assignment.workers).unwrap_or(u16::MAX).min(crate::arguments::MAX_WORKERS));
    let mut execution = Execution::of(program.open(build)?, options, job_directory);
    execution.context.learned = Learned::import(&learned)?;
    let (plan, _) = execution.plan().map_err(|failure| failure.error)?;
    if plan.to_string() != outline {
        return Err(Error::environment("the job's plan is not the same as on the driver")
            .with_help("check that every machine sees the same files"));
    }
    let settings = execution.options.settings(execution.checkpoints(&plan, assignment.fresh)?);
    Ok((plan, settings, execution.context.learned))
}

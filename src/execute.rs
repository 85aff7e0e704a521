//! Plans a pipeline and runs it, starting over when the input turns out wider than its sample.

mod cluster;

use std::path::PathBuf;
use std::time::Instant;

use penstock_expr::Clock;
use penstock_io::read::ReadContext;
use penstock_plan::log::say;
use penstock_plan::{Error, ErrorKind, Flow, Plan, Result, Source};
use penstock_runtime::{Checkpoints, Job, Outcome, Peers, Status};
use penstock_server::jobs::protocol::Report;
use penstock_yaml::Pipeline;

use crate::arguments::{PipelineArguments, RunOptions};
use crate::monitor::Monitor;
use crate::program::Program;
use crate::progress::Showing;
use crate::saved::{self, Saved};
use crate::template::refuse_as_pipeline;
use crate::{Failure, hosted, summary};
pub use cluster::prepare_host;

/// A read that is cut off more often than this may be what brings its server down.
const MOST_LOSSES: u32 = 5;

/// One pipeline, on its way through one command.
pub struct Execution {
    started: Instant,
    program: Program,
    options: RunOptions,
    context: ReadContext,
    directory: PathBuf,
}

impl Execution {
    pub fn new(arguments: &PipelineArguments) -> Result<Self> {
        arguments.options.cloud.enter()?;
        let (started, variables) = (Instant::now(), arguments.variables.values());
        let (name, text) = (arguments.file.to_string_lossy(), penstock_yaml::read(&arguments.file)?);
        refuse_as_pipeline(&name, &text, "use `penstock template run`, `template check` or `template explain`")?;
        let program = Program::Yaml(Box::new(Pipeline::from_text(&name, &text, &variables)?));
        Ok(Self {
            started,
            ..Self::of(program, arguments.options.clone(), saved::job_directory(&arguments.file, &variables))
        })
    }

    /// `directory` is the job's own, for its default checkpoints and its saved rows.
    pub fn of(program: Program, options: RunOptions, directory: PathBuf) -> Self {
        Self { started: Instant::now(), program, context: read_context(&options), options, directory }
    }

    /// The plan, for a command that runs nothing and so waits for no watched path.
    pub fn inspect(mut self) -> Result<Plan, Failure> {
        self.context.waiting.is_refused = true;
        Ok(self.plan()?.0)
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
        let clock = Clock::default();
        let mut plan = clock.lend(|| self.program.plan(&self.context))?;
        if plan.flow() != Flow::Unbounded {
            clock.stop_at(self.context.learned.pin_time());
        }
        let saved = saved::add_sinks(&mut plan, &self.directory)?;
        if self.options.checkpoint.is_some() {
            plan.expect_checkpoints();
        }
        if let Some(rows) = self.options.sample {
            crate::sample::rewrite(&mut plan, rows);
        }
        plan.optimize()?;
        Ok((plan, saved))
    }

    /// Where the job keeps its checkpoints. An unbounded one does by default, if its input can be read again.
    fn checkpoints(&self, plan: &Plan, fresh: bool) -> Result<Option<Checkpoints>> {
        let is_resumable = self.options.sample.is_none()
            && plan.flow() == Flow::Unbounded
            && plan.sources().all(|source| source.can_reread() && !source.is_scripted());
        let mut checkpoints =
            (is_resumable || self.options.checkpoint.is_some()).then(|| self.kept(fresh)).transpose()?;
        checkpoints.iter_mut().for_each(|checkpoints| checkpoints.context = self.context.learned.export());
        Ok(checkpoints)
    }

    /// The job's checkpoints, if it turns out to keep any.
    fn kept(&self, fresh: bool) -> Result<Checkpoints> {
        let default = || self.directory.join("checkpoints").to_string_lossy().into_owned();
        Checkpoints::at(&self.options.checkpoint.clone().unwrap_or_else(default), fresh)
    }

    /// Gives the sources the columns that they had in the run that is being resumed.
    fn recall_columns(&self) -> Result<()> {
        self.context.learned.recall(&self.kept(self.options.fresh)?.stored_context()?.unwrap_or_default())
    }

    /// A plan whose columns will hold, if the job would not be able to start over for wider ones.
    fn rehearsed_plan(&self) -> Result<(Plan, Vec<Saved>), Failure> {
        loop {
            let (plan, saved) = self.plan()?;
            let rehearse = |source: &dyn Source| source.rehearse(self.options.workers());
            let rehearsed = if plan.can_start_over() { Ok(()) } else { plan.sources().try_for_each(rehearse) };
            match rehearsed {
                Err(error) if error.kind() == ErrorKind::SchemaWidened => {}
                rehearsed => break rehearsed.map(|()| (plan, saved)).map_err(Failure::while_running),
            }
        }
    }

    /// The plan that a run begins with.
    fn first_plan(&self) -> Result<(Plan, Vec<Saved>), Failure> {
        self.recall_columns().map_err(Failure::while_running)?;
        let (plan, saved) = self.rehearsed_plan()?;
        if self.options.drain && plan.flow() != Flow::Unbounded {
            let error = Error::pipeline("`--drain` is for a job whose input does not end");
            return Err(Failure::before_start(error.with_help("leave it out")));
        }
        Ok((plan, saved))
    }

    pub fn run(self) -> Result<(), Failure> {
        if !self.options.cluster.is_empty() {
            return self.drive();
        }
        let monitor = Monitor::install().map_err(Failure::while_running)?;
        let (mut plan, mut saved) = monitor.plan(&self.context.waiting, || self.first_plan())?;
        let (mut fresh, mut losses) = (self.options.fresh, 0);
        loop {
            let showing = Showing::of(&self.program, plan.flow());
            hosted::report_plan(&plan, &saved);
            let job = self.start(plan, fresh).map_err(Failure::while_running)?;
            fresh = match monitor.run(&job, showing) {
                Ok(outcome) => break self.conclude(job.plan(), &job.status(), outcome, &saved),
                Err(error) => self
                    .start_again(error, job.plan(), &mut losses)
                    .map_err(|error| Failure::while_running(unless_harmless(error, job.plan(), &saved)))?,
            };
            drop(job);
            (plan, saved) = monitor.plan(&self.context.waiting, || self.plan())?;
        }
    }

    /// Runs it with no signal handlers, progress or summary.
    pub fn run_unattended(&self) -> Result<(), Failure> {
        let (mut plan, mut fresh, mut losses) = (self.first_plan()?.0, self.options.fresh, 0);
        loop {
            let job = self.start(plan, fresh).map_err(Failure::while_running)?;
            fresh = match job.run() {
                Ok(_) => break Ok(()),
                Err(error) => self.start_again(error, job.plan(), &mut losses).map_err(Failure::while_running)?,
            };
            drop(job);
            plan = self.plan()?.0;
        }
    }

    /// Removes the output that earlier runs left unfinished, as starting afresh does, and runs nothing.
    pub fn discard(&self) -> Result<(), Failure> {
        self.recall_columns().map_err(Failure::while_running)?;
        let job = self.start(self.plan()?.0, true).map_err(Failure::while_running)?;
        job.abandon();
        job.run().map(drop).map_err(Failure::while_running)
    }

    /// Says whether the next run must start afresh, if there can be one after this failure, and otherwise gives it back.
    fn start_again(&self, error: Error, plan: &Plan, losses: &mut u32) -> Result<bool> {
        let can_resume =
            || plan.sources().all(Source::can_reread) && self.checkpoints(plan, false).is_ok_and(|kept| kept.is_some());
        match error.kind() {
            // State made from the narrower columns is of no use.
            ErrorKind::SchemaWidened if plan.can_start_over() => Ok(true),
            ErrorKind::InputLost if *losses < MOST_LOSSES && (plan.can_start_over() || can_resume()) => {
                *losses += 1;
                say(format_args!("warning: {}. Reading it again.", error.message()));
                Ok(false)
            }
            _ => Err(error),
        }
    }

    fn start(&self, plan: Plan, fresh: bool) -> Result<Job> {
        let settings = self.options.settings(self.checkpoints(&plan, fresh)?);
        let job = Job::new(plan, settings, Peers::none())?;
        if job.is_resumed() {
            say("Resuming from the checkpoint.");
        }
        if self.options.drain {
            job.drain();
        }
        Ok(job)
    }

    fn conclude(&self, plan: &Plan, status: &Status, outcome: Outcome, saved: &[Saved]) -> Result<(), Failure> {
        hosted::report(|| Report::Concluded(outcome));
        if self.options.sample.is_some() {
            say("This was a sample: nothing was written.");
            return Ok(());
        }
        // A query that went well says nothing but its rows.
        let is_plain = outcome != Outcome::AlreadyFinished && status.late + status.rejected == 0;
        if !(is_plain && matches!(self.program, Program::Sql(_) | Program::Profile(_))) {
            say(summary::summary(plan, status, outcome, saved, self.started.elapsed()));
        }
        if outcome == Outcome::Stopped && plan.flow() != Flow::Unbounded {
            let error = Error::new(
                ErrorKind::Interrupted,
                "the job was stopped before its end, so its output has not appeared",
            );
            return Err(Failure::while_running(error.with_help("run the same command to resume it")));
        }
        Ok(())
    }
}

fn read_context(options: &RunOptions) -> ReadContext {
    let mut context = ReadContext { streaming: options.streaming, ..ReadContext::default() };
    context.waiting.is_refused = options.drain;
    context
}

/// A closed pipe is no failure, unless it cut short a stream that had files to write too. A job with no
/// immediate sink prints only as it commits, and commits its files all the same.
fn unless_harmless(error: Error, plan: &Plan, saved: &[Saved]) -> Error {
    let file_sinks = plan.sinks().filter(|(_, sink)| !sink.is_immediate()).count();
    if error.kind() != ErrorKind::ClosedPipe || file_sinks == plan.sinks().count() || file_sinks == saved.len() {
        return error;
    }
    Error::environment("the job's output was closed before its files were finished")
        .with_help("read all that it prints, or write that to a file too")
}

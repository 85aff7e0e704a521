//! The loop that each of a job's threads runs.

use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use penstock_model::time::{self, BEGINNING};
use penstock_plan::{Flow, Result, Worker};
use timely::communication::Allocator;

use crate::job::Shared;
use crate::mail::Mail;
use crate::pacer::Pacer;
use crate::stage::{Context, Stage, open_stages, pump};

const FIRST_STEP: u64 = 1;

/// Says that a worker has finished a step, flushed its writers, and paused.
pub struct Pause {
    pub step: u64,
    pub is_last: bool,
}

/// How long a worker may sleep before it has something to do; `None` is until it is woken.
type Patience = Option<Duration>;
const BUSY: Patience = Some(Duration::ZERO);

struct Run<'job> {
    stages: Vec<Stage>,
    context: Context<'job>,
    pacer: Pacer,
    is_scripted: bool,
    is_draining: bool,
}

pub fn run(shared: &Shared, allocator: Allocator, pauses: &Sender<Pause>) -> Result<()> {
    let Shared { plan, signals, meters } = shared;
    let worker = Worker { index: allocator.index(), count: allocator.peers() };
    let stage_count = plan.steps().iter().map(|step| step.stage).max().unwrap_or(0) + 1;
    let mut run = Run {
        context: Context { plan, signals, meters, worker, mail: Mail::new(allocator, stage_count, FIRST_STEP) },
        stages: open_stages(plan, worker, stage_count, FIRST_STEP)?,
        pacer: Pacer::new(FIRST_STEP, plan.flow() != Flow::Batch),
        is_scripted: plan.sources().any(|source| source.is_scripted()),
        is_draining: false,
    };
    loop {
        let pause = run.until_pause()?;
        run.stages.iter_mut().try_for_each(|stage| stage.flush_writers(plan))?;
        let Pause { step, is_last } = pause;
        if pauses.send(pause).is_err() || is_last {
            run.context.mail.close(|| signals.check().is_err());
            return Ok(());
        }
        while !signals.is_released(step) {
            signals.check()?;
            run.context.mail.exchange(None)?;
        }
    }
}

impl Run<'_> {
    fn until_pause(&mut self) -> Result<Pause> {
        loop {
            self.context.signals.check()?;
            let pumped = pump(&mut self.stages[1..], &mut self.context)?;
            if let Some(pause) = self.complete_steps() {
                return Ok(pause);
            }
            let patience = self.feed()?;
            self.context.mail.exchange(if pumped { BUSY } else { patience })?;
        }
    }

    /// Takes note of the steps that have gone through every stage on every worker.
    fn complete_steps(&mut self) -> Option<Pause> {
        while self.context.mail.has_all_for(self.pacer.completed + 1, self.stages.len()) {
            self.pacer.completed += 1;
            let step = self.pacer.completed;
            let is_last = self.context.is_last_step(step);
            self.pacer.cut = self.pacer.cut.or(self.context.mail.reports(step, 0).iter().find_map(|report| report.cut));
            self.context.mail.forget(step);
            self.update_meters();
            if self.pacer.cut.take_if(|cut| *cut == step).is_some() || is_last {
                return Some(Pause { step, is_last });
            }
        }
        None
    }

    fn update_meters(&self) {
        let Context { meters, worker, .. } = self.context;
        meters.set_state_bytes(
            worker.index,
            self.stages.iter().flat_map(Stage::operators).map(|operator| operator.state_bytes()).sum(),
        );
        if worker.index == 0 {
            let watermarks = self.stages.iter().flat_map(Stage::watermarks).filter(|&watermark| watermark != BEGINNING);
            meters.set_watermark(watermarks.min().unwrap_or(BEGINNING));
        }
    }

    /// Gives the readers a turn, and ends their step if it is time.
    fn feed(&mut self) -> Result<Patience> {
        let step = self.stages[0].step;
        if !self.pacer.may_run(step) {
            return Ok(None);
        }
        let timer = self.until_next_timer();
        let (sources, later) = self.stages.split_at_mut(1);
        let (sources, context) = (&mut sources[0], &mut self.context);
        if !self.is_draining && context.signals.is_draining() {
            self.is_draining = true;
            sources.drain_readers();
        }
        let round = sources.read(later, context)?;
        let starts_cut = context.worker.index == 0 && self.pacer.cut.is_none() && context.signals.take_cut_request();
        let cut = starts_cut.then(|| Pacer::earliest_cut(step));
        self.pacer.cut = self.pacer.cut.or(cut);
        let is_called_for = self.pacer.cut.is_some() || timer == BUSY || !context.mail.reports(step, 0).is_empty();
        // The first step is always taken, so that a job with no sources ends.
        let has_news = !round.worked && (round.moved || step == FIRST_STEP);
        if self.pacer.is_step_full(round.worked) || is_called_for || has_news {
            sources.close_step((!self.is_scripted).then(time::now), cut, later, context)?;
            self.pacer.start_next_step();
        } else if !round.worked {
            let retry = round.retry.map(|retry| retry.saturating_duration_since(Instant::now()));
            return Ok(retry.into_iter().chain(timer).min());
        }
        Ok(BUSY)
    }

    /// A timer asks for a step only when none is in flight, since one that is may be about to fire it.
    fn until_next_timer(&self) -> Patience {
        if self.is_scripted || self.stages[0].step > self.pacer.completed + 1 {
            return None;
        }
        let next = self.stages.iter().flat_map(Stage::operators).filter_map(|operator| operator.next_timer()).min()?;
        Some(Duration::from_micros(next.saturating_sub(time::now()).max(0) as u64))
    }
}

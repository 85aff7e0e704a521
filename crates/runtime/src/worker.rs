//! The loop that each of a job's threads runs.

use std::collections::BTreeSet;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use penstock_model::time::{self, BEGINNING};
use penstock_plan::{Error, Flow, Result, Step, Worker};
use timely::communication::Allocator;

use crate::checkpoint::{StateDraft, StateReader, StateWriter};
use crate::job::Shared;
use crate::mail::Mail;
use crate::pacer::Pacer;
use crate::parcel::Cut;
use crate::quota::{Need, Quota};
use crate::stage::{Context, Stage, pump};
use crate::steps::Stopwatch;
use crate::{fault, wiring};

/// Why the workers pause.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// For a checkpoint or a commit.
    Cut,
    /// For a last checkpoint.
    Stop,
    /// All input has gone through.
    End,
}

/// Says that a worker has finished a step, flushed its writers, and paused.
pub struct Pause {
    pub step: u64,
    pub reason: Reason,
    pub state: Option<StateDraft>,
}

/// How long a worker may sleep before it has something to do; `None` is until it is woken.
type Patience = Option<Duration>;
const BUSY: Patience = Some(Duration::ZERO);

struct Run<'job> {
    shared: &'job Shared,
    stages: Vec<Stage>,
    context: Context<'job>,
    pacer: Pacer,
    /// For each source, those that it still waits for.
    awaited: Vec<BTreeSet<usize>>,
    is_scripted: bool,
    is_draining: bool,
    quota: Option<Quota>,
    /// The last step left an iteration with more rounds to run.
    goes_on: bool,
}

pub fn run(shared: &Shared, allocator: Allocator, pauses: &Sender<Pause>) -> Result<()> {
    let Shared { plan, signals, meters, .. } = shared;
    let (worker, first_step) = (Worker { index: allocator.index(), count: allocator.peers() }, shared.start.step + 1);
    let nodes = wiring::open_nodes(plan, worker, shared.host)?;
    let iterates = plan.steps().iter().any(Step::iterates);
    let mut run = Run {
        shared,
        context: Context {
            plan,
            signals,
            meters,
            stopwatch: Stopwatch(&meters.steps),
            worker,
            iterates,
            mail: Mail::new(allocator, nodes.len(), first_step, shared.memory / shared.host.workers),
        },
        stages: nodes.into_iter().enumerate().map(|(index, nodes)| Stage::new(index, nodes, first_step)).collect(),
        pacer: Pacer::new(first_step, plan.flow() != Flow::Batch, iterates),
        is_scripted: plan.sources().any(|source| source.is_scripted()),
        awaited: plan.reading_order(),
        is_draining: false,
        quota: Quota::of(plan, shared.host),
        goes_on: false,
    };
    if run.is_scripted || (fault::stops_after_one_step() && first_step > 1) {
        // A script has something for every step. And it takes a step to learn that a source has ended, so runs of one
        // step each would wait for ever.
        run.awaited.iter_mut().for_each(BTreeSet::clear);
    }
    run.restore()?;
    run.context.mail.set_cut(fault::stops_after_one_step().then_some(Cut { step: first_step, stops: true }));
    loop {
        let (step, reason) = run.until_pause()?;
        run.stages.iter_mut().try_for_each(|stage| stage.flush_writers(&mut run.context))?;
        let state = if reason == Reason::End { None } else { run.snapshot(step)? };
        if pauses.send(Pause { step, reason, state }).is_err() || reason != Reason::Cut {
            run.context.mail.close(|| signals.check().is_err());
            return Ok(());
        }
        run.context.mail.set_cut(None);
        while !signals.is_released(step) {
            signals.check()?;
            run.context.mail.exchange(None)?;
        }
    }
}

impl Run<'_> {
    fn restore(&mut self) -> Result<()> {
        let Shared { checkpoints: Some(checkpoints), start, plan, signals, .. } = self.shared else { return Ok(()) };
        for mut file in StateReader::open_for(self.context.worker, &checkpoints.folder, &start.states)? {
            while let Some((label, batch)) = file.next_batch()? {
                signals.check()?;
                self.stages.iter_mut().try_for_each(|stage| stage.restore(plan, &label, &batch))?;
            }
        }
        Ok(())
    }

    fn snapshot(&mut self, step: u64) -> Result<Option<StateDraft>> {
        let Shared { checkpoints: Some(checkpoints), start, plan, .. } = self.shared else { return Ok(None) };
        let mut file = StateWriter::new(&checkpoints.folder, start.epoch, step, self.context.worker.index)?;
        self.stages.iter_mut().try_for_each(|stage| stage.snapshot(plan, &mut file))?;
        file.finish().map(Some)
    }

    fn until_pause(&mut self) -> Result<(u64, Reason)> {
        loop {
            self.context.signals.check()?;
            let pumped = pump(&mut self.stages[1..], &mut self.context)?;
            if let Some(reason) = self.complete_steps()? {
                return Ok((self.pacer.completed, reason));
            }
            let patience = self.feed()?;
            self.context.mail.exchange(if pumped { BUSY } else { patience })?;
        }
    }

    /// Takes note of the steps that have gone through every stage on every worker.
    fn complete_steps(&mut self) -> Result<Option<Reason>> {
        while self.context.mail.has_all_for(self.pacer.completed + 1, self.stages.len()) {
            self.pacer.completed += 1;
            let step = self.pacer.completed;
            let goes_on = |stage| self.context.mail.reports(step, stage).iter().any(|report| report.goes_on);
            self.goes_on = self.context.iterates && (0..self.stages.len()).any(goes_on);
            if self.goes_on {
                self.shared.meters.count_round();
            }
            let is_last = !self.goes_on && self.context.is_last_step(step);
            if self.awaited.iter().any(|sources| !sources.is_empty()) {
                let ended = self.stages[0].ended_by(step, &self.context);
                self.awaited.iter_mut().for_each(|sources| sources.retain(|source| !ended.contains(source)));
            }
            self.stages[0].settle_bids(step, &self.context);
            if !self.shared.meters.steps.is_empty()
                && self.context.worker.index.is_multiple_of(self.shared.host.workers)
            {
                self.stages.iter().for_each(|stage| stage.note_watermarks(step, &self.context));
            }
            self.context.mail.forget(step);
            self.measure()?;
            match self.context.mail.cut().filter(|cut| cut.step == step) {
                _ if is_last => return Ok(Some(Reason::End)),
                Some(cut) => return Ok(Some(if cut.stops { Reason::Stop } else { Reason::Cut })),
                None => {}
            }
        }
        Ok(None)
    }

    /// Keeps the meters up, and holds a stream to its memory.
    fn measure(&self) -> Result<()> {
        let (Shared { meters, memory, plan, host, .. }, worker) = (self.shared, self.context.worker);
        let sizes =
            || self.stages.iter().flat_map(Stage::operators).map(|(step, operator)| (operator.state_bytes(), step));
        meters.set_state_bytes(worker.index, sizes().map(|(bytes, _)| bytes).sum());
        if worker.index.is_multiple_of(host.workers) {
            let watermarks = self.stages.iter().flat_map(Stage::watermarks).filter(|&watermark| watermark != BEGINNING);
            meters.set_watermark(watermarks.min().unwrap_or(BEGINNING));
        }
        // Some worker has at least its share of the excess, and knows best which step is to blame.
        let has_its_share = sizes().map(|(bytes, _)| bytes).sum::<usize>() > memory / host.workers;
        match sizes().max().filter(|_| plan.flow() != Flow::Batch && has_its_share && meters.state_bytes() > *memory) {
            Some((_, step)) => {
                let error =
                    Error::environment(format!("its state has outgrown the job's memory of {} MiB", memory >> 20));
                Err(plan.steps()[step].blame(error.with_help(
                    "raise `--memory`, or let windows close sooner: shorten them, `allowed_lateness` or `within`",
                )))
            }
            None => Ok(()),
        }
    }

    /// Gives the readers a turn, and ends their step if it is time.
    fn feed(&mut self) -> Result<Patience> {
        let step = self.stages[0].step;
        if !self.pacer.may_run(step) || self.context.mail.is_past_cut(step) {
            return Ok(None);
        }
        let timer = self.until_next_timer();
        let (sources, later) = self.stages.split_at_mut(1);
        let (sources, context) = (&mut sources[0], &mut self.context);
        let need = self.quota.as_ref().map_or(Need::All, |quota| quota.need(context.meters));
        if !self.is_draining && (context.signals.is_draining() || need == Need::Nothing) {
            self.is_draining = true;
            sources.drain_readers();
        }
        let stands_by = need == Need::Start && context.worker.index > 0;
        let round = sources.read(|source| stands_by || !self.awaited[source].is_empty(), later, context)?;
        if need == Need::Start && self.quota.as_ref().is_some_and(|quota| quota.need(context.meters) != need) {
            context.signals.wake();
        }
        let retry = round.retry.map(|retry| retry.saturating_duration_since(Instant::now()));
        if round.is_held_open {
            self.pacer.is_step_full(true);
            return Ok(if round.worked { BUSY } else { retry });
        }
        let request =
            (context.worker.index == 0 && context.mail.cut().is_none()).then(|| context.signals.take_cut_request());
        let cut = request.flatten().map(|stops| Cut { step: Pacer::earliest_cut(step), stops });
        context.mail.set_cut(context.mail.cut().or(cut));
        let is_called_for = context.mail.cut().is_some() || timer == BUSY || !context.mail.reports(step, 0).is_empty();
        // The first step is always taken, so that a job with no sources ends.
        let has_news = !round.worked && (round.moved || step == self.shared.start.step + 1);
        if self.pacer.is_step_full(round.worked) || is_called_for || has_news || self.goes_on {
            sources.close_step((!self.is_scripted).then(time::now), cut, later, context)?;
            self.pacer.start_next_step();
        } else if !round.worked {
            return Ok(retry.into_iter().chain(timer).min());
        }
        Ok(BUSY)
    }

    /// A timer asks for a step only when none is in flight, since one that is may be about to fire it.
    fn until_next_timer(&self) -> Patience {
        if self.is_scripted || self.stages[0].step > self.pacer.completed + 1 {
            return None;
        }
        let next =
            self.stages.iter().flat_map(Stage::operators).filter_map(|(_, operator)| operator.next_timer()).min()?;
        Some(Duration::from_micros(next.saturating_sub(time::now()).max(0) as u64))
    }
}

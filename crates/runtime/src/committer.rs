//! The first host's part in a checkpoint: it records what all hosts have stored, and then commits the sinks.

use std::collections::BTreeMap;

use penstock_plan::{Commit, Flow, Plan, Result, Staged};
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Ledger, Manifest, Phase, StateFile};
use crate::fault;

/// What one host has made durable at a pause, by step name.
#[derive(Default, Serialize, Deserialize)]
pub struct Contribution {
    pub positions: BTreeMap<String, String>,
    pub staged: BTreeMap<String, Staged>,
    pub states: Vec<StateFile>,
}

pub struct Committer {
    /// A job with no checkpoints keeps its manifest only in memory.
    pub ledger: Option<Ledger>,
    pub manifest: Manifest,
}

impl Committer {
    /// Finishes what the run before may have left half done.
    pub fn recover(&mut self, plan: &Plan) -> Result<()> {
        self.commit_if_due(plan)?;
        for (step, sink) in plan.sinks() {
            sink.sweep(self.manifest.staged.get(&step.name).map_or(&[], Vec::as_slice))
                .map_err(|error| step.blame(error))?;
        }
        self.prune()
    }

    /// Fails unless this host can see all that another has stored. No manifest may promise what it can't.
    pub fn check_shared(&self, plan: &Plan, other: &Contribution) -> Result<()> {
        for (step, sink) in plan.sinks() {
            let staged = other.staged.get(&step.name);
            staged.iter().try_for_each(|staged| sink.check_staged(staged)).map_err(|error| step.blame(error))?;
        }
        self.ledger.iter().try_for_each(|ledger| other.states.iter().try_for_each(|file| ledger.check_shared(file)))
    }

    pub fn checkpoint(&mut self, plan: &Plan, step: u64, phase: Phase, contributions: Vec<Contribution>) -> Result<()> {
        let manifest = &mut self.manifest;
        manifest.adopt(plan);
        (manifest.step, manifest.phase, manifest.commit) = (step, phase, manifest.commit + 1);
        manifest.positions.clear();
        manifest.states.clear();
        for contribution in contributions {
            contribution
                .positions
                .into_iter()
                .for_each(|(name, position)| manifest.positions.entry(name).or_default().push(position));
            for (name, staged) in contribution.staged {
                manifest.staged.entry(name).or_default().extend((staged != Staged::default()).then_some(staged));
            }
            manifest.states.extend(contribution.states);
        }
        self.record()?;
        fault::reach("recorded");
        self.commit_if_due(plan)?;
        fault::reach("committed");
        self.prune()
    }

    /// Writes the manifest. Done after the last commit too, it keeps the next run from doing that commit again, which
    /// could undo what was done to the output in between.
    pub fn record(&mut self) -> Result<()> {
        self.ledger.iter_mut().try_for_each(|ledger| ledger.append(&self.manifest))
    }

    pub fn prune(&self) -> Result<()> {
        self.ledger.iter().try_for_each(|ledger| ledger.prune(&self.manifest))
    }

    pub fn check_owner(&self) -> Result<()> {
        self.ledger.iter().try_for_each(Ledger::check_owner)
    }

    fn commit_if_due(&mut self, plan: &Plan) -> Result<()> {
        let Manifest { staged, commit, committed, phase, .. } = &mut self.manifest;
        if *committed == *commit || (plan.flow() != Flow::Unbounded && *phase != Phase::Finished) {
            return Ok(());
        }
        // Standard output can fail when its reader leaves, which is no reason to lose the files.
        let mut outcome = Ok(());
        for (step, sink) in plan.sinks() {
            if let Some(staged) = staged.get(&step.name) {
                outcome =
                    outcome.and(sink.commit(Commit { number: *commit, staged }).map_err(|error| step.blame(error)));
                fault::reach("sink");
            }
        }
        outcome?;
        staged.values_mut().for_each(Vec::clear);
        *committed = *commit;
        Ok(())
    }
}

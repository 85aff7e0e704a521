//! A job's manifests, numbered in order. Each is created only if its number is free, which is also the fence: a run
//! claims the job by writing the next manifest, and the run before it then can't.

use std::io::Read;

use penstock_plan::{Error, ErrorKind, Plan, Result};
use penstock_store::Folder;

use super::manifest::{Manifest, StateFile};
use super::{fit, state};

const PREFIX: &str = "manifest-";

fn manifest_name(number: u64) -> String {
    format!("{PREFIX}{number:012}")
}

/// Where a job keeps its checkpoints, and how this run is to use them.
#[derive(Clone)]
pub struct Checkpoints {
    pub(crate) folder: Folder,
    pub(crate) location: String,
    /// Start again instead of resuming.
    pub fresh: bool,
    /// What the job was planned with. It is stored, for [`Checkpoints::stored_context`] to give to a later run.
    pub context: String,
}

impl Checkpoints {
    /// Those at a path or URL.
    pub fn at(location: &str, fresh: bool) -> Result<Self> {
        Ok(Self { folder: Folder::at(location)?, location: location.into(), fresh, context: String::new() })
    }

    /// The context of the run that would be resumed, if there is one.
    pub fn stored_context(&self) -> Result<Option<String>> {
        let latest = if self.fresh { None } else { self.latest()?.1.transpose()? };
        Ok(latest.filter(|manifest| manifest.step > 0).map(|manifest| manifest.context))
    }

    fn last_number(&self) -> Result<u64> {
        Ok(self.folder.list()?.iter().filter_map(|name| name.strip_prefix(PREFIX)?.parse().ok()).max().unwrap_or(0))
    }

    /// The last manifest's number, and what could be made of it.
    fn latest(&self) -> Result<(u64, Option<Result<Manifest>>)> {
        let mut number = self.last_number()?;
        while number > 0 {
            let (name, mut bytes) = (manifest_name(number), Vec::new());
            let place = self.folder.locate(&name);
            if let Some(mut file) = self.folder.open(&name)? {
                file.read_to_end(&mut bytes).map_err(|error| Error::io(format_args!("read {place}"), &error))?;
                return Ok((number, Some(Manifest::decode(&bytes, &place))));
            }
            // A running copy of the job has pruned it, unless it is a link to nothing.
            if std::mem::replace(&mut number, self.last_number()?) == number {
                return Ok((number, Some(Err(super::damaged(&place, "is missing")))));
            }
        }
        // A run writes a manifest before any state. Starting over unasked would write the job's output twice.
        let has_state = self.folder.list()?.iter().any(|name| state::epoch_of(name).is_some());
        let lost = || Err(super::damaged(&self.folder.locate(&format!("{PREFIX}*")), "is missing"));
        Ok((0, (has_state && self.last_number()? == 0).then(lost)))
    }

    /// Takes the job over from any run before, if the plan can resume it.
    pub(crate) fn claim(&self, plan: &Plan) -> Result<(Ledger, Manifest)> {
        loop {
            let (number, latest) = self.latest()?;
            let mut manifest = match latest {
                // Under the same name, what the earlier runs left in the sinks is swept away.
                Some(Ok(old)) if self.fresh => {
                    Manifest { job: old.job, commit: old.commit, committed: old.commit, ..Manifest::default() }
                }
                Some(latest) if !self.fresh => latest?,
                _ => Manifest::blank(),
            };
            fit::check(&manifest, plan)?;
            (manifest.epoch, manifest.context) = (number + 1, self.context.clone());
            let mut ledger = Ledger { checkpoints: self.clone(), number };
            if ledger.try_append(&manifest)? {
                return Ok((ledger, manifest));
            }
        }
    }
}

/// The right to write a job's next manifest.
pub struct Ledger {
    checkpoints: Checkpoints,
    /// That of the last one.
    number: u64,
}

impl Ledger {
    /// A number may be free only because a later run has pruned it, so being first is not enough.
    fn try_append(&mut self, manifest: &Manifest) -> Result<bool> {
        self.number += 1;
        Ok(self.checkpoints.folder.create(&manifest_name(self.number), manifest.encode()?)?
            && self.checkpoints.last_number()? == self.number)
    }

    /// Makes a checkpoint the job's latest. From here on it will be committed, by this run or the next.
    pub fn append(&mut self, manifest: &Manifest) -> Result<()> {
        if self.try_append(manifest)? { Ok(()) } else { Err(self.fenced()) }
    }

    /// Fails if another run has claimed the job.
    pub fn check_owner(&self) -> Result<()> {
        if self.checkpoints.last_number()? > self.number { Err(self.fenced()) } else { Ok(()) }
    }

    /// Fails unless a file that another host has stored can be seen from here.
    pub fn check_shared(&self, file: &StateFile) -> Result<()> {
        let folder = &self.checkpoints.folder;
        if folder.has(&file.name)? {
            return Ok(());
        }
        let message = format!("the first host can't see {}, which another wrote", folder.locate(&file.name));
        Err(Error::environment(message).with_help(
            "on a cluster, `--checkpoint` has to be in an object store, or in a folder that all hosts share",
        ))
    }

    fn fenced(&self) -> Error {
        let message = format!(
            "fenced: another copy of this job has taken over the checkpoints in {}",
            self.checkpoints.folder.locate("")
        );
        Error::new(ErrorKind::Fenced, message)
            .with_help("let that one run; two different jobs need a `--checkpoint` each")
    }

    /// Removes what the latest manifest does not need, and nothing that is a later run's or not ours at all.
    pub fn prune(&self, latest: &Manifest) -> Result<()> {
        let is_old = |name: &&String| match name.strip_prefix(PREFIX) {
            Some(rest) => rest
                .split('.')
                .next()
                .and_then(|number| number.parse::<u64>().ok())
                .is_some_and(|number| number < self.number),
            None => {
                state::epoch_of(name).is_some_and(|epoch| epoch <= latest.epoch)
                    && latest.states.iter().all(|file| file.name != **name)
            }
        };
        let folder = &self.checkpoints.folder;
        folder.list()?.iter().filter(is_old).try_for_each(|name| folder.remove(name))
    }
}

//! The record of one checkpoint: a line with the format's version and a checksum, and then JSON.

use std::collections::BTreeMap;

use penstock_plan::{Error, Flow, Plan, Result, Staged};
use serde::{Deserialize, Serialize};

use super::damaged;

const MAGIC: &str = "penstock checkpoint";
/// The version of the manifest, of the state files and of all that steps put in them.
const FORMAT: u32 = 2;
const OLDEST_FORMAT: u32 = 1;

/// How far the job had come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Running,
    /// Its windows were closed before its input ended. It goes on from its positions, with no state.
    Drained,
    Finished,
}

/// One worker's state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateFile {
    pub name: String,
    pub worker: usize,
    pub bytes: u64,
    pub crc32: u32,
    /// It has only the keys that its worker would own now. Format 1 divided them by another hash.
    #[serde(default)]
    pub is_by_key_group: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub job: String,
    /// The number of the manifest with which this run claimed the job.
    pub epoch: u64,
    pub phase: Phase,
    /// The last step that it covers; 0 before the first.
    pub step: u64,
    /// `batch`, `stream` or `unbounded`.
    pub flow: String,
    /// A checksum of the plan, to tell whether a finished job is being asked for something else.
    pub plan_crc32: u32,
    /// What the job was planned with, so that a later run gives its sources the same columns.
    pub context: String,
    /// The signature of each step that keeps state, by name.
    pub signatures: BTreeMap<String, String>,
    /// Each source's position on each host.
    pub positions: BTreeMap<String, Vec<String>>,
    /// What each sink has staged, which may or may not have been committed.
    pub staged: BTreeMap<String, Vec<Staged>>,
    /// The number that it is committed under.
    pub commit: u64,
    /// The number of the last commit that is known to be done.
    pub committed: u64,
    pub states: Vec<StateFile>,
}

pub fn flow_name(flow: Flow) -> &'static str {
    match flow {
        Flow::Batch => "batch",
        Flow::Stream => "stream",
        Flow::Unbounded => "unbounded",
    }
}

pub fn plan_crc32(plan: &Plan) -> u32 {
    crc32fast::hash(plan.to_string().as_bytes())
}

impl Manifest {
    /// A job that has not begun.
    pub fn blank() -> Self {
        let job = std::iter::repeat_with(|| fastrand::digit(36)).take(16).collect();
        Self { job, ..Self::default() }
    }

    /// Takes on the steps of the plan that is about to run.
    pub fn adopt(&mut self, plan: &Plan) {
        self.flow = flow_name(plan.flow()).into();
        self.plan_crc32 = plan_crc32(plan);
        self.signatures =
            plan.steps().iter().filter_map(|step| Some((step.name.clone(), step.state_signature()?))).collect();
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let json = serde_json::to_string_pretty(self).map_err(|error| Error::internal(error.to_string()))?;
        Ok(format!("{MAGIC} {FORMAT} {:08x}\n{json}", crc32fast::hash(json.as_bytes())).into_bytes())
    }

    /// `file` is for messages.
    pub fn decode(bytes: &[u8], file: &str) -> Result<Self> {
        let parts = str::from_utf8(bytes).ok().and_then(|text| {
            let (head, json) = text.strip_prefix(MAGIC)?.split_once('\n')?;
            let (format, checksum) = head.trim_start().split_once(' ')?;
            Some((format.parse::<u32>().ok()?, u32::from_str_radix(checksum, 16).ok()?, json))
        });
        match parts {
            Some((format, ..)) if !(OLDEST_FORMAT..=FORMAT).contains(&format) => {
                let message =
                    format!("{file} is a checkpoint of format {format}, and this release reads up to format {FORMAT}");
                Err(Error::environment(message).with_help("resume it with the release that wrote it, or a later one"))
            }
            Some((_, checksum, json)) if checksum == crc32fast::hash(json.as_bytes()) => {
                serde_json::from_str(json).map_err(|error| damaged(file, &format!("can't be understood ({error})")))
            }
            _ => Err(damaged(file, "fails its checksum")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_or_changed_manifest_is_read_as_another() {
        let manifest = Manifest { step: 41, context: "columns".into(), ..Manifest::blank() };
        let bytes = manifest.encode().unwrap();
        assert_eq!(Manifest::decode(&bytes, "m").unwrap().step, 41);
        for place in 0..bytes.len() {
            assert!(Manifest::decode(&bytes[..place], "m").is_err());
            let mut changed = bytes.clone();
            changed[place] ^= 1;
            assert!(Manifest::decode(&changed, "m").is_err(), "byte {place}");
        }
    }
}

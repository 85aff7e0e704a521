//! Saves the late and rejected rows that the pipeline does not read, under the job's directory.

use std::path::{Path, PathBuf};

use penstock_io::write::{WriteFormat, WriteOptions, file_sink};
use penstock_operators::rowwise::ToChangelog;
use penstock_plan::{Action, Collection, Plan, Result, Role};
use penstock_yaml::Variables;

/// The most characters of a step's or a file's name that go into a path.
const NAME_LENGTH: usize = 48;

/// An output whose rows are saved.
pub struct Saved {
    pub collection: Collection,
    /// `late` or `rejected`.
    pub kind: &'static str,
    /// The start of its files' names.
    pub prefix: PathBuf,
}

/// The directory of the job that this file and these variables make. It is created when a row is first saved.
pub fn job_directory(file: &Path, variables: &Variables) -> PathBuf {
    let whole_path = file.canonicalize().unwrap_or_else(|_| file.into());
    // A folder that is moved, or mounted elsewhere, takes its jobs with it.
    let here = std::env::current_dir().unwrap_or_default();
    let from_here = |path: &Path| path.strip_prefix(&here).unwrap_or(path).to_string_lossy().into_owned();
    let mut identity = serde_json::json!([from_here(&whole_path), variables.json, variables.text]).to_string();
    // The same names mean other data there.
    identity.extend(penstock_store::local_cloud().map(|folder| from_here(folder.as_ref())));
    let stem = file_name(&file.file_stem().unwrap_or_default().to_string_lossy());
    Path::new(".penstock").join(format!("{stem}-{:012x}", fnv1a(identity.as_bytes()) >> 16))
}

/// A hash that no release of Rust or of a library can change.
fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3))
}

/// A name with nothing in it that a shell, a glob or a shard's suffix would give a meaning to.
fn file_name(name: &str) -> String {
    name.chars().take(NAME_LENGTH).map(|character| if character.is_alphanumeric() { character } else { '_' }).collect()
}

/// Gives a sink to each output of late or rejected rows that has none, and each sink a place for rows that it refuses.
pub fn add_sinks(plan: &mut Plan, directory: &Path) -> Result<Vec<Saved>> {
    for index in 0..plan.steps().len() {
        let name = plan.steps()[index].name.clone();
        if let Action::Sink(sink) = plan.action_mut(index) {
            sink.save_refused_in(&directory.join("rejected").join(file_name(&name)));
        }
    }
    let mut all: Vec<Saved> = Vec::new();
    for collection in plan.unread_side_outputs() {
        let kind = if plan.port(collection).role == Role::Late { "late" } else { "rejected" };
        let mut prefix = directory.join(kind).join(file_name(&plan.steps()[collection.step].name));
        if all.iter().any(|other| other.prefix == prefix) {
            prefix.set_extension(collection.step.to_string());
        }
        let saved = Saved { collection, kind, prefix };
        add_sink(plan, &saved).map_err(|error| plan.steps()[collection.step].blame(error))?;
        all.push(saved);
    }
    Ok(all)
}

fn add_sink(plan: &mut Plan, saved: &Saved) -> Result<()> {
    let step = &plan.steps()[saved.collection.step];
    let (name, place) = (format!("{}/{}", step.name, saved.kind), step.place.clone());
    let mut input = saved.collection;
    if plan.shape(input).retracts {
        let changelog = Action::Transform(Box::new(ToChangelog::new(plan.shape(input))?));
        input = Collection {
            step: plan.add(&format!("{name}/ToChangelog"), place.clone(), changelog, vec![input])?,
            port: 0,
        };
    }
    let options = WriteOptions {
        file_name_suffix: Some(".json".into()),
        keep_earlier: true,
        ..WriteOptions::new(saved.prefix.to_string_lossy(), WriteFormat::Json)
    };
    let sink = file_sink(plan.shape(input), options, plan.flow())?;
    plan.add(&name, place, Action::Sink(sink), vec![input]).map(drop)
}

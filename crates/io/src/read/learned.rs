//! What one planning of a job leaves for the next.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use penstock_model::time::{self, Micros};
use penstock_plan::{Demand, Error, ErrorKind, Result, Use};
use serde::{Deserialize, Serialize};

use super::access::Stored;
use super::pipe::Pipe;
use super::survey::Survey;
use super::tally::Tally;

const VERSION: u32 = 1;

/// Remembers what the sources of a job have found out about their input.
///
/// After an error of the kind [`ErrorKind::SchemaWidened`], plan the job again with the
/// same `Learned`. Each such error teaches it something new, so the repeats come to an end.
#[derive(Clone, Default)]
pub struct Learned(Arc<Mutex<Memory>>);

#[derive(Default)]
pub(super) struct Memory {
    /// By the options of the source.
    pub lessons: BTreeMap<String, Lesson>,
    /// By path. A pipe waits here, with what was sampled of it, until a running job takes it.
    pub pipes: HashMap<String, Option<Pipe>>,
    /// When a bounded job began.
    began: Option<Micros>,
}

#[derive(Serialize, Deserialize)]
struct Exported {
    version: u32,
    lessons: BTreeMap<String, Lesson>,
    began: Option<Micros>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Lesson {
    /// A bounded source's files.
    pub files: Option<Arc<[Stored]>>,
    /// They were listed by an earlier run, and may have changed.
    #[serde(skip)]
    pub is_stale: bool,
    /// How many there were when the job began.
    pub first_count: usize,
    /// All of them have been read without finding anything that the sample missed.
    pub is_rehearsed: bool,
    pub survey: Option<Arc<Survey>>,
    /// What has been asked of its columns.
    #[serde(with = "computed")]
    pub demand: Demand,
    /// Planning failed for want of a column, so the next sample is longer.
    pub looks_further: bool,
    /// The sample missed something, so the next one is of all the input.
    pub looks_at_all: bool,
    /// Columns of numbers and words that the pipeline can't use as numbers.
    pub not_numeric: Vec<String>,
    /// Columns with no value at all that the pipeline can use only as numbers.
    pub numeric: Vec<String>,
    /// Columns that the pipeline asks of input that is empty, and so can't show them.
    pub presumed: Vec<String>,
    /// The version that is read, if the source is a table.
    pub table_version: Option<u64>,
    /// What it has opened on a server, if all the job's hosts and runs have to share that.
    pub session: Option<String>,
    /// The names and types of the columns that it has been seen to write, if it is a program.
    pub written: Vec<(String, String)>,
}

/// Stores a demand as whether each column is computed on.
mod computed {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{BTreeMap, Demand, Use};

    pub fn serialize<S: Serializer>(demand: &Demand, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(demand.iter().map(|(name, usage)| (name, usage == Use::Computed)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Demand, D::Error> {
        let mut demand = Demand::default();
        for (name, is_computed) in BTreeMap::<String, bool>::deserialize(from)? {
            demand.add(&name, if is_computed { Use::Computed } else { Use::Carried });
        }
        Ok(demand)
    }
}

impl Lesson {
    /// Takes a bounded source's files. If they are not those that it knew, they may hold what it has not seen.
    pub fn take_files(&mut self, files: Arc<[Stored]>) {
        let is_same = |(old, new): (&Stored, &Stored)| old.path == new.path && old.stamp.has_contents_of(&new.stamp);
        match &self.files {
            None => self.first_count = files.len(),
            Some(known) if known.len() == files.len() && known.iter().zip(&*files).all(is_same) => {}
            Some(_) => {
                self.survey.iter_mut().for_each(|survey| Arc::make_mut(survey).is_complete = false);
                (self.is_rehearsed, self.looks_at_all) = (false, false);
            }
        }
        (self.files, self.is_stale) = (Some(files), false);
    }

    fn reconsider(&mut self, error: &Error) -> bool {
        let Some(survey) = self.survey.clone() else { return false };
        let add = |names: &mut Vec<String>, name: &str| {
            let is_new = !names.iter().any(|known| known == name);
            names.extend(is_new.then(|| name.into()));
            is_new
        };
        match error.subject().filter(|_| error.message().contains("no column `")) {
            Some(name) if survey.is_complete => survey.is_empty() && add(&mut self.presumed, name),
            Some(_) => !std::mem::replace(&mut self.looks_further, true) && self.survey.take().is_some(),
            None => {
                // Only a column that alone can be to blame, since as text its numbers would compare differently.
                let culprit = |is_suspect: fn(&Tally) -> bool| {
                    let columns = survey.columns.iter();
                    let mut suspects =
                        columns.filter(|(name, tally)| is_suspect(tally) && mentions(error.message(), name));
                    suspects.next().filter(|_| suspects.next().is_none()).map(|(name, _)| name)
                };
                culprit(Tally::is_doubtful).is_some_and(|name| add(&mut self.not_numeric, name))
                    || culprit(Tally::is_undecided).is_some_and(|name| add(&mut self.numeric, name))
            }
        }
    }
}

/// Whether `name` is in `text` as a word of its own.
fn mentions(text: &str, name: &str) -> bool {
    let is_letter = |letter: char| letter.is_alphanumeric() || letter == '_';
    text.match_indices(name)
        .any(|(at, _)| !text[..at].ends_with(is_letter) && !text[at + name.len()..].starts_with(is_letter))
}

impl Learned {
    /// Takes the error that planning ended with, and says whether planning again could end differently: the schema
    /// may have widened, or a column may be missing or numeric only because of what was sampled.
    pub fn should_plan_again(&self, error: &Error) -> bool {
        match error.kind() {
            ErrorKind::SchemaWidened => true,
            ErrorKind::Pipeline => {
                self.memory()
                    .lessons
                    .values_mut()
                    .map(|lesson| lesson.reconsider(error))
                    .filter(|changed| *changed)
                    .count()
                    > 0
            }
            _ => false,
        }
    }

    /// The version of a table that the job first found under `key`, so that all its hosts and runs read the same one.
    pub fn pin_version(&self, key: String, found: u64) -> u64 {
        *self.memory().lessons.entry(key).or_default().table_version.get_or_insert(found)
    }

    /// The session that the job has under `key`. If it has none, it keeps any that `open` gives.
    pub fn pin_session(&self, key: &str, open: impl FnOnce() -> Result<Option<String>>) -> Result<Option<String>> {
        let known = self.memory().lessons.get(key).and_then(|lesson| lesson.session.clone());
        let session = if known.is_some() { known } else { open()? };
        self.memory().lessons.entry(key.into()).or_default().session.clone_from(&session);
        Ok(session)
    }

    /// When this was first asked, so that all the job's hosts and runs agree on the time.
    pub fn pin_time(&self) -> Micros {
        *self.memory().began.get_or_insert_with(time::now)
    }

    /// The columns that the program known by `key` has been seen to write. It may first be told of new ones.
    pub(crate) fn written(&self, key: &str, seen: Option<Vec<(String, String)>>) -> Vec<(String, String)> {
        let mut memory = self.memory();
        if let Some(seen) = seen {
            memory.lessons.entry(key.into()).or_default().written = seen;
        }
        memory.lessons.get(key).map(|lesson| lesson.written.clone()).unwrap_or_default()
    }

    /// All that another process needs to plan the same sources with the same columns and files.
    pub fn export(&self) -> String {
        let memory = self.memory();
        let exported = Exported { version: VERSION, lessons: memory.lessons.clone(), began: memory.began };
        // Nothing in it can fail to be written, and empty text would be refused by `import`.
        serde_json::to_string(&exported).unwrap_or_default()
    }

    /// What [`Learned::export`] gave, for another process of the same run.
    pub fn import(exported: &str) -> Result<Self> {
        match serde_json::from_str(exported) {
            Ok(Exported { version: VERSION, lessons, began }) => {
                Ok(Self(Arc::new(Mutex::new(Memory { lessons, pipes: HashMap::new(), began }))))
            }
            _ => Err(Error::pipeline("the columns that the job was planned with can't be read by this release")
                .with_help("use the release that started it, or start again with `--fresh`")),
        }
    }

    /// Takes on what an earlier run exported, if anything. Its sources keep their columns, but list their files again.
    pub fn recall(&self, exported: &str) -> Result<()> {
        let earlier = if exported.is_empty() { Self::default() } else { Self::import(exported)? };
        let lessons = std::mem::take(&mut earlier.memory().lessons);
        self.memory().began = earlier.memory().began;
        self.memory()
            .lessons
            .extend(lessons.into_iter().map(|(key, lesson)| (key, Lesson { is_stale: true, ..lesson })));
        Ok(())
    }

    pub(super) fn memory(&self) -> MutexGuard<'_, Memory> {
        self.0.lock()
    }
}

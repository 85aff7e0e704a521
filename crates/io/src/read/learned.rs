//! What one planning of a job leaves for the next.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use penstock_plan::{Demand, Error, ErrorKind};

use super::pipe::Pipe;
use super::survey::Survey;
use super::tally::Tally;

/// Remembers what the sources of a job have found out about their input.
///
/// After an error of the kind [`ErrorKind::SchemaWidened`], plan the job again with the
/// same `Learned`. Each such error teaches it something new, so the repeats come to an end.
#[derive(Clone, Default)]
pub struct Learned(Arc<Mutex<Memory>>);

#[derive(Default)]
pub(super) struct Memory {
    /// By the options of the source.
    pub lessons: HashMap<String, Lesson>,
    /// By path. A pipe waits here, with what was sampled of it, until a running job takes it.
    pub pipes: HashMap<String, Option<Pipe>>,
}

#[derive(Clone, Default)]
pub(super) struct Lesson {
    pub survey: Option<Arc<Survey>>,
    /// What has been asked of its columns.
    pub demand: Demand,
    /// Planning failed for want of a column, so the next sample is longer.
    pub looks_further: bool,
    /// Columns of numbers and words that the pipeline can't use as numbers.
    pub not_numeric: Vec<String>,
    /// Columns that the pipeline asks of input that is empty, and so can't show them.
    pub presumed: Vec<String>,
}

impl Lesson {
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
                let is_suspect =
                    |(name, tally): &(&str, &Tally)| tally.is_doubtful() && mentions(error.message(), name);
                match survey.columns.iter().filter(is_suspect).collect::<Vec<_>>()[..] {
                    [(name, _)] => add(&mut self.not_numeric, name),
                    _ => false,
                }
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

    pub(super) fn memory(&self) -> MutexGuard<'_, Memory> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

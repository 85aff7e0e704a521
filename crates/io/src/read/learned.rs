//! What one planning of a job leaves for the next.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use penstock_plan::Demand;

use super::pipe::Pipe;
use super::survey::Survey;

/// Remembers what the sources of a job have found out about their input.
///
/// After an error of the kind [`SchemaWidened`](penstock_plan::ErrorKind::SchemaWidened), plan the job again with the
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
    /// Planning failed, so the next looks further, and takes no column with a word in it for numbers.
    pub is_wary: bool,
}

impl Learned {
    /// Call this when planning has failed, since a column may be missing or numeric only for want of a better look.
    /// It says whether planning again could end differently, and says so only once.
    pub fn reconsider(&self) -> bool {
        let mut may_differ = false;
        for lesson in self.memory().lessons.values_mut().filter(|lesson| !lesson.is_wary) {
            lesson.is_wary = true;
            may_differ |= lesson.survey.as_ref().is_some_and(|survey| !survey.is_certain());
            lesson.survey.take_if(|survey| !survey.is_complete);
        }
        may_differ
    }

    pub(super) fn memory(&self) -> MutexGuard<'_, Memory> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

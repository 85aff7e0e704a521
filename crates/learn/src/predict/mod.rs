//! `Predict`: gives each row what an ONNX model makes of it.

mod bridge;
mod feed;
mod foreign;
mod heads;
mod linear;
mod scorer;
mod trees;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_operators::rowwise::Computed;
use penstock_plan::log::say;
use penstock_plan::{Demand, Error, Flow, Result, Shape};

use crate::file::ModelFile;
use scorer::Scorer;

/// The field of the prediction, unless the pipeline names another.
pub const DEFAULT_INTO: &str = "prediction";

/// A file on this machine is looked at for every batch, and one in a bucket this often.
const BUCKET_INTERVAL: Duration = Duration::from_secs(2);

/// The field of the probabilities that go with a prediction, unless the pipeline names another.
pub fn probability_name(prediction: &str) -> String {
    format!("{prediction}_probability")
}

/// What to predict, and from what.
pub struct PredictOptions {
    /// The model's path or URL.
    pub path: String,
    /// The field of the prediction.
    pub into: String,
    /// The field of the probabilities.
    pub probability: Option<String>,
    /// The columns that the model is given, unless it names them itself.
    pub features: Option<Vec<String>>,
    /// The model's output that is the prediction, if that is not its first.
    pub output: Option<String>,
    /// Whether a stream takes up a model that replaces this one.
    pub reload: bool,
}

/// The step that appends the predictions to the rows of `input`.
pub fn plan(input: &Shape, options: PredictOptions) -> Result<Computed> {
    let (file, reloads) = (ModelFile::at(&options.path)?, options.reload && input.flow == Flow::Unbounded);
    if reloads && input.retracts {
        let error = Error::pipeline("a new model could give a retraction another prediction than it gave the row");
        return Err(error.with_help("set `reload: false`, or put `ToChangelog` first"));
    }
    // Before it is read, so that a change in between is noticed.
    let version = file.version().unwrap_or_default();
    let scorer = Arc::new(Scorer::load(&file, input, &options)?);
    // The next model may name other features.
    let mut reads = if reloads && options.features.is_none() { Demand::visible(input) } else { Demand::default() };
    scorer.add_to(&mut reads);
    let (description, added) = (format!("append {} by {}", options.into, options.path), scorer.fields.clone());
    let current = Mutex::new(Current { scorer, version, looked: Instant::now() });
    let watcher = Watcher { file: file.clone(), input: input.clone(), options, reloads, current };
    let step = Computed::new(input, description, (reads, &input.fields), added, move |batch, screen| {
        watcher.scorer().score(batch, screen)
    });
    Ok(file.local().into_iter().fold(step, Computed::reading))
}

struct Current {
    scorer: Arc<Scorer>,
    /// Of the file that was last tried, whether or not it could be used.
    version: String,
    looked: Instant,
}

/// Keeps the model that a host's workers share up to date.
struct Watcher {
    file: ModelFile,
    input: Shape,
    options: PredictOptions,
    reloads: bool,
    current: Mutex<Current>,
}

impl Watcher {
    fn scorer(&self) -> Arc<Scorer> {
        let mut current = self.current.lock();
        if self.reloads && (self.file.local().is_some() || current.looked.elapsed() > BUCKET_INTERVAL) {
            self.refresh(&mut current);
            current.looked = Instant::now();
        }
        current.scorer.clone()
    }

    fn refresh(&self, current: &mut Current) {
        let version = self.file.version();
        let seen = version.clone().unwrap_or_default();
        if seen == std::mem::replace(&mut current.version, seen.clone()) {
            return;
        }
        let loaded = version.and_then(|_| Scorer::load(&self.file, &self.input, &self.options));
        let note = match loaded.and_then(|scorer| scorer.check_can_replace(&current.scorer).map(|()| scorer)) {
            Ok(scorer) => {
                current.scorer = Arc::new(scorer);
                format!("Took up the new model at {}.", self.file.path)
            }
            Err(error) => {
                format!("warning: keeping the model in use, since its replacement can't be: {}", error.message())
            }
        };
        say(note);
    }
}

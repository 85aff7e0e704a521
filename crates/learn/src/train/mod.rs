//! `Train`: fits a model to all the rows of a batch.
//!
//! Rows stay on the worker that read them. A first round tells every worker the [survey](survey) of all of them, which
//! settles a linear model. The others go on with a round for each pass over the rows.

mod examples;
mod kmeans;
mod linear;
mod logistic;
mod moments;
mod solution;
mod survey;
mod trainer;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use penstock_operators::SendTo;
use penstock_operators::rounds::result_shape;
use penstock_operators::rowwise::{Computed, Number};
use penstock_plan::{Budget, Demand, Error, Operator, Port, Result, Role, Shape, Transform, Use, Worker, types};

use crate::class::Labels;
use crate::file::ONNX;
use trainer::Trainer;

/// The work on a row grows with the square of this.
const MOST_FEATURES: usize = 1000;

/// The output of [`Train`] that is for a [`ModelSink`](crate::ModelSink).
pub const MODEL_PORT: usize = 1;

/// A kind of model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Least squares.
    Linear,
    /// Logistic regression, of two classes or more.
    Logistic,
    /// So many clusters.
    KMeans(usize),
}

/// What to train.
pub struct TrainOptions {
    /// The kind of model.
    pub kind: Kind,
    /// The columns that it learns from.
    pub features: Vec<String>,
    /// The column that it learns to predict. Clusters have none.
    pub label: Option<String>,
    /// The strength of the penalty on squared weights, if the pipeline states one.
    pub l2: Option<f64>,
    /// How little an iteration has to change for it to be the last.
    pub tolerance: Option<f64>,
    /// It fails if it has not converged by then.
    pub max_iterations: Option<usize>,
}

impl TrainOptions {
    /// Fails once so many iterations are done.
    fn check_iterations(&self, done: usize, default: usize, help: &str) -> Result<()> {
        if done < self.max_iterations.unwrap_or(default) {
            return Ok(());
        }
        Err(Error::data(format!("the model did not converge in {done} iterations")).with_help(help))
    }
}

/// The step that checks the rows of `input`, and the step that follows it.
pub fn plan(input: &Shape, mut options: TrainOptions) -> Result<(Computed, Train)> {
    let numbers = options.features.iter().map(|name| Number::new(input, name, "feature"));
    let mut numbers = numbers.collect::<Result<Vec<_>>>()?;
    options.features = numbers.iter().map(|number| number.field.name().clone()).collect();
    options.label = options.label.map(|label| input.field(&label).map(|field| field.name().clone())).transpose()?;
    check_columns(&options)?;
    let mut labels = None;
    match (&options.label, options.kind) {
        (Some(label), Kind::Logistic) => labels = Some(Labels::new(input, label, "label")?),
        (Some(label), _) => numbers.push(Number::new(input, label, "label")?),
        (None, _) => {}
    }
    let mut reads = Demand::default();
    numbers.iter().for_each(|number| number.add_to(&mut reads));
    labels.iter().for_each(|labels| reads.add(labels.field.name(), Use::Carried));
    let fields = numbers.iter().map(|number| types::field(number.field.name(), DataType::Float64));
    let fields = fields.chain(labels.iter().map(|labels| types::field(labels.field.name(), labels.data_type())));
    let fields = fields.map(Arc::new).collect();
    let check = Computed::new(input, "check the examples".into(), (reads, &[]), fields, move |batch, screen| {
        let floats = numbers.iter().map(|number| Ok(Arc::new(number.finite(batch, screen)?) as ArrayRef));
        let mut columns = floats.collect::<Result<Vec<_>>>()?;
        columns.extend(labels.as_ref().map(|labels| labels.read(batch, screen)).transpose()?);
        Ok(columns)
    });
    let report = result_shape(input, solution::fields(&options))?;
    let train = Train { options: Arc::new(options), input: check.shape().clone(), report, budget: None };
    Ok((check, train))
}

fn check_columns(TrainOptions { kind, features, label, .. }: &TrainOptions) -> Result<()> {
    let refuse = |message: String, help: &str, word: &str| Err(Error::pipeline(message).with_help(help).about(word));
    if features.is_empty() || features.len() > MOST_FEATURES {
        let message = format!("it has {} features, and takes from 1 to {MOST_FEATURES}", features.len());
        return refuse(message, "list the columns to learn from", "features");
    }
    if let Some((_, twice)) = features.iter().enumerate().find(|(place, name)| features[..*place].contains(name)) {
        return refuse(
            format!("the feature `{twice}` is listed twice, so it is collinear with itself"),
            "drop one",
            twice,
        );
    }
    match (label, kind) {
        (Some(_), Kind::KMeans(_)) => {
            refuse("`kmeans` learns from the features alone".into(), "leave out `label`", "label")
        }
        (None, Kind::Linear | Kind::Logistic) => {
            refuse("this model needs a `label`".into(), "name the column that it is to predict", "model")
        }
        (Some(label), _) if features.contains(label) => {
            refuse(format!("the label `{label}` is also a feature"), "take it out of `features`", label)
        }
        _ => Ok(()),
    }
}

/// Gives rows that describe the model, and on [`MODEL_PORT`] the model itself.
pub struct Train {
    options: Arc<TrainOptions>,
    input: Shape,
    report: Shape,
    budget: Option<Budget>,
}

impl Transform for Train {
    fn describe(&self) -> String {
        let (features, label) = (self.options.features.join(", "), self.options.label.as_deref().unwrap_or_default());
        match self.options.kind {
            Kind::Linear => format!("fit a linear model of {label} to {features}"),
            Kind::Logistic => format!("fit a logistic model of {label} to {features}, in rounds"),
            Kind::KMeans(clusters) => format!("find {clusters} clusters in {features}, in rounds"),
        }
    }

    fn ports(&self) -> Vec<Port> {
        let model = self.report.with_fields(vec![types::field(ONNX, types::BYTES)]);
        vec![Port::main(self.report.clone()), Port { tag: ONNX.into(), role: Role::Main, shape: model }]
    }

    fn prune(&mut self, _outputs: &[Demand]) -> Result<Vec<Demand>> {
        Ok(vec![Demand::visible(&self.input)])
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Trainer::new(self.options.clone(), worker, self.budget.as_ref())))
    }

    fn state_signature(&self) -> Option<String> {
        let TrainOptions { kind, features, label, l2, .. } = &*self.options;
        let kind = match kind {
            Kind::Linear => "linear".into(),
            Kind::Logistic => "logistic".into(),
            Kind::KMeans(clusters) => format!("{clusters} means"),
        };
        Some(serde_json::json!([kind, features, label, l2]).to_string())
    }

    fn set_budget(&mut self, budget: Budget) {
        self.budget = Some(budget);
    }

    fn exchanges(&self) -> bool {
        true
    }

    fn iterates(&self) -> bool {
        true
    }

    fn open_sender(&self, worker: Worker, _input: usize) -> Result<Box<dyn Operator>> {
        Ok(Box::new(SendTo::own(worker)))
    }
}

//! Beam's `AnomalyDetection`: each row is scored against the rows before it, and then learnt.

mod config;
mod detector;

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringViewArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Fields};
use penstock_operators::keys::KeyId;
use penstock_plan::{Collection, Demand, Error, Result, Shape, Use, hidden, types};

use crate::Steps;
use crate::arrange::{as_they_come, check_final};
use crate::columns::{Items, check_numeric, floats};
use crate::groups::{Groups, Scan, scanning};
use crate::require::{Allowed, Rule, require};
use crate::steps::{Made, fields};
pub use config::Spec;
use detector::Detector;

const EXAMPLE: &str = "example";
const PREDICTIONS: &str = "predictions";

/// The config of `AnomalyDetection`.
pub struct AnomalyDetection {
    /// The detector.
    pub detector: Spec,
    /// The columns whose values each have a detector of their own.
    pub group_by: Vec<String>,
    /// The tag of its error output.
    pub errors: Option<String>,
}

impl AnomalyDetection {
    /// Adds its steps, and gives each row as `{example, predictions}`.
    pub fn plan(self, steps: &mut Steps, rows: Collection) -> Result<Collection> {
        let input = steps.shape(rows);
        check_final(&input, "a detector")?;
        let (keys, config) = (fields(&input, &self.group_by)?, config::read(self.detector)?);
        let features = match &config.features {
            Some(names) => fields(&input, names)?,
            None => input.fields.iter().filter(|field| !keys.contains(field)).cloned().collect(),
        };
        let [feature] = &features[..] else {
            let message = format!("{} scores one column, and is given {}", config.kind, features.len());
            return Err(Error::pipeline(message).with_help("name it, as in `features: [latency]`").about("detector"));
        };
        check_numeric(feature, &config.kind, false)?;
        let rows = require(steps, rows, vec![Rule::new(feature, Allowed::FiniteOrNan)?], self.errors)?;
        let rows = as_they_come(steps, rows, &keys)?;

        let example = types::field(EXAMPLE, DataType::Struct(input.fields.clone()));
        let predictions = types::field(PREDICTIONS, types::list(DataType::Struct(prediction_fields())));
        let output = Shape { sorted: false, time_column: None, ..input.with_fields(vec![example, predictions]) };
        let description = format!("score {} by {}", feature.name(), config.description);
        let scan = Scoring {
            fields: input.fields.clone(),
            feature: feature.clone(),
            model_id: config.model_id,
            labels: config.labels,
            blank: config.detector,
        };
        let step =
            scanning(description, (&input, output), &keys, scan).writing(vec![EXAMPLE.into(), PREDICTIONS.into()]);
        steps.then("score", rows, step.reading_all(&Demand::visible(&input)).reading(feature.name(), Use::Computed))
    }
}

fn prediction_fields() -> Fields {
    let fields = [
        ("model_id", types::TEXT),
        ("score", DataType::Float64),
        ("label", DataType::Int64),
        ("threshold", DataType::Float64),
        ("info", types::TEXT),
        // Only an ensemble has any.
        ("source_predictions", types::ANY),
    ];
    fields.into_iter().map(|(name, data_type)| types::field(name, data_type)).collect()
}

/// How a score is judged.
#[derive(Clone, Copy)]
struct Labels {
    /// What a score has to reach, unless that is a quantile of the scores.
    cutoff: Option<f64>,
    normal: i64,
    outlier: i64,
    missing: i64,
}

#[derive(Clone)]
struct Scoring {
    fields: Fields,
    feature: FieldRef,
    model_id: String,
    labels: Labels,
    blank: Detector,
}

impl Scan for Scoring {
    type State = Detector;

    fn blank(&self) -> Detector {
        self.blank.clone()
    }

    fn state_bytes(&self) -> usize {
        2 * config::DEFAULT_WINDOW * size_of::<f64>()
    }

    fn scan(&self, batch: &RecordBatch, ids: &[KeyId], groups: &mut Groups<Detector>) -> Result<Made> {
        let (count, values) = (ids.len(), floats(hidden::column(batch, self.feature.name())?)?);
        let (mut scores, mut labels, mut thresholds) = (Vec::new(), Vec::new(), Vec::new());
        for (&value, &id) in values.values().iter().zip(ids) {
            let (score, quantile) = groups[id].score_and_learn(value);
            let threshold = self.labels.cutoff.or(quantile);
            labels.push(match score {
                None => (!value.is_nan()).then_some(self.labels.missing),
                Some(_) if score < threshold => Some(self.labels.normal),
                Some(_) => Some(self.labels.outlier),
            });
            scores.push(score);
            thresholds.push(threshold);
        }
        let repeated = |text: &str| Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(text, count)));
        let prediction: Vec<ArrayRef> = vec![
            repeated(&self.model_id),
            Arc::new(Float64Array::from(scores)),
            Arc::new(Int64Array::from(labels)),
            Arc::new(Float64Array::from(thresholds)),
            repeated(""),
            new_null_array(&types::ANY, count),
        ];
        let prediction = Arc::new(StructArray::try_new(prediction_fields(), prediction, None)?);

        let example = StructArray::try_new(self.fields.clone(), hidden::columns(batch, &self.fields)?, None)?;
        let predictions = Items::lists(prediction, vec![1; count]).into_column()?;
        Ok(vec![(EXAMPLE.into(), Arc::new(example)), (PREDICTIONS.into(), predictions)])
    }
}

//! Works out what an operation learns: each batch gives some values, a grouping counts them, and one worker reads the
//! counts in order. So the result is exact, and the same on any number of workers.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use penstock_expr::Expr;
use penstock_operators::grouping::{Combiner, Grouping};
use penstock_operators::relational::sorter::Sorter;
use penstock_operators::{SendTo, tagged};
use penstock_plan::{
    Budget, Collection, Demand, Error, Operator, Output, Port, Progress, Result, Shape, Transform, Worker, hidden,
    stored, types,
};

use super::gaussian;
use super::moments::Moments;
use super::recipe::{Learnt, Operation, Recipe};
use super::text::{for_each_document, tokens};
use crate::Steps;
use crate::columns::{Items, floats};
use crate::steps::Local;

const VALUE: &str = "value";
const COUNT: &str = "count";
/// The one column of the row that says what was learnt.
pub const LESSON: &str = "learnt";
const FINISHED: &str = "finished";

/// Adds the steps that learn for the operation numbered `index`. They give one row.
pub fn plan(steps: &mut Steps, rows: Collection, index: usize, operation: &Operation) -> Result<Collection> {
    let (name, value) = (format!("learn {}", index + 1), types::field(VALUE, value_type(&operation.recipe)));
    let (shape, own) = (Shape::default().with_fields(vec![value.clone()]), operation.clone());
    let signature = stored::write(operation)?;
    let observe =
        Local::mapping(format!("the values for {operation}"), (&steps.shape(rows), shape.clone()), move |batch, _| {
            let values = observe(&own.recipe, hidden::column(batch, &own.column)?)?;
            hidden::batch(arrow::array::Array::len(&values), [(VALUE, values)])
        });
    let observe = observe.writing(vec![VALUE.into()]).reading(&operation.column, operation.recipe.usage());
    let values = steps.then(&format!("{name}/values"), rows, observe)?;
    let count = vec![(COUNT.into(), Combiner::named("count", Expr::column(&value))?)];
    let counts = steps.then(&format!("{name}/count"), values, Grouping::combine(&shape, &[VALUE.into()], count)?)?;
    let learn = Learn { index, operation: operation.clone(), signature, input: steps.shape(counts), budget: None };
    steps.then(&name, counts, learn)
}

fn value_type(recipe: &Recipe) -> DataType {
    match recipe {
        Recipe::Bucketize { .. } | Recipe::ScaleToGaussian { .. } => DataType::Float64,
        Recipe::TfIdf { .. } => DataType::Int64,
        _ => types::TEXT,
    }
}

/// The values to count for one batch.
fn observe(recipe: &Recipe, column: &ArrayRef) -> Result<ArrayRef> {
    Ok(match recipe {
        Recipe::Bucketize { .. } | Recipe::ScaleToGaussian { .. } => Arc::new(floats(&Items::of(column).values)?),
        Recipe::ComputeAndApplyVocabulary { .. } | Recipe::BagOfWords { .. } => {
            tokens(column, recipe.delimiters())?.values
        }
        // Each of a row's ids once, and a null for the row itself.
        Recipe::TfIdf { vocab_size, .. } => {
            let mut ids = Int64Array::builder(0);
            for_each_document(column, vocab_size.map(|size| size.get() as i64), |document| {
                ids.extend(document.chunk_by(i64::eq).map(|run| Some(run[0])).chain([None]));
            })?;
            Arc::new(ids.finish())
        }
        // Scaling needs only a summary of the batch.
        _ => {
            let (items, sums) = (Items::of(column), matches!(recipe, Recipe::ScaleToZScore { .. }));
            let (numbers, mut places) = (floats(&items.values)?, Vec::<Moments>::new());
            let stride = usize::from(recipe.is_elementwise());
            for (place, at) in items.rows().flat_map(Iterator::enumerate) {
                if places.len() <= place * stride {
                    places.push(Moments::default());
                }
                places[place * stride].push(numbers.value(at), sums);
            }
            let summary = (!places.is_empty()).then(|| stored::write(&places)).transpose()?;
            Arc::new(StringViewArray::from_iter_values(summary))
        }
    })
}

#[derive(Clone)]
struct Learn {
    index: usize,
    operation: Operation,
    signature: String,
    input: Shape,
    budget: Option<Budget>,
}

impl Transform for Learn {
    fn describe(&self) -> String {
        format!("learn {}", self.operation)
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(Shape::default().with_fields(vec![types::field(LESSON, types::TEXT)]))]
    }

    fn prune(&mut self, _: &[Demand]) -> Result<Vec<Demand>> {
        Ok(vec![Demand::visible(&self.input)])
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        let counts = Sorter::of_columns(&[value_type(&self.operation.recipe)], self.budget.as_ref())?;
        Ok(Box::new(Learner { step: self.clone(), counts, total: 0, is_finished: worker.index > 0 }))
    }

    fn state_signature(&self) -> Option<String> {
        Some(self.signature.clone())
    }

    fn set_budget(&mut self, budget: Budget) {
        self.budget = Some(budget);
    }

    fn exchanges(&self) -> bool {
        true
    }

    fn open_sender(&self, _: Worker, _: usize) -> Result<Box<dyn Operator>> {
        Ok(Box::new(SendTo::first().only(Demand::visible(&self.input))))
    }
}

/// All but the first worker's have nothing to do.
struct Learner {
    step: Learn,
    counts: Sorter,
    total: u64,
    is_finished: bool,
}

fn counts(batch: &RecordBatch) -> impl Iterator<Item = u64> {
    batch.column(1).as_primitive::<Int64Type>().values().iter().map(|count| *count as u64)
}

impl Learner {
    fn numbers(&mut self, mut each: impl FnMut(f64, u64)) -> Result<()> {
        self.counts.drain(&mut |batch| {
            let values = batch.column(0).as_primitive::<Float64Type>().values();
            values.iter().zip(counts(&batch)).for_each(|(value, count)| each(*value, count));
            Ok(())
        })
    }

    fn texts(&mut self, mut each: impl FnMut(&str, u64) -> Result<()>) -> Result<()> {
        self.counts.drain(&mut |batch| {
            let values = batch.column(0).as_string_view().iter().map(Option::unwrap_or_default);
            values.zip(counts(&batch)).try_for_each(|(value, count)| each(value, count))
        })
    }

    fn moments(&mut self, figures: fn(&Moments) -> (f64, f64)) -> Result<Vec<(f64, f64)>> {
        let mut all: Vec<Moments> = Vec::new();
        self.texts(|summary, count| {
            let places: Vec<Moments> = stored::read(summary)?;
            all.resize_with(all.len().max(places.len()), Moments::default);
            (0..count).for_each(|_| all.iter_mut().zip(&places).for_each(|(all, more)| all.merge(more)));
            Ok(())
        })?;
        Ok(all.iter().map(figures).collect())
    }

    /// The values that have one, two and so on of `buckets` equal shares of all values before them.
    fn boundaries(&mut self, buckets: usize) -> Result<Vec<f64>> {
        let (total, mut seen, mut boundaries) = (u128::from(self.total), 0, Vec::new());
        self.numbers(|value, count| {
            seen += u128::from(count);
            while boundaries.len() + 1 < buckets && (boundaries.len() as u128 + 1) * total / (buckets as u128) < seen {
                boundaries.push(value);
            }
        })?;
        Ok(boundaries)
    }

    /// The commonest `most` tokens of those that come at least `least` times. Ties go in reverse order of their bytes.
    fn tokens(&mut self, most: usize, least: u64) -> Result<Vec<(String, u64)>> {
        let cut = |tokens: &mut Vec<(String, u64)>| {
            tokens.sort_unstable_by(|one, other| (other.1, &other.0).cmp(&(one.1, &one.0)));
            tokens.truncate(most);
        };
        let mut tokens = Vec::new();
        self.texts(|token, count| {
            // A vocabulary's file has a token on each line.
            if count >= least && !token.is_empty() && !token.contains(['\n', '\r']) {
                tokens.push((token.into(), count));
            }
            if tokens.len() / 2 > most {
                cut(&mut tokens);
            }
            Ok(())
        })?;
        cut(&mut tokens);
        Ok(tokens)
    }

    fn documents(&mut self) -> Result<Learnt> {
        let (mut count, mut with_id) = (0, Vec::new());
        self.counts.drain(&mut |batch| {
            for (id, rows) in batch.column(0).as_primitive::<Int64Type>().iter().zip(counts(&batch)) {
                match id {
                    Some(id) => with_id.push((id, rows)),
                    None => count = rows,
                }
            }
            Ok(())
        })?;
        Ok(Learnt::Documents { count, with_id })
    }

    fn learn(&mut self) -> Result<Learnt> {
        if self.total == 0 {
            return Err(Error::data(format!("{} has no values to learn from", self.step.operation))
                .with_help("check the input, and the steps before this one"));
        }
        Ok(match self.step.operation.recipe {
            Recipe::ScaleToZScore { .. } => Learnt::Spreads(self.moments(Moments::spread)?),
            Recipe::ScaleToGaussian { .. } => {
                let mut fit = gaussian::Fit::new(self.total);
                self.numbers(|value, count| (0..count).for_each(|_| fit.push(value)))?;
                Learnt::Tails(fit.finish())
            }
            Recipe::Bucketize { num_buckets, .. } => Learnt::Boundaries(self.boundaries(num_buckets.get())?),
            Recipe::ComputeAndApplyVocabulary { top_k, frequency_threshold, .. } => {
                Learnt::Tokens(self.tokens(top_k.map_or(usize::MAX, Into::into), frequency_threshold.unwrap_or(0))?)
            }
            Recipe::BagOfWords { .. } => Learnt::Tokens(self.tokens(usize::MAX, 0)?),
            Recipe::TfIdf { .. } => self.documents()?,
            _ => Learnt::Ranges(self.moments(Moments::range)?),
        })
    }
}

impl Operator for Learner {
    fn push(&mut self, _: usize, batch: RecordBatch, _: &mut dyn Output) -> Result<()> {
        let column = |name| hidden::column(&batch, name).map(|column| (name, column.clone()));
        let batch = hidden::batch(batch.num_rows(), [column(VALUE)?, column(COUNT)?])?;
        self.total += counts(&batch).sum::<u64>();
        self.counts.push(&batch)
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        if progress.has_ended() && !std::mem::replace(&mut self.is_finished, true) {
            let lesson = stored::write(&(self.step.index, self.learn()?))?;
            output.emit(0, hidden::batch(1, [(LESSON, Arc::new(StringViewArray::from(vec![lesson])) as ArrayRef)])?)?;
        }
        Ok(progress)
    }

    fn state_bytes(&self) -> usize {
        self.counts.bytes()
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        if self.is_finished && self.total > 0 {
            output.emit(0, tagged::single(FINISHED, self.total)?)?;
        }
        self.counts.save(&mut |batch| output.emit(0, batch))
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.is_finished {
            return Ok(());
        }
        if tagged::kind(batch) == FINISHED {
            return tagged::from_single(batch).map(|total| (self.is_finished, self.total) = (true, total));
        }
        self.push(0, batch.clone(), &mut Vec::new())
    }
}

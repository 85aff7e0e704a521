//! What both halves of a grouping know, and the three kinds of batch that pass between them.

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::nullif;
use arrow::datatypes::FieldRef;
use penstock_model::time::BEGINNING;
use penstock_model::{Accumulation, Micros, Sliding, WindowFn, Windowing};
use penstock_plan::{Demand, Hidden, Result, Use, hidden};

use crate::aggregate::Measure;
use crate::tagged;

/// Input rows as they came, which may be late: only the receiver knows the watermark of all workers.
pub const WHOLE: &str = "whole";
/// The keys, the hidden columns that place a row, and each measure's arguments.
pub const NARROW: &str = "narrow";
/// The keys, a window or slice, and each measure's saved state.
pub const PARTIAL: &str = "partial";

pub struct Recipe {
    pub keys: Vec<FieldRef>,
    pub windowing: Windowing,
    /// The rows carry their windows.
    pub in_windows: bool,
    /// A key's windows become one where they overlap.
    pub merges: bool,
    /// It matters whether a row is behind the watermark.
    pub judges_time: bool,
    pub takes_retractions: bool,
    pub is_ordered: bool,
    /// Each cell has to be judged by the trigger machine.
    pub needs_trigger: bool,
    /// The one result is a list of rows, which are the output.
    pub gives_rows: bool,
    /// The names of the results, which are the first measures.
    pub names: Vec<String>,
    pub measures: Vec<Measure>,
    /// The measure that gives a pane's event time.
    pub stamp: Option<usize>,
    /// The measure that counts rows less retractions.
    pub net_rows: Option<usize>,
    /// From here on, measures tell the trigger of one step: how many rows came, and whether each predicate matched.
    pub step_measures: usize,
    pub wanted: Demand,
    pub late: Demand,
}

impl Recipe {
    /// The function that gives rows their windows, unless they have them already.
    pub fn assigner(&self) -> Option<WindowFn> {
        Some(self.windowing.windows).filter(|windows| !self.in_windows || *windows == WindowFn::Global)
    }

    pub fn sliced(&self) -> Option<Sliding> {
        self.assigner()?.sliced()
    }

    /// How panes relate, if there can be several.
    pub fn accumulation(&self) -> Option<Accumulation> {
        self.windowing.accumulation.filter(|_| self.windowing.can_fire_twice())
    }

    /// Whether a later step could find our rows late, so that the watermark has to wait for them.
    pub fn holds_watermark(&self) -> bool {
        self.wanted.reaches_state
            && [Hidden::Time, Hidden::WindowEnd].iter().any(|hidden| self.wanted.has(hidden.name()))
    }

    /// The hidden columns of a narrow batch.
    fn hidden_columns(&self) -> impl Iterator<Item = Hidden> + use<> {
        let placing: &[Hidden] = match self.assigner() {
            None => &[Hidden::WindowStart, Hidden::WindowEnd],
            Some(WindowFn::Global) => &[],
            Some(WindowFn::Count { .. }) if self.is_ordered => &[Hidden::Time, Hidden::Order],
            Some(_) => &[Hidden::Time],
        };
        placing.iter().copied().chain(self.takes_retractions.then_some(Hidden::Retraction))
    }

    /// What has to be read of the input, but for the late output.
    pub fn demand(&self) -> Demand {
        let mut demand = Demand::default();
        self.keys.iter().for_each(|key| demand.add(key.name(), Use::Carried));
        self.hidden_columns()
            .chain(self.judges_time.then_some(Hidden::Time))
            .for_each(|hidden| demand.add(hidden.name(), Use::Carried));
        self.measures.iter().for_each(|measure| measure.add_to(&mut demand));
        demand
    }

    /// The keys of a batch of input rows.
    pub fn key_columns(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.keys.iter().map(|key| hidden::column(rows, key.name()).cloned()).collect()
    }

    /// Cuts input rows down to a narrow batch. As in Beam, a row behind `watermark` has no say in its pane's event
    /// time, which would otherwise make the pane late.
    pub fn narrow(&self, rows: &RecordBatch, watermark: Micros) -> Result<RecordBatch> {
        let stamps = || {
            if watermark == BEGINNING || self.takes_retractions {
                return Hidden::Time.of(rows).cloned();
            }
            let behind = Hidden::Time.instants(rows)?.iter().map(|&time| time < watermark).collect();
            Ok(nullif(Hidden::Time.of(rows)?, &BooleanArray::new(behind, None))?)
        };
        let mut columns: Vec<(&str, ArrayRef)> =
            self.key_columns(rows)?.into_iter().map(|column| ("", column)).collect();
        for hidden in self.hidden_columns() {
            columns.push((hidden.name(), hidden.of(rows)?.clone()));
        }
        for measure in &self.measures {
            columns.extend(measure.columns(rows, stamps)?.into_iter().map(|column| ("", column)));
        }
        tagged::tag(hidden::batch(rows.num_rows(), columns)?, NARROW)
    }

    /// The columns of a narrow or partial batch that are neither keys nor hidden.
    pub fn measure_columns<'a>(&self, batch: &'a RecordBatch) -> impl Iterator<Item = &'a ArrayRef> + use<'a> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).skip(self.keys.len());
        columns.filter(|(field, _)| field.name().is_empty()).map(|(_, column)| column)
    }
}

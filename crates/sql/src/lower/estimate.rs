//! Guesses at the sizes of relations, which order joins and pick their build sides.

use std::collections::HashSet;

use datafusion_expr::{Expr as Logical, Operator};
use penstock_plan::{Action, Collection, Flow, Plan, Source};

/// What a row is taken to weigh, to turn bytes into a number of keys.
const ROW_BYTES: f64 = 100.0;
/// The guess for a pipe or a stream.
const UNKNOWN_BYTES: f64 = 1e12;

/// A relation's size in bytes.
#[derive(Clone, Copy)]
pub struct Size {
    pub bytes: f64,
    /// The same before any filter. A key is taken to have as many values as the smallest table that has it has rows.
    pub unfiltered: f64,
}

impl Size {
    pub const ROW: Self = Self { bytes: ROW_BYTES, unfiltered: ROW_BYTES };

    /// All that is read to make a collection.
    pub fn of(plan: &Plan, collection: Collection) -> Self {
        let (mut bytes, mut waiting, mut seen) = (0.0, vec![collection.step], HashSet::new());
        while let Some(step) = waiting.pop() {
            let step = &plan.steps()[step];
            if let Action::Source(source) = &step.action {
                bytes += source_bytes(&**source, step.ports.first().map_or(Flow::Batch, |port| port.shape.flow));
            }
            waiting.extend(step.inputs.iter().map(|input| input.step).filter(|step| seen.insert(*step)));
        }
        Self { bytes: bytes.max(ROW_BYTES), unfiltered: bytes.max(ROW_BYTES) }
    }

    /// What is left of it by a step that keeps this share.
    pub fn times(self, share: f64) -> Self {
        Self { bytes: (self.bytes * share).max(ROW_BYTES), ..self }
    }

    /// The share of its rows that filters have left.
    pub fn share(self) -> f64 {
        (self.bytes / self.unfiltered).min(1.0)
    }

    pub fn plus(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, unfiltered: self.unfiltered + other.unfiltered }
    }

    /// The size of a join, on a key with as many values as a table of `key_bytes` has rows, or on none.
    pub fn joined(self, other: Self, key_bytes: Option<f64>) -> Self {
        let bytes = (self.bytes * other.bytes / key_bytes.unwrap_or(ROW_BYTES)).clamp(ROW_BYTES, u64::MAX as f64);
        Self { bytes, unfiltered: self.unfiltered.max(other.unfiltered).max(bytes) }
    }

    pub fn known(self) -> Option<u64> {
        (self.unfiltered < UNKNOWN_BYTES).then_some(self.bytes as u64)
    }
}

fn source_bytes(source: &dyn Source, flow: Flow) -> f64 {
    match source.extent() {
        Some((_, total)) if flow != Flow::Unbounded => total as f64,
        // Such rows are spelled out in the pipeline.
        None if flow != Flow::Unbounded && source.can_reread() => ROW_BYTES,
        _ => UNKNOWN_BYTES,
    }
}

/// The share of rows that a bound condition is taken to keep.
pub fn selectivity(condition: &Logical) -> f64 {
    match condition {
        Logical::BinaryExpr(test) if test.op == Operator::Eq => 0.1,
        Logical::BinaryExpr(test) if test.op == Operator::NotEq => 0.9,
        Logical::Like(test) if !test.negated => 0.1,
        Logical::InList(test) if !test.negated => 0.2,
        Logical::Like(_) | Logical::InList(_) | Logical::IsNotNull(_) | Logical::Not(_) => 0.9,
        _ => 0.4,
    }
}

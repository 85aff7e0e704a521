//! The half of a join that runs before the exchange.

use std::sync::Arc;

use arrow::array::RecordBatch;
use penstock_plan::{Operator, Output, Result, Worker};

use super::rules::Rules;
use super::shape::Method;
use super::table::Shelf;
use crate::keys::scatter;
use crate::relational::pile::compact;
use crate::tagged;

pub struct Sender {
    pub rules: Arc<Rules>,
    pub side: usize,
    pub worker: Worker,
    pub shelf: Arc<Shelf>,
}

/// Keeps on this worker the rows whose owner's table is on the shelf, tagged with the owner's number.
struct Detour<'a> {
    sender: &'a Sender,
    output: &'a mut dyn Output,
}

impl Output for Detour<'_> {
    fn emit(&mut self, owner: usize, batch: RecordBatch) -> Result<()> {
        let Sender { worker, shelf, .. } = self.sender;
        if owner != worker.index && shelf.get(owner).is_some() {
            self.output.emit(worker.index, tagged::tag(batch, &owner.to_string())?)
        } else {
            self.output.emit(owner, batch)
        }
    }
}

impl Operator for Sender {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let (side, workers) = (&self.rules.sides[self.side], self.worker.count);
        let keys = |batch: &RecordBatch| side.layout.keyer.keys(batch);
        side.narrow.apply(&batch, |batch| match self.rules.method {
            Method::Hash { build, broadcast: true, .. } if build == self.side => {
                let batch = compact(&batch)?;
                (0..workers).try_for_each(|worker| output.emit(worker, batch.clone()))
            }
            Method::Hash { broadcast: true, .. } => output.emit(self.worker.index, batch),
            Method::Hash { build, .. } if build != self.side => {
                scatter(batch, keys, workers, &mut Detour { sender: self, output })
            }
            // Each row depends on the whole of the right input.
            Method::Symmetric(_) if self.rules.is_plain_not_in => output.emit(0, batch),
            _ => scatter(batch, keys, workers, output),
        })
    }
}

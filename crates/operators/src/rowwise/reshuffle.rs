//! `Reshuffle`: spreads rows evenly over the workers.

use arrow::array::RecordBatch;
use penstock_plan::{Demand, Operator, Output, Port, Result, Shape, Transform, Worker};

use crate::SendTo;

/// Deals rows out to the workers, so that slow steps after a small or skewed input use all of them.
pub struct Reshuffle {
    shape: Shape,
    buckets: usize,
}

impl Reshuffle {
    /// With `buckets`, no more than that many workers get rows.
    pub fn new(input: &Shape, buckets: Option<usize>) -> Self {
        Self { shape: Shape { sorted: false, ..input.clone() }, buckets: buckets.unwrap_or(usize::MAX).max(1) }
    }
}

impl Transform for Reshuffle {
    fn describe(&self) -> String {
        if self.exchanges() { "deal rows out to the workers" } else { "leave rows with their retractions" }.into()
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.shape.clone())]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        Ok(outputs.to_vec())
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(SendTo::first()))
    }

    /// On another worker, a retraction could overtake its row.
    fn exchanges(&self) -> bool {
        !self.shape.retracts
    }

    fn open_sender(&self, worker: Worker, _input: usize) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Dealer { hands: worker.count.min(self.buckets), next: worker.index }))
    }
}

/// Gives an equal slice of each batch to each of its first outputs.
struct Dealer {
    hands: usize,
    next: usize,
}

impl Operator for Dealer {
    fn push(&mut self, _input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let share = batch.num_rows().div_ceil(self.hands);
        for start in (0..batch.num_rows()).step_by(share) {
            self.next = (self.next + 1) % self.hands;
            output.emit(self.next, batch.slice(start, share.min(batch.num_rows() - start)))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::input;
    use super::*;

    #[test]
    fn large_and_small_batches_are_both_spread() {
        let (shape, batch) = input(json!([1, 2, 3, 4, 5]));
        let mut sender = Reshuffle::new(&shape, Some(3)).open_sender(Worker { index: 0, count: 8 }, 0).unwrap();
        let mut sent = Vec::new();
        for batch in [batch.clone(), batch.slice(0, 1), batch.slice(0, 1)] {
            sender.push(0, batch, &mut sent).unwrap();
        }
        let sent: Vec<_> = sent.iter().map(|(worker, batch)| (*worker, batch.num_rows())).collect();
        assert_eq!(sent, [(1, 2), (2, 2), (0, 1), (1, 1), (2, 1)]);
    }
}

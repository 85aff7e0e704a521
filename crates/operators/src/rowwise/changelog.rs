//! `ToChangelog`: turns retractions into ordinary rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields};
use penstock_plan::{
    Demand, Error, Hidden, Operator, Output, Port, Result, Shape, Transform, Use, Worker, hidden, types,
};

const FLAG: &str = "retraction";

/// Adds the boolean field `retraction`, and gives rows that take nothing back.
#[derive(Clone)]
pub struct ToChangelog {
    shape: Shape,
    input: Shape,
    kept: Demand,
    flag_is_read: bool,
}

impl ToChangelog {
    /// The changelog of `input`.
    pub fn new(input: &Shape) -> Result<Self> {
        if input.fields.find(FLAG).is_some() {
            let error = Error::pipeline(format!("the input already has a column `{FLAG}`"));
            return Err(error.with_help("rename or drop it first, with MapToFields").about(FLAG));
        }
        let fields: Fields =
            input.fields.iter().cloned().chain([types::field(FLAG, DataType::Boolean).into()]).collect();
        let shape = Shape { retracts: false, ..input.with_fields(fields) };
        Ok(Self { shape, input: input.clone(), kept: Demand::default(), flag_is_read: false })
    }
}

impl Transform for ToChangelog {
    fn describe(&self) -> String {
        format!("mark retractions in `{FLAG}`")
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.shape.clone())]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.flag_is_read = outputs[0].has(FLAG);
        self.kept = outputs[0].within(&self.shape);
        self.kept.remove(FLAG);
        let mut needed = self.kept.clone();
        if self.flag_is_read && self.input.retracts {
            needed.add(Hidden::Retraction.name(), Use::Carried);
        }
        Ok(vec![needed])
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for ToChangelog {
    fn push(&mut self, _input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let mut columns: Vec<_> = self.kept.select(&batch).collect();
        if self.flag_is_read {
            columns.push((FLAG, Arc::new(super::retractions(&self.input, &batch)?)));
        }
        output.emit(0, hidden::batch(batch.num_rows(), columns)?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::{input, retracting, run};
    use super::*;

    #[test]
    fn retractions_become_marked_rows_and_other_input_is_marked_false() {
        let (shape, batch) = input(json!([{"n": 1}, {"n": 1}]));
        let plain = run(ToChangelog::new(&shape).unwrap(), &[FLAG], batch.clone()).unwrap();
        assert_eq!(plain, [json!([{"retraction": false}, {"retraction": false}])]);
        let (shape, batch) = retracting(shape, batch, &[false, true]);
        let step = ToChangelog::new(&shape).unwrap();
        assert!(!step.shape.retracts && ToChangelog::new(&step.shape).is_err());
        let marked = json!([{"n": 1, "retraction": false}, {"n": 1, "retraction": true}]);
        assert_eq!(run(step, &["n", FLAG], batch).unwrap(), [marked]);
    }
}

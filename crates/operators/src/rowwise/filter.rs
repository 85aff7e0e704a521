//! `Filter`: keeps some rows.

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::FilterBuilder;
use penstock_expr::Expr;
use penstock_plan::{Demand, Operator, Output, Port, Restriction, Result, Shape, Transform, Use, Worker};

use super::{ErrorOutput, Fallible};

/// Keeps the rows for which an expression is truthy.
#[derive(Clone)]
pub struct Filter {
    shape: Shape,
    keep: Expr,
    read: Demand,
    errors: ErrorOutput,
}

impl Filter {
    /// A filter of `input`.
    pub fn new(input: &Shape, keep: Expr) -> Result<Self> {
        super::check_repeatable(input, &keep)?;
        Ok(Self { shape: input.clone(), keep: keep.truthy(), read: Demand::default(), errors: ErrorOutput::default() })
    }
}

impl Fallible for Filter {
    fn error_output(&mut self) -> &mut ErrorOutput {
        &mut self.errors
    }

    fn can_fail(&self) -> bool {
        self.keep.can_fail()
    }
}

impl Transform for Filter {
    fn describe(&self) -> String {
        format!("keep {}", self.keep)
    }

    fn ports(&self) -> Vec<Port> {
        self.errors.after([Port::main(self.shape.clone())])
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.read = outputs[0].clone();
        let mut needed = self.read.clone();
        self.keep.add_to(&mut needed, Use::Computed);
        Ok(self.errors.prune(outputs, needed))
    }

    fn restrictions(&self) -> Option<Vec<Restriction>> {
        (!self.errors.exists()).then(|| self.keep.restrictions())
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Filter {
    fn push(&mut self, _input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let mut screen = self.errors.screen(&batch);
        // A row that fails gives null, and so is not kept.
        let keep = FilterBuilder::new(screen.evaluate(&self.keep)?.as_boolean()).optimize().build();
        screen.emit_rejected(output)?;
        if keep.count() == 0 {
            return Ok(());
        }
        output.emit(0, super::rearranged(&batch, &self.read, keep.count(), |column| Ok(keep.filter(column)?))?)
    }
}

#[cfg(test)]
mod tests {
    use penstock_plan::Hidden;
    use serde_json::json;

    use super::super::testing::{expr, input, retracting, run};
    use super::*;

    #[test]
    fn truthy_rows_are_kept_with_only_the_columns_that_are_read() {
        let (shape, batch) = input(json!([{"n": 1, "v": "a"}, {"n": 0, "v": "b"}, {"v": "c"}, {"n": 2, "v": "d"}]));
        let (shape, batch) = retracting(shape, batch, &[false, false, false, true]);
        let filter = |keep, read: &[&str]| run(Filter::new(&shape, expr(keep, &shape)).unwrap(), read, batch.clone());
        assert_eq!(
            filter("n", &["v", Hidden::Retraction.name()]).unwrap(),
            [json!([{"v": "a", "[retraction]": false}, {"v": "d", "[retraction]": true}])]
        );
        assert_eq!(filter("n != 0", &[]).unwrap(), [json!([{}, {}, {}])]);
        assert_eq!(filter("n > 5", &["v"]).unwrap(), [json!([])]);
    }
}

//! Sets aside the rows on which the expressions of a grouping, a join or a window function would fail.

use arrow::array::RecordBatch;
use penstock_expr::Expr;
use penstock_plan::{Demand, Kept, Operator, Output, Port, Result, Shape, Transform, Use, Worker, hidden};

use super::{ErrorOutput, Fallible};

/// A step that passes on the rows of `input` for which all `exprs` have values, unless none of them can fail.
pub(crate) fn guard<'a>(
    input: &Shape,
    exprs: impl IntoIterator<Item = &'a Expr>,
    kept: Kept,
) -> Option<Box<dyn Transform>> {
    let exprs: Vec<Expr> = exprs.into_iter().filter(|expr| expr.can_fail()).cloned().collect();
    let guard = Guard { shape: input.clone(), exprs, read: Demand::default(), errors: ErrorOutput::default() };
    (!guard.exprs.is_empty()).then(|| guard.saving_errors(input, kept))
}

#[derive(Clone)]
struct Guard {
    shape: Shape,
    exprs: Vec<Expr>,
    read: Demand,
    errors: ErrorOutput,
}

impl Fallible for Guard {
    fn error_output(&mut self) -> &mut ErrorOutput {
        &mut self.errors
    }
}

impl Transform for Guard {
    fn describe(&self) -> String {
        let exprs: Vec<String> = self.exprs.iter().map(Expr::to_string).collect();
        format!("set aside the rows that fail {}", exprs.join(", "))
    }

    fn ports(&self) -> Vec<Port> {
        self.errors.after([Port::main(self.shape.clone())])
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.read = outputs[0].clone();
        let mut needed = self.read.clone();
        self.exprs.iter().for_each(|expr| expr.add_to(&mut needed, Use::Carried));
        Ok(self.errors.prune(outputs, needed))
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Guard {
    fn push(&mut self, _input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let mut screen = self.errors.screen(&batch);
        self.exprs.iter().try_for_each(|expr| screen.evaluate(expr).map(drop))?;
        screen.emit(hidden::batch(batch.num_rows(), self.read.select(&batch))?, output)
    }
}

//! Brings each group's rows to one worker, in order.

use arrow::array::RecordBatch;
use arrow::datatypes::FieldRef;
use penstock_expr::Expr;
use penstock_model::{WindowFn, Windowing};
use penstock_operators::keys::scatter;
use penstock_operators::relational::{Over, SortKey};
use penstock_operators::select::in_time_order;
use penstock_plan::{
    Collection, Demand, Error, Flow, Hidden, Operator, Output, Port, Progress, Result, Shape, Transform, Use, Worker,
    types,
};

use crate::Steps;
use crate::groups::Keyer;

/// Each row's event time, unless the rows have none or were sorted into another order.
pub fn event_time(shape: &Shape) -> Option<Expr> {
    (shape.timed && !shape.sorted).then(|| Expr::column(&types::field(Hidden::Time.name(), Hidden::Time.data_type())))
}

/// Refuses rows that may be taken back, which would change what `what` gave for all the rows after them.
pub fn check_final(shape: &Shape, what: &str) -> Result<()> {
    if shape.retracts {
        return Err(Error::pipeline(format!("its input has retractions, which {what} can't follow"))
            .with_help("use a trigger that fires once, or put `ToChangelog` before this step"));
    }
    Ok(())
}

/// Sorts each group by `order`, and then by input order. A batch comes group by group, and so does each of `windows`
/// on a stream, when it closes. In the global window of a stream `order` is the event time, and a row comes when the
/// watermark has passed it.
pub fn sorted(
    steps: &mut Steps,
    rows: Collection,
    keys: &[FieldRef],
    order: Option<Expr>,
    windows: WindowFn,
) -> Result<Collection> {
    let windowing = Windowing { windows, ..Windowing::default() };
    let shape = Shape { windowing, mixed_windowing: false, ..steps.shape(rows) };
    let order = order.into_iter().map(|expr| SortKey { expr, descending: false, nulls_first: false }).collect();
    let over = Over::new(&shape, keys.iter().map(|key| Expr::column(key)).collect(), order, Vec::new(), None)?;
    steps.then(if windows == WindowFn::Global { "order" } else { "windows" }, rows, over)
}

/// Gives a batch as [`sorted`] does. A stream's rows don't wait: those of each step come by event time.
pub fn as_they_come(steps: &mut Steps, rows: Collection, keys: &[FieldRef]) -> Result<Collection> {
    let shape = steps.shape(rows);
    if shape.flow == Flow::Batch {
        return sorted(steps, rows, keys, event_time(&shape), WindowFn::Global);
    }
    steps.then("order", rows, ByStep { shape, keys: keys.to_vec(), read: Demand::default() })
}

struct ByStep {
    shape: Shape,
    keys: Vec<FieldRef>,
    read: Demand,
}

impl Transform for ByStep {
    fn describe(&self) -> String {
        "put each step's rows in order".into()
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.shape.clone())]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        let mut read = outputs[0].clone();
        let keys = self.keys.iter().map(|key| key.name().as_str());
        keys.chain([Hidden::Time.name(), Hidden::Order.name()]).for_each(|name| read.add(name, Use::Carried));
        self.read = read.within(&self.shape);
        Ok(vec![self.read.clone()])
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Receiver(Vec::new())))
    }

    fn exchanges(&self) -> bool {
        true
    }

    fn open_sender(&self, worker: Worker, _: usize) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Sender { keyer: Keyer::new(&self.keys)?, read: self.read.clone(), workers: worker.count }))
    }
}

struct Sender {
    keyer: Keyer,
    read: Demand,
    workers: usize,
}

impl Operator for Sender {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        scatter(self.read.project(&batch)?, |batch| self.keyer.keys(batch), self.workers, output)
    }
}

struct Receiver(Vec<RecordBatch>);

impl Operator for Receiver {
    fn push(&mut self, _: usize, batch: RecordBatch, _: &mut dyn Output) -> Result<()> {
        self.0.push(batch);
        Ok(())
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        in_time_order(std::mem::take(&mut self.0), |batch| output.emit(0, batch)).map(|()| progress)
    }
}

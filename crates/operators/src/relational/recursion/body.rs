//! The steps of one round of a recursion, run from start to end with no runtime.

use arrow::array::RecordBatch;
use penstock_plan::{
    Action, Budget, Collection, Demand, Error, Operator, Plan, Port, Progress, Result, Shape, Transform, Worker, hidden,
};

use crate::relational::pile::compact;

const ALONE: Worker = Worker { index: 0, count: 1 };

/// A plan with no sources or sinks, but with inlets and a result.
#[derive(Default)]
pub struct Body {
    /// Its steps.
    pub plan: Plan,
    inlets: Vec<Shape>,
    /// The step of each inlet.
    steps: Vec<usize>,
}

/// Stands where rows enter or leave.
struct Opening {
    ports: Vec<Port>,
    needs: Vec<Demand>,
}

impl Transform for Opening {
    fn describe(&self) -> String {
        String::new()
    }

    fn ports(&self) -> Vec<Port> {
        self.ports.clone()
    }

    fn prune(&mut self, _outputs: &[Demand]) -> Result<Vec<Demand>> {
        Ok(self.needs.clone())
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Err(Error::internal("an opening of a recursion was run"))
    }
}

impl Body {
    /// Lets in rows with the columns of `shape`. The first inlet gives those of the round before.
    pub fn add_inlet(&mut self, shape: &Shape) -> Result<Collection> {
        let shape = Shape::default().with_fields(shape.fields.clone());
        let inlet = Opening { ports: vec![Port::main(shape.clone())], needs: Vec::new() };
        let step = self.plan.add("Inlet", None, Action::Transform(Box::new(inlet)), Vec::new())?;
        self.inlets.push(shape);
        self.steps.push(step);
        Ok(Collection { step, port: 0 })
    }

    /// Ends it with the rows of a round, which have the columns of the first inlet.
    pub fn set_result(&mut self, rows: Collection) -> Result<()> {
        let outlet = Opening { ports: Vec::new(), needs: vec![Demand::visible(&self.inlets[0])] };
        self.plan.add("Outlet", None, Action::Transform(Box::new(outlet)), vec![rows]).map(drop)
    }

    pub(super) fn inlets(&self) -> &[Shape] {
        &self.inlets
    }

    pub(super) fn optimize(&mut self) -> Result<()> {
        self.plan.optimize()
    }

    /// What is read of each inlet.
    pub(super) fn demands(&self) -> Vec<Demand> {
        let mut demands: Vec<Demand> =
            self.steps.iter().map(|&step| self.plan.steps()[step].demands[0].clone()).collect();
        demands[0].extend(&Demand::visible(&self.inlets[0]));
        demands
    }

    pub(super) fn describe(&self) -> String {
        let steps = self.plan.steps().iter();
        let texts =
            steps.filter_map(|step| if let Action::Transform(it) = &step.action { Some(it.describe()) } else { None });
        texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("; then ")
    }

    pub(super) fn set_budget(&mut self, budget: &Budget) {
        for step in 0..self.plan.steps().len() {
            if let Action::Transform(transform) = self.plan.action_mut(step) {
                transform.set_budget(budget.clone());
            }
        }
    }

    /// The result, for these rows at each inlet.
    pub(super) fn run(&self, inputs: &[Vec<RecordBatch>]) -> Result<Vec<RecordBatch>> {
        // By step. Only main outputs have rows in a batch.
        let mut outputs: Vec<Vec<RecordBatch>> = Vec::new();
        for (index, step) in self.plan.steps().iter().enumerate() {
            let given: Vec<&[RecordBatch]> = step.inputs.iter().map(|input| &outputs[input.step][..]).collect();
            let rows = match (&step.action, self.steps.iter().position(|inlet| *inlet == index)) {
                (_, Some(inlet)) => inputs[inlet].clone(),
                _ if step.ports.is_empty() => {
                    let own = |rows: &RecordBatch| compact(&hidden::pick(rows, &self.inlets[0].fields)?);
                    return given[0].iter().map(own).collect();
                }
                (Action::Transform(transform), _) => apply(&**transform, &given)?,
                _ => break,
            };
            outputs.push(rows);
        }
        Err(Error::internal("a recursion has no result"))
    }
}

fn batches(emitted: Vec<(usize, RecordBatch)>) -> impl Iterator<Item = RecordBatch> {
    emitted.into_iter().map(|(_, batch)| batch).filter(|batch| batch.num_rows() > 0)
}

/// Takes one step through all of each input in turn.
fn apply(transform: &dyn Transform, inputs: &[&[RecordBatch]]) -> Result<Vec<RecordBatch>> {
    let (mut operator, mut output) = (transform.open(ALONE)?, Vec::new());
    let first = transform.first_input().unwrap_or(0);
    for (turn, input) in (first..inputs.len()).chain(0..first).enumerate() {
        let mut rows = inputs[input].to_vec();
        if transform.exchanges() {
            let (mut sender, mut sent) = (transform.open_sender(ALONE, input)?, Vec::new());
            rows.into_iter().try_for_each(|batch| sender.push(0, batch, &mut sent))?;
            sender.advance(Progress::END, &mut sent)?;
            rows = batches(sent).collect();
        }
        rows.into_iter().try_for_each(|batch| operator.push(input, batch, &mut output))?;
        operator.note_input(input, Progress::END);
        operator.advance(if turn + 1 == inputs.len() { Progress::END } else { Progress::START }, &mut output)?;
    }
    Ok(batches(output).collect())
}

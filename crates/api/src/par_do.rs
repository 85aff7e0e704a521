//! The general row-wise step: a function with any number of side inputs and outputs.

use std::any::Any;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::RecordBatch;
use penstock_model::time::BEGINNING;
use penstock_operators::{SendTo, tagged};
use penstock_plan::{
    Collection as Wire, Demand, Error, Flow, Hidden, Operator, Port, Progress, Result, Role, Shape, Transform, Use,
    Worker,
};

use crate::outlet::Surroundings;
use crate::row::{Codec, Layout};
use crate::rowwise::hidden_part;
use crate::stateful::Stateful;
use crate::{Collection, Context, Fallible, Output, Pipeline, Row, Side, StatefulFn};

type MakeView = Arc<dyn Fn(&[RecordBatch]) -> Result<Box<dyn Any>> + Send + Sync>;
type Function<T> = Arc<dyn Fn(T, &mut Context<'_>) -> Fallible + Send + Sync>;

/// A step that is being put together. Name its outputs and side inputs, and then give it a function that uses them.
#[must_use = "the step does nothing until `run` gives it a function"]
pub struct ParDo<T> {
    pipeline: Pipeline,
    step: usize,
    inputs: Vec<Wire>,
    views: Vec<MakeView>,
    outputs: Vec<fn() -> Result<Layout>>,
    row: PhantomData<fn(T)>,
}

impl<T: Row> ParDo<T> {
    pub(crate) fn new(input: &Collection<T>) -> Self {
        let (pipeline, inputs) = (input.pipeline.clone(), vec![input.wire]);
        Self {
            step: pipeline.reserve("ParDo"),
            pipeline,
            inputs,
            views: Vec::new(),
            outputs: Vec::new(),
            row: PhantomData,
        }
    }

    /// Adds an output: the handle to emit to, and the rows that are emitted.
    pub fn output<U: Row>(&mut self) -> (Output<U>, Collection<U>) {
        let port = self.outputs.len();
        self.outputs.push(Layout::of::<U>);
        (Output { step: self.step, port, row: PhantomData }, Collection::new(&self.pipeline, self.step, port))
    }

    /// Adds a side input: all the rows of a bounded collection, made into a view, such as a map, once on each worker.
    /// The function is not called until it is whole.
    pub fn side_input<S: Row, V: 'static>(
        &mut self,
        rows: &Collection<S>,
        view: impl Fn(Vec<S>) -> V + Send + Sync + 'static,
    ) -> Side<V> {
        self.inputs.push(rows.wire);
        self.views.push(Arc::new(move |batches| {
            let codec = Codec::<S>::new()?;
            let rows = batches.iter().map(|batch| codec.decode(batch)).collect::<Result<Vec<_>>>()?;
            Ok(Box::new(view(rows.into_iter().flatten().collect())))
        }));
        Side { step: self.step, index: self.views.len() - 1, view: PhantomData }
    }

    /// Has `function` called for each row.
    pub fn run(self, function: impl Fn(T, &mut Context<'_>) -> Fallible + Send + Sync + 'static) {
        let function: Function<T> = Arc::new(function);
        self.pipeline.define(self.step, self.inputs, move |shapes| {
            if shapes[1..].iter().any(|side| side.flow == Flow::Unbounded || side.retracts) {
                let error = Error::pipeline("a side input must end, and must not retract");
                return Err(error.with_help("to combine two streams, use `co_group_by_key`"));
            }
            let (shapes, views) = (shapes.iter().copied().cloned().collect(), self.views.clone());
            Ok(Planned {
                step: self.step,
                codec: Codec::new()?,
                function: function.clone(),
                shapes,
                views,
                outputs: layouts(&self.outputs)?,
            })
        });
    }
}

impl<K: Row + Clone + Eq + Hash, V: Row> ParDo<(K, V)> {
    /// Has `function` called for each row with the state of its key and window, and when that state's timers go off.
    pub fn run_stateful(self, function: impl StatefulFn<K, V>) {
        let function = Arc::new(function);
        self.pipeline.define(self.step, self.inputs, move |shapes| match shapes {
            [input] => Stateful::new(self.step, input, function.clone(), layouts(&self.outputs)?),
            _ => {
                Err(Error::pipeline("a step with state takes no side inputs")
                    .with_help("look them up in a step before it"))
            }
        });
    }
}

fn layouts(outputs: &[fn() -> Result<Layout>]) -> Result<Vec<(Layout, Demand)>> {
    outputs.iter().map(|layout| Ok((layout()?, Demand::default()))).collect()
}

/// A port for each output, of rows like those of `shape`.
pub(crate) fn ports(shape: &Shape, outputs: &[(Layout, Demand)]) -> Vec<Port> {
    let tag = |port: usize| if port == 0 { String::new() } else { port.to_string() };
    outputs
        .iter()
        .enumerate()
        .map(|(port, (layout, _))| Port {
            tag: tag(port),
            role: Role::Main,
            shape: shape.with_fields(layout.fields.clone()),
        })
        .collect()
}

struct Planned<T> {
    step: usize,
    codec: Codec<T>,
    function: Function<T>,
    /// The main input's, and then each side input's.
    shapes: Vec<Shape>,
    views: Vec<MakeView>,
    outputs: Vec<(Layout, Demand)>,
}

impl<T: Row> Transform for Planned<T> {
    fn describe(&self) -> String {
        "a Rust function of each row".into()
    }

    fn ports(&self) -> Vec<Port> {
        ports(&self.shapes[0], &self.outputs)
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        let mut demand = Demand::default();
        self.codec.layout.add_to(&mut demand);
        [Hidden::Time, Hidden::WindowStart, Hidden::WindowEnd, Hidden::Retraction]
            .iter()
            .for_each(|seen| demand.add(seen.name(), Use::Carried));
        for ((_, carried), wanted) in self.outputs.iter_mut().zip(outputs) {
            *carried = hidden_part(wanted, &self.shapes[0]);
            demand.extend(carried);
        }
        Ok([demand].into_iter().chain(self.shapes[1..].iter().map(Demand::visible)).collect())
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Running {
            codec: self.codec.clone(),
            function: self.function.clone(),
            surroundings: Surroundings::new(self.step, &self.outputs)?,
            views: self.views.clone(),
            inputs: self.shapes.iter().map(|_| (Vec::new(), Progress::START)).collect(),
            worker,
        }))
    }

    fn state_signature(&self) -> Option<String> {
        let columns = |shape: &Shape| penstock_operators::keys::signature(&shape.fields);
        self.exchanges().then(|| self.shapes.iter().map(columns).collect::<Vec<_>>().join("; "))
    }

    fn exchanges(&self) -> bool {
        !self.views.is_empty()
    }

    fn first_input(&self) -> Option<usize> {
        self.exchanges().then_some(1)
    }

    fn open_sender(&self, worker: Worker, input: usize) -> Result<Box<dyn Operator>> {
        Ok(Box::new(SendTo::with_side_inputs(worker, input)))
    }
}

struct Running<T> {
    codec: Codec<T>,
    function: Function<T>,
    surroundings: Surroundings,
    views: Vec<MakeView>,
    /// The rows that wait for the side inputs, and then those inputs' own; each with its progress.
    inputs: Vec<(Vec<RecordBatch>, Progress)>,
    worker: Worker,
}

impl<T: Row> Running<T> {
    fn is_ready(&self) -> bool {
        self.surroundings.views.len() == self.views.len()
    }
}

impl<T: Row> Operator for Running<T> {
    fn push(&mut self, input: usize, batch: RecordBatch, output: &mut dyn penstock_plan::Output) -> Result<()> {
        if input > 0 || !self.is_ready() {
            self.inputs[input].0.push(batch);
            return Ok(());
        }
        self.surroundings.run(&batch, self.codec.decode(&batch)?, output, &*self.function)
    }

    fn note_input(&mut self, input: usize, progress: Progress) {
        self.inputs[input].1 = progress;
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn penstock_plan::Output) -> Result<Progress> {
        if !self.is_ready() {
            if !self.inputs[1..].iter().all(|(_, progress)| progress.has_ended()) {
                return Ok(Progress { watermark: BEGINNING, idle: false, ..progress });
            }
            self.surroundings.views =
                self.views.iter().zip(&self.inputs[1..]).map(|(view, (rows, _))| view(rows)).collect::<Result<_>>()?;
            std::mem::take(&mut self.inputs[0].0).into_iter().try_for_each(|batch| self.push(0, batch, output))?;
        }
        Ok(progress)
    }

    fn state_bytes(&self) -> usize {
        self.inputs
            .iter()
            .flat_map(|(batches, _)| batches)
            .map(|batch| batch.num_rows() * batch.num_columns() * size_of::<u128>())
            .sum()
    }

    /// Each batch is marked with its input, and with which of how many workers had it.
    fn snapshot(&mut self, output: &mut dyn penstock_plan::Output) -> Result<()> {
        for (input, (batches, _)) in self.inputs.iter().enumerate() {
            let mark = format!("{input} {} {}", self.worker.index, self.worker.count);
            batches.iter().try_for_each(|batch| output.emit(0, tagged::tag(batch.clone(), &mark)?))?;
        }
        Ok(())
    }

    /// A waiting row goes to the one worker whose key groups begin where its last one's did. Side inputs come from the
    /// one worker that had the start of ours.
    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        let mark: Vec<usize> = tagged::kind(batch).split(' ').filter_map(|number| number.parse().ok()).collect();
        let [input, index, count] = mark[..] else {
            return Err(Error::internal("a side input's snapshot has no mark"));
        };
        let Worker { index: ours, count: all } = self.worker;
        if if input == 0 { index * all / count == ours } else { ours * count / all == index } {
            self.inputs[input].0.push(batch.clone());
        }
        Ok(())
    }
}

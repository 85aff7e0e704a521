//! Holds each operator to a naive model, on changing numbers of workers and with little memory.

mod join;
mod over;
mod sort;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use fastrand::Rng;
use penstock_expr::{Expr, Language};
use penstock_model::time::BEGINNING;
use penstock_plan::{Budget, Demand, Flow, Hidden, Operator, Progress, Shape, Transform, Use, Worker, hidden, types};
use penstock_values::frames;

type Row = Vec<Option<i64>>;

/// A row of the columns `k`, `v` and `t`, which is its event time too.
#[derive(Clone, Copy, Debug)]
struct Event {
    k: Option<i64>,
    v: Option<i64>,
    t: i64,
    order: u64,
    retracts: bool,
}

impl Event {
    fn row(&self) -> Row {
        vec![self.k, self.v, Some(self.t)]
    }
}

/// Makes a collection's rows step by step, and remembers those that stand.
struct Feed {
    shape: Shape,
    keys: i64,
    live: Vec<Event>,
    made: u64,
    watermark: i64,
}

impl Feed {
    fn new(suffix: &str, flow: Flow, retracts: bool, keys: i64) -> Self {
        let fields = ["k", "v", "t"].map(|name| types::field(format!("{name}{suffix}"), DataType::Int64));
        let shape = Shape { retracts, ordered: !retracts, ..Shape::of_source(fields.to_vec().into(), flow, true) };
        Self { shape, keys, live: Vec::new(), made: 0, watermark: 0 }
    }

    /// Some changes, none of them late, and the progress after them.
    fn step(&mut self, random: &mut Rng, most: usize, is_last: bool) -> (Vec<RecordBatch>, Progress) {
        let mut events = Vec::new();
        for _ in 0..random.usize(..=most) {
            let candidates = if self.shape.retracts { self.live.len() } else { 0 };
            let revisable = (0..candidates).filter(|&place| self.live[place].t >= self.watermark);
            if let Some(place) = random.choice(revisable.collect::<Vec<_>>()).filter(|_| random.u8(..3) == 0) {
                events.push(Event { retracts: true, ..self.live.remove(place) });
                continue;
            }
            let mut value = |most: i64| (random.u8(..12) > 0).then(|| random.i64(0..most));
            let (k, v) = (value(self.keys), value(5));
            self.made += 1;
            self.live.push(Event { k, v, t: self.watermark + random.i64(0..8), order: self.made, retracts: false });
            events.extend(self.live.last());
        }
        random.shuffle(&mut events);
        self.watermark += random.i64(0..5);
        let progress = match self.shape.flow {
            _ if is_last => Progress::END,
            Flow::Batch => Progress::START,
            _ => Progress::at(self.watermark),
        };
        (events.chunks(most.div_ceil(4)).map(|events| self.batch(events)).collect(), progress)
    }

    fn batch(&self, events: &[Event]) -> RecordBatch {
        let values = |column: usize| {
            Arc::new(events.iter().map(|event| event.row()[column]).collect::<Int64Array>()) as ArrayRef
        };
        let visible =
            self.shape.fields.iter().enumerate().map(|(column, field)| (field.name().as_str(), values(column)));
        let hidden: [(Hidden, ArrayRef); 3] = [
            (Hidden::Time, hidden::instants(events.iter().map(|event| event.t).collect())),
            (Hidden::Order, Arc::new(UInt64Array::from_iter_values(events.iter().map(|event| event.order)))),
            (Hidden::Retraction, Arc::new(BooleanArray::from_iter(events.iter().map(|event| event.retracts)))),
        ];
        hidden::batch(events.len(), visible.chain(hidden.map(|(hidden, column)| (hidden.name(), column)))).unwrap()
    }
}

fn expr(text: &str, shape: &Shape) -> Expr {
    Expr::compile(text, Language::Sql, shape).unwrap()
}

fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort();
    rows
}

/// One worker's senders, and its receiver.
type Halves = (Vec<Box<dyn Operator>>, Box<dyn Operator>);

/// Runs a transform as the runtime would, and checks what holds of any output.
struct Rig<'a> {
    plan: &'a dyn Fn() -> Box<dyn Transform>,
    budget: usize,
    shape: Shape,
    workers: Vec<Halves>,
    /// The output that stands, in the order that it came: the visible columns, and then the window's start.
    rows: Vec<Row>,
    late: usize,
    /// It passes on its input's retractions as they come, whether or not they cancel.
    passes_retractions: bool,
    /// No row from before this may come or go.
    promise: i64,
}

impl<'a> Rig<'a> {
    fn new(plan: &'a dyn Fn() -> Box<dyn Transform>, workers: usize, budget: usize) -> Self {
        let shape = plan().ports().remove(0).shape;
        let mut rig = Self {
            plan,
            budget,
            shape,
            workers: Vec::new(),
            rows: Vec::new(),
            late: 0,
            passes_retractions: false,
            promise: BEGINNING,
        };
        rig.open(workers);
        rig
    }

    fn open(&mut self, count: usize) {
        let (mut transform, mut demand) = ((self.plan)(), Demand::default());
        self.shape.column_names().for_each(|name| demand.add(name, Use::Carried));
        let mut demands = vec![Demand::default(); transform.ports().len()];
        demands[0] = demand;
        let inputs = transform.prune(&demands).unwrap().len();
        transform.set_budget(Budget { bytes: self.budget, scratch: std::env::temp_dir(), is_clustered: false });
        let open = |worker| {
            (
                (0..inputs).map(|input| transform.open_sender(worker, input).unwrap()).collect(),
                transform.open(worker).unwrap(),
            )
        };
        self.workers = (0..count).map(|index| open(Worker { index, count })).collect();
    }

    /// Takes a checkpoint, and resumes it on so many workers.
    fn resume(&mut self, count: usize) {
        let save = |operator: &mut Box<dyn Operator>| {
            let mut batches = Vec::new();
            operator.snapshot(&mut batches).unwrap();
            let stored = |(_, batch): (usize, RecordBatch)| {
                let mut bytes = Vec::new();
                frames::write(&batch, &mut bytes).and_then(|()| frames::read(&mut &bytes[..])).unwrap()
            };
            batches.into_iter().map(stored).collect::<Vec<_>>()
        };
        let files: Vec<Vec<_>> = self
            .workers
            .iter_mut()
            .map(|(senders, receiver)| senders.iter_mut().chain([receiver]).map(save).collect())
            .collect();
        self.open(count);
        for (index, (senders, receiver)) in self.workers.iter_mut().enumerate() {
            let overlaps =
                |old: &usize| old * count < (index + 1) * files.len() && index * files.len() < (old + 1) * count;
            for (number, operator) in senders.iter_mut().chain([receiver]).enumerate() {
                let batches = (0..files.len()).filter(overlaps).flat_map(|old| &files[old][number]);
                batches.for_each(|batch| operator.restore(batch).unwrap());
            }
        }
    }

    fn step(&mut self, random: &mut Rng, inputs: Vec<(Vec<RecordBatch>, Progress)>) {
        let progress = inputs.iter().map(|(_, progress)| *progress).fold(Progress::END, Progress::meet);
        let mut batches: Vec<_> = inputs
            .iter()
            .enumerate()
            .flat_map(|(input, (batches, _))| batches.iter().map(move |batch| (input, batch)))
            .collect();
        random.shuffle(&mut batches);
        let mut output = Vec::new();
        for (input, batch) in batches {
            let (mut sent, worker) = (Vec::new(), random.usize(..self.workers.len()));
            self.workers[worker].0[input].push(0, batch.clone(), &mut sent).unwrap();
            self.deliver(input, sent, &mut output);
        }
        for (worker, input) in
            (0..self.workers.len()).flat_map(|worker| (0..inputs.len()).map(move |input| (worker, input)))
        {
            let mut sent = Vec::new();
            self.workers[worker].0[input].advance(inputs[input].1, &mut sent).unwrap();
            self.deliver(input, sent, &mut output);
        }
        let mut after = Progress::END;
        for (_, receiver) in &mut self.workers {
            inputs.iter().enumerate().for_each(|(input, (_, progress))| receiver.note_input(input, *progress));
            after = after.meet(receiver.advance(progress, &mut output).unwrap());
        }
        self.apply(output);
        self.promise = self.promise.max(after.watermark.min(after.revisable_from));
    }

    fn deliver(&mut self, input: usize, sent: Vec<(usize, RecordBatch)>, output: &mut Vec<(usize, RecordBatch)>) {
        for (worker, batch) in sent.into_iter().filter(|(_, batch)| batch.num_rows() > 0) {
            self.workers[worker].1.push(input, batch, output).unwrap();
        }
    }

    fn apply(&mut self, output: Vec<(usize, RecordBatch)>) {
        let mut changes: [Vec<Row>; 2] = Default::default();
        for (port, batch) in output {
            if port > 0 {
                self.late += batch.num_rows();
                continue;
            }
            let is_in_time = |time: &i64| *time >= self.promise;
            assert!(
                !self.shape.timed || Hidden::Time.instants(&batch).unwrap().iter().all(is_in_time),
                "a row is late"
            );
            let names = self.shape.fields.iter().map(|field| field.name().as_str());
            let names = names.chain(self.shape.in_windows.then_some(Hidden::WindowStart.name()));
            let columns: Vec<ArrayRef> =
                names.map(|name| cast(hidden::column(&batch, name).unwrap(), &DataType::Int64).unwrap()).collect();
            for row in 0..batch.num_rows() {
                let retracts = self.shape.retracts && Hidden::Retraction.of(&batch).unwrap().as_boolean().value(row);
                let value =
                    |column: &ArrayRef| column.is_valid(row).then(|| column.as_primitive::<Int64Type>().value(row));
                changes[usize::from(retracts)].push(columns.iter().map(value).collect());
            }
        }
        let [added, retracted] = changes;
        let cancels = retracted.iter().find(|row| added.contains(row));
        assert!(cancels.is_none() || self.passes_retractions, "{cancels:?} came and went in one step");
        self.rows.extend(added);
        for row in retracted {
            let place = self.rows.iter().position(|other| *other == row);
            self.rows.swap_remove(place.expect("a row was taken back that never came"));
        }
    }
}

//! `Deduplicate`: the first row of each key, for good or for a stretch of event time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, UInt64Type};
use penstock_model::time::FOREVER;
use penstock_model::{Micros, duration};
use penstock_plan::{
    BATCH_ROWS, Budget, Demand, Error, Flow, Hidden, Operator, Output, Port, Progress, Result, Shape, Transform, Use,
    Worker, hidden, types,
};

use crate::grouping::Grouping;
use crate::keys::{KeyCodec, KeyId, KeyTable, Keys, keep_own, scatter, signature};
use crate::relational::pile::{compact, weight};
use crate::select::{in_time_order, keep_rows};
use crate::small_map::SmallMap;
use crate::spill::{Keyed, spilling};
use crate::tagged;

const KEPT: &str = "kept";
const WAITING: &str = "waiting";

/// Plans `Deduplicate`. Rows are the same if they agree in `by`, or with no `by` in every column, and are less than
/// `within` apart. Of those that come in one step, or in a batch, the earliest is kept.
pub fn deduplicate(input: &Shape, by: &[String], within: Option<Micros>) -> Result<Box<dyn Transform>> {
    let mut keys: Vec<FieldRef> = by.iter().map(|name| input.field(name).cloned()).collect::<Result<_>>()?;
    if keys.is_empty() {
        keys = input.fields.to_vec();
    }
    let names: Vec<&str> = keys.iter().map(|key| key.name().as_str()).collect();
    let description = format!("the first row for each {}", names.join(", "));
    if input.in_windows {
        keys.extend(
            [Hidden::WindowStart, Hidden::WindowEnd].map(|bound| types::field(bound.name(), bound.data_type()).into()),
        );
    }
    KeyCodec::new(&keys)?;
    let refuse = |message: &str, help: &str| Err(Error::pipeline(message).with_help(help).about("within"));
    match within {
        Some(0) => refuse("`within` is 0, so no two rows would be the same", "make it longer, or leave it out"),
        Some(_) if !input.timed => {
            refuse("`within` is in event time, and the rows have none", "put `AssignTimestamps` before this step")
        }
        Some(_) if input.retracts => {
            refuse("`within` can't follow retractions", "leave it out, or put `ToChangelog` before this step")
        }
        None if input.retracts => Ok(Box::new(Grouping::first(input, keys)?)),
        _ => Ok(Box::new(Deduplicate {
            shape: input.clone(),
            description,
            budget: None,
            rule: Rule { keys, within, read: Demand::default(), flow: input.flow },
        })),
    }
}

struct Deduplicate {
    shape: Shape,
    description: String,
    budget: Option<Budget>,
    rule: Rule,
}

#[derive(Clone)]
struct Rule {
    keys: Vec<FieldRef>,
    within: Option<Micros>,
    read: Demand,
    flow: Flow,
}

impl Transform for Deduplicate {
    fn describe(&self) -> String {
        let within = self.rule.within.map(|within| format!(" within {}", duration::to_text(within)));
        format!("{}{}", self.description, within.unwrap_or_default())
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(Shape { sorted: false, ..self.shape.clone() })]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        let mut read = if self.shape.ordered { Demand::default() } else { Demand::visible(&self.shape) };
        read.extend(&outputs[0]);
        let needed =
            self.rule.keys.iter().map(|key| key.name().as_str()).chain([Hidden::Time.name(), Hidden::Order.name()]);
        needed.for_each(|name| read.add(name, Use::Carried));
        self.rule.read = read.within(&self.shape);
        Ok(vec![self.rule.read.clone()])
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        spilling(Receiver::new(&self.rule, worker)?, self.rule.flow, self.budget.as_ref())
    }

    fn state_signature(&self) -> Option<String> {
        let waits = (self.rule.flow == Flow::Batch)
            .then(|| format!("{:?}", self.rule.read.iter().map(|(name, _)| name).collect::<Vec<_>>()));
        Some(format!(
            "keys {}; within {:?}; waiting {}",
            signature(&self.rule.keys),
            self.rule.within,
            waits.unwrap_or_default()
        ))
    }

    fn grows_without_bound(&self) -> bool {
        self.rule.flow == Flow::Unbounded && self.rule.within.is_none()
    }

    fn set_budget(&mut self, budget: Budget) {
        self.budget = Some(budget);
    }

    fn exchanges(&self) -> bool {
        true
    }

    fn open_sender(&self, worker: Worker, _input: usize) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Keyer::new(&self.rule, worker)?))
    }
}

/// Finds rows' keys. As an operator, it sends each row to its key's worker.
struct Keyer {
    rule: Rule,
    codec: KeyCodec,
    worker: Worker,
}

impl Keyer {
    fn new(rule: &Rule, worker: Worker) -> Result<Self> {
        Ok(Self { codec: KeyCodec::new(&rule.keys)?, rule: rule.clone(), worker })
    }

    fn keys(&self, batch: &RecordBatch) -> Result<Keys> {
        let columns =
            self.rule.keys.iter().map(|key| hidden::column(batch, key.name()).cloned()).collect::<Result<Vec<_>>>()?;
        self.codec.encode(&columns, batch.num_rows())
    }
}

impl Operator for Keyer {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let columns = self.rule.read.iter().map(|(name, _)| Ok((name, hidden::column(&batch, name)?.clone())));
        let batch = hidden::batch(batch.num_rows(), columns.collect::<Result<Vec<_>>>()?)?;
        scatter(batch, |batch| self.keys(batch), self.worker.count, output)
    }
}

/// A row's event time and input order.
type Rank = (Micros, u64);

#[derive(Clone)]
enum Memory {
    /// No row is out yet, and the best that is waiting has this rank.
    Waiting(Rank),
    /// A row is out, and with no `within` none will follow it.
    Done,
    /// The times of the rows that are out and not yet forgotten.
    Kept(SmallMap<Micros, ()>),
}

const UNSEEN: Memory = Memory::Waiting((FOREVER, u64::MAX));

struct Receiver {
    keyer: Keyer,
    table: KeyTable,
    /// By key.
    memories: Vec<Memory>,
    expiries: BinaryHeap<Reverse<(Micros, KeyId)>>,
    /// The rows that may be the first of their keys. Copying them lets go of the input's buffers.
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
}

fn ranks(batch: &RecordBatch) -> impl Fn(usize) -> Rank {
    let (times, order) = (Hidden::Time.instants(batch).ok(), Hidden::Order.of(batch).ok());
    let order = order.map(|order| order.as_primitive::<UInt64Type>().values());
    move |row| (times.map_or(0, |times| times[row]), order.map_or(0, |order| order[row]))
}

impl Receiver {
    fn new(rule: &Rule, worker: Worker) -> Result<Self> {
        let keyer = Keyer::new(rule, worker)?;
        Ok(Self {
            keyer,
            table: KeyTable::default(),
            memories: Vec::new(),
            expiries: BinaryHeap::new(),
            waiting: Vec::new(),
            waiting_bytes: 0,
        })
    }

    fn intern(&mut self, batch: &RecordBatch) -> Result<Vec<KeyId>> {
        let ids = self.table.intern(&self.keyer.keys(batch)?);
        self.memories.resize(self.table.id_limit(), UNSEEN);
        Ok(ids)
    }

    fn take_waiting(&mut self) -> Vec<RecordBatch> {
        self.waiting_bytes = 0;
        std::mem::take(&mut self.waiting)
    }

    /// Whether a row of this key and rank is the first; if so, it is remembered.
    fn admit(&mut self, key: KeyId, rank: Rank) -> bool {
        let (memory, time) = (&mut self.memories[key as usize], rank.0);
        let Some(within) = self.keyer.rule.within else {
            let is_first = matches!(memory, Memory::Waiting(best) if rank <= *best);
            if is_first {
                *memory = Memory::Done;
            }
            return is_first;
        };
        if matches!(memory, Memory::Waiting(_)) {
            *memory = Memory::Kept(SmallMap::default());
        }
        let Memory::Kept(times) = memory else { return false };
        if times.last_before(&(time + within)).is_some_and(|(&kept, ())| kept > time - within) {
            return false;
        }
        times.insert(time, ());
        self.table.retain(key);
        self.expiries.push(Reverse((time, key)));
        true
    }

    fn admit_all(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (keys, rank) = (self.intern(batch)?, ranks(batch));
        keep_rows(batch, |row| self.admit(keys[row], rank(row)))
    }

    fn forget_before(&mut self, time: Micros) {
        while let Some(&Reverse((kept, key))) = self.expiries.peek().filter(|Reverse((kept, _))| *kept <= time) {
            self.expiries.pop();
            if let Memory::Kept(times) = &mut self.memories[key as usize] {
                times.remove(&kept);
            }
            self.table.release(key);
        }
    }
}

impl Operator for Receiver {
    fn push(&mut self, _: usize, mut batch: RecordBatch, _: &mut dyn Output) -> Result<()> {
        if self.keyer.rule.within.is_none() {
            let all = batch;
            let (keys, rank) = (self.intern(&all)?, ranks(&all));
            batch = keep_rows(&all, |row| match &mut self.memories[keys[row] as usize] {
                Memory::Waiting(best) if rank(row) <= *best => {
                    *best = rank(row);
                    true
                }
                _ => false,
            })?;
        }
        if batch.num_rows() > 0 {
            let batch = tagged::tag(compact(&batch)?, "")?;
            self.waiting_bytes += weight(&batch);
            self.waiting.push(batch);
        }
        Ok(())
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        let Rule { within, flow, .. } = self.keyer.rule;
        if flow == Flow::Batch && !progress.has_ended() {
            return Ok(progress);
        }
        let (waiting, has_ranks) = (self.take_waiting(), self.keyer.rule.read.has(Hidden::Order.name()));
        let emit = |batch: RecordBatch| output.emit(0, self.admit_all(&batch)?);
        if within.is_none() && has_ranks {
            waiting.into_iter().try_for_each(emit)
        } else {
            in_time_order(waiting, emit)
        }?;
        within
            .filter(|_| !progress.has_ended())
            .into_iter()
            .for_each(|within| self.forget_before(progress.watermark.saturating_sub(within)));
        Ok(progress)
    }

    fn state_bytes(&self) -> usize {
        self.table.bytes()
            + self.memories.len() * size_of::<Memory>()
            + self.expiries.len() * 3 * size_of::<Micros>()
            + self.waiting_bytes
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        let done =
            self.memories.iter().zip(0..).filter(|(memory, _)| matches!(memory, Memory::Done)).map(|(_, key)| (0, key));
        let kept: Vec<(Micros, KeyId)> = done.chain(self.expiries.iter().map(|Reverse(kept)| *kept)).collect();
        for kept in kept.chunks(BATCH_ROWS) {
            let (times, keys): (Vec<Micros>, Vec<KeyId>) = kept.iter().copied().unzip();
            let columns = self
                .keyer
                .rule
                .keys
                .iter()
                .map(|key| key.name().as_str())
                .zip(self.keyer.codec.decode(&self.table, &keys)?);
            output.emit(
                0,
                tagged::tag(
                    hidden::batch(keys.len(), columns.chain([(Hidden::Time.name(), hidden::instants(times))]))?,
                    KEPT,
                )?,
            )?;
        }
        for batch in self.take_waiting() {
            output.emit(0, tagged::tag(batch.clone(), WAITING)?)?;
            self.push(0, batch, &mut Vec::new())?;
        }
        Ok(())
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        self.take_up(keep_own(batch, &self.keyer.keys(batch)?, self.keyer.worker)?)
    }
}

impl Keyed for Receiver {
    fn keys_of_state(&self, batch: &RecordBatch) -> Result<Option<Keys>> {
        self.keyer.keys(batch).map(Some)
    }

    fn take_up(&mut self, own: RecordBatch) -> Result<()> {
        if tagged::kind(&own) == KEPT { self.admit_all(&own).map(drop) } else { self.push(0, own, &mut Vec::new()) }
    }

    fn blank(&self) -> Result<Self> {
        Self::new(&self.keyer.rule, self.keyer.worker)
    }
}

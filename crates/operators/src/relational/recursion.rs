//! `WITH RECURSIVE`: runs a plan of its own on the rows of the round before, until a round gives none.

mod body;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use penstock_plan::{
    Budget, Demand, Error, Flow, Hidden, Operator, Output, Port, Progress, Result, Shape, Transform, Worker, hidden,
};

pub use self::body::Body;
use super::narrow::is_windowed;
use super::pile::{compact, weight};
use crate::keys::{KeyCodec, KeyTable, signature};
use crate::select::keep_rows;
use crate::{SendTo, tagged};

const MAX_ROUNDS: usize = 1_000_000;

/// Gives the rows of its first input, and those that each round makes of the last. All of it runs on the first worker.
pub struct Recursion {
    body: Arc<Body>,
    is_distinct: bool,
    enough: u64,
    read: Demand,
    bytes_a_worker: usize,
}

impl Recursion {
    /// `inputs` feed the body's inlets. With `is_distinct`, a row that was given before is left out. It stops once it
    /// has given `enough` rows.
    pub fn new(inputs: &[&Shape], mut body: Body, is_distinct: bool, enough: Option<usize>) -> Result<Self> {
        if inputs.iter().any(|input| input.flow != Flow::Batch || is_windowed(input)) {
            let error = Error::pipeline("`RECURSIVE` is not supported on a stream, or in windows").about("RECURSIVE");
            return Err(error.with_help("run it as a batch, in the global window"));
        }
        body.optimize()?;
        let enough = enough.map_or(u64::MAX, |rows| rows as u64);
        Ok(Self { body: Arc::new(body), is_distinct, enough, read: Demand::default(), bytes_a_worker: usize::MAX })
    }
}

impl Transform for Recursion {
    fn describe(&self) -> String {
        let rows = if self.is_distinct { "no new rows" } else { "no rows" };
        format!("on one worker, until a round gives {rows}: {}", self.body.describe())
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(Shape { ordered: true, sorted: true, ..self.body.inlets()[0].clone() })]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.read = outputs[0].clone();
        Ok(self.body.demands())
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        let fields = &self.body.inlets()[0].fields;
        Ok(Box::new(Rounds {
            inputs: vec![Vec::new(); self.body.inlets().len()],
            seen: self
                .is_distinct
                .then(|| KeyCodec::new(fields))
                .transpose()?
                .map(|codec| (codec, KeyTable::default())),
            body: self.body.clone(),
            enough: self.enough,
            read: self.read.clone(),
            max_bytes: self.bytes_a_worker.saturating_mul(worker.count),
            is_first: worker.index == 0,
        }))
    }

    fn state_signature(&self) -> Option<String> {
        let inputs = self.body.inlets().iter().zip(self.body.demands()).map(|(inlet, read)| {
            signature(&inlet.fields.iter().filter(|field| read.has(field.name())).cloned().collect::<Vec<_>>())
        });
        Some(format!("recursion on {}", inputs.collect::<Vec<_>>().join("; ")))
    }

    fn set_budget(&mut self, budget: Budget) {
        self.bytes_a_worker = budget.bytes;
        Arc::get_mut(&mut self.body).into_iter().for_each(|body| body.set_budget(&budget));
    }

    fn exchanges(&self) -> bool {
        true
    }

    fn open_sender(&self, _worker: Worker, input: usize) -> Result<Box<dyn Operator>> {
        Ok(Box::new(SendTo::first().only(self.body.demands().swap_remove(input))))
    }
}

struct Rounds {
    body: Arc<Body>,
    /// The first is the rows of the last round.
    inputs: Vec<Vec<RecordBatch>>,
    seen: Option<(KeyCodec, KeyTable)>,
    enough: u64,
    read: Demand,
    max_bytes: usize,
    is_first: bool,
}

impl Rounds {
    fn unseen(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some((codec, table)) = &mut self.seen else { return Ok(batch) };
        let columns = hidden::columns(&batch, &self.body.inlets()[0].fields)?;
        // Keys are numbered as they are first met.
        let mut next = table.id_limit();
        let ids = table.intern(&codec.encode(&columns, batch.num_rows())?);
        keep_rows(&batch, |row| {
            let is_new = ids[row] as usize == next;
            next += usize::from(is_new);
            is_new
        })
    }

    fn run(&mut self, output: &mut dyn Output) -> Result<()> {
        let mut given = 0;
        for _ in 0..MAX_ROUNDS {
            for batch in std::mem::take(&mut self.inputs[0]) {
                let batch = self.unseen(batch)?;
                let places = given..given + batch.num_rows() as u64;
                given = places.end;
                let order = Some(Hidden::Order.name()).filter(|name| self.read.has(name));
                let order = order.map(|name| (name, Arc::new(UInt64Array::from_iter_values(places)) as ArrayRef));
                output.emit(0, hidden::batch(batch.num_rows(), self.read.select(&batch).chain(order))?)?;
                self.inputs[0].extend(Some(batch).filter(|batch| batch.num_rows() > 0));
            }
            if self.inputs[0].is_empty() || given >= self.enough {
                return Ok(());
            }
            self.check_size()?;
            self.inputs[0] = self.body.run(&self.inputs)?;
        }
        Err(endless(format_args!("has not ended after {MAX_ROUNDS} rounds"), ""))
    }

    fn check_size(&self) -> Result<()> {
        if self.state_bytes() > self.max_bytes {
            return Err(endless("has outgrown the job's memory", "; or raise `--memory`"));
        }
        Ok(())
    }
}

fn endless(problem: impl std::fmt::Display, more_help: &str) -> Error {
    Error::data(format!("a recursive query {problem}"))
        .with_help(format!("give it a condition that ends it, or use `UNION` where the data has cycles{more_help}"))
}

impl Operator for Rounds {
    fn push(&mut self, input: usize, batch: RecordBatch, _: &mut dyn Output) -> Result<()> {
        self.inputs[input].push(compact(&batch)?);
        Ok(())
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        self.check_size()?;
        if progress.has_ended() {
            self.run(output)?;
            self.inputs.iter_mut().for_each(Vec::clear);
        }
        Ok(progress)
    }

    fn state_bytes(&self) -> usize {
        self.inputs.iter().flatten().map(weight).sum::<usize>() + self.seen.as_ref().map_or(0, |(_, seen)| seen.bytes())
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        let mut all =
            self.inputs.iter().enumerate().flat_map(|(input, rows)| rows.iter().map(move |rows| (input, rows)));
        all.try_for_each(|(input, rows)| output.emit(0, tagged::tag(rows.clone(), &input.to_string())?))
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        let input = tagged::kind(batch).parse().ok().and_then(|input: usize| self.inputs.get_mut(input));
        if let Some(input) = input.filter(|_| self.is_first) {
            input.push(tagged::tag(batch.clone(), "")?);
        }
        Ok(())
    }
}

//! One worker's share of an iteration.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::UInt32Type;
use penstock_operators::keys::{keep_own, rows_by_owner, scatter};
use penstock_operators::rounds::{SHARE, Tally, unfinished};
use penstock_operators::tagged;
use penstock_plan::{BATCH_ROWS, Budget, Error, Operator, Output, Progress, Result, Worker, hidden};
use serde::{Deserialize, Serialize};

use crate::edges::Edges;
use crate::numbering::Numbering;
use crate::program::Outbox;
use crate::slots::Slots;
use crate::transform::{EDGE_COLUMNS, Recipe};
use crate::vertices::{VERTICES, Vertices};
use crate::{Round, Vertex, VertexProgram, failed};

/// Vertices that the sender's edges lead to. From then on it names each by its place among those that it has told of.
const DIRECTORY: &str = "directory";
/// Messages to vertices that are named in that way.
const ALONG_EDGES: &str = "along edges";
/// Messages to vertices that are named in full.
const ADDRESSED: &str = "addressed";
const PHASE: &str = "phase";

type Parcels = Vec<(usize, RecordBatch)>;

/// What the next step is for. All workers agree on it, and checkpoints keep it.
#[derive(Clone, Serialize, Deserialize)]
enum Phase {
    Loading,
    /// Workers learn of their vertices that are only targets.
    Meeting,
    /// The round of this number runs, after the one that is given.
    Running(u64, Round),
    Done,
}

pub struct Iteration<P: VertexProgram> {
    recipe: Arc<Recipe<P>>,
    worker: Worker,
    phase: Phase,
    vertices: Vertices<P>,
    edges: Edges<P::Edge>,
    targets: Numbering<P::Id>,
    /// For each target, its worker and its place in the directory that went there; `None` until those are made.
    addresses: Option<Vec<(u32, u32)>>,
    /// For each worker, the vertices here that its directory lists.
    directories: Vec<Vec<u32>>,
    outbox: Outbox<P>,
    /// What is left to send in this step, once that has been worked out.
    parcels: Option<VecDeque<(usize, RecordBatch)>>,
    /// Each worker's totals, and whether it leaves any vertex active.
    tally: Tally<(Vec<f64>, bool)>,
}

impl<P: VertexProgram> Iteration<P> {
    pub fn new(recipe: Arc<Recipe<P>>, worker: Worker, budget: Option<&Budget>) -> Result<Self> {
        let numbering = || Numbering::new(&recipe.vertex, recipe.tables.id);
        Ok(Self {
            worker,
            phase: Phase::Loading,
            vertices: Vertices::new(recipe.program.clone(), numbering()?),
            edges: Edges::new(recipe.tables.edge, budget),
            targets: numbering()?,
            addresses: None,
            directories: vec![Vec::new(); worker.count],
            outbox: Outbox { along_edges: Slots::default(), addressed: Vec::new(), round: Round::default() },
            parcels: None,
            tally: Tally::default(),
            recipe,
        })
    }

    fn add_edges(&mut self, batch: &RecordBatch) -> Result<()> {
        let (sources, targets) = (self.vertices.number(batch.column(0))?, self.targets.number(batch.column(1))?);
        self.edges.add(sources, targets, batch.column(2).clone())
    }

    /// Sorts the edges, and tells each worker which of its vertices they lead to. Done once in each run.
    fn introduce(&mut self, parcels: &mut Parcels) -> Result<()> {
        self.edges.sort()?;
        self.outbox.along_edges.grow(self.targets.ids.len());
        let (mut addresses, mut listed) = (vec![(0, 0); self.targets.ids.len()], vec![0; self.worker.count]);
        for run in self.targets.runs(BATCH_ROWS) {
            let shares = rows_by_owner(&self.targets.keys(&self.targets.column(&run)?)?, self.worker.count);
            for (owner, rows) in shares.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
                let targets: Vec<u32> = rows.into_iter().map(|row| run[row as usize]).collect();
                for &target in &targets {
                    addresses[target as usize] = (owner as u32, listed[owner]);
                    listed[owner] += 1;
                }
                let sender: ArrayRef = Arc::new(UInt32Array::from_value(self.worker.index as u32, targets.len()));
                let columns = [("vertex", self.targets.column(&targets)?), ("sender", sender)];
                parcels.push((owner, tagged::tag(hidden::batch(targets.len(), columns)?, DIRECTORY)?));
            }
        }
        self.addresses = Some(addresses);
        Ok(())
    }

    /// Runs the program on the active vertices.
    fn compute(&mut self, last_round: &Round) -> Result<()> {
        let (Vertices { numbering, values, awake, inbox, .. }, program) = (&mut self.vertices, &*self.recipe.program);
        let active = inbox.list_with(std::mem::take(awake));
        let mut active = active.into_iter().map(|vertex| vertex as usize).peekable();
        while let Some(&first) = active.peek() {
            let (on_page, page) = self.edges.page_of(first)?;
            let page_start = self.edges.start(on_page.start);
            while let Some(number) = active.next_if(|&number| number < on_page.end) {
                let edges = self.edges.start(number) - page_start..self.edges.start(number + 1) - page_start;
                let mut vertex = Vertex {
                    id: &numbering.ids[number],
                    value: &mut values[number],
                    program,
                    last_round,
                    targets: &page.targets[edges.clone()],
                    target_ids: &self.targets.ids,
                    edges: &page.values[edges],
                    outbox: &mut self.outbox,
                    stays_active: false,
                };
                program.compute(&mut vertex, inbox.take(number as u32)).map_err(failed)?;
                awake.extend(vertex.stays_active.then_some(number as u32));
            }
        }
        Ok(())
    }

    /// Empties the outbox into parcels.
    fn pack(&mut self, parcels: &mut Parcels) -> Result<()> {
        let (Outbox { along_edges, addressed, round }, before) = (&mut self.outbox, parcels.len());
        let addresses = self.addresses.as_deref().unwrap_or_default();
        for targets in along_edges.list_with(Vec::new()).chunks(BATCH_ROWS * self.worker.count) {
            let mut shares: Vec<Vec<(u32, P::Message)>> = (0..self.worker.count).map(|_| Vec::new()).collect();
            for &target in targets {
                let (owner, place) = addresses[target as usize];
                shares[owner as usize].extend(along_edges.take(target).map(|message| (place, message)));
            }
            for (owner, messages) in shares.iter().enumerate().filter(|(_, messages)| !messages.is_empty()) {
                parcels.push((owner, tagged::single(ALONG_EDGES, (self.worker.index, messages))?));
            }
        }
        while !addressed.is_empty() {
            let (ids, messages): (Vec<_>, Vec<_>) =
                addressed.drain(addressed.len().saturating_sub(BATCH_ROWS)..).unzip();
            let ids = cast(&(self.recipe.tables.id.write)(ids)?, self.recipe.vertex.data_type())?;
            let batch = hidden::batch(messages.len(), [("vertex", ids), ("message", tagged::encode(messages)?)])?;
            let keys = |batch: &RecordBatch| self.targets.keys(batch.column(0));
            scatter(tagged::tag(batch, ADDRESSED)?, keys, self.worker.count, parcels)?;
        }
        let leaves_active = parcels.len() > before || !self.vertices.awake.is_empty();
        parcels.extend(Tally::messages(self.worker, &(std::mem::take(&mut round.totals), leaves_active))?);
        Ok(())
    }

    fn parcels_of_step(&mut self) -> Result<Parcels> {
        let mut parcels = Vec::new();
        if matches!(self.phase, Phase::Meeting | Phase::Running(..)) && self.addresses.is_none() {
            self.introduce(&mut parcels)?;
        }
        if let Phase::Running(number, last_round) = self.phase.clone() {
            self.outbox.round.number = number;
            self.compute(&last_round)?;
            self.pack(&mut parcels)?;
        }
        Ok(parcels)
    }

    fn end_round(&mut self, number: u64, output: &mut dyn Output) -> Result<()> {
        let (mut round, mut goes_on) = (Round { number, totals: Vec::new() }, false);
        for (totals, leaves_active) in self.tally.take() {
            totals.into_iter().enumerate().for_each(|(index, amount)| round.add(index, amount));
            goes_on |= leaves_active;
        }
        self.vertices.end_round();
        if self.recipe.program.is_done(&round).map_err(failed)? || !goes_on {
            self.vertices.finish(&self.recipe.tables, output)?;
            *self = Self { phase: Phase::Done, ..Self::new(self.recipe.clone(), self.worker, None)? };
        } else if number + 1 >= self.recipe.program.max_rounds() {
            let error =
                Error::data(format!("it did not converge: vertices are still active after {} rounds", number + 1));
            return Err(error.with_help("let vertices fall silent once they stop changing, or raise `max_rounds`"));
        } else {
            self.phase = Phase::Running(number + 1, round);
        }
        Ok(())
    }
}

impl<P: VertexProgram> Operator for Iteration<P> {
    fn push(&mut self, _input: usize, batch: RecordBatch, _output: &mut dyn Output) -> Result<()> {
        match tagged::kind(&batch) {
            DIRECTORY => {
                let sender = batch.column(1).as_primitive::<UInt32Type>().value(0);
                self.directories[sender as usize].extend(self.vertices.number(batch.column(0))?);
            }
            ALONG_EDGES => {
                let (sender, messages): (usize, Vec<(u32, P::Message)>) = tagged::from_single(&batch)?;
                let directory = &self.directories[sender];
                self.vertices
                    .deliver(messages.into_iter().map(|(place, message)| (directory[place as usize], message)));
            }
            ADDRESSED => {
                let vertices = self.vertices.number(batch.column(0))?;
                self.vertices.deliver(vertices.into_iter().zip(tagged::decode(batch.column(1))?));
            }
            SHARE => self.tally.receive(&batch)?,
            _ if matches!(self.phase, Phase::Loading) => self.add_edges(&batch)?,
            _ => return Err(Error::internal("edges came after the end of the input")),
        }
        Ok(())
    }

    fn next_message(&mut self) -> Result<Option<(usize, RecordBatch)>> {
        if self.parcels.is_none() {
            self.parcels = Some(self.parcels_of_step()?.into());
        }
        Ok(self.parcels.as_mut().and_then(VecDeque::pop_front))
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        self.parcels = None;
        match self.phase {
            Phase::Loading if progress.has_ended() => self.phase = Phase::Meeting,
            Phase::Meeting => {
                self.vertices.awake = (0..self.vertices.values.len() as u32).collect();
                self.phase = Phase::Running(0, Round::default());
            }
            Phase::Running(number, _) => self.end_round(number, output)?,
            Phase::Loading | Phase::Done => {}
        }
        Ok(if matches!(self.phase, Phase::Done) { progress } else { unfinished(progress) })
    }

    fn state_bytes(&self) -> usize {
        self.vertices.bytes() + self.edges.bytes() + self.targets.bytes() + self.outbox.along_edges.bytes()
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        output.emit(0, tagged::single(PHASE, &self.phase)?)?;
        self.vertices.snapshot(output)?;
        self.edges.list(|sources, targets, values| {
            let columns = [self.vertices.numbering.column(sources)?, self.targets.column(targets)?, values];
            output.emit(0, hidden::batch(sources.len(), EDGE_COLUMNS.into_iter().zip(columns))?)
        })
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        if tagged::kind(batch) == PHASE {
            return tagged::from_single(batch).map(|phase| self.phase = phase);
        }
        let own = keep_own(batch, &self.targets.keys(batch.column(0))?, self.worker)?;
        if tagged::kind(batch) == VERTICES { self.vertices.restore(&own) } else { self.add_edges(&own) }
    }
}

//! An iteration as a step of the plan.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::{FieldRef, Fields};
use penstock_operators::keys::{KeyCodec, scatter, signature};
use penstock_operators::rounds::result_shape;
use penstock_operators::select::keep_rows;
use penstock_plan::{Budget, Demand, Operator, Output, Port, Result, Shape, Transform, Worker, hidden};

use crate::VertexProgram;
use crate::iteration::Iteration;

/// The columns of an iteration's input.
pub const EDGE_COLUMNS: [&str; 3] = ["source", "target", "value"];

/// Turns a column into Rust values, and back.
pub struct Coder<T> {
    /// The values of a column.
    pub read: fn(&ArrayRef) -> Result<Vec<T>>,
    /// A column of values.
    pub write: fn(Vec<T>) -> Result<ArrayRef>,
}

impl<T> Clone for Coder<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Coder<T> {}

type MakeResult<V> = Box<dyn Fn(ArrayRef, Vec<V>) -> Result<Vec<ArrayRef>> + Send + Sync>;

/// How a program's types stand to columns.
pub struct Tables<P: VertexProgram> {
    /// For vertices.
    pub id: Coder<P::Id>,
    /// For what edges carry.
    pub edge: Coder<P::Edge>,
    /// The fields of the output.
    pub fields: Fields,
    /// Makes its columns, from some vertices and their last values.
    pub result: MakeResult<P::Value>,
}

pub struct Recipe<P: VertexProgram> {
    pub program: Arc<P>,
    pub tables: Tables<P>,
    pub vertex: FieldRef,
}

/// Runs a program on the graph whose edges are its input's [`EDGE_COLUMNS`].
pub struct Pregel<P: VertexProgram> {
    recipe: Arc<Recipe<P>>,
    description: String,
    signature: String,
    shape: Shape,
    budget: Option<Budget>,
}

impl<P: VertexProgram> Pregel<P> {
    /// `description` is part of the signature of its state, so it has to name all that gives that its meaning.
    pub fn new(input: &Shape, description: String, program: Arc<P>, tables: Tables<P>) -> Result<Self> {
        let edge = EDGE_COLUMNS.iter().map(|name| input.field(name).cloned()).collect::<Result<Vec<_>>>()?;
        KeyCodec::new(&edge[..1])?;
        let (shape, is_directed) = (result_shape(input, tables.fields.clone())?, program.is_directed());
        let signature =
            format!("{description}; directed {is_directed}; {}; {}", signature(&edge), signature(&shape.fields));
        let recipe = Arc::new(Recipe { program, tables, vertex: edge[0].clone() });
        Ok(Self { recipe, description, signature, shape, budget: None })
    }
}

impl<P: VertexProgram> Transform for Pregel<P> {
    fn describe(&self) -> String {
        format!("{}, in rounds", self.description)
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.shape.clone())]
    }

    fn prune(&mut self, _outputs: &[Demand]) -> Result<Vec<Demand>> {
        Ok(vec![Demand::carried(EDGE_COLUMNS)])
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Iteration::new(self.recipe.clone(), worker, self.budget.as_ref())?))
    }

    fn state_signature(&self) -> Option<String> {
        Some(self.signature.clone())
    }

    fn set_budget(&mut self, budget: Budget) {
        self.budget = Some(budget);
    }

    fn exchanges(&self) -> bool {
        true
    }

    fn iterates(&self) -> bool {
        true
    }

    fn open_sender(&self, worker: Worker, _input: usize) -> Result<Box<dyn Operator>> {
        let codec = KeyCodec::new(std::slice::from_ref(&self.recipe.vertex))?;
        Ok(Box::new(Sender { codec, workers: worker.count, is_directed: self.recipe.program.is_directed() }))
    }
}

/// Sends each edge to the worker of its source.
struct Sender {
    codec: KeyCodec,
    workers: usize,
    is_directed: bool,
}

impl Operator for Sender {
    fn push(&mut self, _input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let [source, target, value] = EDGE_COLUMNS.map(|name| hidden::column(&batch, name).cloned());
        let (source, target, value) = (source?, target?, value?);
        let edges = |from: &ArrayRef, to: &ArrayRef| {
            hidden::batch(batch.num_rows(), EDGE_COLUMNS.into_iter().zip([from.clone(), to.clone(), value.clone()]))
        };
        let keys = |edges: &RecordBatch| self.codec.encode(&edges.columns()[..1], edges.num_rows());
        scatter(edges(&source, &target)?, keys, self.workers, output)?;
        if self.is_directed {
            return Ok(());
        }
        // A loop is one edge, whichever way it is taken.
        let compare = make_comparator(&source, &target, SortOptions::default())?;
        scatter(keep_rows(&edges(&target, &source)?, |row| compare(row, row).is_ne())?, keys, self.workers, output)
    }
}

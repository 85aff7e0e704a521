//! Vertex-centred iteration, and the graph algorithms that are built on it.
//!
//! Each vertex lives on one worker, with the edges that leave it. A round runs a [`VertexProgram`] on the vertices that
//! are active. What they send is combined for each target before it leaves the worker, and once more as it arrives.

mod algorithms;
mod components;
mod edges;
mod input;
mod iteration;
mod names;
mod numbering;
mod page_rank;
mod program;
mod shortest_paths;
mod slots;
mod transform;
mod vertices;

pub use algorithms::{Algorithm, GraphOptions, plan};
pub use program::{Round, Vertex, VertexProgram};
pub use transform::{Coder, Pregel, Tables};

/// What a user's function returns if it can fail. Any error ends the job, with its message and the step's name.
pub type Fallible<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A user's error as one of ours, which it may be already.
pub fn failed(error: Box<dyn std::error::Error + Send + Sync>) -> penstock_plan::Error {
    error.downcast().map_or_else(|error| penstock_plan::Error::data(error.to_string()), |ours| *ours)
}

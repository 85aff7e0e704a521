//! Expressions as functions from a batch to a column.
//!
//! Text is parsed (`syntax`), and its names are resolved against the input (`bind`). The language's `rules` then give
//! each operation its types and its kernel, which makes a tree of nodes to evaluate (`node`). A kernel is one of ours
//! (`kernels`) where the meaning or the speed calls for it, and otherwise DataFusion's (`library`).
//!
//! DataFusion is given one operation at a time, never the whole tree: its rewrites may move an operand out from under
//! the condition that guards it, and its integer arithmetic wraps.
//!
//! Python and JavaScript (`script`) are called through an interpreter, but for the common forms of Python, which are
//! translated to the same nodes (`python`).

mod aggregate;
mod bind;
mod clock;
mod expression;
mod grammar;
mod kernels;
mod library;
pub mod logical;
mod node;
mod python;
mod restrict;
mod rules;
mod script;
mod syntax;

pub use aggregate::{Aggregate, aggregate_names};
pub use clock::Clock;
pub use expression::{Expr, Language};
pub use library::from_datafusion;
pub use penstock_script::{Code, Interpreter, Limits, RowError, check_packages, end_python};
pub use script::Script;

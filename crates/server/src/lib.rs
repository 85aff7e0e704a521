//! `penstock serve`: jobs, data pipelines, topics and the console, on one port and one SQLite database.
//!
//! The service is a list of `Part`s around one `Service`. A part's handlers are plain blocking functions of a
//! `Call`, and its tables are in a `.sql` file that `database` lists.

mod alerts;
pub mod auth;
mod bodies;
pub mod clock;
mod console;
mod database;
mod error;
pub mod jobs;
mod monitoring;
mod names;
mod paging;
pub mod pipelines;
mod routes;
mod serve;
mod service;
pub mod topics;

use std::sync::Arc;

pub use error::{Code, Error, Result};
pub use serve::serve;
use service::Service;
pub use service::{Config, Tls};

/// Everything that the service is made of.
const PARTS: &[Part] = &[
    auth::PART,
    clock::PART,
    topics::PART,
    jobs::PART,
    pipelines::PART,
    alerts::PART,
    console::PART,
    monitoring::PART,
];

/// What one module adds to the service. Write `Part { routes, ..Part::NONE }`.
struct Part {
    /// Its rows of the table of routes.
    pub routes: fn() -> Vec<routes::Route>,
    /// Called once inside the Tokio runtime, before the first request, to spawn its background tasks.
    pub start: fn(&Arc<Service>) -> Result<()>,
    /// Called inside the transaction that changes a job's state, with the job as it now is, so that no crash can come
    /// between the change and what follows from it. It is not called for a job's creation. An error undoes the change.
    pub job_changed: fn(&Service, &database::Transaction<'_>, &jobs::Job) -> Result<()>,
    /// Adds its figures to `/metrics`, for the projects that the caller may see.
    pub metrics: fn(&routes::Call, &mut monitoring::Metrics) -> Result<()>,
}

impl Part {
    /// A part that adds nothing.
    pub const NONE: Self =
        Self { routes: Vec::new, start: |_| Ok(()), job_changed: |_, _, _| Ok(()), metrics: |_, _| Ok(()) };
}

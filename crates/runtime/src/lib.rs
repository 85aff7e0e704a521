//! Runs a plan on timely dataflow.
//!
//! A job moves in numbered steps, which are timely's timestamps. Each worker runs every stage of the plan; timely
//! carries batches between stages and workers, and says when a step has wholly arrived.

mod credit;
mod job;
mod mail;
mod pacer;
mod parcel;
mod signals;
mod stage;
mod status;
mod worker;

pub use job::{Job, Settings};
pub use status::Status;

//! Kafka, Pub/Sub and the formats of their messages.
//!
//! A source takes a batch of messages from its client, decodes their payloads (`format`), and gives them as rows or
//! sets them aside (`intake`). A sink is two steps: [`Encode`] makes rows into messages and has the error output, and
//! the sink itself only delivers them.

mod encode;
pub mod format;
mod intake;
pub mod kafka;
pub mod pubsub;

pub use encode::{Encode, Envelope};
pub use intake::{Reception, Timing};

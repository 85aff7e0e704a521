//! Columns to and from text, JSON and one another.

mod convert;
mod encode;
mod event_time;
pub mod frames;
mod json_rows;
mod json_schema;
mod unify;

pub use convert::convert;
pub use encode::{Encoder, TIME_MARK, write_json_string};
pub use event_time::{BadTime, all_event_times, can_be_event_time, event_times};
pub use json_rows::{from_json_rows, from_json_values, to_json_rows};
pub use json_schema::{fields_from_json_schema, type_from_json_schema};
pub use unify::{canonical_type, map_type, unify};

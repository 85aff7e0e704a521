//! BigQuery's tables, at Google or in the local cloud.
//!
//! Rows are held to a table's `schema` before they are sent (`conform`, `prepare`), by the rules that BigQuery has for
//! JSON (`scalar`, `json`), so that a bad one can be set aside by itself. In the local cloud a table is a Delta table;
//! at Google it is read and written through the Storage API (`remote`).

mod conform;
mod dead_letter;
mod dialect;
mod json;
mod json_to_rows;
mod name;
mod prepare;
mod remote;
mod scalar;
mod schema;
mod table;
#[cfg(test)]
mod tests;

pub use dead_letter::to_dead_letter;
pub use dialect::to_standard_sql;
pub use json_to_rows::{JsonOptions, JsonToRows};
pub use name::TableName;
pub use prepare::Prepare;
pub use remote::{Selection, StorageSource};
pub use schema::Schema;
pub use table::{Disposition, WriteOptions};

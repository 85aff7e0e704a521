//! Grouping keys: their packed form, the table that numbers them, and the worker that each belongs to.

mod arena;
mod codec;
mod packed;
mod route;
mod table;

pub use codec::{KeyCodec, signature, with_one_zero};
pub use packed::Keys;
pub use route::{keep_own, rows_by_owner, rows_by_part, scatter};
pub use table::{KeyId, KeyTable, NO_KEY};

//! Reads text, CSV, JSON, Parquet and Avro from files, objects and pipes.
//!
//! Planning lists the files (`listing`), samples them (`survey`, `tally`) and decides the columns (`columns`). In the
//! run, a worker claims the next piece of a file (`board`, `partitions`), which is cut at a record's end (`chunker`).
//! It then splits that piece into cells (`lines`, `csv`, `json`) and converts the columns that later steps read
//! (`layout`, `cells`), while other workers claim the pieces after it. A checkpoint stores what is left
//! (`position`), and each run deals that among its hosts (`shares`).

mod access;
mod avro;
mod board;
mod cells;
mod chunk;
mod chunker;
mod columns;
mod csv;
mod cursor;
mod instants;
mod json;
mod layout;
mod learned;
mod lines;
mod listing;
mod match_all;
mod objects;
mod options;
mod parquet;
mod partitions;
mod pipe;
mod position;
mod ranges;
mod reader;
mod records;
mod scalar;
mod shares;
mod simd;
mod source;
mod stamp;
mod stated;
mod statistics;
mod survey;
mod tally;
#[cfg(test)]
mod tests;
mod waiting;
mod watch;

pub use avro::keep_uuids_as_written;
pub use csv::Decimals;
pub use json::json_documents;
pub use learned::Learned;
pub use listing::matching_files;
pub use match_all::{EmptyMatch, MatchAll};
pub use options::{CsvOptions, EventTime, Header, ReadContext, ReadFormat, ReadOptions};
pub use parquet::guarded;
pub use pipe::peek_standard_input;
pub use reader::REJECTED_COLUMNS;
pub use records::escape_invalid;
pub use scalar::Scalar;
pub use source::FileSource;
pub use stated::shielded;
pub use waiting::Waiting;

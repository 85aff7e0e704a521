//! Writes rows as text, CSV, JSON lines, Parquet or Avro, to files, to a bucket or to standard output.
//!
//! Each worker encodes and compresses its own rows into chunks ([`format`]), and appends them to a
//! [`Destination`](destination::Destination): shards that a commit makes visible, or standard output.

mod avro;
mod commit;
mod compression;
mod conform;
mod container;
mod csv;
mod dated;
mod declared;
mod destination;
mod format;
mod lines;
mod local;
mod naming;
mod parquet;
mod remote;
mod shards;
mod staged;
mod standard_output;
mod storage;
#[cfg(test)]
mod tests;
mod windows;
mod writer;

use std::sync::Arc;

use penstock_plan::{Error, Flow, Result, Shape, Sink};

pub use avro::avro_schema;
pub use conform::conform_all;
pub(crate) use csv::Csv;
pub use dated::DatePatterns;
pub use declared::avro_columns;
use format::Format;
pub(crate) use lines::Lines;
pub use parquet::{ROW_GROUP_BYTES, into_io, properties as parquet_properties};
use shards::Shards;
use standard_output::StandardOutput;

/// How rows are spelled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteFormat {
    /// A line for each value of the one column.
    Text,
    /// Delimited text.
    Csv {
        /// What stands between cells.
        delimiter: char,
        /// Whether each shard starts with the columns' names.
        header: bool,
        /// Whether text that a spreadsheet would run as a formula gets a `'` before it.
        spreadsheet: bool,
    },
    /// A JSON object on each line.
    Json,
    /// Apache Parquet.
    Parquet {
        /// The compression of its pages; snappy by default.
        codec: Option<String>,
    },
    /// Apache Avro container files.
    Avro {
        /// The compression of its blocks; deflate by default.
        codec: Option<String>,
    },
}

/// What a [`file_sink`] writes, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WriteOptions {
    /// What each file's path or URL starts with, or `-` for standard output.
    pub path: String,
    /// How rows are spelled.
    pub format: WriteFormat,
    /// What each file's name ends with.
    pub file_name_suffix: Option<String>,
    /// How many files to write. By default, or with 0, one for each worker that has rows.
    pub num_shards: Option<usize>,
    /// What stands between the path and the suffix. Runs of `S` and `N` are the shard's index and their count.
    pub shard_name_template: Option<String>,
    /// Adds files under unique names and replaces none. Nothing is created, not even the folder, until a row comes.
    pub keep_earlier: bool,
    /// Names each window's files as Google's templates do, with these patterns in the path's folders.
    pub window_names: Option<DatePatterns>,
    /// The JSON of an Avro schema, which gives the columns and their types.
    pub schema: Option<String>,
}

impl WriteOptions {
    /// The defaults for all but the path and the format.
    pub fn new(path: impl Into<String>, format: WriteFormat) -> Self {
        Self {
            path: path.into(),
            format,
            file_name_suffix: None,
            num_shards: None,
            shard_name_template: None,
            keep_earlier: false,
            window_names: None,
            schema: None,
        }
    }
}

/// A sink of files, or of standard output, for rows of `shape` in a job that runs as `job` does. Nothing is created yet.
pub fn file_sink(shape: &Shape, options: WriteOptions, job: Flow) -> Result<Box<dyn Sink>> {
    if options.path.is_empty() {
        return Err(Error::pipeline("`path` is empty")
            .with_help("give what the files' names start with, or `-` for standard output")
            .about("path"));
    }
    let format = Arc::new(Format::new(&shape.fields, &options)?);
    Ok(match options.path.as_str() {
        "-" | "/dev/stdout" => Box::new(StandardOutput::new(Box::new(std::io::stdout()), format, shape, job)),
        _ => Box::new(Shards::new(options, format, shape, job)?),
    })
}

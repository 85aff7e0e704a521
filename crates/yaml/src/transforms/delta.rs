//! The source and the sink of Delta Lake tables.

use penstock_delta::{DeltaReadOptions, DeltaSink, DeltaSource, DeltaWriteOptions, WriteMode};
use penstock_io::read::ReadContext;
use penstock_plan::{Flow, Result, Shape, Sink, Source};

use super::read::event_time;
use super::{Build, Key, TransformType, location, names_under, optional, required};
use crate::tree::Node;
use crate::windowing::instant;

const TABLE: Key = required("table", "the table's folder, or its `s3://` or `gs://` URL");

pub const TYPES: &[TransformType] = &[
    TransformType {
        name: "ReadFromDelta",
        summary: "Reads one version of a Delta Lake table.",
        key_sets: &[&[
            TABLE,
            optional("version", "the version to read; the newest by default"),
            optional("timestamp", "a time, to read the table as it was then"),
            optional("event_time", "`field`, `max_delay` and `format` of the rows' event time"),
        ]],
        build: Build::Source(source),
    },
    TransformType {
        name: "WriteToDelta",
        summary: "Appends to a Delta Lake table, overwrites it, or upserts into it.",
        key_sets: &[&[
            TABLE,
            optional("mode", "`append` or `overwrite`"),
            optional("key", "the fields by which a row replaces an earlier one"),
            optional("partition_by", "the fields that the table's files are divided by"),
        ]],
        build: Build::Sink(sink),
    },
];

fn source(config: &Node, context: &ReadContext) -> Result<Box<dyn Source>> {
    let options = DeltaReadOptions {
        table: location(config, "table")?,
        version: config.read("version", Node::count)?.map(|version| version as u64),
        timestamp: config.read("timestamp", instant)?,
        event_time: config.read("event_time", event_time)?,
    };
    Ok(Box::new(DeltaSource::new(options, context)?))
}

fn sink(config: &Node, shape: &Shape, flow: Flow) -> Result<Box<dyn Sink>> {
    let modes = [("append", WriteMode::Append), ("overwrite", WriteMode::Overwrite)];
    let options = DeltaWriteOptions {
        table: location(config, "table")?,
        mode: config.read("mode", |mode| mode.choice("mode", &modes))?.unwrap_or_default(),
        key: names_under(config, "key")?,
        partition_by: names_under(config, "partition_by")?,
    };
    Ok(Box::new(DeltaSink::new(shape, options, flow)?))
}

//! Sources that read files.

use std::time::Duration;

use arrow::datatypes::{DataType, Fields};
use penstock_io::read::{
    CsvOptions, EmptyMatch, EventTime, FileSource, Header, MatchAll, ReadContext, ReadFormat, ReadOptions,
};
use penstock_plan::{Result, Shape, Source, Transform, types};
use penstock_values::{fields_from_json_schema, type_from_json_schema};

use super::{
    Build, DELIMITER_KEYS, ERROR_HANDLING, JSON_LAYOUT_KEYS, Key, TransformType, character, delimiter, json_lines,
    optional, path, required,
};
use crate::blame::point_into;
use crate::errors::error_output;
use crate::parse::map_or_its_text;
use crate::tree::Node;
use crate::windowing::{length, positive_length};

const FILE_KEYS: &[Key] = &[
    required("path", "a file, a folder or a glob, here or under `s3://` or `gs://`; or `-` for standard input"),
    optional("schema", "a JSON schema of the rows"),
    optional("encoding", "the text's encoding, such as `latin1`"),
    optional("event_time", "`field`, `max_delay`, `idle_after` and `format` of the rows' event time"),
    optional("watch", "the `interval` at which to look for new files"),
    ERROR_HANDLING,
];
const CSV_KEYS: &[Key] = &[
    optional("comment", "the character that starts a comment"),
    optional("header", "the header's row, from 0; or `null` if there is none"),
    optional("names", "a list of names for the columns"),
    optional("dtype", "a map from column to type, or one type for all"),
    optional("filename_column", "the name of a column to add, holding each row's file"),
];

pub const TYPES: &[TransformType] = &[
    TransformType {
        name: "ReadFromText",
        summary: "Reads each line into the field `line`.",
        key_sets: &[FILE_KEYS],
        build: Build::Source(|config, context| source(config, ReadFormat::Text, context)),
    },
    TransformType {
        name: "ReadFromCsv",
        summary: "Reads delimited text.",
        key_sets: &[FILE_KEYS, DELIMITER_KEYS, CSV_KEYS],
        build: Build::Source(csv),
    },
    TransformType {
        name: "ReadFromJson",
        summary: "Reads JSON lines, or an array of objects.",
        key_sets: &[FILE_KEYS, JSON_LAYOUT_KEYS],
        build: Build::Source(|config, context| {
            json_lines(config).and_then(|_| source(config, ReadFormat::Json, context))
        }),
    },
    TransformType {
        name: "ReadFromParquet",
        summary: "Reads Parquet.",
        key_sets: &[FILE_KEYS, &[optional("columns", "the columns to read")]],
        build: Build::Source(|config, context| {
            source(config, ReadFormat::Parquet { columns: config.read("columns", Node::names)? }, context)
        }),
    },
    TransformType {
        name: "ReadFromAvro",
        summary: "Reads Avro container files.",
        key_sets: &[FILE_KEYS],
        build: Build::Source(|config, context| source(config, ReadFormat::Avro, context)),
    },
    TransformType {
        name: "MatchAll",
        summary: "Lists the files that each row's pattern matches.",
        key_sets: &[&[
            optional("file_pattern", "the field that holds the pattern; by default the only one"),
            optional("empty_match_treatment", "`ALLOW` (the default), `DISALLOW` or `ALLOW_IF_WILDCARD`"),
        ]],
        build: Build::Transform(match_all),
    },
];

fn source(config: &Node, format: ReadFormat, context: &ReadContext) -> Result<Box<dyn Source>> {
    let options = ReadOptions {
        path: path(config)?,
        format,
        schema: config.read("schema", schema)?,
        encoding: config.read("encoding", Node::string)?,
        event_time: config.read("event_time", event_time)?,
        watch: config.read("watch", watch)?,
        error_output: error_output(config)?,
        infer_times: false,
    };
    Ok(Box::new(FileSource::new(options, context)?))
}

fn match_all(config: &Node, input: &Shape) -> Result<Box<dyn Transform>> {
    let choices = [
        ("ALLOW", EmptyMatch::Allow),
        ("DISALLOW", EmptyMatch::Disallow),
        ("ALLOW_IF_WILDCARD", EmptyMatch::AllowIfWildcard),
    ];
    let empty = config.read("empty_match_treatment", |node| node.choice("treatment", &choices))?;
    let field = config.read("file_pattern", Node::string)?;
    Ok(Box::new(MatchAll::new(input, field.as_deref(), empty.unwrap_or(EmptyMatch::Allow))?))
}

pub(super) fn schema(node: &Node) -> Result<Fields> {
    fields_from_json_schema(&map_or_its_text(node)?.to_json()?).map_err(|error| point_into(error, node))
}

pub(super) fn event_time(node: &Node) -> Result<EventTime> {
    node.check_keys("`event_time`", &["field", "max_delay", "idle_after", "format"])?;
    Ok(EventTime {
        field: node.require("field")?.string()?,
        max_delay: node.read("max_delay", length)?.unwrap_or(0),
        idle_after: node.read("idle_after", positive_length)?,
        format: node.read("format", Node::string)?,
    })
}

fn watch(node: &Node) -> Result<Duration> {
    node.check_keys("`watch`", &["interval"])?;
    Ok(node
        .read("interval", positive_length)?
        .map_or(Duration::from_secs(1), |micros| Duration::from_micros(micros as u64)))
}

fn csv(config: &Node, context: &ReadContext) -> Result<Box<dyn Source>> {
    let mut options = csv_options(config)?;
    if let Some(for_all) = config.get("dtype").filter(|dtype| dtype.as_map().is_none()) {
        // Only the input can say which columns there are.
        let data_type = column_type(for_all)?;
        let ports = source(config, ReadFormat::Csv(options.clone()), context)?.ports();
        let names = ports.iter().take(1).flat_map(|port| &port.shape.fields).map(|field| field.name());
        let in_file = names.filter(|name| Some(*name) != options.filename_column.as_ref());
        options.types = in_file.map(|name| (name.clone(), data_type.clone())).collect();
    }
    source(config, ReadFormat::Csv(options), context)
}

fn csv_options(config: &Node) -> Result<CsvOptions> {
    let typed = config.get("dtype").and_then(Node::as_map).unwrap_or_default().iter();
    Ok(CsvOptions {
        delimiter: delimiter(config)?,
        comment: config.read("comment", character)?,
        header: config.entry("header").map(|entry| header(&entry.node)).transpose()?.unwrap_or_default(),
        names: config.read("names", Node::names)?,
        types: typed.map(|entry| Ok((entry.key.to_string(), column_type(&entry.node)?))).collect::<Result<_>>()?,
        filename_column: config.read("filename_column", Node::string)?,
    })
}

fn header(node: &Node) -> Result<Header> {
    match (node.as_text(), node.boolean()) {
        _ if node.is_null() => Ok(Header::None),
        (Some("None"), _) | (_, Ok(false)) => Ok(Header::None),
        (Some("infer"), _) => Ok(Header::Infer),
        (_, Ok(true)) => Ok(Header::Row(0)),
        _ => node.count().map(Header::Row).map_err(|_| node.expected("the header's row, from 0, or `null`")),
    }
}

/// A type by its name in pandas or in JSON schema.
fn column_type(node: &Node) -> Result<DataType> {
    type Make = fn() -> DataType;
    const NAMES: &[(&[&str], Make)] = &[
        (&["string", "str", "object", "category"], || types::TEXT),
        (&["integer", "int", "int64", "int32", "int16", "int8"], || DataType::Int64),
        (&["number", "float", "float64", "float32", "double"], || DataType::Float64),
        (&["boolean", "bool"], || DataType::Boolean),
        (&["timestamp", "datetime64", "datetime64[ns]"], types::timestamp),
    ];
    if node.as_map().is_some() {
        return type_from_json_schema(&node.to_json()?).map_err(|error| point_into(error, node));
    }
    let choices: Vec<_> = NAMES.iter().flat_map(|(names, make)| names.iter().map(|name| (*name, *make))).collect();
    Ok(node.choice("type", &choices)?())
}

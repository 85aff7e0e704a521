//! Sinks that write files.

use penstock_io::write::{DatePatterns, WriteFormat, WriteOptions, file_sink};
use penstock_messages::format::avro_text;
use penstock_plan::{Flow, Result, Shape, Sink};

use super::{
    Build, DELIMITER_KEYS, JSON_LAYOUT_KEYS, Key, TransformType, delimiter, json_lines, optional, path, required,
};
use crate::parse::map_or_its_text;
use crate::tree::Node;

const FILE_KEYS: &[Key] = &[
    required("path", "the start of each file's name, or `-` for standard output"),
    optional("file_name_suffix", "the end of each file's name"),
    optional("num_shards", "how many files to write; 0 lets the job choose"),
    optional("shard_name_template", "the middle of each name, where runs of `S` and `N` are its index and the count"),
    optional("window_names", "`true`, or the patterns of `year` to `minute`, to name windows' files as Google does"),
];
const SCHEMA: Key = optional("schema", "an Avro schema, which gives the fields to write and their types");
const CSV_KEYS: &[Key] = &[
    optional("header", "whether each file starts with the columns' names"),
    optional("index", "`false`: rows have no index"),
    optional("spreadsheet", "whether to keep a spreadsheet from running text as a formula"),
];

pub const TYPES: &[TransformType] = &[
    TransformType {
        name: "WriteToText",
        summary: "Writes the rows' one field, a line each.",
        key_sets: &[FILE_KEYS],
        build: Build::Sink(|config, shape, flow| sink(config, WriteFormat::Text, shape, flow)),
    },
    TransformType {
        name: "WriteToCsv",
        summary: "Writes delimited text.",
        key_sets: &[FILE_KEYS, DELIMITER_KEYS, CSV_KEYS],
        build: Build::Sink(|config, shape, flow| sink(config, csv(config)?, shape, flow)),
    },
    TransformType {
        name: "WriteToJson",
        summary: "Writes JSON lines.",
        key_sets: &[FILE_KEYS, JSON_LAYOUT_KEYS],
        build: Build::Sink(|config, shape, flow| match json_lines(config)? {
            true => sink(config, WriteFormat::Json, shape, flow),
            false => Err(config.require("lines")?.error("only `lines: true` is supported")),
        }),
    },
    TransformType {
        name: "WriteToParquet",
        summary: "Writes Parquet.",
        key_sets: &[FILE_KEYS, &[optional("codec", "the compression, such as `snappy`, `zstd` or `none`"), SCHEMA]],
        build: Build::Sink(|config, shape, flow| {
            sink(config, WriteFormat::Parquet { codec: config.read("codec", Node::string)? }, shape, flow)
        }),
    },
    TransformType {
        name: "WriteToAvro",
        summary: "Writes Avro container files.",
        key_sets: &[FILE_KEYS, &[optional("codec", "the compression: `deflate`, `snappy`, `zstd` or `none`"), SCHEMA]],
        build: Build::Sink(|config, shape, flow| {
            sink(config, WriteFormat::Avro { codec: config.read("codec", Node::string)? }, shape, flow)
        }),
    },
];

fn sink(config: &Node, format: WriteFormat, shape: &Shape, flow: Flow) -> Result<Box<dyn Sink>> {
    let options = WriteOptions {
        path: path(config)?,
        format,
        file_name_suffix: config.read("file_name_suffix", Node::string)?,
        num_shards: config.read("num_shards", Node::count)?.filter(|shards| *shards > 0),
        shard_name_template: config.read("shard_name_template", Node::string)?,
        keep_earlier: false,
        window_names: config.read("window_names", date_patterns)?.flatten(),
        schema: config.read("schema", |node| map_or_its_text(node)?.to_json().map(avro_text))?,
    };
    file_sink(shape, options, flow)
}

fn date_patterns(node: &Node) -> Result<Option<DatePatterns>> {
    let mut patterns = DatePatterns::PARTS.map(|(_, usual, _)| String::from(usual));
    if node.as_map().is_none() {
        return Ok(node.boolean()?.then_some(DatePatterns(patterns)));
    }
    node.check_keys("`window_names`", &DatePatterns::PARTS.map(|(part, ..)| part))?;
    for (pattern, (part, usual, _)) in patterns.iter_mut().zip(DatePatterns::PARTS) {
        *pattern = node.read(part, Node::text)?.unwrap_or(usual).into();
    }
    Ok(Some(DatePatterns(patterns)))
}

fn csv(config: &Node) -> Result<WriteFormat> {
    if config.read("index", Node::boolean)? == Some(true) {
        return Err(config.require("index")?.error("only `index: false` is supported"));
    }
    Ok(WriteFormat::Csv {
        delimiter: delimiter(config)?.unwrap_or(','),
        header: config.read("header", Node::boolean)?.unwrap_or(true),
        spreadsheet: config.read("spreadsheet", Node::boolean)?.unwrap_or(false),
    })
}

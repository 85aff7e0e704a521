//! Transforms that look at one row at a time.

use penstock_operators::rowwise::{
    AssertEqual, Explode, Filter, Flatten, LogForTesting, LogLevel, MapToFields, Partition, Reshuffle,
    StripErrorMetadata, ToChangelog, ValidateWithSchema,
};
use penstock_plan::{Result, Shape, Transform};

use super::{Build, ERROR_HANDLING, LANGUAGE, TransformType, names_under, optional, required};
use crate::errors::handling_errors;
use crate::expression::Compiler;
use crate::parse::map_or_its_text;
use crate::tree::Node;

const LEVELS: &[(&str, LogLevel)] = &[("INFO", LogLevel::Info), ("ERROR", LogLevel::Error), ("DEBUG", LogLevel::Debug)];

pub const TYPES: &[TransformType] = &[
    TransformType {
        name: "MapToFields",
        summary: "Computes the fields of each row.",
        key_sets: &[&[
            required("fields", "a map from each new field's name to its expression"),
            optional("append", "whether to keep the input's fields too"),
            optional("drop", "the input's fields to leave out, with `append`"),
            ERROR_HANDLING,
            LANGUAGE,
        ]],
        build: Build::Transform(map_to_fields),
    },
    TransformType {
        name: "Filter",
        summary: "Keeps the rows that match.",
        key_sets: &[&[required("keep", "an expression that is true of the rows to keep"), ERROR_HANDLING, LANGUAGE]],
        build: Build::Transform(|config, shape| {
            let keep = Compiler::new(config, shape)?.predicate(config.require("keep")?)?;
            handling_errors(Filter::new(shape, keep)?, config, shape)
        }),
    },
    TransformType {
        name: "Explode",
        summary: "Gives a row for each item of a list.",
        key_sets: &[&[
            required("fields", "the name of a list field, or several"),
            optional("cross_product", "whether several lists are crossed or zipped"),
            ERROR_HANDLING,
        ]],
        build: Build::Transform(|config, shape| {
            let cross_product = config.read("cross_product", Node::boolean)?;
            handling_errors(Explode::new(shape, &names_under(config, "fields")?, cross_product)?, config, shape)
        }),
    },
    TransformType {
        name: "Flatten",
        summary: "Gives the rows of all its inputs.",
        key_sets: &[],
        build: Build::Merge(|_, shapes| Ok(Box::new(Flatten::new(shapes)?))),
    },
    TransformType {
        name: "Partition",
        summary: "Sends each row to one of several outputs.",
        key_sets: &[&[
            required("by", "an expression that gives an output's name"),
            required("outputs", "a list of the outputs' names"),
            optional("unknown_output", "the output for the other rows"),
            ERROR_HANDLING,
            LANGUAGE,
        ]],
        build: Build::Transform(|config, shape| {
            let by = Compiler::new(config, shape)?.value(config.require("by")?)?;
            let unknown_output = config.read("unknown_output", Node::string)?;
            handling_errors(Partition::new(shape, by, names_under(config, "outputs")?, unknown_output)?, config, shape)
        }),
    },
    TransformType {
        name: "ValidateWithSchema",
        summary: "Fails each row that does not match a JSON schema.",
        key_sets: &[&[required("schema", "a JSON schema of the rows"), ERROR_HANDLING]],
        build: Build::Transform(|config, shape| {
            let schema = map_or_its_text(config.require("schema")?)?.to_json()?;
            handling_errors(ValidateWithSchema::new(shape, schema)?, config, shape)
        }),
    },
    TransformType {
        name: "StripErrorMetadata",
        summary: "Turns the rows of an error output back into the rows that failed.",
        key_sets: &[],
        build: Build::Transform(|_, shape| Ok(Box::new(StripErrorMetadata::new(shape)?))),
    },
    TransformType {
        name: "Reshuffle",
        summary: "Spreads the rows evenly over the workers.",
        key_sets: &[&[optional("num_buckets", "the most workers to spread them over")]],
        build: Build::Transform(|config, shape| {
            Ok(Box::new(Reshuffle::new(shape, config.read("num_buckets", Node::positive_count)?)))
        }),
    },
    TransformType {
        name: "ToChangelog",
        summary: "Turns retractions into ordinary rows, marked by the field `retraction`.",
        key_sets: &[],
        build: Build::Transform(|_, shape| Ok(Box::new(ToChangelog::new(shape)?))),
    },
    TransformType {
        name: "LogForTesting",
        summary: "Prints each row on standard error, and passes it on.",
        key_sets: &[&[
            optional("level", "`INFO`, `ERROR` or `DEBUG`"),
            optional("prefix", "text before each row"),
            ERROR_HANDLING,
        ]],
        build: Build::Transform(|config, shape| {
            let level = config.read("level", |level| level.choice("level", LEVELS))?.unwrap_or(LogLevel::Info);
            let prefix = config.read("prefix", Node::string)?.unwrap_or_default();
            handling_errors(LogForTesting::new(shape, level, prefix)?, config, shape)
        }),
    },
    TransformType {
        name: "AssertEqual",
        summary: "Fails the job unless its input is these rows, in any order.",
        key_sets: &[&[required("elements", "a list of the expected rows")]],
        build: Build::Transform(|config, shape| {
            Ok(Box::new(AssertEqual::new(shape, config.require("elements")?.json_list()?)?))
        }),
    },
];

fn map_to_fields(config: &Node, shape: &Shape) -> Result<Box<dyn Transform>> {
    let compiler = Compiler::new(config, shape)?;
    let entries = config.require("fields")?.map()?.iter();
    let fields =
        entries.map(|entry| Ok((entry.key.to_string(), compiler.value(&entry.node)?))).collect::<Result<_>>()?;
    let append = config.read("append", Node::boolean)?.unwrap_or(false);
    handling_errors(MapToFields::new(shape, fields, append, &names_under(config, "drop")?)?, config, shape)
}

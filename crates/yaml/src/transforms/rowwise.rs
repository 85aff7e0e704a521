//! Transforms that look at one row at a time.

use penstock_operators::rowwise::{
    AssertEqual, Explode, Filter, Flatten, LogForTesting, LogLevel, MapToFields, Partition, ToChangelog,
};
use penstock_plan::{Result, Shape, Transform};

use super::{Build, LANGUAGE, TransformType, names_under, optional, required};
use crate::expression::Compiler;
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
            LANGUAGE,
        ]],
        build: Build::Transform(map_to_fields),
    },
    TransformType {
        name: "Filter",
        summary: "Keeps the rows that match.",
        key_sets: &[&[required("keep", "an expression that is true of the rows to keep"), LANGUAGE]],
        build: Build::Transform(|config, shape| {
            Ok(Box::new(Filter::new(shape, Compiler::new(config, shape)?.predicate(config.require("keep")?)?)?))
        }),
    },
    TransformType {
        name: "Explode",
        summary: "Gives a row for each item of a list.",
        key_sets: &[&[
            required("fields", "the name of a list field, or several"),
            optional("cross_product", "whether several lists are crossed or zipped"),
        ]],
        build: Build::Transform(|config, shape| {
            let cross_product = config.read("cross_product", Node::boolean)?;
            Ok(Box::new(Explode::new(shape, &names_under(config, "fields")?, cross_product)?))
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
            LANGUAGE,
        ]],
        build: Build::Transform(|config, shape| {
            let by = Compiler::new(config, shape)?.value(config.require("by")?)?;
            let unknown_output = config.read("unknown_output", Node::string)?;
            Ok(Box::new(Partition::new(shape, by, names_under(config, "outputs")?, unknown_output)?))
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
        key_sets: &[&[optional("level", "`INFO`, `ERROR` or `DEBUG`"), optional("prefix", "text before each row")]],
        build: Build::Transform(|config, shape| {
            let level = config.read("level", |level| level.choice("level", LEVELS))?.unwrap_or(LogLevel::Info);
            Ok(Box::new(LogForTesting::new(shape, level, config.read("prefix", Node::string)?.unwrap_or_default())?))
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
    Ok(Box::new(MapToFields::new(shape, fields, append, &names_under(config, "drop")?)?))
}

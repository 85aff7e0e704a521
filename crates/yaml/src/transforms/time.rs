//! Transforms that set or show a row's time and window.

use penstock_operators::time::{AssignTimestamps, ExtractWindowingInfo, WindowInto};
use penstock_plan::Result;

use super::{Build, ERROR_HANDLING, LANGUAGE, TransformType, optional, required};
use crate::errors::handling_errors;
use crate::expression::Compiler;
use crate::tree::Node;
use crate::windowing::{length, windowing};

pub const TYPES: &[TransformType] = &[
    TransformType {
        name: "AssignTimestamps",
        summary: "Sets each row's event time.",
        key_sets: &[&[
            required("timestamp", "an expression that gives a timestamp, epoch seconds or date-time text"),
            optional("max_delay", "how far the watermark of a stream stays behind the newest row"),
            LANGUAGE,
            ERROR_HANDLING,
        ]],
        build: Build::Transform(|config, shape| {
            let timestamp = Compiler::new(config, shape)?.value(config.require("timestamp")?)?;
            handling_errors(AssignTimestamps::new(shape, timestamp, config.read("max_delay", length)?)?, config, shape)
        }),
    },
    TransformType {
        name: "WindowInto",
        summary: "Sets the windows and the trigger of later groupings.",
        key_sets: &[&[required("windowing", "a map such as `{type: fixed, size: 1m}`")]],
        build: Build::Transform(|config, shape| {
            Ok(Box::new(WindowInto::new(shape, windowing(config.require("windowing")?)?)?))
        }),
    },
    TransformType {
        name: "ExtractWindowingInfo",
        summary: "Appends each row's time, window or pane as fields.",
        key_sets: &[&[optional("fields", "a list of items, or a map from each new field's name to its item")]],
        build: Build::Transform(|config, shape| Ok(Box::new(ExtractWindowingInfo::new(shape, items(config)?)?))),
    },
];

/// Each new field's name, with its item.
fn items(config: &Node) -> Result<Vec<(String, String)>> {
    if let Some(entries) = config.get("fields").and_then(Node::as_map) {
        return entries.iter().map(|entry| Ok((entry.key.to_string(), entry.node.string()?))).collect();
    }
    let default = || ["timestamp", "window_start", "window_end"].map(String::from).into();
    Ok(config
        .read("fields", Node::names)?
        .unwrap_or_else(default)
        .into_iter()
        .map(|item| (item.clone(), item))
        .collect())
}

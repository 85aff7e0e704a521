//! Sources whose rows are in the document.

use penstock_io::inline::{Create, TestEvent, TestStream};
use penstock_plan::Result;

use super::{Build, TransformType, optional, required};
use crate::tree::Node;
use crate::windowing::instant;

pub const TYPES: &[TransformType] = &[
    TransformType {
        name: "Create",
        summary: "Gives the rows that are listed.",
        key_sets: &[&[required("elements", "a list of rows"), optional("reshuffle", "a hint that changes no result")]],
        build: Build::Source(|config, context| {
            config.read("reshuffle", Node::boolean)?;
            Ok(Box::new(Create::new(&config.require("elements")?.json_list()?, context.streaming)?))
        }),
    },
    TransformType {
        name: "TestStream",
        summary: "Plays a script of rows, watermarks and clock readings.",
        key_sets: &[&[
            required("timestamp", "the field that holds each row's event time"),
            required("events", "a list of `{rows: [...]}`, `{watermark: T}` and `{clock: T}`"),
        ]],
        build: Build::Source(|config, _| {
            let events = config.require("events")?.list()?.iter().map(event).collect::<Result<_>>()?;
            Ok(Box::new(TestStream::new(config.require("timestamp")?.text()?, events)?))
        }),
    },
];

fn event(node: &Node) -> Result<TestEvent> {
    node.check_keys("an event", &["rows", "watermark", "clock"])?;
    let [entry] = node.map()? else {
        return Err(node.error("an event has exactly one of `rows`, `watermark` and `clock`"));
    };
    match &*entry.key {
        "rows" => entry.node.json_list().map(TestEvent::Rows),
        "watermark" => instant(&entry.node).map(TestEvent::Watermark),
        _ => instant(&entry.node).map(TestEvent::Clock),
    }
}

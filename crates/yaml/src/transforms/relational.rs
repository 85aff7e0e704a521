//! `Sort`, `Pipe`, which may sort too, and the source of Nexmark's events.

use penstock_expr::{Expr, Language};
use penstock_io::nexmark::Nexmark;
use penstock_io::program::{Pipe, PipeFormat, PipeOptions};
use penstock_io::read::ReadContext;
use penstock_operators::relational::{Over, Sort, SortKey};
use penstock_plan::{Flow, Result, Shape, Transform, types};

use super::grouping::descending;
use super::read::schema;
use super::{Build, TransformType, optional, required};
use crate::blame::point_into;
use crate::tree::Node;

const NEXMARK_RATE: usize = 10_000;

pub const TYPES: &[TransformType] = &[
    TransformType {
        name: "Sort",
        summary: "Puts all rows in one order.",
        key_sets: &[&[
            required("order_by", "a field's name or a list of them"),
            optional("descending", "whether the greatest come first, for all of `order_by` or as a list for each"),
        ]],
        build: Build::Transform(sort),
    },
    TransformType {
        name: "Pipe",
        summary: "Streams each worker's rows through a program.",
        key_sets: &[&[
            required("command", "a list of the program and its arguments"),
            optional("format", "`text`, `csv` or `json`"),
            optional("sort_by", "the fields by which rows are sent to workers and sorted first"),
            optional("schema", "a JSON schema of the rows that the program writes"),
        ]],
        build: Build::Learner(pipe),
    },
    TransformType {
        name: "ReadFromNexmark",
        summary: "Gives the events of the Nexmark benchmark, as `person`, `auction` and `bid`.",
        key_sets: &[&[
            optional("events", "how many events there are; endless by default"),
            optional("rate", "the events in each second"),
        ]],
        build: Build::Source(|config, context| {
            let events = config.read("events", Node::count)?.map(|events| events as u64);
            let rate = config.read("rate", Node::positive_count)?.unwrap_or(NEXMARK_RATE);
            Ok(Box::new(Nexmark::new(events, rate, context.streaming)))
        }),
    },
];

/// The columns that a node names, of which there has to be one.
fn columns(names: &Node, shape: &Shape) -> Result<Vec<Expr>> {
    if names.one_or_list().is_empty() {
        return Err(names.expected("at least one field"));
    }
    let column = |name: &Node| Ok(Expr::column(shape.field(name.text()?).map_err(|error| point_into(error, name))?));
    names.one_or_list().iter().map(column).collect()
}

fn sort(config: &Node, shape: &Shape) -> Result<Box<dyn Transform>> {
    let columns = columns(config.require("order_by")?, shape)?;
    let directions = descending(config, columns.len(), false)?;
    let order =
        columns.into_iter().zip(directions).map(|(expr, descending)| SortKey { expr, descending, nulls_first: false });
    Ok(Box::new(Sort::new(shape, order.collect(), 0, None)?))
}

fn pipe(config: &Node, shape: &Shape, context: &ReadContext) -> Result<Box<dyn Transform>> {
    let formats = [("text", PipeFormat::Text), ("csv", PipeFormat::Csv), ("json", PipeFormat::Json)];
    let format = config.read("format", |node| node.choice("format", &formats))?.unwrap_or(PipeFormat::Text);
    let words = config
        .require("command")?
        .list()
        .map_err(|error| error.with_help("no shell splits it: write [awk, -f, map.awk], or [sh, -c, SCRIPT]"))?;
    let options = PipeOptions {
        command: words.iter().map(Node::string).collect::<Result<_>>()?,
        format,
        schema: config.read("schema", schema)?,
        sort: config.read("sort_by", |names| shuffle(names, format, shape))?,
    };
    Ok(Box::new(Pipe::new(shape, options, &context.learned)?))
}

/// The step that brings each key's rows to one worker, and sorts them by key.
fn shuffle(names: &Node, format: PipeFormat, shape: &Shape) -> Result<Box<dyn Transform>> {
    if shape.flow != Flow::Batch {
        return Err(names
            .error("a stream can't be sorted, so `sort_by` needs a batch")
            .with_help("leave it out, or group with `Combine`"));
    }
    let mut keys = columns(names, shape)?;
    if let ([only], PipeFormat::Text) = (&shape.fields[..], format)
        && *only.data_type() == types::TEXT
    {
        // A reducer takes a line's key to end at its first tab.
        let key = format!("split_part(`{}`, chr(9), 1)", only.name().replace('`', "``"));
        keys = vec![Expr::compile(&key, Language::Sql, shape)?];
    }
    let unwindowed = Shape { ordered: shape.ordered, ..Shape::of_source(shape.fields.clone(), shape.flow, false) };
    Ok(Box::new(Over::new(&unwindowed, keys, Vec::new(), Vec::new(), None)?))
}

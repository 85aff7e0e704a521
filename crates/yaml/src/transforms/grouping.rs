//! Transforms that bring a key's rows together.

use penstock_expr::{Aggregate, Expr, Language};
use penstock_operators::deduplicate;
use penstock_operators::grouping::{Combiner, Grouping};
use penstock_plan::{Result, Shape, Transform};

use super::{Build, LANGUAGE, TransformType, names_under, optional, required};
use crate::blame::point_into;
use crate::expression::{Compiler, is_name};
use crate::tree::{Entry, Node};
use crate::windowing::positive_length;

pub const TYPES: &[TransformType] = &[
    TransformType {
        name: "Combine",
        summary: "Aggregates the rows of each key in each window.",
        key_sets: &[&[
            required("group_by", "a field's name or a list of them; `[]` makes one group"),
            required("combine", "a map from each new field's name to its aggregate"),
            LANGUAGE,
        ]],
        build: Build::Transform(combine),
    },
    TransformType {
        name: "Top",
        summary: "Keeps the first rows of each key in each window, in some order.",
        key_sets: &[&[
            required("n", "how many rows to keep"),
            required("order_by", "a field's name or a list of them"),
            optional("descending", "whether the greatest come first, for all of `order_by` or as a list for each"),
            optional("group_by", "a field's name or a list of them"),
        ]],
        build: Build::Transform(top),
    },
    TransformType {
        name: "Deduplicate",
        summary: "Keeps the first of the rows that are alike.",
        key_sets: &[&[
            optional("by", "the fields that make rows alike; all of them by default"),
            optional("within", "how long in event time a row is remembered"),
        ]],
        build: Build::Transform(|config, shape| {
            let within = config.read("within", positive_length)?;
            deduplicate(shape, &names_under(config, "by")?, within)
        }),
    },
];

fn combine(config: &Node, shape: &Shape) -> Result<Box<dyn Transform>> {
    let compiler = Compiler::new(config, shape)?.defaulting_to_python();
    let named = |entry: &Entry| {
        let combiner = combiner(entry, &compiler, shape).map_err(|error| point_into(error, &entry.node))?;
        Ok((entry.key.to_string(), combiner))
    };
    let combiners = config.require("combine")?.map()?.iter().map(named).collect::<Result<_>>()?;
    Ok(Box::new(Grouping::combine(shape, &names_under(config, "group_by")?, combiners)?))
}

fn combiner(entry: &Entry, compiler: &Compiler, shape: &Shape) -> Result<Combiner> {
    let (function_node, value) = (function(&entry.node)?, entry.node.get("value"));
    let function = function_node.text()?;
    if !is_name(function) {
        return match (compiler.language_of_aggregates(), value) {
            (None, _) => Err(compiler.refuse(function_node)),
            (Some(language), None) => Combiner::sql(Aggregate::compile(function, language, shape)?),
            (Some(_), Some(_)) => Err(function_node.expected("a function's name, since there is a `value`")),
        };
    }
    let own_column =
        || shape.field(&entry.key).map_err(|error| error.at(entry.place.clone())).map(|field| Expr::column(field));
    match value {
        // In SQL the pair means `function(value)`, so `count` skips nulls, and the value may be `*` or `DISTINCT x`.
        Some(value) if compiler.language == Some(Language::Sql) => {
            Combiner::sql(Aggregate::compile(&format!("{function}({})", compiler.text(value)?), Language::Sql, shape)?)
        }
        Some(value) => Combiner::named(function, compiler.value(value)?),
        None if compiler.language == Some(Language::Sql) => {
            Combiner::sql(Aggregate::call(function, vec![own_column()?])?)
        }
        None => Combiner::named(function, own_column()?),
    }
}

/// The `f` of `f`, `{fn: f}` or `{fn: {type: f}}`.
fn function(aggregate: &Node) -> Result<&Node> {
    if aggregate.as_map().is_none() {
        return Ok(aggregate);
    }
    aggregate.check_keys("an aggregate", &["value", "fn"])?;
    let function = aggregate.require("fn")?;
    if function.as_map().is_none() {
        return Ok(function);
    }
    function.check_keys("`fn`", &["type", "config"])?;
    match function.entry("config") {
        Some(config) => Err(config.unsupported().with_help("it sets up a Python combiner; use a built-in or SQL one")),
        None => function.require("type"),
    }
}

fn top(config: &Node, shape: &Shape) -> Result<Box<dyn Transform>> {
    let order_by = names_under(config, "order_by")?;
    let descending = match config.get("descending") {
        None => vec![true; order_by.len()],
        Some(node) if node.scalar().is_some() => vec![node.boolean()?; order_by.len()],
        Some(node) if node.list()?.len() == order_by.len() => {
            node.list()?.iter().map(Node::boolean).collect::<Result<_>>()?
        }
        Some(node) => return Err(node.error("`descending` needs one `true` or `false` for each field of `order_by`")),
    };
    let n = config.require("n")?.positive_count()?;
    Ok(Box::new(Grouping::top(shape, n, &order_by, &descending, &names_under(config, "group_by")?)?))
}

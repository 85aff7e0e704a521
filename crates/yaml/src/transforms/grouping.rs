//! Transforms that bring a key's rows together.

use penstock_expr::{Aggregate, Expr, Language};
use penstock_operators::deduplicate;
use penstock_operators::grouping::{Combiner, Grouping};
use penstock_plan::{Result, Shape, Transform};

use super::{Build, LANGUAGE, TransformType, names_under, optional, required};
use crate::blame::point_into;
use crate::expression::{Compiler, is_name, refuse_java};
use crate::tree::{Entry, Node};
use crate::windowing::positive_length;

const TOP_COMBINE_FN: &str = "apache_beam.transforms.combiners.TopCombineFn";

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
    let compiler = Compiler::defaulting_to(Language::Python, config, shape)?;
    let named = |entry: &Entry| {
        let combiner = combiner(entry, &compiler, shape).map_err(|error| point_into(error, &entry.node))?;
        Ok((entry.key.to_string(), combiner))
    };
    let combiners = config.require("combine")?.map()?.iter().map(named).collect::<Result<_>>()?;
    Ok(Box::new(Grouping::combine(shape, &names_under(config, "group_by")?, combiners)?))
}

fn combiner(entry: &Entry, compiler: &Compiler, shape: &Shape) -> Result<Combiner> {
    let ((function_node, config), value_node) = (function(&entry.node)?, entry.node.get("value"));
    let function = function_node.text()?;
    let value = || match value_node {
        Some(value) => compiler.value(value),
        None => match shape.field(&entry.key).map_err(|error| error.at(entry.place.clone())) {
            Err(error) if function == "count" => Err(error.with_help("to count rows, write `count(*)`")),
            found => found.map(|field| Expr::column(field)),
        },
    };
    let custom = |value: Expr| {
        Ok(Combiner::script(compiler.combiner(function_node, config, &value)?, value, needed_by_top(function, config)))
    };
    let is_dotted = function.split('.').all(is_name);
    match compiler.language {
        // In SQL the pair means `function(value)`, so `count` skips nulls, and the value may be `*` or `DISTINCT x`.
        Some(Language::Sql) if is_name(function) => {
            let Some(value) = value_node else { return Combiner::sql(Aggregate::call(function, vec![value()?])?) };
            let more = config.map_or(Ok(&[][..]), Node::map)?.iter().map(|entry| entry.node.string());
            let arguments = [compiler.text(value)].into_iter().chain(more).collect::<Result<Vec<_>>>()?.join(", ");
            Combiner::sql(Aggregate::compile(&format!("{function}({arguments})"), Language::Sql, shape)?)
        }
        // A word that is no aggregate may be one of Python's builtins, such as `sorted`.
        Some(Language::Python) if is_name(function) && config.is_none() && compiler.is_stated => {
            let value = value()?;
            Combiner::named(function, value.clone()).or_else(|unknown| custom(value).map_err(|_| unknown))
        }
        _ if is_name(function) && config.is_none() => Combiner::named(function, value()?),
        Some(Language::Python) if compiler.is_stated || is_dotted => custom(value()?),
        None => Err(refuse_java(function_node)),
        Some(language) if value_node.is_none() && config.is_none() && !is_dotted => Combiner::sql(Aggregate::compile(
            function,
            if language == Language::Sql { language } else { Language::Generic },
            shape,
        )?),
        Some(_) if value_node.is_some() && !is_dotted && !function.contains(':') => {
            Err(function_node.expected("a function's name, since there is a `value`"))
        }
        Some(_) => Err(function_node.error("a custom combiner needs `language: python`")),
    }
}

/// For Beam's `TopCombineFn` with no `key`: how many values decide its result, and whether they are the greatest.
fn needed_by_top(function: &str, config: Option<&Node>) -> Option<(usize, bool)> {
    let config = config.filter(|config| function == TOP_COMBINE_FN && config.get("key").is_none())?;
    let is_reversed = config.read("reverse", Node::boolean).ok()?.unwrap_or(false);
    // With one value Python would compare nothing, and so would not notice a null.
    Some((config.get("n")?.count().ok()?.max(2), !is_reversed))
}

/// The `f` of `f`, `{fn: f}` or `{fn: {type: f, config: c}}`, and the `c`.
fn function(aggregate: &Node) -> Result<(&Node, Option<&Node>)> {
    if aggregate.as_map().is_none() {
        return Ok((aggregate, None));
    }
    aggregate.check_keys("an aggregate", &["value", "fn"])?;
    let function = aggregate.require("fn")?;
    if function.as_map().is_none() {
        return Ok((function, None));
    }
    function.check_keys("`fn`", &["type", "config"])?;
    Ok((function.require("type")?, function.get("config")))
}

/// Which way each of the `count` fields of `order_by` runs.
pub(super) fn descending(config: &Node, count: usize, default: bool) -> Result<Vec<bool>> {
    match config.get("descending") {
        None => Ok(vec![default; count]),
        Some(node) if node.scalar().is_some() => Ok(vec![node.boolean()?; count]),
        Some(node) if node.list()?.len() == count => node.list()?.iter().map(Node::boolean).collect(),
        Some(node) => Err(node.error("`descending` needs one `true` or `false` for each field of `order_by`")),
    }
}

fn top(config: &Node, shape: &Shape) -> Result<Box<dyn Transform>> {
    let order_by = names_under(config, "order_by")?;
    let descending = descending(config, order_by.len(), true)?;
    let n = config.require("n")?.positive_count()?;
    Ok(Box::new(Grouping::top(shape, n, &order_by, &descending, &names_under(config, "group_by")?)?))
}

//! Calls of functions: ours first, then DataFusion's.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_expr::{Operator, ScalarUDF, Volatility};
use penstock_model::time;
use penstock_plan::{Error, Result, hidden, nearest, types};

use super::signature::mismatch;
use super::{Family, arithmetic, cast, choose, coerce, compare, element, fit, logic, number, text};
use crate::kernels::Case;
use crate::node::{Effect, Node};
use crate::{Language, library};

/// The functions that are defined here, in whole or for some arguments.
const OWN: [&str; 21] = [
    "split",
    "upper",
    "lower",
    "if",
    "coalesce",
    "ifnull",
    "nvl",
    "nvl2",
    "nullif",
    "mod",
    "now",
    "current_timestamp",
    "current_date",
    "current_time",
    "today",
    "year",
    "month",
    "day",
    "hour",
    "minute",
    "second",
];

/// Refuses a name that is no function of a row.
pub fn check_function(name: &str) -> Result<()> {
    let lower = name.to_lowercase();
    if OWN.contains(&lower.as_str()) || find(&lower).is_some() {
        return Ok(());
    }
    let known = OWN.into_iter().chain(library::functions().map(|(name, _)| name));
    let error = Error::pipeline(format!("no function `{name}`")).about(name);
    Err(match nearest(name, known) {
        _ if library::aggregates().any(|(aggregate, _)| aggregate == lower) => {
            Error::pipeline(format!("`{name}` is an aggregate, but this expression sees one row"))
                .with_help("use it in a Combine; within a row there are `greatest` and `least`")
                .about(name)
        }
        Some(known) => error.with_help(format!("did you mean `{known}`?")),
        None => error.with_help("docs/expressions.md lists the functions"),
    })
}

fn find(name: &str) -> Option<&'static Arc<ScalarUDF>> {
    library::functions().find(|(known, _)| *known == name).map(|(_, function)| function)
}

/// A call of the function whose name, in lower case, is `name`.
pub fn call(name: &str, arguments: Vec<Node>, language: Language) -> Result<Node> {
    match (name, &arguments[..]) {
        ("upper", [subject]) => text::change_case(subject.clone(), Case::Upper),
        ("lower", [subject]) => text::change_case(subject.clone(), Case::Lower),
        ("split", [subject]) => text::split_words(subject.clone()),
        ("split", [subject, separator]) => text::split(subject.clone(), separator.clone()),
        ("coalesce", [_, ..]) | ("ifnull" | "nvl", [_, _]) => choose(Vec::new(), arguments),
        ("if", [test, values @ ..]) if values.len() == 2 => choose(vec![test.clone()], values.to_vec()),
        ("nvl2", [test, present, absent]) => {
            choose(vec![logic::is_null(test.clone())], vec![absent.clone(), present.clone()])
        }
        ("nullif", [value, unwanted]) => value.clone().share(|value| {
            choose(vec![compare(value.clone(), Operator::Eq, unwanted.clone())?], vec![Node::null(), value])
        }),
        ("mod", [left, right]) => arithmetic(left.clone(), Operator::Modulo, right.clone(), language),
        ("get_field", [container, key]) => element(container.clone(), key.clone()),
        // Through a float, a large integer would lose digits.
        ("floor" | "ceil" | "round" | "trunc", [value]) if value.data_type().is_integer() => Ok(value.clone()),
        ("now" | "current_timestamp", []) => Ok(now()),
        ("current_date" | "today", []) => cast(now(), &DataType::Date32),
        ("current_time", []) => cast(now(), &super::named_type("TIME", language)?),
        ("year" | "month" | "day" | "hour" | "minute" | "second", [instant]) => {
            call("date_part", vec![Node::text(name), instant.clone()], language)
        }
        ("to_timestamp" | "from_unixtime", [value]) => cast(value.clone(), &types::timestamp()),
        // Nanoseconds, which it gives, end in the year 2262.
        ("to_timestamp", [_, _, ..]) => call("to_timestamp_micros", arguments, language),
        ("to_date", [value]) if Family::of(value).is_loose() => cast(value.clone(), &DataType::Date32),
        _ => match find(name) {
            Some(function) if !OWN.contains(&name) => library_call(name, function, arguments),
            _ => Err(mismatch(name, &arguments)),
        },
    }
}

/// The clock is read for each batch, since a stream may run for months.
fn now() -> Node {
    Node::apply(Vec::new(), types::timestamp(), Effect::Volatile, |_, rows| {
        Ok(hidden::instants(vec![time::now(); rows]))
    })
}

fn library_call(name: &str, function: &ScalarUDF, arguments: Vec<Node>) -> Result<Node> {
    let has_null = arguments.iter().any(|argument| argument.data_type().is_null());
    let arguments = match function.name() {
        "named_struct" | "struct" | "arrow_typeof" => Ok(arguments),
        "make_array" => logic::unite(arguments).map(|(items, _)| items),
        main_name => prepare(main_name, arguments).and_then(|arguments| fit(name, function, arguments)),
    };
    let is_volatile = function.signature().volatility == Volatility::Volatile;
    let effect = if is_volatile { Effect::Volatile } else { Effect::Fallible };
    match arguments.and_then(|arguments| library::delegate(arguments, effect, |all| function.call(all))) {
        // A column that has only nulls could have been of whatever type the function wants.
        Err(_) if has_null => Ok(Node::null()),
        node => node,
    }
}

/// Converts the arguments whose meaning a signature does not tell.
fn prepare(name: &str, arguments: Vec<Node>) -> Result<Vec<Node>> {
    let any = |family| arguments.iter().any(|argument| Family::of(argument) == family);
    let has_instant = any(Family::Instant);
    let has_number = any(Family::Number) || any(Family::Any);
    let has_format = arguments.len() > 1;
    let instant = |node: Node| if Family::of(&node).is_loose() { coerce(node, &types::timestamp()) } else { Ok(node) };
    let convert = |(position, node): (usize, Node)| match (name, position) {
        ("date_trunc" | "date_part", 1) | ("date_bin", 1 | 2) => instant(node),
        ("to_char" | "to_local_time", 0) => instant(node),
        ("to_unixtime", 0) if !has_format => instant(node),
        ("concat" | "concat_ws", _) if !node.data_type().is_nested() => text::text(node),
        ("greatest" | "least", _) if has_instant => instant(node),
        ("greatest" | "least", _) if has_number => number(node),
        _ => Ok(node),
    };
    arguments.into_iter().enumerate().map(convert).collect()
}

//! Calls of functions: ours first, then DataFusion's.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_expr::{Operator, ScalarUDF, Volatility};
use penstock_plan::{Error, Result, hidden, nearest, types};

use super::casts::{arrow_cast, try_cast};
use super::signature::mismatch;
use super::times::{self, word};
use super::{
    Family, Lambda, arithmetic, cast, choose, coerce, compare, element, fit, holds_any, logic, number, text, type_name,
};
use crate::kernels::Case;
use crate::kernels::times::seconds;
use crate::node::{Effect, Node};
use crate::{Clock, Language, library};

/// The functions that are defined here, in whole or for some arguments.
const OWN: [&str; 32] = [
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
    "sign",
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
    "timestampdiff",
    "timestampadd",
    "from_utc_timestamp",
    "to_utc_timestamp",
    "typeof",
    "arrow_typeof",
    "arrow_cast",
    "arrow_try_cast",
    "cast_to_type",
    "try_cast_to_type",
];

/// Other engines' functions, and what to write for each.
const FOREIGN: [(&str, &str); 8] = [
    ("strftime", "to_char(t, '%Y-%m')"),
    ("strptime", "to_timestamp(text, '%d/%m/%Y')"),
    ("date", "CAST(t AS DATE)"),
    ("datediff", "timestampdiff('day', from, to)"),
    ("date_diff", "timestampdiff('day', from, to)"),
    ("dayofweek", "extract(dow FROM t)"),
    ("regexp_extract", "regexp_match(text, pattern)[1]"),
    ("to_local_time", "from_utc_timestamp(t, zone)"),
];

/// DataFusion's functions that only count, move or match the values in a list or map, so that any type will do.
const STRUCTURAL: [&str; 14] = [
    "cardinality",
    "array_length",
    "empty",
    "flatten",
    "array_element",
    "array_slice",
    "array_reverse",
    "array_distinct",
    "array_has",
    "array_position",
    "map",
    "map_extract",
    "map_keys",
    "map_values",
];

/// Refuses a name that is no function of a row.
pub fn check_function(name: &str) -> Result<()> {
    let lower = name.to_lowercase();
    if OWN.contains(&lower.as_str()) || Lambda::named(&lower).is_some() || find(&lower).is_some() {
        return Ok(());
    }
    let known = OWN.into_iter().chain(library::functions().map(|(name, _)| name));
    let error = Error::pipeline(format!("no function `{name}`")).about(name);
    Err(match nearest(name, known) {
        _ if let Some((_, own)) = FOREIGN.iter().find(|(foreign, _)| *foreign == lower) => {
            error.with_help(format!("write `{own}`"))
        }
        None if library::INTERNAL.iter().any(|part| lower.contains(part)) => {
            error.with_help("DataFusion's functions of metadata, unions, files and its version are not supported")
        }
        _ if name.contains('.') || ["len", "str", "int", "float"].contains(&name) => {
            error.with_help("this language is SQL's, as in `upper(x)`, `length(x)` and `CAST(x AS BIGINT)`")
        }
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
        ("typeof", [value]) => Ok(Node::text(type_name(value))),
        ("arrow_typeof", [value]) => Ok(Node::text(value.data_type().to_string())),
        ("arrow_cast" | "arrow_try_cast", [value, to]) => arrow_cast(value.clone(), to, name == "arrow_try_cast"),
        ("cast_to_type", [value, like]) => cast(value.clone(), like.data_type()),
        ("try_cast_to_type", [value, like]) => try_cast(value.clone(), like.data_type()),
        ("sign", [_]) => call("signum", arguments, language),
        ("get_field", [container, key]) => element(container.clone(), key.clone()),
        // Through a float, a large integer would lose digits.
        ("floor" | "ceil" | "round" | "trunc", [value]) if value.data_type().is_integer() => Ok(value.clone()),
        ("now" | "current_timestamp", []) => Ok(now()),
        ("current_date" | "today", []) => cast(now(), &DataType::Date32),
        ("current_time", []) => cast(now(), &super::named_type("TIME", language)?),
        ("year" | "month" | "day" | "hour" | "minute" | "second", [instant]) => {
            call("date_part", vec![Node::text(name), instant.clone()], language)
        }
        ("date_trunc" | "datetrunc", [unit, instant]) if is_instant(instant) && unit.as_literal().is_some() => {
            times::truncate(unit, instant)
        }
        ("timestampdiff", [unit, from, to]) => times::elapsed(unit, from, to),
        ("timestampadd", [unit, count, instant]) => times::add(unit, count, instant),
        ("from_utc_timestamp", [instant, zone]) => times::shift_zone(instant, zone, false),
        ("to_utc_timestamp", [instant, zone]) => times::shift_zone(instant, zone, true),
        ("date_part", [part, length])
            if word(part) == "epoch" && matches!(length.data_type(), DataType::Duration(_)) =>
        {
            Ok(length.clone().map(DataType::Float64, Effect::Pure, seconds))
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

fn is_instant(node: &Node) -> bool {
    Family::of(node) == Family::Instant || Family::of(node).is_loose()
}

/// The clock is read for each batch, since a stream may run for months.
fn now() -> Node {
    let clock = Clock::lent();
    Node::apply(Vec::new(), types::timestamp(), Effect::Volatile, move |_, rows| {
        Ok(hidden::instants(vec![clock.read(); rows]))
    })
}

fn library_call(name: &str, function: &ScalarUDF, mut arguments: Vec<Node>) -> Result<Node> {
    let has_null = arguments.iter().any(|argument| argument.data_type().is_null());
    let takes_list = STRUCTURAL.contains(&function.name()) && !function.name().starts_with("map");
    if let Some(first) = arguments.first_mut().filter(|first| takes_list && Family::of(first) == Family::Any) {
        *first = super::any_as_lists(first.clone());
    }
    let arguments = match function.name() {
        "named_struct" | "struct" => Ok(arguments),
        "array_concat"
            if arguments.iter().any(|list| !matches!(list.data_type(), DataType::List(_) | DataType::Null)) =>
        {
            Err(mismatch(name, &arguments))
        }
        "make_array" | "array_concat" => logic::unite(arguments).map(|(items, _)| items),
        "array_append" | "array_prepend" if arguments.len() == 2 => {
            let item = usize::from(function.name() == "array_append");
            arguments[item] = call("make_array", vec![arguments[item].clone()], Language::Sql)?;
            return call("array_concat", arguments, Language::Sql);
        }
        main_name if arguments.iter().any(is_mixed) => prepare_mixed(main_name, arguments),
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

/// Whether it is a list, row or map with values of the type `any`.
fn is_mixed(node: &Node) -> bool {
    node.data_type().is_nested() && holds_any(node.data_type())
}

/// Keeps such values from the functions that would take their JSON for bytes.
fn prepare_mixed(name: &str, mut arguments: Vec<Node>) -> Result<Vec<Node>> {
    if let Some(mixed) = arguments.iter().find(|argument| is_mixed(argument) && !STRUCTURAL.contains(&name)) {
        let error = Error::pipeline(format!("`{name}` can't work on the mixed values of {}", type_name(mixed)));
        return Err(error.with_help("`Explode` them, and `CAST` each"));
    }
    if let ("array_has" | "array_position", [_, sought, ..]) = (name, &mut arguments[..]) {
        *sought = coerce(sought.clone(), &types::ANY)?;
    }
    Ok(arguments)
}

/// Converts the arguments whose meaning a signature does not tell.
fn prepare(name: &str, arguments: Vec<Node>) -> Result<Vec<Node>> {
    let any = |family| arguments.iter().any(|argument| Family::of(argument) == family);
    let has_instant = any(Family::Instant);
    let has_number = any(Family::Number) || any(Family::Any);
    let has_format = arguments.len() > 1;
    let instant = |node: Node| if Family::of(&node).is_loose() { coerce(node, &types::timestamp()) } else { Ok(node) };
    let convert = |(position, node): (usize, Node)| match (name, position) {
        ("date_part", 1) => instant(node).map(times::without_zone),
        ("date_trunc", 1) | ("date_bin", 1 | 2) => instant(node),
        ("to_char", 0) => instant(node),
        ("to_unixtime", 0) if !has_format => instant(node),
        ("concat" | "concat_ws", _) if !node.data_type().is_nested() => text::text(node),
        ("greatest" | "least", _) if has_instant => instant(node),
        ("greatest" | "least", _) if has_number => number(node),
        _ => Ok(node),
    };
    arguments.into_iter().enumerate().map(convert).collect()
}

//! `Sql`, and `Join`, which is a query spelled as config. Each adds several steps to the plan.

use std::collections::HashSet;

use penstock_plan::{Collection, Error, Plan, Result, Shape, suggest};
use penstock_sql::{Catalog, Naming, Query, Table, quote};

use super::{Build, TransformType, optional, required};
use crate::spec::ONLY_INPUT;
use crate::tree::Node;

/// What a query calls a step's only input.
const ONLY_TABLE: &str = "PCOLLECTION";

pub const TYPES: &[TransformType] = &[
    TransformType {
        name: "Sql",
        summary: "Runs a SQL query on its inputs, within each window.",
        key_sets: &[&[
            required("query", "the query, which calls one input `PCOLLECTION` and several by their aliases"),
            optional("dialect", "`calcite`, the only one"),
        ]],
        build: Build::Query(sql),
    },
    TransformType {
        name: "Join",
        summary: "Joins two or more aliased inputs where their fields are equal, within each window.",
        key_sets: &[&[
            required(
                "equalities",
                "a field that all inputs have, or a list of maps from aliases to their equal fields",
            ),
            optional("type", "`inner`, `left`, `right`, `outer`, or `{outer: [ALIAS, ...]}`"),
            optional("fields", "a map from aliases to their fields: a list, a map of new names to old, or `'*'`"),
        ]],
        build: Build::Query(join),
    },
];

/// A step's inputs, as the tables of its query.
pub struct Inputs<'a>(pub &'a [(String, Collection)]);

impl Catalog for Inputs<'_> {
    fn open(&mut self, table: &Table, _: &mut Plan) -> Result<Collection> {
        if let Some(format) = &table.format {
            let error = Error::pipeline(format!("`read_{format}` is for `penstock sql`"));
            return Err(error.with_help("read the files in a step of their own, and name it in `input`"));
        }
        let only = if let [(_, rows)] = self.0 { Some((ONLY_TABLE, *rows)) } else { None };
        let named = self.0.iter().map(|(alias, rows)| (alias.as_str(), *rows));
        let tables: Vec<_> = only.into_iter().chain(named).collect();
        let exact = tables.iter().find(|(name, _)| *name == table.name);
        let found = exact.or_else(|| tables.iter().find(|(name, _)| name.to_lowercase() == table.name.to_lowercase()));
        found.map(|(_, rows)| *rows).ok_or_else(|| {
            let names = tables.iter().map(|(name, _)| *name).filter(|name| only.is_none() || *name != ONLY_INPUT);
            Error::pipeline(format!("no table `{}`", table.name)).with_help(suggest(&table.name, names))
        })
    }
}

type Aliased<'a> = [(&'a str, &'a Shape)];

fn sql(config: &Node, _: &Aliased) -> Result<Query> {
    if let Some(dialect) =
        config.get("dialect").filter(|name| name.as_text().is_none_or(|name| !name.eq_ignore_ascii_case("calcite")))
    {
        return Err(dialect.error("only `dialect: calcite` is supported"));
    }
    let node = config.require("query")?;
    let query = Query::parse(node.text()?, node.place.clone(), Naming::Position)?;
    if query.is_explained() {
        return Err(node.error("`EXPLAIN` gives no rows").with_help("run `penstock explain` on the pipeline"));
    }
    Ok(query)
}

fn join(config: &Node, inputs: &Aliased) -> Result<Query> {
    if inputs.len() < 2 {
        let error = Error::pipeline("a join needs two or more inputs");
        return Err(error.with_help("give each an alias, as in `input: {clicks: Clicks, users: Users}`"));
    }
    let equalities = equalities(config.require("equalities")?, inputs)?;
    let mut text = format!("SELECT {} FROM {}", selected(config.get("fields"), inputs)?.join(", "), quote(inputs[0].0));
    for (index, kind) in (1..).zip(kinds(config.get("type"), inputs)?) {
        let due = equalities.iter().filter(|[one, other]| one.input.max(other.input) == index);
        let conditions: Vec<String> = due.map(|[one, other]| format!("{} = {}", one.sql, other.sql)).collect();
        let conditions = if conditions.is_empty() { "TRUE".into() } else { conditions.join(" AND ") };
        text += &format!(" {kind} JOIN {} ON {conditions}", quote(inputs[index].0));
    }
    Query::parse(&text, config.place.clone(), Naming::Position)
}

/// A field of one of the inputs.
#[derive(Clone)]
struct Field {
    input: usize,
    sql: String,
}

impl Field {
    fn new(inputs: &Aliased, input: usize, name: &str) -> Result<Self> {
        let (alias, shape) = inputs[input];
        let field = shape.field(name).map_err(|error| {
            let message = error.message().replace("the input", &format!("`{alias}`"));
            error.with_message(message)
        })?;
        Ok(Self { input, sql: format!("{}.{}", quote(alias), quote(field.name())) })
    }

    fn written(inputs: &Aliased, input: usize, name: &Node) -> Result<Self> {
        Self::new(inputs, input, name.text()?).map_err(|error| error.at(name.place.clone()))
    }
}

fn position(inputs: &Aliased, alias: &str) -> Result<usize> {
    inputs.iter().position(|(known, _)| *known == alias).ok_or_else(|| {
        let hint = suggest(alias, inputs.iter().map(|(known, _)| *known));
        Error::pipeline(format!("no input `{alias}`")).with_help(hint).about(alias)
    })
}

fn equalities(node: &Node, inputs: &Aliased) -> Result<Vec<[Field; 2]>> {
    let listed = |equality: &Node| match equality.map()? {
        [] | [_] => Err(equality.expected("a map from two or more aliases to their fields")),
        entries => {
            entries.iter().map(|entry| Field::written(inputs, position(inputs, &entry.key)?, &entry.node)).collect()
        }
    };
    let sets: Vec<Vec<Field>> = match node.scalar() {
        Some(_) => vec![(0..inputs.len()).map(|input| Field::written(inputs, input, node)).collect::<Result<_>>()?],
        None => node.list()?.iter().map(listed).collect::<Result<_>>()?,
    };
    let pairs: Vec<[Field; 2]> =
        sets.iter().flat_map(|set| set[1..].iter().map(|other| [set[0].clone(), other.clone()])).collect();
    let mut connected = HashSet::from([0]);
    for [one, other] in inputs.iter().flat_map(|_| &pairs) {
        if connected.contains(&one.input) || connected.contains(&other.input) {
            connected.extend([one.input, other.input]);
        }
    }
    match (0..inputs.len()).find(|input| !connected.contains(input)) {
        Some(input) => Err(node
            .error(format!("the `equalities` do not connect `{}` with `{}`", inputs[input].0, inputs[0].0))
            .with_help("add one, or write a `CROSS JOIN` in `Sql`")),
        None => Ok(pairs),
    }
}

/// How each input after the first is joined to those before it.
fn kinds(node: Option<&Node>, inputs: &Aliased) -> Result<Vec<&'static str>> {
    let Some(map) = node.filter(|node| node.as_map().is_some()) else {
        let choices = [("inner", "INNER"), ("left", "LEFT"), ("right", "RIGHT"), ("outer", "FULL")];
        let kind = node.map(|node| node.choice("type of join", &choices)).transpose()?;
        return Ok(vec![kind.unwrap_or("INNER"); inputs.len() - 1]);
    };
    map.check_keys("`type`", &["outer"])?;
    let outer =
        map.require("outer")?.names()?.iter().map(|alias| position(inputs, alias)).collect::<Result<Vec<_>>>()?;
    let kind = |index: usize| match (outer.iter().any(|input| *input < index), outer.contains(&index)) {
        (true, true) => "FULL",
        (true, false) => "LEFT",
        (false, true) => "RIGHT",
        (false, false) => "INNER",
    };
    Ok((1..inputs.len()).map(kind).collect())
}

/// The items of the `SELECT`: the listed fields, and then all those of the inputs that are not listed.
fn selected(node: Option<&Node>, inputs: &Aliased) -> Result<Vec<String>> {
    let everything = |input: usize| {
        inputs[input].1.fields.iter().map(move |field| Field::new(inputs, input, field.name()).map(|field| field.sql))
    };
    let entries = node.map(Node::map).transpose()?.unwrap_or_default();
    let (mut items, mut named) = (Vec::new(), HashSet::new());
    for entry in entries {
        let input = position(inputs, &entry.key)?;
        let pairs: Vec<(&str, &Node)> = match entry.node.as_map() {
            Some(renamed) => renamed.iter().map(|entry| (&*entry.key, &entry.node)).collect(),
            None if entry.node.as_text() == Some("*") => {
                items.extend(everything(input));
                continue;
            }
            None => entry.node.one_or_list().iter().map(|old| Ok((old.text()?, old))).collect::<Result<_>>()?,
        };
        for (new, old) in pairs {
            if !named.insert(new) {
                return Err(old
                    .error(format!("the field `{new}` is named twice"))
                    .with_help("rename one, as in `{new: old}`"));
            }
            items.push(Ok(format!("{} AS {}", Field::written(inputs, input, old)?.sql, quote(new))));
        }
    }
    let unlisted = (0..inputs.len()).filter(|&input| entries.iter().all(|entry| *entry.key != *inputs[input].0));
    items.into_iter().chain(unlisted.flat_map(everything)).collect()
}

//! The source and the sink of BigQuery, and the steps that make its rows.

use penstock_bigquery::{
    Disposition, JsonOptions, JsonToRows, Prepare, Schema, Selection, StorageSource, TableName, WriteOptions,
    to_dead_letter, to_standard_sql,
};
use penstock_io::read::ReadContext;
use penstock_plan::{Action, Collection, Error, Flow, Plan, Result, Shape, Sink, Source, Transform};
use penstock_sql::{Catalog, Naming, Query, Table};

use super::{
    Build, ERROR_HANDLING, Key, TransformType, character, field_or_only, location, names_under, optional, required,
};
use crate::blame::point_into;
use crate::errors::handling_errors;
use crate::parse::parse;
use crate::tree::Node;

/// More would only use up the project's quota of streams.
const MOST_STREAMS: usize = 64;

const TABLE: &str = "the table, as `PROJECT:DATASET.TABLE`";
const PROJECT: Key =
    optional("project", "the project of a table that names none, and the one that a read is billed to");
const SCHEMA_KEYS: &[Key] = &[
    optional("schema", "the columns, as BigQuery's JSON has them, for when the table does not exist"),
    optional("schema_path", "a file or URL that holds that schema"),
];

pub const TYPES: &[TransformType] = &[
    TransformType {
        name: "ReadFromBigQuery",
        summary: "Reads a BigQuery table, or the result of a query.",
        key_sets: &[&[
            optional("table", TABLE),
            optional("fields", "the table's columns to read"),
            optional("row_restriction", "a SQL condition that is true of the table's rows to read"),
            optional("query", "a query to read, in place of a `table`"),
            optional("schema", "has no effect, since a query's result has its own"),
            PROJECT,
        ]],
        build: Build::Sources(read),
    },
    TransformType {
        name: "WriteToBigQuery",
        summary: "Appends to a BigQuery table, or replaces its rows.",
        key_sets: &[
            &[
                required("table", TABLE),
                optional("create_disposition", "`CREATE_IF_NEEDED` (the default) or `CREATE_NEVER`"),
                optional("write_disposition", "`WRITE_APPEND` (the default), `WRITE_TRUNCATE` or `WRITE_EMPTY`"),
                optional("create_when_empty", "whether the table is created even if no row comes; `true` by default"),
                optional("num_streams", "how many streams each host writes to at once; 1 by default"),
            ],
            SCHEMA_KEYS,
            &[PROJECT, ERROR_HANDLING],
        ],
        build: Build::Prepared(prepare, write),
    },
    TransformType {
        name: "JsonToRows",
        summary: "Reads the JSON in a field as rows, by BigQuery's rules.",
        key_sets: &[
            &[
                optional("field", "the field that holds the JSON; by default the only one"),
                optional("table", "the BigQuery table whose columns the rows get"),
            ],
            SCHEMA_KEYS,
            &[
                optional("fill", "a map from columns that are not in the JSON to the input's fields that fill them"),
                optional(
                    "ignore_unknown",
                    "whether a key that is no column is passed over, instead of failing its row",
                ),
                PROJECT,
                ERROR_HANDLING,
            ],
        ],
        build: Build::Transform(json_to_rows),
    },
    TransformType {
        name: "ToDeadLetter",
        summary: "Turns the rows of an error output into those of Google's dead-letter table.",
        key_sets: &[&[optional("delimiter", "a character, to write a failed row as CSV instead of JSON")]],
        build: Build::Transform(|config, shape| {
            Ok(Box::new(to_dead_letter(shape, config.read("delimiter", character)?)?))
        }),
    },
];

fn table(config: &Node) -> Result<TableName> {
    TableName::parse(config.require("table")?.text()?, config.read("project", Node::text)?)
}

fn schema(config: &Node) -> Result<Option<Schema>> {
    match (config.get("schema"), config.get("schema_path")) {
        (Some(_), Some(path)) => Err(path.error("both `schema` and `schema_path` are given").with_help("remove one")),
        (Some(node), None) => {
            let json = node
                .as_text()
                .map_or_else(|| node.to_json(), |text| parse(text, &|_| node.place.clone())?.to_json())?;
            Schema::parse(&json).map(Some).map_err(|error| point_into(error.within("`schema`"), node))
        }
        (None, Some(path)) => {
            Schema::load(&location(config, "schema_path")?).map(Some).map_err(|error| point_into(error, path))
        }
        (None, None) => Ok(None),
    }
}

fn read(config: &Node, context: &ReadContext, plan: &mut Plan, name: &str) -> Result<Collection> {
    let (project, fields) = (config.read("project", Node::text)?, names_under(config, "fields")?);
    let restriction = config.read("row_restriction", Node::text)?.filter(|text| !text.trim().is_empty());
    let is_whole = fields.is_empty() && restriction.is_none();
    let selection = match (config.get("table"), config.get("query")) {
        (Some(_), None) => {
            Selection::Table { table: table(config)?, fields, restriction: restriction.map(String::from) }
        }
        (None, Some(query)) if is_whole => Selection::Query(query.string()?),
        (None, Some(query)) => {
            return Err(query.error("`fields` and `row_restriction` are for a `table`, not a `query`"));
        }
        _ => return Err(config.error("exactly one of `table` and `query` has to be given")),
    };
    let mut add = |source: Box<dyn Source>| {
        Ok(Collection {
            step: plan.add(name, Some(config.place.clone()), Action::Source(source), Vec::new())?,
            port: 0,
        })
    };
    let query = match selection {
        _ if penstock_store::local_cloud().is_none() => {
            return add(Box::new(StorageSource::new(selection, project, context)?));
        }
        Selection::Table { table, .. } if is_whole => return add(table.source(project, context)?),
        Selection::Table { table, fields, restriction } => table.select(&fields, restriction.as_deref())?,
        Selection::Query(query) => query,
    };
    let written = ["query", "row_restriction", "fields"].into_iter().find_map(|key| config.get(key)).unwrap_or(config);
    Query::parse(&to_standard_sql(&query), written.place.clone(), Naming::Position)?.plan(
        plan,
        name,
        &mut Tables { project, context, name, table: config.get("table") },
    )
}

/// The tables of the local cloud.
struct Tables<'a> {
    project: Option<&'a str>,
    context: &'a ReadContext,
    /// That of the step whose query reads them.
    name: &'a str,
    /// Its `table`, if the query was made from one.
    table: Option<&'a Node>,
}

impl Catalog for Tables<'_> {
    fn open(&mut self, table: &Table, plan: &mut Plan) -> Result<Collection> {
        if let Some(format) = &table.format {
            return Err(Error::pipeline(format!("`read_{format}` is for `penstock sql`")));
        }
        let locate = |error| self.table.into_iter().fold(error, point_into);
        let table = TableName::parse(&table.name, self.project)?;
        let source = Action::Source(table.source(self.project, self.context).map_err(locate)?);
        Ok(Collection { step: plan.add(&format!("{}/{table}", self.name), None, source, Vec::new())?, port: 0 })
    }

    fn alias(&self, table: &Table) -> Option<String> {
        TableName::parse(&table.name, self.project).ok().map(|name| name.table().into())
    }
}

fn prepare(config: &Node, input: &Shape) -> Result<Box<dyn Transform>> {
    handling_errors(Prepare::new(input, &table(config)?, schema(config)?)?, config, input)
}

fn write(config: &Node, prepared: &Shape, flow: Flow) -> Result<Box<dyn Sink>> {
    let creations = [("CREATE_IF_NEEDED", true), ("CREATE_NEVER", false)];
    let dispositions = [
        ("WRITE_APPEND", Disposition::Append),
        ("WRITE_TRUNCATE", Disposition::Truncate),
        ("WRITE_EMPTY", Disposition::Empty),
    ];
    let options = WriteOptions {
        disposition: config
            .read("write_disposition", |it| it.choice("disposition", &dispositions))?
            .unwrap_or_default(),
        creates: config.read("create_disposition", |it| it.choice("disposition", &creations))?.unwrap_or(true),
        creates_empty: config.read("create_when_empty", Node::boolean)?.unwrap_or(true),
        streams: config.read("num_streams", Node::count)?.unwrap_or(1).clamp(1, MOST_STREAMS),
    };
    table(config)?.sink(prepared, options, flow)
}

fn json_to_rows(config: &Node, input: &Shape) -> Result<Box<dyn Transform>> {
    let schema = match (config.get("table"), schema(config)?) {
        (Some(_), given) => table(config)?.schema_or(given)?,
        (None, given) => given.ok_or_else(|| config.error("it needs a `table`, a `schema` or a `schema_path`"))?,
    };
    let fill = config.read("fill", Node::map)?.unwrap_or_default().iter();
    let options = JsonOptions {
        field: field_or_only(config, input)?,
        schema,
        fill: fill.map(|entry| Ok((entry.key.to_string(), entry.node.string()?))).collect::<Result<_>>()?,
        ignore_unknown: config.read("ignore_unknown", Node::boolean)?.unwrap_or(false),
    };
    handling_errors(JsonToRows::new(input, options)?, config, input)
}

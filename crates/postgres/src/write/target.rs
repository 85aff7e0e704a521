//! Where rows go, checked against the input while the job is planned.

use penstock_plan::{Error, Result, Shape, suggest};
use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::statement::{declared_type, number_parameters};
use crate::catalog::{Attribute, Table};
use crate::fault::{self, Tried, Trying};
use crate::kind::Kind;

/// What a commit does with lines. Checkpoints hold it, so rows are committed as they were staged after any edit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// The input's name for each cell of a line.
    pub fields: Vec<String>,
    pub action: Action,
}

/// Names are SQL, and so quoted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Append {
        table: String,
        columns: Vec<String>,
    },
    /// The key is the first columns, one for each of `nullable`.
    Upsert {
        table: String,
        columns: Vec<String>,
        nullable: Vec<bool>,
    },
    Run {
        statement: String,
        types: Vec<u32>,
    },
}

/// A [`Target`], with what only writing and staging need.
pub struct Planned {
    pub target: Target,
    /// What each cell has to be spelled as.
    pub kinds: Vec<Kind>,
    /// The schema to stage rows in, as SQL.
    pub schema: String,
}

impl Target {
    /// What messages call it.
    pub fn name(&self) -> &str {
        match &self.action {
            Action::Append { table, .. } | Action::Upsert { table, .. } => table,
            Action::Run { .. } => "the query",
        }
    }

    pub fn key_width(&self) -> usize {
        if let Action::Upsert { nullable, .. } = &self.action { nullable.len() } else { 0 }
    }
}

pub fn types(oids: &[u32]) -> Vec<Type> {
    oids.iter().map(|oid| Type::from_oid(*oid).unwrap_or(Type::UNKNOWN)).collect()
}

impl Planned {
    pub async fn of_query(client: &Client, query: &str, shape: &Shape) -> Tried<Self> {
        let ((statement, count), given) = (number_parameters(query), shape.fields.len());
        // Empty input shows no fields.
        if count != given && given > 0 {
            let error = Error::pipeline(format!("the query has {count} `?`, and its input has {given} fields"));
            return Err(error.with_help("pick the fields, in order, with `MapToFields`").about("query").into());
        }
        let oids: Vec<u32> = shape.fields.iter().map(|field| declared_type(field.data_type()).oid()).collect();
        let prepared = client.prepare_typed(&statement, &types(&oids)).await.trying_to("prepare the query");
        let prepared = prepared.map_err(fault::lasting(|error| error.about("query")))?;
        let schema = client.query_one("SELECT quote_ident(coalesce(current_schema(), 'public'))", &[]).await;
        let fields = shape.fields.iter().map(|field| field.name().clone()).collect();
        Ok(Self {
            target: Target { fields, action: Action::Run { statement, types: oids } },
            kinds: prepared.params().iter().map(|of| Kind::of(of, -1)).collect(),
            schema: schema.trying_to("find the schema")?.get(0),
        })
    }

    pub async fn of_table(client: &Client, name: &str, key: &[String], shape: &Shape) -> Tried<Self> {
        let table = Table::find(client, name).await?;
        let mut pairs = pair(&table, shape)?;
        let key = key_fields(&table, &pairs, key, shape)?;
        if key.is_empty() && !pairs.is_empty() {
            check_appendable(&table, &pairs).map_err(|error| error.about(name))?;
        }
        pairs.sort_by_key(|(field, _)| !key.contains(field));
        let columns: Vec<String> = pairs.iter().map(|(_, attribute)| escape_identifier(&attribute.name)).collect();
        let kinds = check_access(client, &table, &columns).await?;
        let nullable = pairs[..key.len()].iter().map(|(_, attribute)| attribute.is_nullable).collect();
        let action = match key.is_empty() {
            true => Action::Append { table: table.name.clone(), columns },
            false => Action::Upsert { table: table.name.clone(), columns, nullable },
        };
        let fields = pairs.into_iter().map(|(field, _)| field.into()).collect();
        Ok(Self { target: Target { fields, action }, kinds, schema: table.schema })
    }
}

/// A field of the input, and the column that it goes to.
type Pair<'a> = (&'a str, &'a Attribute);

fn pair<'a>(table: &'a Table, shape: &'a Shape) -> Result<Vec<Pair<'a>>> {
    let mut pairs: Vec<Pair> = Vec::new();
    for field in shape.fields.iter().map(|field| field.name().as_str()) {
        let refuse = |problem: String| Error::pipeline(problem).with_help("drop it with `MapToFields`").about(field);
        let Some(attribute) = column_named(table, field) else {
            let names = table.attributes.iter().map(|attribute| attribute.name.as_str());
            return Err(refuse(format!("{} has no column `{field}`", table.name)).with_help(suggest(field, names)));
        };
        if attribute.is_generated {
            return Err(refuse(format!("`{field}` is a generated column of {}", table.name)));
        }
        if let Some((other, _)) = pairs.iter().find(|(_, taken)| taken.number == attribute.number) {
            return Err(refuse(format!("`{other}` and `{field}` would both go to the column `{}`", attribute.name)));
        }
        pairs.push((field, attribute));
    }
    Ok(pairs)
}

/// The column of exactly this name, or else the one that differs from it only in letter case.
fn column_named<'a>(table: &'a Table, name: &str) -> Option<&'a Attribute> {
    table.attributes.iter().find(|attribute| attribute.name == name).or_else(|| {
        let lower = name.to_lowercase();
        let mut alike = table.attributes.iter().filter(|attribute| attribute.name.to_lowercase() == lower);
        alike.next().filter(|_| alike.next().is_none())
    })
}

fn key_fields<'a>(table: &Table, pairs: &[Pair<'a>], given: &[String], shape: &'a Shape) -> Result<Vec<&'a str>> {
    if pairs.is_empty() || !given.is_empty() || !shape.retracts {
        let given = given.iter().filter(|_| !pairs.is_empty());
        let mut fields = given.map(|name| Ok(shape.field(name)?.name().as_str())).collect::<Result<Vec<_>>>()?;
        fields.sort_unstable();
        fields.dedup();
        return Ok(fields);
    }
    let fields: Vec<_> = pairs.iter().filter(|(_, column)| column.is_in_primary_key).map(|(field, _)| *field).collect();
    if fields.is_empty() || fields.len() < table.attributes.iter().filter(|column| column.is_in_primary_key).count() {
        let message = format!("its input has retractions, and does not hold a primary key of {}", table.name);
        return Err(Error::pipeline(message).with_help(
            "give the `key` by which to apply them; or put `ToChangelog` before it, to write each as a marked row",
        ));
    }
    Ok(fields)
}

/// Refuses what would have every row refused.
fn check_appendable(table: &Table, pairs: &[Pair]) -> Result<()> {
    if matches!(&*table.sort, "v" | "m") && !table.has_triggers {
        let error = Error::pipeline(format!("{} is a view, which can't be copied into", table.name));
        return Err(error.with_help("write to its table, or use a `query`"));
    }
    let is_needed = |column: &&Attribute| !(column.is_nullable || column.has_default || table.has_triggers);
    let is_absent = |column: &&Attribute| pairs.iter().all(|(_, given)| given.number != column.number);
    match table.attributes.iter().filter(is_needed).find(is_absent) {
        Some(column) => {
            Err(Error::pipeline(format!("the input lacks `{}`, which is NOT NULL in {}", column.name, table.name))
                .with_help("add it with `MapToFields`, or give the column a default"))
        }
        None => Ok(()),
    }
}

/// Fails now, and not after all the job's work, if the role may not write. Gives the columns' kinds.
async fn check_access(client: &Client, table: &Table, columns: &[String]) -> Tried<Vec<Kind>> {
    let attempt = format!("write to {}", table.name);
    let row = client.query_one("SELECT has_any_column_privilege($1::oid, 'INSERT')", &[&table.oid]).await;
    if !row.trying_to(&attempt)?.get::<_, bool>(0) {
        let error = Error::environment(format!("can't {attempt}: permission denied"));
        return Err(error.with_help("grant INSERT on it to the role in `username`").about("username").into());
    }
    let statement = client.prepare(&format!("SELECT {} FROM {}", columns.join(", "), table.name)).await;
    Ok(statement.trying_to(&attempt)?.columns().iter().map(|column| Kind::of(column.type_(), -1)).collect())
}

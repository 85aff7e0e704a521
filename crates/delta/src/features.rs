//! The features of the Delta protocol that are refused, since ignoring them would misread or damage a table.

use penstock_plan::{Error, Result};

use crate::location::Location;
use crate::log::State;
use crate::schema::{Column, Kind};

/// Writer features that ask nothing of us, or nothing unless a setting or a column puts them to use.
const KNOWN_TO_WRITERS: &str = "appendOnly changeDataFeed checkConstraints columnMapping deletionVectors domainMetadata \
    generatedColumns identityColumns invariants timestampNtz v2Checkpoint vacuumProtocolCheck variantType \
    variantType-preview";
const NEWEST_WRITER_VERSION: i32 = 7;
/// What a key of a column's metadata starts with, and the feature that it stands for.
const COLUMN_RULES: [(&str, &str); 3] = [
    ("delta.generationExpression", "generated columns"),
    ("delta.identity.", "identity columns"),
    ("delta.invariants", "column invariants"),
];

/// What a write does to the rows that are there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// It moves them between files.
    Rearrange,
    Append,
    Replace,
}

fn refusal(table: &Location, feature: &str) -> Error {
    Error::pipeline(format!("the table {table} uses {feature}, which Penstock does not support"))
        .about(table.to_string())
}

pub fn deletion_vectors(table: &Location) -> Error {
    refusal(table, "deletion vectors")
        .with_help("rewrite its files without them, as `REORG TABLE ... APPLY (PURGE)` does")
}

pub fn check_readable(table: &Location, state: &State) -> Result<()> {
    match state.metadata.configuration.get("delta.columnMapping.mode") {
        Some(mode) if !mode.eq_ignore_ascii_case("none") => {
            Err(refusal(table, "column mapping").with_help("copy it to a table without `delta.columnMapping.mode`"))
        }
        _ => Ok(()),
    }
}

pub fn check_writable(table: &Location, state: &State, intent: Intent) -> Result<()> {
    check_readable(table, state)?;
    if intent == Intent::Replace && is_on(state, "delta.appendOnly") {
        let error = Error::pipeline(format!("the table {table} is append-only, so its rows can't be replaced"));
        return Err(error.with_help("append to it, or turn `delta.appendOnly` off").about(table.to_string()));
    }
    let rules = || rule_of_table(state).or_else(|| state.columns.fields.iter().find_map(rule_of_column));
    match unknown_feature(state).or_else(|| rules().filter(|_| intent != Intent::Rearrange)) {
        Some(feature) => Err(refusal(table, &feature).with_help("it can be read, but write to another table")),
        None => Ok(()),
    }
}

fn is_on(state: &State, setting: &str) -> bool {
    state.metadata.configuration.get(setting).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn unknown_feature(state: &State) -> Option<String> {
    let protocol = state.snapshot.table_configuration().protocol();
    if protocol.min_writer_version() > NEWEST_WRITER_VERSION {
        return Some(format!("writer version {}", protocol.min_writer_version()));
    }
    let mut features = protocol.writer_features().into_iter().flatten().map(ToString::to_string);
    let unknown = features.find(|feature| !KNOWN_TO_WRITERS.split(' ').any(|known| known == feature));
    unknown.map(|feature| format!("the writer feature `{feature}`"))
}

fn rule_of_table(state: &State) -> Option<String> {
    let constraint = state.metadata.configuration.keys().find_map(|key| key.strip_prefix("delta.constraints."));
    let feed = is_on(state, "delta.enableChangeDataFeed").then(|| "the change data feed".into());
    constraint.map(|name| format!("check constraints (`{name}`)")).or(feed)
}

fn rule_of_column(column: &Column) -> Option<String> {
    let own = COLUMN_RULES.iter().find(|(prefix, _)| column.metadata.keys().any(|key| key.starts_with(prefix)));
    own.map(|(_, feature)| format!("{feature} (`{}`)", column.name)).or_else(|| rule_within(&column.kind, &column.name))
}

/// `NOT NULL` is enforced only on whole columns.
fn rule_within(kind: &Kind, name: &str) -> Option<String> {
    let not_null = |is_nullable: bool| (!is_nullable).then(|| format!("NOT NULL inside a nested column (`{name}`)"));
    match kind {
        Kind::Struct { fields } => {
            fields.iter().find_map(|field| not_null(field.nullable).or_else(|| rule_of_column(field)))
        }
        Kind::Array { element_type: inner, contains_null: nullable }
        | Kind::Map { value_type: inner, value_contains_null: nullable, .. } => {
            not_null(*nullable).or_else(|| rule_within(inner, name))
        }
        Kind::Primitive(_) => None,
    }
}

//! The lines of an entry in a table's log.

use std::borrow::Cow;
use std::collections::BTreeMap;

use penstock_model::time;
use penstock_plan::{Error, Result};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The value of each partition column, as text.
pub type PartitionValues = BTreeMap<String, Option<String>>;

/// What writers note about a file for themselves.
pub type Tags = BTreeMap<String, Option<String>>;

/// The protocol reads an empty partition value as null. With this tag, we at least get back what we wrote.
const EMPTY_IS_TEXT: &str = "penstock.emptyIsText";

/// A file of rows, as the log describes it. Checkpoints hold it too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DataFile {
    /// A relative URI, kept as the log spells it, since that is how a removal is matched with the file.
    pub path: String,
    pub partition_values: PartitionValues,
    pub size: u64,
    pub modification_time: i64,
    pub stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Tags>,
}

impl DataFile {
    /// A file that has yet to be written.
    pub fn new(path: String, partition_values: PartitionValues) -> Self {
        let has_empty_text = partition_values.values().flatten().any(String::is_empty);
        let tags = has_empty_text.then(|| [(EMPTY_IS_TEXT.into(), Some("true".into()))].into());
        Self { path, partition_values, tags, ..Self::default() }
    }

    /// Its value of a partition column, unless that is null.
    pub fn partition_text(&self, column: &str) -> Option<&str> {
        let empty_is_text = || self.tags.as_ref().is_some_and(|tags| tags.contains_key(EMPTY_IS_TEXT));
        self.partition_values.get(column)?.as_deref().filter(|text| !text.is_empty() || empty_is_text())
    }

    /// Its name within the table's folder.
    pub fn name(&self) -> Cow<'_, str> {
        percent_decode_str(&self.path).decode_utf8_lossy()
    }
}

/// A table's schema and settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub schema_string: String,
    pub partition_columns: Vec<String>,
    pub configuration: BTreeMap<String, String>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

/// An entry that is being put together.
#[derive(Default)]
pub struct Entry {
    operation: &'static str,
    parameters: Value,
    lines: Vec<Value>,
    added: usize,
    removed: usize,
    /// Readers that follow the table skip an entry that only moves rows between files.
    changes_data: bool,
}

impl Entry {
    pub fn new(operation: &'static str, parameters: Value, changes_data: bool) -> Self {
        Self { operation, parameters, changes_data, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Starts a table, under the protocol that every reader and writer knows.
    pub fn create(&mut self) {
        self.lines.push(json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}));
    }

    pub fn set_metadata(&mut self, metadata: &Metadata) {
        self.lines.push(json!({"metaData": metadata}));
    }

    /// Records how far a writer has come. It has no `lastUpdated`, so that it never expires.
    pub fn set_transaction(&mut self, id: &str, number: u64) {
        self.lines.push(json!({"txn": {"appId": id, "version": number}}));
    }

    pub fn add(&mut self, file: &DataFile) {
        let mut add = json!(file);
        add["dataChange"] = self.changes_data.into();
        self.lines.push(json!({"add": add}));
        self.added += 1;
    }

    pub fn remove(&mut self, file: &DataFile) {
        self.lines.push(json!({"remove": {
            "path": file.path,
            "partitionValues": file.partition_values,
            "size": file.size,
            "deletionTimestamp": now(),
            "dataChange": self.changes_data,
            "extendedFileMetadata": true,
        }}));
        self.removed += 1;
    }

    /// Its text, which no other entry has.
    pub fn into_bytes(self) -> Vec<u8> {
        let information = json!({"commitInfo": {
            "timestamp": now(),
            "operation": self.operation,
            "operationParameters": self.parameters,
            "operationMetrics": {"numAddedFiles": self.added.to_string(), "numRemovedFiles": self.removed.to_string()},
            "engineInfo": concat!("Penstock/", env!("CARGO_PKG_VERSION")),
            "txnId": format!("{:032x}", fastrand::u128(..)),
        }});
        [information].iter().chain(&self.lines).flat_map(|line| format!("{line}\n").into_bytes()).collect()
    }
}

/// Milliseconds since the epoch, which is how the log tells time.
pub fn now() -> i64 {
    time::now() / 1000
}

/// Reads one of the library's types as one of ours.
pub fn recast<T: DeserializeOwned>(action: &impl Serialize) -> Result<T> {
    serde_json::from_value(json!(action)).map_err(|cause| Error::internal(format!("an action is malformed: {cause}")))
}

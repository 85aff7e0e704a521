//! Writes to a table exactly once: a checkpoint holds the names of finalized streams, and its commit shows them.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use penstock_plan::{Attempt, Commit, Demand, Error, Result, Shape, Sink, Staged, Worker, Writer};
use penstock_store::block_on;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::client::Client;
use super::stream::{self, Stream};
use super::{MAX_ROW_BYTES, from_stored, replace, to_stored, wire};
use crate::{Disposition, Schema, TableName, WriteOptions};

/// How much a worker gathers for one request.
const REQUEST_BYTES: usize = 1 << 20;

/// What one host has staged at one checkpoint. It is stored.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Parcel {
    streams: Vec<String>,
    /// The table that they go to, if their rows are to replace those of the sink's.
    staging: Option<TableName>,
}

/// Writes through the Storage Write API.
pub struct StorageSink {
    demand: Demand,
    shared: Arc<Shared>,
    sealed: Mutex<Vec<Stream>>,
}

/// What a host's writers share.
struct Shared {
    client: &'static Client,
    table: TableName,
    schema: Schema,
    wire_schema: SchemaRef,
    options: WriteOptions,
    existed: bool,
    /// The table that the streams go to, once it has been made ready.
    target: OnceLock<Result<TableName>>,
    /// Each has a stream from its first rows until the next checkpoint.
    lanes: Vec<Mutex<Option<Stream>>>,
}

impl StorageSink {
    pub fn new(prepared: &Shape, table: TableName, options: WriteOptions, existed: bool) -> Result<Self> {
        let (client, schema) = (Client::shared()?, Schema::of_fields(&prepared.fields)?);
        let (wire_schema, lanes) = (wire::schema(&schema), (0..options.streams).map(|_| Mutex::default()).collect());
        let shared = Shared { client, table, schema, wire_schema, options, existed, target: OnceLock::new(), lanes };
        Ok(Self { demand: Demand::visible(prepared), shared: Arc::new(shared), sealed: Mutex::default() })
    }

    fn check_empty(&self) -> Result<()> {
        let Shared { client, table, .. } = &*self.shared;
        let resource = block_on(client.table(table))?.unwrap_or_default();
        if resource["numRows"].as_str().is_none_or(|rows| rows == "0") && resource.get("streamingBuffer").is_none() {
            return Ok(());
        }
        Err(Error::data(format!("the table {table} is not empty")).with_help("append to it, or replace its rows"))
    }
}

impl Shared {
    fn replaces(&self) -> bool {
        self.options.disposition == Disposition::Truncate
    }

    fn target(&self) -> Result<&TableName> {
        let prepare = async {
            if !self.existed {
                self.client.create_table(&self.table, json!({"schema": self.schema.to_json()})).await?;
            }
            if self.replaces() {
                replace::create_staging(self.client, &self.table, &self.schema).await
            } else {
                Ok(self.table.clone())
            }
        };
        self.target.get_or_init(|| block_on(prepare)).as_ref().map_err(Clone::clone)
    }

    fn send(&self, lane: usize, batch: &RecordBatch) -> Result<()> {
        let ((schema, rows), count) = (wire::encode(batch)?, batch.num_rows());
        if rows.len() > MAX_ROW_BYTES && count > 1 {
            self.send(lane, &batch.slice(0, count / 2))?;
            return self.send(lane, &batch.slice(count / 2, count - count / 2));
        }
        let (target, mut lane) = (self.target()?, self.lanes[lane].lock());
        let stream = match lane.take() {
            Some(stream) => stream,
            None => block_on(Stream::create(self.client, target, schema, !self.existed || self.replaces()))?,
        };
        block_on(lane.insert(stream).append(rows, count))
    }
}

impl Sink for StorageSink {
    fn describe(&self) -> String {
        format!(
            "{} the BigQuery table {}",
            if self.shared.replaces() { "overwrite" } else { "write to" },
            self.shared.table
        )
    }

    fn demand(&self) -> Demand {
        self.demand.clone()
    }

    fn start(&mut self, attempt: &Attempt) -> Result<()> {
        let WriteOptions { disposition, creates_empty, .. } = self.shared.options;
        self.shared.client.reach_storage()?;
        if attempt.host.index > 0 {
            return Ok(());
        }
        if disposition == Disposition::Empty && !attempt.is_resumed {
            self.check_empty()?;
        }
        // What a resumed run staged before has its own staging table.
        let is_needed = if self.shared.replaces() { !attempt.is_resumed } else { creates_empty };
        if is_needed { self.shared.target().map(drop) } else { Ok(()) }
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Writer>> {
        let lane = worker.index % self.shared.lanes.len();
        Ok(Box::new(Gatherer { shared: self.shared.clone(), lane, batches: Vec::new(), bytes: 0 }))
    }

    fn seal(&self) -> Result<()> {
        self.sealed.lock().extend(self.shared.lanes.iter().filter_map(|lane| lane.lock().take()));
        Ok(())
    }

    fn stage(&self) -> Result<Staged> {
        let sealed = std::mem::take(&mut *self.sealed.lock());
        let streams = block_on(futures::future::try_join_all(sealed.into_iter().map(Stream::finalize)))?;
        let staging = self.shared.target.get().filter(|_| self.shared.replaces()).cloned().transpose()?;
        let is_empty = streams.is_empty() && staging.is_none();
        Ok(Staged(Vec::from_iter((!is_empty).then(|| to_stored(&Parcel { streams, staging })))))
    }

    fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let Shared { client, table, schema, .. } = &*self.shared;
        let parcels = Staged::entries(commit.staged).map(from_stored).collect::<Result<Vec<Parcel>>>()?;
        if parcels.iter().any(|parcel| parcel.staging.is_some() != self.shared.replaces()) {
            let error = Error::pipeline("its `write_disposition` has changed since the job began");
            return Err(error.with_help("start again with `--fresh`"));
        }
        let streams: Vec<&String> = parcels.iter().flat_map(|parcel| &parcel.streams).collect();
        if !self.shared.replaces() {
            return streams.iter().try_for_each(|stream| block_on(stream::commit(client, stream)));
        }
        let mut staging: Vec<&TableName> = parcels.iter().flat_map(|parcel| &parcel.staging).collect();
        staging.sort();
        staging.dedup();
        block_on(replace::replace(client, table, schema, &staging, &streams))
    }
}

/// Gathers one worker's rows into requests.
struct Gatherer {
    shared: Arc<Shared>,
    lane: usize,
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl Writer for Gatherer {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = wire::outgoing(batch, &self.shared.wire_schema)?;
        self.bytes += batch.get_array_memory_size();
        self.batches.push(batch);
        if self.bytes >= REQUEST_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.batches.is_empty() {
            return Ok(());
        }
        self.bytes = 0;
        self.shared.send(self.lane, &concat_batches(&self.shared.wire_schema, &std::mem::take(&mut self.batches))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_format_1_staged_is_read() {
        let parcel: Parcel = from_stored(include_str!("../../fixtures/staged-1.json")).unwrap();
        let staging = TableName::parse("p:d.penstock_staging_1", None).ok();
        assert_eq!(parcel, Parcel { streams: vec!["projects/p/datasets/d/tables/t/streams/s".into()], staging });
        assert!(from_stored::<Parcel>(r#"{"bigquery": 2, "value": {"streams": []}}"#).is_err());
    }
}

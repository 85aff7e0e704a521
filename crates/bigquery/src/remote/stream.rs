//! A pending write stream: rows that BigQuery holds, and shows only when the stream is committed.
//!
//! Each request says at which row it starts, so one that is sent again after a lost answer adds nothing.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use google_cloud_bigquery::error::{AppendError, CommitError, WriterBuilderError};
use google_cloud_bigquery::model::storage_error::StorageErrorCode;
use google_cloud_bigquery::model::{ArrowRecordBatch, ArrowSchema};
use google_cloud_bigquery::write::format::Arrow;
use google_cloud_bigquery::write::stream_type::PendingStream;
use google_cloud_bigquery::write::{AppendFuture, PendingWriter};
use google_cloud_gax::error::Error as CallError;
use google_cloud_gax::error::rpc::{Code, Status};
use penstock_connect::Backoff;
use penstock_plan::{Error, Result};

use super::client::{Client, TIMEOUT, code, unless, within};
use crate::TableName;

/// How many requests may wait for their answers.
const IN_FLIGHT: usize = 4;
/// How long the Storage API may take to learn of a new table.
const NEW_TABLE_DELAY: Duration = Duration::from_secs(120);

pub struct Stream {
    client: &'static Client,
    table: TableName,
    schema: ArrowSchema,
    writer: PendingWriter<Arrow>,
    rows: i64,
    unconfirmed: VecDeque<Request>,
}

struct Request {
    offset: i64,
    rows: Bytes,
    answer: AppendFuture,
}

impl Stream {
    /// `schema` is the Arrow message of the rows' schema.
    pub async fn create(client: &'static Client, table: &TableName, schema: Bytes, is_new: bool) -> Result<Self> {
        let (schema, began) = (ArrowSchema::new().set_serialized_schema(schema), Instant::now());
        let create = || async {
            let builder = client.write.create_stream::<PendingStream>(table.resource());
            unless(Code::NotFound, builder.build_arrow(schema.clone()).await.map_err(of_builder))
        };
        let writer = loop {
            match client.storage.call(&format!("open a stream to {table}"), create).await? {
                Some(writer) => break writer,
                None if is_new && began.elapsed() < NEW_TABLE_DELAY => tokio::time::sleep(Duration::from_secs(1)).await,
                None => return Err(Error::environment(format!("the table {table} has been deleted"))),
            }
        };
        Ok(Self { client, table: table.clone(), schema, writer, rows: 0, unconfirmed: VecDeque::new() })
    }

    /// Sends the Arrow message of `count` rows, and waits only if BigQuery is behind.
    pub async fn append(&mut self, rows: Bytes, count: usize) -> Result<()> {
        self.send(self.rows, rows);
        self.rows += count as i64;
        self.confirm(IN_FLIGHT).await
    }

    fn send(&mut self, offset: i64, rows: Bytes) {
        let request = self.writer.append(ArrowRecordBatch::new().set_serialized_record_batch(rows.clone()));
        self.unconfirmed.push_back(Request { offset, rows, answer: request.set_offset(offset).send() });
    }

    /// Waits until at most so many requests have no answer.
    async fn confirm(&mut self, left: usize) -> Result<()> {
        let mut backoff = Backoff::OUTAGE;
        while self.unconfirmed.len() > left {
            let answer = &mut self.unconfirmed[0].answer;
            match within(TIMEOUT, async { answer.await.map_err(of_append) }).await {
                Err(cause) if code(&cause) != Some(Code::AlreadyExists) => {
                    let fault = self.client.storage.fault(&format!("write to {}", self.table), &cause);
                    tokio::time::sleep(backoff.after(fault)?).await;
                    self.writer = attach(self.client, self.writer.write_stream(), &self.schema).await?;
                    for Request { offset, rows, .. } in std::mem::take(&mut self.unconfirmed) {
                        self.send(offset, rows);
                    }
                }
                _ => drop(self.unconfirmed.pop_front()),
            }
        }
        Ok(())
    }

    /// Ends it, and gives the name by which it is committed.
    pub async fn finalize(mut self) -> Result<String> {
        self.confirm(0).await?;
        let held =
            self.client.storage.call(&format!("end a stream to {}", self.table), || self.writer.finalize()).await?;
        if held.row_count != self.rows {
            let message =
                format!("BigQuery has {} of the {} rows that were sent to {}", held.row_count, self.rows, self.table);
            return Err(Error::environment(message));
        }
        Ok(self.writer.write_stream().into())
    }
}

/// Shows the rows of a stream that was finalized, unless they are shown already.
pub async fn commit(client: &Client, stream: &str) -> Result<()> {
    let writer = attach(client, stream, &ArrowSchema::new()).await?;
    let commit = || async {
        match writer.commit().await {
            Ok(_) => Ok(()),
            Err(CommitError::Rpc { source, .. }) => Err(source),
            Err(CommitError::FailedTransaction { stream_errors, .. }) => match stream_errors.first() {
                Some(error) if error.code == StorageErrorCode::StreamAlreadyCommitted => Ok(()),
                // That is how local-bigquery says the same. From Google it means that the rows are gone.
                Some(error)
                    if error.code == StorageErrorCode::InvalidStreamState && client.storage.emulator.is_some() =>
                {
                    Ok(())
                }
                error => Err(refusal(error.map_or("it gave no reason", |error| &error.error_message))),
            },
            Err(other) => Err(refusal(other)),
        }
    };
    client.storage.call(&format!("commit the stream {stream}"), commit).await
}

async fn attach(client: &Client, stream: &str, schema: &ArrowSchema) -> Result<PendingWriter<Arrow>> {
    let attach = || async {
        client.write.attach_to_stream::<PendingStream>(stream).build_arrow(schema.clone()).await.map_err(of_builder)
    };
    client.storage.call(&format!("go on with the stream {stream}"), attach).await
}

/// A failure that trying again will not mend.
fn refusal(why: impl ToString) -> CallError {
    CallError::service(Status::default().set_code(Code::InvalidArgument).set_message(why.to_string()))
}

fn of_builder(error: WriterBuilderError) -> CallError {
    if let WriterBuilderError::Rpc { source, .. } = error { source } else { refusal(error) }
}

fn of_append(error: AppendError) -> CallError {
    match error {
        AppendError::Rpc { source, .. } => source,
        AppendError::RowErrors { row_errors, .. } => {
            refusal(format_args!("a row was refused: {}", row_errors.first().map_or("", |error| &error.message)))
        }
        other => CallError::io(other),
    }
}

//! Reads a table, or the result of a query, through the Storage Read API.
//!
//! A read session is one snapshot, cut into streams. The job keeps its session with what it has learned, so all its
//! hosts and runs read the same one. Hosts take the streams in turn, and a host's workers share the batches that come.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use google_cloud_bigquery::model::read_session::TableReadOptions;
use google_cloud_bigquery::model::{DataFormat, ReadSession};
use parking_lot::Mutex;
use penstock_connect::{Backoff, Fault};
use penstock_io::read::ReadContext;
use penstock_plan::{
    Attempt, BATCH_ROWS, Demand, Error, Flow, Hidden, Output, Port, Progress, Reader, Reading, Result, Shape, Source,
    Worker, hidden,
};
use penstock_store::block_on;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::client::{Client, JobName, TIMEOUT, within};
use super::{from_stored, to_stored, wire};
use crate::name::default_project;
use crate::{Schema, TableName};

/// How soon a reader that found nothing looks again.
const POLL: Duration = Duration::from_millis(2);
/// How many bits of a row's order are its place in its stream.
const ROW_BITS: u32 = 44;

/// What is read.
#[derive(Clone, Debug, Serialize)]
pub enum Selection {
    /// A table or a view.
    Table {
        /// Its name.
        table: TableName,
        /// The columns to read, in this order; all of them if there are none.
        fields: Vec<String>,
        /// A condition on its rows, in BigQuery's SQL.
        restriction: Option<String>,
    },
    /// A query in BigQuery's SQL.
    Query(String),
}

/// It is stored.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Session {
    name: String,
    streams: Vec<String>,
    /// The Arrow message of its schema.
    schema: Vec<u8>,
    rows: u64,
}

/// It is stored.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Position {
    session: String,
    /// The rows that have been emitted of each stream that was begun, by its number.
    rows: BTreeMap<usize, u64>,
    ended: BTreeSet<usize>,
}

/// A stream's number, with its next rows or else its end.
type Arrival = Result<(usize, Option<Bytes>)>;

/// Reads from BigQuery.
pub struct StorageSource {
    client: &'static Client,
    selection: Selection,
    project: String,
    /// Where a query has to run.
    location: Option<String>,
    shape: Shape,
    /// The columns that are read, once that is known.
    schema: Schema,
    gives_order: bool,
    context: ReadContext,
    session: Option<Arc<Session>>,
    board: Arc<Mutex<Board>>,
}

/// What a host's readers share.
#[derive(Default)]
struct Board {
    position: Position,
    /// Until all this host's streams have ended.
    arrivals: Option<Receiver<Arrival>>,
}

impl StorageSource {
    /// Finds out the columns, and reads and runs nothing. `project` is billed; by default the table's own.
    pub fn new(selection: Selection, project: Option<&str>, context: &ReadContext) -> Result<Self> {
        let client = Client::shared()?;
        let (selection, project, schema, location) = match selection {
            Selection::Query(query) => {
                let project = default_project(project)?;
                let job = block_on(client.rehearse(&project, &query))?;
                let schema = Schema::parse(&job["statistics"]["query"]["schema"]);
                let schema = schema.map_err(|error| error.within("the query's result").with_help("give one SELECT"))?;
                (Selection::Query(query), project, schema, job["jobReference"]["location"].as_str().map(String::from))
            }
            Selection::Table { table, fields, restriction } => {
                let resource = block_on(client.table(&table))?.ok_or_else(|| table.missing())?;
                let schema = chosen(Schema::parse(&resource["schema"])?, &fields)?;
                let project = default_project(project.or(Some(&table.project_id)))?;
                // The Storage API reads only what BigQuery stores itself.
                let selection = match resource["type"].as_str() {
                    Some("VIEW" | "MATERIALIZED_VIEW" | "EXTERNAL") => {
                        let names = schema.0.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
                        Selection::Query(table.select(&names, restriction.as_deref())?)
                    }
                    _ => Selection::Table { table, fields, restriction },
                };
                (selection, project, schema, resource["location"].as_str().map(String::from))
            }
        };
        let shape =
            Shape::of_source(schema.fields(), if context.streaming { Flow::Stream } else { Flow::Batch }, false);
        let (context, board) = (context.clone(), Arc::default());
        Ok(Self {
            client,
            selection,
            project,
            location,
            shape,
            schema,
            gives_order: false,
            context,
            session: None,
            board,
        })
    }

    /// The job's session. With `opens`, one is opened if it has none.
    fn pinned_session(&self, opens: bool) -> Result<Option<Arc<Session>>> {
        let key = json!(["bigquery", self.selection, self.names()]).to_string();
        let open = || opens.then(|| block_on(self.open_session()).map(|session| to_stored(&session))).transpose();
        self.context.learned.pin_session(&key, open)?.map(|stored| from_stored(&stored).map(Arc::new)).transpose()
    }

    fn names(&self) -> Vec<&String> {
        self.schema.0.iter().map(|column| &column.name).collect()
    }

    async fn open_session(&self) -> Result<Session> {
        let (table, restriction) = match &self.selection {
            Selection::Table { table, restriction, .. } => (table.clone(), restriction.clone().unwrap_or_default()),
            Selection::Query(query) => {
                let id = format!("penstock_{}", uuid::Uuid::new_v4().simple());
                let job = self
                    .client
                    .query(&JobName { project: &self.project, location: self.location.as_deref(), id }, query)
                    .await?;
                let table = TableName::deserialize(&job["configuration"]["query"]["destinationTable"]);
                (
                    table.map_err(|_| Error::pipeline("the query gives no rows").with_help("give one SELECT"))?,
                    String::new(),
                )
            }
        };
        let options = TableReadOptions::new().set_selected_fields(self.names()).set_row_restriction(restriction);
        let wanted =
            ReadSession::new().set_table(table.resource()).set_data_format(DataFormat::Arrow).set_read_options(options);
        let request = self.client.read.create_read_session().set_parent(format!("projects/{}", self.project));
        let create = || request.clone().set_read_session(wanted.clone()).send();
        let session = self.client.storage.call(&format!("read {table}"), create).await?;
        Ok(Session {
            schema: session.arrow_schema().map(|schema| schema.serialized_schema.to_vec()).unwrap_or_default(),
            streams: session.streams.into_iter().map(|stream| stream.name).collect(),
            rows: session.estimated_row_count.max(0) as u64,
            name: session.name,
        })
    }

    fn session(&self) -> Result<Arc<Session>> {
        self.session.clone().ok_or_else(|| Error::internal("a table was read before its session was opened"))
    }
}

/// The columns that `fields` names, or else all.
fn chosen(schema: Schema, fields: &[String]) -> Result<Schema> {
    if fields.is_empty() {
        return Ok(schema);
    }
    let places = schema.places();
    let column = |name: &String| {
        places.get(&name.to_lowercase()).map(|place| schema.0[*place].clone()).ok_or_else(|| schema.lacks(name))
    };
    fields.iter().map(column).collect::<Result<_>>().map(Schema)
}

impl Source for StorageSource {
    fn describe(&self) -> String {
        match &self.selection {
            Selection::Table { table, restriction: None, .. } => format!("read the BigQuery table {table}"),
            Selection::Table { table, .. } => format!("read some rows of the BigQuery table {table}"),
            Selection::Query(_) => "read the result of a query from BigQuery".into(),
        }
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.shape.clone())]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        // Asking for no column would be asking for all.
        if self.schema.0.iter().any(|column| outputs[0].has(&column.name)) {
            self.schema.0.retain(|column| outputs[0].has(&column.name));
        } else {
            self.schema.0.truncate(1);
        }
        self.gives_order = outputs[0].has(Hidden::Order.name());
        // A plan that is only looked at must run no query.
        self.session = self.pinned_session(!self.context.waiting.is_refused)?;
        Ok(())
    }

    fn start(&mut self, attempt: &Attempt, positions: &[String]) -> Result<()> {
        let host = attempt.host;
        self.session = self.pinned_session(true)?;
        let session = self.session()?;
        let mut joined = Position { session: session.name.clone(), ..Position::default() };
        for position in positions {
            let Position { session: name, rows, ended } = from_stored(position)?;
            if name != session.name {
                let error = Error::pipeline("the job now reads other rows or columns than it began with");
                return Err(error.with_help("undo the change to resume, or start again with `--fresh`"));
            }
            joined.ended.extend(ended);
            for (stream, rows) in rows {
                joined.rows.entry(stream).and_modify(|known| *known = rows.max(*known)).or_insert(rows);
            }
        }
        let own = (host.index..session.streams.len()).step_by(host.count).filter(|it| !joined.ended.contains(it));
        let unread: Vec<_> = own.map(|stream| (stream, joined.rows.get(&stream).copied().unwrap_or(0))).collect();
        let (client, (sender, arrivals)) = (self.client, mpsc::channel(2 * host.workers));
        let fetch_all = async move {
            let fetch =
                |(stream, offset): (usize, u64)| fetch(client, &session.streams[stream], stream, offset, &sender);
            if let Err(error) =
                futures::stream::iter(unread).map(Ok).try_for_each_concurrent(2 * host.workers, fetch).await
            {
                // With the readers gone there is nobody to tell.
                let _ = sender.send(Err(error)).await;
            }
        };
        *self.board.lock() = Board { position: joined, arrivals: Some(arrivals) };
        block_on(async { Ok(Some(tokio::spawn(fetch_all))) }).map(drop)
    }

    fn position(&self) -> Result<String> {
        Ok(to_stored(&self.board.lock().position))
    }

    fn extent(&self) -> Option<(u64, u64)> {
        // Joins are planned by sizes in bytes.
        let width = 8 * self.shape.fields.len() as u64;
        let read: u64 = self.board.lock().position.rows.values().sum();
        self.session.as_ref().map(|session| (read * width, session.rows.max(read) * width))
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Reader>> {
        let (session, schema, board) = (self.session()?, self.schema.clone(), self.board.clone());
        Ok(Box::new(StorageReader { session, schema, gives_order: self.gives_order, board, has_ended: false }))
    }
}

/// Sends one stream's batches, from the row `offset` on, and then its end.
async fn fetch(client: &Client, name: &str, stream: usize, mut offset: u64, to: &Sender<Arrival>) -> Result<()> {
    let send = async |rows| to.send(Ok((stream, rows))).await.map_err(|_| Error::internal("the readers have gone"));
    let (mut backoff, attempt) = (Backoff::OUTAGE, "read from BigQuery");
    let expired = |error: Error| match error.help() {
        Some(_) => error,
        None => error.with_help("a read has to end within six hours of its start: start again with `--fresh`"),
    };
    loop {
        let request = client.read.read_rows().set_read_stream(name).set_offset(offset as i64);
        let mut responses = client.storage.call(attempt, || request.clone().send()).await.map_err(expired)?;
        let fault: Fault = loop {
            match within(TIMEOUT, async { responses.next().await.transpose() }).await {
                Ok(Some(response)) => {
                    offset += response.row_count as u64;
                    backoff.reset();
                    if let Some(batch) = response.arrow_record_batch().filter(|_| response.row_count > 0) {
                        send(Some(batch.serialized_record_batch.clone())).await?;
                    }
                }
                Ok(None) => return send(None).await,
                Err(cause) => break client.storage.fault(attempt, &cause),
            }
        };
        tokio::time::sleep(backoff.after(fault).map_err(expired)?).await;
    }
}

struct StorageReader {
    session: Arc<Session>,
    schema: Schema,
    gives_order: bool,
    board: Arc<Mutex<Board>>,
    has_ended: bool,
}

impl StorageReader {
    /// The next batch that has come, and the order of its first row.
    fn claim(&mut self) -> Result<Option<(RecordBatch, u64)>> {
        let board = &mut *self.board.lock();
        loop {
            match board.arrivals.as_mut().map_or(Err(TryRecvError::Disconnected), Receiver::try_recv) {
                Ok(arrival) => match arrival? {
                    (stream, None) => drop(board.position.ended.insert(stream)),
                    (stream, Some(rows)) => {
                        let (batch, emitted) =
                            (wire::decode(&self.session.schema, rows)?, board.position.rows.entry(stream).or_default());
                        let order = (stream as u64) << ROW_BITS | *emitted;
                        *emitted += batch.num_rows() as u64;
                        return Ok(Some((batch, order)));
                    }
                },
                Err(state) => {
                    self.has_ended = state == TryRecvError::Disconnected;
                    return Ok(None);
                }
            }
        }
    }
}

impl Reader for StorageReader {
    fn read(&mut self, _step: u64, output: &mut dyn Output) -> Result<Reading> {
        let Some((batch, order)) = (if self.has_ended { None } else { self.claim()? }) else {
            return Ok(Reading::Waiting { retry: (!self.has_ended).then(|| Instant::now() + POLL) });
        };
        for start in (0..batch.num_rows()).step_by(BATCH_ROWS) {
            let (slice, first) = (batch.slice(start, BATCH_ROWS.min(batch.num_rows() - start)), order + start as u64);
            let columns =
                self.schema.0.iter().map(|column| Ok((column.name.as_str(), wire::incoming(&slice, column)?)));
            let mut columns = columns.collect::<Result<Vec<_>>>()?;
            let orders = || Arc::new(UInt64Array::from_iter_values(first..first + slice.num_rows() as u64)) as ArrayRef;
            columns.extend(self.gives_order.then(|| (Hidden::Order.name(), orders())));
            output.emit(0, hidden::batch(slice.num_rows(), columns)?)?;
        }
        Ok(Reading::Worked)
    }

    fn progress(&mut self) -> Progress {
        if self.has_ended { Progress::END } else { Progress::START }
    }

    fn drain(&mut self) {
        self.has_ended = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_and_a_position_of_format_1_are_read() {
        let session: Session = from_stored(include_str!("../../fixtures/session-1.json")).unwrap();
        assert_eq!(session, Session { name: "s".into(), streams: vec!["s/0".into()], schema: vec![255, 0], rows: 9 });
        let position: Position = from_stored(include_str!("../../fixtures/position-1.json")).unwrap();
        assert_eq!(position, Position { session: "s".into(), rows: [(0, 9), (2, 4)].into(), ended: [0].into() });
    }
}

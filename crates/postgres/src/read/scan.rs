//! Copies a table or a query out, in pieces that all see one snapshot.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures::TryStreamExt;
use futures::future::try_join_all;
use penstock_connect::{Backoff, Fault, retry_async};
use penstock_plan::{BATCH_ROWS, Error, ErrorKind, Result};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::Client;

use super::feed::Feeder;
use super::rows::{CHUNK_BYTES, Chunk};
use crate::catalog::{self, Column, PAGE_BYTES, Table};
use crate::fault::{self, Tried, Trying};
use crate::kind::Kind;
use crate::server::{Connection, Server};

/// A smaller piece of a table is not worth its connection.
const PIECE_BYTES: u64 = 4 << 20;
/// More connections than this are taken only when asked for.
const MOST_CONNECTIONS: usize = 8;
pub const MOST_PIECES: usize = 10_000;
/// How many bits of a row's order are its place in its piece.
const ROW_BITS: u32 = 44;
/// What binary `COPY` starts with: a signature, no flags and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: &[u8] = b"\xff\xff";

#[derive(Clone)]
pub struct Scan {
    /// SQL that can follow `FROM`.
    pub from: String,
    /// What messages call it.
    pub name: String,
    pub division: Division,
    /// The number of pieces that was asked for.
    pub pieces: Option<usize>,
    /// Fails where a policy would hide rows.
    pub needs_every_row: bool,
}

#[derive(Clone)]
pub enum Division {
    None,
    /// By stretches of a table of so many bytes.
    Pages(u64),
    /// By ranges of a column of numbers or times.
    Values(Column),
}

impl Scan {
    pub fn of_table(table: &Table) -> Self {
        let division = if matches!(&*table.sort, "r" | "m") { Division::Pages(table.bytes) } else { Division::None };
        Self { from: table.name.clone(), name: table.name.clone(), division, pieces: None, needs_every_row: false }
    }

    /// Gives the rows as `exported` sees them, or as they are now.
    pub async fn run(
        &self,
        server: &Server,
        columns: &[Column],
        exported: Option<&str>,
        workers: usize,
        feeder: &Feeder<Chunk>,
    ) -> Tried<()> {
        let first = self.begin(server, exported).await?;
        let present = catalog::columns(&first, &self.from).await?;
        if let Some(changed) = columns.iter().find(|column| !present.contains(column)) {
            let error = Error::environment(format!("the column `{}` changed as the job started", changed.name));
            return Err(error.with_help("run it again").into());
        }
        let conditions = self.conditions(&first, workers).await?;
        let mut connections = vec![first];
        let more = conditions.len().min(workers) - 1;
        if more > 0 {
            let row = connections[0].query_one("SELECT pg_export_snapshot()", &[]).await.trying_to(&self.attempt())?;
            connections.extend(try_join_all((0..more).map(|_| self.begin(server, Some(row.get(0))))).await?);
        }
        let (list, next) = (columns.iter().map(selected).collect::<Vec<_>>().join(", "), AtomicUsize::new(0));
        let copy_some = async |connection: Connection| loop {
            let piece = next.fetch_add(1, Ordering::Relaxed);
            let Some(condition) = conditions.get(piece) else { return Tried::Ok(()) };
            let sql = format!("COPY (SELECT {list} FROM {} AS t WHERE {condition}) TO STDOUT BINARY", self.from);
            self.copy(&connection, &sql, (piece as u64) << ROW_BITS, feeder).await?;
        };
        try_join_all(connections.into_iter().map(copy_some)).await.map(drop)
    }

    fn attempt(&self) -> String {
        format!("read {}", self.name)
    }

    async fn begin(&self, server: &Server, exported: Option<&str>) -> Tried<Connection> {
        let connection = server.connect().await?;
        let mut sql = String::from("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
        sql.extend(exported.map(|name| format!("; SET TRANSACTION SNAPSHOT {}", escape_literal(name))));
        // A scan that joined another's would start in the middle of the table.
        sql.push_str("; SET LOCAL synchronize_seqscans = off");
        sql.extend(self.needs_every_row.then_some("; SET LOCAL row_security = off"));
        match connection.batch_execute(&sql).await {
            // The session that exported it has gone.
            Err(cause) if exported.is_some() && matches!(fault::state(&cause), "22023" | "42704") => {
                Err(Fault::Passing(Error::environment(format!("the snapshot of {} was lost", self.name))))
            }
            begun => begun.trying_to(&self.attempt()).map(|()| connection),
        }
    }

    /// Conditions of which each row meets exactly one.
    async fn conditions(&self, client: &Client, workers: usize) -> Tried<Vec<String>> {
        let usual = workers.min(MOST_CONNECTIONS);
        Ok(match &self.division {
            Division::Pages(bytes) if *bytes > 0 && self.has_page_ranges(client).await? => {
                let pieces = self.pieces.unwrap_or(usual.min((bytes / PIECE_BYTES) as usize));
                let pages = bounds(0.0, (bytes / PAGE_BYTES) as f64, pieces);
                ranges("t.ctid", pages.iter().map(|page| format!("'({page},0)'::tid")), false)
            }
            Division::Values(column) => {
                let (name, is_time) = (format!("t.{}", escape_identifier(&column.name)), is_time(&column.kind));
                let [least, most] = ["min", "max"].map(|end| match is_time {
                    true => format!("extract(epoch FROM {end}({name}))::float8"),
                    false => format!("{end}({name})::float8"),
                });
                let row = client.query_one(&format!("SELECT {least}, {most} FROM {} AS t", self.from), &[]).await;
                let row = row.trying_to(&self.attempt())?;
                let end = |index| row.get::<_, Option<f64>>(index).unwrap_or(f64::NAN);
                let literal = |at: &i64| if is_time { format!("to_timestamp({at})") } else { at.to_string() };
                ranges(&name, bounds(end(0), end(1), self.pieces.unwrap_or(usual)).iter().map(literal), true)
            }
            _ => vec!["true".into()],
        })
    }

    /// Before version 14, each piece would scan the whole table.
    async fn has_page_ranges(&self, client: &Client) -> Tried<bool> {
        let row = client.query_one("SELECT current_setting('server_version_num')::int >= 140000", &[]).await;
        Ok(row.trying_to(&self.attempt())?.get(0))
    }

    /// The server sends each row as a message of its own.
    async fn copy(&self, client: &Client, sql: &str, order: u64, feeder: &Feeder<Chunk>) -> Tried<()> {
        let attempt = self.attempt();
        let mut messages = std::pin::pin!(client.copy_out(sql).await.trying_to(&attempt)?);
        let (mut chunk, mut header) = (Chunk { order, ..Chunk::default() }, HEADER);
        while let Some(message) = messages.try_next().await.trying_to(&attempt)? {
            let row = message.strip_prefix(std::mem::take(&mut header));
            let row = row.ok_or_else(|| Error::environment("the server's binary COPY has an unknown header"))?;
            if row.is_empty() || row == TRAILER {
                continue;
            }
            chunk.bytes.extend_from_slice(row);
            chunk.rows += 1;
            if chunk.rows == BATCH_ROWS || chunk.bytes.len() >= CHUNK_BYTES {
                let (order, bytes) = (chunk.order + chunk.rows as u64, Vec::with_capacity(chunk.bytes.len()));
                feeder.give(std::mem::replace(&mut chunk, Chunk { order, bytes, ..Chunk::default() })).await;
            }
        }
        if chunk.rows > 0 {
            feeder.give(chunk).await;
        }
        Ok(())
    }
}

/// Tries a read until it works. Rows of two snapshots must not mix, so once it has given any, the job has to go back.
pub async fn persist<T, F>(server: &Server, feeder: &Feeder<Chunk>, read: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Tried<T>>,
{
    let read_once = || async {
        match read().await {
            Err(Fault::Passing(error)) if feeder.has_given() => {
                retry_async(Backoff::OUTAGE, || server.connect()).await?;
                Err(Error::new(ErrorKind::InputLost, error.message()).with_help("run the same command again").into())
            }
            other => other,
        }
    };
    retry_async(Backoff::OUTAGE, read_once).await
}

pub fn is_time(kind: &Kind) -> bool {
    matches!(kind, Kind::Date | Kind::Timestamp)
}

/// `format` gives what replication gives, where a cast to text may not. `IS NULL` is true of a row of nulls.
fn selected(column: &Column) -> String {
    let name = format!("t.{}", escape_identifier(&column.name));
    if column.kind.is_binary() {
        name
    } else {
        format!("CASE WHEN num_nulls({name}) = 0 THEN format('%s', {name}) END")
    }
}

/// Rising whole numbers that cut a span into about equal pieces.
fn bounds(least: f64, most: f64, pieces: usize) -> Vec<i64> {
    let all = (1..pieces).map(|piece| least + (most - least) * piece as f64 / pieces as f64);
    let mut bounds: Vec<i64> = all.filter(|at| at.is_finite()).map(|at| at.ceil() as i64).collect();
    bounds.dedup();
    bounds
}

/// The first range and the last are open, so they miss no row whatever the bounds are.
fn ranges(value: &str, bounds: impl Iterator<Item = String>, may_be_null: bool) -> Vec<String> {
    let (mut conditions, mut lower) = (Vec::new(), None::<String>);
    for bound in bounds {
        conditions.push(match &lower {
            None if may_be_null => format!("{value} < {bound} OR {value} IS NULL"),
            None => format!("{value} < {bound}"),
            Some(lower) => format!("{lower} AND {value} < {bound}"),
        });
        lower = Some(format!("{value} >= {bound}"));
    }
    conditions.push(lower.unwrap_or_else(|| "true".into()));
    conditions
}

//! The SQLite database: one writer, a few readers, and its formats.
//!
//! SQLite's integers are `i64`, and every time is in microseconds since the epoch.

use std::cell::Cell;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Row, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::{Error, Result};

/// The scripts that make each format from the one before. A released format's scripts never change.
const FORMATS: &[&[&str]] = &[&[
    include_str!("auth/tables.sql"),
    include_str!("jobs/tables.sql"),
    include_str!("pipelines/tables.sql"),
    include_str!("alerts/tables.sql"),
]];

/// More readers than this are opened when they are needed, and not kept.
const IDLE_READERS: usize = 4;

/// All that the service remembers, but for topics and the jobs' own files. Its methods block.
pub struct Database {
    path: PathBuf,
    writer: Mutex<Connection>,
    readers: Mutex<Vec<Connection>>,
    changes: watch::Sender<()>,
}

/// Changes that are made together or not at all. It derefs to the connection.
pub struct Transaction<'a> {
    inner: rusqlite::Transaction<'a>,
    is_announced: Cell<bool>,
}

impl Database {
    /// Opens or creates it, and brings it to the newest format.
    pub fn open(path: &Path) -> Result<Self> {
        let writer = connect(path)?;
        writer.execute_batch("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 16777216")?;
        let database = Self {
            path: path.into(),
            writer: Mutex::new(writer),
            readers: Mutex::default(),
            changes: watch::Sender::new(()),
        };
        database.write(migrate)?;
        Ok(database)
    }

    /// Runs queries on one consistent view of what is committed. It never waits for a writer.
    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let idle = self.readers.lock().pop();
        let mut connection = idle.map_or_else(|| connect(&self.path), Ok)?;
        let result = work(&*connection.transaction()?);
        let mut readers = self.readers.lock();
        if readers.len() < IDLE_READERS {
            readers.push(connection);
        }
        result
    }

    /// Runs `work` in a transaction, which is on the disk when this returns `Ok`, and undone otherwise. Writers take
    /// turns, so `work` must not call this again, or wait for anything.
    pub fn write<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.transact("PRAGMA synchronous = FULL", work)
    }

    /// As [`Database::write`], for logs and figures: it does not wait for the disk, so a power cut may undo it.
    pub fn note<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.transact("PRAGMA synchronous = NORMAL", work)
    }

    fn transact<T>(&self, durability: &str, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        let mut connection = self.writer.lock();
        connection.execute_batch(durability)?;
        let inner = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let transaction = Transaction { inner, is_announced: Cell::new(false) };
        let value = work(&transaction)?;
        transaction.inner.commit()?;
        if transaction.is_announced.get() {
            self.changes.send_replace(());
        }
        Ok(value)
    }

    /// Wakes its holder after each commit that was [announced](Transaction::announce), as every launch and every
    /// change of a job's state is.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}

impl Transaction<'_> {
    /// Has the holders of [`Database::changes`] woken once this is committed.
    pub fn announce(&self) {
        self.is_announced.set(true);
    }
}

impl Deref for Transaction<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.inner
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.set_prepared_statement_cache_capacity(128);
    connection.execute_batch("PRAGMA foreign_keys = ON")?;
    Ok(connection)
}

fn migrate(transaction: &Transaction<'_>) -> Result<()> {
    let found: u32 = transaction.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    let missing = FORMATS.get(found as usize..).ok_or_else(|| {
        Error::precondition(format!(
            "the service's database has format {found}, and this release knows none after {}; run a newer one",
            FORMATS.len()
        ))
    })?;
    missing.iter().copied().flatten().try_for_each(|script| transaction.execute_batch(script))?;
    Ok(transaction.execute_batch(&format!("PRAGMA user_version = {}", FORMATS.len()))?)
}

/// Short forms of cached statements, on a connection or a transaction.
pub trait Queries {
    /// Runs a statement, and gives the number of rows that it changed.
    fn run(&self, sql: &str, parameters: impl Params) -> Result<usize>;

    /// The first row of a query, if it has any.
    fn first<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>>;

    /// All rows of a query.
    fn all<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>>;
}

impl Queries for Connection {
    fn run(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        Ok(self.prepare_cached(sql)?.execute(parameters)?)
    }

    fn first<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.prepare_cached(sql)?.query_row(parameters, read).optional()?)
    }

    fn all<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.prepare_cached(sql)?.query_map(parameters, read)?.collect::<Result<_, _>>()?)
    }
}

/// A value that is kept in a column as JSON text.
pub struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        serde_json::to_string(&self.0)?.to_sql(assign)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_slice(value.as_bytes()?).map(Self).map_err(FromSqlError::other)
    }
}

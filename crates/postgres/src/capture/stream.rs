//! The tasks of a running capture: one takes the snapshot, and one follows the slot.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_connect::{Backoff, Fault};
use penstock_model::Micros;
use penstock_plan::{Backlog, Error, Result};
use pgwire_replication::{Lsn, ReplicationClient};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_postgres::Client;

use super::changes::{Changes, Parcel, Place};
use super::layout::Layout;
use super::slot::Slot;
use crate::fault::{Tried, Trying};
use crate::read::feed::Feeder;
use crate::read::rows::{Chunk, Rows};
use crate::read::scan::{self, Scan};
use crate::server::{Connection, Server};

/// How often the table, the slot and the end of the log are looked at.
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// Assumed until some log has been read.
const ROWS_PER_LOG_BYTE: f64 = 1.0 / 200.0;

/// What a capture's tasks, its reader and its source share.
pub struct Capture {
    pub server: Arc<Server>,
    pub scan: Scan,
    pub rows: Arc<Rows>,
    pub layout: Layout,
    pub takes_all: bool,
    /// A sample has none, and ends after its snapshot.
    pub slot: Option<Slot>,
    pub emitted: Mutex<Emitted>,
    /// The place in the last checkpoint.
    pub saved: watch::Sender<Lsn>,
    /// Whether silence means that nothing has changed.
    pub is_connected: AtomicBool,
    pub backlog: Mutex<Option<Backlog>>,
    /// The session that a temporary slot lives in, between the snapshot and the stream.
    pub session: Mutex<Option<ReplicationClient>>,
}

/// How far the changes have been emitted.
#[derive(Clone, Copy, Default)]
pub struct Emitted {
    pub lsn: Lsn,
    pub rows: u64,
    pub committed: Option<Micros>,
}

impl Capture {
    pub async fn take_snapshot(&self, workers: usize, feeder: &Feeder<Chunk>) -> Result<()> {
        scan::persist(&self.server, feeder, || self.try_snapshot(workers, feeder)).await
    }

    async fn try_snapshot(&self, workers: usize, feeder: &Feeder<Chunk>) -> Tried<()> {
        let Self { server, scan, rows, layout, .. } = self;
        let Some(slot) = &self.slot else { return scan.run(server, &rows.columns, None, workers, feeder).await };
        let connection = server.connect().await?;
        slot.publish(&connection, &layout.table).await?;
        slot.check_published(&connection, &layout.table, layout.oid).await?;
        let start = slot.start(server, &connection).await?;
        scan.run(server, &rows.columns, Some(&start.snapshot), workers, feeder).await?;
        self.emitted.lock().lsn = start.lsn;
        *self.session.lock() = Some(start.session).filter(|_| !slot.is_kept);
        Ok(())
    }

    /// Passes changes on until the job ends, or they can't be had.
    pub async fn follow(&self, feeder: &Feeder<Parcel>) -> Result<()> {
        let Some(slot) = &self.slot else { return Ok(()) };
        let (mut passed, mut backoff) = (Place { lsn: self.emitted.lock().lsn, open_rows: 0 }, Backoff::OUTAGE);
        loop {
            let Err(fault) = self.follow_once(slot, &mut passed, feeder).await;
            if self.is_connected.swap(false, Ordering::Relaxed) {
                backoff.reset();
            }
            sleep(backoff.after(fault)?).await;
        }
    }

    async fn follow_once(&self, slot: &Slot, passed: &mut Place, feeder: &Feeder<Parcel>) -> Tried<Infallible> {
        let (mut connection, attempt) = (self.server.connect().await?, self.attempt());
        slot.check_has(&connection, passed.lsn).await?;
        slot.check_published(&connection, &self.layout.table, self.layout.oid).await?;
        let held = self.session.lock().take();
        let mut session = match held {
            Some(session) => session,
            None => slot.session(&self.server, passed.lsn).await?,
        };
        session.start().await.trying_to(&attempt)?;
        session.wait_started().await.trying_to(&attempt)?;
        // Only now can nobody else move it.
        slot.check_has(&connection, passed.lsn).await?;
        self.is_connected.store(true, Ordering::Relaxed);
        tokio::select! {
            ended = self.pump(&mut session, slot, passed, feeder) => ended,
            ended = self.watch(&mut connection, slot) => ended,
        }
    }

    fn attempt(&self) -> String {
        format!("follow {} in {}", self.layout.table, self.server)
    }

    fn cut_off(&self) -> Fault {
        Fault::Passing(Error::environment(format!("can't {}: the connection was closed", self.attempt())))
    }

    async fn pump(
        &self,
        session: &mut ReplicationClient,
        slot: &Slot,
        passed: &mut Place,
        feeder: &Feeder<Parcel>,
    ) -> Tried<Infallible> {
        let (attempt, mut saved) = (self.attempt(), self.saved.subscribe());
        let mut changes = Changes::new(&self.layout, &self.rows.columns, self.takes_all, *passed);
        let mut waiting_since = None;
        loop {
            session.update_applied_lsn(if slot.is_kept { *saved.borrow_and_update() } else { passed.lsn });
            let due = changes.patience().map(|patience| *waiting_since.get_or_insert_with(Instant::now) + patience);
            if due.is_some_and(|due| due <= Instant::now()) {
                let parcel = changes.parcel();
                let place = parcel.place;
                feeder.give(parcel).await;
                (*passed, waiting_since) = (place, None);
                continue;
            }
            tokio::select! {
                biased;
                event = session.recv() => changes.take_in(event.trying_to(&attempt)?.ok_or_else(|| self.cut_off())?)?,
                _ = saved.changed() => {}
                () = async { sleep_until(due.unwrap_or_else(Instant::now)).await }, if due.is_some() => {}
            }
        }
    }

    /// Notices what the stream would not tell. A server that is shutting down closes this connection first, and then
    /// waits until the stream has confirmed all that it sent, or has gone.
    async fn watch(&self, connection: &mut Connection, slot: &Slot) -> Tried<Infallible> {
        let (mut before, mut density) = (*self.emitted.lock(), ROWS_PER_LOG_BYTE);
        loop {
            let (end, now) = (log_end(connection).await.trying_to(&self.attempt())?, *self.emitted.lock());
            if now.lsn > before.lsn {
                (density, before) = ((now.rows - before.rows) as f64 / (now.lsn.0 - before.lsn.0) as f64, now);
            }
            let rows = (end.saturating_sub(now.lsn.0) as f64 * density) as u64;
            *self.backlog.lock() = Some(Backlog { rows, oldest: now.committed.filter(|_| rows > 0) });
            if tokio::time::timeout(WATCH_INTERVAL, connection.closed()).await.is_ok()
                || !slot.state(connection).await?.is_some_and(|state| state.is_active)
            {
                return Err(self.cut_off());
            }
            slot.check_published(connection, &self.layout.table, self.layout.oid).await?;
        }
    }
}

async fn log_end(client: &Client) -> Result<u64, tokio_postgres::Error> {
    let sql = "SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() \
        ELSE pg_current_wal_flush_lsn() END - '0/0')::int8";
    Ok(client.query_one(sql, &[]).await?.get::<_, i64>(0) as u64)
}

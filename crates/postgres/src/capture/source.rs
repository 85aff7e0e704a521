//! The source that captures a table.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use penstock_model::Micros;
use penstock_plan::{
    Attempt, Backlog, Demand, Error, Flow, Port, Reader, Result, Shape, Source, Worker, stored, types,
};
use pgwire_replication::Lsn;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_postgres::Client;

use super::changes::Parcel;
use super::layout::Layout;
use super::reader::CaptureReader;
use super::slot::{self, Slot};
use super::stream::{Capture, Emitted};
use crate::catalog::{self, Column, Table};
use crate::fault::{Tried, Trying};
use crate::read::feed::Feed;
use crate::read::rows::Rows;
use crate::read::scan::Scan;
use crate::read::snapshot::{Share, Snapshot};
use crate::server::Server;
use crate::{Login, RowOptions};

/// The keys of `ReadFromPostgresCdc`.
#[derive(Clone, Debug)]
pub struct CaptureOptions {
    /// How to reach the database.
    pub login: Login,
    /// The table's name.
    pub table: String,
    /// The columns to capture; all of them if this is empty.
    pub columns: Vec<String>,
    /// The replication slot's name; by default one of the job's own.
    pub slot: Option<String>,
    /// The publication's name; by default one that the table's jobs share.
    pub publication: Option<String>,
    /// What is done with the rows.
    pub rows: RowOptions,
}

/// Reads a table and then its changes, with updates and deletes as retractions.
pub struct CaptureSource {
    options: CaptureOptions,
    server: Arc<Server>,
    scan: Scan,
    layout: Layout,
    rows: Arc<Rows>,
    slot: Option<Slot>,
    run: Option<Run>,
}

struct Run {
    capture: Arc<Capture>,
    snapshot: Arc<Snapshot>,
    changes: Arc<Feed<Parcel>>,
    is_first_host: bool,
}

#[derive(Serialize, Deserialize)]
struct Position {
    /// Once the snapshot has been read.
    followed: Option<Followed>,
}

#[derive(Serialize, Deserialize)]
struct Followed {
    slot: String,
    publication: String,
    /// Every transaction that committed before here has been emitted.
    lsn: u64,
    layout: Layout,
    /// The latest event time so far.
    newest: Micros,
}

impl CaptureSource {
    /// Asks the server for the columns, and checks that it can capture them. Nothing is created yet.
    pub fn new(options: CaptureOptions) -> Result<Self> {
        options.slot.as_deref().map(slot::check_name).transpose()?;
        let server = Server::new(&options.login)?;
        let (table, mut columns) = server.consult(async |client| {
            let table = Table::find(client, &options.table).await?;
            check_server(client).await?;
            check_table(&table).map_err(|error| error.about(&options.table))?;
            let columns = catalog::columns(client, &table.name).await?;
            Ok((table, columns))
        })?;
        // The log does not have generated columns.
        let logged = || table.attributes.iter().filter(|attribute| !attribute.is_generated);
        columns.retain(|column| logged().any(|attribute| attribute.name == column.name));
        let rows = Rows::new(&table.name, pick(columns, &options.columns)?, Flow::Unbounded, options.rows.clone())?;
        Ok(Self {
            server: Arc::new(server),
            scan: Scan { needs_every_row: true, ..Scan::of_table(&table) },
            layout: Layout::new(table.name.clone(), table.oid, logged()),
            rows: Arc::new(rows),
            options,
            slot: None,
            run: None,
        })
    }

    fn run(&self) -> Result<&Run> {
        self.run.as_ref().ok_or_else(|| Error::internal("a table was captured before the run had started"))
    }

    fn new_slot(&self, attempt: &Attempt) -> Slot {
        let is_kept = attempt.is_checkpointed();
        let name = match is_kept {
            true => self.options.slot.clone().unwrap_or_else(|| slot::default_name(&attempt.job, &attempt.step)),
            false => slot::passing_name(),
        };
        let publication = self.options.publication.clone().unwrap_or_else(|| format!("penstock_{}", self.layout.oid));
        Slot { name, publication, is_kept }
    }

    /// Goes on with the slot, the publication and the columns that the snapshot was taken with.
    fn resume(&mut self, followed: &Followed) -> Result<()> {
        followed.layout.check_is_still(&self.layout, &self.rows.columns)?;
        let CaptureOptions { slot, publication, .. } = &self.options;
        for (key, given, used) in [("slot", slot, &followed.slot), ("publication", publication, &followed.publication)]
        {
            if given.as_ref().is_some_and(|given| given != used) {
                let error = Error::pipeline(format!("the checkpoint is of the {key} `{used}`"));
                return Err(error.with_help("undo the change to resume, or start again with `--fresh`").about(key));
            }
        }
        self.slot =
            Some(Slot { name: followed.slot.clone(), publication: followed.publication.clone(), is_kept: true });
        self.layout = followed.layout.clone();
        self.rows.newest.store(followed.newest, Ordering::Relaxed);
        Ok(())
    }
}

async fn check_server(client: &Client) -> Tried<()> {
    let row = client.query_one("SELECT current_setting('wal_level')", &[]).await.trying_to("read `wal_level`")?;
    match row.get(0) {
        "logical" => Ok(()),
        level => {
            Err(Error::pipeline(format!("the server's `wal_level` is `{level}`, which logs too little to capture"))
                .with_help("run `ALTER SYSTEM SET wal_level = logical`, and restart the server")
                .into())
        }
    }
}

fn check_table(table: &Table) -> Result<()> {
    let name = &table.name;
    let (problem, cure) = if table.has_children || table.sort == "p" {
        // Partitions are attached, detached and dropped with nothing in the log.
        ("has partitions or children", "capture each of them, and join those with `Flatten`".into())
    } else if table.sort != "r" {
        ("is not an ordinary table", "capture the tables that it is made of".into())
    } else if !table.logs_old_rows {
        (
            "does not log what a changed row was, which a retraction needs",
            format!("run `ALTER TABLE {name} REPLICA IDENTITY FULL`"),
        )
    } else {
        return Ok(());
    };
    Err(Error::pipeline(format!("{name} {problem}")).with_help(cure))
}

fn pick(all: Vec<Column>, names: &[String]) -> Result<Vec<Column>> {
    let shape = Shape::default().with_fields(Vec::from_iter(all.iter().map(|it| types::field(&it.name, types::TEXT))));
    let mut picked = Vec::new();
    for name in names {
        let field = shape.field(name)?;
        picked.extend(all.iter().find(|column| column.name == *field.name()).cloned());
    }
    Ok(if names.is_empty() { all } else { picked })
}

impl Source for CaptureSource {
    fn describe(&self) -> String {
        let slot = self.options.slot.as_ref().map(|slot| format!(", through the slot `{slot}`"));
        format!("capture {} from {}{}", self.layout.table, self.server, slot.unwrap_or_default())
    }

    fn ports(&self) -> Vec<Port> {
        self.rows.ports()
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        Rows::prune(&mut self.rows, outputs)
    }

    fn start(&mut self, attempt: &Attempt, positions: &[String]) -> Result<()> {
        let host = attempt.host;
        let positions =
            positions.iter().map(|position| stored::read_versioned(position)).collect::<Result<Vec<Position>>>()?;
        let followed = positions.into_iter().find_map(|position| position.followed).filter(|_| host.index == 0);
        let takes_all = self.options.columns.is_empty() && self.rows.columns.len() == self.layout.width();
        self.slot = (!attempt.is_sample).then(|| self.new_slot(attempt));
        followed.iter().try_for_each(|followed| self.resume(followed))?;
        let lsn = Lsn(followed.as_ref().map_or(0, |followed| followed.lsn));
        let capture = Arc::new(Capture {
            server: self.server.clone(),
            scan: self.scan.clone(),
            rows: self.rows.clone(),
            layout: self.layout.clone(),
            takes_all,
            slot: self.slot.clone(),
            emitted: Mutex::new(Emitted { lsn, ..Emitted::default() }),
            saved: watch::Sender::new(lsn),
            is_connected: false.into(),
            backlog: Mutex::default(),
            session: Mutex::default(),
        });
        let (one, other) = (capture.clone(), capture.clone());
        let snapshot = Snapshot::new(Feed::new(|feeder| async move { one.take_snapshot(host.workers, &feeder).await }));
        let changes = Feed::new(|feeder| async move { other.follow(&feeder).await });
        if followed.is_some() {
            snapshot.recall();
        } else if host.index > 0 {
            snapshot.skip();
        }
        self.run =
            Some(Run { capture, snapshot: snapshot.into(), changes: changes.into(), is_first_host: host.index == 0 });
        Ok(())
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Reader>> {
        let Run { capture, snapshot, changes, is_first_host } = self.run()?;
        let changes = (*is_first_host && worker.index == 0).then(|| changes.clone());
        Ok(Box::new(CaptureReader::new(Share::new(snapshot.clone(), self.rows.clone()), capture.clone(), changes)))
    }

    fn position(&self) -> Result<String> {
        let Run { capture, snapshot, .. } = self.run()?;
        let followed = snapshot.read_in().and(self.slot.as_ref()).map(|slot| Followed {
            slot: slot.name.clone(),
            publication: slot.publication.clone(),
            lsn: capture.emitted.lock().lsn.0,
            layout: self.layout.clone(),
            newest: self.rows.newest.load(Ordering::Relaxed),
        });
        stored::write_versioned(&Position { followed })
    }

    fn checkpointed(&self, position: &str) -> Result<()> {
        if let Some(followed) = stored::read_versioned::<Position>(position)?.followed {
            self.run()?.capture.saved.send_replace(Lsn(followed.lsn));
        }
        Ok(())
    }

    /// Other tables' changes move it too, and the slot would hold their log for ever.
    fn has_unsaved_position(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.capture.emitted.lock().lsn > *run.capture.saved.borrow())
    }

    fn backlog(&self) -> Option<Backlog> {
        *self.run.as_ref()?.capture.backlog.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_of_format_1_is_read() {
        let followed = stored::read_versioned::<Position>(include_str!("../../fixtures/capture-1.json"))
            .unwrap()
            .followed
            .unwrap();
        assert_eq!((&*followed.slot, followed.lsn, followed.layout.width()), ("orders", 26_000_000, 2));
    }
}

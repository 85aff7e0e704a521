//! What a capture keeps on the server: a publication, and a replication slot.

use penstock_connect::Fault;
use penstock_plan::log::say;
use penstock_plan::{Error, Result};
use pgwire_replication::{Lsn, ReplicationClient};
use postgres_protocol::escape::escape_identifier;
use sha2::{Digest, Sha256};
use tokio_postgres::Client;

use super::broken;
use crate::fault::{self, Tried, Trying};
use crate::server::Server;

const NAME_BYTES: usize = 63;

#[derive(Clone)]
pub struct Slot {
    pub name: String,
    pub publication: String,
    /// It outlasts its session. A job with no checkpoints could never come back for it.
    pub is_kept: bool,
}

/// A slot as the server has it.
pub struct State {
    pub is_active: bool,
    /// The server has removed log that it needed.
    is_lost: bool,
    /// It can't send what is before here.
    confirmed: Option<Lsn>,
}

/// A snapshot, and the place in the log where it ends.
pub struct Start {
    /// The snapshot can be taken up until this is used again.
    pub session: ReplicationClient,
    pub snapshot: String,
    pub lsn: Lsn,
}

/// The same in every run of a job, and in no other job.
pub fn default_name(job: &str, step: &str) -> String {
    let digest = Sha256::new().chain_update(job).chain_update([0]).chain_update(step).finalize();
    digest.iter().take(8).fold("penstock_".into(), |name: String, byte| format!("{name}{byte:02x}"))
}

/// For a slot that ends with its session.
pub fn passing_name() -> String {
    format!("penstock_passing_{:x}", fastrand::u64(..))
}

pub fn check_name(name: &str) -> Result<()> {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if (1..=NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(());
    }
    let help = format!("use up to {NAME_BYTES} small letters, digits and underscores");
    Err(Error::pipeline(format!("`{name}` can't be a slot's name")).with_help(help).about(name))
}

impl Slot {
    /// Makes the publication if it is missing. It has to be older than any change that is decoded.
    pub async fn publish(&self, client: &Client, table: &str) -> Tried<()> {
        let (attempt, name) = (format!("publish {table}"), escape_identifier(&self.publication));
        let found = client.query_opt("SELECT FROM pg_publication WHERE pubname = $1", &[&self.publication]).await;
        if found.trying_to(&attempt)?.is_none() {
            let made = client.batch_execute(&format!("CREATE PUBLICATION {name} FOR TABLE ONLY {table}")).await;
            // Another job may have been first.
            let made = made.or_else(|cause| if fault::is_duplicate(&cause) { Ok(()) } else { Err(cause) });
            let help =
                format!("have its owner run `CREATE PUBLICATION NAME FOR TABLE {table}`, and give `publication`");
            made.trying_to(&attempt).map_err(fault::lasting(|error| error.with_help(help)))?;
        }
        Ok(())
    }

    /// Fails unless the table still has its name, and all its changes are published.
    pub async fn check_published(&self, client: &Client, table: &str, oid: u32) -> Tried<()> {
        let sql = "SELECT to_regclass($2::text)::oid IS NOT DISTINCT FROM $3, EXISTS ( \
            SELECT FROM pg_publication p JOIN pg_publication_tables t USING (pubname) \
            WHERE pubname = $1 AND format('%I.%I', schemaname, tablename) = $2 \
            AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND to_jsonb(t) ->> 'rowfilter' IS NULL)";
        let row = client.query_one(sql, &[&self.publication, &table, &oid]).await.trying_to("check the publication")?;
        match (row.get(0), row.get(1)) {
            (true, true) => Ok(()),
            (false, _) => Err(broken(format!("{table} has been dropped or renamed")).into()),
            (true, false) => {
                let message = format!("the publication `{}` does not have every change of {table}", self.publication);
                let help = "publish the table's inserts, updates, deletes and truncations, with no WHERE; \
                    then take a new snapshot, with `--fresh`";
                Err(Error::environment(message).with_help(help).about("publication").into())
            }
        }
    }

    pub async fn state(&self, client: &Client) -> Tried<Option<State>> {
        let sql = "SELECT coalesce(plugin = 'pgoutput' AND database = current_database(), false), active, \
            to_jsonb(s) ->> 'wal_status' IS NOT DISTINCT FROM 'lost', confirmed_flush_lsn::text \
            FROM pg_replication_slots s WHERE slot_name = $1";
        let Some(row) = client.query_opt(sql, &[&self.name]).await.trying_to("look the slot up")? else {
            return Ok(None);
        };
        if !row.get::<_, bool>(0) {
            let error =
                Error::pipeline(format!("the slot `{}` is not one of this database's, for `pgoutput`", self.name));
            return Err(error.with_help("give another `slot`").about("slot").into());
        }
        let confirmed = row.get::<_, Option<&str>>(3).and_then(|lsn| Lsn::parse(lsn).ok());
        Ok(Some(State { is_active: row.get(1), is_lost: row.get(2), confirmed }))
    }

    /// Fails unless the slot can send all that follows `from`. Asked to start earlier than it can, it would skip ahead
    /// without a word.
    pub async fn check_has(&self, client: &Client, from: Lsn) -> Tried<()> {
        let problem = match self.state(client).await? {
            None => "is gone",
            Some(State { is_lost: true, .. }) => "has lost log that it needed, to `max_slot_wal_keep_size`",
            Some(State { confirmed, .. }) if confirmed > Some(from) => {
                "has been moved past the checkpoint by another reader"
            }
            Some(_) => return Ok(()),
        };
        Err(broken(format!("the replication slot `{}` {problem}, so changes are missing", self.name)).into())
    }

    pub async fn session(&self, server: &Server, from: Lsn) -> Tried<ReplicationClient> {
        let (slot, publication) = (escape_identifier(&self.name), escape_identifier(&self.publication));
        server.replicate(&slot, &publication, from).await
    }

    /// Takes a snapshot that the slot can go on from. A slot that is there already is left as it is, and a passing one
    /// finds the place.
    pub async fn start(&self, server: &Server, client: &Client) -> Tried<Start> {
        let attempt = format!("make the replication slot `{}`", self.name);
        let (name, is_kept) = match self.state(client).await? {
            Some(State { is_active: true, .. }) => {
                let error = Error::environment(format!("the replication slot `{}` is in use", self.name));
                return Err(Fault::Passing(error.with_help("each job needs a `slot` of its own").about("slot")));
            }
            Some(State { is_lost: false, .. }) => (passing_name(), false),
            Some(_) => {
                client.execute("SELECT pg_drop_replication_slot($1)", &[&self.name]).await.trying_to(&attempt)?;
                (self.name.clone(), self.is_kept)
            }
            None => (self.name.clone(), self.is_kept),
        };
        let (name, life) = (escape_identifier(&name), if is_kept { "" } else { "TEMPORARY" });
        let command = format!("CREATE_REPLICATION_SLOT {name} {life} LOGICAL pgoutput EXPORT_SNAPSHOT");
        let mut session = self.session(server, Lsn::ZERO).await?;
        let rows = session.simple_query(&command).await.trying_to(&attempt)?;
        if is_kept {
            say(format_args!("Made the slot {name}. It holds the server's log while this job is stopped."));
        }
        let cell = |index: usize| str::from_utf8(rows.first()?.get(index)?.as_deref()?).ok();
        match (cell(1).and_then(|lsn| Lsn::parse(lsn).ok()), cell(2)) {
            (Some(lsn), Some(snapshot)) => Ok(Start { snapshot: snapshot.into(), session, lsn }),
            _ => Err(Error::environment(format!("can't {attempt}: the server gave no snapshot")).into()),
        }
    }
}

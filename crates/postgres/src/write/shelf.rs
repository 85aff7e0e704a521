//! The table in which staged rows wait for their commit, out of their target's sight.

use futures::TryStreamExt;
use penstock_plan::Error;
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;
use tokio_postgres::types::ToSql;

use super::spool::Spool;
use crate::fault::{self, Tried, Trying};

/// A row is a block of a parcel, with its run's epoch as `number`. The row of the parcel `''` is a receipt, whose
/// `number` is that of the step's last commit.
const COLUMNS: &str = "job text, step text, parcel text, block bigint, number bigint NOT NULL, lines bytea, \
    written timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (job, step, parcel, block)";

/// One step's rows in the table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shelf {
    /// As SQL.
    pub table: String,
    pub job: String,
    pub step: String,
}

/// What one host has staged at one checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shelved {
    pub shelf: Shelf,
    pub parcel: String,
    pub blocks: usize,
}

/// Each role has a table of its own, since the rows are its data.
pub async fn table_name(client: &Client, schema: &str) -> Tried<String> {
    let row = client.query_one("SELECT quote_ident('penstock_staged_' || current_user)", &[]).await;
    Ok(format!("{schema}.{}", row.trying_to("find the role")?.get::<_, &str>(0)))
}

impl Shelf {
    fn attempt(&self) -> String {
        format!("stage rows in {}", self.table)
    }

    /// Makes the table if it is missing, and removes what runs before `epoch` staged, but for the parcels `kept`.
    pub async fn prepare(&self, client: &Client, epoch: u64, kept: &[&str]) -> Tried<()> {
        let (Self { table, job, step }, attempt) = (self, self.attempt());
        let row = client.query_one("SELECT to_regclass($1::text) IS NULL", &[table]).await.trying_to(&attempt)?;
        if row.get(0) {
            // The lines are soon gone, and not worth compressing.
            let sql = format!("CREATE TABLE {table} ({COLUMNS}); ALTER TABLE {table} ALTER lines SET STORAGE EXTERNAL");
            let made = client.batch_execute(&sql).await;
            let made = made.or_else(|cause| if fault::is_duplicate(&cause) { Ok(()) } else { Err(cause) });
            let help = format!(
                "let the role create tables in that schema, or give it this one: CREATE TABLE {table} ({COLUMNS})"
            );
            made.trying_to(&attempt).map_err(fault::lasting(|error| error.with_help(help)))?;
        }
        let sql = format!(
            "DELETE FROM {table} WHERE job = $1 AND step = $2 AND number < $3 AND parcel <> '' AND parcel <> ALL ($4)"
        );
        client.execute(&sql, &[job, step, &(epoch as i64), &kept]).await.trying_to(&attempt).map(drop)
    }

    /// Doing it again changes nothing.
    pub async fn put(&self, client: &Client, parcel: &str, epoch: u64, spool: &Spool) -> Tried<Shelved> {
        let (Self { table, job, step }, attempt, mut blocks) = (self, self.attempt(), 0);
        let sql = format!("INSERT INTO {table} VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING");
        client.batch_execute("BEGIN").await.trying_to(&attempt)?;
        let insert = client.prepare(&sql).await.trying_to(&attempt)?;
        for lines in spool.blocks() {
            let inserted = client.execute(&insert, &[job, step, &parcel, &blocks, &(epoch as i64), &lines?]).await;
            blocks += inserted.trying_to(&attempt).map(|_| 1_i64)?;
        }
        client.batch_execute("COMMIT").await.trying_to(&attempt)?;
        Ok(Shelved { shelf: self.clone(), parcel: parcel.into(), blocks: blocks as usize })
    }

    /// Leaves the receipt of a commit, in its transaction.
    pub async fn sign(&self, client: &Client, commit: u64) -> Tried<()> {
        let sql = format!(
            "INSERT INTO {} VALUES ($1, $2, '', 0, $3) \
             ON CONFLICT (job, step, parcel, block) DO UPDATE SET number = $3, written = now()",
            self.table
        );
        client.execute(&sql, &[&self.job, &self.step, &(commit as i64)]).await.trying_to(&self.attempt()).map(drop)
    }

    /// Fails unless a commit whose rows are gone has been done.
    pub async fn check_signed(&self, client: &Client, commit: u64) -> Tried<()> {
        let sql = format!("SELECT FROM {} WHERE job = $1 AND step = $2 AND parcel = '' AND number >= $3", self.table);
        let receipt = client.query_opt(&sql, &[&self.job, &self.step, &(commit as i64)]).await;
        receipt.trying_to(&self.attempt())?.map(drop).ok_or_else(|| self.missing().into())
    }

    pub fn missing(&self) -> Error {
        Error::environment(format!("rows that the checkpoint has staged in {} are missing", self.table))
            .with_help("if `url` has changed, put it back; otherwise start again with `--fresh`")
    }
}

impl Shelved {
    /// Moves the lines to `spool`, after those of a lower `rank`, and gives the number of blocks. A rival that takes
    /// them too waits for this transaction, and then finds none.
    pub async fn take(&self, client: &Client, rank: u64, spool: &mut Spool) -> Tried<usize> {
        let (Shelf { table, job, step }, attempt) = (&self.shelf, self.shelf.attempt());
        let sql = format!("DELETE FROM {table} WHERE job = $1 AND step = $2 AND parcel = $3 RETURNING block, lines");
        let rows = client.query_raw(&sql, [job as &dyn ToSql, step, &self.parcel]).await.trying_to(&attempt)?;
        let (mut rows, mut blocks) = (std::pin::pin!(rows), 0);
        while let Some(row) = rows.try_next().await.trying_to(&attempt)? {
            let (block, lines): (i64, _) = (row.try_get(0).trying_to(&attempt)?, row.try_get(1).trying_to(&attempt)?);
            spool.add((rank, block as u64), lines)?;
            blocks += 1;
        }
        Ok(blocks)
    }
}

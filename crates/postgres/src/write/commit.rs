//! Stages and commits, on one connection that is made anew when it breaks.

use std::path::{Path, PathBuf};

use penstock_connect::{Backoff, Fault, retry};
use penstock_plan::{Error, Result, Staged, stored};
use penstock_store::{Folder, block_on};
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;

use super::apply::{Applier, Refusals};
use super::shelf::Shelved;
use super::spool::Spool;
use super::target::Target;
use crate::fault::{Tried, Trying};
use crate::server::{Connection, Server};

/// What one host has set aside at one checkpoint.
#[derive(Serialize, Deserialize)]
pub struct Parcel {
    pub target: Target,
    /// Without it, the lines are with the process that staged them.
    pub shelved: Option<Shelved>,
}

impl Parcel {
    pub fn all_in(staged: &[Staged]) -> Result<Vec<Self>> {
        Staged::entries(staged).map(stored::read_versioned).collect()
    }
}

/// A connection that is kept between uses.
#[derive(Default)]
pub struct Session(Option<Connection>);

impl Session {
    /// Does `work` until it succeeds or fails for good. A try that fails loses its connection, and so its transaction.
    pub fn persist<T>(&mut self, server: &Server, mut work: impl AsyncFnMut(&Client) -> Tried<T>) -> Result<T> {
        retry(Backoff::OUTAGE, || {
            let kept = self.0.take().filter(|connection| !connection.is_closed());
            let once = async {
                let connection = match kept {
                    Some(connection) => connection,
                    None => server.connect().await?,
                };
                let value = work(&connection).await?;
                self.0 = Some(connection);
                Ok(value)
            };
            block_on(async { Ok(once.await) })?
        })
    }
}

pub struct Committal<'a> {
    pub number: u64,
    pub parcels: &'a [Parcel],
    /// The lines of the parcels that were not shelved.
    pub held: &'a Spool,
    pub batch_size: usize,
    /// Where a stream saves the rows that are refused.
    pub rejected: Option<PathBuf>,
}

impl Committal<'_> {
    /// Gives the number of rows that were refused, or nothing if the commit had been done.
    pub async fn run(&self, client: &Client) -> Tried<Option<u64>> {
        // A constraint that waited for the commit would refuse it whole.
        let begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE";
        client.batch_execute(begin).await.trying_to("begin a commit")?;
        let (mut refusals, shelf) =
            (Refusals::default(), self.parcels.iter().find_map(|it| Some(&it.shelved.as_ref()?.shelf)));
        for (index, alike) in self.parcels.chunk_by(|one, other| one.target == other.target).enumerate() {
            let (mut taken, mut found, mut expected) = (Spool::default(), 0, 0);
            for (rank, shelved) in (0..).zip(alike.iter().flat_map(|parcel| &parcel.shelved)) {
                (found, expected) = (found + shelved.take(client, rank, &mut taken).await?, expected + shelved.blocks);
            }
            if let Some(shelf) = shelf.filter(|_| found != expected) {
                if found > 0 || index > 0 {
                    return Err(shelf.missing().into());
                }
                shelf.check_signed(client, self.number).await?;
                return client.batch_execute("ROLLBACK").await.trying_to("end a commit").map(|()| None);
            }
            let (target, refusals) = (&alike[0].target, self.rejected.as_ref().map(|_| &mut refusals));
            let mut applier = Applier { client, target, batch_size: self.batch_size, refusals };
            applier.apply(if shelf.is_some() { &taken } else { self.held }).await?;
        }
        if let Some(shelf) = shelf {
            shelf.sign(client, self.number).await?;
        }
        // They are saved first, so that a crash loses none. The next try replaces them.
        self.rejected.iter().try_for_each(|path| save(path, &refusals))?;
        match client.batch_execute("COMMIT").await.trying_to("commit") {
            Err(Fault::Passing(error)) if shelf.is_none() => {
                let error = Error::environment(format!("{}, so all the rows or none were written", error.message()));
                Err(error.with_help("look at the table before running it again; `--checkpoint` spares that").into())
            }
            done => done.map(|()| Some(refusals.count)),
        }
    }
}

fn save(path: &Path, refusals: &Refusals) -> Result<()> {
    let folder = Folder::at(&path.parent().unwrap_or(path).to_string_lossy())?.shared();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    folder.remove(&name)?;
    if refusals.count > 0 {
        folder.create(&name, refusals.json.clone())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parcels_of_format_1_are_read() {
        let staged = Staged(include_str!("../../fixtures/staged-1.json").lines().map(String::from).collect());
        let parcels = Parcel::all_in(&[staged]).unwrap();
        let read =
            parcels.iter().map(|it| (it.target.name(), it.target.key_width(), it.shelved.as_ref().unwrap().blocks));
        assert_eq!(Vec::from_iter(read), [("public.log", 0, 2), ("public.totals", 1, 1), ("the query", 0, 1)]);
    }
}

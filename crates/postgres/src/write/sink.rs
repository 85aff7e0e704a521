//! The sink, and its writers.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use parking_lot::Mutex;
use penstock_plan::log::say;
use penstock_plan::{
    Attempt, Commit, Demand, Error, Flow, Hidden, Ranking, Result, Shape, Sink, Staged, Use, Worker, Writer, hidden,
    stored,
};

use super::changes;
use super::commit::{Committal, Parcel, Session};
use super::lines::Cells;
use super::shelf::{self, Shelf};
use super::spool::Spool;
use super::target::{Action, Planned};
use crate::server::Server;
use crate::{Login, Subject};

const BATCH_SIZE: usize = 1000;

/// The keys of `WriteToPostgres`.
#[derive(Clone, Debug)]
pub struct WriteOptions {
    /// How to reach the database.
    pub login: Login,
    /// The table to write to, or the statement to run for each row.
    pub subject: Subject,
    /// The fields by which a row replaces an earlier one, if any.
    pub key: Vec<String>,
    /// How many runs of a statement are sent ahead of their answers.
    pub batch_size: Option<usize>,
}

/// Appends to a table, upserts into it, or runs a statement for each row, exactly once.
pub struct PostgresSink {
    server: Server,
    shared: Arc<Shared>,
    shelf: Shelf,
    batch_size: usize,
    flow: Flow,
    rejected: Option<PathBuf>,
    refused: AtomicU64,
    attempt: Option<Attempt>,
    desk: Mutex<Desk>,
}

/// What a host's writers share.
struct Shared {
    planned: Planned,
    shape: Shape,
    spool: Mutex<Spool>,
}

#[derive(Default)]
struct Desk {
    session: Session,
    /// The last lines to be sealed. With no shelf, they stay here until their commit.
    sealed: Spool,
    rounds: u64,
}

impl PostgresSink {
    /// Checks rows of `shape` against their target, for a job that runs as `job` does. Nothing is created yet.
    pub fn new(shape: &Shape, options: WriteOptions, job: Flow) -> Result<Self> {
        if matches!(options.subject, Subject::Query(_)) && !options.key.is_empty() {
            let error = Error::pipeline("`key` is for a `table`");
            return Err(error.with_help("remove it, or give `table` in place of `query`").about("key"));
        }
        let server = Server::new(&options.login)?;
        let (table, planned) = server.consult(async |client| {
            let planned = match &options.subject {
                Subject::Table(name) => Planned::of_table(client, name, &options.key, shape).await?,
                Subject::Query(query) => Planned::of_query(client, query, shape).await?,
            };
            Ok((shelf::table_name(client, &planned.schema).await?, planned))
        })?;
        Ok(Self {
            server,
            shared: Arc::new(Shared { planned, shape: shape.clone(), spool: Mutex::default() }),
            shelf: Shelf { table, job: String::new(), step: String::new() },
            batch_size: options.batch_size.unwrap_or(BATCH_SIZE),
            flow: job,
            rejected: None,
            refused: 0.into(),
            attempt: None,
            desk: Mutex::default(),
        })
    }

    /// The run, if a process other than this one may have to commit its rows.
    fn shelving(&self) -> Option<&Attempt> {
        self.attempt.as_ref().filter(|attempt| attempt.is_checkpointed() || attempt.host.count > 1)
    }
}

impl Sink for PostgresSink {
    fn describe(&self) -> String {
        let (target, server) = (&self.shared.planned.target, &self.server);
        match &target.action {
            Action::Append { table, .. } => format!("append to {table} in {server}"),
            Action::Upsert { table, nullable, .. } => {
                format!("upsert into {table} in {server}, by {}", target.fields[..nullable.len()].join(", "))
            }
            Action::Run { statement, .. } => {
                format!("run {} in {server}", statement.split_whitespace().collect::<Vec<_>>().join(" "))
            }
        }
    }

    fn demand(&self) -> Demand {
        let mut demand = Demand::visible(&self.shared.shape);
        let is_keyed = self.applies_retractions();
        let ranked_by = Ranking::of(&self.shared.shape).minor.filter(|by| is_keyed || *by == Hidden::Order);
        ranked_by.into_iter().chain([Hidden::Retraction]).for_each(|hidden| demand.add(hidden.name(), Use::Carried));
        demand
    }

    fn applies_retractions(&self) -> bool {
        self.shared.planned.target.key_width() > 0
    }

    fn save_refused_in(&mut self, prefix: &Path) {
        self.rejected = (self.flow == Flow::Unbounded).then(|| prefix.into());
    }

    fn refused(&self) -> u64 {
        self.refused.load(Ordering::Relaxed)
    }

    fn start(&mut self, attempt: &Attempt) -> Result<()> {
        (self.shelf.job, self.shelf.step) = (attempt.job.clone(), attempt.step.clone());
        self.attempt = Some(attempt.clone());
        Ok(())
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Writer>> {
        let step = self.attempt.as_ref().map_or(0, |attempt| Ranking::first_step(attempt.epoch));
        Ok(Box::new(LineWriter { shared: self.shared.clone(), step, lines: Vec::new() }))
    }

    fn seal(&self) -> Result<()> {
        // With no shelf, each seal is followed by its commit.
        self.desk.lock().sealed = std::mem::take(&mut self.shared.spool.lock());
        Ok(())
    }

    fn stage(&self) -> Result<Staged> {
        let Desk { session, sealed, rounds } = &mut *self.desk.lock();
        if sealed.bytes() == 0 {
            return Ok(Staged::default());
        }
        let mut parcel = Parcel { target: self.shared.planned.target.clone(), shelved: None };
        if let Some(Attempt { epoch, host, .. }) = self.shelving() {
            let (name, lines) = (format!("{epoch}-{}-{rounds}", host.index), std::mem::take(sealed));
            let put = session.persist(&self.server, async |client| self.shelf.put(client, &name, *epoch, &lines).await);
            (parcel.shelved, *rounds) = (Some(put?), *rounds + 1);
        }
        Ok(Staged(vec![stored::write_versioned(&parcel)?]))
    }

    fn commit(&self, Commit { number, staged }: Commit<'_>) -> Result<()> {
        let (parcels, desk) = (&Parcel::all_in(staged)?, &mut *self.desk.lock());
        if parcels.is_empty() {
            return Ok(());
        }
        let file = |start: &PathBuf| PathBuf::from(format!("{}-{}-{number:08}.json", start.display(), self.shelf.job));
        let (held, rejected) = (&std::mem::take(&mut desk.sealed), self.rejected.as_ref().map(file));
        let committal = Committal { number, parcels, held, batch_size: self.batch_size, rejected };
        let refused = desk.session.persist(&self.server, async |client| committal.run(client).await)?;
        if let Some((count @ 1.., path)) = refused.zip(committal.rejected) {
            self.refused.fetch_add(count, Ordering::Relaxed);
            let (step, name, rows) =
                (&self.shelf.step, parcels[0].target.name(), if count == 1 { "row" } else { "rows" });
            say(format_args!("warning: {step}: {name} refused {count} {rows}, saved in {}", path.display()));
        }
        Ok(())
    }

    fn sweep(&self, kept: &[Staged]) -> Result<()> {
        let (Some(attempt), parcels) = (self.shelving(), Parcel::all_in(kept)?) else { return Ok(()) };
        let kept: Vec<&str> = parcels.iter().flat_map(|parcel| &parcel.shelved).map(|it| it.parcel.as_str()).collect();
        let session = &mut self.desk.lock().session;
        session.persist(&self.server, async |client| self.shelf.prepare(client, attempt.epoch, &kept).await)
    }
}

struct LineWriter {
    shared: Arc<Shared>,
    step: u64,
    lines: Vec<u8>,
}

impl Writer for LineWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (Shared { planned, shape, spool }, lines) = (&*self.shared, &mut self.lines);
        let columns = planned.target.fields.iter().zip(&planned.kinds);
        let columns =
            columns.map(|(name, kind)| Cells::new(hidden::column(batch, name)?, kind)).collect::<Result<Vec<_>>>()?;
        if columns.is_empty() {
            return Err(Error::pipeline("its rows have no fields to write").with_help("add some with `MapToFields`"));
        }
        let ranking = Ranking::of(shape);
        let step = ranking.major(self.step);
        let ranks = (planned.target.key_width() > 0).then(|| ranking.minors(batch)).transpose()?;
        let retractions = shape.retracts.then(|| Hidden::Retraction.of(batch)).transpose()?.map(AsArray::as_boolean);
        lines.clear();
        for row in 0..batch.num_rows() {
            if let Some(ranks) = &ranks {
                changes::write_prefix(step, ranks.value(row), retractions.is_some_and(|flags| flags.value(row)), lines);
            }
            for column in &columns {
                column.write(row, lines);
                lines.push(b'\t');
            }
            lines.pop();
            lines.push(b'\n');
        }
        let order = shape.ordered.then(|| Hidden::Order.of(batch)).transpose()?;
        spool.lock().add((step, order.map_or(0, |order| order.as_primitive::<UInt64Type>().value(0))), lines)
    }

    fn end_step(&mut self) -> Result<()> {
        self.step += 1;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

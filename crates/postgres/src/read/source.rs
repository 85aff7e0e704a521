//! The source that reads a table or a query once.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use penstock_io::read::ReadContext;
use penstock_plan::{
    Attempt, Demand, Error, Flow, Output, Port, Progress, Reader, Reading, Result, Source, Worker, stored, types,
};
use serde::{Deserialize, Serialize};

use super::feed::Feed;
use super::rows::{RowOptions, Rows};
use super::scan::{self, Division, MOST_PIECES, Scan};
use super::snapshot::{Share, Snapshot};
use crate::catalog::{self, Column, Table};
use crate::server::Server;
use crate::{Login, Subject};

/// The keys of `ReadFromPostgres`.
#[derive(Clone, Debug)]
pub struct ReadOptions {
    /// How to reach the database.
    pub login: Login,
    /// What to read.
    pub subject: Subject,
    /// A column of numbers or times, by whose ranges the read is divided.
    pub partition_column: Option<String>,
    /// How many pieces it is divided into.
    pub partitions: Option<usize>,
    /// What is done with the rows.
    pub rows: RowOptions,
}

/// Reads a table or a query, as it is at one moment.
pub struct PostgresSource {
    server: Arc<Server>,
    scan: Scan,
    rows: Arc<Rows>,
    /// The size of the table on disk.
    bytes: Option<u64>,
    /// Once the run has started.
    snapshot: Option<Arc<Snapshot>>,
}

#[derive(Serialize, Deserialize)]
struct Position {
    is_read: bool,
}

impl PostgresSource {
    /// Asks the server for the columns.
    pub fn new(options: ReadOptions, context: &ReadContext) -> Result<Self> {
        if options.partitions.is_some_and(|pieces| pieces > MOST_PIECES) {
            let error = Error::pipeline(format!("`num_partitions` is over {MOST_PIECES}"));
            return Err(error.with_help("leave it out, for one for each worker").about("num_partitions"));
        }
        let server = Server::new(&options.login)?;
        let (mut scan, columns) = server.consult(async |client| {
            let scan = match &options.subject {
                Subject::Table(name) => Scan::of_table(&Table::find(client, name).await?),
                Subject::Query(query) => Scan {
                    // It may end in a comment.
                    from: format!("({}\n)", query.trim_end_matches(|last: char| last == ';' || last.is_whitespace())),
                    name: "the query".into(),
                    division: Division::None,
                    pieces: None,
                    needs_every_row: false,
                },
            };
            let columns = catalog::columns(client, &scan.from).await?;
            Ok((scan, columns))
        })?;
        let bytes = if let Division::Pages(bytes) = scan.division { Some(bytes) } else { None };
        let flow = if context.streaming { Flow::Stream } else { Flow::Batch };
        let rows = Rows::new(&scan.name, columns, flow, options.rows)?;
        scan.pieces = options.partitions;
        if let Some(name) = &options.partition_column {
            scan.division = Division::Values(partition_column(&rows, name)?);
        }
        Ok(Self { server: Arc::new(server), scan, rows: Arc::new(rows), bytes, snapshot: None })
    }

    fn snapshot(&self) -> Result<&Arc<Snapshot>> {
        self.snapshot.as_ref().ok_or_else(|| Error::internal("a table was read before the run had started"))
    }
}

fn partition_column(rows: &Rows, name: &str) -> Result<Column> {
    let field = rows.shape.field(name)?;
    let has_ranges = |column: &&Column| {
        let data_type = column.kind.data_type();
        data_type.is_numeric() || data_type == types::ANY || scan::is_time(&column.kind)
    };
    rows.columns.iter().filter(has_ranges).find(|column| column.name == *field.name()).cloned().ok_or_else(|| {
        Error::pipeline(format!("`{name}` is {}, which has no ranges to read by", types::name(field.data_type())))
            .with_help("use a column of numbers or times")
            .about(name)
    })
}

impl Source for PostgresSource {
    fn describe(&self) -> String {
        let ranges = match &self.scan.division {
            Division::Values(column) => format!(", by ranges of `{}`", column.name),
            _ => String::new(),
        };
        let from = self.scan.from.split_whitespace().collect::<Vec<_>>().join(" ");
        format!("read {from} from {}{ranges}", self.server)
    }

    fn ports(&self) -> Vec<Port> {
        self.rows.ports()
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        Rows::prune(&mut self.rows, outputs)
    }

    fn start(&mut self, attempt: &Attempt, positions: &[String]) -> Result<()> {
        let host = attempt.host;
        let (server, scan, rows) = (self.server.clone(), self.scan.clone(), self.rows.clone());
        let snapshot = Snapshot::new(Feed::new(|feeder| async move {
            scan::persist(&server, &feeder, || scan.run(&server, &rows.columns, None, host.workers, &feeder)).await
        }));
        for position in positions {
            if stored::read_versioned::<Position>(position)?.is_read {
                snapshot.recall();
            }
        }
        if host.index > 0 {
            snapshot.skip();
        }
        self.snapshot = Some(Arc::new(snapshot));
        Ok(())
    }

    fn position(&self) -> Result<String> {
        stored::write_versioned(&Position { is_read: self.snapshot()?.read_in().is_some() })
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Reader>> {
        Ok(Box::new(TableReader(Share::new(self.snapshot()?.clone(), self.rows.clone()))))
    }

    fn extent(&self) -> Option<(u64, u64)> {
        self.bytes.map(|bytes| (self.rows.bytes_read.load(Ordering::Relaxed).min(bytes), bytes))
    }
}

struct TableReader(Share);

impl Reader for TableReader {
    fn read(&mut self, step: u64, output: &mut dyn Output) -> Result<Reading> {
        self.0.read(step, output)
    }

    fn holds_step_open(&self) -> bool {
        self.0.holds_step_open()
    }

    /// A table's rows come in no order of time, so none may be late for it.
    fn progress(&mut self) -> Progress {
        if self.0.snapshot().has_ended() { Progress::END } else { Progress { backlog: true, ..Progress::START } }
    }

    fn drain(&mut self) {
        self.0.snapshot().skip();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_of_format_1_is_read_and_a_later_one_is_refused() {
        assert!(stored::read_versioned::<Position>(include_str!("../../fixtures/read-1.json")).unwrap().is_read);
        assert!(stored::read_versioned::<Position>(r#"{"version":2,"is_read":true}"#).is_err());
    }
}

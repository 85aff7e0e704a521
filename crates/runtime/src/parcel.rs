//! What timely carries between workers.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use penstock_plan::{Error, Progress, Result};
use serde::{Deserialize, Serialize};
use timely::Accountable;
use timely::communication::Push;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message, Stamp};

use crate::credit::Loan;

/// One input of one node of one stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub stage: usize,
    pub node: usize,
    pub input: usize,
}

/// Says that one worker has finished one stage of a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub worker: usize,
    /// The progress of each node of the stage.
    pub progress: Arc<[Progress]>,
    /// The step after which every worker is to pause for a commit. Only worker 0's first stage sets it.
    pub cut: Option<u64>,
}

#[derive(Clone)]
pub struct Rows {
    pub address: Address,
    pub batch: RecordBatch,
    pub _loan: Option<Arc<Loan>>,
}

#[derive(Clone)]
pub enum Contents {
    Rows(Rows),
    Report(Report),
    /// Stands for contents that could not cross between processes.
    Damaged(String),
}

#[derive(Serialize, Deserialize)]
enum Header {
    /// An Arrow IPC stream follows.
    Rows(Address),
    Report(Report),
    Damaged(String),
}

/// A timely container of one record, so that a report counts as much as rows do.
#[derive(Clone, Default)]
pub struct Parcel {
    worker: usize,
    pub contents: Option<Contents>,
    /// Timely asks for the length before the bytes.
    encoded: OnceLock<Vec<u8>>,
}

impl Parcel {
    pub fn new(worker: usize, contents: Contents) -> Self {
        Self { worker, contents: Some(contents), encoded: OnceLock::new() }
    }

    fn bytes(&self) -> &[u8] {
        self.encoded.get_or_init(|| {
            let damaged = |error: Error| encode(&Contents::Damaged(error.to_string()));
            let mut bytes =
                self.contents.as_ref().and_then(|contents| encode(contents).or_else(damaged).ok()).unwrap_or_default();
            bytes.resize(bytes.len().next_multiple_of(8), 0);
            bytes
        })
    }
}

fn encode(contents: &Contents) -> Result<Vec<u8>> {
    let header = match contents {
        Contents::Rows(rows) => Header::Rows(rows.address),
        Contents::Report(report) => Header::Report(report.clone()),
        Contents::Damaged(reason) => Header::Damaged(reason.clone()),
    };
    let mut bytes = postcard::to_stdvec(&header).map_err(|error| Error::internal(error.to_string()))?;
    if let Contents::Rows(Rows { batch, .. }) = contents {
        let mut writer = StreamWriter::try_new(&mut bytes, batch.schema_ref())?;
        writer.write(batch)?;
        writer.finish()?;
    }
    Ok(bytes)
}

fn decode(bytes: &[u8]) -> Result<Contents> {
    let (header, rest) = postcard::take_from_bytes(bytes).map_err(|error| Error::internal(error.to_string()))?;
    Ok(match header {
        Header::Rows(address) => {
            let batch =
                StreamReader::try_new(rest, None)?.next().ok_or_else(|| Error::internal("a parcel has no batch"))??;
            Contents::Rows(Rows { address, batch, _loan: None })
        }
        Header::Report(report) => Contents::Report(report),
        Header::Damaged(reason) => Contents::Damaged(reason),
    })
}

impl Accountable for Parcel {
    fn record_count(&self) -> i64 {
        self.contents.is_some().into()
    }
}

impl ContainerBytes for Parcel {
    fn from_bytes(bytes: timely::bytes::arc::Bytes) -> Self {
        Self::new(0, decode(&bytes).unwrap_or_else(|error| Contents::Damaged(error.to_string())))
    }

    fn length_in_bytes(&self) -> usize {
        self.bytes().len()
    }

    fn into_bytes<W: Write>(&self, writer: &mut W) {
        writer.write_all(self.bytes()).expect("timely reserves the length that it was told");
    }
}

/// Takes each parcel to the worker that it names.
pub struct Courier;

impl Distributor<Parcel> for Courier {
    fn partition<T: Clone, P: Push<Message<T, Parcel>>>(
        &mut self,
        parcel: &mut Parcel,
        stamp: &Stamp<T>,
        pushers: &mut [P],
    ) {
        let pusher = &mut pushers[parcel.worker];
        Message::push_at(parcel, stamp.clone(), pusher);
        pusher.done();
    }

    fn flush<T: Clone, P: Push<Message<T, Parcel>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}

#[cfg(test)]
mod tests {
    use super::*;
    use penstock_plan::{Hidden, hidden};

    #[test]
    fn rows_survive_the_trip_through_bytes() {
        let batch = hidden::batch(2, [(Hidden::Time.name(), hidden::instants(vec![7, -7]))]).unwrap();
        let address = Address { stage: 1, node: 2, input: 3 };
        let parcel = Parcel::new(0, Contents::Rows(Rows { address, batch: batch.clone(), _loan: None }));
        let Contents::Rows(rows) = decode(parcel.bytes()).unwrap() else { panic!("not rows") };
        assert_eq!((rows.address, rows.batch), (address, batch));
    }
}

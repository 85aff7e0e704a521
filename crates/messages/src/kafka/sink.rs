//! The Kafka sink.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewBuilder, RecordBatch};
use parking_lot::Mutex;
use penstock_plan::{Attempt, Commit, Demand, Error, Result, Shape, Sink, Staged, Worker, Writer, hidden};
use penstock_store::Folder;

use super::envelope::KEY;
use super::spool::Spool;
use super::transactions::Transactions;
use super::{Cluster, check_topic};
use crate::encode::AVRO_SCHEMA;
use crate::format::{PAYLOAD, Registry, frame};

/// Writes the messages that [`encode`](super::encode) makes to a topic, exactly once.
pub struct KafkaSink {
    input: Shape,
    cluster: Cluster,
    topic: String,
    registry: Option<Registry>,

    /// Only the first host has one.
    started: Option<Started>,
}

struct Started {
    spool: Arc<Spool>,
    transactions: Mutex<Transactions>,
    /// What each value starts with.
    framing: Option<[u8; 5]>,
}

impl KafkaSink {
    /// Talks to no broker yet. With a `registry`, the schema is registered as the job starts, and messages name it.
    pub fn new(input: &Shape, cluster: Cluster, topic: &str, registry: Option<Registry>) -> Result<Self> {
        check_topic(topic)?;
        let (input, topic) = (input.clone(), topic.to_owned());
        Ok(Self { input, cluster, topic, registry, started: None })
    }

    fn framing(&self) -> Result<Option<[u8; 5]>> {
        let schema = self.input.field(PAYLOAD)?.metadata().get(AVRO_SCHEMA);
        self.registry.as_ref().zip(schema).map(|(registry, schema)| registry.register(schema).map(frame)).transpose()
    }
}

impl Sink for KafkaSink {
    fn describe(&self) -> String {
        format!("write to the Kafka topic {} at {}, in transactions", self.topic, self.cluster)
    }

    fn demand(&self) -> Demand {
        Demand::visible(&self.input)
    }

    fn start(&mut self, attempt: &Attempt) -> Result<()> {
        if attempt.host.index > 0 {
            return Ok(());
        }
        let step = format!("{:08x}", crc32fast::hash(attempt.step.as_bytes()));
        let id = format!("penstock-{}-{step}", attempt.job);
        let transactions = Mutex::new(Transactions::start(&self.cluster, &self.topic, &id)?);
        let folder = attempt.checkpoints.as_deref().map(Folder::at).transpose()?;
        // The job's name is in those of the files, and so in the marks, in case jobs are given one transactional id.
        let spool = Arc::new(Spool::new(folder, &format!("{}-{step}", attempt.job), attempt.epoch));
        self.started = Some(Started { spool, transactions, framing: self.framing()? });
        Ok(())
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Writer>> {
        let spool = self.started.as_ref().map(|started| started.spool.clone());
        Ok(Box::new(Spooler { spool, framing: self.started.as_ref().and_then(|started| started.framing) }))
    }

    fn seal(&self) -> Result<()> {
        self.started.iter().for_each(|started| started.spool.seal());
        Ok(())
    }

    fn stage(&self) -> Result<Staged> {
        self.started.as_ref().map_or(Ok(Staged::default()), |started| started.spool.stage())
    }

    fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let (Some(Started { spool, transactions, .. }), entries) = (&self.started, Spool::entries(commit.staged)?)
        else {
            return Ok(());
        };
        if !spool.are_sent(&entries)? {
            transactions.lock().send(spool, &entries)?;
        }
        spool.remove(&entries)
    }

    fn sweep(&self, kept: &[Staged]) -> Result<()> {
        self.started.iter().try_for_each(|started| started.spool.sweep(&Spool::entries(kept)?))
    }

    fn needs_one_host(&self) -> bool {
        true
    }
}

struct Spooler {
    spool: Option<Arc<Spool>>,
    framing: Option<[u8; 5]>,
}

impl Writer for Spooler {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let spool = self.spool.as_ref().ok_or_else(|| Error::internal("rows for Kafka missed the first host"))?;
        let values = hidden::column(batch, PAYLOAD)?;
        let values = self.framing.map_or_else(|| values.clone(), |framing| framed(values, framing));
        spool.append(&hidden::batch(batch.num_rows(), [(PAYLOAD, values), (KEY, hidden::column(batch, KEY)?.clone())])?)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

fn framed(records: &ArrayRef, framing: [u8; 5]) -> ArrayRef {
    let (mut values, mut value) = (BinaryViewBuilder::with_capacity(records.len()), framing.to_vec());
    for record in records.as_binary_view().bytes_iter() {
        value.truncate(framing.len());
        value.extend_from_slice(record);
        values.append_value(&value);
    }
    Arc::new(values.finish())
}

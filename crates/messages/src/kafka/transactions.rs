//! Sends spooled messages exactly once.
//!
//! librdkafka can't resume a transaction after a crash. So each transaction also commits a **mark**, as the offset of
//! a group that has the transactional id for its name: which file it was from, and how many of that file's frames have
//! been sent. A new producer first ends what the one before left open, and then reads the mark to know where to go on.

use std::time::{Duration, Instant};

use arrow::array::{AsArray, RecordBatch};
use penstock_connect::{Backoff, Fault, retry};
use penstock_plan::{Error, Result, hidden};
use penstock_values::frames;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset};

use super::client::{self, Complaints, Consumer, FIRST_TIMEOUT, TIMEOUT};
use super::envelope::KEY;
use super::spool::{Entry, Spool};
use super::{Cluster, topic_name};
use crate::format::PAYLOAD;

const TRANSACTIONAL_ID: &str = "transactional.id";
/// A transaction is committed after this long, well within the minute after which the brokers would abort it.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(1);

const DEFAULTS: &[(&str, &str)] = &[
    // A key goes to the partition that Java's producers would choose.
    ("partitioner", "murmur2_random"),
    ("delivery.report.only.error", "true"),
    ("reconnect.backoff.max.ms", "2000"),
];

/// Where sending goes on: a file's place among a commit's, and a frame's in that file.
type Mark = (usize, i64);

pub struct Transactions {
    cluster: Cluster,
    config: ClientConfig,
    topic: String,
    session: Option<Session>,
}

/// A producer that holds the transactional id.
struct Session {
    topic: String,
    producer: BaseProducer<Complaints>,
    marks: Consumer,
}

impl Transactions {
    /// Takes the transactional id, which is `id` unless the pipeline gives one, from any run before.
    pub fn start(cluster: &Cluster, topic: &str, id: &str) -> Result<Self> {
        let config = cluster.config(&[DEFAULTS, &[(TRANSACTIONAL_ID, id)]].concat())?;
        let mut transactions = Self { cluster: cluster.clone(), config, topic: topic_name(topic)?, session: None };
        let session = transactions.connect()?;
        retry(Backoff::FIRST_CONTACT, || session.find_topic(FIRST_TIMEOUT))?;
        retry(Backoff::new(TIMEOUT), || session.take_over())?;
        transactions.session = Some(session);
        Ok(transactions)
    }

    fn connect(&self) -> Result<Session> {
        let producer = self.config.create_with_context(Complaints::new(&self.cluster));
        let producer = producer.map_err(|cause| self.cluster.refusal(cause))?;
        let mut config = self.config.clone();
        config.set("group.id", self.config.get(TRANSACTIONAL_ID).unwrap_or_default()).remove(TRANSACTIONAL_ID);
        config.set("enable.auto.commit", "false").set("isolation.level", "read_committed");
        Ok(Session { topic: self.topic.clone(), producer, marks: client::consumer(&self.cluster, &config)? })
    }

    /// Sends what has not been sent of these files. After any failure it starts a new session, which can tell.
    pub fn send(&mut self, spool: &Spool, entries: &[Entry]) -> Result<()> {
        let mut is_new = entries.last().is_some_and(|entry| spool.is_own(entry));
        let (mut backoff, mut furthest) = (Backoff::OUTAGE, (0, 0));
        loop {
            let mut reached = furthest;
            let Err(fault) = self.try_sending(spool, entries, std::mem::take(&mut is_new), &mut reached) else {
                return Ok(());
            };
            if reached > furthest {
                backoff.reset();
                furthest = reached;
            }
            std::thread::sleep(backoff.after(fault)?);
        }
    }

    fn try_sending(&mut self, spool: &Spool, entries: &[Entry], is_new: bool, reached: &mut Mark) -> Result<(), Fault> {
        let session = match self.session.take() {
            Some(session) => session,
            None => {
                let session = self.connect()?;
                session.find_topic(TIMEOUT).and_then(|()| session.take_over()).map(|()| session)?
            }
        };
        let from = if is_new { (0, 0) } else { session.read_mark(entries)?.max(*reached) };
        let mut begun = None;
        for (place, entry) in entries.iter().enumerate().skip(from.0) {
            // The file is opened anew in each session: a run that has taken over removes it before it sets another mark.
            let mut file = spool.open(entry)?;
            for frame in 0..entry.frames {
                let batch =
                    frames::read(&mut file).map_err(|cause| spool.damaged(entry, &format!("is torn: {cause}")))?;
                if (place, frame) < from {
                    continue;
                }
                let since = match begun {
                    Some(since) => since,
                    None => session.check(session.producer.begin_transaction()).map(|()| Instant::now())?,
                };
                session.produce(&batch)?;
                let is_last = (place + 1, frame + 1) == (entries.len(), entry.frames);
                begun = Some(since).filter(|since| !is_last && since.elapsed() < LONGEST_TRANSACTION);
                if begun.is_none() {
                    session.commit(&entry.name, frame + 1)?;
                    *reached = (place, frame + 1);
                }
            }
        }
        self.session = Some(session);
        Ok(())
    }
}

impl Session {
    fn fault(&self, cause: &KafkaError) -> Fault {
        (0..16).for_each(|_| self.producer.poll(Duration::ZERO));
        let complaints = self.producer.context();
        let cause = complaints.undelivered.lock().take().unwrap_or_else(|| cause.clone());
        complaints.fault(&format!("write to the Kafka topic `{}`", self.topic), &cause)
    }

    fn check<T>(&self, outcome: Result<T, KafkaError>) -> Result<T, Fault> {
        outcome.map_err(|cause| self.fault(&cause))
    }

    fn find_topic(&self, timeout: Duration) -> Result<(), Fault> {
        self.check(client::partition_count(self.producer.client(), &self.topic, timeout)).map(drop)
    }

    /// Fences any other producer with this id, and waits until its last transaction is committed or aborted.
    fn take_over(&self) -> Result<(), Fault> {
        self.check(self.producer.init_transactions(TIMEOUT))
    }

    fn read_mark(&self, entries: &[Entry]) -> Result<Mark, Fault> {
        let asked = client::list([(self.topic.as_str(), 0, Offset::Invalid)])?;
        let answer = self.check(self.marks.committed_offsets(asked, TIMEOUT))?;
        client::hear(&self.marks);
        let frames = self.check(client::offsets(&answer))?.first().copied().flatten();
        let is_marked = |entry: &Entry| answer.elements().iter().any(|mark| mark.metadata() == entry.name);
        Ok(entries.iter().position(is_marked).zip(frames).unwrap_or_default())
    }

    fn produce(&self, batch: &RecordBatch) -> Result<(), Fault> {
        let (values, keys) =
            (hidden::column(batch, PAYLOAD)?.as_binary_view(), hidden::column(batch, KEY)?.as_binary_view());
        for (payload, key) in values.iter().zip(keys) {
            while let Err((cause, _)) = self.producer.send(BaseRecord { payload, key, ..BaseRecord::to(&self.topic) }) {
                if cause != KafkaError::MessageProduction(Code::QueueFull) {
                    return Err(self.fault(&cause));
                }
                self.producer.poll(POLL);
            }
        }
        Ok(())
    }

    fn commit(&self, file: &str, frames: i64) -> Result<(), Fault> {
        let mark = client::list([(self.topic.as_str(), 0, Offset::Offset(frames))])?;
        mark.elements().iter_mut().for_each(|mark| mark.set_metadata(file));
        let group = self.marks.group_metadata().ok_or_else(|| Error::internal("the marks have no group"))?;
        // The client's own flush looks only ten times a second. Messages time out with their transaction, so this ends.
        while self.producer.in_flight_count() > 0 {
            self.producer.poll(POLL);
        }
        self.insist(|| self.producer.send_offsets_to_transaction(&mark, &group, TIMEOUT))?;
        self.insist(|| self.producer.commit_transaction(TIMEOUT))
    }

    /// Repeats a call that timed out, for about as long as its transaction can last.
    fn insist(&self, call: impl Fn() -> Result<(), KafkaError>) -> Result<(), Fault> {
        let began = Instant::now();
        loop {
            match call() {
                Err(KafkaError::Transaction(cause)) if cause.is_retriable() && began.elapsed() < 4 * TIMEOUT => {
                    self.producer.poll(100 * POLL);
                }
                outcome => return self.check(outcome),
            }
        }
    }
}

//! One worker's share of a Kafka source.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::MutexGuard;
use penstock_model::time;
use penstock_plan::{Bid, Error, Flow, Output, Progress, Reader, Reading, Result};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::batch::Batch;
use super::client::{self, Consumer};
use super::scout::Board;
use super::share::Share;
use super::source::Planned;
use crate::intake::BATCH_BYTES;

/// The client's messages are several times the size of their payloads, and have to stay in the cache until decoded.
const BATCH_MESSAGES: usize = 2048;

/// After these the client would skip messages, or stop fetching a partition.
const UNREADABLE: &[Code] = &[
    Code::BadCompression,
    Code::BadMessage,
    Code::LogTruncation,
    Code::MessageSizeTooLarge,
    Code::NotImplemented,
    Code::TopicAuthorizationFailed,
    Code::UnsupportedCompressionType,
];

/// A worker's partitions of one topic. Each topic has a consumer, since word of a partition's end names no topic.
struct Feed {
    topic: usize,
    consumer: Consumer,
    /// Each partition's place in the share, by its number.
    places: HashMap<i32, usize>,
}

pub struct KafkaReader {
    planned: Arc<Planned>,
    board: Arc<Board>,
    /// Its place among the host's workers.
    index: usize,
    feeds: Vec<Feed>,
    /// How many of the share's partitions they have.
    assigned: usize,
    surveys_seen: u64,
    deadline: Option<Instant>,
    has_ended: bool,
}

impl KafkaReader {
    pub fn new(planned: Arc<Planned>, board: Arc<Board>, index: usize) -> Self {
        board.readers.lock().push(thread::current());
        Self {
            planned,
            board,
            index,
            feeds: Vec::new(),
            assigned: 0,
            surveys_seen: 0,
            deadline: None,
            has_ended: false,
        }
    }

    fn share(&self) -> MutexGuard<'_, Share> {
        self.board.shares[self.index].lock()
    }

    fn assign_new_partitions(&mut self) -> Result<()> {
        let new: Vec<_> =
            self.share().partitions[self.assigned..].iter().map(|it| (it.topic, it.number, it.next)).collect();
        for of_topic in new.chunk_by(|one, other| one.0 == other.0) {
            let (topic, cluster) = (of_topic[0].0, &self.board.client.context().cluster);
            let place = self.feeds.iter().position(|feed| feed.topic == topic).unwrap_or(self.feeds.len());
            if place == self.feeds.len() {
                let (mut consumer, worker) = (client::consumer(cluster, &self.board.config)?, thread::current());
                consumer.set_nonempty_callback(move || worker.unpark());
                self.feeds.push(Feed { topic, consumer, places: HashMap::default() });
            }
            let (feed, name) = (&mut self.feeds[place], self.board.topics[topic].as_str());
            let list = client::list(of_topic.iter().map(|(_, number, next)| (name, *number, Offset::Offset(*next))))?;
            feed.consumer.incremental_assign(&list).map_err(|cause| Error::internal(cause.to_string()))?;
            feed.places.extend(of_topic.iter().map(|(_, number, _)| *number).zip(self.assigned..));
            self.assigned += of_topic.len();
        }
        Ok(())
    }

    /// Emits what a consumer has in hand, and says whether there was anything.
    fn read_feed(&self, feed: &Feed, output: &mut dyn Output) -> Result<bool> {
        let (messages, ended) = self.poll(feed)?;
        let batch = Batch { topic: &self.board.topics[feed.topic], parts: &self.planned.parts, messages: &messages };
        let taken = (!messages.is_empty()).then(|| self.planned.intake.take(&batch)).transpose()?;
        let (mut share, now) = (self.share(), time::now());
        let mut times = taken.as_ref().map_or(&[][..], |taken| &taken.times);
        for run in messages.chunk_by(|one, other| one.partition() == other.partition()) {
            let (last, times) = (&run[run.len() - 1], times.split_off(..run.len()).unwrap_or_default());
            if let Some(place) = feed.places.get(&last.partition()) {
                share.partitions[*place].advance(last.offset() + 1);
                share.partitions[*place].estimator.observe(times, now);
            }
        }
        // Compaction can leave offsets at the end that no message has.
        for place in ended.iter().filter_map(|number| feed.places.get(number)) {
            let partition = &mut share.partitions[*place];
            partition.advance(partition.first_end);
        }
        drop((share, messages));
        taken.map_or(Ok(false), |taken| taken.emit(output).map(|()| true))
    }

    /// Some messages, and the partitions that were read to their ends.
    fn poll<'a>(&self, feed: &'a Feed) -> Result<(Vec<BorrowedMessage<'a>>, Vec<i32>)> {
        let (mut messages, mut ended, mut bytes) = (Vec::new(), Vec::new(), 0);
        while messages.len() < BATCH_MESSAGES && bytes < BATCH_BYTES {
            match feed.consumer.poll(Duration::ZERO) {
                Some(Ok(message)) => {
                    bytes += message.payload_len() + message.key_len();
                    messages.push(message);
                }
                Some(Err(KafkaError::PartitionEOF(number))) => ended.push(number),
                Some(Err(cause)) => self.judge(feed, &cause)?,
                None => break,
            }
        }
        Ok((messages, ended))
    }

    /// The client gets over most errors by itself, and the scout keeps count of how long that takes.
    fn judge(&self, feed: &Feed, cause: &KafkaError) -> Result<()> {
        let (topic, reason) = (&self.board.topics[feed.topic], feed.consumer.context().reason());
        let error = || {
            Error::environment(format!("can't read the Kafka topic `{topic}`: {}", reason.unwrap_or(cause.to_string())))
        };
        match cause {
            KafkaError::MessageConsumption(Code::AutoOffsetReset) => Err(error()
                .with_help("retention has deleted messages before they were read; go on without them with `--fresh`")),
            KafkaError::MessageConsumption(code) if !UNREADABLE.contains(code) => Ok(()),
            _ => Err(error()),
        }
    }

    /// Moves past the markers of transactions and past aborted messages, which take offsets and are never handed over.
    fn pass_markers(&mut self) {
        let (surveys, lags) = {
            let share = self.share();
            (share.surveys, share.backlog().rows > 0)
        };
        if std::mem::replace(&mut self.surveys_seen, surveys) == surveys || !lags {
            return;
        }
        for feed in &self.feeds {
            for entry in feed.consumer.position().unwrap_or_default().elements() {
                if let (Some(place), Offset::Offset(next)) = (feed.places.get(&entry.partition()), entry.offset()) {
                    self.share().partitions[*place].advance(next);
                }
            }
        }
    }
}

impl Reader for KafkaReader {
    fn read(&mut self, _step: u64, output: &mut dyn Output) -> Result<Reading> {
        self.board.failure.get().cloned().map_or(Ok(()), Err)?;
        let now = Instant::now();
        self.deadline = self.deadline.or(self.planned.max_read_time.and_then(|time| now.checked_add(time)));
        self.has_ended |= self.deadline.is_some_and(|deadline| now >= deadline);
        if self.has_ended {
            return Ok(Reading::Waiting { retry: None });
        }
        self.assign_new_partitions()?;
        let mut worked = false;
        for feed in &self.feeds {
            worked |= self.read_feed(feed, output)?;
        }
        self.pass_markers();
        Ok(if worked { Reading::Worked } else { Reading::Waiting { retry: self.deadline } })
    }

    fn progress(&mut self) -> Progress {
        if self.has_ended {
            return Progress::END;
        } else if self.planned.flow == Flow::Batch {
            return Progress::START;
        }
        let are_several = self.board.counts.lock().iter().sum::<i32>() > 1;
        let mut share = self.share();
        let (idle, backlog) = (share.is_idle(), are_several && share.is_catching_up());
        Progress { idle, backlog, bid: Some(share.bid()), ..Progress::at(share.watermark()) }
    }

    fn hear(&mut self, settled: Bid) {
        self.share().hear(settled);
    }

    fn drain(&mut self) {
        self.has_ended = true;
    }
}

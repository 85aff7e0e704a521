//! A thread on each host that keeps asking the brokers which partitions there are, and where they end.

use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_connect::{Backoff, Fault};
use penstock_model::time::BEGINNING;
use penstock_plan::{Error, Host, Result};
use rdkafka::consumer::Consumer as _;
use rdkafka::{ClientConfig, Offset};

use super::client::{self, Consumer, TIMEOUT};
use super::share::Share;

const PERIOD: Duration = Duration::from_millis(500);
/// Of so many surveys, one looks for new partitions.
const SURVEYS_PER_LISTING: u64 = 4;

/// A topic's place among the source's, and a partition's number.
pub type Address = (usize, i32);

/// What a host's readers and its scout share.
pub struct Board {
    pub host: Host,
    pub topics: Vec<String>,
    pub config: ClientConfig,
    /// It has no partitions, and only asks.
    pub client: Consumer,
    /// One for each of the host's workers.
    pub shares: Vec<Mutex<Share>>,
    /// How many partitions each topic is known to have.
    pub counts: Mutex<Vec<i32>>,
    pub readers: Mutex<Vec<Thread>>,
    pub failure: OnceLock<Error>,
}

impl Board {
    /// The share that has a partition, if it is on this host. Partitions are dealt to hosts first, and then to workers.
    pub fn share_of(&self, topic: usize, number: i32) -> Option<&Mutex<Share>> {
        let slot = topic + number as usize;
        (slot % self.host.count == self.host.index).then(|| &self.shares[slot / self.host.count % self.host.workers])
    }

    /// This host's partitions among those that are not yet known, and how many there are in each topic.
    pub fn list(&self, timeout: Duration) -> Result<(Vec<Address>, Vec<i32>), Fault> {
        let count = |topic: &String| {
            client::partition_count(self.client.client(), topic, timeout).map_err(|cause| {
                client::hear(&self.client);
                self.client.context().fault(&format!("read the Kafka topic `{topic}`"), &cause)
            })
        };
        let counts: Vec<i32> = self.topics.iter().map(count).collect::<Result<_, _>>()?;
        let known = self.counts.lock().clone();
        let added =
            (0..counts.len()).flat_map(|topic| (known[topic]..counts[topic]).map(move |number| (topic, number)));
        let own = added.filter(|(topic, number)| self.share_of(*topic, *number).is_some()).collect();
        Ok((own, counts.iter().zip(&known).map(|(count, known)| *count.max(known)).collect()))
    }

    pub fn named(&self, partitions: &[Address]) -> Vec<(&str, i32)> {
        partitions.iter().map(|(topic, number)| (self.topics[*topic].as_str(), *number)).collect()
    }

    pub fn edges(&self, partitions: &[Address], edge: Offset) -> Result<Vec<i64>, Fault> {
        client::edges(&self.client, &self.named(partitions), edge)
    }

    /// All that is in a new partition was written while the job ran, so it is read from its start.
    fn take_up_new_partitions(&self) -> Result<(), Fault> {
        let (new, counts) = self.list(TIMEOUT)?;
        let (starts, ends) = (self.edges(&new, Offset::Beginning)?, self.edges(&new, Offset::End)?);
        for (((topic, number), start), end) in new.into_iter().zip(starts).zip(ends) {
            self.share_of(topic, number).inspect(|share| share.lock().add(topic, number, [start, end], BEGINNING));
        }
        *self.counts.lock() = counts;
        Ok(())
    }

    fn survey(&self, lists: bool) -> Result<(), Fault> {
        let listed = if lists { self.take_up_new_partitions() } else { Ok(()) };
        let held =
            |share: &Mutex<Share>| share.lock().partitions.iter().map(|it| (it.topic, it.number)).collect::<Vec<_>>();
        let (held, at): (Vec<_>, _) = (self.shares.iter().map(held).collect(), Instant::now());
        let ends = listed.and_then(|()| self.edges(&held.concat(), Offset::End));
        let mut rest = ends.as_deref().ok();
        for (share, held) in self.shares.iter().zip(held) {
            share.lock().survey(rest.as_mut().and_then(|rest| rest.split_off(..held.len())), at);
        }
        client::hear(&self.client);
        // A complaint that was got over must not be given as the reason for a later failure.
        ends.map(|_| drop(self.client.context().reason()))
    }
}

/// Starts the scout, which ends soon after the board is dropped.
pub fn start(board: &Arc<Board>) -> Result<()> {
    let board = Arc::downgrade(board);
    let spawned = thread::Builder::new().name("kafka".into()).spawn(move || watch(&board));
    spawned.map(drop).map_err(|cause| Error::io("start a thread", &cause))
}

fn watch(board: &Weak<Board>) {
    let (mut backoff, mut surveys) = (Backoff::OUTAGE, 1);
    while let Some(board) = board.upgrade() {
        let wait = match board.survey(surveys % SURVEYS_PER_LISTING == 0) {
            Ok(()) => {
                backoff.reset();
                surveys += 1;
                Ok(PERIOD)
            }
            Err(fault) => backoff.after(fault),
        };
        let wait = wait.map_err(|error| board.failure.set(error));
        board.readers.lock().iter().for_each(Thread::unpark);
        drop(board);
        let Ok(wait) = wait else { return };
        thread::sleep(wait);
    }
}

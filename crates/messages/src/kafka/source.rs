//! The Kafka source: where each partition starts, and what a checkpoint holds.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use penstock_connect::{Backoff, retry};
use penstock_model::Micros;
use penstock_model::time::BEGINNING;
use penstock_plan::log::say;
use penstock_plan::{Attempt, Backlog, Demand, Error, Flow, Host, Port, Reader, Result, Source, Worker, stored};
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};
use serde::{Deserialize, Serialize};

use super::batch::{Part, whole_fields};
use super::client::{self, FIRST_TIMEOUT, TIMEOUT};
use super::reader::KafkaReader;
use super::scout::{self, Board};
use super::share::{Pace, Share};
use super::{Cluster, check_topic, topic_name};
use crate::Reception;
use crate::intake::Intake;

const GROUP: &str = "group.id";
const RESET: &str = "auto.offset.reset";
/// For questions at the start, once the brokers have answered: a partition may be between two leaders.
const STARTING: Backoff = Backoff::new(Duration::from_secs(30));
/// The group's offsets are only for others to see, so a checkpoint does not wait long for them.
const COMMIT_PATIENCE: Duration = Duration::from_secs(3);

const DEFAULTS: &[(&str, &str)] = &[
    ("isolation.level", "read_committed"),
    ("fetch.wait.max.ms", "100"),
    // By default a client whose queue is full fetches nothing for a second.
    ("fetch.queue.backoff.ms", "10"),
    ("reconnect.backoff.max.ms", "2000"),
    // The client assigns no partitions without one. The group is never joined, and nothing is committed to it.
    (GROUP, "penstock"),
];

/// Where a job starts in a topic of which neither its checkpoint nor its group has offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    /// At the oldest message that is kept.
    Earliest,
    /// After the last.
    Latest,
    /// Nowhere: that is an error.
    None,
}

impl Reset {
    /// As Kafka spells them.
    pub const NAMES: [(&str, Self); 3] = [("earliest", Self::Earliest), ("latest", Self::Latest), ("none", Self::None)];
}

/// The keys of `ReadFromKafka`, but for those in [`Reception`].
pub struct KafkaReadOptions {
    /// The brokers.
    pub cluster: Cluster,
    /// At least one.
    pub topics: Vec<String>,
    /// By default as the cluster's properties say, or else the latest.
    pub reset: Option<Reset>,
    /// Whether a group that the properties name is told the job's offsets.
    pub commits: bool,
    /// With this the source is bounded.
    pub max_read_time: Option<Duration>,
    /// The fields to add, by name.
    pub parts: Vec<(String, Part)>,
}

/// What the readers need of the plan.
pub struct Planned {
    pub intake: Intake,
    pub parts: Vec<Part>,
    pub flow: Flow,
    pub max_read_time: Option<Duration>,
}

/// One host's partitions.
#[derive(Serialize, Deserialize)]
struct Position {
    partitions: Vec<Place>,
}

#[derive(Serialize, Deserialize)]
struct Place {
    /// As it was written, so that it holds no secret.
    topic: String,
    partition: i32,
    /// The next to read.
    offset: i64,
    /// The newest event time before it.
    newest: Option<Micros>,
}

/// Reads Kafka topics.
pub struct KafkaSource {
    cluster: Cluster,
    topics: Vec<String>,
    reset: Reset,
    commits: bool,
    planned: Arc<Planned>,
    board: Option<Arc<Board>>,
    /// It has chosen where to start in a topic, and a later run would choose another place.
    is_unpinned: AtomicBool,
    is_committing: Arc<AtomicBool>,
}

impl KafkaSource {
    /// Talks to no broker yet. With `streaming`, a bounded read advances its watermark too.
    pub fn new(options: KafkaReadOptions, reception: Reception, streaming: bool) -> Result<Self> {
        let KafkaReadOptions { cluster, mut topics, reset, commits, max_read_time, parts } = options;
        topics.iter().try_for_each(|topic| check_topic(topic))?;
        let mut seen = HashSet::new();
        topics.retain(|topic| seen.insert(topic.clone()));
        let named = |word: &str| {
            let known = Reset::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
            let unknown = || Error::pipeline(format!("`{RESET}` is not `earliest`, `latest` or `none`")).about(RESET);
            known.map(|(_, reset)| *reset).ok_or_else(unknown)
        };
        let reset = reset.or(cluster.written(RESET).map(named).transpose()?).unwrap_or(Reset::Latest);
        let flow = match max_read_time {
            None => Flow::Unbounded,
            Some(_) if streaming => Flow::Stream,
            Some(_) => Flow::Batch,
        };
        let added = parts.iter().map(|(name, part)| part.field(name)).collect();
        let intake = Intake::new(reception, flow, added, whole_fields())?;
        let parts = parts.into_iter().map(|(_, part)| part).collect();
        let planned = Arc::new(Planned { intake, parts, flow, max_read_time });
        let (is_unpinned, is_committing) = Default::default();
        Ok(Self { cluster, topics, reset, commits, planned, board: None, is_unpinned, is_committing })
    }

    fn has_group(&self) -> bool {
        self.cluster.written(GROUP).is_some_and(|group| !group.is_empty())
    }

    fn board(&self) -> Result<&Arc<Board>> {
        self.board.as_ref().ok_or_else(|| Error::internal("a source was used before it was started"))
    }

    fn connect(&self, host: Host) -> Result<Board> {
        let mut config = self.cluster.config(DEFAULTS)?;
        config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        config.set("enable.partition.eof", "true").set(RESET, "error");
        if !self.has_group() {
            config.set(GROUP, "penstock");
        }
        let pace = Pace::of(&self.planned.intake.timing);
        Ok(Board {
            host,
            topics: self.topics.iter().map(|topic| topic_name(topic)).collect::<Result<_>>()?,
            client: client::consumer(&self.cluster, &config)?,
            config,
            shares: (0..host.workers).map(|_| Mutex::new(Share::new(pace))).collect(),
            counts: Mutex::new(vec![0; self.topics.len()]),
            readers: Mutex::default(),
            failure: OnceLock::new(),
        })
    }

    /// The group's offsets, where it has any and they are `needed`.
    fn committed(&self, board: &Board, partitions: &[(usize, i32)], needed: bool) -> Result<Vec<Option<i64>>> {
        if !needed || !self.has_group() || partitions.is_empty() {
            return Ok(vec![None; partitions.len()]);
        }
        let list =
            client::list(board.named(partitions).into_iter().map(|(name, number)| (name, number, Offset::Invalid)))?;
        retry(STARTING, || {
            let answer = board.client.committed_offsets(list.clone(), TIMEOUT).and_then(|it| client::offsets(&it));
            answer.map_err(|cause| board.client.context().fault("read the offsets of the Kafka group", &cause))
        })
    }

    /// Where to start in a partition that has offsets from `first` to `end`, of a topic that is new to the job.
    fn first_offset(&self, committed: Option<i64>, [first, end]: [i64; 2], name: &str) -> Result<i64> {
        match (committed, self.reset) {
            (Some(offset), _) if (first..=end).contains(&offset) => Ok(offset),
            // The group was behind, so all that is left is unread.
            (Some(offset), Reset::Earliest | Reset::Latest) if offset < first => {
                say(format_args!(
                    "warning: {} messages of {name} were deleted before the group read them",
                    first - offset
                ));
                Ok(first)
            }
            (_, Reset::Earliest) => Ok(first),
            (_, Reset::Latest) => Ok(end),
            (_, Reset::None) => {
                Err(Error::environment(format!("the group has no offset in {name}, and the offset reset is `none`"))
                    .with_help("set `auto_offset_reset_config` to `earliest` or `latest`"))
            }
        }
    }
}

/// A checkpoint's offset, if the partition still has it.
fn check_kept(offset: i64, [first, end]: [i64; 2], name: &str) -> Result<i64> {
    let problem = match offset {
        _ if offset < first => format!("retention has deleted the {} messages from there on", first - offset),
        _ if offset > end => format!("it ends at {end}, so it was truncated or made anew"),
        _ => return Ok(offset),
    };
    Err(Error::environment(format!("the checkpoint is at offset {offset} of {name}, but {problem}"))
        .with_help("start again with `--fresh`, which goes on without them"))
}

impl Source for KafkaSource {
    fn describe(&self) -> String {
        let until = self.planned.max_read_time.map(|time| format!(" for {time:?}")).unwrap_or_default();
        let (format, topics) = (self.planned.intake.decoder.name(), self.topics.join(", "));
        format!("read {format} from the Kafka topic {topics} at {}{until}", self.cluster)
    }

    fn ports(&self) -> Vec<Port> {
        self.planned.intake.ports()
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        self.planned.intake.prune(outputs);
        Ok(())
    }

    fn start(&mut self, attempt: &Attempt, positions: &[String]) -> Result<()> {
        let positions =
            positions.iter().map(|position| stored::read_versioned(position)).collect::<Result<Vec<Position>>>()?;
        let places = positions.iter().flat_map(|position| &position.partitions);
        let saved: HashMap<_, _> = places.map(|place| ((place.topic.as_str(), place.partition), place)).collect();
        let is_known: Vec<bool> = self.topics.iter().map(|topic| saved.keys().any(|(name, _)| name == topic)).collect();
        let board = Arc::new(self.connect(attempt.host)?);
        let (own, counts) = retry(Backoff::FIRST_CONTACT, || board.list(FIRST_TIMEOUT))?;
        self.planned.intake.decoder.check_registry()?;
        *self.is_unpinned.get_mut() = is_known.contains(&false);
        let committed = self.committed(&board, &own, is_known.contains(&false))?;
        let edges = |edge| retry(STARTING, || board.edges(&own, edge));
        let (firsts, ends) = (edges(Offset::Beginning)?, edges(Offset::End)?);
        for (index, &(topic, number)) in own.iter().enumerate() {
            let (range, name) = ([firsts[index], ends[index]], format!("`{}`, partition {number}", self.topics[topic]));
            let place = saved.get(&(self.topics[topic].as_str(), number));
            let next = match place {
                Some(place) => check_kept(place.offset, range, &name)?,
                None if is_known[topic] => range[0],
                None => self.first_offset(committed[index], range, &name)?,
            };
            let newest = place.and_then(|place| place.newest).unwrap_or(BEGINNING);
            board.share_of(topic, number).inspect(|share| share.lock().add(topic, number, [next, range[1]], newest));
        }
        *board.counts.lock() = counts;
        scout::start(self.board.insert(board))
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Reader>> {
        let board = self.board()?;
        Ok(Box::new(KafkaReader::new(self.planned.clone(), board.clone(), worker.index % board.host.workers)))
    }

    fn position(&self) -> Result<String> {
        let mut partitions = Vec::new();
        for share in &self.board()?.shares {
            partitions.extend(share.lock().partitions.iter().map(|partition| Place {
                topic: self.topics[partition.topic].clone(),
                partition: partition.number,
                offset: partition.next,
                newest: Some(partition.estimator.newest()).filter(|newest| *newest != BEGINNING),
            }));
        }
        stored::write_versioned(&Position { partitions })
    }

    fn follows_commits(&self) -> bool {
        self.commits && self.has_group()
    }

    fn has_unsaved_position(&self) -> bool {
        self.is_unpinned.load(Ordering::Relaxed)
    }

    fn checkpointed(&self, position: &str) -> Result<()> {
        self.is_unpinned.store(false, Ordering::Relaxed);
        let (board, Position { partitions }) = (self.board()?.clone(), stored::read_versioned(position)?);
        if !self.follows_commits() || partitions.is_empty() || self.is_committing.swap(true, Ordering::AcqRel) {
            return Ok(());
        }
        let name = |place: &Place| Some(&*board.topics[self.topics.iter().position(|topic| *topic == place.topic)?]);
        let entries = partitions.iter().filter_map(|it| Some((name(it)?, it.partition, Offset::Offset(it.offset))));
        let (list, is_committing, (done, waiting)) =
            (client::list(entries)?, self.is_committing.clone(), mpsc::channel());
        let commit = move || {
            if let Err(cause) = board.client.commit(&list, CommitMode::Sync) {
                say(format_args!(
                    "warning: can't commit the offsets of the Kafka group: {cause}. The checkpoint has them."
                ));
            }
            drop(board);
            is_committing.store(false, Ordering::Release);
            done.send(())
        };
        std::thread::Builder::new().spawn(commit).map_err(|cause| Error::io("start a thread", &cause))?;
        let _ = waiting.recv_timeout(COMMIT_PATIENCE);
        Ok(())
    }

    fn backlog(&self) -> Option<Backlog> {
        let rows = self.board.as_ref()?.shares.iter().map(|share| share.lock().backlog().rows).sum();
        Some(Backlog { rows, oldest: None })
    }
}

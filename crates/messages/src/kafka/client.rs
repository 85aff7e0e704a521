//! librdkafka's clients, the questions that are asked of them, and what their failures mean.

use std::time::Duration;

use parking_lot::Mutex;
use penstock_connect::Fault;
use penstock_plan::{Error, Result};
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::Cluster;

/// How long an answer is waited for from brokers that may not be there, and from those that have answered before.
pub const FIRST_TIMEOUT: Duration = Duration::from_secs(2);
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// What no wait will cure.
const LASTING: &[Code] = &[
    Code::ClusterAuthorizationFailed,
    Code::GroupAuthorizationFailed,
    Code::InvalidRecord,
    Code::InvalidTimestamp,
    Code::InvalidTopic,
    Code::InvalidTransactionTimeout,
    Code::MessageBatchTooLarge,
    Code::MessageSizeTooLarge,
    Code::PolicyViolation,
    Code::TopicAuthorizationFailed,
    Code::TransactionalIdAuthorizationFailed,
    Code::UnsupportedFeature,
    Code::UnsupportedForMessageFormat,
    Code::UnsupportedVersion,
];

pub type Consumer = BaseConsumer<Complaints>;

/// What a client's own threads have met. A call says only that it timed out, and these say why, once.
pub struct Complaints {
    pub cluster: Cluster,
    latest: Mutex<Option<(Code, String)>>,
    /// Why a message was not delivered.
    pub undelivered: Mutex<Option<KafkaError>>,
}

impl ClientContext for Complaints {
    fn error(&self, error: KafkaError, reason: &str) {
        let mut latest = self.latest.lock();
        let is_telling = |code| matches!(code, Code::Authentication | Code::SSL);
        match error.rdkafka_error_code() {
            None | Some(Code::AllBrokersDown | Code::PartitionEOF) => {}
            Some(code) if !is_telling(code) && latest.as_ref().is_some_and(|(known, _)| is_telling(*known)) => {}
            Some(code) => *latest = Some((code, reason.into())),
        }
    }
}

impl ConsumerContext for Complaints {}

impl ProducerContext for Complaints {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        if let Err((cause, _)) = outcome {
            self.undelivered.lock().get_or_insert_with(|| cause.clone());
        }
    }
}

impl Complaints {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), latest: Mutex::default(), undelivered: Mutex::default() }
    }

    /// What the client last complained of.
    pub fn reason(&self) -> Option<String> {
        self.latest.lock().take().map(|(_, reason)| reason)
    }

    /// Words a failure to `attempt` something, as in "read the topic `t`". The client should have been polled since.
    pub fn fault(&self, attempt: &str, cause: &KafkaError) -> Fault {
        let (cluster, key) = (&self.cluster, &self.cluster.key);
        let code =
            if let KafkaError::Transaction(cause) = cause { Some(cause.code()) } else { cause.rdkafka_error_code() };
        let error =
            |reason: &dyn std::fmt::Display| Error::environment(format!("can't {attempt} at {cluster}: {reason}"));
        if code.is_some_and(|code| LASTING.contains(&code)) {
            let help = format!("check what the brokers allow for this `topic`, and for the user in `{key}`");
            return Fault::Lasting(error(cause).with_help(help).about("topic"));
        }
        let (reason, subject, help) = match (code, self.latest.lock().clone()) {
            (Some(Code::UnknownTopicOrPartition | Code::UnknownTopic), _) => {
                ("it does not exist".into(), "topic", "check `topic`, or create it".into())
            }
            (_, Some((Code::Authentication, reason))) => {
                (reason, &**key, format!("check `sasl.jaas.config` and `sasl.mechanism` in `{key}`"))
            }
            (_, Some((Code::SSL, reason))) => {
                (reason, &**key, format!("check `security.protocol` and the `ssl.` properties in `{key}`"))
            }
            (_, complaint) => (
                complaint.map_or_else(|| cause.to_string(), |(_, reason)| reason),
                "bootstrap_servers",
                format!("check `bootstrap_servers`, and `security.protocol` in `{key}`"),
            ),
        };
        Fault::Passing(error(&reason).with_help(help).about(subject))
    }
}

pub fn consumer(cluster: &Cluster, config: &ClientConfig) -> Result<Consumer> {
    config.create_with_context(Complaints::new(cluster)).map_err(|cause| cluster.refusal(cause))
}

/// Hears what a consumer with no partitions has to say.
pub fn hear(consumer: &Consumer) {
    while consumer.poll(Duration::ZERO).is_some() {}
}

/// How many partitions a topic has.
pub fn partition_count(client: &Client<Complaints>, topic: &str, timeout: Duration) -> Result<i32, KafkaError> {
    let metadata = client.fetch_metadata(Some(topic), timeout)?;
    match metadata.topics().first().map(|topic| (topic.error(), topic.partitions().len())) {
        Some((Some(refusal), _)) => Err(KafkaError::MetadataFetch(refusal.into())),
        Some((None, count @ 1..)) => Ok(count as i32),
        _ => Err(KafkaError::MetadataFetch(Code::UnknownTopicOrPartition)),
    }
}

/// A list of partitions, each with an offset.
pub fn list<'a>(entries: impl IntoIterator<Item = (&'a str, i32, Offset)>) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partition, offset) in entries {
        list.add_partition(topic, partition).set_offset(offset).map_err(|cause| Error::internal(cause.to_string()))?;
    }
    Ok(list)
}

/// The offsets in an answer, in the order that they were asked for. One that the brokers do not have is `None`.
pub fn offsets(answer: &TopicPartitionList) -> Result<Vec<Option<i64>>, KafkaError> {
    let known = |offset| if let Offset::Offset(offset) = offset { Some(offset) } else { None };
    answer.elements().iter().map(|entry| entry.error().map(|()| known(entry.offset()))).collect()
}

/// The offset at one `edge` of each partition: its beginning, or the end of what may be read.
pub fn edges(consumer: &Consumer, partitions: &[(&str, i32)], edge: Offset) -> Result<Vec<i64>, Fault> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let asked = list(partitions.iter().map(|(topic, partition)| (*topic, *partition, edge)))?;
    let answer = consumer.offsets_for_times(asked, TIMEOUT).and_then(|answer| offsets(&answer));
    let all = |offsets: Vec<_>| offsets.into_iter().collect::<Option<_>>();
    answer.and_then(|offsets| all(offsets).ok_or(KafkaError::OffsetFetch(Code::OffsetNotAvailable))).map_err(|cause| {
        hear(consumer);
        consumer.context().fault("look up the offsets in Kafka", &cause)
    })
}

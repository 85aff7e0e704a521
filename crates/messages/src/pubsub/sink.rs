//! The Pub/Sub sink.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use bytes::Bytes;
use google_cloud_pubsub::client::Publisher;
use google_cloud_pubsub::error::PublishError;
use google_cloud_pubsub::model::Message;
use parking_lot::Mutex;
use penstock_connect::{Backoff, Fault, retry_async};
use penstock_plan::{Attempt, Commit, Demand, Error, Result, Sink, Staged, Worker, Writer, hidden};
use penstock_store::block_on;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use super::calls::SLOW;
use super::envelope::ATTRIBUTES;
use super::service::{Name, Patience, Service, answered, code};
use crate::format::PAYLOAD;

const VERB: &str = "publish to";
/// The most that the service takes in one request.
const REQUEST_MESSAGES: u32 = 1000;
const LINGER: Duration = Duration::from_millis(5);
/// How much each worker may have published that the server has not confirmed.
const MOST_BYTES_IN_FLIGHT: usize = 16 << 20;
/// What a message in flight takes beside its data.
const MESSAGE_BYTES: usize = 1024;

/// Publishes the messages that [`encode`](super::encode) makes, at least once. A checkpoint waits for all before it.
pub struct PubSubSink {
    topic: Name,
    outlet: Option<Arc<Outlet>>,
}

struct Outlet {
    service: Service,
    topic: Name,
    publisher: Publisher,
    runtime: Handle,
    /// Shared, so that an outage is reported once and not for each batch.
    patience: Mutex<Patience>,
}

impl PubSubSink {
    /// Talks to no server yet. `topic` is a full name.
    pub fn new(topic: &str) -> Result<Self> {
        Ok(Self { topic: Name::new("topic", topic)?, outlet: None })
    }
}

impl Outlet {
    async fn connect(topic: Name) -> Result<Self> {
        let (name, service) = (topic.reveal()?, Service::find()?);
        let calls = service.calls(name.clone())?;
        let look =
            || async { answered(calls.find_topic().await).map_err(|refusal| service.fault(VERB, &topic, &refusal)) };
        retry_async(Backoff::FIRST_CONTACT, look).await?;
        let publisher = service.publisher().await?.publisher(name).set_message_count_threshold(REQUEST_MESSAGES);
        let publisher = publisher.set_delay_threshold(LINGER).build();
        Ok(Self { service, topic, publisher, runtime: Handle::current(), patience: Mutex::default() })
    }

    /// Publishes again what has failed, until all is confirmed.
    async fn publish(self: Arc<Self>, mut messages: Vec<Message>) -> Result<()> {
        loop {
            let answers: Vec<_> = messages.iter().map(|message| self.publisher.publish(message.clone())).collect();
            let (deadline, mut failed, mut cause) = (Instant::now() + SLOW, Vec::new(), None);
            for (answer, message) in answers.into_iter().zip(messages) {
                match timeout_at(deadline, answer).await {
                    Ok(Ok(_)) => continue,
                    Ok(Err(PublishError::Rpc(refusal))) => cause = Some(refusal),
                    _ => {}
                }
                failed.push(message);
            }
            if failed.is_empty() {
                *self.patience.lock() = Patience::default();
                return Ok(());
            }
            let (code, fault) = match cause {
                Some(refusal) => (code(&refusal), self.service.fault(VERB, &self.topic, &refusal)),
                None => (None, Fault::Passing(self.service.error(VERB, &self.topic, &"no answer"))),
            };
            let wait = self.patience.lock().after(code, fault);
            sleep(wait?).await;
            messages = failed;
        }
    }
}

impl Sink for PubSubSink {
    fn describe(&self) -> String {
        format!("publish to {}", self.topic)
    }

    fn demand(&self) -> Demand {
        Demand::carried([PAYLOAD, ATTRIBUTES])
    }

    fn start(&mut self, _attempt: &Attempt) -> Result<()> {
        self.outlet = Some(Arc::new(block_on(Outlet::connect(self.topic.clone()))?));
        Ok(())
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Writer>> {
        let outlet = self.outlet.clone().ok_or_else(|| Error::internal("a sink was opened before it was started"))?;
        Ok(Box::new(PubSubWriter { outlet, in_flight: VecDeque::new(), bytes: 0 }))
    }

    fn stage(&self) -> Result<Staged> {
        Ok(Staged::default())
    }

    fn commit(&self, _commit: Commit<'_>) -> Result<()> {
        Ok(())
    }

    fn is_immediate(&self) -> bool {
        true
    }
}

struct PubSubWriter {
    outlet: Arc<Outlet>,
    /// Oldest first, each with its size.
    in_flight: VecDeque<(JoinHandle<Result<()>>, usize)>,
    bytes: usize,
}

impl PubSubWriter {
    /// Takes the outcome of what has finished, and waits until no more than `most_bytes` are in flight.
    fn settle(&mut self, most_bytes: usize) -> Result<()> {
        while let Some((task, bytes)) =
            self.in_flight.pop_front_if(|(task, _)| self.bytes > most_bytes || task.is_finished())
        {
            self.bytes -= bytes;
            self.outlet.runtime.block_on(task).map_err(|cause| Error::internal(cause.to_string()))??;
        }
        Ok(())
    }
}

impl Writer for PubSubWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (payloads, maps) =
            (hidden::column(batch, PAYLOAD)?.as_binary_view(), hidden::column(batch, ATTRIBUTES)?.as_map());
        let (names, values) = (maps.keys().as_string_view(), maps.values().as_string_view());
        let message = |(payload, ends): (Option<&[u8]>, &[i32])| {
            let attributes =
                (ends[0] as usize..ends[1] as usize).map(|entry| (names.value(entry), values.value(entry)));
            Message::new().set_data(Bytes::copy_from_slice(payload.unwrap_or_default())).set_attributes(attributes)
        };
        let mut messages = payloads.iter().zip(maps.value_offsets().windows(2)).map(message).peekable();
        while messages.peek().is_some() {
            let request: Vec<Message> = messages.by_ref().take(REQUEST_MESSAGES as usize).collect();
            let bytes = request.iter().map(|message| MESSAGE_BYTES + message.data.len()).sum();
            self.in_flight.push_back((self.outlet.runtime.spawn(self.outlet.clone().publish(request)), bytes));
            self.bytes += bytes;
            self.settle(MOST_BYTES_IN_FLIGHT)?;
        }
        Ok(())
    }

    fn end_step(&mut self) -> Result<()> {
        self.settle(MOST_BYTES_IN_FLIGHT)
    }

    fn flush(&mut self) -> Result<()> {
        self.settle(0)
    }
}

impl Drop for PubSubWriter {
    fn drop(&mut self) {
        self.in_flight.iter().for_each(|(task, _)| task.abort());
    }
}

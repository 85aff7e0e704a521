//! The Pub/Sub source.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use futures::FutureExt;
use penstock_model::Micros;
use penstock_model::time::SECOND;
use penstock_plan::{
    Attempt, Backlog, Demand, Error, Flow, Output, Port, Progress, Reader, Reading, Result, Source, Worker, stored,
    types,
};
use penstock_store::block_on;
use serde::Deserialize;
use tokio::task::AbortHandle;
use uuid::Uuid;

use super::Attributes;
use super::batch::{Added, Batch, attributes_type, whole_fields};
use super::feed::Feed;
use super::inbox::{Inbox, Position, TICK};
use super::service::Name;
use crate::Reception;
use crate::intake::Intake;

/// The deadline of a subscription that is made with none.
const OWN_LEASE: Micros = 10 * SECOND;

/// What is read, by its full name.
pub enum Origin {
    /// Through a subscription that the job makes, keeps while it can be resumed, and empties and deletes when drained.
    Topic(String),
    /// One that exists.
    Subscription(String),
}

/// The keys of `ReadFromPubSub`, but for those in [`Reception`].
pub struct PubSubReadOptions {
    /// What is read.
    pub origin: Origin,
    /// The attributes that become fields, ids and event times.
    pub attributes: Attributes,
    /// The field to add for the time of publishing.
    pub publish_time_field: Option<String>,
}

struct Planned {
    intake: Intake,
    added: Vec<Added>,
    attributes: Attributes,
}

/// Reads a subscription, and gives each message once.
pub struct PubSubSource {
    origin: Name,
    planned: Arc<Planned>,
    /// For a topic: the last part of the name of the job's subscription.
    own_subscription: Option<String>,
    is_checkpointed: bool,
    has_run_before: bool,
    /// Only the first host has one.
    pulling: Option<Pulling>,
}

struct Pulling {
    inbox: Arc<Inbox>,
    feed: Arc<Feed>,
    task: AbortHandle,
    /// It has made a subscription that no checkpoint knows of.
    is_unrecorded: AtomicBool,
    has_left: AtomicBool,
}

impl PubSubSource {
    /// Talks to no server yet.
    pub fn new(options: PubSubReadOptions, reception: Reception) -> Result<Self> {
        let PubSubReadOptions { origin, attributes, publish_time_field } = options;
        if attributes.timestamp.is_some() && reception.timing.field.is_some() {
            let error =
                Error::pipeline("`timestamp_attribute` and the `field` of `event_time` both give the event time");
            return Err(error.with_help("keep one of them").about("timestamp_attribute"));
        }
        let (origin, own_subscription) = match origin {
            Origin::Topic(topic) => {
                (Name::new("topic", &topic)?, Some(format!("penstock-{}", Uuid::new_v4().simple())))
            }
            Origin::Subscription(subscription) => (Name::new("subscription", &subscription)?, None),
        };
        let named =
            attributes.fields.iter().map(|name| (types::field(name, types::TEXT), Added::Attribute(name.clone())));
        let (fields, added) = named
            .chain(attributes.map.iter().map(|name| (types::field(name, attributes_type()), Added::Attributes)))
            .chain(publish_time_field.map(|name| (types::field(name, types::timestamp()), Added::PublishTime)))
            .unzip();
        let intake = Intake::new(reception, Flow::Unbounded, fields, whole_fields())?;
        let planned = Arc::new(Planned { intake, added, attributes });
        Ok(Self { origin, planned, own_subscription, is_checkpointed: false, has_run_before: false, pulling: None })
    }

    /// A run that crashes before its first checkpoint has made the subscription that the next will look for.
    fn join(&mut self, attempt: &Attempt) {
        let checksum = crc32fast::hash(format!("{} {}", attempt.step, self.origin.written()).as_bytes());
        self.own_subscription.iter_mut().for_each(|own| *own = format!("penstock-{}-{checksum:08x}", attempt.job));
        (self.is_checkpointed, self.has_run_before) = (attempt.is_checkpointed(), attempt.epoch > 1);
    }

    /// Finds the subscription or makes it, and starts to pull.
    async fn subscribe(&self, position: Position) -> Result<Pulling> {
        let name = self.origin.reveal()?;
        let project = name.split("/topics/").next().unwrap_or_default();
        let own = self.own_subscription.as_ref().map(|own| format!("{project}/subscriptions/{own}"));
        let feed = Arc::new(Feed::new(self.origin.clone(), own.clone().unwrap_or(name.clone()))?);
        let is_unrecorded = own.is_some() && position.own_subscription != self.own_subscription;
        let longest_lease = match (feed.longest_lease().await?, own) {
            (found, _) if is_unrecorded => feed.create(&name).await.map(|()| found.unwrap_or(OWN_LEASE))?,
            (Some(lease), _) => lease,
            (None, None) => return Err(feed.missing()),
            (None, Some(own)) => {
                let message = format!("the job's subscription {own} is gone, with all that the job had yet to read");
                return Err(
                    Error::environment(message).with_help("start again with `--fresh`, which goes on without that")
                );
            }
        };
        let inbox =
            Arc::new(Inbox::new(position, &self.planned.intake.timing, &self.planned.attributes, longest_lease)?);
        if self.has_run_before {
            inbox.interrupt();
        }
        let task = tokio::spawn(feed.clone().run(inbox.clone())).abort_handle();
        Ok(Pulling { inbox, feed, task, is_unrecorded: is_unrecorded.into(), has_left: false.into() })
    }
}

impl Pulling {
    /// Stops pulling, and gives back what has not been acknowledged.
    fn leave(&self, deletes: bool) -> Result<()> {
        if self.has_left.swap(true, Ordering::AcqRel) {
            return Ok(());
        }
        self.task.abort();
        block_on(async {
            self.feed.give_back(&self.inbox).await;
            if deletes {
                self.feed.delete().await;
            }
            Ok(())
        })
    }
}

impl Drop for PubSubSource {
    fn drop(&mut self) {
        let deletes = self.own_subscription.is_some() && !self.is_checkpointed;
        // The runtime is running, since the feed is on it.
        self.pulling.iter().for_each(|pulling| drop(pulling.leave(deletes)));
    }
}

impl Source for PubSubSource {
    fn describe(&self) -> String {
        format!("read {} from {}", self.planned.intake.decoder.name(), self.origin)
    }

    fn ports(&self) -> Vec<Port> {
        self.planned.intake.ports()
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        self.planned.intake.prune(outputs);
        Ok(())
    }

    fn start(&mut self, attempt: &Attempt, positions: &[String]) -> Result<()> {
        if attempt.host.index > 0 {
            return Ok(());
        }
        if !attempt.is_sample {
            self.join(attempt);
        }
        let position = positions.first().map(|position| stored::read_versioned::<Position>(position)).transpose()?;
        self.pulling = Some(block_on(self.subscribe(position.unwrap_or_default()))?);
        Ok(())
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Reader>> {
        let inbox = self.pulling.as_ref().map(|pulling| pulling.inbox.clone()).inspect(|inbox| inbox.enrol());
        let (keeps_time, owns_subscription) = (worker.index == 0, self.own_subscription.is_some());
        Ok(Box::new(PubSubReader { planned: self.planned.clone(), inbox, keeps_time, owns_subscription }))
    }

    fn position(&self) -> Result<String> {
        let position = self.pulling.as_ref().map(|pulling| pulling.inbox.position(self.own_subscription.clone()));
        stored::write_versioned(&position.transpose()?.unwrap_or_default())
    }

    fn follows_commits(&self) -> bool {
        true
    }

    /// Duplicates give no rows, and still have to be acknowledged.
    fn has_unsaved_position(&self) -> bool {
        self.pulling.iter().any(|pulling| pulling.is_unrecorded.load(Ordering::Relaxed) || pulling.inbox.has_claims())
    }

    fn checkpointed(&self, position: &str) -> Result<()> {
        #[derive(Deserialize)]
        struct Ending {
            is_drained: bool,
        }
        let Some(pulling) = &self.pulling else { return Ok(()) };
        pulling.is_unrecorded.store(false, Ordering::Relaxed);
        block_on(pulling.feed.acknowledge(&pulling.inbox).map(Ok))?;
        let Ending { is_drained } = stored::read(position)?;
        if is_drained { pulling.leave(self.own_subscription.is_some()) } else { Ok(()) }
    }

    fn backlog(&self) -> Option<Backlog> {
        self.pulling.as_ref().map(|pulling| pulling.inbox.backlog())
    }
}

struct PubSubReader {
    planned: Arc<Planned>,
    inbox: Option<Arc<Inbox>>,
    /// It wakes for each tick, so that the others need not.
    keeps_time: bool,
    owns_subscription: bool,
}

impl Reader for PubSubReader {
    fn read(&mut self, step: u64, output: &mut dyn Output) -> Result<Reading> {
        let Some(inbox) = &self.inbox else { return Ok(Reading::Waiting { retry: None }) };
        let Some(claim) = inbox.claim(step)? else {
            inbox.tick();
            return Ok(Reading::Waiting { retry: self.keeps_time.then(|| Instant::now() + TICK) });
        };
        let Planned { intake, added, attributes } = &*self.planned;
        let batch = Batch { claim: &claim, added, timestamp_attribute: attributes.timestamp.as_deref() };
        let taken = (!claim.messages.is_empty()).then(|| intake.take(&batch)).transpose()?;
        inbox.observe(&claim, taken.as_ref().map_or(&[], |taken| &taken.times));
        inbox.tick();
        taken.map_or(Ok(()), |taken| taken.emit(output)).map(|()| Reading::Worked)
    }

    fn progress(&mut self) -> Progress {
        self.inbox.as_ref().map_or(Progress::END, |inbox| inbox.progress())
    }

    fn drain(&mut self) {
        let stop = if self.owns_subscription { Inbox::begin_emptying } else { Inbox::drain };
        self.inbox.as_deref().into_iter().for_each(stop);
    }
}

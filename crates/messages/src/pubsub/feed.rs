//! The task that pulls a subscription into an inbox, extends the leases, and keeps asking whether the server is there.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use google_cloud_gax::error::rpc::Code;
use google_cloud_pubsub::Error as Refusal;
use penstock_connect::{Backoff, Fault, retry_async};
use penstock_model::Micros;
use penstock_model::time::SECOND;
use penstock_plan::log::say;
use penstock_plan::{Error, Result};
use tokio::time::sleep;

use super::calls::{Calls, LONG_POLL};
use super::inbox::{Inbox, TICK};
use super::leases::LEASE_SECONDS;
use super::service::{Name, Patience, Service, answered, code};

const PROBE_PERIOD: Duration = Duration::from_secs(2);
const LEASE_PERIOD: Duration = Duration::from_secs(1);
/// The waits between pulls that find nothing double from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(100)];
/// Google delivers promptly only while many pulls are open. A single server needs one, and then keeps its order.
const PULLS_AT_GOOGLE: usize = 16;
/// Google may answer a pull with nothing while it still has messages, so only a long silence counts there.
const QUIET_AT_GOOGLE: Duration = Duration::from_secs(10);

pub struct Feed {
    service: Service,
    /// What the pipeline names: the subscription, or its topic.
    origin: Name,
    calls: Calls,
}

impl Feed {
    /// Call it on the async runtime.
    pub fn new(origin: Name, subscription: String) -> Result<Self> {
        let service = Service::find()?;
        Ok(Self { calls: service.calls(subscription)?, service, origin })
    }

    fn fault(&self, refusal: &Refusal) -> Fault {
        self.service.fault("read", &self.origin, refusal)
    }

    async fn probe(&self) -> Result<Option<Micros>, Fault> {
        match answered(self.calls.ack_deadline().await) {
            Ok(seconds) => Ok(Some(Micros::from(seconds.unwrap_or(0).max(LEASE_SECONDS)) * SECOND)),
            Err(refusal) if code(&refusal) == Some(Code::NotFound) => Ok(None),
            Err(refusal) => Err(self.fault(&refusal)),
        }
    }

    /// The longest that a message can stay leased to a run that has crashed, or `None` if there is no subscription.
    pub async fn longest_lease(&self) -> Result<Option<Micros>> {
        retry_async(Backoff::FIRST_CONTACT, || self.probe()).await
    }

    pub fn missing(&self) -> Error {
        self.service.error("read", &self.origin, &"it does not exist").with_help("check `subscription`, or create it")
    }

    pub async fn create(&self, topic: &str) -> Result<()> {
        let create = || async {
            match self.calls.subscribe(topic).await {
                Err(refusal) if code(&refusal) != Some(Code::AlreadyExists) => {
                    Err(self.service.fault("subscribe to", &self.origin, &refusal))
                }
                _ => Ok(()),
            }
        };
        retry_async(Backoff::FIRST_CONTACT, create).await
    }

    pub async fn delete(&self) {
        let subscription = &self.calls.name;
        let delete = || async {
            match self.calls.unsubscribe().await {
                Err(refusal) if code(&refusal) != Some(Code::NotFound) => Err(self.fault(&refusal)),
                _ => Ok(()),
            }
        };
        if let Err(error) = retry_async(Backoff::FIRST_CONTACT, delete).await {
            say(format_args!("warning: the subscription {subscription} could not be deleted: {}", error.message()));
        }
    }

    /// Acknowledges what a checkpoint has. If that fails the messages come again, and are known by their ids.
    pub async fn acknowledge(&self, inbox: &Inbox) {
        let ack_ids = inbox.release_positioned();
        let acknowledge = || async { self.calls.acknowledge(&ack_ids).await.map_err(|refusal| self.fault(&refusal)) };
        if retry_async(Backoff::FIRST_CONTACT, acknowledge).await.is_err() {
            inbox.interrupt();
        }
    }

    /// Lets what no checkpoint has come again at once. If that fails, it does when its leases end.
    pub async fn give_back(&self, inbox: &Inbox) {
        let _ = self.calls.lease(&inbox.release_all(), 0).await;
    }

    /// Runs until it fails, or the task is aborted.
    pub async fn run(self: Arc<Self>, inbox: Arc<Inbox>) {
        let pulls = if self.service.is_google() { PULLS_AT_GOOGLE } else { 1 };
        let error = tokio::select! {
            never = self.watch(&inbox) => match never {},
            Err(error) = try_join_all((0..pulls).map(|_| self.pull(&inbox))) => error,
            never = self.extend_leases(&inbox) => match never {},
            never = self.end_emptying(&inbox) => match never {},
        };
        inbox.fail(error);
    }

    /// A pull that waits says nothing of whether its server is still there, and the watermark has to know.
    async fn watch(&self, inbox: &Inbox) -> Infallible {
        let mut is_away = false;
        loop {
            sleep(PROBE_PERIOD).await;
            inbox.note_contact(&mut is_away, self.probe().await.is_ok());
        }
    }

    /// Drains an inbox that is being emptied, when old messages have stopped coming and one more pull finds none.
    async fn end_emptying(&self, inbox: &Inbox) -> Infallible {
        let quiet = if self.service.is_google() { QUIET_AT_GOOGLE } else { TICK };
        loop {
            sleep(TICK).await;
            inbox.room().await;
            let asked = Instant::now();
            if inbox.was_quiet(asked, quiet) {
                self.calls.pull(false).await.map_or_else(|_| inbox.interrupt(), |found| inbox.receive(found));
            }
            if inbox.was_quiet(asked, quiet) {
                inbox.drain();
            }
        }
    }

    async fn extend_leases(&self, inbox: &Inbox) -> Infallible {
        loop {
            sleep(LEASE_PERIOD).await;
            let outcome = self.calls.lease(&inbox.renew_leases(), LEASE_SECONDS).await;
            // With exactly-once delivery, that is the answer for a message that has just been acknowledged.
            if outcome.is_err_and(|refusal| code(&refusal) != Some(Code::InvalidArgument)) {
                inbox.interrupt();
            }
        }
    }

    async fn pull(&self, inbox: &Inbox) -> Result<Infallible> {
        let (mut patience, mut pause, mut is_away) = (Patience::default(), PAUSES[0], false);
        loop {
            inbox.room().await;
            // An emulator would keep the pull of a job that was killed, and give it the next messages.
            let (waits, began) = (!is_away && !self.service.is_emulator(), Instant::now());
            let outcome = match self.calls.pull(waits).await {
                Err(_) if waits && began.elapsed() + LEASE_PERIOD >= LONG_POLL => Ok(Vec::new()),
                outcome => outcome,
            };
            inbox.note_contact(&mut is_away, outcome.is_ok());
            let deliveries = match outcome {
                Ok(deliveries) => deliveries,
                Err(refusal) => {
                    sleep(patience.after(code(&refusal), self.fault(&refusal))?).await;
                    continue;
                }
            };
            patience = Patience::default();
            if deliveries.is_empty() {
                sleep(pause.saturating_sub(began.elapsed())).await;
                pause = PAUSES[1].min(2 * pause);
            } else {
                pause = PAUSES[0];
                inbox.receive(deliveries);
            }
        }
    }
}

//! How other threads reach the broker.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::Router;
use crossbeam_channel::Sender;
use parking_lot::Mutex;
use penstock_model::Micros;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tonic::Status;

use crate::broker::{Backlog, Broker, Demand, Taken};
use crate::leases::Holder;
use crate::worker::{Reply, Request, Worker};
use crate::{Gate, Result, api, push};

/// The topics in one database. Clones share them.
#[derive(Clone)]
pub struct Topics(Arc<Shared>);

struct Shared {
    requests: Sender<Request>,
    holders: AtomicU32,
    /// The task of each subscription that pushes.
    pushers: Mutex<HashMap<String, AbortHandle>>,
}

fn stopped() -> Status {
    Status::unavailable("The topics have stopped. Restart the service.")
}

impl Topics {
    /// Opens a database file, or makes it, and starts the thread that serves it.
    pub fn open(path: &Path, clock: impl Fn() -> Micros + Send + 'static) -> Result<Self> {
        let worker = Worker::new(Broker::open(path, clock())?, Box::new(clock));
        let (requests, inbox) = crossbeam_channel::unbounded();
        std::thread::Builder::new().name("topics".into()).spawn(move || worker.run(&inbox))?;
        Ok(Self(Arc::new(Shared { requests, holders: AtomicU32::new(1), pushers: Mutex::default() })))
    }

    /// Resumes the subscriptions that push. Call it once, in the Tokio runtime that is to run them.
    pub fn start(&self) -> Result<()> {
        self.ask_blocking(|broker| Ok(broker.pushing()))?.iter().for_each(|name| self.restart_pushing(name));
        Ok(())
    }

    /// Pub/Sub's gRPC services, and its REST paths under `/v1/projects/P/`. It has no fallback, so it can be merged.
    pub fn router(&self, gate: impl Gate) -> Router {
        api::router(self.clone(), Arc::new(gate))
    }

    /// The backlog of every subscription, by name. It blocks for about as long as a publish takes.
    pub fn backlogs(&self) -> Result<Vec<Backlog>> {
        self.ask_blocking(|broker| broker.backlogs(None))
    }

    /// Only those with this [`Backlog::reader`].
    pub fn backlogs_of(&self, reader: &str) -> Result<Vec<Backlog>> {
        let reader = reader.to_owned();
        self.ask_blocking(move |broker| broker.backlogs(Some(&reader)))
    }

    /// The whole name of every topic, in order. It blocks likewise.
    pub fn names(&self) -> Result<Vec<String>> {
        self.ask_blocking(|broker| Ok(broker.topic_names()))
    }

    fn ask_blocking<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Broker) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        _ = self.0.requests.send(Box::new(move |worker| _ = reply.send(question(&mut worker.broker))));
        answer.recv().map_err(|_| stopped())?
    }

    /// Has the broker's thread do something, and waits for it to reply.
    pub(crate) async fn send<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Worker, Reply<T>) + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        _ = self.0.requests.send(Box::new(move |worker| request(worker, reply)));
        answer.await.map_err(|_| stopped())?
    }

    /// Runs a function of the broker and the time.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Broker, Micros) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let answer = |worker: &mut Worker, reply: Reply<T>| {
            let now = worker.now();
            _ = reply.send(question(&mut worker.broker, now));
        };
        self.send(answer).await
    }

    /// Leases what can be had now, however long a filter or held keys make the search.
    pub(crate) async fn take(&self, subscription: &str, demand: &Demand) -> Result<Taken> {
        loop {
            let (name, demand) = (subscription.to_owned(), demand.clone());
            let taken = self.ask(move |broker, now| broker.take(&name, demand, now)).await?;
            if !(taken.unfinished && taken.deliveries.is_empty()) {
                return Ok(taken);
            }
        }
    }

    pub(crate) fn new_holder(&self) -> Holder {
        self.0.holders.fetch_add(1, Ordering::Relaxed).max(1)
    }

    /// Starts a subscription's pushing afresh, so that the pause that an old endpoint earned is over.
    pub(crate) fn restart_pushing(&self, subscription: &str) {
        let mut pushers = self.0.pushers.lock();
        pushers.retain(|_, task| !task.is_finished());
        let task = tokio::spawn(push::run(self.clone(), subscription.into()));
        if let Some(old) = pushers.insert(subscription.into(), task.abort_handle()) {
            old.abort();
        }
    }
}

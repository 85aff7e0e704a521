//! A short queue from a task that talks to the server, to workers that must not wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use penstock_plan::{Error, Result};
use tokio::sync::mpsc::{self, error::TryRecvError};

use crate::server::Task;

const QUEUED: usize = 8;

pub enum Taken<T> {
    Item(T),
    /// The thread is unparked when there is something.
    Nothing,
    Ended,
}

/// The workers' end. The task starts when they first ask, and ends when this is dropped.
pub struct Feed<T> {
    state: Mutex<State<T>>,
    sleepers: Arc<Sleepers>,
}

struct State<T> {
    /// `Ok(None)` is the end.
    items: mpsc::Receiver<Result<Option<T>>>,
    unstarted: Option<BoxFuture<'static, ()>>,
    task: Option<Task>,
    has_ended: bool,
}

/// The task's end.
pub struct Feeder<T> {
    items: mpsc::Sender<Result<Option<T>>>,
    sleepers: Arc<Sleepers>,
    has_given: AtomicBool,
}

#[derive(Default)]
struct Sleepers(Mutex<Vec<Thread>>);

impl Sleepers {
    fn wake(&self) {
        self.0.lock().iter().for_each(Thread::unpark);
    }
}

impl<T: Send + 'static> Feed<T> {
    pub fn new<F: Future<Output = Result<()>> + Send + 'static>(work: impl FnOnce(Arc<Feeder<T>>) -> F) -> Self {
        let ((sender, items), sleepers) = (mpsc::channel(QUEUED), Arc::<Sleepers>::default());
        let feeder = Arc::new(Feeder { items: sender, sleepers: sleepers.clone(), has_given: false.into() });
        let work = std::panic::AssertUnwindSafe(work(feeder.clone())).catch_unwind();
        let whole = async move {
            let outcome = work.await.unwrap_or_else(|_| Err(Error::internal("the task that reads has crashed")));
            feeder.send(outcome.map(|()| None)).await;
        };
        let state = State { items, unstarted: Some(whole.boxed()), task: None, has_ended: false };
        Self { state: Mutex::new(state), sleepers }
    }

    /// Has this thread unparked whenever there is news.
    pub fn enrol(&self) {
        self.sleepers.0.lock().push(thread::current());
    }

    pub fn take(&self) -> Result<Taken<T>> {
        let mut state = self.state.lock();
        if state.has_ended {
            return Ok(Taken::Ended);
        }
        if let Some(work) = state.unstarted.take() {
            state.task = Some(Task::start(work)?);
        }
        match state.items.try_recv() {
            Ok(item) => Ok(item?.map_or_else(|| self.close(&mut state), Taken::Item)),
            // After a failure, which another worker has taken, the job is ending.
            Err(TryRecvError::Empty | TryRecvError::Disconnected) => Ok(Taken::Nothing),
        }
    }

    /// Gives nothing more.
    pub fn end(&self) {
        self.close(&mut self.state.lock());
    }

    fn close(&self, state: &mut State<T>) -> Taken<T> {
        state.has_ended = true;
        self.sleepers.wake();
        Taken::Ended
    }

    pub fn has_ended(&self) -> bool {
        self.state.lock().has_ended
    }
}

impl<T> Feeder<T> {
    /// Waits for room. If it is cancelled meanwhile, nothing has been given.
    pub async fn give(&self, item: T) {
        self.send(Ok(Some(item))).await;
        self.has_given.store(true, Ordering::Relaxed);
    }

    pub fn has_given(&self) -> bool {
        self.has_given.load(Ordering::Relaxed)
    }

    async fn send(&self, message: Result<Option<T>>) {
        // With the feed gone, the task is about to be ended.
        let _ = self.items.send(message).await;
        self.sleepers.wake();
    }
}

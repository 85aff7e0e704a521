//! The messages that have been received and not yet acknowledged, which a host's workers share.

use std::collections::VecDeque;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_model::Micros;
use penstock_model::time::{self, BEGINNING, FOREVER};
use penstock_plan::{Backlog, Error, Progress, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::Attributes;
use super::calls::{Delivery, Message};
use super::leases::Leases;
use super::seen::{Generation, Id, Seen, id_of};
use super::tide::Tide;
use crate::Timing;
use crate::intake::BATCH_BYTES;

const BATCH_MESSAGES: usize = 1024;
/// Past this much that waits to be read, no more is taken from the server. What waits for a checkpoint does not count.
const MOST_QUEUED_BYTES: usize = 64 << 20;
/// What a message takes beside its data and attributes.
const MESSAGE_BYTES: usize = 512;
pub const TICK: Duration = Duration::from_millis(250);
/// A longer time between two ticks was spent on something other than listening.
const LONGEST_TICK: Duration = Duration::from_secs(1);

/// What a checkpoint holds.
#[derive(Default, Serialize, Deserialize)]
pub struct Position {
    /// The last part of the name of the subscription that the job has made, for as long as it needs it.
    pub own_subscription: Option<String>,
    /// No more will be read.
    is_drained: bool,
    /// How many messages have been emitted.
    count: u64,
    newest: Option<Micros>,
    seen: Vec<Generation>,
}

struct Received {
    message: Message,
    id: Id,
    bytes: usize,
}

/// New messages, for a worker to emit.
pub struct Claim {
    pub messages: Vec<Message>,
    /// How many came before them.
    pub first: u64,
    /// Of these and of the duplicates among them.
    pub oldest_publish_time: Micros,
}

/// A drain that first reads what the subscription has, because that will be deleted.
struct Emptying {
    began: Micros,
    /// When a message from before then last came.
    last_old: Instant,
}

struct State {
    queue: VecDeque<Received>,
    queued_bytes: usize,
    leases: Leases,
    /// How many of those, from the oldest, a position covers; and how many more have been claimed since.
    positioned: usize,
    claimed: usize,
    count: u64,
    seen: Seen,
    tide: Tide,
    last_step: u64,
    last_tick: Instant,
    /// How many of the feed's tasks failed in their last call. Meanwhile the watermark and the ids' ages stand still.
    away: usize,
    /// When the messages that were lost on their way will all be offered again.
    lost_until: Instant,
    emptying: Option<Emptying>,
    is_draining: bool,
    failure: Option<Error>,
    readers: Vec<Thread>,
}

impl State {
    fn wants_more(&self) -> bool {
        self.queued_bytes <= MOST_QUEUED_BYTES && !self.is_draining
    }
}

pub struct Inbox {
    state: Mutex<State>,
    id_attribute: Option<String>,
    longest_lease: Duration,
    has_room: Notify,
}

impl Inbox {
    /// `position` is the checkpoint's. `longest_lease` is how long a message that is lost may take to come again.
    pub fn new(position: Position, timing: &Timing, attributes: &Attributes, longest_lease: Micros) -> Result<Self> {
        let Position { count, newest, seen, .. } = position;
        let tide = Tide::new(timing, attributes.timestamp.is_some(), newest.unwrap_or(BEGINNING), longest_lease);
        let state = State {
            queue: VecDeque::new(),
            queued_bytes: 0,
            leases: Leases::default(),
            positioned: 0,
            claimed: 0,
            count,
            seen: Seen::restore(seen, attributes.id.is_some())?,
            tide,
            last_step: 0,
            last_tick: Instant::now(),
            away: 0,
            lost_until: Instant::now(),
            emptying: None,
            is_draining: false,
            failure: None,
            readers: Vec::new(),
        };
        let (id_attribute, longest_lease) = (attributes.id.clone(), Duration::from_micros(longest_lease as u64));
        Ok(Self { state: Mutex::new(state), id_attribute, longest_lease, has_room: Notify::new() })
    }

    /// Has the calling thread woken when there is something to read.
    pub fn enrol(&self) {
        self.state.lock().readers.push(thread::current());
    }

    /// A server that was made anew may give out the same message ids, so their publish times are part of them.
    fn id(&self, message: &Message) -> Id {
        let own = self.id_attribute.as_ref().and_then(|name| message.attributes.get(name)).filter(|id| !id.is_empty());
        match own {
            Some(id) => id_of([id.as_bytes(), b""]),
            None => id_of([message.id.as_bytes(), &message.publish_time().unwrap_or(0).to_le_bytes()]),
        }
    }

    /// Waits until more messages are wanted.
    pub async fn room(&self) {
        loop {
            let notified = self.has_room.notified();
            if self.state.lock().wants_more() {
                return;
            }
            notified.await;
        }
    }

    /// Those that come after a drain has begun are only held, to be given back.
    pub fn receive(&self, deliveries: Vec<Delivery>) {
        let prepare = |Delivery { ack_id, message }| {
            let attributes = message.attributes.iter().map(|(name, value)| name.len() + value.len());
            let bytes = MESSAGE_BYTES + message.data.len() + attributes.sum::<usize>();
            (ack_id, Received { id: self.id(&message), message, bytes })
        };
        let (ack_ids, received): (Vec<_>, Vec<_>) = deliveries.into_iter().map(prepare).unzip();
        let state = &mut *self.state.lock();
        state.leases.add(ack_ids, Instant::now());
        if let Some(Emptying { began, last_old }) = &mut state.emptying
            && received.iter().filter_map(|received| received.message.publish_time()).any(|time| time <= *began)
        {
            *last_old = Instant::now();
        }
        if !state.is_draining {
            state.queued_bytes += received.iter().map(|received| received.bytes).sum::<usize>();
            state.queue.extend(received);
            state.readers.iter().for_each(Thread::unpark);
        }
    }

    /// Notes whether a task's call was answered. `is_away` is where that task keeps how the one before went.
    pub fn note_contact(&self, is_away: &mut bool, was_answered: bool) {
        if *is_away == was_answered {
            *is_away = !was_answered;
            self.interrupt();
            let state = &mut *self.state.lock();
            state.away = if was_answered { state.away - 1 } else { state.away + 1 };
        }
    }

    /// Notes that messages or acknowledgements may have been lost on their way.
    pub fn interrupt(&self) {
        let state = &mut *self.state.lock();
        state.tide.interrupt();
        state.seen.doubt();
        state.lost_until = Instant::now() + self.longest_lease;
    }

    pub fn fail(&self, error: Error) {
        let state = &mut *self.state.lock();
        state.failure.get_or_insert(error);
        state.readers.iter().for_each(Thread::unpark);
    }

    /// The next messages, unless there are none, or a worker that is at a later `step` has taken some.
    pub fn claim(&self, step: u64) -> Result<Option<Claim>> {
        let state = &mut *self.state.lock();
        state.failure.clone().map_or(Ok(()), Err)?;
        if state.queue.is_empty() || step < state.last_step {
            return Ok(None);
        }
        let (mut claim, mut bytes) =
            (Claim { messages: Vec::new(), first: state.count, oldest_publish_time: FOREVER }, 0);
        while claim.messages.len() < BATCH_MESSAGES && bytes < BATCH_BYTES {
            let Some(received) = state.queue.pop_front() else { break };
            bytes += received.bytes;
            claim.oldest_publish_time =
                claim.oldest_publish_time.min(received.message.publish_time().unwrap_or(FOREVER));
            claim.messages.extend(state.seen.admit(received.id).then_some(received.message));
            state.claimed += 1;
        }
        (state.last_step, state.count) = (step, state.count + claim.messages.len() as u64);
        state.queued_bytes -= bytes;
        self.has_room.notify_waiters();
        Ok(Some(claim))
    }

    /// Takes in the event times of a claim.
    pub fn observe(&self, claim: &Claim, times: &[Micros]) {
        self.state.lock().tide.observe(times, claim.oldest_publish_time, time::now());
    }

    /// Counts the time since the last tick as listening.
    pub fn tick(&self) {
        let state = &mut *self.state.lock();
        let elapsed = state.last_tick.elapsed();
        if elapsed < TICK {
            return;
        }
        state.last_tick += elapsed;
        if state.away == 0 {
            let listened = elapsed.min(LONGEST_TICK).as_micros() as Micros;
            state.tide.listen(listened, time::now());
            state.seen.grow_older(listened, state.tide.is_caught_up());
        }
    }

    pub fn progress(&self) -> Progress {
        let state = self.state.lock();
        if state.is_draining && state.queue.is_empty() { Progress::END } else { state.tide.progress() }
    }

    /// Takes no more messages.
    pub fn drain(&self) {
        let state = &mut *self.state.lock();
        if !std::mem::replace(&mut state.is_draining, true) {
            state.readers.iter().for_each(Thread::unpark);
        }
    }

    /// Has the feed drain it, once all that was published until now has come.
    pub fn begin_emptying(&self) {
        self.state.lock().emptying.get_or_insert_with(|| Emptying { began: time::now(), last_old: Instant::now() });
    }

    /// Whether, `at` some time, it was being emptied and had not had or been owed an old message for so long.
    pub fn was_quiet(&self, at: Instant, long: Duration) -> bool {
        let state = self.state.lock();
        state.emptying.as_ref().is_some_and(|emptying| at >= emptying.last_old.max(state.lost_until) + long)
    }

    /// All that has been claimed, which [`Inbox::release_positioned`] will release.
    pub fn position(&self, own_subscription: Option<String>) -> Result<Position> {
        let is_drained = self.progress().has_ended();
        let state = &mut *self.state.lock();
        state.positioned += std::mem::take(&mut state.claimed);
        Ok(Position {
            own_subscription: own_subscription.filter(|_| !is_drained),
            is_drained,
            count: state.count,
            newest: Some(state.tide.newest()).filter(|newest| *newest != BEGINNING),
            seen: state.seen.close(state.away == 0)?,
        })
    }

    pub fn has_claims(&self) -> bool {
        self.state.lock().claimed > 0
    }

    /// The ack ids whose leases are due to be extended.
    pub fn renew_leases(&self) -> Vec<String> {
        self.state.lock().leases.renew(Instant::now())
    }

    /// The ack ids of the messages that the last position covers.
    pub fn release_positioned(&self) -> Vec<String> {
        let state = &mut *self.state.lock();
        state.leases.release(std::mem::take(&mut state.positioned))
    }

    /// The ack ids of all that it still holds, once nothing more will be read.
    pub fn release_all(&self) -> Vec<String> {
        self.state.lock().leases.release(usize::MAX)
    }

    pub fn backlog(&self) -> Backlog {
        let queue = &self.state.lock().queue;
        Backlog { rows: queue.len() as u64, oldest: queue.front().and_then(|first| first.message.publish_time()) }
    }
}

//! `ReadFromNexmark`: the people, auctions and bids of the Nexmark benchmark.
//!
//! An event depends only on its number, so hosts take stripes of the numbers in turn, and a position is a number.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray, UInt64Array};
use arrow::datatypes::{DataType, Fields};
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::{Auction, Bid, Event, EventType, Person};
use parking_lot::Mutex;
use penstock_model::Micros;
use penstock_plan::{
    Attempt, Demand, Flow, Hidden, Output, Port, Progress, Reader, Reading, Result, Role, Shape, Source, Worker,
    hidden, stored, types,
};
use serde::{Deserialize, Serialize};

/// 2015-07-15, in milliseconds: when the benchmark's auctions have always begun.
const START: u64 = 1_436_918_400_000;
const STRIPE: u64 = 8192;
/// How often an endless source gives the events that have come due.
const TICK: Duration = Duration::from_millis(5);

enum Column<T> {
    Integer(fn(&T) -> usize),
    Text(fn(&T) -> &str),
    Millis(fn(&T) -> u64),
}

use Column::{Integer, Millis, Text};

type Columns<T> = &'static [(&'static str, Column<T>)];

const DATE_TIME: &str = "date_time";
const PERSON: Columns<Person> = &[
    ("id", Integer(|person| person.id)),
    ("name", Text(|person| &person.name)),
    ("email_address", Text(|person| &person.email_address)),
    ("credit_card", Text(|person| &person.credit_card)),
    ("city", Text(|person| &person.city)),
    ("state", Text(|person| &person.state)),
    (DATE_TIME, Millis(|person| person.date_time)),
    ("extra", Text(|person| &person.extra)),
];
const AUCTION: Columns<Auction> = &[
    ("id", Integer(|auction| auction.id)),
    ("item_name", Text(|auction| &auction.item_name)),
    ("description", Text(|auction| &auction.description)),
    ("initial_bid", Integer(|auction| auction.initial_bid)),
    ("reserve", Integer(|auction| auction.reserve)),
    (DATE_TIME, Millis(|auction| auction.date_time)),
    ("expires", Millis(|auction| auction.expires)),
    ("seller", Integer(|auction| auction.seller)),
    ("category", Integer(|auction| auction.category)),
    ("extra", Text(|auction| &auction.extra)),
];
const BID: Columns<Bid> = &[
    ("auction", Integer(|bid| bid.auction)),
    ("bidder", Integer(|bid| bid.bidder)),
    ("price", Integer(|bid| bid.price)),
    ("channel", Text(|bid| &bid.channel)),
    ("url", Text(|bid| &bid.url)),
    (DATE_TIME, Millis(|bid| bid.date_time)),
    ("extra", Text(|bid| &bid.extra)),
];

fn fields<T>(columns: Columns<T>) -> Fields {
    let data_type = |column: &Column<T>| match column {
        Integer(_) => DataType::Int64,
        Text(_) => types::TEXT,
        Millis(_) => types::timestamp(),
    };
    columns.iter().map(|(name, column)| types::field(*name, data_type(column))).collect()
}

/// The columns that are read of the events with these numbers.
fn batch<T>(columns: Columns<T>, events: &[T], numbers: Vec<u64>, demand: &Demand) -> Result<RecordBatch> {
    let array = |column: &Column<T>| -> ArrayRef {
        match column {
            Integer(get) => Arc::new(Int64Array::from_iter_values(events.iter().map(|event| get(event) as i64))),
            Text(get) => Arc::new(StringViewArray::from_iter_values(events.iter().map(get))),
            Millis(get) => hidden::instants(events.iter().map(|event| get(event) as Micros * 1000).collect()),
        }
    };
    let time = columns.iter().filter(|(name, _)| *name == DATE_TIME).map(|(_, column)| (Hidden::Time.name(), column));
    let read = columns.iter().map(|(name, column)| (*name, column)).chain(time).filter(|(name, _)| demand.has(name));
    let (rows, order) = (numbers.len(), (Hidden::Order.name(), Arc::new(UInt64Array::from(numbers)) as ArrayRef));
    hidden::batch(rows, read.map(|(name, column)| (name, array(column))).chain(demand.has(order.0).then_some(order)))
}

/// One host's stripes, up to the event that it has come to. It is stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Share {
    host: u64,
    hosts: u64,
    next: u64,
}

impl Share {
    fn has(&self, event: u64) -> bool {
        event / STRIPE % self.hosts == self.host
    }
}

/// This host's share, and then those of earlier runs that went further than it has.
struct Shares(Vec<Share>);

impl Shares {
    /// The next events that are ours and not yet given, up to `limit` and the end of their stripe.
    fn claim(&mut self, limit: u64) -> Range<u64> {
        loop {
            let Share { next, .. } = self.0[0];
            self.0.retain(|share| share.next >= next);
            let stripe_end = (next / STRIPE + 1) * STRIPE;
            let given =
                self.0[1..].iter().filter(|share| share.has(next)).map(|share| share.next).max().unwrap_or(next);
            match if self.0[0].has(next) { given.min(stripe_end) } else { stripe_end } {
                skipped if skipped > next => self.0[0].next = skipped,
                _ => {
                    self.0[0].next = stripe_end.min(limit).max(next);
                    return next..self.0[0].next;
                }
            }
        }
    }
}

/// Gives Nexmark's events on the outputs `person`, `auction` and `bid`, the same in every run.
#[derive(Clone)]
pub struct Nexmark {
    events: Option<u64>,
    rate: usize,
    flow: Flow,
    demands: Vec<Demand>,
    shares: Arc<Mutex<Shares>>,
}

impl Nexmark {
    /// There are `rate` events in each second of event time. So many `events` come as fast as they are taken; without
    /// that they never end, and come at `rate` by the clock.
    pub fn new(events: Option<u64>, rate: usize, streaming: bool) -> Self {
        let flow = match events {
            None => Flow::Unbounded,
            Some(_) if streaming => Flow::Stream,
            Some(_) => Flow::Batch,
        };
        let shares = Arc::new(Mutex::new(Shares(vec![Share { host: 0, hosts: 1, next: 0 }])));
        Self { events, rate: rate.max(1), flow, demands: Vec::new(), shares }
    }

    fn next(&self) -> u64 {
        self.shares.lock().0[0].next
    }
}

impl Source for Nexmark {
    fn describe(&self) -> String {
        let events = self.events.map_or("endless".into(), |events| events.to_string());
        format!("{events} Nexmark events, {} a second", self.rate)
    }

    fn ports(&self) -> Vec<Port> {
        let port = |(tag, fields): (&str, Fields)| Port {
            tag: tag.into(),
            role: Role::Main,
            shape: Shape { time_column: Some(DATE_TIME.into()), ..Shape::of_source(fields, self.flow, true) },
        };
        [("person", fields(PERSON)), ("auction", fields(AUCTION)), ("bid", fields(BID))].map(port).into()
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        self.demands = outputs.to_vec();
        Ok(())
    }

    fn start(&mut self, attempt: &Attempt, positions: &[String]) -> Result<()> {
        let host = attempt.host;
        let earlier = positions.iter().map(|position| stored::read(position)).collect::<Result<Vec<Vec<Share>>>>()?;
        let next = earlier.iter().filter_map(|shares| shares.first()).map(|share| share.next).min().unwrap_or(0);
        let own = Share { host: host.index as u64, hosts: host.count as u64, next };
        self.shares.lock().0 =
            std::iter::once(own).chain(earlier.concat().into_iter().filter(|share| share.next > next)).collect();
        Ok(())
    }

    fn position(&self) -> Result<String> {
        stored::write(&self.shares.lock().0)
    }

    fn extent(&self) -> Option<(u64, u64)> {
        self.events.map(|events| (self.next().min(events), events))
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Reader>> {
        let config =
            NexmarkConfig { base_time: START, first_rate: self.rate, next_rate: self.rate, ..NexmarkConfig::default() };
        let (generator, opened) = (EventGenerator::new(config), (Instant::now(), self.next()));
        Ok(Box::new(NexmarkReader { source: self.clone(), generator: Some(generator), opened }))
    }
}

struct NexmarkReader {
    source: Nexmark,
    /// Until it is drained.
    generator: Option<EventGenerator>,
    /// When it was opened, and the event that was next then.
    opened: (Instant, u64),
}

/// Where in each fifty events the benchmark has each kind.
fn kind_of(event: u64) -> EventType {
    match event % 50 {
        0 => EventType::Person,
        1..=3 => EventType::Auction,
        _ => EventType::Bid,
    }
}

impl NexmarkReader {
    fn seek(&mut self, event: u64) -> Option<&mut EventGenerator> {
        self.generator = self.generator.take().map(|generator| generator.with_offset(event));
        self.generator.as_mut()
    }
}

impl Reader for NexmarkReader {
    fn read(&mut self, _step: u64, output: &mut dyn Output) -> Result<Reading> {
        let due = || {
            self.opened.1
                + (self.opened.0.elapsed().as_millis() / TICK.as_millis() * TICK.as_millis() * self.source.rate as u128
                    / 1000) as u64
        };
        let limit = if self.generator.is_some() { self.source.events.unwrap_or_else(due) } else { 0 };
        let claimed = self.source.shares.lock().claim(limit);
        if claimed.is_empty() {
            return Ok(Reading::Waiting { retry: self.source.events.is_none().then(|| Instant::now() + TICK) });
        }
        let (mut people, mut auctions, mut bids) = (Vec::new(), Vec::new(), Vec::new());
        let mut numbers: [Vec<u64>; 3] = Default::default();
        // Making an event is nearly all the work, so one of which nothing is read is only counted.
        let is_read = [0, 1, 2].map(|port| self.source.demands[port].iter().next().is_some());
        for number in claimed {
            let port = kind_of(number) as usize;
            numbers[port].push(number);
            match is_read[port].then(|| self.seek(number)?.next()).flatten() {
                Some(Event::Person(person)) => people.push(person),
                Some(Event::Auction(auction)) => auctions.push(auction),
                Some(Event::Bid(bid)) => bids.push(bid),
                None => {}
            }
        }
        let ([of_people, of_auctions, of_bids], demands) = (numbers, &self.source.demands);
        output.emit(0, batch(PERSON, &people, of_people, &demands[0])?)?;
        output.emit(1, batch(AUCTION, &auctions, of_auctions, &demands[1])?)?;
        output.emit(2, batch(BID, &bids, of_bids, &demands[2])?).map(|()| Reading::Worked)
    }

    fn progress(&mut self) -> Progress {
        let (next, events, flow) = (self.source.next(), self.source.events, self.source.flow);
        match self.seek(next).filter(|_| events.is_none_or(|events| next < events)) {
            None => Progress::END,
            Some(_) if flow == Flow::Batch => Progress::START,
            Some(generator) => Progress::at(generator.timestamp() as Micros * 1000),
        }
    }

    fn drain(&mut self) {
        self.generator = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_event_is_given_once_however_the_hosts_change() {
        let (mut random, events) = (fastrand::Rng::with_seed(1), 40 * STRIPE + 17);
        let (mut positions, mut given) = (Vec::new(), vec![0; events as usize]);
        for run in (0..12).rev() {
            let count = random.usize(1..5);
            let resume = |index| {
                let mut source = Nexmark::new(Some(events), 1000, true);
                source
                    .start(
                        &Attempt { host: penstock_plan::Host { index, count, workers: 1 }, ..Attempt::default() },
                        &positions,
                    )
                    .unwrap();
                for _ in 0..if run == 0 { 100 } else { random.usize(..4) } {
                    let limit = if run == 0 { events } else { events.min(source.next() + random.u64(..3 * STRIPE)) };
                    source.shares.lock().claim(limit).for_each(|event| given[event as usize] += 1);
                }
                source.position().unwrap()
            };
            positions = (0..count).map(resume).collect();
        }
        assert!(given.iter().all(|&times| times == 1));
    }

    #[test]
    fn the_kinds_are_where_the_generator_has_them() {
        assert!(
            EventGenerator::new(NexmarkConfig::default())
                .take(120)
                .zip(0..)
                .all(|(event, number)| event.event_type() == kind_of(number))
        );
    }
}

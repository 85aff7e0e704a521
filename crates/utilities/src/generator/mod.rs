//! `GenerateMessages`: text with holes, filled at random at a steady rate.

mod holes;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, StringViewBuilder, UInt64Array};
use penstock_model::{Micros, time};
use penstock_plan::{
    Attempt, Demand, Flow, Hidden, Output, Port, Progress, Reader, Reading, Result, Shape, Source, Worker, hidden,
    stored, types,
};
use serde::{Deserialize, Serialize};

use holes::{Filling, Form};

const PAYLOAD: &str = "payload";
/// How often the messages that have come due are given, and how many at most.
const TICK: Duration = Duration::from_millis(5);
const MOST_AT_ONCE: u64 = 1024;

/// It is stored.
#[derive(Serialize, Deserialize)]
struct Position {
    made: u64,
}

/// Gives messages in the field `payload`, stamped with the time that they are made. The first host makes them all.
#[derive(Clone)]
pub struct Generator {
    form: Arc<Form>,
    rate: u64,
    limit: Option<u64>,
    flow: Flow,
    demand: Demand,
    is_first_host: bool,
    made: Arc<AtomicU64>,
    /// When this run began to make them, and how many there were then.
    began: Arc<OnceLock<(Instant, u64)>>,
}

impl Generator {
    /// Makes `rate` messages a second from `template`. With a `limit` it is bounded.
    pub fn new(template: &str, rate: u64, limit: Option<u64>) -> Result<Self> {
        let flow = if limit.is_some() { Flow::Stream } else { Flow::Unbounded };
        let (form, (demand, made, began)) = (Arc::new(Form::parse(template)?), Default::default());
        Ok(Self { form, rate, limit, flow, demand, is_first_host: true, made, began })
    }

    /// The numbers of some messages that are due, which the caller has to make.
    fn claim(&self) -> Range<u64> {
        let (began, before) = *self.began.get_or_init(|| (Instant::now(), self.made.load(Ordering::Relaxed)));
        let since = began.elapsed().as_micros() * u128::from(self.rate) / time::SECOND as u128;
        let due =
            before.saturating_add(u64::try_from(since + 1).unwrap_or(u64::MAX)).min(self.limit.unwrap_or(u64::MAX));
        let after = |made: u64| due.clamp(made, made + MOST_AT_ONCE);
        let made = self.made.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |made| Some(after(made)));
        made.map_or(0..0, |made| made..after(made))
    }
}

impl Source for Generator {
    fn describe(&self) -> String {
        format!("{} messages, {} a second", self.limit.map_or("endless".into(), |limit| limit.to_string()), self.rate)
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(Shape::of_source(vec![types::field(PAYLOAD, types::TEXT)].into(), self.flow, true))]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        self.demand = outputs[0].clone();
        Ok(())
    }

    fn start(&mut self, attempt: &Attempt, positions: &[String]) -> Result<()> {
        self.is_first_host = attempt.host.index == 0;
        for position in positions {
            let Position { made } = stored::read_versioned(position)?;
            self.made.fetch_max(made, Ordering::Relaxed);
        }
        Ok(())
    }

    fn position(&self) -> Result<String> {
        stored::write_versioned(&Position { made: self.made.load(Ordering::Relaxed) })
    }

    fn extent(&self) -> Option<(u64, u64)> {
        self.limit.map(|limit| (self.made.load(Ordering::Relaxed).min(limit), limit))
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Maker {
            source: self.clone(),
            filling: Filling::default(),
            now: time::now(),
            has_ended: !self.is_first_host,
        }))
    }
}

struct Maker {
    source: Generator,
    filling: Filling,
    /// It never goes back, even if the clock does.
    now: Micros,
    has_ended: bool,
}

impl Reader for Maker {
    fn read(&mut self, _step: u64, output: &mut dyn Output) -> Result<Reading> {
        let numbers = if self.has_ended { 0..0 } else { self.source.claim() };
        self.has_ended |= self.source.limit.is_some_and(|limit| numbers.end >= limit);
        if numbers.is_empty() {
            return Ok(Reading::Waiting { retry: (!self.has_ended).then(|| Instant::now() + TICK) });
        }
        let (rows, mut text) = ((numbers.end - numbers.start) as usize, String::new());
        let mut payloads = StringViewBuilder::with_capacity(rows);
        self.now = self.now.max(time::now());
        for number in numbers.clone() {
            text.clear();
            self.source.form.fill(self.filling.at(number, self.now), &mut text);
            payloads.append_value(&text);
        }
        let columns: [(&str, ArrayRef); 3] = [
            (PAYLOAD, Arc::new(payloads.finish())),
            (Hidden::Time.name(), hidden::instants(vec![self.now; rows])),
            (Hidden::Order.name(), Arc::new(UInt64Array::from_iter_values(numbers))),
        ];
        let read = columns.into_iter().filter(|(name, _)| self.source.demand.has(name));
        output.emit(0, hidden::batch(rows, read)?).map(|()| Reading::Worked)
    }

    /// In whole tenths of a second, so that a worker with nothing to make seldom causes a step.
    fn progress(&mut self) -> Progress {
        self.now = self.now.max(time::now());
        if self.has_ended { Progress::END } else { Progress::at(self.now - self.now % (time::SECOND / 10)) }
    }

    fn drain(&mut self) {
        self.has_ended = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_goes_on_from_a_position_of_format_1_up_to_its_limit() {
        let mut generator = Generator::new("x", 1, Some(8)).unwrap();
        generator.start(&Attempt::default(), &[include_str!("../../fixtures/generator-1.json").into()]).unwrap();
        assert_eq!([generator.claim(), generator.claim()], [7..8, 8..8]);
    }
}

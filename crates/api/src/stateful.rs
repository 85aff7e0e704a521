//! State and timers for each key and window.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use arrow::array::RecordBatch;
use hashbrown::HashMap;
use penstock_model::time::{BEGINNING, FOREVER};
use penstock_model::{Micros, Window, WindowFn};
use penstock_operators::grouping::carried_windows;
use penstock_operators::keys::{KeyCodec, Keys, keep_own, scatter, signature};
use penstock_operators::select::keep_rows;
use penstock_operators::tagged;
use penstock_operators::time::spread_over_windows;
use penstock_plan::{
    BATCH_ROWS, Demand, Error, Flow, Hidden, Operator, Output, Port, Progress, Result, Role, Shape, Transform, Use,
    Worker, hidden,
};
use serde::{Deserialize, Serialize};

use crate::outlet::Surroundings;
use crate::row::{Codec, KEY, Layout, from_bytes, to_bytes};
use crate::rowwise::hidden_part;
use crate::{Context, Fallible, Row};

const WATERMARK: &str = "watermark";

/// One of the two kinds of time that a timer can be set in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The timer goes off when the watermark reaches it.
    Event,
    /// The timer goes off when the wall clock reaches it.
    Processing,
}

/// A function with state for each key and window. The state and timers are checkpointed. Rows come in no fixed order.
pub trait StatefulFn<K, V>: Send + Sync + 'static {
    /// What is kept.
    type State: Row;

    /// Takes a row.
    fn process(&self, key: &K, value: V, state: &mut State<Self::State>, context: &mut Context<'_>) -> Fallible;

    /// Is called when a timer goes off. Timers that are still set when the window closes, or the input ends, go off then.
    fn on_timer(
        &self,
        _key: &K,
        _clock: Clock,
        _state: &mut State<Self::State>,
        _context: &mut Context<'_>,
    ) -> Fallible {
        Ok(())
    }
}

/// What is kept of one key in one window. With no value and no timer it takes no memory.
#[derive(Serialize, Deserialize)]
pub struct State<S> {
    /// The value, which starts as `None`.
    pub value: Option<S>,
    /// By [`Clock`].
    timers: [Option<Micros>; 2],
    #[serde(skip)]
    now: Micros,
}

impl<S> State<S> {
    /// Sets this state's one timer of a clock, in microseconds since 1970, in place of any before.
    pub fn set_timer(&mut self, clock: Clock, at: Micros) {
        self.timers[clock as usize] = Some(at);
    }

    /// Removes the timer of a clock.
    pub fn clear_timer(&mut self, clock: Clock) {
        self.timers[clock as usize] = None;
    }

    /// Processing time, in microseconds since 1970.
    pub fn now(&self) -> Micros {
        self.now
    }
}

pub(crate) struct Stateful<K, V, F> {
    step: usize,
    input: Shape,
    codec: Codec<(K, V)>,
    function: Arc<F>,
    outputs: Vec<(Layout, Demand)>,
}

impl<K: Row, V: Row, F> Stateful<K, V, F> {
    pub fn new(step: usize, input: &Shape, function: Arc<F>, outputs: Vec<(Layout, Demand)>) -> Result<Self> {
        let windows = input.windowing.windows;
        let refusal = match windows {
            _ if input.retracts => Some(("its input has retractions", "put `to_changelog` before it")),
            _ if input.mixed_windowing => {
                Some(("its inputs are windowed in different ways", "put `window_into` before it"))
            }
            _ if input.in_panes && input.in_windows => None,
            WindowFn::Sessions { .. } | WindowFn::Count { .. } | WindowFn::Custom { merges: true } => {
                Some(("state can't be kept in windows that merge or count", "use other windows"))
            }
            WindowFn::Global => None,
            _ => (!input.timed).then_some(("its rows have no event time", "put `with_timestamps` before it")),
        };
        match refusal {
            Some((message, help)) => Err(Error::pipeline(message).with_help(help)),
            None => Ok(Self { step, input: input.clone(), codec: Codec::new()?, function, outputs }),
        }
    }

    fn output(&self) -> Shape {
        Shape { in_windows: true, in_panes: false, ordered: false, ..self.input.clone() }
    }

    fn router(&self, worker: Worker) -> Result<Router> {
        Ok(Router { codec: KeyCodec::new(std::slice::from_ref(self.input.field(KEY)?))?, worker })
    }
}

impl<K: Row + Clone + Eq + Hash, V: Row, F: StatefulFn<K, V>> Transform for Stateful<K, V, F> {
    fn describe(&self) -> String {
        format!("a Rust function with state for each key, in {}", self.input.windowing.windows)
    }

    fn ports(&self) -> Vec<Port> {
        let flow = if self.input.windowing.windows == WindowFn::Global { Flow::Batch } else { self.input.flow };
        let late = Port { tag: "late".into(), role: Role::Late, shape: Shape { flow, ..self.input.clone() } };
        crate::par_do::ports(&self.output(), &self.outputs).into_iter().chain([late]).collect()
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        let shape = self.output();
        self.outputs.iter_mut().zip(outputs).for_each(|((_, carried), wanted)| *carried = hidden_part(wanted, &shape));
        let mut demand = Demand::visible(&self.input);
        [Hidden::Time, Hidden::WindowStart, Hidden::WindowEnd]
            .iter()
            .for_each(|column| demand.add(column.name(), Use::Carried));
        Ok(vec![demand])
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Running {
            input: self.input.clone(),
            codec: self.codec.clone(),
            router: self.router(worker)?,
            surroundings: Surroundings::new(self.step, &self.outputs)?,
            late_port: self.outputs.len(),
            function: self.function.clone(),
            table: Table { states: HashMap::new(), alarms: Default::default(), next_id: 0 },
            watermark: BEGINNING,
        }))
    }

    fn state_signature(&self) -> Option<String> {
        Some(format!("{}; {}", signature(&self.input.fields[..1]), self.input.windowing.windows))
    }

    fn exchanges(&self) -> bool {
        true
    }

    fn open_sender(&self, worker: Worker, _: usize) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.router(worker)?))
    }
}

struct Router {
    codec: KeyCodec,
    worker: Worker,
}

impl Router {
    fn keys(&self, batch: &RecordBatch) -> Result<Keys> {
        self.codec.encode(std::slice::from_ref(hidden::column(batch, KEY)?), batch.num_rows())
    }
}

impl Operator for Router {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        scatter(batch, |batch| self.keys(batch), self.worker.count, output)
    }
}

/// The third kind of alarm, after the two clocks: the window's end.
const CLOSING: usize = 2;

struct Table<K, S> {
    /// Each state has an id, which tells alarms of one time apart.
    states: HashMap<(K, Window), (u64, State<S>)>,
    alarms: [BTreeMap<(Micros, u64), (K, Window)>; 3],
    next_id: u64,
}

impl<K: Clone + Eq + Hash, S> Table<K, S> {
    /// Lets `change` work on a state, and then brings the alarms into line with it.
    fn update<T>(&mut self, place: (K, Window), change: impl FnOnce(&K, &mut State<S>) -> T) -> T {
        let alarms_of = |state: &State<S>| {
            let is_kept = state.value.is_some() || state.timers != [None, None];
            [state.timers[0], state.timers[1], is_kept.then_some(place.1.end)]
        };
        self.next_id += 1;
        let blank = || (self.next_id, State { value: None, timers: [None, None], now: 0 });
        let (id, state) = self.states.raw_entry_mut().from_key(&place).or_insert_with(|| (place.clone(), blank())).1;
        let before = alarms_of(state);
        let outcome = change(&place.0, state);
        let after = alarms_of(state);
        for ((alarms, old), new) in self.alarms.iter_mut().zip(before).zip(after).filter(|((_, old), new)| old != new) {
            old.into_iter().for_each(|at| drop(alarms.remove(&(at, *id))));
            alarms.extend(new.map(|at| ((at, *id), place.clone())));
        }
        if after[CLOSING].is_none() {
            self.states.remove(&place);
        }
        outcome
    }

    fn due(&self, kind: usize, now: Micros) -> impl Iterator<Item = (Micros, (K, Window))> {
        self.alarms[kind].range(..=(now, u64::MAX)).map(|((at, _), place)| (*at, place.clone()))
    }
}

struct Running<K, V, F: StatefulFn<K, V>> {
    input: Shape,
    codec: Codec<(K, V)>,
    router: Router,
    surroundings: Surroundings,
    late_port: usize,
    function: Arc<F>,
    table: Table<K, F::State>,
    watermark: Micros,
}

impl<K: Row + Clone + Eq + Hash, V: Row, F: StatefulFn<K, V>> Running<K, V, F> {
    /// Takes rows that carry their windows.
    fn process(&mut self, batch: &RecordBatch, output: &mut dyn Output) -> Result<()> {
        let (line, ends) = (self.input.windowing.closing_line(self.watermark), Hidden::WindowEnd.instants(batch)?);
        if ends.iter().any(|&end| end <= line) {
            output.emit(self.late_port, keep_rows(batch, |row| ends[row] <= line)?)?;
        }
        let (batch, now) = (keep_rows(batch, |row| ends[row] > line)?, penstock_model::time::now());
        let rows = self.codec.decode(&batch)?.into_iter().zip(carried_windows(&batch)?);
        self.surroundings.run(&batch, rows, output, |((key, value), window), context| {
            self.table.update((key, window), |key, state| {
                state.now = now;
                self.function.process(key, value, state, context)
            })
        })
    }

    /// What a timer emits is stamped with its time, as far as that is in its window and not behind the watermark.
    fn ring(
        &mut self,
        clock: Clock,
        due: &[(Micros, (K, Window))],
        now: Micros,
        output: &mut dyn Output,
    ) -> Result<()> {
        let stamp = |at: Micros, window: Window| {
            if clock == Clock::Event { at } else { BEGINNING }.max(self.watermark).clamp(window.start, window.end - 1)
        };
        let column = |pick: &dyn Fn(Micros, Window) -> Micros| {
            hidden::instants(due.iter().map(|(at, (_, window))| pick(*at, *window)).collect())
        };
        let time = self.input.timed.then(|| (Hidden::Time.name(), column(&stamp)));
        let bounds = [
            (Hidden::WindowStart.name(), column(&|_, window| window.start)),
            (Hidden::WindowEnd.name(), column(&|_, window| window.end)),
        ];
        self.surroundings.run(
            &hidden::batch(due.len(), bounds.into_iter().chain(time))?,
            due,
            output,
            |(_, place), context| {
                self.table.update(place.clone(), |key, state| {
                    state.now = now;
                    state.timers[clock as usize]
                        .take()
                        .map_or(Ok(()), |_| self.function.on_timer(key, clock, state, context))
                })
            },
        )
    }
}

impl<K: Row + Clone + Eq + Hash, V: Row, F: StatefulFn<K, V>> Operator for Running<K, V, F> {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        if self.input.in_windows {
            return self.process(&batch, output);
        }
        let untimed = vec![0; if self.input.timed { 0 } else { batch.num_rows() }];
        let times = if self.input.timed { Hidden::Time.instants(&batch)? } else { &untimed };
        spread_over_windows(&batch, times, self.input.windowing.windows, BEGINNING, |rows| self.process(&rows, output))
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        let watermark = progress.watermark.max(self.watermark);
        // A timer may set another that is due already. When the input has ended, the closing below rings each only once.
        let mut due: Vec<_> =
            self.table.due(Clock::Event as usize, watermark).filter(|_| watermark != FOREVER).collect();
        while !due.is_empty() {
            self.ring(Clock::Event, &due, progress.clock, output)?;
            let first = due[0].0;
            due = self.table.due(Clock::Event as usize, watermark).filter(|(at, _)| *at > first).collect();
        }
        let due: Vec<_> = self.table.due(Clock::Processing as usize, progress.clock).collect();
        self.ring(Clock::Processing, &due, progress.clock, output)?;
        let mut closing: Vec<_> = self.table.due(CLOSING, self.input.windowing.closing_line(watermark)).collect();
        for (at, place) in &mut closing {
            *at =
                self.table.states.get(place).and_then(|(_, state)| state.timers[Clock::Event as usize]).unwrap_or(*at);
        }
        for clock in [Clock::Event, Clock::Processing] {
            self.ring(clock, &closing, progress.clock, output)?;
        }
        for (_, place) in closing {
            self.table.update(place, |_, state| (state.value, state.timers) = (None, [None, None]));
        }
        self.watermark = watermark;
        Ok(progress)
    }

    fn next_timer(&self) -> Option<Micros> {
        self.table.alarms[Clock::Processing as usize].keys().next().map(|(at, _)| *at)
    }

    fn state_bytes(&self) -> usize {
        self.table.states.len() * (2 * size_of::<(K, Window, u64)>() + size_of::<State<F::State>>())
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        output.emit(0, tagged::single(WATERMARK, self.watermark)?)?;
        let (codec, states) = (Codec::<(K, Vec<u8>)>::new()?, self.table.states.iter().collect::<Vec<_>>());
        for states in states.chunks(BATCH_ROWS) {
            let rows = states
                .iter()
                .map(|((key, window), (_, state))| Ok((key.clone(), to_bytes(&(window.start, window.end, state))?)));
            output.emit(0, codec.encode(&rows.collect::<Result<Vec<_>>>()?)?)?;
        }
        Ok(())
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        if tagged::kind(batch) == WATERMARK {
            self.watermark = tagged::from_single(batch)?;
            return Ok(());
        }
        for (key, bytes) in
            Codec::<(K, Vec<u8>)>::new()?.decode(&keep_own(batch, &self.router.keys(batch)?, self.router.worker)?)?
        {
            let (start, end, saved) = from_bytes(&bytes)?;
            self.table.update((key, Window { start, end }), |_, state| *state = saved);
        }
        Ok(())
    }
}

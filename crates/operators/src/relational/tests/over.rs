use datafusion_common::ScalarValue;
use datafusion_expr::WindowFrameBound::{CurrentRow, Following, Preceding};
use datafusion_expr::{WindowFrame, WindowFrameUnits, WindowFunctionDefinition};
use datafusion_functions_aggregate::all_default_aggregate_functions;
use datafusion_functions_window::all_default_window_functions;
use penstock_model::WindowFn;

use super::*;
use crate::relational::{Over, SortKey, WindowCall};

#[derive(Clone, Copy, Debug)]
struct Call {
    function: &'static str,
    /// In rows, or else in units of `t`.
    by_rows: bool,
    before: Option<i64>,
    after: Option<i64>,
    is_filtered: bool,
}

const FUNCTIONS: [&str; 14] = [
    "row_number",
    "rank",
    "dense_rank",
    "lag",
    "lead",
    "first_value",
    "last_value",
    "count",
    "sum",
    "avg",
    "min",
    "max",
    "ntile",
    "nth_value",
];

impl Call {
    fn new(random: &mut Rng) -> Self {
        Self {
            function: random.choice(FUNCTIONS).unwrap(),
            by_rows: random.bool(),
            before: random.choice([None, None, Some(0), Some(2)]).unwrap(),
            after: random.choice([None, Some(0), Some(0), Some(0), Some(0), Some(1)]).unwrap(),
            is_filtered: random.u8(..4) == 0,
        }
    }

    fn plan(&self, number: usize, shape: &Shape, by_time: bool) -> WindowCall {
        let window = all_default_window_functions().into_iter().find(|function| function.name() == self.function);
        let aggregate =
            || all_default_aggregate_functions().into_iter().find(|function| function.name() == self.function).unwrap();
        let arguments: &[&str] = match self.function {
            "row_number" | "rank" | "dense_rank" => &[],
            "lag" | "lead" => &["v", "2", "-1"],
            "ntile" => &["3"],
            "nth_value" => &["v", "2"],
            "avg" => &["CAST(v * 100 AS DOUBLE)"],
            _ => &["v"],
        };
        let distance = |distance: Option<i64>| match distance {
            _ if self.by_rows => ScalarValue::UInt64(distance.map(|rows| rows as u64)),
            Some(micros) if by_time => ScalarValue::new_interval_mdn(0, 0, micros * 1000),
            _ => ScalarValue::Int64(distance),
        };
        let start = if self.before == Some(0) { CurrentRow } else { Preceding(distance(self.before)) };
        let end = if self.after == Some(0) { CurrentRow } else { Following(distance(self.after)) };
        WindowCall {
            name: format!("call{number}"),
            filter: (self.is_filtered && window.is_none()).then(|| expr("v <> 3", shape)),
            function: window.map_or_else(
                || WindowFunctionDefinition::AggregateUDF(aggregate()),
                WindowFunctionDefinition::WindowUDF,
            ),
            arguments: arguments.iter().map(|argument| expr(argument, shape)).collect(),
            frame: WindowFrame::new_bounds(
                if self.by_rows { WindowFrameUnits::Rows } else { WindowFrameUnits::Range },
                start,
                end,
            ),
            ignore_nulls: false,
            distinct: false,
        }
    }

    fn model(&self, partition: &[Event], row: usize) -> Option<i64> {
        let place = |row: usize| if self.by_rows { row as i64 } else { partition[row].t };
        let is_in_frame = |&other: &usize| {
            self.before.is_none_or(|before| place(other) >= place(row) - before)
                && self.after.is_none_or(|after| place(other) <= place(row) + after)
        };
        let frame: Vec<Option<i64>> =
            (0..partition.len()).filter(is_in_frame).map(|other| partition[other].v).collect();
        let values = || frame.iter().flatten().copied().filter(|&v| !self.is_filtered || v != 3);
        let earlier = &partition[..partition.partition_point(|event| event.t < partition[row].t)];
        let (count, length) = (values().count() as i64, partition.len());
        match self.function {
            "row_number" => Some(row as i64 + 1),
            "rank" => Some(earlier.len() as i64 + 1),
            "dense_rank" => Some(earlier.chunk_by(|one, other| one.t == other.t).count() as i64 + 1),
            "lag" => partition.get(row.wrapping_sub(2)).map_or(Some(-1), |event| event.v),
            "lead" => partition.get(row + 2).map_or(Some(-1), |event| event.v),
            "ntile" => {
                (0..3).flat_map(|tile| vec![tile as i64 + 1; length / 3 + usize::from(tile < length % 3)]).nth(row)
            }
            "first_value" => frame[0],
            "last_value" => frame[frame.len() - 1],
            "nth_value" => frame.get(1).copied().flatten(),
            "count" => Some(count),
            "sum" => (count > 0).then(|| values().sum()),
            "avg" => (count > 0).then(|| values().sum::<i64>() * 100 / count),
            "min" => values().min(),
            _ => values().max(),
        }
    }
}

fn check(seed: u64, flow: Flow, most: usize) {
    let random = &mut Rng::with_seed(seed);
    let mut feed = Feed::new("", flow, flow != Flow::Batch && random.u8(..4) == 0, random.i64(1..6));
    let windows = if random.u8(..5) == 0 { WindowFn::fixed(5, 0) } else { WindowFn::Global };
    feed.shape.windowing.windows = windows;
    let calls: Vec<Call> = (0..random.usize(1..3)).map(|_| Call::new(random)).collect();
    let keep_first = (calls.len() == 1 && FUNCTIONS[..3].contains(&calls[0].function) && random.bool()).then_some(2);
    let (shape, by_time) = (feed.shape.clone(), random.u8(..4) > 0);
    let plan = || -> Box<dyn Transform> {
        let time = types::field(Hidden::Time.name(), types::timestamp());
        let key = SortKey {
            expr: if by_time { Expr::column(&time) } else { expr("t", &shape) },
            descending: false,
            nulls_first: false,
        };
        let calls = calls.iter().enumerate().map(|(number, call)| call.plan(number, &shape, by_time)).collect();
        Box::new(Over::new(&shape, vec![expr("k", &shape)], vec![key], calls, keep_first).unwrap())
    };
    let mut rig = Rig::new(&plan, random.usize(1..4), random.choice([1, 5000, 1 << 30]).unwrap());
    for step in 0..8 {
        let input = feed.step(random, most, step == 7);
        rig.step(random, vec![input]);
        if random.u8(..4) == 0 {
            rig.resume(random.usize(1..4));
        }
        if step < 7 && !rig.shape.retracts {
            continue;
        }
        let (mut live, mut rows) = (feed.live.clone(), Vec::new());
        let partition = |event: &Event| (windows.slice_of(event.t).start, event.k);
        live.sort_by_key(|event| (partition(event), event.t, event.v.filter(|_| !shape.ordered)));
        for whole in live.chunk_by(|one, other| partition(one) == partition(other)) {
            for (row, event) in whole.iter().enumerate() {
                let values: Row = calls.iter().map(|call| call.model(whole, row)).collect();
                if keep_first.is_none_or(|most| values[0] <= Some(most as i64)) {
                    rows.push(
                        [event.row(), values, Vec::from_iter(rig.shape.in_windows.then_some(Some(partition(event).0)))]
                            .concat(),
                    );
                }
            }
        }
        assert_eq!(sorted(rig.rows.clone()), sorted(rows), "seed {seed}, step {step}: {}", plan().describe());
    }
}

#[test]
fn window_functions_on_a_batch_are_the_naive_ones() {
    (0..60).for_each(|seed| check(seed, Flow::Batch, 12));
}

#[test]
fn window_functions_on_a_stream_net_out_to_the_naive_ones() {
    (0..150).for_each(|seed| check(seed, Flow::Unbounded, 6));
}

#[test]
fn a_running_sum_does_not_wrap() {
    let feed = Feed::new("", Flow::Batch, false, 1);
    let call = Call { function: "sum", by_rows: true, before: None, after: Some(0), is_filtered: false };
    for distinct in [false, true] {
        let calls = vec![WindowCall { distinct, ..call.plan(0, &feed.shape, false) }];
        let (mut over, worker) =
            (Over::new(&feed.shape, Vec::new(), Vec::new(), calls, None).unwrap(), Worker { index: 0, count: 1 });
        over.prune(&[Demand::visible(&over.ports()[0].shape), Demand::default()]).unwrap();
        let events = [i64::MAX, 1].map(|v| Event { k: None, v: Some(v), t: 0, order: 0, retracts: false });
        let (mut sent, mut receiver) = (Vec::new(), over.open(worker).unwrap());
        over.open_sender(worker, 0).unwrap().push(0, feed.batch(&events), &mut sent).unwrap();
        receiver.push(0, sent.remove(0).1, &mut sent).unwrap();
        assert!(receiver.advance(Progress::END, &mut sent).unwrap_err().message().contains("overflowed"));
    }
}

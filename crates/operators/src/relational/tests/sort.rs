use penstock_model::WindowFn;

use super::*;
use crate::relational::{Sort, SortKey};

fn check(seed: u64, flow: Flow, most: usize) {
    let random = &mut Rng::with_seed(seed);
    let mut feed = Feed::new("", flow, flow != Flow::Batch && random.bool(), 30);
    let (descending, nulls_first, offset) = (random.bool(), random.bool(), random.choice([0, 0, 3]).unwrap());
    let limit = (flow != Flow::Batch || random.bool()).then(|| random.usize(..9));
    let windows = if limit.is_some() && random.u8(..3) == 0 { WindowFn::fixed(5, 0) } else { WindowFn::Global };
    feed.shape.windowing.windows = windows;
    let key = random.choice(["k", "'more than one piece of a key ' || CAST(k + 100 AS STRING)"]).unwrap();
    let shape = feed.shape.clone();
    let plan = || -> Box<dyn Transform> {
        Box::new(
            Sort::new(&shape, vec![SortKey { expr: expr(key, &shape), descending, nulls_first }], offset, limit)
                .unwrap(),
        )
    };
    let mut rig = Rig::new(&plan, random.usize(1..4), random.choice([1, 20_000, 1 << 30]).unwrap());
    for step in 0..16 {
        let input = feed.step(random, most, step == 15);
        rig.step(random, vec![input]);
        if random.u8(..8) == 0 {
            rig.resume(random.usize(1..4));
        }
    }
    let window = |event: &Event| windows.slice_of(event.t).start;
    feed.live.sort_by_key(|event| {
        let ties = if shape.ordered { (false, Some(0), 0) } else { (event.v.is_some(), event.v, event.t) };
        (window(event), event.k.is_none() != nulls_first, event.k.map(|k| if descending { -k } else { k }), ties)
    });
    let kept = feed
        .live
        .chunk_by(|one, other| window(one) == window(other))
        .flat_map(|all| all.iter().skip(offset).take(limit.unwrap_or(usize::MAX)));
    let rows: Vec<Row> = kept
        .map(|event| event.row().into_iter().chain(rig.shape.in_windows.then(|| Some(window(event)))).collect())
        .collect();
    if flow == Flow::Batch {
        assert_eq!(rig.rows, rows, "seed {seed}");
    } else {
        assert_eq!(sorted(rig.rows), sorted(rows), "seed {seed}");
    }
}

#[test]
fn a_sort_is_stable_however_it_is_spread_and_spilled() {
    (0..30).for_each(|seed| check(seed, Flow::Batch, if seed % 5 == 0 { 600 } else { 40 }));
}

#[test]
fn a_limit_on_a_stream_keeps_the_first_rows() {
    (0..60).for_each(|seed| check(seed, Flow::Unbounded, 6));
}

use penstock_model::{Sliding, WindowFn};

use super::*;
use crate::relational::{Join, JoinKind, JoinSpec, TimeBound};

const BOUND: TimeBound = TimeBound { lower: -2, upper: 3 };

#[derive(Debug)]
struct Case {
    kind: JoinKind,
    /// How the key is computed from `k`, which decides how it is looked up.
    key: Option<&'static str>,
    nulls_equal: bool,
    has_condition: bool,
    is_bounded: bool,
    windows: WindowFn,
    bytes: [Option<u64>; 2],
}

impl Case {
    fn new(random: &mut Rng) -> Self {
        use JoinKind::*;
        let kind = random
            .choice([Inner, Left, Right, Full, LeftSemi, LeftAnti, LeftAntiNullAware, LeftMark("m".into())])
            .unwrap();
        let keys =
            [None, Some("K"), Some("K"), Some("K * 1000003"), Some("'a key that is not short ' || CAST(K AS STRING)")];
        let sliding = WindowFn::Sliding(Sliding { size: 6, period: 3, offset: 0 });
        Self {
            key: random.choice(keys).unwrap(),
            nulls_equal: random.u8(..4) == 0 && kind != LeftAntiNullAware,
            kind,
            has_condition: random.u8(..3) == 0,
            is_bounded: random.u8(..3) == 0,
            windows: random.choice([WindowFn::Global, WindowFn::Global, WindowFn::fixed(5, 0), sliding]).unwrap(),
            bytes: [(); 2].map(|()| random.choice([None, Some(10), Some(1 << 30)]).unwrap()),
        }
    }

    fn plan(&self, [left, right]: &[Shape; 2]) -> Box<dyn Transform> {
        let both = left.with_fields(left.fields.iter().chain(&right.fields).cloned().collect::<Vec<_>>());
        let terms = [self.has_condition.then_some("v <= v2"), self.is_bounded.then_some("t2 - t BETWEEN -2 AND 3")];
        let terms: Vec<&str> = terms.into_iter().flatten().collect();
        let spec = JoinSpec {
            kind: self.kind.clone(),
            keys: self
                .key
                .iter()
                .map(|key| (expr(&key.replace('K', "k"), left), expr(&key.replace('K', "k2"), right)))
                .collect(),
            nulls_equal: self.nulls_equal,
            condition: (!terms.is_empty()).then(|| expr(&terms.join(" AND "), &both)),
            time_bound: self.is_bounded.then_some(BOUND),
            bytes: self.bytes,
        };
        Box::new(Join::new(left, right, spec).unwrap())
    }

    fn matches(&self, left: &Event, right: &Event) -> bool {
        let keys_agree = match (left.k, right.k) {
            _ if self.key.is_none() => true,
            (Some(left), Some(right)) => left == right,
            (left, right) => self.kind == JoinKind::LeftAntiNullAware || (self.nulls_equal && left == right),
        };
        keys_agree
            && (!self.has_condition || left.v.zip(right.v).is_some_and(|(left, right)| left <= right))
            && (!self.is_bounded || (BOUND.lower..=BOUND.upper).contains(&(right.t - left.t)))
    }

    fn model(&self, feeds: &[Feed; 2]) -> Vec<Row> {
        let mut windows: Vec<_> =
            feeds.iter().flat_map(|feed| &feed.live).flat_map(|event| self.windows.windows_of(event.t)).collect();
        windows.sort();
        windows.dedup();
        let mut rows = Vec::new();
        for window in windows {
            let [lefts, rights] = feeds
                .each_ref()
                .map(|feed| feed.live.iter().filter(|event| window.contains(event.t)).collect::<Vec<_>>());
            let start = Vec::from_iter((self.windows != WindowFn::Global).then_some(Some(window.start)));
            let mut add = |left: Row, right: Row| rows.push([left, right, start.clone()].concat());
            for left in &lefts {
                let partners: Vec<_> = rights.iter().filter(|right| self.matches(left, right)).collect();
                match (&self.kind, partners.is_empty()) {
                    (JoinKind::LeftMark(_), is_lone) => add(left.row(), vec![Some(i64::from(!is_lone))]),
                    (JoinKind::LeftSemi, false) | (JoinKind::LeftAnti | JoinKind::LeftAntiNullAware, true) => {
                        add(left.row(), Vec::new())
                    }
                    (JoinKind::LeftSemi | JoinKind::LeftAnti | JoinKind::LeftAntiNullAware, _) => {}
                    (JoinKind::Left | JoinKind::Full, true) => add(left.row(), vec![None; 3]),
                    _ => partners.iter().for_each(|right| add(left.row(), right.row())),
                }
            }
            if matches!(self.kind, JoinKind::Right | JoinKind::Full) {
                let lone = rights.iter().filter(|right| lefts.iter().all(|left| !self.matches(left, right)));
                lone.for_each(|right| add(vec![None; 3], right.row()));
            }
        }
        sorted(rows)
    }
}

fn check(seed: u64, flows: &[Flow], most: usize, steps: usize) {
    check_case(seed, &Case::new(&mut Rng::with_seed(!seed)), flows, most, steps);
}

fn check_case(seed: u64, case: &Case, flows: &[Flow], most: usize, steps: usize) {
    let random = &mut Rng::with_seed(seed);
    let keys = random.choice([1, 4, 40]).unwrap();
    let mut feeds = ["", "2"].map(|suffix| {
        let flow = *random.choice(flows).unwrap();
        let mut feed = Feed::new(suffix, flow, flow != Flow::Batch && random.bool(), keys);
        feed.shape.windowing.windows = case.windows;
        feed
    });
    let shapes = feeds.each_ref().map(|feed| feed.shape.clone());
    let plan = || case.plan(&shapes);
    let mut rig = Rig::new(&plan, random.usize(1..4), random.choice([1, 3000, 1 << 30]).unwrap());
    let method = plan().describe();
    rig.passes_retractions = !method.contains("incremental");
    let ends = shapes.each_ref().map(|shape| if shape.flow == Flow::Batch { random.usize(..steps) } else { steps - 1 });
    for step in 0..steps {
        let input = |side: usize| {
            if step > ends[side] {
                (Vec::new(), Progress::END)
            } else {
                feeds[side].step(random, most, step == ends[side])
            }
        };
        let inputs = [0, 1].map(input).into();
        rig.step(random, inputs);
        let is_prompt = method.contains("incremental")
            && (rig.shape.retracts || matches!(case.kind, JoinKind::Inner | JoinKind::LeftSemi));
        if is_prompt || step + 1 == steps {
            assert_eq!(sorted(rig.rows.clone()), case.model(&feeds), "seed {seed}, step {step}: {case:?}, {method}");
        }
        if random.u8(..3) == 0 {
            rig.resume(random.usize(1..4));
        }
    }
    assert_eq!(rig.late, 0, "seed {seed}");
}

#[test]
fn a_join_of_batches_is_the_naive_one_however_it_is_spread_and_spilled() {
    (0..100).for_each(|seed| check(seed, &[Flow::Batch], 16, 3));
}

#[test]
fn a_join_of_streams_nets_out_to_the_naive_one() {
    (0..150).for_each(|seed| check(seed, &[Flow::Unbounded, Flow::Unbounded, Flow::Batch], 5, 6));
}

#[test]
fn not_in_follows_nulls_that_come_and_go() {
    for seed in 0..40 {
        let case = Case {
            kind: JoinKind::LeftAntiNullAware,
            key: Some("K"),
            nulls_equal: false,
            has_condition: false,
            is_bounded: false,
            windows: WindowFn::Global,
            bytes: [Some(1), None],
        };
        check_case(seed, &case, &[Flow::Unbounded, Flow::Unbounded, Flow::Batch], 3, 8);
    }
}

#[test]
fn a_time_bound_frees_state_and_turns_away_rows_whose_partners_may_be_gone() {
    let random = &mut Rng::with_seed(1);
    let case =
        Case { kind: JoinKind::Full, key: Some("K"), is_bounded: true, windows: WindowFn::Global, ..Case::new(random) };
    let mut feeds = ["", "2"].map(|suffix| Feed::new(suffix, Flow::Unbounded, false, 1000));
    let shapes = feeds.each_ref().map(|feed| feed.shape.clone());
    let plan = || case.plan(&shapes);
    let (mut rig, mut sizes) = (Rig::new(&plan, 1, 1 << 30), Vec::new());
    assert!(!rig.shape.retracts);
    for _ in 0..150 {
        feeds[1].watermark = feeds[1].watermark.max(feeds[0].watermark);
        feeds[0].watermark = feeds[1].watermark;
        let inputs = feeds.iter_mut().map(|feed| feed.step(random, 60, false)).collect();
        rig.step(random, inputs);
        sizes.push(rig.workers[0].1.state_bytes());
    }
    assert!(sizes[100..].iter().max() < sizes[..50].iter().max().map(|most| 2 * most).as_ref());
    let straggler = feeds[0].batch(&feeds[0].live[..1]);
    rig.step(random, vec![(vec![straggler], Progress::END), (Vec::new(), Progress::END)]);
    assert_eq!(rig.late, 1);
    let [lone, pairs] = [true, false]
        .map(|is_lone| rig.rows.iter().filter(|row| (row[2].is_none() || row[5].is_none()) == is_lone).count());
    assert!(pairs > 0 && lone + 2 * pairs >= feeds[0].live.len() + feeds[1].live.len());
}

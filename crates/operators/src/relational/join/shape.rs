//! Chooses how a join runs, and works out what is known of its output.

use arrow::datatypes::{DataType, FieldRef};
use penstock_model::time::FOREVER;
use penstock_plan::{Error, Flow, Result, Shape, types};

use super::{JoinKind, JoinSpec, LEFT, RIGHT, TimeBound};
use crate::keys::KeyCodec;
use crate::relational::narrow::{check_windows, is_windowed};

/// An input that is thought to be no larger than this is copied to every worker.
const BROADCAST_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// One input is read whole into a table, and the other looks its rows up.
    Hash {
        build: usize,
        broadcast: bool,
        /// The other input is a stream, whose rows can't wait for its end.
        streams: bool,
    },
    /// Both are kept, and each row meets those that came before it.
    Symmetric(Expiry),
}

/// When a row of a stream can match no more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expiry {
    Never,
    Window,
    Time(TimeBound),
}

/// Whether rows meet only in equal windows.
pub fn by_window(inputs: &[Shape; 2]) -> bool {
    inputs.iter().all(is_windowed)
}

/// Whether a row of this side has a say in the time and the window of a joined row.
pub fn sets_time(inputs: &[Shape; 2], side: usize, kind: &JoinKind) -> bool {
    (side == LEFT || kind.gives_pairs()) && (is_windowed(&inputs[side]) || !is_windowed(&inputs[1 - side]))
}

/// Whether the join may wait for all of this input.
pub fn is_table(inputs: &[Shape; 2], side: usize, spec: &JoinSpec) -> bool {
    let (input, other) = (&inputs[side], &inputs[1 - side]);
    let is_timeless = !is_windowed(input) && spec.time_bound.is_none();
    !input.retracts
        && match input.flow {
            Flow::Batch => true,
            Flow::Stream if !is_windowed(input) && is_windowed(other) => true,
            Flow::Stream => is_timeless && (!input.timed || other.flow == Flow::Unbounded),
            Flow::Unbounded => false,
        }
}

/// Whether `NOT IN` is simple enough to settle from the whole of its right input: is it empty, and has it a null?
pub fn is_plain_not_in(inputs: &[Shape; 2], spec: &JoinSpec) -> bool {
    spec.kind == JoinKind::LeftAntiNullAware && spec.keys.len() == 1 && spec.condition.is_none() && !by_window(inputs)
}

fn check(inputs: &[Shape; 2], spec: &JoinSpec) -> Result<()> {
    for (left, right) in &spec.keys {
        if left.data_type() != right.data_type() {
            let [one, other] = [left, right].map(|key| format!("`{key}`, which is {}", types::name(key.data_type())));
            return Err(Error::pipeline(format!("can't match {one}, with {other}")).with_help("cast one of them"));
        }
        KeyCodec::new(&[types::field("", left.data_type().clone()).into()])?;
    }
    let exprs = spec.keys.iter().flat_map(|(left, right)| [left, right]).chain(&spec.condition);
    if let Some(expr) = exprs.filter(|_| inputs.iter().any(|input| input.retracts)).find(|expr| expr.is_volatile()) {
        let error = Error::pipeline(format!("`{expr}` changes from call to call, so it can't follow retractions"));
        return Err(error.with_help("compute it before the grouping"));
    }
    inputs.iter().filter(|input| input.mixed_windowing || by_window(inputs)).try_for_each(check_windows)?;
    let [left, right] = [LEFT, RIGHT].map(|side| inputs[side].windowing.windows);
    let cure = "give this step a `windowing`, so that both are windowed alike";
    if by_window(inputs) && left != right {
        return Err(Error::pipeline(format!("one input is in {left}, and the other in {right}")).with_help(cure));
    }
    match (0..2).find(|&side| !is_windowed(&inputs[side]) && is_windowed(&inputs[1 - side])) {
        Some(side) if !is_table(inputs, side, spec) => {
            let windows = inputs[1 - side].windowing.windows;
            Err(Error::pipeline(format!("one input is in {windows}, and the other is a stream in the global window"))
                .with_help(cure))
        }
        Some(side) if spec.kind.tracks(side) => Err(Error::pipeline(format!(
            "a {} join gives rows of the input that has no windows by themselves, and they would be in no window",
            spec.kind.name()
        ))
        .with_help(format!("keep the rows of the windowed input instead, or {cure}"))),
        _ => Ok(()),
    }
}

impl Method {
    pub fn choose(inputs: &[Shape; 2], spec: &JoinSpec) -> Result<Self> {
        check(inputs, spec)?;
        let tables = [LEFT, RIGHT].map(|side| is_table(inputs, side, spec));
        let is_null_aware = spec.kind == JoinKind::LeftAntiNullAware;
        // Rows that come out by themselves can't wait for the end of a stream.
        let can_build = |&side: &usize| tables[side] && (tables[1 - side] || !spec.kind.tracks(side));
        let is_keyless = (spec.keys.is_empty() || (is_null_aware && spec.keys.len() == 1)) && !by_window(inputs);
        // `NOT IN` has to have all of its right input in one place.
        let can_build = |side: &usize| can_build(side) && !(*side == LEFT && is_plain_not_in(inputs, spec));
        let cost = |&side: &usize| (is_keyless && spec.kind.tracks(side), spec.bytes[side].unwrap_or(1 << 32));
        if let Some(build) = [RIGHT, LEFT].into_iter().filter(can_build).min_by_key(cost) {
            let is_small = spec.bytes[build].is_some_and(|bytes| bytes <= BROADCAST_BYTES);
            // No worker could tell that a copied row has no match on any other.
            let broadcast = (is_small || is_keyless) && !spec.kind.tracks(build);
            return Ok(Self::Hash { build, broadcast, streams: !tables[1 - build] });
        }
        Ok(Self::Symmetric(match spec.time_bound {
            _ if by_window(inputs) => {
                if inputs.iter().any(|input| input.windowing.allowed_lateness == FOREVER) {
                    Expiry::Never
                } else {
                    Expiry::Window
                }
            }
            Some(bound) if inputs.iter().all(|input| input.timed) => Expiry::Time(bound),
            _ => Expiry::Never,
        }))
    }

    pub fn expires(self) -> bool {
        matches!(self, Self::Symmetric(Expiry::Window | Expiry::Time(_)))
    }

    /// Whether a row's lack of a match is shown only once it is final.
    pub fn settles(self, inputs: &[Shape; 2]) -> bool {
        let is_final = |bound: TimeBound| bound.lower != i64::MIN && bound.upper != i64::MAX;
        !inputs.iter().any(|input| input.retracts)
            && match self {
                Self::Symmetric(Expiry::Never) => false,
                Self::Symmetric(Expiry::Time(bound)) => is_final(bound),
                _ => true,
            }
    }

    pub fn output(self, inputs: &[Shape; 2], kind: &JoinKind) -> Shape {
        let nullable = |field: &FieldRef| FieldRef::new(field.as_ref().clone().with_nullable(true));
        let mut fields: Vec<FieldRef> = inputs[LEFT].fields.iter().map(nullable).collect();
        match kind {
            JoinKind::LeftMark(name) => fields.push(types::field(name, DataType::Boolean).into()),
            _ if kind.gives_pairs() => fields.extend(inputs[RIGHT].fields.iter().map(nullable)),
            _ => {}
        }
        let any = |has: fn(&Shape) -> bool| inputs.iter().any(has);
        let gives_time = |side: usize| inputs[side].timed && sets_time(inputs, side, kind);
        // The input with the most to say about when later groupings fire.
        let leader = std::cmp::max_by_key(&inputs[RIGHT], &inputs[LEFT], |input| {
            (
                is_windowed(input),
                input.flow,
                input.windowing.can_fire_twice(),
                input.windowing.allowed_lateness,
                input.timed,
            )
        });
        let in_windows = by_window(inputs) || (is_windowed(leader) && leader.in_windows);
        let takes_back = (0..2).any(|side| kind.shows(side, false)) && !self.settles(inputs);
        let timed = (0..2).any(gives_time) && (0..2).all(|side| gives_time(side) || !kind.tracks(side));
        let only_timed = (0..2).find(|&side| timed && !gives_time(1 - side));
        Shape {
            fields: fields.into(),
            flow: inputs[LEFT].flow.max(inputs[RIGHT].flow),
            windowing: leader.windowing.clone(),
            timed,
            time_column: only_timed.and_then(|side| inputs[side].time_column.clone()),
            in_windows,
            in_panes: in_windows && inputs.iter().all(|input| input.in_panes || !is_windowed(input)),
            retracts: any(|input| input.retracts) || takes_back,
            repeats: any(|input| input.repeats),
            ..Shape::default()
        }
    }
}

//! Each row's frame, and folds over frames in time that does not depend on their sizes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::{SortOptions, partition};
use datafusion_common::ScalarValue;
use datafusion_expr::window_state::WindowFrameContext;
use datafusion_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use penstock_expr::from_datafusion;
use penstock_plan::Result;

use crate::keys::with_one_zero;

/// The stretches of sorted rows that are equal in all `columns`.
pub fn runs(columns: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    if columns.is_empty() {
        return Ok(std::iter::once(0..rows).filter(|_| rows > 0).collect());
    }
    Ok(partition(&columns.iter().map(with_one_zero).collect::<Vec<_>>())?.ranges())
}

/// Whole partitions, sorted.
pub struct Sorted {
    pub rows: usize,
    pub partitions: Vec<Range<usize>>,
    pub keys: Vec<ArrayRef>,
    pub terms: Vec<ArrayRef>,
    pub options: Vec<SortOptions>,
}

/// How many rows a bound of a `ROWS` frame is from the current one; `None` if it is at the partition's edge.
pub fn distance(bound: &WindowFrameBound) -> Option<i64> {
    let rows = |value: &ScalarValue| {
        let rows = u64::try_from(value.cast_to(&arrow::datatypes::DataType::UInt64).ok()?).ok()?;
        Some(rows.min(u64::from(u32::MAX)) as i64)
    };
    match bound {
        WindowFrameBound::Preceding(value) => rows(value).map(|rows| -rows),
        WindowFrameBound::CurrentRow => Some(0),
        WindowFrameBound::Following(value) => rows(value),
    }
}

impl Sorted {
    /// Each stretch of rows that tie, with its partition.
    pub fn peers(&self) -> Result<impl Iterator<Item = (Range<usize>, &Range<usize>)>> {
        let mut partition = 0;
        Ok(runs(&[&self.keys[..], &self.terms[..]].concat(), self.rows)?.into_iter().map(move |peers| {
            partition += usize::from(peers.start >= self.partitions[partition].end);
            (peers, &self.partitions[partition])
        }))
    }

    /// Each row's frame. Neither end ever moves back.
    pub fn frames(&self, frame: &WindowFrame) -> Result<Vec<Range<usize>>> {
        let mut frames = Vec::with_capacity(self.rows);
        let (start, end) = (&frame.start_bound, &frame.end_bound);
        if frame.units == WindowFrameUnits::Rows {
            let (before, after) = (distance(start), distance(end));
            for whole in &self.partitions {
                let at = |row: usize, by: i64| (row as i64 + by).clamp(whole.start as i64, whole.end as i64) as usize;
                frames.extend(whole.clone().map(|row| {
                    let end = after.map_or(whole.end, |by| at(row, by + 1));
                    before.map_or(whole.start, |by| at(row, by)).min(end)..end
                }));
            }
        } else if [start, end].iter().all(|bound| bound.is_unbounded() || **bound == WindowFrameBound::CurrentRow) {
            for (peers, whole) in self.peers()? {
                let [first, last] = [start, end].map(|bound| if bound.is_unbounded() { whole } else { &peers });
                frames.resize(peers.end, first.start..last.end);
            }
        } else {
            let frame = Arc::new(frame.clone());
            for whole in &self.partitions {
                let terms: Vec<ArrayRef> = self.terms.iter().map(|term| term.slice(whole.start, whole.len())).collect();
                let (mut context, mut last) = (WindowFrameContext::new(frame.clone(), self.options.clone()), 0..0);
                for row in 0..whole.len() {
                    last = context.calculate_range(&terms, &last, whole.len(), row).map_err(from_datafusion)?;
                    frames.push(whole.start + last.start.min(last.end)..whole.start + last.end);
                }
            }
        }
        Ok(frames)
    }
}

/// Folds each frame's values. Nothing is ever subtracted, so floats lose no precision to rows that have left.
///
/// The frame is cut at `middle`: the rows after it are one running fold, and those before it have a fold each, from
/// there up to the cut. When the start passes the cut, the cut moves to the end.
pub fn fold<T: Copy>(
    frames: &[Range<usize>],
    value: impl Fn(usize) -> Option<T>,
    combine: impl Fn(T, T) -> T,
) -> impl Iterator<Item = Option<T>> {
    let join = move |one: Option<T>, other: Option<T>| {
        one.zip(other).map(|(one, other)| combine(one, other)).or(one).or(other)
    };
    let (mut middle, mut end, mut back, mut front) = (0, 0, None, Vec::new());
    frames.iter().map(move |frame| {
        if frame.start >= end {
            (middle, end, back) = (frame.start, frame.start, None);
        }
        while end < frame.end {
            (back, end) = (join(back, value(end)), end + 1);
        }
        if frame.start > middle {
            front.clear();
            for row in (frame.start..end).rev() {
                front.push(join(value(row), front.last().copied().flatten()));
            }
            (middle, back) = (end, None);
        }
        if frame.start < middle { join(front[middle - 1 - frame.start], back) } else { back }
    })
}

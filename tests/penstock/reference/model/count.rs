//! Count windows, which are runs of one key's rows in event-time order.

use super::grouping::late_row;
use super::{FOREVER, Fields, Grouping, Pane, Progress, Row, Stream, Time, Timing, Window};

/// Gives the panes, and the late rows.
pub fn apply(grouping: &Grouping, size: usize, period: usize, input: &Stream) -> (Stream, Vec<Row>) {
    let (mut output, mut late) = (Stream::default(), Vec::new());
    let mut keys: Vec<(Fields, Vec<(usize, &Row)>)> = Vec::new();
    let mut orders = 0..;
    for step in &input.steps {
        for (row, order) in step.rows.iter().zip(&mut orders) {
            let key = grouping.key_of(row);
            if row.time < step.before.watermark {
                late.extend(late_row(row, &grouping.windowing.windows.of(row.time)));
            } else if let Some((_, rows)) = keys.iter_mut().find(|(known, _)| *known == key) {
                rows.push((order, row));
            } else {
                keys.push((key, vec![(order, row)]));
            }
        }
        let (mut given, mut watermark) = (Vec::new(), step.after.watermark);
        for (key, rows) in &mut keys {
            rows.sort_by_key(|(order, row)| (row.time, *order));
            // Later steps wait at the start of the oldest window that has not come out.
            let mut starts = (0..rows.len()).step_by(period);
            let is_out =
                |first: &usize| rows.get(first + size - 1).is_some_and(|(_, last)| last.time < step.after.watermark);
            if let Some(first) = starts.find(|first| !is_out(first) && step.after.watermark < FOREVER) {
                watermark = watermark.min(rows[first].1.time);
            }
            for run in runs(rows, size, period) {
                let (pane, time) = pane_of(grouping, run);
                let due = if run.len() == size { pane.window.end } else { FOREVER };
                if step.before.watermark < due && due <= step.after.watermark {
                    let mut run = run.to_vec();
                    run.sort_by_key(|(order, _)| *order);
                    let results = grouping.summary.of(key, run.into_iter().map(|(_, row)| row).collect(), None);
                    given.extend(results.into_iter().map(|fields| Row {
                        fields,
                        time,
                        pane: Some(pane),
                        retraction: false,
                    }));
                }
            }
        }
        output.push(given, Progress { watermark, ..step.after });
    }
    (output, late)
}

/// The full windows, and then the oldest unfinished one if it has a row that is in none of them.
fn runs<T>(rows: &[T], size: usize, period: usize) -> Vec<&[T]> {
    let mut runs: Vec<&[T]> = rows.windows(size).step_by(period).collect();
    let covered = runs.len().checked_sub(1).map_or(0, |last| last * period + size);
    let next = runs.len() * period;
    if rows.len() > covered.max(next) {
        runs.push(&rows[next..]);
    }
    runs
}

/// The one pane of a window, and its time.
fn pane_of(grouping: &Grouping, run: &[(usize, &Row)]) -> (Pane, Time) {
    let window = Window { start: run[0].1.time, end: run[run.len() - 1].1.time + 1 };
    let pane = Pane { window, timing: Timing::OnTime, index: 0, nonspeculative_index: 0, is_last: true };
    (pane, grouping.windowing.stamp.of(window, run.iter().map(|(_, row)| row.time)))
}

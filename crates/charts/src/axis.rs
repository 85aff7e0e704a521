//! An axis: its range, its ticks and their labels.

use std::ops::Range;

use chrono::{DateTime, Utc};
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint, Ranged};
use plotters::coord::types::{RangedCoordf64, RangedDateTime};

/// Beyond this, the width of a range could overflow.
const GREATEST: f64 = 1e300;
const DAY: f64 = 86_400.0;

/// What the numbers along an axis mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// Any numbers.
    Number,
    /// Whole numbers.
    Count,
    /// Seconds since the epoch, shown in UTC.
    Time,
    /// Lengths of time, in seconds.
    Seconds,
}

#[derive(Clone)]
pub struct Axis {
    range: Range<f64>,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// An axis that takes in the finite `values`, with up to about `ticks` ticks.
    pub fn over(values: impl Iterator<Item = f64>, scale: Scale, ticks: u32) -> Self {
        let values = values.filter(|value| value.is_finite()).map(|value| value.clamp(-GREATEST, GREATEST));
        let bounds = values.map(|value| (value, value)).reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
        let range = match bounds.unwrap_or_default() {
            (low, high) if high - low > (low.abs() * 1e-12).max(1.0 / GREATEST) => low..high,
            (0.0, _) => 0.0..1.0,
            (only, _) => only - (only.abs() * 1e-6).max(1.0)..only + (only.abs() * 1e-6).max(1.0),
        };
        let most = ticks.max(3) as usize;
        let ticks = if scale == Scale::Time { time_ticks(&range, most) } else { None };
        Self { ticks: ticks.unwrap_or_else(|| number_ticks(&range, scale, most)), range }
    }

    /// An axis with a label at each whole number from zero, of which at most `most` show, cut to `longest` characters.
    pub fn of_labels(labels: Vec<&str>, longest: usize, most: usize) -> Self {
        let cut = |label: &str| {
            let is_long = label.chars().count() > longest;
            let kept = label.chars().take(longest.saturating_sub(usize::from(is_long)));
            kept.map(|character| if character.is_control() { ' ' } else { character })
                .chain(is_long.then_some('…'))
                .collect()
        };
        let ticks = labels.iter().enumerate().step_by(labels.len().div_ceil(most.max(1)).max(1));
        let ticks = ticks.map(|(place, label)| (place as f64, cut(label))).collect();
        Self { range: -0.5..labels.len().max(1) as f64 - 0.5, ticks }
    }

    pub fn label(&self, at: f64) -> String {
        self.ticks.iter().find(|(tick, _)| *tick == at).map(|(_, label)| label.clone()).unwrap_or_default()
    }

    /// The characters in its longest label.
    pub fn longest_label(&self) -> usize {
        self.ticks.iter().map(|(_, label)| label.chars().count()).max().unwrap_or(0)
    }
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range()).map(&value.clamp(self.range.start, self.range.end), pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks.iter().map(|(at, _)| *at).collect() }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

fn number_ticks(range: &Range<f64>, scale: Scale, most: usize) -> Vec<(f64, String)> {
    let reach = range.start.abs().max(range.end.abs());
    let units: &[(f64, &str)] = match scale {
        Scale::Seconds => &[(DAY, "d"), (3600.0, "h"), (60.0, "m"), (1.0, "s"), (1e-3, "ms")],
        _ => &[],
    };
    let (unit, suffix) = units.iter().copied().find(|(unit, _)| reach >= 2.0 * unit).or(units.last().copied()).unzip();
    let (unit, suffix) = (unit.unwrap_or(1.0), suffix.unwrap_or_default());
    let least = (range.end - range.start) / unit / most as f64;
    let power = 10f64.powf(least.log10().floor());
    let step =
        [1.0, 2.0, 5.0].map(|digit| digit * power).into_iter().find(|step| *step >= least).unwrap_or(10.0 * power);
    let step = if scale == Scale::Count { step.max(1.0) } else { step };
    let digits = ((reach / unit / step).log10().floor().max(0.0) as usize + 1).max(3);
    let first = (range.start / unit / step).ceil();
    let ticks = (0..=most).map(|number| (first + number as f64) * step).filter(|tick| tick * unit <= range.end);
    ticks.map(|tick| (tick * unit, with_digits(tick, digits) + suffix)).collect()
}

fn time_ticks(range: &Range<f64>, most: usize) -> Option<Vec<(f64, String)>> {
    // The years that have four digits.
    let time =
        |seconds: f64| DateTime::from_timestamp(seconds as i64, 0).filter(|_| (-6e10..2.5e11).contains(&seconds));
    let (start, end): (DateTime<Utc>, _) = (time(range.start.ceil())?, time(range.end.ceil() + 1.0)?);
    let format = match (range.end - range.start) / most as f64 {
        ..60.0 => "%H:%M:%S",
        _ if range.end - range.start <= DAY => "%H:%M",
        ..DAY => "%b %-d %H:%M",
        _ => "%Y-%m-%d",
    };
    let ticks = RangedDateTime::from(start..end).key_points(most).into_iter();
    let ticks = ticks.filter(|tick| tick.timestamp_subsec_nanos() == 0 && tick.timestamp() as f64 <= range.end);
    Some(ticks.map(|tick| (tick.timestamp() as f64, tick.format(format).to_string())).collect())
}

fn with_digits(number: f64, digits: usize) -> String {
    let rounded = |number: f64| format!("{number:.*e}", digits - 1).parse().unwrap_or(number) + 0.0;
    let number = rounded(number);
    match number.abs() {
        0.0 | 1e-4..1e4 => number.to_string(),
        1e4..1e6 => format!("{}k", rounded(number / 1e3)),
        1e6..1e9 => format!("{}M", rounded(number / 1e6)),
        1e9..1e12 => format!("{}G", rounded(number / 1e9)),
        _ => format!("{number:e}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(low: f64, high: f64, scale: Scale) -> Vec<String> {
        Axis::over([low, high].into_iter(), scale, 4).ticks.into_iter().map(|(_, label)| label).collect()
    }

    #[test]
    fn ticks_are_round_and_tell_one_another_apart() {
        assert_eq!(labels(0.0, 0.35, Scale::Number), ["0", "0.1", "0.2", "0.3"]);
        assert_eq!(labels(0.0, 1.08, Scale::Count), ["0", "1"]);
        assert_eq!(labels(0.0, 130_000.0, Scale::Count), ["0", "50k", "100k"]);
        assert_eq!(labels(2012.5, 2014.5, Scale::Count), ["2013", "2014"]);
        assert_eq!(labels(0.0, 400.0, Scale::Seconds), ["0m", "2m", "4m", "6m"]);
        assert_eq!(labels(0.0, 11_000.0, Scale::Time), ["00:00", "01:00", "02:00", "03:00"]);
    }
}

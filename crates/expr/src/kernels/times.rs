//! The functions of times that DataFusion computes in nanoseconds, which end in 2262, or in whole seconds.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, DurationMicrosecondType, Float64Type, TimeUnit, TimestampMicrosecondType};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};
use penstock_model::Micros;
use penstock_model::time::{DAY, HOUR, MINUTE, SECOND};
use penstock_plan::{Error, Result, types};

/// What an instant can be truncated to.
#[derive(Clone, Copy)]
pub enum Unit {
    /// A fixed length of time.
    Fixed(Micros),
    /// A number of months that divides a year.
    Months(u32),
}

/// Each unit, by its name.
pub const UNITS: [(&str, Unit); 10] = [
    ("year", Unit::Months(12)),
    ("quarter", Unit::Months(3)),
    ("month", Unit::Months(1)),
    ("week", Unit::Fixed(7 * DAY)),
    ("day", Unit::Fixed(DAY)),
    ("hour", Unit::Fixed(HOUR)),
    ("minute", Unit::Fixed(MINUTE)),
    ("second", Unit::Fixed(SECOND)),
    ("millisecond", Unit::Fixed(1000)),
    ("microsecond", Unit::Fixed(1)),
];

/// A Monday's midnight, at which every fixed unit starts.
const MONDAY: Micros = 4 * DAY;

/// The start of the unit that each instant lies in, in UTC.
pub fn truncate(instants: &ArrayRef, unit: Unit) -> Result<ArrayRef> {
    let start = |instant: Micros| match unit {
        Unit::Fixed(length) => instant.checked_sub(instant.checked_sub(MONDAY)?.rem_euclid(length)),
        Unit::Months(months) => {
            let date = DateTime::from_timestamp_micros(instant)?.date_naive();
            let first = NaiveDate::from_ymd_opt(date.year(), date.month0() / months * months + 1, 1)?;
            Some(first.and_time(NaiveTime::MIN).and_utc().timestamp_micros())
        }
    };
    let starts =
        instants.as_primitive::<TimestampMicrosecondType>().try_unary::<_, TimestampMicrosecondType, _>(|instant| {
            start(instant).ok_or_else(|| Error::data("the time is out of range"))
        });
    Ok(Arc::new(starts?.with_timezone(types::UTC)))
}

/// Lengths of time in seconds, with their fractions.
pub fn seconds(lengths: &ArrayRef) -> Result<ArrayRef> {
    let lengths = arrow::compute::cast(lengths, &DataType::Duration(TimeUnit::Microsecond))?;
    let lengths = lengths.as_primitive::<DurationMicrosecondType>();
    Ok(Arc::new(lengths.unary::<_, Float64Type>(|length| length as f64 / SECOND as f64)))
}

//! Windows that follow a time zone's calendar.

use chrono::{DateTime, Datelike, Days, Months, NaiveDate, NaiveTime, TimeZone};
use chrono_tz::{GapInfo, Tz};

use crate::{Micros, Window};

/// The length of a calendar window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CalendarUnit {
    /// Midnight to midnight.
    Day,
    /// Monday to Monday.
    Week,
    /// From the first of the month.
    Month,
    /// From the first of January.
    Year,
}

/// Days, weeks, months or years, as the clocks of one time zone count them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Calendar {
    /// The length of each window.
    pub unit: CalendarUnit,
    /// Whose midnight the windows start at.
    pub zone: Tz,
}

impl Calendar {
    /// The window that holds an event time.
    pub fn window_of(&self, time: Micros) -> Window {
        let date = DateTime::from_timestamp_micros(time).unwrap_or_default().with_timezone(&self.zone).date_naive();
        let mut first = match self.unit {
            CalendarUnit::Day => date,
            CalendarUnit::Week => date - Days::new(date.weekday().num_days_from_monday().into()),
            CalendarUnit::Month => date - Days::new(date.day0().into()),
            CalendarUnit::Year => date - Days::new(date.ordinal0().into()),
        };
        // Clocks set back across midnight show the old date again after the new day has begun.
        if self.start_of(self.after(first)) <= time {
            first = self.after(first);
        }
        Window { start: self.start_of(first), end: self.start_of(self.after(first)) }
    }

    fn after(&self, first: NaiveDate) -> NaiveDate {
        match self.unit {
            CalendarUnit::Day => first + Days::new(1),
            CalendarUnit::Week => first + Days::new(7),
            CalendarUnit::Month => first + Months::new(1),
            CalendarUnit::Year => first + Months::new(12),
        }
    }

    /// A date's first midnight, or the end of the gap where the clocks skipped it.
    fn start_of(&self, date: NaiveDate) -> Micros {
        let midnight = date.and_time(NaiveTime::MIN);
        let start =
            self.zone.from_local_datetime(&midnight).earliest().or_else(|| GapInfo::new(&midnight, &self.zone)?.end);
        start.map_or(midnight.and_utc().timestamp_micros(), |start| start.timestamp_micros())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{HOUR, parse, to_text};

    fn window(unit: CalendarUnit, zone: Tz, time: &str) -> (String, i64) {
        let window = Calendar { unit, zone }.window_of(parse(time.as_bytes()).unwrap());
        (to_text(window.start), (window.end - window.start) / HOUR)
    }

    #[test]
    fn a_day_whose_midnight_was_skipped_starts_when_the_clocks_resume() {
        let day = window(CalendarUnit::Day, Tz::America__Sao_Paulo, "2017-10-15T12:00:00Z");
        assert_eq!(day, ("2017-10-15T03:00:00Z".into(), 23));
    }

    #[test]
    fn clocks_set_back_across_midnight_leave_no_time_outside_its_window() {
        let day = window(CalendarUnit::Day, Tz::America__St_Johns, "2006-10-29T02:45:00Z");
        assert_eq!(day, ("2006-10-29T02:30:00Z".into(), 25));
    }

    #[test]
    fn weeks_start_on_monday_and_months_have_their_own_lengths() {
        assert_eq!(window(CalendarUnit::Week, Tz::UTC, "2026-01-04"), ("2025-12-29T00:00:00Z".into(), 168));
        assert_eq!(window(CalendarUnit::Month, Tz::UTC, "2024-02-10"), ("2024-02-01T00:00:00Z".into(), 29 * 24));
        assert_eq!(
            window(CalendarUnit::Year, Tz::Asia__Tokyo, "2025-12-31 16:00"),
            ("2025-12-31T15:00:00Z".into(), 365 * 24)
        );
    }
}

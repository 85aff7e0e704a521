//! Date placeholders and shifts in paths, as in `gs://b/%Y-%m-%d/prefix-%H_%M.csv{-2h}`.

use std::sync::LazyLock;

use chrono::{DateTime, NaiveDateTime};
use chrono_tz::Tz;
use penstock_model::Micros;
use penstock_model::time::{DAY, HOUR, MINUTE, in_range};
use penstock_plan::{Error, Result};
use regex::{Captures, Regex};

use super::schedule::local;
use crate::jobs::Spec;

static SHIFT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{([+-][0-9]+)([mhd])\}").expect("a valid pattern"));
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new("%[YmdHMS%]").expect("a valid pattern"));

/// Fills the placeholders of `text` with `time`, moved by the shifts in it, as the clocks of `zone` show it.
pub fn expand(text: &str, time: Micros, zone: Tz) -> Result<String> {
    let time = shifted(text, time, zone);
    let time = time.ok_or_else(|| Error::pipeline(format!("the shift in `{text}` leaves the years 1 to 9999")))?;
    let filled = PLACEHOLDER.replace_all(text, |found: &Captures| time.format(&found[0]).to_string());
    Ok(SHIFT.replace_all(&filled, "").into_owned())
}

/// Minutes and hours move the instant. Days move the date that the zone then has, since some last 23 or 25 hours.
fn shifted(text: &str, time: Micros, zone: Tz) -> Option<NaiveDateTime> {
    let total = |letter: &str, unit: Micros| {
        let mut shifts = SHIFT.captures_iter(text).filter(|shift| &shift[2] == letter);
        shifts.try_fold(0, |sum: Micros, shift| sum.checked_add(shift[1].parse::<i64>().ok()?.checked_mul(unit)?))
    };
    let instant = time.checked_add(total("h", HOUR)?)?.checked_add(total("m", MINUTE)?)?;
    let on_the_clocks = local(in_range(instant).ok()?, zone)?.naive_local().and_utc().timestamp_micros();
    let moved = in_range(on_the_clocks.checked_add(total("d", DAY)?)?).ok()?;
    Some(DateTime::from_timestamp_micros(moved)?.naive_utc())
}

/// Whether a value is the URL of files.
pub fn is_url(value: &str) -> bool {
    ["gs://", "s3://", "file://"].iter().any(|scheme| value.starts_with(scheme))
}

/// Whether a value has something like a file's extension, as `%Y.csv` does and `%d.%m.%Y` does not.
pub fn has_extension(value: &str) -> bool {
    value.split('.').skip(1).any(|part| part.starts_with(char::is_alphabetic))
}

/// Whether a parameter that has no declared type is a path, and not a query, a pattern, a date format or a secret.
pub fn looks_like_a_path(name: &str, value: &str) -> bool {
    let is_foreign = |character: char| character.is_whitespace() || r#"^$\()|'"@<>"#.contains(character);
    let is_local =
        value.contains('/') && !value.contains("://") && !value.starts_with('%') && !value.contains(is_foreign);
    !Spec::sounds_secret(name) && (is_url(value) || is_local)
}

#[cfg(test)]
mod tests {
    use penstock_model::time::parse;

    use super::*;

    fn at(time: &str, zone: Tz, text: &str) -> Result<String> {
        expand(text, parse(time.as_bytes()).unwrap(), zone)
    }

    #[test]
    fn a_shift_moves_the_time_and_is_removed() {
        let expanded = at("2021-04-15T18:00:00Z", Tz::UTC, "gs://b/%Y-%m-%d/prefix-%H_%M.csv{-2h}");
        assert_eq!(expanded.unwrap(), "gs://b/2021-04-15/prefix-16_00.csv");
    }

    #[test]
    fn shifts_add_up_before_the_zone_is_applied() {
        // Clocks went forward at 07:00 UTC, so an hour before 03:30 is 01:30.
        let expanded = at("2027-03-14T07:30:05Z", Tz::America__New_York, "{-2h}%d/%H:%M:%S{+60m}");
        assert_eq!(expanded.unwrap(), "14/01:30:05");
    }

    #[test]
    fn a_day_is_one_of_the_calendar_however_long_it_is() {
        // Midnight after the 14th, which had 23 hours.
        let at_midnight = |text| at("2027-03-15T04:00:00Z", Tz::America__New_York, text).unwrap();
        assert_eq!([at_midnight("%d %H{-1d}"), at_midnight("%d %H{-24h}")], ["14 00", "13 23"]);
    }

    #[test]
    fn what_is_no_placeholder_stays() {
        let expanded = at("2021-04-15T18:00:00Z", Tz::UTC, "a%20b/%j/%%Y/{2h}/{-1w}/{a,b}/é%");
        assert_eq!(expanded.unwrap(), "a%20b/%j/%Y/{2h}/{-1w}/{a,b}/é%");
    }

    #[test]
    fn only_paths_look_like_paths() {
        for path in ["gs://b/a b/%Y", "/data/%Y/*.csv", "in/%Y-%m-%d.csv{-2h}"] {
            assert!(looks_like_a_path("input", path) && !looks_like_a_path("dbPassword", path), "{path}");
        }
        for other in ["%d/%m/%Y", "path LIKE '/%m'", r"^/a/\d+%S", "postgres://host/a%d0", "100%made"] {
            assert!(!looks_like_a_path("input", other), "{other}");
        }
    }

    #[test]
    fn a_shift_out_of_the_calendar_is_refused() {
        for text in ["%Y{+99999999999999999999h}", "%Y{-9999999999999h}", "%Y{+90000000h}", "%Y{-900000d}"] {
            assert!(at("2021-04-15T18:00:00Z", Tz::UTC, text).unwrap_err().message().contains(text));
        }
    }
}

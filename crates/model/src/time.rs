//! Instants: their range, and their spelling as text.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};

/// Signed microseconds: since the Unix epoch for an instant, or a length of time.
pub type Micros = i64;

/// One second.
pub const SECOND: Micros = 1_000_000;
/// One minute.
pub const MINUTE: Micros = 60 * SECOND;
/// One hour.
pub const HOUR: Micros = 60 * MINUTE;
/// Twenty-four hours.
pub const DAY: Micros = 24 * HOUR;

/// The first event time, 0001-01-01. The range is what RFC 3339 can spell, and leaves window arithmetic no way to overflow.
pub const MIN_TIME: Micros = -62_135_596_800 * SECOND;
/// The end of the global window, the last microsecond of the year 9999. Every event time is before it.
pub const MAX_TIME: Micros = 253_402_300_800 * SECOND - 1;
/// The watermark before anything is known.
pub const BEGINNING: Micros = i64::MIN;
/// The watermark once the input has ended; also a length of time with no end.
pub const FOREVER: Micros = i64::MAX;

/// Why a value is not an instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeError {
    /// The day and the month could be either way round, as in `03/04/2026`.
    Ambiguous,
    /// It lies outside the years 1 to 9999.
    OutOfRange,
    /// It is not a date or time that we know.
    Malformed,
}

impl fmt::Display for TimeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ambiguous => "is ambiguous: it could have the day or the month first",
            Self::OutOfRange => "is outside the years 1 to 9999 (a number counts seconds since 1970, not milliseconds)",
            Self::Malformed => "is not a date-time such as 2026-01-31T12:00:00Z",
        })
    }
}

impl std::error::Error for TimeError {}

/// The wall clock.
pub fn now() -> Micros {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as Micros)
}

/// Checks that an instant can be an event time.
#[inline]
pub fn in_range(time: Micros) -> Result<Micros, TimeError> {
    if (MIN_TIME..MAX_TIME).contains(&time) { Ok(time) } else { Err(TimeError::OutOfRange) }
}

/// The event time of whole epoch seconds.
#[inline]
pub fn from_seconds(seconds: i64) -> Result<Micros, TimeError> {
    in_range(seconds.saturating_mul(SECOND))
}

/// The event time of fractional epoch seconds, to the nearest microsecond.
#[inline]
pub fn from_fractional_seconds(seconds: f64) -> Result<Micros, TimeError> {
    if seconds.is_nan() { Err(TimeError::Malformed) } else { in_range((seconds * 1e6).round() as Micros) }
}

/// Reads a year-first date with an optional time and offset: RFC 3339 and its everyday relatives, such as
/// `2026/1/31 9:05`. No offset means UTC. Digits below a microsecond are dropped.
#[inline]
pub fn parse(text: &[u8]) -> Result<Micros, TimeError> {
    match parse_utc(text) {
        Some(time) => Ok(time),
        None => parse_loosely(text),
    }
}

/// Reads text by a `strftime` pattern, which may leave out the offset, or the time too.
pub fn parse_with_format(text: &str, format: &str) -> Result<Micros, TimeError> {
    let text = text.trim();
    DateTime::parse_from_str(text, format)
        .map(|zoned| zoned.naive_utc())
        .or_else(|_| NaiveDateTime::parse_from_str(text, format))
        .or_else(|_| NaiveDate::parse_from_str(text, format).map(|date| date.and_time(NaiveTime::MIN)))
        .map(|utc| utc.and_utc().timestamp_micros())
        .map_err(|_| TimeError::Malformed)
}

/// `YYYY-MM-DDTHH:MM:SS[.f][Z]`, which machines write, checked eight bytes at a time.
#[inline]
fn parse_utc(text: &[u8]) -> Option<Micros> {
    let (head, rest) = text.split_first_chunk::<19>()?;
    let date = digit_pairs(*head.first_chunk()?, b"0000-00-")?;
    let clock = digit_pairs(*head.last_chunk()?, b"00:00:00")?;
    let (tens, ones) = (head[8].wrapping_sub(b'0'), head[9].wrapping_sub(b'0'));
    if tens > 9 || ones > 9 || !matches!(head[10], b'T' | b' ') {
        return None;
    }
    let fraction = match rest.strip_suffix(b"Z").unwrap_or(rest) {
        [] => 0,
        // Spelled out, the usual lengths compile to code with no loop.
        [b'.', a, b, c] => fraction_micros(&[*a, *b, *c])?,
        [b'.', a, b, c, d, e, f] => fraction_micros(&[*a, *b, *c, *d, *e, *f])?,
        [b'.', digits @ ..] => fraction_micros(digits)?,
        _ => return None,
    };
    let days =
        days_from_date(u32::from(date[0]) * 100 + u32::from(date[2]), date[5].into(), (tens * 10 + ones).into())?;
    Some(days * DAY + time_of_day(clock[0].into(), clock[3].into(), clock[6].into())? + fraction)
}

/// Matches `text` to a pattern in which `0` is any digit. Byte `i` of the result is the number at `i..i + 2`.
#[inline]
fn digit_pairs(text: [u8; 8], pattern: &[u8; 8]) -> Option<[u8; 8]> {
    let headroom = u64::from_le_bytes(pattern.map(|byte| if byte == b'0' { 0x7f - 9 } else { 0x7f }));
    let digits = u64::from_le_bytes(text) ^ u64::from_le_bytes(*pattern);
    let fits = (digits.wrapping_add(headroom) | digits) & 0x8080_8080_8080_8080 == 0;
    fits.then(|| (digits * 10 + (digits >> 8)).to_le_bytes())
}

#[inline(always)]
fn fraction_micros(digits: &[u8]) -> Option<Micros> {
    const SCALE: [Micros; 7] = [0, 100_000, 10_000, 1_000, 100, 10, 1];
    let (kept, dropped) = digits.split_at(digits.len().min(6));
    let mut value = 0;
    for digit in kept {
        value = value * 10 + Micros::from(digit.is_ascii_digit().then(|| digit - b'0')?);
    }
    (!kept.is_empty() && dropped.iter().all(u8::is_ascii_digit)).then(|| value * SCALE[kept.len()])
}

#[inline]
fn days_from_date(year: u32, month: u32, day: u32) -> Option<i64> {
    const DAYS_BEFORE: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    if year == 0 || !(1..=12).contains(&month) {
        return None;
    }
    let leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let before = |month: u32| DAYS_BEFORE[month as usize - 1] + u32::from(leap && month > 2);
    let day_of_year = before(month) + day;
    let past = year - 1;
    let days = past * 365 + past / 4 - past / 100 + past / 400 + day_of_year;
    (day > 0 && day_of_year <= before(month + 1)).then(|| i64::from(days) - 1 + MIN_TIME / DAY)
}

/// A leap second runs on into the next minute.
#[inline]
fn time_of_day(hour: u32, minute: u32, second: u32) -> Option<Micros> {
    (hour < 24 && minute < 60 && second <= 60).then(|| Micros::from(hour * 3600 + minute * 60 + second) * SECOND)
}

#[cold]
fn parse_loosely(text: &[u8]) -> Result<Micros, TimeError> {
    let text = text.trim_ascii();
    Scanner(text).instant().ok_or_else(|| match Scanner(text).year_last_date() {
        Some(()) => TimeError::Ambiguous,
        None => TimeError::Malformed,
    })
}

struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| any_of.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    fn digits(&mut self, most: usize) -> &'a [u8] {
        let (digits, rest) = self.0.split_at(self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count());
        self.0 = rest;
        digits
    }

    fn number(&mut self, fewest: usize, most: usize) -> Option<u32> {
        let digits = self.digits(most);
        (digits.len() >= fewest).then(|| digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0')))
    }

    fn year_last_date(&mut self) -> Option<()> {
        for _ in 0..2 {
            self.number(1, 2)?;
            self.eat(b"/.-")?;
        }
        self.number(2, 4).map(drop)
    }

    fn instant(&mut self) -> Option<Micros> {
        let year = self.number(4, 4)?;
        let separator = self.eat(b"-/.")?;
        let month = self.number(1, 2)?;
        self.eat(&[separator])?;
        let midnight = days_from_date(year, month, self.number(1, 2)?)? * DAY;
        if self.0.is_empty() {
            return Some(midnight);
        }
        self.eat(b"Tt ")?;
        let hour = self.number(1, 2)?;
        self.eat(b":")?;
        let minute = self.number(2, 2)?;
        let (mut second, mut fraction) = (0, 0);
        if self.eat(b":").is_some() {
            second = self.number(2, 2)?;
            if self.eat(b".,").is_some() {
                fraction = fraction_micros(self.digits(usize::MAX))?;
            }
        }
        Some(midnight + time_of_day(hour, minute, second)? + fraction - self.offset()?)
    }

    fn offset(&mut self) -> Option<Micros> {
        self.eat(b" ");
        if matches!(self.0, b"" | b"Z" | b"z" | b"UTC" | b"GMT") {
            return Some(0);
        }
        let sign = if self.eat(b"+-")? == b'-' { -1 } else { 1 };
        let hours = self.number(2, 2)?;
        let minutes = if self.eat(b":").is_some() || !self.0.is_empty() { self.number(2, 2)? } else { 0 };
        time_of_day(hours, minutes, 0).filter(|_| self.0.is_empty()).map(|offset| sign * offset)
    }
}

/// Appends an instant as RFC 3339 in UTC, with no, three or six decimals.
#[inline]
pub fn write(time: Micros, out: &mut Vec<u8>) {
    if !(MIN_TIME..=MAX_TIME).contains(&time) {
        return write_distant(time, out);
    }
    let since_year_one = (time - MIN_TIME) as u64;
    let (seconds, micros) = (since_year_one / SECOND as u64, (since_year_one % SECOND as u64) as u32);
    let (year, month, day) = date_from_days((seconds / 86_400) as u32);
    let second = (seconds % 86_400) as u32;
    let mut text = *b"0000-00-00T00:00:00.000000Z";
    let mut put =
        |at: usize, pair: u32| text[at..at + 2].copy_from_slice(&[b'0' + (pair / 10) as u8, b'0' + (pair % 10) as u8]);
    put(0, year / 100);
    put(2, year % 100);
    put(5, month);
    put(8, day);
    put(11, second / 3600);
    put(14, second / 60 % 60);
    put(17, second % 60);
    let mut zone_at = 19;
    if micros != 0 {
        put(20, micros / 10_000);
        put(22, micros / 100 % 100);
        put(24, micros % 100);
        zone_at = if micros.is_multiple_of(1000) { 23 } else { 26 };
    }
    text[zone_at] = b'Z';
    // A copy of a fixed size is faster than one of the exact length.
    out.extend_from_slice(&text);
    out.truncate(out.len() - (text.len() - 1 - zone_at));
}

#[cold]
fn write_distant(time: Micros, out: &mut Vec<u8>) {
    let text =
        DateTime::from_timestamp_micros(time).map(|time| time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true));
    out.extend_from_slice(text.as_deref().unwrap_or(if time < 0 { "-infinity" } else { "infinity" }).as_bytes());
}

/// Counts in years that begin in March, so that the leap day is last.
#[inline]
fn date_from_days(since_year_one: u32) -> (u32, u32, u32) {
    let quarter_days = 4 * (since_year_one + 306) + 3;
    let (century, in_century) = (quarter_days / 146_097, (quarter_days % 146_097) | 3);
    let (year, day_of_year) = (100 * century + in_century / 1461, in_century % 1461 / 4);
    let (month, day) = ((5 * day_of_year + 2) / 153, (5 * day_of_year + 2) % 153 / 5 + 1);
    if month < 10 { (year, month + 3, day) } else { (year + 1, month - 9, day) }
}

/// An instant as RFC 3339 in UTC.
pub fn to_text(time: Micros) -> String {
    let mut text = Vec::new();
    write(time, &mut text);
    text.into_iter().map(char::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writing_and_reading_agree_with_chrono_across_the_whole_range() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let unit = [1, 1000, SECOND, DAY][random.usize(..4)];
            let time = random.i64(MIN_TIME..MAX_TIME).div_euclid(unit) * unit;
            let expected =
                DateTime::from_timestamp_micros(time).unwrap().to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true);
            assert_eq!(to_text(time), expected);
            assert_eq!(parse_utc(expected.as_bytes()), Some(time));
            assert_eq!(parse_loosely(expected.as_bytes()), Ok(time));
        }
    }

    #[test]
    fn the_fast_path_accepts_nothing_that_the_loose_one_reads_differently() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..50_000 {
            let mut text = *b"2024-02-29T23:59:59.123Z";
            text[random.usize(..24)] = random.u8(..);
            if let Some(time) = parse_utc(&text) {
                assert_eq!(parse_loosely(&text), Ok(time), "{}", text.escape_ascii());
            }
        }
    }

    #[test]
    fn everyday_spellings_give_the_same_instant() {
        for text in [
            "2026-01-31 09:05",
            " 2026/1/31 9:05:00 ",
            "2026-01-31T10:05:00+01:00",
            "2026-01-31 04:05:00,000 -0500",
            "2026-01-31 09:05:00 UTC",
            "2026-01-31T09:05:00.000000999+00",
        ] {
            assert_eq!(parse(text.as_bytes()).map(to_text).as_deref(), Ok("2026-01-31T09:05:00Z"), "{text}");
        }
        assert_eq!(parse_with_format("03/04/2026", "%d/%m/%Y"), parse(b"2026-04-03"));
    }

    #[test]
    fn what_is_not_an_instant_is_refused_with_its_reason() {
        assert_eq!(parse(b"03/04/2026 10:00"), Err(TimeError::Ambiguous));
        for text in
            ["", "2026-02-29", "2026-13-01", "2026-01-01T24:00:00Z", "2026-01-01T00:00:00.Z", "2026-01-01T00:00:00+1"]
        {
            assert_eq!(parse(text.as_bytes()), Err(TimeError::Malformed), "{text}");
        }
        assert_eq!(from_seconds(1_767_225_600_000), Err(TimeError::OutOfRange));
    }
}

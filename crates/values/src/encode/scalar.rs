//! The spelling of single values.

use std::io::Write;

use arrow::util::display::ArrayFormatter;
use penstock_model::time::{self, DAY, Micros, SECOND};

/// Appends the first `length` of `bytes`. A copy of a fixed size is several times faster than one of the exact length.
#[inline(always)]
pub(super) fn write_prefix<const N: usize>(bytes: [u8; N], length: usize, out: &mut Vec<u8>) {
    let end = out.len() + length;
    out.extend_from_slice(&bytes);
    out.truncate(end);
}

/// The most bytes that [`write_start`] copies at a fixed size.
pub(super) const SHORT_BYTES: usize = 32;

/// Appends the first `length` of `bytes`, at a fixed size if they are few and enough follow them.
#[inline(always)]
pub(super) fn write_start(bytes: &[u8], length: usize, out: &mut Vec<u8>) {
    match bytes.first_chunk::<SHORT_BYTES>() {
        Some(short) if length <= SHORT_BYTES => write_prefix(*short, length, out),
        _ => out.extend_from_slice(&bytes[..length]),
    }
}

#[inline(always)]
pub(super) fn write_integer(value: i64, out: &mut Vec<u8>) {
    if !(0..100_000_000).contains(&value) {
        return write_long(value, out);
    }
    // Eight digits at once, with no branch on their number.
    let digits = four_digits(value as u32 / 10_000) | (four_digits(value as u32 % 10_000) << 32);
    let zeros = ((digits ^ u64::from_le_bytes(*b"00000000")) | (1 << 56)).trailing_zeros() / 8;
    write_prefix((digits >> (zeros * 8)).to_le_bytes(), 8 - zeros as usize, out);
}

/// A number below 10,000 as four digits, the first in the lowest byte.
#[inline(always)]
fn four_digits(number: u32) -> u64 {
    static DIGITS: [u32; 10_000] = {
        let (mut table, mut n) = ([0; 10_000], 0);
        while n < 10_000 {
            table[n as usize] = 0x3030_3030 | (n / 1000) | (n / 100 % 10) << 8 | (n / 10 % 10) << 16 | (n % 10) << 24;
            n += 1;
        }
        table
    };
    DIGITS[number as usize].into()
}

/// One day, spelled once. Most instants of a column share their day with the first.
pub(super) struct Day {
    midnight: Micros,
    /// `YYYY-MM-DDT`, and more.
    text: [u8; 16],
}

impl Day {
    pub fn of(instant: Micros) -> Self {
        let midnight = instant.clamp(time::MIN_TIME, time::MAX_TIME).div_euclid(DAY) * DAY;
        Self { midnight, text: time::to_text(midnight).as_bytes().first_chunk().copied().unwrap_or_default() }
    }

    /// Appends what [`time::write`] does, in half the time if `instant` is in this day.
    #[inline(always)]
    pub fn write(&self, instant: Micros, out: &mut Vec<u8>) {
        if !(self.midnight..self.midnight + DAY).contains(&instant) {
            return time::write(instant, out);
        }
        let since = (instant - self.midnight) as u64;
        let (second, micros) = ((since / SECOND as u64) as u32, (since % SECOND as u64) as u32);
        let [hours, minutes, seconds] = [second / 3600, second / 60 % 60, second % 60].map(|n| four_digits(n) >> 16);
        let clock = hours | minutes << 24 | seconds << 48 | u64::from_le_bytes(*b"\0\0:\0\0:\0\0");
        let [millis, rest] = [micros / 1000, micros % 1000].map(|n| four_digits(n) >> 8);
        let (ending, length) = match (micros, micros % 1000) {
            (0, _) => (u64::from(b'Z'), 1),
            (_, 0) => (u64::from_le_bytes(*b".\0\0\0Z\0\0\0") | millis << 8, 5),
            _ => (u64::from_le_bytes(*b".\0\0\0\0\0\0Z") | millis << 8 | rest << 32, 8),
        };
        write_prefix(self.text, "YYYY-MM-DDT".len(), out);
        write_prefix((u128::from(clock) | u128::from(ending) << 64).to_le_bytes(), 8 + length, out);
    }
}

#[inline(never)]
pub(super) fn write_long(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// The shortest digits that read back as `value`, always with a point or an exponent.
#[inline]
pub(super) fn write_float<const JSON: bool>(value: impl zmij::Float + Into<f64> + Copy, out: &mut Vec<u8>) {
    if JSON && !value.into().is_finite() {
        return out.extend_from_slice(b"null");
    }
    out.extend_from_slice(zmij::Buffer::new().format(value).as_bytes());
}

pub(super) fn write_decimal(unscaled: i128, scale: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend((unscaled < 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.extend((scale > 0).then_some(b'.'));
    out.resize(out.len() + scale - fraction.len(), b'0');
    out.extend_from_slice(fraction);
}

pub(super) fn write_date(days: i32, out: &mut Vec<u8>) {
    const MIDNIGHT: &[u8] = b"T00:00:00Z";
    let start = out.len();
    time::write(i64::from(days).saturating_mul(DAY), out);
    if out[start..].ends_with(MIDNIGHT) {
        out.truncate(out.len() - MIDNIGHT.len());
    }
}

/// Arrow's own spelling, for the types that are too rare to need a faster one.
pub(super) fn spell(formatter: &ArrayFormatter, row: usize) -> penstock_plan::Result<String> {
    Ok(formatter.value(row).try_to_string()?)
}

/// Appends UTF-8 `text` as a JSON string, quotes included.
#[inline]
pub fn write_json_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    if text.iter().fold(false, |found, byte| found | needs_escape(*byte)) {
        write_escaped(text, out);
    } else {
        out.extend_from_slice(text);
    }
    out.push(b'"');
}

#[inline(always)]
fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

fn write_escaped(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = text.iter().position(|byte| needs_escape(*byte)) {
        out.extend_from_slice(&text[..at]);
        match text[at] {
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            // Writing to a vector can't fail.
            byte => drop(write!(out, "\\u{byte:04x}")),
        }
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_of_every_length_are_written_as_rust_writes_them() {
        let mut random = fastrand::Rng::with_seed(1);
        let edges = (0..19).flat_map(|power| [10_i64.pow(power) - 1, 10_i64.pow(power)]);
        let samples = (0..50_000).map(|_| random.i64(..) >> random.u32(..64));
        for value in edges.chain(0..10_000).chain(samples).chain([i64::MIN, i64::MAX]) {
            let mut out = b"x".to_vec();
            write_integer(value, &mut out);
            assert_eq!(out, format!("x{value}").as_bytes());
        }
    }

    #[test]
    fn an_instant_is_spelled_the_same_whichever_day_was_spelled_ahead() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let unit = [1, 1000, SECOND][random.usize(..3)];
            let first = random.i64(..) >> random.u32(1..12);
            let instant = (first + random.i64(-DAY..DAY)) / unit * unit;
            let mut out = Vec::new();
            Day::of(first).write(instant, &mut out);
            assert_eq!(out, time::to_text(instant).as_bytes());
        }
    }

    #[test]
    fn any_text_reads_back_from_its_json_string() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let text: String = (0..random.usize(..40)).map(|_| random.char('\0'..='é')).collect();
            let mut out = Vec::new();
            write_json_string(text.as_bytes(), &mut out);
            assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
        }
    }
}

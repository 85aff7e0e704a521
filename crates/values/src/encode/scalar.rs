//! The spelling of single values.

use std::io::Write;

use arrow::util::display::ArrayFormatter;
use penstock_model::time::{self, DAY};

/// Appends the first `length` of `bytes`. A copy of a fixed size is several times faster than one of the exact length.
#[inline(always)]
pub(super) fn write_prefix<const N: usize>(bytes: [u8; N], length: usize, out: &mut Vec<u8>) {
    let end = out.len() + length;
    out.extend_from_slice(&bytes);
    out.truncate(end);
}

#[inline(always)]
pub(super) fn write_integer(value: i64, out: &mut Vec<u8>) {
    if !(0..100_000_000).contains(&value) {
        return write_long(value, out);
    }
    // Eight digits at once, with no branch on their number: halves, then pairs, then digits, each in its own lane.
    let value = value as u64;
    let halves = (value / 10_000) | ((value % 10_000) << 32);
    let hundreds = ((halves * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = hundreds | ((halves - hundreds * 100) << 16);
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    let digits = tens | ((pairs - tens * 10) << 8);
    let zeros = (digits | (1 << 56)).trailing_zeros() / 8;
    write_prefix(((digits | 0x3030_3030_3030_3030) >> (zeros * 8)).to_le_bytes(), 8 - zeros as usize, out);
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

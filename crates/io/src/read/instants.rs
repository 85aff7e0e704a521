//! Reads a run of date-times, most of which are on the same day as the one before.

use penstock_model::Micros;
use penstock_model::time::{self, MINUTE, SECOND};
use wide::u8x16;

use super::records::Span;
use super::scalar::digits;
use super::simd::{first_bits, lane, load};

/// A bit for each digit of the clock in `YYYY-MM-DDTHH:MM:SS`.
const CLOCK: u32 = 0b11 << 11 | 0b11 << 14 | 0b11 << 17;
/// Where the digits after the point start, and how many of them count.
const FRACTION_AT: usize = 20;
const MOST_DECIMALS: usize = 6;

/// A date or a date-time that a timestamp holds with nothing lost.
pub struct Moment {
    pub instant: Micros,
    pub has_clock: bool,
}

impl Moment {
    pub fn of(text: &[u8]) -> Option<Self> {
        let (text, instant) = (text.trim_ascii(), time::parse(text).ok()?);
        let clock = text.iter().position(|byte| *byte == b':').map_or(&[][..], |at| &text[at..]);
        let fraction = clock.split(|byte| matches!(byte, b'.' | b',')).nth(1).unwrap_or_default();
        let mut dropped = fraction.iter().take_while(|byte| byte.is_ascii_digit()).skip(MOST_DECIMALS);
        dropped.all(|digit| *digit == b'0').then_some(Self { instant, has_clock: text.len() > "2026-01-31".len() })
    }
}

/// Remembers a date-time that [`time::parse`] read. One that differs from it only in the digits of its clock is that
/// much further from the same midnight, whatever its offset.
#[derive(Default)]
pub struct Instants {
    known: [u8x16; 2],
    len: usize,
    /// A bit for each byte that may differ.
    free: u32,
    decimals: usize,
    midnight: Micros,
}

impl Instants {
    /// The instant that `text`, in padded `bytes`, spells.
    #[inline(always)]
    pub fn read(&mut self, bytes: &[u8], text: Span) -> Option<Micros> {
        let window = bytes[text.start as usize..].first_chunk::<32>()?;
        let same = |half: usize| lane(window, 16 * half).simd_eq(self.known[half]).to_bitmask() << (16 * half);
        if text.len() == self.len
            && same(0) | same(1) | self.free == u32::MAX
            && let Some(clock) = clock(window, self.decimals)
        {
            return Some(self.midnight + clock);
        }
        self.learn(window, text.of(bytes))
    }

    #[inline(never)]
    fn learn(&mut self, window: &[u8; 32], text: &[u8]) -> Option<Micros> {
        let instant = time::parse(text).ok()?;
        if let [_, _, _, _, _, _, _, _, _, _, b'T' | b' ', _, _, b':', _, _, b':', _, _, rest @ ..] = text
            && text.len() <= window.len()
        {
            let fraction = rest.strip_prefix(b".").unwrap_or_default().iter();
            let decimals = fraction.take(MOST_DECIMALS).take_while(|byte| byte.is_ascii_digit()).count();
            if let Some(clock) = clock(window, decimals) {
                let free = CLOCK | (first_bits(decimals) << FRACTION_AT | !first_bits(text.len())) as u32;
                let known = [lane(window, 0), lane(window, 16)];
                *self = Self { known, len: text.len(), free, decimals, midnight: instant - clock };
            }
        }
        Some(instant)
    }
}

/// The time of day in a date-time that has so many decimals, unless it is out of the ordinary.
#[inline(always)]
fn clock(text: &[u8; 32], decimals: usize) -> Option<Micros> {
    const SCALE: [u64; 8] = [1_000_000, 100_000, 10_000, 1_000, 100, 10, 1, 0];
    let pair = |at: usize| {
        let (tens, ones) = (text[at].wrapping_sub(b'0'), text[at + 1].wrapping_sub(b'0'));
        (ones < 10).then(|| Micros::from(tens) * 10 + Micros::from(ones))
    };
    let (hours, minutes) = (pair(11)?, pair(14)?);
    let seconds = u64::from(u16::from_le_bytes(load(text, 17))) | u64::from_le_bytes(load(text, FRACTION_AT)) << 16;
    let micros = (digits(seconds, 2 + decimals)? * SCALE[decimals & 7]) as Micros;
    (hours < 24 && minutes < 60 && micros < 60 * SECOND).then_some((hours * 60 + minutes) * MINUTE + micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remembered_day_never_changes_what_is_read() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut instants = Instants::default();
        for start in [
            "2024-02-29T23:59:59.123Z",
            "2026-01-31 04:05:00-05:00",
            "2026-01-31T09:05:00.123456789Z",
            "1969-12-31 00:00:00",
        ] {
            for _ in 0..10_000 {
                let mut bytes = [start.as_bytes(), &[b'7'; 40]].concat();
                for _ in 0..random.usize(..3) {
                    bytes[random.usize(..start.len())] = b"0123456789 .:,Z"[random.usize(..15)];
                }
                let text = Span::new(0, start.len() - usize::from(random.u8(..20) == 0));
                assert_eq!(instants.read(&bytes, text), time::parse(text.of(&bytes)).ok(), "{}", bytes.escape_ascii());
            }
        }
    }
}

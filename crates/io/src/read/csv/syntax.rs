//! How CSV spells a value.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::read::cells::Syntax;
use crate::read::records::Span;
use crate::read::scalar::Scalar;

/// What marks the decimals in a file's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Decimals {
    /// Only a point.
    #[default]
    Point,
    /// Semicolons separate the cells, so a comma may.
    PointOrComma,
    /// Commas have been seen to, or points have been seen only before three digits, so those may group thousands.
    Comma,
}

impl Decimals {
    /// Judges text that has no quotes or spaces around it.
    pub fn scalar(self, text: &[u8]) -> Scalar {
        match Scalar::of(text) {
            Scalar::Word if self != Self::Point => with_decimal_comma(text),
            Scalar::Float(_) if self == Self::Comma && is_grouped(text) => Scalar::Word,
            scalar => scalar,
        }
    }
}

/// How one file spells its values.
#[derive(Clone, Copy, Debug)]
pub struct Spelling {
    pub decimals: Decimals,
    /// Every cell is quoted, so `""` is the only way to leave one blank.
    pub quotes_all: bool,
}

impl Syntax for Spelling {
    #[inline(always)]
    fn plain(self, bytes: &[u8], cell: Span) -> Option<Span> {
        match cell.of(bytes) {
            [b'"', inner @ .., b'"'] if !inner.is_empty() && !inner.contains(&b'"') => Some(cell.inner()),
            [] | [b'"', ..] => None,
            _ => Some(cell),
        }
    }

    #[inline(always)]
    fn number(self, bytes: &[u8], cell: Span) -> Span {
        if let [b'"', _, .., b'"'] = cell.of(bytes) { cell.inner() } else { cell }
    }

    fn text(self, cell: &[u8]) -> Option<Cow<'_, [u8]>> {
        Some(unquote(cell)).filter(|text| !text.is_empty() || (!cell.is_empty() && !self.quotes_all))
    }

    fn scalar(self, cell: &[u8]) -> Scalar {
        self.decimals.scalar(unquote(cell).trim_ascii())
    }

    fn has_decimal_points(self) -> bool {
        self.decimals != Decimals::Comma
    }
}

/// Reads `1,5` or `1.234,5`.
pub fn with_decimal_comma(text: &[u8]) -> Scalar {
    let Some(comma) = text.iter().position(|byte| *byte == b',') else { return Scalar::Word };
    let (whole, fraction) = (&text[..comma], &text[comma + 1..]);
    if !fraction.first().is_some_and(u8::is_ascii_digit) || (whole.contains(&b'.') && !is_grouped(whole)) {
        return Scalar::Word;
    }
    let mut number = smallvec::SmallVec::<[u8; 32]>::new();
    number.extend(whole.iter().filter(|byte| **byte != b'.').chain(b".").chain(fraction).copied());
    Scalar::number(&number)
}

/// Whether text such as `1.234` is a number both with a decimal point and with one that groups thousands.
pub fn is_ambiguous(text: &[u8]) -> bool {
    is_grouped(text) && matches!(Scalar::number(text), Scalar::Float(_))
}

/// Whether points divide the digits into thousands, as in `1.234.567`.
fn is_grouped(text: &[u8]) -> bool {
    let mut groups = text.strip_prefix(b"-").unwrap_or(text).split(|byte| *byte == b'.');
    let leads = matches!(groups.next(), Some([b'1'..=b'9', rest @ ..]) if rest.len() < 3);
    leads && text.contains(&b'.') && groups.all(|group| group.len() == 3 && group.iter().all(u8::is_ascii_digit))
}

/// Splits a cell that opens with a quote into what is quoted and what follows, if the quote is closed.
fn split_quoted(cell: &[u8]) -> Option<(&[u8], &[u8])> {
    let body = cell.strip_prefix(b"\"")?;
    let mut quotes = memchr::memchr_iter(b'"', body);
    loop {
        let at = quotes.next()?;
        if body.get(at + 1) != Some(&b'"') {
            return Some((&body[..at], body[at + 1..].trim_ascii()));
        }
        quotes.next();
    }
}

/// Whether a cell's opening quote is never closed, or is closed on another line and in the middle of other text.
pub fn is_misquoted(cell: &[u8], line_end: u8) -> bool {
    cell.starts_with(b"\"")
        && split_quoted(cell).is_none_or(|(inner, rest)| !rest.is_empty() && inner.contains(&line_end))
}

/// A cell without its quotes. One such as `"Big" Al`, which they do not enclose, is kept as it is.
pub fn unquote(cell: &[u8]) -> Cow<'_, [u8]> {
    let [b'"', inner @ .., b'"'] = cell.trim_ascii_end() else { return cell.into() };
    if !inner.contains(&b'"') {
        return inner.into();
    }
    // The first quote of each pair is written over. No branch depends on the text, since quotes come at random.
    let (mut text, mut length, mut is_in_pair, mut is_cut_short) = (vec![0; inner.len()], 0, false, false);
    for &byte in inner {
        is_cut_short |= is_in_pair & (byte != b'"');
        is_in_pair = !is_in_pair & (byte == b'"');
        text[length] = byte;
        length += usize::from(!is_in_pair);
    }
    text.truncate(length);
    if is_in_pair || is_cut_short { cell.into() } else { text.into() }
}

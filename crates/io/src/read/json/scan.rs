//! Validates JSON and finds where its values end, building nothing.

use wide::u8x16;

use crate::read::records::Span;
use crate::read::simd::lane;

/// How deeply lists and objects may be nested.
pub const MOST_DEPTH: usize = 100;

/// Walks JSON in padded bytes. Each method takes the place where something starts and gives the place after it, or
/// `None` if it is malformed. The padding is zeros, which nothing accepts, so no method runs past it.
#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    pub bytes: &'a [u8],
    /// The byte that ends a record, and so is not white space.
    line_end: u8,
}

impl<'a> Scanner<'a> {
    /// For records that may run over several lines.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, line_end: 0 }
    }

    /// For a record on each line.
    pub fn of_lines(bytes: &'a [u8], line_end: u8) -> Self {
        Self { bytes, line_end }
    }

    #[inline(always)]
    pub fn skip_space(self, mut at: usize) -> usize {
        while self.bytes[at] != self.line_end && matches!(self.bytes[at], b' ' | b'\t' | b'\r' | b'\n') {
            at += 1;
        }
        at
    }

    /// A value inside `depth` lists and objects.
    #[inline(always)]
    pub fn value(self, at: usize, depth: usize) -> Option<usize> {
        match self.bytes[at] {
            b'"' => self.string(at),
            b'0'..=b'9' => self.number(at),
            _ => self.other_value(at, depth),
        }
    }

    fn other_value(self, at: usize, depth: usize) -> Option<usize> {
        let word = |word: &[u8]| self.bytes[at..].starts_with(word).then_some(at + word.len());
        match self.bytes[at] {
            b'-' => self.number(at + 1),
            b'n' => word(b"null"),
            b't' => word(b"true"),
            b'f' => word(b"false"),
            b'{' if depth < MOST_DEPTH => self.members(at, depth, &mut |_, _| {}),
            b'[' if depth < MOST_DEPTH => self.items(at, depth, &mut |_| {}),
            _ => None,
        }
    }

    /// An object, whose keys and values are passed to `visit`.
    pub fn members(self, at: usize, depth: usize, visit: &mut impl FnMut(Span, Span)) -> Option<usize> {
        self.sequence(at, b'}', |at| {
            let (key, start) = self.key(at)?;
            let end = self.value(start, depth + 1)?;
            visit(key, Span::new(start, end));
            Some(end)
        })
    }

    /// A list, whose items are passed to `visit`.
    pub fn items(self, at: usize, depth: usize, visit: &mut impl FnMut(Span)) -> Option<usize> {
        self.sequence(at, b']', |start| {
            let end = self.value(start, depth + 1)?;
            visit(Span::new(start, end));
            Some(end)
        })
    }

    #[inline(always)]
    fn sequence(self, open: usize, close: u8, mut element: impl FnMut(usize) -> Option<usize>) -> Option<usize> {
        let mut at = self.skip_space(open + 1);
        if self.bytes[at] != close {
            at = self.skip_space(element(at)?);
            while self.bytes[at] == b',' {
                at = self.skip_space(element(self.skip_space(at + 1))?);
            }
        }
        (self.bytes[at] == close).then_some(at + 1)
    }

    /// A key and its colon: the key with its quotes, and where the value starts.
    #[inline(always)]
    pub fn key(self, at: usize) -> Option<(Span, usize)> {
        let end = if self.bytes[at] == b'"' { self.string(at)? } else { return None };
        let colon = self.skip_space(end);
        (self.bytes[colon] == b':').then(|| (Span::new(at, end), self.skip_space(colon + 1)))
    }

    #[inline(always)]
    fn string(self, quote: usize) -> Option<usize> {
        let mut at = quote + 1;
        loop {
            let lane = lane(self.bytes, at);
            let special = lane.simd_eq(u8x16::splat(b'"')) | lane.simd_eq(u8x16::splat(b'\\'));
            let special = (special | lane.simd_le(u8x16::splat(0x1f))).to_bitmask();
            if special == 0 {
                at += 16;
                continue;
            }
            at += special.trailing_zeros() as usize;
            match self.bytes[at] {
                b'"' => return Some(at + 1),
                b'\\' => at += escape(&self.bytes[at..])?.1,
                _ => return None,
            }
        }
    }

    #[inline(always)]
    fn number(self, start: usize) -> Option<usize> {
        let mut at = self.digits(start)?;
        if (self.bytes[start] == b'0') & (at > start + 1) {
            return None;
        }
        if self.bytes[at] == b'.' {
            at = self.digits(at + 1)?;
        }
        if self.bytes[at] | 0x20 == b'e' {
            at = self.digits(at + 1 + usize::from(matches!(self.bytes[at + 1], b'+' | b'-')))?;
        }
        Some(at)
    }

    #[inline(always)]
    fn digits(self, start: usize) -> Option<usize> {
        let mut at = start;
        loop {
            let digits = (lane(self.bytes, at) - u8x16::splat(b'0')).simd_le(u8x16::splat(9)).to_bitmask();
            let count = digits.trailing_ones() as usize;
            at += count;
            if count < 16 {
                return (at > start).then_some(at);
            }
        }
    }
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
pub fn escape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, digit| Some(unit * 16 + char::from(*digit).to_digit(16)? as u16))
    };
    let letter = match *text.get(1)? {
        same @ (b'"' | b'\\' | b'/') => same.into(),
        b'b' => '\x08',
        b'f' => '\x0c',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            let letter = char::decode_utf16([0, 6].into_iter().map_while(unit)).next()?.ok()?;
            return Some((letter, 6 * letter.len_utf16()));
        }
    };
    Some((letter, 2))
}

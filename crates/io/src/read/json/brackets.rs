//! Finds records by their brackets, where they are the items of an array or are spread over several lines.

use crate::read::records::Span;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Between,
    Inside,
    InString,
    Escaped,
}

/// Follows brackets from one stretch of text to the next. Between records it passes over an array's punctuation, so
/// it can start afresh after any record.
#[derive(Clone, Copy, Default)]
pub struct Brackets {
    state: State,
    depth: usize,
    pub open_arrays: isize,
}

fn is_punctuation(byte: u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, b'[' | b']' | b',')
}

impl Brackets {
    /// The state between two records.
    pub fn within(open_arrays: isize) -> Self {
        Self { open_arrays, ..Self::default() }
    }

    /// Whether the text so far leaves the array around the records unclosed.
    pub fn is_open(&self) -> bool {
        self.open_arrays > 0
    }

    /// Takes a byte, and says whether what follows is between records.
    #[inline(always)]
    fn step(&mut self, byte: u8) -> bool {
        self.state = match (self.state, byte) {
            (State::Escaped, _) => State::InString,
            (State::InString, b'\\') => State::Escaped,
            // No string spans lines, so one that is not closed spoils no other.
            (State::InString, b'"' | b'\n') => State::Inside,
            (State::InString, _) | (_, b'"') => State::InString,
            _ if self.depth == 0 && is_punctuation(byte) => {
                self.open_arrays += isize::from(byte == b'[') - isize::from(byte == b']');
                State::Between
            }
            (_, b'{') => {
                self.depth += 1;
                State::Inside
            }
            (_, b'}') => {
                self.depth = self.depth.saturating_sub(1);
                if self.depth == 0 { State::Between } else { State::Inside }
            }
            _ => State::Inside,
        };
        self.state == State::Between
    }

    /// Takes `text`, and gives the last place in it that is between records.
    pub fn last_boundary(&mut self, text: &[u8]) -> Option<usize> {
        text.iter().enumerate().filter(|(_, byte)| self.step(**byte)).last().map(|(at, _)| at + 1)
    }

    /// The records of text that starts between two.
    pub fn records(text: &[u8]) -> Vec<Span> {
        let (mut brackets, mut records, mut start) = (Self::default(), Vec::new(), 0);
        for (at, &byte) in text.iter().enumerate() {
            if brackets.step(byte) {
                let end = at + usize::from(byte == b'}');
                records.extend((start < end).then(|| Span::new(start, end)));
                start = at + 1;
            }
        }
        records.extend((start < text.len()).then(|| Span::new(start, text.trim_ascii_end().len())));
        records
    }
}

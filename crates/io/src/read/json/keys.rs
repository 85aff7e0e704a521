//! Sorts the members of objects into columns.

use foldhash::HashMap;
use wide::u8x16;

use super::scan::Scanner;
use super::syntax::unescape;
use crate::read::records::{Fault, Span, excerpt, missed};
use crate::read::simd::lane;

/// The text that led up to a value in the last object, such as `,"size":`, and where that value went.
struct Lead {
    head: u8x16,
    /// A bit for each byte of `head` that is past the text's end.
    spare: u32,
    tail: Vec<u8>,
    len: usize,
    column_start: usize,
}

impl Lead {
    #[inline(always)]
    fn is_at(&self, bytes: &[u8], at: usize) -> bool {
        lane(bytes, at).simd_eq(self.head).to_bitmask() | self.spare == u32::MAX
            && (self.tail.is_empty() || bytes[at + 16..].starts_with(&self.tail))
            && bytes[at + self.len] > b' '
    }
}

/// The cells of a batch of objects.
///
/// Objects nearly always have the keys of the one before, in the same order. Text that equals what was validated a
/// moment ago is valid, so one comparison stands in for parsing a key and looking it up.
pub struct Keys<'a> {
    columns: HashMap<&'a [u8], usize>,
    leads: Vec<Lead>,
    /// A column after another, and then one for the values that nobody reads.
    cells: Vec<Span>,
    rows: usize,
    unread: usize,
    has_met_unknown: bool,
}

impl<'a> Keys<'a> {
    /// Room for `rows` objects, whose keys are among `known`. Those in `read` get a column each.
    pub fn new(known: impl Iterator<Item = &'a str>, read: impl Iterator<Item = &'a str>, rows: usize) -> Self {
        let mut columns: HashMap<&[u8], usize> = read.map(str::as_bytes).zip(0..).collect();
        let unread = columns.len();
        known.for_each(|name| _ = columns.entry(name.as_bytes()).or_insert(unread));
        let cells = vec![Span::default(); (unread + 1) * rows];
        Self { columns, leads: Vec::new(), cells, rows, unread, has_met_unknown: false }
    }

    /// Validates the object that starts at `at`, files its values under `row`, and gives the place after it.
    #[inline(always)]
    pub fn split(&mut self, scanner: Scanner, mut at: usize, row: usize) -> Option<usize> {
        let mut member = 0;
        loop {
            while let Some(lead) = self.leads.get(member).filter(|lead| lead.is_at(scanner.bytes, at)) {
                let start = at + lead.len;
                at = scanner.value(start, 1)?;
                self.cells[lead.column_start + row] = Span::new(start, at);
                member += 1;
            }
            let next = scanner.skip_space(at);
            match (scanner.bytes[next], member) {
                (b'}', 1..) => return Some(next + 1),
                (b',', 1..) | (b'{', 0) => {}
                _ => return None,
            }
            let key = scanner.skip_space(next + 1);
            if member == 0 && scanner.bytes[key] == b'}' {
                return Some(key + 1);
            }
            self.learn(scanner, at, key, member)?;
        }
    }

    /// Parses the key at `key`, and expects the text from `at` up to its value from now on.
    fn learn(&mut self, scanner: Scanner, at: usize, key: usize, member: usize) -> Option<()> {
        let bytes = scanner.bytes;
        let (key, value) = scanner.key(key).filter(|(_, value)| bytes[*value] > b' ')?;
        let column = self.columns.get(&*unescape(key.inner().of(bytes)));
        self.has_met_unknown |= column.is_none();
        let len = value - at;
        let lead = Lead {
            head: lane(bytes, at),
            spare: u32::MAX << len.min(16),
            tail: bytes[value.min(at + 16)..value].to_vec(),
            len,
            column_start: column.unwrap_or(&self.unread) * self.rows,
        };
        match self.leads.get_mut(member) {
            Some(known) => *known = lead,
            None => self.leads.push(lead),
        }
        Some(())
    }

    /// Forgets the values filed under `row`.
    pub fn clear(&mut self, row: usize) {
        self.cells.iter_mut().skip(row).step_by(self.rows).for_each(|cell| *cell = Span::default());
    }

    /// Adds a fault for each of `objects` that has a value under an unknown key, which is named after `prefix`.
    pub fn refuse_unknown(&self, bytes: &[u8], objects: &[Span], prefix: &str, faults: &mut Vec<Fault>) {
        let objects = objects.iter().enumerate().take_while(|_| self.has_met_unknown);
        for (row, object) in objects.filter(|(_, object)| object.of(bytes).starts_with(b"{")) {
            let mut unknown = None;
            Scanner::new(bytes).members(object.start as usize, 0, &mut |key, value| {
                let name = unescape(key.inner().of(bytes));
                if unknown.is_none() && value.of(bytes) != b"null" && !self.columns.contains_key(&*name) {
                    unknown = Some(missed(format!("earlier records had no key `{prefix}{}`", excerpt(&name))));
                }
            });
            faults.extend(unknown.map(|error| Fault { row, error }));
        }
    }

    /// The cells, a column after another.
    pub fn into_cells(self) -> Vec<Span> {
        self.cells
    }
}

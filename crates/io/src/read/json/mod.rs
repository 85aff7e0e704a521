//! JSON: an object on each line, or an array of objects.

mod brackets;
mod documents;
mod keys;
mod nested;
mod scan;
mod syntax;

use penstock_plan::Error;

pub use self::brackets::Brackets;
pub use self::documents::json_documents;
use self::keys::Keys;
pub use self::nested::convert;
use self::scan::{MOST_DEPTH, Scanner};
pub use self::syntax::Json;
use self::syntax::unescape;
use super::cells::Syntax;
use super::chunk::{Chunk, Style};
use super::instants::Moment;
use super::layout::Layout;
use super::records::{Records, Span, Utf8Check, not_utf8};
use super::scalar::Scalar;
use super::simd::accelerated;
use super::tally::{MOST_COLUMNS, MOST_NESTED_KEYS, Members, Tally};

/// How a file's records are set apart, or `None` if its start does not yet show.
pub fn style(start: &[u8], is_all: bool) -> Option<Style> {
    let Some((first, rest)) = start.trim_ascii_start().split_first() else { return is_all.then_some(Style::JsonLines) };
    let gap = &rest[..rest.len() - rest.trim_ascii_start().len()];
    match (first, rest.get(gap.len())) {
        (b'[' | b'{', None) if !is_all => None,
        (b'[', Some(b'{' | b']') | None) => Some(Style::JsonBrackets),
        (b'{', Some(b'"')) if gap.contains(&b'\n') || gap.contains(&b'\r') => Some(Style::JsonBrackets),
        (b'{', _) => style_of_objects(start.trim_ascii_start(), is_all),
        _ => Some(Style::JsonLines),
    }
}

/// An object that goes on past its first line is spread over several if it is valid, and else is a line that was cut.
fn style_of_objects(text: &[u8], is_all: bool) -> Option<Style> {
    let first_line = memchr::memchr(b'\n', text).unwrap_or(text.len());
    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<serde::de::IgnoredAny>();
    match values.next() {
        Some(Ok(_)) if values.byte_offset() > first_line => Some(Style::JsonBrackets),
        Some(Err(error)) if error.is_eof() && !is_all && first_line < text.len() => None,
        _ => Some(Style::JsonLines),
    }
}

/// Splits a chunk into valid objects, and finds the values of the keys that `layout` reads.
pub fn split(chunk: &Chunk, layout: &Layout) -> Records {
    let read = layout.read.iter().map(|read| read.column.name.as_str());
    let (keys, mut records) = objects(chunk, |rows| Keys::new(layout.names.iter().map(String::as_str), read, rows));
    if !layout.is_declared {
        keys.refuse_unknown(&chunk.buffer, &records.rows, "", &mut records.faults);
    }
    Records { cells: keys.into_cells(), ..records }
}

/// Counts a chunk's values, and gives its records.
pub fn tally(chunk: &Chunk, columns: &mut Members) -> Records {
    let (_, records) = objects(chunk, |rows| Keys::new(std::iter::empty(), std::iter::empty(), rows));
    let (scanner, json) = (Scanner::new(&chunk.buffer), Json::within(chunk.text()));
    for object in &records.rows {
        tally_members(scanner, json, *object, columns, MOST_COLUMNS);
    }
    records
}

fn tally_members(scanner: Scanner, json: Json, object: Span, members: &mut Members, most: usize) {
    scanner.members(object.start as usize, 0, &mut |key, value| {
        if let Some(tally) = members.entry(&unescape(key.inner().of(scanner.bytes)), most) {
            tally_value(scanner, json, value, tally);
        }
    });
}

fn tally_value(scanner: Scanner, json: Json, value: Span, tally: &mut Tally) {
    match scanner.bytes[value.start as usize] {
        b'{' => tally_members(scanner, json, value, tally.members.get_or_insert_default(), MOST_NESTED_KEYS),
        b'[' => {
            let items = tally.items.get_or_insert_default();
            scanner.items(value.start as usize, 0, &mut |item| tally_value(scanner, json, item, items));
        }
        b'"' => {
            tally.count_date(|| Moment::of(&json.text(value.of(scanner.bytes))?));
            tally.count(Scalar::Word);
        }
        _ => tally.count(json.scalar(value.of(scanner.bytes))),
    }
}

/// Validates every record, and sorts the good ones' values with the [`Keys`] that `keys` makes for so many rows.
fn objects<'a>(chunk: &Chunk, keys: impl FnOnce(usize) -> Keys<'a>) -> (Keys<'a>, Records) {
    let bracketed = matches!(chunk.head.style, Style::JsonBrackets).then(|| Brackets::records(chunk.text()));
    let stride = bracketed.as_ref().map_or(chunk.lines + 1, Vec::len);
    let mut keys = keys(stride);
    let mut records = Records { rows: Vec::with_capacity(stride), stride, ..Records::default() };
    let (bytes, utf8) = (chunk.buffer.as_slice(), Utf8Check::new(chunk.text()));
    let Some(bracketed) = bracketed else {
        accelerated(
            #[inline(always)]
            || split_lines(chunk, utf8, &mut keys, &mut records),
        );
        return (keys, records);
    };
    for record in bracketed {
        let end = keys.split(Scanner::new(bytes), record.start as usize, records.rows.len());
        if end == Some(record.end as usize) && utf8.passes(bytes, record) {
            records.rows.push(record);
        } else {
            refuse(bytes, record, &mut keys, &mut records);
        }
    }
    (keys, records)
}

#[inline(always)]
fn split_lines(chunk: &Chunk, utf8: Utf8Check, keys: &mut Keys, records: &mut Records) {
    let (bytes, line_end) = (chunk.buffer.as_slice(), chunk.head.line_end);
    let scanner = Scanner::of_lines(bytes, line_end);
    let mut start = scanner.skip_space(0);
    while start < chunk.len {
        let end = match keys.split(scanner, start, records.rows.len()).map(|end| scanner.skip_space(end)) {
            Some(end) if (bytes[end] == line_end || end == chunk.len) && utf8.passes(bytes, Span::new(start, end)) => {
                records.rows.push(Span::new(start, end));
                end
            }
            _ => {
                let end = memchr::memchr(line_end, &chunk.text()[start..]).map_or(chunk.len, |len| start + len);
                if end > start {
                    refuse(bytes, Span::new(start, end), keys, records);
                }
                end
            }
        };
        start = scanner.skip_space(end + 1);
    }
}

#[cold]
fn refuse(bytes: &[u8], record: Span, keys: &mut Keys, records: &mut Records) {
    keys.clear(records.rows.len());
    records.malformed.push((record, diagnose(record.of(bytes))));
}

/// Says what is wrong with a record that the scanner refused.
fn diagnose(record: &[u8]) -> Error {
    if str::from_utf8(record).is_err() {
        return not_utf8();
    }
    let problem = match serde_json::from_slice::<serde_json::Value>(record) {
        Ok(value) if !value.is_object() => "the record is not a JSON object".into(),
        Err(error) if !error.to_string().starts_with("recursion limit") => {
            let (text, place) = (error.to_string(), format!(" line {} column {}", error.line(), error.column()));
            let text =
                if error.line() == 1 { text.replace(&place, &format!(" column {}", error.column())) } else { text };
            format!("the record is not valid JSON: {text}")
        }
        _ => format!("the record is nested more than {MOST_DEPTH} deep"),
    };
    Error::data(problem).with_help("correct it, or set it aside with `error_handling`")
}

/// Whether `text` is one whole object, so that nothing more could belong to it.
pub fn is_whole(text: &[u8]) -> bool {
    text.trim_ascii_end().ends_with(b"}") && serde_json::from_slice::<&serde_json::value::RawValue>(text).is_ok()
}

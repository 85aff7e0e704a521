//! Python's operations on text. A row that Python would raise on, or might treat otherwise, is null.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, Int64Array, StringViewBuilder};
use arrow::compute::nullif;
use arrow::datatypes::DataType::Int64;
use datafusion_common::ScalarValue;
use penstock_plan::Result;
use penstock_plan::types::TEXT;

use super::translate::{library, untranslated};
use crate::node::{Effect, Node};

/// A method of text, whose arguments are text too.
pub fn method(subject: Node, name: &str, arguments: &[Node]) -> Result<Node> {
    let is_word =
        |node: &Node| matches!(node.as_literal(), Some(ScalarValue::Utf8View(Some(text))) if !text.is_empty());
    let all = |subject| [&[subject], arguments].concat();
    match (name, arguments) {
        ("lower" | "upper", []) => {
            library(name, [unless(subject, |text| !text.is_ascii() && !text.chars().all(has_settled_case))])
        }
        ("strip", []) => Ok(part(subject, |text| Some(text.trim_matches(is_space)))),
        ("lstrip", []) => Ok(part(subject, |text| Some(text.trim_start_matches(is_space)))),
        ("rstrip", []) => Ok(part(subject, |text| Some(text.trim_end_matches(is_space)))),
        ("strip", [characters]) if is_word(characters) => library("btrim", all(subject)),
        ("lstrip", [characters]) if is_word(characters) => library("ltrim", all(subject)),
        ("rstrip", [characters]) if is_word(characters) => library("rtrim", all(subject)),
        ("split", []) => {
            library(name, [unless(subject, |text| text.bytes().fold(false, |found, byte| found | is_separator(byte)))])
        }
        ("split", [word]) | ("replace", [word, _]) if is_word(word) => library(name, all(subject)),
        ("startswith", [_]) => library("starts_with", all(subject)),
        ("endswith", [_]) => library("ends_with", all(subject)),
        _ => Err(untranslated()),
    }
}

/// The four control characters that are whitespace in Python, and not in Unicode.
fn is_separator(byte: u8) -> bool {
    (0x1c..=0x1f).contains(&byte)
}

fn is_space(character: char) -> bool {
    character.is_whitespace() || u8::try_from(character).is_ok_and(is_separator)
}

/// Whether its upper and lower case are the same in every version of Unicode that Python or Rust may know: European
/// Latin, Cyrillic, punctuation, Chinese, Japanese, Korean and emoji.
fn has_settled_case(character: char) -> bool {
    matches!(character as u32, ..0x180 | 0x400..0x460 | 0x2000..0x2100 | 0x3000..0xa000 | 0xac00..0xd7a4 | 0x1f300..0x1fb00)
}

/// Text, with null for that which is doubtful.
fn unless(texts: Node, is_doubtful: impl Fn(&str) -> bool + Send + Sync + 'static) -> Node {
    texts.map(TEXT, Effect::Pure, move |texts| {
        let doubts = BooleanArray::from_unary(texts.as_string_view(), &is_doubtful);
        Ok(if doubts.true_count() == 0 { texts.clone() } else { nullif(texts, &doubts)? })
    })
}

fn part(texts: Node, cut: impl Fn(&str) -> Option<&str> + Send + Sync + 'static) -> Node {
    texts.map(TEXT, Effect::Pure, move |texts| {
        let mut parts = StringViewBuilder::with_capacity(texts.len());
        parts.extend(texts.as_string_view().iter().map(|text| cut(text?)));
        Ok(Arc::new(parts.finish()))
    })
}

/// Where the character at an index starts, if there is one. Negative indices count back from the end.
fn offset(text: &str, index: i64) -> Option<usize> {
    let mut starts = text.char_indices().map(|(start, _)| start);
    if index < 0 {
        starts.nth_back(usize::try_from(-(index + 1)).ok()?)
    } else {
        starts.nth(usize::try_from(index).ok()?)
    }
}

pub fn character(texts: Node, index: i64) -> Node {
    part(texts, move |text| {
        let rest = &text[offset(text, index)?..];
        rest.get(..rest.chars().next()?.len_utf8())
    })
}

pub fn slice(texts: Node, start: Option<i64>, end: Option<i64>) -> Node {
    part(texts, move |text| {
        let clamped = |index| offset(text, index).unwrap_or(if index < 0 { 0 } else { text.len() });
        Some(text.get(start.map_or(0, clamped)..end.map_or(text.len(), clamped)).unwrap_or_default())
    })
}

/// `int`, of plain digits.
pub fn integer(texts: Node) -> Node {
    texts.map(Int64, Effect::Pure, |texts| {
        Ok(Arc::new(texts.as_string_view().iter().map(|text| text?.trim_ascii().parse().ok()).collect::<Int64Array>()))
    })
}

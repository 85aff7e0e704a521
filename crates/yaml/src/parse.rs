//! Builds the tree from the YAML parser's events.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use penstock_plan::{Error, Place, Result};
use saphyr_parser::{Event, Parser, ScalarStyle, Span, StrInput, Tag};

use crate::tree::{Entry, Node, Scalar, Value};
use crate::verbatim;

/// How deep lists and maps may nest.
pub const MAX_DEPTH: usize = 128;
/// How many values aliases may add to a document.
const MAX_ALIASED_VALUES: usize = 1_000_000;
/// Long text counts against that limit as one value for each of this many bytes.
const BYTES_PER_VALUE: usize = 100;

/// Reads the one document in `text`. `locate` says where a stretch of it was written.
pub fn parse(text: &str, locate: &dyn Fn(Range<usize>) -> Place) -> Result<Node> {
    let offsets = if text.is_ascii() { Vec::new() } else { text.char_indices().map(|(at, _)| at).collect() };
    let parser = Parser::new_from_str(text);
    Builder { parser, text, offsets, locate, anchors: HashMap::new(), aliased: 0 }.document()
}

/// Reads YAML that is plain data, with no Jinja. `name` is what errors call it.
pub fn parse_plain(name: &str, text: &str) -> Result<Node> {
    let whole = Place { file: name.into(), text: text.into(), span: 0..text.len() };
    parse(text, &|span| Place { span, ..whole.clone() })
}

/// The same, from a file.
pub fn parse_file(path: &Path) -> Result<Node> {
    parse_plain(&path.display().to_string(), &read(path)?)
}

/// A file's text, less a byte-order mark.
pub fn read(path: &Path) -> Result<String> {
    if let Some(url) = path.to_str().filter(|path| penstock_store::is_url(path)) {
        return penstock_store::read_text(url);
    }
    let text = std::fs::File::open(path).and_then(penstock_store::decode_text);
    text.map_err(|error| Error::io(format_args!("read the file {}", path.display()), &error))
}

/// A map, or else the map that a piece of text spells.
pub fn map_or_its_text(node: &Node) -> Result<Node> {
    let parsed = match node.as_text() {
        Some(text) => parse(text, &|_| node.place.clone())?,
        None => node.clone(),
    };
    parsed.map()?;
    Ok(parsed)
}

/// A node, with the size that it would have if its aliases were written out.
#[derive(Clone)]
struct Measured {
    node: Node,
    values: usize,
    height: usize,
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    /// The parser counts characters. This is the byte that each starts at, unless the two are the same.
    offsets: Vec<usize>,
    locate: &'a dyn Fn(Range<usize>) -> Place,
    anchors: HashMap<usize, Measured>,
    aliased: usize,
}

impl<'a> Builder<'a> {
    fn place(&self, span: Span) -> Place {
        let byte = |character: usize| match self.offsets.is_empty() {
            true => character.min(self.text.len()),
            false => self.offsets.get(character).copied().unwrap_or(self.text.len()),
        };
        (self.locate)(byte(span.start.index())..byte(span.end.index()))
    }

    fn error(&self, span: Span, message: impl Into<String>) -> Error {
        Error::pipeline(message).at(self.place(span))
    }

    fn next(&mut self) -> Result<(Event<'a>, Span)> {
        let event = self.parser.next_event().unwrap_or(Ok((Event::StreamEnd, Span::default())));
        event.map_err(|cause| {
            let error = self.error(Span::empty(*cause.marker()), format!("invalid YAML: {}", cause.info()));
            let at = error.place().and_then(|place| place.text.get(place.span.start..)).unwrap_or_default();
            let needs_quotes = at.starts_with(['*', '`', '@', '%', ':']);
            if needs_quotes { error.with_help("if this is part of some text, put that in quotes") } else { error }
        })
    }

    fn document(&mut self) -> Result<Node> {
        let mut root = None;
        loop {
            match self.next()? {
                (Event::StreamEnd, span) => return root.ok_or_else(|| self.error(span, "the document is empty")),
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing, _) => {}
                (event, span) => match self.node(event, span, 0)?.node {
                    node if node.is_null() => {}
                    node if root.is_none() => root = Some(node),
                    node => return Err(node.error("a second YAML document").with_help("keep one pipeline in a file")),
                },
            }
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Measured> {
        self.check_depth(depth, span)?;
        let (measured, anchor) = match event {
            Event::Alias(anchor) => return self.alias(anchor, span, depth),
            Event::Scalar(text, style, anchor, tag) => (self.scalar(&text, style, tag.as_deref(), span)?, anchor),
            Event::SequenceStart(anchor, _) => (self.collection(span, depth, |items| Ok(list(items)))?, anchor),
            Event::MappingStart(anchor, _) => (self.collection(span, depth, map)?, anchor),
            _ => return Err(self.error(span, "invalid YAML: expected a value")),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, measured.clone());
        }
        Ok(measured)
    }

    fn check_depth(&self, depth: usize, span: Span) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(self.error(span, format!("the document nests more than {MAX_DEPTH} levels deep")));
        }
        Ok(())
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Result<Measured> {
        let target =
            self.anchors.get(&anchor).ok_or_else(|| self.error(span, "this alias is inside its own anchor"))?;
        self.check_depth(depth + target.height, span)?;
        self.aliased += target.values;
        if self.aliased > MAX_ALIASED_VALUES {
            let error = self.error(span, format!("aliases expand to more than {MAX_ALIASED_VALUES} values"));
            return Err(error.with_help("keep large data in a file, and read it"));
        }
        Ok(target.clone())
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>, span: Span) -> Result<Measured> {
        let is_plain = style == ScalarStyle::Plain && !text.contains(verbatim::TEXT_MARK);
        let text = verbatim::restore(text);
        let scalar = match tag.map(|tag| (tag.is_yaml_core_schema(), tag.suffix.as_str())) {
            None if is_plain => Scalar::of_plain(&text),
            None | Some((true, "str" | "timestamp")) => Scalar::Text,
            Some((true, "float")) => text.parse().map_or_else(|_| Scalar::of_plain(&text), Scalar::Float),
            Some((true, "int" | "bool" | "null")) => Scalar::of_plain(&text),
            Some((_, tag)) => {
                let error = self.error(span, format!("the YAML tag `{tag}` is not supported"));
                return Err(error.with_help("put quotes around text that starts with `!`"));
            }
        };
        let values = 1 + text.len() / BYTES_PER_VALUE;
        Ok(Measured {
            node: Node { value: Value::Scalar(text.into(), scalar), place: self.place(span) },
            values,
            height: 0,
        })
    }

    fn collection(&mut self, start: Span, depth: usize, build: fn(Vec<Node>) -> Result<Value>) -> Result<Measured> {
        let (mut children, mut values, mut height) = (Vec::new(), 1, 0);
        let end = loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, end) => break end,
                (event, span) => {
                    let child = self.node(event, span, depth + 1)?;
                    values += child.values;
                    height = height.max(child.height + 1);
                    children.push(child.node);
                }
            }
        };
        let place = self.place(Span::new(start.start, end.end));
        Ok(Measured { node: Node { value: build(children)?, place }, values, height })
    }
}

fn list(items: Vec<Node>) -> Value {
    Value::List(items.into())
}

/// Pairs keys with their values. A key that `<<` merges in gives way to the map's own, and to one merged before it.
fn map(children: Vec<Node>) -> Result<Value> {
    let (mut own, mut taken) = (Vec::new(), HashSet::new());
    for [key_node, node] in children.as_chunks().0 {
        let Value::Scalar(key, _) = &key_node.value else {
            return Err(key_node.expected("a name as the key"));
        };
        let entry = Entry { key: key.clone(), place: key_node.place.clone(), node: node.clone() };
        if !taken.insert(key.clone()) {
            return Err(entry.error(format!("the key `{key}` is given twice")).with_help("remove one of them"));
        }
        own.push(entry);
    }
    let mut entries = Vec::with_capacity(own.len());
    for entry in own {
        if &*entry.key != "<<" {
            entries.push(entry);
            continue;
        }
        for merged in entry.node.one_or_list() {
            entries.extend(merged.map()?.iter().filter(|entry| taken.insert(entry.key.clone())).cloned());
        }
    }
    Ok(Value::Map(entries.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Node> {
        parse(text, &|span| Place { file: "test".into(), text: text.into(), span })
    }

    #[test]
    fn a_maps_own_keys_win_over_merged_ones_and_the_first_merge_over_the_second() {
        let root = read("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}").unwrap();
        assert_eq!(root.require("c").unwrap().to_json().unwrap(), json!({"x": 3, "y": 1, "z": 2}));
    }

    #[test]
    fn places_count_bytes_after_text_that_is_not_ascii() {
        let text = "# größe 🐸\na: 'é' # ñ\nb: |\n  żabia\nc: Köln é\nd: [é, here]\n";
        let root = read(text).unwrap();
        assert_eq!(&text[root.require("d").unwrap().list().unwrap()[1].place.span.clone()], "here");
    }

    #[test]
    fn aliases_can_neither_multiply_nor_nest_past_the_limits() {
        let laughs: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        assert!(read(&format!("a0: &a0 x\n{laughs}")).unwrap_err().message().contains("aliases expand"));
        let tower: String = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
        assert!(read(&format!("a0: &a0 x\n{tower}")).unwrap_err().message().contains("128 levels"));
        assert!(read("a: &a [*a]").unwrap_err().message().contains("its own anchor"));
    }
}

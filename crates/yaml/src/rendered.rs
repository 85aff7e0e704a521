//! A pipeline's YAML after Jinja, and where each part of it was written.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use minijinja::{OutputSpan, OutputSpanKind};
use parking_lot::Mutex;
use penstock_plan::Place;
use serde::{Deserialize, Serialize};

use crate::blame::find_word;

/// The text of each file that was rendered, by the name that it was asked for.
#[derive(Default)]
pub struct Files(Mutex<HashMap<String, Arc<str>>>);

impl Files {
    /// Keeps a file's text, and gives the part that Jinja reads.
    pub fn add(&self, name: &str, text: &str) -> String {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        self.0.lock().insert(name.into(), text.into());
        text[heading_length(text)..].into()
    }

    /// The place of the part of a file that Jinja read.
    fn body(&self, name: &str) -> Place {
        let text = self.0.lock().get(name).cloned().unwrap_or_default();
        Place { file: name.into(), span: heading_length(&text)..text.len(), text }
    }

    /// The place of a stretch of that part.
    pub fn within(&self, name: &str, span: Range<usize>) -> Place {
        let body = self.body(name);
        Place { span: body.span.start + span.start..body.span.start + span.end, ..body }
    }

    /// Whether any of them has this word in the part that Jinja read.
    pub fn mention(&self, word: &str) -> bool {
        self.0.lock().values().any(|text| find_word(&text[heading_length(text)..], word).is_some())
    }
}

/// The comment and blank lines at the top of a file, which Beam drops before rendering.
fn heading_length(text: &str) -> usize {
    text.split_inclusive('\n').take_while(|line| line.starts_with('#') || line.trim().is_empty()).map(str::len).sum()
}

/// A pipeline's YAML, with its Jinja rendered. It can be sent to another process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rendered {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
    spans: Vec<Span>,
    /// The text of each file that has a part in it, and where the part that Jinja read starts.
    files: HashMap<Arc<str>, (Arc<str>, usize)>,
}

/// A stretch of the YAML that one stretch of one file gave.
#[derive(Clone, Serialize, Deserialize)]
struct Span {
    start: usize,
    file: Arc<str>,
    source: Range<usize>,
    is_raw: bool,
}

impl From<&OutputSpan> for Span {
    fn from(span: &OutputSpan) -> Self {
        let is_raw = span.kind() == OutputSpanKind::Raw;
        Self { start: span.output_range().start, file: span.name().into(), source: span.source_range(), is_raw }
    }
}

impl Rendered {
    /// What Jinja made of the file at `path`, and of the others in `files`.
    pub(crate) fn new(path: &Path, text: String, spans: &[OutputSpan], files: &Files) -> Self {
        let own = path.display().to_string();
        let names: HashSet<&str> = spans.iter().map(OutputSpan::name).chain([own.as_str()]).collect();
        let files =
            names.into_iter().map(|name| files.body(name)).map(|body| (body.file, (body.text, body.span.start)));
        Self { path: path.into(), text, files: files.collect(), spans: spans.iter().map(Span::from).collect() }
    }

    /// Where a stretch of the YAML was written: in the template, or in a file that it includes.
    pub(crate) fn locate(&self, range: Range<usize>) -> Place {
        let span_at = |at| self.spans[..self.spans.partition_point(|span| span.start <= at)].last();
        let (Some(first), Some(last)) = (span_at(range.start), span_at(range.end.saturating_sub(1).max(range.start)))
        else {
            return self.place(&self.path.display().to_string().into(), 0..0);
        };
        let in_source = |span: &Span, at: usize| {
            let start = span.source.start + at.saturating_sub(span.start);
            if span.is_raw { start..start } else { span.source.clone() }
        };
        let start = in_source(first, range.start).start;
        let end = if first.file == last.file { in_source(last, range.end).end } else { start };
        self.place(&first.file, start..end.max(start))
    }

    fn place(&self, file: &Arc<str>, span: Range<usize>) -> Place {
        let (text, start) = self.files.get(file).cloned().unwrap_or_default();
        Place { file: file.clone(), text, span: start + span.start..start + span.end }
    }
}

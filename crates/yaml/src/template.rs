//! Renders a pipeline's Jinja, and remembers where each part of the result was written.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use chrono::{Local, NaiveDateTime, Utc};
use minijinja::value::{Object, Serde, from_args};
use minijinja::{AutoEscape, Environment, ErrorKind, OutputSpan, OutputSpanKind, State, UndefinedBehavior, Value};
use penstock_plan::{Error, Place, Result};

use crate::verbatim;

/// The most instructions that rendering may take.
const FUEL: u64 = 10_000_000;

/// The values of a pipeline's template variables.
#[derive(Clone, Debug, Default)]
pub struct Variables {
    /// Values of any type, pasted into the YAML as Beam pastes them.
    pub json: BTreeMap<String, serde_json::Value>,
    /// Text, which arrives as it was given whatever it would mean in YAML. It wins over `json`.
    pub text: BTreeMap<String, String>,
}

/// The text of each file that was rendered, by the name that it was asked for.
#[derive(Default)]
struct Files(Mutex<HashMap<String, Arc<str>>>);

impl Files {
    /// Keeps a file's text, and gives the part that Jinja reads.
    fn add(&self, name: &str, text: &str) -> String {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(name.into(), text.into());
        text[heading_length(text)..].into()
    }

    /// The place of the part of a file that Jinja read.
    fn body(&self, name: &str) -> Place {
        let text = self.0.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned().unwrap_or_default();
        Place { file: name.into(), span: heading_length(&text)..text.len(), text }
    }
}

/// The comment and blank lines at the top of a file, which Beam drops before rendering.
fn heading_length(text: &str) -> usize {
    text.split_inclusive('\n').take_while(|line| line.starts_with('#') || line.trim().is_empty()).map(str::len).sum()
}

fn within(body: &Place, span: Range<usize>) -> Place {
    Place { span: body.span.start + span.start..body.span.start + span.end, ..body.clone() }
}

/// A pipeline's YAML.
pub struct Rendered {
    pub text: String,
    spans: Vec<OutputSpan>,
    bodies: HashMap<String, Place>,
    main: Place,
}

impl Rendered {
    /// Where a stretch of the YAML was written: in the template, or in a file that it includes.
    pub fn locate(&self, range: Range<usize>) -> Place {
        let span_at = |at| self.spans[..self.spans.partition_point(|span| span.output_range().start <= at)].last();
        let (Some(first), Some(last)) = (span_at(range.start), span_at(range.end.saturating_sub(1).max(range.start)))
        else {
            return within(&self.main, 0..0);
        };
        let in_source = |span: &OutputSpan, at: usize| {
            let start = span.source_range().start + at.saturating_sub(span.output_range().start);
            if span.kind() == OutputSpanKind::Raw { start..start } else { span.source_range() }
        };
        let start = in_source(first, range.start).start;
        let end = if first.name() == last.name() { in_source(last, range.end).end } else { start };
        within(self.bodies.get(first.name()).unwrap_or(&self.main), start..end.max(start))
    }
}

/// Renders `text`, which was read from `path`.
pub fn render(path: &Path, text: &str, variables: &Variables) -> Result<Rendered> {
    let (name, files) = (path.display().to_string(), Arc::new(Files::default()));
    let body = files.add(&name, text);
    let environment = environment(path, variables, files.clone());
    let json = variables.json.iter().map(|(key, value)| (key.clone(), Value::from(Serde(value))));
    let texts = variables.text.iter().map(|(key, text)| (key.clone(), Value::from(text.clone())));
    let context = Value::from_pairs(json.chain(texts));
    let (text, spans) = environment
        .template_from_named_str(&name, &body)
        .and_then(|template| template.render_with_spans(context))
        .map_err(|error| describe(&error, &files))?;
    let mut bodies = HashMap::new();
    for span in &spans {
        bodies.entry(span.name().to_owned()).or_insert_with(|| files.body(span.name()));
    }
    Ok(Rendered { text, spans, bodies, main: files.body(&name) })
}

fn environment(path: &Path, variables: &Variables, files: Arc<Files>) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_debug(true);
    environment.set_fuel(Some(FUEL));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.add_global("datetime", datetime_module());
    environment.set_unknown_method_callback(filter_as_method);

    let texts: Vec<String> = variables.text.values().cloned().collect();
    environment.set_formatter(move |output, state, value| match value.as_str() {
        Some(text) if !value.is_safe() && texts.iter().any(|given| given == text) => {
            Ok(output.write_str(&verbatim::protect(text))?)
        }
        _ => minijinja::escape_formatter(output, state, value),
    });

    let folder = path.parent().map(Path::to_owned).unwrap_or_default();
    environment.set_loader(move |name| {
        let Some(found) = [name.into(), folder.join(name)].into_iter().find(|path| path.is_file()) else {
            return Ok(None);
        };
        let text = std::fs::read_to_string(found).map_err(|error| {
            minijinja::Error::new(ErrorKind::InvalidOperation, format!("can't read {name}: {error}"))
        })?;
        Ok(Some(files.add(name, &text)))
    });
    environment
}

/// Python's common methods, such as `items`, `split` and `upper`, are filters of the same names.
fn filter_as_method(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, minijinja::Error> {
    let args: Vec<Value> = std::iter::once(value).chain(args).cloned().collect();
    state.apply_filter(method, &args).map_err(|error| match error.kind() {
        ErrorKind::UnknownFilter => ErrorKind::UnknownMethod.into(),
        _ => error,
    })
}

fn describe(mut error: &minijinja::Error, files: &Files) -> Error {
    // A fault in an included file is wrapped in one that points at the `include`.
    while let Some(inner) = std::error::Error::source(error).and_then(|source| source.downcast_ref()) {
        error = inner;
    }
    let detail = error.detail().unwrap_or_default();
    let described = match error.kind() {
        ErrorKind::UndefinedError => {
            let name = detail.split('`').nth(1).unwrap_or("NAME");
            let hint = match name.contains(['.', '[']) {
                true => "give it a value in `--jinja_variables`".into(),
                false => format!("give it a value with `-p {name}=VALUE`"),
            };
            Error::pipeline(format!("the template variable `{name}` is undefined")).with_help(hint)
        }
        ErrorKind::OutOfFuel => Error::pipeline(format!("the template takes more than {FUEL} instructions to render")),
        kind if detail.is_empty() => Error::pipeline(format!("in the template: {kind}")),
        kind => Error::pipeline(format!("in the template: {kind}: {detail}")),
    };
    match error.name().zip(error.range()) {
        Some((name, span)) => described.at(within(&files.body(name), span)),
        None => described,
    }
}

/// As much of Python's `datetime` as dates a path.
fn datetime_module() -> Value {
    let now = Utc::now();
    let giving = |time: NaiveDateTime| Value::from_function(move || Value::from_object(Moment(time)));
    let local = giving(now.with_timezone(&Local).naive_local());
    let class = Value::from_pairs([("now", local.clone()), ("today", local), ("utcnow", giving(now.naive_utc()))]);
    Value::from_pairs([("datetime", class)])
}

#[derive(Debug)]
struct Moment(NaiveDateTime);

impl Object for Moment {
    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, args: &[Value]) -> Result<Value, minijinja::Error> {
        let (format,): (&str,) = match method {
            "strftime" => from_args(args)?,
            "isoformat" => ("%Y-%m-%dT%H:%M:%S.%f",),
            _ => return Err(ErrorKind::UnknownMethod.into()),
        };
        let mut text = String::new();
        // Python's `%f` is microseconds.
        write!(text, "{}", self.0.format(&format.replace("%f", "%6f"))).map_err(|_| {
            minijinja::Error::new(ErrorKind::InvalidOperation, format!("`{format}` is not a format of a local time"))
        })?;
        Ok(text.into())
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.0.format("%Y-%m-%d %H:%M:%S%.6f"))
    }
}

//! Renders a pipeline's Jinja.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, State, UndefinedBehavior, Value};
use penstock_plan::log::say;
use penstock_plan::{Error, Result};

use crate::datetime::{self, Moment};
use crate::parse::MAX_DEPTH;
use crate::rendered::{Files, Rendered};
use crate::tree::Node;
use crate::{parameters, verbatim};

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

/// Renders `text`, which was read from `path`.
pub fn render(path: &Path, text: &str, variables: &Variables) -> Result<Rendered> {
    let files = Arc::new(Files::default());
    let environment = environment(path, variables.text.values().cloned().collect(), verbatim::protect, files.clone());
    let json = variables.json.iter().map(|(key, value)| (key.clone(), Value::from(Serde(value))));
    let texts = variables.text.iter().map(|(key, text)| (key.clone(), Value::from(text.clone())));
    let rendered = render_in(&environment, &files, path, text, Value::from_pairs(json.chain(texts)))?;
    // Misspelt, a variable that has a default would go unnoticed.
    for name in variables.text.keys().filter(|name| !files.mention(name)) {
        say(format_args!("warning: {} has no variable `{name}`, so its value is not used", path.display()));
    }
    Ok(rendered)
}

/// Renders a template, in which all text that Jinja prints is marked as a parameter's, but for the very values that
/// are `trusted`. A variable with no value prints nothing.
pub fn render_guarded(
    path: &Path,
    text: &str,
    values: &BTreeMap<String, serde_json::Value>,
    trusted: &BTreeSet<String>,
) -> Result<Rendered> {
    let files = Arc::new(Files::default());
    let mut environment = environment(path, HashSet::new(), verbatim::protect, files.clone());
    let (mut context, mut vouched) = (Vec::new(), Vec::new());
    for (name, value) in values {
        let shared = value.as_str().filter(|_| trusted.contains(name)).map(Arc::<str>::from);
        context.push((name.clone(), shared.clone().map_or_else(|| Value::from(Serde(value)), Value::from)));
        vouched.extend(shared);
    }
    environment.set_undefined_behavior(UndefinedBehavior::Lenient);
    // Every value is printed as YAML already.
    environment.add_filter("tojson", |value: Value| value);
    environment.add_filter("fromjson", |text: &str| {
        let invalid = |cause| minijinja::Error::new(ErrorKind::InvalidOperation, format!("it is not JSON: {cause}"));
        text.parse().map(|json: serde_json::Value| Value::from(Serde(&json))).map_err(invalid)
    });
    environment.add_filter("refuse", |why: String| -> Result<(), _> {
        Err(minijinja::Error::new(ErrorKind::InvalidOperation, why))
    });
    // By address, so that equal text from another parameter is not trusted too.
    let paste = move |text: &str| match vouched.iter().any(|known| std::ptr::eq(&**known, text)) {
        true => as_text(text),
        false => parameters::marked(text),
    };
    environment.set_formatter(move |output, _, value| match value.as_str().filter(|_| value.is_safe()) {
        Some(yaml) => Ok(output.write_str(yaml)?),
        None if value.is_none() || value.is_undefined() => Ok(()),
        None => Ok(output.write_str(&as_yaml(value, &paste, 0)?)?),
    });
    render_in(&environment, &files, path, text, Value::from_pairs(context))
}

/// Text as it is pasted for YAML to read exactly it, and never as a number or a null.
fn as_text(text: &str) -> String {
    format!("{}{}", verbatim::TEXT_MARK, verbatim::protect(text))
}

/// A value on one line, with each text in it as `paste` gives it.
fn as_yaml(value: &Value, paste: &dyn Fn(&str) -> String, depth: usize) -> Result<String, minijinja::Error> {
    if depth > MAX_DEPTH {
        return Err(minijinja::Error::new(ErrorKind::InvalidOperation, "the value nests too deep"));
    }
    let listed = |item: &dyn Fn(&Value) -> Result<String, minijinja::Error>| {
        value.try_iter()?.map(|it| item(&it)).collect::<Result<Vec<_>, _>>().map(|items| items.join(", "))
    };
    let inner = |value: &Value| as_yaml(value, paste, depth + 1);
    let member = |key: &Value| Ok(format!("{}: {}", inner(key)?, inner(&value.get_item(key)?)?));
    Ok(match (Moment::of(value), value.as_str(), value.kind()) {
        (Some(moment), ..) => moment.text()?,
        (_, Some(text), _) => paste(text),
        (.., ValueKind::None | ValueKind::Undefined) => "null".into(),
        (.., ValueKind::Bool) => value.is_true().to_string(),
        (.., ValueKind::Number) => value.to_string(),
        (.., ValueKind::Seq | ValueKind::Iterable) => format!("[{}]", listed(&inner)?),
        (.., ValueKind::Map) => format!("{{{}}}", listed(&member)?),
        _ => paste(&value.to_string()),
    })
}

fn render_in(environment: &Environment, files: &Files, path: &Path, text: &str, context: Value) -> Result<Rendered> {
    let name = path.display().to_string();
    let body = files.add(&name, text);
    let (text, spans) = environment
        .template_from_named_str(&name, &body)
        .and_then(|template| template.render_with_spans(context))
        .and_then(|rendered| datetime::check_hidden(&rendered.0).map(|()| rendered))
        .map_err(|error| describe(&error, files))?;
    Ok(Rendered::new(path, text, &spans, files))
}

/// Renders parts of a provider's body, with a step's config as the variables.
pub struct Filler {
    environment: Environment<'static>,
    context: Value,
}

impl Filler {
    /// `path` is the provider's file. Each text in `config` arrives as text, whatever it would mean in YAML.
    /// `marked` has those that hold a template's parameters, each with what to paste for it.
    pub fn new(path: &Path, config: serde_json::Value, marked: HashMap<String, String>) -> Self {
        let (mut texts, mut waiting) = (HashSet::new(), vec![&config]);
        while let Some(value) = waiting.pop() {
            texts.extend(value.as_str().map(String::from));
            waiting.extend(value.as_array().into_iter().flatten());
            waiting.extend(value.as_object().into_iter().flat_map(|members| members.values()));
            texts.extend(value.as_object().into_iter().flat_map(|members| members.keys().cloned()));
        }
        let mut environment = environment(path, texts.clone(), as_text, Arc::default());
        if !marked.is_empty() {
            // Text that is not in the config may have been made from a parameter.
            let paste = move |text: &str| match marked.get(text) {
                Some(marked) => marked.clone(),
                None if texts.contains(text) => as_text(text),
                None => parameters::marked(text),
            };
            environment.set_formatter(move |output, _, value| Ok(output.write_str(&as_yaml(value, &paste, 0)?)?));
        }
        Self { environment, context: Value::from(Serde(&config)) }
    }

    /// Renders the text of `node`.
    pub fn fill(&self, node: &Node) -> Result<String> {
        let rendered = self.environment.render_str(node.text()?, &self.context);
        rendered.and_then(|text| datetime::check_hidden(&text).map(|()| text)).map_err(|cause| {
            let error = node.error(describe(&cause, &Files::default()).message());
            match cause.kind() {
                ErrorKind::UndefinedError => error.with_help("give it in the step's `config`, or use `| default(...)`"),
                _ => error,
            }
        })
    }
}

/// Each of `texts` is pasted in as `protect` gives it.
fn environment(
    path: &Path,
    texts: HashSet<String>,
    protect: fn(&str) -> String,
    files: Arc<Files>,
) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_debug(true);
    environment.set_fuel(Some(FUEL));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.add_global("datetime", datetime::module());
    environment.set_unknown_method_callback(filter_as_method);

    environment.set_formatter(move |output, state, value| match (Moment::of(value), value.as_str()) {
        (Some(moment), _) => Ok(output.write_str(&moment.text()?)?),
        (_, Some(text)) if !value.is_safe() && texts.contains(text) => Ok(output.write_str(&protect(text))?),
        _ => minijinja::escape_formatter(output, state, value),
    });

    let folder = path.parent().map(Path::to_owned).unwrap_or_default();
    environment.set_loader(move |name| {
        let Some(found) = [name.into(), folder.join(name)].into_iter().find(|path| path.is_file()) else {
            return Ok(None);
        };
        let text = std::fs::File::open(found).and_then(penstock_store::decode_text).map_err(|error| {
            minijinja::Error::new(ErrorKind::InvalidOperation, format!("can't read {name}: {error}"))
        })?;
        Ok(Some(files.add(name, &text)))
    });
    environment
}

/// Python's common methods, such as `items`, `split` and `upper`, are filters of the same names.
fn filter_as_method(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, minijinja::Error> {
    if let Some(moment) = Moment::of(value) {
        return moment.call(method, args);
    }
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
        Some((name, span)) => described.at(files.within(name, span)),
        None => described,
    }
}

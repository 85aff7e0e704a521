//! Reads what a template declares. It is plain YAML, since it says which variables the Jinja around it will have.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use penstock_plan::{Error, Result, suggest};
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::metadata::KINDS;
use crate::{Kind, Metadata, Parameter, Template, check};

const KEY: &str = "template";
const MAX_DEPTH: usize = 16;
const MAX_PARAMETERS: usize = 1000;

/// A `template:` block, or Google's `metadata.json`. Other keys describe it to other tools.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Declared {
    name: Option<String>,
    description: String,
    streaming: bool,
    parameters: Vec<Value>,
    one_of: Vec<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DeclaredParameter {
    name: String,
    #[serde(alias = "description")]
    label: Option<String>,
    #[serde(alias = "helpText")]
    help: Option<String>,
    #[serde(rename = "type", alias = "paramType")]
    kind: Option<String>,
    required: Option<bool>,
    #[serde(rename = "isOptional")]
    is_optional: Option<bool>,
    required_when: BTreeMap<String, Vec<String>>,
    #[serde(alias = "defaultValue")]
    default: Option<Value>,
    regexes: Vec<String>,
    #[serde(alias = "enumOptions")]
    choices: Vec<Value>,
    load: bool,
    #[serde(rename = "example")]
    _example: Option<IgnoredAny>,
    #[serde(rename = "order")]
    _order: Option<IgnoredAny>,
    #[serde(rename = "groupName")]
    _group: Option<IgnoredAny>,
    #[serde(rename = "customMetadata")]
    custom: BTreeMap<String, String>,
}

/// With no `template:` block, the declarations are those that `beside` gives; with none of those, the variables.
pub fn read(origin: &str, text: &str, beside: impl FnOnce() -> Result<Option<String>>) -> Result<Template> {
    let (declared, body) = match block(text) {
        Some(range) => {
            let blank = |lines: &str| "\n".repeat(lines.matches('\n').count());
            // After as many lines as in the file, so that the parser's errors name the right one.
            let header = blank(&text[..range.start]) + &text[range.clone()];
            let body = [&text[..range.start], &blank(&text[range.clone()]), &text[range.end..]].concat();
            (Some(to_json(&header).map(|mut document| document[KEY].take())), body)
        }
        None => (beside()?.map(|metadata| to_json(&metadata)), text.into()),
    };
    let metadata = match declared {
        Some(declared) => declared.and_then(|declared| metadata(origin, declared, &body)),
        None => Ok(presumed(origin, &body)),
    };
    let metadata = metadata.map_err(|error| error.within(format_args!("the template {origin}")))?;
    Ok(Template { metadata, origin: origin.into(), text: text.into(), body, is_built_in: false })
}

/// Whether a file is a template with parameters, and not a pipeline that only keeps an anchor under that key.
pub fn declares_parameters(text: &str) -> bool {
    block(text).is_some_and(|range| text[range].contains("parameters"))
}

/// The `template:` line, and the indented lines after it.
fn block(text: &str) -> Option<Range<usize>> {
    let mut lines =
        text.split_inclusive('\n').scan(0, |at, line| Some((std::mem::replace(at, *at + line.len()), line)));
    let (start, _) = lines.find(|(_, line)| line.strip_prefix(KEY).is_some_and(|rest| rest.starts_with(':')))?;
    let next = lines.find(|(_, line)| !line.starts_with([' ', '\t', '#', '\r', '\n']));
    Some(start..next.map_or(text.len(), |(at, _)| at))
}

fn metadata(origin: &str, declared: Value, body: &str) -> Result<Metadata> {
    let declared = Option::<Declared>::deserialize(declared).map_err(|cause| Error::pipeline(cause.to_string()))?;
    let Declared { name, description, streaming, parameters, one_of } = declared.unwrap_or_default();
    if parameters.len() > MAX_PARAMETERS {
        return Err(Error::pipeline(format!("it declares more than {MAX_PARAMETERS} parameters")));
    }
    let read = |declared: &Value| {
        let name = declared["name"].as_str().unwrap_or_default();
        parameter(declared).map_err(|error| error.within(format_args!("the parameter `{name}`")))
    };
    let parameters = parameters.iter().map(read).collect::<Result<_>>()?;
    let (name, description) = (name.unwrap_or_else(|| stem(origin)), description.trim().into());
    let metadata = Metadata { name, description, streaming, parameters, one_of };
    check_names(&metadata, body).map(|()| metadata)
}

fn parameter(declared: &Value) -> Result<Parameter> {
    let declared = DeclaredParameter::deserialize(declared).map_err(|cause| Error::pipeline(cause.to_string()))?;
    let is_word = declared.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_word || !declared.name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Err(Error::pipeline("it needs a `name` of letters, digits and `_`, with no digit first"));
    }
    let kind = |name: &String| {
        let hint = || suggest(name, KINDS.map(|(_, name, _)| name));
        Kind::named(name).ok_or_else(|| Error::pipeline(format!("unknown type `{name}`")).with_help(hint()))
    };
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let default_value = declared.default.as_ref().map(text).filter(|default| !default.is_empty());
    let may_be_absent = declared.default.is_some() || !declared.required_when.is_empty();
    let parameter = Parameter {
        help_text: declared.help.or(declared.label.clone()).unwrap_or_default().trim().into(),
        label: declared.label.unwrap_or_else(|| declared.name.clone()),
        name: declared.name,
        is_optional: default_value.is_some()
            || declared.is_optional.or(declared.required.map(|required| !required)).unwrap_or(may_be_absent),
        kind: declared.custom.get("type").or(declared.kind.as_ref()).map(kind).transpose()?.unwrap_or_default(),
        regexes: declared.regexes,
        default_value,
        choices: declared.choices.iter().map(|choice| text(choice.get("value").unwrap_or(choice))).collect(),
        required_when: declared.required_when,
        loads: declared.load,
    };
    parameter.regexes.iter().try_for_each(|pattern| check::whole(pattern).map(drop))?;
    let default = parameter.default_value.iter().try_for_each(|default| check::value(&parameter, default).map(drop));
    default.map_err(|error| error.within("its `default`")).map(|()| parameter)
}

/// Each name is declared once, and each that is used is declared.
fn check_names(metadata: &Metadata, body: &str) -> Result<()> {
    let mut names = BTreeSet::new();
    if let Some(twice) = metadata.parameters.iter().find(|parameter| !names.insert(parameter.name.as_str())) {
        return Err(Error::pipeline(format!("the parameter `{}` is declared twice", twice.name)));
    }
    let (variables, conditions) = (variables(body), metadata.parameters.iter().flat_map(|it| it.required_when.keys()));
    let mut used = variables.iter().chain(metadata.one_of.iter().flatten()).chain(conditions);
    match used.find(|name| !names.contains(name.as_str())) {
        Some(name) => {
            let error = Error::pipeline(format!("it uses `{name}`, which is not among its `parameters`"));
            Err(error.with_help(suggest(name, names)))
        }
        None => Ok(()),
    }
}

/// The variables that the Jinja reads and does not set. If it is not valid, rendering it will say why.
fn variables(body: &str) -> BTreeSet<String> {
    let environment = minijinja::Environment::new();
    let mut names = environment.template_from_str(body).map(|it| it.undeclared_variables(false)).unwrap_or_default();
    for given in environment.globals().map(|(name, _)| name).chain(["datetime"]) {
        names.remove(given);
    }
    names.into_iter().collect()
}

/// Each variable is a parameter, which is required unless the pipeline allows for its absence.
fn presumed(origin: &str, body: &str) -> Metadata {
    let tolerated = regex::Regex::new(r"(?-u)(\w+)(?:\s*\|\s*(?:default|d)\b|\s+is\s+(?:not\s+|un)?defined\b)");
    let optional: BTreeSet<&str> =
        tolerated.iter().flat_map(|it| it.captures_iter(body)).map(|found| found.extract::<1>().1[0]).collect();
    let parameter = |name: String| Parameter {
        is_optional: optional.contains(name.as_str()),
        label: name.clone(),
        name,
        ..Parameter::default()
    };
    Metadata {
        name: stem(origin),
        parameters: variables(body).into_iter().map(parameter).collect(),
        ..Metadata::default()
    }
}

fn stem(origin: &str) -> String {
    std::path::Path::new(origin).file_stem().unwrap_or_default().to_string_lossy().into()
}

/// A document whose scalars are all text, but for booleans and nulls, so that a `default` keeps its spelling.
fn to_json(text: &str) -> Result<Value> {
    let mut parser = Parser::new_from_str(text);
    loop {
        match next(&mut parser)? {
            Event::StreamStart | Event::DocumentStart(_) => {}
            event => return node(&mut parser, event, 0),
        }
    }
}

fn next<'a>(parser: &mut Parser<'a, StrInput<'a>>) -> Result<Event<'a>> {
    let event = parser.next_event().transpose().map_err(|cause| {
        Error::pipeline(format!("invalid YAML in line {}: {}", cause.marker().line(), cause.info()))
    })?;
    Ok(event.map_or(Event::StreamEnd, |(event, _)| event))
}

fn node<'a>(parser: &mut Parser<'a, StrInput<'a>>, event: Event<'a>, depth: usize) -> Result<Value> {
    let mut children = || {
        let mut children = Vec::new();
        loop {
            match next(parser)? {
                Event::SequenceEnd | Event::MappingEnd => return Ok::<_, Error>(children),
                event => children.push(node(parser, event, depth + 1)?),
            }
        }
    };
    Ok(match event {
        _ if depth > MAX_DEPTH => return Err(Error::pipeline(format!("it nests more than {MAX_DEPTH} levels deep"))),
        Event::Scalar(text, style, ..) => match (&*text, style) {
            ("" | "~" | "null", ScalarStyle::Plain) => Value::Null,
            ("true" | "false", ScalarStyle::Plain) => (text == "true").into(),
            (text, _) => text.into(),
        },
        Event::SequenceStart(..) => children()?.into(),
        Event::MappingStart(..) => {
            let children = children()?;
            let given = children.as_chunks().0.iter().filter(|[_, value]| !value.is_null());
            let entry = |[key, value]: &[Value; 2]| (key.as_str().unwrap_or_default().to_owned(), value.clone());
            given.map(entry).collect::<Map<_, _>>().into()
        }
        _ => return Err(Error::pipeline("its declarations are empty, or use a YAML alias").with_help("write them out")),
    })
}

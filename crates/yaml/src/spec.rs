//! The document's steps as they were written: checked for their types and keys, and not yet wired.

use std::cell::Cell;
use std::path::Path;

use penstock_model::Windowing;
use penstock_plan::{Error, Place, Result, nearest};

use crate::blame::blame;
use crate::errors::ErrorHandling;
use crate::parameters;
use crate::providers::{Provided, Providers};
use crate::transforms::{self, TransformType};
use crate::tree::{Entry, Node, Value};
use crate::windowing::windowing;

/// The most steps that a pipeline may have.
const MAX_STEPS: usize = 2000;
/// How deep steps may nest, in groups and in provided types. It ends a provider that uses itself for ever.
const MAX_DEPTH: usize = 100;

const COMMON_KEYS: &[&str] = &["type", "name", "input", "windowing", "output_schema", "resource_hints"];
const GROUP_KEYS: &[&str] = &["transforms", "source", "sink", "output"];

/// What a group's steps call its input, when it has just one.
pub const ONLY_INPUT: &str = "input";

/// A transform, a chain or a composite.
pub struct Spec {
    pub type_name: String,
    pub name: Option<String>,
    /// Where its type is written.
    pub place: Place,
    /// Absent if the step names none, and empty for `input: {}`.
    pub inputs: Option<Vec<Input>>,
    pub windowing: Option<Windowing>,
    pub output_schema: Option<Node>,
    pub error_handling: Option<ErrorHandling>,
    pub body: Body,
}

/// One input of a step: the rows of all its references together.
pub struct Input {
    pub alias: String,
    pub references: Vec<Node>,
}

pub enum Body {
    Transform {
        kind: &'static TransformType,
        config: Node,
    },
    Group(Group),
    /// A type of Beam's that can't run here. Only a test, which may mock it, can do without it.
    Unsupported(Error),
}

/// The inside of a chain or a composite.
pub struct Group {
    pub steps: Vec<Spec>,
    /// In a chain, how many steps come before its `extra_transforms`.
    pub chained: usize,
    pub output: Option<Node>,
}

/// What reading any step needs.
struct Reading {
    providers: Providers,
    /// Beam's option `project`.
    project: Option<Entry>,
    steps: Cell<usize>,
}

/// Reads the whole document, which is in `file`, and gives its `pipeline`.
pub fn document(root: &Node, file: &Path) -> Result<Spec> {
    root.read("options", Node::map)?;
    let pipeline = root.get("pipeline").ok_or_else(|| {
        let error = root.error("the document has no `pipeline`");
        error.with_help("start with `pipeline:`, and list the steps under its `transforms:`")
    })?;
    let project = root.read("options", parameters::plain)?.and_then(|options| options.entry("project").cloned());
    step(pipeline, &Reading { providers: Providers::of(root, file)?, project, steps: Cell::new(0) }, 0)
}

impl Spec {
    /// Its name in the plan, within its group.
    pub fn short_name(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.type_name)
    }

    /// What messages call it.
    pub fn label(&self) -> String {
        label(&self.type_name, self.name.as_deref())
    }

    /// An error that points at this step.
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::pipeline(message).at(self.place.clone())
    }

    /// Says that `error` came of planning this step.
    pub fn blame(&self, error: Error) -> Error {
        let config = if let Body::Transform { config, .. } = &self.body { Some(config) } else { None };
        blame(error, &self.label(), config, &self.place)
    }

    /// This step and all those inside it.
    pub fn all(&self) -> Vec<&Self> {
        let inside = if let Body::Group(group) = &self.body { &group.steps[..] } else { &[] };
        std::iter::once(self).chain(inside.iter().flat_map(Self::all)).collect()
    }

    /// Refuses the first type, here or inside, that can't run.
    pub fn check_supported(&self) -> Result<()> {
        self.all().iter().try_for_each(|spec| match &spec.body {
            Body::Unsupported(refusal) => Err(refusal.clone()),
            _ => Ok(()),
        })
    }

    fn names_an_input(&self) -> bool {
        self.inputs.as_ref().is_some_and(|inputs| !inputs.is_empty())
    }
}

fn label(type_name: &str, name: Option<&str>) -> String {
    name.map_or_else(|| type_name.into(), |name| format!("{type_name} \"{name}\""))
}

fn is_empty(node: &Node) -> bool {
    match &node.value {
        Value::List(items) => items.is_empty(),
        Value::Map(entries) => entries.is_empty(),
        Value::Scalar(..) => node.is_null(),
    }
}

impl Reading {
    /// Counts one more step, as it is read, so that a provider that multiplies itself is stopped early.
    fn admit(&self, node: &Node, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            let error = node.error(format!("steps nest more than {MAX_DEPTH} levels deep"));
            return Err(error.with_help("a provided type that uses itself needs a case in which it does not"));
        }
        if self.steps.replace(self.steps.get() + 1) > MAX_STEPS {
            return Err(node.error(format!("the pipeline has more than {MAX_STEPS} steps")));
        }
        Ok(())
    }
}

fn step(node: &Node, reading: &Reading, depth: usize) -> Result<Spec> {
    reading.admit(node, depth)?;
    node.as_map().ok_or_else(|| node.expected("a step: a map with a `type`"))?;
    let node = &settled(node, reading)?;
    let (type_name, place) = match node.get("type") {
        Some(written) => (written.text()?, written.place.clone()),
        None if GROUP_KEYS.iter().any(|key| node.entry(key).is_some()) => ("composite", node.place.clone()),
        None => {
            node.check_keys("a step", &[COMMON_KEYS, GROUP_KEYS, &["config"]].concat())?;
            return Err(node.error("this step has no `type`"));
        }
    };
    let name = node.read("name", Node::string)?;
    let label = label(type_name, name.as_deref());
    let body = match (type_name, reading.providers.get(type_name)) {
        ("chain" | "composite", _) => Body::Group(group(node, type_name == "chain", &label, reading, depth)?),
        (_, Some(Provided::Unsupported(refusal))) => Body::Unsupported(refusal.clone().within(&label)),
        (_, Some(provided)) => {
            let body = provided.expand(&config(node, &label, |_| false)?, &label)?;
            Body::Group(Group { steps: vec![step(&body, reading, depth + 1)?], chained: 1, output: None })
        }
        _ => transform(node, &label, &reading.providers)?,
    };
    node.read("resource_hints", Node::map)?;
    let is_config = matches!(body, Body::Transform { kind, .. } if kind.takes("windowing"));
    let windowing = if is_config { None } else { node.read("windowing", windowing)? };
    let error_handling = if let Body::Transform { config, .. } = &body { ErrorHandling::of(config)? } else { None };
    let (inputs, output_schema) = (node.read("input", inputs)?, output_schema(node)?);
    Ok(Spec { type_name: type_name.into(), name, place, inputs, windowing, output_schema, error_handling, body })
}

/// The step with a template's parameters in their places, and with what it takes from the document's `options`.
fn settled(node: &Node, reading: &Reading) -> Result<Node> {
    let type_node = node.read("type", parameters::plain)?;
    let name = type_node.as_ref().and_then(Node::as_text).filter(|name| reading.providers.get(name).is_none());
    let kind = transforms::all().find(|kind| Some(kind.name) == name);
    let step = parameters::settle(node, kind)?;
    let Some(project) = reading.project.as_ref().filter(|_| kind.is_some_and(|kind| kind.takes("project"))) else {
        return Ok(step);
    };
    let with_project = |entry: &Entry| match entry.node.as_map() {
        Some(config) if &*entry.key == "config" && entry.node.entry("project").is_none() => {
            let value = Value::Map(config.iter().chain([project]).cloned().collect());
            Entry { node: Node { value, place: entry.node.place.clone() }, ..entry.clone() }
        }
        _ => entry.clone(),
    };
    Ok(Node { value: Value::Map(step.map()?.iter().map(with_project).collect()), place: step.place })
}

/// It may stand in `config` or beside it.
fn output_schema(node: &Node) -> Result<Option<Node>> {
    match (node.get("config").and_then(|config| config.get("output_schema")), node.get("output_schema")) {
        (Some(_), Some(beside)) => Err(given_twice(beside, "output_schema")),
        (inside, beside) => Ok(inside.or(beside).cloned()),
    }
}

fn given_twice(beside: &Node, key: &str) -> Error {
    beside.error(format!("`{key}` is given twice")).with_help("remove this one, or that in `config`")
}

fn transform(node: &Node, label: &str, providers: &Providers) -> Result<Body> {
    let type_node = node.require("type")?;
    let kind = match (transforms::find(type_node), nearest(type_node.text()?, providers.names())) {
        (Ok(kind), _) => kind,
        (Err(refusal), _) if transforms::is_unsupported(type_node.text()?) => return Ok(Body::Unsupported(refusal)),
        (Err(unknown), Some(provided)) => return Err(unknown.with_help(format!("did you mean `{provided}`?"))),
        (Err(unknown), None) => return Err(unknown),
    };
    let config = config(node, label, |key| kind.takes(key))?;
    kind.check(&config, label)?;
    Ok(Body::Transform { kind, config })
}

/// The config of a step whose type `takes` some keys, less the `output_schema` that any step may have.
fn config(node: &Node, label: &str, takes: impl Fn(&str) -> bool) -> Result<Node> {
    let known = [COMMON_KEYS, &["config"]].concat();
    if let Some(stray) = node.map()?.iter().find(|entry| !known.contains(&&*entry.key)) {
        let error = stray.unknown(label, &known);
        return Err(if takes(&stray.key) { error.with_help("put it under `config`") } else { error });
    }
    let mut entries = node.read("config", Node::map)?.unwrap_or_default().to_vec();
    entries.retain(|entry| &*entry.key != "output_schema");
    if let Some(beside) = node.entry("windowing").filter(|_| takes("windowing")) {
        if entries.iter().any(|entry| entry.key == beside.key) {
            return Err(given_twice(&beside.node, "windowing"));
        }
        entries.push(beside.clone());
    }
    Ok(Node { value: Value::Map(entries.into()), place: node.require("type")?.place.clone() })
}

fn group(node: &Node, is_chain: bool, label: &str, reading: &Reading, depth: usize) -> Result<Group> {
    let step = |node| step(node, reading, depth + 1);
    let extra: &[&str] = if is_chain { &["extra_transforms"] } else { &[] };
    node.check_keys(label, &[COMMON_KEYS, GROUP_KEYS, extra].concat())?;
    let listed = |key| Ok::<_, Error>(node.read(key, Node::list)?.unwrap_or_default());
    let main = node.get("source").into_iter().chain(listed("transforms")?).chain(node.get("sink"));
    let mut steps = main.map(step).collect::<Result<Vec<_>>>()?;
    if steps.is_empty() {
        return Err(node.error(format!("{label} has no steps")).with_help("list them under `transforms`"));
    }
    if let Some(wired) = steps.iter().find(|step| is_chain && step.names_an_input()) {
        let error = wired.error(format!("{} is in a chain, so it may not name an `input`", wired.label()));
        return Err(error.with_help("move it to `extra_transforms`, or make the chain a `composite`"));
    }
    // What Beam would log there is the files' names, which no step can have here: they appear as the job commits.
    if let [.., sink, last] = &mut steps[..]
        && is_chain
        && last.type_name == "LogForTesting"
        && matches!(sink.body, Body::Transform { kind, .. } if kind.build.writes())
    {
        std::mem::swap(sink, last);
    }
    let chained = if is_chain { steps.len() } else { 0 };
    for extra in listed("extra_transforms")? {
        steps.push(step(extra)?);
    }
    Ok(Group { steps, chained, output: node.get("output").cloned() })
}

fn inputs(node: &Node) -> Result<Vec<Input>> {
    let input = |alias: &str, node: &Node| match node.one_or_list() {
        [] => Err(node.error("this list needs at least one step's name")),
        references => Ok(Input { alias: alias.into(), references: references.to_vec() }),
    };
    match node.as_map() {
        _ if is_empty(node) => Ok(Vec::new()),
        Some(entries) => entries.iter().map(|entry| input(&entry.key, &entry.node)).collect(),
        None => Ok(vec![input(ONLY_INPUT, node)?]),
    }
}

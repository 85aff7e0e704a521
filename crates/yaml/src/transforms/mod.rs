//! The table of transform types: each one's name, config keys and constructor.

mod bigquery;
mod delta;
mod features;
mod graphs;
mod grouping;
mod inline;
mod messages;
mod models;
mod postgres;
mod read;
mod relational;
mod rowwise;
mod sql;
mod time;
mod utilities;
mod write;

use penstock_io::read::ReadContext;
use penstock_plan::{Collection, Flow, Plan, Result, Shape, Sink, Source, Transform, nearest};

use crate::tree::Node;
pub(crate) use sql::Inputs;

/// Beam's transform types that Penstock lacks. Its readers and writers are in [`UNSUPPORTED_CONNECTORS`].
pub(crate) const UNSUPPORTED_TYPES: &str = "DicomSearch Enrichment IcebergAddFiles PyTransform RunInference";
/// What follows `ReadFrom` or `WriteTo` in the names of Beam's other connectors.
pub(crate) const UNSUPPORTED_CONNECTORS: &str = "BigQueryCDC BigTable BigtableCDC Datadog DeltaCDC \
    Firestore IbmMQ Iceberg IcebergCDC Jms Kinesis MongoDB MySql Oracle Snowflake Spanner \
    SpannerCDC Splunk SqlServer TFRecord";
/// Beam's config keys that are refused by name on the types that don't list them.
const UNSUPPORTED_KEYS: &[&str] = &["error_handling", "schema"];

/// What other engines call a step, in lower case, and the type that does it here.
const FOREIGN_NAMES: &[(&[&str], &str)] = &[
    (&["aggregate", "count", "groupby", "groupbykey", "reduce", "sum"], "Combine"),
    (&["map", "pardo", "project", "rename", "select"], "MapToFields"),
    (&["distinct", "unique"], "Deduplicate"),
    (&["flatmap", "unnest"], "Explode"),
    (&["head", "limit"], "Top"),
    (&["orderby"], "Sort"),
    (&["union"], "Flatten"),
    (&["where"], "Filter"),
];

/// One type of transform.
pub struct TransformType {
    /// What a step gives as its `type`.
    pub name: &'static str,
    /// What it does, in a line.
    pub summary: &'static str,
    key_sets: &'static [&'static [Key]],
    pub(crate) build: Build,
}

/// One key of a transform's `config`.
pub struct Key {
    /// How it is spelled.
    pub name: &'static str,
    /// Whether it has to be given.
    pub required: bool,
    /// What its value is.
    pub summary: &'static str,
}

type BuildSource = fn(&Node, &ReadContext) -> Result<Box<dyn Source>>;
type BuildSources = fn(&Node, &ReadContext, &mut Plan, &str) -> Result<Collection>;
type BuildTransform = fn(&Node, &Shape) -> Result<Box<dyn Transform>>;
type BuildLearner = fn(&Node, &Shape, &ReadContext) -> Result<Box<dyn Transform>>;
type BuildMerge = fn(&Node, &[&Shape]) -> Result<Box<dyn Transform>>;
pub(crate) type BuildQuery = fn(&Node, &[(&str, &Shape)]) -> Result<penstock_sql::Query>;
pub(crate) type BuildSteps = fn(&Node, &mut penstock_features::Steps, Collection) -> Result<Collection>;
pub(crate) type BuildSink = fn(&Node, &Shape, Flow) -> Result<Box<dyn Sink>>;

/// Makes a step from its config. The variant says how many inputs it takes.
#[derive(Clone, Copy)]
pub(crate) enum Build {
    Source(BuildSource),
    /// A source that may become several steps, whose names start with the one that it is given.
    Sources(BuildSources),
    Transform(BuildTransform),
    /// A transform that, like a source, may find out its columns as it runs.
    Learner(BuildLearner),
    Merge(BuildMerge),
    Query(BuildQuery),
    /// A transform of one input that becomes several steps.
    Steps(BuildSteps),
    Sink(BuildSink),
    /// A sink, after a transform that makes its rows ready and has the step's error output.
    Prepared(BuildTransform, BuildSink),
}

impl Build {
    /// Whether it starts with a source.
    pub fn reads(self) -> bool {
        matches!(self, Self::Source(_) | Self::Sources(_))
    }

    /// Whether it ends in a sink.
    pub fn writes(self) -> bool {
        matches!(self, Self::Sink(_) | Self::Prepared(..))
    }
}

const fn required(name: &'static str, summary: &'static str) -> Key {
    Key { name, required: true, summary }
}

const fn optional(name: &'static str, summary: &'static str) -> Key {
    Key { name, required: false, summary }
}

const LANGUAGE: Key = optional("language", "`generic`, `sql`, `python` or `javascript`, for its expressions");
/// What a type that takes a `language` takes with it.
const SCRIPT_KEYS: &[Key] = &[
    optional("dependencies", "the PyPI packages that its Python needs"),
    optional("time_limit", "how long a script may spend on one row; 30s by default"),
    optional("memory_limit", "the memory of each worker's interpreter; 2GiB by default"),
];

const ERROR_HANDLING: Key =
    optional("error_handling", "the `output` that takes the rows that fail, and the `threshold` of their share");

/// Every type of transform.
pub fn all() -> impl Iterator<Item = &'static TransformType> {
    [
        inline::TYPES,
        read::TYPES,
        rowwise::TYPES,
        time::TYPES,
        grouping::TYPES,
        sql::TYPES,
        relational::TYPES,
        features::TYPES,
        models::TYPES,
        graphs::TYPES,
        write::TYPES,
        delta::TYPES,
        messages::TYPES,
        postgres::TYPES,
        bigquery::TYPES,
        utilities::TYPES,
    ]
    .into_iter()
    .flatten()
}

/// The type that a step's `type` names.
pub(crate) fn find(node: &Node) -> Result<&'static TransformType> {
    let name = node.text()?;
    all().find(|kind| kind.name == name).ok_or_else(|| {
        let names = || all().map(|kind| kind.name).chain(["chain", "composite"]);
        let list = format!("the types are {}", names().collect::<Vec<_>>().join(", "));
        if is_unsupported(name) {
            return node.error(format!("the transform type `{name}` is not supported")).with_help(list);
        }
        let own = FOREIGN_NAMES.iter().find(|(foreign, _)| foreign.contains(&name.to_lowercase().as_str()));
        let meant = own.map(|(_, own)| *own).or_else(|| nearest(name, names()));
        let hint = meant.map_or(list, |meant| format!("did you mean `{meant}`?"));
        node.error(format!("unknown transform type `{name}`")).with_help(hint)
    })
}

/// Whether Beam has a type of this name, given that the table has none.
pub(crate) fn is_unsupported(name: &str) -> bool {
    let (known, name) = match name.strip_prefix("ReadFrom").or(name.strip_prefix("WriteTo")) {
        Some(connector) => (UNSUPPORTED_CONNECTORS, connector),
        None => (UNSUPPORTED_TYPES, name),
    };
    known.split(' ').any(|known| known == name)
}

impl TransformType {
    /// The keys of its `config`.
    pub fn keys(&self) -> impl Iterator<Item = &'static Key> {
        let own = self.key_sets.iter().copied().flatten();
        let runs_scripts = own.clone().any(|key| key.name == LANGUAGE.name);
        own.chain(if runs_scripts { SCRIPT_KEYS } else { &[] })
    }

    pub(crate) fn takes(&self, name: &str) -> bool {
        self.keys().any(|key| key.name == name)
    }

    /// Refuses a config with a key too many or too few. `label` names the step.
    pub(crate) fn check(&self, config: &Node, label: &str) -> Result<()> {
        if let Some(entry) = config.map()?.iter().find(|entry| !self.takes(&entry.key)) {
            if UNSUPPORTED_KEYS.contains(&&*entry.key) {
                return Err(entry.unsupported().within(label));
            }
            let known: Vec<&str> = self.keys().map(|key| key.name).collect();
            return Err(entry.unknown(&format!("the config of {label}"), &known));
        }
        match self.keys().find(|key| key.required && config.get(key.name).is_none()) {
            Some(Key { name, summary, .. }) => Err(config
                .error(format!("{label} needs `{name}` in its `config`"))
                .with_help(format!("give {summary}"))),
            None => Ok(()),
        }
    }
}

/// The names under `key`, or none if it is absent.
fn names_under(config: &Node, key: &str) -> Result<Vec<String>> {
    Ok(config.read(key, Node::names)?.unwrap_or_default())
}

/// The name of the input's field that `field` names, or else of its only one.
fn field_or_only(config: &Node, input: &Shape) -> Result<String> {
    match (config.read("field", Node::text)?, &input.fields[..]) {
        (Some(name), _) => Ok(input.field(name)?.name().clone()),
        (None, [only]) => Ok(only.name().clone()),
        (None, _) => Err(config.error("the input does not have just one field").with_help("name one in `field`")),
    }
}

const DELIMITER_KEYS: &[Key] =
    &[optional("delimiter", "the character between cells"), optional("sep", "pandas' name for `delimiter`")];

fn delimiter(config: &Node) -> Result<Option<char>> {
    match (config.read("delimiter", character)?, config.get("sep")) {
        (Some(_), Some(sep)) => Err(sep.error("`sep` is another name for `delimiter`").with_help("give one of them")),
        (delimiter, _) => Ok(delimiter.or(config.read("sep", character)?)),
    }
}

/// One character. `\t` is a tab even where YAML's quoting has left it as two.
fn character(node: &Node) -> Result<char> {
    match node.text()? {
        "\\t" => Ok('\t'),
        text => text.parse().map_err(|_| node.expected("one character")),
    }
}

const JSON_LAYOUT_KEYS: &[Key] =
    &[optional("orient", "`records`, the only layout"), optional("lines", "whether each line is one object")];

/// Checks pandas' keys for the layout of JSON, and gives `lines`.
fn json_lines(config: &Node) -> Result<bool> {
    if let Some(orient) = config.get("orient").filter(|orient| orient.as_text() != Some("records")) {
        return Err(orient.error("only `orient: records` is supported"));
    }
    Ok(config.read("lines", Node::boolean)?.unwrap_or(true))
}

/// A file connector's `path`, if it is that of standard input or output.
pub(crate) fn standard_stream(config: &Node) -> Option<&Node> {
    config.get("path").filter(|path| path.as_text() == Some("-"))
}

/// A file connector's `path`.
fn path(config: &Node) -> Result<String> {
    location(config, "path")
}

/// The path or URL under `key`.
fn location(config: &Node, key: &str) -> Result<String> {
    let node = config.require(key)?;
    // A writer would make a folder named `~`, which is dangerous to remove.
    if node.text()?.starts_with("~/") {
        let error = node.error("only a shell takes `~` for the home folder");
        return Err(error.with_help("write the whole path, or `./~/` for a folder of that name"));
    }
    public_text(node)
}

/// Text that plans and checkpoints show, and that so may name no secret.
fn public_text(node: &Node) -> Result<String> {
    let text = node.string()?;
    match ["${env:", "${file:"].into_iter().find(|secret| text.contains(secret)) {
        Some(secret) => Err(node.error(format!("`{secret}...}}` is not supported")).with_help("pass it with `-p`")),
        None => Ok(text),
    }
}

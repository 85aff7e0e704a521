//! The Beam YAML front end.
//!
//! A file is rendered by Jinja, parsed into a tree that remembers where each value was written, checked against the
//! table of [`transforms`], and wired into a [`Plan`]. Every refusal points at the word in the file that caused it.

mod blame;
mod datetime;
mod errors;
mod expression;
mod parameters;
mod parse;
mod planner;
mod providers;
mod quoting;
pub mod reference;
mod rendered;
mod scope;
mod spec;
mod suite;
mod template;
pub mod transforms;
mod tree;
mod verbatim;
mod windowing;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use penstock_io::read::ReadContext;
use penstock_plan::{Plan, Result};

pub use parse::read;
pub use rendered::Rendered;
use spec::Body;
pub use suite::Test;
pub use template::Variables;
use transforms::{Build, standard_stream};

/// A pipeline whose types and keys are valid. It can be planned any number of times.
pub struct Pipeline {
    root: spec::Spec,
    document: tree::Node,
    rendered: Rendered,
}

impl Pipeline {
    /// Reads a pipeline's file.
    pub fn load(path: &Path, variables: &Variables) -> Result<Self> {
        Self::parse(template::render(path, &parse::read(path)?, variables)?)
    }

    /// Reads a pipeline's text. `file` is what errors call it, and what includes are looked for beside.
    pub fn from_text(file: &str, text: &str, variables: &Variables) -> Result<Self> {
        Self::parse(template::render(file.as_ref(), text, variables)?)
    }

    /// Reads a template's text. The text in `values` is never read as anything else, but for those that are `trusted`,
    /// which may be code or name secrets.
    pub fn from_template(
        file: &str,
        text: &str,
        values: &BTreeMap<String, serde_json::Value>,
        trusted: &BTreeSet<String>,
    ) -> Result<Self> {
        Self::parse(template::render_guarded(file.as_ref(), text, values, trusted)?)
    }

    /// Reads what [`Pipeline::rendered`] gave.
    pub fn parse(rendered: Rendered) -> Result<Self> {
        let tree = parse::parse(&rendered.text, &|range| rendered.locate(range))?;
        Ok(Self { root: spec::document(&tree, &rendered.path)?, document: tree, rendered })
    }

    /// Its YAML, from which another process can make the same pipeline.
    pub fn rendered(&self) -> &Rendered {
        &self.rendered
    }

    /// Refuses a type that only a test could do without. Unlike planning, it reads no input.
    pub fn check_supported(&self) -> Result<()> {
        self.root.check_supported()
    }

    /// Samples the inputs, and checks each step against what it reads. The plan is not yet optimised.
    pub fn plan(&self, context: &ReadContext) -> Result<Plan> {
        planner::plan(&self.root, context).inspect(|_| penstock_expr::end_python())
    }

    /// Its tests, or those in the file `suite`.
    pub fn tests(&self, suite: Option<&Path>) -> Result<Vec<Test>> {
        suite::tests(&suite.map_or_else(|| Ok(self.document.clone()), parse::parse_file)?)
    }

    /// Plans the steps that a test depends on. Their job has no sinks, and fails unless the expectations hold.
    pub fn plan_test(&self, test: &Test, context: &ReadContext) -> Result<Plan> {
        planner::plan_test(&self.root, test, context)
    }

    /// Whether a sink writes to standard output.
    pub fn prints_rows(&self) -> bool {
        self.root.all().iter().any(|spec| match &spec.body {
            Body::Transform { kind, config } => {
                matches!(kind.build, Build::Sink(_)) && standard_stream(config).is_some()
            }
            _ => false,
        })
    }

    /// Whether a step prints rows on standard error.
    pub fn logs_rows(&self) -> bool {
        self.root.all().iter().any(|spec| spec.type_name == "LogForTesting")
    }
}

/// Reads YAML that is plain data, with no Jinja. `name` is what errors call it.
pub fn to_json(name: &str, text: &str) -> Result<serde_json::Value> {
    parse::parse_plain(name, text)?.to_json()
}

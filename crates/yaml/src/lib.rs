//! The Beam YAML front end.
//!
//! A file is rendered by Jinja, parsed into a tree that remembers where each value was written, checked against the
//! table of [`transforms`], and wired into a [`Plan`]. Every refusal points at the word in the file that caused it.

mod blame;
mod expression;
mod parse;
mod planner;
mod scope;
mod spec;
mod template;
pub mod transforms;
mod tree;
mod verbatim;
mod windowing;

use std::path::Path;

use penstock_io::read::ReadContext;
use penstock_plan::{Error, Place, Plan, Result};

use spec::Body;
pub use template::Variables;
use transforms::{Build, standard_stream};

/// A pipeline whose types and keys are valid. It can be planned any number of times.
pub struct Pipeline {
    root: spec::Spec,
}

impl Pipeline {
    /// Reads a pipeline's file.
    pub fn load(path: &Path, variables: &Variables) -> Result<Self> {
        let text = std::fs::read_to_string(path)
            .map_err(|error| Error::io(format_args!("read the pipeline {}", path.display()), &error))?;
        let rendered = template::render(path, &text, variables)?;
        let tree = parse::parse(&rendered.text, &|range| rendered.locate(range))?;
        Ok(Self { root: spec::document(&tree)? })
    }

    /// Samples the inputs, and checks each step against what it reads. The plan is not yet optimised.
    pub fn plan(&self, context: &ReadContext) -> Result<Plan> {
        planner::plan(&self.root, context)
    }

    /// Whether a sink writes to standard output.
    pub fn prints_rows(&self) -> bool {
        self.root.all().iter().any(|spec| match &spec.body {
            Body::Transform { kind, config } => {
                matches!(kind.build, Build::Sink(_)) && standard_stream(config).is_some()
            }
            Body::Group(_) => false,
        })
    }

    /// Whether a step prints rows on standard error.
    pub fn logs_rows(&self) -> bool {
        self.root.all().iter().any(|spec| spec.type_name == "LogForTesting")
    }
}

/// Reads YAML that is plain data, with no Jinja. `name` is what errors call it.
pub fn to_json(name: &str, text: &str) -> Result<serde_json::Value> {
    let whole = Place { file: name.into(), text: text.into(), span: 0..text.len() };
    parse::parse(text, &|span| Place { span, ..whole.clone() })?.to_json()
}

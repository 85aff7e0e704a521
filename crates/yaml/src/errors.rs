//! A step's `error_handling`.

use penstock_operators::rowwise::Fallible;
use penstock_plan::{Result, Shape, Transform};

use crate::tree::Node;

/// Where a step's failing rows go, and how many of them the job can stand.
pub struct ErrorHandling {
    /// The error output's tag.
    pub output: Node,
    /// The greatest share of the rows that may fail.
    pub threshold: Option<f64>,
}

impl ErrorHandling {
    /// That of a step's config, if it has any.
    pub fn of(config: &Node) -> Result<Option<Self>> {
        config.read("error_handling", Self::read)
    }

    fn read(node: &Node) -> Result<Self> {
        if let Some(entry) = node.entry("timeout").or(node.entry("threshold_windowing")) {
            return Err(entry.unsupported());
        }
        node.check_keys("`error_handling`", &["output", "threshold", "use_subprocess"])?;
        // Python always runs in a process of its own.
        node.read("use_subprocess", Node::boolean)?;
        let output = node.require("output")?;
        if output.text()?.is_empty() || output.text()?.contains('.') {
            return Err(output.expected("a name with no dot"));
        }
        Ok(Self { output: output.clone(), threshold: node.read("threshold", share)? })
    }

    /// The error output's tag.
    pub fn tag(&self) -> &str {
        self.output.as_text().unwrap_or_default()
    }
}

fn share(node: &Node) -> Result<f64> {
    let share = node.as_text().and_then(|text| text.parse().ok()).filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| node.expected("a share of the rows, from 0 to 1"))
}

/// The tag of the error output that a step's config asks for.
pub fn error_output(config: &Node) -> Result<Option<String>> {
    Ok(ErrorHandling::of(config)?.map(|handling| handling.tag().into()))
}

/// Gives `step` the error output that its config asks for. The planner sees to the `threshold`.
pub fn handling_errors(step: impl Fallible, config: &Node, input: &Shape) -> Result<Box<dyn Transform>> {
    step.handling_errors(input, error_output(config)?)
}

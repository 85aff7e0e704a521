//! A pipeline's `tests`, as they were written.

use penstock_plan::{Error, Place, Result};
use serde_json::Value as Json;

use crate::tree::Node;

/// The keys of a test that list rows.
pub const LISTS: [&str; 4] = ["mock_inputs", "mock_outputs", "expected_inputs", "expected_outputs"];

/// One test of a pipeline.
pub struct Test {
    /// What a report calls it.
    pub name: String,
    pub(crate) place: Place,
    pub(crate) allowed_sources: Vec<String>,
    pub(crate) mock_inputs: Vec<Rows>,
    pub(crate) mock_outputs: Vec<Rows>,
    pub(crate) expected_inputs: Vec<Rows>,
    pub(crate) expected_outputs: Vec<Rows>,
}

/// The rows that go into or come out of a step.
pub(crate) struct Rows {
    pub name: Node,
    pub elements: Vec<Json>,
}

/// Reads the `tests` of a document. Having none is an error, so that it can't pass for success.
pub(crate) fn tests(document: &Node) -> Result<Vec<Test>> {
    match document.read("tests", Node::list)?.unwrap_or_default() {
        [] => Err(Error::pipeline(format!("{} has no tests", document.place.file))
            .with_help("list them under `tests:`, in the pipeline's file or in that of `--test_suite`")),
        tests => (1..).zip(tests).map(|(number, node)| test(number, node)).collect(),
    }
}

fn test(number: usize, node: &Node) -> Result<Test> {
    node.check_keys("a test", &[&["name", "allowed_sources"], &LISTS[..]].concat())?;
    let [mock_inputs, mock_outputs, expected_inputs, expected_outputs] =
        LISTS.map(|key| node.read(key, Node::list)?.unwrap_or_default().iter().map(rows).collect::<Result<Vec<_>>>());
    let test = Test {
        name: node.read("name", Node::string)?.unwrap_or_else(|| format!("test {number}")),
        place: node.place.clone(),
        allowed_sources: node.read("allowed_sources", Node::names)?.unwrap_or_default(),
        mock_inputs: mock_inputs?,
        mock_outputs: mock_outputs?,
        expected_inputs: expected_inputs?,
        expected_outputs: expected_outputs?,
    };
    if test.expected_inputs.is_empty() && test.expected_outputs.is_empty() {
        return Err(node.error("this test expects nothing").with_help("add `expected_outputs` or `expected_inputs`"));
    }
    Ok(test)
}

fn rows(node: &Node) -> Result<Rows> {
    node.check_keys("a mock or an expectation", &["name", "elements"])?;
    Ok(Rows { name: node.require("name")?.clone(), elements: node.require("elements")?.json_list()? })
}

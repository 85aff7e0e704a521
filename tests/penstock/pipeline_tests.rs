//! `penstock test`, and the commands that serve editors and shells.

use crate::sandbox::{Outcome, Sandbox};

trials![
    mocks_stand_in_for_sources_and_no_sink_runs,
    a_failed_test_shows_the_difference_and_the_others_still_run,
    a_source_runs_only_if_it_is_allowed,
    a_wrong_test_is_refused,
    a_stream_under_test_may_not_lose_a_row_quietly,
    the_schema_and_the_completions_are_printed,
];

const PIPELINE: &str = "
pipeline:
  transforms:
    - {type: ReadFromJson, name: Read, config: {path: in.json, event_time: {field: t}}}
    - {type: MapToFields, name: Share, input: Read, config: {fields: {each: 12 / n}, error_handling: {output: bad}}}
    - {type: Combine, input: Share, windowing: {type: fixed, size: 10}, config: {group_by: [], combine: {each: sum}}}
    - {type: WriteToJson, name: Write, input: Combine, config: {path: out}}
    - {type: StripErrorMetadata, input: Share.bad}
    - {type: WriteToSplunk, input: StripErrorMetadata}
";
const MOCK: &str = "mock_outputs: [{name: Read, elements: [{t: 1, n: 4}, {t: 2, n: 6}, {t: 3, n: 0}, {t: 11, n: 1}]}]";

fn document(tests: &[&str]) -> String {
    format!("tests: [{}]\n", tests.iter().map(|test| format!("{{{test}}}")).collect::<Vec<_>>().join(", "))
}

fn test(sandbox: &Sandbox, tests: &[&str]) -> Outcome {
    sandbox.write("pipeline.yaml", PIPELINE.to_owned() + &document(tests));
    sandbox.call(&["test", "pipeline.yaml"])
}

fn mocks_stand_in_for_sources_and_no_sink_runs() {
    let sandbox = Sandbox::new();
    let tests = [
        &format!("name: whole, {MOCK}, expected_inputs: [{{name: Write, elements: [{{each: 12}}, {{each: 5}}]}}]"),
        &format!("{MOCK}, expected_inputs: [{{name: WriteToSplunk, elements: [{{t: 3, n: 0}}]}}]"),
        "name: part, mock_inputs: [{name: Share, elements: [{n: 2}]}], expected_outputs: [{name: Share, elements: [{each: 6}]}]",
    ];
    let lines = test(&sandbox, &tests).succeeds().lines;
    assert_eq!(lines, ["3 of 3 tests passed", "part ... ok", "test 2 ... ok", "whole ... ok"]);
    assert_eq!(sandbox.files("**/*"), ["pipeline.yaml"]);
}

fn a_failed_test_shows_the_difference_and_the_others_still_run() {
    let sandbox = Sandbox::new();
    let expecting =
        |each| format!("{MOCK}, expected_outputs: [{{name: Combine, elements: [{{each: 12}}, {{each: {each}}}]}}]");
    sandbox.write("pipeline.yaml", PIPELINE);
    sandbox.write("suite.yaml", document(&[&expecting(6), &expecting(5)]));
    let words =
        ["the output of Combine", r#"missing: {"each":6}"#, r#"unexpected: {"each":5}"#, "suite.yaml:1", "1 of 2"];
    let outcome = sandbox.call(&["test", "pipeline.yaml", "--test_suite", "suite.yaml"]).ends(1, &words);
    assert_eq!(outcome.lines, ["test 1 ... FAILED", "test 2 ... ok"]);
}

fn a_source_runs_only_if_it_is_allowed() {
    let (sandbox, expected) = (Sandbox::new(), "expected_outputs: [{name: Share, elements: [{each: 4}]}]");
    sandbox.write("in.json", r#"{"t": 1, "n": 3}"#);
    test(&sandbox, &[expected]).ends(2, &["\"Read\", which is not mocked", "allowed_sources"]);
    test(&sandbox, &[&format!("allowed_sources: [ReadFromJson], {expected}")]).succeeds();
}

fn a_wrong_test_is_refused() {
    let sandbox = Sandbox::new();
    test(&sandbox, &[]).ends(2, &["has no tests"]);
    test(&sandbox, &[MOCK]).ends(2, &["expects nothing"]);
    test(&sandbox, &["expected_outputs: [{name: Shar, elements: []}]"]).ends(2, &["`Share`?"]);
    let half = "mock_outputs: [{name: Share.bad, elements: [1]}], expected_inputs: [{name: Combine, elements: [1]}]";
    test(&sandbox, &[half]).ends(2, &["not its main output"]);
}

fn a_stream_under_test_may_not_lose_a_row_quietly() {
    let sandbox = Sandbox::new();
    let source = "{type: TestStream, config: {timestamp: t, events: [{rows: [{t: 0}, {t: 1}]}]}}";
    let tests = document(&["expected_outputs: [{name: Filter, elements: [{t: 1}]}]"]);
    let steps = format!("[{source}, {{type: Filter, config: {{keep: 1 / t > 0}}}}]");
    sandbox.write("pipeline.yaml", format!("pipeline: {{type: chain, transforms: {steps}}}\n{tests}"));
    sandbox.call(&["test", "pipeline.yaml"]).ends(1, &["Filter.errors", r#"{"element":{"t":0}"#]);
}

fn the_schema_and_the_completions_are_printed() {
    let printed =
        |arguments: &[&str]| String::from_utf8(Sandbox::new().command(arguments).output().unwrap().stdout).unwrap();
    let schema: serde_json::Value = serde_json::from_str(&printed(&["schema"])).unwrap();
    assert_eq!(schema["required"][0], "pipeline");
    assert!(printed(&["completions", "bash"]).contains("--test_suite"));
}

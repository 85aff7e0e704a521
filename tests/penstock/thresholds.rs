//! A `threshold` over many workers and runs, and a stream's way past a row that always fails.

use crate::recovery::step_by_step;
use crate::sandbox::{Running, Sandbox, wait_until};

trials![
    the_share_is_of_the_rows_of_all_workers,
    the_counts_go_on_across_resumes_and_the_threshold_can_be_raised,
    a_resumed_stream_is_past_its_poison_row,
];

fn dividing(sandbox: &Sandbox, source: &str, threshold: &str) {
    let config = format!("{{fields: {{q: 6 / n}}, error_handling: {{output: bad, threshold: {threshold}}}}}");
    let write = |input, path| format!("{{type: WriteToJson, input: {input}, config: {{path: out/{path}}}}}");
    let steps = [
        source.into(),
        format!("{{type: MapToFields, name: Divide, input: Rows, config: {config}}}"),
        write("Divide", "good"),
        write("Divide.bad", "bad"),
    ];
    sandbox.write("pipeline.yaml", format!("pipeline: {{transforms: [{}]}}", steps.join(", ")));
}

fn the_share_is_of_the_rows_of_all_workers() {
    let (sandbox, read) = (Sandbox::new(), "{type: ReadFromCsv, name: Rows, config: {path: 'in/*'}}");
    sandbox.write("in/bad.csv", format!("n\n{}", "0\n".repeat(29)));
    (0..71).for_each(|file| sandbox.write(&format!("in/{file}.csv"), "n\n3\n"));
    dividing(&sandbox, read, "0.28");
    sandbox.run(&["--workers", "4"]).ends(1, &["29 of 100 rows failed"]);
    assert_eq!(sandbox.files("out/**/*"), [""; 0]);
    dividing(&sandbox, read, "0.29");
    sandbox.run(&["--workers", "4"]).ends(0, &["29 rejected"]);
}

fn the_counts_go_on_across_resumes_and_the_threshold_can_be_raised() {
    let events = [0, 0, 1, 2].map(|n| format!("{{rows: [{{t: 1, n: {n}}}]}}")).join(", ");
    let stream = format!("{{type: TestStream, name: Rows, config: {{timestamp: t, events: [{events}]}}}}");
    let sandbox = Sandbox::new();
    dividing(&sandbox, &stream, "0.4");
    let one_step = |workers| {
        let mut command = sandbox.run_command(&["--checkpoint", "state", "--workers", workers]);
        Running::start(command.env("PENSTOCK_FAULT", "step")).finish()
    };
    let mut runs = ["3", "1", "2"].into_iter().cycle().take(20).map(one_step);
    runs.find(|run| run.status != 0).expect("no run failed").ends(1, &["2 of 4 rows failed"]);
    dividing(&sandbox, &stream, "0.5");
    step_by_step(&sandbox, &[]);
    assert_eq!(sandbox.lines("out/good*"), [r#"{"q":3.0}"#, r#"{"q":6.0}"#]);
    assert_eq!(sandbox.lines("out/bad*").len(), 2);
}

fn a_resumed_stream_is_past_its_poison_row() {
    let sandbox = Sandbox::with_chain(&[
        "{type: ReadFromCsv, config: {path: 'in/*', watch: {interval: 5ms}}}",
        "{type: MapToFields, config: {fields: {q: 6 / n}}}",
        "{type: WriteToJson, config: {path: out/rows}}",
    ]);
    for (run, rows) in ["id,n\na,0\nb,1\n", "id,n\nc,2\n"].into_iter().enumerate() {
        sandbox.write(&format!("in/{run}.csv"), rows);
        let running = sandbox.start(&["--checkpoint-interval", "5ms"]);
        wait_until("the good row appears", || sandbox.lines("out/rows*").len() > run);
        running.signal(libc::SIGTERM);
        running.wait().succeeds();
    }
    assert_eq!(sandbox.lines("out/rows*"), [r#"{"q":3.0}"#, r#"{"q":6.0}"#]);
    let saved = sandbox.lines(".penstock/*/rejected/MapToFields*");
    assert!(matches!(&saved[..], [row] if row.starts_with(r#"{"element":{"id":"a","n":0},"msg":"#)), "{saved:?}");
}

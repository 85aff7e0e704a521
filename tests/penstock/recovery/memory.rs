//! Jobs whose state is larger than `--memory`.

use super::*;

trials![
    combine_spills_in_the_global_window,
    combine_spills_in_fixed_and_calendar_windows,
    combine_spills_in_sliding_windows,
    combine_spills_in_sessions,
    combine_spills_in_count_windows,
    top_spills,
    large_states_of_few_rows_spill,
    deduplicate_spills,
    a_stream_that_outgrows_its_memory_names_the_step_and_keeps_its_checkpoint,
];

const READ: &str = "{type: ReadFromCsv, config: {path: 'in/*.csv', event_time: {field: t}}}";
const LITTLE: [&str; 4] = ["--memory", "1MB", "--workers", "4"];

fn assert_spills_with_no_change(step: &str) {
    let sandbox = Sandbox::with_chain(&[READ, step, WRITE]);
    write_clicks(&sandbox, 16_000, 10_000);
    sandbox.run(&[]).succeeds();
    let expected = sandbox.lines("out/rows*");
    assert!(expected.len() > 1000);
    // That it fails for want of this folder shows that it spills.
    Running::start(sandbox.run_command(&LITTLE).env("TMPDIR", "absent")).finish().ends(1, &["absent"]);
    sandbox.run(&LITTLE).succeeds();
    assert!(sandbox.lines("out/rows*") == expected, "spilling changed the result");
    run(&sandbox, "step", &["--memory", "1MB", "--workers", "2"]);
    run(&sandbox, "", &LITTLE).succeeds();
    assert!(sandbox.lines("out/rows*") == expected, "spilling and resuming changed the result");
}

fn assert_combine_spills(windowing: &str) {
    let config = "{group_by: user, combine: {v: sum, id: max}}";
    assert_spills_with_no_change(&format!("{{type: Combine, windowing: {windowing}, config: {config}}}"));
}

fn combine_spills_in_the_global_window() {
    assert_combine_spills("{type: global}");
}

fn combine_spills_in_fixed_and_calendar_windows() {
    assert_combine_spills("{type: fixed, size: 5m}");
    assert_combine_spills("{type: calendar, unit: day, time_zone: Europe/Paris}");
}

fn combine_spills_in_sliding_windows() {
    assert_combine_spills("{type: sliding, size: 10m, period: 5m}");
}

fn combine_spills_in_sessions() {
    assert_combine_spills("{type: sessions, gap: 4m}");
}

fn combine_spills_in_count_windows() {
    assert_combine_spills("{type: count, size: 2}");
}

fn top_spills() {
    assert_spills_with_no_change("{type: Top, config: {n: 2, order_by: v, group_by: user}}");
}

fn large_states_of_few_rows_spill() {
    let sketch = "{type: Combine, config: {language: sql, group_by: user, combine: {n: approx_distinct(v)}}}";
    let sandbox = Sandbox::with_chain(&[READ, sketch, WRITE]);
    write_clicks(&sandbox, 400, 400);
    Running::start(sandbox.run_command(&LITTLE).env("TMPDIR", "absent")).finish().ends(1, &["absent"]);
}

fn deduplicate_spills() {
    assert_spills_with_no_change("{type: Deduplicate, config: {by: user}}");
}

fn a_stream_that_outgrows_its_memory_names_the_step_and_keeps_its_checkpoint() {
    let sandbox =
        Sandbox::with_chain(&[WATCH, &SUM.replace("[]", "k"), "{type: Filter, config: {keep: v > 0}}", WRITE]);
    deliver(&sandbox, "a", "t,k,v\n1,0,1\n11,0,2\n");
    let running = start_busy(&sandbox, &LITTLE);
    await_rows(&sandbox, 1);
    let many: String = (0..40_000).map(|key| format!("12,{key},0\n")).collect();
    deliver(&sandbox, "b", &format!("t,k,v\n{many}13,0,4\n"));
    running.wait().ends(1, &["Sum", "outgrown", "--memory"]);
    deliver(&sandbox, "c", "t,k,v\n21,0,0\n");
    let _running = start_busy(&sandbox, &["--memory", "1GB"]);
    await_rows(&sandbox, 2);
    assert_eq!(sandbox.lines("out/rows*"), [r#"{"k":0,"v":1}"#, r#"{"k":0,"v":6}"#]);
}

//! Jobs whose input does not end.

use std::io::Read;

use crate::sandbox::{PRINT_JSON, Running, Sandbox, wait_until};

trials![
    a_pane_comes_out_while_standard_input_is_still_open,
    a_signal_drains_the_open_windows,
    a_second_signal_stops_a_job_that_is_stuck,
    a_watched_folder_is_read_as_files_come_and_output_appears_at_each_interval,
    saved_late_rows_outlast_a_second_run_and_a_backfill_reads_them,
    a_bad_record_on_a_stream_is_saved_and_the_job_goes_on,
];

const READ: &str = "{type: ReadFromJson, config: {path: '-', event_time: {field: t}}}";
const SUM: &str =
    "{type: Combine, name: Sum, windowing: {type: fixed, size: 10s}, config: {group_by: [], combine: {v: sum}}}";

/// A job that has closed its first window, and holds a 4 in its second.
fn with_one_window_open(sandbox: &Sandbox) -> Running {
    sandbox.chain(&[READ, SUM, PRINT_JSON]);
    let mut running = sandbox.start(&["--streaming", "--workers", "3"]);
    running.feed("{\"t\": 1, \"v\": 1}\n{\"t\": 2, \"v\": 2}\n{\"t\": 11, \"v\": 4}\n");
    assert_eq!(running.next_line(), r#"{"v":3}"#);
    running
}

fn a_pane_comes_out_while_standard_input_is_still_open() {
    let sandbox = Sandbox::new();
    let outcome = with_one_window_open(&sandbox).finish().ends(0, &["3 rows read, 2 written, 0 rejected, 0 late"]);
    assert_eq!(outcome.lines, [r#"{"v":4}"#]);
    assert!(!sandbox.path(".penstock").exists());
}

fn a_signal_drains_the_open_windows() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let sandbox = Sandbox::new();
        let running = with_one_window_open(&sandbox);
        running.signal(signal);
        assert_eq!(running.wait().succeeds().lines, [r#"{"v":4}"#]);
    }
}

fn a_second_signal_stops_a_job_that_is_stuck() {
    let sandbox =
        Sandbox::with_chain(&["{type: ReadFromText, config: {path: 'in/*', watch: {interval: 1s}}}", PRINT_JSON]);
    sandbox.write("in/a.txt", format!("{}\n", "x".repeat(1000)).repeat(2000));
    let (mut unread, output) = std::io::pipe().unwrap();
    let running = Running::start(sandbox.run_command(&[]).stdout(output));
    unread.read_exact(&mut [0]).unwrap();
    running.signal(libc::SIGINT);
    running.signal(libc::SIGTERM);
    running.wait().ends(1, &[]);
}

fn a_watched_folder_is_read_as_files_come_and_output_appears_at_each_interval() {
    let sandbox = Sandbox::with_chain(&[
        "{type: ReadFromCsv, config: {path: 'in/*.csv', watch: {interval: 20ms}}}",
        "{type: WriteToJson, config: {path: out/rows}}",
    ]);
    sandbox.write("in/a.csv", "n\n1\n");
    let running = sandbox.start(&["--checkpoint-interval", "20ms", "--workers", "3"]);
    wait_until("the first file's row is written", || sandbox.lines("out/rows*").len() == 1);
    sandbox.write("in/b.csv", "n\n2\n");
    wait_until("the second file's row is written", || sandbox.lines("out/rows*").len() == 2);
    running.signal(libc::SIGTERM);
    running.wait().ends(0, &["2 rows read, 2 written"]);
    assert_eq!(sandbox.lines("out/**/*"), [r#"{"n":1}"#, r#"{"n":2}"#]);
}

fn saved_late_rows_outlast_a_second_run_and_a_backfill_reads_them() {
    let sandbox = Sandbox::new();
    let mut saved_in = String::new();
    for late in [10, 20] {
        let mut running = with_one_window_open(&sandbox);
        running.feed(&format!("{{\"t\": 3, \"v\": {late}}}\n"));
        let outcome = running.finish().ends(0, &["4 rows read, 2 written, 0 rejected, 1 late", "1 late row of Sum"]);
        saved_in = outcome.stderr.split_once("saved in ").unwrap().1.trim().into();
    }
    sandbox.chain(&[&READ.replace("'-'", "'{{ late }}'"), SUM, PRINT_JSON]);
    assert_eq!(sandbox.run(&["-p", &format!("late={saved_in}")]).succeeds().lines, [r#"{"v":30}"#]);
}

fn a_bad_record_on_a_stream_is_saved_and_the_job_goes_on() {
    let sandbox = Sandbox::new();
    let mut running = with_one_window_open(&sandbox);
    running.feed("{\"t\": 12, oops\n{\"t\": 13, \"v\": 8}\n");
    assert_eq!(running.finish().ends(0, &["2 written, 1 rejected", "/rejected/ReadFromJson-*"]).lines, [r#"{"v":12}"#]);
    let saved = sandbox.lines(".penstock/pipeline-*/rejected/*");
    assert!(saved.len() == 1 && saved[0].contains("oops"), "{saved:?}");
}

//! Jobs whose input does not end.

use std::fs;
use std::io::{Read, Write};

use crate::sandbox::{PRINT_JSON, Running, Sandbox, wait_until};

trials![
    a_pane_comes_out_while_standard_input_is_still_open,
    a_signal_drains_the_open_windows,
    a_second_signal_stops_a_job_that_is_stuck,
    a_watched_folder_is_read_as_files_come_and_output_appears_at_each_interval,
    saved_late_rows_outlast_a_second_run_and_a_backfill_reads_them,
    a_bad_record_on_a_stream_is_saved_and_the_job_goes_on,
    a_stream_with_no_rows_yet_says_so_and_stops_cleanly,
    a_job_that_would_read_its_own_output_is_refused,
    a_job_resumes_in_a_folder_that_was_moved,
    a_stream_whose_pipe_ended_reads_the_next_one,
    a_packed_file_that_is_half_written_is_not_a_bad_record,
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

const WATCH: &str = "{type: ReadFromJson, config: {path: 'in/*', watch: {interval: 10ms}}}";

fn a_stream_with_no_rows_yet_says_so_and_stops_cleanly() {
    let sandbox = Sandbox::with_chain(&[WATCH, PRINT_JSON]);
    sandbox.call(&["check", "pipeline.yaml"]).ends(2, &["in/* has no rows yet", "`schema`"]);
    let start = |signal: i32| {
        let log = format!("log-{signal}");
        let running = Running::start(sandbox.run_command(&[]).stderr(fs::File::create(sandbox.path(&log)).unwrap()));
        (running, signal, log)
    };
    for (running, signal, log) in [libc::SIGTERM, libc::SIGUSR1].map(start) {
        wait_until("it says that it waits", || sandbox.lines(&log).concat().contains("first rows of in/*"));
        running.signal(signal);
        running.wait().succeeds();
    }
}

fn a_job_that_would_read_its_own_output_is_refused() {
    let cases = [("in/*", "in/a", 2), ("in", "./in/b/a", 2), ("*", "a", 2), ("in/*.txt", "in/a", 0), (".", "_b/a", 0)];
    for (watched, path, status) in cases {
        let read = format!("{{type: ReadFromText, config: {{path: '{watched}', watch: {{interval: 1s}}}}}}");
        let sandbox = Sandbox::with_chain(&[&read, &format!("{{type: WriteToText, config: {{path: {path}}}}}")]);
        let outcome = sandbox.call(&["check", "pipeline.yaml"]).ends(status, &[]);
        assert_eq!(outcome.stderr.contains("would be read back"), status == 2);
    }
}

fn a_job_resumes_in_a_folder_that_was_moved() {
    let sandbox = Sandbox::with_chain(&[WATCH, PRINT_JSON]);
    sandbox.write("old/in/a", "{\"v\":1}\n");
    fs::rename(sandbox.path("pipeline.yaml"), sandbox.path("old/pipeline.yaml")).unwrap();
    let run_in = |folder: &str, row: &str| {
        let running = Running::start(sandbox.run_command(&[]).current_dir(sandbox.path(folder)));
        assert_eq!(running.next_line(), row);
        running.signal(libc::SIGTERM);
        assert_eq!(running.wait().succeeds().lines, [""; 0]);
    };
    run_in("old", r#"{"v":1}"#);
    fs::rename(sandbox.path("old"), sandbox.path("new")).unwrap();
    sandbox.write("new/in/b", "{\"v\":2}\n");
    run_in("new", r#"{"v":2}"#);
}

fn a_packed_file_that_is_half_written_is_not_a_bad_record() {
    for (format, suffix) in [("Json", ".gz"), ("Parquet", ".parquet")] {
        let write = format!("{{type: WriteTo{format}, config: {{path: whole, file_name_suffix: {suffix}}}}}");
        let sandbox = Sandbox::with_chain(&["{type: Create, config: {elements: [{v: 1}]}}", &write]);
        sandbox.run(&["--workers", "1"]).succeeds();
        let whole = fs::read(sandbox.path(&sandbox.files("whole*")[0])).unwrap();
        let (start, rest) = whole.split_at(12);
        sandbox.write(&format!("in/a{suffix}"), start);
        sandbox.write(&format!("in/b{suffix}"), &whole);
        sandbox.chain(&[&WATCH.replace("Json", format), PRINT_JSON]);
        let running = sandbox.start(&[]);
        assert_eq!(running.next_line(), r#"{"v":1}"#);
        fs::File::options().append(true).open(sandbox.path(&format!("in/a{suffix}"))).unwrap().write_all(rest).unwrap();
        assert_eq!(running.next_line(), r#"{"v":1}"#);
        running.signal(libc::SIGTERM);
        running.wait().ends(0, &["2 rows read, 2 written, 0 rejected"]);
    }
}

fn a_stream_whose_pipe_ended_reads_the_next_one() {
    let sandbox = Sandbox::with_chain(&[READ, SUM, PRINT_JSON]);
    for value in [1, 20] {
        let mut running = sandbox.start(&["--streaming", "--checkpoint", "state"]);
        running.feed(&format!("{{\"t\": {value}, \"v\": {value}}}\n"));
        assert_eq!(running.finish().succeeds().lines, [format!(r#"{{"v":{value}}}"#)]);
    }
}

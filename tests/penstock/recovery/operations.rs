//! Stopping, draining, starting afresh, editing, and running a job twice.

use super::*;

trials![
    an_interrupt_keeps_windows_open_and_a_drain_closes_them,
    a_running_stream_is_drained_by_a_signal_and_goes_on_with_no_state,
    a_second_copy_fences_the_first,
    starting_afresh_reads_everything_again_and_keeps_late_rows,
    an_edit_is_resumed_only_if_the_state_still_fits,
    a_stopped_batch_job_reads_only_what_is_left_and_a_finished_one_nothing,
    only_the_last_checkpoint_is_kept,
];

/// A running job that has committed the 3 of its first window, and holds a 4 in its second.
fn with_one_window_open() -> (Sandbox, Running) {
    let sandbox = Sandbox::with_chain(&[WATCH, SUM, WRITE]);
    deliver(&sandbox, "a", "t,v\n1,1\n2,2\n11,4\n");
    let running = start_busy(&sandbox, &["--workers", "2"]);
    await_rows(&sandbox, 1);
    (sandbox, running)
}

fn stopped_with_one_window_open() -> Sandbox {
    let (sandbox, running) = with_one_window_open();
    running.signal(libc::SIGINT);
    running.wait().ends(0, &["Stopped"]);
    sandbox
}

#[track_caller]
fn assert_sums(sandbox: &Sandbox, sums: &[i32]) {
    assert_eq!(sandbox.lines("out/rows*"), sorted(sums.iter().map(|sum| format!("{{\"v\":{sum}}}")).collect()));
}

fn an_interrupt_keeps_windows_open_and_a_drain_closes_them() {
    let sandbox = stopped_with_one_window_open();
    assert_sums(&sandbox, &[3]);
    run(&sandbox, "", &["--drain", "--workers", "3"]).ends(0, &["Resuming", "0 rows read, 1 written"]);
    assert_sums(&sandbox, &[3, 4]);
}

fn a_running_stream_is_drained_by_a_signal_and_goes_on_with_no_state() {
    let (sandbox, running) = with_one_window_open();
    running.signal(libc::SIGUSR1);
    running.wait().succeeds();
    assert_sums(&sandbox, &[3, 4]);
    deliver(&sandbox, "b", "t,v\n12,8\n25,16\n");
    let _running = start_busy(&sandbox, &[]);
    await_rows(&sandbox, 3);
    assert_sums(&sandbox, &[3, 4, 8]);
}

fn a_second_copy_fences_the_first() {
    let (sandbox, first) = with_one_window_open();
    let second = start_busy(&sandbox, &["--workers", "3"]);
    deliver(&sandbox, "b", "t,v\n12,8\n25,16\n");
    first.wait().ends(1, &["another copy of this job"]);
    await_rows(&sandbox, 2);
    second.signal(libc::SIGUSR1);
    second.wait().succeeds();
    assert_sums(&sandbox, &[3, 12, 16]);
}

fn starting_afresh_reads_everything_again_and_keeps_late_rows() {
    let (sandbox, running) = with_one_window_open();
    let late = || sandbox.lines(".penstock/*/late/[!.]*");
    deliver(&sandbox, "b", "t,v\n3,100\n");
    wait_until("the late row is saved", || late().len() == 1);
    drop(running);
    let running = start_busy(&sandbox, &["--fresh"]);
    await_rows(&sandbox, 2);
    running.signal(libc::SIGUSR1);
    assert!(!running.wait().succeeds().stderr.contains("Resuming"));
    assert_sums(&sandbox, &[3, 103, 4]);
    assert_eq!(late().len(), 1);
}

fn an_edit_is_resumed_only_if_the_state_still_fits() {
    let sandbox = stopped_with_one_window_open();
    for (was, is) in
        [("10s", "20s"), ("v: sum", "v: max"), ("group_by: []", "group_by: t"), ("name: Sum", "name: Total")]
    {
        sandbox.chain(&[WATCH, &SUM.replace(was, is), WRITE]);
        run(&sandbox, "", &["--drain"]).ends(2, &["Sum", "--fresh"]);
    }
    sandbox.chain(&[WATCH, SUM, "{type: MapToFields, config: {fields: {v: v * 10}}}", WRITE]);
    run(&sandbox, "", &["--drain"]).succeeds();
    assert_sums(&sandbox, &[3, 40]);
}

fn a_stopped_batch_job_reads_only_what_is_left_and_a_finished_one_nothing() {
    let sandbox = Sandbox::with_chain(&["{type: ReadFromText, config: {path: in.txt}}", WRITE]);
    sandbox.write("in.txt", format!("{}\n", "x".repeat(99)).repeat(40_000));
    let rows_read = |outcome: Outcome| -> usize {
        let before = outcome.stderr.split_once(" rows read").unwrap().0;
        before.rsplit(' ').next().unwrap().replace(',', "").parse().unwrap()
    };
    let first = rows_read(run(&sandbox, "step", &["--workers", "1"]).ends(1, &["the same command"]));
    assert_eq!(sandbox.files("out/rows*"), [""; 0]);
    assert_eq!(first + rows_read(run(&sandbox, "", &["--workers", "3"]).succeeds()), 40_000);
    assert_eq!(sandbox.lines("out/**/*").len(), 40_000);
    fs::remove_dir_all(sandbox.path("out")).unwrap();
    run(&sandbox, "", &[]).ends(0, &["--fresh"]);
    assert!(!sandbox.path("out").exists());
}

fn only_the_last_checkpoint_is_kept() {
    let sandbox = stopped_with_one_window_open();
    sandbox.write("state/notes.txt", "not the job's");
    run(&sandbox, "sealed:1", &["--drain"]);
    run(&sandbox, "step", &["--workers", "3"]).succeeds();
    let counts = ["manifest-*", "state-*", "notes.txt", "*"].map(|name| sandbox.files(&format!("state/{name}")).len());
    assert_eq!(counts, [1, 3, 1, 5]);
}

//! Jobs that lose a worker, or their driver.

use std::io::{BufRead, BufReader};

use super::fleet::{Tally, Worker, addresses, driver, processes, run_on, workers};
use super::proxy::Proxy;
use crate::sandbox::{PRINT_JSON, Running, Sandbox, wait_until};

trials![
    a_stream_goes_on_without_a_killed_worker_and_a_killed_process,
    a_stream_goes_on_without_a_stopped_worker_and_a_stopped_process,
    of_two_workers_that_cannot_hear_each_other_one_is_left_out,
    a_batch_starts_over_without_a_worker_that_dies_before_the_commit,
    the_loss_of_the_first_host_in_the_last_commit_is_mended_by_a_checkpoint_or_reported,
    rows_that_a_lost_worker_had_printed_and_not_delivered_are_printed_again,
    a_job_that_has_printed_and_has_no_checkpoint_fails,
    a_worker_that_is_not_there_is_left_out_until_none_is_left,
    a_job_dies_with_its_driver,
];

fn start(tally: &Tally, cluster: &str) -> Running {
    Running::start(&mut driver(&tally.sandbox, cluster, &Tally::FLAGS))
}

fn lost(worker: &Worker) -> String {
    format!("Lost the worker {}", worker.address)
}

fn await_exit(ids: &[i32]) {
    assert!(!ids.is_empty());
    wait_until("the job's processes exit", || processes().all(|(id, _)| !ids.contains(&id)));
}

fn a_stream_goes_on_without_a_killed_worker_and_a_killed_process() {
    let (mut tally, workers) = (Tally::new(), workers(3));
    let (running, mut orphans) = (start(&tally, &addresses(&workers)), Vec::new());
    tally.survive(|| {
        orphans = workers[0].children();
        workers[0].process.signal(libc::SIGKILL);
    });
    await_exit(&orphans);
    tally.survive(|| workers[2].signal_child(libc::SIGKILL));
    tally.drain(running).ends(0, &[&lost(&workers[0]), &lost(&workers[2]), "SIGKILL", "Resuming"]);
}

fn a_stream_goes_on_without_a_stopped_worker_and_a_stopped_process() {
    let (mut tally, workers) = (Tally::new(), workers(3));
    let running = start(&tally, &addresses(&workers));
    tally.survive(|| {
        workers[0].process.signal(libc::SIGSTOP);
        workers[1].signal_child(libc::SIGSTOP);
    });
    tally.survive(|| workers[0].process.signal(libc::SIGCONT));
    tally.drain(running).ends(0, &[&format!("{}: it does not answer", lost(&workers[0]))]);
    workers[1].await_log("the job's process does not answer");
}

fn of_two_workers_that_cannot_hear_each_other_one_is_left_out() {
    let (mut tally, workers) = (Tally::new(), workers(3));
    let proxy = Proxy::before(&workers[1].address);
    let running = start(&tally, &format!("{},{},{}", workers[0].address, proxy.address, workers[2].address));
    // The driver calls it first, and then only the third worker does.
    tally.survive(|| proxy.traffic.lock().unwrap().muted = 1..2);
    tally.drain(running).ends(0, &[&format!("{}: it is cut off from {}", lost(&workers[2]), proxy.address)]);
}

/// A worker whose child dies the first time that it reaches a point of the commit sequence.
fn doomed(point: &str) -> Worker {
    Worker::start_as(|home| {
        let mut command = home.command(&["worker", "--listen", "127.0.0.1:0"]);
        command.env("PENSTOCK_FAULT", format!("{point}:1"));
        command
    })
}

/// A batch job that copies its input, and the lines of that.
fn copier() -> (Sandbox, Vec<String>) {
    let sandbox = Sandbox::with_chain(&[
        "{type: ReadFromText, config: {path: 'in/*'}}",
        "{type: WriteToText, config: {path: out/rows}}",
    ]);
    (0..6).for_each(|file| sandbox.write(&format!("in/{file}"), format!("row {file}\n")));
    let lines = sandbox.lines("in/*");
    (sandbox, lines)
}

fn a_batch_starts_over_without_a_worker_that_dies_before_the_commit() {
    let ((sandbox, lines), workers) = (copier(), [doomed("staged"), Worker::start(), doomed("sealed")]);
    run_on(&sandbox, &addresses(&workers), &[]).ends(0, &[&lost(&workers[0]), "6 rows read"]);
    assert_eq!(sandbox.lines("out/**/*"), lines);
}

fn the_loss_of_the_first_host_in_the_last_commit_is_mended_by_a_checkpoint_or_reported() {
    for point in ["recorded", "committed"] {
        let ((sandbox, lines), workers) = (copier(), [doomed(point), Worker::start()]);
        let flags = ["--checkpoint", "state", "--fresh"];
        run_on(&sandbox, &addresses(&workers), &flags).ends(0, &[&lost(&workers[0]), "Done in"]);
        assert_eq!(sandbox.lines("out/**/*"), lines);
        run_on(&sandbox, &addresses(&workers), &[]).ends(1, &["It was committing", "--checkpoint"]);
    }
}

fn rows_that_a_lost_worker_had_printed_and_not_delivered_are_printed_again() {
    let read = "{type: ReadFromText, config: {path: 'in/*', watch: {interval: 20ms}}}";
    let (sandbox, workers) = (Sandbox::with_chain(&[read, "{type: WriteToText, config: {path: '-'}}"]), workers(2));
    sandbox.write("in/a", "first\n");
    let proxy = Proxy::before(&workers[0].address);
    let (reader, output) = std::io::pipe().unwrap();
    let mut command = driver(&sandbox, &format!("{},{}", proxy.address, workers[1].address), &Tally::FLAGS);
    let _running = Running::start(command.stdout(output));
    drop(command);
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "first");
    // The first host goes on printing, and only the driver can't hear it.
    proxy.traffic.lock().unwrap().muted = 0..1;
    sandbox.write("in/b", "second\n");
    assert_eq!(lines.find(|line| line != "first").unwrap(), "second");
}

fn a_job_that_has_printed_and_has_no_checkpoint_fails() {
    let script = "{type: TestStream, config: {timestamp: t, events: [{rows: [{t: 1}]}]}}";
    let (sandbox, workers) = (Sandbox::with_chain(&[script, PRINT_JSON]), [Worker::start(), doomed("sealed")]);
    let outcome = run_on(&sandbox, &addresses(&workers), &[]).ends(1, &[&workers[1].address, "has no checkpoint"]);
    assert_eq!(outcome.lines, [r#"{"t":1}"#]);
}

fn a_worker_that_is_not_there_is_left_out_until_none_is_left() {
    // Nothing can listen on port 0.
    let ((sandbox, lines), worker, absent) = (copier(), Worker::start(), "127.0.0.1:0");
    run_on(&sandbox, absent, &[]).ends(1, &[absent, "no worker is left"]);
    run_on(&sandbox, &format!("{absent},{}", worker.address), &[]).ends(0, &["Leaving out the worker 127.0.0.1:0"]);
    assert_eq!(sandbox.lines("out/**/*"), lines);
}

fn a_job_dies_with_its_driver() {
    let (tally, workers) = (Tally::new(), workers(2));
    let running = start(&tally, &addresses(&workers));
    tally.await_rows();
    let children: Vec<i32> = workers.iter().flat_map(Worker::children).collect();
    drop(running);
    await_exit(&children);
}

//! A cluster gives what one machine does.

use std::io::Read;
use std::process::{Command, Stdio};

use penstock_cluster::SECRET_VARIABLE;

use super::fleet::{SECRET, Tally, Worker, addresses, driver, run_on, workers};
use crate::sandbox::{PRINT_JSON, Running, Sandbox, wait_until};

trials![
    three_workers_give_the_rows_and_the_summary_of_one_machine,
    a_query_gives_its_rows_in_the_order_that_it_asks_for,
    workers_serve_jobs_at_the_same_time,
    every_host_sees_the_same_clock_in_a_template,
    a_bad_record_is_reported_once_and_leaves_no_files,
    a_value_that_the_sample_missed_starts_the_job_over,
    a_stream_that_is_interrupted_resumes_on_other_workers,
    a_reader_that_leaves_ends_the_job_quietly,
    standard_input_is_refused,
    a_folder_that_hosts_do_not_share_fails_every_run_and_loses_nothing,
    a_threshold_counts_the_rows_of_all_hosts,
];

const READ: &str = "{type: ReadFromCsv, config: {path: 'in/*.csv', event_time: {field: t, max_delay: 5s}}}";
const SESSIONS: &str =
    "{type: Combine, windowing: {type: sessions, gap: 9s}, config: {group_by: k, combine: {t: sum}}}";
const WRITE: &str = "{type: WriteToJson, config: {path: out/rows}}";

fn with_input(steps: &[&str]) -> Sandbox {
    let (sandbox, mut random) = (Sandbox::with_chain(steps), fastrand::Rng::with_seed(7));
    for file in 0..5 {
        let rows: String = (0..400).map(|t| format!("key {},{}\n", random.u8(..40), t + random.u32(..5))).collect();
        sandbox.write(&format!("in/{file}.csv"), format!("k,t\n{rows}"));
    }
    sandbox
}

fn three_workers_give_the_rows_and_the_summary_of_one_machine() {
    let workers = workers(3);
    for (sink, flags) in [WRITE, PRINT_JSON].into_iter().flat_map(|sink| [(sink, &[][..]), (sink, &["--streaming"])]) {
        let (alone, together) = (with_input(&[READ, SESSIONS, sink]), with_input(&[READ, SESSIONS, sink]));
        let expected = alone.run(flags).succeeds();
        let counts = expected.stderr.split_once(" s: ").unwrap().1;
        let outcome = run_on(&together, &addresses(&workers), flags).ends(0, &[counts]);
        let rows = [outcome.lines, together.lines("out/**/*")];
        assert!(rows.concat().len() > 100);
        assert_eq!(rows, [expected.lines, alone.lines("out/**/*")]);
    }
}

fn a_threshold_counts_the_rows_of_all_hosts() {
    let sandbox = with_input(&[]);
    let check = "{type: Filter, config: {keep: t / 0 > 1, error_handling: {output: bad, threshold: 0.99}}}";
    let write = "{type: WriteToJson, input: Filter.bad, config: {path: out/bad}}";
    let pipeline = format!("pipeline: {{type: chain, transforms: [{READ}, {check}], extra_transforms: [{write}]}}");
    sandbox.write("pipeline.yaml", pipeline);
    run_on(&sandbox, &addresses(&workers(2)), &[]).ends(1, &["2000 of 2000 rows failed"]);
    assert_eq!(sandbox.files("out/bad*"), [""; 0]);
}

fn a_query_gives_its_rows_in_the_order_that_it_asks_for() {
    let (sandbox, workers) = (with_input(&[]), workers(3));
    let query =
        "SELECT k, t, count(*) AS n FROM 'in/*.csv' a JOIN 'in/0.csv' b USING (k, t) GROUP BY k, t ORDER BY t, k";
    let answer = |flags: &[&str]| {
        let output = sandbox.command(&[&["sql", query], flags].concat()).env(SECRET_VARIABLE, SECRET).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let expected = answer(&[]);
    assert!(expected.lines().count() > 300);
    assert_eq!(answer(&["--cluster", &addresses(&workers)]), expected);
    workers[2].await_log("host 3 of 3");
}

fn workers_serve_jobs_at_the_same_time() {
    let (workers, tallies) = (workers(2), [Tally::new(), Tally::new()]);
    let start = |tally: &Tally| Running::start(&mut driver(&tally.sandbox, &addresses(&workers), &Tally::FLAGS));
    let running = tallies.each_ref().map(start);
    tallies.iter().for_each(Tally::await_rows);
    tallies.iter().zip(running).for_each(|(tally, running)| drop(tally.drain(running)));
}

fn every_host_sees_the_same_clock_in_a_template() {
    let stamp = "{type: MapToFields, config: {fields: {at: \"'{{ datetime.datetime.now() }}'\"}}}";
    let (sandbox, workers) = (with_input(&[READ, stamp, PRINT_JSON]), workers(3));
    let lines = run_on(&sandbox, &addresses(&workers), &[]).succeeds().lines;
    assert_eq!(lines, vec![lines[0].clone(); 2000]);
}

fn a_bad_record_is_reported_once_and_leaves_no_files() {
    let overflow = "{type: MapToFields, name: Grow, config: {fields: {t: 't * 9223372036854775807'}}}";
    let (sandbox, workers) = (with_input(&[READ, overflow, WRITE]), workers(3));
    let outcome = run_on(&sandbox, &addresses(&workers), &[]).ends(1, &["overflow", "pipeline.yaml:5"]);
    assert_eq!(outcome.stderr.matches("error").count(), 1, "{}", outcome.stderr);
    assert_eq!(sandbox.files("out/**/*"), [""; 0]);
    assert!(workers.iter().all(|worker| worker.log().matches(" of 3").count() == 1));
}

fn a_value_that_the_sample_missed_starts_the_job_over() {
    let sum = "{type: Combine, config: {group_by: [], combine: {v: sum}}}";
    let (sandbox, workers) =
        (Sandbox::with_chain(&["{type: ReadFromCsv, config: {path: a.csv}}", sum, PRINT_JSON]), workers(2));
    let ones = format!("{},1\n", "x".repeat(100)).repeat(40_000);
    sandbox.write("a.csv", format!("pad,v\n{ones}x,0.5\n{ones}"));
    assert_eq!(run_on(&sandbox, &addresses(&workers), &[]).succeeds().lines, [r#"{"v":80000.5}"#]);
    assert_eq!(workers[0].log().matches("host 1 of 2").count(), 2);
}

fn a_stream_that_is_interrupted_resumes_on_other_workers() {
    let (mut tally, workers) = (Tally::new(), workers(3));
    let running = Running::start(&mut driver(&tally.sandbox, &addresses(&workers[1..]), &Tally::FLAGS));
    tally.await_rows();
    running.signal(libc::SIGINT);
    running.wait().ends(0, &["Stopped at a checkpoint", "200 rows read"]);
    tally.feed();
    let running = Running::start(&mut driver(&tally.sandbox, &addresses(&workers), &Tally::FLAGS[..2]));
    tally.drain(running).ends(0, &["Resuming", "200 rows read"]);
}

fn a_reader_that_leaves_ends_the_job_quietly() {
    let read = "{type: ReadFromText, config: {path: 'in/*', watch: {interval: 10ms}}}";
    let (sandbox, workers) = (Sandbox::with_chain(&[read, PRINT_JSON]), workers(2));
    sandbox.write("in/0", "a\n");
    let (mut reader, output) = std::io::pipe().unwrap();
    let running = Running::start(driver(&sandbox, &addresses(&workers), &[]).stdout(output));
    reader.read_exact(&mut [0]).unwrap();
    drop(reader);
    let mut files = 1..;
    wait_until("the job meets the closed pipe", || {
        sandbox.write(&format!("in/{}", files.next().unwrap()), "b\n");
        workers[0].log().contains("is over")
    });
    assert_eq!(running.wait().succeeds().stderr, "");
}

fn standard_input_is_refused() {
    let (sandbox, workers) =
        (Sandbox::with_chain(&["{type: ReadFromText, config: {path: '-'}}", PRINT_JSON]), workers(1));
    run_on(&sandbox, &addresses(&workers), &[]).ends(2, &["can't read standard input"]);
}

fn a_folder_that_hosts_do_not_share_fails_every_run_and_loses_nothing() {
    // Each worker has another folder at `/dev/fd/9`, as two machines have at one path.
    let folders = [Sandbox::new(), Sandbox::new()];
    let workers = folders.each_ref().map(|folder| {
        let mut command = Command::new("sh");
        command.args(["-c", "exec \"$0\" worker --listen 127.0.0.1:0 9<.", env!("CARGO_BIN_EXE_penstock")]);
        command.current_dir(folder.path(""));
        Worker::start_as(|_| command)
    });
    let watch = "{type: ReadFromCsv, config: {path: 'in/*.csv', watch: {interval: 10ms}}}";
    let unique = "{type: Deduplicate, config: {by: [k, t]}}";
    let files = "{type: WriteToJson, config: {path: /dev/fd/9/rows}}";
    for (steps, checkpoint) in [([watch, unique, files], "state"), ([watch, unique, WRITE], "/dev/fd/9/state")] {
        let sandbox = with_input(&steps);
        let flags = ["--checkpoint", checkpoint, "--checkpoint-interval", "50ms"];
        let start = |cluster: &[Worker]| {
            let mut command = Command::new("sh");
            command.args(["-c", "exec \"$@\" 9<\"$0\""]).arg(folders[0].path("")).arg(env!("CARGO_BIN_EXE_penstock"));
            command.args(["run", "pipeline.yaml", "--cluster", &addresses(cluster)]).args(flags);
            Running::start(command.current_dir(sandbox.path("")).env(SECRET_VARIABLE, SECRET).stderr(Stdio::piped()))
        };
        for _ in 0..2 {
            start(&workers).wait().ends(1, &["the first host can't see", "a folder that all hosts share"]);
        }
        let mut expected = sandbox.lines("in/*");
        expected.dedup();
        let written = || if steps[2] == files { folders[0].lines("rows*") } else { sandbox.lines("out/rows*") }.len();
        let running = start(&workers[..1]);
        wait_until("all rows but the header are committed", || written() == expected.len() - 1);
        running.signal(libc::SIGINT);
        running.wait().succeeds();
    }
}

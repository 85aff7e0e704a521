//! What is left when a job can't finish.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use crate::sandbox::{PRINT_JSON, Running, Sandbox, wait_until};

trials![
    a_store_that_refuses_is_quoted,
    a_malformed_record_leaves_the_earlier_output_whole,
    an_unwritable_folder_is_named,
    a_full_disk_leaves_the_earlier_output_whole,
    a_full_standard_output_fails_the_job,
    a_closed_pipe_ends_quietly,
    a_closed_pipe_is_a_failure_only_if_it_costs_files,
    a_closed_standard_error_changes_nothing,
    an_interrupted_batch_job_leaves_no_output,
];

const READ: &str = "{type: ReadFromCsv, config: {path: in.csv}}";
const WRITE: &str = "{type: WriteToJson, config: {path: out/rows}}";

fn many_rows() -> String {
    (0..200_000).map(|n| format!("{n},row\n")).collect()
}

/// A folder in which the job has run once, on one row.
fn after_one_good_run() -> Sandbox {
    let sandbox = Sandbox::with_chain(&[READ, WRITE]);
    sandbox.write("in.csv", "n,note\n1,first\n");
    sandbox.run(&[]).succeeds();
    sandbox
}

#[track_caller]
fn assert_only_the_good_run_is_left(sandbox: &Sandbox) {
    assert_eq!(sandbox.lines("out/**/*"), [r#"{"n":1,"note":"first"}"#]);
}

/// Stands in for a full disk.
pub fn limit_file_size(command: &mut std::process::Command, bytes: u64) {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    // SAFETY: `setrlimit` only reads `limit`, and is safe to call between fork and exec.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_FSIZE, &limit) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        })
    };
}

fn closed_pipe() -> std::io::PipeWriter {
    std::io::pipe().unwrap().1
}

fn a_malformed_record_leaves_the_earlier_output_whole() {
    let sandbox = after_one_good_run();
    sandbox.write("in.csv", format!("n,note\n{}1,two,three\n", many_rows()));
    for workers in ["1", "3"] {
        sandbox.run(&["--workers", workers]).ends(1, &["in.csv", "line 200002"]);
        assert_only_the_good_run_is_left(&sandbox);
    }
}

fn an_unwritable_folder_is_named() {
    let sandbox = after_one_good_run();
    fs::set_permissions(sandbox.path("out"), Permissions::from_mode(0o555)).unwrap();
    // Permissions don't bind root, but nobody can make a folder where a file is.
    if File::create(sandbox.path("out/probe")).is_ok() {
        fs::remove_dir_all(sandbox.path("out")).unwrap();
        sandbox.write("out", "");
    }
    let outcome = sandbox.run(&[]);
    fs::set_permissions(sandbox.path("out"), Permissions::from_mode(0o755)).unwrap();
    assert!(
        outcome.status != 0 && outcome.stderr.contains("can't") && outcome.stderr.contains("out"),
        "{}",
        outcome.stderr
    );
}

fn a_full_disk_leaves_the_earlier_output_whole() {
    let sandbox = after_one_good_run();
    sandbox.write("in.csv", format!("n,note\n{}", many_rows()));
    let mut command = sandbox.run_command(&[]);
    limit_file_size(&mut command, 4096);
    Running::start(&mut command).finish().ends(1, &["can't write", "out/"]);
    assert_only_the_good_run_is_left(&sandbox);
}

fn a_full_standard_output_fails_the_job() {
    let sandbox = Sandbox::with_chain(&["{type: Create, config: {elements: [1]}}", PRINT_JSON]);
    let full = File::options().write(true).open("/dev/full").unwrap();
    Running::start(sandbox.run_command(&[]).stdout(full)).finish().ends(1, &["No space left"]);
}

fn a_closed_pipe_ends_quietly() {
    let sandbox = Sandbox::with_chain(&[READ, PRINT_JSON]);
    sandbox.write("in.csv", format!("n,note\n{}", many_rows()));
    for command in ["run", "explain", "check"] {
        let outcome = Running::start(sandbox.command(&[command, "pipeline.yaml"]).stdout(closed_pipe())).finish();
        assert_eq!(outcome.succeeds().stderr, "");
    }
}

fn a_closed_pipe_is_a_failure_only_if_it_costs_files() {
    let sandbox = Sandbox::new();
    let sinks =
        ["'-'", "out/rows"].map(|path| format!("{{type: WriteToJson, input: ReadFromCsv, config: {{path: {path}}} }}"));
    sandbox.write("pipeline.yaml", format!("pipeline: {{transforms: [{READ}, {}]}}", sinks.join(", ")));
    sandbox.write("in.csv", format!("n,note\n{}", many_rows()));
    let run = |flags| Running::start(sandbox.run_command(flags).stdout(closed_pipe())).finish();
    run(&["--streaming"]).ends(1, &["before its files were finished"]);
    assert_eq!(sandbox.files("out/**/*"), [""; 0]);
    run(&[]).succeeds();
    assert_eq!(sandbox.lines("out/rows*").len(), 200_000);
}

fn a_closed_standard_error_changes_nothing() {
    let sandbox = Sandbox::with_chain(&[READ, PRINT_JSON]);
    let run = || Running::start(sandbox.run_command(&[]).stderr(closed_pipe())).finish();
    run().ends(2, &[]);
    sandbox.write("in.csv", "n\n1\n");
    assert_eq!(run().succeeds().lines, [r#"{"n":1}"#]);
}

fn an_interrupted_batch_job_leaves_no_output() {
    let sandbox = Sandbox::with_chain(&["{type: ReadFromCsv, config: {path: '-'}}", WRITE]);
    let mut running = sandbox.start(&[]);
    running.feed("n,note\n");
    wait_until("the job has begun to write", || {
        running.feed(&many_rows());
        !sandbox.files("out/**/*").is_empty()
    });
    assert_eq!(sandbox.files("out/rows*"), [""; 0]);
    running.signal(libc::SIGINT);
    running.wait().ends(1, &["stopped"]);
    assert_eq!(sandbox.files("out/**/*"), [""; 0]);
}

fn a_store_that_refuses_is_quoted() {
    for scheme in ["s3", "gs"] {
        let write = format!("{{type: WriteToJson, config: {{path: '{scheme}://bucket/rows'}}}}");
        let sandbox = Sandbox::with_chain(&["{type: Create, config: {elements: [{a: 1}]}}", &write]);
        sandbox.run(&[]).ends(1, &["http://127.0.0.1:", crate::sandbox::NO_CLOUD]);
    }
}

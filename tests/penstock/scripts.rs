//! How the processes of Python and of `Pipe` live and end.

use std::path::Path;

use crate::sandbox::{PRINT_JSON, Running, Sandbox, wait_until};

trials![
    explain_says_how_each_script_is_run,
    vectorised_python_needs_no_interpreter_until_a_row_does,
    a_script_does_not_get_the_cluster_secret,
    a_file_that_a_script_leaves_open_is_flushed,
    an_interrupt_ends_a_job_whose_script_hangs,
    a_killed_job_takes_its_interpreter_with_it,
    a_killed_job_takes_its_program_with_it_which_had_no_token,
    python_that_eats_memory_is_stopped_at_its_limit,
];

const CREATE: &str = "{type: Create, config: {elements: [{n: 1}]}}";

fn mapping(fields: &str) -> Sandbox {
    let map = format!("{{type: MapToFields, config: {{language: python, memory_limit: 256MiB, fields: {fields} }} }}");
    Sandbox::with_chain(&[CREATE, &map, PRINT_JSON])
}

fn explain_says_how_each_script_is_run() {
    let plan = mapping("{a: n + 1, b: hex(n)}").call(&["explain", "pipeline.yaml"]).succeeds().lines.join("\n");
    assert!(plan.contains("a = n + 1 [Python, vectorised], b = hex(n) [Python, interpreted]"), "{plan}");
    assert!(plan.contains("a: integer, b: string"), "{plan}");
}

fn vectorised_python_needs_no_interpreter_until_a_row_does() {
    let run = |sandbox: Sandbox| Running::start(sandbox.run_command(&[]).env("PATH", sandbox.path("bin"))).finish();
    assert_eq!(run(mapping("{m: 7 // n}")).succeeds().lines, [r#"{"m":7}"#]);
    run(mapping("{m: 7 // (n - 1)}")).ends(1, &["can't start `python3`", "`PATH`"]);
}

fn a_script_does_not_get_the_cluster_secret() {
    let sandbox = mapping(r#"{seen: "[name for name in __import__('os').environ if name.startswith('PENSTOCK_')]"}"#);
    let mut command = sandbox.run_command(&[]);
    command.env("PENSTOCK_CLUSTER_SECRET", "made up for this test").env("PENSTOCK_OTHER", "1");
    let lines = Running::start(&mut command).finish().succeeds().lines.concat();
    assert!(lines.contains("PENSTOCK_OTHER") && !lines.contains("SECRET"), "{lines}");
}

fn a_file_that_a_script_leaves_open_is_flushed() {
    let sandbox = mapping("{m: {path: udf.py, name: note} }");
    sandbox.write("udf.py", "log = open('log', 'a')\ndef note(row):\n  print(row.n, file=log)");
    sandbox.run(&[]).succeeds();
    assert_eq!(sandbox.lines("log"), ["1"]);
}

/// A job whose script has begun to hang, and the script's process id.
fn hanging(sandbox: &Sandbox) -> (Running, String) {
    let script =
        "import os, time\ndef hang(row):\n  print(os.getpid(), file=open('pid', 'w'), flush=True)\n  time.sleep(600)";
    sandbox.write("udf.py", script);
    let running = sandbox.start(&[]);
    wait_until("the script runs", || !sandbox.lines("pid").is_empty());
    (running, sandbox.lines("pid").concat())
}

fn wait_for_the_end_of(process: &str) {
    // A process that nothing has waited for is still listed, but has no program.
    wait_until("the process ends", || Path::new("/proc").join(process).join("exe").read_link().is_err());
}

fn an_interrupt_ends_a_job_whose_script_hangs() {
    let sandbox = mapping("{m: {path: udf.py, name: hang} }");
    let (running, interpreter) = hanging(&sandbox);
    running.signal(libc::SIGINT);
    assert!(!running.wait().ends(1, &["stopped"]).stderr.contains("time_limit"));
    wait_for_the_end_of(&interpreter);
}

fn a_killed_job_takes_its_interpreter_with_it() {
    let sandbox = mapping("{m: {path: udf.py, name: hang} }");
    let (running, interpreter) = hanging(&sandbox);
    drop(running);
    wait_for_the_end_of(&interpreter);
}

fn a_killed_job_takes_its_program_with_it_which_had_no_token() {
    let pipe = "{type: Pipe, config: {command: [sh, -c, 'env > seen; echo $$ > pid; exec sleep 600']} }";
    let sandbox = Sandbox::with_chain(&[CREATE, pipe, PRINT_JSON]);
    let running = Running::start(sandbox.run_command(&[]).env("PENSTOCK_TOKEN", "made up for this test"));
    wait_until("the program runs", || !sandbox.lines("pid").is_empty());
    assert!(!sandbox.lines("seen").concat().contains("PENSTOCK_TOKEN"));
    drop(running);
    wait_for_the_end_of(&sandbox.lines("pid").concat());
}

fn python_that_eats_memory_is_stopped_at_its_limit() {
    if cfg!(target_os = "linux") {
        mapping("{m: len(bytearray(n << 29))}").run(&[]).ends(1, &["MemoryError", "memory_limit"]);
    }
}

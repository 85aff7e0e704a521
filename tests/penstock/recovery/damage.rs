//! Checkpoints that are damaged, or can't be written.

use super::*;
use crate::failures::limit_file_size;

trials![a_torn_corrupt_or_missing_file_is_named_and_nothing_is_loaded, a_full_disk_leaves_the_last_checkpoint_good];

/// A job that was stopped after its first step. Its second adds much to its state.
fn stopped_job() -> Sandbox {
    let many: String = (0..2000).map(|key| format!("{{t: 2, k: {key}, v: 0}}, ")).collect();
    let events =
        format!("[{{rows: [{{t: 1, k: 0, v: 1}}]}}, {{rows: [{many} {{t: 3, k: 0, v: 2}}]}}, {{watermark: 5}}]");
    let sandbox = Sandbox::with_chain(&[
        &format!("{{type: TestStream, config: {{timestamp: t, events: {events}}}}}"),
        &SUM.replace("[]", "k"),
        "{type: Filter, config: {keep: v > 0}}",
        WRITE,
    ]);
    run(&sandbox, "step", &["--workers", "1"]).succeeds();
    sandbox
}

#[track_caller]
fn assert_resumes(sandbox: &Sandbox) {
    assert_eq!(sandbox.files("out/rows*"), [""; 0]);
    run(sandbox, "", &[]).ends(0, &["Resuming"]);
    assert_eq!(sandbox.lines("out/**/*"), [r#"{"k":0,"v":3}"#]);
}

fn a_torn_corrupt_or_missing_file_is_named_and_nothing_is_loaded() {
    let sandbox = stopped_job();
    for name in [last_manifest(&sandbox).unwrap(), sandbox.files("state/state-*").remove(0)] {
        let whole = fs::read(sandbox.path(&name)).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for damaged in [&whole[..whole.len() / 2], &flipped] {
            sandbox.write(&name, damaged);
            run(&sandbox, "", &[]).ends(1, &["corrupt", &name, "--fresh"]);
        }
        fs::remove_file(sandbox.path(&name)).unwrap();
        run(&sandbox, "", &[]).ends(1, &["corrupt", "missing", "--fresh"]);
        sandbox.write(&name, whole);
    }
    assert_resumes(&sandbox);
}

fn a_full_disk_leaves_the_last_checkpoint_good() {
    let sandbox = stopped_job();
    // Too little for a manifest, and then too little for the state.
    for bytes in [100, 8000] {
        let mut command = sandbox.run_command(&[&CHECKPOINT[..], &["--workers", "1"]].concat());
        limit_file_size(command.env("PENSTOCK_FAULT", "step"), bytes);
        Running::start(&mut command).finish().ends(1, &["can't write state/"]);
    }
    assert_resumes(&sandbox);
}

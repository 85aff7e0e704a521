//! Checkpoints, on real processes: crashes, stops, edits, damage, and the memory budget.

mod crashes;
mod damage;
mod fixture;
mod memory;
mod operations;

use std::fs;

use libtest_mimic::Trial;

use crate::sandbox::{Outcome, Running, Sandbox, sorted, wait_until};

pub fn trials() -> Vec<Trial> {
    let suites = [crashes::trials, damage::trials, memory::trials, operations::trials];
    // A release build takes no faults from the environment.
    let trials = suites.into_iter().flat_map(|suite| suite()).chain(fixture::all_trials());
    trials.filter(|_| cfg!(debug_assertions)).collect()
}

const CHECKPOINT: [&str; 2] = ["--checkpoint", "state"];
const WATCH: &str =
    "{type: ReadFromCsv, name: Read, config: {path: 'in/*.csv', watch: {interval: 5ms}, event_time: {field: t}}}";
const SUM: &str =
    "{type: Combine, name: Sum, windowing: {type: fixed, size: 10s}, config: {group_by: [], combine: {v: sum}}}";
const WRITE: &str = "{type: WriteToJson, name: Write, config: {path: out/rows}}";

/// Starts a job that keeps its checkpoints in `state`, with a fault as `crates/runtime/src/fault.rs` describes.
fn start(sandbox: &Sandbox, fault: &str, flags: &[&str]) -> Running {
    Running::start(sandbox.run_command(&[&CHECKPOINT, flags].concat()).env("PENSTOCK_FAULT", fault))
}

fn run(sandbox: &Sandbox, fault: &str, flags: &[&str]) -> Outcome {
    start(sandbox, fault, flags).finish()
}

/// Runs a job one step a process, on changing numbers of workers, and gives all that those printed.
pub fn step_by_step(sandbox: &Sandbox, flags: &[&str]) -> Outcome {
    let mut lines = Vec::new();
    for workers in ["2", "3", "1"].into_iter().cycle().take(1000) {
        let outcome = run(sandbox, "step", &[&["--workers", workers], flags].concat());
        lines.extend_from_slice(&outcome.lines);
        if !outcome.stderr.lines().any(|line| line.starts_with("Stopped")) {
            return Outcome { lines: sorted(lines), ..outcome.succeeds() };
        }
    }
    panic!("the job does not come to its end")
}

/// The name of the last manifest, which changes as a run claims the job and at each checkpoint.
fn last_manifest(sandbox: &Sandbox) -> Option<String> {
    sandbox.files("state/manifest-????????????").pop()
}

/// Starts a job that takes checkpoints all the time, and waits until it has claimed them.
fn start_busy(sandbox: &Sandbox, flags: &[&str]) -> Running {
    let before = last_manifest(sandbox);
    let running = start(sandbox, "", &[&["--checkpoint-interval", "5ms"], flags].concat());
    wait_until("the job is claimed", || last_manifest(sandbox) > before);
    running
}

/// Makes a whole file appear in the watched folder.
fn deliver(sandbox: &Sandbox, name: &str, text: &str) {
    sandbox.write("draft", text);
    fs::create_dir_all(sandbox.path("in")).unwrap();
    fs::rename(sandbox.path("draft"), sandbox.path(&format!("in/{name}.csv"))).unwrap();
}

fn await_rows(sandbox: &Sandbox, count: usize) {
    wait_until("the rows are committed", || sandbox.lines("out/rows*").len() >= count);
}

/// Rows of `id`, `user`, `t` and `v`, in the order of their times, in four files.
fn write_clicks(sandbox: &Sandbox, rows: usize, users: usize) {
    let mut random = fastrand::Rng::with_seed(7);
    for file in 0..4 {
        let row = |id| format!("{id},user{},{},{}\n", random.usize(..users), id / 20, random.u8(..));
        let text: String = (file * rows / 4..(file + 1) * rows / 4).map(row).collect();
        sandbox.write(&format!("in/{file}.csv"), format!("id,user,t,v\n{text}"));
    }
}

fn write_graph(sandbox: &Sandbox, steps: &[&str]) {
    let steps: String = steps.iter().map(|step| format!("    - {step}\n")).collect();
    sandbox.write("pipeline.yaml", format!("pipeline:\n  transforms:\n{steps}"));
}

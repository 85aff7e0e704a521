//! Kafka and Pub/Sub, through the command line.
//!
//! `PENSTOCK_TEST_KILLS` is the number of kills in each test that kills at random.

mod kafka_access;
mod kafka_read;
mod kafka_write;
mod pubsub;
mod registry;

use std::fs::{self, File};
use std::process::Command;
use std::time::Duration;

use libtest_mimic::Trial;
use serde_json::Value;

use crate::emulator;
use crate::sandbox::{Outcome, Running, Sandbox, repository, sorted, wait_until};

const OFTEN: [&str; 4] = ["--checkpoint", "state", "--checkpoint-interval", "50ms"];
const TO_FILES: &str = "{type: WriteToJson, config: {path: out/rows}}";
const NUMBERED: &str = "format: JSON, schema: {type: object, properties: {n: {type: integer}}}";

pub fn trials() -> Vec<Trial> {
    let kafka = [kafka_read::trials(), kafka_write::trials(), kafka_access::trials(), kafka_access::tls_trials()];
    kafka.into_iter().chain([registry::trials(), emulator::if_installed(pubsub::trials())]).flatten().collect()
}

fn kills() -> u64 {
    std::env::var("PENSTOCK_TEST_KILLS").map_or(5, |kills| kills.parse().unwrap())
}

/// `{"n":0}` and so on.
fn numbered(numbers: std::ops::Range<u64>) -> Vec<String> {
    numbers.map(|n| format!("{{\"n\":{n}}}")).collect()
}

fn parsed(lines: &[String]) -> Vec<Value> {
    lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The job with frequent checkpoints, on so many workers.
fn stream(sandbox: &Sandbox, workers: u64) -> Command {
    sandbox.run_command(&[&OFTEN[..], &["--workers", &workers.to_string()]].concat())
}

/// Starts it with its standard error in a file, for [`await_words`].
fn start_logged(sandbox: &Sandbox, command: &mut Command) -> Running {
    Running::start(command.stderr(File::create(sandbox.path("log")).unwrap()))
}

fn await_words(sandbox: &Sandbox, words: &str) {
    wait_until(&format!("the job says {words:?}"), || sandbox.lines("log").concat().contains(words));
}

/// The text of the newest checkpoint.
fn manifest(sandbox: &Sandbox) -> String {
    let newest = sandbox.files("state/manifest-????????????").pop();
    newest.and_then(|name| fs::read_to_string(sandbox.path(&name)).ok()).unwrap_or_default()
}

/// Waits for a checkpoint with a Kafka source's position.
fn await_position(sandbox: &Sandbox) {
    wait_until("a checkpoint is taken", || manifest(sandbox).contains("partitions"));
}

fn await_rows(sandbox: &Sandbox, count: usize) -> Vec<String> {
    wait_until(&format!("{count} rows are committed"), || sandbox.lines("out/rows*").len() >= count);
    sandbox.lines("out/rows*")
}

fn drain(running: Running) -> Outcome {
    // A job that had nothing left to do may not have got as far as taking the signal.
    wait_until("the job takes signals", || {
        let status = fs::read_to_string(format!("/proc/{}/status", running.id())).unwrap_or_default();
        let caught = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigCgt:")?.trim(), 16).ok());
        caught.is_none_or(|signals| signals >> (libc::SIGUSR1 - 1) & 1 == 1)
    });
    running.signal(libc::SIGUSR1);
    running.wait().succeeds()
}

/// Kills the job again and again, on changing numbers of workers, while `feed` gives it each hundred of `{"n":N}`.
/// Gives all that was fed, sorted.
fn kill_at_random(start: impl Fn(u64) -> Running, feed: impl Fn(&[String])) -> Vec<String> {
    let (mut random, mut fed) = (fastrand::Rng::with_seed(kills()), 0);
    for _ in 0..kills() {
        let _running = start(random.u64(1..=3));
        for _ in 0..4 {
            feed(&numbered(fed..fed + 100));
            fed += 100;
            std::thread::sleep(Duration::from_millis(random.u64(0..250)));
        }
    }
    sorted(numbered(0..fed))
}

/// The rows of the Delta table `t`, once it has at least `count`.
fn await_table(sandbox: &Sandbox, count: usize) -> Vec<String> {
    let source = "{type: ReadFromDelta, config: {table: t}}";
    sandbox.write(
        "read.yaml",
        format!("pipeline: {{type: chain, transforms: [{source}, {}]}}", crate::sandbox::PRINT_JSON),
    );
    let mut rows = Vec::new();
    wait_until(&format!("the table has {count} rows"), || {
        std::thread::sleep(Duration::from_millis(300));
        rows = sandbox.call(&["run", "read.yaml"]).lines;
        rows.len() >= count
    });
    rows
}

/// Puts in place a checkpoint that the first release with these connectors wrote.
fn restore_fixture(sandbox: &Sandbox, name: &str) {
    for file in fs::read_dir(repository("tests/fixtures/messages-1").join(name)).unwrap().flatten() {
        sandbox.write(&format!("state/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
}

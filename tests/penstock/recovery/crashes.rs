//! Jobs that are killed, against the same jobs left alone.
//!
//! `PENSTOCK_TEST_KILLS=N` asks for N kills of each kind of job, and adds Delta tables to their sinks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::*;
use crate::sandbox::PRINT_JSON;

trials![
    a_batch_job_that_is_killed_at_random_loses_and_doubles_nothing,
    files_read_as_a_stream_and_killed_at_random_lose_and_double_nothing,
    retracting_sessions_and_late_rows_come_through_random_kills,
    a_batch_job_comes_through_a_crash_at_each_point_of_its_commit,
    a_stream_comes_through_a_crash_at_each_point_of_a_commit,
];

const KILLED: i32 = 137;
const POINTS: [&str; 7] = ["claimed:1", "sealed:1", "staged:1", "recorded:1", "sink:1", "sink:2", "committed:1"];
const READ: &str = "{type: ReadFromCsv, name: Read, config: {path: 'in/*.csv', event_time: {field: t}}}";
const WRITE_ROWS: &str = "{type: WriteToJson, input: Read, config: {path: out/rows, num_shards: 2}}";
const SESSIONS: &str = "{type: Combine, name: Sessions, input: Read, windowing: {type: sessions, gap: 10s MORE}, \
    config: {group_by: user, combine: {v: sum, id: min}}}";

fn asked_kills() -> Option<usize> {
    std::env::var("PENSTOCK_TEST_KILLS").ok().map(|kills| kills.parse().unwrap())
}

/// A job that writes its rows, and their sessions.
fn job(read: &str, windowing: &str) -> Sandbox {
    let (sandbox, sessions) = (Sandbox::new(), SESSIONS.replace("MORE", windowing));
    let mut steps = vec![
        read,
        WRITE_ROWS,
        &sessions,
        "{type: ToChangelog, input: Sessions}",
        "{type: WriteToJson, input: ToChangelog, config: {path: out/sessions}}",
    ];
    if asked_kills().is_some() {
        steps.push("{type: WriteToDelta, input: Read, config: {table: tables/rows}}");
        steps.push("{type: WriteToDelta, input: Sessions, config: {table: tables/sessions, key: [user, id]}}");
    }
    write_graph(&sandbox, &steps);
    sandbox
}

/// How often each sink holds each row, with retractions applied.
fn results(sandbox: &Sandbox) -> BTreeMap<String, i64> {
    let patterns = ["out/rows*", "out/sessions*", ".penstock/*/late/[!.]*"];
    let mut sinks: Vec<_> = patterns.into_iter().map(|pattern| (pattern, sandbox.lines(pattern))).collect();
    for table in ["tables/rows", "tables/sessions"].into_iter().filter(|_| asked_kills().is_some()) {
        let read = format!("{{type: ReadFromDelta, config: {{table: '{}'}}}}", sandbox.path(table).display());
        sinks.push((table, Sandbox::with_chain(&[&read, PRINT_JSON]).run(&[]).succeeds().lines));
    }
    let mut counts = BTreeMap::new();
    for (sink, line) in sinks.iter().flat_map(|(sink, lines)| lines.iter().map(move |line| (sink, line))) {
        let taken_back = line.contains("\"retraction\":true");
        let row = line.split(",\"retraction\"").next().unwrap();
        *counts.entry(format!("{sink} {row}")).or_default() += if taken_back { -1 } else { 1 };
    }
    counts.retain(|_, count| *count != 0);
    counts
}

#[track_caller]
fn assert_same(sandbox: &Sandbox, expected: &BTreeMap<String, i64>, when: &str) {
    let found = results(sandbox);
    let over = |one: &BTreeMap<String, i64>, other: &BTreeMap<String, i64>| -> Vec<String> {
        one.iter()
            .filter(|(row, count)| *count != other.get(*row).unwrap_or(&0))
            .map(|(row, n)| format!("{n} of {row}"))
            .collect()
    };
    let (lost, extra) = (over(expected, &found), over(&found, expected));
    assert!(lost.len() + extra.len() == 0, "{when}: expected {:?}, found {:?}", lost.first(), extra.first());
    assert_eq!(sandbox.files("out/.*staged*/*"), [""; 0], "{when}: unfinished files are left");
}

fn kill_within(sandbox: &Sandbox, longest: Duration, flags: &[&str], random: &mut fastrand::Rng) {
    let running = start_busy(sandbox, &[&["--workers", &random.u8(1..=4).to_string()], flags].concat());
    std::thread::sleep(longest.mul_f64(random.f64()));
    drop(running);
}

fn is_finished(sandbox: &Sandbox) -> bool {
    let text = fs::read_to_string(sandbox.path(&last_manifest(sandbox).unwrap())).unwrap();
    let manifest: Value = serde_json::from_str(text.split_once('\n').unwrap().1).unwrap();
    manifest["phase"] == "finished" && manifest["commit"] == manifest["committed"]
}

fn bounded_job(rows: usize) -> Sandbox {
    let sandbox = job(READ, "");
    write_clicks(&sandbox, rows, 200);
    sandbox
}

fn kill_bounded(flags: &[&str]) {
    let (calm, began) = (bounded_job(20_000), Instant::now());
    calm.run(flags).succeeds();
    let (duration, expected) = (began.elapsed(), results(&calm));
    let (mut random, mut kills) = (fastrand::Rng::with_seed(1), 0);
    while kills < asked_kills().unwrap_or(3) {
        let sandbox = bounded_job(20_000);
        for _ in 0..5 {
            kill_within(&sandbox, duration / 2, flags, &mut random);
            if is_finished(&sandbox) {
                break;
            }
            kills += 1;
        }
        run(&sandbox, "", flags).succeeds();
        assert_same(&sandbox, &expected, &format!("after {kills} kills"));
        assert_eq!(sandbox.files("out/rows*"), ["out/rows-00000-of-00002", "out/rows-00001-of-00002"]);
    }
}

fn a_batch_job_that_is_killed_at_random_loses_and_doubles_nothing() {
    kill_bounded(&[]);
}

fn files_read_as_a_stream_and_killed_at_random_lose_and_double_nothing() {
    kill_bounded(&["--streaming"]);
}

const ROWS_A_FILE: usize = 100;

/// Files after the first have rows that join sessions which have fired, and one that is too late for any.
fn deliver_clicks(sandbox: &Sandbox, file: usize) {
    let mut random = fastrand::Rng::with_seed(file as u64);
    let row = |id: usize| {
        let behind = match id % ROWS_A_FILE {
            50 if file > 0 => 900_000,
            _ => random.usize(..150),
        };
        format!("{id},user{},{},{}\n", random.u8(..9), 1_000_000 + id - behind, random.u8(..))
    };
    let text: String = (file * ROWS_A_FILE..(file + 1) * ROWS_A_FILE).map(row).collect();
    deliver(sandbox, &format!("{file:04}"), &format!("id,user,t,v\n{text}"));
}

/// Runs a stream over `files` files, with `disturb` called after each but the first has come, and drains it.
fn stream(files: usize, mut disturb: impl FnMut(&Sandbox, usize)) -> Sandbox {
    let firing =
        ", trigger: {watermark: {early: {count: 2}, late: {count: 1}}}, allowed_lateness: 1d, accumulation: retracting";
    let sandbox = job(WATCH, firing);
    deliver_clicks(&sandbox, 0);
    // Stopped with care, so that the watermark of the first file is in the checkpoint.
    let first = start_busy(&sandbox, &[]);
    await_rows(&sandbox, ROWS_A_FILE);
    first.signal(libc::SIGINT);
    first.wait().succeeds();
    for file in 1..files {
        deliver_clicks(&sandbox, file);
        disturb(&sandbox, file - 1);
    }
    let last = start_busy(&sandbox, &[]);
    await_rows(&sandbox, files * ROWS_A_FILE);
    last.signal(libc::SIGUSR1);
    last.wait().succeeds();
    assert_eq!(sandbox.lines(".penstock/*/late/[!.]*").len(), files - 1);
    sandbox
}

fn retracting_sessions_and_late_rows_come_through_random_kills() {
    let (files, mut random) = (asked_kills().unwrap_or(5) + 1, fastrand::Rng::with_seed(2));
    let longest = Duration::from_millis(if asked_kills().is_some() { 1000 } else { 150 });
    let sandbox = stream(files, |sandbox, _| kill_within(sandbox, longest, &[], &mut random));
    assert!(sandbox.lines("out/sessions*").iter().any(|line| line.contains("\"retraction\":true")));
    assert_same(&sandbox, &results(&stream(files, |_, _| ())), "after the kills");
}

fn a_batch_job_comes_through_a_crash_at_each_point_of_its_commit() {
    let calm = bounded_job(400);
    calm.run(&[]).succeeds();
    let expected = results(&calm);
    for point in POINTS {
        let sandbox = bounded_job(400);
        sandbox.write("out/rows-00006-of-00007", "earlier");
        run(&sandbox, point, &["--workers", "3"]).ends(KILLED, &[]);
        if !point.starts_with("sink") && point != "committed:1" {
            assert_eq!(sandbox.lines("out/[!.]*"), ["earlier"], "at {point}");
        }
        run(&sandbox, "", &["--workers", "2"]).succeeds();
        assert_same(&sandbox, &expected, point);
    }
}

fn a_stream_comes_through_a_crash_at_each_point_of_a_commit() {
    let points = [&["state:1"], &POINTS[..]].concat();
    let sandbox = stream(points.len() + 1, |sandbox, turn| {
        let workers = (turn % 3 + 1).to_string();
        run(sandbox, points[turn], &["--checkpoint-interval", "5ms", "--workers", &workers]).ends(KILLED, &[]);
    });
    assert_same(&sandbox, &results(&stream(points.len() + 1, |_, _| ())), "after the crashes");
}

//! Delta Lake tables, through the command line.

use std::process::Command;

use libtest_mimic::Trial;

use crate::minio::{self, Bucket};
use crate::sandbox::{Outcome, PRINT_JSON, Running, Sandbox, repository, sorted, wait_until};

trials![
    versions_are_listed_read_and_rolled_back,
    columns_are_added_and_clashes_are_refused,
    empty_input_changes_nothing_unless_it_overwrites,
    empty_text_and_null_are_two_partitions,
    a_filter_passes_over_the_files_that_it_rules_out,
    both_zeros_are_one_key,
    a_job_that_fails_leaves_no_files,
    the_last_row_of_the_input_wins_on_any_number_of_workers,
    a_keyed_table_follows_sessions_as_they_merge,
    a_streamed_table_makes_no_row_late,
    many_partitions_need_few_descriptors,
    what_would_be_misread_is_refused,
    a_crash_at_any_point_of_a_commit_loses_and_doubles_nothing,
    a_stream_that_is_killed_again_and_again_loses_and_doubles_nothing,
];

/// The checks in `tests/delta/peers.py`, under the Python that `PENSTOCK_DELTA_PYTHON` names.
pub fn peer_trials() -> Vec<Trial> {
    let python = std::env::var_os("PENSTOCK_DELTA_PYTHON");
    let checks = [
        "every_type_goes_both_ways",
        "partition_values_go_both_ways",
        "both_take_turns_at_one_table",
        "rules_that_are_not_honoured_are_refused",
    ];
    let trial = |check: &'static str| {
        let mut command = Command::new(python.clone().unwrap_or_default());
        command.arg(repository("tests/delta/peers.py")).args([env!("CARGO_BIN_EXE_penstock"), check]);
        let trial = Trial::test(format!("delta: with Python, {}", check.replace('_', " ")), move || {
            let sandbox = Sandbox::new();
            let output = command.current_dir(sandbox.path("")).output()?;
            if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
        });
        trial.with_ignored_flag(python.is_none())
    };
    checks.map(trial).into()
}

pub fn bucket_trials() -> Vec<Trial> {
    let test = || {
        a_table_in_a_bucket_is_upserted_through_a_crash_and_rolled_back();
        Ok(())
    };
    minio::if_installed(vec![Trial::test(
        "delta: a table in a bucket is upserted through a crash and rolled back",
        test,
    )])
}

fn sink(keys: &str) -> String {
    format!("{{type: WriteToDelta, config: {{table: t, {keys}}}}}")
}

fn write(sandbox: &Sandbox, rows: &str, keys: &str) -> Outcome {
    sandbox.chain(&[&format!("{{type: Create, config: {{elements: {rows}}}}}"), &sink(keys)]);
    sandbox.run(&[])
}

fn try_read(sandbox: &Sandbox, keys: &str) -> Outcome {
    let source = format!("{{type: ReadFromDelta, config: {{table: t, {keys}}}}}");
    sandbox.write("read.yaml", format!("pipeline: {{type: chain, transforms: [{source}, {PRINT_JSON}]}}"));
    sandbox.call(&["run", "read.yaml"])
}

fn read(sandbox: &Sandbox, keys: &str) -> Vec<String> {
    try_read(sandbox, keys).succeeds().lines
}

fn versions_are_listed_read_and_rolled_back() {
    let sandbox = Sandbox::new();
    try_read(&sandbox, "").ends(2, &["there is no Delta table at t"]);
    write(&sandbox, "[{n: 1}]", "").succeeds();
    write(&sandbox, "[{n: 2}]", "mode: append").succeeds();
    write(&sandbox, "[{n: 3}]", "mode: overwrite").succeeds();
    assert_eq!(read(&sandbox, ""), [r#"{"n":3}"#]);
    sandbox.call(&["table", "rollback", "t", "--to", "9"]).ends(2, &["no version 9", "its newest is 2"]);
    sandbox.call(&["table", "rollback", "t", "--to", "1"]).succeeds();
    assert_eq!(sandbox.call(&["table", "compact", "t"]).succeeds().lines, ["2 files of t are now 1, as version 4"]);
    assert_eq!(read(&sandbox, ""), [r#"{"n":1}"#, r#"{"n":2}"#]);
    assert_eq!(read(&sandbox, "version: 2"), [r#"{"n":3}"#]);
    let history = sandbox.call(&["table", "history", "t"]).succeeds().lines;
    let cells: Vec<Vec<&str>> = history.iter().map(|line| line.split_whitespace().collect()).collect();
    let told: Vec<String> = cells[..5].iter().map(|cells| cells[2..].join(" ")).collect();
    assert_eq!(
        told,
        ["1 0 WRITE (Append)", "1 0 WRITE (Append)", "1 2 WRITE (Overwrite)", "2 1 RESTORE (1)", "1 2 OPTIMIZE"]
    );
    assert_eq!(read(&sandbox, &format!("timestamp: '{}'", cells[0][1])), [r#"{"n":1}"#]);
    try_read(&sandbox, "timestamp: 2001-01-01").ends(2, &["no version as old as 2001-01-01"]);
}

fn columns_are_added_and_clashes_are_refused() {
    let sandbox = Sandbox::new();
    write(&sandbox, "[{id: 1, price: 0.5, box: {w: 1}}]", "").succeeds();
    write(&sandbox, "[{ID: 2, price: 3, box: {h: 2}, note: new}]", "").succeeds();
    write(&sandbox, "[{id: two}]", "").ends(2, &["`id` is integer in the table, and string in the input"]);
    write(&sandbox, "[{id: 2.5}]", "mode: overwrite").ends(2, &["`id` is integer"]);
    write(&sandbox, "[{id: 3, note: x}]", "partition_by: note").ends(2, &["partitioned by [], and not by [note]"]);
    write(&sandbox, "[{id: 3}]", "key: idd").ends(2, &["did you mean `id`"]);
    let rows = [
        r#"{"id":1,"price":0.5,"box":{"w":1,"h":null},"note":null}"#,
        r#"{"id":2,"price":3.0,"box":{"w":null,"h":2},"note":"new"}"#,
    ];
    assert_eq!(read(&sandbox, ""), rows);
}

fn empty_input_changes_nothing_unless_it_overwrites() {
    let sandbox = Sandbox::with_chain(&["{type: ReadFromCsv, config: {path: header}}", &sink("")]);
    sandbox.write("header", "n\n");
    sandbox.write("nothing", "");
    sandbox.run(&[]).succeeds();
    write(&sandbox, "[{n: 1}]", "").succeeds();
    for (keys, rows, versions) in [("", 1, 1), ("mode: overwrite", 0, 2)] {
        sandbox.chain(&["{type: ReadFromJson, config: {path: nothing}}", &sink(keys)]);
        sandbox.run(&[]).succeeds();
        assert_eq!((read(&sandbox, "").len(), sandbox.files("t/_delta_log/*").len()), (rows, versions));
    }
}

fn empty_text_and_null_are_two_partitions() {
    let sandbox = Sandbox::new();
    write(&sandbox, "[{p: '', n: 1}, {p: null, n: 2}]", "partition_by: p").succeeds();
    write(&sandbox, "[{p: '', n: 3}]", "key: p").succeeds();
    assert_eq!(read(&sandbox, ""), [r#"{"p":"","n":3}"#, r#"{"p":null,"n":2}"#]);
}

fn a_filter_passes_over_the_files_that_it_rules_out() {
    let sandbox = Sandbox::new();
    write(&sandbox, "[{p: a, n: 1}, {p: a, n: 3}, {p: b, n: 5}, {p: null, n: 7}]", "partition_by: p").succeeds();
    for (keep, rows_read, kept) in [("p = 'b'", 2, 1), ("n >= 3", 4, 3), ("n > 3", 2, 2), ("p = 'a' AND n = 2", 2, 0)] {
        let filter = format!("{{type: Filter, config: {{keep: {keep}}}}}");
        sandbox.chain(&["{type: ReadFromDelta, config: {table: t}}", &filter, PRINT_JSON]);
        assert_eq!(sandbox.run(&[]).ends(0, &[&format!(": {rows_read} rows read")]).lines.len(), kept, "{keep}");
    }
}

fn both_zeros_are_one_key() {
    let sandbox = Sandbox::new();
    write(&sandbox, "[{x: -0.0, n: 1}, {x: 0.5, n: 2}]", "key: x").succeeds();
    write(&sandbox, "[{x: 0.0, n: 3}]", "key: x").succeeds();
    assert_eq!(read(&sandbox, ""), [r#"{"x":0.0,"n":3}"#, r#"{"x":0.5,"n":2}"#]);
}

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|n| format!("{{\"n\":{n},\"k\":{}}}\n", n % 7)).collect()
}

fn a_job_that_fails_leaves_no_files() {
    let sandbox = Sandbox::with_chain(&["{type: ReadFromJson, config: {path: in}}", &sink("")]);
    sandbox.write("in", numbers(0..40_000) + "{broken\n");
    sandbox.run(&["--workers", "1"]).ends(1, &["40001"]);
    assert_eq!(sandbox.files("t/**/*"), [""; 0]);
}

fn the_last_row_of_the_input_wins_on_any_number_of_workers() {
    for workers in ["1", "3"] {
        let sandbox = Sandbox::with_chain(&["{type: ReadFromJson, config: {path: 'in/*'}}", &sink("key: k")]);
        sandbox.write("in/a", numbers(100..30_000));
        sandbox.write("in/b", numbers(0..70));
        sandbox.run(&["--workers", workers]).succeeds();
        assert_eq!(read(&sandbox, ""), Vec::from_iter(numbers(63..70).lines()));
    }
}

fn a_keyed_table_follows_sessions_as_they_merge() {
    let steps = [
        "{type: TestStream, config: {timestamp: t, events: [{rows: [{u: a, t: 0}, {u: a, t: 15}, {u: b, t: 0}]}, \
         {rows: [{u: a, t: 8}]}, {rows: [{u: b, t: 30}]}]}}",
        "{type: Combine, config: {group_by: u, combine: {start: {value: t, fn: min}, n: {value: t, fn: count}}}, \
         windowing: {type: sessions, gap: 10s, trigger: {repeat: {count: 1}}, accumulation: retracting}}",
    ];
    let sandbox = Sandbox::with_chain(&[steps[0], steps[1], &sink("")]);
    sandbox.run(&[]).ends(2, &["ToChangelog", "`key`"]);
    sandbox.chain(&[steps[0], steps[1], &sink("key: [u, start]")]);
    sandbox.run(&["--workers", "3"]).succeeds();
    let rows = [r#"{"u":"a","start":0,"n":3}"#, r#"{"u":"b","start":0,"n":1}"#, r#"{"u":"b","start":30,"n":1}"#];
    assert_eq!(read(&sandbox, ""), rows);
}

fn a_streamed_table_makes_no_row_late() {
    let sandbox = Sandbox::new();
    for rows in ["[{t: 21}, {t: 35}]", "[{t: 1}, {t: 22}]", "[{t: 2}]"] {
        write(&sandbox, rows, "").succeeds();
    }
    sandbox.chain(&[
        "{type: ReadFromDelta, config: {table: t, event_time: {field: t}}}",
        "{type: Combine, windowing: {type: fixed, size: 10s}, config: {group_by: [], combine: {t: sum}}}",
        PRINT_JSON,
    ]);
    let outcome = sandbox.run(&["--streaming", "--workers", "2"]).ends(0, &["0 late"]);
    assert_eq!(outcome.lines, [r#"{"t":35}"#, r#"{"t":3}"#, r#"{"t":43}"#]);
}

fn many_partitions_need_few_descriptors() {
    let sandbox = Sandbox::with_chain(&["{type: ReadFromJson, config: {path: in}}", &sink("partition_by: n")]);
    sandbox.write("in", numbers(0..300));
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 64 && exec \"$0\" run pipeline.yaml --workers 2", env!("CARGO_BIN_EXE_penstock")]);
    Running::start(limited.current_dir(sandbox.path("")).stderr(std::process::Stdio::piped())).finish().succeeds();
    assert_eq!(sandbox.files("t/n=*/*").len(), 300);
    assert_eq!(read(&sandbox, ""), sandbox.lines("in"));
}

fn what_would_be_misread_is_refused() {
    let sandbox = Sandbox::new();
    write(&sandbox, "[{n: 1}]", "").succeeds();
    let first = format!("t/_delta_log/{:020}.json", 0);
    let log = std::fs::read_to_string(sandbox.path(&first)).unwrap();
    let edited = |edits: &[(&str, &str)]| {
        sandbox.write(&first, edits.iter().fold(log.clone(), |log, (old, new)| log.replace(old, new)));
        try_read(&sandbox, "")
    };
    let versions = r#""minReaderVersion":1,"minWriterVersion":2"#;
    let needs = |feature| {
        format!(
            r#""minReaderVersion":3,"minWriterVersion":7,"readerFeatures":["{feature}"],"writerFeatures":["{feature}"]"#
        )
    };
    let vector =
        r#""add":{"deletionVector":{"storageType":"i","pathOrInlineDv":"00000","sizeInBytes":4,"cardinality":1},"#;
    edited(&[(versions, &needs("deletionVectors")), (r#""add":{"#, vector)]).ends(2, &["deletion vectors"]);
    let mapped = r#"\"metadata\":{\"delta.columnMapping.id\":1,\"delta.columnMapping.physicalName\":\"c1\"}"#;
    let mode = (r#""configuration":{}"#, r#""configuration":{"delta.columnMapping.mode":"name"}"#);
    edited(&[(versions, &needs("columnMapping")), (r#"\"metadata\":{}"#, mapped), mode]).ends(2, &["column mapping"]);
    assert!(edited(&[(versions, &needs("timeWarp"))]).stderr.contains("timeWarp"));
    edited(&[(r#""path":""#, r#""path":"../"#)]).ends(1, &["outside its folder"]);
    sandbox.write(&sandbox.files("t/*.parquet")[0], [b'x'; 2000]);
    edited(&[]).ends(1, &["t/part-", "Parquet"]);
}

const TOTALS: &str = "{type: Combine, config: {group_by: k, combine: {n: sum}}, \
    windowing: {type: global, trigger: {repeat: {count: 1}}, accumulation: retracting}}";
const OFTEN: [&str; 4] = ["--checkpoint", "state", "--checkpoint-interval", "10ms"];

/// A stream that appends its rows, or that upserts their totals.
fn stream(is_keyed: bool) -> Sandbox {
    let source = "{type: ReadFromJson, config: {path: 'in/*', watch: {interval: 5ms}}}";
    if is_keyed {
        Sandbox::with_chain(&[source, TOTALS, &sink("key: k")])
    } else {
        Sandbox::with_chain(&[source, &sink("")])
    }
}

fn arrive(sandbox: &Sandbox, file: u32) {
    sandbox.write("arriving", numbers(file * 10..file * 10 + 10));
    std::fs::create_dir_all(sandbox.path("in")).unwrap();
    std::fs::rename(sandbox.path("arriving"), sandbox.path(&format!("in/{file}"))).unwrap();
}

/// Resumes the stream until the table is right, and checks that it stays so, with no stray file.
fn settle(sandbox: &Sandbox, is_keyed: bool, files: u32) {
    let total = |key| format!("{{\"k\":{key},\"n\":{}}}", (0..files * 10).filter(|n| n % 7 == key).sum::<u32>());
    let expected = if is_keyed { sorted((0..7).map(total).collect()) } else { sandbox.lines("in/*") };
    let running = sandbox.start(&OFTEN);
    wait_until("the table has every row once", || try_read(sandbox, "").lines == expected);
    running.signal(libc::SIGTERM);
    running.wait().succeeds();
    assert_eq!(read(sandbox, ""), expected);
    let log = sandbox.lines("t/_delta_log/*.json").concat();
    let strays = sandbox
        .files("t/*.parquet")
        .into_iter()
        .filter(|file| !log.contains(&file[2..]) && !file.contains("compacted"));
    assert_eq!(Vec::from_iter(strays), [""; 0]);
}

fn a_crash_at_any_point_of_a_commit_loses_and_doubles_nothing() {
    for is_keyed in [false, true] {
        let (sandbox, points) = (stream(is_keyed), ["sealed", "staged", "sink", "recorded", "committed", "state"]);
        for (point, file) in points.into_iter().zip(0..) {
            arrive(&sandbox, file);
            Running::start(sandbox.run_command(&OFTEN).env("PENSTOCK_FAULT", format!("{point}:1")))
                .wait()
                .ends(137, &[]);
        }
        arrive(&sandbox, 6);
        settle(&sandbox, is_keyed, 7);
    }
}

fn a_stream_that_is_killed_again_and_again_loses_and_doubles_nothing() {
    let kills = std::env::var("PENSTOCK_KILLS").map_or(6, |kills| kills.parse().unwrap());
    for is_keyed in [false, true] {
        let (sandbox, mut random) = (stream(is_keyed), fastrand::Rng::with_seed(4));
        for kill in 0..kills {
            arrive(&sandbox, kill * 4);
            let workers = random.u8(1..=3).to_string();
            let running = sandbox.start(&[&OFTEN[..], &["--workers", &workers]].concat());
            for file in 1..4 {
                std::thread::sleep(std::time::Duration::from_millis(random.u64(0..100)));
                arrive(&sandbox, kill * 4 + file);
            }
            drop(running);
        }
        settle(&sandbox, is_keyed, kills * 4);
    }
}

fn a_table_in_a_bucket_is_upserted_through_a_crash_and_rolled_back() {
    let (sandbox, bucket) = (Sandbox::new(), Bucket::new());
    let table = bucket.url("tables/é t");
    let call = |arguments: &[&str], fault: &str| {
        Running::start(sandbox.command(arguments).envs(bucket.variables()).env("PENSTOCK_FAULT", fault)).finish()
    };
    let read = |table: &str| {
        sandbox.chain(&[&format!("{{type: ReadFromDelta, config: {{table: '{table}'}}}}"), PRINT_JSON]);
        call(&["run", "pipeline.yaml"], "").succeeds().lines
    };
    let sink = format!("{{type: WriteToDelta, config: {{table: '{table}', key: k, partition_by: p}}}}");
    let [old, new] =
        [[r#"{"k":1,"p":"a/b"}"#, r#"{"k":2,"p":"a/b"}"#], [r#"{"k":2,"p":"50% é"}"#, r#"{"k":3,"p":null}"#]];
    sandbox.chain(&["{type: ReadFromJson, config: {path: in}}", &sink]);
    sandbox.write("in", old.join("\n"));
    call(&["run", "pipeline.yaml"], "").succeeds();
    sandbox.write("in", new.join("\n"));
    for (fault, status) in [("staged:1", 137), ("recorded:1", 137), ("sink:1", 137), ("", 0)] {
        call(&["run", "pipeline.yaml", "--checkpoint", "state"], fault).ends(status, &[]);
    }
    assert_eq!(read(&table), [old[0], new[0], new[1]]);
    assert!(!bucket.keys("tables").concat().contains("_changes"));
    let said = call(&["table", "rollback", &table, "--to", "0"], "").succeeds().lines;
    assert!(said[0].ends_with("as version 2"), "{said:?}");
    assert_eq!(read(&table.replace("s3:", "gs:")), old);
}

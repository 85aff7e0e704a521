//! Files too large or too binary for a case.

use std::io::Write;

use crate::sandbox::{PRINT_JSON, Sandbox};

trials![
    gzip_and_zstd_files_read_as_plain_ones_do,
    each_format_reads_back_what_it_wrote,
    a_large_file_is_split_among_workers_with_no_row_lost_or_doubled,
    a_value_that_the_sample_missed_starts_the_job_over,
    a_key_that_the_sample_missed_can_be_asked_for,
    a_second_run_replaces_all_the_shards_of_the_first,
];

const READ_ALL: &str = "{type: ReadFromCsv, config: {path: 'in/*'}}";

fn gzip_and_zstd_files_read_as_plain_ones_do() {
    let sandbox = Sandbox::with_chain(&[READ_ALL, PRINT_JSON]);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(b"n\n1\n").unwrap();
    sandbox.write("in/a.csv.gz", gzip.finish().unwrap());
    sandbox.write("in/b.csv.zst", zstd::encode_all(&b"n\n2\n"[..], 1).unwrap());
    sandbox.write("in/c.csv", "n\n3\n");
    assert_eq!(sandbox.run(&[]).succeeds().lines, [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3}"#]);
}

fn each_format_reads_back_what_it_wrote() {
    let flat = [
        r#"{"id":-4,"note":null,"price":1e-7,"paid":false}"#,
        r#"{"id":9007199254740993,"note":"a, \"b\"\nc é","price":0.1,"paid":true}"#,
    ];
    let nested = [r#"{"tags":["a","b"],"at":{"x":1,"y":null}}"#, r#"{"tags":[],"at":null}"#];
    for (format, rows) in [("Csv", flat), ("Json", flat), ("Parquet", flat), ("Json", nested), ("Parquet", nested)] {
        let sandbox = Sandbox::with_chain(&[
            "{type: ReadFromJson, config: {path: in.json}}",
            &format!("{{type: WriteTo{format}, config: {{path: out/rows}} }}"),
        ]);
        sandbox.write("in.json", rows.join("\n"));
        sandbox.run(&["--workers", "3"]).succeeds();
        sandbox.chain(&[&format!("{{type: ReadFrom{format}, config: {{path: 'out/rows*'}} }}"), PRINT_JSON]);
        assert_eq!(sandbox.run(&[]).succeeds().lines, rows, "through {format}");
    }
}

fn a_large_file_is_split_among_workers_with_no_row_lost_or_doubled() {
    let totals = "{type: Combine, config: {group_by: note, combine: {n: sum, rows: {value: n, fn: count}}}}";
    let sandbox = Sandbox::with_chain(&[READ_ALL, totals, PRINT_JSON]);
    // Each quoted cell holds what looks like a row of its own, wherever the file is cut.
    let rows: String = (1..=400_000).map(|n| format!("{n},\"see below\n7,a row inside a cell\"\n")).collect();
    sandbox.write("in/big.csv", format!("n,note\n{rows}"));
    for workers in ["1", "3"] {
        let totals = sandbox.run(&["--workers", workers]).ends(0, &["400,000 rows read, 1 written"]).lines;
        assert_eq!(totals, [r#"{"note":"see below\n7,a row inside a cell","n":80000200000,"rows":400000}"#]);
    }
}

fn a_value_that_the_sample_missed_starts_the_job_over() {
    let total = "{type: Combine, config: {group_by: [], combine: {n: sum}}}";
    for (sink, file) in [("{type: WriteToJson, config: {path: out/total}}", true), (PRINT_JSON, false)] {
        let sandbox = Sandbox::with_chain(&[READ_ALL, total, sink]);
        sandbox.write("in/a.csv", format!("n\n{0}0.5\n{0}", "1000000\n".repeat(300_000)));
        let outcome = sandbox.run(&["--workers", "3"]).ends(0, &["600,001 rows read"]);
        assert_eq!(if file { sandbox.lines("out/**/*") } else { outcome.lines }, [r#"{"n":600000000000.5}"#]);
    }
}

fn a_key_that_the_sample_missed_can_be_asked_for() {
    let read = "{type: ReadFromJson, config: {path: in.json}}";
    let sandbox = Sandbox::with_chain(&[read, "{type: Filter, config: {keep: rare = 1}}", PRINT_JSON]);
    sandbox.write("in.json", format!("{0}{{\"rare\": 1}}\n{0}", "{\"n\": 1000000000000}\n".repeat(100_000)));
    assert_eq!(sandbox.run(&[]).succeeds().lines, [r#"{"n":null,"rare":1}"#]);
}

fn a_second_run_replaces_all_the_shards_of_the_first() {
    let sandbox = Sandbox::with_chain(&[
        "{type: Create, config: {elements: [a, b, c]}}",
        "{type: WriteToText, config: {path: out/x, num_shards: {{ shards }}, file_name_suffix: .txt}}",
    ]);
    sandbox.run(&["-p", "shards=3"]).succeeds();
    sandbox.run(&["-p", "shards=2"]).succeeds();
    assert_eq!(sandbox.files("out/**/*"), ["out/x-00000-of-00002.txt", "out/x-00001-of-00002.txt"]);
    assert_eq!(sandbox.lines("out/*"), ["a", "b", "c"]);
}

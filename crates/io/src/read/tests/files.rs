use std::io::Write;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use penstock_plan::{ErrorKind, Hidden, Source, Use, Worker};
use serde_json::{Value, json};

use super::{Case, Outcome, csv};
use crate::read::ReadFormat::{self, Text};

const PARQUET: ReadFormat = ReadFormat::Parquet { columns: None };

fn lines(case: &Case) -> Vec<String> {
    case.run().unwrap().rows.iter().map(|row| row["line"].as_str().unwrap().into()).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn parquet(rows: Value) -> Vec<u8> {
    let batch = penstock_values::from_json_rows(rows.as_array().unwrap()).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(2)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn text_keeps_blank_lines_and_drops_only_line_ends() {
    assert_eq!(lines(&Case::of(Text, "\u{feff}a \r\n\nb\rc\nlast")), ["a ", "", "b\rc", "last"]);
    assert_eq!(lines(&Case::of(Text, "a\rb\r")), ["a", "b"]);
}

#[test]
fn folders_and_patterns_pass_over_hidden_files() {
    let files = || {
        let names = ["b.txt", "a[1].txt", "deep/c.txt", ".hidden", "_SUCCESS", "_temporary/d.txt"];
        names.into_iter().fold(Case::new(Text), |case, name| case.file(name, name))
    };
    assert_eq!(lines(&files()), ["a[1].txt", "b.txt", "deep/c.txt"]);
    assert_eq!(lines(&files().path("*")), ["a[1].txt", "b.txt", "deep/c.txt"]);
    assert_eq!(lines(&files().path("*/*.txt")), ["deep/c.txt"]);
    assert_eq!(lines(&files().path("_temporary/*")), ["_temporary/d.txt"]);
    assert_eq!(lines(&files().path("a[1].txt")), ["a[1].txt"]);
    files().path("*.csv").fails_with(&["no file matches", "*.csv"]);
    let mut remote = files();
    remote.options.path = "ftp://bucket/key".into();
    remote.fails_with(&["`ftp://`"]);
}

#[test]
fn compressed_files_are_read_whole_or_fail_the_job() {
    let zstd = zstd::encode_all(&b"c\n"[..], 1).unwrap();
    let case = Case::new(Text).file("a.gz", [gzip("a\n"), gzip("b\n")].concat()).file("b.zst", zstd).file("c.gz", "");
    assert_eq!(lines(&case), ["a", "b", "c"]);
    let cut = gzip("a\nb\n");
    Case::new(Text).file("a.gz", &cut[..cut.len() - 4]).routed().fails_with(&["a.gz", "whole"]);
}

#[test]
fn other_encodings_are_decoded_only_when_named_or_marked() {
    let mut case = Case::of(csv(), b"city\nOslo\nK\xf6ln\n");
    case.fails_with(&["/a, line 3", "`encoding`"]);
    case.options.encoding = Some("latin-1".into());
    assert_eq!(case.rows()[1], json!({"city": "Köln"}));
    let utf16: Vec<u8> = "\u{feff}city\nKöln\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Case::of(csv(), &utf16).rows(), json!([{"city": "Köln"}]));
    Case::of(csv(), &utf16[2..]).fails_with(&["line 1", "`encoding`"]);
}

#[test]
fn an_ambiguous_date_names_the_key_that_settles_it() {
    let mut case = Case::of(csv(), "day\n03/04/2026\n").timed("day").asking(Hidden::Time.name(), Use::Carried);
    case.fails_with(&["/a, line 2", "03/04/2026", "`event_time.format`"]);
    case.options.event_time.as_mut().unwrap().format = Some("%d/%m/%Y".into());
    let times = Hidden::Time.instants(&case.run().unwrap().batches[0]).unwrap().to_vec();
    assert_eq!(times, [penstock_model::time::parse(b"2026-04-03").unwrap()]);
}

#[test]
fn small_files_are_gathered_into_large_batches() {
    let case = (0..600).fold(Case::new(csv()), |case, n| case.file(&format!("{n:03}"), format!("n\n{n}\n")));
    let outcome = case.run().unwrap();
    assert_eq!(outcome.json(), (0..600).map(|n| json!({"n": n})).collect::<Value>());
    assert_eq!(outcome.batches.len(), 3);
}

#[test]
fn workers_share_files_and_order_restores_the_input() {
    let numbers = |from: u64| (from..from + 20_000).fold("n\n".to_owned(), |text, n| text + &format!("{n}\n"));
    let case = Case::of(csv(), numbers(0)).file("b.gz", gzip(&numbers(20_000))).chunked(500);
    let source = case.asking(Hidden::Order.name(), Use::Carried);
    let planned = source.plan().unwrap();
    let share = |index| {
        let (mut reader, mut outcome) = (planned.open(Worker { index, count: 3 }).unwrap(), Outcome::default());
        while !reader.progress().has_ended() {
            outcome.read(&mut *reader, 1).unwrap();
        }
        let order = outcome.batches.iter().map(|batch| Hidden::Order.of(batch).unwrap().as_primitive::<UInt64Type>());
        let numbers = outcome.rows.iter().map(|row| row["n"].as_u64().unwrap());
        order.flat_map(|order| order.values().iter().copied()).zip(numbers).collect::<Vec<_>>()
    };
    let mut rows = std::thread::scope(|scope| {
        [0, 1, 2].map(|index| scope.spawn(move || share(index))).map(|thread| thread.join().unwrap())
    })
    .concat();
    rows.sort_unstable();
    assert!(rows.iter().map(|(_, n)| *n).eq(0..40_000));
    assert_eq!(planned.extent().map(|(read, total)| total - read), Some(0));
}

#[test]
fn a_rehearsal_finds_what_the_run_would_have_missed() {
    let case = Case::of(csv(), format!("n,pad\n{}0.5,\n", format!("1,{}\n", "x".repeat(500)).repeat(2000)));
    assert_eq!(case.plan().unwrap().rehearse(2).unwrap_err().kind(), ErrorKind::SchemaWidened);
    assert_eq!(case.run().unwrap().plannings, 1);
}

#[test]
fn parquet_files_are_joined_by_column_name() {
    let first = parquet(json!([{"n": 1, "s": "a"}, {"n": 2, "s": "b"}, {"n": 3, "s": null}]));
    let second = parquet(json!([{"l": [true], "n": 0.5}]));
    let rows = Case::of(PARQUET, &first).file("b", second).file("c", "").rows();
    assert_eq!(
        (&rows[1], &rows[3]),
        (&json!({"n": 2.0, "s": "b", "l": null}), &json!({"n": 0.5, "s": null, "l": [true]}))
    );
    let chosen = ReadFormat::Parquet { columns: Some(vec!["s".into()]) };
    assert_eq!(Case::of(chosen, &first).rows(), json!([{"s": "a"}, {"s": "b"}, {"s": null}]));
    Case::of(PARQUET, &first[..first.len() - 1]).fails_with(&["/a: it can't be read as Parquet"]);
}

#[test]
fn a_parquet_row_with_no_event_time_is_a_bad_record() {
    let case = Case::of(PARQUET, parquet(json!([{"t": 1}, {"t": 2}, {"t": null}, {"t": 4}]))).timed("t").routed();
    let outcome = case.run().unwrap();
    assert_eq!((outcome.rows.len(), outcome.elements()), (3, vec!["{\"t\":null}"]));
    assert!(outcome.rejected[0].1.contains("/a, row 3"));
}

//! Checkpoints, and sources that several hosts share.

use std::fs;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::UInt64Type;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use penstock_model::time::{BEGINNING, SECOND};
use penstock_plan::{Bid, Hidden, Reader, Source, Use, Worker};
use serde_json::{Value, json};

use super::streams::{append, piped, read_records, seconds, watched};
use super::{Case, Outcome, csv};
use crate::read::ReadFormat::{Json, Parquet, Text};
use crate::read::{FileSource, Learned};

fn open(source: &FileSource) -> Box<dyn Reader> {
    source.open(Worker { index: 0, count: 1 }).unwrap()
}

/// Makes `case` a later run, which knows only what a checkpoint stores.
fn restart(case: &mut Case) {
    let exported = std::mem::take(&mut case.context.learned).export();
    case.context.learned.recall(&exported).unwrap();
}

/// Each row with its order, and each bad record, sorted.
fn digest(outcome: &Outcome) -> (Vec<(u64, String)>, Vec<String>) {
    let orders = outcome.batches.iter().map(|batch| Hidden::Order.of(batch).unwrap().as_primitive::<UInt64Type>());
    let orders = orders.flat_map(|orders| orders.values().iter().copied());
    let mut rows: Vec<_> = orders.zip(outcome.rows.iter().map(Value::to_string)).collect();
    let mut rejected =
        outcome.rejected.iter().map(|(element, message)| format!("{element}: {message}")).collect::<Vec<_>>();
    rows.sort();
    rejected.sort();
    (rows, rejected)
}

/// Reads `case` a little at a time, on a new number of hosts and workers each time, and compares with one run.
#[track_caller]
pub fn survives_restarts(case: Case) {
    let mut case = case.routed().asking(Hidden::Order.name(), Use::Carried);
    let whole = digest(&case.run().unwrap());
    let (mut random, mut outcome, mut positions) = (fastrand::Rng::with_seed(7), Outcome::default(), Vec::new());
    for runs in 1.. {
        restart(&mut case);
        let (hosts, mut has_ended) = (random.usize(1..4), true);
        let run = |index| {
            let source = case.resume(index, hosts, &positions).unwrap();
            let mut readers: Vec<_> = (0..random.usize(1..3)).map(|_| open(&source)).collect();
            for reader in &mut readers {
                (0..random.usize(..3)).for_each(|_| outcome.read(&mut **reader, 1).unwrap());
            }
            has_ended &= readers.iter_mut().all(|reader| reader.progress().has_ended());
            source.position().unwrap()
        };
        positions = (0..hosts).map(run).collect();
        if has_ended {
            assert!(runs > 2, "it was not interrupted");
            break;
        }
    }
    assert!(digest(&outcome) == whole && !whole.0.is_empty());
}

fn parquet(rows: i64, group_rows: usize) -> Vec<u8> {
    let batch =
        RecordBatch::try_from_iter([("t", Arc::new(Int64Array::from_iter_values(0..rows)) as ArrayRef)]).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn csv_resumes_with_the_same_rows_order_and_line_numbers() {
    let row = |n: usize| if n % 900 == 7 { "ragged\n".into() } else { format!("{n},\"a\n{n}\" \r\n") };
    let text = "\u{feff}Title\nn,s\n".to_owned() + &(0..9000).map(row).collect::<String>();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let case = Case::of(csv(), &text).file("b.gz", gzip.finish().unwrap()).file("c", utf16).file("d", "");
    survives_restarts(case.chunked(3000));
}

#[test]
fn a_json_array_resumes_between_its_items() {
    let items: Vec<String> = (0..16_000).map(|n| format!("{{\n\"n\": {n}}}")).collect();
    survives_restarts(Case::of(Json, format!("[{}]", items.join(","))).file("open", "[{\"n\":1},").chunked(3000));
}

#[test]
fn parquet_resumes_inside_a_row_group() {
    survives_restarts(Case::of(Parquet { columns: None }, parquet(70_000, 20_000)).file("b", parquet(9000, 1000)));
}

#[test]
fn one_large_file_is_cut_among_hosts() {
    let text =
        "n,s\n".to_owned() + &(0..4000).map(|n| format!("{n},\"{}\"\n", "1,x\n".repeat(220))).collect::<String>();
    let case = Case::of(csv(), text);
    let share = |index| {
        let (mut reader, mut outcome) = (open(&case.resume(index, 3, &[]).unwrap()), Outcome::default());
        while !reader.progress().has_ended() {
            outcome.read(&mut *reader, 1).unwrap();
        }
        outcome.rows.len()
    };
    let shares = [0, 1, 2].map(share);
    assert!(
        shares.iter().all(|rows| (1300..1370).contains(rows)) && shares.iter().sum::<usize>() == 4000,
        "{shares:?}"
    );
    survives_restarts(case);
}

/// The position after `reads` calls.
fn position_after(case: &Case, reads: usize, positions: &[String]) -> Vec<String> {
    let source = case.resume(0, 1, positions).unwrap();
    let mut reader = open(&source);
    (0..reads).for_each(|_| _ = reader.read(1, &mut Vec::new()).unwrap());
    vec![source.position().unwrap()]
}

#[track_caller]
fn is_refused(case: &mut Case, positions: &[String], words: &str) {
    restart(case);
    let message = case.resume(0, 1, positions).err().unwrap().to_string();
    assert!(message.contains(words) && message.contains("`--fresh`"), "{message}");
}

#[test]
fn bounded_input_that_has_changed_is_refused_by_name() {
    let mut case = Case::of(csv(), seconds(0..9)).file("b", seconds(0..9000)).chunked(1000);
    let (begun, ended) = (position_after(&case, 1, &[]), position_after(&case, 9, &[]));
    case.write("c", "t\n1\n");
    is_refused(&mut case, &ended, "/c is new");
    // A job that has not ended takes the new file in, and does not miss one that it has finished.
    fs::remove_file(case.folder.path().join("a")).unwrap();
    restart(&mut case);
    assert!(position_after(&case, 0, &begun)[0].contains("/c\""));
    append(&case, "b", "1\n");
    is_refused(&mut case, &begun, "/b has changed");
    fs::remove_file(case.folder.path().join("b")).unwrap();
    is_refused(&mut case, &begun, "/b is gone");
    is_refused(&mut case.path("c"), &begun, "it now reads");
}

#[test]
fn a_pipe_is_refused_on_a_cluster_and_resumed_only_as_a_stream() {
    let (case, _writer) = piped(Text, false);
    assert!(case.resume(0, 2, &[]).err().unwrap().message().contains("a cluster can't read"));
    let positions = position_after(&case, 0, &[]);
    assert!(case.resume(0, 1, &positions).err().unwrap().message().contains("`--checkpoint` can't resume"));
    assert!(piped(Text, true).0.resume(0, 1, &positions).is_ok());
}

#[test]
fn watched_files_are_read_once_across_restarts_and_forgotten_when_deleted() {
    let mut case = watched(Case::of(csv(), "t\n1\n").file("b", "t\n2\n3").timed("t"));
    let mut positions = Vec::new();
    let mut run = |case: &mut Case, rows: Value| {
        restart(case);
        let source = case.resume(0, 1, &positions).unwrap();
        let mut reader = open(&source);
        let start = reader.progress().watermark;
        assert_eq!(read_records(&mut *reader, rows.as_array().unwrap().len()).json(), rows);
        assert!(rows.as_array().unwrap().iter().all(|row| row["t"].as_i64().unwrap() * SECOND >= start));
        positions = vec![source.position().unwrap()];
        positions[0].clone()
    };
    run(&mut case, json!([{"t": 1}, {"t": 2}]));
    fs::rename(case.folder.path().join("a"), case.folder.path().join("rotated")).unwrap();
    append(&case, "b", "0\n");
    run(&mut case, json!([]));
    run(&mut case, json!([{"t": 30}]));
    // Written over in its place, and longer, it has not grown.
    case.write("b", "t\n31\n32\n33\n");
    run(&mut case, json!([{"t": 31}, {"t": 32}, {"t": 33}]));
    ["rotated", "b"].iter().for_each(|name| fs::remove_file(case.folder.path().join(name)).unwrap());
    // The columns are known without a file to sample.
    assert!(run(&mut case, json!([])).contains("rotated"));
    case.write("c", "t\n40\n");
    assert!(!run(&mut case, json!([{"t": 40}])).contains("rotated"));
}

#[test]
fn each_watched_file_has_one_host_however_many_there_are() {
    let case = watched(Case::new(Text));
    let (mut positions, mut lines) = (Vec::new(), Vec::new());
    for (round, hosts) in [3, 1, 2].into_iter().enumerate() {
        (round * 40..round * 40 + 40).for_each(|n| case.write(&n.to_string(), format!("{n}\n")));
        let sources: Vec<_> = (0..hosts).map(|index| case.resume(index, hosts, &positions).unwrap()).collect();
        let mut readers: Vec<_> = sources.iter().map(|source| (open(source), Outcome::default())).collect();
        assert_eq!(readers[0].0.progress().watermark, BEGINNING);
        while readers.iter().map(|(_, outcome)| outcome.rows.len()).sum::<usize>() < 40 {
            readers.iter_mut().for_each(|(reader, outcome)| outcome.read(&mut **reader, 1).unwrap());
        }
        lines.extend(readers.iter().flat_map(|(_, outcome)| &outcome.rows).map(|row| row["line"].to_string()));
        positions = sources.iter().map(|source| source.position().unwrap()).collect();
    }
    let count = lines.len();
    lines.sort();
    lines.dedup();
    assert_eq!((count, lines.len()), (120, 120));
}

#[test]
fn hosts_that_share_a_watched_path_settle_on_the_watermark_of_all_its_files() {
    let case = (0..3).fold(Case::new(csv()), |case, n| case.file(&n.to_string(), seconds(n * 3000..n * 3000 + 6000)));
    let case = watched(case).timed("t").chunked(1000).asking(Hidden::Time.name(), Use::Carried);
    // There are more hosts than files, so one at least has nothing to read.
    let sources: Vec<_> = (0..4).map(|index| case.resume(index, 4, &[]).unwrap()).collect();
    let (mut readers, mut watermark): (Vec<_>, _) = (sources.iter().map(open).collect(), BEGINNING);
    while watermark < 11_999 * SECOND {
        let mut output = Vec::new();
        readers.iter_mut().for_each(|reader| _ = reader.read(1, &mut output).unwrap());
        assert!(output.iter().flat_map(|(_, batch)| Hidden::Time.instants(batch).unwrap()).all(|at| *at >= watermark));
        let reports: Vec<_> = readers.iter_mut().map(|reader| reader.progress()).collect();
        assert!(reports.iter().all(|progress| !progress.idle));
        watermark = reports.iter().map(|progress| progress.watermark).min().unwrap();
        let settled = reports.iter().filter_map(|progress| progress.bid).reduce(Bid::meet).unwrap();
        readers.iter_mut().for_each(|reader| reader.hear(settled));
    }
}

#[test]
fn another_process_gets_the_same_columns_and_files_but_an_edited_source_does_not() {
    let mut case = Case::of(csv(), "a;b\n1;x\n");
    let fields = |case: &Case| case.plan().unwrap().ports()[0].shape.fields.clone();
    let first = fields(&case);
    case.context.learned = Learned::import(&case.context.learned.export()).unwrap();
    case.write("a", "c\n1\n");
    case.write("b", "c\n1\n");
    assert_eq!((fields(&case), case.plan().unwrap().files().len()), (first, 1));
    case.options.encoding = Some("latin1".into());
    assert_eq!(fields(&case)[0].name(), "c");
    assert!(Learned::import("{\"version\":2,\"lessons\":{}}").is_err());
}

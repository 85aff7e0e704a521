use std::ffi::CString;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use penstock_model::time::{BEGINNING, SECOND};
use penstock_plan::{Hidden, Reader, Reading, Source, Use, Worker};
use serde_json::json;

use super::{Case, Outcome, csv};
use crate::read::ReadFormat::{self, Json, Text};

/// Reads until `is_done`.
#[track_caller]
pub fn read_until(reader: &mut dyn Reader, mut is_done: impl FnMut(&Outcome, &mut dyn Reader) -> bool) -> Outcome {
    let (mut outcome, started) = (Outcome::default(), Instant::now());
    while !is_done(&outcome, reader) {
        assert!(started.elapsed() < Duration::from_secs(20), "stuck at {outcome:?}");
        outcome.read(reader, 1).unwrap();
        std::thread::sleep(Duration::from_millis(1));
    }
    outcome
}

#[track_caller]
pub fn read_records(reader: &mut dyn Reader, count: usize) -> Outcome {
    read_until(reader, |outcome, _| outcome.rows.len() + outcome.rejected.len() >= count)
}

pub fn seconds(range: impl Iterator<Item = i64>) -> String {
    range.fold("t\n".to_owned(), |text, second| text + &format!("{second}\n"))
}

/// A named pipe, and its other end.
pub fn piped(format: ReadFormat, is_live: bool) -> (Case, File) {
    let mut case = Case::new(format).path("pipe");
    let path = CString::new(case.options.path.clone()).unwrap();
    // SAFETY: the path is a valid C string.
    assert_eq!(unsafe { libc::mkfifo(path.as_ptr(), 0o600) }, 0);
    (case.context.streaming, case.cutting.is_live) = (is_live, is_live);
    let writer = OpenOptions::new().read(true).write(true).open(&case.options.path).unwrap();
    (case, writer)
}

pub fn watched(mut case: Case) -> Case {
    case.options.watch = Some(Duration::from_millis(2));
    case
}

pub fn append(case: &Case, name: &str, text: &str) -> File {
    let mut file = OpenOptions::new().append(true).create(true).open(case.folder.path().join(name)).unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

#[test]
fn no_row_of_ordered_files_is_late_and_the_watermark_keeps_up() {
    for (files, rows) in [(3, 9000), (120, 3500)] {
        // Later files hold earlier times, and each overlaps the next.
        let times = |file: i64| (0..rows).map(move |row| 100_000 + (files - file) * rows / 2 + row);
        let case =
            (0..files).fold(Case::new(csv()), |case, file| case.file(&format!("{file:03}"), seconds(times(file))));
        let case = case.timed("t").streaming().chunked(4000).asking(Hidden::Time.name(), Use::Carried);
        let (mut reader, mut watermarks, mut count) = (case.open(), vec![BEGINNING], 0);
        assert!(reader.progress().backlog);
        while !reader.progress().has_ended() {
            let mut output = Vec::new();
            reader.read(1, &mut output).unwrap();
            for (_, batch) in output {
                assert!(Hidden::Time.instants(&batch).unwrap().iter().all(|time| Some(time) >= watermarks.last()));
                count += batch.num_rows() as i64;
            }
            watermarks.push(reader.progress().watermark);
        }
        watermarks.dedup();
        assert_eq!(count, files * rows);
        assert!(watermarks.is_sorted() && watermarks.len() as i64 > 2 + files / 10, "{watermarks:?}");
    }
}

#[test]
fn a_reader_that_is_a_step_behind_claims_nothing() {
    let case = Case::of(csv(), seconds(0..20_000)).timed("t").streaming().chunked(100);
    let source = case.plan().unwrap();
    let [mut ahead, mut behind] = [0, 1].map(|index| source.open(Worker { index, count: 2 }).unwrap());
    assert_eq!(ahead.read(2, &mut Vec::new()).unwrap(), Reading::Worked);
    assert_eq!(behind.read(1, &mut Vec::new()).unwrap(), Reading::Waiting { retry: None });
    assert_eq!(behind.read(2, &mut Vec::new()).unwrap(), Reading::Worked);
}

#[test]
fn a_live_pipe_passes_on_each_record_and_sets_aside_what_the_first_did_not_show() {
    let (case, mut writer) = piped(Json, true);
    writer.write_all(b"{\"t\":5}\n{\"t\"").unwrap();
    let mut reader = case.timed("t").open();
    assert_eq!(read_records(&mut *reader, 1).json(), json!([{"t": 5}]));
    assert_eq!(reader.progress().watermark, 5 * SECOND);
    writer.write_all(b":6,\"new\":1}\n{\"t\":7}\n").unwrap();
    let outcome = read_records(&mut *reader, 2);
    assert_eq!(outcome.json(), json!([{"t": 7}]));
    assert!(outcome.rejected[0].1.contains("line 2") && outcome.rejected[0].1.contains("`schema`"));
}

#[test]
fn draining_a_pipe_loses_nothing_that_was_taken_from_it() {
    let (case, mut writer) = piped(Text, true);
    let mut reader = case.open();
    writer.write_all(b"a\nhal").unwrap();
    assert_eq!(read_records(&mut *reader, 1).json(), json!([{"line": "a"}]));
    reader.drain();
    assert_eq!(read_until(&mut *reader, |_, reader| reader.progress().has_ended()).elements(), ["hal"]);
}

#[test]
fn a_pipe_survives_being_planned_twice() {
    let (case, mut writer) = piped(csv(), true);
    writer.write_all(b"n\n1\nx\n2\n").unwrap();
    assert!(case.plan().is_err());
    assert_eq!(read_records(&mut *case.open(), 3).json(), json!([{"n": "1"}, {"n": "x"}, {"n": "2"}]));
}

#[test]
fn an_idle_source_lets_its_watermark_follow_the_clock() {
    let (case, mut writer) = piped(Json, true);
    let mut case = case.schema(json!({"t": "integer"})).timed("t");
    case.options.event_time.as_mut().unwrap().idle_after = Some(1000);
    let mut reader = case.open();
    writer.write_all(b"{\"t\":5}\n").unwrap();
    read_until(&mut *reader, |_, reader| reader.progress().watermark > 5 * SECOND);
    assert!(reader.progress().idle);
}

#[test]
fn a_watched_file_is_read_once_and_then_only_where_it_grows() {
    let case = watched(Case::new(csv()).schema(json!({"t": "integer"})).timed("t"));
    let mut reader = case.open();
    append(&case, "a", "t\n1\n2");
    assert_eq!(read_records(&mut *reader, 1).json(), json!([{"t": 1}]));
    append(&case, "a", "0\n");
    assert_eq!(read_records(&mut *reader, 1).json(), json!([{"t": 20}]));
    read_until(&mut *reader, |_, reader| reader.progress().watermark == 20 * SECOND);
    std::fs::rename(case.folder.path().join("a"), case.folder.path().join("a.1")).unwrap();
    append(&case, "b", "t\n30\n");
    assert_eq!(read_records(&mut *reader, 1).json(), json!([{"t": 30}]));
    reader.drain();
    assert!(reader.progress().has_ended());
}

#[test]
fn a_last_line_with_no_end_is_read_once_the_file_is_old_and_is_never_split_silently() {
    let case = watched(Case::new(Text));
    append(&case, "a", "one\ntw").set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    let mut reader = case.open();
    assert_eq!(read_records(&mut *reader, 2).json(), json!([{"line": "one"}, {"line": "tw"}]));
    append(&case, "a", "o\nthree\n");
    let outcome = read_records(&mut *reader, 2);
    assert_eq!((outcome.json(), outcome.elements()), (json!([{"line": "three"}]), vec!["o"]));
}

#[test]
fn a_watched_json_object_is_whole_without_a_line_end() {
    let case = watched(Case::of(Json, "{\"n\":1}"));
    let mut reader = case.open();
    assert_eq!(read_records(&mut *reader, 1).json(), json!([{"n": 1}]));
    append(&case, "a", "\n{\"n\":2}");
    assert_eq!(read_records(&mut *reader, 1).json(), json!([{"n": 2}]));
}

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, UInt64Type};
use penstock_model::time::{BEGINNING, FOREVER, SECOND};
use penstock_plan::{Attempt, Progress, Reader, Reading, Source, Use, Worker};
use serde_json::{Value, json};

use super::*;

fn readers(mut source: impl Source, columns: &[&str], count: usize) -> Vec<Box<dyn Reader>> {
    let mut demand = Demand::default();
    columns.iter().for_each(|name| demand.add(name, Use::Carried));
    source.prune(&[demand]).unwrap();
    (0..count).map(|index| source.open(Worker { index, count }).unwrap()).collect()
}

/// Runs one step on every reader, and gives its rows and the progress that all of them agree on.
fn play(readers: &mut [Box<dyn Reader>], step: u64) -> (Vec<RecordBatch>, Progress) {
    let mut output = Vec::new();
    for reader in &mut *readers {
        while reader.read(step, &mut output).unwrap() == Reading::Worked {}
    }
    let progress = readers[0].progress();
    assert!(readers.iter_mut().all(|reader| reader.progress() == progress));
    (output.into_iter().map(|(_, batch)| batch).collect(), progress)
}

#[test]
fn create_gives_each_row_once_in_the_first_step() {
    for rows in [0, 2, 2 * BATCH_ROWS + 5] {
        let elements: Vec<Value> = (0..rows).map(Value::from).collect();
        let (batches, progress) =
            play(&mut readers(Create::new(&elements, false).unwrap(), &[Hidden::Order.name()], 3), 1);
        let order = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>().values().to_vec());
        assert_eq!(order.collect::<Vec<_>>(), (0..rows as u64).collect::<Vec<_>>());
        assert_eq!(progress, Progress::END);
    }
}

#[test]
fn a_series_goes_on_around_what_other_hosts_had_given() {
    let mut series = Create::series(0, 1, 30_000);
    series
        .start(&Attempt::default(), &["[{\"start\":0,\"end\":9}]", "[{\"start\":20000,\"end\":20005}]"].map(Into::into))
        .unwrap();
    let (batches, progress) = play(&mut readers(series.clone(), &["value"], 3), 1);
    let values = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec());
    assert!(values.eq((9..20_000).chain(20_005..30_000)) && progress == Progress::END);
    assert_eq!(series.position().unwrap(), r#"[{"start":0,"end":30000}]"#);
}

fn script() -> TestStream {
    let rows = |times: &[i64]| TestEvent::Rows(times.iter().map(|time| json!({"t": time})).collect());
    TestStream::new("t", vec![rows(&[1, 2]), TestEvent::Watermark(5), TestEvent::Clock(7), rows(&[3, 4, 5, 6])])
        .unwrap()
}

#[test]
fn each_event_of_a_test_stream_is_one_step_on_any_number_of_workers() {
    let expected: [(&[i64], _, _); 5] =
        [(&[1, 2], BEGINNING, 0), (&[], 5, 0), (&[], 5, 7), (&[3, 4, 5, 6], 5, 7), (&[], FOREVER, 7)];
    for count in [1, 3, 8] {
        let mut timed = readers(script(), &[Hidden::Time.name()], count);
        let mut bare = readers(script(), &[], count);
        for ((seconds, watermark, clock), step) in expected.into_iter().zip(1..) {
            let (batches, progress) = play(&mut timed, step);
            let times = batches.iter().flat_map(|batch| Hidden::Time.instants(batch).unwrap());
            let mut times: Vec<i64> = times.map(|time| time / SECOND).collect();
            times.sort_unstable();
            assert_eq!((&times[..], progress.watermark, progress.clock), (seconds, watermark, clock));
            assert_eq!(play(&mut bare, step).0.iter().map(RecordBatch::num_rows).sum::<usize>(), seconds.len());
        }
    }
}

#[test]
fn a_script_that_cannot_be_played_is_refused() {
    use TestEvent::{Clock, Rows, Watermark};
    for (events, message) in [
        (vec![Watermark(2), Watermark(1)], "event 2 moves the watermark back"),
        (vec![Clock(-1)], "event 1 moves the clock back"),
        (vec![Rows(vec![json!({"ts": 1})])], "no column `t`"),
        (
            vec![Rows(vec![json!({"t": 1})]), Clock(1), Rows(vec![json!({})])],
            "in row 1 of event 3, the event time is null",
        ),
    ] {
        let error = TestStream::new("t", events).err().unwrap();
        assert!(error.message().starts_with(message), "{error}");
    }
}

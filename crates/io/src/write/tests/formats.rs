use std::io::Read;

use arrow::datatypes::{DataType, IntervalUnit};
use penstock_plan::types;

use super::*;

fn spelled(format: WriteFormat, elements: Value) -> String {
    let folder = TempDir::new().unwrap();
    run(options(&folder, format), &[rows(elements)]);
    contents(&folder).concat()
}

#[test]
fn csv_tells_null_from_empty_and_quotes_only_what_needs_it() {
    let elements = json!([
        {"a,b": "x", "n": 1.0, "ok": true, "nested": [1, 2]},
        {"a,b": "say \"hi\"\n", "ok": false},
        {"a,b": ""},
        {},
    ]);
    let expected = "\"a,b\",n,ok,nested\nx,1.0,True,\"[1,2]\"\n\"say \"\"hi\"\"\n\",,False,\n\"\",,,\n,,,\n";
    assert_eq!(spelled(CSV, elements), expected);
    assert_eq!(spelled(CSV, json!([1, null])), "element\n1\n\"\"\n");
}

#[test]
fn a_delimiter_that_can_occur_in_a_number_or_is_not_ascii_changes_no_value() {
    let csv = |delimiter| WriteFormat::Csv { delimiter, header: false, spreadsheet: false };
    assert_eq!(spelled(csv('.'), json!([{"a": 1.5, "b": 2}])), "\"1.5\".2\n");
    assert_eq!(spelled(csv('§'), json!([{"a": "x§y", "b": "z"}])), "\"x§y\"§z\n");
}

#[test]
fn for_a_spreadsheet_text_is_never_a_formula_and_numbers_are_still_numbers() {
    let format = WriteFormat::Csv { delimiter: ',', header: true, spreadsheet: true };
    let elements = json!([{"=t": "=1+1", "n": -1, "any": -2}, {"=t": "a-b", "n": 2, "any": "@x,y"}]);
    assert_eq!(spelled(format, elements), "'=t,n,any\n'=1+1,-1,-2\na-b,2,\"'@x,y\"\n");
}

#[test]
fn json_and_text_give_each_row_a_line() {
    assert_eq!(spelled(WriteFormat::Json, json!([{"a": {"b": 1}}, {}])), "{\"a\":{\"b\":1}}\n{\"a\":null}\n");
    assert_eq!(spelled(WriteFormat::Text, json!(["a \"b\"", "", null])), "a \"b\"\n\nNone\n");
}

#[test]
fn columns_are_written_in_the_order_of_the_shape_and_no_others() {
    let folder = TempDir::new().unwrap();
    let sink = file_sink(&shape_of(&rows(json!([{"a": 0, "b": 0}]))), options(&folder, CSV), Flow::Batch).unwrap();
    write_with(&*sink, &[rows(json!([{"b": 2, "other": 3, "a": 1}]))]);
    commit(&*sink);
    assert_eq!(contents(&folder), ["a,b\n1,2\n"]);
}

#[test]
fn with_no_rows_each_format_writes_what_beam_does() {
    let none = numbers(0..1).slice(0, 0);
    let folder = TempDir::new().unwrap();
    for (format, expected) in [(WriteFormat::Text, &[""][..]), (CSV, &["n\n"]), (WriteFormat::Json, &[])] {
        run(options(&folder, format), &[none.clone(), none.clone()]);
        assert_eq!(contents(&folder), expected);
    }
    run(options(&folder, PARQUET), &[none]);
    assert!(read_parquet(&folder, "out-00000-of-00001").is_empty());
}

#[test]
fn chunks_that_workers_compressed_apart_make_one_file() {
    for suffix in [".gz", ".zst"] {
        let folder = TempDir::new().unwrap();
        let one_file = WriteOptions { shard_name_template: Some(String::new()), ..options(&folder, CSV) };
        run(WriteOptions { file_name_suffix: Some(suffix.into()), ..one_file }, &[numbers(0..2), numbers(2..3)]);
        let file = fs::File::open(folder.path().join(format!("out{suffix}"))).unwrap();
        let mut decoder: Box<dyn Read> = match suffix {
            ".gz" => Box::new(flate2::read::MultiGzDecoder::new(file)),
            _ => Box::new(zstd::Decoder::new(file).unwrap()),
        };
        assert_eq!(std::io::read_to_string(&mut decoder).unwrap(), "n\n0\n1\n2\n");
    }
}

#[test]
fn row_groups_of_several_workers_make_one_parquet_file() {
    let mut random = fastrand::Rng::with_seed(1);
    let row = |_| json!({"n": random.bool().then(|| random.i64(..)), "x": random.f64(), "in": {"list": ["a", null]}});
    let elements: Vec<Value> = (0..20_000).map(row).collect();
    let all = rows(elements.clone().into());
    let folder = TempDir::new().unwrap();
    run(WriteOptions { num_shards: Some(1), ..options(&folder, PARQUET) }, &[all.slice(0, 7), all.slice(7, 19_993)]);
    assert_eq!(read_parquet(&folder, "out-00000-of-00001"), elements);
}

#[test]
fn parquet_holds_values_of_mixed_types_as_their_json() {
    let folder = TempDir::new().unwrap();
    run(options(&folder, PARQUET), &[rows(json!([1, "1", null]))]);
    let expected = [json!({"element": "1"}), json!({"element": "\"1\""}), json!({"element": null})];
    assert_eq!(read_parquet(&folder, "out-00000-of-00001"), expected);
}

#[test]
fn blocks_of_several_workers_make_one_avro_file_in_every_codec() {
    let row = |n: i64| json!({"n": n, "x": 0.5, "ok": true, "none": null, "in": {"list": ["a", null]}});
    let elements: Vec<Value> = (0..100).map(row).collect();
    let all = rows(elements.clone().into());
    let folder = TempDir::new().unwrap();
    for codec in ["deflate", "snappy", "zstd", "none"] {
        let options = options(&folder, WriteFormat::Avro { codec: Some(codec.into()) });
        run(WriteOptions { num_shards: Some(1), ..options }, &[all.slice(0, 7), all.slice(7, 93)]);
        assert_eq!(read_avro(&folder, "out-00000-of-00001"), elements);
    }
    let file = fs::read(folder.path().join("out-00000-of-00001")).unwrap();
    assert!(String::from_utf8_lossy(&file).contains(r#"{"name":"none","type":["null","string"]}"#));
    run(options(&folder, AVRO), &[rows(json!([1, "1"]))]);
    assert_eq!(read_avro(&folder, "out-00000-of-00001"), [json!({"element": "1"}), json!({"element": "\"1\""})]);
}

#[test]
fn avro_refuses_a_name_that_it_would_have_to_change() {
    let shape = shape_of(&rows(json!([{"in": {"first name": "x"}}])));
    let error = file_sink(&shape, options(&TempDir::new().unwrap(), AVRO), Flow::Batch).err().unwrap();
    assert_eq!(error.message(), "`first name` can't be the name of an Avro field");
}

#[test]
fn what_cannot_be_written_is_refused_at_plan_time() {
    let folder = TempDir::new().unwrap();
    let fields =
        vec![types::field("n", DataType::Int64), types::field("gap", DataType::Interval(IntervalUnit::MonthDayNano))];
    let shape = Shape::of_source(fields.into(), Flow::Batch, false);
    let csv = || options(&folder, CSV);
    for (options, message) in [
        (options(&folder, WriteFormat::Text), "text needs exactly one field"),
        (options(&folder, PARQUET), "Parquet can't hold `gap`"),
        (options(&folder, WriteFormat::Parquet { codec: Some("snapy".into()) }), "did you mean `snappy`?"),
        (options(&folder, WriteFormat::Avro { codec: Some("defalte".into()) }), "did you mean `deflate`?"),
        (WriteOptions { path: "ftp://host/out".into(), ..csv() }, "`ftp://`"),
        (WriteOptions { path: "s3://bucket".into(), ..csv() }, "names a bucket"),
        (WriteOptions { path: "out.xz".into(), ..csv() }, "`.xz`"),
        (WriteOptions { path: String::new(), ..csv() }, "is empty"),
        (WriteOptions { num_shards: Some(1 << 40), ..csv() }, "the most is"),
        (WriteOptions { num_shards: Some(2), shard_name_template: Some(String::new()), ..csv() }, "the same name"),
        (WriteOptions { path: "a/".into(), shard_name_template: Some(String::new()), ..csv() }, "names a folder"),
    ] {
        let error = file_sink(&shape, options, Flow::Batch).err().unwrap();
        assert!(error.to_string().contains(message), "{error}");
    }
    assert!(names(&folder).is_empty());
}

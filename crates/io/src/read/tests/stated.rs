//! Avro, and damage to the formats that a library decodes.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::writer::WriterBuilder;
use arrow_avro::writer::format::AvroOcfFormat;
use parquet::arrow::ArrowWriter;
use serde_json::json;

use super::resume::survives_restarts;
use super::streams::{read_records, watched};
use super::{Case, mutate, rounds};
use crate::read::ReadFormat::{Avro, Parquet};

fn batch(numbers: std::ops::Range<i64>) -> RecordBatch {
    let texts = StringArray::from_iter(numbers.clone().map(|n| (n % 3 != 1).then(|| format!("s{}", n % 5))));
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(numbers.clone().map(|n| Some(vec![Some(n); 2])));
    let columns: [(_, ArrayRef); 3] =
        [("n", Arc::new(Int64Array::from_iter_values(numbers))), ("s", Arc::new(texts)), ("l", Arc::new(lists))];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true))).unwrap()
}

fn avro(blocks: i64, rows: i64, codec: Option<CompressionCodec>) -> Vec<u8> {
    let builder = WriterBuilder::new((*batch(0..3).schema()).clone()).with_compression(codec);
    let mut writer = builder.build::<_, AvroOcfFormat>(Vec::new()).unwrap();
    (0..blocks).for_each(|block| writer.write(&batch(block * rows..(block + 1) * rows)).unwrap());
    writer.into_inner()
}

#[test]
fn avro_keeps_its_types_and_nulls_under_every_codec() {
    for codec in
        [None, Some(CompressionCodec::Deflate), Some(CompressionCodec::Snappy), Some(CompressionCodec::ZStandard)]
    {
        let case = Case::of(Avro, avro(2, 1, codec)).file("empty", "").file("header", avro(0, 0, codec));
        assert_eq!(case.rows(), json!([{"n": 0, "s": "s0", "l": [0, 0]}, {"n": 1, "s": null, "l": [1, 1]}]));
        assert_eq!(case.schema(json!({"s": "string"})).rows(), json!([{"s": "s0"}, {"s": null}]));
    }
}

#[test]
fn an_avro_union_gives_its_value_and_a_uuid_its_text() {
    let schema = r#"{"type":"record","name":"R","fields":[{"name":"u","type":["null","int","string"]},
        {"name":"id","type":{"type":"string","logicalType": "uuid"}}]}"#;
    let (id, sync) = ("00000000-0000-0000-0000-000000000005", [7; 16]);
    // A length is doubled, and written seven bits at a time.
    let sized = |bytes: &[u8]| [&[(2 * bytes.len()) as u8 | 0x80, (2 * bytes.len() / 128) as u8], bytes].concat();
    let rows = [&b"\x02\x54"[..], b"\x04\x02y", b"\0"].map(|union| [union, &sized(id.as_bytes())].concat()).concat();
    let header = [&b"Obj\x01\x02"[..], &sized(b"avro.schema"), &sized(schema.as_bytes()), b"\0", &sync].concat();
    let case = Case::of(Avro, [&header[..], b"\x06", &sized(&rows), &sync].concat());
    assert_eq!(case.rows(), json!([{"u": 42, "id": id}, {"u": "y", "id": id}, {"u": null, "id": id}]));
}

#[test]
fn an_avro_file_that_is_cut_short_is_not_taken_for_a_whole_one() {
    let bytes = avro(3, 10, None);
    Case::of(Avro, &bytes[..bytes.len() - 20]).fails_with(&["/a: it can't be read as Avro", "middle of a block"]);
}

#[test]
fn avro_resumes_between_blocks() {
    survives_restarts(Case::of(Avro, avro(40, 500, Some(CompressionCodec::Snappy))).chunked(100));
}

#[test]
fn a_watched_avro_file_waits_for_the_rest_of_a_block() {
    let bytes = avro(3, 10, None);
    let case = watched(Case::of(Avro, &bytes[..bytes.len() - 20]));
    let mut reader = case.open();
    assert_eq!(read_records(&mut *reader, 20).rows.len(), 20);
    let mut file = std::fs::OpenOptions::new().append(true).open(case.folder.path().join("a")).unwrap();
    std::io::Write::write_all(&mut file, &bytes[bytes.len() - 20..]).unwrap();
    assert_eq!(read_records(&mut *reader, 10).rows[0]["n"], 20);
}

#[test]
fn damaged_avro_and_parquet_give_rows_or_an_error_that_names_the_file() {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch(0..9).schema(), None).unwrap();
    writer.write(&batch(0..9)).unwrap();
    let files = [(Parquet { columns: None }, writer.into_inner().unwrap()), (Avro, avro(2, 4, None))];
    let mut random = fastrand::Rng::with_seed(3);
    for (format, clean) in rounds(200).flat_map(|()| &files) {
        let mut bytes = clean.clone();
        if random.u8(..4) == 0 {
            mutate(&mut random, &mut bytes, b"\0\x01\x02\x7f\xff");
        }
        // Bytes that stay in their places get past the offsets.
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = if random.bool() { random.u8(..) } else { bytes[at] ^ 1 << random.u8(..8) };
        }
        if let Err(error) = Case::of(format.clone(), &bytes).run() {
            assert!(error.message().contains("/a"), "{error} for {}", bytes.escape_ascii());
        }
    }
}

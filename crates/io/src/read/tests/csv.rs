use penstock_plan::{Error, Source, Use};
use serde_json::{Value, json};

use super::{Case, csv, mutate};
use crate::read::{CsvOptions, Header, ReadFormat};

#[test]
fn a_file_as_people_save_it_reads_as_the_clean_one_does() {
    let clean = json!([{"city": "Köln", "n": 3, "price": 1.5}, {"city": "Oslo", "n": 4, "price": 1020.25}]);
    for text in [
        "\u{feff}city,n,price\r\nKöln,3,1.5\r\nOslo,4,1020.25\r\n",
        "city,n,price\rKöln,3,1.5\rOslo,4,1020.25",
        "city,n,price\r\r\nKöln,3,1.5\r\r\nOslo,4,1020.25\r\r\n",
        "city;n;price\nKöln;3;1,5\nOslo;4;1.020,25\n",
        "sep=;\ncity;n;price\nKöln;3;1.5\nOslo;4;1020.25\n",
        "city\tn\tprice\nKöln\t3\t1.5\nOslo\t4\t1020.25\n",
        " city | n |price\nKöln| 3 |1.5\nOslo|4|1020.25\n",
        "\n\nPrices, by city\n\ncity,n,price\nKöln,3,1.5\n \n,,\nOslo,4,1020.25",
        "\"city\", \"n\", price\nKöln, 3,  \"1.5\"\nOslo, 4, 1020.25\n",
        "Prices,,\ncity,n,price\nKöln,3,1.5\nOslo,4,1020.25\n",
        "Prices, by city\ncity;n;price\nKöln;3;1,5\nOslo;4;1020,25\n",
        "Report:,prices\nMade:,2026-01-01\n\ncity,n,price\nKöln,3,1.5\nOslo,4,1020.25\n",
        "city,n,price,,\nKöln,3,1.5,,\nOslo,4,1020.25,,\n",
        "city,n,price\nKöln,3,1.5,\nOslo,4,1020.25,\n",
        "\"city\",\"n\",\"price\"\n\"Köln\",\"3\",\"1.5\"\n\"Oslo\",\"4\",\"1020.25\"\n",
    ] {
        for size in [1, 1 << 16] {
            assert_eq!(Case::of(csv(), text).chunked(size).rows(), clean, "{text:?}");
        }
    }
}

#[test]
fn spaces_after_commas_and_quotes_round_blanks_are_style_only_where_the_whole_file_has_them() {
    assert_eq!(Case::of(csv(), "a, b, c\nx, \"y, z\", w\n").rows(), json!([{"a": "x", "b": "y, z", "c": "w"}]));
    assert_eq!(Case::of(csv(), "a,b\nx, y\n").rows(), json!([{"a": "x", "b": " y"}]));
    assert_eq!(Case::of(csv(), "\"a\"\n\"x\"\n\"\"\n").rows(), json!([{"a": "x"}, {"a": null}]));
    assert_eq!(Case::of(csv(), "a\n\"x\"\n\"\"\n").rows(), json!([{"a": "x"}, {"a": ""}]));
}

#[test]
fn rows_are_not_mistaken_for_a_title() {
    Case::of(csv(), "city,n\nKöln,x,y\nOslo,4,5\n").fails_with(&["line 2", "3 cells instead of 2"]);
    Case::of(csv(), "name\nLee, Ann\nKim, Bo\n").fails_with(&["line 2"]);
    assert_eq!(Case::of(csv(), "tags\na|b\nc|d\n").rows(), json!([{"tags": "a|b"}, {"tags": "c|d"}]));
    assert_eq!(Case::of(csv(), "a,b\n\nx,y\nz,w\n").rows(), json!([{"a": "x", "b": "y"}, {"a": "z", "b": "w"}]));
    assert_eq!(Case::of(csv(), ",a\nx,y\nz,1\n").rows()[0], json!({"Unnamed: 0": "x", "a": "y"}));
}

#[test]
fn inference_changes_no_value() {
    let text = "zip,phone,id,huge,mixed,n,country,ok,day\n\
                02134,+15550100,9007199254740993,18446744073709551615,9007199254740993,,NA,TRUE,2026-01-01\n\
                10115,5550100,2,1,0.5,\\N,NO,false,NA\n1,1,3,2,1,7,\"\",N/A,2026-01-02\n";
    let first = json!({"zip": "02134", "phone": "+15550100", "id": 9_007_199_254_740_993_i64, "huge": u64::MAX,
        "mixed": "9007199254740993", "n": null, "country": "NA", "ok": true, "day": "2026-01-01"});
    let rows = Case::of(csv(), text).rows();
    assert_eq!(rows[0], first);
    assert_eq!([&rows[1]["n"], &rows[1]["day"], &rows[2]["ok"]], [&Value::Null; 3]);
    assert_eq!((&rows[2]["n"], &rows[2]["country"]), (&json!(7), &json!("")));
}

#[test]
fn a_point_that_may_group_thousands_is_not_guessed() {
    let case = Case::of(csv(), "a;price\nx;1,5\ny;1.234\nz;2,5\n").asking("price", Use::Computed);
    case.fails_with(&["line 3", "1.234", "decimals or thousands"]);
    for text in ["a;price\n1,5;1.234\n2;5.120\n", "a;price\nx;1.234\ny;5.120\nz;256\n"] {
        Case::of(csv(), text).asking("price", Use::Computed).fails_with(&["line 2", "decimals or thousands"]);
    }
}

#[test]
fn blank_and_repeated_names_are_made_distinct() {
    let rows = Case::of(csv(), "a,,a,a.1\n1,2,3,4\n").rows();
    assert_eq!(rows, json!([{"a": 1, "Unnamed: 1": 2, "a.2": 3, "a.1": 4}]));
}

#[test]
fn the_next_file_may_reorder_add_or_lack_columns() {
    let case = Case::of(csv(), "a,b\n1,2\n").file("b", "B;c;a\n4;5;3\n").file("c", "").file("d", "b\n6\n");
    assert_eq!(
        case.rows(),
        json!([{"a": 1, "b": 2, "c": null}, {"a": 3, "b": 4, "c": 5}, {"a": null, "b": 6, "c": null}])
    );
}

#[test]
fn a_header_alone_gives_columns_and_no_rows() {
    let case = Case::of(csv(), "a,b\n");
    assert_eq!(case.plan().unwrap().ports()[0].shape.fields.len(), 2);
    assert_eq!(case.rows(), json!([]));
}

#[test]
fn the_options_of_pandas_are_followed() {
    let with = |options: CsvOptions, text| Case::of(ReadFormat::Csv(options), text).rows();
    let names = Some(vec!["x".to_owned(), "y".to_owned()]);
    let plain = CsvOptions::default;
    assert_eq!(with(CsvOptions { names: names.clone(), ..plain() }, "1,2\n"), json!([{"x": 1, "y": 2}]));
    assert_eq!(
        with(CsvOptions { names, header: Header::Row(1), ..plain() }, "t\n\na,b\n1,2"),
        json!([{"x": 1, "y": 2}])
    );
    assert_eq!(with(CsvOptions { header: Header::None, ..plain() }, "a\n"), json!([{"column0": "a"}]));
    let commented = "# it's \"odd\na,b # names\n\"#\",2# two\n#,\"\n";
    assert_eq!(with(CsvOptions { comment: Some('#'), ..plain() }, commented), json!([{"a": "#", "b": 2}]));
    let types = vec![("a".into(), penstock_plan::types::TEXT)];
    let rows = with(CsvOptions { types, filename_column: Some("from".into()), ..plain() }, "a,b\n1,2\n");
    assert_eq!((&rows[0]["a"], &rows[0]["b"]), (&json!("1"), &json!(2)));
    assert!(rows[0]["from"].as_str().unwrap().ends_with("/a"));
}

#[test]
fn a_schema_converts_what_it_can_and_refuses_the_rest() {
    let case = Case::of(csv(), "n,at,day,other\n007,2026-01-31 09:05,2026-01-31,x\n1.5,,,\n2.0,NA,NA,\n").routed();
    let at = json!({"type": "string", "format": "date-time"});
    let outcome =
        case.schema(json!({"n": "integer", "at": at, "day": {"type": "string", "format": "date"}})).run().unwrap();
    let rows = json!([{"n": 7, "at": "2026-01-31T09:05:00Z", "day": "2026-01-31"}, {"n": 2, "at": null, "day": null}]);
    assert_eq!((outcome.json(), outcome.elements()), (rows, vec!["1.5,,,"]));
    Case::of(csv(), "user_id\n1\n").schema(json!({"userid": "integer"})).fails_with(&["did you mean `user_id`"]);
}

#[test]
fn a_stray_word_is_text_when_carried_and_bad_when_computed_on() {
    let text = "n\n10\noops\n9\n";
    assert_eq!(Case::of(csv(), text).rows(), json!([{"n": "10"}, {"n": "oops"}, {"n": "9"}]));
    Case::of(csv(), text).asking("n", Use::Computed).fails_with(&["line 3", "oops"]);
    let outcome = Case::of(csv(), text).asking("n", Use::Computed).routed().run().unwrap();
    assert_eq!((outcome.json(), outcome.elements()), (json!([{"n": 10}, {"n": 9}]), vec!["oops"]));
}

#[test]
fn after_planning_fails_a_column_with_a_word_is_text() {
    let case = Case::of(csv(), "code\n10\nA4\n9\n").asking("code", Use::Computed);
    case.plan().unwrap();
    let again = |message| case.context.learned.should_plan_again(&Error::pipeline(message));
    assert!(!again("`barcode` is not a number"));
    assert!(again("in `code == 'A4'`: \"A4\" is not a number"));
    assert_eq!(case.rows()[0], json!({"code": "10"}));
    assert!(!again("in `code == 'A4'`: something else"));
}

#[test]
fn empty_input_has_whatever_columns_are_asked_of_it() {
    let case = Case::of(csv(), "");
    let lookup = || case.plan().unwrap().ports()[0].shape.field("n").map(drop);
    assert!(case.context.learned.should_plan_again(&lookup().unwrap_err()));
    assert!(lookup().is_ok());
    assert_eq!(case.rows(), json!([]));
}

#[test]
fn a_quote_left_open_under_the_header_costs_one_row() {
    let mut case = Case::of(csv(), format!("a,b\n1,\"open\n{}", "2,some text\n".repeat(5000))).routed().chunked(1000);
    case.cutting.record_bytes = 30_000;
    let outcome = case.run().unwrap();
    assert_eq!((outcome.rows.len(), outcome.elements()), (5000, vec!["1,\"open"]));
}

#[test]
fn all_that_the_sample_missed_is_learned_in_one_restart() {
    let row = format!("1,2,{}\n", "x".repeat(200));
    let text = format!("a,b,c\n{0}0.5,2,\n{0}1,word,\n", row.repeat(3000));
    let outcome = Case::of(csv(), text).chunked(1 << 14).run().unwrap();
    assert_eq!((outcome.plannings, outcome.rows.len()), (2, 6002));
    assert_eq!(outcome.rows[3000], json!({"a": 0.5, "b": "2", "c": null}));
}

#[test]
fn a_bad_record_costs_only_itself_wherever_the_file_is_cut() {
    let text = b"a,b\n1,\"two\nlines\"\n2\n3,\"open\n4,plain\n5,\"five\"\n6,\xff\n7,5\" nail\n8,\"open\n9,\"\n";
    for size in 1..20 {
        let outcome = Case::of(csv(), &text[..text.len() - 2]).routed().chunked(size).run().unwrap();
        let kept: Vec<&Value> = outcome.rows.iter().map(|row| &row["a"]).collect();
        assert_eq!(kept, [1, 4, 5, 7, 9]);
        assert_eq!(outcome.elements(), ["2", "3,\"open", "6,\\xff", "8,\"open"]);
        for ((_, message), words) in outcome.rejected.iter().zip(["line 4", "line 5", "line 8", "line 10"]) {
            assert!(message.contains(words), "{message}");
        }
    }
}

#[test]
fn a_record_past_the_limit_is_refused_and_the_next_is_read() {
    let (filler, long) = ("1,x\n".repeat(5000), "y".repeat(60_000));
    let mut case =
        Case::of(csv(), format!("a,b\n{filler}2,{long}\n3,\"open\n{}", filler.repeat(3))).routed().chunked(1000);
    case.cutting.record_bytes = 30_000;
    let outcome = case.run().unwrap();
    assert_eq!((outcome.rows.len(), outcome.rejected.len()), (20_000, 2));
    assert!(outcome.rejected[1].1.contains("line 5003: the record is longer"), "{}", outcome.rejected[1].1);
}

/// Random text, and how it is written in a cell.
fn random_cell(random: &mut fastrand::Rng) -> (Value, String) {
    let letters = ["a", "é", " ", ",", "\"", "\n", "\r\n", "long enough not to be inline"];
    let text: String = (0..random.usize(..6)).map(|_| letters[random.usize(..letters.len())]).collect();
    if text.starts_with('"') || text.contains([',', '\n']) || random.u8(..4) == 0 {
        return (json!(text), format!("\"{}\"", text.replace('"', "\"\"")));
    }
    (if text.is_empty() { Value::Null } else { json!(text) }, text)
}

#[test]
fn every_chunk_size_gives_back_the_cells_that_were_written() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let line_end = ["\n", "\r\n"][random.usize(..2)];
        let (mut text, mut rows) = (format!("a,n,b{line_end}"), Vec::new());
        for _ in 0..random.usize(1..600) {
            let (a, n, b) = (random_cell(&mut random), random.i64(..) >> random.u32(..64), random_cell(&mut random));
            text += &format!("{},{n},{}{line_end}", a.1, b.1);
            rows.push(json!({"a": a.0, "n": n, "b": b.0}));
        }
        text.truncate(text.len() - random.usize(..2) * line_end.len());
        let case = Case::of(csv(), &text).chunked(1 << random.u32(3..16));
        assert_eq!(case.run().unwrap().rows, rows, "{text:?}");
    }
}

#[test]
fn damaged_bytes_give_the_same_outcome_at_every_chunk_size() {
    let mut random = fastrand::Rng::with_seed(2);
    let clean = "a,n,b\n".to_owned() + &"x,1,\"é,\"\"\ny\"\n\"\",-2.5,NA\r\n".repeat(4);
    for () in super::rounds(600) {
        let mut bytes = clean.clone().into_bytes();
        mutate(&mut random, &mut bytes, b"\",;\n\r 0.");
        let outcome = |size| {
            let mut case = Case::of(csv(), &bytes).routed().chunked(size);
            // A live source does not gather a head first, so its rows too are cut small.
            case.cutting.is_live = size < 64 && bytes.starts_with(b"a,n,b\nx,1,");
            case.run().ok().map(|outcome| (outcome.json(), outcome.elements().join("\n")))
        };
        assert_eq!(outcome(random.usize(1..40)), outcome(1 << 12), "{}", bytes.escape_ascii());
    }
}

#[test]
fn dates_and_timestamps_are_inferred_on_request_where_nothing_is_lost() {
    let text = "day,at,fine,local,mixed\n2026-01-31,2026-01-31,2026-01-31T00:00:00.0000001Z,03/04/2026,2026-01-31\n\
        NA,2026-01-31 09:05:00+01:00,,04/04/2026,soon\n";
    let json = "{\"day\":\"2026-01-31\",\"at\":\"2026-01-31T08:05:00Z\"}\n{\"day\":null}";
    for (mut case, rest) in [(Case::of(csv(), text), &["string"; 3][..]), (Case::of(ReadFormat::Json, json), &[])] {
        case.options.infer_times = true;
        let outcome = case.run().unwrap();
        let fields = outcome.batches[0].schema_ref().fields().iter();
        let names: Vec<_> = fields.map(|field| penstock_plan::types::name(field.data_type())).collect();
        assert_eq!(names, [&["date", "timestamp"], rest].concat());
        assert!(outcome.json().to_string().contains("2026-01-31T08:05:00Z") && outcome.rows[1]["day"].is_null());
    }
}

#[test]
fn a_late_time_of_day_widens_inferred_dates() {
    let mut case =
        Case::of(csv(), format!("day,pad\n{}2026-01-31 09:05,\n", format!("2026-01-31,{:500}\n", "x").repeat(2000)));
    case.options.infer_times = true;
    assert_eq!(case.rows()[2000]["day"], "2026-01-31T09:05:00Z");
}

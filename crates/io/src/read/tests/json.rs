use penstock_plan::Use;
use serde_json::{Map, Value, json};

use super::{Case, mutate};
use crate::read::ReadFormat::Json;

#[test]
fn lines_arrays_and_indented_objects_read_alike() {
    let clean = json!([{"a": "x},\"", "n": [1]}, {"a": "y", "n": []}]);
    for text in [
        "\u{feff}{\"a\":\"x},\\\"\",\"n\":[1]}\r\n\r\n { \"n\" : [ ] , \"\\u0061\": \"y\" } ",
        "{\"a\":\"x},\\\"\",\"n\":[1]}\r{\"a\":\"y\",\"n\":[]}\r",
        "{\"a\":\"x},\\\"\",\"n\":[\n1]}\n{\"a\":\"y\",\n\"n\":[]}",
        &clean.to_string(),
        &format!("{clean:#}\n"),
        &format!("{:#}\n{:#}", clean[0], clean[1]),
    ] {
        assert_eq!(Case::of(Json, text).rows(), clean, "{text}");
    }
    assert_eq!(Case::of(Json, "[]").file("b", "").file("c", "\n").rows(), json!([]));
}

#[test]
fn a_long_array_is_read_in_pieces_and_a_cut_one_is_noticed() {
    let rows: Value = (0..3000).map(|n| json!({"n": n, "s": "]},{"})).collect();
    let text = format!("{rows:#}");
    assert_eq!(Case::of(Json, &text).chunked(100).rows(), rows);
    Case::of(Json, &text[..text.len() - 1]).chunked(100).fails_with(&["line 12002", "not closed"]);
}

#[test]
fn a_malformed_line_spares_its_neighbours() {
    let text = "{\"k\":1}\n{\"k\":12x}\n{\"j\":0,\"k\":\n{\"k\":3}\n7\n{\"k\":4}{\"k\":4}\n{}\n{\"k\":5";
    let outcome = Case::of(Json, text).routed().run().unwrap();
    assert_eq!((outcome.json(), outcome.rejected.len()), (json!([{"k": 1}, {"k": 3}, {"k": null}]), 5));
    Case::of(Json, text).fails_with(&["/a, line 2", "not valid JSON"]);
    Case::of(Json, format!("{{\"k\":{}", "[".repeat(100_000))).fails_with(&["line 1", "nested more than 100 deep"]);
}

#[test]
fn clashing_values_are_kept_as_they_are_unless_a_step_computes_on_them() {
    let rows = json!([{"v": 1, "w": {"a": [1]}}, {"v": "two", "w": {"a": "x"}}, {"v": 3, "w": null}]);
    assert_eq!(Case::of(Json, rows.to_string()).rows(), rows);
    Case::of(Json, format!("{rows:#}")).asking("v", Use::Computed).fails_with(&["line 10", "two"]);
}

#[test]
fn late_keys_at_any_depth_are_learned_in_one_restart() {
    let filler = format!("{}\n", json!({"a": {"b": 1}, "pad": "x".repeat(200)})).repeat(3000);
    let text = format!("{filler}{{\"late\":1}}\n{filler}{{\"a\":{{\"c\":true}},\"later\":[0.5]}}\n");
    let outcome = Case::of(Json, text).chunked(1 << 14).run().unwrap();
    assert_eq!(outcome.plannings, 2);
    assert_eq!(outcome.rows[6001], json!({"a": {"b": null, "c": true}, "pad": null, "late": null, "later": [0.5]}));
}

#[test]
fn a_schema_picks_keys_and_a_bad_item_costs_its_row() {
    let schema =
        json!({"l": {"type": "array", "items": "integer"}, "m": {"type": "object", "additionalProperties": "number"}});
    let text = "{\"l\":[1],\"m\":{\"k\":2},\"other\":0}\n{\"l\":[]}\n{\"l\":[2,\"x\"]}\n{\"l\":[3]}";
    let outcome = Case::of(Json, text).schema(schema).routed().run().unwrap();
    assert_eq!(outcome.json(), json!([{"l": [1], "m": {"k": 2}}, {"l": [], "m": null}, {"l": [3], "m": null}]));
    assert!(outcome.rejected[0].1.contains("line 3: `l[]`"), "{:?}", outcome.rejected);
}

fn random_value(random: &mut fastrand::Rng, depth: usize) -> Value {
    let letters = ["a", "é", "😀", "\"", "\\", "\n", "\u{1}", "some longer text"];
    match random.usize(..if depth < 2 { 7 } else { 5 }) {
        0 => Value::Null,
        1 => random.bool().into(),
        2 => (random.i64(..) >> random.u32(..64)).into(),
        3 => (f64::from(random.i32(..) >> random.u32(..32)) / 1000.0).into(),
        4 => (0..random.usize(..4)).map(|_| letters[random.usize(..letters.len())]).collect::<String>().into(),
        5 => (0..random.usize(..3)).map(|_| random_value(random, depth + 1)).collect(),
        _ => random_object(random, depth + 1),
    }
}

fn random_object(random: &mut fastrand::Rng, depth: usize) -> Value {
    let keys = ["a", "ab", "a key that is longer than a vector", "a key that is longer than a vectoR", "\""];
    let member = |_| (keys[random.usize(..keys.len())].to_owned(), random_value(random, depth));
    (0..4 - depth).map(member).collect::<Map<_, _>>().into()
}

/// A value without the differences that columns can't keep: null or absent, and `1` or `1.0`.
fn essence(value: &Value) -> Value {
    match value {
        Value::Number(number) if number.as_i64().is_none_or(|whole| whole.unsigned_abs() <= 1 << 53) => {
            number.as_f64().into()
        }
        Value::Array(items) => items.iter().map(essence).collect(),
        Value::Object(members) => {
            let present = members.iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| (key.clone(), essence(value))).collect()
        }
        other => other.clone(),
    }
}

/// A number such as `1e999` is read as it is written, which `serde_json` can't hold to compare.
fn has_huge_exponent(text: &[u8]) -> bool {
    let exponents = text.split(|byte| matches!(byte, b'e' | b'E')).skip(1);
    exponents
        .map(|rest| rest.strip_prefix(b"+").unwrap_or(rest))
        .any(|rest| rest.iter().take_while(|byte| byte.is_ascii_digit()).count() > 2)
}

#[test]
fn damaged_lines_are_judged_and_read_as_serde_json_does() {
    let mut random = fastrand::Rng::with_seed(1);
    for () in super::rounds(500) {
        let mut text = b"{}\n".to_vec();
        let template = random_object(&mut random, 0);
        for _ in 0..random.usize(1..12) {
            let object = if random.bool() { template.clone() } else { random_object(&mut random, 0) };
            let mut line = object.to_string().replace('😀', ["😀", "\\ud83d\\ude00"][random.usize(..2)]).into_bytes();
            if random.bool() {
                mutate(&mut random, &mut line, b"{}[]\",:\\ -0.u\t");
            }
            text.extend(line.into_iter().chain([b'\n']));
        }
        let lines = text.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        let parse = |line| serde_json::from_slice::<Value>(line).ok().filter(Value::is_object);
        let good: Value = lines.clone().filter_map(parse).collect();
        if good.to_string().contains("\\u0000") || has_huge_exponent(&text) {
            continue;
        }
        let outcome = Case::of(Json, &text).routed().run().unwrap();
        assert_eq!(essence(&outcome.json()), essence(&good), "{}", text.escape_ascii());
        assert_eq!(outcome.rows.len() + outcome.rejected.len(), lines.count());
    }
}

#[test]
fn a_damaged_array_gives_the_same_outcome_at_every_chunk_size() {
    let mut random = fastrand::Rng::with_seed(2);
    for () in super::rounds(300) {
        let rows: Value = (0..4).map(|_| random_object(&mut random, 1)).collect();
        let mut bytes = rows.to_string().into_bytes().split_off(2);
        mutate(&mut random, &mut bytes, b"{}[]\",\\\n");
        if has_huge_exponent(&bytes) {
            continue;
        }
        let outcome = |size| {
            let mut case = Case::of(Json, [b"[{", &bytes[..]].concat()).routed().chunked(size);
            case.cutting.is_live = true;
            case.run().map(|outcome| (outcome.json(), outcome.elements().join("\n"))).unwrap()
        };
        assert_eq!(outcome(random.usize(1..30)), outcome(1 << 12), "{}", bytes.escape_ascii());
    }
}

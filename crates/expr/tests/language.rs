//! The language, through the crate's public API.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewBuilder};
use arrow::datatypes::DataType;
use penstock_expr::{Aggregate, Expr, Language};
use penstock_plan::{Demand, ErrorKind, Result, Shape, Use, hidden, types};
use serde_json::{Value, json};

fn input(rows: &Value) -> RecordBatch {
    let batch = penstock_values::from_json_rows(rows.as_array().unwrap()).unwrap();
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, column)| {
        let data_type = match field.name().rsplit_once('_').map(|(_, suffix)| suffix) {
            Some("i8") => DataType::Int8,
            Some("u64") => DataType::UInt64,
            Some("dec") => DataType::Decimal128(10, 2),
            Some("ts") => types::timestamp(),
            _ => column.data_type().clone(),
        };
        (field.name(), arrow::compute::cast(column, &data_type).unwrap())
    });
    hidden::batch(batch.num_rows(), columns).unwrap()
}

fn shape(batch: &RecordBatch) -> Shape {
    Shape::default().with_fields(batch.schema().fields().clone())
}

fn to_json(values: ArrayRef) -> Value {
    let rows = penstock_values::to_json_rows(&hidden::batch(values.len(), [("value", values)]).unwrap()).unwrap();
    rows.into_iter().map(|mut row| row["value"].take()).collect()
}

/// Evaluates `expr` on only the columns that it asks for.
fn values(expr: &Expr, batch: &RecordBatch) -> Result<ArrayRef> {
    let mut demand = Demand::default();
    expr.add_to(&mut demand, Use::Carried);
    let values = expr.evaluate(&hidden::batch(batch.num_rows(), demand.select(batch))?)?;
    assert_eq!((values.data_type(), values.len()), (expr.data_type(), batch.num_rows()), "{expr}");
    values.to_data().validate_full().unwrap();
    Ok(values)
}

fn evaluate(text: &str, language: Language, batch: &RecordBatch) -> Result<Value> {
    values(&Expr::compile(text, language, &shape(batch))?, batch).map(to_json)
}

#[test]
fn each_example_gives_its_values_or_its_error() {
    let (mut batch, mut language, mut wrong) = (input(&json!([])), Language::Generic, Vec::new());
    for line in include_str!("cases.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let Some((text, expected)) = line.split_once(" => ") else {
            match line.split_once(' ').unwrap() {
                ("rows", rows) => batch = input(&serde_json::from_str(rows).unwrap()),
                (_, name) => language = if name == "sql" { Language::Sql } else { Language::Generic },
            }
            continue;
        };
        let outcome = evaluate(text, language, &batch);
        let is_right = match (&outcome, expected.split_once(' ')) {
            (Ok(values), _) => serde_json::from_str::<Value>(expected).is_ok_and(|expected| expected == *values),
            (Err(error), Some(("refused", words))) => {
                error.kind() == ErrorKind::Pipeline && error.to_string().contains(words)
            }
            (Err(error), Some(("fails", words))) => {
                error.kind() == ErrorKind::Data && error.to_string().contains(words)
            }
            _ => false,
        };
        if !is_right {
            wrong.push(format!(
                "{line}\n    gave {}",
                outcome.map_or_else(|error| format!("{:?} {error}", error.kind()), |values| values.to_string())
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_predicate_is_false_for_null_zero_and_what_is_empty() {
    let batch = input(&json!([
        {"b": true, "n": 0.5, "s": "0", "l": [0], "any": "0", "r": {"x": 0}},
        {"b": false, "n": 0, "s": "", "l": [], "any": 0.0},
        {},
    ]));
    for text in ["b", "n", "s", "l", "any", "r", "n > 0"] {
        let predicate = Expr::predicate(text, Language::Generic, &shape(&batch)).unwrap();
        assert_eq!(to_json(values(&predicate, &batch).unwrap()), json!([true, false, false]), "{text}");
    }
}

#[test]
fn the_largest_expressions_run_and_larger_ones_are_refused() {
    let batch = input(&json!([{"a": 1}]));
    let run = |text: String| evaluate(&text, Language::Generic, &batch);
    let nest = |before: &str, after: &str, times| format!("{}a{}", before.repeat(times), after.repeat(times));
    assert_eq!(run(nest("", " + a", 490)).unwrap(), json!([491]));
    assert_eq!(run(format!("a = 0{}", " OR a / a = 1".repeat(490))).unwrap(), json!([true]));
    assert_eq!(run(nest("(", "", 24)).unwrap_err().kind(), ErrorKind::Pipeline);
    assert_eq!(run(nest("nullif(coalesce(", ", 0), 2)", 30)).unwrap(), json!([1]));
    assert_eq!(run(format!("a IN ({}1)", "0.5, ".repeat(2000))).unwrap(), json!([true]));
    assert_eq!(run(format!("a IN ({}1)", "-5, ".repeat(20_000))).unwrap(), json!([true]));
    let shapes = [
        ("(", ")"),
        ("", " + a"),
        ("NOT ", ""),
        ("- ", ""),
        ("", "::INT"),
        ("", " IS NULL"),
        ("[", "]"),
        ("CASE WHEN true THEN ", " END"),
    ];
    for (before, after) in shapes {
        for times in [600, 2000, 100_000] {
            let error = run(nest(before, after, times)).unwrap_err();
            assert!(error.message().contains("too big"), "{before}a{after} {times}: {error}");
        }
    }
}

#[test]
fn a_mistake_deep_in_an_expression_is_found_without_trying_every_reading() {
    let batch = input(&json!([{"a": 1}]));
    for (before, after) in [
        ("CAST(", " AS INT)"),
        ("(", ")"),
        ("NOT (", ")"),
        ("floor(", ")"),
        ("position(", " IN 'a')"),
        ("CASE WHEN (", ") THEN 1 END"),
        ("CASE - ", ""),
        ("INTERVAL ", ""),
        ("ARRAY[", "]"),
        ("a.b[", "]"),
        ("a IN (", ")"),
        ("abs(", ")"),
    ] {
        let text = format!("{}a + * {}", before.repeat(30), after.repeat(30));
        assert_eq!(evaluate(&text, Language::Generic, &batch).unwrap_err().kind(), ErrorKind::Pipeline, "{text}");
    }
}

#[test]
fn text_kernels_agree_with_the_standard_library_on_random_text() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let alphabet: Vec<char> = ["aZ ", "azAZ@[`{09\0\x7f ", "abcdefghijklmnopqrstuvwxyz ", "aB ßé€😀"]
            [seed as usize % 4]
            .chars()
            .collect();
        let mut text =
            |longest: usize| (0..random.usize(..longest)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
        let texts: Vec<Option<String>> =
            (0..40).map(|row| (row % 7 != 6).then(|| text([3, 16, 200][row % 3]))).collect();
        let mut column = StringViewBuilder::new().with_fixed_block_size(256);
        column.extend(texts.iter().map(Option::as_ref));
        let batch = hidden::batch(40, [("s", Arc::new(column.finish()) as ArrayRef)]).unwrap().slice(1, 39);
        let check = |text: &str, model: fn(&str) -> Value| {
            let expected: Value = texts[1..].iter().map(|text| text.as_deref().map(model)).collect();
            assert_eq!(evaluate(text, Language::Generic, &batch).unwrap(), expected, "{text}, seed {seed}");
        };
        check("upper(s)", |text| text.to_uppercase().into());
        check("lower(s)", |text| text.to_lowercase().into());
        check("split(s, ' ')", |text| text.split(' ').collect());
        check("split(s, '\0')", |text| text.split('\0').collect());
        check("split(s, 'a ')", |text| text.split("a ").collect());
        check("split(s, '')", |text| text.chars().map(String::from).collect());
        check("split(s)", |text| text.split_whitespace().collect());
    }
}

#[test]
fn guarded_operands_agree_with_a_row_by_row_model() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut value = || (random.u8(..5) > 0).then(|| random.i64(-2..3));
    let rows: Vec<(Option<i64>, Option<i64>)> = (0..300).map(|_| (value(), value())).collect();
    let batch = input(&rows.iter().map(|(a, b)| json!({"a": a, "b": b})).collect());
    let check = |text: &str, model: fn(Option<i64>, Option<i64>) -> Value| {
        let expected: Value = rows[3..].iter().map(|(a, b)| model(*a, *b)).collect();
        assert_eq!(evaluate(text, Language::Sql, &batch.slice(3, 297)).unwrap(), expected, "{text}");
    };
    check(
        "b <> 0 AND a / b > 0",
        |a, b| if b == Some(0) { json!(false) } else { json!(a.zip(b).map(|(a, b)| a / b > 0)) },
    );
    check(
        "b = 0 OR a / b > 0",
        |a, b| if b == Some(0) { json!(true) } else { json!(a.zip(b).map(|(a, b)| a / b > 0)) },
    );
    check("CASE WHEN b <> 0 THEN coalesce(a / b, 2 / b) WHEN a <> 0 THEN 2 / a END", |a, b| match (a, b) {
        (_, Some(b)) if b != 0 => json!(a.unwrap_or(2) / b),
        _ => json!(a.filter(|a| *a != 0).map(|a| 2 / a)),
    });
}

fn aggregate(text: &str, batch: &RecordBatch) -> Result<Value> {
    let aggregate = Aggregate::compile(text, Language::Sql, &shape(batch))?;
    let mut rows = batch.clone();
    if let Some(filter) = &aggregate.filter {
        rows = arrow::compute::filter_record_batch(batch, values(filter, batch)?.as_boolean())?;
    }
    let mut accumulator = aggregate.accumulator()?;
    accumulator
        .update_batch(&aggregate.args.iter().map(|arg| values(arg, &rows)).collect::<Result<Vec<_>>>()?)
        .unwrap();
    let result = accumulator.evaluate().unwrap().to_array().unwrap();
    Ok(to_json(penstock_values::convert(&result, aggregate.data_type())?)[0].take())
}

#[test]
fn aggregates_take_their_arguments_in_the_types_that_their_accumulators_want() {
    let batch = input(&json!([
        {"n_i8": 100, "s": "10", "v": 10, "z": null},
        {"n_i8": 100, "s": "9", "v": "9", "z": null},
        {"n_i8": 1, "s": "2", "v": 2, "z": null},
    ]));
    for (text, expected) in [
        ("SUM(n_i8)", json!(201)),
        ("mean(n_i8 * 2)", json!(134.0)),
        ("count(DISTINCT n_i8) FILTER (WHERE s > 5)", json!(1)),
        ("sum(s)", json!(21.0)),
        ("max(s)", json!("9")),
        ("max(v)", json!(10.0)),
        ("array_agg(v)", json!([10, "9", 2])),
        ("string_agg(s, '+')", json!("10+9+2")),
        ("percentile_cont(0.5) WITHIN GROUP (ORDER BY v)", json!(9.0)),
        ("sum(z)", json!(null)),
        ("stddev(z)", json!(null)),
        ("bool_or(z)", json!(null)),
    ] {
        assert_eq!(aggregate(text, &batch).map_err(|error| error.to_string()), Ok(expected), "{text}");
    }
    let count = Aggregate::compile("count(*)", Language::Sql, &shape(&batch)).unwrap();
    assert_eq!((count.function.as_str(), count.args.len(), count.data_type()), ("count", 0, &DataType::Int64));
    for (text, words) in [("summ(s)", "did you mean `sum`"), ("sum(s) + 1", "not one call"), ("sum(*)", "can't take")] {
        assert!(aggregate(text, &batch).unwrap_err().to_string().contains(words), "{text}");
    }
}

//! Holds vectorised Python, and the types that are inferred for the rest, to CPython.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, RecordBatch, StringViewArray};
use fastrand::Rng;
use penstock_expr::{Code, Expr, Interpreter, Language, Script};
use penstock_plan::{Shape, hidden, types};
use serde_json::{Value, json};

const ROWS: usize = 120;
const INTEGERS: [i64; 12] = [0, 1, -1, 2, 3, -7, 10, 255, -1000, (1 << 53) + 1, i64::MAX, i64::MIN];
const FLOATS: [f64; 16] = [
    0.0,
    -0.0,
    0.5,
    1.5,
    -2.5,
    2.675,
    0.1,
    3.0,
    -7.25,
    1e-7,
    1e16,
    1e300,
    0.125,
    9007199254740992.0,
    f64::NAN,
    f64::INFINITY,
];
const TEXTS: [&str; 18] = [
    "",
    "a",
    "A b",
    " a,b ",
    "a,,b",
    "12",
    " -3 ",
    "1_0",
    "1.5",
    "nan",
    "Große",
    "ΟΔΟΣ",
    "İ\u{a0}",
    "\u{1c}a\u{1f}b",
    "🐸 é",
    "٣",
    "+4",
    "a text that is too long for a view",
];

/// For each type, the forms that give it. A capital after `$` stands for an expression of that type.
const FORMS: [(char, &str); 5] = [
    (
        'I',
        "i; j; 3; -2; 0; r.n; $I + $I; $I - $I; $I * $I; $I // $I; $I % $I; -$I; $I ** 2; $I & $I; len($S); len($L); \
        int($S); int($F); int($B); round($F); abs($I); min($I, $I); max($I, $I, $I); $I if $B else $I; $I or $I; $I and $I; \
        $I if $S else None",
    ),
    (
        'F',
        "x; y; 0.5; 2.0; $F + $I; $F - $F; $I * $F; $I / $I; $F / $F; $F // $F; $F % $F; $I // $F; $F % $I; -$F; float($S); \
        float($I); abs($F); round($F, 2); round($F, 0); min($F, $F); max($F, $F); $F if $L else $F; $F or $F",
    ),
    (
        'S',
        "s; t; 'a'; ','; r.s; $S + $S; $S.lower(); $S.upper(); $S.strip(); $S.lstrip(); $S.rstrip(); $S.strip('a '); \
        $S.replace('a', $S); $S[1:]; $S[:-1]; $S[-3:2]; $S[0]; $S[-2]; $L[0]; $L[-1]; $L[$I]; str($I); str($F); str($B); \
        str($S); $S or $S; $S and $S; $S if $I else $S; min($S, $S); f'''{i}-{s}'''; f'''{x:.2f}|{y}{j:.0f}'''",
    ),
    (
        'B',
        "b; c; True; $I < $I; $I == $I; $I != $F; $F <= $F; $F == $F; $I >= $F; $S < $S; $S == $S; $S != $S; $I < $I <= $F; \
        not $I; not $S; not $F; not ($I or $S); bool($L); $B and $B; $B or $B; $B == $B; $S is None; $I is not None; \
        $I in (1, 3); $S not in ['a', '']; $S in $S; $S in $L; $S.startswith($S); $S.endswith('b')",
    ),
    ('L', "l; $S.split(); $S.split(','); $S.split(', '); $L or $L"),
];

fn forms(of: char) -> impl Iterator<Item = &'static str> {
    FORMS.iter().filter(move |(kind, _)| *kind == of).flat_map(|(_, forms)| forms.split("; "))
}

/// A form with each of its holes filled, no more than `depth` deep.
fn fill(form: &str, depth: usize, random: &mut Rng) -> String {
    let mut pieces = form.split('$');
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |text, piece| {
        let choices: Vec<&str> =
            forms(piece.chars().next().unwrap()).filter(|form| depth > 0 || !form.contains('$')).collect();
        let inner = fill(random.choice(choices).unwrap(), depth.saturating_sub(1), random);
        format!("{text}({inner}){}", &piece[1..])
    })
}

fn rows(random: &mut Rng) -> RecordBatch {
    fn some<T: Copy>(values: &[T], random: &mut Rng) -> Vec<Option<T>> {
        (0..ROWS).map(|_| (random.u8(..12) > 0).then(|| values[random.usize(..values.len())])).collect()
    }
    let mut columns: Vec<(&str, ArrayRef)> = Vec::new();
    // Huge integers overflow, which hands the whole batch to CPython, so some batches have none.
    let integers = &INTEGERS[..*random.choice(&[9, 9, 10, 12]).unwrap()];
    for [integer, float, text, boolean] in [["i", "x", "s", "b"], ["j", "y", "t", "c"]] {
        columns.push((integer, Arc::new(Int64Array::from(some(integers, random)))));
        columns.push((float, Arc::new(Float64Array::from(some(&FLOATS, random)))));
        columns.push((text, Arc::new(StringViewArray::from(some(&TEXTS, random)))));
        columns.push((boolean, Arc::new(BooleanArray::from(some(&[true, false], random)))));
    }
    let lists = [json!([]), json!(["a"]), json!(["", null, "12"])];
    let records = [json!({"n": 2, "s": "a"}), json!({"n": null, "s": null})];
    for (name, values) in [("l", &lists[..]), ("r", &records[..])] {
        let picked = some(&values.iter().collect::<Vec<_>>(), random).into_iter();
        let picked: Vec<Value> = picked.map(|value| value.cloned().unwrap_or_default()).collect();
        columns.push((name, penstock_values::from_json_values(&picked).unwrap()));
    }
    hidden::batch(ROWS, columns).unwrap()
}

fn shape(batch: &RecordBatch) -> Shape {
    Shape::default().with_fields(batch.schema().fields().clone())
}

/// Each row's value as text, which tells NaN and -0 apart from all else, or its error.
fn outcomes(expr: &Expr, batch: &RecordBatch) -> Vec<Result<Option<String>, String>> {
    let (values, errors) = expr.try_evaluate(batch).unwrap();
    assert_eq!(values.data_type(), expr.data_type());
    let texts = penstock_values::convert(&values, &types::TEXT).unwrap();
    let mut outcomes: Vec<_> = texts.as_string_view().iter().map(|text| Ok(text.map(String::from))).collect();
    errors.into_iter().for_each(|error| outcomes[error.row] = Err(error.message));
    outcomes
}

/// Checks `text` as a value and as a condition, against the same inside a form that is never translated.
fn check(text: &str, batch: &RecordBatch) {
    let (shape, opaque) = (shape(batch), Script::expression(Interpreter::Python, &format!("[{text}][0]")));
    let value = Script::expression(Interpreter::Python, text).compile(&shape).unwrap();
    let typed = Script { output_type: Some(value.data_type().clone()), ..opaque.clone() };
    let pairs = [
        (value, typed.compile(&shape).unwrap()),
        (Expr::predicate(text, Language::Python, &shape).unwrap(), opaque.predicate(&shape).unwrap()),
    ];
    for (vector, reference) in pairs {
        assert!(
            !vector.to_string().contains("interpreted") && reference.to_string().contains("interpreted"),
            "{vector}"
        );
        for (row, (found, expected)) in
            outcomes(&vector, batch).into_iter().zip(outcomes(&reference, batch)).enumerate()
        {
            assert!(!expected.as_ref().is_err_and(|message| message.contains("violates")), "{text}: {expected:?}");
            assert_eq!(found, expected, "{text} on {:?}", batch.slice(row, 1));
        }
    }
}

#[test]
fn each_form_agrees_with_cpython_by_itself_and_nested() {
    let seeds = std::env::var("PENSTOCK_SEEDS").map_or(3, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        for form in FORMS.iter().flat_map(|(kind, _)| forms(*kind)) {
            let batch = rows(&mut random);
            check(&fill(form, seed as usize % 3, &mut random), &batch);
        }
    }
}

#[test]
fn floats_of_every_size_round_divide_and_print_as_in_cpython() {
    let mut random = Rng::with_seed(1);
    let mut floats = || -> ArrayRef {
        let float = |_| random.i64(..) as f64 % 10_f64.powi(random.i32(1..18)) / 10_f64.powi(random.i32(0..8));
        Arc::new(Float64Array::from_iter_values((0..4000).map(float)))
    };
    let batch = hidden::batch(4000, [("x", floats()), ("y", floats())]).unwrap();
    for text in ["round(x, 1)", "round(x, 3)", "round(x, 12)", "x // y", "x % y", "str(x)", "str(x / y)", "f'{x:.2f}'"]
    {
        check(text, &batch);
    }
}

#[test]
fn a_type_is_inferred_only_where_it_is_certain() {
    let shape = shape(&rows(&mut Rng::with_seed(0)));
    for (source, expected) in [
        ("lambda row: row.s.title()", "string"),
        ("lambda row: [len(word) for word in row.l]", "list<integer>"),
        ("lambda row: beam.Row(n=row.i ** 2, v=divmod(1, 2))", "{n: integer, v: any}"),
        ("lambda row: row.x if row.b else 0", "any"),
        ("lambda row: 2 ** row.i", "any"),
        ("def f(row):\n  half = row.i / 2\n  if half:\n    return half", "number"),
        ("def f(row):\n  n = 1\n  n = 'one'\n  return n", "any"),
        ("def f(row):\n  items = [1]\n  items.append('a')\n  return items", "any"),
        ("def f(row):\n  row.l.append(1)\n  return row.l", "any"),
        ("def f(row):\n  yield 1\n  return 1", "any"),
        ("def len(text):\n  return 'long'\nlambda row: len(row.s)", "any"),
    ] {
        let script =
            Script { code: Code::Callable { source: source.into() }, ..Script::expression(Interpreter::Python, "") };
        assert_eq!(types::name(script.compile(&shape).unwrap().data_type()), expected, "{source}");
    }
}

#[test]
fn in_every_language_a_failing_row_is_null_and_its_neighbours_are_kept() {
    let batch = hidden::batch(4, [("n", Arc::new(Int64Array::from(vec![0, 2, 0, 3])) as ArrayRef)]).unwrap();
    for (language, text, message) in [
        (Language::Sql, "6 / n", "division by zero"),
        (Language::Python, "6 // n", "ZeroDivisionError("),
        (Language::Python, "6 // n if n else __import__('os')._exit(1)", "SystemError('Python died"),
        (Language::Python, "6 // n if n else '\\ud800'", "UnicodeEncodeError("),
        (Language::Python, "6 // n if n else object()", "TypeError("),
        (Language::JavaScript, "6n / BigInt(n)", "RangeError"),
    ] {
        let found = outcomes(&Expr::compile(text, language, &shape(&batch)).unwrap(), &batch);
        assert_eq!([&found[1], &found[3]], [&Ok(Some("3".into())), &Ok(Some("2".into()))], "{text}");
        assert!(
            [0, 2].iter().all(|row| found[*row].as_ref().is_err_and(|error| error.starts_with(message))),
            "{found:?}"
        );
    }
}

//! `penstock sql`, and the plans that queries get.

use std::io::{BufWriter, Write};
use std::process::Stdio;

use crate::sandbox::{Outcome, Running, Sandbox};

trials![
    rows_come_in_order_and_nothing_else_is_said,
    a_format_is_told_by_extension_folder_or_function,
    standard_input_is_csv_or_json,
    a_stream_on_standard_input_is_answered_as_it_comes,
    a_table_is_aligned_and_shows_control_characters_as_text,
    describe_lists_the_columns,
    a_limit_ends_the_reading_of_a_pipe,
    a_limit_ends_a_series,
    a_row_that_fails_does_not_end_an_endless_query,
    a_partition_that_outgrows_memory_gives_the_same_values,
    a_filter_passes_over_the_row_groups_that_it_rules_out,
    a_mistake_is_pointed_at,
    a_file_and_a_cte_are_each_computed_once,
    joins_are_ordered_so_that_each_has_a_key,
    a_join_is_built_on_the_smaller_file,
    explain_marks_state_that_grows_without_bound,
    a_query_past_the_limits_is_refused,
];

fn with_clicks() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("clicks/1.csv", "user,day\nu1,2026-03-02\nu2,2026-03-03\n");
    sandbox.write("clicks/2.csv", "user,day\nu1,2026-03-04\n");
    sandbox
}

/// Standard output as it was printed.
fn printed(sandbox: &Sandbox, arguments: &[&str]) -> String {
    let output = sandbox.command(&[&["sql"], arguments].concat()).output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr)), (Some(0), "".into()));
    String::from_utf8(output.stdout).unwrap()
}

fn piped(input: &str, query: &str) -> Outcome {
    let sandbox = Sandbox::new();
    let mut running = Running::start(&mut sandbox.command(&["sql", query]));
    running.feed(input);
    running.finish()
}

fn rows_come_in_order_and_nothing_else_is_said() {
    let query = "SELECT day + 1, user = 'u1' AS first FROM 'clicks/*.csv' ORDER BY day DESC";
    let rows = "day + 1,first\n2026-03-05,true\n2026-03-04,false\n2026-03-03,true\n";
    assert_eq!(printed(&with_clicks(), &[query, "--workers", "3"]), rows);
    let many = printed(&Sandbox::new(), &["SELECT value FROM range(30000) ORDER BY -value", "--workers", "3"]);
    assert!(many.lines().skip(1).map(|line| line.parse::<i32>().unwrap()).eq((0..30000).rev()));
}

fn a_format_is_told_by_extension_folder_or_function() {
    let sandbox = with_clicks();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(b"{\"user\": \"u9\"}\n").unwrap();
    sandbox.write("out.json-00000-of-00001.gz", packed.finish().unwrap());
    sandbox.write("bare", "u7 1\nu8 2\n");
    let greatest =
        |table: &str| printed(&sandbox, &[&format!("SELECT max(user) AS m FROM {table}"), "--format", "json"]);
    assert_eq!(greatest("clicks"), "{\"m\":\"u2\"}\n");
    assert_eq!(greatest("'out.json*'"), "{\"m\":\"u9\"}\n");
    assert_eq!(greatest("read_csv('bare', delimiter = ' ', names = 'user, n')"), "{\"m\":\"u8\"}\n");
    sandbox.call(&["sql", "SELECT * FROM 'bare'"]).ends(2, &["does not tell its format", "read_csv"]);
}

fn standard_input_is_csv_or_json() {
    for input in ["n\n1\n2\n", "{\"n\": 1}\n{\"n\": 2}\n"] {
        let query = "SELECT sum(a.n * b.n) AS total FROM stdin a, stdin b";
        assert_eq!(piped(input, query).succeeds().lines, ["9", "total"]);
    }
}

fn a_stream_on_standard_input_is_answered_as_it_comes() {
    let sandbox = Sandbox::new();
    let query = "SELECT k, count(*) AS n FROM stdin GROUP BY k";
    let mut running = Running::start(&mut sandbox.command(&["sql", "--streaming", query]));
    running.feed("{\"k\": \"a\"}\n");
    assert_eq!([running.next_line(), running.next_line()], ["k,n,retraction", "a,1,false"]);
    running.feed("{\"k\": \"a\"}\n");
    assert_eq!([running.next_line(), running.next_line()], ["a,1,true", "a,2,false"]);
    assert!(running.finish().succeeds().lines.is_empty());
}

fn a_table_is_aligned_and_shows_control_characters_as_text() {
    let query = "SELECT * FROM (VALUES (5, '水'), (10, 'a' || chr(10)), (NULL, NULL)) AS t (n, text) ORDER BY n";
    let table = [
        "┌──────┬──────┐",
        "│    n │ text │",
        "├──────┼──────┤",
        "│    5 │ 水   │",
        "│   10 │ a\\n  │",
        "│ NULL │ NULL │",
        "└──────┴──────┘",
        "3 rows\n",
    ];
    assert_eq!(printed(&Sandbox::new(), &[query, "--format", "table"]), table.join("\n"));
}

fn describe_lists_the_columns() {
    let sandbox = Sandbox::new();
    assert_eq!(printed(&sandbox, &["DESCRIBE range(3)"]), "column_name,data_type\nvalue,integer\n");
    assert_eq!(printed(&sandbox, &["describe SELECT 'a' AS b"]), "column_name,data_type\nb,string\n");
}

fn a_limit_ends_the_reading_of_a_pipe() {
    let sandbox = Sandbox::new();
    let query = "SELECT n FROM stdin WHERE n % 1000 = 0 LIMIT 2 OFFSET 1";
    let mut command = sandbox.command(&["sql", query, "--workers", "3"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = BufWriter::new(child.stdin.take().unwrap());
    assert!((0_u64..).try_for_each(|n| writeln!(input, "{{\"n\": {n}}}")).is_err());
    assert_eq!(String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap(), "n\n1000\n2000\n");
}

fn a_limit_ends_a_series() {
    let query = "SELECT value FROM generate_series(1, 1000000000000000) WHERE value % 10000 = 0 LIMIT 2 OFFSET 1";
    assert_eq!(Sandbox::new().call(&["sql", query, "--workers", "3"]).succeeds().lines, ["20000", "30000", "value"]);
}

fn a_row_that_fails_does_not_end_an_endless_query() {
    let queries = [
        ("SELECT 6 / n AS x FROM stdin", "3", r#"{"k":"b","n":0}"#),
        ("SELECT max(6 / n) AS x FROM stdin GROUP BY k", "3,false", r#"{"k":"b","n":0}"#),
        ("SELECT value AS x FROM stdin JOIN range(9) ON value = 6 / n", "3", r#""k":"b""#),
        ("SELECT value AS x FROM stdin JOIN range(1) ON 6 / (n + value) > 1", "0", r#"{"n":0,"value":0}"#),
        ("SELECT a.n FROM stdin a JOIN stdin b ON a.k = b.k AND a.n / b.n > 0", "2", r#"{"n":0,"n0":0}"#),
        ("SELECT 6 / min(n) AS x FROM stdin GROUP BY k", "3,false", r#"{"min":0}"#),
    ];
    for (query, row, saved) in queries {
        let sandbox = Sandbox::new();
        let mut running = Running::start(&mut sandbox.command(&["sql", "--streaming", query]));
        running.feed("{\"k\": \"b\", \"n\": 0}\n{\"k\": \"a\", \"n\": 2}\n");
        assert_eq!(running.finish().succeeds().lines[0], row, "{query}");
        let rejected = sandbox.lines(".penstock/*/rejected/*");
        assert!(matches!(&rejected[..], [only] if only.contains(saved) && only.contains("zero")), "{rejected:?}");
    }
}

fn a_partition_that_outgrows_memory_gives_the_same_values() {
    let query = "SELECT row_number() OVER w, rank() OVER u, dense_rank() OVER u, avg(v) OVER u, first_value(v) OVER w, \
        lag(v, 3) OVER w, lead(v, 900) OVER w, max(v) OVER (w ROWS BETWEEN 2000 PRECEDING AND 7 FOLLOWING), \
        sum(v) OVER (PARTITION BY k), count(v) FILTER (WHERE v < 50) OVER () \
        FROM (SELECT value AS i, value % 50 = 0 AS k, value * 7919 % 10007 / 3 AS t, nullif(value % 97, 5) AS v \
        FROM range(20000)) WINDOW w AS (PARTITION BY k ORDER BY t, i), u AS (PARTITION BY k ORDER BY t) ORDER BY i";
    let [whole, stretches] = ["1GB", "1MB"].map(|memory| printed(&Sandbox::new(), &[query, "--memory", memory]));
    assert_eq!(whole.lines().count(), 20001);
    assert_eq!(whole.lines().zip(stretches.lines()).find(|(one, other)| one != other), None);
    assert_eq!(whole.len(), stretches.len());
}

fn a_filter_passes_over_the_row_groups_that_it_rules_out() {
    let sandbox = Sandbox::new();
    let typed = "{type: MapToFields, config: {language: sql, fields: {n: n, word: 'CAST(n AS VARCHAR)', \
        day: CAST(to_timestamp(n * 86400) AS DATE), price: 'CAST(n / 4e0 AS DECIMAL(9, 2))'}}}";
    for first in [1, 11, 21] {
        let rows =
            format!("{{type: Create, config: {{elements: [{{n: {first}}}, {{n: null}}, {{n: {}}}]}}}}", first + 8);
        sandbox.chain(&[&rows, typed, &format!("{{type: WriteToParquet, config: {{path: in/{first}}}}}")]);
        sandbox.run(&["--workers", "1"]).succeeds();
    }
    let conditions = [
        ("n = 11", 3),
        ("n == 15", 3),
        ("n = 10", 0),
        ("n > 19", 3),
        ("n >= 19", 6),
        ("9.5 > n AND word <> 'x'", 3),
        ("n BETWEEN 9 AND 11", 6),
        ("day < '1970-01-12'", 3),
        ("day <= '1970-01-12 08:00:00'", 6),
        ("price > 5", 3),
        ("word >= '3'", 3),
        ("word > 20", 9),
        ("n = 1 OR n = 29", 9),
        ("NOT n < 20", 9),
        ("n == null", 9),
    ];
    for (condition, rows_read) in conditions {
        let [(kept, read), (expected, all)] = [condition.into(), format!("coalesce({condition}, false)")].map(|keep| {
            let filter = format!("{{type: Filter, config: {{keep: \"{keep}\"}}}}");
            sandbox.chain(&[
                "{type: ReadFromParquet, config: {path: in}}",
                &filter,
                "{type: WriteToJson, config: {path: '-'}}",
            ]);
            let Outcome { lines, stderr, .. } = sandbox.run(&[]).succeeds();
            (lines, stderr)
        });
        assert_eq!(kept, expected, "{condition}");
        assert!(
            read.contains(&format!(": {rows_read} rows read")) && all.contains("9 rows read"),
            "{condition}: {read}"
        );
    }
}

fn a_mistake_is_pointed_at() {
    let mistakes: [(&str, &[&str]); 8] = [
        ("SELECT day, usr FROM clicks", &["query:1:13", "did you mean `user`?"]),
        ("SELECT cuont(*) FROM clicks", &["query:1:8", "did you mean `count`?"]),
        ("SELECT day\nFROM clicks WHERE ) ", &["query:2:19", "not valid SQL"]),
        ("SELECT day, count(*) FROM clicks", &["query:1:8", "neither in the `GROUP BY`"]),
        ("SELECT day FROM clicks a, clicks b", &["query:1:8", "more than one column is named `day`"]),
        ("SELECT 1 FROM 'none.csv'", &["query:1:16", "no file matches none.csv"]),
        ("SELECT 1 FROM clicks TABLESAMPLE (10 PERCENT)", &["query:1:22", "not supported"]),
        ("WITH RECURSIVE t(n) AS (SELECT 1 UNION SELECT n / 2.0 FROM t) FROM t", &["query:1:34", "`CAST` it"]),
    ];
    for (query, words) in mistakes {
        with_clicks().call(&["sql", query]).ends(2, words);
    }
    let sandbox = with_clicks();
    sandbox.call(&["sql", "clicks/1.csv"]).ends(2, &["$(cat FILE)"]);
    sandbox.write("bad.json", "{\"n\": 1}\n{oops\n");
    sandbox.call(&["sql", "FROM 'bad.json'"]).ends(1, &["error: bad.json, line 2", "`penstock profile`"]);
}

fn a_file_and_a_cte_are_each_computed_once() {
    let query =
        "EXPLAIN WITH t AS (SELECT user, count(*) AS n FROM clicks GROUP BY user) SELECT * FROM t a, t b, clicks";
    let plan = printed(&with_clicks(), &[query]);
    assert_eq!([plan.matches("read CSV").count(), plan.matches("for each user").count()], [1, 1], "{plan}");
}

fn joins_are_ordered_so_that_each_has_a_key() {
    let query = "EXPLAIN SELECT 1 FROM clicks a, clicks b, clicks c WHERE a.user = c.user AND (b.day = c.day AND \
        a.user = 'u1' OR b.day = c.day AND a.user = 'u2')";
    let plan = printed(&with_clicks(), &[query]);
    assert_eq!([plan.matches("inner join").count(), plan.matches("inner join on").count()], [2, 2], "{plan}");
}

fn a_join_is_built_on_the_smaller_file() {
    let sandbox = with_clicks();
    sandbox.write("many.csv", format!("user\n{}", "u1\n".repeat(1000)));
    for (tables, built) in [("clicks JOIN 'many.csv'", "left"), ("'many.csv' JOIN clicks", "right")] {
        let plan = printed(&sandbox, &[&format!("EXPLAIN SELECT 1 FROM {tables} USING (user)")]);
        assert!(plan.contains(&format!("broadcast of the {built} input")), "{plan}");
    }
}

fn explain_marks_state_that_grows_without_bound() {
    let source = "{type: TestStream, config: {timestamp: ts, events: [{rows: [{k: 1, ts: 1}]}]}}";
    for (keys, grows) in [("k", true), ("k, TUMBLE(ts, INTERVAL '1' HOUR)", false)] {
        let sql = format!("{{type: Sql, config: {{query: \"SELECT count(*) FROM PCOLLECTION GROUP BY {keys}\"}}}}");
        let plan = Sandbox::with_chain(&[source, &sql]).call(&["explain", "pipeline.yaml"]).succeeds().lines;
        assert_eq!(plan.iter().any(|line| line.contains("grows without bound")), grows, "{plan:?}");
    }
}

fn a_query_past_the_limits_is_refused() {
    let doubling: String = (0..40).map(|n| format!(", t{} AS (SELECT a.n FROM t{n} a, t{n} b)", n + 1)).collect();
    for query in [
        format!("SELECT {}1{}", "(".repeat(5000), ")".repeat(5000)),
        format!("SELECT 1{}", " + 1".repeat(15000)),
        format!("SELECT {}true", "NOT ".repeat(15000)),
        format!("SELECT 1{}", " UNION SELECT 1".repeat(5000)),
        format!("WITH t0 AS (SELECT 1 AS n){doubling} SELECT * FROM t40"),
    ] {
        Sandbox::new().call(&["sql", &query]).ends(2, &["too big"]);
    }
}

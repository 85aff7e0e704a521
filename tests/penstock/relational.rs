//! Sorts and programs, where a case can't show it: order, spilling, and starting over.

use crate::sandbox::{PRINT_JSON, Sandbox};

trials![
    a_sort_that_spills_gives_one_order_across_shards,
    the_columns_that_a_program_turns_out_to_write_are_learned,
    a_column_of_csv_that_a_program_changes_is_widened,
    a_program_answers_while_the_stream_is_still_open,
];

fn a_sort_that_spills_gives_one_order_across_shards() {
    let sandbox = Sandbox::with_chain(&[
        "{type: ReadFromCsv, config: {path: in.csv}}",
        "{type: Sort, config: {order_by: key}}",
        "{type: WriteToCsv, config: {path: out, num_shards: 4, header: false}}",
    ]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut rows: Vec<(u16, usize)> = (0..150_000).map(|row| (random.u16(..), row)).collect();
    let lines = |rows: &[(u16, usize)]| rows.iter().map(|(key, row)| format!("{key},{row}\n")).collect::<String>();
    sandbox.write("in.csv", format!("key,row\n{}", lines(&rows)));
    rows.sort();
    for memory in ["2MB", "1GB"] {
        sandbox.run(&["--workers", "3", "--memory", memory]).succeeds();
        let read = |shard| std::fs::read_to_string(sandbox.path(&format!("out-0000{shard}-of-00004"))).unwrap();
        assert!((0..4).map(read).collect::<String>() == lines(&rows), "the order is wrong with {memory}");
    }
}

fn the_columns_that_a_program_turns_out_to_write_are_learned() {
    let sandbox = Sandbox::with_chain(&[
        "{type: Create, config: {elements: [{a: 1, c: x}]}}",
        r#"{type: Pipe, config: {command: [sed, 's/a/b/; s/"x"/[2.5]/'], format: json}}"#,
        PRINT_JSON,
    ]);
    assert_eq!(sandbox.run(&[]).succeeds().lines, [r#"{"b":1,"c":[2.5]}"#]);
}

fn a_column_of_csv_that_a_program_changes_is_widened() {
    let sandbox = Sandbox::with_chain(&[
        "{type: Create, config: {elements: [{a: 1}, {a: 2}, {a: 3}]}}",
        "{type: Pipe, config: {command: [sed, s/1/1.5/; s/2/007x/], format: csv}}",
        PRINT_JSON,
    ]);
    let rows = [r#"{"a":"007x"}"#, r#"{"a":1.5}"#, r#"{"a":3}"#];
    assert_eq!(crate::sandbox::sorted(sandbox.run(&[]).succeeds().lines), rows);
}

fn a_program_answers_while_the_stream_is_still_open() {
    let sandbox = Sandbox::with_chain(&[
        "{type: ReadFromText, config: {path: '-'}}",
        "{type: Pipe, config: {command: [cat]}}",
        PRINT_JSON,
    ]);
    let mut running = sandbox.start(&["--streaming"]);
    running.feed("hello\n");
    assert_eq!(running.next_line(), r#"{"line":"hello"}"#);
    running.finish().succeeds();
}

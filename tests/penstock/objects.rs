//! Reading from buckets.

use libtest_mimic::Trial;

use crate::minio::{self, Bucket};
use crate::sandbox::{Outcome, PRINT_JSON, Running, Sandbox, sorted, wait_until};

trials![
    a_url_names_objects_as_a_path_names_files,
    a_large_object_gives_what_the_same_file_does,
    a_job_resumes_inside_an_object_unless_that_was_replaced,
    an_object_that_is_replaced_after_it_was_listed_is_not_read,
    watched_objects_are_read_once_across_restarts,
    a_missing_bucket_wrong_keys_and_a_dead_store_are_told_apart,
];

pub fn trials_if_installed() -> Vec<Trial> {
    minio::if_installed(trials())
}

fn reader(format: &str, path: &str) -> String {
    format!("{{type: ReadFrom{format}, config: {{path: '{path}'}}}}")
}

fn run(bucket: &Bucket, steps: &[&str]) -> Outcome {
    let sandbox = Sandbox::with_chain(steps);
    Running::start(sandbox.run_command(&[]).envs(bucket.variables())).finish()
}

fn a_url_names_objects_as_a_path_names_files() {
    let (bucket, sandbox) = (Bucket::new(), Sandbox::new());
    for name in ["in/a.txt", "in/ab/c.txt", "in/ab/_SUCCESS", "in/.hidden.txt", "in/b.log", "inner.txt"] {
        bucket.put(name, name);
        sandbox.write(name, name);
    }
    let lines = |path: &str| {
        sandbox.chain(&[&reader("Text", path), PRINT_JSON]);
        Running::start(sandbox.run_command(&[]).envs(bucket.variables())).finish().succeeds().lines
    };
    for path in ["in/a.txt", "in", "in/", "in/*.txt", "in/a*", "in/**/*.txt", "*/*/_*"] {
        assert_eq!(lines(&bucket.url(path)), lines(path), "{path}");
    }
    assert_eq!(lines(&bucket.url("in/a*").replace("s3:", "gs:")), lines("in/a*"));
}

/// Two megabytes of rows, and the steps that add them up.
fn numbers() -> (String, &'static str) {
    let rows = (0..40_000).map(|n| format!("{n},{:040}x\n", n * 7919));
    let total = "{type: Combine, config: {group_by: [], combine: {n: sum, pad: count}}}";
    ("n,pad\n".to_owned() + &rows.collect::<String>(), total)
}

fn a_large_object_gives_what_the_same_file_does() {
    let (bucket, sandbox, (text, total)) = (Bucket::new(), Sandbox::new(), numbers());
    sandbox.write("a.csv", &text);
    bucket.put("Csv", &text);
    for format in ["Parquet", "Avro"] {
        let write = format!("{{type: WriteTo{format}, config: {{path: {format}, num_shards: 1}}}}");
        sandbox.chain(&[&reader("Csv", "a.csv"), &write]);
        sandbox.run(&[]).succeeds();
        bucket.put(format, std::fs::read(sandbox.path(&sandbox.files(&format!("{format}*"))[0])).unwrap());
    }
    for format in ["Csv", "Parquet", "Avro"] {
        let lines = run(&bucket, &[&reader(format, &bucket.url(format)), total, PRINT_JSON]).succeeds().lines;
        assert_eq!(lines, [r#"{"n":799980000,"pad":40000}"#], "{format}");
    }
}

fn a_job_resumes_inside_an_object_unless_that_was_replaced() {
    let (bucket, (text, total)) = (Bucket::new(), numbers());
    bucket.put("a.csv", &text);
    let sandbox = Sandbox::with_chain(&[&reader("Csv", &bucket.url("a.csv")), total, PRINT_JSON]);
    let run = |checkpoint: &str, fault: &str| {
        let mut command = sandbox.run_command(&["--workers", "1", "--checkpoint", checkpoint]);
        Running::start(command.envs(bucket.variables()).env("PENSTOCK_FAULT", fault)).finish()
    };
    ["one", "other"].iter().for_each(|checkpoint| _ = run(checkpoint, "step").ends(1, &["resume"]));
    assert_eq!(run("one", "").ends(0, &["Resuming"]).lines, [r#"{"n":799980000,"pad":40000}"#]);
    bucket.put("a.csv", text.replace('x', "y"));
    run("other", "").ends(2, &["a.csv has changed", "--fresh"]);
}

fn an_object_that_is_replaced_after_it_was_listed_is_not_read() {
    let (bucket, sandbox) = (Bucket::new(), Sandbox::new());
    bucket.put("a", "old");
    assert!(std::process::Command::new("mkfifo").arg(sandbox.path("gate")).status().unwrap().success());
    // Planning lists the object, and then waits to sample the pipe.
    let (object, gate) = (reader("Text", &bucket.url("a")), reader("Json", "gate"));
    let print = "{type: WriteToJson, input: ReadFromText, config: {path: '-'}}";
    sandbox.write("pipeline.yaml", format!("pipeline: {{transforms: [{object}, {gate}, {print}]}}"));
    let job = Running::start(sandbox.run_command(&[]).envs(bucket.variables()));
    let gate = std::fs::File::create(sandbox.path("gate")).unwrap();
    bucket.put("a", "new");
    drop(gate);
    assert!(job.finish().ends(1, &["/a", "was replaced"]).lines.is_empty());
}

fn watched_objects_are_read_once_across_restarts() {
    let bucket = Bucket::new();
    let read = format!("{{type: ReadFromText, config: {{path: '{}', watch: {{interval: 20ms}}}}}}", bucket.url("in/*"));
    let sandbox = Sandbox::with_chain(&[&read, "{type: WriteToText, config: {path: out/part}}"]);
    let mut expected = Vec::new();
    for name in ["a", "b", "c"] {
        bucket.put(&format!("in/{name}"), name);
        expected = sorted([expected, vec![name.into()]].concat());
        let job = Running::start(sandbox.run_command(&["--checkpoint-interval", "20ms"]).envs(bucket.variables()));
        wait_until("the object's row is committed", || sandbox.lines("out/part*").len() >= expected.len());
        drop(job);
    }
    assert_eq!(sandbox.lines("out/part*"), expected);
}

fn a_missing_bucket_wrong_keys_and_a_dead_store_are_told_apart() {
    let bucket = Bucket::alone();
    let (variables, url) = (bucket.variables(), bucket.url("a"));
    let run = |url: &str, secret: Option<&str>| {
        let sandbox = Sandbox::with_chain(&[&reader("Text", url), PRINT_JSON]);
        let mut command = sandbox.run_command(&[]);
        command.envs(variables.clone()).envs(secret.map(|secret| ("AWS_SECRET_ACCESS_KEY", secret)));
        Running::start(&mut command).finish()
    };
    run(&url, None).ends(2, &["no file matches"]);
    run("s3://absent/a", None).ends(2, &["s3://absent/a", "bucket does not exist"]);
    run(&url, Some("wrong")).ends(2, &["signature", "AWS_"]);
    drop(bucket);
    run(&url, None).ends(2, &["check that the store is up"]);
}

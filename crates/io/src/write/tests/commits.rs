use penstock_plan::{Action, ErrorKind, Plan};

use super::*;

fn sink(options: WriteOptions) -> Box<dyn Sink> {
    file_sink(&shape_of(&numbers(0..1)), options, Flow::Batch).unwrap()
}

fn touch(folder: &TempDir, files: &[&str]) {
    files.iter().for_each(|name| fs::write(folder.path().join(name), "earlier").unwrap());
}

#[test]
fn each_worker_with_rows_has_a_shard_unless_their_number_is_given() {
    let folder = TempDir::new().unwrap();
    let batches = [numbers(0..4), numbers(0..1).slice(0, 0), numbers(4..5)];
    run(options(&folder, CSV), &batches);
    assert_eq!(names(&folder), ["out-00000-of-00002", "out-00001-of-00002"]);
    assert_eq!(contents(&folder), ["n\n0\n1\n2\n3\n", "n\n4\n"]);
    run(WriteOptions { num_shards: Some(2), ..options(&folder, CSV) }, &batches);
    assert_eq!(contents(&folder), ["n\n0\n1\n4\n", "n\n2\n3\n"]);
    run(WriteOptions { num_shards: Some(3), ..options(&folder, CSV) }, &batches[2..]);
    assert_eq!(contents(&folder), ["n\n4\n", "n\n", "n\n"]);
}

#[test]
fn a_commit_replaces_the_earlier_shards_and_nothing_else() {
    let folder = TempDir::new().unwrap();
    let others = ["out", "out-00000-of-00003.bak", "out-00003-of-00003", "out-1-of-2", "out-x-00000-of-00001"];
    touch(&folder, &others);
    touch(&folder, &["out-00000-of-00001", "out-00002-of-00003"]);
    let sink = sink(options(&folder, WriteFormat::Text));
    write_with(&*sink, &[numbers(7..8)]);
    let staged = stage(&*sink);
    assert_eq!(contents(&folder), ["earlier"; 7]);
    for _ in 0..2 {
        sink.commit(Commit { number: 1, staged: std::slice::from_ref(&staged) }).unwrap();
        assert_eq!(contents(&folder), ["earlier", "7\n", "earlier", "earlier", "earlier", "earlier"]);
    }
    assert!(others.iter().all(|name| folder.path().join(name).exists()));
}

#[test]
fn with_no_count_in_the_template_only_an_unbroken_run_is_taken_for_shards() {
    let folder = TempDir::new().unwrap();
    touch(&folder, &["out-0000", "out-0001", "out-2026", "out-00000-of-00001"]);
    run(WriteOptions { shard_name_template: Some("-SSSS".into()), ..options(&folder, CSV) }, &[numbers(0..1)]);
    assert_eq!(names(&folder), ["out-0000", "out-2026"]);
}

#[test]
fn folders_are_created_for_the_path_and_the_template() {
    let folder = TempDir::new().unwrap();
    let template = Some("/deep/part-SS-N".into());
    run(WriteOptions { shard_name_template: template, ..options(&folder, CSV) }, &[numbers(0..1)]);
    assert_eq!(fs::read_to_string(folder.path().join("out/deep/part-00-1")).unwrap(), "n\n0\n");
}

#[test]
fn a_job_that_does_not_commit_leaves_only_the_earlier_output() {
    let folder = TempDir::new().unwrap();
    touch(&folder, &["out-00000-of-00001"]);
    let sink = sink(options(&folder, CSV));
    write_with(&*sink, &[numbers(0..9)]);
    stage(&*sink);
    drop(sink);
    assert_eq!((names(&folder).len(), contents(&folder)), (1, vec!["earlier".into()]));
}

#[test]
fn what_a_killed_run_left_is_removed_but_not_what_a_live_one_holds() {
    let folder = TempDir::new().unwrap();
    let live = sink(options(&folder, CSV));
    write_with(&*live, &[numbers(1..2)]);
    fs::create_dir(folder.path().join(".out.unfinished-killed")).unwrap();
    touch(&folder, &[".out.unfinished-killed/.1", ".out.unfinished-killed/lock"]);
    run(options(&folder, CSV), &[numbers(2..3)]);
    commit(&*live);
    drop(live);
    assert_eq!((names(&folder).len(), contents(&folder)), (1, vec!["n\n1\n".into()]));
}

#[test]
fn a_place_that_cannot_be_written_fails_when_the_sink_opens() {
    let folder = TempDir::new().unwrap();
    touch(&folder, &["file"]);
    fs::create_dir(folder.path().join("out-00000-of-00001")).unwrap();
    for (path, message) in [("file/out", "can't create the folder"), ("out", "not a regular file")] {
        let path = folder.path().join(path).display().to_string();
        let error =
            sink(WriteOptions { path, ..options(&folder, CSV) }).open(Worker { index: 0, count: 1 }).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Environment);
        assert!(error.message().contains(message), "{error}");
    }
}

#[cfg(unix)]
#[test]
fn an_input_is_known_as_a_shard_by_whatever_path_it_is_reached() {
    let folder = TempDir::new().unwrap();
    let at = |name: &str| folder.path().join(name);
    touch(&folder, &["out-00001-of-00002", "other"]);
    std::os::unix::fs::symlink("out-00001-of-00002", at("link")).unwrap();
    std::os::unix::fs::symlink(folder.path(), at("here")).unwrap();
    for path in ["out", "here/out", "missing/../out"] {
        let sink = sink(WriteOptions { path: at(path).display().to_string(), ..options(&folder, CSV) });
        assert!(["out-00001-of-00002", "link", "here/link"].iter().all(|name| sink.replaces(&at(name))));
        assert!(!sink.replaces(&at("other")) && !sink.replaces(&at("elsewhere/out-00001-of-00002")));
    }
}

#[test]
fn two_sinks_that_would_replace_each_other_are_refused() {
    let folder = TempDir::new().unwrap();
    let optimize = |suffixes: [&str; 2]| {
        let mut plan = Plan::default();
        for suffix in suffixes {
            let sink = sink(WriteOptions { file_name_suffix: Some(suffix.into()), ..options(&folder, CSV) });
            plan.add("Write", None, Action::Sink(sink), Vec::new()).unwrap();
        }
        plan.optimize().map_err(|error| error.message().to_owned())
    };
    assert_eq!(optimize([".a", ".b"]), Ok(()));
    assert_eq!(optimize([".a", ".a"]), Err("Write#2: its output would replace that of Write".into()));
}

use super::*;

fn started(options: &WriteOptions, job: Flow, attempt: &Attempt) -> Box<dyn Sink> {
    let mut sink = file_sink(&shape_of(&numbers(0..1)), options.clone(), job).unwrap();
    sink.start(attempt).unwrap();
    sink
}

fn staged_with(sink: &dyn Sink, batches: &[RecordBatch]) -> Staged {
    write_with(sink, batches);
    stage(sink)
}

fn unfinished(folder: &TempDir) -> usize {
    glob::glob(folder.path().join(".out*/*").to_str().unwrap()).unwrap().count()
}

#[test]
fn the_parts_of_all_checkpoints_hosts_and_runs_become_numbered_shards_in_every_format() {
    type Read = fn(&TempDir, &str) -> Vec<Value>;
    let read_csv: Read = |folder, name| {
        let file = flate2::read::MultiGzDecoder::new(fs::File::open(folder.path().join(name)).unwrap());
        let text = std::io::read_to_string(file).unwrap();
        text.strip_prefix("n\n").unwrap().lines().map(|n| json!({"n": n.parse::<i64>().unwrap()})).collect()
    };
    for (format, read) in [(CSV, read_csv), (PARQUET, read_parquet), (AVRO, read_avro)] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("out-00004-of-00005.gz"), "earlier").unwrap();
        let options =
            WriteOptions { num_shards: Some(2), file_name_suffix: Some(".gz".into()), ..options(&folder, format) };
        let (mut staged, mut next) = (Vec::new(), 0);
        for epoch in [1, 2] {
            let hosts = [0, 1].map(|host| started(&options, Flow::Batch, &attempt("job", epoch, host)));
            hosts[0].sweep(&staged).unwrap();
            for sink in hosts.iter().cycle().take(4) {
                staged.push(staged_with(&**sink, &[numbers(next..next + 5)]));
                next += 5;
            }
            staged_with(&*hosts[0], &[numbers(-9..0)]);
        }
        let last = started(&options, Flow::Batch, &attempt("job", 3, 0));
        last.commit(Commit { number: 4, staged: &staged }).unwrap();
        drop(last);
        assert_eq!(names(&folder), ["out-00000-of-00002.gz", "out-00001-of-00002.gz"]);
        let mut found: Vec<_> = names(&folder).iter().flat_map(|name| read(&folder, name)).collect();
        found.sort_by_key(|row| row["n"].as_i64());
        assert_eq!(found, to_json_rows(&numbers(0..40)).unwrap());
    }
}

#[test]
fn sorted_rows_stay_in_order_on_any_number_of_shards() {
    let folder = TempDir::new().unwrap();
    let shape = Shape { sorted: true, ..shape_of(&numbers(0..1)) };
    for shards in [1, 2, 5] {
        let options = WriteOptions { num_shards: Some(shards), ..options(&folder, WriteFormat::Text) };
        let sink = file_sink(&shape, options, Flow::Batch).unwrap();
        for index in [2, 0, 1] {
            let mut writer = sink.open(Worker { index, count: 3 }).unwrap();
            writer.write(&numbers(index as i64 * 2..index as i64 * 2 + 2)).unwrap();
            writer.flush().unwrap();
        }
        commit(&*sink);
        assert_eq!((contents(&folder).len(), contents(&folder).concat()), (shards, "0\n1\n2\n3\n4\n5\n".into()));
    }
}

#[test]
fn a_commit_that_is_done_again_shows_nothing_twice_and_removes_nothing_new() {
    for (job, rows) in [(Flow::Batch, 0), (Flow::Batch, 1), (Flow::Unbounded, 1)] {
        let folder = TempDir::new().unwrap();
        let options = options(&folder, CSV);
        let first = started(&options, job, &attempt("job", 1, 0));
        let staged = [0, 1].map(|_| staged_with(&*first, &[numbers(0..1).slice(0, rows)]));
        first.commit(Commit { number: 1, staged: &staged }).unwrap();
        drop(first);
        assert_eq!(contents(&folder).concat().matches('0').count(), 2 * rows);
        names(&folder).iter().for_each(|name| fs::remove_file(folder.path().join(name)).unwrap());
        fs::write(folder.path().join("out-00001-of-00002"), "new").unwrap();
        started(&options, job, &attempt("job", 2, 0)).commit(Commit { number: 1, staged: &staged }).unwrap();
        assert_eq!(contents(&folder), ["new"]);
    }
}

#[test]
fn a_commit_that_stopped_half_way_is_finished_as_it_was_planned() {
    let folder = TempDir::new().unwrap();
    let at = |name: &str| folder.path().join(name);
    ["out-00000-of-00003", "out-00001-of-00003"].iter().for_each(|name| fs::write(at(name), "earlier").unwrap());
    let options = options(&folder, WriteFormat::Text);
    let first = started(&options, Flow::Batch, &attempt("job", 1, 0));
    let staged = [staged_with(&*first, &[numbers(0..1), numbers(1..2)])];
    // A folder can't be renamed over a file, so the second shard fails to take the place of this one.
    let second = staged::Entries::decode(&staged).unwrap().parts.remove(1).ticket;
    fs::write(at("out-00001-of-00002"), "earlier").unwrap();
    fs::rename(at(&second), at("aside")).unwrap();
    fs::create_dir(at(&second)).unwrap();
    first.commit(Commit { number: 1, staged: &staged }).unwrap_err();
    fs::remove_dir(at(&second)).unwrap();
    fs::rename(at("aside"), at(&second)).unwrap();

    fs::rename(at("out-00000-of-00002"), at("moved")).unwrap();
    fs::write(at("out-00001-of-00003"), "new").unwrap();
    started(&options, Flow::Batch, &attempt("job", 2, 0)).commit(Commit { number: 1, staged: &staged }).unwrap();
    assert_eq!(names(&folder), ["moved", "out-00001-of-00002", "out-00001-of-00003"]);
    assert_eq!(contents(&folder), ["1\n", "new"]);
}

#[test]
fn a_sweep_removes_only_what_earlier_runs_of_the_same_sink_left() {
    let folder = TempDir::new().unwrap();
    let (csv, other) =
        (options(&folder, CSV), WriteOptions { file_name_suffix: Some(".b".into()), ..options(&folder, CSV) });
    for (options, job, epoch) in [(&csv, "job", 1), (&csv, "job", 3), (&csv, "other", 1), (&other, "job", 1)] {
        staged_with(&*started(options, Flow::Unbounded, &attempt(job, epoch, 0)), &[numbers(0..1)]);
    }
    run(csv.clone(), &[numbers(0..1)]);
    assert_eq!(unfinished(&folder), 4);
    let sink = started(&csv, Flow::Unbounded, &attempt("job", 2, 0));
    sink.sweep(&[]).unwrap();
    write_with(&*sink, &[numbers(0..1)]);
    drop(sink);
    assert_eq!(unfinished(&folder), 3);
}

#[test]
fn staged_files_that_are_gone_or_no_longer_fit_are_named() {
    let folder = TempDir::new().unwrap();
    let csv = options(&folder, CSV);
    let first = started(&csv, Flow::Batch, &attempt("job", 1, 0));
    let staged = [staged_with(&*first, &[numbers(0..1)])];
    let resume = |options| started(options, Flow::Batch, &attempt("job", 2, 0)).sweep(&staged).unwrap_err().to_string();
    let json = options(&folder, WriteFormat::Json);
    assert!(resume(&json).contains("out as CSV with `,` (n: integer); undo the change"), "{}", resume(&json));
    fs::remove_dir_all(&folder).unwrap();
    assert!(resume(&csv).contains("is missing; start again with `--fresh`"));
    assert!(first.commit(Commit { number: 1, staged: &staged }).unwrap_err().message().contains("is missing"));
}

#[test]
fn a_streams_last_files_are_published_where_they_were_staged_though_its_path_has_changed() {
    let (old, new) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let staged =
        [staged_with(&*started(&options(&old, CSV), Flow::Unbounded, &attempt("job", 1, 0)), &[numbers(0..1)])];
    let moved = started(&options(&new, CSV), Flow::Unbounded, &attempt("job", 2, 0));
    moved.commit(Commit { number: 1, staged: &staged }).unwrap();
    assert_eq!(contents(&old), ["n\n0\n"]);
}

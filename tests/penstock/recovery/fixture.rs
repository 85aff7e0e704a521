//! Checkpoints that an earlier release wrote, in `tests/fixtures`, whose READMEs say what they hold.

use std::path::Path;

use super::*;
use crate::sandbox::repository;

/// Each job's format and folder, and how many steps it has taken.
const JOBS: [(&str, usize); 6] =
    [("1/stream", 3), ("1/relational", 2), ("1/keys", 2), ("1/features", 2), ("1/rounds", 4), ("2/keys", 2)];

pub fn all_trials() -> Vec<Trial> {
    let trial = |name: &str, test: fn()| {
        Trial::test(format!("fixture: {name}"), move || {
            test();
            Ok(())
        })
    };
    vec![
        trial("a checkpoint of each format is resumed", resume),
        trial("write the checkpoints that are absent", write).with_ignored_flag(true),
    ]
}

fn folder(job: &str) -> std::path::PathBuf {
    repository(&format!("tests/fixtures/checkpoint-{job}"))
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to);
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}

fn copy_of(job: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    copy(&folder(job), &sandbox.path(""));
    sandbox
}

fn resume() {
    for (job, _) in JOBS {
        let (resumed, calm) = (copy_of(job), copy_of(job));
        run(&resumed, "", &["--workers", "3"]).ends(0, &["Resuming"]);
        fs::remove_dir_all(calm.path("out")).unwrap();
        calm.run(&[]).succeeds();
        assert!(!calm.lines("out/**/*").is_empty());
        assert_eq!(resumed.lines("out/**/*"), calm.lines("out/**/*"), "in {job}");
    }
}

/// A checkpoint that has been released is never written again.
fn write() {
    for (job, steps) in JOBS.into_iter().filter(|(job, _)| !folder(job).join("state").exists()) {
        let sandbox = copy_of(job);
        for _ in 1..steps {
            run(&sandbox, "step", &["--workers", "2"]);
        }
        run(&sandbox, "step,recorded:1", &["--workers", "2"]).ends(137, &[]);
        ["state", "out"].into_iter().for_each(|kept| copy(&sandbox.path(kept), &folder(job).join(kept)));
    }
}

//! The Rust API: what its doc examples don't show, which is streams, recovery and the cluster.

use std::collections::{BTreeMap, HashMap};
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use penstock::time::SECOND;
use penstock::{
    Accumulation, Clock, Context, CustomSink, CustomSource, Fallible, Next, Output, Pipeline, SourceOutput, State,
    StatefulFn, Trigger, WindowFn, Windowing, run_quietly,
};
use serde::Deserialize;

use crate::cluster::fleet::{SECRET, Worker, addresses};
use crate::sandbox::{Running, Sandbox};

trials![
    state_timers_and_side_inputs_survive_a_failure_and_other_workers,
    retractions_pass_through_functions,
    co_grouping_keeps_keys_that_only_one_side_has,
    a_processing_time_timer_goes_off_while_the_source_waits,
    a_null_where_the_type_has_no_option_says_so,
    a_program_takes_the_flags_and_runs_on_its_own_workers,
];

/// Set, it makes the test binary be [`program`].
pub const AS_PROGRAM: &str = "PENSTOCK_TEST_AS_PROGRAM";

pub fn program() -> ExitCode {
    penstock::run(|pipeline, parameters| {
        let lines = pipeline.read_text(parameters.require("input")?);
        lines.map(|line| (line.len(), 1)).sum_per_key().write_csv("-");
        Ok(())
    })
}

/// Gives each of `seconds` at its own time, with the key `second % 3`.
#[derive(Default)]
struct Ticks {
    seconds: i64,
    /// Fails half way, once a checkpoint is in this folder.
    fails_with: Option<std::path::PathBuf>,
    /// Goes on waiting at its end, until this is set.
    until: Option<Arc<AtomicBool>>,
}

impl CustomSource for Ticks {
    type Row = (i64, i64);
    type Position = i64;

    fn partitions(&self) -> usize {
        2
    }

    fn read(&self, partition: usize, position: &mut i64, output: &mut SourceOutput<(i64, i64)>) -> Fallible<Next> {
        let (second, pause) = (2 * *position + partition as i64, Next::Wait(Duration::from_millis(1)));
        if let Some(folder) = self.fails_with.as_ref().filter(|_| second >= self.seconds / 2) {
            // The first manifest is only the claim.
            let has_checkpoint = glob::glob(&format!("{}/manifest-*[2-9]", folder.display()))?.count() > 0;
            return if has_checkpoint { Err("the line went dead".into()) } else { Ok(pause) };
        }
        if second >= self.seconds {
            return Ok(if self.until.as_ref().is_some_and(|done| !done.load(Ordering::Relaxed)) {
                pause
            } else {
                Next::End
            });
        }
        output.emit_at((second % 3, second), second * SECOND);
        *position += 1;
        Ok(pause)
    }

    fn is_bounded(&self) -> bool {
        false
    }

    fn max_delay(&self) -> Option<Duration> {
        Some(Duration::ZERO)
    }
}

/// Sums each key's values in its window, and gives the sum when a timer goes off.
struct Total(Output<(i64, i64)>, Clock);

impl StatefulFn<i64, i64> for Total {
    type State = i64;

    fn process(&self, _: &i64, value: i64, state: &mut State<i64>, context: &mut Context) -> Fallible {
        *state.value.get_or_insert(0) += value;
        state
            .set_timer(self.1, if self.1 == Clock::Event { context.window().unwrap().end } else { state.now() + 1000 });
        Ok(())
    }

    fn on_timer(&self, key: &i64, _: Clock, state: &mut State<i64>, context: &mut Context) -> Fallible {
        context.emit(&self.0, &(*key, state.value.take().unwrap()))
    }
}

/// A store that outlives a run: staged rows by ticket with whether they are committed, and whether any have come.
#[derive(Clone, Default)]
struct Ledger(Arc<Mutex<Vec<Lot>>>, Arc<AtomicBool>);

type Lot = (Vec<(i64, i64)>, bool);

impl CustomSink<(i64, i64)> for Ledger {
    fn stage(&self, rows: Vec<(i64, i64)>) -> Fallible<String> {
        let mut lots = self.0.lock().unwrap();
        lots.push((rows, false));
        self.1.store(true, Ordering::Relaxed);
        Ok((lots.len() - 1).to_string())
    }

    fn commit(&self, tickets: &[&str]) -> Fallible {
        tickets.iter().for_each(|ticket| self.0.lock().unwrap()[ticket.parse::<usize>().unwrap()].1 = true);
        Ok(())
    }
}

impl Ledger {
    fn rows(&self) -> Vec<(i64, i64)> {
        let mut rows: Vec<_> =
            self.0.lock().unwrap().iter().filter(|lot| lot.1).flat_map(|lot| lot.0.clone()).collect();
        rows.sort_unstable();
        rows
    }
}

fn state_timers_and_side_inputs_survive_a_failure_and_other_workers() {
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    let folder = sandbox.path("state");
    let attempt = |workers, fails: bool| {
        let pipeline = Pipeline::new();
        let mut scale =
            pipeline.source(Ticks { seconds: 90, fails_with: fails.then(|| folder.clone()), until: None }).par_do();
        let factors = scale.side_input(&pipeline.create([(0, 1), (1, 10), (2, 100)]), |rows: Vec<(i64, i64)>| {
            (rows.len(), HashMap::<_, _>::from_iter(rows))
        });
        let (output, scaled) = scale.output::<(i64, i64)>();
        scale.run(move |(key, value), context| {
            let (count, factors) = context.side(&factors)?;
            assert_eq!(*count, 3);
            context.emit(&output, &(key, value * factors[&key]))
        });
        let mut total = scaled.window_into(WindowFn::fixed(20 * SECOND, 0)).par_do();
        let (output, totals) = total.output();
        total.run_stateful(Total(output, Clock::Event));
        totals.write_to(ledger.clone());
        run_quietly(
            &pipeline,
            &["--workers", workers, "--checkpoint-interval", "10ms", "--checkpoint", folder.to_str().unwrap()],
        )
    };
    assert!(attempt("3", true).unwrap_err().message().contains("the line went dead"));
    attempt("2", false).unwrap();

    let mut sums = BTreeMap::new();
    (0..90_i64).for_each(|second| {
        *sums.entry((second % 3, second / 20)).or_default() += second * 10_i64.pow(second as u32 % 3)
    });
    let mut expected: Vec<(i64, i64)> = sums.into_iter().map(|((key, _), sum)| (key, sum)).collect();
    expected.sort_unstable();
    assert_eq!(ledger.rows(), expected);
}

fn run_stream(pipeline: &Pipeline) {
    let sandbox = Sandbox::new();
    run_quietly(pipeline, &["--workers", "2", "--checkpoint", sandbox.path("state").to_str().unwrap()]).unwrap();
}

fn retractions_pass_through_functions() {
    let pipeline = Pipeline::new();
    let running = Windowing {
        trigger: Trigger::each_step(),
        accumulation: Some(Accumulation::Retracting),
        ..Windowing::default()
    };
    let totals = pipeline.source(Ticks { seconds: 30, ..Ticks::default() }).window_into(running).sum_per_key();
    let changes = totals.map(|(_, total)| ((), total * 2)).sum_per_key().to_changelog().collect();
    run_stream(&pipeline);
    let changes = changes.take();
    assert!(changes.iter().any(|(_, is_retraction)| *is_retraction));
    let net: i64 =
        changes.iter().map(|(((), total), is_retraction)| if *is_retraction { -total } else { *total }).sum();
    assert_eq!(net, 2 * (0..30).sum::<i64>());
}

fn co_grouping_keeps_keys_that_only_one_side_has() {
    let pipeline = Pipeline::new();
    let joined = pipeline
        .create([(1, 'a'), (1, 'b'), (2, 'c')])
        .co_group_by_key(&pipeline.create([(2, true), (3, false)]))
        .collect();
    run_quietly(&pipeline, &["--workers", "3"]).unwrap();
    assert_eq!(
        joined.sorted(),
        [(1, (vec!['a', 'b'], vec![])), (2, (vec!['c'], vec![true])), (3, (vec![], vec![false]))]
    );
}

fn a_processing_time_timer_goes_off_while_the_source_waits() {
    let (pipeline, ledger) = (Pipeline::new(), Ledger::default());
    let mut total = pipeline.source(Ticks { seconds: 2, fails_with: None, until: Some(ledger.1.clone()) }).par_do();
    let (output, totals) = total.output();
    total.run_stateful(Total(output, Clock::Processing));
    totals.write_to(ledger.clone());
    run_stream(&pipeline);
    assert_eq!(ledger.rows(), [(0, 0), (1, 1)]);
}

fn a_null_where_the_type_has_no_option_says_so() {
    #[derive(serde::Serialize, Deserialize)]
    struct Reading {
        level: u8,
    }
    let sandbox = Sandbox::new();
    let read = |text: &str| {
        sandbox.write("in.csv", text);
        let pipeline = Pipeline::new();
        let levels = pipeline
            .read_csv::<Reading>(sandbox.path("in.csv").to_str().unwrap())
            .map(|reading| reading.level)
            .collect();
        run_quietly(&pipeline, &[]).map(|()| levels.sorted())
    };
    assert_eq!(read("site,level\na,7\nb,3\n").unwrap(), [3, 7]);
    assert!(read("site,level\na,7\nb,\n").unwrap_err().to_string().contains("`Option`"));
    assert!(read("site,level\na,7\nb,300\n").is_err());
}

fn a_program_takes_the_flags_and_runs_on_its_own_workers() {
    let command = |home: &Sandbox, arguments: &[&str]| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(arguments)
            .current_dir(home.path(""))
            .env(AS_PROGRAM, "1")
            .env(penstock_cluster::SECRET_VARIABLE, SECRET);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    };
    let sandbox = Sandbox::new();
    sandbox.write("in/a.txt", "ab\ncd\ne\n");
    sandbox.write("in/b.txt", "fg\n");
    let run = |arguments: &[&str]| Running::start(&mut command(&sandbox, arguments)).finish();
    let own = [0, 1].map(|_| Worker::start_as(|home| command(home, &["worker", "--listen", "127.0.0.1:0"])));
    for flags in [["--workers", "3"], ["--cluster", &addresses(&own)]] {
        assert_eq!(run(&[&["-p", "input=in"], &flags[..]].concat()).succeeds().lines, ["1,1", "2,3", "key,value"]);
    }
    let plain = [Worker::start()];
    assert!(
        run(&["-p", "input=in", "--cluster", &addresses(&plain)])
            .stderr
            .contains("start the workers from that program")
    );
    run(&[]).ends(2, &["-p input=VALUE"]);
}

//! What a job says when it has ended.

use std::time::Duration;

use indicatif::HumanCount;
use penstock_plan::Plan;
use penstock_runtime::{Outcome, Status};

use crate::saved::Saved;

/// The counts of rows, the time taken, and a line for each place where rows were saved.
pub fn summary(plan: &Plan, status: &Status, outcome: Outcome, saved: &[Saved], elapsed: Duration) -> String {
    let ending = match outcome {
        Outcome::AlreadyFinished => return "This job has already finished. To run it again, add `--fresh`.".into(),
        Outcome::Finished => "Done in",
        Outcome::Drained => "Drained after",
        Outcome::Stopped => "Stopped at a checkpoint after",
    };
    let saved_rows = |saved: &Saved| status.rows_out(saved.collection);
    let written = status.written.saturating_sub(saved.iter().map(saved_rows).sum());
    let counts = format!(
        "{ending} {:.2} s: {} read, {} written, {} rejected, {} late.",
        elapsed.as_secs_f64(),
        rows(status.read, ""),
        HumanCount(written),
        HumanCount(status.rejected),
        HumanCount(status.late),
    );
    let places = saved.iter().filter(|saved| saved_rows(saved) > 0).map(|saved| {
        let step = &plan.steps()[saved.collection.step].name;
        let rows = rows(saved_rows(saved), &format!("{} ", saved.kind));
        format!("{rows} of {step} saved in {}-*", saved.prefix.display())
    });
    std::iter::once(counts).chain(places).collect::<Vec<_>>().join("\n")
}

fn rows(count: u64, adjective: &str) -> String {
    format!("{} {adjective}row{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

//! Whether a plan, which may have been edited, can go on from a checkpoint.

use penstock_plan::{Action, Error, Flow, Plan, Result, Step};

use super::manifest::{Manifest, Phase, flow_name, plan_crc32};

const CURE: &str = "undo the change to resume, or start again with `--fresh`";

pub fn check(manifest: &Manifest, plan: &Plan) -> Result<()> {
    let refuse = |message: String| Error::pipeline(message).with_help(CURE);
    if manifest.step == 0 {
        return Ok(());
    }
    if manifest.flow != flow_name(plan.flow()) {
        let (was, is) = (&manifest.flow, flow_name(plan.flow()));
        return Err(refuse(format!("the checkpoint is of a job that ran as `{was}`, and this one runs as `{is}`")));
    }
    if manifest.phase == Phase::Finished && manifest.plan_crc32 != plan_crc32(plan) {
        return Err(Error::pipeline(
            "the checkpoint is of a job that has finished, and the pipeline has changed since",
        )
        .with_help("run it again with `--fresh`"));
    }
    if manifest.phase == Phase::Running {
        for (name, was) in &manifest.signatures {
            let Some(step) = plan.steps().iter().find(|step| step.name == *name) else {
                return Err(refuse(format!(
                    "the checkpoint holds the state of `{name}`, and the pipeline has no step of that name"
                )));
            };
            if step.state_signature().as_ref() != Some(was) {
                return Err(step.blame(refuse("its state in the checkpoint no longer fits: its keys, windows, aggregates or their types have changed".into())));
            }
        }
    }
    let is_gone = |name: &&String| plan.steps().iter().all(|step| step.name != **name);
    for step in plan.steps().iter().filter(|step| is_new(step, manifest)) {
        if let (Action::Source(_), Some(gone)) = (&step.action, manifest.positions.keys().find(is_gone)) {
            return Err(step.blame(refuse(format!(
                "it is new and `{gone}` is gone, so it may be about to read the same input again"
            ))));
        }
        if plan.flow() != Flow::Unbounded {
            return Err(
                step.blame(refuse("it is new, and would miss the input that was read before the checkpoint".into()))
            );
        }
    }
    Ok(())
}

/// Whether the checkpoint would hold something for this step, and does not.
fn is_new(step: &Step, manifest: &Manifest) -> bool {
    match &step.action {
        Action::Source(_) => !manifest.positions.contains_key(&step.name),
        Action::Transform(transform) => {
            transform.state_signature().is_some() && !manifest.signatures.contains_key(&step.name)
        }
        Action::Sink(_) => !manifest.staged.contains_key(&step.name),
    }
}

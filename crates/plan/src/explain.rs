//! An optimised plan as text.

use std::fmt;

use crate::{Action, Collection, Demand, Flow, Hidden, Plan, Port, Role, Step, types};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.flow() {
            Flow::Batch => "A batch job.",
            Flow::Stream => "A streaming job on bounded input.",
            Flow::Unbounded => "A streaming job on unbounded input.",
        })?;
        writeln!(f, " The steps of a stage are fused; rows move between workers only on the way into a stage.")?;
        for stage in 0..=self.steps().iter().map(|step| step.stage).max().unwrap_or(0) {
            writeln!(f, "\nStage {}", stage + 1)?;
            self.steps().iter().filter(|step| step.stage == stage).try_for_each(|step| self.explain_step(step, f))?;
        }
        Ok(())
    }
}

impl Plan {
    fn explain_step(&self, step: &Step, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let description = match &step.action {
            Action::Source(source) => source.describe(),
            Action::Transform(transform) => transform.describe(),
            Action::Sink(sink) => sink.describe(),
        };
        writeln!(f, "  {}: {description}", step.name)?;
        if !step.inputs.is_empty() {
            let inputs: Vec<String> = step.inputs.iter().map(|input| self.label(*input)).collect();
            writeln!(f, "    from    {}", inputs.join(", "))?;
        }
        if matches!(&step.action, Action::Transform(transform) if transform.grows_without_bound()) {
            writeln!(f, "    state   grows without bound")?;
        }
        let shown = step
            .ports
            .iter()
            .zip(&step.demands)
            .filter(|(port, demand)| port.role == Role::Main || demand.iter().next().is_some());
        shown.into_iter().try_for_each(|(port, demand)| explain_port(port, demand, f))
    }

    /// A collection's name, as a pipeline would refer to it.
    pub fn label(&self, collection: Collection) -> String {
        let name = &self.steps()[collection.step].name;
        match self.port(collection).tag.as_str() {
            "" => name.clone(),
            tag => format!("{name}.{tag}"),
        }
    }
}

fn explain_port(port: &Port, demand: &Demand, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (kept, pruned): (Vec<_>, Vec<_>) = port.shape.fields.iter().partition(|field| demand.has(field.name()));
    let visible = kept.iter().map(|field| format!("{}: {}", field.name(), types::name(field.data_type())));
    let hidden = Hidden::ALL
        .iter()
        .filter(|hidden| demand.has(hidden.name()))
        .map(|hidden| format!("[{}]", &hidden.name()[1..]));
    let columns = visible.chain(hidden).collect::<Vec<_>>().join(", ");
    let tag = if port.tag.is_empty() { String::new() } else { format!(".{} ", port.tag) };
    writeln!(f, "    gives   {tag}{}", if columns.is_empty() { "no columns" } else { &columns })?;
    if !pruned.is_empty() {
        writeln!(f, "    pruned  {}", pruned.iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join(", "))?;
    }
    Ok(())
}

//! The steps that `error_handling` and `output_schema` imply.

use std::collections::HashSet;

use penstock_operators::rowwise::{Counted, Fallible, Flatten, Threshold, ValidateWithSchema};
use penstock_plan::{Action, Collection, Result, Role};

use super::{Planner, Site};
use crate::blame::point_into;
use crate::errors::ErrorHandling;
use crate::parse::map_or_its_text;
use crate::scope::Outlet;
use crate::spec::Spec;
use crate::tree::Node;

/// A `threshold` is added last, so that counting error rows does not pass for reading them.
pub struct PendingThreshold<'a> {
    spec: &'a Spec,
    step: usize,
    limit: f64,
}

impl<'a> Planner<'a> {
    /// The outputs of a step of the plan that `site` made.
    pub(super) fn outlets(&mut self, site: Site<'a, '_>, step: usize) -> Vec<Outlet> {
        let limit = site.spec.error_handling.as_ref().and_then(|handling| handling.threshold);
        self.thresholds.extend(limit.map(|limit| PendingThreshold { spec: site.spec, step, limit }));
        let ports = self.plan.steps()[step].ports.iter().enumerate();
        ports
            .map(|(index, port)| Outlet {
                tag: port.tag.clone(),
                collection: Collection { step, port: index },
                is_side: port.role != Role::Main,
            })
            .collect()
    }

    /// Holds a step's outputs to its `output_schema`, and notes the error output that something has to read.
    pub(super) fn finish(&mut self, site: Site<'a, '_>, mut outlets: Vec<Outlet>) -> Result<Vec<Outlet>> {
        let handling = site.spec.error_handling.as_ref();
        let errors = outlets.iter().position(|outlet| Some(&*outlet.tag) == handling.map(ErrorHandling::tag));
        if let Some(schema) = &site.spec.output_schema {
            let main = main_output(site.spec, &outlets, schema)?;
            let validated = self.validate(site, outlets[main].collection, schema)?;
            outlets[main].collection = validated[0].collection;
            if let Some((errors, invalid)) = errors.zip(validated.get(1)) {
                let both = vec![outlets[errors].collection, invalid.collection];
                let flatten = Flatten::new(&self.shapes(&both));
                outlets[errors].collection = self.add_implied(site, &outlets[errors].tag, flatten, both)?;
            }
        }
        for (handling, errors) in handling.into_iter().zip(errors) {
            let label = format!("{}.{}", site.name, handling.tag());
            self.error_outputs.push((outlets[errors].collection, label, &handling.output));
        }
        Ok(outlets)
    }

    fn validate(&mut self, site: Site<'a, '_>, input: Collection, node: &Node) -> Result<Vec<Outlet>> {
        let schema = map_or_its_text(node)?;
        if let Some(entry) = schema.entry("error_handling") {
            let error = entry.error("`error_handling` is not a key of `output_schema`");
            return Err(error.with_help("put it in the step's `config`, or use `ValidateWithSchema`"));
        }
        let (shape, tag) = (self.plan.shape(input), site.spec.error_handling.as_ref().map(|it| it.tag().into()));
        let action = ValidateWithSchema::new(shape, schema.to_json()?)
            .and_then(|validate| validate.handling_errors(shape, tag))
            .map_err(|error| point_into(error.within("`output_schema`"), node));
        let name = format!("{}/output_schema", site.name);
        let step = self.add(Site { name: &name, ..site }, action.map(Action::Transform), vec![input])?;
        Ok(self.outlets(site, step))
    }

    pub(super) fn add_thresholds(&mut self) -> Result<()> {
        let flow = self.plan.flow();
        for PendingThreshold { spec, step, limit } in std::mem::take(&mut self.thresholds) {
            let counted = self.counted(step);
            let shapes = counted.iter().map(|(input, counted)| (self.plan.shape(*input).clone(), *counted));
            let action = Action::Transform(Box::new(Threshold::new(shapes.collect(), limit, flow)));
            let name = format!("{}/threshold", self.plan.steps()[step].name);
            self.add(Site { spec, name: &name }, Ok(action), counted.into_iter().map(|(input, _)| input).collect())?;
        }
        Ok(())
    }

    /// A transform's failures are a share of its input, and a source's of all that it gives.
    fn counted(&self, index: usize) -> Vec<(Collection, Counted)> {
        let step = &self.plan.steps()[index];
        let outputs = step.ports.iter().enumerate().filter_map(|(port, output)| {
            let counted = match (output.role, step.inputs.is_empty()) {
                (Role::Rejected, true) => Counted::Both,
                (Role::Rejected, false) => Counted::Failed,
                (_, true) => Counted::Total,
                (_, false) => return None,
            };
            Some((Collection { step: index, port }, counted))
        });
        step.inputs.iter().map(|input| (*input, Counted::Total)).chain(outputs).collect()
    }

    pub(super) fn check_error_outputs_are_read(&self) -> Result<()> {
        let read: HashSet<&Collection> = self.plan.steps().iter().flat_map(|step| &step.inputs).collect();
        let Some((_, label, output)) = self.error_outputs.iter().find(|(output, ..)| !read.contains(output)) else {
            return Ok(());
        };
        let error = output.error(format!("nothing reads the error output `{label}`"));
        Err(error.with_help("its rows would be lost: make it the `input` of a step, such as `WriteToJson`"))
    }
}

/// The output that `output_schema` is about: the one main output, or else the one named `output` or `good`.
fn main_output(spec: &Spec, outlets: &[Outlet], schema: &Node) -> Result<usize> {
    let main: Vec<usize> = (0..outlets.len()).filter(|index| !outlets[*index].is_side).collect();
    let named = |tag: &str| outlets.iter().position(|outlet| outlet.tag == tag && !outlet.is_side);
    let only = if let [only] = main[..] { Some(only) } else { None };
    only.or(named("output")).or(named("good")).ok_or_else(|| {
        let error = schema.error(format!("{} has no one main output for `output_schema` to check", spec.label()));
        error.with_help("put `ValidateWithSchema` where the rows are to be checked")
    })
}

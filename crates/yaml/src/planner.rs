//! Wires the document's steps into a plan.

use std::collections::HashSet;

use penstock_io::read::ReadContext;
use penstock_model::Windowing;
use penstock_operators::rowwise::Flatten;
use penstock_operators::time::WindowInto;
use penstock_plan::{Action, Collection, Error, Plan, Result, Role, Shape, Transform};

use crate::scope::{Inlets, Outlet, Scope};
use crate::spec::{Body, Group, ONLY_INPUT, Spec};
use crate::transforms::{Build, BuildSink, standard_stream};
use crate::tree::Node;

/// Plans the whole pipeline.
pub fn plan(root: &Spec, context: &ReadContext) -> Result<Plan> {
    if root.inputs.as_ref().is_some_and(|inputs| !inputs.is_empty()) {
        return Err(root.error("the pipeline as a whole has no `input`").with_help("start it with a `Read` step"));
    }
    let mut planner =
        Planner { plan: Plan::default(), context, sinks: Vec::new(), error_outputs: Vec::new(), reads_stdin: false };
    let name = if matches!(root.body, Body::Group(_)) { "" } else { root.short_name() };
    planner.step(Site { spec: root, name }, Vec::new(), None)?;
    planner.add_sinks()?;
    planner.check_error_outputs_are_read()?;
    Ok(planner.plan)
}

/// A step, and its name in the plan: `Group/Step`.
#[derive(Clone, Copy)]
struct Site<'a, 'n> {
    spec: &'a Spec,
    name: &'n str,
}

/// A sink is made last, since it has to know whether any source is unbounded.
struct PendingSink<'a> {
    spec: &'a Spec,
    name: String,
    config: &'a Node,
    build: BuildSink,
    input: Collection,
}

struct Planner<'a> {
    plan: Plan,
    context: &'a ReadContext,
    sinks: Vec<PendingSink<'a>>,
    error_outputs: Vec<(Collection, &'a Node)>,
    reads_stdin: bool,
}

impl<'a> Planner<'a> {
    /// Plans one step. `inherited` is the windowing of the groups around it, which applies if it is a root.
    fn step(
        &mut self,
        site: Site<'a, '_>,
        mut inlets: Inlets,
        inherited: Option<&'a Windowing>,
    ) -> Result<Vec<Outlet>> {
        let own = site.spec.windowing.as_ref();
        for (_, collection) in &mut inlets {
            *collection = self.window(site, *collection, own)?;
        }
        let is_root = inlets.is_empty();
        match &site.spec.body {
            Body::Group(group) => self.group(site, group, inlets, own.or(inherited)),
            Body::Transform { kind, config } => {
                let inputs = inlets.into_iter().map(|(_, collection)| collection).collect();
                let mut outlets = self.transform(site, kind.build, config, inputs)?;
                for outlet in outlets.iter_mut().filter(|outlet| is_root && !outlet.is_side) {
                    outlet.collection = self.window(site, outlet.collection, own.or(inherited))?;
                }
                Ok(outlets)
            }
        }
    }

    fn group(
        &mut self,
        site: Site,
        group: &'a Group,
        inlets: Inlets,
        windowing: Option<&'a Windowing>,
    ) -> Result<Vec<Outlet>> {
        let mut scope = Scope::new(group, inlets);
        for index in scope.order()? {
            let spec = &group.steps[index];
            let name = if site.name.is_empty() { "".into() } else { format!("{}/", site.name) } + spec.short_name();
            let site = Site { spec, name: &name };
            let inlets = match index {
                _ if index >= scope.chained || (index == 0 && spec.inputs.is_some()) => {
                    self.named_inputs(site, &scope)?
                }
                0 => scope.inlets.clone(),
                _ => {
                    let previous = scope.output(index - 1, None).map_err(|error| error.at(spec.place.clone()))?;
                    vec![(ONLY_INPUT.into(), previous.collection)]
                }
            };
            scope.outlets[index] = self.step(site, inlets, windowing)?;
        }
        scope.into_outputs()
    }

    fn named_inputs(&mut self, site: Site, scope: &Scope) -> Result<Inlets> {
        let merges = matches!(site.spec.body, Body::Transform { kind, .. } if matches!(kind.build, Build::Merge(_)));
        let mut inlets = Vec::new();
        for input in site.spec.inputs.iter().flatten() {
            let resolved = input.references.iter().map(|reference| Ok(scope.resolve(reference)?.collection));
            let mut collections = resolved.collect::<Result<Vec<_>>>()?;
            if collections.len() > 1 && !merges {
                let flatten = Flatten::new(&self.shapes(&collections));
                collections = vec![self.add_implied(site, "Flatten", flatten, collections)?];
            }
            inlets.extend(collections.into_iter().map(|collection| (input.alias.clone(), collection)));
        }
        Ok(inlets)
    }

    fn shapes(&self, collections: &[Collection]) -> Vec<&Shape> {
        collections.iter().map(|collection| self.plan.shape(*collection)).collect()
    }

    fn window(&mut self, site: Site, input: Collection, windowing: Option<&Windowing>) -> Result<Collection> {
        let Some(windowing) = windowing else { return Ok(input) };
        let transform = WindowInto::new(self.plan.shape(input), windowing.clone());
        self.add_implied(site, "WindowInto", transform, vec![input])
    }

    /// Adds a step that the document only implies.
    fn add_implied(
        &mut self,
        site: Site,
        type_name: &str,
        transform: Result<impl Transform + 'static>,
        inputs: Vec<Collection>,
    ) -> Result<Collection> {
        let action = transform.map(|transform| Action::Transform(Box::new(transform)));
        let step = self.add(Site { name: &format!("{}/{type_name}", site.name), ..site }, action, inputs)?;
        Ok(Collection { step, port: 0 })
    }

    fn add(&mut self, site: Site, action: Result<Action>, inputs: Vec<Collection>) -> Result<usize> {
        let added = action.and_then(|action| self.plan.add(site.name, Some(site.spec.place.clone()), action, inputs));
        added.map_err(|error| site.spec.blame(error))
    }

    fn transform(
        &mut self,
        site: Site<'a, '_>,
        build: Build,
        config: &'a Node,
        inputs: Vec<Collection>,
    ) -> Result<Vec<Outlet>> {
        let action = match (build, &inputs[..]) {
            (Build::Source(build), []) => {
                self.claim_stdin(config).and_then(|()| build(config, self.context)).map(Action::Source)
            }
            (Build::Transform(build), [input]) => build(config, self.plan.shape(*input)).map(Action::Transform),
            (Build::Merge(build), [_, ..]) => build(config, &self.shapes(&inputs)).map(Action::Transform),
            (Build::Sink(build), &[input]) => {
                self.sinks.push(PendingSink { spec: site.spec, name: site.name.into(), config, build, input });
                return Ok(Vec::new());
            }
            _ => return Err(wrong_inputs(site.spec, build, inputs.len())),
        };
        let step = self.add(site, action, inputs)?;
        let error_output = config.get("error_handling").and_then(|handling| handling.get("output"));
        let mut outlets = Vec::new();
        for (index, port) in self.plan.steps()[step].ports.iter().enumerate() {
            let collection = Collection { step, port: index };
            let declared = error_output.filter(|output| output.as_text() == Some(&port.tag));
            self.error_outputs.extend(declared.map(|output| (collection, output)));
            let is_side = port.role != Role::Main || declared.is_some();
            outlets.push(Outlet { tag: port.tag.clone(), collection, is_side });
        }
        Ok(outlets)
    }

    fn claim_stdin(&mut self, config: &Node) -> Result<()> {
        let Some(path) = standard_stream(config) else {
            return Ok(());
        };
        if std::mem::replace(&mut self.reads_stdin, true) {
            let error = path.error("another step reads standard input already");
            return Err(error.with_help("read it once; any number of steps can take that one as their `input`"));
        }
        Ok(())
    }

    fn add_sinks(&mut self) -> Result<()> {
        let flow = self.plan.flow();
        for PendingSink { spec, name, config, build, input } in std::mem::take(&mut self.sinks) {
            let action = build(config, self.plan.shape(input), flow).map(Action::Sink);
            self.add(Site { spec, name: &name }, action, vec![input])?;
        }
        Ok(())
    }

    fn check_error_outputs_are_read(&self) -> Result<()> {
        let read: HashSet<&Collection> = self.plan.steps().iter().flat_map(|step| &step.inputs).collect();
        let Some((unread, output)) = self.error_outputs.iter().find(|(output, _)| !read.contains(output)) else {
            return Ok(());
        };
        let error = output.error(format!("nothing reads the error output `{}`", self.plan.label(*unread)));
        Err(error.with_help("its rows would be lost: make it the `input` of a step, such as `WriteToJson`"))
    }
}

fn wrong_inputs(spec: &Spec, build: Build, count: usize) -> Error {
    let (problem, hint) = match (build, count) {
        (Build::Source(_), _) => ("is a source, so it takes no input", "put it first in its chain, with no `input`"),
        (_, 0) => ("has no input", "name one with `input`, or put it after another step in a `type: chain`"),
        _ => ("takes one input", "to read several together, give `input` as a list"),
    };
    spec.error(format!("{} {problem}", spec.label())).with_help(hint)
}

//! Wires the document's steps into a plan.

mod outputs;
mod query;
mod steps;
mod under_test;

use penstock_io::read::ReadContext;
use penstock_model::Windowing;
use penstock_operators::rowwise::Flatten;
use penstock_operators::time::WindowInto;
use penstock_plan::{Action, Collection, Error, Plan, Result, Shape, Transform};

use crate::scope::{Inlets, Outlet, Scope};
use crate::spec::{Body, Group, ONLY_INPUT, Spec};
use crate::transforms::{Build, BuildSink, standard_stream};
use crate::tree::Node;
use outputs::PendingThreshold;
pub use under_test::plan_test;

/// Plans the whole pipeline.
pub fn plan(root: &Spec, context: &ReadContext) -> Result<Plan> {
    if root.inputs.as_ref().is_some_and(|inputs| !inputs.is_empty()) {
        return Err(root.error("the pipeline as a whole has no `input`").with_help("start it with a `Read` step"));
    }
    root.check_supported()?;
    let mut planner = Planner::new(context);
    let name = if matches!(root.body, Body::Group(_)) { "" } else { root.short_name() };
    planner.step(Site { spec: root, name }, Vec::new(), None)?;
    planner.add_sinks()?;
    planner.check_error_outputs_are_read()?;
    planner.add_thresholds()?;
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
    /// Each with its label, and the `output` that declares it.
    error_outputs: Vec<(Collection, String, &'a Node)>,
    thresholds: Vec<PendingThreshold<'a>>,
    reads_stdin: bool,
    /// The plan is a test's, and so has no sinks.
    is_test: bool,
}

impl<'a> Planner<'a> {
    fn new(context: &'a ReadContext) -> Self {
        let (plan, sinks, error_outputs, thresholds) = Default::default();
        Self { plan, context, sinks, error_outputs, thresholds, reads_stdin: false, is_test: false }
    }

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
            Body::Unsupported(refusal) => Err(refusal.clone()),
            Body::Group(group) => {
                let outlets = self.group(site, group, inlets, own.or(inherited))?;
                self.finish(site, outlets)
            }
            Body::Transform { kind, config } => {
                let outlets = match kind.build {
                    Build::Query(build) => self.query(site, build, config, &inlets)?,
                    build => self.transform(site, build, config, inlets.into_iter().map(|(_, rows)| rows).collect())?,
                };
                let mut outlets = self.finish(site, outlets)?;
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
            let inlets = self.inlets(site, index, &scope)?;
            scope.outlets[index] = self.step(site, inlets, windowing)?;
        }
        scope.into_outputs()
    }

    /// What the numbered step of a group reads.
    fn inlets(&mut self, site: Site, index: usize, scope: &Scope) -> Result<Inlets> {
        match index {
            _ if index >= scope.chained || (index == 0 && site.spec.inputs.is_some()) => self.named_inputs(site, scope),
            0 => Ok(scope.inlets.clone()),
            _ => {
                let previous = scope.output(index - 1, None).map_err(|error| error.at(site.spec.place.clone()))?;
                Ok(vec![(ONLY_INPUT.into(), previous.collection)])
            }
        }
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
            (Build::Sources(build), []) => {
                let built = build(config, self.context, &mut self.plan, site.name);
                let collection = built.map_err(|error| site.spec.blame(error))?;
                return Ok(vec![Outlet { tag: String::new(), collection, is_side: false }]);
            }
            (Build::Transform(build), [input]) => build(config, self.plan.shape(*input)).map(Action::Transform),
            (Build::Learner(build), [input]) => {
                build(config, self.plan.shape(*input), self.context).map(Action::Transform)
            }
            (Build::Steps(build), &[input]) => return self.steps(site, build, config, input),
            (Build::Merge(build), [_, ..]) => build(config, &self.shapes(&inputs)).map(Action::Transform),
            (Build::Sink(build), &[input]) => {
                self.sinks.push(PendingSink { spec: site.spec, name: site.name.into(), config, build, input });
                return Ok(Vec::new());
            }
            (Build::Prepared(prepare, build), [_]) => {
                let first = Site { name: &format!("{}/Prepare", site.name), ..site };
                let mut outlets = self.transform(first, Build::Transform(prepare), config, inputs)?;
                self.transform(site, Build::Sink(build), config, vec![outlets.remove(0).collection])?;
                return Ok(outlets);
            }
            _ => return Err(wrong_inputs(site.spec, build, inputs.len())),
        };
        let step = self.add(site, action, inputs)?;
        Ok(self.outlets(site, step))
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
}

fn wrong_inputs(spec: &Spec, build: Build, count: usize) -> Error {
    let (problem, hint) = match (build, count) {
        _ if build.reads() => ("is a source, so it takes no input", "put it first in its chain, with no `input`"),
        (_, 0) => ("has no input", "name one with `input`, or put it after another step in a `type: chain`"),
        _ => ("takes one input", "to read several together, give `input` as a list"),
    };
    spec.error(format!("{} {problem}", spec.label())).with_help(hint)
}

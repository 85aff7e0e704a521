//! The graph of steps, and its optimisation.

use std::collections::{BTreeSet, HashSet};

use crate::hidden::is_hidden;
use crate::{Demand, Error, Flow, Kept, Place, Port, Restriction, Result, Role, Shape, Sink, Source, Transform};

/// One output of one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Collection {
    /// The step's number in the plan.
    pub step: usize,
    /// The output's number in the step.
    pub port: usize,
}

/// What a step does.
pub enum Action {
    /// Brings rows in.
    Source(Box<dyn Source>),
    /// Turns rows into rows.
    Transform(Box<dyn Transform>),
    /// Takes rows out.
    Sink(Box<dyn Sink>),
}

/// A node of the graph.
pub struct Step {
    /// Its name, which no other step has, and which its state is kept under.
    pub name: String,
    /// Where the pipeline's text defines it.
    pub place: Option<Place>,
    /// What it does.
    pub action: Action,
    /// What it reads.
    pub inputs: Vec<Collection>,
    /// What it gives.
    pub ports: Vec<Port>,
    /// What is read of each port, once the plan is optimised.
    pub demands: Vec<Demand>,
    /// How many exchanges lie before it. Steps of one stage are fused: a batch runs through them by plain calls.
    pub stage: usize,
}

impl Step {
    /// What gives its state meaning, if it keeps any.
    pub fn state_signature(&self) -> Option<String> {
        if let Action::Transform(transform) = &self.action { transform.state_signature() } else { None }
    }

    /// Whether it goes on in rounds once its input has ended.
    pub fn iterates(&self) -> bool {
        matches!(&self.action, Action::Transform(transform) if transform.iterates())
    }

    /// Says that `error` happened in this step.
    pub fn blame(&self, error: Error) -> Error {
        let error = error.within(&self.name);
        self.place.iter().fold(error, |error, place| error.at(place.clone()))
    }
}

/// A pipeline, as steps that each come after their inputs.
#[derive(Default)]
pub struct Plan {
    steps: Vec<Step>,
    names: HashSet<String>,
}

impl Plan {
    /// Adds a step, and gives its number. A name that is taken gets a number after it.
    pub fn add(
        &mut self,
        name: &str,
        place: Option<Place>,
        action: Action,
        mut inputs: Vec<Collection>,
    ) -> Result<usize> {
        for (number, input) in inputs.iter_mut().enumerate() {
            if let Action::Transform(transform) = &action
                && self.shape(*input).flow == Flow::Unbounded
                && let Some(guard) = transform.guard(number, self.kept(*input))
            {
                let step = self.add(&format!("{name}/Check"), place.clone(), Action::Transform(guard), vec![*input])?;
                *input = Collection { step, port: 0 };
            }
        }
        let (ports, exchanges) = match &action {
            Action::Source(source) => (source.ports(), false),
            Action::Transform(transform) => (transform.ports(), transform.exchanges()),
            Action::Sink(_) => (Vec::new(), false),
        };
        ports.iter().try_for_each(|port| check_names(&port.shape))?;
        let only_appends = matches!(&action, Action::Sink(sink) if !sink.applies_retractions());
        if only_appends && inputs.iter().any(|input| self.shape(*input).retracts) {
            let error = Error::pipeline("its input has retractions, and this sink can only append");
            return Err(error.with_help(
                "put `ToChangelog` before it, to write each retraction as a marked row; \
                 or use `WriteToDelta` with a `key`, which applies them",
            ));
        }
        let stage = inputs.iter().map(|input| self.steps[input.step].stage).max().unwrap_or(0) + usize::from(exchanges);
        let numbered = (2..).map(|number| format!("{name}#{number}"));
        let name = std::iter::once(name.to_owned())
            .chain(numbered)
            .find(|name| !self.names.contains(name))
            .unwrap_or_default();
        self.names.insert(name.clone());
        self.steps.push(Step {
            name,
            place,
            action,
            inputs,
            demands: vec![Demand::default(); ports.len()],
            ports,
            stage,
        });
        Ok(self.steps.len() - 1)
    }

    /// The steps, each after its inputs.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// What each step does, by its number, to make it ready to run.
    pub fn action_mut(&mut self, step: usize) -> &mut Action {
        &mut self.steps[step].action
    }

    /// The output that a collection comes from.
    pub fn port(&self, collection: Collection) -> &Port {
        &self.steps[collection.step].ports[collection.port]
    }

    /// What is known of a collection.
    pub fn shape(&self, collection: Collection) -> &Shape {
        &self.port(collection).shape
    }

    /// How much can be kept of a collection's rows that a step sets aside.
    pub fn kept(&self, collection: Collection) -> Kept {
        if self.steps[collection.step].stage == 0 { Kept::Whole } else { Kept::AsRead }
    }

    /// The sources.
    pub fn sources(&self) -> impl Iterator<Item = &dyn Source> {
        self.steps
            .iter()
            .filter_map(|step| if let Action::Source(source) = &step.action { Some(&**source) } else { None })
    }

    /// The sinks, with their steps.
    pub fn sinks(&self) -> impl Iterator<Item = (&Step, &dyn Sink)> {
        self.steps
            .iter()
            .filter_map(|step| if let Action::Sink(sink) = &step.action { Some((step, &**sink)) } else { None })
    }

    /// How the job as a whole runs.
    pub fn flow(&self) -> Flow {
        self.steps.iter().flat_map(|step| &step.ports).map(|port| port.shape.flow).max().unwrap_or_default()
    }

    /// Tells the sinks that the job will keep checkpoints. Called before [`Plan::optimize`].
    pub fn expect_checkpoints(&mut self) {
        for step in &mut self.steps {
            if let Action::Sink(sink) = &mut step.action {
                sink.expect_checkpoints();
            }
        }
    }

    /// Whether the job can be abandoned part of the way through and run again, with no one the wiser.
    pub fn can_start_over(&self) -> bool {
        self.flow() != Flow::Unbounded
            && self.sources().all(Source::can_reread)
            && !self.sinks().any(|(_, sink)| sink.is_immediate())
    }

    /// For each step, if it is a source, the bounded sources that should have ended before it is read.
    pub fn reading_order(&self) -> Vec<BTreeSet<usize>> {
        let mut origins: Vec<BTreeSet<usize>> = Vec::new();
        let mut awaited = vec![BTreeSet::new(); self.steps.len()];
        for (index, step) in self.steps.iter().enumerate() {
            let all: BTreeSet<usize> = step.inputs.iter().flat_map(|input| &origins[input.step]).copied().collect();
            if let Action::Transform(transform) = &step.action
                && let Some(first) = transform.first_input().map(|input| step.inputs[input])
                && self.shape(first).flow != Flow::Unbounded
            {
                // With what those wait for in turn, so that a cycle can be seen and left out.
                let early: BTreeSet<usize> = origins[first.step]
                    .iter()
                    .flat_map(|&source| awaited[source].iter().copied().chain([source]))
                    .collect();
                let late: BTreeSet<usize> = all.difference(&early).copied().collect();
                for (source, awaits) in awaited.iter_mut().enumerate() {
                    if !early.contains(&source) && (late.contains(&source) || !awaits.is_disjoint(&late)) {
                        awaits.extend(&early);
                    }
                }
            }
            origins.push(if step.inputs.is_empty() { [index].into() } else { all });
        }
        awaited
    }

    /// For a batch that needs only the start of its one source: a collection, and the rows of it that are enough.
    pub fn quota(&self) -> Option<(Collection, u64)> {
        if self.flow() != Flow::Batch || self.sources().count() > 1 || !self.sources().all(Source::is_read_in_order) {
            return None;
        }
        // Up to the limit, each step must feed the next and no other.
        for (index, step) in self.steps.iter().enumerate().skip(1) {
            let input = Collection { step: index - 1, port: 0 };
            let readers = self.steps.iter().flat_map(|step| &step.inputs).filter(|other| other.step == input.step);
            let Action::Transform(transform) = &step.action else { break };
            if step.inputs != [input] || readers.count() > 1 || self.steps[input.step].stage > 0 {
                break;
            }
            if let Some(rows) = transform.rows_needed() {
                return Some((input, rows));
            }
        }
        None
    }

    /// The outputs of late and rejected rows that nothing reads and that can have rows. Each needs a sink.
    pub fn unread_side_outputs(&self) -> Vec<Collection> {
        let read: HashSet<Collection> = self.steps.iter().flat_map(|step| step.inputs.iter().copied()).collect();
        let all = self
            .steps
            .iter()
            .enumerate()
            .flat_map(|(step, node)| (0..node.ports.len()).map(move |port| Collection { step, port }));
        let can_have_rows =
            |port: &Port| port.role == Role::Rejected || (port.role == Role::Late && port.shape.flow != Flow::Batch);
        all.filter(|collection| !read.contains(collection) && can_have_rows(self.port(*collection))).collect()
    }

    /// Checks the plan as a whole, and prunes its columns from the sinks back into the sources.
    pub fn optimize(&mut self) -> Result<()> {
        self.check_inputs_survive()?;
        self.check_no_feedback()?;
        self.check_outputs_survive()?;
        for index in (0..self.steps.len()).rev() {
            let restrictions = self.restrictions(index);
            let step = &mut self.steps[index];
            let needs = match &mut step.action {
                Action::Source(source) => {
                    source.restrict(restrictions);
                    source.prune(&step.demands).map(|()| Vec::new())
                }
                Action::Transform(transform) => transform.prune(&step.demands),
                Action::Sink(sink) => Ok(vec![sink.demand()]),
            };
            let needs = needs.map_err(|error| step.blame(error))?;
            let reaches_state =
                step.state_signature().is_some() || step.demands.iter().any(|demand| demand.reaches_state);
            for (input, need) in step.inputs.clone().into_iter().zip(needs) {
                let need = need.within(self.shape(input));
                let demand = &mut self.steps[input.step].demands[input.port];
                demand.extend(&need);
                demand.reaches_state |= reaches_state;
            }
        }
        Ok(())
    }

    /// What the filters that all of a source's rows go through ask of them. In a stream every row moves the watermark, and
    /// a source with a second output has rows to give there too.
    fn restrictions(&self, source: usize) -> Vec<Restriction> {
        let (mut rows, mut all) = (Collection { step: source, port: 0 }, Vec::new());
        let Step { action: Action::Source(_), ports, .. } = &self.steps[source] else { return all };
        while matches!(&ports[..], [only] if only.shape.flow == Flow::Batch) {
            let mut readers = self.steps.iter().enumerate().filter(|(_, step)| step.inputs.contains(&rows));
            let (Some((step, Step { action: Action::Transform(filter), .. })), None) = (readers.next(), readers.next())
            else {
                break;
            };
            let Some(more) = filter.restrictions() else { break };
            all.extend(more);
            rows.step = step;
        }
        all
    }

    fn check_inputs_survive(&self) -> Result<()> {
        let files = self.steps.iter().flat_map(|step| match &step.action {
            Action::Source(source) => source.files(),
            Action::Transform(transform) => transform.files(),
            Action::Sink(_) => Vec::new(),
        });
        for file in files {
            if let Some((step, _)) = self.sinks().find(|(_, sink)| sink.replaces(&file)) {
                let error = Error::pipeline(format!("its output would replace the input {}", file.display()));
                return Err(step.blame(error.with_help("write to another path")));
            }
        }
        Ok(())
    }

    fn check_no_feedback(&self) -> Result<()> {
        for (step, file) in self.sinks().filter_map(|(step, sink)| Some((step, sink.added_file()?))) {
            let mut is_fed: Vec<bool> = Vec::new();
            for other in &self.steps {
                let watches = matches!(&other.action, Action::Source(source) if source.watches(&file));
                is_fed.push(watches || other.inputs.iter().any(|input| is_fed[input.step]));
            }
            if step.inputs.iter().any(|input| is_fed[input.step]) {
                let error = Error::pipeline("its files would be read back by the source that it follows, without end");
                return Err(step.blame(error.with_help("write to a path that is not watched")));
            }
        }
        Ok(())
    }

    fn check_outputs_survive(&self) -> Result<()> {
        for (owner, file) in self.sinks().filter_map(|(step, sink)| Some((&step.name, sink.first_file()?))) {
            if let Some((step, _)) = self.sinks().find(|(step, sink)| step.name != *owner && sink.replaces(&file)) {
                let error = Error::pipeline(format!("its output would replace that of {owner}"));
                return Err(step.blame(error.with_help("give each its own path, or join their inputs with `Flatten`")));
            }
        }
        Ok(())
    }
}

fn check_names(shape: &Shape) -> Result<()> {
    let mut seen = HashSet::new();
    for name in shape.fields.iter().map(|field| field.name()) {
        if is_hidden(name) {
            return Err(
                Error::pipeline(format!("the column name {name:?} starts with a NUL character")).with_help("rename it")
            );
        }
        if !seen.insert(name) {
            return Err(Error::pipeline(format!("its output would have two columns named `{name}`"))
                .with_help("rename or drop one")
                .about(name));
        }
    }
    Ok(())
}

//! The names that the steps of one group can refer to, and the order in which to plan those steps.

use std::collections::HashMap;

use penstock_plan::{Collection, Error, Result, suggest};

use crate::spec::{Body, Group, Spec};
use crate::tree::Node;

/// One output of a step or a group.
#[derive(Clone)]
pub struct Outlet {
    pub tag: String,
    pub collection: Collection,
    /// It holds late or rejected rows, so a bare name does not mean it.
    pub is_side: bool,
}

/// The inputs of a step or a group, by alias.
pub type Inlets = Vec<(String, Collection)>;

/// A step that something reads, by its place in the group, and the tag that names the output.
pub type Use<'a> = (usize, Option<&'a str>);

enum Target<'a> {
    Inlet(Collection),
    Step(usize, Option<&'a str>),
}

/// A group whose steps are being planned.
pub struct Scope<'a> {
    group: &'a Group,
    pub inlets: Inlets,
    /// How many of the first steps are each fed by the one before.
    pub chained: usize,
    steps_by_name: HashMap<&'a str, Vec<usize>>,
    /// The outputs of each step; empty until it is planned.
    pub outlets: Vec<Vec<Outlet>>,
}

impl<'a> Scope<'a> {
    pub fn new(group: &'a Group, inlets: Inlets) -> Self {
        let mut steps_by_name: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, step) in group.steps.iter().enumerate() {
            let name = step.name.as_ref().filter(|name| **name != step.type_name);
            for name in name.into_iter().chain([&step.type_name]) {
                steps_by_name.entry(name).or_default().push(index);
            }
        }
        let acts_as_chain = !inlets.is_empty() && group.steps.iter().all(|step| step.inputs.is_none());
        let chained = if acts_as_chain { group.steps.len() } else { group.chained };
        Self { group, inlets, chained, steps_by_name, outlets: vec![Vec::new(); group.steps.len()] }
    }

    /// The steps, each after those that it reads, and otherwise as they were written.
    pub fn order(&self) -> Result<Vec<usize>> {
        let count = self.group.steps.len();
        let mut waiting_for = (0..count).map(|step| self.upstream(step)).collect::<Result<Vec<_>>>()?;
        let (mut order, mut entered, mut placed) = (Vec::new(), vec![false; count], vec![false; count]);
        for start in 0..count {
            let mut path = vec![start];
            while let Some(&step) = path.last().filter(|step| !placed[**step]) {
                entered[step] = true;
                match waiting_for[step].pop() {
                    Some(upstream) if placed[upstream] => {}
                    Some(upstream) if entered[upstream] => return Err(self.cycle(&path, upstream)),
                    Some(upstream) => path.push(upstream),
                    None => {
                        placed[step] = true;
                        order.extend(path.pop());
                    }
                }
            }
        }
        Ok(order)
    }

    /// The steps that one reads, last first.
    fn upstream(&self, step: usize) -> Result<Vec<usize>> {
        Ok(self.uses(step)?.into_iter().rev().map(|(upstream, _)| upstream).collect())
    }

    /// The outputs that a step reads.
    pub fn uses(&self, step: usize) -> Result<Vec<Use<'a>>> {
        let mut uses = Vec::from_iter(step.checked_sub(1).filter(|_| step < self.chained).map(|before| (before, None)));
        for reference in references(&self.group.steps[step]) {
            if let Target::Step(upstream, tag) = self.target(reference)? {
                uses.push((upstream, tag));
            }
        }
        Ok(uses)
    }

    /// The step and the tag that a reference names.
    pub fn step_of<'n>(&self, reference: &'n Node) -> Result<Use<'n>> {
        match self.target(reference)? {
            Target::Step(step, tag) => Ok((step, tag)),
            Target::Inlet(_) => Err(reference.expected("a step's name")),
        }
    }

    fn cycle(&self, path: &[usize], first: usize) -> Error {
        let members = path.iter().skip_while(|step| **step != first).chain([&first]);
        let mut names: Vec<&str> = members.map(|step| self.group.steps[*step].short_name()).collect();
        names.reverse();
        let error = Error::pipeline(format!("these steps form a cycle: {}", names.join(" -> ")));
        let closer = &self.group.steps[path.last().copied().unwrap_or(first)];
        let closes = |reference: &&Node| matches!(self.target(reference), Ok(Target::Step(step, _)) if step == first);
        let place = references(closer).find(closes).map_or(&closer.place, |reference| &reference.place);
        error.with_help("a step can't read its own output, even by way of others").at(place.clone())
    }

    fn target<'n>(&self, reference: &'n Node) -> Result<Target<'n>> {
        let text = reference.as_text().ok_or_else(|| reference.expected("a step's name"))?;
        if let Some((_, collection)) = self.inlets.iter().find(|(alias, _)| alias == text) {
            return Ok(Target::Inlet(*collection));
        }
        let (name, tag) = match text.rsplit_once('.') {
            Some((name, tag)) if !self.steps_by_name.contains_key(text) => (name, Some(tag)),
            _ => (text, None),
        };
        match self.steps_by_name.get(name).map(Vec::as_slice) {
            Some([step]) => Ok(Target::Step(*step, tag)),
            Some(steps) => {
                let error = reference.error(format!("`{name}` is ambiguous: it matches {} steps", steps.len()));
                Err(error.with_help("give each a `name` of its own, and refer to that"))
            }
            None => {
                let aliases = self.inlets.iter().map(|(alias, _)| alias.as_str());
                let hint = suggest(name, self.group.steps.iter().map(Spec::short_name).chain(aliases));
                Err(reference.error(format!("no step named `{name}`")).with_help(hint))
            }
        }
    }

    /// The rows that a reference means. Its step must have been planned.
    pub fn resolve(&self, reference: &Node) -> Result<Outlet> {
        match self.target(reference)? {
            Target::Inlet(collection) => Ok(Outlet { tag: String::new(), collection, is_side: false }),
            Target::Step(step, tag) => self.output(step, tag).map_err(|error| error.at(reference.place.clone())),
        }
    }

    /// The output of a step that has this tag, or with none, its one main output.
    pub fn output(&self, step: usize, tag: Option<&str>) -> Result<Outlet> {
        let (spec, outlets) = (&self.group.steps[step], &self.outlets[step]);
        let tags = || outlets.iter().map(|outlet| outlet.tag.as_str()).filter(|tag| !tag.is_empty());
        if let Some(outlet) = outlets.iter().find(|outlet| Some(outlet.tag.as_str()) == tag) {
            return Ok(outlet.clone());
        }
        let main: Vec<&Outlet> = outlets.iter().filter(|outlet| !outlet.is_side || outlets.len() == 1).collect();
        let (message, hint) = match (tag, &main[..]) {
            (None, [outlet]) => return Ok((*outlet).clone()),
            (Some("good"), [outlet]) if outlet.tag.is_empty() => return Ok((*outlet).clone()),
            _ if outlets.is_empty() => (
                "has no output".into(),
                match &spec.body {
                    Body::Group(_) => "say what it gives with `output`".into(),
                    _ => "read the step before it instead".into(),
                },
            ),
            (Some(tag), _) if tags().next().is_none() => {
                (format!("has no output `{tag}`"), format!("it has one output: `{}`", spec.short_name()))
            }
            (Some(tag), _) => (format!("has no output `{tag}`"), suggest(tag, tags())),
            (None, _) => {
                let choices: Vec<String> = tags().map(|tag| format!("`{}.{tag}`", spec.short_name())).collect();
                ("has several outputs".into(), format!("name one as the `input`: {}", choices.join(", ")))
            }
        };
        Err(Error::pipeline(format!("{} {message}", spec.label())).with_help(hint))
    }

    /// What the group gives, once all its steps are planned.
    pub fn into_outputs(mut self) -> Result<Vec<Outlet>> {
        let Some(output) = &self.group.output else {
            return Ok(self.outlets.pop().filter(|_| self.chained > 0).unwrap_or_default());
        };
        match output.as_map() {
            Some(entries) => entries.iter().map(|entry| self.export(&entry.key, &entry.node)).collect(),
            None => Ok(vec![self.export("", output)?]),
        }
    }

    fn export(&self, tag: &str, reference: &Node) -> Result<Outlet> {
        // A chain names its outputs by the tags of its last step.
        let of_last = reference.as_text().filter(|_| self.chained > 0);
        let of_last = of_last.and_then(|tag| self.output(self.outlets.len() - 1, Some(tag)).ok());
        Ok(Outlet { tag: tag.into(), ..of_last.map_or_else(|| self.resolve(reference), Ok)? })
    }
}

fn references(spec: &Spec) -> impl Iterator<Item = &Node> {
    spec.inputs.iter().flatten().flat_map(|input| &input.references)
}

//! Beam's `MLTransform`: scaling, buckets, vocabularies, n-grams, hashing and TF-IDF, with the meanings that they have
//! in TensorFlow Transform.
//!
//! An operation that learns has its values counted by a grouping, and what it learns is worked out from the counts in
//! order (`learn`). The rows wait for that on their own workers (`hold`), and are then mapped (`map`). An operation
//! that learns from what another gives takes another such round. The `artifact` holds all that was learnt.

mod artifact;
mod gaussian;
mod hold;
mod learn;
mod map;
mod moments;
mod recipe;
mod text;

use std::sync::Arc;

use arrow::array::RecordBatch;
use penstock_expr::{Expr, Language};
use penstock_operators::rowwise::{Filter, Flatten};
use penstock_plan::{Action, Collection, Demand, Error, Flow, Result, Shape, Use, stored};

use crate::Steps;
use crate::require::{Rule, require};
use crate::steps::{Local, with_column};
use artifact::{Artifact, ArtifactSink};
use hold::Hold;
use map::Mapper;
use recipe::{Learnt, Operation};
pub use recipe::{RECIPES, Recipe};

/// The config of `MLTransform`.
pub struct MlTransform {
    /// What it does.
    pub job: Job,
    /// The tag of its error output.
    pub errors: Option<String>,
}

/// Where an `MLTransform` gets its operations.
pub enum Job {
    /// It learns them from its input.
    Learn {
        /// Each column with what is done to it, in turn.
        operations: Vec<(String, Recipe)>,
        /// The folder that they are saved in, when the job succeeds.
        location: Option<String>,
    },
    /// It applies those that were saved in a folder.
    Apply(String),
}

impl MlTransform {
    /// Adds its steps.
    pub fn plan(self, steps: &mut Steps, rows: Collection) -> Result<Collection> {
        let (mut operations, location) = match self.job {
            Job::Apply(location) => (Artifact::read(&location)?.operations, None),
            Job::Learn { operations, location } => (operations.into_iter().map(Operation::new).collect(), location),
        };
        let input = steps.shape(rows);
        let (shapes, rules) = check(&mut operations, &input)?;
        if let Some(operation) = operations.iter().find(|operation| operation.must_learn() && input.flow != Flow::Batch)
        {
            return Err(Error::pipeline(format!("{operation} learns from all the rows, and a stream has no last row"))
                .with_help(
                    "learn in a batch job with `write_artifact_location`, and give this one `read_artifact_location`",
                )
                .about(operation.recipe.name()));
        }
        let rows = require(steps, rows, rules, self.errors)?;
        let mut rounds = Rounds { steps, operations: &operations, shapes, rows, applied: 0, lessons: Vec::new() };
        for (index, operation) in operations.iter().enumerate().filter(|(_, operation)| operation.must_learn()) {
            if operations[rounds.applied..index].iter().any(|earlier| earlier.writes().contains(&operation.column)) {
                rounds.apply_until(index)?;
            }
            rounds.lessons.push((index, learn::plan(rounds.steps, rounds.rows, index, operation)?));
        }
        rounds.apply_until(operations.len())?;
        location.filter(|_| rounds.steps.writes).iter().try_for_each(|location| rounds.save(location))?;
        Ok(rounds.rows)
    }
}

/// Fits the operations to their input. Gives the shape after each, and what the input's values have to be.
fn check(operations: &mut [Operation], input: &Shape) -> Result<(Vec<Shape>, Vec<Rule>)> {
    let (mut shapes, mut rules, mut shape) = (Vec::new(), Vec::new(), input.clone());
    for index in 0..operations.len() {
        let (earlier, [operation, ..]) = operations.split_at_mut(index) else { break };
        let field = shape.field(&operation.column)?.clone();
        operation.column = field.name().clone();
        let maker = earlier.iter().rposition(|earlier| earlier.writes().contains(&operation.column));
        let types = operation.fit(&field, maker.map(|maker| (maker, &earlier[maker].recipe)))?;
        if maker.is_none() {
            let mut rule = Rule::new(&field, operation.recipe.allowed())?;
            rule.longest = operation.longest();
            rules.push(rule);
        }
        shape = operation.writes().iter().zip(types).fold(shape, |shape, (name, to)| with_column(&shape, name, to));
        shapes.push(shape.clone());
    }
    Ok((shapes, rules))
}

struct Rounds<'a, 'b> {
    steps: &'a mut Steps<'b>,
    operations: &'a [Operation],
    /// The shape after each operation.
    shapes: Vec<Shape>,
    /// The rows after the first `applied` operations.
    rows: Collection,
    applied: usize,
    /// The operations that learn, by number, each with the one row that says what it learnt.
    lessons: Vec<(usize, Collection)>,
}

impl Rounds<'_, '_> {
    fn apply_until(&mut self, end: usize) -> Result<()> {
        let range = std::mem::replace(&mut self.applied, end)..end;
        let Some(output) = self.shapes[range.clone()].last().cloned() else { return Ok(()) };
        let round = Round { operations: self.operations.to_vec(), range };
        let (input, name) = (self.steps.shape(self.rows), format!("apply {end}"));
        let is_needed =
            |index: &usize| round.range.contains(index) || round.own().any(|own| own.vocabulary == Some(*index));
        let lessons = self.lessons.iter().filter(|(index, _)| is_needed(index)).map(|(_, lesson)| *lesson);
        let inputs: Vec<Collection> = [self.rows].into_iter().chain(lessons).collect();
        let step: Box<dyn penstock_plan::Transform> = if inputs.len() > 1 {
            Box::new(Hold::new(input, output, round, inputs.len() - 1))
        } else {
            let mapper = Arc::new(Mapper::new(&round)?);
            let map = move |batch: &RecordBatch, wanted: &Demand| mapper.map(batch, wanted);
            let step = Local::mapping(round.description(), (&input, output), map);
            Box::new(step.writing(round.writes()).reading_all(&round.reads()))
        };
        self.rows = self.steps.act(&name, Action::Transform(step), inputs)?;
        Ok(())
    }

    fn save(&mut self, location: &str) -> Result<()> {
        let lessons: Vec<Collection> = self.lessons.iter().map(|(_, lesson)| *lesson).collect();
        let lessons = if lessons.is_empty() {
            let shape = self.steps.shape(self.rows);
            self.steps.then(
                "learnt",
                self.rows,
                Filter::new(&shape, Expr::predicate("false", Language::Sql, &shape)?)?,
            )?
        } else {
            let flatten =
                Flatten::new(&lessons.iter().map(|lesson| self.steps.plan.shape(*lesson)).collect::<Vec<_>>())?;
            self.steps.act("learnt", Action::Transform(Box::new(flatten)), lessons)?
        };
        let sink = ArtifactSink::new(location, self.operations.to_vec())?;
        let (noted, shapes) = (sink.lessons.clone(), (&self.steps.shape(lessons), Shape::default()));
        let note = Local::new("keep what was learnt".into(), shapes, move |_| Ok(noted.clone()));
        let lessons = self.steps.then("keep", lessons, note.reading(learn::LESSON, Use::Carried))?;
        self.steps.act("artifact", Action::Sink(Box::new(sink)), vec![lessons]).map(drop)
    }
}

/// The operations that one step applies.
#[derive(Clone)]
struct Round {
    /// All of the transform's.
    operations: Vec<Operation>,
    range: std::ops::Range<usize>,
}

impl Round {
    fn own(&self) -> impl Iterator<Item = &Operation> {
        self.operations[self.range.clone()].iter()
    }

    fn description(&self) -> String {
        self.own().map(ToString::to_string).collect::<Vec<_>>().join("; ")
    }

    fn writes(&self) -> Vec<String> {
        self.own().flat_map(Operation::writes).collect()
    }

    /// What it reads of its input.
    fn reads(&self) -> Demand {
        let mut reads = Demand::default();
        for operation in self.operations[self.range.clone()].iter().rev() {
            operation.writes().iter().for_each(|name| reads.remove(name));
            reads.add(&operation.column, operation.recipe.usage());
        }
        reads
    }
}

/// Takes in a row that [`learn::plan`] made.
fn note_lesson(operations: &mut [Operation], lesson: &str) -> Result<()> {
    let (index, learnt): (usize, Learnt) = stored::read(lesson)?;
    operations.get_mut(index).ok_or_else(|| Error::internal("no operation learnt this"))?.learnt = Some(learnt);
    Ok(())
}

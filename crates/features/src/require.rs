//! Sets aside the rows whose values a transform can't use, so that no later step meets a null or makes a NaN.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Field};
use penstock_expr::Expr;
use penstock_operators::rowwise::{ErrorOutput, Fallible, Screen};
use penstock_plan::{Action, Collection, Demand, Error, Operator, Output, Port, Result, Shape, Transform, Use, Worker};

use crate::Steps;
use crate::columns::{Items, any_as_lists, floats};

/// The squares of larger numbers, and sums of those, would overflow.
const GREATEST: f64 = 1e140;

/// What a column may hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Allowed {
    /// Anything but null.
    Values,
    /// Finite numbers.
    Finite,
    /// Those, and NaN.
    FiniteOrNan,
    /// Those, and null.
    FiniteOrMissing,
    /// Any numbers.
    Numbers,
}

#[derive(Clone)]
pub struct Rule {
    name: String,
    value: Expr,
    allowed: Allowed,
    /// The most items that a list may have.
    pub longest: usize,
}

impl Rule {
    pub fn new(field: &Field, allowed: Allowed) -> Result<Self> {
        let is_cast = allowed != Allowed::Values && !field.data_type().is_nested();
        let value = if is_cast { Expr::column(field).cast(&DataType::Float64)? } else { Expr::column(field) };
        Ok(Self::on(field.name(), value, allowed))
    }

    /// One for a value that is made from the column `name`.
    pub fn on(name: &str, value: Expr, allowed: Allowed) -> Self {
        Self { name: name.into(), value, allowed, longest: usize::MAX }
    }

    fn takes(&self, number: f64) -> bool {
        number.abs() <= GREATEST
            || self.allowed == Allowed::Numbers
            || (number.is_nan() && self.allowed != Allowed::Finite)
    }

    fn check(&self, screen: &mut Screen) -> Result<()> {
        let column = any_as_lists(&screen.evaluate(&self.value)?)?;
        let items = Items::of(&column);
        let numbers = (self.allowed != Allowed::Values).then(|| floats(&items.values)).transpose()?;
        let nulls = |values: &dyn Array| values.logical_nulls().filter(|_| self.allowed != Allowed::FiniteOrMissing);
        let (null_rows, null_items) = (nulls(&column), nulls(&items.values));
        let verb = if items.offsets.is_some() { "holds" } else { "is" };
        let is_clean = [&null_rows, &null_items].iter().all(|nulls| nulls.iter().all(|nulls| nulls.null_count() == 0))
            && self.longest == usize::MAX
            && numbers.iter().all(|numbers| numbers.values().iter().all(|number| self.takes(*number)));
        for (row, places) in items.rows().enumerate().take_while(|_| !is_clean) {
            let numbers =
                numbers.iter().flat_map(|all| places.clone().filter(|at| all.is_valid(*at)).map(|at| all.value(at)));
            let (fault, cure) = if null_rows.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                ("is null".into(), "fill it with `Impute`")
            } else if null_items.as_ref().is_some_and(|nulls| places.clone().any(|at| nulls.is_null(at))) {
                ("holds a null".into(), "correct it")
            } else if let Some(number) = numbers.into_iter().find(|number| !self.takes(*number)) {
                (format!("{verb} {number:e}"), if number.is_nan() { "fill it with `Impute`" } else { "correct it" })
            } else if places.len() > self.longest {
                (format!("has {} items, and only {} were learnt", places.len(), self.longest), "correct it")
            } else {
                continue;
            };
            let error = Error::data(format!("`{}` {fault}", self.name));
            screen.reject(row, error.with_help(format!("{cure}, or set such rows aside with `error_handling`")))?;
        }
        Ok(())
    }
}

/// Adds the step, with the error output `errors` if that is given.
pub fn require(steps: &mut Steps, rows: Collection, rules: Vec<Rule>, errors: Option<String>) -> Result<Collection> {
    let shape = steps.shape(rows);
    let step = Require { shape: shape.clone(), rules, wanted: Demand::default(), errors: ErrorOutput::default() };
    steps.act("check", Action::Transform(step.handling_errors(&shape, errors)?), vec![rows])
}

#[derive(Clone)]
struct Require {
    shape: Shape,
    rules: Vec<Rule>,
    wanted: Demand,
    errors: ErrorOutput,
}

impl Fallible for Require {
    fn error_output(&mut self) -> &mut ErrorOutput {
        &mut self.errors
    }

    fn can_fail(&self) -> bool {
        !self.rules.is_empty()
    }
}

impl Transform for Require {
    fn describe(&self) -> String {
        let names: Vec<&str> = self.rules.iter().map(|rule| &*rule.name).collect();
        format!("check the values of {}", if names.is_empty() { "no column".into() } else { names.join(", ") })
    }

    fn ports(&self) -> Vec<Port> {
        self.errors.after([Port::main(self.shape.clone())])
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.wanted = outputs[0].clone();
        let mut needed = self.wanted.clone();
        for rule in &self.rules {
            rule.value.add_to(&mut needed, if rule.allowed == Allowed::Values { Use::Carried } else { Use::Computed });
        }
        Ok(self.errors.prune(outputs, needed))
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Require {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let mut screen = self.errors.screen(&batch);
        self.rules.iter().try_for_each(|rule| rule.check(&mut screen))?;
        screen.emit(self.wanted.project(&batch)?, output)
    }
}

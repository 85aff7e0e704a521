//! A compiled expression, and what it says when it fails.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Field};
use penstock_plan::{Demand, Error, ErrorKind, Result, Shape, Use, hidden, nearest, types};
use penstock_script::{Interpreter, OnError, RowError};

use crate::node::{Node, Rows};
use crate::script::{Call, Script};
use crate::{bind, rules, syntax};

/// The most characters of an expression, a row or a value that a message shows.
const SHOWN: usize = 300;

/// What an expression is written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    /// SQL expressions in which, as in Beam's `generic`, `"text"` is a string, `==` and `!=` treat null as a value,
    /// and `7 / 2` is 3.5.
    #[default]
    Generic,
    /// Beam's `sql`, in which `7 / 2` is 3.
    Sql,
    /// Python, as the `python3` on `PATH` has it.
    Python,
    /// JavaScript.
    JavaScript,
}

impl Language {
    /// What runs it, if it is a language of scripts.
    pub fn interpreter(self) -> Option<Interpreter> {
        match self {
            Self::Generic | Self::Sql => None,
            Self::Python => Some(Interpreter::Python),
            Self::JavaScript => Some(Interpreter::JavaScript),
        }
    }
}

/// A function from a batch to a column, checked against the shape of its input.
#[derive(Clone)]
pub struct Expr {
    text: Arc<str>,
    node: Node,
    columns: Arc<BTreeSet<String>>,
    /// The script whose results `node` reads, if it is one.
    call: Option<Arc<Call>>,
}

impl Expr {
    /// Compiles `text` for rows of `shape`. Text that is just a column's name is that column, however it is spelt.
    pub fn compile(text: &str, language: Language, shape: &Shape) -> Result<Self> {
        if let Ok(field) = shape.field(text).or_else(|_| shape.field(text.trim())) {
            return Ok(Self::column(field));
        }
        if let Some(interpreter) = language.interpreter() {
            return Script::expression(interpreter, text).compile(shape);
        }
        syntax::with_deep_stack(text, || {
            let tree = syntax::parse(text, language, shape).map_err(|error| offer_column(error, text, shape))?;
            bind::expression(&tree, text.trim(), language, shape)
        })
    }

    /// Compiles a condition. It is never null: null, zero, and empty text or lists are false.
    pub fn predicate(text: &str, language: Language, shape: &Shape) -> Result<Self> {
        match language.interpreter().filter(|_| shape.field(text).is_err()) {
            Some(interpreter) => Script::expression(interpreter, text).predicate(shape),
            None => Ok(Self::compile(text, language, shape)?.truthy()),
        }
    }

    /// A column, as it is.
    pub fn column(field: &Field) -> Self {
        Self::new(field.name(), Node::column(field.name(), field.data_type().clone()), [field.name().clone()].into())
    }

    pub(crate) fn new(text: &str, node: Node, columns: BTreeSet<String>) -> Self {
        Self { text: text.into(), node, columns: Arc::new(columns), call: None }
    }

    pub(crate) fn of_call(call: Call) -> Self {
        let expr = Self::new(&call.text(), call.results(), call.columns.iter().cloned().collect());
        Self { call: Some(Arc::new(call)), ..expr }
    }

    pub(crate) fn node(&self) -> &Node {
        &self.node
    }

    /// The same expression, computed by a node that was built on its own.
    pub(crate) fn with_node(&self, node: Node) -> Self {
        Self { node, ..self.clone() }
    }

    /// Whether its value counts as true, as [`Expr::predicate`] has it.
    #[must_use]
    pub fn truthy(&self) -> Self {
        self.with_node(rules::truthy(self.node.clone()))
    }

    /// Its value as `CAST` would give it.
    pub fn cast(&self, to: &DataType) -> Result<Self> {
        Ok(self.with_node(rules::cast(self.node.clone(), to)?))
    }

    /// A value that sorts as it should. Those of the type `any` go by kind (booleans, numbers, text, lists, objects)
    /// and then by value, and any other is itself.
    #[must_use]
    pub fn sort_key(&self) -> Self {
        if self.data_type() != &types::ANY {
            return self.clone();
        }
        self.with_node(rules::sort_key(self.node.clone()))
    }

    /// Its values, which are of the type `any`, as lists.
    #[must_use]
    pub fn any_as_lists(&self) -> Self {
        self.with_node(rules::any_as_lists(self.node.clone()))
    }

    /// The type of its values.
    pub fn data_type(&self) -> &DataType {
        self.node.data_type()
    }

    /// The column's name, if it is no more than a column.
    pub fn as_column(&self) -> Option<&str> {
        self.node.as_column().filter(|_| self.call.is_none())
    }

    /// The column's name, if it is no more than a column, or one cast to a timestamp.
    pub fn as_instant(&self) -> Option<&str> {
        self.as_column().or(self.node.instant_of.as_deref().filter(|_| self.call.is_none()))
    }

    /// Whether it gives the event time of the rows of `shape`.
    pub fn is_event_time(&self, shape: &Shape) -> bool {
        shape.timed && shape.time_column.is_some() && self.as_instant() == shape.time_column.as_deref()
    }

    /// Whether it can give two answers for one row, as `random()` and `now()` do.
    pub fn is_volatile(&self) -> bool {
        self.node.is_volatile() || self.call.as_ref().is_some_and(|call| call.is_volatile())
    }

    /// Whether some row could make it fail.
    pub fn can_fail(&self) -> bool {
        self.node.can_fail() || self.call.is_some()
    }

    /// Asks for the columns that it reads, where `usage` is what is done with its value.
    pub fn add_to(&self, demand: &mut Demand, usage: Use) {
        let usage = if self.as_column().is_some() { usage } else { Use::Computed };
        self.columns.iter().for_each(|name| demand.add(name, usage));
    }

    /// Its value for each row. A failure shows the first row that causes it.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let (batch, errors) = self.run_script(batch, OnError::Stop)?;
        if let Some(RowError { row, message, stack }) = errors.first() {
            // A stack of one line names no place in the script.
            let error = Error::data(if stack.contains('\n') { format!("{message}\n{stack}") } else { message.clone() });
            return Err(error.within(self.failure(self.operands(&batch.slice(*row, 1)))));
        }
        self.values(&batch).map_err(|error| self.explain(error, &batch))
    }

    /// Its value for each row, with null for those that fail, and what is wrong with each of them, in row order.
    pub fn try_evaluate(&self, batch: &RecordBatch) -> Result<(ArrayRef, Vec<RowError>)> {
        let (batch, mut errors) = self.run_script(batch, OnError::Continue)?;
        let (mut values, failed) = self.node.try_values(&batch)?;
        if !errors.is_empty() && !values.data_type().is_null() {
            let mut has_failed = vec![false; values.len()];
            errors.iter().for_each(|error| has_failed[error.row] = true);
            values = nullif(&values, &has_failed.into())?;
        }
        errors.extend(failed.into_iter().map(|(row, error)| RowError {
            row,
            message: error.message().into(),
            stack: format!("in `{}`: {error}", self.label()),
        }));
        errors.sort_by_key(|error| error.row);
        errors.dedup_by_key(|error| error.row);
        Ok((values, errors))
    }

    /// The batch that its node reads, which for a script has the script's results too.
    fn run_script<'a>(
        &self,
        batch: &'a RecordBatch,
        on_error: OnError,
    ) -> Result<(Cow<'a, RecordBatch>, Vec<RowError>)> {
        let Some(call) = &self.call else { return Ok((Cow::Borrowed(batch), Vec::new())) };
        let (results, errors) = call.run(batch, on_error)?;
        Ok((Cow::Owned(Call::with_results(batch, results)?), errors))
    }

    /// Its text, or for a script of many lines, the line that starts its function.
    fn label(&self) -> String {
        let start = self
            .text
            .lines()
            .rfind(|line| ["def ", "class ", "lambda ", "function"].iter().any(|word| line.starts_with(word)));
        match start.or(self.text.lines().next()) {
            Some(line) if self.call.is_some() && line.len() < self.text.len() => format!("{} ...", abridge(line)),
            _ => abridge(&self.text),
        }
    }

    fn failure(&self, operands: Option<String>) -> String {
        let row = operands.map(|operands| format!(" on {}", abridge(&operands)));
        format!("`{}` failed{}", self.label(), row.unwrap_or_default())
    }

    fn values(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.node.values(&Rows::Batch(batch))
    }

    #[cold]
    fn explain(&self, error: Error, batch: &RecordBatch) -> Error {
        let row = self.first_failing_row(batch);
        match self.values(&row) {
            Err(error) if error.kind() == ErrorKind::Data => error.within(self.failure(self.operands(&row))),
            _ => error.within(self.failure(None)),
        }
    }

    /// Halves the batch until one row is left, which costs about as much as evaluating it once.
    fn first_failing_row(&self, batch: &RecordBatch) -> RecordBatch {
        let mut suspects = batch.clone();
        while suspects.num_rows() > 1 {
            let half = suspects.num_rows() / 2;
            let front = suspects.slice(0, half);
            suspects =
                if self.values(&front).is_err() { front } else { suspects.slice(half, suspects.num_rows() - half) };
        }
        suspects
    }

    /// The values that it reads of one row, as JSON.
    fn operands(&self, row: &RecordBatch) -> Option<String> {
        let read = self.columns.iter().filter_map(|name| Some((name, row.column_by_name(name)?.clone())));
        let read = hidden::batch(row.num_rows(), read).ok().filter(|read| read.num_columns() > 0)?;
        Some(penstock_values::to_json_rows(&read).ok()?.first()?.to_string())
    }
}

/// A script says how it is run. The alternate form, `{:#}`, is just the whole text, which can be stored.
impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.call.as_ref().filter(|_| !f.alternate()) {
            Some(call) => write!(f, "{} [{}]", self.label(), call.path()),
            None => f.write_str(&self.text),
        }
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`: {}", self.text, self.data_type())
    }
}

/// Text that does not parse may be a slip for a column whose name has spaces.
fn offer_column(error: Error, text: &str, shape: &Shape) -> Error {
    let names = shape.fields.iter().map(|field| field.name().as_str());
    match nearest(text, names.filter(|name| name.contains(' ') && text.len() <= SHOWN)) {
        Some(name) => error.with_help(format!("did you mean the column `{name}`? In an expression it needs backticks")),
        None => error,
    }
}

/// `text`, cut short if it would swamp a message.
pub(crate) fn abridge(text: &str) -> String {
    text.char_indices().nth(SHOWN).map_or_else(|| text.into(), |(end, _)| format!("{}...", &text[..end]))
}

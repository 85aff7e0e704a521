//! A compiled expression, and what it says when it fails.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field};
use penstock_plan::{Demand, Error, ErrorKind, Result, Shape, Use, hidden, nearest};

use crate::node::{Node, Rows};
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
}

/// Why one row has no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowError {
    /// The row's place in its batch.
    pub row: usize,
    /// What went wrong. From a script, it is the exception as its language shows it.
    pub message: String,
    /// Where it went wrong. From a script, it is the traceback.
    pub stack: String,
}

/// A function from a batch to a column, checked against the shape of its input.
#[derive(Clone)]
pub struct Expr {
    text: Arc<str>,
    node: Node,
    columns: Arc<BTreeSet<String>>,
}

impl Expr {
    /// Compiles `text` for rows of `shape`. Text that is just a column's name is that column, however it is spelt.
    pub fn compile(text: &str, language: Language, shape: &Shape) -> Result<Self> {
        if let Ok(field) = shape.field(text).or_else(|_| shape.field(text.trim())) {
            return Ok(Self::column(field));
        }
        syntax::with_deep_stack(text, || {
            let tree = syntax::parse(text, language, shape).map_err(|error| offer_column(error, text, shape))?;
            bind::expression(&tree, text.trim(), language, shape)
        })
    }

    /// Compiles a condition. It is never null: null, zero, and empty text or lists are false.
    pub fn predicate(text: &str, language: Language, shape: &Shape) -> Result<Self> {
        Ok(Self::compile(text, language, shape)?.truthy())
    }

    /// A column, as it is.
    pub fn column(field: &Field) -> Self {
        Self::new(field.name(), Node::column(field.name(), field.data_type().clone()), [field.name().clone()].into())
    }

    pub(crate) fn new(text: &str, node: Node, columns: BTreeSet<String>) -> Self {
        Self { text: text.into(), node, columns: Arc::new(columns) }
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

    /// The type of its values.
    pub fn data_type(&self) -> &DataType {
        self.node.data_type()
    }

    /// The column's name, if it is no more than a column.
    pub fn as_column(&self) -> Option<&str> {
        self.node.as_column()
    }

    /// Whether it can give two answers for one row, as `random()` and `now()` do.
    pub fn is_volatile(&self) -> bool {
        self.node.is_volatile()
    }

    /// Asks for the columns that it reads, where `usage` is what is done with its value.
    pub fn add_to(&self, demand: &mut Demand, usage: Use) {
        let usage = if self.as_column().is_some() { usage } else { Use::Computed };
        self.columns.iter().for_each(|name| demand.add(name, usage));
    }

    /// Its value for each row. A failure shows the first row that causes it.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.values(batch).map_err(|error| self.explain(error, batch))
    }

    /// Its value for each row, with null for those that fail, and what is wrong with each of them, in row order.
    pub fn try_evaluate(&self, batch: &RecordBatch) -> Result<(ArrayRef, Vec<RowError>)> {
        let (values, failed) = self.node.try_values(batch)?;
        let stack = |error: &Error| format!("in `{}`: {error}", abridge(&self.text));
        let describe =
            |(row, error): (usize, Error)| RowError { row, message: error.message().into(), stack: stack(&error) };
        Ok((values, failed.into_iter().map(describe).collect()))
    }

    fn values(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.node.values(&Rows::Batch(batch))
    }

    #[cold]
    fn explain(&self, error: Error, batch: &RecordBatch) -> Error {
        let expression = format!("`{}` failed", abridge(&self.text));
        let row = self.first_failing_row(batch);
        match (self.values(&row), self.operands(&row)) {
            (Err(error), Some(operands)) if error.kind() == ErrorKind::Data => {
                error.within(format_args!("{expression} on {}", abridge(&operands)))
            }
            _ => error.within(expression),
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

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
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

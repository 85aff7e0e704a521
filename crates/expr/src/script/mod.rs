//! Expressions that are Python or JavaScript: what they read, what they give, and which rows need an interpreter.

mod javascript;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StructArray, UInt32Array};
use arrow::compute::{interleave, take_arrays};
use arrow::datatypes::{DataType, FieldRef, Fields};
use penstock_plan::{Error, Result, Shape, hidden, suggest, types};
use penstock_script::{Code, Interpreter, Limits, OnError, Outcome, Program, Returns};

use crate::node::{Node, Rows};
use crate::{Expr, python};

/// Calls that give another answer the next time.
const VOLATILE: &str = "random. random( uuid1( uuid4( urandom( secrets. .now( .utcnow( .today( time.time( Date()";
/// Beam's combiners that give a list of some of their values.
const SELECTORS: [&str; 5] = ["TopCombineFn", "Largest", "Smallest", "SampleCombineFn", "ToListCombineFn"];

/// A function of a row, in Python or JavaScript.
#[derive(Clone, Debug)]
pub struct Script {
    /// Its language.
    pub interpreter: Interpreter,
    /// Its text.
    pub code: Code,
    /// The type that each result must have. With none, it is worked out where it is certain, and is otherwise `any`.
    pub output_type: Option<DataType>,
    /// What it may use.
    pub limits: Limits,
}

/// A column that a script reads, under the name that the script gives it.
pub type Input = (String, FieldRef);

/// What a script's text tells of it.
pub struct Analysis {
    /// All the columns that it can read.
    pub inputs: Vec<Input>,
    /// The type of its results, or `any`.
    pub data_type: DataType,
    /// The same function of whole columns.
    pub vector: Option<python::Vector>,
}

impl Analysis {
    pub fn reading(inputs: Vec<Input>) -> Self {
        Self { inputs, data_type: types::ANY, vector: None }
    }
}

/// Every column, under its own name.
pub fn whole_row(shape: &Shape) -> Vec<Input> {
    shape.fields.iter().map(|field| (field.name().clone(), field.clone())).collect()
}

/// The columns of these names, each once, or the whole row if one of them is no column.
pub fn named_inputs<'a>(names: impl IntoIterator<Item = &'a str>, shape: &Shape) -> Vec<Input> {
    let names: std::collections::BTreeSet<&str> = names.into_iter().collect();
    let inputs = names.into_iter().map(|name| Some((name.into(), shape.field(name).ok()?.clone())));
    inputs.collect::<Option<_>>().unwrap_or_else(|| whole_row(shape))
}

impl Script {
    /// An expression, with no stated type and the default limits.
    pub fn expression(interpreter: Interpreter, source: &str) -> Self {
        let code = Code::Expression { source: source.into() };
        Self { interpreter, code, output_type: None, limits: Limits::default() }
    }

    /// Compiles it for rows of `shape`. Unless it is vectorised, this loads it, which runs its top level.
    pub fn compile(&self, shape: &Shape) -> Result<Expr> {
        self.build(shape, false)
    }

    /// Compiles it as a condition, which is never null.
    pub fn predicate(&self, shape: &Shape) -> Result<Expr> {
        // Python is asked for the truth itself, since no column could hold such a value as a regex match.
        Ok(self.build(shape, self.interpreter == Interpreter::Python && self.output_type.is_none())?.truthy())
    }

    /// Compiles a [`Code::Combiner`] as an expression of one column, which holds each group's list of `item`s.
    pub fn combiner(&self, item: &DataType) -> Result<Expr> {
        let values = types::field("values", types::list(item.clone()));
        let selects = |name: &str| self.code.source().trim().ends_with(&format!("combiners.{name}"));
        let data_type = if SELECTORS.into_iter().any(selects) { values.data_type().clone() } else { types::ANY };
        let analysis = Analysis { data_type, ..Analysis::reading(vec![(values.name().clone(), values.into())]) };
        let call = self.call(analysis, false);
        call.program.check()?;
        Ok(Expr::of_call(call))
    }

    fn build(&self, shape: &Shape, is_condition: bool) -> Result<Expr> {
        let analysis = match self.interpreter {
            Interpreter::Python => python::analyse(self, shape, is_condition)?,
            Interpreter::JavaScript => Analysis::reading(javascript::inputs(&self.code, shape)),
        };
        if let Some(name) =
            analysis.vector.as_ref().filter(|vector| vector.is_exact).and_then(|vector| vector.node.as_column())
        {
            return Ok(Expr::column(shape.field(name)?));
        }
        let call = self.call(analysis, is_condition);
        if call.vector.is_none() {
            call.program.check().map_err(|error| offer_column(error, shape))?;
        }
        Ok(Expr::of_call(call))
    }

    fn call(&self, Analysis { inputs, data_type, vector }: Analysis, is_condition: bool) -> Call {
        let named = inputs.iter().map(|(name, field)| (name.clone(), field.data_type().clone()));
        let takes_row = matches!(self.code, Code::Callable { .. } | Code::File { .. });
        let row = takes_row.then(|| named.clone().map(|(name, of)| types::field(name, of)).collect::<Fields>());
        let parameters = row.clone().map_or_else(|| named.collect(), |row| vec![("row".into(), DataType::Struct(row))]);
        let data_type = self.output_type.clone().unwrap_or(data_type);
        let returns = if is_condition { Returns::Truth } else { Returns::Values(data_type) };
        let program = Program::new(self.interpreter, self.code.clone(), parameters, returns, self.limits);
        Call { program, columns: inputs.iter().map(|(_, field)| field.name().clone()).collect(), row, vector }
    }
}

fn offer_column(error: Error, shape: &Shape) -> Error {
    let names = shape.fields.iter().map(|field| field.name().as_str());
    match error.subject().map(|name| suggest(name, names)) {
        Some(hint) => error.with_help(hint),
        None => error,
    }
}

/// A script that is ready to run on batches.
pub struct Call {
    program: Program,
    pub columns: Vec<String>,
    /// The fields of its one argument, if it takes its columns as a row.
    row: Option<Fields>,
    vector: Option<python::Vector>,
}

impl Call {
    pub fn data_type(&self) -> &DataType {
        self.program.returns().data_type()
    }

    /// All that says what it computes.
    pub fn text(&self) -> String {
        match self.program.code() {
            Code::File { path, name, .. } => format!("{name} of {path}"),
            Code::Combiner { source, config: Some(config) } => format!("{} {config}", source.trim()),
            code => code.source().trim().into(),
        }
    }

    /// How it is run, for `explain`.
    pub fn path(&self) -> &'static str {
        match (self.program.interpreter(), &self.vector) {
            (Interpreter::Python, Some(_)) => "Python, vectorised",
            (Interpreter::Python, None) => "Python, interpreted",
            (Interpreter::JavaScript, _) => "JavaScript, interpreted",
        }
    }

    pub fn is_volatile(&self) -> bool {
        self.vector.is_none() && VOLATILE.split(' ').any(|call| self.program.code().source().contains(call))
    }

    pub fn run(&self, batch: &RecordBatch, on_error: OnError) -> Result<Outcome> {
        let columns = self.columns.iter().map(|name| hidden::column(batch, name).cloned());
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let computed = |vector: &python::Vector| Some((vector.node.values(&Rows::Batch(batch)).ok()?, vector.is_exact));
        let Some((values, is_exact)) = self.vector.as_ref().and_then(computed) else {
            return self.interpret(columns, batch.num_rows(), on_error);
        };
        let Some(vouched) = values.nulls().filter(|vouched| !is_exact && vouched.null_count() > 0) else {
            return Ok((values, Vec::new()));
        };
        let doubts = UInt32Array::from_iter_values((!vouched.inner()).set_indices_u32());
        let (decided, mut errors) = self.interpret(take_arrays(&columns, &doubts, None)?, doubts.len(), on_error)?;
        errors.iter_mut().for_each(|error| error.row = doubts.value(error.row) as usize);
        let mut sources: Vec<(usize, usize)> = (0..values.len()).map(|row| (0, row)).collect();
        doubts.values().iter().enumerate().for_each(|(place, row)| sources[*row as usize] = (1, place));
        Ok((interleave(&[&values, &decided], &sources)?, errors))
    }

    fn interpret(&self, columns: Vec<ArrayRef>, rows: usize, on_error: OnError) -> Result<Outcome> {
        let arguments = match &self.row {
            Some(fields) => vec![Arc::new(StructArray::try_new_with_length(fields.clone(), columns, None, rows)?) as _],
            None => columns,
        };
        self.program.run(&arguments, rows, on_error)
    }

    /// The node that stands for its results, in the expression that is built on them.
    pub fn results(&self) -> Node {
        Node::column(RESULTS, self.data_type().clone())
    }

    /// `batch`, with the column that [`Call::results`] reads.
    pub fn with_results(batch: &RecordBatch, results: ArrayRef) -> Result<RecordBatch> {
        let columns =
            batch.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(batch.columns().to_vec());
        hidden::batch(batch.num_rows(), columns.chain([(RESULTS, results)]))
    }
}

const RESULTS: &str = "\0script";

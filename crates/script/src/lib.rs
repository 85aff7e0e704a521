//! Runs users' Python and JavaScript on columns.
//!
//! A [`Program`] is a function that is called once a row. Each thread that runs one gets its own interpreter when it
//! first needs it: a `python3` child process, or an embedded QuickJS.

mod javascript;
mod limits;
mod python;

use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use penstock_plan::Result;
use serde::Serialize;

pub use limits::{Limits, hurry};
pub use python::{check_packages, end_python};

/// What runs a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interpreter {
    /// The `python3` on `PATH`.
    Python,
    /// QuickJS.
    JavaScript,
}

/// A function as its author gave it.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "form", rename_all = "snake_case")]
pub enum Code {
    /// An expression, in which the arguments are variables.
    Expression {
        /// Its text.
        source: String,
    },
    /// A function of one argument. In Python it is a name, or a script whose last statement is the function.
    Callable {
        /// Its text.
        source: String,
    },
    /// A function of one argument, defined in a file.
    File {
        /// The file's text.
        source: String,
        /// The file's name.
        path: String,
        /// The function's name.
        name: String,
    },
    /// A Python `CombineFn`, or a function of an iterable, given as a callable is. Its argument is a list.
    Combiner {
        /// Its text.
        source: String,
        /// The keywords that it is first called with, to make the combiner.
        config: Option<serde_json::Value>,
    },
}

impl Code {
    /// Its text.
    pub fn source(&self) -> &str {
        let (Self::Expression { source }
        | Self::Callable { source }
        | Self::File { source, .. }
        | Self::Combiner { source, .. }) = self;
        source
    }
}

/// What is made of a function's results.
#[derive(Clone, Debug, PartialEq)]
pub enum Returns {
    /// A column of this type. A result that is not null and not of the type fails its row.
    Values(DataType),
    /// Whether each counts as true in Python.
    Truth,
}

impl Returns {
    /// The column's type.
    pub fn data_type(&self) -> &DataType {
        match self {
            Self::Values(data_type) => data_type,
            Self::Truth => &DataType::Boolean,
        }
    }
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

/// What follows a row that fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    /// The rest are not worth computing, and may be left null.
    Stop,
    /// The rest are computed.
    Continue,
}

/// A value for each row, with null for those that failed, and their errors in row order.
pub type Outcome = (ArrayRef, Vec<RowError>);

/// A function, with the types that it takes and gives.
#[derive(Debug)]
pub struct Program {
    /// What interpreters know it by, once they have loaded it.
    id: usize,
    interpreter: Interpreter,
    code: Code,
    parameters: Vec<(String, DataType)>,
    returns: Returns,
    limits: Limits,
}

impl Program {
    /// Nothing is started or checked until the program is.
    pub fn new(
        interpreter: Interpreter,
        code: Code,
        parameters: Vec<(String, DataType)>,
        returns: Returns,
        limits: Limits,
    ) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        Self { id: MADE.fetch_add(1, Ordering::Relaxed), interpreter, code, parameters, returns, limits }
    }

    /// The function as its author gave it.
    pub fn code(&self) -> &Code {
        &self.code
    }

    /// What runs it.
    pub fn interpreter(&self) -> Interpreter {
        self.interpreter
    }

    /// What is made of its results.
    pub fn returns(&self) -> &Returns {
        &self.returns
    }

    /// Loads it, and refuses it if it could work on no row. An unknown name is the error's subject.
    pub fn check(&self) -> Result<()> {
        match self.interpreter {
            Interpreter::Python => python::check(self),
            Interpreter::JavaScript => javascript::check(self),
        }
    }

    /// Calls it on each of `rows` rows of `arguments`, which has a column for each parameter.
    pub fn run(&self, arguments: &[ArrayRef], rows: usize, on_error: OnError) -> Result<Outcome> {
        match self.interpreter {
            _ if rows == 0 => Ok((arrow::array::new_empty_array(self.returns.data_type()), Vec::new())),
            Interpreter::Python => python::run(self, arguments, rows, on_error),
            Interpreter::JavaScript => javascript::run(self, arguments, rows, on_error),
        }
    }
}

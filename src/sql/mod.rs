//! `penstock sql`: a query over files, tables and standard input, printed on standard output.

pub mod files;
mod grid;

use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::DataType;
use clap::{Args, ValueEnum};
use penstock_expr::Expr;
use penstock_io::inline::Create;
use penstock_io::read::ReadContext;
use penstock_io::write::{WriteFormat, WriteOptions, file_sink};
use penstock_operators::rowwise::{MapToFields, ToChangelog};
use penstock_plan::{Action, Collection, Error, Flow, Place, Plan, Result, Shape, Sink, Transform, hidden, types};
use penstock_sql::{Naming, Query};
use penstock_yaml::Variables;
use serde::{Deserialize, Serialize};

use crate::arguments::RunOptions;
use crate::execute::Execution;
use crate::program::Program;
use crate::{Failure, saved};

/// What the query is called in messages and plans.
const NAME: &str = "query";

pub const AFTER_HELP: &str = "\
Examples:
  penstock sql \"SELECT path, count(*) AS hits FROM 'clicks/*.csv' GROUP BY path ORDER BY hits DESC LIMIT 5\"
  penstock sql \"EXPLAIN SELECT * FROM 'clicks.parquet' JOIN 'users.csv' USING (user_id)\"
  tail -f app.json | penstock sql --streaming \"SELECT level, count(*) AS n FROM stdin GROUP BY level\"";

#[derive(Args)]
pub struct SqlArguments {
    /// The query. A table is a quoted path, a Delta table's folder, or `stdin`
    #[arg(allow_hyphen_values = true)]
    query: String,
    /// How rows are printed [default: a table on a terminal, CSV in a pipe]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    options: RunOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
enum Format {
    /// Aligned columns, for people
    Table,
    /// With a header
    Csv,
    /// An object on each line
    Json,
}

/// A query, and how its result is printed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Statement {
    query: String,
    format: Format,
}

pub fn run(arguments: &SqlArguments) -> Result<(), Failure> {
    arguments.options.cloud.enter().map_err(Failure::before_start)?;
    let is_for_people = std::io::stdout().is_terminal() && !arguments.options.streaming;
    let format = arguments.format.unwrap_or(if is_for_people { Format::Table } else { Format::Csv });
    let statement = Statement { query: arguments.query.clone(), format };
    let parsed = statement.parse().map_err(|error| match Path::new(&statement.query).is_file() {
        true => error.with_help("to run a file's query, write `penstock sql \"$(cat FILE)\"`"),
        false => error,
    });
    let is_explained = parsed.map_err(Failure::before_start)?.is_explained();
    let identity = Variables { text: [(NAME.into(), arguments.query.clone())].into(), ..Variables::default() };
    let directory = saved::job_directory(Path::new("sql"), &identity);
    let execution = Execution::of(Program::Sql(statement), arguments.options.clone(), directory);
    let outcome = if is_explained { crate::print(&execution.plan()?.0.to_string()) } else { execution.run() };
    outcome.map_err(|failure| Failure { error: in_terms_of_a_query(failure.error), ..failure })
}

/// A reader's error is worded for a pipeline, whose steps have names of their own and take `error_handling`.
fn in_terms_of_a_query(error: Error) -> Error {
    let repeated = error.message().split_once(": ").filter(|(step, rest)| rest.starts_with(&format!("{step}, ")));
    let message = repeated.map_or(error.message(), |(_, rest)| rest).to_owned();
    let help = error.help().filter(|help| help.contains("`error_handling`")).map(|help| {
        format!("{help}. Only a pipeline has that key; `penstock profile` saves every bad record of a file")
    });
    help.into_iter().fold(error.with_message(message), Error::with_help)
}

impl Statement {
    fn parse(&self) -> Result<Query> {
        let place = Place { file: NAME.into(), text: self.query.as_str().into(), span: 0..self.query.len() };
        Query::parse(self.described().as_deref().unwrap_or(&self.query), place, Naming::Text)
    }

    /// The query whose columns a `DESCRIBE` asks for.
    fn described(&self) -> Option<String> {
        let (word, rest) = self.query.trim_start().split_once(char::is_whitespace)?;
        let next = rest.split_whitespace().next()?.to_lowercase();
        let is_query = ["select", "with", "values", "from"].contains(&next.as_str());
        word.eq_ignore_ascii_case("describe").then(|| if is_query { rest.into() } else { format!("FROM {rest}") })
    }

    /// The plan, not yet optimised.
    pub fn plan(&self, context: &ReadContext) -> Result<Plan> {
        let mut plan = Plan::default();
        let mut rows = self.parse()?.plan(&mut plan, NAME, &mut files::Files::new(context))?;
        if self.described().is_some() {
            (plan, rows) = describe(plan.shape(rows))?;
        }
        if plan.shape(rows).retracts {
            rows = then(&mut plan, "ToChangelog", rows, ToChangelog::new)?;
        }
        let has_booleans = plan.shape(rows).fields.iter().any(|field| *field.data_type() == DataType::Boolean);
        if has_booleans && self.format != Format::Json {
            rows = then(&mut plan, "Booleans", rows, spell_booleans)?;
        }
        let sink = self.sink(plan.shape(rows), plan.flow())?;
        plan.add("Print", None, Action::Sink(sink), vec![rows])?;
        Ok(plan)
    }

    fn sink(&self, shape: &Shape, job: Flow) -> Result<Box<dyn Sink>> {
        let format = match self.format {
            Format::Table if job == Flow::Unbounded => {
                let error = Error::pipeline("a table is drawn when the input ends, and a stream does not");
                return Err(error.with_help("use `--format csv` or `--format json`"));
            }
            Format::Table => return Ok(Box::new(grid::Grid::new(shape))),
            Format::Csv => WriteFormat::Csv { delimiter: ',', header: true, spreadsheet: false },
            Format::Json => WriteFormat::Json,
        };
        file_sink(shape, WriteOptions::new("-", format), job)
    }
}

/// A plan that gives the name and the type of each column.
fn describe(shape: &Shape) -> Result<(Plan, Collection)> {
    let (names, kinds): (Vec<_>, Vec<_>) =
        shape.fields.iter().map(|field| (field.name().clone(), types::name(field.data_type()))).unzip();
    let column = |texts: Vec<String>| Arc::new(StringViewArray::from(texts)) as ArrayRef;
    let rows = hidden::batch(names.len(), [("column_name", column(names)), ("data_type", column(kinds))])?;
    let mut plan = Plan::default();
    let step = plan.add("Describe", None, Action::Source(Box::new(Create::listed(rows))), Vec::new())?;
    Ok((plan, Collection { step, port: 0 }))
}

fn then<T: Transform + 'static>(
    plan: &mut Plan,
    name: &str,
    rows: Collection,
    step: impl FnOnce(&Shape) -> Result<T>,
) -> Result<Collection> {
    let action = Action::Transform(Box::new(step(plan.shape(rows))?));
    Ok(Collection { step: plan.add(name, None, action, vec![rows])?, port: 0 })
}

/// The CSV writer spells them `True` and `False`, as Beam does. SQL has them in lower case.
fn spell_booleans(shape: &Shape) -> Result<MapToFields> {
    let fields = shape.fields.iter().map(|field| {
        let (column, is_boolean) = (Expr::column(field), *field.data_type() == DataType::Boolean);
        Ok((field.name().clone(), if is_boolean { column.cast(&types::TEXT)? } else { column }))
    });
    MapToFields::new(shape, fields.collect::<Result<_>>()?, false, &[])
}

//! Python, in one child process a thread, a batch at a time.

mod child;
mod wire;

use std::cell::RefCell;
use std::collections::HashSet;

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::concat;
use penstock_plan::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Limits, OnError, Outcome, Program, Returns, RowError, limits};
use child::{Child, Loss};
use wire::{Message, Parts};

thread_local! {
    /// This thread's interpreter, and the programs that it has loaded.
    static RUNNING: RefCell<Option<(Child, HashSet<usize>)>> = const { RefCell::new(None) };
}

/// The first part of an answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    /// Why a program did not load.
    refusal: Option<String>,
    /// The name that it does not know.
    unknown: Option<String>,
    /// The packages that are not installed.
    missing: Vec<String>,
    /// Each failed row, with its message and its stack.
    errors: Vec<(usize, String, String)>,
}

fn header(parts: &mut Parts) -> Result<Header> {
    serde_json::from_slice(parts.next()?).map_err(|_| wire::garbled())
}

/// Asks this thread's interpreter, which is started if need be, and forgotten if it is lost.
fn ask(request: Message, limits: Limits) -> Result<Result<Vec<u8>, String>> {
    let (mut child, loaded) = match RUNNING.take() {
        Some(running) => running,
        None => (Child::start()?, HashSet::new()),
    };
    match child.ask(request, limits.time) {
        Ok(answer) => {
            RUNNING.set(Some((child, loaded)));
            Ok(Ok(answer))
        }
        Err(Loss::Abandoned) => Err(limits::abandoned()),
        Err(Loss::Stuck) => Ok(Err(format!("TimeoutError('{}')", limits.timeout_message()))),
        Err(Loss::Died(how)) => Ok(Err(format!("SystemError('Python died ({how})')"))),
    }
}

/// Asks something that is not about rows.
fn prepare(request: &Value, limits: Limits) -> Result<Header> {
    let answer = ask(Message::new(request), limits.for_loading())?;
    header(&mut Parts(&answer.map_err(|loss| Error::pipeline(format!("the script did not load: {loss}")))?))
}

/// Refuses PyPI requirements whose packages are not installed, and says how to install them.
pub fn check_packages(requirements: &[String]) -> Result<()> {
    let missing = prepare(&json!({"requirements": requirements}), Limits::default())?.missing;
    let Some(first) = missing.first() else { return Ok(()) };
    let quoted: Vec<String> = missing.iter().map(|name| format!("'{}'", name.replace('\'', r"'\''"))).collect();
    Err(Error::pipeline(format!("`python3` lacks the dependencies {}", missing.join(", ")))
        .with_help(format!("run: python3 -m pip install {}", quoted.join(" ")))
        .about(first))
}

/// Ends this thread's Python, if it has one. Planning starts one that the job would not use.
pub fn end_python() {
    RUNNING.take();
}

pub fn check(program: &Program) -> Result<()> {
    load(program, true)
}

fn load(program: &Program, checks_names: bool) -> Result<()> {
    if RUNNING.with_borrow(|running| running.as_ref().is_some_and(|(_, loaded)| loaded.contains(&program.id))) {
        return Ok(());
    }
    let parameters = program.parameters.iter().map(|(name, data_type)| json!([name, wire::describe(data_type)]));
    let request = json!({
        "load": program.id,
        "code": program.code,
        "parameters": parameters.collect::<Vec<_>>(),
        "returns": wire::describe(program.returns.data_type()),
        "is_condition": program.returns == Returns::Truth,
        "checks_names": checks_names,
        "seconds": program.limits.time.as_secs_f64(),
        "timeout_message": program.limits.timeout_message(),
        "memory": program.limits.memory,
    });
    let Header { refusal, unknown, .. } = prepare(&request, program.limits)?;
    if let Some(refusal) = refusal {
        return Err(unknown.into_iter().fold(Error::pipeline(refusal), Error::about));
    }
    RUNNING.with_borrow_mut(|running| running.as_mut().map(|(_, loaded)| loaded.insert(program.id)));
    Ok(())
}

/// The outcome, or else how the interpreter was lost.
fn call(program: &Program, arguments: &[ArrayRef], rows: usize, on_error: OnError) -> Result<Result<Outcome, String>> {
    load(program, false)?;
    let mut request = Message::new(&json!({"run": program.id, "rows": rows, "stops": on_error == OnError::Stop}));
    arguments.iter().try_for_each(|column| request.column(column))?;
    let answer = match ask(request, program.limits)? {
        Ok(answer) => answer,
        Err(loss) => return Ok(Err(loss)),
    };
    let mut parts = Parts(&answer);
    let errors = header(&mut parts)?.errors.into_iter().map(|(row, message, stack)| RowError { row, message, stack });
    Ok(Ok((parts.column(program.returns.data_type(), rows)?, errors.collect())))
}

pub fn run(program: &Program, arguments: &[ArrayRef], rows: usize, on_error: OnError) -> Result<Outcome> {
    let null = |rows| new_null_array(program.returns.data_type(), rows);
    match call(program, arguments, rows, on_error)? {
        Ok(outcome) => return Ok(outcome),
        Err(message) if rows == 1 => return Ok((null(1), vec![RowError { row: 0, message, stack: String::new() }])),
        Err(_) => {}
    }
    // A lost interpreter can't say which row it was on, so a new one is given them singly.
    let (mut values, mut errors) = (Vec::new(), Vec::new());
    for row in 0..rows {
        if on_error == OnError::Stop && !errors.is_empty() {
            values.push(null(rows - row));
            break;
        }
        let arguments: Vec<ArrayRef> = arguments.iter().map(|column| column.slice(row, 1)).collect();
        let (value, failed) = run(program, &arguments, 1, on_error)?;
        values.push(value);
        errors.extend(failed.into_iter().map(|error| RowError { row, ..error }));
    }
    Ok((concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?, errors))
}

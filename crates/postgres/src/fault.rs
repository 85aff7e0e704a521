//! Sorts the clients' errors into those that may pass and those that won't.

use std::error::Error as _;
use std::io;

use penstock_connect::Fault;
use penstock_plan::Error;
use pgwire_replication::PgWireError;

/// The result of one try at something that a server does.
pub type Tried<T> = Result<T, Fault>;

/// Turns a client's error into a [`Fault`].
pub trait Trying<T> {
    /// `attempt` completes "can't ...".
    fn trying_to(self, attempt: &str) -> Tried<T>;
}

impl<T> Trying<T> for Result<T, tokio_postgres::Error> {
    fn trying_to(self, attempt: &str) -> Tried<T> {
        self.map_err(|cause| {
            let error = Error::environment(format!("can't {attempt}: {}", reason(&cause)));
            let hint = cause.as_db_error().and_then(|said| said.hint());
            sorted(may_pass(&cause), hint.into_iter().fold(error, Error::with_help))
        })
    }
}

impl<T> Trying<T> for Result<T, PgWireError> {
    fn trying_to(self, attempt: &str) -> Tried<T> {
        self.map_err(|cause| {
            let (may_pass, reason) = match &cause {
                PgWireError::Server(said) => {
                    let state = said.rsplit_once("(SQLSTATE ").map(|(_, state)| state.trim_end_matches(')'));
                    (state.is_some_and(state_may_pass), said.clone())
                }
                other => (other.is_io(), other.to_string()),
            };
            sorted(may_pass, Error::environment(format!("can't {attempt}: {reason}")))
        })
    }
}

pub fn sorted(may_pass: bool, error: Error) -> Fault {
    if may_pass { Fault::Passing(error) } else { Fault::Lasting(error) }
}

/// Adds to an error that won't pass.
pub fn lasting(amend: impl FnOnce(Error) -> Error) -> impl FnOnce(Fault) -> Fault {
    |fault| match fault {
        Fault::Lasting(error) => Fault::Lasting(amend(error)),
        passing => passing,
    }
}

/// What went wrong, in the server's words if it has any.
pub fn reason(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(said), _) => said.detail().map_or(said.message().into(), |more| format!("{}. {more}", said.message())),
        (None, Some(cause)) => cause.to_string(),
        (None, None) => error.to_string(),
    }
}

/// The error's SQLSTATE, or nothing if it is not the server's.
pub fn state(error: &tokio_postgres::Error) -> &str {
    error.code().map_or("", |code| code.code())
}

pub fn may_pass(error: &tokio_postgres::Error) -> bool {
    // TLS reports a certificate that it refuses as invalid data.
    let is_broken = |cause: &io::Error| cause.kind() != io::ErrorKind::InvalidData;
    error.is_closed()
        || state_may_pass(state(error))
        || error.source().and_then(|cause| cause.downcast_ref()).is_some_and(is_broken)
}

/// A lost connection, a server that is stopping, starting or full, a lost race, or a slot or a lock that is taken.
fn state_may_pass(state: &str) -> bool {
    (state.starts_with("08") && state != "08P01")
        || matches!(state, "57P01" | "57P02" | "57P03" | "57P05" | "53300" | "40001" | "40P01" | "55006" | "55P03")
}

/// Whether the server refused a statement for the values in it: a wrong type, a constraint, a view's check, a value
/// too large for an index, a trigger's exception or a row's policy.
pub fn is_about_values(error: &tokio_postgres::Error) -> bool {
    let Some(said) = error.as_db_error().filter(|_| !may_pass(error)) else { return false };
    let is_in = |classes: &[&str]| classes.iter().any(|class| state(error).starts_with(class));
    // Types such as `tsquery` call a bad value a syntax error.
    let is_in_cell = |context: &str| context.starts_with("COPY ") && context.contains(", column ");
    is_in(&["21", "22", "23", "44", "54", "P0"])
        || matches!(said.routine(), Some("exec_stmt_raise" | "ExecWithCheckOptions"))
        || (is_in(&["42"]) && said.where_().is_some_and(is_in_cell))
}

/// Whether what a statement would create is there already.
pub fn is_duplicate(error: &tokio_postgres::Error) -> bool {
    matches!(state(error), "23505" | "42710" | "42P07")
}

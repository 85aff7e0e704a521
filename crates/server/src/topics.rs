//! Mounts the topics: with a token on the main port, and without one on `--pubsub-listen`. Gives their backlogs.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use axum::Router;
use axum::http::request::Parts;
use axum::response::Response;
use penstock_model::Micros;
use penstock_plan::Backlog as JobBacklog;
use penstock_plan::log::say;
use penstock_topics::{Access as Action, Gate, LocalPrograms, Status};
pub use penstock_topics::{Backlog, Topics};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::auth::{self, Permission, Standing};
use crate::clock::{self, Clock, SECOND};
use crate::monitoring::Metrics;
use crate::routes::{Access, Call, Route, reply};
use crate::{Code, Config, Error, Part, Result, Service};

pub(crate) const PART: Part =
    Part { routes: || vec![Route::get("/api/topics", Access::SignedIn, list)], start, metrics, ..Part::NONE };

/// Opens the topics of a service whose folder is claimed.
pub(crate) fn open(config: &Config, clock: Clock) -> Result<Topics> {
    let path = config.private().join("topics.db");
    let unusable = |error: Status| Error::precondition(format!("can't open {}: {}", path.display(), error.message()));
    Topics::open(&path, move || clock.now()).map_err(unusable)
}

/// The topics' routes on the main port.
pub(crate) fn router(service: &Arc<Service>) -> Router {
    service.topics.router(Roles(service.clone()))
}

fn start(service: &Arc<Service>) -> Result<()> {
    // With a handler, a write past the limit on a file's size fails as on a full disk, instead of ending the service.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ)).map_err(|error| Error::io("handle signals", &error))?);
    if let Some(address) = &service.config.pubsub_listen {
        let (listener, address) = bind_loopback(address)?;
        let unserved =
            async |request: axum::extract::Request| Error::not_found(format!("there is no {}", request.uri().path()));
        tokio::spawn(crate::serve::listen(listener, None, service.topics.router(LocalPrograms).fallback(unserved)));
        say(format_args!("Topics with no token: PUBSUB_EMULATOR_HOST={address}"));
    }
    Ok(service.topics.start()?)
}

fn bind_loopback(address: &str) -> Result<(TcpListener, SocketAddr)> {
    let failed = |error| Error::io(format_args!("listen on {address}"), &error);
    let addresses: Vec<SocketAddr> = address.to_socket_addrs().map_err(failed)?.collect();
    if !addresses.iter().all(|address| address.ip().is_loopback()) {
        return Err(Error::invalid(format!(
            "`--pubsub-listen` takes no token, so it listens only on loopback, and {address} is not; use one such as \
             127.0.0.1:8085, or send a token to the main port"
        )));
    }
    let listener = TcpListener::bind(&addresses[..]).map_err(failed)?;
    let bound = listener.set_nonblocking(true).and(listener.local_addr()).map_err(failed)?;
    Ok((listener, bound))
}

struct Roles(Arc<Service>);

impl Gate for Roles {
    fn admit(&self, request: &Parts) -> Result<Option<String>, Status> {
        let caller = auth::identify(&self.0, request).map_err(|error| refusal(&error))?;
        Ok((caller.standing == Standing::Job).then_some(caller.name))
    }

    fn permit(&self, request: &Parts, action: Action, project: &str) -> Result<(), Status> {
        let caller = auth::identify(&self.0, request).map_err(|error| refusal(&error))?;
        let permission = match action {
            Action::View => Permission::ViewTopics,
            Action::Publish => Permission::Publish,
            Action::Consume => Permission::Consume,
            // A job edits only to make itself a subscription, and whoever launched it may not be an editor.
            Action::Push if caller.standing == Standing::Job => {
                return Err(Status::permission_denied("a job's token can't set a push endpoint"));
            }
            Action::Edit | Action::Push => Permission::EditTopics,
        };
        caller.require(permission, project).map_err(|error| match caller.standing {
            Standing::Job => Status::permission_denied(format!(
                "a job may use only the topics of its own project; launch it in the project {project:?}"
            )),
            _ => refusal(&error),
        })
    }
}

fn refusal(error: &Error) -> Status {
    match error.code {
        Code::Unauthenticated => Status::unauthenticated(&error.message),
        _ => Status::permission_denied(&error.message),
    }
}

/// Figures can't be had only while the topics' database fails.
impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::new(Code::Unavailable, status.message())
    }
}

/// The project in the name of a topic or a subscription.
pub fn project_of(name: &str) -> &str {
    name.split('/').nth(1).unwrap_or_default()
}

/// The seconds since a subscription's oldest unacked message was published, if it has one.
pub fn age(backlog: &Backlog, now: Micros) -> Option<f64> {
    backlog.oldest_publish_time.map(|time| (now - time).max(0) as f64 / SECOND as f64)
}

/// The subscriptions that a caller may see, by name. It blocks.
pub fn backlogs(call: &Call) -> Result<Vec<Backlog>> {
    let mut backlogs = call.service.topics.backlogs()?;
    backlogs.retain(|backlog| call.caller.may(Permission::ViewTopics, project_of(&backlog.subscription)));
    Ok(backlogs)
}

/// The names of the topics that a caller may see. It blocks.
pub fn names(call: &Call) -> Result<Vec<String>> {
    let mut names = call.service.topics.names()?;
    names.retain(|name| call.caller.may(Permission::ViewTopics, project_of(name)));
    Ok(names)
}

/// A job's own view of its backlog, with what it can't see added from the subscriptions that it reads. It blocks.
///
/// The oldest unacked message counts even if the job has it, since its results are not out before the checkpoint that
/// acks it. But only messages that have yet to be sent add to the rows, since more machines would not help the others.
pub(crate) fn whole_backlog(topics: &Topics, job: &str, own: Option<JobBacklog>) -> Option<JobBacklog> {
    let unsent = topics.backlogs_of(job).unwrap_or_default().into_iter().map(|backlog| JobBacklog {
        rows: backlog.messages.saturating_sub(backlog.outstanding),
        oldest: backlog.oldest_publish_time,
    });
    unsent
        .chain(own)
        .reduce(|a, b| JobBacklog { rows: a.rows + b.rows, oldest: a.oldest.into_iter().chain(b.oldest).min() })
}

fn list(call: &Call) -> Result<Response> {
    let now = call.service.clock.now();
    let is_asked = |name: &str| call.query("project").is_none_or(|project| project == project_of(name));
    let describe = |backlog: &Backlog| {
        json!({
            "name": backlog.subscription,
            "topic": backlog.topic,
            "backlog": backlog.messages,
            "outstanding": backlog.outstanding,
            "oldestUnackedTime": backlog.oldest_publish_time.map(clock::format),
            "oldestUnackedSeconds": age(backlog, now),
            "job": backlog.reader,
        })
    };
    let topics: Vec<String> = names(call)?.into_iter().filter(|name| is_asked(name)).collect();
    let subscriptions: Vec<Value> =
        backlogs(call)?.iter().filter(|backlog| is_asked(&backlog.subscription)).map(describe).collect();
    reply(json!({"topics": topics, "subscriptions": subscriptions}))
}

fn metrics(call: &Call, metrics: &mut Metrics) -> Result<()> {
    let (backlogs, now) = (backlogs(call)?, call.service.clock.now());
    let mut gauge = |name, help, value: &dyn Fn(&Backlog) -> f64| {
        metrics.begin(name, help);
        for backlog in &backlogs {
            metrics.sample(&[("subscription", &backlog.subscription), ("topic", &backlog.topic)], value(backlog));
        }
    };
    gauge("penstock_subscription_backlog_messages", "Messages that are not acked.", &|backlog| backlog.messages as f64);
    gauge("penstock_subscription_outstanding_messages", "Messages that are with a subscriber.", &|backlog| {
        backlog.outstanding as f64
    });
    gauge("penstock_subscription_oldest_unacked_seconds", "The age of the oldest unacked message.", &|backlog| {
        age(backlog, now).unwrap_or(0.0)
    });
    Ok(())
}

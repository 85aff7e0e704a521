//! Where Pub/Sub is served, the names of what it holds, and what its errors mean.

use std::fmt::{self, Display};
use std::time::Duration;

use google_cloud_gax::error::rpc::Code;
use google_cloud_gax::retry_policy::{NeverRetry, RetryPolicy};
use google_cloud_gax::retry_state::RetryState;
use google_cloud_pubsub::Error as Refusal;
use google_cloud_pubsub::client::BasePublisher;
use google_cloud_pubsub::retry_policy::RetryableErrors;
use penstock_connect::google::Endpoint;
use penstock_connect::{Backoff, Fault, Secret, variable};
use penstock_plan::{Error, Result, root_cause};

use super::calls::Calls;

const URL: &str = "PENSTOCK_PUBSUB_URL";
const TOKEN: &str = "PENSTOCK_PUBSUB_TOKEN";
const EMULATOR: &str = "PUBSUB_EMULATOR_HOST";

/// The full name of a topic or a subscription, as it was written.
#[derive(Clone)]
pub struct Name {
    /// `topic` or `subscription`, which is also the key that it is under.
    pub kind: &'static str,
    written: String,
}

impl Name {
    pub fn new(kind: &'static str, written: &str) -> Result<Self> {
        let name = Self { kind, written: written.into() };
        if written.contains("${") { Ok(name) } else { name.reveal().map(|_| name) }
    }

    /// With no secrets in place.
    pub fn written(&self) -> &str {
        &self.written
    }

    pub fn reveal(&self) -> Result<String> {
        let (name, kind) = (Secret::new(&self.written).reveal()?, self.kind);
        let is_plain = |part: &str| {
            !part.trim_matches('.').is_empty()
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.~+%:".contains(&byte))
        };
        match name.split('/').collect::<Vec<_>>()[..] {
            ["projects", project, kinds, id]
                if kinds.strip_suffix('s') == Some(kind) && is_plain(project) && is_plain(id) =>
            {
                Ok(name)
            }
            _ => Err(Error::pipeline(format!("`{name}` is not the full name of a {kind}"))
                .with_help(format!("write `{kind}` as `projects/PROJECT/{kind}s/NAME`"))
                .about(kind)),
        }
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Pub/Sub {} {}", self.kind, self.written)
    }
}

#[derive(Clone)]
pub struct Service {
    endpoint: Endpoint,
    /// The variable that chose it, unless it is Google.
    variable: Option<&'static str>,
}

impl Service {
    /// The one that the environment names. Call it on the async runtime.
    pub fn find() -> Result<Self> {
        Ok(match (variable(URL), variable(TOKEN), variable(EMULATOR)) {
            (Some(url), Some(token), _) => Self { endpoint: Endpoint::with_token(&url, &token)?, variable: Some(URL) },
            (Some(url), None, _) => Self { endpoint: Endpoint::emulator(&url), variable: Some(URL) },
            (None, _, Some(host)) => Self { endpoint: Endpoint::emulator(&host), variable: Some(EMULATOR) },
            (None, _, None) if penstock_store::local_cloud().is_some() => {
                let help = format!("set {EMULATOR}, as for `penstock serve --pubsub-listen`; or {URL} and {TOKEN}");
                return Err(Error::pipeline("with `--local-cloud`, Pub/Sub needs a server of its own").with_help(help));
            }
            (None, _, None) => Self { endpoint: Endpoint::google()?, variable: None },
        })
    }

    pub fn is_google(&self) -> bool {
        self.variable.is_none()
    }

    pub fn is_emulator(&self) -> bool {
        self.variable == Some(EMULATOR)
    }

    /// For the subscription or the topic of this full name.
    pub fn calls(&self, name: String) -> Result<Calls> {
        Calls::new(self.endpoint.clone(), name).map_err(|cause| self.unusable(&cause))
    }

    pub async fn publisher(&self) -> Result<BasePublisher> {
        let builder =
            BasePublisher::builder().with_retry_policy(NeverRetry).with_credentials(self.endpoint.credentials.clone());
        let builder = self.endpoint.url.iter().fold(builder, |builder, url| builder.with_endpoint(url));
        builder.build().await.map_err(|cause| self.unusable(&cause))
    }

    fn unusable(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        Error::environment(format!("can't make a client for Pub/Sub: {}", root_cause(cause)))
            .with_help(self.check_address())
    }

    fn check_address(&self) -> String {
        self.variable.map_or("check this machine's network".into(), |variable| format!("check {variable}"))
    }

    /// An error that says what could not be done with `name`, as in "read".
    pub fn error(&self, verb: &str, name: &Name, reason: &dyn Display) -> Error {
        let at = self.endpoint.url.as_ref().map(|url| format!(" at {url}")).unwrap_or_default();
        Error::environment(format!("can't {verb} {name}{at}: {reason}")).about(name.kind)
    }

    pub fn fault(&self, verb: &str, name: &Name, refusal: &Refusal) -> Fault {
        let said = refusal.status().map(|status| status.message.clone()).filter(|message| !message.is_empty());
        let error =
            self.error(verb, name, &said.unwrap_or_else(|| format!("{:.300}", root_cause(refusal).to_string())));
        let credentials = match self.variable {
            None => "check GOOGLE_APPLICATION_CREDENTIALS, and the roles of its account".into(),
            Some(_) => format!("check {TOKEN}, and its role"),
        };
        match code(refusal) {
            Some(Code::NotFound) => {
                let error = self.error(verb, name, &"it does not exist");
                Fault::Lasting(error.with_help(format!("check `{}`, or create it", name.kind)))
            }
            Some(Code::PermissionDenied | Code::Unauthenticated) => Fault::Lasting(error.with_help(credentials)),
            None if refusal.is_authentication() && !refusal.is_transient_and_before_rpc() => {
                Fault::Lasting(error.with_help(credentials))
            }
            None => Fault::Passing(error.with_help(self.check_address())),
            Some(code) if code == Code::Cancelled || is_retryable(code) => {
                Fault::Passing(error.with_help(self.check_address()))
            }
            Some(Code::Unimplemented) => Fault::Lasting(error.with_help(self.check_address())),
            Some(_) => Fault::Lasting(error),
        }
    }
}

/// How long a running job bears with its server.
pub struct Patience {
    away: Backoff,
    /// A server that has been started again may take a moment to have its topics and subscriptions back.
    missing: Backoff,
}

impl Default for Patience {
    fn default() -> Self {
        Self { away: Backoff::OUTAGE, missing: Backoff::new(Duration::from_secs(15)) }
    }
}

impl Patience {
    /// How long to wait after a failure with this `code`, or the error if there is to be no other try.
    pub fn after(&mut self, code: Option<Code>, fault: Fault) -> Result<Duration> {
        match (code, fault) {
            (Some(Code::NotFound), Fault::Lasting(error)) => self.missing.after(Fault::Passing(error)),
            (_, fault) => self.away.after(fault),
        }
    }
}

fn is_retryable(code: Code) -> bool {
    let refusal = Refusal::service(google_cloud_gax::error::rpc::Status::default().set_code(code));
    RetryableErrors.on_error(&RetryState::default(), refusal).is_continue()
}

/// What the server answered, if it did.
pub fn code(refusal: &Refusal) -> Option<Code> {
    refusal.status().map(|status| status.code)
}

/// The roles of a publisher and of a subscriber may not look at what they use, so that refusal is a sign of life.
pub fn answered<T>(outcome: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    outcome
        .map(Some)
        .or_else(|refusal| if code(&refusal) == Some(Code::PermissionDenied) { Ok(None) } else { Err(refusal) })
}

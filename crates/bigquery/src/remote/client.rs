//! Google's clients, with the waiting and the errors that all calls share.

use std::error::Error as _;
use std::net::TcpStream;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use google_cloud_bigquery::client::{Read, Write};
use google_cloud_bigquery_v2::client::{JobService, TableService};
use google_cloud_bigquery_v2::model::{Job, Table};
use google_cloud_gax::error::Error as CallError;
use google_cloud_gax::error::rpc::Code;
use google_cloud_gax::retry_policy::NeverRetry;
use penstock_connect::google::Endpoint;
use penstock_connect::{Backoff, Fault, retry, retry_async, variable};
use penstock_plan::{Error, Result, root_cause};
use penstock_store::block_on;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use crate::TableName;

const REST_VARIABLE: &str = "BIGQUERY_EMULATOR_HOST";
const STORAGE_VARIABLE: &str = "BIGQUERY_STORAGE_EMULATOR_HOST";
/// How long one call may take, before its server has ever answered and after.
const FIRST_TIMEOUT: Duration = Duration::from_secs(15);
pub const TIMEOUT: Duration = Duration::from_secs(300);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_POLL: Duration = Duration::from_secs(2);

pub struct Client {
    tables: TableService,
    jobs: JobService,
    pub read: Read,
    pub write: Write,
    rest: Api,
    pub storage: Api,
    /// Unless it is Google's.
    storage_url: Option<String>,
}

/// One of BigQuery's two addresses.
pub struct Api {
    /// The variable that names its stand-in, if one does.
    pub emulator: Option<&'static str>,
    has_answered: AtomicBool,
}

/// Points a client's builder at an endpoint, and builds it.
macro_rules! connect {
    ($builder:expr, $endpoint:expr) => {{
        let builder = $builder.with_credentials($endpoint.credentials.clone());
        let builder = if let Some(url) = &$endpoint.url { builder.with_endpoint(url) } else { builder };
        builder
            .build()
            .await
            .map_err(|cause| Error::pipeline(format!("can't set up a client for BigQuery: {cause}")))?
    }};
}

impl Client {
    /// The one that this process has, which is made when it is first needed.
    pub fn shared() -> Result<&'static Self> {
        static SHARED: OnceLock<Result<Client>> = OnceLock::new();
        SHARED.get_or_init(|| block_on(Self::new())).as_ref().map_err(Clone::clone)
    }

    async fn new() -> Result<Self> {
        let (rest, storage) = match (variable(REST_VARIABLE), variable(STORAGE_VARIABLE)) {
            (Some(rest), Some(storage)) => (Endpoint::emulator(&rest), Endpoint::emulator(&storage)),
            (None, None) => Endpoint::google().map(|google| (google.clone(), google))?,
            _ => {
                let error = Error::pipeline(format!("only one of {REST_VARIABLE} and {STORAGE_VARIABLE} is set"));
                return Err(error.with_help("set both for an emulator, or neither for Google"));
            }
        };
        let api =
            |variable| Api { emulator: rest.url.as_ref().map(|_| variable), has_answered: AtomicBool::new(false) };
        Ok(Self {
            tables: connect!(TableService::builder().with_retry_policy(NeverRetry), rest),
            jobs: connect!(JobService::builder().with_retry_policy(NeverRetry), rest),
            read: connect!(Read::builder().with_retry_policy(NeverRetry), storage),
            write: connect!(Write::builder(), storage),
            rest: api(REST_VARIABLE),
            storage: api(STORAGE_VARIABLE),
            storage_url: storage.url,
        })
    }

    /// Fails if nothing listens at an emulator's Storage address. The client that writes would keep trying in silence.
    pub fn reach_storage(&self) -> Result<()> {
        let Some(url) = &self.storage_url else { return Ok(()) };
        let connect = || {
            let addresses = Url::parse(url).map_err(std::io::Error::other)?.socket_addrs(|| None)?;
            let tries = addresses.iter().map(|address| TcpStream::connect_timeout(address, CONNECT_TIMEOUT).map(drop));
            tries.reduce(Result::or).unwrap_or(Ok(()))
        };
        let fault = |cause| {
            let error = Error::io(format_args!("reach BigQuery's Storage API at {url}"), &cause);
            Fault::Passing(error.with_help(format!("check {STORAGE_VARIABLE}")))
        };
        retry(Backoff::FIRST_CONTACT, || connect().map_err(fault))
    }

    /// A table's resource, if it exists.
    pub async fn table(&self, name: &TableName) -> Result<Option<Value>> {
        let get = || async {
            let request = self.tables.get_table().set_project_id(&name.project_id).set_dataset_id(&name.dataset_id);
            unless(Code::NotFound, request.set_table_id(&name.table_id).send().await)
        };
        Ok(self.rest.call(&format!("look up the table {name}"), get).await?.map(|table| json!(table)))
    }

    /// Creates a table with these `settings`, unless it exists.
    pub async fn create_table(&self, name: &TableName, mut settings: Value) -> Result<()> {
        settings["tableReference"] = json!(name);
        let table: Table = model(settings)?;
        let insert = || async {
            let request = self.tables.insert_table().set_project_id(&name.project_id).set_dataset_id(&name.dataset_id);
            unless(Code::AlreadyExists, request.set_table(table.clone()).send().await)
        };
        self.rest.call(&format!("create the table {name}"), insert).await.map(drop)
    }

    /// Deletes a table, if it exists.
    pub async fn delete_table(&self, name: &TableName) -> Result<()> {
        let delete = || async {
            let request = self.tables.delete_table().set_project_id(&name.project_id).set_dataset_id(&name.dataset_id);
            unless(Code::NotFound, request.set_table_id(&name.table_id).send().await)
        };
        self.rest.call(&format!("delete the table {name}"), delete).await.map(drop)
    }

    /// What a query would do, as a job that was not run.
    pub async fn rehearse(&self, project: &str, query: &str) -> Result<Value> {
        let job: Job =
            model(json!({"configuration": {"dryRun": true, "query": {"query": query, "useLegacySql": false}}}))?;
        let insert = || self.jobs.insert_job().set_project_id(project).set_job(job.clone()).send();
        Ok(json!(self.rest.call("check the query", insert).await?))
    }

    /// Runs a query as the job of this name, unless that exists, and gives the job once it has ended well.
    pub async fn query(&self, name: &JobName<'_>, query: &str) -> Result<Value> {
        let job: Job = model(json!({
            "jobReference": {"projectId": name.project, "jobId": name.id, "location": name.location},
            "configuration": {"query": {"query": query, "useLegacySql": false}},
        }))?;
        let insert = || async {
            unless(
                Code::AlreadyExists,
                self.jobs.insert_job().set_project_id(name.project).set_job(job.clone()).send().await,
            )
        };
        self.rest.call("start a query", insert).await?;
        let job = self.ended_job(name).await?.unwrap_or_default();
        match failure_of(&job).or(job.is_null().then_some("it is gone")) {
            Some(why) => Err(Error::environment(format!("BigQuery's job {} failed: {why}", name.id))),
            None => Ok(job),
        }
    }

    /// Waits for a job to end, if it exists.
    pub async fn ended_job(&self, name: &JobName<'_>) -> Result<Option<Value>> {
        let get = || async {
            let request = self.jobs.get_job().set_project_id(name.project).set_job_id(&name.id);
            unless(Code::NotFound, request.set_location(name.location.unwrap_or_default()).send().await)
        };
        let mut wait = Duration::from_millis(50);
        loop {
            match self.rest.call(&format!("look up the job {}", name.id), get).await?.map(|job| json!(job)) {
                Some(job) if job["status"]["state"] != "DONE" => tokio::time::sleep(wait).await,
                ended => return Ok(ended),
            }
            wait = LONGEST_POLL.min(wait * 2);
        }
    }
}

/// What a job of BigQuery's is known by.
pub struct JobName<'a> {
    pub project: &'a str,
    pub location: Option<&'a str>,
    pub id: String,
}

/// Why a job that has ended failed, if it did.
pub fn failure_of(job: &Value) -> Option<&str> {
    job["status"].get("errorResult").map(|error| error["message"].as_str().unwrap_or_default())
}

fn model<T: DeserializeOwned>(json: Value) -> Result<T> {
    serde_json::from_value(json).map_err(|cause| Error::pipeline(format!("BigQuery would not take this: {cause}")))
}

impl Api {
    /// Calls until it works, or fails for good. `attempt` completes "can't ...".
    pub async fn call<T, F>(&self, attempt: &str, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let has_answered = self.has_answered.load(Ordering::Relaxed);
        let (backoff, timeout) =
            if has_answered { (Backoff::OUTAGE, TIMEOUT) } else { (Backoff::FIRST_CONTACT, FIRST_TIMEOUT) };
        let once = || async { within(timeout, call()).await.map_err(|cause| self.fault(attempt, &cause)) };
        retry_async(backoff, once).await.inspect(|_| self.has_answered.store(true, Ordering::Relaxed))
    }

    /// Words a failure, and says whether it may pass.
    pub fn fault(&self, attempt: &str, cause: &CallError) -> Fault {
        let deepest = cause.source().map(root_cause);
        let said = match (cause.status(), cause.http_payload()) {
            // The gRPC client words a lost connection as a status too, which hides why it was lost.
            (Some(status), _) if deepest.is_none() || !matches!(status.code, Code::Unavailable | Code::Unknown) => {
                status.message.clone()
            }
            (_, Some(body)) => format!("{:.300}", String::from_utf8_lossy(body)),
            _ => deepest.map_or_else(|| cause.to_string(), ToString::to_string),
        };
        let error = Error::environment(format!("can't {attempt}: {said}"));
        let check = |what: &str| format!("check {}", self.emulator.unwrap_or(what));
        match code(cause) {
            Some(Code::PermissionDenied) if said.contains("rate limit") => Fault::Passing(error),
            Some(Code::Unauthenticated | Code::PermissionDenied) => {
                error.with_help(check("GOOGLE_APPLICATION_CREDENTIALS, and that account's roles")).into()
            }
            None if cause.is_authentication() => {
                Fault::Passing(error.with_help("set GOOGLE_APPLICATION_CREDENTIALS, or run with `--local-cloud`"))
            }
            None if cause.is_serialization() || cause.is_deserialization() || cause.is_binding() => error.into(),
            None
            | Some(Code::Unavailable | Code::Internal | Code::Unknown | Code::Aborted | Code::Cancelled)
            | Some(Code::DeadlineExceeded | Code::ResourceExhausted) => {
                Fault::Passing(error.with_help(check("the network")))
            }
            Some(_) => error.into(),
        }
    }
}

/// A call that fails if it takes longer than `timeout`.
pub async fn within<T>(timeout: Duration, call: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
    tokio::time::timeout(timeout, call).await.unwrap_or_else(|_| Err(CallError::timeout("it did not answer in time")))
}

/// What the server said, if it said anything.
pub fn code(cause: &CallError) -> Option<Code> {
    match cause.http_status_code() {
        None => cause.status().map(|status| status.code),
        Some(401) => Some(Code::Unauthenticated),
        Some(403) => Some(Code::PermissionDenied),
        Some(404) => Some(Code::NotFound),
        Some(409) => Some(Code::AlreadyExists),
        Some(408 | 429 | 500..) => Some(Code::Unavailable),
        Some(_) => Some(Code::InvalidArgument),
    }
}

/// Turns one refusal into `None`.
pub fn unless<T>(refusal: Code, outcome: Result<T, CallError>) -> Result<Option<T>, CallError> {
    match outcome {
        Err(cause) if code(&cause) == Some(refusal) => Ok(None),
        other => other.map(Some),
    }
}

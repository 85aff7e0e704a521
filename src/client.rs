//! How the commands that are clients of `penstock serve` reach it, and read what it says.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use penstock_connect::variable;
use penstock_plan::{Error, ErrorKind, Result, root_cause};
use penstock_server::auth::{ADMIN_TOKEN_FILE, check_id};
use penstock_server::{Code, Config};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use reqwest::Method;
use serde_json::Value;

/// Where `penstock serve` listens unless it is told.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7600";
/// Where it keeps its state unless it is told.
pub const DEFAULT_DATA: &str = ".penstock/service";
/// Holds the admin's token for the service, and the caller's for a client.
pub const TOKEN_VARIABLE: &str = "PENSTOCK_TOKEN";

/// Longer than the service takes to give up on a check or a pull.
const PATIENCE: Duration = Duration::from_secs(150);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The flags that say which service to call. They may come before or after a subcommand.
#[derive(Args)]
#[command(next_help_heading = "The service, whose token is in PENSTOCK_TOKEN")]
pub struct ClientArguments {
    /// Its address [default: PENSTOCK_URL, or http://127.0.0.1:7600]
    #[arg(long, global = true, alias = "server", value_name = "URL")]
    url: Option<String>,
    /// The project [default: PENSTOCK_PROJECT, or `default`]
    #[arg(long, global = true, value_name = "ID")]
    project: Option<String>,
    /// The location, which is only a part of names
    #[arg(long, global = true, alias = "region", value_name = "NAME", default_value = "us-central1")]
    location: String,
    /// Trust only the certificates in this PEM file
    #[arg(long, global = true, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

impl ClientArguments {
    /// The project, if the user has named one.
    pub fn named_project(&self) -> Option<String> {
        self.project.clone().or_else(|| variable("PENSTOCK_PROJECT"))
    }

    /// A client with these settings. It has made no call yet.
    pub fn connect(&self) -> Result<Client> {
        let url = self.url.clone().or_else(|| variable("PENSTOCK_URL"));
        // A service that was started here with no flags has left its token. It goes to no other address.
        let kept = || {
            let private = Config { data: DEFAULT_DATA.into(), ..Config::default() }.private();
            std::fs::read_to_string(private.join(ADMIN_TOKEN_FILE)).ok().filter(|_| url.is_none())
        };
        let token = variable(TOKEN_VARIABLE).or_else(kept).ok_or_else(|| {
            Error::pipeline(format!("the service needs a token, and {TOKEN_VARIABLE} has none")).with_help(
                "start `penstock serve` in this folder; or set it to the token in the link that the service printed, \
                 or to one from `penstock token create`",
            )
        })?;
        let project = self.named_project().unwrap_or("default".into());
        check_id("project", &project).and(check_id("location", &self.location)).map_err(translate)?;
        let client = Client::new(url.as_deref().unwrap_or(DEFAULT_ADDRESS), token.trim(), self.ca_cert.as_deref())?;
        Ok(Client { project, location: self.location.clone(), ..client })
    }
}

/// Makes blocking calls with JSON. What the service refuses is an error of the kind that earns exit status 2, as
/// `Failure::while_running` gives it; a service that can't be reached, or that fails, earns 1.
pub struct Client {
    /// The project to work in.
    pub project: String,
    /// The location to work in.
    pub location: String,
    url: String,
    token: String,
    http: reqwest::Client,
    runtime: tokio::runtime::Runtime,
}

impl Client {
    /// One for the service at `HOST:PORT` or a URL, in no project.
    pub fn new(address: &str, token: &str, ca_cert: Option<&Path>) -> Result<Self> {
        let address = address.trim_end_matches('/');
        let url = if address.contains("://") { address.into() } else { format!("http://{address}") };
        let mut builder = reqwest::Client::builder().timeout(PATIENCE).connect_timeout(Duration::from_secs(10));
        if let Some(path) = ca_cert {
            let unread =
                |cause: String| Error::pipeline(format!("can't read the certificates in {}: {cause}", path.display()));
            let pem = std::fs::read(path).map_err(|error| unread(error.to_string()))?;
            builder = builder.tls_certs_only(
                reqwest::Certificate::from_pem_bundle(&pem).map_err(|error| unread(root_cause(&error).to_string()))?,
            );
        }
        if url.starts_with("http:") {
            // Loading the machine's certificates takes longer than a call, and a proxy would see the token.
            builder = builder.tls_certs_only([]).no_proxy();
        }
        let http = builder.build().map_err(|error| Error::environment(root_cause(&error).to_string()))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::io("start a client", &error))?;
        Ok(Self { project: String::new(), location: String::new(), url, token: token.into(), http, runtime })
    }

    /// The service's address, with its scheme.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// `projects/P/locations/L`.
    pub fn parent(&self) -> String {
        format!("projects/{}/locations/{}", self.project, self.location)
    }

    /// Makes a call. `path` starts with a slash, and has the query. Put users' text in it through [`escape`].
    pub fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let request = self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token);
        let request = body.into_iter().fold(request, reqwest::RequestBuilder::json);
        let answer = self.runtime.block_on(async {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.bytes().await?))
        });
        let (status, bytes) = answer.map_err(|error| {
            Error::environment(format!("can't reach {}: {}", self.url, root_cause(&error.without_url())))
                .with_help("start `penstock serve`, or give its address in `--url` or PENSTOCK_URL")
        })?;
        let stranger = || Error::environment(format!("{} answered {status}, and not as Penstock does", self.url));
        let mut value: Value = serde_json::from_slice(&bytes).map_err(|_| stranger())?;
        if status.is_success() {
            return Ok(value);
        }
        let error = value.get_mut("error").and_then(|error| serde_json::from_value(error.take()).ok());
        Err(error.map_or_else(stranger, translate))
    }

    /// A `GET`.
    pub fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None)
    }

    /// A `POST`.
    pub fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.call(Method::POST, path, Some(body))
    }

    /// The items under `key` on the pages of a list, up to `limit` of them.
    pub fn list(&self, path: &str, key: &str, limit: usize) -> Result<Vec<Value>> {
        let (mut listed, mut token, joint) = (Vec::new(), String::new(), if path.contains('?') { '&' } else { '?' });
        loop {
            let size = (limit - listed.len()).min(1000);
            let page = self.get(&format!("{path}{joint}pageSize={size}&pageToken={}", escape(&token)))?;
            listed.extend(items(&page[key]).iter().take(size).cloned());
            token = text(&page["nextPageToken"]);
            if token.is_empty() || listed.len() == limit {
                return Ok(listed);
            }
        }
    }
}

/// The service's error as the command line's.
pub fn translate(error: penstock_server::Error) -> Error {
    let is_theirs = matches!(error.code, Code::Internal | Code::Unavailable);
    Error::new(if is_theirs { ErrorKind::Environment } else { ErrorKind::Pipeline }, error.message)
}

/// Text as one segment of a path, or one value of a query.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// A value as a cell shows it: a string without its quotes, and null as nothing.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The items of a list, or none if it is anything else.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

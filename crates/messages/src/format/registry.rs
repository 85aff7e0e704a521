//! Confluent's schema registry, and the framing that names a schema there: a zero, and its id in four bytes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_connect::{Backoff, Fault, Secret, retry_async};
use penstock_plan::{Error, Result, conceal, root_cause};
use penstock_store::block_on;
use reqwest::{Client, StatusCode, Url};
use serde::Deserialize;
use serde_json::{Value, json};

const KEY: &str = "confluent_schema_registry_url";
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long an id is taken to be unknown, so that a flood of poison is not a flood of requests.
const UNKNOWN_FOR: Duration = Duration::from_secs(10);

pub fn frame(id: u32) -> [u8; 5] {
    let [a, b, c, d] = id.to_be_bytes();
    [0, a, b, c, d]
}

/// Takes the framing off, and gives its id.
pub fn unframe(payload: &mut &[u8]) -> Result<u32> {
    let [0, a, b, c, d, record @ ..] = *payload else {
        return Err(Error::data("the message does not start with a zero and the id of a schema in the registry"));
    };
    *payload = record;
    Ok(u32::from_be_bytes([*a, *b, *c, *d]))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    schema: String,
    schema_type: Option<String>,
    #[serde(default)]
    references: Vec<Value>,
}

impl Entry {
    fn avro(self) -> Result<String, String> {
        match self.schema_type.filter(|kind| kind != "AVRO") {
            Some(kind) => Err(format!("is of the type {kind}, and only AVRO is supported")),
            None if !self.references.is_empty() => Err("has references, which are not supported".into()),
            None => Ok(self.schema),
        }
    }
}

/// A schema, or the reason that messages with its id are poison.
type Lookup = Result<Arc<str>>;

/// One subject in a schema registry.
pub struct Registry {
    url: Secret,
    subject: Secret,
    /// `USER:PASSWORD`.
    user: Option<Secret>,
    known: Mutex<HashMap<u32, (Lookup, Instant)>>,
}

impl Registry {
    /// Nothing is asked of it yet. `user` is `USER:PASSWORD`, which the URL may hold instead.
    pub fn new(url: &str, subject: &str, user: Option<Secret>) -> Result<Self> {
        let registry = Self { url: Secret::new(url), subject: Secret::new(subject), user, known: Mutex::default() };
        if !url.contains("${") {
            registry.address(&[])?;
        }
        Ok(registry)
    }

    /// The subject's newest schema.
    pub(crate) fn latest(&self) -> Result<String> {
        let path = ["subjects", &self.subject.reveal()?, "versions", "latest"];
        let refuse = |problem: &str| {
            Error::pipeline(format!("the subject `{}` in the schema registry {problem}", self.subject))
                .with_help("name another in `confluent_schema_registry_subject`, or give a `schema`")
                .about(KEY)
        };
        let entry: Option<Entry> = self.call(&path, None, Backoff::FIRST_CONTACT)?;
        entry.ok_or_else(|| refuse("does not exist"))?.avro().map_err(|problem| refuse(&problem))
    }

    /// Fails unless it answers.
    pub(crate) fn check(&self) -> Result<()> {
        let path = ["subjects", &self.subject.reveal()?, "versions", "latest"];
        self.call::<Value>(&path, None, Backoff::FIRST_CONTACT).map(drop)
    }

    pub(crate) fn by_id(&self, id: u32) -> Result<Lookup> {
        let mut known = self.known.lock();
        let is_fresh = |(lookup, at): &(Lookup, Instant)| lookup.is_ok() || at.elapsed() < UNKNOWN_FOR;
        if let Some((lookup, _)) = known.get(&id).filter(|entry| is_fresh(entry)) {
            return Ok(lookup.clone());
        }
        // Ids are signed, so a larger one would be answered as a bad request.
        let entry: Option<Entry> = match i32::try_from(id) {
            Ok(id) => self.call(&["schemas", "ids", &id.to_string()], None, Backoff::OUTAGE)?,
            Err(_) => None,
        };
        let schema = entry.ok_or_else(|| "is not in the registry".into()).and_then(Entry::avro);
        let lookup =
            schema.map(Arc::from).map_err(|problem| Error::data(format!("its schema, number {id}, {problem}")));
        if known.len().is_power_of_two() {
            known.retain(|_, entry| is_fresh(entry));
        }
        known.insert(id, (lookup.clone(), Instant::now()));
        Ok(lookup)
    }

    /// Adds a schema to the subject, unless it is there, and gives its id.
    pub(crate) fn register(&self, schema: &str) -> Result<u32> {
        #[derive(Deserialize)]
        struct Registered {
            id: u32,
        }
        let (path, body) = (["subjects", &self.subject.reveal()?, "versions"], json!({"schema": schema}));
        let registered: Option<Registered> = self.call(&path, Some(body), Backoff::FIRST_CONTACT)?;
        Ok(registered.ok_or_else(|| self.error("answers 404 Not Found"))?.id)
    }

    fn address(&self, path: &[&str]) -> Result<Url> {
        let malformed = || Error::pipeline(format!("`{KEY}` is not an `http://` or `https://` URL")).about(KEY);
        let mut url = Url::parse(&self.url.reveal()?).map_err(|_| malformed())?;
        url.password().inspect(|password| conceal(password, "***"));
        url.path_segments_mut().map_err(|()| malformed())?.pop_if_empty().extend(path);
        if matches!(url.scheme(), "http" | "https") { Ok(url) } else { Err(malformed()) }
    }

    fn error(&self, problem: &str) -> Error {
        Error::environment(format!("the schema registry at {} {problem}", self.url))
            .with_help(format!("check `{KEY}`"))
            .about(KEY)
    }

    /// A GET, or with a `body` a POST. What is not found is `None`.
    fn call<T: for<'a> Deserialize<'a>>(
        &self,
        path: &[&str],
        body: Option<Value>,
        backoff: Backoff,
    ) -> Result<Option<T>> {
        let (url, user) = (self.address(path)?, self.user.as_ref().map(Secret::reveal).transpose()?);
        let unreachable =
            |cause: reqwest::Error| self.error(&format!("can't be reached: {}", root_cause(&cause.without_url())));
        let client = Client::builder().timeout(TIMEOUT).build().map_err(unreachable)?;
        let attempt = || async {
            let mut request = match &body {
                Some(body) => client.post(url.clone()).json(body),
                None => client.get(url.clone()),
            };
            if let Some((name, password)) = user.as_deref().and_then(|user| user.split_once(':')) {
                request = request.basic_auth(name, Some(password));
            }
            let response = request.send().await.map_err(|cause| Fault::Passing(unreachable(cause)))?;
            let status = response.status();
            let answer = response.bytes().await.map_err(|cause| Fault::Passing(unreachable(cause)))?;
            self.understand(status, &answer)
        };
        block_on(retry_async(backoff, attempt))
    }

    fn understand<T: for<'a> Deserialize<'a>>(&self, status: StatusCode, answer: &[u8]) -> Result<Option<T>, Fault> {
        let said = serde_json::from_slice::<Value>(answer).unwrap_or_default();
        let refusal = || self.error(format!("answers {status} {:.300}", said["message"].as_str().unwrap_or("")).trim());
        match status.as_u16() {
            200..300 => Ok(Some(T::deserialize(&said).map_err(|_| self.error("does not answer as a registry does"))?)),
            // Only a registry's own word makes a message poison, and not that of any server at a wrong address.
            404 if said["error_code"].as_u64().is_some_and(|code| code > 40_000) => Ok(None),
            401 | 403 => Err(refusal().with_help("check `basic.auth.user.info` among the client properties").into()),
            408 | 429 | 500.. => Err(Fault::Passing(refusal())),
            _ => Err(refusal().into()),
        }
    }
}

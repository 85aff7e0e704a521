//! Object stores, by their URLs.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ObjectStore, RetryConfig};
use penstock_plan::{Error, ErrorKind, Result};
use tokio::runtime::{Builder, Runtime};

/// How long a failing request is tried again before the job gives up.
const PATIENCE: Duration = Duration::from_secs(30);

static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).thread_name("store").enable_all().build());

/// One client a bucket, so that its connections are shared.
static CLIENTS: LazyLock<Mutex<HashMap<String, Arc<dyn ObjectStore>>>> = LazyLock::new(Mutex::default);

/// Waits for a future on the one runtime that all clients share. It starts when first needed.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    RUNTIME.as_ref().map_err(|error| Error::io("start the threads for object stores", error))?.block_on(future)
}

/// Whether a path starts with a scheme, such as `s3://`.
pub fn is_url(path: &str) -> bool {
    let is_scheme = |scheme: &str| {
        !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-".contains(&byte))
    };
    path.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// A bucket of S3 or of Google Cloud Storage.
#[derive(Clone)]
pub struct Bucket {
    /// Its client, set up from the environment's `AWS_*` or `GOOGLE_*` variables.
    pub store: Arc<dyn ObjectStore>,
    /// Its URL, such as `s3://logs`.
    pub url: String,
}

impl Bucket {
    /// The bucket of a URL, and the rest of the URL as it was typed: it may be a glob, and has no escapes.
    pub fn of(url: &str) -> Result<(Self, &str)> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        let bucket_url = format!("{scheme}://{name}");
        let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
        let store = match clients.get(&bucket_url) {
            Some(store) => store.clone(),
            None => connect(scheme, name).map_err(|error| error.about(url))?,
        };
        clients.insert(bucket_url.clone(), store.clone());
        Ok((Self { store, url: bucket_url }, key))
    }

    /// A failure, where `verb` and the key complete "can't ...".
    pub fn error(&self, verb: &str, key: impl Display, cause: &dyn Display) -> Error {
        let variables = if self.url.starts_with("gs") { "GOOGLE_*" } else { "AWS_*" };
        Error::new(ErrorKind::Environment, format!("can't {verb} {}/{key}: {cause}", self.url)).with_help(format!(
            "check that the store is up, the bucket exists, and the {variables} variables are right"
        ))
    }
}

fn connect(scheme: &str, bucket: &str) -> Result<Arc<dyn ObjectStore>> {
    let retry = RetryConfig { retry_timeout: PATIENCE, ..RetryConfig::default() };
    let store: object_store::Result<Arc<dyn ObjectStore>> = match scheme {
        "s3" | "s3a" => AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            .build()
            .map(|store| Arc::new(store) as _),
        "gs" => GoogleCloudStorageBuilder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            .build()
            .map(|store| Arc::new(store) as _),
        _ => {
            return Err(Error::pipeline(format!("`{scheme}://` URLs are not supported"))
                .with_help("use a path, `s3://` or `gs://`"));
        }
    };
    store.map_err(|error| Error::pipeline(format!("can't set up a client for {scheme}://{bucket}: {error}")))
}

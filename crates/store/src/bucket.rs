//! Object stores, by their URLs.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{Seek, Write};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;
use penstock_plan::{Error, Result};
use tokio::runtime::{Builder, Runtime};

/// How long a failing request is tried again before the job gives up.
const PATIENCE: Duration = Duration::from_secs(30);

static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).thread_name("store").enable_all().build());

/// One client a bucket, so that its connections are shared.
static CLIENTS: LazyLock<Mutex<HashMap<String, Bucket>>> = LazyLock::new(Mutex::default);

/// Waits for a future on the one runtime that all clients share. It starts when first needed.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    RUNTIME.as_ref().map_err(|error| Error::io("start the threads for network clients", error))?.block_on(future)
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
    pub(crate) uploads: Arc<dyn MultipartStore>,
}

impl Bucket {
    /// The bucket of a URL, and the rest of the URL as it was typed: it may be a glob, and has no escapes.
    pub fn of(url: &str) -> Result<(Self, &str)> {
        if crate::is_in_local_cloud(url) {
            return Err(Error::internal(format!("{url} was to be looked for at Google, in spite of `--local-cloud`")));
        }
        let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        let bucket_url = format!("{scheme}://{name}");
        let mut clients = CLIENTS.lock();
        let bucket = match clients.get(&bucket_url) {
            Some(bucket) => bucket.clone(),
            None => connect(scheme, name).map_err(|error| error.about(url))?,
        };
        clients.insert(bucket_url, bucket.clone());
        Ok((bucket, key))
    }

    /// A failure, where `verb` and the key complete "can't ...".
    pub fn error(&self, verb: &str, key: impl Display, cause: &dyn Display) -> Error {
        let variables = if self.url.starts_with("gs") { "GOOGLE_*" } else { "AWS_*" };
        // The client's account of a refusal ends with the store's own, in XML, which says all that matters.
        let cause = cause.to_string();
        let element = |name: &str| Some(cause.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        let said = element("Message").zip(element("Code")).map(|(message, code)| format!("{message} ({code})"));
        let cause = said.unwrap_or(cause);
        Error::environment(format!("can't {verb} {}/{key}: {cause}", self.url)).with_help(format!(
            "check that the store is up, the bucket exists, and the {variables} variables are right"
        ))
    }

    pub(crate) fn failure(&self, verb: &str, key: &Key) -> impl Fn(object_store::Error) -> Error {
        move |cause| self.error(verb, key, &cause)
    }

    /// The key that is spelled exactly so.
    pub fn key(&self, text: &str) -> Result<Key> {
        Key::parse(text)
            .map_err(|cause| Error::pipeline(format!("{}/{text} is not a valid location: {cause}", self.url)))
    }

    /// The names of the objects in a folder.
    pub fn list(&self, folder: &Key) -> Result<Vec<String>> {
        let listing = block_on(async {
            self.store.list_with_delimiter(Some(folder)).await.map_err(self.failure("list", folder))
        })?;
        Ok(listing.objects.iter().filter_map(|object| object.location.filename().map(Into::into)).collect())
    }

    /// The keys of the objects in a folder, and in those within it.
    pub fn list_all(&self, folder: &Key) -> Result<Vec<Key>> {
        let keys = self.store.list(Some(folder)).map_ok(|object| object.location).try_collect();
        block_on(async { keys.await.map_err(self.failure("list", folder)) })
    }

    /// An object's size and version, if it exists.
    pub fn head(&self, key: &Key) -> Result<Option<ObjectMeta>> {
        block_on(async { unless_not_found(self.store.head(key).await).map_err(self.failure("look at", key)) })
    }

    /// A small object's contents, if it exists.
    pub fn get(&self, key: &Key) -> Result<Option<Bytes>> {
        let get = async { self.store.get(key).await?.bytes().await };
        block_on(async { unless_not_found(get.await).map_err(self.failure("read", key)) })
    }

    /// An object's contents in a temporary file, if it exists.
    pub fn download(&self, key: &Key) -> Result<Option<File>> {
        let failed =
            |cause| Error::io(format_args!("copy {}/{key} to {}", self.url, std::env::temp_dir().display()), &cause);
        block_on(async {
            let Some(object) = unless_not_found(self.store.get(key).await).map_err(self.failure("read", key))? else {
                return Ok(None);
            };
            let (mut chunks, mut copy) = (object.into_stream(), tempfile::tempfile().map_err(failed)?);
            while let Some(chunk) = chunks.try_next().await.map_err(self.failure("read", key))? {
                copy.write_all(&chunk).map_err(failed)?;
            }
            copy.rewind().map(|()| Some(copy)).map_err(failed)
        })
    }

    /// Writes an object in one request.
    pub fn put(&self, key: &Key, contents: Vec<u8>) -> Result<()> {
        block_on(async { self.store.put(key, contents.into()).await.map(drop).map_err(self.failure("write", key)) })
    }

    /// Has the store copy an object of 5 GiB at most. Gives `false` if there is none.
    pub fn copy(&self, from: &Key, to: &Key) -> Result<bool> {
        block_on(async { unless_not_found(self.store.copy(from, to).await).map_err(self.failure("write", to)) })
            .map(|copied| copied.is_some())
    }

    /// Removes an object, if it exists.
    pub fn remove(&self, key: &Key) -> Result<()> {
        block_on(async {
            unless_not_found(self.store.delete(key).await).map(drop).map_err(self.failure("remove", key))
        })
    }
}

pub(crate) fn unless_not_found<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

fn connect(scheme: &str, bucket: &str) -> Result<Bucket> {
    fn served_by(client: impl ObjectStore + MultipartStore, url: &str) -> Bucket {
        let client = Arc::new(client);
        Bucket { store: client.clone(), uploads: client, url: url.into() }
    }
    let (retry, url) =
        (RetryConfig { retry_timeout: PATIENCE, ..RetryConfig::default() }, format!("{scheme}://{bucket}"));
    let store = match scheme {
        "s3" | "s3a" => AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            .build()
            .map(|client| served_by(client, &url)),
        "gs" => GoogleCloudStorageBuilder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            .build()
            .map(|client| served_by(client, &url)),
        _ => {
            return Err(Error::pipeline(format!("`{scheme}://` URLs are not supported"))
                .with_help("use a path, `s3://` or `gs://`"));
        }
    };
    store.map_err(|error| Error::pipeline(format!("can't set up a client for {url}: {error}")))
}

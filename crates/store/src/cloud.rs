//! The local cloud: a folder on this machine in which Google's names resolve.

use std::borrow::Cow;
use std::path::Path;

use parking_lot::RwLock;
use penstock_plan::{Error, Result};

const SCHEME: &str = "gs://";
const BUCKETS: &str = "gcs";

/// An absolute path, with no `/` at its end.
static FOLDER: RwLock<Option<String>> = RwLock::new(None);

/// Has Google's names resolve in `folder`, throughout this process. With `None` they mean Google.
pub fn set_local_cloud(folder: Option<&Path>) -> Result<()> {
    let settle = |folder: &Path| {
        let refuse = |why: &str| Error::pipeline(format!("`{}` can't be the local cloud: {why}", folder.display()));
        let whole = std::path::absolute(folder).map_err(|cause| refuse(&cause.to_string()))?;
        if whole.is_file() {
            return Err(refuse("it is a file").with_help("give a folder"));
        }
        Ok(whole.to_str().ok_or_else(|| refuse("its path is not UTF-8"))?.trim_end_matches('/').to_owned())
    };
    *FOLDER.write() = folder.map(settle).transpose()?;
    Ok(())
}

/// The folder of the local cloud, if there is one.
pub fn local_cloud() -> Option<String> {
    FOLDER.read().clone()
}

/// Whether this is a `gs://` URL that stands for a path on this machine.
pub fn is_in_local_cloud(location: &str) -> bool {
    location.starts_with(SCHEME) && local_cloud().is_some()
}

/// The path that a `gs://` URL stands for in the local cloud. Any other location, and any with none, stays as it is.
pub fn resolve(location: &str) -> Result<Cow<'_, str>> {
    let Some((name, folder)) = location.strip_prefix(SCHEME).zip(local_cloud()) else { return Ok(location.into()) };
    let refuse = |why: &str| Error::pipeline(format!("{location} is not a valid location: {why}")).about(location);
    let bucket = name.split('/').next().unwrap_or(name);
    if bucket.is_empty() || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return Err(refuse("a bucket's name is made of letters, digits, `-`, `_` and `.`"));
    }
    if name.split('/').any(|part| matches!(part, "." | "..")) {
        return Err(refuse("it has `.` or `..` as a part").with_help("give the object's own name"));
    }
    Ok(format!("{folder}/{BUCKETS}/{name}").into())
}

/// Undoes [`resolve`].
pub fn cloud_name(path: String) -> String {
    let name = local_cloud().and_then(|folder| path.strip_prefix(&format!("{folder}/{BUCKETS}/")));
    name.map(|name| format!("{SCHEME}{name}")).unwrap_or(path)
}

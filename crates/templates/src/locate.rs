//! Finds a template by its name, path or URL.

use std::path::Path;
use std::time::Duration;

use penstock_plan::{Error, Result, nearest, root_cause};
use penstock_store::{MAX_TEXT_BYTES, block_on, decode_text, read_text, read_text_if_present};

use crate::{Template, built_in, header, without_query};

const GOOGLES_BUCKET: &str = "dataflow-templates";
const PATIENCE: Duration = Duration::from_secs(10);

pub fn find_built_in(location: &str) -> Option<Result<Template>> {
    let name = in_googles_bucket(location).unwrap_or(location);
    built_in::named(name.strip_suffix("_Flex").unwrap_or(name))
}

pub fn find(location: &str) -> Result<Template> {
    let googles = in_googles_bucket(location);
    let name = googles.unwrap_or(location);
    if let Some(template) = find_built_in(location) {
        return template;
    }
    if googles.is_some() || !(location.contains(['/', '.']) || Path::new(location).exists()) {
        let hint = match nearest(name, built_in::names()) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => "`penstock template list` names them; give your own by its path or URL".into(),
        };
        return Err(Error::pipeline(format!("no template `{name}` is built in")).with_help(hint).about(name));
    }
    let beside = || if is_web(location) { Ok(None) } else { read_text_if_present(&format!("{location}_metadata")) };
    let text = read(location)?;
    if serde_json::from_str::<serde_json::Value>(&text).is_ok_and(|it| it.get("image").or(it.get("steps")).is_some()) {
        let error =
            Error::pipeline(format!("the template {location} is a container or a job graph, which can't be run"));
        return Err(error.with_help("give a Beam YAML pipeline"));
    }
    header::read(location, &text, beside)
}

/// The `NAME` of `gs://dataflow-templates[-REGION]/VERSION/[flex/]NAME`.
fn in_googles_bucket(location: &str) -> Option<&str> {
    let parts: Vec<&str> = location.strip_prefix("gs://").unwrap_or(location).split('/').collect();
    let ([bucket, version, name] | [bucket, version, "flex", name]) = parts[..] else { return None };
    let is_googles = bucket.strip_prefix(GOOGLES_BUCKET).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'));
    let is_version = version == "latest" || version.starts_with(|first: char| first.is_ascii_digit());
    (is_googles && is_version).then_some(name)
}

fn is_web(location: &str) -> bool {
    location.starts_with("http://") || location.starts_with("https://")
}

/// The text of a file, an object or a page.
pub fn read(location: &str) -> Result<String> {
    if !is_web(location) {
        return read_text(location);
    }
    let shown = without_query(location);
    let failed = |cause: &dyn std::fmt::Display| {
        Error::environment(format!("can't read {shown}: {cause}")).with_help("check the URL")
    };
    let refused = |cause: reqwest::Error| failed(root_cause(&cause.without_url()));
    block_on(async {
        let request = reqwest::Client::builder().timeout(PATIENCE).build().map_err(refused)?.get(location);
        let mut response = request.send().await.and_then(reqwest::Response::error_for_status).map_err(refused)?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(refused)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() as u64 > MAX_TEXT_BYTES {
                return Err(failed(&format_args!("it is larger than {} MiB", MAX_TEXT_BYTES >> 20)));
            }
        }
        decode_text(&bytes[..]).map_err(|cause| failed(&cause))
    })
}

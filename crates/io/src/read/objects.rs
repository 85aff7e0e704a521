//! Finds the objects that a URL names, by the rules that a path follows.

use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStoreExt};
use penstock_plan::{Error, Result};
use penstock_store::{Bucket, block_on};

use super::listing::{Listing, hiding_mark, invalid_pattern, is_unasked, split_at_wildcard};
use super::stamp::{Stamp, nanoseconds};

/// The object of that very name, the objects under that prefix, or else those that it matches as a glob.
pub fn list(url: &str) -> Result<Listing> {
    let (bucket, path) = Bucket::of(url)?;
    let (fixed, wild) = split_at_wildcard(path);
    let key =
        |path| Key::parse(path).map_err(|error| Error::pipeline(format!("{url} is not valid: {error}")).about(url));
    let (exact, folder) = (key(path)?, key(fixed)?);
    let found = block_on(async {
        let mut found = named(&bucket, &exact, path.is_empty() || path.ends_with('/')).await?;
        if found.is_empty() && !wild.is_empty() {
            found = matching(&bucket, &folder, wild.trim_end_matches('/'), url).await?;
        }
        Ok(found)
    })?;
    let listed = |object: ObjectMeta| {
        let modified = nanoseconds(object.last_modified.into());
        let stamp = Stamp { size: object.size, modified, tag: object.e_tag, ..Stamp::default() };
        (format!("{}/{}", bucket.url, object.location).into(), stamp)
    };
    Ok(found.into_iter().map(listed).collect())
}

async fn named(bucket: &Bucket, key: &Key, is_folder: bool) -> Result<Vec<ObjectMeta>> {
    use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
    if !is_folder {
        match bucket.store.head(key).await {
            Ok(object) => return Ok(vec![object]),
            // The answer to a listing says more, such as that there is no such bucket.
            Err(NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. }) => {}
            Err(error) => return Err(bucket.error("read", key, &error)),
        }
    }
    let mut found = under(bucket, key).await?;
    found.retain(|object| parts_below(key, object).iter().all(|part| hiding_mark(part.as_bytes()).is_none()));
    Ok(found)
}

async fn under(bucket: &Bucket, folder: &Key) -> Result<Vec<ObjectMeta>> {
    bucket.store.list(Some(folder)).try_collect().await.map_err(|error| bucket.error("list", folder, &error))
}

fn parts_below<'a>(folder: &Key, object: &'a ObjectMeta) -> Vec<&'a str> {
    object.location.as_ref().split('/').skip(folder.parts().count()).collect()
}

/// The objects under `folder` that match `wild`, or that are under a prefix that does.
async fn matching(bucket: &Bucket, folder: &Key, wild: &str, url: &str) -> Result<Vec<ObjectMeta>> {
    let compile = |pattern| Pattern::new(pattern).map_err(|error| invalid_pattern(url, &error));
    let (pattern, first) = (compile(wild)?, compile(wild.split('/').next().unwrap_or(wild))?);
    let mut found = if first.as_str() == "**" {
        under(bucket, folder).await?
    } else {
        // The prefixes that can't match may hold any number of objects.
        let top = bucket.store.list_with_delimiter(Some(folder)).await;
        let mut top = top.map_err(|error| bucket.error("list", folder, &error))?;
        for prefix in
            top.common_prefixes.iter().filter(|prefix| prefix.filename().is_some_and(|name| first.matches(name)))
        {
            top.objects.extend(under(bucket, prefix).await?);
        }
        top.objects
    };
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    found.retain(|object| {
        let parts = parts_below(folder, object);
        (1..=parts.len()).map(|depth| parts.split_at(depth)).any(|(matched, below)| {
            pattern.matches_with(&matched.join("/"), options)
                && !matched.iter().any(|part| is_unasked(part.as_bytes(), wild))
                && below.iter().all(|part| hiding_mark(part.as_bytes()).is_none())
        })
    });
    Ok(found)
}

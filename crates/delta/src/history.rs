//! A table's versions: listing them, and going back to one.

use std::collections::HashSet;

use penstock_model::{Micros, time};
use penstock_plan::{Error, Result};
use penstock_store::concurrently;
use serde_json::{Value, json};

use crate::actions::{DataFile, Entry};
use crate::features::{self, Intent};
use crate::location::{LOG, Location};
use crate::log::{Table, entry_name};
use crate::write::REQUESTS_AT_ONCE;

/// One commit to a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    /// Its number, from zero.
    pub number: u64,
    /// When it was made.
    pub time: Micros,
    /// What its writer says that it did, such as `WRITE (Append)`.
    pub operation: String,
    /// How many files it added.
    pub files_added: usize,
    /// How many files it removed.
    pub files_removed: usize,
}

/// The versions whose entries the log still has, oldest first, and when each was stored.
fn entries(location: &Location) -> Result<Vec<(u64, Micros)>> {
    let number = |name: &str| name.strip_prefix(LOG)?.strip_prefix('/')?.strip_suffix(".json")?.parse().ok();
    let listed = location.list(LOG)?.into_iter();
    let mut entries: Vec<_> =
        listed.filter_map(|(name, file)| Some((number(&name)?, file.last_modified.timestamp_micros()))).collect();
    entries.sort_unstable();
    Ok(entries)
}

fn describe(location: &Location, (number, stored): (u64, Micros)) -> Result<Version> {
    let name = format!("{LOG}/{}", entry_name(number));
    let mut version = Version { number, time: stored, operation: String::new(), files_added: 0, files_removed: 0 };
    for line in serde_json::Deserializer::from_slice(&location.read_whole(&name)?).into_iter::<Value>() {
        let line = line.map_err(|cause| location.error("read", &name, cause))?;
        version.files_added += usize::from(line["add"].is_object());
        version.files_removed += usize::from(line["remove"].is_object());
        let Some(information) = line.get("commitInfo") else { continue };
        let millis = information["inCommitTimestamp"].as_i64().or(information["timestamp"].as_i64());
        version.time = millis.and_then(|millis| time::in_range(millis.saturating_mul(1000)).ok()).unwrap_or(stored);
        let parameters = &information["operationParameters"];
        let detail =
            parameters["mode"].as_str().or(parameters["version"].as_str()).map(|detail| format!(" ({detail})"));
        version.operation =
            format!("{}{}", information["operation"].as_str().unwrap_or_default(), detail.unwrap_or_default());
    }
    Ok(version)
}

/// The newest `limit` versions of a table, newest first.
pub fn history(table: &str, limit: usize) -> Result<Vec<Version>> {
    let table = Table::at(table)?;
    table.existing()?;
    let newest = entries(&table.location)?.into_iter().rev().take(limit);
    concurrently(newest, REQUESTS_AT_ONCE, |entry| describe(&table.location, entry))
}

/// The newest version that was made by `instant`.
pub(crate) fn version_at(location: &Location, instant: Micros) -> Result<u64> {
    let entries = entries(location)?;
    let (mut low, mut high) = (0, entries.len());
    while low < high {
        let middle = low.midpoint(high);
        (low, high) =
            if describe(location, entries[middle])?.time <= instant { (middle + 1, high) } else { (low, middle) };
    }
    entries[..low].last().map(|(number, _)| *number).ok_or_else(|| {
        let error =
            Error::pipeline(format!("the table {location} has no version as old as {}", time::to_text(instant)));
        error.with_help("`penstock table history` lists its versions").about("timestamp")
    })
}

/// Gives a table the rows and columns that it had at `version`, in a new commit. Gives that commit's version, or
/// `None` if it has them already.
pub fn rollback(table: &str, version: u64) -> Result<Option<u64>> {
    let table = Table::at(table)?;
    let target = table.as_of(version, &table.existing()?)?;
    features::check_readable(&table.location, &target)?;
    let wanted = table.files(&target)?;
    table.retry(|| {
        let state = table.existing()?;
        features::check_writable(&table.location, &state, Intent::Replace)?;
        let (mut entry, present) =
            (Entry::new("RESTORE", json!({"version": version.to_string()}), true), table.files(&state)?);
        if target.metadata != state.metadata {
            entry.set_metadata(&target.metadata);
        }
        let restored = difference(&wanted, &present);
        check_present(&table.location, &restored)
            .map_err(|error| error.within(format_args!("version {version} is gone")))?;
        restored.into_iter().for_each(|file| entry.add(file));
        difference(&present, &wanted).into_iter().for_each(|file| entry.remove(file));
        if entry.is_empty() {
            return Ok(Some(None));
        }
        Ok(table.try_append(Some(&state), entry, &[])?.map(Some))
    })
}

/// The files that are not among `others`.
pub(crate) fn difference<'a>(files: &'a [DataFile], others: &[DataFile]) -> Vec<&'a DataFile> {
    let others: HashSet<&str> = others.iter().map(|file| file.path.as_str()).collect();
    files.iter().filter(|file| !others.contains(file.path.as_str())).collect()
}

/// Keeps the log from listing a file that somebody has removed.
pub(crate) fn check_present(location: &Location, files: &[&DataFile]) -> Result<()> {
    let check = |file: &DataFile| match location.has(&file.name())? {
        true => Ok(()),
        false => Err(location.error("find", &file.name(), "there is no such file")),
    };
    concurrently(files.iter().copied(), REQUESTS_AT_ONCE, check).map(drop)
}

//! `penstock topic pull` and `tail`.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use penstock_plan::log::say;
use penstock_plan::{Error, Result};
use serde_json::{Value, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{REQUEST_MESSAGES, name, path};
use crate::client::{Client, ClientArguments, Method, items, text};
use crate::terminal::{harmless, print};

#[derive(Args)]
pub struct Format {
    /// Print each whole message as a line of JSON, with its data in base64, instead of only its data
    #[arg(long)]
    json: bool,
}

/// Prints a subscription's messages.
pub struct Reader<'a> {
    pub client: &'a Client,
    pub path: String,
    pub format: &'a Format,
}

impl Reader<'_> {
    pub fn pull(&self, limit: usize, ack: bool) -> Result<()> {
        let (mut printed, mut held) = (0, Vec::new());
        while printed < limit {
            let ids = self.print_some(limit - printed, false)?;
            if ids.is_empty() {
                break;
            }
            printed += ids.len();
            if ack { self.ack(ids)? } else { held.push(ids) }
        }
        // Only now, or the next pull would bring the same ones.
        let nack = format!("{}:modifyAckDeadline", self.path);
        held.iter()
            .try_for_each(|ids| self.client.post(&nack, &json!({"ackIds": ids, "ackDeadlineSeconds": 0})).map(drop))
    }

    fn follow(&self, mut limit: usize) -> Result<()> {
        while limit > 0 {
            let ids = self.print_some(limit, true)?;
            limit -= ids.len();
            if !ids.is_empty() {
                self.ack(ids)?;
            }
        }
        Ok(())
    }

    /// Prints what one pull brings, and gives its ack ids.
    fn print_some(&self, most: usize, wait: bool) -> Result<Vec<Value>> {
        let request = json!({"maxMessages": most.min(REQUEST_MESSAGES), "returnImmediately": !wait});
        let pulled = self.client.post(&format!("{}:pull", self.path), &request)?;
        let (mut lines, mut ids) = (Vec::new(), Vec::new());
        for received in items(&pulled["receivedMessages"]) {
            lines.extend(match self.format.json {
                true => received["message"].to_string().into_bytes(),
                false => BASE64_STANDARD
                    .decode(text(&received["message"]["data"]))
                    .map_err(|error| Error::data(error.to_string()))?,
            });
            lines.push(b'\n');
            ids.push(received["ackId"].clone());
        }
        if std::io::stdout().is_terminal() {
            lines = harmless(&String::from_utf8_lossy(&lines)).into_bytes();
        }
        print(&lines).map(|()| ids)
    }

    fn ack(&self, ids: Vec<Value>) -> Result<()> {
        self.client.post(&format!("{}:acknowledge", self.path), &json!({"ackIds": ids})).map(drop)
    }
}

pub fn tail(service: &ClientArguments, topic: &str, limit: usize, format: &Format) -> Result<()> {
    let (client, cleaner) = (&service.connect()?, service.connect()?);
    let topic = name(client, "topics", topic)?;
    let project = penstock_server::topics::project_of(&topic);
    let path =
        path(client, "subscriptions", &format!("projects/{project}/subscriptions/tail-{:016x}", fastrand::u64(..)))?;
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).map_err(|error| Error::io("handle signals", &error))?;
    // If this process is killed, the subscription keeps little, and goes after a day.
    let settings = json!({
        "topic": topic, "enableMessageOrdering": true, "ackDeadlineSeconds": 600,
        "messageRetentionDuration": "600s", "expirationPolicy": {"ttl": "86400s"},
    });
    client.call(Method::PUT, &path, Some(&settings))?;
    say(format_args!("Waiting for messages on {topic}"));
    let is_stopping = Arc::new(AtomicBool::new(false));
    let (flag, subscription) = (is_stopping.clone(), path.clone());
    // Deleting the subscription ends the pull that is waiting.
    std::thread::spawn(move || {
        for _ in signals.forever() {
            if flag.swap(true, Ordering::SeqCst) || cleaner.call(Method::DELETE, &subscription, None).is_err() {
                std::process::exit(1);
            }
        }
    });
    let reader = Reader { client, path, format };
    let followed = reader.follow(limit);
    let deleted = client.call(Method::DELETE, &reader.path, None).map(drop);
    if is_stopping.load(Ordering::SeqCst) { Ok(()) } else { followed.and(deleted) }
}

//! `penstock topic publish`.

use std::io::{BufRead, BufReader, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use penstock_plan::{Error, ErrorKind, Result};
use serde_json::{Map, Value, json};

use super::{REQUEST_MESSAGES, path};
use crate::client::{Client, items, text};
use crate::terminal::print;
use crate::variables::assignment;

/// Pub/Sub's limit on a request.
const REQUEST_BYTES: usize = 10_000_000;
/// A request goes when it has this much.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Args)]
pub struct Publish {
    /// The topic's id or whole name
    topic: String,
    /// The messages [default: each line of standard input that is not empty]
    messages: Vec<String>,
    /// An attribute of every message
    #[arg(long = "attribute", short, value_name = "KEY=VALUE", value_parser = assignment)]
    attributes: Vec<(String, String)>,
    /// The ordering key of every message
    #[arg(long, value_name = "KEY")]
    ordering_key: Option<String>,
}

impl Publish {
    pub fn run(&self, client: &Client) -> Result<()> {
        let path = format!("{}:publish", path(client, "topics", &self.topic)?);
        let attributes: Map<String, Value> =
            self.attributes.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
        let overhead = json!([attributes, self.ordering_key]).to_string().len();
        let mut batch = Batch { client, path, messages: Vec::new(), bytes: 0 };
        let add = |batch: &mut Batch, data: &[u8]| {
            let (text, key) = (BASE64_STANDARD.encode(data), &self.ordering_key);
            let message = json!({"data": text, "attributes": attributes, "orderingKey": key});
            batch.add(message, data.len() + overhead)
        };
        if !self.messages.is_empty() {
            self.messages.iter().try_for_each(|message| add(&mut batch, message.as_bytes()))?;
            return batch.send();
        }
        let mut input = BufReader::with_capacity(BATCH_BYTES, std::io::stdin());
        loop {
            // A line that is cut short here is over the service's limit, so no part of one is ever published.
            let mut line = Vec::new();
            let read = input.by_ref().take(REQUEST_BYTES as u64 + 2).read_until(b'\n', &mut line);
            if read.map_err(|error| Error::io("read standard input", &error))? == 0 {
                return batch.send();
            }
            let data = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
            if !data.is_empty() {
                add(&mut batch, data)?;
            }
            // The next line may be long in coming.
            if !input.buffer().contains(&b'\n') {
                batch.send()?;
            }
        }
    }
}

/// Messages that will go in one request.
struct Batch<'a> {
    client: &'a Client,
    path: String,
    messages: Vec<Value>,
    bytes: usize,
}

impl Batch<'_> {
    fn add(&mut self, message: Value, bytes: usize) -> Result<()> {
        if self.messages.len() == REQUEST_MESSAGES || self.bytes + bytes > BATCH_BYTES {
            self.send()?;
        }
        self.messages.push(message);
        self.bytes += bytes;
        if bytes > BATCH_BYTES { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        if self.messages.is_empty() {
            return Ok(());
        }
        self.bytes = 0;
        let sent = self.client.post(&self.path, &json!({"messages": std::mem::take(&mut self.messages)}))?;
        let ids: String = items(&sent["messageIds"]).iter().map(|id| text(id) + "\n").collect();
        // Nobody reading the ids is no reason to leave the rest unpublished.
        print(ids).or_else(|error| if error.kind() == ErrorKind::ClosedPipe { Ok(()) } else { Err(error) })
    }
}

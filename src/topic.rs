//! `penstock topic`: makes the service's topics and subscriptions, and sends and reads messages.

mod publish;
mod read;

use std::collections::HashSet;

use clap::{Args, Subcommand};
use penstock_model::duration;
use penstock_plan::{Error, Result};
use serde_json::{Value, json};

use crate::client::{Client, ClientArguments, Method, escape, items, text};
use crate::terminal::{print, table};
use publish::Publish;
use read::{Format, Reader, tail};

/// The most messages in a request or a response.
const REQUEST_MESSAGES: usize = 1000;

#[derive(Args)]
pub struct TopicArguments {
    #[command(subcommand)]
    command: TopicCommand,
    #[command(flatten)]
    service: ClientArguments,
}

#[derive(Subcommand)]
enum TopicCommand {
    /// Create a topic
    Create {
        /// Its id, or its whole name: projects/P/topics/T
        topic: String,
        /// Keep every message this long, acked or not, so that any subscription can seek to it
        #[arg(long, value_name = "DURATION", value_parser = seconds)]
        retention: Option<u64>,
    },
    /// List the project's topics and subscriptions, with their backlogs
    List,
    /// Delete a topic. Its subscriptions stay, with their backlogs
    Delete {
        /// Its id or whole name
        topic: String,
    },
    /// Create a subscription, which keeps what is published from now on until it is acked
    Subscribe(Subscribe),
    /// Delete a subscription, with its backlog
    Unsubscribe {
        /// Its id or whole name
        subscription: String,
    },
    /// Publish messages, and print their ids once they are on disk
    Publish(Publish),
    /// Print messages of a subscription, and give them back unless told to ack them
    Pull {
        /// Its id or whole name
        subscription: String,
        /// Ack them once they are printed
        #[arg(long, alias = "auto-ack")]
        ack: bool,
        /// The most messages to print
        #[arg(long, value_name = "N", default_value = "10")]
        limit: usize,
        #[command(flatten)]
        format: Format,
    },
    /// Print a topic's messages as they are published, through a subscription that lasts until Ctrl-C
    Tail {
        /// Its id or whole name
        topic: String,
        /// Stop after this many messages
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
struct Subscribe {
    /// The topic's id or whole name
    topic: String,
    /// The subscription's id or whole name
    subscription: String,
    /// Keep only the messages whose attributes match, such as 'attributes.kind = "sale"'
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
    /// Deliver the messages of each ordering key in order
    #[arg(long)]
    ordered: bool,
    /// How long a subscriber has to ack a message, from 10s to 10m [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    ack_deadline: Option<u64>,
    /// How long a message is kept, from 10m to 31d [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    retention: Option<u64>,
    /// Keep acked messages too, so that a seek can bring them back
    #[arg(long)]
    retain_acked: bool,
    /// Post each message to this address
    #[arg(long, value_name = "URL")]
    push: Option<String>,
    /// Move a message that keeps failing to this topic
    #[arg(long, value_name = "TOPIC")]
    dead_letter: Option<String>,
    /// After this many attempts, from 5 to 100 [default: 5]
    #[arg(long, value_name = "N", requires = "dead_letter")]
    max_attempts: Option<u16>,
}

fn seconds(text: &str) -> Result<u64, &'static str> {
    let micros = duration::parse(text).ok_or("expected a length of time, such as 30s or 7d")?;
    Ok((micros as u64).div_ceil(1_000_000))
}

fn length(seconds: Option<u64>) -> Option<String> {
    seconds.map(|seconds| format!("{seconds}s"))
}

/// The whole name of a topic or a subscription.
fn name(client: &Client, kind: &str, given: &str) -> Result<String> {
    match given.split('/').collect::<Vec<_>>()[..] {
        [id] if !id.starts_with('.') && !id.is_empty() && !id.contains(':') => {
            Ok(format!("projects/{}/{kind}/{id}", client.project))
        }
        ["projects", _, its_kind, _] if its_kind == kind => Ok(given.into()),
        _ => Err(Error::pipeline(format!("`{given}` is not the name of one of the {kind}"))
            .with_help(format!("give an id that starts with a letter, or projects/PROJECT/{kind}/ID"))),
    }
}

/// Its path in the REST API.
fn path(client: &Client, kind: &str, given: &str) -> Result<String> {
    Ok(name(client, kind, given)?.split('/').fold("/v1".into(), |path, segment| format!("{path}/{}", escape(segment))))
}

pub fn run(arguments: &TopicArguments) -> Result<()> {
    let client = &arguments.service.connect()?;
    let create = |kind, given, settings| {
        let made = client.call(Method::PUT, &path(client, kind, given)?, Some(&settings))?;
        print(text(&made["name"]) + "\n")
    };
    let delete = |kind, given| client.call(Method::DELETE, &path(client, kind, given)?, None).map(drop);
    match &arguments.command {
        TopicCommand::Create { topic, retention } => {
            create("topics", topic, json!({"messageRetentionDuration": length(*retention)}))
        }
        TopicCommand::List => print(list(client)?),
        TopicCommand::Delete { topic } => delete("topics", topic),
        TopicCommand::Subscribe(flags) => create("subscriptions", &flags.subscription, flags.settings(client)?),
        TopicCommand::Unsubscribe { subscription } => delete("subscriptions", subscription),
        TopicCommand::Publish(flags) => flags.run(client),
        TopicCommand::Pull { subscription, ack, limit, format } => {
            Reader { client, path: path(client, "subscriptions", subscription)?, format }.pull(*limit, *ack)
        }
        TopicCommand::Tail { topic, limit, format } => {
            tail(&arguments.service, topic, limit.unwrap_or(usize::MAX), format)
        }
    }
}

fn list(client: &Client) -> Result<String> {
    let all = client.get(&format!("/api/topics?project={}", escape(&client.project)))?;
    let own = format!("projects/{}/", client.project);
    let short = |name: &Value| {
        let name = text(name);
        name.strip_prefix(&own).and_then(|rest| rest.split_once('/')).map_or(name.clone(), |(_, id)| id.into())
    };
    let describe = |one: &Value| {
        let age = one["oldestUnackedSeconds"].as_f64().map(|seconds| format!("{seconds:.0}s")).unwrap_or_default();
        [short(&one["topic"]), short(&one["name"]), text(&one["backlog"]), age]
    };
    let mut rows: Vec<[String; 4]> = items(&all["subscriptions"]).iter().map(describe).collect();
    let subscribed: HashSet<String> = rows.iter().map(|[topic, ..]| topic.clone()).collect();
    let others = items(&all["topics"]).iter().map(short).filter(|topic| !subscribed.contains(topic));
    rows.extend(others.map(|topic| [topic, String::new(), String::new(), String::new()]));
    rows.sort();
    Ok(table(["topic", "subscription", "backlog", "oldest unacked"], rows))
}

impl Subscribe {
    fn settings(&self, client: &Client) -> Result<Value> {
        let dead_letters = self.dead_letter.as_ref().map(|topic| name(client, "topics", topic)).transpose()?;
        Ok(json!({
            "topic": name(client, "topics", &self.topic)?,
            "filter": self.filter,
            "enableMessageOrdering": self.ordered,
            "ackDeadlineSeconds": self.ack_deadline,
            "messageRetentionDuration": length(self.retention),
            "retainAckedMessages": self.retain_acked,
            "pushConfig": {"pushEndpoint": self.push},
            "deadLetterPolicy": {"deadLetterTopic": dead_letters, "maxDeliveryAttempts": self.max_attempts},
        }))
    }
}

//! Posts alerts to webhooks: to each in order and at least once, through outages and restarts.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::http::header::CONTENT_TYPE;
use penstock_model::Micros;
use penstock_model::time::{DAY, MINUTE, SECOND};
use penstock_plan::log::say;
use tokio::task::JoinSet;

use crate::auth::Permission;
use crate::database::Queries;
use crate::monitoring::Metrics;
use crate::routes::Call;
use crate::{Result, Service};

const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Micros = 5 * MINUTE;
/// A delivery that fails at this age is dropped, so that a dead webhook's queue has a bound.
const GIVE_UP_AFTER: Micros = DAY;

/// A redirect is not followed, since it could lead to an address that nobody with the role has chosen.
static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> =
    LazyLock::new(|| reqwest::Client::builder().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none()).build());

/// The first in a webhook's queue.
struct Delivery {
    number: i64,
    webhook: i64,
    url: String,
    body: String,
    due_time: Micros,
}

/// Runs for as long as the service does. Each webhook has one call under way at most, so a slow one delays no other.
pub async fn deliver(service: Arc<Service>) {
    let (mut changes, mut calls, mut busy) = (service.database.changes(), JoinSet::new(), HashMap::new());
    loop {
        changes.mark_unchanged();
        let now = service.clock.now();
        let (heads, mut wake_time) = match service.blocking(|service| first_of_each(service)).await {
            Ok(heads) => (heads, Micros::MAX),
            Err(_) => (Vec::new(), now + SECOND),
        };
        for delivery in heads {
            if delivery.due_time > now {
                wake_time = wake_time.min(delivery.due_time);
            } else if !busy.values().any(|webhook| *webhook == delivery.webhook) {
                let webhook = delivery.webhook;
                busy.insert(calls.spawn(attempt(service.clone(), delivery)).id(), webhook);
            }
        }
        tokio::select! {
            Some(ended) = calls.join_next_with_id() => drop(busy.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id))),
            () = service.clock.sleep_until(wake_time) => (),
            _ = changes.changed() => (),
        }
    }
}

fn first_of_each(service: &Service) -> Result<Vec<Delivery>> {
    let sql = "SELECT deliveries.number, webhook, url, body, due_time FROM webhooks CROSS JOIN deliveries \
               ON deliveries.number = (SELECT min(number) FROM deliveries WHERE webhook = webhooks.number)";
    service.database.read(|database| {
        database.all(sql, [], |row| {
            let (number, webhook, url, body, due_time) = row.try_into()?;
            Ok(Delivery { number, webhook, url, body, due_time })
        })
    })
}

async fn attempt(service: Arc<Service>, delivery: Delivery) {
    let error = post(&delivery).await.err();
    if let Err(error) = service.blocking(move |service| record(service, &delivery, error)).await {
        say(format_args!("An alert will be posted again: {error}"));
        tokio::time::sleep(PATIENCE).await;
    }
}

async fn post(delivery: &Delivery) -> Result<(), String> {
    let request =
        CLIENT.as_ref().map_err(ToString::to_string)?.post(&delivery.url).header(CONTENT_TYPE, "application/json");
    let response = request.header("idempotency-key", delivery.number).body(delivery.body.clone()).send().await;
    match response.map(|response| response.status()) {
        Ok(status) if status.is_success() => Ok(()),
        Ok(status) => Err(format!("it answered {status}")),
        Err(error) if error.is_timeout() => Err(format!("it did not answer in {} seconds", PATIENCE.as_secs())),
        Err(_) => Err("it could not be reached".into()),
    }
}

/// Waits between failures double, from a second.
fn record(service: &Service, delivery: &Delivery, error: Option<String>) -> Result<()> {
    let (now, webhook) = (service.clock.now(), delivery.webhook);
    service.database.write(|transaction| {
        let Some(error) = error else {
            transaction.run("UPDATE webhooks SET failures = 0, error = NULL WHERE number = ?", [webhook])?;
            return transaction.run("DELETE FROM deliveries WHERE number = ?", [delivery.number]).map(drop);
        };
        let sql = "UPDATE webhooks SET error = ?, due_time = ? + min(? << min(failures, 20), ?), failures = failures + 1 WHERE number = ?";
        transaction.run(sql, (&error, now, SECOND, LONGEST_WAIT, webhook))?;
        let dropped = transaction.run("DELETE FROM deliveries WHERE webhook = ? AND time < ?", [webhook, now - GIVE_UP_AFTER])?;
        if dropped > 0 {
            say(format_args!("A webhook has not taken {dropped} alerts in a day, so it will not get them: {error}"));
        }
        Ok(())
    })
}

/// Adds the length of each webhook's queue.
pub fn metrics(call: &Call, metrics: &mut Metrics) -> Result<()> {
    let sql = "SELECT project, id, (SELECT count(*) FROM deliveries WHERE webhook = webhooks.number) FROM webhooks";
    let queues: Vec<(String, String, f64)> =
        call.service.database.read(|database| database.all(sql, [], |row| row.try_into()))?;
    metrics.begin("penstock_webhook_alerts_undelivered", "Alerts that a webhook has yet to take.");
    for (project, id, length) in
        queues.iter().filter(|(project, ..)| call.caller.may(Permission::ViewPipelines, project))
    {
        metrics.sample(&[("project", project), ("webhook", id)], *length);
    }
    Ok(())
}

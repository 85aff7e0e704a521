//! Alerts for a batch, and their way to a webhook.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{await_list, batch, every, server_at, unlaunchable};

trials![
    a_job_that_takes_too_long_raises_an_alert_while_it_runs_and_the_next_in_time_ends_it,
    a_run_with_no_input_fails_naming_the_expanded_path,
    a_recovery_names_the_period_that_is_left_failed,
    a_webhook_gets_its_projects_alerts_in_order_through_an_outage_and_a_crash,
    only_those_who_may_edit_pipelines_set_a_webhook_and_nobody_sees_its_path,
];

/// A server on loopback that answers with a status of the test's choosing, and keeps what it accepts.
struct Hook {
    url: String,
    status: Arc<AtomicU16>,
    taken: Arc<Mutex<Vec<Value>>>,
}

impl Hook {
    fn start(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/secret-path", listener.local_addr().unwrap());
        let hook = Self { url, status: Arc::new(status.into()), taken: Arc::default() };
        let (status, taken) = (hook.status.clone(), hook.taken.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut reader = BufReader::new(&client);
                let head: Vec<String> =
                    reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let (body, status) =
                    (serde_json::from_reader(reader.take(length.unwrap_or(0))), status.load(Ordering::SeqCst));
                taken.lock().unwrap().extend(body.ok().filter(|_| status == 204));
                let _ = write!(&client, "HTTP/1.1 {status} Any\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
            }
        });
        hook
    }
}

fn a_job_that_takes_too_long_raises_an_alert_while_it_runs_and_the_next_in_time_ends_it() {
    let server = server_at("2027-01-01T00:00:00Z");
    server.close_gate();
    server.create(&batch("a", json!({"objectives": {"duration": "10m"}})));
    server.act("a", "run", json!({})).ok();
    server.await_runs("a", &["01-01T00:00 RUNNING"]);
    server.set_clock("2027-01-01T00:10:01Z");
    server.await_alerts(&["DURATION_BREACHED"]);
    server.sandbox.write("gate", "");
    server.await_runs("a", &["01-01T00:00 DONE"]);
    assert_eq!(server.get("/api/session").ok()["openAlerts"], 1);
    server.act("a", "run", json!({})).ok();
    server.await_alerts(&["DURATION_BREACHED", "RECOVERED"]);
    assert_eq!(server.get("/api/alerts?open=true").ok()["alerts"], json!([]));
}

fn a_run_with_no_input_fails_naming_the_expanded_path() {
    let server = server_at("2027-01-01T18:00:00Z");
    server.create(&batch("a", json!({"parameters": {"need": "gs://b/%Y-%m-%d/prefix-%H_%M.csv{-2h}"}})));
    server.act("a", "run", json!({})).ok();
    server.await_alerts(&["RUN_FAILED"]);
    let listed = server.call(&["pipeline", "alerts", "--open"]).succeeds().lines.join("\n");
    assert!(listed.contains("b/2027-01-01/prefix-16_00.csv"), "{listed}");
}

fn a_recovery_names_the_period_that_is_left_failed() {
    let server = server_at("2027-01-09T00:00:00Z");
    server.create(&batch("a", json!({"parameters": {"need": "in/%d.csv"}})));
    let run =
        |day: &str| server.call(&["pipeline", "run", "a", "--wait", "--period", &format!("2027-01-{day}T00:00:00Z")]);
    let latest = || server.get("/api/alerts").ok()["alerts"][0]["message"].take();
    server.sandbox.write("in/02.csv", "n\n1\n");
    run("01").ends(2, &["in/01.csv"]);
    run("02").succeeds();
    let gap =
        "The run for 2027-01-02T00:00:00Z succeeded. The one for 2027-01-01T00:00:00Z stays failed until it is rerun.";
    assert_eq!(latest(), gap);
    run("03").ends(2, &["in/03.csv"]);
    server.sandbox.write("in/03.csv", "n\n1\n");
    run("03").succeeds();
    assert_eq!(latest(), "The run for 2027-01-03T00:00:00Z succeeded.");
}

fn a_webhook_gets_its_projects_alerts_in_order_through_an_outage_and_a_crash() {
    let (mut server, hook, elsewhere) = (server_at("2027-01-01T00:30:00Z"), Hook::start(503), Hook::start(204));
    server.call(&["pipeline", "webhook", "add", "on-call", &hook.url]).succeeds();
    server.post("/api/projects/other/webhooks", &json!({"id": "theirs", "url": elsewhere.url})).ok();
    server.create(&unlaunchable("a", every("0 * * * *")));
    server.set_clock("2027-01-01T01:00:00Z");
    server.await_alerts(&["RUN_FAILED"]);
    server.set_clock("2027-01-01T02:00:00Z");
    let state = |server: &crate::service::Server| {
        let hook = &server.get("/api/webhooks?project=shop").ok()["webhooks"][0];
        vec![format!("{} {}", hook["undelivered"], hook["error"])]
    };
    await_list(&["2 \"it answered 503 Service Unavailable\""], || state(&server));

    server.kill();
    hook.status.store(204, Ordering::SeqCst);
    server.restart_with(&["--clock", "2027-01-01T02:10:00Z"]);
    await_list(&["0 null"], || state(&server));
    let mut taken = hook.taken.lock().unwrap().clone();
    taken.dedup();
    assert_eq!(super::texts(&taken.clone().into(), "time"), ["2027-01-01T01:00:00Z", "2027-01-01T02:00:00Z"]);
    assert_eq!((&taken[0]["kind"], &taken[0]["pipeline"]), (&json!("RUN_FAILED"), &json!("a")));
    assert_eq!(*elsewhere.taken.lock().unwrap(), [] as [Value; 0]);
}

fn only_those_who_may_edit_pipelines_set_a_webhook_and_nobody_sees_its_path() {
    let (server, hook) = (server_at("2027-01-01T00:00:00Z"), Hook::start(204));
    let add = |token: &str, url: &str| {
        server.request(token, "POST", "/api/projects/shop/webhooks", &json!({"id": "h", "url": url}))
    };
    let (viewer, editor) = (
        server.token("shop", &["datapipelines.viewer", "datapipelines.invoker"]),
        server.token("shop", &["datapipelines.admin"]),
    );
    add(&viewer, &hook.url).fails("PERMISSION_DENIED", "datapipelines.admin");
    add(&editor, "not a URL").fails("INVALID_ARGUMENT", "http://");
    add(&editor, &hook.url).ok();
    add(&editor, &hook.url).fails("ALREADY_EXISTS", "h");
    let list = |token: &str| server.request(token, "GET", "/api/webhooks", &Value::Null).ok()["webhooks"].take();
    assert_eq!(list(&viewer), json!([]));
    assert_eq!(format!("{}/secret-path", list(&editor)[0]["origin"].as_str().unwrap()), hook.url);
}

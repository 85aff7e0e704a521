//! Jobs from their launch to their end, and what is kept of them.

use std::time::Duration;

use serde_json::{Value, json};

use super::{ADMIN, DATAFLOW, Server, chain};
use crate::cluster::fleet::{Tally, processes};
use crate::sandbox::{Sandbox, repository, wait_until};

trials![
    a_batch_runs_and_its_steps_log_and_rejected_rows_are_kept,
    a_wrong_pipeline_fails_at_once_with_its_line_and_column,
    a_stream_shows_its_watermarks_freshness_and_late_rows,
    jobs_queue_in_order_when_the_machine_is_full,
    a_process_that_dies_is_retried_until_a_batch_has_failed_four_times,
    streams_resume_exactly_once_however_the_service_or_the_job_is_killed,
    an_update_keeps_the_state_and_one_that_does_not_fit_leaves_the_old_job_running,
    a_cancelled_batch_leaves_no_output,
    terraform_sees_what_it_needs,
    fields_may_be_in_snake_case_and_numbers_in_quotes,
    validating_finds_a_missing_template_and_a_fault_in_the_yaml_template,
    a_pipeline_is_submitted_from_a_pipe,
    a_service_of_format_one_is_opened_and_old_jobs_are_forgotten,
];

const ONE_ROW: &str = "{type: Create, name: Rows, config: {elements: [{n: 1}]}}";
const WATCH: &str =
    "{type: ReadFromCsv, name: Read, config: {path: 'in/*', watch: {interval: 20ms}, event_time: {field: t}}}";
const WRITE: &str = "{type: WriteToJson, name: Write, config: {path: out/rows}}";

/// Starts a service in the folder of a [`Tally`], with its stream.
pub fn start_tally(flags: &[&str], job_flags: &[&str]) -> (Tally, Server, String) {
    let tally = Tally::new();
    let server = Server::start_in(tally.sandbox.clone(), flags);
    let submit = ["job", "submit", "pipeline.yaml", "--checkpoint-interval", "50ms", "--workers", "2"];
    let id = server.call(&[&submit, job_flags].concat()).succeeds().lines.concat();
    (tally, server, id)
}

pub fn drain_and_check(tally: &Tally, server: &Server) {
    tally.await_rows();
    server.call(&["job", "drain", "pipeline", "--wait"]).ends(0, &["is drained"]);
    tally.check();
}

fn request(server: &Server, id: &str, state: &str) -> super::Reply {
    server.request(ADMIN, "PUT", &format!("{DATAFLOW}/jobs/{id}"), &json!({"requestedState": state}))
}

fn column(items: &Value, key: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

fn a_batch_runs_and_its_steps_log_and_rejected_rows_are_kept() {
    let sandbox = Sandbox::new();
    let pipeline = r#"
pipeline:
  transforms:
    - {type: Create, name: Rows, config: {elements: [{n: '1'}, {n: two}, {n: '{{ last }}'}]}}
    - type: MapToFields
      name: Slow
      input: Rows
      config:
        language: python
        error_handling: {output: bad}
        fields:
          n:
            output_type: integer
            callable: |
              import time
              def parse(row):
                  print("parsing", row.n)
                  time.sleep(0.1)
                  return int(row.n)
    - {type: LogForTesting, name: Log, input: Slow}
    - {type: WriteToJson, name: Write, input: Log, config: {path: 'gs://bucket/rows'}}
    - {type: WriteToJson, name: Bad, input: Slow.bad, config: {path: out/bad}}"#;
    sandbox.write("My Job.yaml", pipeline);
    let server = Server::start_in(sandbox, &[]);
    let id = server
        .call(&["job", "submit", "My Job.yaml", "-p", "last=3", "--label", "team=data", "--wait"])
        .succeeds()
        .lines
        .concat();
    assert_eq!(server.sandbox.lines("cloud/gcs/bucket/rows*"), [r#"{"n":1}"#, r#"{"n":3}"#]);

    let job = server.job(&id);
    let facts = ["name", "type", "state", "labels", "rowsRead", "rowsWritten", "rowsRejected"].map(|key| &job[key]);
    assert_eq!(json!(facts), json!(["my-job", "batch", "DONE", {"team": "data"}, 3, 3, 1]));
    assert!(job["cpuSeconds"].as_f64() > Some(0.0) && job["peakMemory"].as_u64() > Some(1 << 20));
    let step = |name: &str| job["steps"].as_array().unwrap().iter().find(|step| step["name"] == name).unwrap();
    assert_eq!(json!(["rowsIn", "rowsOut", "rowsRejected"].map(|key| &step("Slow")[key])), json!([3, 2, 1]));
    assert_eq!(step("Bad")["inputs"][0]["output"], "bad");
    assert!(step("Slow")["threadSeconds"].as_f64() >= Some(0.3));

    let log_of = |step| server.call(&["job", "logs", "my-job", "--step", step]).succeeds().lines.join("\n");
    assert!(log_of("Slow").contains("[Slow] parsing two") && !log_of("Slow").contains(r#"{"n": 3}"#));
    assert!(log_of("Log").contains(r#"[Log] {"n": 3}"#));
    let rows = &server.get(&format!("/api/jobs/{id}/rows")).ok()["rows"];
    assert_eq!((column(rows, "step"), column(rows, "kind")), (json!(["Slow"]), json!(["rejected"])));
    assert!(rows[0]["json"].as_str().unwrap().contains("invalid literal"));
    assert!(server.call(&["job", "show", &id]).succeeds().lines.iter().any(|line| line.starts_with("Slow ")));
    assert!(server.call(&["job", "list"]).succeeds().lines[0].starts_with(&id));
    wait_until("its checkpoints are removed", || server.sandbox.files("data/jobs/**/*").is_empty());
}

fn a_wrong_pipeline_fails_at_once_with_its_line_and_column() {
    let server = Server::start_in(Sandbox::with_chain(&[ONE_ROW, "{type: Filter, config: {keep: m > 1}}", WRITE]), &[]);
    let id = server
        .call(&["job", "submit", "pipeline.yaml"])
        .ends(2, &["`m`", "(line 5, column 37 of the pipeline)"])
        .lines
        .concat();
    assert_eq!((&server.job(&id)["state"], &server.job(&id)["attempts"]), (&json!("FAILED"), &json!(1)));
    request(&server, &id, "JOB_STATE_CANCELLED").fails("FAILED_PRECONDITION", "JOB_STATE_FAILED");

    let check = |steps: &[&str]| {
        server.post("/api/projects/shop/yaml:check", &json!({"yaml": chain(steps)})).ok()["errors"].take()
    };
    let fault = &check(&[ONE_ROW, "{type: Filtre}"])[0];
    assert_eq!(
        json!(["line", "column", "length", "help"].map(|key| &fault[key])),
        json!([5, 14, 6, "did you mean `Filter`?"])
    );
    assert_eq!(check(&[ONE_ROW, WRITE]), json!([]));
    assert!(server.sandbox.files("out/*").is_empty());
    server.call(&["job", "submit", "Word_Cuont"]).ends(2, &["did you mean `Word_Count`"]);
    server.call(&["job", "submit", "Word_Count", "-p", "output=x"]).ends(2, &["inputFile"]);
    server.call(&["job", "submit", "absent.yaml"]).ends(2, &["absent.yaml: it does not exist"]);
    server
        .call(&["job", "submit", "Word_Count", "--parameters", "inputFile=none,output=x"])
        .ends(2, &["matches none;"]);
    server.call(&["job", "show", "nothing"]).ends(2, &["Could not find the job nothing"]);
}

fn a_stream_shows_its_watermarks_freshness_and_late_rows() {
    let server = Server::start(&["--clock", "1970-01-01T00:10:00Z"]);
    let count =
        "{type: Combine, name: Count, windowing: {type: fixed, size: 10s}, config: {group_by: k, combine: {t: count}}}";
    let id = server.submit("counts", &[WATCH, count, WRITE], json!({}));
    assert_eq!(server.await_state(&id, "RUNNING")["type"], "stream");
    server.sandbox.write("in/1", "k,t\na,1\na,100\n");
    wait_until("it is 500 s behind", || server.job(&id)["freshness"] == 500.0);
    server.sandbox.write("in/2", "k,t\nb,2\nb,590\n");
    wait_until("it is 10 s behind", || server.job(&id)["freshness"] == 10.0);
    let steps = &server.job(&id)["steps"];
    assert_eq!(
        (column(steps, "name"), column(steps, "rowsLate")),
        (json!(["Read", "Count/WindowInto", "Count", "Write"]), json!([0, 0, 1, 0]))
    );
    assert_eq!(steps[0]["watermark"], "1970-01-01T00:09:50Z");
    let late = &server.get(&format!("/api/jobs/{id}/rows")).ok()["rows"][0];
    assert!(late["kind"] == "late" && late["json"].as_str().unwrap().contains(r#""t":2"#), "{late}");
    assert_eq!(server.get(&format!("/api/jobs/{id}/samples")).ok()["samples"][0]["freshness"], 10.0);
    assert!(
        server
            .get("/metrics")
            .text
            .contains(&format!(r#"freshness_seconds{{project="shop",job_name="counts",job_id="{id}"}} 10"#))
    );

    request(&server, &id, "JOB_STATE_DRAINING").ok();
    assert_eq!(server.await_state(&id, "DRAINED")["rowsWritten"], 3);
    assert_eq!(server.sandbox.lines(&format!("data/jobs/{id}/late/*")).len(), 1);
}

fn jobs_queue_in_order_when_the_machine_is_full() {
    let server = Server::start(&["--slots", "1"]);
    let stream = server.submit("stream", &[WATCH, WRITE], json!({}));
    let [first, second, third] = ["a", "b", "c"].map(|name| server.submit(name, &[ONE_ROW], json!({})));
    server.try_submit("a", &[ONE_ROW], json!({})).fails("ALREADY_EXISTS", "There is already an active job named a.");
    server.await_state(&stream, "RUNNING");
    let active = server.get(&format!("{DATAFLOW}/jobs?filter=ACTIVE&pageSize=3")).ok();
    assert_eq!(column(&active["jobs"], "currentState"), json!(["JOB_STATE_QUEUED"; 3].as_slice()));
    assert_eq!(request(&server, &second, "JOB_STATE_CANCELLED").ok()["currentState"], "JOB_STATE_CANCELLED");
    let parameters = json!({"inputFile": "absent", "output": "out/counts"});
    let batch = server.post(
        &format!("{DATAFLOW}/templates"),
        &json!({"jobName": "d", "gcsPath": "Word_Count", "parameters": parameters}),
    );
    request(&server, batch.ok()["id"].as_str().unwrap(), "JOB_STATE_DRAINED")
        .fails("FAILED_PRECONDITION", "is a batch");
    request(&server, &stream, "JOB_STATE_DRAINED").ok();
    server.await_state(&stream, "DRAINED");
    let time = |id, key| penstock_server::clock::parse(server.await_state(id, "DONE")[key].as_str().unwrap()).unwrap();
    assert!(time(&first, "endTime") <= time(&third, "startTime"));
    assert_eq!(server.job(&second)["attempts"], 0);
}

fn a_process_that_dies_is_retried_until_a_batch_has_failed_four_times() {
    let server = Server::start(&["--slots", "1"]);
    let dying = |script: &str| format!("{{type: Pipe, config: {{command: [sh, -c, '{script}; cat'], format: text}}}}");
    let (line, one) = (
        "{type: Create, config: {elements: [{line: a}]}}",
        json!({"environment": {"additionalExperiments": ["threads=1"]}}),
    );
    let once = server.submit("once", &[line, &dying("mkdir died && kill -9 $PPID"), WRITE], one.clone());
    let always = server.submit("always", &[line, &dying("kill -9 $PPID"), "{type: LogForTesting}"], one);
    // It would never give up a slot that it got while the others wait to be retried.
    server.submit("stream", &[WATCH], json!({}));
    assert_eq!(server.await_state(&once, "DONE")["attempts"], 2);
    assert_eq!(server.sandbox.lines("out/rows*"), [r#"{"line":"a"}"#]);
    let failed = server.await_state(&always, "FAILED");
    assert!(failed["attempts"] == 4 && failed["error"].as_str().unwrap().contains("SIGKILL"), "{failed}");
}

fn streams_resume_exactly_once_however_the_service_or_the_job_is_killed() {
    let (mut tally, mut server, id) = start_tally(&[], &[]);
    let kills = std::env::var("PENSTOCK_TEST_KILLS").map_or(6, |count| count.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(8);
    for round in 0..kills {
        tally.feed();
        std::thread::sleep(Duration::from_millis(random.u64(..300)));
        let children: Vec<i32> =
            processes().filter(|(_, parent)| *parent == server.id()).map(|(child, _)| child).collect();
        match round % 6 {
            // SAFETY: `kill` touches no memory, and these are the children of this test's service.
            2 => children.iter().for_each(|child| _ = unsafe { libc::kill(*child, libc::SIGKILL) }),
            4 => {
                server.stop();
                server.restart();
            }
            _ => server.restart(),
        }
    }
    tally.await_rows();
    assert_eq!(server.await_state(&id, "RUNNING")["id"], id);
    // A drain that was accepted is carried out, whatever comes between.
    request(&server, &id, "JOB_STATE_DRAINED").ok();
    server.restart();
    server.await_state(&id, "DRAINED");
    tally.check();
    assert_eq!(server.get("/api/jobs").ok()["jobs"].as_array().unwrap().len(), 1);
}

fn an_update_keeps_the_state_and_one_that_does_not_fit_leaves_the_old_job_running() {
    let (mut tally, server, old) = start_tally(&[], &[]);
    tally.await_rows();
    let pipeline = std::fs::read_to_string(tally.sandbox.path("pipeline.yaml")).unwrap();
    let update = |file| server.call(&["job", "update", file, "--name", "pipeline", "--checkpoint-interval", "50ms"]);
    tally.sandbox.write("unfit.yaml", pipeline.replace("size: 1d", "size: 1h"));
    tally.survive(|| drop(update("unfit.yaml").ends(2, &["no longer fits"])));
    assert_eq!(server.job(&old)["state"], "RUNNING");

    tally.sandbox.write("more.yaml", pipeline + "\n    - {type: LogForTesting, input: Combine}");
    let mut new = String::new();
    tally.survive(|| new = update("more.yaml").succeeds().lines.concat());
    let google = |id| server.get(&format!("{DATAFLOW}/jobs/{id}")).ok();
    assert_eq!(
        (&google(&old)["currentState"], &google(&old)["replacedByJobId"]),
        (&json!("JOB_STATE_UPDATED"), &json!(new))
    );
    assert_eq!(google(&new)["replaceJobId"], old);
    drain_and_check(&tally, &server);
    assert!(server.job_log(&new).contains(r#"{"k": 0, "t": "#));
    server.try_submit("pipeline", &[WATCH], json!({"update": true})).fails("NOT_FOUND", "in RUNNING OR DRAINING state");
}

fn a_cancelled_batch_leaves_no_output() {
    let server = Server::start(&[]);
    server.sandbox.write("in/rows.csv", format!("text\n{}", format!("{}\n", "x".repeat(4000)).repeat(2000)));
    let slow = r#"{type: Filter, config: {language: python, keep: "__import__('time').sleep(0.02) or True"}}"#;
    let more = json!({"environment": {"additionalExperiments": ["threads=1", "checkpoint_interval=100ms"]}});
    let id = server.submit("slow", &["{type: ReadFromCsv, config: {path: in/rows.csv}}", slow, WRITE], more);
    wait_until("it has staged some output", || !server.sandbox.files("out/.*/*").is_empty());
    server.await_state(&id, "RUNNING");
    request(&server, &id, "JOB_STATE_DRAINED").fails("FAILED_PRECONDITION", "only a stream drains");
    server.call(&["job", "cancel", "slow", "--wait"]).ends(0, &["is cancelled"]);
    wait_until("nothing of it is left", || {
        server.sandbox.files("out/**/*").is_empty() && server.sandbox.files("data/jobs/**/*").is_empty()
    });
}

fn fields_may_be_in_snake_case_and_numbers_in_quotes() {
    let server = Server::start(&[]);
    server.sandbox.write("in/first", "t\n2026-01-01T00:00:00Z\n");
    let environment = json!({"additional_user_labels": {"cost_centre": "data"}, "max_workers": "3"});
    let id = server.submit("snake", &[WATCH, WRITE], json!({"environment": environment}));
    assert_eq!(server.await_state(&id, "RUNNING")["labels"], json!({"cost_centre": "data"}));
    let cancel = json!({"requested_state": "JOB_STATE_CANCELLED"});
    server.request(ADMIN, "PUT", &format!("{DATAFLOW}/jobs/{id}"), &cancel).ok();
    server.await_state(&id, "CANCELLED");
}

fn validating_finds_a_missing_template_and_a_fault_in_the_yaml_template() {
    let server = Server::start(&[]);
    let validate = |template: &str, steps: &[&str]| {
        let launch =
            json!({"jobName": "a", "containerSpecGcsPath": template, "parameters": {"yaml_pipeline": chain(steps)}});
        server.post(
            &format!("{DATAFLOW}/flexTemplates:launch"),
            &json!({"launchParameter": launch, "validateOnly": true}),
        )
    };
    validate("gs://bucket/missing", &[ONE_ROW]).fails("NOT_FOUND", "gs://bucket/missing");
    validate("Yaml_Template", &[ONE_ROW, "{type: Unheard}"]).fails("INVALID_ARGUMENT", "Unheard");
    assert_eq!(validate("Yaml_Template", &[ONE_ROW, WRITE]).ok(), json!({}));
    assert_eq!(server.get("/api/jobs").ok()["jobs"], json!([]));
    server.call(&["job", "submit", "missing.yaml"]).ends(2, &["does not exist"]);
}

fn a_pipeline_is_submitted_from_a_pipe() {
    let (server, (reader, mut writer)) = (Server::start(&[]), std::io::pipe().unwrap());
    std::io::Write::write_all(&mut writer, chain(&[ONE_ROW, WRITE]).as_bytes()).unwrap();
    drop(writer);
    assert!(
        server.command(&["job", "submit", "/dev/stdin", "--wait"]).stdin(reader).output().unwrap().status.success()
    );
    assert_eq!(server.sandbox.lines("out/rows*"), [r#"{"n":1}"#]);
}

fn terraform_sees_what_it_needs() {
    let server = Server::start(&["--clock", "2030-01-01T00:00:00Z"]);
    server.sandbox.write("cloud/gcs/b/book", "to be\n");
    let (template, admin) = ("gs://dataflow-templates-us-central1/latest/Word_Count", format!("Bearer {ADMIN}"));
    let environment = json!({"tempLocation": "gs://b/tmp", "machineType": "n1", "maxWorkers": 3, "kmsKeyName": "k", "additionalUserLabels": {"a": "b"}});
    let parameters = json!({"inputFile": "gs://b/book", "output": "gs://b/counts"});
    let body = json!({"jobName": "count", "gcsPath": template, "parameters": parameters, "environment": environment});
    let id = server.post("/v1b3/projects/shop/templates", &body).ok()["id"].as_str().unwrap().to_owned();
    assert!(id.starts_with("2030-01-01_00_00_00-"));
    server.await_state(&id, "DONE");
    let headers = [("authorization", &*admin), ("user-agent", "Terraform/1.9 terraform-provider-google/6.0")];
    let get = || server.send("GET", &format!("/v1b3/projects/shop/jobs/{id}"), &headers, "").ok();
    let (job, options) = (get(), &get()["environment"]["sdkPipelineOptions"]["options"]);
    let read = ["templateLocation", "tempLocation", "machineType", "workerMachineType", "maxNumWorkers"]
        .map(|key| &options[key]);
    assert_eq!(json!(read), json!([template, "gs://b/tmp", "n1", "n1", 3]));
    assert_eq!(
        json!([job["currentState"], job["labels"], job["environment"]["serviceKmsKeyName"]]),
        json!(["JOB_STATE_RUNNING", {"a": "b"}, "k"])
    );
    server.set_clock("2030-01-01T00:00:10Z");
    assert_eq!(get()["currentState"], "JOB_STATE_DONE");
    server
        .get(&format!("/v1b3/projects/shop/jobs/{id}?location=europe-west1"))
        .fails("NOT_FOUND", "it is in us-central1");
}

fn a_service_of_format_one_is_opened_and_old_jobs_are_forgotten() {
    let (sandbox, fixture) = (Sandbox::new(), repository("tests/fixtures/service-1"));
    sandbox.write("data/private/service.db", std::fs::read(fixture.join("service.db")).unwrap());
    let mut server = Server::start_in(sandbox, &["--clock", "2026-01-02T00:00:00Z"]);
    let token = std::fs::read_to_string(fixture.join("token")).unwrap();
    let jobs = &server.request(token.trim(), "GET", "/api/jobs", &Value::Null).ok()["jobs"];
    assert_eq!(column(jobs, "name"), json!(["queued", "done"]));
    let [queued, done] = [0, 1].map(|index| jobs[index]["id"].as_str().unwrap());
    assert_eq!(column(&server.job(done)["steps"], "rowsOut"), json!([1, 1]));
    assert!(server.job_log(done).contains(r#"{"n": 1}"#));
    server.await_state(queued, "DONE");
    assert_eq!(server.sandbox.lines("out/rows*"), [r#"{"n":2}"#]);

    server.restart_with(&["--clock", "2026-01-02T12:00:00Z", "--keep-jobs", "1d"]);
    wait_until("the older job is forgotten", || {
        column(&server.get("/api/jobs").ok()["jobs"], "name") == json!(["queued"])
    });
}

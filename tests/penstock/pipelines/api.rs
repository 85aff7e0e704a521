//! The rules and quirks of Google's API, and the commands.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{PIPELINES, STEPS, batch, every, server_at, texts};
use crate::sandbox::{Running, repository};
use crate::service::{ADMIN, Server, chain};

trials![
    a_pipeline_is_given_back_as_it_was_sent,
    what_is_wrong_with_a_pipeline_is_named,
    a_mask_changes_what_it_names_but_never_the_state,
    lists_are_filtered_and_paged,
    quotas_hold_for_a_project_and_for_the_service,
    a_viewer_sees_no_secret_and_an_invoker_can_only_run,
    any_job_name_gives_runs_a_valid_one,
    placeholders_are_filled_only_in_paths_and_tables,
    a_job_is_imported_with_its_labels_and_run_again,
    the_commands_create_preview_and_edit_a_pipeline,
    yaml_that_could_never_run_is_refused_before_it_is_scheduled,
    getting_started_ends_with_an_alert_that_recovers,
];

pub mod google {
    trials![googles_client_creates_schedules_runs_watches_stops_and_deletes];

    fn googles_client_creates_schedules_runs_watches_stops_and_deletes() {
        super::server_at("2021-04-15T17:30:00Z").run_google("tests/google/data_pipelines.py", &[]);
    }
}

const NOW: &str = "2027-01-01T00:00:00Z";

fn from_template(id: &str, template: &str, parameters: Value) -> Value {
    let request = json!({"gcsPath": template, "launchParameters": {"parameters": parameters}});
    json!({"name": id, "type": "PIPELINE_TYPE_BATCH", "workload": {"dataflowLaunchTemplateRequest": request}})
}

fn a_pipeline_is_given_back_as_it_was_sent() {
    let server = server_at(NOW);
    let all = "/v1/projects/example.com:shop/locations/europe-west1/pipelines";
    let mut sent = from_template(&format!("{}/My_pipeline-1", &all[4..]), "gs://not-there/yet", json!({"a_b": "1"}));
    sent["scheduleInfo"] = json!({});
    sent["pipelineSources"] = json!({"data_plex": "x"});
    let mut expected = sent.clone();
    (expected["state"], expected["jobCount"]) = ("STATE_ACTIVE".into(), 0.into());
    (expected["createTime"], expected["lastUpdateTime"]) = (NOW.into(), NOW.into());
    assert_eq!(server.post(all, &sent).ok(), expected);
    assert_eq!(server.get(&format!("{all}/My_pipeline-1")).ok(), expected);
    let again = server.post(all, &expected);
    assert_eq!(
        again.json,
        json!({"error": {"code": 409, "message": "Pipeline Id already exist within the project", "status": "ALREADY_EXISTS"}})
    );
    assert_eq!(server.post(&format!("{all}/My_pipeline-1:stop"), &json!({})).ok()["state"], "STATE_ARCHIVED");
    server.post(&format!("{all}/My_pipeline-1:run"), &json!({})).fails("FAILED_PRECONDITION", "archived");
    server.post(&format!("{all}/My_pipeline-1:resume"), &json!({})).fails("FAILED_PRECONDITION", "archived");
}

fn what_is_wrong_with_a_pipeline_is_named() {
    let server = server_at(NOW);
    let cases = [
        (json!({"name": "projects/other/locations/us-central1/pipelines/a"}), "must be projects/shop/"),
        (json!({"name": "a b"}), "not a valid pipeline id"),
        (json!({"displayName": "<b>"}), "not a valid displayName"),
        (json!({"type": null}), "missing field `type`"),
        (json!({"state": "STATE_STOPPING"}), "STATE_PAUSED"),
        (json!({"shedule": {}}), "unknown field `shedule`"),
        (json!({"workload": {}}), "dataflowFlexTemplateRequest"),
        (json!({"workload": {"dataflowLaunchTemplateRequest": {}}}), "gcsPath"),
        (json!({"workload": {"dataflowFlexTemplateRequest": {"launchParameter": 7}}}), "Invalid launch"),
        (every("* * * *"), "five fields"),
        (every("0 0 31 2 *"), "never comes"),
        (json!({"scheduleInfo": {"timeZone": "Paris"}}), "no time zone is named `Paris`"),
        (
            json!({"type": "PIPELINE_TYPE_STREAMING", "scheduleInfo": {"schedule": "* * * * *"}}),
            "can't have a schedule",
        ),
        (json!({"objectives": {"freshness": "30s"}}), "only a stream has freshness"),
        (json!({"objectives": {"duration": "-1s"}}), "not a duration"),
        (json!({"retryConfig": {"retryCount": 21}}), "at most 20"),
        (json!({"pipelineSources": {"long": "x".repeat(300_000)}}), "at most 262144 bytes"),
    ];
    for (changes, words) in cases {
        let mut pipeline = batch("a", json!({}));
        pipeline.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap());
        server.post(PIPELINES, &pipeline).fails("INVALID_ARGUMENT", words);
    }
    assert_eq!(server.get(PIPELINES).ok(), json!({"pipelines": []}));
}

fn a_mask_changes_what_it_names_but_never_the_state() {
    let server = server_at(NOW);
    let mut sent = from_template("a", "Word_Count", json!({"inputFile": "old", "output": "old"}));
    (sent["displayName"], sent["scheduleInfo"]) = ("old".into(), json!({"schedule": "0 6 * * *", "timeZone": "utc"}));
    server.create(&sent);
    server.set_clock("2027-01-01T01:00:00Z");
    let mut patch = from_template("a", "ignored", json!({"input_file": "new"}));
    (patch["display_name"], patch["state"]) = ("new".into(), "STATE_ARCHIVED".into());
    let mask =
        "workload.dataflow_launch_template_request.launch_parameters.parameters,display_name,scheduleInfo.timeZone";
    let patched = server.patch("a", mask, &patch).ok();
    assert_eq!(patched["workload"], from_template("a", "Word_Count", json!({"input_file": "new"}))["workload"]);
    assert_eq!(patched["scheduleInfo"], json!({"schedule": "0 6 * * *", "nextJobTime": "2027-01-01T06:00:00Z"}));
    assert_eq!(
        ["displayName", "state", "lastUpdateTime"].map(|field| &patched[field]),
        ["new", "STATE_ACTIVE", "2027-01-01T01:00:00Z"]
    );
    assert_eq!(server.patch("a", "", &json!({"state": "STATE_PAUSED"})).ok(), patched);
    let flex = batch("a", json!({}));
    assert_eq!(server.patch("a", "workload.dataflowFlexTemplateRequest", &flex).ok()["workload"], flex["workload"]);
    server.patch("a", "state", &patch).fails("INVALID_ARGUMENT", "can't change `state`");
    server.patch("a", "colour", &patch).fails("INVALID_ARGUMENT", "no field `colour`");
    server
        .patch("a", "type,scheduleInfo", &json!({"type": "PIPELINE_TYPE_STREAMING"}))
        .fails("INVALID_ARGUMENT", "can't be changed");
    server.patch("b", "displayName", &patch).fails("NOT_FOUND", "pipelines/b");
}

fn lists_are_filtered_and_paged() {
    let server = server_at(NOW);
    server.create(&batch("a", json!({})));
    server.create(&batch("b", json!({"state": "STATE_PAUSED"})));
    server.create(&batch("c", json!({"state": "STATE_PAUSED", "type": "PIPELINE_TYPE_STREAMING"})));
    server.post("/v1/projects/other/locations/us-central1/pipelines", &batch("a", json!({}))).ok();
    let ids =
        |page: &Value| texts(&page["pipelines"], "name").iter().map(|name| &name[name.len() - 1..]).collect::<String>();
    let list = |query: &str| server.get(&format!("{PIPELINES}?{query}")).ok();
    let filters = ["type:ALL", "type:BATCH,status:ACTIVE", "status:PAUSED", "type:STREAMING", "status:ARCHIVED"];
    assert_eq!(filters.map(|filter| ids(&list(&format!("filter={filter}")))), ["cba", "a", "cb", "c", ""]);
    let first = list("pageSize=2");
    let second = list(&format!("pageSize=2&pageToken={}", first["nextPageToken"].as_str().unwrap()));
    assert_eq!((ids(&first), ids(&second), second.get("nextPageToken")), ("cb".into(), "a".into(), None));
    server.get(&format!("{PIPELINES}?filter=colour:RED")).fails("INVALID_ARGUMENT", "not a valid filter");
    let stranger = server.token("other", &["datapipelines.viewer"]);
    let seen =
        |query: &str| ids(&server.request(&stranger, "GET", &format!("/api/pipelines{query}"), &Value::Null).ok());
    assert_eq!([seen(""), seen("?project=shop")], ["a", ""]);
}

fn quotas_hold_for_a_project_and_for_the_service() {
    let server = Server::start(&["--pipelines-per-project", "2", "--pipelines-in-all", "3"]);
    let create = |project: &str, id: &str| {
        server.post(&format!("/v1/projects/{project}/locations/{id}/pipelines"), &batch(id, json!({})))
    };
    create("shop", "a").ok();
    create("shop", "b").ok();
    create("shop", "c").fails("RESOURCE_EXHAUSTED", "2 pipelines in the project shop");
    create("other", "a").ok();
    create("other", "b").fails("RESOURCE_EXHAUSTED", "3 pipelines in the service");
    assert_eq!(
        server.request(ADMIN, "DELETE", "/v1/projects/shop/locations/a/pipelines/a", &Value::Null).ok(),
        json!({})
    );
    create("other", "b").ok();
}

fn a_viewer_sees_no_secret_and_an_invoker_can_only_run() {
    let server = server_at(NOW);
    server.create(&from_template("a", "Jdbc_to_BigQuery", json!({"password": "hunter22", "query": "SELECT 1"})));
    server.create(&from_template("b", "gs://own/template", json!({"pin": "hunter22/+Q==", "input": "gs://b/x"})));
    let viewer = server.request(&server.token("shop", &["datapipelines.viewer"]), "GET", PIPELINES, &Value::Null).text;
    assert!(!viewer.contains("hunter22") && viewer.contains("SELECT 1") && viewer.contains("gs://b/x"), "{viewer}");
    assert_eq!(server.get(PIPELINES).text.matches("hunter22").count(), 2);

    let mut elsewhere = batch("c", json!({}));
    elsewhere["workload"]["dataflowFlexTemplateRequest"]["projectId"] = "other".into();
    server.create(&elsewhere);
    let invoker = server.token("shop", &["datapipelines.invoker"]);
    let run = |body| server.request(&invoker, "POST", &format!("{PIPELINES}/c:run"), &body);
    run(json!({"period": NOW})).fails("PERMISSION_DENIED", "datapipelines.admin");
    assert_eq!(server.job(run(json!({})).ok()["job"]["id"].as_str().unwrap())["project"], "shop");
}

fn any_job_name_gives_runs_a_valid_one() {
    let (server, mut pipeline) = (server_at(NOW), batch("a", json!({})));
    pipeline["workload"]["dataflowFlexTemplateRequest"]["launchParameter"]["jobName"] = "Daily_sales (EU)".into();
    server.create(&pipeline);
    let run = server.post(&format!("{PIPELINES}/a:run"), &json!({})).ok();
    let job = server.job(run["job"]["id"].as_str().unwrap());
    assert!(job["name"].as_str().unwrap().starts_with("daily-sales--eu-"), "{job}");
}

fn placeholders_are_filled_only_in_paths_and_tables() {
    let server = server_at(NOW);
    let preview = |mut pipeline: Value| {
        pipeline["scheduleInfo"] = json!({"schedule": "30 * * * *", "timeZone": "America/New_York"});
        server.post(&format!("{PIPELINES}:preview"), &pipeline).ok()
    };
    let parameters = json!({"query": "SELECT '%Y/%m'", "password": "a/%d", "outputTable": "p:d.t_%Y%m%d%H"});
    let found = preview(from_template("a", "Jdbc_to_BigQuery", parameters));
    assert_eq!(
        found["runs"][0],
        json!({"period": "2027-01-01T00:30:00Z", "parameters": {"outputTable": "p:d.t_2026123119"}})
    );
    assert!(found["warnings"][0].as_str().unwrap().contains("the same path twice"), "{found}");
    let variables = json!({"input": "gs://b/%Y{+5h}", "format": "%d/%m/%Y", "limit": 3}).to_string();
    let found =
        preview(from_template("a", "Yaml_Template", json!({"yaml_pipeline": "a/%Y", "jinja_variables": variables})));
    assert_eq!(found["runs"][0]["parameters"], json!({"input": "gs://b/2027"}));
}

fn a_job_is_imported_with_its_labels_and_run_again() {
    let server = server_at(NOW);
    let more = json!({"parameters": {"need": "input.csv", "out": "copy"}, "environment": {"additionalUserLabels": {"team": "data"}}});
    let job = server.submit("nightly", &STEPS, more);
    server.await_state(&job, "DONE");
    let said = server.call(&["pipeline", "import", &job, "--schedule", "0 6 * * *"]).succeeds();
    assert_eq!(said.lines, ["nightly is active. Its next run is at 2027-01-01T06:00:00Z."]);
    server.call(&["pipeline", "import", &job, "again"]).ends(2, &["already a run of the pipeline nightly"]);
    let second = server.call(&["pipeline", "run", "nightly"]).succeeds().lines.remove(0);
    assert_eq!(server.await_state(&second, "DONE")["labels"], json!({"team": "data"}));
    assert_eq!(texts(&server.get(&format!("{PIPELINES}/nightly/jobs")).ok()["jobs"], "id"), [&second, &job]);
}

fn the_commands_create_preview_and_edit_a_pipeline() {
    let server = server_at(NOW);
    let call = |words: &str| {
        server.call(&words.split(' ').map(|word| if word == "DAILY" { "0 6 * * *" } else { word }).collect::<Vec<_>>())
    };
    let create = "pipeline create a --template Word_Count --schedule DAILY -p inputFile=in/%d.txt{-24h}";
    call(create).ends(2, &["`output`"]);
    assert!(
        call(&format!("{create} -p output=out --dry-run")).succeeds().lines.contains(&"  inputFile=in/31.txt".into())
    );
    call("pipeline show a").ends(2, &["pipelines/a was not found"]);
    call(&format!("{create} -p output=out --label team=data --duration-objective 5m")).succeeds();
    server.sandbox.write("p.yaml", chain(&STEPS));
    call("pipeline edit a --yaml p.yaml -p out=x").ends(2, &["`need` is undefined"]);
    call("pipeline edit a --yaml p.yaml -p need=y -p out=x --schedule= --retries 2").succeeds();
    let shown = server.get(&format!("{PIPELINES}/a")).ok();
    let launch = json!({"parameters": {"need": "y", "out": "x"}, "environment": {"additionalUserLabels": {"team": "data"}}, "yaml": chain(&STEPS)});
    assert_eq!(shown["workload"], json!({"dataflowFlexTemplateRequest": {"launchParameter": launch}}));
    assert_eq!(
        [&shown["scheduleInfo"], &shown["objectives"], &shown["retryConfig"]],
        [&json!({}), &json!({"duration": "300s"}), &json!({"retryCount": 2})]
    );
    assert!(call("pipeline list").succeeds().lines.iter().any(|line| line.starts_with("a   batch  active")));
    assert_eq!(call("pipeline delete a").succeeds().lines, ["a is deleted."]);
}

fn yaml_that_could_never_run_is_refused_before_it_is_scheduled() {
    let server = server_at(NOW);
    let create = |yaml: &str, input: &str| {
        server.sandbox.write("p.yaml", yaml);
        server.call(&["pipeline", "create", "a", "--yaml", "p.yaml", "-p", input])
    };
    let after_a_read = |step| chain(&["{type: ReadFromCsv, config: {path: '{{ input }}'}}", step]);
    create(&after_a_read("{type: Fliter}"), "input=a.csv").ends(2, &["line 5", "did you mean `Filter`?"]);
    create(&after_a_read("{type: WriteToSplunk}"), "input=a.csv").ends(2, &["not supported"]);
    let valid = after_a_read("{type: LogForTesting}");
    create(&valid, "inptu=a.csv").ends(2, &["`input` is undefined"]);
    create(&format!("template: {{parameters: [{{name: input}}]}}\n{valid}"), "input=a.csv").ends(2, &["`--template`"]);
    create(&valid, "input=%Y.csv").ends(0, &["`input` has no `/`"]);
    create(&valid, "input=a.csv").ends(2, &["named a already", "pipeline edit"]);
}

fn getting_started_ends_with_an_alert_that_recovers() {
    let server = server_at(NOW);
    std::os::unix::fs::symlink(repository("examples"), server.sandbox.path("examples")).unwrap();
    let blocks = |language: &str| -> Vec<&str> {
        let fenced = include_str!("../../../docs/getting-started.md").split("```").skip(1).step_by(2);
        fenced.filter_map(|block| block.strip_prefix(language)).collect()
    };
    server.sandbox.write("hourly.yaml", blocks("yaml")[0]);
    let run = |options: &str, script: &str| {
        let mut command = Command::new("bash");
        command.args([options, &format!("penstock() {{ \"$0\" \"$@\"; }}\n{script}"), env!("CARGO_BIN_EXE_penstock")]);
        command.envs([("PENSTOCK_URL", server.url.as_str()), ("PENSTOCK_TOKEN", ADMIN)]);
        command.current_dir(server.sandbox.path("")).stdout(Stdio::piped()).stderr(Stdio::piped());
        Running::start(&mut command).finish().succeeds().lines.join("\n")
    };
    let [look, batch, stream, _, fail, recover] = blocks("sh")[..] else { panic!("the page has other commands") };
    assert!(run("-ec", look).contains("/search,4"));
    assert!(run("-ec", &[stream, batch].concat()).contains("/cart,1,1024,2026-03-02T10:00:00Z"));
    let alerts = run("-c", fail);
    assert!(alerts.contains("run failed  open") && alerts.contains("logs/2026-03-02/09.csv"), "{alerts}");
    assert!(run("-ec", recover).contains("recovered"));
}

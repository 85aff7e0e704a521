//! Who may call the service, and what a job can see of it.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use super::{ADMIN, CLUSTER_SECRET, DATAFLOW, PROJECT, Server};
use crate::sandbox::{Running, Sandbox, wait_until};

trials![
    every_route_answers_each_role_as_it_should,
    a_token_sees_only_its_projects_and_ends_when_it_is_deleted,
    the_admins_token_is_made_once_and_kept_for_the_owner,
    another_sites_page_cannot_use_a_sign_in,
    requests_past_the_limits_get_googles_errors,
    a_job_sees_none_of_the_services_secrets,
    where_jobs_cannot_be_isolated_only_the_admin_gives_code_unless_they_are_trusted,
    a_variable_that_jobs_are_not_given_is_blamed_on_the_flag,
    secret_parameters_are_never_shown,
    with_a_certificate_it_speaks_only_https,
];

/// Each role, with the permissions that Google's documents give it.
const ROLES: [(&str, &str); 11] = [
    ("datapipelines.viewer", "datapipelines.pipelines.get"),
    ("datapipelines.invoker", "datapipelines.pipelines.run"),
    ("datapipelines.admin", "datapipelines.pipelines.get datapipelines.pipelines.run datapipelines.pipelines.update"),
    ("dataflow.viewer", "dataflow.jobs.get"),
    ("dataflow.developer", "dataflow.jobs.get dataflow.jobs.create"),
    ("dataflow.admin", "dataflow.jobs.get dataflow.jobs.create"),
    ("pubsub.viewer", "pubsub.topics.get"),
    ("pubsub.publisher", "pubsub.topics.publish"),
    ("pubsub.subscriber", "pubsub.subscriptions.consume"),
    ("pubsub.editor", "pubsub.topics.get pubsub.topics.publish pubsub.subscriptions.consume pubsub.topics.update"),
    ("pubsub.admin", "pubsub.topics.get pubsub.topics.publish pubsub.subscriptions.consume pubsub.topics.update"),
];

const ONE_ROW: &str = "{type: Create, config: {elements: [{n: 1}]}}";
const WATCH: &str = "{type: ReadFromText, config: {path: 'in/*', watch: {interval: 20ms}}}";

/// Who should be let in, by the path alone where that says, so that the service's own table is checked too.
fn expected_access(method: &str, path: &str, stated: &Value) -> Value {
    let permission = match (method, path.split('/').nth(1).unwrap()) {
        ("GET", "v1b3") => "dataflow.jobs.get",
        (_, "v1b3") => "dataflow.jobs.create",
        ("GET", "v1") => "datapipelines.pipelines.get",
        (_, "v1") if path.ends_with(":run") => "datapipelines.pipelines.run",
        (_, "v1") => "datapipelines.pipelines.update",
        (_, "" | "console" | "sign-in") => return json!("Public"),
        _ if path.starts_with("/api/tokens") => return json!("Admin"),
        _ if stated == "Public" => panic!("{path} is public"),
        _ => return stated.clone(),
    };
    json!({"Project": permission})
}

fn every_route_answers_each_role_as_it_should() {
    let server = Server::start(&["--trust-jobs"]);
    let job = server.submit("one", &[ONE_ROW], json!({}));
    let members = ROLES.map(|(role, permissions)| (server.token(PROJECT, &[role]), permissions));
    let stranger = (server.token("elsewhere", &ROLES.map(|(role, _)| role)), "");
    let routes = server.get("/api/routes").ok()["routes"].as_array().unwrap().clone();
    assert!(routes.len() > 35);
    for route in routes {
        let (method, pattern) = (route["method"].as_str().unwrap(), route["path"].as_str().unwrap());
        let mut access = expected_access(method, pattern, &route["access"]);
        assert_eq!(access, route["access"], "{method} {pattern}");
        if access == "Public" {
            continue;
        }
        if pattern.starts_with("/api/jobs/{job}") && !pattern.ends_with("/pipeline") {
            access = json!({"Project": "dataflow.jobs.get"});
        }
        let path = pattern.replace("{project}", PROJECT).replace("{location}", "us-central1").replace("{job}", &job);
        let path = path.replace(['{', '}'], "");
        server.send(method, &path, &[], "").fails("UNAUTHENTICATED", "missing");
        server.request("wrong", method, &path, &Value::Null).fails("UNAUTHENTICATED", "invalid");
        let needed: Vec<&Value> = [&access["Project"], &access["Either"][0], &access["Either"][1]].into();
        for (token, permissions) in members.iter().chain([&stranger]).filter(|_| !pattern.ends_with("}/pipeline")) {
            let may = access == "SignedIn" || permissions.split(' ').any(|held| needed.contains(&&json!(held)));
            // An import takes the job's secret parameters, so it needs a role on jobs besides.
            let may = may && !pattern.ends_with(":import");
            let reply = server.request(token, method, &path, &Value::Null);
            assert_eq!(reply.status == 403, !may, "{method} {path} with {permissions:?}: {}", reply.text);
            assert!(![401, 500].contains(&reply.status), "{method} {path}: {}", reply.text);
        }
        assert!(
            ![401, 403, 500].contains(&server.request(ADMIN, method, &path, &Value::Null).status),
            "{method} {path}"
        );
    }
    server.send("GET", "/no/such/route", &[], "").fails("UNAUTHENTICATED", "");
    server.get("/no/such/route").fails("NOT_FOUND", "GET /no/such/route");
}

fn a_token_sees_only_its_projects_and_ends_when_it_is_deleted() {
    let mut server = Server::start(&[]);
    server.await_state(&server.submit("one", &[ONE_ROW], json!({})), "DONE");
    let create = |name, role| server.call(&["token", "create", name, "--role", role]);
    let [here, there] = [create("here", "roles/dataflow.viewer"), create("there", "other=dataflow.viewer")]
        .map(|made| made.succeeds().lines.concat());
    create("here", "dataflow.viewer").ends(2, &["there is a token named here"]);
    create("odd", "dataflow.owner").ends(2, &["no role dataflow.owner", "dataflow.developer"]);
    assert!(
        server.call(&["token", "list"]).succeeds().lines.iter().any(|line| line.ends_with("other=dataflow.viewer"))
    );
    server.restart();
    for (token, jobs) in [(&here, 1), (&there, 0)] {
        assert_eq!(
            server.request(token, "GET", "/api/jobs", &Value::Null).ok()["jobs"].as_array().unwrap().len(),
            jobs
        );
        let metrics = server.request(token, "GET", "/metrics", &Value::Null).text;
        assert_eq!(metrics.matches(r#"penstock_jobs{project="shop",state="DONE"} 1"#).count(), jobs, "{metrics}");
    }
    server.call(&["token", "delete", "here"]).succeeds();
    server.request(&here, "GET", "/healthz", &Value::Null).fails("UNAUTHENTICATED", "deleted");
    assert_eq!(server.request(&there, "GET", "/healthz", &Value::Null).ok()["status"], "ok");
}

fn the_admins_token_is_made_once_and_kept_for_the_owner() {
    let mut server = Server::start(&[]);
    let [first, second] = [(); 2].map(|()| {
        server.launch(|command| _ = command.env_remove("PENSTOCK_TOKEN"));
        wait_until("the link is printed", || server.log().contains("token=") && server.log().ends_with('\n'));
        server.log().split_once("/sign-in?token=").unwrap().1.lines().next().unwrap().to_owned()
    });
    assert_eq!((&first, server.sandbox.lines("data/private/admin-token")), (&second, vec![second.clone()]));
    let mode = |name| server.sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("data/private"), mode("data/private/admin-token")), (0o700, 0o600));
    server.request(&first, "GET", "/api/tokens", &Value::Null).ok();
    server.get("/api/tokens").fails("UNAUTHENTICATED", "");
    server.call(&["serve", "--data", "data", "--listen", "127.0.0.1:0"]).ends(2, &["another `penstock serve`"]);
}

fn another_sites_page_cannot_use_a_sign_in() {
    let server = Server::start(&[]);
    server.send("GET", "/sign-in?token=wrong", &[], "").fails("UNAUTHENTICATED", "");
    let signed_in = server.send("GET", &format!("/sign-in?token={ADMIN}&next=//elsewhere.example"), &[], "");
    let cookie = signed_in.headers["set-cookie"].to_str().unwrap();
    assert!(cookie.contains("HttpOnly") && !cookie.contains(ADMIN));
    assert_eq!((signed_in.status, signed_in.headers["location"].to_str().unwrap()), (303, "/"));
    let cookie = ("cookie", cookie.split(';').next().unwrap());
    let create =
        |name: &str, header| server.send("POST", "/api/tokens", &[cookie, header], &json!({"name": name}).to_string());
    for header in
        [("origin", "http://127.0.0.1:1"), ("origin", "null"), ("sec-fetch-site", "same-site"), ("accept", "*/*")]
    {
        create("theirs", header).fails("PERMISSION_DENIED", "own pages");
    }
    create("one", ("origin", &server.url)).ok();
    create("two", ("sec-fetch-site", "same-origin")).ok();
    let listed = server.send("GET", "/api/tokens", &[cookie], "");
    assert!(listed.headers["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
    assert_eq!(listed.ok()["tokens"].as_array().unwrap().len(), 2);
    assert_eq!(server.send("POST", "/sign-out", &[cookie, ("origin", &server.url)], "").status, 303);
    server.send("GET", "/api/tokens", &[cookie], "").fails("UNAUTHENTICATED", "");
}

fn requests_past_the_limits_get_googles_errors() {
    let server = Server::start(&[]);
    let (path, admin) = (format!("{DATAFLOW}/flexTemplates:launch"), format!("Bearer {ADMIN}"));
    let send = |body: &str| server.send("POST", &path, &[("authorization", &admin)], body);
    send("{").fails("INVALID_ARGUMENT", "Invalid JSON payload");
    send(&format!("{{\"launchParameter\": {}", "[".repeat(100_000))).fails("INVALID_ARGUMENT", "recursion limit");
    send(&" ".repeat((4 << 20) + 1)).fails("INVALID_ARGUMENT", "exceeds the limit: 4194304");
    // Many clients send all of a body before they read the answer.
    for path in [&path, "/v1/projects/shop/topics/events:publish"] {
        let mut socket = std::net::TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        let (size, mut answer) = (64 << 20, [0; 12]);
        write!(
            socket,
            "POST {path} HTTP/1.1\r\nhost: here\r\nauthorization: {admin}\r\ncontent-length: {size}\r\n\r\n"
        )
        .unwrap();
        socket.write_all(&vec![b' '; size]).and_then(|()| socket.read_exact(&mut answer)).unwrap();
        assert_eq!(&answer, b"HTTP/1.1 400");
    }
    let launch = |name, more| server.try_submit(name, &[ONE_ROW], more);
    launch("../up", json!({})).fails("INVALID_ARGUMENT", "JobName invalid");
    launch("a", json!({"environment": {"numWorkers": "many"}})).fails("INVALID_ARGUMENT", "environment");
    launch("a", json!({"environment": {"additionalExperiments": ["threads=0"]}})).fails("INVALID_ARGUMENT", "1 to 256");
    launch("a", json!({"transformNameMappings": {"a": "b"}})).fails("INVALID_ARGUMENT", "not supported");
    server.get("/v1b3/projects/a%2Fb/jobs").fails("INVALID_ARGUMENT", "not a valid project");
    server.get(&format!("{DATAFLOW}/jobs?filter=SOME")).fails("INVALID_ARGUMENT", "TERMINATED");
    server.post("/api/clock", &json!({"time": "2030-01-01T00:00:00Z"})).fails("FAILED_PRECONDITION", "--clock");
    assert_eq!(server.get("/api/jobs").ok()["jobs"], json!([]));
}

fn a_job_sees_none_of_the_services_secrets() {
    let mut server = Server::start(&["--job-env", "SHARED"]);
    server.launch(|command| _ = command.envs([("SHARED", "for-jobs"), ("UNSHARED", "not-for-jobs")]));
    server.sandbox.write("in/first", "row\n");
    let script = format!("env; ls data/private; tr '\\\\0' '\\\\n' < /proc/{}/environ; cat", server.id());
    let pipe = format!(r#"{{type: Pipe, config: {{command: [sh, -c, "{script}"], format: text}}}}"#);
    let job = server.submit("curious", &[WATCH, &pipe, "{type: WriteToText, config: {path: out/seen}}"], json!({}));
    wait_until("the job has written what it saw", || server.sandbox.lines("out/seen*").contains(&"row".into()));
    let seen = server.sandbox.lines("out/seen*").join("\n");
    assert!(
        seen.contains("SHARED=for-jobs") && seen.contains(&format!("PENSTOCK_PUBSUB_URL={}", server.url)),
        "{seen}"
    );
    assert!([ADMIN, CLUSTER_SECRET, "not-for-jobs"].iter().all(|secret| !seen.contains(secret)), "{seen}");
    assert!(!seen.contains("service.db") || server.log().contains("no mount namespace"), "{seen}");

    let token = seen.split_once("PENSTOCK_PUBSUB_TOKEN=").unwrap().1.lines().next().unwrap();
    let get = |path| server.request(token, "GET", path, &Value::Null);
    get("/v1/projects/shop/topics").ok();
    get("/v1/projects/other/topics").fails("PERMISSION_DENIED", "");
    get("/api/jobs").fails("PERMISSION_DENIED", "only for topics");
    server.call(&["job", "cancel", &job, "--wait"]).succeeds();
    get("/v1/projects/shop/topics").fails("UNAUTHENTICATED", "");
}

/// Refuses the command `unshare`, as Docker's default profile does.
#[cfg(target_os = "linux")]
fn deny_namespaces(command: &mut Command) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_unshare as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    // SAFETY: it makes only system calls, with a program that outlives them.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, move || {
            let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64);
            match libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &raw const program) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            }
        });
    }
}

#[cfg(not(target_os = "linux"))]
fn deny_namespaces(_: &mut Command) {}

fn where_jobs_cannot_be_isolated_only_the_admin_gives_code_unless_they_are_trusted() {
    // Its data is in its working directory, so Landlock is no help either.
    let mut server = Server::start(&[]);
    server.launch(deny_namespaces);
    let member = server.token(PROJECT, &["dataflow.developer", "datapipelines.admin"]);
    let (yaml, pipelines) = (super::chain(&[ONE_ROW]), "/v1/projects/shop/locations/us-central1/pipelines");
    let launch = json!({"launchParameter": {"jobName": "theirs", "yaml": yaml}});
    let pipeline = |name| json!({"name": name, "type": "PIPELINE_TYPE_BATCH", "workload": {"dataflowFlexTemplateRequest": launch}});
    server.post(pipelines, &pipeline("admins")).ok();
    server.sandbox.write("own.yaml", format!("template:\n  parameters:\n    - {{name: day}}\n{yaml}"));
    let calls = [
        ("POST", format!("{DATAFLOW}/flexTemplates:launch"), launch.clone()),
        ("GET", format!("{DATAFLOW}/templates:get?gcsPath=own.yaml"), Value::Null),
        ("POST", "/api/projects/shop/yaml:check".into(), json!({"yaml": yaml})),
        ("POST", pipelines.into(), pipeline("theirs")),
        ("POST", format!("{pipelines}:preview"), pipeline("other")),
        ("PATCH", format!("{pipelines}/admins"), pipeline("admins")),
    ];
    for (method, path, body) in &calls {
        server.request(&member, method, path, body).fails("PERMISSION_DENIED", "--trust-jobs");
    }
    // What the admin wrote may still be run.
    let run = server.request(&member, "POST", &format!("{pipelines}/admins:run"), &json!({})).ok();
    server.await_state(run["job"]["id"].as_str().unwrap(), "DONE");

    server.restart_with(&["--trust-jobs"]);
    server.launch(deny_namespaces);
    for (method, path, body) in &calls {
        server.request(&member, method, path, body).ok();
    }
}

fn a_variable_that_jobs_are_not_given_is_blamed_on_the_flag() {
    let mut server = Server::start(&[]);
    server.launch(|command| _ = command.env("UNSHARED", "not-for-jobs"));
    let read =
        "{type: ReadFromPostgres, config: {url: 'postgresql://127.0.0.1:1/x', table: t, password: '${env:UNSHARED}'}}";
    let job = server.await_state(&server.submit("needy", &[read, "{type: LogForTesting}"], json!({})), "FAILED");
    assert!(job["error"].as_str().unwrap().contains("--job-env"), "{job}");
}

fn secret_parameters_are_never_shown() {
    let server = Server::start(&[]);
    let rows = "{type: Create, config: {elements: [{a: '{{ phrase }}', b: '{{ dbPassword }}', c: '{{ plain }}'}]}}";
    let header =
        "template:\n  parameters:\n    - {name: phrase, type: secret}\n    - {name: dbPassword}\n    - {name: plain}\n";
    let cast = "{type: MapToFields, config: {fields: {n: 'cast(a AS int)'}}}";
    server.sandbox.write(
        "own.yaml",
        format!("{header}{}", super::chain(&[rows, "{type: LogForTesting}", cast, "{type: LogForTesting}"])),
    );
    let submitted = server.call(&[
        "job",
        "submit",
        "own.yaml",
        "--wait",
        "--parameters",
        "phrase=open-sesame,dbPassword=swordfish,plain=hello",
    ]);
    let id = submitted.lines.concat();
    let google = server.get(&format!("{DATAFLOW}/jobs/{id}?view=JOB_VIEW_ALL")).text;
    let shown = [
        submitted.ends(1, &["********"]).stderr,
        server.job(&id).to_string(),
        server.job_log(&id),
        google,
        server.log(),
    ];
    assert!(shown.iter().all(|text| !text.contains("open-sesame") && !text.contains("swordfish")), "{shown:#?}");
    assert!(shown[1..4].iter().all(|text| text.contains("hello") && text.contains("********")), "{shown:#?}");

    let read =
        "{type: ReadFromPostgres, config: {url: 'jdbc:postgresql://127.0.0.1:1/x', password: swordfish, no: key}}";
    let id = server.submit(
        "written-out",
        &[read],
        json!({"parameters": {"jinja_variables": r#"{"api_token": "open-sesame"}"#}}),
    );
    let shown = server.await_state(&id, "FAILED").to_string();
    assert!(shown.contains("password: *") && !shown.contains("open-sesame") && !shown.contains("swordfish"), "{shown}");
}

fn with_a_certificate_it_speaks_only_https() {
    let sandbox = Sandbox::with_chain(&[ONE_ROW, "{type: WriteToJson, config: {path: out/rows}}"]);
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    assert!(
        Command::new("openssl")
            .args(request.split_whitespace())
            .current_dir(sandbox.path(""))
            .output()
            .unwrap()
            .status
            .success()
    );
    let server = Server::start_in(sandbox, &["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    server.call(&["job", "submit", "pipeline.yaml", "--wait", "--ca-cert", "cert.pem"]).succeeds();
    assert_eq!(server.sandbox.lines("out/rows*"), [r#"{"n":1}"#]);
    server.call(&["job", "list"]).ends(1, &["certificate"]);
    server.call(&["job", "list", "--url", &server.url.replace("https", "http")]).ends(1, &["can't reach"]);
    let wrong =
        ["serve", "--data", "other", "--listen", "127.0.0.1:0", "--tls-cert", "key.pem", "--tls-key", "key.pem"];
    Running::start(&mut server.command(&wrong)).finish().ends(2, &["can't use the certificate"]);
}

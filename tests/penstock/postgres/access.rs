//! Addresses, passwords, TLS and secrets.

use std::net::TcpListener;
use std::process::Command;

use super::server::{Database, PASSWORD, USER};
use super::{OFTEN, await_equal, read, stop};
use crate::sandbox::{PRINT_JSON, Running, Sandbox};

trials![a_wrong_setting_is_named_with_its_step, sslmode_means_what_it_does_in_jdbc, no_secret_is_shown_or_stored];

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); ALTER TABLE t REPLICA IDENTITY FULL; \
    INSERT INTO t VALUES (1); CREATE TABLE copy (LIKE t INCLUDING ALL)";

fn a_wrong_setting_is_named_with_its_step() {
    let database = Database::new();
    let step = database.step("ReadFromJdbc", "query: SELECT current_schema() AS s").replacen('{', "{name: Orders, ", 1);
    read(&step.replace(PASSWORD, "mistyped")).ends(2, &["Orders", "authentication failed", "`password`"]);
    read(&step.replace(&database.name, "absent")).ends(2, &["Orders", "\"absent\" does not exist", "`url`"]);
    read(&step.replace("postgresql", "mysql")).ends(2, &["Orders", "`mysql`, which is not supported"]);
    read(&step.replace("query", "connection_properties: sslmode=require, query"))
        .ends(2, &["support TLS", "`sslmode`"]);
    read(&step.replace("query", "connection_init_sql: [nonsense], query")).ends(2, &["`connection_init_sql`"]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let elsewhere =
        step.replace(&format!(":{}/", database.port()), &format!(":{}/", silent.local_addr().unwrap().port()));
    read(&elsewhere.replace("query", "connection_properties: connectTimeout=1, query"))
        .ends(2, &["no answer", "`url`"]);
    let elsewhere = step.replace("query", "connection_properties: currentSchema=pg_catalog, query");
    assert_eq!(read(&elsewhere).succeeds().lines, [r#"{"s":"pg_catalog"}"#]);
}

fn sslmode_means_what_it_does_in_jdbc() {
    let (database, sandbox) = (Database::alone(), Sandbox::new());
    let signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:false -addext subjectAltName=DNS:localhost";
    for (name, more) in [("ca", ""), ("stranger", ""), ("server", signed)] {
        let arguments = format!(
            "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
             -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
        );
        let made =
            Command::new("openssl").args(arguments.split_whitespace()).current_dir(sandbox.path("")).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    database.sql(TABLE);
    database.require_tls(&sandbox.path("server.crt"), &sandbox.path("server.key"));
    let step = |kind, keys, host, properties| {
        database.step(kind, &format!("{keys}, connection_properties: '{properties}'")).replace("127.0.0.1", host)
    };
    let cases = [
        ("127.0.0.1", "", None),
        ("127.0.0.1", "sslmode=allow", None),
        ("127.0.0.1", "sslmode=require;sslrootcert=stranger.crt", None),
        ("127.0.0.1", "sslmode=verify-ca;sslrootcert=ca.crt", None),
        ("localhost", "ssl=true;sslrootcert=ca.crt", None),
        ("127.0.0.1", "sslmode=disable", Some("no encryption")),
        ("127.0.0.1", "sslmode=verify-ca;sslrootcert=stranger.crt", Some("UnknownIssuer")),
        ("127.0.0.1", "ssl=true;sslrootcert=ca.crt", Some("not valid for name")),
        ("localhost", "sslmode=verify-full;sslrootcert=absent.crt", Some("can't use absent.crt")),
    ];
    for (host, properties, refusal) in cases {
        sandbox.chain(&[&step("ReadFromJdbc", "table: t", host, properties), PRINT_JSON]);
        match refusal {
            None => assert_eq!(sandbox.run(&[]).succeeds().lines, [r#"{"id":1}"#]),
            Some(words) => drop(sandbox.run(&[]).ends(2, &[words])),
        }
    }
    let capture = step("ReadFromPostgresCdc", "table: t", "localhost", "sslmode=verify-full;sslrootcert=ca.crt");
    sandbox.chain(&[&capture, "{type: ToChangelog}", PRINT_JSON]);
    let job = sandbox.start(&[]);
    job.next_line();
    database.sql("DELETE FROM t");
    assert_eq!(job.next_line(), r#"{"id":1,"retraction":true}"#);
}

fn no_secret_is_shown_or_stored() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    database.sql(TABLE);
    let url = database.url();
    sandbox.write("secret", format!("{PASSWORD}\n"));
    let logins = [
        format!("url: '{url}', username: {USER}, password: '${{file:secret}}'"),
        "url: '${env:DATABASE}'".into(),
        format!("url: '{url}', username: {USER}, password: {PASSWORD}"),
        format!("url: '{url}?user={USER}&password={PASSWORD}'"),
        format!("url: '{}'", url.replace("//", &format!("//{USER}:{PASSWORD}@"))),
    ];
    let mut said = String::new();
    for (login, id) in logins.iter().zip(2..) {
        let start = |table: &str, arguments: &[&str]| {
            let step = |kind, table| format!("{{type: {kind}, config: {{{login}, table: {table}}}}}");
            sandbox.chain(&[&step("ReadFromPostgresCdc", table), &step("WriteToJdbc", "copy")]);
            let whole = format!("{url}?user={USER}&password={PASSWORD}");
            Running::start(sandbox.command(arguments).arg("pipeline.yaml").env("DATABASE", whole))
        };
        let job = start("t", &["run", OFTEN[0], OFTEN[1]]);
        database.sql(&format!("INSERT INTO t VALUES ({id})"));
        await_equal(&database, "TABLE t", "TABLE copy");
        let outcomes = [
            stop(job),
            start("t", &["explain"]).finish().succeeds(),
            start("absent", &["check"]).finish().ends(2, &["no table"]),
            start("t, stray: 1", &["check"]).finish().ends(2, &["stray"]),
            start("t]", &["check"]).finish().ends(2, &[]),
        ];
        said.extend(outcomes.into_iter().flat_map(|outcome| outcome.lines.into_iter().chain([outcome.stderr])));
        for file in sandbox.files(".penstock/**/*") {
            said += &String::from_utf8_lossy(&std::fs::read(sandbox.path(&file)).unwrap());
        }
    }
    assert!(said.contains("penstock checkpoint 2") && said.contains("capture public.t"));
    // A snippet may be cut anywhere.
    assert!(!said.contains(&PASSWORD[..6]) && !said.contains(&PASSWORD[5..]), "{said}");
}

//! Who is let in at a worker's port, and what can be seen on the way there.

use std::io::{Read, Write};
use std::net::TcpStream;

use penstock_cluster::{Credentials, Daemon, SECRET_VARIABLE};

use super::fleet::{SECRET, Tally, Worker, driver, run_on, workers};
use super::proxy::Proxy;
use crate::sandbox::{PRINT_JSON, Running, Sandbox};

trials![
    nothing_of_a_cluster_starts_without_a_secret,
    a_wrong_secret_is_turned_away,
    a_worker_of_another_version_is_refused,
    a_worker_outlasts_garbage_and_silent_callers,
    neither_the_job_nor_its_rows_can_be_read_on_the_wire_or_replayed,
    the_process_that_runs_a_job_is_not_given_the_secret,
];

fn one_row() -> Sandbox {
    Sandbox::with_chain(&["{type: Create, config: {elements: [{a: 1}]}}", PRINT_JSON])
}

fn nothing_of_a_cluster_starts_without_a_secret() {
    let sandbox = one_row();
    for mut command in [sandbox.command(&["worker", "--listen", "127.0.0.1:0"]), driver(&sandbox, "127.0.0.1:0", &[])] {
        Running::start(command.env_remove(SECRET_VARIABLE)).finish().ends(2, &[SECRET_VARIABLE]);
        Running::start(command.env(SECRET_VARIABLE, "")).finish().ends(2, &[SECRET_VARIABLE]);
    }
    run_on(&sandbox, "no-port", &[]).ends(2, &["expected HOST:PORT"]);
}

fn a_wrong_secret_is_turned_away() {
    let (sandbox, worker) = (one_row(), Worker::start());
    let refused = Running::start(driver(&sandbox, &worker.address, &[]).env(SECRET_VARIABLE, "guesswork")).finish();
    let refused = refused.ends(1, &["wrong secret", &worker.address]);
    worker.await_log("wrong secret");
    assert!(refused.lines.is_empty() && !worker.log().contains("Attempt"));
    assert_eq!(run_on(&sandbox, &worker.address, &[]).succeeds().lines, [r#"{"a":1}"#]);
    let said = refused.stderr + &worker.log();
    assert!(!said.contains(SECRET) && !said.contains("guesswork"));
}

fn a_worker_of_another_version_is_refused() {
    let daemon = Daemon::bind("127.0.0.1:0", Credentials::new(SECRET.as_bytes(), "penstock 0.0.0"), Vec::new());
    let (daemon, worker) = (daemon.unwrap(), Worker::start());
    let cluster = format!("{},{}", worker.address, daemon.address());
    std::thread::spawn(|| daemon.serve());
    run_on(&one_row(), &cluster, &[]).ends(1, &["penstock 0.0.0", concat!("penstock ", env!("CARGO_PKG_VERSION"))]);
}

fn a_worker_outlasts_garbage_and_silent_callers() {
    let worker = Worker::start();
    let call = || TcpStream::connect(&worker.address).unwrap();
    let mut random = fastrand::Rng::with_seed(4);
    for start in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"penstock", b"\xff\xff\xff\xff"] {
        let garbage: Vec<u8> = start.iter().copied().chain((0..1000).map(|_| random.u8(..))).collect();
        call().write_all(&garbage).unwrap();
    }
    worker.await_log("it is not Penstock");
    // More than may be pending at once.
    let silent: Vec<TcpStream> = (0..300).map(|_| call()).collect();
    assert_eq!(run_on(&one_row(), &worker.address, &[]).succeeds().lines, [r#"{"a":1}"#]);
    worker.await_log("it does not answer");
    for mut socket in silent {
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
}

fn neither_the_job_nor_its_rows_can_be_read_on_the_wire_or_replayed() {
    let sandbox = Sandbox::with_chain(&[
        "{type: ReadFromText, config: {path: 'in/*'}}",
        "{type: Combine, name: Confidential, config: {group_by: line, combine: {n: {value: line, fn: count}}}}",
        PRINT_JSON,
    ]);
    let text: String = (0..500).map(|row| format!("Confidential {row}\n")).collect();
    ["in/a", "in/b"].iter().for_each(|name| sandbox.write(name, &text));
    let workers = workers(2);
    let proxies = [0, 1].map(|host| Proxy::before(&workers[host].address));
    let outcome = run_on(&sandbox, &format!("{},{}", proxies[0].address, proxies[1].address), &[]).succeeds();
    assert_eq!(outcome.lines.len(), 500);

    let calls: Vec<_> = proxies.iter().flat_map(|proxy| proxy.traffic.lock().unwrap().calls.clone()).collect();
    assert_eq!(calls.len(), 4, "two from the driver, one for rows and one for checkpoints");
    let wire = String::from_utf8_lossy(&calls.concat().concat()).into_owned();
    assert!(wire.len() > 2 * text.len());
    for word in ["Confidential", "ReadFromText", "staged", SECRET, env!("CARGO_PKG_VERSION")] {
        assert!(!wire.contains(word), "{word} is on the wire");
    }

    let mut replay = TcpStream::connect(&workers[0].address).unwrap();
    replay.write_all(&calls[0][0]).unwrap();
    workers[0].await_log("it replayed another's handshake");
    assert_eq!(workers[0].log().matches("host 1 of 2").count(), 1);
}

fn the_process_that_runs_a_job_is_not_given_the_secret() {
    let (tally, worker) = (Tally::new(), Worker::start());
    let running = Running::start(&mut driver(&tally.sandbox, &worker.address, &Tally::FLAGS));
    tally.await_rows();
    let read = |file: &str| std::fs::read(format!("/proc/{}/{file}", worker.children()[0])).unwrap();
    let given = String::from_utf8_lossy(&[read("environ"), read("cmdline")].concat()).into_owned();
    assert!(given.contains("PATH=") && !given.contains(SECRET));
    tally.drain(running);
}

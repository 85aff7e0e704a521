//! Three workers, each with a network of its own. It needs root and iproute2; `PENSTOCK_TEST_NAMESPACES` requires it.

use std::process::{Command, Stdio};

use libtest_mimic::Trial;
use penstock_cluster::SECRET_VARIABLE;

use super::fleet::{SECRET, Tally, Worker, addresses};
use crate::sandbox::{Running, Sandbox};

/// What befalls the second worker.
type Blow = fn(&Network, &Worker);

pub fn trials() -> Vec<Trial> {
    let blows: [(&str, Blow); 3] = [
        ("killed", |_, worker| worker.process.signal(libc::SIGKILL)),
        ("stopped", |_, worker| worker.process.signal(libc::SIGSTOP)),
        ("cut off from the first", |network, _| network.ip("1", "route add blackhole 10.0.0.10")),
    ];
    let can_run = std::env::var_os("PENSTOCK_TEST_NAMESPACES").is_some() || {
        let probe = Command::new("unshare").args(["--net", "--mount", "ip", "link"]).output();
        probe.is_ok_and(|output| output.status.success())
    };
    let trial = |(number, (fate, blow)): (usize, (&str, Blow))| {
        let name = format!("namespaces: three workers lose no row when one is {fate}");
        Trial::test(name, move || {
            survive(&Network::new(number), blow);
            Ok(())
        })
    };
    blows.into_iter().enumerate().map(trial).map(|trial| trial.with_ignored_flag(!can_run)).collect()
}

fn survive(network: &Network, blow: Blow) {
    let start = |host| {
        let address = format!("10.0.0.1{host}:7700");
        Worker::start_as(|home| network.penstock(host, home, &["worker", "--listen", &address]))
    };
    let (mut tally, workers) = (Tally::new(), HOSTS.map(start));
    let cluster = addresses(&workers);
    let arguments = [&["run", "pipeline.yaml", "--cluster", &cluster], &Tally::FLAGS[..]].concat();
    let running = Running::start(network.penstock(HUB, &tally.sandbox, &arguments).env(SECRET_VARIABLE, SECRET));
    tally.survive(|| blow(network, &workers[1]));
    tally.drain(running).ends(0, &["Lost the worker 10.0.0.11:7700"]);
}

const HOSTS: [&str; 3] = ["0", "1", "2"];
/// It has the bridge and the driver, so nothing is added to the machine's own network.
const HUB: &str = "hub";

struct Network {
    prefix: String,
}

impl Network {
    fn new(number: usize) -> Self {
        let network = Self { prefix: format!("penstock-{}-{number}-", std::process::id()) };
        network.names().for_each(|name| ip(&format!("netns add {name}")));
        network.ip(HUB, "link add name switch up type bridge");
        network.ip(HUB, "address add 10.0.0.1/24 dev switch");
        for host in HOSTS {
            let namespace = format!("{}{host}", network.prefix);
            network.ip(
                HUB,
                &format!("link add name to{host} up master switch type veth peer name wire netns {namespace}"),
            );
            network.ip(host, &format!("address add 10.0.0.1{host}/24 dev wire"));
            network.ip(host, "link set wire up");
        }
        network
    }

    fn names(&self) -> impl Iterator<Item = String> {
        HOSTS.into_iter().chain([HUB]).map(|place| format!("{}{place}", self.prefix))
    }

    fn ip(&self, place: &str, arguments: &str) {
        ip(&format!("-netns {}{place} {arguments}", self.prefix));
    }

    fn penstock(&self, place: &str, folder: &Sandbox, arguments: &[&str]) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &format!("{}{place}", self.prefix), env!("CARGO_BIN_EXE_penstock")]);
        command.args(arguments).current_dir(folder.path("")).stderr(Stdio::piped());
        command
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.names().for_each(|name| drop(Command::new("ip").args(["netns", "delete", &name]).output()));
    }
}

fn ip(arguments: &str) {
    let output = Command::new("ip").args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
}

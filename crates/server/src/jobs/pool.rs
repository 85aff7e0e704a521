//! The machines that jobs run on: this one, and the workers that have joined.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZero;
use std::time::{Duration, Instant};

use axum::response::Response;
use penstock_plan::log::say;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::routes::{Access, Call, Route, reply};
use crate::{Error, Result};

/// A worker that has not been heard from for this long is gone.
const SILENCE: Duration = Duration::from_secs(10);
/// Workers often come and go together, so a job moves for them only once the pool has held still for this long.
const SETTLING: Duration = Duration::from_secs(2);
/// What this machine is called among the others.
const LOCAL: &str = "local";

/// What a worker says every second, for as long as it is in the pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeat {
    /// Where the service and the other workers reach it.
    pub address: String,
    /// Where it reaches the service.
    pub service_url: String,
    /// Its release.
    pub version: String,
    /// Its cores.
    pub threads: usize,
    /// Its bytes of memory.
    pub memory: u64,
    /// The most jobs that it takes at once.
    pub slots: usize,
    /// The id of the one job that it is for, if it is not for all.
    pub job: Option<String>,
    /// Whether it wants its jobs moved off, so that it can end.
    pub is_leaving: bool,
}

impl Heartbeat {
    /// That of this machine.
    pub fn new(address: &str, service_url: &str, slots: usize) -> Self {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        Self {
            address: address.into(),
            service_url: service_url.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            threads: std::thread::available_parallelism().map_or(1, NonZero::get),
            memory: system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory),
            slots,
            job: None,
            is_leaving: false,
        }
    }
}

/// A machine, and how full it is.
#[derive(Clone, Debug, Serialize)]
pub struct Machine {
    /// `local`, or a worker's address.
    pub name: String,
    /// Its cores.
    pub threads: usize,
    /// Its bytes of memory.
    pub memory: u64,
    /// The most jobs that it takes at once.
    pub slots: usize,
    /// The jobs that it has now.
    pub jobs: usize,
}

/// The workers that a job runs on, in order of address. With none, it runs on this machine.
pub type Placement = Vec<String>;

/// What a job asks of the pool.
pub struct Need<'a> {
    pub job: &'a str,
    pub machines: usize,
    /// Where it is now, if it is running.
    pub current: Option<&'a Placement>,
}

pub struct Pool {
    local: Heartbeat,
    workers: BTreeMap<String, (Heartbeat, Instant)>,
    /// The jobs on each machine, by its name.
    jobs: HashMap<String, usize>,
    changed: Instant,
}

impl Pool {
    pub fn new(slots: usize) -> Self {
        Self {
            local: Heartbeat::new(LOCAL, "", slots),
            workers: BTreeMap::new(),
            jobs: HashMap::new(),
            changed: Instant::now(),
        }
    }

    /// Takes note of a worker, and says whether it is news.
    pub fn hear(&mut self, worker: Heartbeat) -> bool {
        let known = self.workers.insert(worker.address.clone(), (worker.clone(), Instant::now()));
        let is_news = known.is_none_or(|(known, _)| known != worker);
        if is_news {
            self.changed = Instant::now();
            say(format_args!(
                "The worker {} {}.",
                worker.address,
                if worker.is_leaving { "is leaving" } else { "has joined" }
            ));
        }
        if worker.is_leaving && self.jobs_on(&worker.address) == 0 {
            self.workers.remove(&worker.address);
        }
        is_news
    }

    /// Drops the workers that are silent, and these, which a job could not reach. One that is alive joins again.
    pub fn forget(&mut self, unreachable: &[String]) {
        let is_gone = |address: &String, (_, heard): &mut (Heartbeat, Instant)| {
            heard.elapsed() > SILENCE || unreachable.contains(address)
        };
        for (address, _) in self.workers.extract_if(.., is_gone) {
            self.changed = Instant::now();
            say(format_args!("The worker {address} is gone."));
        }
    }

    pub fn jobs_on(&self, machine: &str) -> usize {
        self.jobs.get(machine).copied().unwrap_or(0)
    }

    /// Counts a job onto its machines, or with -1 off them.
    pub fn count(&mut self, placement: &Placement, change: isize) {
        for name in placement.iter().map(String::as_str).chain(placement.is_empty().then_some(LOCAL)) {
            self.jobs.insert(name.into(), self.jobs_on(name).saturating_add_signed(change));
        }
        self.jobs.retain(|_, jobs| *jobs > 0);
    }

    /// Where a job should be, if there is room anywhere. It has all the workers that are for it alone. Failing those,
    /// it has as many of the least busy as it wants and can get, or a single machine, which may be this one.
    pub fn place(&self, need: &Need<'_>) -> Option<Placement> {
        let staying = || self.workers.values().map(|(worker, _)| worker).filter(|worker| !worker.is_leaving);
        let own: Placement =
            staying().filter(|it| it.job.as_deref() == Some(need.job)).map(|it| it.address.clone()).collect();
        if !own.is_empty() {
            return Some(own);
        }
        let is_on = |machine: &Heartbeat| {
            need.current
                .is_some_and(|now| now.contains(&machine.address) || (now.is_empty() && machine.address == LOCAL))
        };
        let machines = [&self.local].into_iter().chain(staying().filter(|worker| worker.job.is_none()));
        let mut free: Vec<&Heartbeat> =
            machines.filter(|it| is_on(it) || self.jobs_on(&it.address) < it.slots).collect();
        free.sort_by_key(|machine| (!is_on(machine), self.jobs_on(&machine.address) * 1000 / machine.threads.max(1)));
        let workers = |count| free.iter().filter(|it| it.address != LOCAL).take(count).map(|it| it.address.clone());
        let mut placement: Placement = workers(need.machines).collect();
        if placement.len() < 2 {
            placement = workers(usize::from(free.first()?.address != LOCAL)).collect();
        }
        placement.sort();
        Some(placement)
    }

    /// Whether a running job should stop, to start again elsewhere.
    pub fn should_move(&self, need: &Need<'_>) -> bool {
        let is_leaving = |address: &String| self.workers.get(address).is_some_and(|(worker, _)| worker.is_leaving);
        need.current.into_iter().flatten().any(is_leaving)
            || (self.changed.elapsed() > SETTLING
                && self.place(need).is_some_and(|better| Some(&better) != need.current))
    }

    /// The threads that a job has on each of these machines unless it says.
    pub fn threads(&self, placement: &Placement) -> usize {
        placement
            .iter()
            .filter_map(|address| Some(self.workers.get(address)?.0.threads))
            .min()
            .unwrap_or(self.local.threads)
    }

    /// Where these workers reach the service.
    pub fn service_url(&self, placement: &Placement) -> Option<String> {
        Some(self.workers.get(placement.first()?)?.0.service_url.clone())
    }

    pub fn machines(&self) -> Vec<Machine> {
        let describe = |Heartbeat { address, threads, memory, slots, .. }: &Heartbeat| Machine {
            name: address.clone(),
            threads: *threads,
            memory: *memory,
            slots: *slots,
            jobs: self.jobs_on(address),
        };
        [&self.local].into_iter().chain(self.workers.values().map(|(worker, _)| worker)).map(describe).collect()
    }
}

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/machines", Access::SignedIn, |call| {
            reply(json!({"machines": call.service.supervisor.machines()}))
        }),
        Route::post("/api/workers", Access::Worker, join),
    ]
}

fn join(call: &Call) -> Result<Response> {
    let (worker, version): (Heartbeat, _) = (call.json()?, env!("CARGO_PKG_VERSION"));
    if call.service.config.jobs.cluster_secret.is_none() {
        return Err(Error::precondition("the service has no pool; start it with PENSTOCK_CLUSTER_SECRET"));
    }
    if worker.version != version {
        return Err(Error::precondition(format!(
            "the worker is release {:.20}, and the service is {version}",
            worker.version
        )));
    }
    if !worker.address.contains(':') || worker.address.contains(|it: char| it == ',' || !it.is_ascii_graphic()) {
        return Err(Error::invalid("a worker's `address` has to be HOST:PORT"));
    }
    reply(json!({"jobs": call.service.supervisor.hear(worker)}))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(local_slots: usize, workers: &[(&str, Option<&str>)]) -> Pool {
        let mut pool = Pool::new(local_slots);
        for (address, job) in workers {
            pool.hear(Heartbeat { job: job.map(String::from), ..Heartbeat::new(address, "", 1) });
        }
        pool
    }

    fn take(pool: &mut Pool, job: &str, machines: usize) -> Option<String> {
        let placement = pool.place(&Need { job, machines, current: None })?;
        pool.count(&placement, 1);
        Some(placement.join(" "))
    }

    #[test]
    fn jobs_fill_the_least_busy_machines_and_then_wait() {
        let mut pool = pool(2, &[("a:1", None), ("b:1", None), ("c:1", None), ("d:1", Some("special"))]);
        let placed = [1, 2, 5, 1, 1].map(|machines| take(&mut pool, "job", machines));
        assert_eq!(placed.each_ref().map(Option::as_deref), [Some(""), Some("a:1 b:1"), Some("c:1"), Some(""), None]);
        assert_eq!(take(&mut pool, "special", 1).as_deref(), Some("d:1"));
    }

    #[test]
    fn a_running_job_stays_where_it_is_unless_its_worker_leaves() {
        let (mut pool, current) = (pool(1, &[("a:1", None), ("b:1", None)]), vec!["b:1".to_owned()]);
        pool.count(&current, 1);
        let need = Need { job: "job", machines: 1, current: Some(&current) };
        assert_eq!(pool.place(&need).as_ref(), Some(&current));
        pool.hear(Heartbeat { is_leaving: true, ..Heartbeat::new("b:1", "", 1) });
        assert!(pool.should_move(&need));
    }
}

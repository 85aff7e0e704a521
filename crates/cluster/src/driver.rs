//! Runs a job on the workers that answer, and again on those that are left each time that one is lost.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, Builder};

use parking_lot::Mutex;
use penstock_plan::log::say;
use penstock_plan::{Error, ErrorKind, Result};
use penstock_runtime::{Outcome, Status};

use crate::attempt::{self, Ending, Event, Reach};
use crate::handshake::{self, Credentials};
use crate::link::{Receiver, Sender};
use crate::messages::{Assignment, Fault, Order, Purpose, Seat};

/// What a job can go on from, once it has lost a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// Its last checkpoint.
    Checkpoint,
    /// Its start, since it shows nothing before its last commit.
    Start,
    /// Nothing.
    None,
}

/// A job for a cluster.
pub struct Task {
    /// What each host makes its plan from.
    pub description: String,
    /// The number of threads on each host; by default, the least of their cores.
    pub workers: Option<usize>,
    /// Start again instead of resuming.
    pub fresh: bool,
    /// What it can go on from.
    pub recovery: Recovery,
}

/// Supervises one job, and relays what its hosts print. Other threads may watch and stop it.
pub struct Driver {
    credentials: Credentials,
    /// Names the job if it has no checkpoints to do so.
    job: String,
    roll: Mutex<Roll>,
    current: Mutex<Current>,
}

struct Roll {
    /// The workers that have not been lost.
    addresses: Vec<String>,
    attempts: u64,
}

#[derive(Default)]
struct Current {
    /// Every attempt gets these.
    standing_orders: Vec<Order>,
    hosts: Vec<Sender>,
    statuses: Vec<Arc<Mutex<Status>>>,
}

/// A worker that has answered.
struct Worker {
    sender: Sender,
    receiver: Receiver,
    cores: usize,
}

impl Driver {
    /// One for the workers at these addresses, which they have to be able to reach each other by too.
    pub fn new(addresses: Vec<String>, credentials: Credentials) -> Self {
        let job = std::iter::repeat_with(|| fastrand::digit(36)).take(16).collect();
        Self { credentials, job, roll: Mutex::new(Roll { addresses, attempts: 0 }), current: Mutex::default() }
    }

    /// Runs the job until it ends, fails or is stopped. It may be called again, with a better description.
    pub fn run(&self, task: &Task) -> Result<Outcome, Fault> {
        let (mut roll, mut furthest) = (self.roll.lock(), Reach::Nowhere);
        loop {
            let workers = self.call_all(&mut roll.addresses)?;
            roll.attempts += 1;
            let assignment = Assignment {
                description: task.description.clone(),
                workers: task.workers.or(workers.iter().map(|worker| worker.cores).min()).unwrap_or(1),
                fresh: task.fresh && furthest == Reach::Nowhere,
                job: self.job.clone(),
                attempt: roll.attempts,
            };
            let mut reach = Reach::Nowhere;
            let attempted = self.attempt(workers, &roll.addresses, assignment, &mut reach);
            let (ending, unheard) = attempted.map_err(|error| Error::io("start a thread", &error))?;
            let (host, reason) = match ending {
                Ending::Done(Outcome::AlreadyFinished) if furthest == Reach::Committing => {
                    return Ok(Outcome::Finished);
                }
                Ending::Done(outcome) => return Ok(outcome),
                Ending::Failed { host, fault } => return Err(locate(fault, &roll.addresses[host], reach)),
                Ending::Broken(error) => return Err(error.into()),
                Ending::Lost { host, reason } => (host, reason),
            };
            furthest = furthest.max(reach);
            let loss = format!("the worker {}: {reason}", roll.addresses[host]);
            check_recovery(task.recovery, reach, &loss)?;
            say(format_args!("Lost {loss}."));
            let mut lost = [unheard, vec![(host, reason)]].concat();
            lost.sort_by_key(|(host, _)| std::cmp::Reverse(*host));
            lost.dedup_by_key(|(host, _)| *host);
            for (other, reason) in lost {
                let address = roll.addresses.remove(other);
                if other != host {
                    say(format_args!("Lost the worker {address}: {reason}."));
                }
            }
        }
    }

    /// Calls all workers at once, and strikes off those that can't be reached.
    fn call_all(&self, addresses: &mut Vec<String>) -> Result<Vec<Worker>> {
        let answers: Vec<io::Result<Worker>> = thread::scope(|scope| {
            let start = |address| Builder::new().spawn_scoped(scope, move || self.call(address));
            let calls: Vec<_> = addresses.iter().map(String::as_str).map(start).collect();
            calls
                .into_iter()
                .map(|call| call?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        let mut workers = Vec::new();
        for (address, answer) in std::mem::take(addresses).into_iter().zip(answers) {
            match answer {
                Ok(worker) => {
                    workers.push(worker);
                    addresses.push(address);
                }
                Err(error) if handshake::is_refusal(&error) => {
                    let error = Error::environment(format!("the worker {address} refused: {error}"));
                    return Err(error.with_help("give every machine the same secret and the same release"));
                }
                Err(error) => say(format_args!("Leaving out the worker {address}, which can't be reached: {error}.")),
            }
        }
        if workers.is_empty() {
            let error = Error::new(ErrorKind::PeerLost, "no worker is left to run the job");
            return Err(error.with_help("start `penstock worker` at the addresses in `--cluster`, and run it again"));
        }
        Ok(workers)
    }

    fn call(&self, address: &str) -> io::Result<Worker> {
        let (sender, mut receiver) = self.credentials.call(address)?;
        sender.tell(&Purpose::Drive);
        Ok(Worker { cores: receiver.hear()?, sender, receiver })
    }

    /// Returns once every host has exited or gone silent, with those that have gone silent meanwhile.
    fn attempt(
        &self,
        workers: Vec<Worker>,
        addresses: &[String],
        assignment: Assignment,
        reach: &mut Reach,
    ) -> io::Result<(Ending, Vec<(usize, String)>)> {
        let hosts: Vec<Sender> = workers.iter().map(|worker| worker.sender.clone()).collect();
        let statuses: Vec<Arc<Mutex<Status>>> = hosts.iter().map(|_| Arc::default()).collect();
        let (name, (pass_on, events)) = (format!("{}-{}", assignment.job, assignment.attempt), mpsc::channel());
        let ending = thread::scope(|scope| {
            let listening = workers.into_iter().zip(&statuses).enumerate().try_for_each(|(host, (worker, status))| {
                let (Worker { sender, receiver, .. }, pass_on) = (worker, pass_on.clone());
                sender.tell(&Seat { attempt: name.clone(), host, addresses: addresses.to_vec() });
                let listen =
                    move || attempt::listen(receiver, &sender, status, |event| drop(pass_on.send((host, event))));
                Builder::new().spawn_scoped(scope, listen).map(drop)
            });
            let ending = listening.map(|()| {
                self.take_charge(&hosts, &statuses);
                tell_all(&hosts, &Order::Run(assignment));
                attempt::watch(&events, &hosts[0], addresses, reach)
            });
            tell_all(&hosts, &Order::Close);
            ending
        });
        let unheard = events.try_iter().filter_map(|(host, event)| match event {
            Event::Unheard(error) => Some((host, error.to_string())),
            _ => None,
        });
        Ok((ending?, unheard.collect()))
    }

    fn take_charge(&self, hosts: &[Sender], statuses: &[Arc<Mutex<Status>>]) {
        let mut current = self.current.lock();
        current.standing_orders.iter().for_each(|order| tell_all(hosts, order));
        (current.hosts, current.statuses) = (hosts.to_vec(), statuses.to_vec());
    }

    fn order(&self, order: Order) {
        let mut current = self.current.lock();
        tell_all(&current.hosts, &order);
        current.standing_orders.push(order);
    }

    /// Stops the job as [`penstock_runtime::Job::stop`] does.
    pub fn stop(&self) {
        self.order(Order::Stop);
    }

    /// Drains it as [`penstock_runtime::Job::drain`] does.
    pub fn drain(&self) {
        self.order(Order::Drain);
    }

    /// The figures of all the hosts of the latest attempt together.
    pub fn status(&self) -> Status {
        self.current.lock().statuses.iter().fold(Status::default(), |sum, status| sum.plus(&status.lock()))
    }
}

fn tell_all(hosts: &[Sender], order: &Order) {
    hosts.iter().for_each(|host| host.tell(order));
}

/// Names the worker where it may be to blame. The driver could plan the job, so one that can't differs from it.
fn locate(fault: Fault, address: &str, reach: Reach) -> Fault {
    match fault.error.kind() {
        ErrorKind::Data | ErrorKind::SchemaWidened | ErrorKind::Interrupted | ErrorKind::Fenced => fault,
        ErrorKind::Pipeline if reach > Reach::Nowhere => fault,
        _ => fault.error.within(format_args!("on the worker {address}")).into(),
    }
}

fn check_recovery(recovery: Recovery, reach: Reach, loss: &str) -> Result<()> {
    let why = match (recovery, reach) {
        (Recovery::Checkpoint, _) | (_, Reach::Nowhere) | (Recovery::Start, Reach::Running) => return Ok(()),
        (_, Reach::Committing) => "It was committing the output, of which all, some or none has appeared",
        (Recovery::None, Reach::Running) => "The job has no checkpoint, and starting over could repeat its output",
    };
    let error = Error::new(ErrorKind::PeerLost, format!("lost {loss}. {why}"));
    Err(error.with_help("run it with `--checkpoint`, and it goes on by itself when a worker is lost"))
}

//! The child's side: it runs its share of one attempt, and does as the driver says.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, Builder};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_plan::{Error, ErrorKind, Plan, Result};
use penstock_runtime::{Job, Outcome, Peers, Settings, Supervisor};

use crate::child::{self, Inheritance};
use crate::link::{self, Receiver, Sender};
use crate::messages::{Assignment, Fault, Order, Report};
use crate::{detach, mesh};

const STATUS_INTERVAL: Duration = Duration::from_millis(100);
/// How long a host may take to clear up.
const GRACE: Duration = Duration::from_secs(3);

/// Is all that a daemon's child does. `prepare` plans the job, `lesson` says what was learned from
/// [`ErrorKind::SchemaWidened`], and `on_stop` is called when the job is told to stop. The job's errors go to the
/// driver; one that is returned is of getting that far.
pub fn host(
    prepare: impl FnOnce(&Assignment) -> Result<(Plan, Settings)>,
    lesson: impl FnOnce() -> Option<String>,
    on_stop: fn(),
) -> Result<()> {
    let (driver, mut peers, inbox, steering) = attach(on_stop).map_err(|error| Error::io("join the job", &error))?;
    let Ok(assignment) = inbox.assignment.recv() else { return Ok(()) };
    peers.supervisor = Some(supervisor(&assignment, driver.clone(), inbox.consents));
    let job = prepare(&assignment).and_then(|(plan, settings)| Job::new(plan, settings, peers)).map(Arc::new);
    let ended = job.as_ref().map_err(Error::clone).and_then(|job| {
        steering.lock().take_on(job.clone());
        driver.tell(&Report::Started { is_resumed: job.is_resumed() });
        run(job, &driver)
    });
    // A pipe that is closed has been reported by whatever was writing to it.
    let _ = io::stdout().flush();
    let fault =
        |error: Error| Fault { lesson: (error.kind() == ErrorKind::SchemaWidened).then(lesson).flatten(), error };
    driver.tell(&Report::Ended(ended.map_err(fault)));
    // Dropping the job removes what it has staged, which the first host may be committing until the driver says not.
    let _ = inbox.assignment.recv();
    steering.lock().job = None;
    Ok(())
}

/// What the driver's orders bring. Both channels close when the attempt does.
struct Inbox {
    assignment: mpsc::Receiver<Assignment>,
    consents: mpsc::Receiver<()>,
}

fn attach(on_stop: fn()) -> io::Result<(Sender, Peers, Inbox, Arc<Mutex<Steering>>)> {
    let Inheritance { host, count, sockets } = child::inherit()?;
    let mut sockets = sockets.into_iter();
    let (driver, orders) = link::private(sockets.next().ok_or(io::ErrorKind::NotConnected)?)?;
    let mut peers = Peers { index: host, data: (0..count).map(|_| None).collect(), ..Peers::none() };
    for (strand, socket) in mesh::strands(host, count).zip(sockets) {
        if strand.is_control { peers.control.push(socket) } else { peers.data[strand.peer] = Some(socket) }
    }
    let control = peers.control.iter().map(UnixStream::try_clone).collect::<io::Result<_>>()?;
    let steering = Arc::new(Mutex::new(Steering { job: None, orders: Vec::new(), control }));
    let ((assign, assignment), (consent, consents), steered) = (mpsc::channel(), mpsc::channel(), steering.clone());
    detach(move || obey(orders, assign, consent, &steered, on_stop))?;
    Ok((driver, peers, Inbox { assignment, consents }, steering))
}

fn supervisor(assignment: &Assignment, driver: Sender, consents: mpsc::Receiver<()>) -> Supervisor {
    let ask = move |is_last| {
        driver.tell(&Report::Asks { is_last });
        consents.recv().map_err(|_| Error::new(ErrorKind::Interrupted, "the driver has ended the attempt"))
    };
    Supervisor { job: assignment.job.clone(), attempt: assignment.attempt, ask: Box::new(ask) }
}

fn run(job: &Job, driver: &Sender) -> Result<Outcome> {
    let report = || driver.tell(&Report::Status(job.status()));
    let outcome = thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        let keep_reporting = move || {
            while ended.recv_timeout(STATUS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                report();
            }
        };
        Builder::new().spawn_scoped(scope, keep_reporting).map_err(|error| Error::io("start a thread", &error))?;
        job.run()
    });
    report();
    outcome
}

/// Passes orders to the job, and keeps those that come before there is one.
struct Steering {
    job: Option<Arc<Job>>,
    orders: Vec<fn(&Job)>,
    control: Vec<UnixStream>,
}

impl Steering {
    fn take_on(&mut self, job: Arc<Job>) {
        self.orders.iter().for_each(|order| order(&job));
        self.job = Some(job);
    }

    fn order(&mut self, order: fn(&Job)) {
        self.job.iter().for_each(|job| order(job));
        self.orders.push(order);
    }

    fn close(&mut self) {
        self.order(Job::abandon);
        // The job may be waiting to hear from another host.
        self.control.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}

/// Ends the process when the daemon is gone or silent, with nothing cleared up: a commit may be under way.
fn obey(
    mut orders: Receiver,
    assign: mpsc::Sender<Assignment>,
    consent: mpsc::Sender<()>,
    steering: &Mutex<Steering>,
    on_stop: fn(),
) {
    while let Ok(order) = orders.hear() {
        match order {
            Order::Run(assignment) => drop(assign.send(assignment)),
            Order::Proceed => drop(consent.send(())),
            Order::Stop => {
                steering.lock().order(Job::stop);
                on_stop();
            }
            Order::Drain => steering.lock().order(Job::drain),
            Order::Close => {
                steering.lock().close();
                drop((assign, consent));
                thread::sleep(GRACE);
                break;
            }
        }
    }
    // SAFETY: it ends the process, and runs nothing on the way that the other threads could be in the middle of.
    unsafe { libc::_exit(1) }
}

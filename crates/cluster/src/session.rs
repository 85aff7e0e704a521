//! A daemon's part in one attempt: it stands between the driver and the child, which lives no longer than either.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::num::NonZero;
use std::os::unix::net::UnixStream;
use std::thread::{self, Builder};

use penstock_plan::log::say;

use crate::child::{Child, Outlet};
use crate::daemon::Shared;
use crate::link::{self, Kind, Receiver, Sender};
use crate::mesh::Mesh;
use crate::messages::{Report, Seat};

pub fn serve(shared: &Shared, driver: Sender, mut orders: Receiver, caller: SocketAddr) {
    driver.tell(&thread::available_parallelism().map_or(1, NonZero::get));
    // A driver that another worker has refused just leaves.
    let Ok(seat) = orders.hear::<Seat>() else { return };
    say(format_args!("Attempt {} of {caller}: host {} of {}", seat.attempt, seat.host + 1, seat.addresses.len()));
    if let Err(error) = run(shared, &seat, &driver, &mut orders) {
        report_end(&seat, &driver, format!("it can't start a process for the job: {error}"));
        // Closing first could cut off what was just sent.
        while orders.receive().is_ok() {}
    }
}

fn report_end(seat: &Seat, driver: &Sender, reason: String) {
    say(format_args!("Attempt {} is over: {reason}", seat.attempt));
    driver.tell(&Report::Gone { reason });
}

fn run(shared: &Shared, seat: &Seat, driver: &Sender, orders: &mut Receiver) -> io::Result<()> {
    let (mesh, mut sockets) = Mesh::new(&shared.switchboard, seat, driver)?;
    let (near, far) = UnixStream::pair()?;
    sockets.insert(0, far);
    let (child, outlets) = Child::spawn(&shared.host_arguments, seat, sockets)?;
    let (host, mut reports) = link::private(near)?;
    mesh.connect(seat, &shared.credentials)?;
    thread::scope(|scope| {
        // Owned in here, so that on a failure its death ends the threads that the scope waits for.
        let mut child = child;
        let relays = outlets.iter().map(|outlet| Builder::new().spawn_scoped(scope, || outlet.relay(driver)));
        let relays = relays.collect::<io::Result<Vec<_>>>()?;
        Builder::new().spawn_scoped(scope, || {
            pass_orders(orders, &host, &outlets[0]);
            driver.close();
            host.close();
        })?;
        let Err(cause) = pass_reports(&mut reports, driver, &outlets);
        let reason = match child.end() {
            _ if cause.kind() == ErrorKind::TimedOut => "the job's process does not answer".into(),
            Ok(status) if status.success() => "the job's process has ended".into(),
            Ok(status) => format!("the job's process ended with {status}"),
            Err(error) => error.to_string(),
        };
        drop(mesh);
        outlets.iter().for_each(Outlet::close);
        relays.into_iter().for_each(|relay| drop(relay.join()));
        report_end(seat, driver, reason);
        Ok(())
    })
}

/// Goes on until the driver is gone.
fn pass_orders(orders: &mut Receiver, host: &Sender, output: &Outlet) {
    while let Ok((kind, order)) = orders.receive() {
        if kind == Kind::Unread {
            output.close();
        } else if host.send(kind, order).is_err() {
            host.close();
        }
    }
}

/// Each report goes after what was printed before it, so no checkpoint covers rows that the driver has not got.
fn pass_reports(reports: &mut Receiver, driver: &Sender, outlets: &[Outlet]) -> io::Result<std::convert::Infallible> {
    loop {
        let (kind, report) = reports.receive()?;
        outlets.iter().try_for_each(|outlet| outlet.flush(driver))?;
        driver.send(kind, report)?;
    }
}

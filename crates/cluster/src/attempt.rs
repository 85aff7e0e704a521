//! The driver's watch over one attempt: what its hosts print and report, and who is to blame if it stalls.

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_plan::Error;
use penstock_plan::log::say;
use penstock_runtime::{Outcome, Status};

use crate::link::{Kind, Receiver, Sender};
use crate::messages::{Fault, Order, Report};

/// After a link between two hosts fails, how long to wait for word that one of them is gone, or of other such links.
const SETTLING: Duration = Duration::from_secs(1);
/// Output with no line break is held back only up to this size.
const LINE_BYTES: usize = 16 << 20;

/// How an attempt came to its end.
pub enum Ending {
    Done(Outcome),
    Failed {
        host: usize,
        fault: Fault,
    },
    /// The fault is the driver's own.
    Broken(Error),
    Lost {
        host: usize,
        reason: String,
    },
}

/// How far an attempt got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Nowhere,
    /// It has claimed the job, and may have given output.
    Running,
    /// The first host has all that it needs of the others, and was told to make the last commit.
    Committing,
}

/// What a host's listener passes on.
pub enum Event {
    Report(Report),
    /// The link to its daemon has failed.
    Unheard(io::Error),
    /// What it printed could not be written.
    Unwritten(Error),
}

/// Reads one host's link to its end. While standard output is full it reads nothing, which holds the host back.
pub fn listen(mut receiver: Receiver, sender: &Sender, status: &Mutex<Status>, pass_on: impl Fn(Event)) {
    let (mut output, mut log) = (Lines::new(io::stdout()), Lines::new(io::stderr()));
    let check = |written: io::Result<()>| match written {
        Ok(()) => {}
        // The host meets a closed pipe in its turn, and ends as a job on one machine would.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => drop(sender.send(Kind::Unread, &[])),
        Err(error) => pass_on(Event::Unwritten(Error::io("write to standard output", &error))),
    };
    let mut listen = || loop {
        match receiver.receive()? {
            (Kind::Data, bytes) => check(output.write(bytes)),
            (Kind::Log, bytes) => drop(log.write(bytes)),
            (_, message) => match serde_json::from_slice(message)? {
                Report::Status(latest) => *status.lock() = latest,
                report @ Report::Gone { .. } => return Ok(report),
                report => {
                    if matches!(report, Report::Ended(_) | Report::Asks { is_last: true }) {
                        check(output.finish());
                    }
                    pass_on(Event::Report(report));
                }
            },
        }
    };
    pass_on(listen().map_or_else(Event::Unheard, Event::Report));
}

/// Passes on whole lines, so that hosts don't write into each other's, and a lost one leaves no half of a row.
struct Lines<W> {
    target: W,
    held: Vec<u8>,
}

impl<W: Write> Lines<W> {
    fn new(target: W) -> Self {
        Self { target, held: Vec::new() }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        self.held.extend_from_slice(&bytes[..whole]);
        let written = if whole > 0 || self.held.len() > LINE_BYTES { self.finish() } else { Ok(()) };
        self.held.extend_from_slice(&bytes[whole..]);
        written
    }

    fn finish(&mut self) -> io::Result<()> {
        let written = self.target.write_all(&self.held).and_then(|()| self.target.flush());
        self.held.clear();
        written
    }
}

/// Waits for the attempt's end, and lets its first host go on each time that it asks.
pub fn watch(
    events: &mpsc::Receiver<(usize, Event)>,
    first: &Sender,
    addresses: &[String],
    reach: &mut Reach,
) -> Ending {
    let (mut severed, mut unwritten): (Vec<Severed>, _) = (Vec::new(), None);
    loop {
        let deadline = severed.first().filter(|_| *reach < Reach::Committing).map(|link| link.noticed + SETTLING);
        let patience = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let Ok((host, event)) = events.recv_timeout(patience) else { return blame(&severed, addresses) };
        let report = match event {
            _ if host > 0 && *reach == Reach::Committing => continue,
            Event::Unheard(error) => return Ending::Lost { host, reason: error.to_string() },
            // The other hosts would take their staged files away in the middle of the commit.
            Event::Unwritten(error) if *reach == Reach::Committing => {
                unwritten.get_or_insert(error);
                continue;
            }
            Event::Unwritten(error) => return Ending::Broken(error),
            Event::Report(report) => report,
        };
        match report {
            Report::Started { is_resumed } if host == 0 => {
                *reach = Reach::Running;
                if is_resumed {
                    say("Resuming from the checkpoint.");
                }
            }
            Report::Asks { is_last } => {
                if is_last {
                    *reach = Reach::Committing;
                }
                first.tell(&Order::Proceed);
            }
            Report::Ended(Ok(outcome)) if host == 0 => return unwritten.map_or(Ending::Done(outcome), Ending::Broken),
            Report::Ended(Err(fault)) => return Ending::Failed { host, fault },
            Report::Gone { reason } => return Ending::Lost { host, reason },
            Report::Severed { peer, reason } => {
                severed.push(Severed { ends: [host.min(peer), host.max(peer)], reason, noticed: Instant::now() });
            }
            Report::Started { .. } | Report::Ended(Ok(_)) | Report::Status(_) => {}
        }
    }
}

/// A failed link between two hosts that the driver can both still hear.
struct Severed {
    ends: [usize; 2],
    reason: String,
    noticed: Instant,
}

/// Picks the host that is cut off from the most others, and of equals the last.
fn blame(severed: &[Severed], addresses: &[String]) -> Ending {
    let partners = |host: usize| {
        let is_cut = move |peer: &usize| severed.iter().any(|link| link.ends == [host.min(*peer), host.max(*peer)]);
        (0..addresses.len()).filter(is_cut)
    };
    let host = (0..addresses.len()).max_by_key(|host| partners(*host).count()).unwrap_or_default();
    let Some(link) = severed.iter().find(|link| link.ends.contains(&host)) else {
        return Ending::Broken(Error::internal("an attempt ended with no word"));
    };
    let names: Vec<&str> = partners(host).map(|peer| addresses[peer].as_str()).collect();
    Ending::Lost { host, reason: format!("it is cut off from {} ({})", names.join(" and "), link.reason) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blamed(links: &[[usize; 2]]) -> (usize, String) {
        let severed: Vec<_> =
            links.iter().map(|&ends| Severed { ends, reason: "silent".into(), noticed: Instant::now() }).collect();
        match blame(&severed, &["a", "b", "c"].map(String::from)) {
            Ending::Lost { host, reason } => (host, reason),
            _ => panic!("nobody was blamed"),
        }
    }

    #[test]
    fn the_host_that_is_cut_off_from_most_others_is_left_out() {
        assert_eq!(blamed(&[[0, 1], [0, 2]]), (0, "it is cut off from b and c (silent)".into()));
        assert_eq!(blamed(&[[0, 1], [0, 1], [0, 1]]), (1, "it is cut off from a (silent)".into()));
    }

    #[test]
    fn half_a_line_is_held_until_its_host_has_ended() {
        let mut lines = Lines::new(Vec::new());
        [&b"a\nb"[..], b"\xff", b"\nc"].iter().for_each(|bytes| lines.write(bytes).unwrap());
        assert_eq!(lines.target, b"a\nb\xff\n");
        lines.finish().unwrap();
        assert_eq!(lines.target, b"a\nb\xff\nc");
    }
}

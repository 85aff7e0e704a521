//! Lines that steps print on standard error, and which step each is from.
//!
//! In a job that the service watches, such a line starts with a mark that has its step's number.

use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;

/// A step's number stands between these.
const MARKS: (u8, u8) = (0x1e, 0x1f);
/// A longer line is passed on in parts.
const LINE_BYTES: u64 = 1 << 16;
/// How long a program's last lines are waited for, since something that it started may keep its output open.
const LINGER: Duration = Duration::from_millis(500);

static IS_WATCHED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static STEP: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Says that the service watches this process.
pub fn watch() {
    IS_WATCHED.store(true, Relaxed);
}

/// Whether it does, and so wants more than a terminal shows.
pub fn is_watched() -> bool {
    IS_WATCHED.load(Relaxed)
}

/// Says which step this thread now works in, and gives the one before.
pub fn enter(step: Option<usize>) -> Option<usize> {
    STEP.replace(step)
}

/// Prints whole lines in one write, which keeps them apart from other threads'. A log that nobody reads must not cost
/// the job its output, so it can't fail.
pub fn write(lines: &[u8]) {
    let marked = STEP.get().filter(|_| is_watched()).map(|step| {
        let mark = mark(Some(step));
        lines.split_inclusive(|byte| *byte == b'\n').flat_map(|line| [&mark[..], line]).collect::<Vec<_>>().concat()
    });
    let _ = io::stderr().write_all(marked.as_deref().unwrap_or(lines));
}

/// [`write()`], for one line.
pub fn say(line: impl Display) {
    write(format!("{line}\n").as_bytes());
}

fn mark(step: Option<usize>) -> Vec<u8> {
    [&[MARKS.0], step.map(|step| step.to_string()).unwrap_or_default().as_bytes(), &[MARKS.1]].concat()
}

/// The step that a line is marked with, if it is, and the rest of the line.
pub fn unmark(line: &[u8]) -> (Option<usize>, &[u8]) {
    let parts = line
        .strip_prefix(&[MARKS.0])
        .and_then(|rest| Some(rest.split_at(rest.iter().position(|byte| *byte == MARKS.1)?)));
    parts.map_or((None, line), |(number, rest)| {
        (str::from_utf8(number).ok().and_then(|text| text.parse().ok()), &rest[1..])
    })
}

/// Passes on what a program prints that works for one step after another.
pub struct Relay {
    pipe: Option<PipeWriter>,
    step: Option<usize>,
    ended: mpsc::Receiver<()>,
}

impl Relay {
    /// Sends a command's output and errors to this process's standard error. Only a watched job needs a relay for it.
    pub fn attach(command: &mut Command) -> io::Result<Option<Self>> {
        if !is_watched() {
            command.stdout(io::stderr());
            return Ok(None);
        }
        let ((reader, pipe), (running, ended)) = (io::pipe()?, mpsc::channel());
        command.stdout(pipe.try_clone()?).stderr(pipe.try_clone()?);
        std::thread::Builder::new().spawn(move || {
            relay(BufReader::new(reader));
            drop(running);
        })?;
        Ok(Some(Self { pipe: Some(pipe), step: None, ended }))
    }

    /// Says that what the program prints from now on is of this thread's step. Word of it goes down the same pipe, so
    /// it can't overtake earlier lines.
    pub fn follow(&mut self) {
        if std::mem::replace(&mut self.step, STEP.get()) != self.step {
            let line = [b"\n", &mark(self.step)[..], b"\n"].concat();
            self.pipe.iter_mut().for_each(|pipe| drop(pipe.write_all(&line)));
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.pipe = None;
        let _ = self.ended.recv_timeout(LINGER);
    }
}

fn relay(mut pipe: impl BufRead) {
    let mut line = Vec::new();
    while pipe.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        match unmark(line.trim_ascii_end()) {
            (step, []) if line[0] == MARKS.0 => drop(enter(step)),
            (_, []) => {}
            (_, text) => write(&[text, b"\n"].concat()),
        }
        line.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_taken_off_and_other_lines_stay_whole() {
        assert_eq!(unmark(&[&mark(Some(12))[..], b"hello"].concat()), (Some(12), &b"hello"[..]));
        assert_eq!(unmark(&mark(None)), (None, &b""[..]));
        assert_eq!(unmark(b"\x1e12 hello"), (None, &b"\x1e12 hello"[..]));
    }
}

//! A running program, with a thread on each of its pipes so that neither it nor the worker can block the other.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender, bounded, select};
use penstock_plan::{Error, Process, Result};

const READ_BYTES: usize = 1 << 18;
/// How much of the end of its standard error a message shows.
const LAST_WORDS: usize = 2000;
/// A record that is longer is surely a quote that was never closed, or not text at all.
const MAX_RECORD_BYTES: usize = 256 << 20;

/// Takes whole records of a program's output.
pub type Take<'a> = &'a mut dyn FnMut(Vec<u8>) -> Result<()>;

pub struct Child {
    name: String,
    process: Process,
    /// Until the program has closed its input, as `head` does.
    input: Option<Sender<Vec<u8>>>,
    output: Receiver<io::Result<Vec<u8>>>,
    last_words: Option<JoinHandle<Vec<u8>>>,
}

/// Sends on what is read, in pieces that end where records do. With `has_quotes`, a line break between quotes is no end.
fn cut_records(mut from: impl Read, has_quotes: bool, to: &Sender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let (mut buffer, mut rest, mut is_quoted) = (vec![0; READ_BYTES], Vec::new(), false);
    loop {
        let read = match from.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => &buffer[..read?],
        };
        let mut end = read.is_empty().then_some(0);
        for place in memchr::memchr2_iter(b'\n', if has_quotes { b'"' } else { b'\n' }, read) {
            is_quoted ^= read[place] == b'"';
            end = if read[place] == b'\n' && !is_quoted { Some(place + 1) } else { end };
        }
        rest.extend_from_slice(&read[..end.unwrap_or(read.len())]);
        match end {
            Some(end)
                if to.send(Ok(std::mem::replace(&mut rest, read[end..].to_vec()))).is_err() || read.is_empty() =>
            {
                return Ok(());
            }
            None if rest.len() > MAX_RECORD_BYTES => return Err(io::Error::other("one record is over 256 MiB")),
            _ => {}
        }
    }
}

fn keep_last_words(mut from: impl Read) -> Vec<u8> {
    let (mut words, mut buffer) = (Vec::new(), [0; LAST_WORDS]);
    while let Ok(read @ 1..) = from.read(&mut buffer) {
        words.extend_from_slice(&buffer[..read]);
        words.drain(..words.len().saturating_sub(LAST_WORDS));
    }
    words
}

impl Child {
    pub fn start(command: &[String], has_quotes: bool) -> Result<Self> {
        let name = command[0].clone();
        let mut launch = Command::new(&name);
        launch.args(&command[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = Process::start(&mut launch).map_err(|error| {
            Error::io(format_args!("run `{name}`"), &error).with_help(
                "`command` is a program on PATH or its path, and then each argument; for a shell, use [sh, -c, SCRIPT]",
            )
        })?;
        let (mut stdin, stdout, stderr) = process.pipes().ok_or_else(|| Error::internal("a program lacks a pipe"))?;
        let ((input, to_write), (was_read, output)) = (bounded::<Vec<u8>>(2), bounded(16));
        thread::spawn(move || to_write.iter().try_for_each(|bytes| stdin.write_all(&bytes)));
        thread::spawn(move || cut_records(stdout, has_quotes, &was_read).or_else(|error| was_read.send(Err(error))));
        Ok(Self {
            name,
            process,
            input: Some(input),
            output,
            last_words: Some(thread::spawn(|| keep_last_words(stderr))),
        })
    }

    fn unreadable(&self, cause: &io::Error) -> Error {
        Error::io(format_args!("read the output of `{}`", self.name), cause)
    }

    /// Gives it input, and meanwhile takes its output.
    pub fn feed(&mut self, bytes: Vec<u8>, take: Take<'_>) -> Result<()> {
        let mut output = self.output.clone();
        while let Some(input) = &self.input {
            select! {
                send(input, bytes) -> sent => {
                    // Its exit status tells whether it meant to stop reading, and the job should not wait to hear.
                    return if sent.is_ok() { self.poll(take) } else { self.finish(take) };
                }
                recv(output) -> records => match records {
                    Ok(records) => take(records.map_err(|error| self.unreadable(&error))?)?,
                    Err(_) => output = crossbeam_channel::never(),
                },
            }
        }
        Ok(())
    }

    /// Takes the output that is ready, and fails if the program has.
    pub fn poll(&mut self, take: Take<'_>) -> Result<()> {
        if self.process.poll().is_some_and(|status| !status.success()) {
            return self.finish(take);
        }
        let mut ready = self.output.try_iter().take(self.output.len());
        ready.try_for_each(|records| take(records.map_err(|error| self.unreadable(&error))?))
    }

    /// Ends its input, takes all its output, and waits for it.
    pub fn finish(&mut self, take: Take<'_>) -> Result<()> {
        self.input = None;
        self.output.iter().try_for_each(|records| take(records.map_err(|error| self.unreadable(&error))?))?;
        let status = self.process.wait().map_err(|error| self.unreadable(&error))?;
        if status.success() {
            return Ok(());
        }
        let words = self.last_words.take().and_then(|thread| thread.join().ok()).unwrap_or_default();
        let words = String::from_utf8_lossy(&words);
        let ending = status
            .code()
            .map_or_else(|| format!("was ended by {status}"), |code| format!("failed with exit status {code}"));
        let words = if words.trim().is_empty() { String::new() } else { format!(": {}", words.trim()) };
        Err(Error::environment(format!("`{}` {ending}{words}", self.name)))
    }
}

//! Reads standard input or a named pipe on a thread of its own, so that no worker ever waits for it.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Arc, OnceLock};

use crossbeam_channel::Receiver;
use penstock_plan::{Error, Result};

use super::access::{Access, Input, Stopped};
use super::chunk::Chunk;
use super::chunker::{Chunker, Cutting};
use super::listing::is_standard_input;

/// How many chunks may wait for a worker.
const CHUNKS_AHEAD: usize = 16;
/// How long a stopping job waits for the rest of a line, in milliseconds.
const GRACE: libc::c_int = 100;

/// A pipe that has been opened, and perhaps sampled.
pub struct Pipe {
    chunker: Chunker,
    sampled: Vec<Chunk>,
    stop: PipeWriter,
}

/// What [`peek_standard_input`] took, which its reader must be given first.
static PEEKED: OnceLock<Result<Vec<u8>>> = OnceLock::new();

fn standard_input() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

/// The first bytes of standard input, which it waits for. A source that is made later still reads them.
pub fn peek_standard_input() -> Result<&'static [u8]> {
    let peeked = PEEKED.get_or_init(|| {
        let start = standard_input().and_then(|file| Ok(io::BufReader::new(file).fill_buf()?.to_vec()));
        start.map_err(|cause| Error::io("read standard input", &cause))
    });
    peeked.as_deref().map_err(Error::clone)
}

impl Pipe {
    /// Opens it without waiting for a writer.
    pub fn open(path: &str, access: &Access, cutting: Arc<Cutting>) -> Result<Self> {
        let (name, file) = if is_standard_input(path) {
            ("standard input", standard_input())
        } else {
            (path, OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path))
        };
        let opened = file.and_then(|file| Ok((file, io::pipe()?)));
        let (file, (stopped, stop)) = opened.map_err(|cause| Error::io(format_args!("read {name}"), &cause))?;
        let peeked = PEEKED.get().and_then(|peeked| peeked.as_deref().ok()).filter(|_| is_standard_input(path));
        let peeked = peeked.unwrap_or_default();
        let rest = Stoppable { file, stopped, is_mid_line: peeked.last().is_some_and(|last| *last != b'\n') };
        let input = Input::pipe(name, peeked.chain(rest), access, cutting.is_live);
        Ok(Self { chunker: Chunker::new(input, cutting), sampled: Vec::new(), stop })
    }

    /// The chunk of this number, which is kept for the job. It waits for one that has yet to arrive.
    pub fn sample(&mut self, index: usize) -> Option<&Chunk> {
        if index == self.sampled.len() {
            self.sampled.extend(self.chunker.next());
        }
        self.sampled.get(index)
    }

    /// Starts the thread, which calls `wake` after each chunk and at the end. Dropping the writer stops it reading,
    /// and what it has already read is still sent.
    pub fn start(self, wake: impl Fn() + Send + 'static) -> Result<(Receiver<Chunk>, PipeWriter)> {
        let (sender, receiver) = crossbeam_channel::bounded(CHUNKS_AHEAD);
        let mut chunks = self.sampled.into_iter().chain(self.chunker);
        let feed = move || {
            _ = chunks.try_for_each(|chunk| sender.send(chunk).map(|()| wake()).map_err(drop));
            drop(sender);
            wake();
        };
        let thread = std::thread::Builder::new().name("pipe".into()).spawn(feed);
        thread.map_err(|cause| Error::io("start a thread to read the pipe", &cause))?;
        Ok((receiver, self.stop))
    }
}

/// A pipe whose reads can be ended from another thread.
struct Stoppable {
    file: File,
    /// It becomes readable when its writer is dropped.
    stopped: PipeReader,
    is_mid_line: bool,
}

/// Waits until one of `files` can be read, or for `timeout` milliseconds if that is not negative, and says which can.
fn readable<const N: usize>(files: [&dyn AsRawFd; N], timeout: libc::c_int) -> io::Result<[bool; N]> {
    let mut polled = files.map(|file| libc::pollfd { fd: file.as_raw_fd(), events: libc::POLLIN, revents: 0 });
    // SAFETY: the pointer and the length are those of an array that outlives the call.
    if unsafe { libc::poll(polled.as_mut_ptr(), N as libc::nfds_t, timeout) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(polled.map(|polled| polled.revents != 0))
}

impl Stoppable {
    fn read_when_ready(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        if let [_, true] = readable([&self.file, &self.stopped], -1)? {
            // Finish the line in hand, a byte at a time so as to take nothing of the next.
            if !self.is_mid_line || readable([&self.file], GRACE)? == [false] {
                return Err(io::Error::other(Stopped));
            }
            buffer = buffer.get_mut(..1).unwrap_or_default();
        }
        let count = self.file.read(buffer)?;
        self.is_mid_line = buffer[..count].last().is_some_and(|last| *last != b'\n');
        Ok(count)
    }
}

impl Read for Stoppable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.read_when_ready(buffer) {
                Err(cause) if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                result => return result,
            }
        }
    }
}

//! A rank's side of PMI-1.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pml_core::bootstrap::Bootstrap;
use pml_core::{Error, Rank, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{FdFlags, fcntl_setfd};

use super::{LONGEST_LINE, field};

/// MPICH's mpiexec silently cuts a value at 1,023 characters, and Slurm a request at 1,024.
const CHUNK: usize = 768;

/// A process has one connection, whatever number of instances it opens.
static CONNECTION: Mutex<Option<Connection>> = Mutex::new(None);

struct Connection {
    socket: BufReader<UnixStream>,
    store: String,
    /// Jobs begun, and those of them that have not finished in good order.
    begun: u32,
    unfinished: u32,
    /// The thread that began the last.
    thread: ThreadId,
}

fn problem(text: impl Into<String>) -> Error {
    Error::Bootstrap(text.into())
}

fn variable<T: FromStr>(name: &str) -> Result<T> {
    let text = std::env::var(name).unwrap_or_default();
    text.parse().map_err(|_| problem(format!("{name} should be a number, and is {text:?}")))
}

impl Connection {
    fn open() -> Result<Self> {
        let number: RawFd = variable::<u16>("PMI_FD")?.into();
        // SAFETY: a descriptor that is not open only makes the calls fail.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        let is_socket =
            fstat(descriptor).is_ok_and(|file| FileType::from_raw_mode(file.st_mode) == FileType::Socket);
        if !is_socket || fcntl_setfd(descriptor, FdFlags::CLOEXEC).is_err() {
            return Err(problem(format!(
                "PMI_FD={number} is not an open socket: did this process inherit it from a rank?"
            )));
        }
        // SAFETY: the launcher opened it for us, and the static makes this its one owner.
        let socket = BufReader::new(unsafe { UnixStream::from_raw_fd(number) });
        let mut connection =
            Self { socket, store: String::new(), begun: 0, unfinished: 0, thread: thread::current().id() };
        connection.ask("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let reply = connection.ask("cmd=get_my_kvsname", "my_kvsname")?;
        connection.store =
            field(&reply, "kvsname").ok_or_else(|| problem(format!("no name in {reply:?}")))?.into();
        // SAFETY: the function is sound to call at any time.
        unsafe { libc::atexit(say_goodbye) };
        Ok(connection)
    }

    fn say(&mut self, request: &str) -> Result<()> {
        let line = format!("{request}\n");
        self.socket
            .get_mut()
            .write_all(line.as_bytes())
            .map_err(|error| problem(format!("it has gone: {error}")))
    }

    fn hear(&mut self, expected: &str) -> Result<String> {
        let mut line = String::new();
        match self.socket.by_ref().take(LONGEST_LINE as u64).read_line(&mut line) {
            Err(error) => Err(problem(format!("cannot read its {expected}: {error}"))),
            Ok(0) => Err(problem("it has gone")),
            Ok(_)
                if line.ends_with('\n')
                    && field(&line, "cmd") == Some(expected)
                    && field(&line, "rc").is_none_or(|rc| rc == "0") =>
            {
                Ok(line)
            }
            Ok(_) => Err(problem(format!("expected a successful {expected}, and got {:?}", line.trim_end()))),
        }
    }

    fn ask(&mut self, request: &str, expected: &str) -> Result<String> {
        self.say(request)?;
        self.hear(expected)
    }

    fn has_reply(&self, within: Duration) -> bool {
        let mut watched = [PollFd::new(self.socket.get_ref(), PollFlags::IN)];
        !self.socket.buffer().is_empty()
            || poll(&mut watched, Timespec::try_from(within).ok().as_ref()).is_ok_and(|ready| ready > 0)
    }
}

/// PMI-1 cannot be started again once it has been finalized, so that waits for the process's exit.
/// If a job is unfinished it is left out, which tells the launcher that this rank failed.
extern "C" fn say_goodbye() {
    if let Ok(mut connection) = CONNECTION.try_lock()
        && let Some(connection) = connection.as_mut().filter(|connection| connection.unfinished == 0)
    {
        // There is nobody left to tell of a failure.
        let _ = connection.ask("cmd=finalize", "finalize_ack");
    }
}

fn connected<T>(action: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
    let mut connection = CONNECTION.lock().unwrap_or_else(PoisonError::into_inner);
    match &mut *connection {
        Some(connection) => action(connection),
        closed => action(closed.insert(Connection::open()?)),
    }
}

pub(crate) struct Client {
    rank: Rank,
    size: u32,
    /// Keeps the keys of this process's jobs apart.
    job: u32,
}

impl Client {
    pub(crate) fn connect() -> Result<Self> {
        let (rank, size) = (variable("PMI_RANK")?, variable("PMI_SIZE")?);
        if rank >= size {
            return Err(problem(format!("PMI_RANK={rank} is not below PMI_SIZE={size}")));
        }
        connected(|connection| {
            // The launcher has one barrier, and could not tell two threads' fences apart.
            if connection.unfinished > 0 && connection.thread != thread::current().id() {
                return Err(problem(
                    "another thread has an instance open on it: start one for each thread with `Comm::into_bootstrap`",
                ));
            }
            connection.thread = thread::current().id();
            connection.begun += 1;
            connection.unfinished += 1;
            Ok(Self { rank: Rank(rank), size, job: connection.begun })
        })
    }

    fn key(&self, rank: Rank, key: &str, chunk: usize) -> String {
        format!("pml{}-{rank}-{key}-{chunk}", self.job)
    }
}

// A value is hexadecimal, in chunks, and ends with a full stop.
impl Bootstrap for Client {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let text = hex::encode(value) + ".";
        connected(|connection| {
            (0..text.len()).step_by(CHUNK).enumerate().try_for_each(|(index, start)| {
                let (key, chunk) =
                    (self.key(self.rank, key, index), &text[start..text.len().min(start + CHUNK)]);
                connection
                    .ask(
                        &format!("cmd=put kvsname={} key={key} value={chunk}", connection.store),
                        "put_result",
                    )
                    .map(drop)
            })
        })
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        let malformed = || problem(format!("what rank {rank} published under {key} is malformed"));
        let mut text = String::new();
        while !text.ends_with('.') {
            let key = self.key(rank, key, text.len() / CHUNK);
            let reply = connected(|connection| {
                connection.ask(&format!("cmd=get kvsname={} key={key}", connection.store), "get_result")
            })?;
            text += field(&reply, "value")
                .filter(|chunk| chunk.len() == CHUNK || chunk.ends_with('.'))
                .ok_or_else(malformed)?;
        }
        hex::decode(text.trim_end_matches('.')).map_err(|_| malformed())
    }

    fn fence(&mut self, progress: &mut dyn FnMut()) -> Result<()> {
        connected(|connection| {
            connection.say("cmd=barrier_in")?;
            let start = Instant::now();
            while !connection.has_reply((start.elapsed() / 64).min(Duration::from_millis(1))) {
                progress();
                thread::yield_now();
            }
            connection.hear("barrier_out").map(drop)
        })
    }

    fn finish(&mut self) -> Result<()> {
        connected(|connection| {
            connection.unfinished -= 1;
            Ok(())
        })
    }

    fn abort(&mut self, code: i32) -> ! {
        // Our exit ends the job too, should the launcher not hear this.
        let _ = connected(|connection| connection.say(&format!("cmd=abort exitcode={code}")));
        std::process::exit(code)
    }
}

//! Starting the ranks of a job on this host, and seeing them to their end.

mod cores;
mod group;
mod terminal;

use std::io::{self, IsTerminal, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use group::Groups;
pub use group::Signaller;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, pidfd_open, waitid};
use rustix::thread::sched_setaffinity;

use crate::pmi::{Server, Stop};

/// How long the other ranks have to say why, when one has failed, and then to heed `SIGTERM`.
const GRACE: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

/// Why a job failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// A rank's program could not be run.
    #[error("cannot start {0:?}: {1}")]
    Start(std::ffi::OsString, io::Error),
    /// A rank exited with an error, or was killed.
    #[error("rank {0} failed ({1})")]
    Rank(usize, ExitStatus),
    /// A rank exited without finalizing, or without ever joining the ranks that wait for it.
    #[error("rank {0} exited without finalizing")]
    Unfinished(usize),
    /// A rank asked for the job's end, with this exit code.
    #[error("rank {0} aborted the job with code {1}")]
    Aborted(usize, i32),
    /// A rank did not speak PMI-1.
    #[error("rank {0} sent a malformed PMI request: {1}")]
    Malformed(usize, String),
    /// The job was still running after this long.
    #[error("still running after {0:?}")]
    TimedOut(Duration),
    /// The launcher ran out of something.
    #[error("cannot run the job: {0}")]
    Launcher(#[from] io::Error),
}

impl Failure {
    /// The exit code that a shell would give. It is never zero.
    pub fn exit_code(&self) -> u8 {
        let code = match self {
            Self::Start(_, error) if error.kind() == io::ErrorKind::NotFound => 127,
            Self::Start(..) => 126,
            Self::Rank(_, status) => {
                status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)
            }
            Self::Aborted(_, code) => *code,
            Self::TimedOut(_) => 124,
            Self::Unfinished(_) | Self::Malformed(..) | Self::Launcher(_) => 1,
        };
        (code as u8).max(1)
    }
}

struct Rank {
    child: Child,
    /// Becomes readable when it exits.
    exit: OwnedFd,
    socket: Option<UnixStream>,
    exited: bool,
}

/// The running ranks. Dropping this, or this process's death, kills them and their children.
pub struct Launch {
    /// First: it kills the ranks, which are then reaped.
    groups: Groups,
    ranks: Vec<Rank>,
    server: Server,
}

impl Launch {
    /// Starts `size` ranks, each from the command that `command` makes, and serves them PMI-1.
    ///
    /// If there are enough cores, and `bind` is set, each rank gets an equal share of them. Rank 0
    /// reads this process's input.
    pub fn start(size: usize, bind: bool, mut command: impl FnMut() -> Command) -> Result<Self, Failure> {
        let mut launch = Self { ranks: Vec::new(), server: Server::new(size), groups: Groups::new()? };
        let mut shares = if bind { cores::shares(size) } else { Vec::new() }.into_iter();
        for rank in 0..size {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = command();
            command
                .env("PMI_RANK", rank.to_string())
                .env("PMI_SIZE", size.to_string())
                .env("PMI_FD", theirs.as_raw_fd().to_string());
            let relay = rank == 0 && io::stdin().is_terminal();
            command.stdin(if relay {
                Stdio::piped()
            } else if rank == 0 {
                Stdio::inherit()
            } else {
                Stdio::null()
            });
            let share = shares.next();
            let prepare = move || {
                fcntl_setfd(&theirs, FdFlags::empty())?;
                Ok(share.as_ref().map_or(Ok(()), |cores| sched_setaffinity(None, cores))?)
            };
            // SAFETY: it makes only system calls, which are safe between fork and exec.
            unsafe { command.pre_exec(prepare) }.process_group(0);

            let mut child =
                command.spawn().map_err(|error| Failure::Start(command.get_program().into(), error))?;
            launch.groups.add(&child)?;
            if let Some(input) = child.stdin.take() {
                terminal::relay(input);
            }
            let exit = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).map_err(io::Error::from)?;
            launch.ranks.push(Rank { child, exit, socket: Some(ours), exited: false });
        }
        Ok(launch)
    }

    /// Runs a job to its end, or for `timeout`, and also returns all that its ranks printed.
    pub fn capture(
        size: usize,
        timeout: Duration,
        mut command: impl FnMut() -> Command,
    ) -> io::Result<(Result<(), Failure>, String)> {
        let mut log = tempfile::tempfile()?;
        let mut streams = (0..2 * size).map(|_| log.try_clone()).collect::<io::Result<Vec<_>>>()?;
        let launch = Self::start(size, true, || {
            let mut command = command();
            if let Some((out, err)) = streams.pop().zip(streams.pop()) {
                command.stdout(out).stderr(err);
            }
            command
        });
        let outcome = launch.and_then(|launch| launch.wait(Some(timeout)));

        let mut output = Vec::new();
        log.rewind()?;
        log.read_to_end(&mut output)?;
        Ok((outcome, String::from_utf8_lossy(&output).trim().to_owned()))
    }

    /// Sends signals to all the ranks, from any thread.
    pub fn signaller(&self) -> Signaller {
        self.groups.signaller()
    }

    /// Serves the ranks until all have exited. The first failure ends the rest, and is returned.
    pub fn wait(mut self, timeout: Option<Duration>) -> Result<(), Failure> {
        let outcome = self.serve(timeout);
        if outcome.is_err() {
            self.outwait(GRACE[0]);
            self.signaller().send(Signal::TERM.as_raw());
            self.outwait(GRACE[1]);
        }
        outcome
    }

    /// Serves the ranks for a while, whatever further failures there are.
    fn outwait(&mut self, grace: Duration) {
        let start = Instant::now();
        while let Some(left) = grace.checked_sub(start.elapsed()) {
            if self.ranks.iter().all(|rank| rank.exited) {
                break;
            }
            let _ = self.step(Some(left));
        }
    }

    fn serve(&mut self, timeout: Option<Duration>) -> Result<(), Failure> {
        let start = Instant::now();
        while self.ranks.iter().any(|rank| !rank.exited) {
            let left = timeout
                .map(|timeout| timeout.checked_sub(start.elapsed()).ok_or(Failure::TimedOut(timeout)))
                .transpose()?;
            self.step(left)?;
            if let Some(gone) =
                self.ranks.iter().position(|rank| rank.exited).filter(|_| self.server.is_fencing())
            {
                return Err(Failure::Unfinished(gone));
            }
        }
        Ok(())
    }

    /// Waits for requests and exits, and deals with them: requests first, as they came first.
    fn step(&mut self, timeout: Option<Duration>) -> Result<(), Failure> {
        let ranks = || self.ranks.iter().enumerate().filter(|(_, rank)| !rank.exited);
        let requests = ranks().filter_map(|(index, rank)| {
            Some(((index, false), PollFd::new(rank.socket.as_ref()?, PollFlags::IN)))
        });
        let exits = ranks().map(|(index, rank)| ((index, true), PollFd::new(&rank.exit, PollFlags::IN)));
        let (sources, mut watched): (Vec<(usize, bool)>, Vec<PollFd<'_>>) = requests.chain(exits).unzip();
        match poll(&mut watched, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(io::Error::from(error).into()),
        }
        let ready: Vec<(usize, bool)> = sources
            .into_iter()
            .zip(watched)
            .filter(|(_, fd)| !fd.revents().is_empty())
            .map(|(source, _)| source)
            .collect();
        ready
            .into_iter()
            .try_for_each(|(rank, exited)| if exited { self.note_exit(rank) } else { self.answer(rank) })
    }

    fn answer(&mut self, rank: usize) -> Result<(), Failure> {
        let mut bytes = [0; 4096];
        let read = self.ranks[rank].socket.as_mut().and_then(|socket| socket.read(&mut bytes).ok());
        let Some(len @ 1..) = read else {
            self.ranks[rank].socket = None;
            return Ok(());
        };
        let replies = self.server.feed(rank, &bytes[..len]).map_err(|stop| match stop {
            Stop::Abort(code) => Failure::Aborted(rank, code),
            Stop::Malformed(line) => Failure::Malformed(rank, line),
        })?;
        for (rank, line) in replies {
            // A rank that cannot be written to is about to exit.
            let _ = self.ranks[rank].socket.as_mut().map(|socket| socket.write_all(line.as_bytes()));
        }
        Ok(())
    }

    fn note_exit(&mut self, rank: usize) -> Result<(), Failure> {
        self.ranks[rank].exited = true;
        let status = waitid(
            WaitId::PidFd(self.ranks[rank].exit.as_fd()),
            WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
        )
        .map_err(io::Error::from)?;
        let status = status
            .and_then(|status| status.exit_status().map(|code| code << 8).or(status.terminating_signal()));
        match ExitStatus::from_raw(status.unwrap_or_default()) {
            status if !status.success() => Err(Failure::Rank(rank, status)),
            _ if self.server.is_midway(rank) => Err(Failure::Unfinished(rank)),
            _ => Ok(()),
        }
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        // It has been killed, so this fails only if it has been reaped behind our back.
        let _ = self.child.wait();
    }
}

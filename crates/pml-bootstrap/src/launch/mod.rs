//! Starting the ranks of a job on this host, and seeing them to their end.

mod cores;
mod descriptors;
mod failure;
mod group;
mod lines;
mod output;
mod stage;
mod terminal;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

pub use failure::Failure;
use group::Groups;
pub use group::Signaller;
use output::Relay;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, pidfd_open, waitid};
use rustix::thread::sched_setaffinity;
pub use stage::Stage;

use crate::pmi::{Server, Stop};

/// How long the other ranks have to say why, when one has failed, and then to heed `SIGTERM`.
const GRACE: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

/// How a job is run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How many ranks it has.
    pub ranks: usize,
    /// Whether each rank gets an equal share of the cores, if there are enough.
    pub bind: bool,
    /// Whether the others go on when a rank fails. An abort still ends them.
    pub keep_going: bool,
    /// What becomes of the ranks' standard output and standard error.
    pub output: Output,
}

/// What becomes of the ranks' standard output and standard error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// They go where the ranks' commands say.
    Direct,
    /// They go to ours, in whole lines.
    Lines,
    /// The same, each line after its rank's number.
    Labelled,
}

impl Plan {
    /// Bound ranks, which all end when one fails.
    pub fn of(ranks: usize) -> Self {
        Self { ranks, bind: true, keep_going: false, output: Output::Direct }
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
    /// After them: it passes on their last words. And our own way through it to standard error.
    relay: Option<Relay>,
    stderr: Option<File>,
    server: Server,
    /// The rank of the first of them.
    first: usize,
    keep_going: bool,
}

impl Launch {
    /// Starts the ranks, each from the command that `command` makes, and serves them PMI-1. Rank 0
    /// reads this process's input.
    pub fn start(plan: Plan, command: impl FnMut() -> Command) -> Result<Self, Failure> {
        Self::start_part(plan, 0..plan.ranks, Server::new(plan.ranks, plan.keep_going), command)
    }

    /// Starts some of the ranks. The server numbers them from zero.
    fn start_part(
        Plan { ranks: size, bind, keep_going, output }: Plan,
        part: Range<usize>,
        server: Server,
        mut command: impl FnMut() -> Command,
    ) -> Result<Self, Failure> {
        descriptors::raise_limit(part.len());
        let relay =
            (output != Output::Direct).then(|| Relay::new(size, output == Output::Labelled)).transpose()?;
        let mut launch = Self {
            ranks: Vec::new(),
            relay,
            stderr: None,
            server,
            groups: Groups::new()?,
            first: part.start,
            keep_going,
        };
        let mut shares = if bind { cores::shares(size) } else { Vec::new() }.into_iter();
        for rank in part {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = command();
            command
                .env("PMI_RANK", rank.to_string())
                .env("PMI_SIZE", size.to_string())
                .env("PMI_FD", theirs.as_raw_fd().to_string());
            launch.relay.as_mut().map(|relay| relay.attach(&mut command)).transpose()?;
            command.stdin(if rank == 0 && io::stdin().is_terminal() {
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
        launch.stderr = launch.relay.as_mut().map(Relay::start).transpose()?;
        Ok(launch)
    }

    /// This process's standard error, for lines that must not fall into one of a rank's.
    pub fn stderr(&self) -> io::Result<File> {
        self.stderr.as_ref().map_or(rustix::stdio::stderr(), File::as_fd).try_clone_to_owned().map(File::from)
    }

    /// Sends signals to all the ranks, from any thread.
    pub fn signaller(&self) -> Signaller {
        self.groups.signaller()
    }

    /// Serves the ranks until all have exited. `tell` hears of each failure as it happens, and the
    /// first is returned. That one ends the other ranks, unless the plan is to keep going or its rank had
    /// finalized.
    pub fn wait(mut self, timeout: Option<Duration>, mut tell: impl FnMut(&Failure)) -> Result<(), Failure> {
        let (start, mut outcome) = (Instant::now(), Ok(()));
        while let Err(failure) = self.serve(start, timeout, |_| false) {
            let is_survived = match failure {
                Failure::Rank(rank, _) => self.keep_going || self.server.has_finalized(rank - self.first),
                Failure::Unfinished(_) => self.keep_going,
                _ => false,
            };
            if !is_survived {
                self.outwait(GRACE[0]);
                self.signaller().send(Signal::TERM.as_raw());
                self.outwait(GRACE[1]);
            }
            tell(&failure);
            outcome = outcome.and(Err(failure));
            if !is_survived {
                break;
            }
        }
        let Self { mut groups, ranks, relay, .. } = self;
        // It fails only if the keeper has been killed.
        let _ = outcome.is_ok().then(|| groups.note_success());
        drop((groups, ranks));
        let relayed = relay.map_or(Ok(()), |mut relay| relay.finish());
        relayed.map_err(Failure::Output).and(outcome)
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

    /// Serves the ranks until all have exited, one has failed, or `pause` says so.
    fn serve(
        &mut self,
        start: Instant,
        timeout: Option<Duration>,
        pause: fn(&Server) -> bool,
    ) -> Result<(), Failure> {
        while self.ranks.iter().any(|rank| !rank.exited) && !pause(&self.server) {
            let left = timeout
                .map(|timeout| timeout.checked_sub(start.elapsed()).ok_or(Failure::TimedOut(timeout)))
                .transpose()?;
            self.step(left)?;
            if let Some(gone) = self
                .ranks
                .iter()
                .position(|rank| rank.exited)
                .filter(|_| !self.keep_going && self.server.is_fencing())
            {
                return Err(Failure::Unfinished(self.first + gone));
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
        self.feed(rank, &bytes[..len])
    }

    fn feed(&mut self, rank: usize, bytes: &[u8]) -> Result<(), Failure> {
        let replies = self.server.feed(rank, bytes).map_err(|stop| match stop {
            Stop::Abort(code) => Failure::Aborted(self.first + rank, code),
            Stop::Malformed(line) => Failure::Malformed(self.first + rank, line),
        })?;
        self.reply(replies);
        Ok(())
    }

    fn reply(&mut self, replies: Vec<(usize, String)>) {
        for (rank, line) in replies {
            if let Some(Rank { socket: Some(socket), .. }) = self.ranks.get_mut(rank) {
                // A rank that cannot be written to is about to exit.
                let _ = socket.write_all(line.as_bytes());
            }
        }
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
        let was_midway = self.server.is_midway(rank);
        if self.keep_going {
            let replies = self.server.leave_out(rank);
            self.reply(replies);
        }
        match ExitStatus::from_raw(status.unwrap_or_default()) {
            status if !status.success() => Err(Failure::Rank(self.first + rank, status)),
            _ if was_midway => Err(Failure::Unfinished(self.first + rank)),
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

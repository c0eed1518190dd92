//! Relaying what the ranks print, so that no two share a line.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Command;
use std::thread::JoinHandle;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, ioctl_fionbio, read, retry_on_intr, write};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::stdio::{stderr, stdout};
use rustix::termios::{OptionalActions, OutputModes, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

use super::lines::Lines;

/// What a pipe holds by default.
const CHUNK: usize = 64 << 10;
/// More reads than empty the fullest pipe or terminal.
const LAST_READS: usize = 256;

/// One of our own streams, and the sources that feed it: the ranks, and last the launcher.
struct Destination {
    stream: BorrowedFd<'static>,
    sources: Vec<Option<OwnedFd>>,
    lines: Lines,
    error: Option<Errno>,
}

pub(super) struct Relay {
    /// Standard output and standard error, or just one if they are the same file, which keeps a rank's order.
    destinations: Vec<Destination>,
    /// The thread, and a pipe whose closing tells it that the ranks have ended.
    pump: Option<(JoinHandle<io::Result<()>>, OwnedFd)>,
}

impl Relay {
    pub(super) fn new(ranks: usize, labels: bool) -> io::Result<Self> {
        let (out, err) = (fstat(stdout())?, fstat(stderr())?);
        let is_one = (out.st_dev, out.st_ino) == (err.st_dev, err.st_ino);
        let width = (ranks - 1).to_string().len();
        let label =
            |rank: usize| if labels && rank < ranks { format!("[{rank:>width$}] ") } else { String::new() };
        let streams = [(stdout(), out), (stderr(), err)].into_iter().take(if is_one { 1 } else { 2 });
        let destinations = streams.map(|(stream, file)| {
            let shows_prompts = FileType::from_raw_mode(file.st_mode) != FileType::RegularFile;
            let lines = Lines::new((0..=ranks).map(label), shows_prompts);
            Destination { stream, sources: Vec::new(), lines, error: None }
        });
        Ok(Self { destinations: destinations.collect(), pump: None })
    }

    /// Makes the next rank a source.
    pub(super) fn attach(&mut self, command: &mut Command) -> io::Result<()> {
        let out = self.destinations[0].add_source()?;
        let err = self.destinations.get_mut(1).map_or_else(|| out.try_clone(), Destination::add_source)?;
        command.stdout(out).stderr(err);
        Ok(())
    }

    /// Starts to relay, once every rank is a source, and gives the launcher its way to standard error.
    pub(super) fn start(&mut self) -> io::Result<File> {
        let ours = self.destinations.last_mut().expect("it starts once").add_source()?;
        let ((ended, end), destinations) =
            (pipe_with(PipeFlags::CLOEXEC)?, std::mem::take(&mut self.destinations));
        self.pump = Some((std::thread::Builder::new().spawn(move || pump(destinations, &ended))?, end));
        Ok(ours.into())
    }

    /// Relays what is left, once the ranks have ended.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        match self.pump.take() {
            Some((thread, end)) => {
                drop(end);
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            }
            None => drain(std::mem::take(&mut self.destinations)),
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // The job has failed already, or this has been reported.
        let _ = self.finish();
    }
}

fn pump(mut destinations: Vec<Destination>, ended: &OwnedFd) -> io::Result<()> {
    let (mut bytes, mut due) = (vec![0; CHUNK], None::<Instant>);
    let launcher = (destinations.len() - 1, destinations[destinations.len() - 1].sources.len() - 1);
    loop {
        let sources = destinations.iter().enumerate().flat_map(|(place, destination)| {
            let open = destination.sources.iter().enumerate();
            open.filter_map(move |(index, source)| {
                Some(((place, index), PollFd::new(source.as_ref()?, PollFlags::IN)))
            })
        });
        let (places, mut watched): (Vec<(usize, usize)>, Vec<PollFd<'_>>) = sources.unzip();
        watched.push(PollFd::new(ended, PollFlags::IN));
        let timeout =
            due.and_then(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).ok());
        retry_on_intr(|| poll(&mut watched, timeout.as_ref()))?;
        let ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        if ready[places.len()] {
            return drain(destinations);
        }
        for (&(place, index), _) in places.iter().zip(ready).filter(|&(_, ready)| ready) {
            // What the launcher says of a rank comes after the rank's own last words.
            if (place, index) == launcher {
                (0..index).for_each(|rank| destinations[place].empty(rank, &mut bytes));
            }
            destinations[place].take_from(index, &mut bytes);
        }
        due = destinations.iter_mut().filter_map(Destination::pass_on).min();
    }
}

/// A rank's child that has left its group may keep a source open, so this does not wait for their ends.
fn drain(destinations: Vec<Destination>) -> io::Result<()> {
    let (mut bytes, mut outcome) = (vec![0; CHUNK], Ok(()));
    for mut destination in destinations {
        for index in 0..destination.sources.len() {
            destination.empty(index, &mut bytes);
            destination.lines.end(index, Instant::now());
            destination.pass_on();
        }
        // A reader that has left wants no more, and that is no failure.
        outcome = outcome.and(destination.error.filter(|&error| error != Errno::PIPE).map_or(Ok(()), Err));
    }
    Ok(outcome?)
}

impl Destination {
    /// Gives the end to write to. For a terminal it is one too, so that programs behave as they would on ours.
    fn add_source(&mut self) -> io::Result<OwnedFd> {
        let terminal = self.stream.is_terminal().then(|| pseudo_terminal(self.stream).ok()).flatten();
        let (ours, theirs) = terminal.map_or_else(|| pipe_with(PipeFlags::CLOEXEC), Ok)?;
        ioctl_fionbio(&ours, true)?;
        self.sources.push(Some(ours));
        Ok(theirs)
    }

    /// Reads from a source once, and says whether there was anything.
    fn take_from(&mut self, index: usize, bytes: &mut [u8]) -> bool {
        match self.sources[index].as_ref().map(|source| read(source, &mut *bytes)) {
            Some(Ok(len @ 1..)) => {
                self.lines.feed(index, &bytes[..len], Instant::now());
                return true;
            }
            None | Some(Err(Errno::AGAIN | Errno::INTR)) => {}
            // A terminal ends with an error.
            Some(Ok(_) | Err(_)) => {
                self.sources[index] = None;
                self.lines.end(index, Instant::now());
            }
        }
        false
    }

    /// Reads all that a source has written so far.
    fn empty(&mut self, index: usize, bytes: &mut [u8]) {
        (0..LAST_READS).find(|_| !self.take_from(index, bytes));
    }

    /// Writes what is ready, and says when more will be.
    fn pass_on(&mut self) -> Option<Instant> {
        let due = self.lines.tick(Instant::now());
        if let (None, Err(error)) = (self.error, write_all(self.stream, &self.lines.output)) {
            // The ranks' next writes fail, as they would on the stream itself.
            self.sources.fill_with(|| None);
            self.error = Some(error);
        }
        self.lines.output.clear();
        due
    }
}

/// Whoever shares the stream with us may have made it non-blocking.
fn write_all(stream: BorrowedFd<'_>, mut bytes: &[u8]) -> rustix::io::Result<()> {
    while !bytes.is_empty() {
        match retry_on_intr(|| write(stream, bytes)) {
            Err(Errno::AGAIN) => {
                _ = retry_on_intr(|| poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None))?
            }
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

/// Our end and the rank's of a terminal that has the size of `model`, and changes no byte.
fn pseudo_terminal(model: impl AsFd) -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags)?;
    let theirs = unlockpt(&ours).and_then(|()| ioctl_tiocgptpeer(&ours, flags))?;
    let mut settings = tcgetattr(&theirs)?;
    settings.output_modes.remove(OutputModes::OPOST);
    tcsetattr(&theirs, OptionalActions::Now, &settings)?;
    tcsetwinsize(&theirs, tcgetwinsize(model)?).map(|()| (ours, theirs))
}

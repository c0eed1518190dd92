//! A rank's side of PMI-1.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::str::FromStr;
use std::time::Duration;

use pml_core::{Error, Rank, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{SendFlags, send};

use super::{LONGEST_LINE, NOT_FOUND, field, mapping};
use crate::abort::Messenger;
use crate::session::{Launcher, Membership, problem};

/// MPICH's mpiexec silently cuts a value at 1,023 characters, and Slurm a request at 1,024.
const CHUNK: usize = 768;
/// No value has more chunks.
const MOST_CHUNKS: usize = 1 << 16;

pub(crate) struct Client {
    socket: BufReader<UnixStream>,
    membership: Membership,
    store: String,
    /// Whether the launcher is `pml run`, which takes a rank back after it has finalized.
    resumes: bool,
    /// Whether it answers `get_all`, and what that last brought.
    gets_all: bool,
    prefetched: BTreeMap<String, String>,
    /// Whether we are in a fence, and whether its end has come while we waited for another reply.
    fence: Option<bool>,
}

fn variable<T: FromStr>(name: &str) -> Result<T> {
    let text = std::env::var(name).unwrap_or_default();
    text.parse().map_err(|_| problem(format!("{name} should be a number, and is {text:?}")))
}

impl Client {
    /// To be called once.
    pub(crate) fn connect() -> Result<Self> {
        let (rank, size) = (variable("PMI_RANK")?, variable("PMI_SIZE")?);
        if rank >= size {
            return Err(problem(format!("PMI_RANK={rank} is not below PMI_SIZE={size}")));
        }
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
        // SAFETY: the launcher opened it for us, and the session makes this its one owner.
        Self::greet(unsafe { UnixStream::from_raw_fd(number) }, Rank(rank), size)
    }

    fn greet(socket: UnixStream, rank: Rank, size: u32) -> Result<Self> {
        let (socket, membership) = (BufReader::new(socket), Membership { rank, size, keeps_going: false });
        let mut client = Self {
            socket,
            membership,
            store: String::new(),
            resumes: false,
            gets_all: false,
            prefetched: BTreeMap::new(),
            fence: None,
        };
        let reply = client.init()?;
        [client.resumes, client.gets_all, client.membership.keeps_going] =
            ["resumes", "get_all", "keeps_going"].map(|key| field(&reply, key) == Some("1"));
        let reply = client.ask("cmd=get_my_kvsname", "my_kvsname")?;
        client.store =
            field(&reply, "kvsname").ok_or_else(|| problem(format!("no name in {reply:?}")))?.into();
        Ok(client)
    }

    fn init(&mut self) -> Result<String> {
        self.ask("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")
    }

    fn say(&mut self, request: &str) -> Result<()> {
        let line = format!("{request}\n");
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            // A C program would die of SIGPIPE.
            let sent = retry_on_intr(|| send(self.socket.get_ref(), rest, SendFlags::NOSIGNAL));
            rest = &rest[sent.map_err(|error| problem(format!("it has gone: {error}")))?..];
        }
        Ok(())
    }

    /// The next reply, successful or not.
    fn hear_any(&mut self, expected: &str) -> Result<String> {
        let mut line = String::new();
        match self.socket.by_ref().take(LONGEST_LINE as u64).read_line(&mut line) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => Err(problem("it has gone")),
            Err(error) => Err(problem(format!("cannot read its {expected}: {error}"))),
            Ok(0) => Err(problem("it has gone")),
            Ok(_) if line.ends_with('\n') && field(&line, "cmd") == Some(expected) => Ok(line),
            Ok(_)
                if self.fence == Some(false)
                    && field(&line, "cmd") == Some("barrier_out")
                    && is_success(&line) =>
            {
                self.fence = Some(true);
                self.hear_any(expected)
            }
            Ok(_) => Err(unexpected(&line, expected)),
        }
    }

    fn hear(&mut self, expected: &str) -> Result<String> {
        let line = self.hear_any(expected)?;
        if is_success(&line) { Ok(line) } else { Err(unexpected(&line, expected)) }
    }

    fn ask(&mut self, request: &str, expected: &str) -> Result<String> {
        self.say(request)?;
        self.hear(expected)
    }

    /// The reply to a get. It is no success if nobody has put the key.
    fn look_up(&mut self, key: &str) -> Result<String> {
        self.say(&format!("cmd=get kvsname={} key={key}", self.store))?;
        self.hear_any("get_result")
    }

    /// A launcher may refuse a key that it has already, which is just as good.
    pub(crate) fn put_shared(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.say(&format!("cmd=put kvsname={} key={key} value={}.", self.store, hex::encode(value)))?;
        self.hear_any("put_result").map(drop)
    }

    pub(crate) fn get_shared(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        let reply = self.look_up(key)?;
        let value = || hex::decode(field(&reply, "value")?.strip_suffix('.')?).ok();
        is_success(&reply)
            .then(|| value().ok_or_else(|| problem(format!("the value of {key} is malformed"))))
            .transpose()
    }

    /// The reply that holds one chunk of a value.
    fn chunk(&mut self, rank: Rank, key: &str, index: usize) -> Result<String> {
        let key = chunk_key(key, index, rank);
        match self.prefetched.remove(&key).map_or_else(|| self.look_up(&key), Ok)? {
            reply if is_success(&reply) => Ok(reply),
            // The fence has left it out.
            reply if self.membership.keeps_going && reply.contains(NOT_FOUND) => Err(Error::RankDied(rank)),
            reply => Err(unexpected(&reply, "get_result")),
        }
    }
}

fn is_success(reply: &str) -> bool {
    field(reply, "rc").is_none_or(|rc| rc == "0")
}

fn unexpected(reply: &str, expected: &str) -> Error {
    problem(format!("expected a successful {expected}, and got {:?}", reply.trim_end()))
}

/// The rank comes last, since Slurm's hash is poor on keys that end alike.
fn chunk_key(key: &str, index: usize, rank: Rank) -> String {
    format!("{key}-{index}-{rank}")
}

// A value is hexadecimal, in chunks, and ends with a full stop.
impl Launcher for Client {
    fn membership(&self) -> Membership {
        self.membership
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let (text, rank) = (hex::encode(value) + ".", self.membership.rank);
        (0..text.len()).step_by(CHUNK).enumerate().try_for_each(|(index, start)| {
            let chunk = &text[start..text.len().min(start + CHUNK)];
            self.ask(
                &format!("cmd=put kvsname={} key={} value={chunk}", self.store, chunk_key(key, index, rank)),
                "put_result",
            )
            .map(drop)
        })
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        let malformed = || problem(format!("what rank {rank} published under {key} is malformed"));
        let mut text = String::new();
        for index in 0..MOST_CHUNKS {
            let reply = self.chunk(rank, key, index)?;
            text += field(&reply, "value")
                .filter(|chunk| chunk.len() == CHUNK || chunk.ends_with('.'))
                .ok_or_else(malformed)?;
            if let Some(whole) = text.strip_suffix('.') {
                return hex::decode(whole).map_err(|_| malformed());
            }
        }
        Err(malformed())
    }

    /// MPICH's mpiexec leaves out a mapping that is too long, and ours has none. Any rank may then be a neighbour.
    fn nodes(&mut self) -> Result<Vec<u32>> {
        let (reply, size) = (self.look_up("PMI_process_mapping")?, self.membership.size);
        let mapping = field(&reply, "value").filter(|_| is_success(&reply));
        Ok(mapping
            .and_then(|mapping| mapping::nodes(mapping, size))
            .unwrap_or_else(|| vec![0; size as usize]))
    }

    fn pmi(&mut self) -> Option<&mut Self> {
        Some(self)
    }

    fn fences_expire(&self) -> bool {
        false
    }

    fn prefetch(&mut self, key: &str) -> Result<()> {
        if self.gets_all {
            self.say(&format!("cmd=get_all prefix={key}-"))?;
            loop {
                let reply = self.hear("get_all_result")?;
                let Some(key) = field(&reply, "key") else { break };
                self.prefetched.insert(key.into(), reply);
            }
        }
        Ok(())
    }

    fn enter_fence(&mut self) -> Result<()> {
        self.fence = Some(false);
        self.say("cmd=barrier_in")
    }

    fn leave_fence(&mut self, within: Duration) -> Result<bool> {
        if self.fence.take_if(|has_ended| *has_ended).is_some() {
            return Ok(true);
        }
        let mut watched = [PollFd::new(self.socket.get_ref(), PollFlags::IN)];
        let has_reply = !self.socket.buffer().is_empty()
            || poll(&mut watched, Timespec::try_from(within).ok().as_ref()).is_ok_and(|ready| ready > 0);
        self.fence.take_if(|_| has_reply);
        Ok(has_reply.then(|| self.hear("barrier_out")).transpose()?.is_some())
    }

    fn finalize(&mut self) {
        // There is nobody left to tell of a failure.
        let _ = self.ask("cmd=finalize", "finalize_ack");
    }

    fn can_resume(&self) -> bool {
        self.resumes
    }

    fn resume(&mut self) -> Result<()> {
        self.init().map(drop)
    }

    fn messenger(&self) -> Messenger {
        let socket = self.launcher_watchdog();
        Box::new(move |code| {
            let mut line = io::Cursor::new([0; 32]);
            // It fits, and there is nobody to tell of a failure.
            let _ = writeln!(line, "cmd=abort exitcode={code}");
            let _ = send(socket, &line.get_ref()[..line.position() as usize], SendFlags::NOSIGNAL);
        })
    }

    fn launcher_watchdog(&self) -> BorrowedFd<'static> {
        // SAFETY: the session keeps its launcher for ever.
        unsafe { BorrowedFd::borrow_raw(self.socket.get_ref().as_raw_fd()) }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Shutdown;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const GREETING: &str = "cmd=response_to_init rc=0\ncmd=my_kvsname kvsname=k\n";

    /// What a get gives, when the launcher says `script` and then no more.
    fn get_from(script: &[u8]) -> Result<Vec<u8>> {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(script).and_then(|()| theirs.shutdown(Shutdown::Write)).unwrap();
        Client::greet(ours, Rank(0), 2)?.get(Rank(1), "key")
    }

    #[test]
    fn a_fence_may_end_during_a_get() {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        write!(theirs, "{GREETING}cmd=barrier_out\ncmd=get_result value=07.\n").unwrap();
        let mut client = Client::greet(ours, Rank(0), 2).unwrap();
        client.enter_fence().unwrap();
        assert_eq!((client.get(Rank(1), "key"), client.leave_fence(Duration::ZERO)), (Ok(vec![7]), Ok(true)));
        client.enter_fence().unwrap();
        assert_eq!(client.leave_fence(Duration::ZERO), Ok(false));
    }

    proptest! {
        #[test]
        fn a_value_is_read_whole_and_a_cut_one_is_an_error(value in vec(any::<u8>(), 0..2000), cut: prop::sample::Index) {
            let text = hex::encode(&value) + ".";
            let reply = |chunk: &[u8]| [b"rc=0 value=", chunk, b" cmd=get_result\n"].concat();
            let script = [GREETING.into(), text.as_bytes().chunks(CHUNK).flat_map(reply).collect::<Vec<u8>>()].concat();
            prop_assert_eq!(get_from(&script), Ok(value));
            prop_assert!(matches!(get_from(&script[..cut.index(script.len())]), Err(Error::Bootstrap(_))));
        }

        #[test]
        fn nonsense_is_an_error(greeted: bool, junk in vec(any::<u8>(), 0..6000), value in "[^.\\s]{0,800}") {
            let greeting = if greeted { GREETING } else { "" };
            prop_assert!(matches!(get_from(&[greeting.as_bytes(), &junk].concat()), Err(Error::Bootstrap(_))));
            let odd = format!("{GREETING}cmd=get_result value=z{value}.\n");
            prop_assert!(matches!(get_from(odd.as_bytes()), Err(Error::Bootstrap(_))));
        }
    }
}

//! A process's one connection to its launcher, which any number of jobs share.

use std::sync::{Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pml_core::bootstrap::Bootstrap;
use pml_core::{Error, Rank, Result};

/// The longest that a fence leaves the fabric without progress.
const LONGEST_NAP: Duration = Duration::from_millis(10);

pub(crate) fn problem(text: impl Into<String>) -> Error {
    Error::Bootstrap(text.into())
}

/// Who we are in the launcher's job.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub(crate) rank: Rank,
    pub(crate) size: u32,
    pub(crate) keeps_going: bool,
}

/// A launcher's protocol.
pub(crate) trait Launcher: Send {
    fn seat(&self) -> Seat;

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()>;

    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>>;

    /// Says that every rank's value is about to be read.
    fn prefetch(&mut self, _key: &str) -> Result<()> {
        Ok(())
    }

    fn enter_fence(&mut self) -> Result<()>;

    /// Waits at most this long for the fence to open, and says whether it has.
    fn leave_fence(&mut self, within: Duration) -> Result<bool>;

    fn finalize(&mut self);

    fn abort(&mut self, code: i32);
}

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

struct Session {
    launcher: Box<dyn Launcher>,
    /// Jobs begun, and those of them that have not finished in good order.
    begun: u32,
    unfinished: u32,
    /// The thread that began the last.
    thread: ThreadId,
}

/// A connection cannot be opened again once it has been finalized, so that waits for the process's
/// exit. If a job is unfinished it is left out, which tells the launcher that this rank failed.
extern "C" fn say_goodbye() {
    if let Ok(mut session) = SESSION.try_lock()
        && let Some(session) = session.as_mut().filter(|session| session.unfinished == 0)
    {
        session.launcher.finalize();
    }
}

fn in_session<T>(action: impl FnOnce(&mut Session) -> T) -> T {
    action(SESSION.lock().unwrap_or_else(PoisonError::into_inner).as_mut().expect("a member has a session"))
}

/// This process's part in one job.
pub(crate) struct Member {
    seat: Seat,
    /// Keeps the keys of this process's jobs apart.
    job: u32,
}

impl Member {
    pub(crate) fn join(connect: crate::Connect) -> Result<Self> {
        let thread = thread::current().id();
        let mut session = SESSION.lock().unwrap_or_else(PoisonError::into_inner);
        let session = match &mut *session {
            Some(session) => session,
            closed => {
                let session =
                    closed.insert(Session { launcher: connect()?, begun: 0, unfinished: 0, thread });
                // SAFETY: the function is sound to call at any time.
                unsafe { libc::atexit(say_goodbye) };
                session
            }
        };
        // The launcher has one barrier, and could not tell two threads' fences apart.
        if session.unfinished > 0 && session.thread != thread {
            return Err(problem(
                "another thread has an instance open on it: start one for each thread with `Comm::into_bootstrap`",
            ));
        }
        (session.thread, session.begun, session.unfinished) =
            (thread, session.begun + 1, session.unfinished + 1);
        Ok(Self { seat: session.launcher.seat(), job: session.begun })
    }

    fn key(&self, key: &str) -> String {
        format!("pml{}-{key}", self.job)
    }
}

impl Bootstrap for Member {
    fn rank(&self) -> Rank {
        self.seat.rank
    }

    fn size(&self) -> u32 {
        self.seat.size
    }

    fn keeps_going(&self) -> bool {
        self.seat.keeps_going
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        in_session(|session| session.launcher.put(&self.key(key), value))
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        in_session(|session| session.launcher.get(rank, &self.key(key)))
    }

    fn get_all(&mut self, key: &str) -> Result<Vec<Vec<u8>>> {
        in_session(|session| session.launcher.prefetch(&self.key(key)))?;
        (0..self.size()).map(|rank| self.get(Rank(rank), key)).collect()
    }

    fn fence(&mut self, progress: &mut dyn FnMut()) -> Result<()> {
        in_session(|Session { launcher, .. }| {
            launcher.enter_fence()?;
            let start = Instant::now();
            while !launcher.leave_fence((start.elapsed() / 4).clamp(LONGEST_NAP / 100, LONGEST_NAP))? {
                progress();
            }
            Ok(())
        })
    }

    fn finish(&mut self) -> Result<()> {
        in_session(|session| session.unfinished -= 1);
        Ok(())
    }

    fn abort(&mut self, code: i32) -> ! {
        in_session(|session| session.launcher.abort(code));
        // Our exit ends the job too, should the launcher not have heard.
        std::process::exit(code)
    }
}

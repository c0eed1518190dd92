//! A process's one connection to its launcher, which any number of jobs share.

use std::os::fd::BorrowedFd;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use pml_core::bootstrap::{Bootstrap, Directory};
use pml_core::{Error, Rank, Result, float_env};

use crate::abort::{self, Messenger};
use crate::launcher_watchdog::LauncherWatchdog;
use crate::pmi;

/// The longest that a fence leaves the fabric without progress.
const LONGEST_NAP: Duration = Duration::from_millis(10);

pub(crate) fn problem(text: impl Into<String>) -> Error {
    Error::Bootstrap(text.into())
}

/// Who we are in the launcher's job.
#[derive(Clone, Copy)]
pub(crate) struct Membership {
    pub(crate) rank: Rank,
    pub(crate) size: u32,
    pub(crate) keeps_going: bool,
}

/// A launcher's protocol.
pub(crate) trait Launcher: Send {
    fn membership(&self) -> Membership;

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()>;

    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>>;

    /// These two are as in [`Directory`].
    fn nodes(&mut self) -> Result<Vec<u32>>;
    fn fences_expire(&self) -> bool;

    /// Only PMI-1 has keys of no rank. PMIx's standard has them too, but its version 4 does not find them.
    fn pmi(&mut self) -> Option<&mut pmi::Client> {
        None
    }

    /// Says that every rank's value is about to be read.
    fn prefetch(&mut self, _key: &str) -> Result<()> {
        Ok(())
    }

    fn enter_fence(&mut self) -> Result<()>;

    /// Waits at most this long for the fence to open, and says whether it has. Gets may come between its calls.
    fn leave_fence(&mut self, within: Duration) -> Result<bool>;

    fn finalize(&mut self);
    /// Whether [`resume`](Self::resume) can undo that.
    fn can_resume(&self) -> bool {
        false
    }
    fn resume(&mut self) -> Result<()> {
        Ok(())
    }
    fn messenger(&self) -> Messenger;
    /// What hangs up when the launcher has gone. It is never closed.
    fn launcher_watchdog(&self) -> BorrowedFd<'static>;
}

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

struct Session {
    launcher: Box<dyn Launcher>,
    /// Jobs begun, and those of them that have not finished in good order.
    begun: u32,
    unfinished: u32,
    /// The thread that began the last, and the process: a forked child has only a copy of all this.
    thread: libc::pthread_t,
    process: u32,
    /// While any job is unfinished.
    launcher_watchdog: Option<LauncherWatchdog>,
    is_finalized: bool,
    /// Whether no job is to follow those that are under way.
    is_leaving: bool,
}

impl Session {
    fn open(connect: crate::Connect, thread: libc::pthread_t) -> Result<Self> {
        let launcher = float_env::shielded(connect)?;
        abort::set_messenger(launcher.messenger());
        if !launcher.can_resume() {
            // SAFETY: the function is sound to call at any time.
            unsafe { libc::atexit(disconnect_at_exit) };
        }
        let process = std::process::id();
        Ok(Self {
            launcher,
            begun: 0,
            unfinished: 0,
            thread,
            process,
            launcher_watchdog: None,
            is_finalized: false,
            is_leaving: false,
        })
    }

    fn begin_job(&mut self) -> Result<()> {
        if self.is_finalized {
            if !self.launcher.can_resume() {
                return Err(problem("this process has disconnected from it, and it takes no rank back"));
            }
            self.launcher.resume()?;
            self.is_finalized = false;
        }
        abort::set_connected(true);
        if self.launcher_watchdog.is_none() {
            // A process that can have no thread is still told of the launcher's death by its next fence.
            self.launcher_watchdog = LauncherWatchdog::watch(self.launcher.launcher_watchdog()).ok();
        }
        (self.begun, self.unfinished) = (self.begun + 1, self.unfinished + 1);
        Ok(())
    }

    /// A launcher takes a rank that ends without finalizing for a failure. Most cannot be spoken to afterwards,
    /// so they are told only once no job can follow.
    fn finalize_if_idle(&mut self) {
        if self.unfinished == 0 && self.process == std::process::id() {
            self.launcher_watchdog = None;
            if (self.is_leaving || self.launcher.can_resume())
                && !std::mem::replace(&mut self.is_finalized, true)
            {
                abort::set_connected(false);
                self.launcher.finalize();
            }
        }
    }

    fn leave(&mut self) {
        self.is_leaving = true;
        self.finalize_if_idle();
    }
}

/// Tells the launcher that this process will start no further instance, once the last has been finalized.
///
/// Another launcher than `pml run` otherwise hears that as the process exits, and takes a rank that calls
/// `exec` or `_exit` for one that has failed. An MPI calls this in its finalize.
pub fn disconnect() {
    SESSION.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(Session::leave);
}

extern "C" fn disconnect_at_exit() {
    // Whoever holds the lock is in mid-job.
    if let Ok(mut session) = SESSION.try_lock() {
        session.as_mut().map(Session::leave);
    }
}

fn in_session<T>(action: impl FnOnce(&mut Session) -> T) -> T {
    action(SESSION.lock().unwrap_or_else(PoisonError::into_inner).as_mut().expect("a member has a session"))
}

/// This process's part in one job.
#[derive(Clone, Copy)]
pub(crate) struct Member {
    membership: Membership,
    /// Keeps the keys of this process's jobs apart.
    job: u32,
}

impl Member {
    pub(crate) fn join(connect: crate::Connect) -> Result<Self> {
        // SAFETY: it only names this thread, and needs no thread-local storage of Rust's.
        let thread = unsafe { libc::pthread_self() };
        let mut session = SESSION.lock().unwrap_or_else(PoisonError::into_inner);
        let session = match &mut *session {
            Some(session) => session,
            closed => closed.insert(Session::open(connect, thread)?),
        };

        // The launcher has one barrier, and could not tell two threads' fences apart.
        if session.unfinished > 0 && session.thread != thread {
            return Err(problem(
                "another thread has an instance open on it: start one for each thread with `Comm::into_bootstrap`",
            ));
        }
        session.begin_job()?;
        session.thread = thread;
        Ok(Self { membership: session.launcher.membership(), job: session.begun })
    }

    fn key(&self, key: &str) -> String {
        format!("pml{}-{key}", self.job)
    }
}

impl Bootstrap for Member {
    fn rank(&self) -> Rank {
        self.membership.rank
    }

    fn size(&self) -> u32 {
        self.membership.size
    }

    fn keeps_going(&self) -> bool {
        self.membership.keeps_going
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        in_session(|session| session.launcher.put(&self.key(key), value))
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        in_session(|session| session.launcher.get(rank, &self.key(key)))
    }

    fn get_all(&mut self, key: &str) -> Result<Vec<Vec<u8>>> {
        in_session(|session| session.launcher.prefetch(&self.key(key)))?;
        (0..self.size()).map(|rank| Bootstrap::get(self, Rank(rank), key)).collect()
    }

    fn fence(&mut self, progress: &mut dyn FnMut()) -> Result<()> {
        in_session(|session| session.launcher.enter_fence())?;
        let start = Instant::now();
        let nap = || (start.elapsed() / 4).clamp(LONGEST_NAP / 100, LONGEST_NAP);
        // Outside the session, since progress may have to fetch an address.
        while !in_session(|session| session.launcher.leave_fence(nap()))? {
            progress();
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        in_session(|session| {
            session.unfinished -= 1;
            session.finalize_if_idle();
        });
        Ok(())
    }

    fn abort(&mut self, code: i32) -> ! {
        abort::abort(code)
    }

    fn abort_function(&self) -> Option<fn(i32) -> !> {
        Some(abort::abort)
    }

    fn directory(&self) -> Option<Box<dyn Directory>> {
        Some(Box::new(*self))
    }
}

impl Directory for Member {
    fn nodes(&mut self) -> Result<Vec<u32>> {
        in_session(|session| session.launcher.nodes())
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        Bootstrap::get(self, rank, key)
    }

    fn has_shared_keys(&self) -> bool {
        in_session(|session| session.launcher.pmi().is_some())
    }

    fn put_shared(&mut self, key: &str, value: &[u8]) -> Result<()> {
        in_session(|session| {
            session.launcher.pmi().expect("it has shared keys").put_shared(&self.key(key), value)
        })
    }

    fn get_shared(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        in_session(|session| session.launcher.pmi().expect("it has shared keys").get_shared(&self.key(key)))
    }

    fn fences_expire(&self) -> bool {
        in_session(|session| session.launcher.fences_expire())
    }
}

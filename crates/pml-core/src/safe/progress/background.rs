//! The progress thread, for programs that compute between their calls.
//!
//! It is one more [parked waiter](super::sleepers), whose wait never ends, and the last that the waker thread chooses to poll. It never
//! waits for the engine: while the program is inside, that makes its own progress, and this thread naps.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::parking::Parker;
use super::sleepers::WaitEntry;
use crate::backend::Backend;
use crate::engine::Awaited;
use crate::safe::Sharing;
use crate::safe::instance::handle::{Handle, Instance};
use crate::safe::sharing::Visit;
use crate::thread::Joined;
use crate::unwind::wake_all;
use crate::{Activity, Error, Result};

/// How long it stays away when it finds the program inside: at first, and after many times in a row.
const SHORTEST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(4);

pub(in crate::safe) struct ProgressThread {
    thread: Mutex<Option<Joined>>,
    is_ending: Arc<AtomicBool>,
    parker: Arc<Parker>,
}

struct Visitor<B: Backend>(Visit<Instance<B>>);

// SAFETY: it is made for another thread.
unsafe impl<B: Backend> Send for Visitor<B> {}

impl ProgressThread {
    /// # Safety
    ///
    /// An instance may have one, which must be [ended](Self::end) while `handle` lives.
    pub(in crate::safe) unsafe fn start<B: Backend, S: Sharing>(handle: &Handle<B, S>) -> Result<Self> {
        // SAFETY: the caller's promise, and a turn of the engine runs none of the instance's hooks.
        let visitor = Visitor(unsafe { handle.visitor() });
        let (is_ending, parker) = (Arc::<AtomicBool>::default(), Arc::<Parker>::default());
        let theirs = (is_ending.clone(), parker.clone());
        let thread = Joined::spawn("pml-progress", move || visitor.run(&theirs.0, theirs.1))
            .map_err(|error| Error::Fabric(format!("cannot start the progress thread: {error}")))?;
        Ok(Self { thread: Mutex::new(Some(thread)), is_ending, parker })
    }

    /// Says whether it had yet to be.
    pub(in crate::safe) fn end(&self) -> bool {
        let Some(thread) = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take() else {
            return false;
        };
        self.is_ending.store(true, Ordering::Release);
        self.parker.wake_by_ref();
        // A handler may drop a shared instance, which this thread keeps alive by itself. A panic there has ended the instance.
        drop(thread);
        true
    }
}

impl<B: Backend> Visitor<B> {
    fn run(self, is_ending: &AtomicBool, parker: Arc<Parker>) {
        let (mut entry, mut nap) = (None, SHORTEST_NAP);
        while !is_ending.load(Ordering::Acquire) {
            let mut visited = None;
            (self.0)(&mut |instance| {
                visited = Some(
                    instance.run(|instance| instance.turn_in_background(&mut entry, parker.clone().into())),
                )
            });
            match visited {
                Some(Some(wakers)) => (_, nap) = (wake_all(wakers), SHORTEST_NAP),
                Some(None) => return,
                None => {
                    parker.sleep(nap);
                    nap = (2 * nap).min(LONGEST_NAP);
                    continue;
                }
            }
            parker.sleep(Duration::MAX);
        }
    }
}

impl<B: Backend> Instance<B> {
    /// Makes a turn of progress, and parks `waker` unless there may be more to do. Gives those that are to be woken, or `None` once the
    /// engine has ended.
    fn turn_in_background(
        &mut self,
        entry: &mut Option<Box<WaitEntry<Awaited>>>,
        waker: Waker,
    ) -> Option<Vec<Waker>> {
        self.engine.alive().ok()?;
        if entry.is_none() {
            *entry = self.sleepers.background_entry().map(Box::new);
        }
        if self.engine.turn() == Activity::Idle {
            return Some(self.park(entry, Awaited::Unnamed, waker).0);
        }
        self.sleepers.note_activity();
        // Only the program's own threads can give its hooks their turn.
        let mut ready =
            if self.hooks.any() { self.sleepers.take_ready(None, |_| true) } else { self.take_ready() };
        ready.push(waker);
        Some(ready)
    }
}

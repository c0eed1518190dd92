//! How tasks, and the threads of a shared instance, sleep.
//!
//! Nobody may sleep while holding the engine. So waiters *park*: each leaves what it waits for and a waker. One
//! [waker thread](super::waker_thread) sleeps on the fabric for them all.
//!
//! # A waiter's states
//!
//! ```text
//!   polling ──nothing yet: arms the fabric, and parks──▶ parked
//!      ▲                                                   │
//!      ├──── whoever makes progress finds its wait over ───┤
//!      └──── the waker thread makes it the poller ─────────┘
//! ```
//!
//! # Who may touch what
//!
//! [`Sleepers`] is part of the instance, and is reached only under the engine's lock. The list of parked waiters has
//! a lock of its own, which is taken after the engine's or alone. The waker thread never touches the engine. Wakers
//! are the program's code, so they are woken and dropped outside both locks.
//!
//! # Why no wake-up is lost
//!
//! A waiter checks its condition, arms the fabric and parks in one hold of the engine's lock. After that its wait
//! can end in two ways. A message arrives, which rings the armed doorbell. Or another thread enters the engine,
//! and every entry first [interrupts](Sleepers::interrupt) the waker thread's sleep. Either way the waker thread wakes
//! one waiter, the *poller*, which makes progress and wakes those whose wait is over. A poller that leaves hands
//! over to the next. `models.rs` checks this under loom, with the real doorbell.
//!
//! If the fabric cannot arm, or other threads keep ending the sleep, the waker thread naps instead. Nothing ends a
//! nap, which lasts at most 10 ms. And if a poller does not come back within 5 ms, the thread wakes every waiter.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::parked::Waiter;
use super::waker_thread::{NextSleep, WakerThread};
use crate::backend::{Armed, Sleeper};
use crate::clock::{Clock, nap_after};
use crate::safe::sharing::sync::spawn;
use crate::thread::Joined;

/// A sleep that is shorter than this, and brings no waiter anything, was ended by another thread's
/// traffic. The next one is a nap, which that thread does not pay to end.
const DISTURBED: Duration = Duration::from_micros(200);

/// With a progress thread such a nap is no longer than this, since the program may stop calling at any moment.
const LONGEST_DISTURBED_NAP: Duration = Duration::from_micros(500);

/// The parked waiters of an instance, which each wait for an `A`.
pub(in crate::safe) struct Sleepers<A> {
    clock: Clock,
    longest_sleep: Duration,
    /// Started on first need.
    thread: Option<Arc<WakerThread<A>>>,
    /// What the waker thread has been told to sleep on, and when.
    sleeper: Option<Arc<dyn Sleeper>>,
    armed_at: Option<Duration>,
    /// When a waiter last came, went, or found work to do.
    last_activity: Duration,
    entries: u64,
    has_background: bool,
    joined: Option<Joined>,
}

/// How long an instance that ends waits for one of the program's wakers to return.
const LONGEST_WAKER: Duration = Duration::from_secs(1);

/// One wait's place among the sleepers.
pub(in crate::safe) struct WaitEntry<A> {
    thread: Arc<WakerThread<A>>,
    number: u64,
    /// Until it has been logged as stalled.
    pub(in crate::safe) began: Option<Duration>,
}

impl<A> Sleepers<A> {
    pub(in crate::safe) fn new(clock: Clock, longest_sleep: Duration) -> Self {
        Self {
            clock,
            longest_sleep,
            thread: None,
            sleeper: None,
            armed_at: None,
            last_activity: Duration::ZERO,
            entries: 0,
            has_background: false,
            joined: None,
        }
    }

    /// Ends the waker thread's sleep on the fabric. Whoever enters the engine may finish a parked waiter's request, or
    /// start something that needs progress, without the doorbell ringing.
    #[inline(always)]
    pub(in crate::safe) fn interrupt(&mut self) {
        if self.sleeper.is_some() {
            self.interrupt_slow();
        }
    }

    #[cold]
    fn interrupt_slow(&mut self) {
        if let Some((thread, sleeper)) = self.thread.as_ref().zip(self.sleeper.take()) {
            thread.interrupt(&*sleeper);
        }
    }

    /// Whether any waiter is parked.
    #[inline]
    pub(in crate::safe) fn any(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_empty())
    }

    pub(super) fn note_activity(&mut self) {
        (self.last_activity, self.armed_at) = (self.clock.now(), None);
    }

    /// Unparks the waiters whose wait is over, for the caller to wake.
    pub(super) fn take_ready(
        &mut self,
        news: Option<&[usize]>,
        is_ready: impl FnMut(&A) -> bool,
    ) -> Vec<Waker> {
        let ready = self.thread.as_ref().map_or_else(Vec::new, |thread| thread.take_ready(news, is_ready));
        if !ready.is_empty() {
            self.note_activity();
        }
        ready
    }
}

impl<A: Send + 'static> Sleepers<A> {
    /// `None` if there is no thread to be had.
    fn new_entry(&mut self) -> Option<WaitEntry<A>> {
        if self.thread.is_none() {
            let thread = Arc::new(WakerThread::new());
            let theirs = thread.clone();
            self.joined = spawn("pml-waker", move || theirs.run()).ok()?;
            self.thread = Some(thread);
        }
        self.entries += 1;
        self.note_activity();
        Some(WaitEntry {
            thread: self.thread.clone()?,
            number: self.entries,
            began: Some(self.last_activity),
        })
    }

    /// The progress thread's, which stands for no wait and comes after all others.
    pub(super) fn background_entry(&mut self) -> Option<WaitEntry<A>> {
        self.has_background = true;
        let mut entry = self.new_entry()?;
        entry.number = u64::MAX;
        Some(entry)
    }

    /// Parks a waiter, and gives the waker that it had before. If it cannot sleep, its waker comes back as the error.
    pub(super) fn park(
        &mut self,
        entry: &mut Option<Box<WaitEntry<A>>>,
        waiter: Waiter<A>,
        armed: Armed,
    ) -> Result<Option<Waker>, Waker> {
        if entry.is_none() {
            *entry = self.new_entry().map(Box::new);
        }
        let now = self.clock.now();
        let was_disturbed = self.armed_at.take().is_some_and(|armed_at| now - armed_at < DISTURBED);
        let (Some(entry), false) = (entry, matches!(armed, Armed::Busy)) else { return Err(waiter.waker) };
        let sleep = match armed {
            Armed::Ready(sleeper) if !was_disturbed => {
                (self.sleeper, self.armed_at) = (Some(sleeper.clone()), Some(now));
                NextSleep::OnFabric(sleeper, self.longest_sleep)
            }
            Armed::Ready(_) if self.has_background => {
                NextSleep::Nap(nap_after(now - self.last_activity).min(LONGEST_DISTURBED_NAP))
            }
            _ => NextSleep::Nap(nap_after(now - self.last_activity)),
        };
        Ok(entry.thread.park(entry.number, waiter, sleep))
    }
}

impl<A> Drop for Sleepers<A> {
    fn drop(&mut self) {
        self.thread.as_ref().inspect(|thread| thread.close());
        self.interrupt();
        if let Some(thread) = self.joined.take() {
            thread.join_or_detach_after(LONGEST_WAKER);
        }
    }
}

impl<A> Drop for WaitEntry<A> {
    fn drop(&mut self) {
        self.thread.unpark(self.number);
    }
}

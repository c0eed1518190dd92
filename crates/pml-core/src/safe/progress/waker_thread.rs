//! The waker thread, which sleeps on the fabric for all the [parked waiters](super::sleepers).
//!
//! When the fabric may have work it wakes one waiter, the *poller*, which makes progress and, if it parks again, gives
//! the thread its [`NextSleep`]. A future that is woken need not be polled, so if none comes, the thread wakes all.

use std::sync::{Arc, PoisonError};
use std::task::Waker;
use std::time::Duration;

use super::parked::{Parked, Waiter};
use crate::backend::Sleeper;
use crate::safe::sharing::sync::{Condvar, Mutex, MutexGuard};
use crate::unwind::returns;

/// How long a poller has to park again or to leave.
const POLLER_TIMEOUT: Duration = Duration::from_millis(5);

/// What the thread does before it wakes a poller.
pub(super) enum NextSleep {
    /// For at most this long. Whoever replaces it must [interrupt](WakerThread::interrupt) it first.
    OnFabric(Arc<dyn Sleeper>, Duration),
    Nap(Duration),
}

/// The thread's state, with the parked waiters, which each wait for an `A`.
pub(super) struct WakerThread<A> {
    state: Mutex<State<A>>,
    changed: Condvar,
}

struct State<A> {
    parked: Parked<A>,
    next_sleep: Option<NextSleep>,
    /// Whether the thread is in a sleep that it was given, after which it will wake a poller.
    is_asleep: bool,
    closed: bool,
}

impl<A> WakerThread<A> {
    pub(in crate::safe) fn new() -> Self {
        let state = State { parked: Parked::new(), next_sleep: None, is_asleep: false, closed: false };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State<A>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(in crate::safe) fn is_empty(&self) -> bool {
        self.state().parked.is_empty()
    }

    /// Parks a waiter. Wakers are the user's code, so the one that this replaces is handed back, to
    /// be dropped outside every lock.
    pub(super) fn park(&self, number: u64, waiter: Waiter<A>, next_sleep: NextSleep) -> Option<Waker> {
        let mut state = self.state();
        state.next_sleep = Some(next_sleep);
        self.changed.notify_one();
        state.parked.insert(number, waiter)
    }

    /// Cuts the last sleep short, which was on `sleeper`.
    pub(in crate::safe) fn interrupt(&self, sleeper: &dyn Sleeper) {
        let mut state = self.state();
        if state.next_sleep.is_some() {
            // The thread may still be in the sleep before, and would see two wake-ups as one.
            state.next_sleep = Some(NextSleep::Nap(Duration::ZERO));
        } else if state.is_asleep {
            sleeper.wake();
        }
    }

    /// Unparks the waiters whose wait is over, for the caller to wake.
    pub(super) fn take_ready(&self, news: Option<&[usize]>, is_ready: impl FnMut(&A) -> bool) -> Vec<Waker> {
        self.state().parked.take_ready(news, is_ready)
    }

    /// Ends a wait. If it was the poller's, another waiter takes over.
    pub(super) fn unpark(&self, number: u64) -> Option<Waker> {
        let mut state = self.state();
        let waker = state.parked.remove(number);
        if !state.parked.is_empty() && !state.is_asleep && state.next_sleep.is_none() {
            state.next_sleep = Some(NextSleep::Nap(Duration::ZERO));
            self.changed.notify_one();
        }
        waker
    }

    pub(in crate::safe) fn close(&self) {
        self.state().closed = true;
        self.changed.notify_one();
    }

    /// The thread's main loop.
    pub(in crate::safe) fn run(&self) {
        while let Some(wakers) = self.next_to_wake() {
            // Every other waiter depends on this thread, so it outlives a waker that panics.
            wakers.into_iter().for_each(|waker| _ = returns(|| waker.wake()));
        }
    }

    fn next_to_wake(&self) -> Option<Vec<Waker>> {
        let mut state = self.state();
        while !state.closed {
            let next_sleep = state.next_sleep.take();
            state.is_asleep = next_sleep.is_some();
            let mut timed_out = true;
            state = match next_sleep {
                Some(NextSleep::OnFabric(sleeper, timeout)) => {
                    drop(state);
                    sleeper.sleep(timeout);
                    self.state()
                }
                Some(NextSleep::Nap(Duration::ZERO)) => state,
                Some(NextSleep::Nap(time)) => self.wait(state, time).0,
                None if state.parked.is_empty() => {
                    timed_out = false;
                    self.changed.wait(state).unwrap_or_else(PoisonError::into_inner)
                }
                None => {
                    (state, timed_out) = self.wait(state, POLLER_TIMEOUT);
                    state
                }
            };
            // Whoever gave a new sleep has looked more recently than we have.
            if state.next_sleep.is_none() && timed_out {
                let most = if std::mem::take(&mut state.is_asleep) { 1 } else { usize::MAX };
                return Some(std::iter::from_fn(|| state.parked.pop_oldest()).take(most).collect());
            }
        }
        None
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State<A>>, time: Duration) -> (MutexGuard<'a, State<A>>, bool) {
        let (state, result) = self.changed.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner);
        (state, result.timed_out())
    }
}

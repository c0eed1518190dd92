//! Where tasks and threads sleep, and the one helper thread that sleeps on the fabric for them.
//!
//! The helper never touches the engine. When the fabric may have work it wakes one waiter, the
//! *driver*, which makes progress, wakes those whose wait is over, and gives the helper its next
//! [`Order`]. A future that is woken need not be polled, so if no order comes, the helper wakes all.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};
use std::task::Waker;
use std::time::Duration;

use super::sync::{Condvar, Mutex, MutexGuard};
use crate::backend::Sleeper;
use crate::idle::LONGEST_SLEEP;
use crate::unwind::returns;

/// How long a driver has to report back.
const PATIENCE: Duration = Duration::from_millis(5);

/// What the helper does before it wakes a driver.
pub(in crate::safe) enum Order {
    /// Whoever replaces this order must [stir](Watch::stir) it first.
    Sleep(Arc<dyn Sleeper>),
    Nap(Duration),
}

/// Waiters that each wait for an `A`.
pub(in crate::safe) struct Watch<A> {
    state: Mutex<State<A>>,
    changed: Condvar,
}

struct State<A> {
    /// By ticket, and so oldest first.
    parked: BTreeMap<u64, (A, Waker)>,
    order: Option<Order>,
    /// Whether the helper has an order in hand, after which it will wake a driver.
    on_duty: bool,
    closed: bool,
}

impl<A> Watch<A> {
    pub(in crate::safe) fn new() -> Self {
        let state = State { parked: BTreeMap::new(), order: None, on_duty: false, closed: false };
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
    pub(in crate::safe) fn park(&self, ticket: u64, awaited: A, waker: Waker, order: Order) -> Option<Waker> {
        let mut state = self.state();
        state.order = Some(order);
        self.changed.notify_one();
        state.parked.insert(ticket, (awaited, waker)).map(|(_, waker)| waker)
    }

    /// Cuts the last order short, which was to sleep on `sleeper`.
    pub(in crate::safe) fn stir(&self, sleeper: &dyn Sleeper) {
        let mut state = self.state();
        if state.order.is_some() {
            // The helper may still be on the order before, and would see two wake-ups as one.
            state.order = Some(Order::Nap(Duration::ZERO));
        } else if state.on_duty {
            sleeper.wake();
        }
    }

    /// Unparks the waiters whose wait is over, for the caller to wake.
    pub(in crate::safe) fn take_due(&self, mut has_come: impl FnMut(&A) -> bool) -> Vec<Waker> {
        let mut state = self.state();
        let due: Vec<u64> = state
            .parked
            .iter()
            .filter(|(_, (awaited, _))| has_come(awaited))
            .map(|(&ticket, _)| ticket)
            .collect();
        due.iter().filter_map(|ticket| state.parked.remove(ticket)).map(|(_, waker)| waker).collect()
    }

    /// Ends a wait. If it was the driver's, another waiter takes over.
    pub(in crate::safe) fn unpark(&self, ticket: u64) -> Option<Waker> {
        let mut state = self.state();
        let waker = state.parked.remove(&ticket).map(|(_, waker)| waker);
        if !state.parked.is_empty() && !state.on_duty && state.order.is_none() {
            state.order = Some(Order::Nap(Duration::ZERO));
            self.changed.notify_one();
        }
        waker
    }

    pub(in crate::safe) fn close(&self) {
        self.state().closed = true;
        self.changed.notify_one();
    }

    /// The helper thread's life.
    pub(in crate::safe) fn serve(&self) {
        while let Some(wakers) = self.next_to_wake() {
            // Every other waiter depends on this thread, so it outlives a waker that panics.
            wakers.into_iter().for_each(|waker| _ = returns(|| waker.wake()));
        }
    }

    fn next_to_wake(&self) -> Option<Vec<Waker>> {
        let mut state = self.state();
        while !state.closed {
            let order = state.order.take();
            state.on_duty = order.is_some();
            let mut timed_out = true;
            state = match order {
                Some(Order::Sleep(sleeper)) => {
                    drop(state);
                    sleeper.sleep(LONGEST_SLEEP);
                    self.state()
                }
                Some(Order::Nap(Duration::ZERO)) => state,
                Some(Order::Nap(time)) => self.wait(state, time).0,
                None if state.parked.is_empty() => {
                    timed_out = false;
                    self.changed.wait(state).unwrap_or_else(PoisonError::into_inner)
                }
                None => {
                    (state, timed_out) = self.wait(state, PATIENCE);
                    state
                }
            };
            // Whoever gave a new order has looked more recently than we have.
            if state.order.is_none() && timed_out {
                let most = if std::mem::take(&mut state.on_duty) { 1 } else { usize::MAX };
                let oldest_first = std::iter::from_fn(|| state.parked.pop_first());
                return Some(oldest_first.take(most).map(|(_, (_, waker))| waker).collect());
            }
        }
        None
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State<A>>, time: Duration) -> (MutexGuard<'a, State<A>>, bool) {
        let (state, result) = self.changed.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner);
        (state, result.timed_out())
    }
}

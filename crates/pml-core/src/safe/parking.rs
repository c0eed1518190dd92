//! Putting a task, or one of several threads, to sleep on the [`Watch`].
//!
//! Whoever enters the engine may finish a sleeper's request, or start something that needs progress,
//! without the fabric's bell ringing. So every entry *stirs* the helper, which wakes a driver.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use super::Sharing;
use super::handle::{Handle, Instance};
use super::sharing::{Order, Watch};
use crate::Activity;
use crate::backend::{Armed, Backend, Sleeper};
use crate::engine::{Awaited, Engine};
use crate::idle::nap_after;
use crate::unwind::wake_all;

/// A sleep that is shorter than this, and brings no waiter anything, was ended by another thread's
/// traffic. The next one is a nap, which that thread does not pay to end.
const DISTURBED: Duration = Duration::from_micros(200);

/// The instance's side of the watch, which is started on first need.
pub(super) struct Lookout {
    watch: Option<Arc<Watch<Awaited>>>,
    /// What the helper has been told to sleep on, and when.
    sleeper: Option<Arc<dyn Sleeper>>,
    ordered: Option<Instant>,
    /// When a sleeper last came, went, or found work to do.
    lively: Instant,
    tickets: u64,
}

impl Lookout {
    pub(super) fn new() -> Self {
        Self { watch: None, sleeper: None, ordered: None, lively: Instant::now(), tickets: 0 }
    }

    #[inline(always)]
    pub(super) fn stir(&mut self) {
        if self.sleeper.is_some() {
            self.end_sleep();
        }
    }

    #[cold]
    fn end_sleep(&mut self) {
        if let Some((watch, sleeper)) = self.watch.as_ref().zip(self.sleeper.take()) {
            watch.stir(&*sleeper);
        }
    }

    #[inline]
    pub(super) fn is_watching(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| !watch.is_empty())
    }

    fn liven(&mut self) {
        (self.lively, self.ordered) = (Instant::now(), None);
    }

    /// `None` if there is no thread to be had.
    fn ticket(&mut self) -> Option<Ticket> {
        if self.watch.is_none() {
            let watch = Arc::new(Watch::new());
            let served = watch.clone();
            let spawned = thread::Builder::new().name("pml-watch".into()).spawn(move || served.serve());
            self.watch = spawned.ok().map(|_| watch);
        }
        self.tickets += 1;
        self.liven();
        Some(Ticket { watch: self.watch.clone()?, number: self.tickets, began: Some(self.lively) })
    }
}

impl Drop for Lookout {
    fn drop(&mut self) {
        self.watch.as_ref().inspect(|watch| watch.close());
        self.stir();
    }
}

/// One wait's place in the watch.
pub(super) struct Ticket {
    watch: Arc<Watch<Awaited>>,
    number: u64,
    /// Until it has been reported as stalled.
    began: Option<Instant>,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.watch.unpark(self.number);
    }
}

impl<B: Backend> Instance<B> {
    pub(super) fn take_due(&mut self) -> Vec<Waker> {
        let Some(watch) = &self.lookout.watch else { return Vec::new() };
        let due = watch.take_due(|awaited| self.engine.has_come(awaited));
        if !due.is_empty() {
            self.lookout.liven();
        }
        due
    }

    /// Parks `waker`, or adds it to those that are to be woken at once. Returns those, and the waker
    /// that it replaced.
    fn park(
        &mut self,
        ticket: &mut Option<Box<Ticket>>,
        awaited: Awaited,
        waker: Waker,
    ) -> (Vec<Waker>, Option<Waker>) {
        self.contexts.retire_some(&mut self.engine);
        if ticket.is_none() {
            *ticket = self.lookout.ticket().map(Box::new);
        }
        let mut due = self.take_due();
        let armed = if self.engine.has_come(&awaited) { Armed::Busy } else { self.engine.arm() };
        let (now, lookout) = (Instant::now(), &mut self.lookout);
        let disturbed = lookout.ordered.take().is_some_and(|ordered| now - ordered < DISTURBED);
        let (Some(ticket), false) = (ticket, matches!(armed, Armed::Busy)) else {
            due.push(waker);
            return (due, None);
        };
        let order = match armed {
            Armed::Ready(sleeper) if !disturbed => {
                (lookout.sleeper, lookout.ordered) = (Some(sleeper.clone()), Some(now));
                Order::Sleep(sleeper)
            }
            _ => Order::Nap(nap_after(now - lookout.lively)),
        };
        (due, ticket.watch.park(ticket.number, awaited, waker, order))
    }
}

/// What one thread sleeps on once. The standard parker is thread-local, and so gone in an exit handler.
#[derive(Default)]
struct Parker {
    woken: Mutex<bool>,
    changed: Condvar,
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        *self.woken.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.changed.notify_one();
    }
}

impl<B: Backend, S: Sharing> Handle<B, S> {
    fn park(&self, ticket: &mut Option<Box<Ticket>>, awaited: Awaited, waker: Waker) {
        let (due, _replaced) = self.enter(|instance| instance.park(ticket, awaited, waker));
        wake_all(due);
    }

    #[cold]
    pub(super) fn park_thread(&self, ticket: &mut Option<Box<Ticket>>, awaited: Awaited, longest: Duration) {
        let parker = Arc::new(Parker::default());
        self.park(ticket, awaited, parker.clone().into());
        let woken = parker.woken.lock().unwrap_or_else(PoisonError::into_inner);
        drop(parker.changed.wait_timeout_while(woken, longest, |woken| !*woken));
    }

    /// [`block`](Self::block), for a future.
    pub(super) fn poll<T>(
        &self,
        ticket: &mut Option<Box<Ticket>>,
        context: &Context<'_>,
        awaited: Awaited,
        mut ready: impl FnMut(&mut Engine<B>) -> Option<T>,
    ) -> Poll<T> {
        let (mut value, pace, alone) = self.enter(|instance| {
            (ready(&mut instance.engine), instance.engine.pace, !instance.lookout.is_watching())
        });
        // A reply is often microseconds away, and waking takes tens of them.
        let mut turns = 0..=if alone && ticket.is_none() { pace.burst } else { 0 };
        let mut activity = Activity::Idle;
        while value.is_none() && turns.next().is_some() {
            (activity, value) = self.turn(&mut ready);
        }
        if let Some(value) = value {
            *ticket = None;
            return Poll::Ready(value);
        }

        let stalled = |began: &mut Instant| began.elapsed() >= pace.stall;
        if let Some(began) = ticket.as_mut().and_then(|ticket| ticket.began.take_if(stalled)) {
            self.engine(|engine| engine.report_stall(began.elapsed(), Some(&awaited)));
        }
        if activity == Activity::Busy {
            self.enter(|instance| instance.lookout.liven());
            context.waker().wake_by_ref();
        } else {
            self.park(ticket, awaited, context.waker().clone());
        }
        Poll::Pending
    }
}

//! Parking a task, or a thread of a shared instance, among the [sleepers](super::sleepers).

use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crate::Activity;
use crate::backend::{Armed, Backend};
use crate::engine::{Awaited, Driver, Engine};
use crate::safe::Sharing;
use crate::safe::instance::handle::{Handle, Instance};
use crate::safe::progress::parked::Waiter;
use crate::safe::progress::sleepers::WaitEntry;
use crate::safe::sharing::sync::{Condvar, Mutex};
use crate::unwind::wake_all;

/// What one thread sleeps on. The standard parker is thread-local, and so gone in an exit handler.
#[derive(Default)]
pub(super) struct Parker {
    woken: Mutex<bool>,
    changed: Condvar,
}

impl Parker {
    /// It may return early.
    pub(super) fn sleep(&self, timeout: Duration) {
        let mut woken = self.woken.lock().unwrap_or_else(PoisonError::into_inner);
        if !*woken {
            woken = self.changed.wait_timeout(woken, timeout).unwrap_or_else(PoisonError::into_inner).0;
        }
        *woken = false;
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        *self.woken.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.changed.notify_one();
    }
}

impl<B: Backend> Instance<B> {
    pub(super) fn take_ready(&mut self) -> Vec<Waker> {
        let news = self.engine.take_news();
        self.sleepers.take_ready(news.as_deref(), |awaited| self.engine.is_ready(awaited))
    }

    /// Parks `waker`. Gives those to wake, which it is among if there is work, and the one that it replaces.
    pub(super) fn park(
        &mut self,
        entry: &mut Option<Box<WaitEntry<Awaited>>>,
        awaited: Awaited,
        waker: Waker,
    ) -> (Vec<Waker>, Option<Waker>) {
        self.engine.advance_reuse();
        let mut ready = self.take_ready();
        let armed = if self.engine.is_ready(&awaited) { Armed::Busy } else { self.engine.arm() };
        let key = self.engine.watch(&awaited);
        let replaced = self
            .sleepers
            .park(entry, Waiter { awaited, key, waker }, armed)
            .map_err(|waker| ready.push(waker));
        (ready, replaced.ok().flatten())
    }
}

impl<B: Backend, S: Sharing> Handle<B, S> {
    fn park(&self, entry: &mut Option<Box<WaitEntry<Awaited>>>, awaited: Awaited, waker: Waker) {
        let (ready, _replaced) = self.enter(|instance| instance.park(entry, awaited, waker));
        wake_all(ready);
    }

    #[cold]
    pub(super) fn park_thread(
        &self,
        entry: &mut Option<Box<WaitEntry<Awaited>>>,
        awaited: Awaited,
        longest: Duration,
    ) {
        let parker = Arc::new(Parker::default());
        self.park(entry, awaited, parker.clone().into());
        parker.sleep(longest);
    }

    /// [`block`](Driver::block), for a future.
    pub(in crate::safe) fn poll<T>(
        &self,
        entry: &mut Option<Box<WaitEntry<Awaited>>>,
        context: &Context<'_>,
        awaited: Awaited,
        mut ready: impl FnMut(&mut Engine<B>) -> Option<T>,
    ) -> Poll<T> {
        let (mut value, policy, alone) = self.enter(|instance| {
            (ready(&mut instance.engine), instance.engine.policy, !instance.sleepers.any())
        });
        // A reply is often microseconds away, and waking takes tens of them.
        let mut turns = 0..=if alone && entry.is_none() { policy.burst } else { 0 };
        let mut activity = Activity::Idle;
        while value.is_none() && turns.next().is_some() {
            (activity, value) = self.driver().step(&mut ready);
        }
        if let Some(value) = value {
            *entry = None;
            return Poll::Ready(value);
        }

        let stalled = |began: &mut Duration| policy.clock.since(*began) >= policy.stall;
        if let Some(began) = entry.as_mut().and_then(|entry| entry.began.take_if(stalled)) {
            self.engine(|engine| engine.log_stall(policy.clock.since(began), &awaited));
        }
        if activity == Activity::Busy {
            self.enter(|instance| instance.sleepers.note_activity());
            context.waker().wake_by_ref();
        } else {
            self.park(entry, awaited, context.waker().clone());
        }
        Poll::Pending
    }
}

//! Making progress and waiting, outside the engine.

use std::time::Duration;

use super::Sharing;
use super::handle::{Handle, Instance};
use crate::backend::{Armed, Backend};
use crate::engine::{Awaited, Engine, Request};
use crate::idle::{Idle, LONGEST_SLEEP, Next};
use crate::unwind::{returns, wake_all};
use crate::{Activity, Result, Status};

impl<B: Backend, S: Sharing> Handle<B, S> {
    /// One turn of progress, after which the hook runs and `ready` is asked.
    #[inline(always)]
    pub(super) fn turn<T>(&self, ready: impl FnOnce(&mut Engine<B>) -> Option<T>) -> (Activity, Option<T>) {
        if self.is_wanted() {
            std::thread::yield_now();
        }
        let (activity, value, deferred) = self.enter(|instance| {
            let activity = instance.engine.turn();
            // Where the user's code runs, `ready` comes last: what it takes must not be lost to a
            // panic, and what the hook's own calls finish must be seen before we sleep.
            if instance.hook.is_ready() || (activity == Activity::Busy && instance.lookout.is_watching()) {
                (activity, None, Some(ready))
            } else {
                (activity, ready(&mut instance.engine), None)
            }
        });
        match deferred {
            None => (activity, value),
            Some(ready) => (self.tell_others(activity), self.engine(ready)),
        }
    }

    /// Wakes the sleepers whose wait is over, and runs the hook.
    #[inline(never)]
    fn tell_others(&self, activity: Activity) -> Activity {
        if activity == Activity::Busy {
            wake_all(self.enter(Instance::take_due));
        }
        self.take_hook().run().or(activity)
    }

    /// Asks `ready` after one turn of progress.
    #[inline]
    pub(super) fn try_once<T>(&self, ready: impl FnOnce(&mut Engine<B>) -> Option<T>) -> Option<T> {
        let (_, value) = self.turn(ready);
        if value.is_none() {
            self.engine(|engine| engine.pace).missed();
        }
        value
    }

    /// Makes progress until `ready` has something, which it must have once `awaited` has come.
    #[inline]
    pub(super) fn block<T>(
        &self,
        awaited: impl Fn() -> Awaited,
        ready: impl FnMut(&mut Engine<B>) -> Option<T>,
    ) -> T {
        self.block_for(None, awaited, ready).expect("a wait without a timeout does not expire")
    }

    #[inline]
    pub(super) fn block_for<T>(
        &self,
        timeout: Option<Duration>,
        awaited: impl Fn() -> Awaited,
        mut ready: impl FnMut(&mut Engine<B>) -> Option<T>,
    ) -> Option<T> {
        self.repeat(timeout, awaited, || self.turn(&mut ready))
    }

    /// Repeats a `turn` of progress until it has something, and rests in between.
    #[inline]
    pub(super) fn repeat<T>(
        &self,
        timeout: Option<Duration>,
        awaited: impl Fn() -> Awaited,
        mut turn: impl FnMut() -> (Activity, Option<T>),
    ) -> Option<T> {
        let (mut idle, mut ticket) = (Idle::new(self.engine(|engine| engine.pace), timeout), None);
        loop {
            let (activity, value) = turn();
            if value.is_some() {
                return value;
            }
            if idle.has_time() {
                self.enter(|instance| {
                    instance.contexts.retire_some(&mut instance.engine);
                    instance.engine.give_up_on(&awaited);
                });
            }
            match idle.rest(activity) {
                Next::Poll => {}
                Next::Sleep(rest) if S::THREADS => match awaited() {
                    // Its condition is the program's, which a hook in another thread may have made true.
                    awaited @ Awaited::Handler(_) => {
                        self.park_thread(&mut ticket, awaited, rest.longest.min(LONGEST_SLEEP));
                    }
                    awaited => self.park_thread(&mut ticket, awaited, rest.longest),
                },
                // Retiring has made progress since the turn, and may have run handlers.
                Next::Sleep(rest) => rest.on(self.engine(|engine| match engine.has_come(&awaited()) {
                    true => Armed::Busy,
                    false => engine.arm_or_doze(),
                })),
                Next::Complain(waited) => self.engine(|engine| engine.report_stall(waited, Some(&awaited()))),
                Next::GiveUp => return None,
            }
        }
    }

    /// Whether the request finishes within `timeout`. It is left to be completed.
    pub(super) fn outlast(&self, request: Request, timeout: Option<Duration>) -> bool {
        let finished = |engine: &mut Engine<B>| (!engine.is_pending(request)).then_some(());
        self.engine(finished)
            .or_else(|| self.block_for(timeout, || Awaited::Request(request), finished))
            .is_some()
    }

    pub(super) fn outlast_any(&self, requests: &[Request]) {
        let is_over = |engine: &mut Engine<B>| {
            (requests.is_empty() || requests.iter().any(|&request| !engine.is_pending(request))).then_some(())
        };
        self.block(|| Awaited::AnyOf(requests.to_vec()), is_over);
    }

    /// Cancels a request whose buffer is about to go. If that fails, it finishes as usual.
    pub(super) fn cancel_quietly(&self, request: Request) {
        insist(|| _ = self.engine(|engine| engine.cancel(request)));
    }

    /// Waits out a request whose buffer is about to go: without the hook, which may have panicked.
    pub(super) fn outlast_quietly(&self, request: Request) {
        insist(|| {
            let _hook = self.take_hook();
            self.outlast(request, None);
        });
    }

    /// Waits for a request and completes it.
    pub(super) fn wait(&self, request: Request) -> Result<Status> {
        match self.enter(
            #[inline(always)]
            |instance| instance.engine.wait_briefly(request, || !self.is_wanted()),
        ) {
            Some(status) => Ok(status),
            None => self.keep_waiting(request),
        }
    }

    #[inline(never)]
    fn keep_waiting(&self, request: Request) -> Result<Status> {
        self.engine(|engine| engine.collect(request))
            .unwrap_or_else(|| self.block(|| Awaited::Request(request), |engine| engine.collect(request)))
    }

    /// [`wait`](Self::wait), for a call that gave the program no handle.
    #[inline]
    pub(super) fn finish_blocking(&self, request: Request) -> Result<Status> {
        match self.wait(request)? {
            status if status.is_cancelled() => self.engine(|engine| engine.unless_cut_short(status)),
            status => Ok(status),
        }
    }

    /// Takes charge of a request whose buffer is only borrowed.
    #[inline]
    pub(super) fn lent(&self, request: Request) -> Lent<'_, B, S> {
        Lent { handle: self, request }
    }
}

/// Repeats `step` until it returns. Any wait may run a waker, and one that panics must not end a
/// borrow while the fabric has the buffer.
fn insist(mut step: impl FnMut()) {
    while !returns(&mut step) {}
}

/// An operation on a borrowed buffer. Should a hook panic during the wait, dropping this cancels
/// the operation and waits it out, so that it never outlives the borrow.
pub(super) struct Lent<'a, B: Backend, S: Sharing> {
    handle: &'a Handle<B, S>,
    request: Request,
}

impl<B: Backend, S: Sharing> Lent<'_, B, S> {
    #[inline]
    pub(super) fn wait(self) -> Result<Status> {
        let result = self.handle.finish_blocking(self.request);
        std::mem::forget(self);
        result
    }
}

impl<B: Backend, S: Sharing> Drop for Lent<'_, B, S> {
    fn drop(&mut self) {
        self.handle.cancel_quietly(self.request);
        self.handle.outlast_quietly(self.request);
        self.handle.engine(|engine| engine.free_and_keep(self.request, Box::new(())));
    }
}

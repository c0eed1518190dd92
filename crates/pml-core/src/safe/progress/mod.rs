//! Making progress and waiting from outside the engine, and sleeping meanwhile.

pub(super) mod background;
mod borrow_guard;
#[cfg(test)]
mod models;
mod parked;
mod parking;
pub(super) mod sleepers;
mod waker_thread;

use crate::backend::{Armed, Backend};
use crate::engine::{Awaited, Driver, Engine, Hooks, Request, Sleep};
use crate::safe::Sharing;
use crate::safe::instance::handle::{Handle, Instance};
use crate::safe::progress::sleepers::WaitEntry;
use crate::unwind::wake_all;
use crate::{Activity, Result, Status};

/// It runs outside the engine, so it may use the whole API. It is `Send` if the instance is shared.
pub(super) type SafeHook = Box<dyn FnMut() -> Activity>;

/// One call's [`Driver`].
pub(super) struct SafeDriver<'a, B: Backend, S: Sharing> {
    handle: &'a Handle<B, S>,
    /// Its place among a shared instance's sleepers, once it has slept.
    entry: Option<Box<WaitEntry<Awaited>>>,
}

impl<B: Backend, S: Sharing> Handle<B, S> {
    #[inline(always)]
    pub(super) fn driver(&self) -> SafeDriver<'_, B, S> {
        SafeDriver { handle: self, entry: None }
    }

    /// Waits for a request and completes it.
    #[inline(always)]
    pub(super) fn wait(&self, request: Request) -> Result<Status> {
        self.complete_quickly(request).map_or_else(|| self.wait_slow(request), Ok)
    }

    /// Not inlined, since its callers exist once for each buffer type.
    #[inline(never)]
    pub(super) fn complete_quickly(&self, request: Request) -> Option<Status> {
        self.engine(
            #[inline(always)]
            |engine| engine.complete_quickly(request),
        )
    }

    #[inline(never)]
    pub(super) fn wait_slow(&self, request: Request) -> Result<Status> {
        let status = self.engine(
            #[inline(always)]
            |engine| engine.wait_fast(request, || !self.is_contended()),
        );
        status.map_or_else(|| self.driver().keep_waiting(request), Ok)
    }

    /// [`wait`](Self::wait), for a call that gave the program no handle.
    #[inline]
    pub(super) fn finish_blocking(&self, request: Request) -> Result<Status> {
        match self.wait(request)? {
            status if status.is_cancelled() => self.engine(|engine| engine.unless_cut_short(status)),
            status => Ok(status),
        }
    }

    /// Wakes the sleepers whose wait is over, and runs the hook.
    #[inline(never)]
    fn wake_and_run_hook(&self, activity: Activity) -> Activity {
        if activity == Activity::Busy {
            wake_all(self.enter(Instance::take_ready));
        }
        self.driver().run_hooks(|_, hook| hook()).or(activity)
    }
}

impl<B: Backend, S: Sharing> Driver for SafeDriver<'_, B, S> {
    type Backend = B;
    type HookFn = SafeHook;

    #[inline(always)]
    fn with_engine<R>(&mut self, action: impl FnOnce(&mut Engine<B>) -> R) -> R {
        self.handle.engine(action)
    }

    fn with_hooks<R>(&mut self, action: impl FnOnce(&mut Hooks<SafeHook>) -> R) -> R {
        self.handle.enter(|instance| action(&mut instance.hooks))
    }

    #[inline(always)]
    fn step<T>(&mut self, ready: impl FnOnce(&mut Engine<B>) -> Option<T>) -> (Activity, Option<T>) {
        if self.handle.is_contended() {
            std::thread::yield_now();
        }
        let (activity, value, unasked) = self.handle.enter(|instance| {
            let activity = instance.engine.turn();
            // Where the user's code runs, `ready` comes last: what it takes must not be lost to a
            // panic, and what the hook's own calls finish must be seen before we sleep.
            if instance.hooks.any() || (activity == Activity::Busy && instance.sleepers.any()) {
                (activity, None, Some(ready))
            } else {
                (activity, ready(&mut instance.engine), None)
            }
        });
        match unasked {
            None => (activity, value),
            Some(ready) => (self.handle.wake_and_run_hook(activity), self.handle.engine(ready)),
        }
    }

    fn sleep(&mut self, sleep: Sleep, awaited: impl FnOnce() -> Awaited) {
        let awaited = awaited();
        if S::THREADS || self.with_engine(|engine| engine.has_progress_thread) {
            // The condition of `wait_until` is the program's, which a hook in another thread may have made true.
            let longest =
                if matches!(awaited, Awaited::Handler(_)) { sleep.longest } else { sleep.until_due };
            return self.handle.park_thread(&mut self.entry, awaited, longest);
        }
        // The background work has made progress since the turn, and may have run handlers.
        sleep.on(self.with_engine(|engine| {
            if engine.is_ready(&awaited) { Armed::Busy } else { engine.arm_or_doze() }
        }));
    }

    fn background(&mut self, awaited: impl FnOnce() -> Awaited) {
        self.handle.engine(|engine| {
            engine.advance_reuse();
            engine.fail_hopeless_wildcards(awaited);
        });
    }
}

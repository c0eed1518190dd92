//! The progress engine: one turn of progress, and the wait loop that repeats it.

#![forbid(unsafe_code)]

mod awaited;
mod backoff;
mod driver;
mod hook;

pub(crate) use self::awaited::Awaited;
pub(super) use self::awaited::Watched;
pub(crate) use self::backoff::{Backoff, Sleep, WaitPolicy};
pub(crate) use self::driver::Driver;
pub use self::hook::HookId;
pub(crate) use self::hook::Hooks;
use crate::backend::{Armed, Backend, Events};
use crate::engine::Engine;
use crate::{Activity, Result};

pub(super) type RawHook<B> = Box<dyn FnMut(&mut Engine<B>) -> Activity + Send>;

impl<B: Backend> Engine<B> {
    /// Moves messages and runs the hook, without blocking. An error means that the engine has
    /// ended; every request that was pending has then failed with the same error.
    #[inline]
    pub fn progress(&mut self) -> Result<Activity> {
        let activity = self.turn();
        if activity == Activity::Idle {
            self.policy.yield_if_crowded();
        }
        self.alive().map(|()| activity)
    }

    /// Has `hook` run in every turn of progress, and so in every wait, test and probe that has to
    /// wait. It may start and test operations, and keeps waiters awake by returning `Busy`. It is
    /// not entered again from its own calls. It replaces any earlier hook.
    ///
    /// If it panics it stays installed, and a blocking send or receive is cancelled and waited out
    /// before the panic leaves that call.
    #[doc(alias = "progress_callback")]
    pub fn set_hook(&mut self, hook: impl FnMut(&mut Self) -> Activity + Send + 'static) {
        self.hooks.replace(Box::new(hook));
        self.policy.set_hooked(true);
    }

    /// One turn: the backend, the deferred work, the hook and the timers.
    #[inline(never)]
    pub(crate) fn turn(&mut self) -> Activity {
        let activity = self.poll_and_run_hook();
        let activity = self.run_timers_after(activity);
        activity.or(Activity::when(self.flow_control.has_bounces() && self.receive_credit_returns()))
    }

    #[inline]
    pub(super) fn poll_and_run_hook(&mut self) -> Activity {
        let activity = self.poll_if_open();
        if self.hooks.any() { self.run_hook().or(activity) } else { activity }
    }

    #[inline(never)]
    fn run_hook(&mut self) -> Activity {
        self.run_hooks(|engine, hook| hook(engine))
    }

    /// Progress without the hook or the handlers, for the middle of a call.
    pub(super) fn poll(&mut self) -> Activity {
        let were_blocked = std::mem::replace(&mut self.active.handlers_blocked, true);
        let activity = self.poll_if_open();
        self.active.handlers_blocked = were_blocked;
        self.schedule_handlers();
        activity
    }

    #[inline(always)]
    pub(super) fn poll_if_open(&mut self) -> Activity {
        if self.ended.is_some() { Activity::Idle } else { self.poll_backend() }
    }

    /// Prepares to sleep on the fabric, unless there is work.
    pub(crate) fn arm(&mut self) -> Armed {
        self.discard_for_failed_runs();
        self.discard_failed_traffic();
        match self.ended {
            Some(_) => Armed::Unable,
            None if !(self.slots.deferred.is_empty() && self.slots.dead_peers.is_empty()) => Armed::Busy,
            None => self.backend.arm(),
        }
    }

    /// For a thread that has the engine to itself, and so may as well wait inside the fabric.
    pub(crate) fn arm_or_doze(&mut self) -> Armed {
        match self.arm() {
            Armed::Unable | Armed::Partly(_) if self.ended.is_none() && self.backend.doze() => Armed::Busy,
            armed => armed,
        }
    }

    /// Only while the backend is open, as it is if any request is pending.
    #[inline(never)]
    pub(super) fn poll_backend(&mut self) -> Activity {
        let activity = self.backend.progress(&mut Events(&mut self.slots)).unwrap_or_else(|error| {
            self.fail(error);
            Activity::Busy
        });
        if !self.slots.deferred.is_empty() {
            return self.run_deferred();
        }
        activity
    }
}

/// The raw tier waits inside the engine, which it has to itself.
impl<B: Backend> Driver for Engine<B> {
    type Backend = B;
    type HookFn = RawHook<B>;

    #[inline(always)]
    fn with_engine<R>(&mut self, action: impl FnOnce(&mut Self) -> R) -> R {
        action(self)
    }

    fn with_hooks<R>(&mut self, action: impl FnOnce(&mut Hooks<RawHook<B>>) -> R) -> R {
        action(&mut self.hooks)
    }

    #[inline(always)]
    fn step<T>(&mut self, ready: impl FnOnce(&mut Self) -> Option<T>) -> (Activity, Option<T>) {
        (self.turn(), ready(self))
    }

    fn sleep(&mut self, sleep: Sleep, _: impl FnOnce() -> Awaited) {
        sleep.on(self.arm_or_doze());
    }
}

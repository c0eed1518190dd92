//! The wait loop, and the waits that are built on it, for both the raw and the safe tiers.

use std::time::Duration;

use super::backoff::Next;
use super::hook::TakenHook;
use crate::backend::Backend;
use crate::engine::{Awaited, Backoff, Engine, Hook, Request, Sleep};
use crate::{Activity, Result, Status};

/// Whoever drives an engine's progress. The raw tier does so from inside the engine. The safe tiers do so from
/// outside, and enter it once for each turn, so that other threads and a hook that uses their API can go on.
pub(crate) trait Driver: Sized {
    type Backend: Backend;
    type HookFn;

    fn with_engine<R>(&mut self, action: impl FnOnce(&mut Engine<Self::Backend>) -> R) -> R;

    fn with_hook<R>(&mut self, action: impl FnOnce(&mut Hook<Self::HookFn>) -> R) -> R;

    /// Makes one turn of progress, runs the hook, and asks `ready`.
    fn step<T>(
        &mut self,
        ready: impl FnOnce(&mut Engine<Self::Backend>) -> Option<T>,
    ) -> (Activity, Option<T>);

    /// Sleeps until the fabric has work, or `awaited` is ready.
    fn sleep(&mut self, sleep: Sleep, awaited: impl FnOnce() -> Awaited);

    /// Does the background work that only a wait which has lasted a while has time for.
    fn background(&mut self, awaited: impl FnOnce() -> Awaited) {
        self.with_engine(|engine| engine.fail_hopeless_wildcards(awaited));
    }

    /// Repeats `step` until it has something, and backs off in between. `None` after the back-off's timeout.
    #[inline]
    fn wait_loop<T>(
        &mut self,
        mut backoff: Backoff,
        awaited: impl Fn() -> Awaited,
        mut step: impl FnMut(&mut Self) -> (Activity, Option<T>),
    ) -> Option<T> {
        loop {
            let (activity, value) = step(self);
            if value.is_some() {
                return value;
            }
            if backoff.is_past_first_burst() {
                self.background(&awaited);
            }
            match backoff.next(activity) {
                Next::Poll => {}
                Next::Sleep(sleep) => self.sleep(sleep, &awaited),
                Next::LogStall(waited) => self.with_engine(|engine| engine.log_stall(waited, &awaited())),
                Next::TimeOut => return None,
            }
        }
    }

    /// Makes progress until `ready` has something, which it must have once `awaited` is ready.
    #[inline]
    fn block<T>(
        &mut self,
        awaited: impl Fn() -> Awaited,
        ready: impl FnMut(&mut Engine<Self::Backend>) -> Option<T>,
    ) -> T {
        self.block_for(None, awaited, ready).expect("a wait without a timeout does not expire")
    }

    #[inline]
    fn block_for<T>(
        &mut self,
        timeout: Option<Duration>,
        awaited: impl Fn() -> Awaited,
        mut ready: impl FnMut(&mut Engine<Self::Backend>) -> Option<T>,
    ) -> Option<T> {
        let backoff = Backoff::new(self.with_engine(|engine| engine.policy), timeout);
        self.wait_loop(backoff, awaited, |driver| driver.step(&mut ready))
    }

    /// Makes progress until `awaited` is ready.
    fn block_until(&mut self, awaited: Awaited) {
        self.block(|| awaited.clone(), |engine| engine.is_ready(&awaited).then_some(()));
    }

    /// Asks `ready` after one turn of progress.
    #[inline]
    fn try_once<T>(&mut self, ready: impl FnOnce(&mut Engine<Self::Backend>) -> Option<T>) -> Option<T> {
        let (_, value) = self.step(ready);
        if value.is_none() {
            self.with_engine(|engine| engine.policy).yield_if_crowded();
        }
        value
    }

    /// The slow path of a wait for one request, which completes it.
    #[inline(always)]
    fn keep_waiting(&mut self, request: Request) -> Result<Status> {
        let complete = |engine: &mut Engine<Self::Backend>| engine.try_complete(request);
        self.with_engine(complete).unwrap_or_else(|| self.block(|| Awaited::Request(request), complete))
    }

    /// Whether the request finishes within `timeout`. It is left to be completed.
    fn wait_until_finished(&mut self, request: Request, timeout: Option<Duration>) -> bool {
        let finished = |engine: &mut Engine<Self::Backend>| (!engine.is_pending(request)).then_some(());
        self.with_engine(finished)
            .or_else(|| self.block_for(timeout, || Awaited::Request(request), finished))
            .is_some()
    }

    /// Waits out a request whose buffer is about to go. The hook may have panicked, so it does not run.
    fn wait_without_hook(&mut self, request: Request) {
        self.with_hook_out(|driver, _| driver.wait_until_finished(request, None));
    }

    /// Wait-any and test-any: makes progress, and gives the index of the first active request that has finished. If
    /// it `waits`, that is `None` only when none is active. It completes none.
    fn first_finished(&mut self, requests: &[Request], waits: bool) -> Option<usize> {
        let scan = |engine: &mut Engine<Self::Backend>| engine.scan_for_finished(requests);
        if waits { self.block(|| Awaited::AnyOf(requests.to_vec()), scan) } else { self.try_once(scan)? }
    }

    /// Lends the hook to `body`. Meanwhile no call runs it.
    fn with_hook_out<R>(&mut self, body: impl FnOnce(&mut Self, Option<&mut Self::HookFn>) -> R) -> R {
        TakenHook::from(self).lend(body)
    }
}

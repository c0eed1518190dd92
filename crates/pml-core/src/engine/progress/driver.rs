//! The wait loop, and the waits that are built on it, for both the raw and the safe tiers.

use std::time::Duration;

use super::backoff::Next;
use super::hook::Suspension;
use crate::backend::Backend;
use crate::engine::{Awaited, Backoff, Engine, Hooks, Request, Sleep};
use crate::{Activity, Result, Status};

/// Whoever drives an engine's progress. The raw tier does so from inside the engine. The safe tiers do so from
/// outside, and enter it once for each turn, so that other threads and a hook that uses their API can go on.
pub(crate) trait Driver: Sized {
    type Backend: Backend;
    type HookFn;

    fn with_engine<R>(&mut self, action: impl FnOnce(&mut Engine<Self::Backend>) -> R) -> R;

    fn with_hooks<R>(&mut self, action: impl FnOnce(&mut Hooks<Self::HookFn>) -> R) -> R;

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

    /// [`block`](Self::block), for what may be there already and is taken by asking.
    #[inline(always)]
    fn take_or_block<T>(
        &mut self,
        awaited: impl Fn() -> Awaited,
        mut take: impl FnMut(&mut Engine<Self::Backend>) -> Option<T>,
    ) -> T {
        self.with_engine(&mut take).unwrap_or_else(|| self.block(awaited, take))
    }

    /// [`try_once`](Self::try_once), likewise.
    #[inline(always)]
    fn take_or_try_once<T>(
        &mut self,
        mut take: impl FnMut(&mut Engine<Self::Backend>) -> Option<T>,
    ) -> Option<T> {
        self.with_engine(&mut take).or_else(|| self.try_once(take))
    }

    /// The slow path of a wait for one request, which completes it.
    #[inline(never)]
    fn keep_waiting(&mut self, request: Request) -> Result<Status> {
        let complete = |engine: &mut Engine<Self::Backend>| engine.try_complete(request);
        let policy = match self.with_engine(|engine| complete(engine).ok_or(engine.policy)) {
            Ok(result) => return result,
            Err(policy) => policy,
        };
        let mut last = Activity::Busy;
        let step = |driver: &mut Self| {
            if let (Activity::Idle, glances @ 1..) = (last, policy.glances_per_turn())
                && let Some(status) =
                    driver.with_engine(|engine| engine.glance_for(request, glances, || true))
            {
                return (Activity::Busy, Some(Ok(status)));
            }
            let (activity, result) = driver.step(complete);
            last = activity;
            (activity, result)
        };
        self.wait_loop(Backoff::new(policy, None), || Awaited::Request(request), step)
            .expect("it has no timeout")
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
        Suspension::new(self).driver.wait_until_finished(request, None);
    }

    /// Wait-any and test-any: makes progress, and gives the index of the first active request that has finished. If
    /// it `waits`, that is `None` only when none is active. It completes none.
    ///
    /// It looks at the requests once, and again only after some request has finished.
    #[inline]
    fn first_finished(
        &mut self,
        requests: impl ExactSizeIterator<Item = Request> + Clone,
        waits: bool,
    ) -> Option<usize> {
        let mut scanned_at = None;
        let scan = |engine: &mut Engine<Self::Backend>| {
            let changes = engine.slots.requests.changes;
            (scanned_at.replace(changes) != Some(changes))
                .then(|| engine.scan_for_finished(requests.clone()))?
        };
        if waits {
            self.block(|| Awaited::AnyOf(requests.clone().collect()), scan)
        } else {
            self.try_once(scan)?
        }
    }

    /// Has `call` run each hook, unless one is running already.
    fn run_hooks(&mut self, call: impl Fn(&mut Self, &mut Self::HookFn) -> Activity) -> Activity {
        Suspension::new(self).run_each(call)
    }
}

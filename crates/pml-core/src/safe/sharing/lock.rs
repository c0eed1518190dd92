//! The lock round a shared engine, with a queue for what need not wait for it.
//!
//! Work that is left in the queue does not wait for the next call. Whoever leaves some then tries the lock again, and whoever unlocks then
//! looks at the queue, so one of the two sees the other. Only a thread that is unwinding leaves the work to the next call.

use std::ops::DerefMut;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use crossbeam_queue::SegQueue;

use super::sync::{AtomicU32, FairMutex};
use crate::unwind::on_panic;

type DeferredDrop<T> = Box<dyn FnOnce(&mut T) + Send>;

/// Public only because the sealed trait names it.
#[expect(missing_debug_implementations, reason = "nobody outside can name it")]
pub struct EngineLock<T> {
    value: FairMutex<T>,
    /// How many threads wait for the lock. One that only polls makes way for them.
    wanted: AtomicU32,
    /// Whether there may be any of these: what was dropped, or marked as ready, while another thread was inside.
    has_deferred: AtomicBool,
    deferred: SegQueue<DeferredDrop<T>>,
}

/// Looks at the queue after the unlocking. As a guard, it lets a call's result be written in place.
struct Leaving<'a, T>(&'a EngineLock<T>);

impl<T> Drop for Leaving<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.has_deferred.load(Ordering::SeqCst) {
            self.0.run_deferred_if_free();
        }
    }
}

impl<T> EngineLock<T> {
    pub(in crate::safe) fn new(value: T) -> Self {
        Self {
            value: FairMutex::new(value),
            wanted: AtomicU32::new(0),
            has_deferred: AtomicBool::new(false),
            deferred: SegQueue::new(),
        }
    }

    #[inline(always)]
    pub(in crate::safe) fn enter<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let value = self.value.try_lock().unwrap_or_else(|| {
            self.wanted.fetch_add(1, Ordering::Relaxed);
            let value = self.value.lock();
            self.wanted.fetch_sub(1, Ordering::Relaxed);
            value
        });
        self.holding(value, action)
    }

    /// Unless a thread is inside, which may be this one.
    pub(in crate::safe) fn try_enter<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        Some(self.holding(self.value.try_lock()?, action))
    }

    #[inline(always)]
    fn holding<R>(&self, value: impl DerefMut<Target = T>, action: impl FnOnce(&mut T) -> R) -> R {
        let _leaving = Leaving(self);
        let mut value = value;
        if self.has_deferred.load(Ordering::Acquire) {
            self.run_deferred(&mut value);
        }
        action(&mut value)
    }

    /// Whatever enters after this has returned finds the work done.
    pub(in crate::safe) fn enter_or_defer<R>(&self, work: impl FnOnce(&mut T) -> R + Send + 'static) {
        match self.value.try_lock() {
            Some(value) => drop(self.holding(value, work)),
            None => {
                self.deferred.push(Box::new(|value| drop(work(value))));
                self.has_deferred.swap(true, Ordering::SeqCst);
                self.run_deferred_if_free();
            }
        }
    }

    #[cold]
    fn run_deferred_if_free(&self) {
        fence(Ordering::SeqCst);
        while self.has_deferred.load(Ordering::SeqCst)
            && !std::thread::panicking()
            && let Some(mut value) = self.value.try_lock()
        {
            self.run_deferred(&mut value);
        }
    }

    #[inline(always)]
    pub(in crate::safe) fn is_contended(&self) -> bool {
        self.wanted.load(Ordering::Relaxed) != 0
    }

    #[cold]
    fn run_deferred(&self, value: &mut T) {
        self.has_deferred.swap(false, Ordering::SeqCst);
        let run = |value: &mut T| std::iter::from_fn(|| self.deferred.pop()).for_each(|work| work(value));
        on_panic(value, run, |_| self.has_deferred.store(true, Ordering::SeqCst));
    }
}

impl<T> Drop for EngineLock<T> {
    fn drop(&mut self) {
        // A deferred drop may hold a buffer that the fabric is still using.
        self.enter(|_| ());
    }
}

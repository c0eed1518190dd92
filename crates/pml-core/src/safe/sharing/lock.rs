//! The lock round a shared engine, with a queue for what need not wait for it.

use std::ops::DerefMut;
use std::sync::atomic::Ordering;

use crossbeam_queue::SegQueue;

use super::sync::{AtomicU32, FairMutex};

type DeferredDrop<T> = Box<dyn FnOnce(&mut T) + Send>;

/// Public only because the sealed trait names it.
#[expect(missing_debug_implementations, reason = "nobody outside can name it")]
pub struct EngineLock<T> {
    value: FairMutex<T>,
    /// How many threads wait for the lock. One that only polls makes way for them.
    wanted: AtomicU32,
    /// Requests and messages that were dropped while another thread was inside.
    deferred: SegQueue<DeferredDrop<T>>,
}

impl<T> EngineLock<T> {
    pub(in crate::safe) fn new(value: T) -> Self {
        Self { value: FairMutex::new(value), wanted: AtomicU32::new(0), deferred: SegQueue::new() }
    }

    #[inline(always)]
    pub(in crate::safe) fn enter<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let mut value = self.value.try_lock().unwrap_or_else(|| {
            self.wanted.fetch_add(1, Ordering::Relaxed);
            let value = self.value.lock();
            self.wanted.fetch_sub(1, Ordering::Relaxed);
            value
        });
        if !self.deferred.is_empty() {
            self.run_deferred(&mut value);
        }
        action(&mut value)
    }

    /// Whatever enters after this has returned finds the work done.
    pub(in crate::safe) fn enter_or_defer<R>(&self, work: impl FnOnce(&mut T) -> R + Send + 'static) {
        let Some(mut value) = self.value.try_lock() else {
            return self.deferred.push(Box::new(|value| drop(work(value))));
        };
        self.run_deferred(&mut value);
        let result = work(&mut value);
        drop((value, result));
    }

    #[inline(always)]
    pub(in crate::safe) fn is_contended(&self) -> bool {
        self.wanted.load(Ordering::Relaxed) != 0
    }

    #[cold]
    fn run_deferred(&self, value: &mut impl DerefMut<Target = T>) {
        while let Some(work) = self.deferred.pop() {
            work(value);
        }
    }
}

impl<T> Drop for EngineLock<T> {
    fn drop(&mut self) {
        // A deferred drop may hold a buffer that the fabric is still using.
        self.enter(|_| ());
    }
}

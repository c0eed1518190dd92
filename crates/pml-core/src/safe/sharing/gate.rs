//! The lock round a shared engine, with a queue for what need not wait for it.

use std::ops::DerefMut;
use std::sync::atomic::Ordering;

use crossbeam_queue::SegQueue;

use super::sync::{AtomicU32, FairMutex};

type Chore<T> = Box<dyn FnOnce(&mut T) + Send>;

/// Public only because the sealed trait names it.
#[expect(missing_debug_implementations, reason = "nobody outside can name it")]
pub struct Gate<T> {
    value: FairMutex<T>,
    /// How many threads wait for the lock. One that only polls makes way for them.
    wanted: AtomicU32,
    /// Requests and messages that were dropped while another thread was inside.
    left: SegQueue<Chore<T>>,
}

impl<T> Gate<T> {
    pub(super) fn new(value: T) -> Self {
        Self { value: FairMutex::new(value), wanted: AtomicU32::new(0), left: SegQueue::new() }
    }

    #[inline(always)]
    pub(super) fn enter<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let mut value = self.value.try_lock().unwrap_or_else(|| {
            self.wanted.fetch_add(1, Ordering::Relaxed);
            let value = self.value.lock();
            self.wanted.fetch_sub(1, Ordering::Relaxed);
            value
        });
        if !self.left.is_empty() {
            self.do_chores(&mut value);
        }
        action(&mut value)
    }

    /// Whatever enters after this has returned finds the chore done.
    pub(super) fn leave<R>(&self, chore: impl FnOnce(&mut T) -> R + Send + 'static) {
        let Some(mut value) = self.value.try_lock() else {
            return self.left.push(Box::new(|value| drop(chore(value))));
        };
        self.do_chores(&mut value);
        let result = chore(&mut value);
        drop((value, result));
    }

    #[inline(always)]
    pub(super) fn is_wanted(&self) -> bool {
        self.wanted.load(Ordering::Relaxed) != 0
    }

    #[cold]
    fn do_chores(&self, value: &mut impl DerefMut<Target = T>) {
        while let Some(chore) = self.left.pop() {
            chore(value);
        }
    }
}

impl<T> Drop for Gate<T> {
    fn drop(&mut self) {
        // A chore may hold a buffer that the fabric is still using.
        self.enter(|_| ());
    }
}

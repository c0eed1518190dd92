//! The cell round an unshared engine, with a queue for what is dropped from inside it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

type DeferredDrop<T> = Box<dyn FnOnce(&mut T)>;

/// Public only because the sealed trait names it.
#[expect(missing_debug_implementations, reason = "nobody outside can name it")]
pub struct EngineCell<T> {
    /// First, so that the fabric has stopped before a deferred drop frees its buffer.
    value: RefCell<T>,
    /// Handles that a handler, an `Unpack` or a buffer's destructor has dropped.
    deferred: RefCell<VecDeque<DeferredDrop<T>>>,
    any_deferred: Cell<bool>,
}

impl<T> EngineCell<T> {
    pub(super) fn new(value: T) -> Self {
        Self { value: RefCell::new(value), deferred: RefCell::default(), any_deferred: Cell::new(false) }
    }

    pub(in crate::safe) fn as_ptr(&self) -> *mut T {
        self.value.as_ptr()
    }

    #[inline(always)]
    pub(super) fn enter<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let mut value = self.value.borrow_mut();
        if self.any_deferred.get() {
            self.run_deferred(&mut value);
        }
        action(&mut value)
    }

    pub(super) fn enter_or_defer<R>(&self, work: impl FnOnce(&mut T) -> R + 'static) {
        if self.value.try_borrow_mut().is_ok() {
            return drop(self.enter(work));
        }
        self.deferred.borrow_mut().push_back(Box::new(|value| drop(work(value))));
        self.any_deferred.set(true);
    }

    #[cold]
    fn run_deferred(&self, value: &mut T) {
        // A deferred drop may defer another, so the queue is not borrowed while one runs.
        let next = || self.deferred.borrow_mut().pop_front();
        std::iter::from_fn(next).for_each(|work| work(value));
        self.any_deferred.set(false);
    }
}

impl<T> Drop for EngineCell<T> {
    fn drop(&mut self) {
        // A deferred drop may hold a buffer that the fabric is still using.
        self.enter(|_| ());
    }
}

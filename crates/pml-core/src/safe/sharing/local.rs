//! The cell round an unshared engine, with a queue for what is dropped from inside it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

type Chore<T> = Box<dyn FnOnce(&mut T)>;

/// Public only because the sealed trait names it.
#[expect(missing_debug_implementations, reason = "nobody outside can name it")]
pub struct Local<T> {
    /// First, so that the fabric has stopped before a chore's buffer is dropped.
    value: RefCell<T>,
    /// Handles that a handler, an `Unpack` or a buffer's destructor has dropped.
    left: RefCell<VecDeque<Chore<T>>>,
    any_left: Cell<bool>,
}

impl<T> Local<T> {
    pub(super) fn new(value: T) -> Self {
        Self { value: RefCell::new(value), left: RefCell::default(), any_left: Cell::new(false) }
    }

    pub(in crate::safe) fn as_ptr(&self) -> *mut T {
        self.value.as_ptr()
    }

    #[inline(always)]
    pub(super) fn enter<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let mut value = self.value.borrow_mut();
        if self.any_left.get() {
            self.do_chores(&mut value);
        }
        action(&mut value)
    }

    pub(super) fn leave<R>(&self, chore: impl FnOnce(&mut T) -> R + 'static) {
        if self.value.try_borrow_mut().is_ok() {
            return drop(self.enter(chore));
        }
        self.left.borrow_mut().push_back(Box::new(|value| drop(chore(value))));
        self.any_left.set(true);
    }

    #[cold]
    fn do_chores(&self, value: &mut T) {
        // A chore may leave another, so the queue is not borrowed while one runs.
        let next = || self.left.borrow_mut().pop_front();
        std::iter::from_fn(next).for_each(|chore| chore(value));
        self.any_left.set(false);
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        // A chore may hold a buffer that the fabric is still using.
        self.enter(|_| ());
    }
}

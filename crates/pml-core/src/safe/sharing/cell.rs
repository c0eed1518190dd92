//! The cell round an unshared engine, with a queue for what is dropped from inside it.
//!
//! # Who may touch the engine
//!
//! Its owner, while `is_entered`; or the progress thread, while `is_visited`. Each raises its own flag and then looks at the other's, with a
//! fence between, so they cannot both miss. The visitor then gives way, and the owner waits. An owner that has no visitor skips the fence,
//! and pays what a `RefCell` would cost.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

type DeferredDrop<T> = Box<dyn FnOnce(&mut T)>;

/// Public only because the sealed trait names it.
#[expect(missing_debug_implementations, reason = "nobody outside can name it")]
pub struct EngineCell<T> {
    /// First, so that the fabric has stopped before a deferred drop frees its buffer.
    value: UnsafeCell<T>,
    is_entered: AtomicBool,
    is_visited: AtomicBool,
    /// Whether there is a visitor or a deferred drop. Entering tests only this.
    needs_care: Cell<bool>,
    has_visitor: Cell<bool>,
    /// Handles that a handler, an `Unpack` or a buffer's destructor has dropped.
    deferred: RefCell<VecDeque<DeferredDrop<T>>>,
}

/// Lowers a flag, in a panic too.
struct Raised<'a>(&'a AtomicBool);

impl<'a> Raised<'a> {
    #[inline(always)]
    fn new(flag: &'a AtomicBool) -> Self {
        flag.store(true, Relaxed);
        Self(flag)
    }
}

impl Drop for Raised<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

#[cold]
#[track_caller]
fn refuse_to_reenter() -> ! {
    panic!("the instance is already borrowed: it was used from inside one of its own calls")
}

impl<T> EngineCell<T> {
    pub(super) fn new(value: T) -> Self {
        let (is_entered, is_visited, needs_care, has_visitor, deferred) = Default::default();
        Self { value: UnsafeCell::new(value), is_entered, is_visited, needs_care, has_visitor, deferred }
    }

    pub(in crate::safe) fn as_ptr(&self) -> *mut T {
        self.value.get()
    }

    #[inline(always)]
    pub(super) fn enter<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        if self.is_entered.load(Relaxed) {
            refuse_to_reenter();
        }
        let _entered = Raised::new(&self.is_entered);
        if self.needs_care.get() {
            self.take_care();
        }
        // SAFETY: we were not inside, and no visitor is.
        action(unsafe { &mut *self.value.get() })
    }

    /// Unless the owner is inside already.
    pub(super) fn try_enter<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        (!self.is_entered.load(Relaxed)).then(|| self.enter(action))
    }

    pub(super) fn enter_or_defer<R>(&self, work: impl FnOnce(&mut T) -> R + 'static) {
        if !self.is_entered.load(Relaxed) {
            return drop(self.enter(work));
        }
        self.deferred.borrow_mut().push_back(Box::new(|value| drop(work(value))));
        self.needs_care.set(true);
    }

    #[cold]
    fn take_care(&self) {
        fence(SeqCst);
        while self.is_visited.load(Acquire) {
            std::thread::yield_now();
        }
        // A deferred drop may defer another, so the queue is not borrowed while one runs.
        let next = || self.deferred.borrow_mut().pop_front();
        // SAFETY: as in `enter`.
        std::iter::from_fn(next).for_each(|work| work(unsafe { &mut *self.value.get() }));
        self.needs_care.set(self.has_visitor.get());
    }

    pub(super) fn expect_visitor(&self) {
        self.has_visitor.set(true);
        self.needs_care.set(true);
    }

    /// Does `action` unless the owner is inside.
    ///
    /// # Safety
    ///
    /// The cell must be alive, and [expect](Self::expect_visitor) this one visitor. `action` may touch only what is `Send`.
    pub(super) unsafe fn visit(cell: *const Self, action: impl FnOnce(&mut T)) {
        // SAFETY: the caller's promise.
        let (is_entered, is_visited, value) =
            unsafe { (&(*cell).is_entered, &(*cell).is_visited, &(*cell).value) };
        let _visited = Raised::new(is_visited);
        fence(SeqCst);
        if !is_entered.load(Acquire) {
            // SAFETY: the owner is not inside, and waits if it comes.
            action(unsafe { &mut *value.get() });
        }
    }
}

impl<T> Drop for EngineCell<T> {
    fn drop(&mut self) {
        // A deferred drop may hold a buffer that the fabric is still using.
        self.enter(|_| ());
    }
}

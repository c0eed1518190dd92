//! Keeping invariants when the program's code panics inside ours.

#![forbid(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::task::Waker;

/// Runs `action` on `value` and, only if it panics, `mend` before the unwinding goes on.
#[inline(always)]
pub(crate) fn on_panic<T, R>(value: &mut T, action: impl FnOnce(&mut T) -> R, mend: impl FnMut(&mut T)) -> R {
    struct Guard<'a, T, F: FnMut(&mut T)>(&'a mut T, F);
    impl<T, F: FnMut(&mut T)> Drop for Guard<'_, T, F> {
        #[cold]
        fn drop(&mut self) {
            self.1(self.0);
        }
    }
    let guard = Guard(value, mend);
    let result = action(guard.0);
    std::mem::forget(guard);
    result
}

/// Runs `action`, and says whether it returned. A panic's payload is leaked, since dropping it may
/// panic again.
pub(crate) fn returns(action: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(action)).map_err(std::mem::forget).is_ok()
}

/// Wakes every waker. If one panics, the others are woken before that panic goes on.
pub(crate) fn wake_all(wakers: Vec<Waker>) {
    let mut wakers = wakers.into_iter();
    if let Err(payload) = catch_unwind(AssertUnwindSafe(|| wakers.by_ref().for_each(Waker::wake))) {
        wakers.for_each(|waker| _ = returns(|| waker.wake()));
        resume_unwind(payload);
    }
}

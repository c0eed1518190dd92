//! How the handles of one instance reach its engine.

use crate::Error;
use crate::backend::Backend;
use crate::bootstrap::Job;
use crate::engine::{Awaited, Engine, Hooks};
use crate::safe::progress::SafeHook;
use crate::safe::progress::sleepers::Sleepers;
use crate::safe::sharing::Visit;
use crate::safe::{Shared, Sharing, Unshared};
use crate::unwind::on_panic;

/// Everything that an instance owns.
pub(in crate::safe) struct Instance<B: Backend> {
    pub(in crate::safe) engine: Engine<B>,
    pub(in crate::safe) job: Job,
    pub(in crate::safe) hooks: Hooks<SafeHook>,
    pub(in crate::safe) sleepers: Sleepers<Awaited>,
}

impl<B: Backend> Instance<B> {
    #[inline(always)]
    pub(in crate::safe) fn run<R>(&mut self, action: impl FnOnce(&mut Self) -> R) -> R {
        self.sleepers.interrupt();
        // A panic in here, from a subscriber or a buffer's `drop`, may strike between posting a
        // borrowed buffer and guarding it. So the fabric is stopped before the unwinding goes on.
        on_panic(self, action, |instance| instance.engine.end(Error::Panicked))
    }
}

/// A counted reference to an instance. No hook or waker runs, and nobody sleeps, while it is entered.
pub(in crate::safe) struct Handle<B: Backend, S: Sharing>(S::Of<Instance<B>>);

// SAFETY: the lock lets in one thread at a time. Only the hook's type keeps an instance from being
// `Send`, and a shared instance takes no hook that is not.
unsafe impl<B: Backend> Send for Handle<B, Shared> {}
// SAFETY: as above.
unsafe impl<B: Backend> Sync for Handle<B, Shared> {}

impl<B: Backend, S: Sharing> Clone for Handle<B, S> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: Backend, S: Sharing> Handle<B, S> {
    pub(in crate::safe) fn new(instance: Instance<B>) -> Self {
        Self(S::new(instance))
    }

    #[inline(always)]
    pub(in crate::safe) fn is(&self, other: &Self) -> bool {
        S::same(&self.0, &other.0)
    }

    #[inline(always)]
    pub(in crate::safe) fn enter<R>(&self, action: impl FnOnce(&mut Instance<B>) -> R) -> R {
        S::with(
            &self.0,
            #[inline(always)]
            |instance| instance.run(action),
        )
    }

    #[inline(always)]
    pub(in crate::safe) fn engine<R>(&self, action: impl FnOnce(&mut Engine<B>) -> R) -> R {
        self.enter(
            #[inline(always)]
            |instance| action(&mut instance.engine),
        )
    }

    /// `None` if a thread is inside, which may be this one.
    pub(in crate::safe) fn try_enter<R>(&self, action: impl FnOnce(&mut Instance<B>) -> R) -> Option<R> {
        S::try_with(&self.0, |instance| instance.run(action))
    }

    /// The progress thread's way in.
    ///
    /// # Safety
    ///
    /// There may be one, which must run no hook. An unshared instance must outlive its last visit.
    pub(in crate::safe) unsafe fn visitor(&self) -> Visit<Instance<B>> {
        // SAFETY: the caller's promise, and only its hooks keep an instance from being `Send`.
        unsafe { S::visitor(&self.0) }
    }

    /// For a `drop`, which should not wait for another thread, and may happen inside the engine.
    pub(in crate::safe) fn enter_or_defer<R>(
        &self,
        work: impl FnOnce(&mut Instance<B>) -> R + Send + 'static,
    ) {
        S::enter_or_defer(&self.0, |instance| instance.run(work));
    }

    /// Whether another thread is waiting to enter.
    #[inline(always)]
    pub(in crate::safe) fn is_contended(&self) -> bool {
        S::is_contended(&self.0)
    }
}

impl<B: Backend> Handle<B, Unshared> {
    pub(super) fn engine_ptr(&self) -> *mut Engine<B> {
        // SAFETY: the cell's pointer is to a live instance, and no reference is made.
        unsafe { &raw mut (*self.0.as_ptr()).engine }
    }
}

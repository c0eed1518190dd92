//! The primitives that threads meet on. In this crate's unit tests they are loom's.

#[cfg(not(test))]
pub(super) use std::sync::{Condvar, Mutex, MutexGuard, atomic::AtomicU32};

#[cfg(test)]
pub(super) use loom::sync::{Condvar, Mutex, MutexGuard, atomic::AtomicU32};
/// It hands over to the longest waiter about every half millisecond, so no thread starves.
#[cfg(not(test))]
pub(super) use parking_lot::Mutex as FairMutex;

#[cfg(test)]
pub(super) struct FairMutex<T>(Mutex<T>);

#[cfg(test)]
impl<T> FairMutex<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }

    pub(super) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}

//! The primitives that threads meet on. In this crate's unit tests they are loom's.

#[cfg(not(test))]
pub(in crate::safe) use std::sync::{Condvar, Mutex, MutexGuard, atomic::AtomicU32};

#[cfg(test)]
pub(in crate::safe) use loom::sync::{Condvar, Mutex, MutexGuard, atomic::AtomicU32};
/// It hands over to the longest waiter about every half millisecond, so no thread starves.
#[cfg(not(test))]
pub(in crate::safe) use parking_lot::Mutex as FairMutex;

#[cfg(test)]
pub(in crate::safe) struct FairMutex<T>(Mutex<T>);

#[cfg(test)]
impl<T> FairMutex<T> {
    pub(in crate::safe) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(in crate::safe) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }

    pub(in crate::safe) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}

/// Starts a thread that nobody joins, and says whether there was one to be had.
pub(in crate::safe) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> bool {
    #[cfg(test)]
    use loom::thread::Builder;
    #[cfg(not(test))]
    use std::thread::Builder;
    Builder::new().name(name.into()).spawn(body).is_ok()
}

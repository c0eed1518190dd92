//! The primitives that threads meet on. In this crate's unit tests they are loom's.

use std::io;
#[cfg(not(test))]
pub(in crate::safe) use std::sync::{Condvar, Mutex, MutexGuard, atomic::AtomicU32};

#[cfg(test)]
pub(in crate::safe) use loom::sync::{Condvar, Mutex, MutexGuard, atomic::AtomicU32};
/// It hands over to the longest waiter about every half millisecond, so no thread starves.
#[cfg(not(test))]
pub(in crate::safe) use parking_lot::Mutex as FairMutex;

use crate::thread::Joined;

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

pub(in crate::safe) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<Option<Joined>> {
    // loom's models end their threads themselves.
    #[cfg(test)]
    return loom::thread::Builder::new().name(name.into()).spawn(body).map(|_| None);
    #[cfg(not(test))]
    Joined::spawn(name, body).map(Some)
}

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

/// A thread that is joined when this is dropped, so that it holds no lock of the allocator's if the program then forks.
pub(in crate::safe) struct Joined {
    /// loom's models end their threads themselves.
    thread: Option<std::thread::JoinHandle<()>>,
    /// A child of a fork does not have the thread.
    process: u32,
}

impl Drop for Joined {
    fn drop(&mut self) {
        let is_other = |thread: &std::thread::JoinHandle<()>| {
            self.process == std::process::id() && thread.thread().id() != std::thread::current().id()
        };
        drop(self.thread.take().filter(is_other).map(std::thread::JoinHandle::join));
    }
}

/// `None` if there is no thread to be had.
pub(in crate::safe) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Option<Joined> {
    #[cfg(test)]
    let thread = loom::thread::Builder::new().name(name.into()).spawn(body).ok().map(|_| None)?;
    #[cfg(not(test))]
    let thread = Some(std::thread::Builder::new().name(name.into()).spawn(body).ok()?);
    Some(Joined { thread, process: std::process::id() })
}

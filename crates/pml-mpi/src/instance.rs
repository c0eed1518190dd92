//! The process's one instance of the messaging layer, which is shared only if the program asks.

use std::cell::UnsafeCell;

use pml::raw::{Engine, Request};
use pml::{Fabric, Pml, Shared, Status};

use crate::abi::*;
use crate::failure::{Failure, Result, failure};

/// Something of an unshared instance, or its twin of a shared one.
pub(crate) enum Either<A, S> {
    Alone(A),
    Shared(S),
}

/// Evaluates the same expression on whichever it is. With `map`, the result is an `Either` too.
macro_rules! either {
    (map $value:expr, $inner:ident => $result:expr) => {
        match $value {
            $crate::instance::Either::Alone($inner) => $crate::instance::Either::Alone($result),
            $crate::instance::Either::Shared($inner) => $crate::instance::Either::Shared($result),
        }
    };
    ($value:expr, $inner:ident => $result:expr) => {
        match $value {
            $crate::instance::Either::Alone($inner) => $result,
            $crate::instance::Either::Shared($inner) => $result,
        }
    };
}

pub(crate) use either;

pub(crate) type Instance = Either<Pml, Pml<Fabric, Shared>>;

/// A static that the program's thread level guards, or the engine's lock.
pub(crate) struct Global<T>(UnsafeCell<T>);

// SAFETY: whoever reaches inside says why no other thread does.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> *mut T {
        self.0.get()
    }
}

static INSTANCE: Global<Option<Instance>> = Global::new(None);
/// The engine of an unshared instance, or null.
static ENGINE: Global<*mut Engine<Fabric>> = Global::new(std::ptr::null_mut());

/// # Safety
///
/// No other call may be under way, as the standard demands of init and finalize.
pub(crate) unsafe fn replace(instance: Option<Instance>) -> Option<Instance> {
    // SAFETY: the caller's promise.
    unsafe {
        *ENGINE.get() =
            if let Some(Either::Alone(pml)) = &instance { pml.engine_ptr() } else { std::ptr::null_mut() };
        INSTANCE.get().replace(instance)
    }
}

/// Whether MPI is running, and the program makes one call at a time. Only `export!` may conclude `ALONE` from it.
#[inline(always)]
pub(crate) fn is_alone() -> bool {
    // SAFETY: it changes only between calls.
    unsafe { !(*ENGINE.get()).is_null() }
}

/// Lends out the engine.
#[inline(always)]
pub(crate) fn engine<const ALONE: bool, R>(
    action: impl FnOnce(&mut Engine<Fabric>) -> Result<R>,
) -> Result<R> {
    // SAFETY: there is one, and no other call is under way.
    if ALONE { action(unsafe { &mut **ENGINE.get() }) } else { instance()?.engine(action) }
}

/// Waits for a request and completes it, while other threads go on.
#[inline(always)]
pub(crate) fn wait<const ALONE: bool>(request: Request) -> pml::Result<Status> {
    match ALONE {
        // SAFETY: as above.
        true => unsafe { &mut **ENGINE.get() }.wait(request),
        false => instance().map_err(|_| pml::Error::Finalized)?.wait(request),
    }
}

#[inline]
pub(crate) fn instance() -> Result<&'static Instance> {
    // SAFETY: it changes only between calls. An unshared one is used by one thread at a time.
    unsafe { (*INSTANCE.get()).as_ref() }.ok_or_else(not_running)
}

#[cold]
pub(crate) fn not_running() -> Box<Failure> {
    failure!(ERR_OTHER, "MPI has not been initialized, or has been finalized")
}

impl Instance {
    /// For whatever does not wait.
    #[inline(always)]
    pub(crate) fn engine<R>(&self, action: impl FnOnce(&mut Engine<Fabric>) -> R) -> R {
        match self {
            // SAFETY: no other call is under way.
            Either::Alone(pml) => action(unsafe { &mut *pml.engine_ptr() }),
            // SAFETY: nothing in this library replaces the engine.
            Either::Shared(pml) => unsafe { pml.with_engine(action) },
        }
    }

    pub(crate) fn wait(&self, request: Request) -> pml::Result<Status> {
        either!(self, pml => pml.wait_raw(request))
    }

    /// For a request that another thread may complete meanwhile.
    pub(crate) fn wait_without_completing(&self, request: Request) {
        if self.engine(|engine| engine.peek(request).is_none()) {
            self.first_finished(&[request], true);
        }
    }

    pub(crate) fn first_finished(&self, requests: &[Request], waits: bool) -> Option<usize> {
        either!(self, pml => pml.first_finished_raw(requests, waits))
    }

    /// If the fabric has failed, so has every request, and completing it will say so.
    pub(crate) fn progress(&self) {
        let _ = either!(self, pml => pml.progress());
    }
}

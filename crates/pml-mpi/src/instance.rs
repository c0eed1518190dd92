//! The process's one instance of the messaging layer, which is shared only if the program asks.

use pml::raw::{Engine, Request};
use pml::{Fabric, Pml, Shared, Status};

use crate::abi::*;
use crate::failure::{Failure, Result, failure};
use crate::state::Global;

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

static INSTANCE: Global<Option<Instance>> = Global::new(None);

/// # Safety
///
/// No other call may be under way, as the standard demands of init and finalize.
pub(crate) unsafe fn replace(instance: Option<Instance>) -> Option<Instance> {
    // SAFETY: the caller's promise.
    unsafe { INSTANCE.get().replace(instance) }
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
    #[inline]
    pub(crate) fn engine<R>(&self, action: impl FnOnce(&mut Engine<Fabric>) -> R) -> R {
        // SAFETY: nothing in this library replaces the engine.
        either!(self, pml => unsafe { pml.with_engine(action) })
    }

    pub(crate) fn wait(&self, request: Request) -> pml::Result<Status> {
        either!(self, pml => pml.wait_raw(request))
    }

    pub(crate) fn first_finished(&self, requests: &[Request], waits: bool) -> Option<usize> {
        either!(self, pml => pml.first_finished_raw(requests, waits))
    }

    /// If the fabric has failed, so has every request, and completing it will say so.
    pub(crate) fn progress(&self) {
        let _ = either!(self, pml => pml.progress());
    }
}

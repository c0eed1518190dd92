//! What the handles name.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use slab::Slab;

use crate::abi::*;

use crate::failure::{Failure, Result, failure};
use crate::point_to_point::{Attachment, Matched};
use crate::{comm, datatype, group, request};

/// The ABI keeps the numbers below this for predefined handles. Ours fit an `int`.
pub(crate) const FIRST_HANDLE: usize = 4096;

/// The objects of one kind.
pub(crate) struct Table<T> {
    kind: &'static str,
    /// The class of a bad handle.
    class: c_int,
    /// The predefined handles follow the null one.
    null: Handle,
    predefined: Vec<Option<T>>,
    made: Slab<T>,
}

impl<T> Table<T> {
    const fn new(kind: &'static str, class: c_int, null: Handle) -> Self {
        Self { kind, class, null, predefined: Vec::new(), made: Slab::new() }
    }

    pub(crate) fn predefine(&mut self, handle: Handle, object: T) {
        let index = handle.0 - self.null.0;
        self.predefined.resize_with(self.predefined.len().max(index + 1), || None);
        self.predefined[index] = Some(object);
    }

    pub(crate) fn insert(&mut self, object: T) -> Handle {
        Handle(FIRST_HANDLE + self.made.insert(object))
    }

    #[inline]
    pub(crate) fn get(&self, handle: Handle) -> Result<&T> {
        match handle.0.checked_sub(FIRST_HANDLE) {
            Some(index) => self.made.get(index),
            None => self.predefined.get(handle.0.wrapping_sub(self.null.0)).and_then(Option::as_ref),
        }
        .ok_or_else(|| self.refuse(handle))
    }

    pub(crate) fn get_mut(&mut self, handle: Handle) -> Result<&mut T> {
        self.get(handle)?;
        Ok(match handle.0.checked_sub(FIRST_HANDLE) {
            Some(index) => &mut self.made[index],
            None => self.predefined[handle.0 - self.null.0].as_mut().expect("it has just been found"),
        })
    }

    pub(crate) fn remove(&mut self, handle: Handle) -> Result<T> {
        self.get(handle)?;
        let index = handle.0.checked_sub(FIRST_HANDLE);
        index
            .map(|index| self.made.remove(index))
            .ok_or_else(|| failure!(self.class, "a predefined {} cannot be freed", self.kind))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.made.iter_mut().map(|(_, object)| object)
    }

    #[cold]
    fn refuse(&self, handle: Handle) -> Box<Failure> {
        crate::instance::instance().err().unwrap_or_else(|| match handle == self.null {
            true => failure!(self.class, "the {} is the null handle", self.kind),
            false => failure!(self.class, "{:#x} is no {}, or one that has been freed", handle.0, self.kind),
        })
    }
}

pub(crate) struct State {
    pub(crate) comms: Table<comm::Entry>,
    pub(crate) groups: Table<group::Group>,
    pub(crate) types: Table<datatype::Entry>,
    pub(crate) requests: Table<request::Entry>,
    pub(crate) messages: Table<Matched>,
    pub(crate) attachment: Option<Attachment>,
}

impl State {
    pub(crate) const EMPTY: Self = Self {
        comms: Table::new("communicator", ERR_COMM, COMM_NULL),
        groups: Table::new("group", ERR_GROUP, GROUP_NULL),
        types: Table::new("datatype", ERR_TYPE, DATATYPE_NULL),
        requests: Table::new("request", ERR_REQUEST, REQUEST_NULL),
        messages: Table::new("message", ERR_REQUEST, MESSAGE_NULL),
        attachment: None,
    };
}

/// A static that the program's thread level guards, or a lock of ours.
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

static STATE: Global<State> = Global::new(State::EMPTY);
static LOCK: Mutex<()> = Mutex::new(());
/// Whether calls may come at once: before init, after finalize, and with `MPI_THREAD_MULTIPLE`.
pub(crate) static CONCURRENT: AtomicBool = AtomicBool::new(true);

/// Lends out the state. `action` must not wait, call the program, or come back here.
#[inline]
pub(crate) fn state<R>(action: impl FnOnce(&mut State) -> R) -> R {
    let _lock =
        CONCURRENT.load(Ordering::Relaxed).then(|| LOCK.lock().unwrap_or_else(PoisonError::into_inner));
    // SAFETY: we hold the lock, or the program makes one call at a time.
    action(unsafe { &mut *STATE.get() })
}

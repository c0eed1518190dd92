//! What the handles name.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;

use pml::Fabric;
use pml::raw::Engine;
use slab::Slab;

use crate::abi::*;
use crate::attribute::Attributes;
use crate::collective::UserOperation;
use crate::failure::{Failure, Result, failure};
use crate::instance::{self, instance};
use crate::point_to_point::{Attachment, Matched};
use crate::session::Session;
use crate::window::Window;
use crate::{comm, datatype, group, request};

/// The ABI keeps the numbers below this for predefined handles. Ours fit an `int`.
pub(crate) const FIRST_HANDLE: usize = 4096;

/// Windows' handles start here, so that a call's error handler is found from its handle alone.
pub(crate) const FIRST_WINDOW: usize = 1 << 30;

/// The objects of one kind.
pub(crate) struct Table<T, const FIRST: usize = FIRST_HANDLE> {
    kind: &'static str,
    /// The class of a bad handle.
    class: c_int,
    /// The predefined handles follow the null one.
    null: Handle,
    predefined: Vec<Option<T>>,
    made: Slab<T>,
}

impl<T, const FIRST: usize> Table<T, FIRST> {
    const fn new(kind: &'static str, class: c_int, null: Handle) -> Self {
        Self { kind, class, null, predefined: Vec::new(), made: Slab::new() }
    }

    pub(crate) fn predefine(&mut self, handle: Handle, object: T) {
        let index = handle.0 - self.null.0;
        self.predefined.resize_with(self.predefined.len().max(index + 1), || None);
        self.predefined[index] = Some(object);
    }

    #[inline]
    pub(crate) fn insert(&mut self, object: T) -> Handle {
        Handle(FIRST + self.made.insert(object))
    }

    #[inline]
    pub(crate) fn get(&self, handle: Handle) -> Result<&T> {
        match handle.0.checked_sub(FIRST) {
            Some(index) => self.made.get(index),
            None => self.predefined.get(handle.0.wrapping_sub(self.null.0)).and_then(Option::as_ref),
        }
        .ok_or_else(|| self.refuse(handle))
    }

    pub(crate) fn get_mut(&mut self, handle: Handle) -> Result<&mut T> {
        self.get(handle)?;
        Ok(match handle.0.checked_sub(FIRST) {
            Some(index) => &mut self.made[index],
            None => self.predefined[handle.0 - self.null.0].as_mut().expect("it has just been found"),
        })
    }

    /// [`get_mut`](Self::get_mut) for a critical path, among those that the program has made.
    #[inline(always)]
    pub(crate) fn find(&mut self, handle: Handle) -> Option<&mut T> {
        self.made.get_mut(handle.0.wrapping_sub(FIRST))
    }

    #[inline]
    pub(crate) fn remove(&mut self, handle: Handle) -> Result<T> {
        self.made.try_remove(handle.0.wrapping_sub(FIRST)).ok_or_else(|| self.refuse_to_free(handle))
    }

    /// Whether `remove` would work.
    pub(crate) fn check_freeable(&self, handle: Handle) -> Result<()> {
        if self.made.contains(handle.0.wrapping_sub(FIRST)) {
            Ok(())
        } else {
            Err(self.refuse_to_free(handle))
        }
    }

    /// Those that the program has made.
    pub(crate) fn made(&self) -> impl Iterator<Item = (Handle, &T)> {
        self.made.iter().map(|(index, object)| (Handle(FIRST + index), object))
    }

    #[cold]
    fn refuse_to_free(&self, handle: Handle) -> Box<Failure> {
        self.get(handle)
            .err()
            .unwrap_or_else(|| failure!(self.class, "a predefined {} cannot be freed", self.kind))
    }

    #[cold]
    pub(crate) fn refuse(&self, handle: Handle) -> Box<Failure> {
        instance().err().unwrap_or_else(|| match handle == self.null {
            true => failure!(self.class, "the {} is the null handle", self.kind),
            false => failure!(self.class, "{:#x} is no {}, or one that has been freed", handle.0, self.kind),
        })
    }
}

/// What the critical path needs of each object, found by its number alone.
pub(crate) struct Column<T>(Vec<T>);

impl<T: Copy + Default> Column<T> {
    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        self.0.get(index)
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, index: usize, value: T) {
        *(match self.0.get_mut(index) {
            Some(place) => place,
            None => Self::grow(&mut self.0, index),
        }) = value;
    }

    #[cold]
    #[inline(never)]
    fn grow(values: &mut Vec<T>, index: usize) -> &mut T {
        values.resize(index + 1, T::default());
        &mut values[index]
    }
}

pub(crate) struct State {
    pub(crate) comms: Table<comm::Entry>,
    pub(crate) groups: Table<group::Entry>,
    pub(crate) types: Table<datatype::Entry>,
    /// Only those that are more than one request of the engine's.
    pub(crate) requests: Table<request::Composite>,
    /// What a partitioned request keeps, if its data has gaps.
    pub(crate) partitioned: BTreeMap<Handle, Box<datatype::Described>>,
    pub(crate) messages: Table<Matched>,
    pub(crate) operations: Table<UserOperation>,
    pub(crate) sessions: Table<Session>,
    pub(crate) windows: Table<Window, FIRST_WINDOW>,
    pub(crate) has_accumulators: bool,
    pub(crate) attributes: Attributes,
    /// The datatypes that have been freed, and keep their handles for a reduction's sake.
    pub(crate) freed_types: Vec<Handle>,
    /// The process's buffer for buffered sends.
    pub(crate) attachment: Option<Attachment>,
    /// By handle.
    pub(crate) endpoints: Column<Option<comm::Endpoint>>,
    pub(crate) runs: Column<datatype::Run>,
    /// By the engine's index of a request: its communicator, and its handle if that has been made an `int`.
    pub(crate) origins: Column<comm::Origin>,
    pub(crate) converted: Column<Handle>,
    pub(crate) freed: comm::Freed,
}

impl State {
    const EMPTY: Self = Self {
        comms: Table::new("communicator", ERR_COMM, COMM_NULL),
        groups: Table::new("group", ERR_GROUP, GROUP_NULL),
        types: Table::new("datatype", ERR_TYPE, DATATYPE_NULL),
        requests: Table::new("request", ERR_REQUEST, REQUEST_NULL),
        partitioned: BTreeMap::new(),
        messages: Table::new("message", ERR_REQUEST, MESSAGE_NULL),
        operations: Table::new("user operation", ERR_OP, OP_NULL),
        sessions: Table::new("session", ERR_SESSION, SESSION_NULL),
        windows: Table::new("window", ERR_WIN, WIN_NULL),
        has_accumulators: false,
        attributes: Attributes::NONE,
        freed_types: Vec::new(),
        attachment: None,
        endpoints: Column(Vec::new()),
        runs: Column(Vec::new()),
        origins: Column(Vec::new()),
        converted: Column(Vec::new()),
        freed: comm::Freed::NONE,
    };
}

/// Whoever has the engine has this too, so threads take one lock for both.
static STATE: instance::Global<State> = instance::Global::new(State::EMPTY);

/// Lends out the state and the engine. `action` must not call the program or come back here, and may wait only if `ALONE`.
#[inline(always)]
pub(crate) fn enter<const ALONE: bool, R>(
    action: impl FnOnce(&mut State, &mut Engine<Fabric>) -> Result<R>,
) -> Result<R> {
    // SAFETY: we have the engine.
    instance::engine::<ALONE, _>(
        #[inline(always)]
        |engine| action(unsafe { &mut *STATE.get() }, engine),
    )
}

/// The same for the state alone, which is empty before init and after finalize.
#[inline(always)]
pub(crate) fn state<R>(action: impl FnOnce(&mut State) -> R) -> R {
    if instance::is_alone() {
        // SAFETY: no other call is under way.
        return action(unsafe { &mut *STATE.get() });
    }
    let (mut action, mut result) = (Some(action), None);
    lend_shared(&mut |state| result = action.take().map(|action| action(state)));
    result.expect("it has been lent")
}

/// It is not generic, so that the lock is compiled once and not for each of hundreds of callers.
#[inline(never)]
fn lend_shared(action: &mut dyn FnMut(&mut State)) {
    let Ok(instance) = instance() else { return action(&mut { State::EMPTY }) };
    // SAFETY: we have the engine, here or further up the stack.
    let mut lend = || action(unsafe { &mut *STATE.get() });
    if IS_INSIDE_ENGINE.get() { lend() } else { instance.engine(|_| lend()) }
}

thread_local! {
    static IS_INSIDE_ENGINE: Cell<bool> = const { Cell::new(false) };
}

/// Runs a reduction's function of the program's, for a caller that has the engine. The function must not communicate, but
/// it may ask about a datatype or a communicator.
pub(crate) fn while_inside_engine(function: impl FnOnce()) {
    let before = IS_INSIDE_ENGINE.replace(true);
    function();
    IS_INSIDE_ENGINE.set(before);
}

/// # Safety
///
/// The instance must be gone.
pub(crate) unsafe fn clear() {
    // SAFETY: nothing else reaches it without an instance.
    drop(unsafe { STATE.get().replace(State::EMPTY) });
}

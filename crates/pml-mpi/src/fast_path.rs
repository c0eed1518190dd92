//! The fast path: contiguous messages on an intracommunicator, below `MPI_THREAD_MULTIPLE`.
//!
//! It has tables of its own, indexed by handle, in which anything else is missing; such a call gives
//! `None` and takes the general path. Its request is the engine's, with a bit set that no other
//! handle has, so starting one allocates nothing. Catching a panic would double what the path adds, so
//! here one aborts the process.

use std::ffi::c_int;

use pml::raw::{Buffer, Engine, Queue, Request};
use pml::{Fabric, Mode, Rank, Source, Tag, TagFilter};

use crate::abi::*;
use crate::arguments::{Memory, Ref, Statuses};
use crate::errhandler::{HandlerOwner, code};
use crate::failure::{Failure, Result};
use crate::state::Global;

const MARK: usize = 1 << 31;

struct Tables {
    /// Null if calls may come at once. The tables are then empty.
    engine: *mut Engine<Fabric>,
    queues: Vec<Option<Queue>>,
    /// The size of each committed type whose elements lie end to end from the buffer's address.
    sizes: Vec<u32>,
    /// By the engine's index of a request.
    handler_owners: Vec<HandlerOwner>,
    /// The same, only for a request that has been turned into an `int`.
    handles: Vec<Handle>,
}

const EMPTY: Tables = Tables {
    engine: std::ptr::null_mut(),
    queues: Vec::new(),
    sizes: Vec::new(),
    handler_owners: Vec::new(),
    handles: Vec::new(),
};
static TABLES: Global<Tables> = Global::new(EMPTY);

/// The tables, unless calls may come at once.
#[inline(always)]
fn alone() -> Option<&'static mut Tables> {
    // SAFETY: the program makes one call at a time, and no caller keeps the tables past its own use.
    unsafe { (!(*TABLES.get()).engine.is_null()).then(|| &mut *TABLES.get()) }
}

#[inline(always)]
fn set<T: Clone + Default>(table: &mut Vec<T>, index: usize, value: T) {
    #[cold]
    #[inline(never)]
    fn grow<T: Clone + Default>(table: &mut Vec<T>, index: usize, value: T) {
        table.resize(index, T::default());
        table.push(value);
    }
    match table.get_mut(index) {
        Some(place) => *place = value,
        None => grow(table, index, value),
    }
}

pub(crate) fn set_queue(comm: Handle, queue: Option<Queue>) {
    if let Some(tables) = alone() {
        set(&mut tables.queues, comm.0, queue);
    }
}

pub(crate) fn set_size(datatype: Handle, size: Option<usize>) {
    if let Some(tables) = alone() {
        set(&mut tables.sizes, datatype.0, size.and_then(|size| size.try_into().ok()).unwrap_or(0));
    }
}

pub(crate) fn on_comm_freed(comm: Handle, handler: Handle) {
    alone()
        .into_iter()
        .flat_map(|tables| &mut tables.handler_owners)
        .for_each(|handler_owner| handler_owner.on_comm_freed(comm, handler));
}

/// # Safety
///
/// No other call may be under way, and the engine must live until [`close`].
pub(crate) unsafe fn open(engine: *mut Engine<Fabric>) {
    // SAFETY: the caller's promise.
    unsafe { (*TABLES.get()).engine = engine };
}

/// # Safety
///
/// No other call may be under way.
pub(crate) unsafe fn close() {
    // SAFETY: the caller's promise.
    unsafe { *TABLES.get() = EMPTY };
}

/// The engine's request, if the handle is one of this path's.
#[inline(always)]
pub(crate) fn request(handle: Handle) -> Option<Request> {
    (handle.0 & MARK != 0).then(|| Request::from_bits((handle.0 ^ MARK) as u64))
}

pub(crate) fn handler_owner(request: Request) -> HandlerOwner {
    alone().and_then(|tables| tables.handler_owners.get(request.index()).copied()).unwrap_or_default()
}

pub(crate) fn to_int(handle: Handle) -> c_int {
    if let Some((request, tables)) = request(handle).zip(alone())
        && request.index() < tables.handler_owners.len()
    {
        set(&mut tables.handles, request.index(), handle);
    }
    handle.0 as c_int
}

pub(crate) fn from_int(number: c_int) -> Handle {
    let handle = Handle(number as u32 as usize);
    request(handle).and_then(|request| alone()?.handles.get(request.index()).copied()).unwrap_or(handle)
}

/// A call's queue and buffer. There is one only if the tables have an engine.
pub(crate) struct Call {
    function: &'static str,
    comm: Handle,
    queue: Queue,
    buffer: Buffer,
}

#[inline(always)]
pub(crate) fn call(
    function: &'static str,
    buf: Memory,
    count: Wide,
    datatype: Handle,
    comm: Handle,
) -> Option<Call> {
    // SAFETY: if calls may come at once, nothing changes the tables.
    let tables = unsafe { &*TABLES.get() };
    let (queue, size) = ((*tables.queues.get(comm.0)?)?, *tables.sizes.get(datatype.0)?);
    // The product of these cannot overflow.
    let count = i32::try_from(count).ok().and_then(|count| u32::try_from(count).ok())?;
    let buffer = Buffer::new(buf.at(0), count as usize * size as usize);
    if size == 0 || buf.address() < Memory::LOWEST {
        unusual();
        return None;
    }
    Some(Call { function, comm, queue, buffer })
}

/// Marks a branch, so that the compiler tests each of its conditions with a jump of its own.
#[cold]
#[inline(always)]
fn unusual() {}

/// The engine checks the upper bounds.
#[inline(always)]
fn address(dest: c_int, tag: c_int) -> Option<(Rank, Tag)> {
    if dest < 0 || tag < 0 {
        unusual();
        return None;
    }
    Some((Rank(dest as u32), Tag(tag as u32)))
}

#[inline(always)]
fn pattern(source: c_int, tag: c_int) -> Option<(Source, TagFilter)> {
    let source = if source >= 0 {
        Source::from(source as u32)
    } else {
        (source == ANY_SOURCE).then_some(Source::Any)?
    };
    Some((
        source,
        if tag >= 0 { TagFilter::from(tag as u32) } else { (tag == ANY_TAG).then_some(TagFilter::Any)? },
    ))
}

impl Call {
    /// # Safety
    ///
    /// The engine must be let go before an error handler runs.
    #[inline(always)]
    unsafe fn engine(&self) -> &'static mut Engine<Fabric> {
        // SAFETY: the program makes one call at a time.
        unsafe { &mut *(*TABLES.get()).engine }
    }

    #[inline(always)]
    fn finish(self, result: Result<()>) -> Option<c_int> {
        Some(code(self.function, self.comm, result))
    }

    #[inline(always)]
    fn publish(self, started: pml::Result<Request>, handle: Ref<Handle>) -> Option<c_int> {
        let request = match started {
            Ok(request) => request,
            Err(error) => return self.finish(Err(error.into())),
        };
        // SAFETY: as for the engine.
        set(unsafe { &mut (*TABLES.get()).handler_owners }, request.index(), HandlerOwner::on(self.comm));
        self.finish(handle.set(Handle(request.to_bits() as usize | MARK)))
    }

    #[inline(always)]
    pub(crate) fn send(self, dest: c_int, tag: c_int) -> Option<c_int> {
        let (dest, tag) = address(dest, tag)?;
        // SAFETY: the program lends the buffer as MPI says.
        let sent = unsafe { self.engine().send(self.queue, self.buffer, dest.into(), tag, Mode::Standard) };
        self.finish(sent.map_err(Into::into))
    }

    #[inline(always)]
    pub(crate) fn isend(self, dest: c_int, tag: c_int, handle: Ref<Handle>) -> Option<c_int> {
        let (dest, tag) = address(dest, tag).filter(|_| !handle.is_null())?;
        // SAFETY: as for `send`.
        let started =
            unsafe { self.engine().isend(self.queue, self.buffer, dest.into(), tag, Mode::Standard) };
        self.publish(started, handle)
    }

    #[inline(always)]
    pub(crate) fn recv(self, source: c_int, tag: c_int, status: Statuses) -> Option<c_int> {
        let (source, tag) = pattern(source, tag)?;
        // SAFETY: as for `send`.
        let received = unsafe { self.engine().recv(self.queue, self.buffer, source, tag) };
        self.finish(status.write_result(received, 0))
    }

    #[inline(always)]
    pub(crate) fn irecv(self, source: c_int, tag: c_int, handle: Ref<Handle>) -> Option<c_int> {
        match address(source, tag) {
            _ if handle.is_null() => None,
            // A copy for each case lets the compiler drop the engine's tests for wildcards.
            Some((source, tag)) => self.post(source.into(), tag.into(), handle),
            None => pattern(source, tag).and_then(|(source, tag)| self.post(source, tag, handle)),
        }
    }

    #[inline(always)]
    fn post(self, source: Source, tag: TagFilter, handle: Ref<Handle>) -> Option<c_int> {
        // SAFETY: as for `send`.
        let started = unsafe { self.engine().irecv(self.queue, self.buffer, source, tag) };
        self.publish(started, handle)
    }
}

/// Completes a request, if it is one of this path's.
#[inline(always)]
pub(crate) fn complete(handle: &mut Handle, status: Statuses) -> Option<Result<()>> {
    let (request, engine) = (request(*handle)?, alone()?.engine);
    *handle = REQUEST_NULL;
    // SAFETY: the program makes one call at a time.
    let reported = status.write_result(unsafe { &mut *engine }.wait(request), 0);
    Some(reported.map_err(|failure| Failure::handled_by(failure, handler_owner(request))))
}

/// The same, only if that is [quick](Engine::complete_quickly). Says whether it was.
#[inline(always)]
pub(crate) fn complete_quickly(handle: &mut Handle, status: Statuses) -> bool {
    let Some(request) = request(*handle) else { return false };
    let Some(tables) = alone() else {
        unusual();
        return false;
    };
    // SAFETY: the program makes one call at a time.
    let Some(found) = unsafe { &mut *tables.engine }.complete_quickly(request) else { return false };
    *handle = REQUEST_NULL;
    status.fill(found, 0);
    true
}

#[inline(always)]
pub(crate) fn wait(handle: Ref<Handle>, status: Statuses) -> Option<c_int> {
    let is_complete = !handle.is_null()
        && handle.update(
            #[inline(always)]
            |handle| complete_quickly(handle, status),
        );
    is_complete.then_some(SUCCESS)
}

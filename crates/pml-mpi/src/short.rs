//! The short path: contiguous messages on an intracommunicator, below `MPI_THREAD_MULTIPLE`.
//!
//! It has tables of its own, indexed by handle, in which anything else is missing; such a call gives
//! `None` and takes the general path. Its request is the engine's, with a bit set that no other
//! handle has, so starting one allocates nothing.

use std::ffi::c_int;

use pml::raw::{Buffer, Engine, Queue, Request};
use pml::{Fabric, Mode, Pml, Rank, Source, Tag, TagFilter};

use crate::abi::*;
use crate::arguments::{Memory, Ref, Statuses};
use crate::errhandler::{Blame, guard};
use crate::failure::{Failure, Result};
use crate::instance::{Either, current};
use crate::state::Global;

const MARK: usize = 1 << 31;

struct Tables {
    queues: Vec<Option<Queue>>,
    /// The size of each committed type whose elements lie end to end from the buffer's address.
    sizes: Vec<u32>,
    /// By the engine's index of a request.
    notes: Vec<Note>,
}

#[derive(Clone, Copy, Default)]
struct Note {
    blame: Blame,
    /// Kept only for a request that has been turned into an `int`.
    handle: Handle,
}

const EMPTY: Tables = Tables { queues: Vec::new(), sizes: Vec::new(), notes: Vec::new() };
static TABLES: Global<Tables> = Global::new(EMPTY);

/// The instance and the tables, unless calls may come at once.
#[inline(always)]
fn alone() -> Option<(&'static Pml, &'static mut Tables)> {
    // SAFETY: the program makes one call at a time, and no caller keeps the tables past its own use.
    if let Some(Either::Alone(pml)) = current() { Some((pml, unsafe { &mut *TABLES.get() })) } else { None }
}

#[inline(always)]
fn entry<T: Clone + Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    #[cold]
    fn grow<T: Clone + Default>(table: &mut Vec<T>, index: usize) -> &mut T {
        table.resize(index + 1, T::default());
        &mut table[index]
    }
    if index < table.len() { &mut table[index] } else { grow(table, index) }
}

pub(crate) fn set_queue(comm: Handle, queue: Option<Queue>) {
    if let Some((_, tables)) = alone() {
        *entry(&mut tables.queues, comm.0) = queue;
    }
}

pub(crate) fn set_size(datatype: Handle, size: Option<usize>) {
    if let Some((_, tables)) = alone() {
        *entry(&mut tables.sizes, datatype.0) = size.and_then(|size| size.try_into().ok()).unwrap_or(0);
    }
}

pub(crate) fn outlive(comm: Handle, handler: Handle) {
    alone()
        .into_iter()
        .flat_map(|(_, tables)| &mut tables.notes)
        .for_each(|note| note.blame.outlive(comm, handler));
}

pub(crate) fn forget_all() {
    // SAFETY: only finalize calls it.
    unsafe { *TABLES.get() = EMPTY };
}

/// The engine's request, if the handle is one of this path's.
#[inline(always)]
pub(crate) fn request(handle: Handle) -> Option<Request> {
    (handle.0 & MARK != 0).then(|| Request::from_bits((handle.0 ^ MARK) as u64))
}

fn note(request: Request) -> Option<&'static mut Note> {
    alone()?.1.notes.get_mut(request.index())
}

pub(crate) fn blame(request: Request) -> Blame {
    note(request).map(|note| note.blame).unwrap_or_default()
}

pub(crate) fn to_int(handle: Handle) -> c_int {
    if let Some(note) = request(handle).and_then(note) {
        note.handle = handle;
    }
    handle.0 as c_int
}

pub(crate) fn from_int(number: c_int) -> Handle {
    let handle = Handle(number as u32 as usize);
    request(handle).and_then(note).map_or(handle, |note| note.handle)
}

/// A call's instance, queue and buffer.
pub(crate) struct Call {
    function: &'static str,
    pml: &'static Pml,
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
    let (pml, tables) = alone()?;
    let (queue, size) = ((*tables.queues.get(comm.0)?)?, *tables.sizes.get(datatype.0)?);
    // The product of these cannot overflow.
    let count = i32::try_from(count).ok().and_then(|count| u32::try_from(count).ok())?;
    let buffer = Buffer::new(buf.at(0), count as usize * size as usize);
    (size != 0 && buf.address() >= Memory::LOWEST).then_some(Call { function, pml, comm, queue, buffer })
}

/// The engine checks the upper bounds.
#[inline(always)]
fn address(dest: c_int, tag: c_int) -> Option<(Rank, Tag)> {
    (dest | tag >= 0).then_some((Rank(dest as u32), Tag(tag as u32)))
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
    #[inline(always)]
    fn run(&self, action: impl FnOnce(&mut Engine<Fabric>) -> Result<()>) -> Option<c_int> {
        // SAFETY: no action replaces the engine.
        Some(guard(
            self.function,
            self.comm,
            #[inline(always)]
            || unsafe { self.pml.with_engine(action) },
        ))
    }

    #[inline(always)]
    fn start(
        &self,
        handle: Ref<Handle>,
        start: impl FnOnce(&mut Engine<Fabric>) -> pml::Result<Request>,
    ) -> Option<c_int> {
        if handle.is_null() {
            return None;
        }
        self.run(
            #[inline(always)]
            |engine| {
                let request = start(engine)?;
                // SAFETY: a call exists only where `alone` gives the tables.
                entry(unsafe { &mut (*TABLES.get()).notes }, request.index()).blame = Blame::on(self.comm);
                handle.set(Handle(request.to_bits() as usize | MARK))
            },
        )
    }

    #[inline(always)]
    pub(crate) fn send(self, dest: c_int, tag: c_int) -> Option<c_int> {
        let (dest, tag) = address(dest, tag)?;
        // SAFETY: the program lends the buffer as MPI says.
        self.run(
            #[inline(always)]
            |engine| Ok(unsafe { engine.send(self.queue, self.buffer, dest.into(), tag, Mode::Standard) }?),
        )
    }

    #[inline(always)]
    pub(crate) fn isend(self, dest: c_int, tag: c_int, handle: Ref<Handle>) -> Option<c_int> {
        let (dest, tag) = address(dest, tag)?;
        // SAFETY: as for `send`.
        self.start(
            handle,
            #[inline(always)]
            |engine| unsafe { engine.isend(self.queue, self.buffer, dest.into(), tag, Mode::Standard) },
        )
    }

    #[inline(always)]
    pub(crate) fn recv(self, source: c_int, tag: c_int, status: Statuses) -> Option<c_int> {
        let (source, tag) = pattern(source, tag)?;
        // SAFETY: as for `send`.
        self.run(
            #[inline(always)]
            |engine| status.report(unsafe { engine.recv(self.queue, self.buffer, source, tag) }, 0),
        )
    }

    #[inline(always)]
    pub(crate) fn irecv(self, source: c_int, tag: c_int, handle: Ref<Handle>) -> Option<c_int> {
        let (source, tag) = pattern(source, tag)?;
        // SAFETY: as for `send`.
        self.start(
            handle,
            #[inline(always)]
            |engine| unsafe { engine.irecv(self.queue, self.buffer, source, tag) },
        )
    }
}

/// Completes a request, if it is one of this path's.
#[inline(always)]
pub(crate) fn complete(handle: &mut Handle, status: Statuses) -> Option<Result<()>> {
    let (request, (pml, _)) = (request(*handle)?, alone()?);
    *handle = REQUEST_NULL;
    // SAFETY: it does not replace the engine.
    let reported = unsafe {
        pml.with_engine(
            #[inline(always)]
            |engine| status.report(engine.wait(request), 0),
        )
    };
    Some(reported.map_err(|failure| Failure::blaming(failure, blame(request))))
}

#[inline(always)]
pub(crate) fn wait(function: &'static str, handle: Ref<Handle>, status: Statuses) -> Option<c_int> {
    if handle.is_null() || request(handle.get()).is_none() || alone().is_none() {
        return None;
    }
    Some(guard(
        function,
        COMM_NULL,
        #[inline(always)]
        || {
            handle
                .update(
                    #[inline(always)]
                    |handle| complete(handle, status),
                )
                .unwrap_or(Ok(()))
        },
    ))
}

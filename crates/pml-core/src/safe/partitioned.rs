//! Partitioned sends and receives, which own their elements.
//!
//! The fabric uses some partitions while the program has others, so no reference is made to all of the buffer unless the request is inactive.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;

use bytemuck::Pod;

use crate::backend::{Backend, Buffer};
use crate::engine::{Driver, Engine};
use crate::safe::instance::handle::Handle;
use crate::safe::{Comm, Failed, Sharing, Unshared};
use crate::{Dest, Error, Result, Source, Status, Tag, raw};

/// A box that the fabric may point into.
struct Elements<T>(NonNull<[T]>);

// SAFETY: it owns its elements as a box does.
unsafe impl<T: Send> Send for Elements<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Elements<T> {}

impl<T> Drop for Elements<T> {
    fn drop(&mut self) {
        // SAFETY: it was a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// Elements that neither the fabric nor another handle has. A reference would still count as borrowed inside the call that lets them leave.
struct Lent<'a, T>(NonNull<[T]>, PhantomData<&'a mut [T]>);

// SAFETY: it is as a `&mut [T]`.
unsafe impl<T: Send> Send for Lent<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Lent<'_, T> {}

struct Partitioned<T: Pod + Send, B: Backend, S: Sharing> {
    handle: Handle<B, S>,
    raw: raw::Request,
    elements: Elements<T>,
    partitions: usize,
    is_active: bool,
}

impl<T: Pod + Send, B: Backend, S: Sharing> Partitioned<T, B, S> {
    fn new(
        handle: &Handle<B, S>,
        mut buffer: Vec<T>,
        partitions: usize,
        make: impl FnOnce(&mut Engine<B>, Buffer) -> Result<raw::Request>,
    ) -> Result<Self, Failed<Vec<T>>> {
        if !buffer.len().is_multiple_of(partitions) {
            return Err(Failed {
                error: Error::Partition("the buffer does not divide into that many partitions"),
                buffer,
            });
        }
        let elements = Elements(NonNull::from(Box::leak(std::mem::take(&mut buffer).into_boxed_slice())));
        match handle.engine(|engine| make(engine, Buffer::of(elements.0.as_ptr()))) {
            Ok(raw) => Ok(Self { handle: handle.clone(), raw, elements, partitions, is_active: false }),
            // SAFETY: the fabric does not have them.
            Err(error) => Err(Failed { error, buffer: unsafe { elements.0.as_ref() }.to_vec() }),
        }
    }

    fn start(&mut self) -> Result<()> {
        self.handle.engine(|engine| engine.start(self.raw)).map(|()| self.is_active = true)
    }

    fn wait(&mut self) -> Result<Status> {
        let result = self.handle.finish_blocking(self.raw);
        self.is_active = false;
        result
    }

    fn has_finished(&self) -> bool {
        !self.is_active || self.handle.driver().take_or_try_once(|engine| engine.peek(self.raw)).is_some()
    }

    /// Its index must be one.
    fn partition(&self, index: usize) -> NonNull<[T]> {
        let len = self.elements.0.len() / self.partitions;
        // SAFETY: that is within the buffer.
        NonNull::slice_from_raw_parts(unsafe { self.elements.0.cast::<T>().add(index * len) }, len)
    }

    fn buffer(&mut self) -> Result<&mut [T]> {
        // SAFETY: the fabric is not using it, and cannot be started on it while `self` is borrowed.
        if self.is_active { Err(Error::StillActive) } else { Ok(unsafe { self.elements.0.as_mut() }) }
    }
}

impl<T: Pod + Send, B: Backend, S: Sharing> Drop for Partitioned<T, B, S> {
    fn drop(&mut self) {
        let (raw, elements) = (
            self.raw,
            std::mem::replace(&mut self.elements, Elements(NonNull::from(Box::leak(Box::default())))),
        );
        self.handle.enter_or_defer(move |instance| {
            // If this fails it goes on, which is safe: the engine keeps its buffer.
            let _ = instance.engine.cancel(raw);
            instance.engine.try_complete(raw);
            instance.engine.free_and_keep(raw, Box::new(elements));
        });
    }
}

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Makes a persistent send of `data` in equal `partitions`, which leave as they become ready. It matches the
    /// [`precv_init`](Self::precv_init) that `dest` makes at the same place in its order for this rank and `tag`, and no other receive.
    /// Like a collective, it fails when any member dies.
    #[doc(alias = "MPI_Psend_init")]
    pub fn psend_init<T: Pod + Send>(
        &self,
        data: Vec<T>,
        partitions: usize,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<PartitionedSend<T, B, S>, Failed<Vec<T>>> {
        let (dest, tag) = (dest.into(), tag.into());
        // SAFETY: a partition is lent out only until it is ready, and the engine inherits the buffer.
        let request = Partitioned::new(&self.handle, data, partitions, |engine, data| unsafe {
            engine.psend_init(self.queue, data, partitions, dest, tag)
        })?;
        Ok(PartitionedSend { request, is_ready: vec![true; partitions] })
    }

    /// Makes its receive, whose `partitions` need not be the sender's. It has no wildcards, so its `source` is a rank or the null process.
    #[doc(alias = "MPI_Precv_init")]
    pub fn precv_init<T: Pod + Send>(
        &self,
        buffer: Vec<T>,
        partitions: usize,
        source: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<PartitionedRecv<T, B, S>, Failed<Vec<T>>> {
        let (source, tag) = (source.into(), tag.into());
        // SAFETY: a partition is lent out only once it has arrived, and the engine inherits the buffer.
        Partitioned::new(&self.handle, buffer, partitions, |engine, buffer| unsafe {
            engine.precv_init(self.queue, buffer, partitions, source, tag)
        })
        .map(PartitionedRecv)
    }
}

/// A persistent send whose partitions leave as they become ready. If it is dropped before all are, the rest never leave.
#[must_use = "a persistent request does nothing until it is started"]
pub struct PartitionedSend<T: Pod + Send, B: Backend, S: Sharing = Unshared> {
    request: Partitioned<T, B, S>,
    is_ready: Vec<bool>,
}

impl<T: Pod + Send, B: Backend, S: Sharing> PartitionedSend<T, B, S> {
    /// Starts it, with no partition ready. It is an error if it is active.
    #[doc(alias = "MPI_Start")]
    pub fn start(&mut self) -> Result<()> {
        self.request.start().map(|()| self.is_ready.fill(false))
    }

    /// The partitions of this start that are not ready yet. On a shared instance each can go to a thread of its own.
    pub fn partitions(&mut self) -> impl Iterator<Item = Partition<'_, T, B, S>> {
        let (request, unready) =
            (&self.request, self.is_ready.iter_mut().enumerate().filter(|(_, is_ready)| !**is_ready));
        unready.map(move |(index, is_ready)| {
            let elements = Lent(request.partition(index), PhantomData);
            Partition { handle: &request.handle, raw: request.raw, index, elements, is_ready }
        })
    }

    /// Marks the remaining partitions as ready, and waits until all have left. If it is inactive, returns at once.
    #[doc(alias = "MPI_Wait")]
    pub fn wait(&mut self) -> Result<Status> {
        let mut next = 0;
        for run in self.is_ready.chunk_by_mut(bool::eq) {
            next += run.len();
            if !run[0] {
                run.fill(true);
                self.request.handle.pready(self.request.raw, next - run.len()..next)?;
            }
        }
        self.request.wait()
    }

    /// Makes progress, and completes it if all its partitions have left. It marks none as ready.
    #[doc(alias = "MPI_Test")]
    pub fn test(&mut self) -> Result<Option<Status>> {
        self.request.has_finished().then(|| self.wait()).transpose()
    }

    /// All the elements, unless it is active.
    pub fn buffer_mut(&mut self) -> Result<&mut [T]> {
        self.request.buffer()
    }
}

/// The elements of one partition, until it is marked as ready.
#[must_use = "a partition leaves only when it is marked as ready, or its send is waited for"]
pub struct Partition<'a, T, B: Backend, S: Sharing = Unshared> {
    handle: &'a Handle<B, S>,
    raw: raw::Request,
    index: usize,
    elements: Lent<'a, T>,
    is_ready: &'a mut bool,
}

impl<T, B: Backend, S: Sharing> Partition<'_, T, B, S> {
    /// Its place among its send's.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Lets it leave. This never waits for another thread: if one is inside the instance, that sends it. Waiting for the send gives any error.
    #[doc(alias = "MPI_Pready")]
    pub fn ready(self) {
        let Self { handle, raw, index, is_ready, .. } = self;
        *is_ready = true;
        handle.enter_or_defer(move |instance| instance.engine.pready_or_fail(raw, index..index + 1));
    }
}

impl<T, B: Backend, S: Sharing> Deref for Partition<'_, T, B, S> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: see `Lent`.
        unsafe { self.elements.0.as_ref() }
    }
}

impl<T, B: Backend, S: Sharing> DerefMut for Partition<'_, T, B, S> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: see `Lent`.
        unsafe { self.elements.0.as_mut() }
    }
}

/// A persistent receive whose partitions can be read as they arrive.
#[must_use = "a persistent request does nothing until it is started"]
pub struct PartitionedRecv<T: Pod + Send, B: Backend, S: Sharing = Unshared>(Partitioned<T, B, S>);

impl<T: Pod + Send, B: Backend, S: Sharing> PartitionedRecv<T, B, S> {
    /// Starts it. It is an error if it is active.
    #[doc(alias = "MPI_Start")]
    pub fn start(&mut self) -> Result<()> {
        self.0.start()
    }

    /// A partition's elements, if they have arrived. If they have not, it makes progress and looks again.
    #[doc(alias = "MPI_Parrived")]
    pub fn arrived(&self, partition: usize) -> Result<Option<&[T]>> {
        let look = |engine: &mut Engine<B>| {
            engine.parrived(self.0.raw, partition).map(|is_there| is_there.then_some(())).transpose()
        };
        // SAFETY: the fabric is done with it, and cannot be started on it while `self` is borrowed.
        Ok(self
            .0
            .handle
            .driver()
            .take_or_try_once(look)
            .transpose()?
            .map(|()| unsafe { self.0.partition(partition).as_ref() }))
    }

    /// Waits until all have arrived. If it is inactive, returns an empty status at once.
    #[doc(alias = "MPI_Wait")]
    pub fn wait(&mut self) -> Result<Status> {
        self.0.wait()
    }

    /// Makes progress, and completes it if all its partitions have arrived.
    #[doc(alias = "MPI_Test")]
    pub fn test(&mut self) -> Result<Option<Status>> {
        self.0.has_finished().then(|| self.wait()).transpose()
    }

    /// All the elements, unless it is active.
    pub fn buffer_mut(&mut self) -> Result<&mut [T]> {
        self.0.buffer()
    }
}

impl<B: Backend, S: Sharing> Handle<B, S> {
    /// If another thread is inside the instance, it gets the work, and the request any error.
    pub(super) fn pready(&self, request: raw::Request, partitions: Range<usize>) -> Result<()> {
        self.try_enter(|instance| instance.engine.pready(request, partitions.clone())).unwrap_or_else(|| {
            self.enter_or_defer(move |instance| instance.engine.pready_or_fail(request, partitions));
            Ok(())
        })
    }
}

impl<T: Pod + Send, B: Backend, S: Sharing> fmt::Debug for PartitionedSend<T, B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PartitionedSend({} partitions)", self.request.partitions)
    }
}

impl<T: Pod + Send, B: Backend, S: Sharing> fmt::Debug for PartitionedRecv<T, B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PartitionedRecv({} partitions)", self.0.partitions)
    }
}

impl<T, B: Backend, S: Sharing> fmt::Debug for Partition<'_, T, B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Partition").field(&self.index).finish()
    }
}

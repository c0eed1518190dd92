//! Puts, gets and atomics on a peer's region.

use std::fmt;

use crate::backend::Backend;
use crate::data::{Atomic, Buffer, Descriptor, RemoteLayout, Word};
use crate::safe::buffers::Held;
use crate::safe::instance::handle::Handle;
use crate::safe::requests::operation::Operation;
use crate::safe::{Failed, Pml, RecvBuffer, Request, SendBuffer, Sharing, Unshared};
use crate::{Result, raw};

impl<B: Backend, S: Sharing> Pml<B, S> {
    /// Opens a peer's region for one-sided operations.
    ///
    /// # Safety
    ///
    /// With [`Limits::guards_regions`](crate::Limits::guards_regions), as on Portals, there is nothing
    /// to promise. UCX would write to whatever has taken a region's place. So there, the descriptor
    /// must be one that its owner made, and the region must stay registered from now until the last
    /// operation on it has been flushed.
    pub unsafe fn open_remote(&self, descriptor: &Descriptor) -> Result<Remote<B, S>> {
        let handle = self.world.handle.clone();
        // SAFETY: the caller's promise.
        let id = handle.engine(|engine| unsafe { engine.open_remote(descriptor) })?;
        Ok(Remote { handle, id })
    }
}

/// A peer's region. Its operations cannot be cancelled, and go on when they or this are dropped. They may need the peer to be
/// making progress. Only atomics and accumulates keep their order, and only with [`Access::ACCUMULATE`](crate::one_sided::Access::ACCUMULATE).
pub struct Remote<B: Backend, S: Sharing = Unshared> {
    pub(super) handle: Handle<B, S>,
    pub(super) id: raw::Remote,
}

impl<B: Backend, S: Sharing> Remote<B, S> {
    /// Starts to write `data` from byte `offset` on. The request finishes when `data` may be
    /// reused; only a [`flush`](Self::flush) says that it has arrived.
    #[doc(alias = "MPI_Put")]
    pub fn put<T: SendBuffer + Send>(&self, offset: usize, data: T) -> Result<Request<T, B, S>, Failed<T>> {
        self.put_at(offset, data)
    }

    /// A [`put`](Self::put) to any places of the region.
    pub fn put_at<T: SendBuffer + Send>(
        &self,
        at: impl Into<RemoteLayout>,
        data: T,
    ) -> Result<Request<T, B, S>, Failed<T>> {
        let at = at.into();
        // SAFETY: the request keeps the operation until it has finished, or hands it to the engine.
        Operation::start(&self.handle, Held::for_send(data), |engine, data| unsafe {
            engine.put_at(self.id, at, data)
        })
        .map(Request::new)
    }

    /// Starts to fill all of `buffer` from byte `offset` on.
    #[doc(alias = "MPI_Get")]
    pub fn get<T: RecvBuffer + Send>(&self, offset: usize, buffer: T) -> Result<Request<T, B, S>, Failed<T>> {
        self.get_at(offset, buffer)
    }

    /// A [`get`](Self::get) from any places of the region.
    pub fn get_at<T: RecvBuffer + Send>(
        &self,
        at: impl Into<RemoteLayout>,
        buffer: T,
    ) -> Result<Request<T, B, S>, Failed<T>> {
        let at = at.into();
        // SAFETY: as for `put_at`.
        Operation::start(&self.handle, Held::for_recv(buffer), |engine, buffer| unsafe {
            engine.get_at(self.id, at, buffer)
        })
        .map(Request::new)
    }

    /// Starts an atomic on the aligned word at byte `offset`. The request finishes when it has taken effect.
    pub fn atomic<T: Word>(&self, offset: usize, what: Atomic<T>) -> Result<Request<(), B, S>> {
        // SAFETY: it has no buffer.
        let started = Operation::start(&self.handle, Held::nothing(), |engine, _| unsafe {
            engine.atomic(self.id, offset, what, Buffer::EMPTY)
        });
        Ok(Request::new(started?))
    }

    /// The same, and the request gives the word as it was.
    #[doc(alias("MPI_Fetch_and_op", "MPI_Compare_and_swap"))]
    pub fn fetch_atomic<T: Word>(&self, offset: usize, what: Atomic<T>) -> Result<Request<[T; 1], B, S>> {
        // SAFETY: as for `put_at`.
        let started = Operation::start(&self.handle, Held::for_recv([T::zeroed()]), |engine, old| unsafe {
            engine.atomic(self.id, offset, what, old)
        });
        Ok(Request::new(started?))
    }

    /// A request that finishes when every earlier operation on any region of this one's owner has taken effect, there and here.
    #[doc(alias = "MPI_Win_flush")]
    pub fn flush(&self) -> Result<Request<(), B, S>> {
        let started = Operation::start(&self.handle, Held::nothing(), |engine, _| engine.flush(self.id));
        Ok(Request::new(started?))
    }
}

impl<B: Backend, S: Sharing> Drop for Remote<B, S> {
    fn drop(&mut self) {
        let id = self.id;
        // An error means that the instance has ended.
        self.handle.enter_or_defer(move |instance| drop(instance.engine.close_remote(id)));
    }
}

impl<B: Backend, S: Sharing> fmt::Debug for Remote<B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").finish_non_exhaustive()
    }
}

//! Putting to and getting from a peer's region.

use std::fmt;

use crate::backend::Backend;
use crate::data::Descriptor;
use crate::safe::buffers::Held;
use crate::safe::instance::handle::Handle;
use crate::safe::requests::operation::Operation;
use crate::safe::{Failed, Pml, RecvBuffer, Request, SendBuffer, Sharing, Unshared};
use crate::{Result, raw};

impl<B: Backend, S: Sharing> Pml<B, S> {
    /// Opens a peer's region for puts and gets.
    ///
    /// # Safety
    ///
    /// With [`Limits::guards_regions`](crate::Limits::guards_regions), as on Portals, there is nothing
    /// to promise. UCX would write to whatever has taken a region's place. So there, the descriptor
    /// must be one that its owner made, and the region must stay registered from now until the last
    /// put or get on it has been flushed.
    pub unsafe fn open_remote(&self, descriptor: &Descriptor) -> Result<Remote<B, S>> {
        let handle = self.world.handle.clone();
        // SAFETY: the caller's promise.
        let id = handle.engine(|engine| unsafe { engine.open_remote(descriptor) })?;
        Ok(Remote { handle, id })
    }
}

/// A peer's region. Its puts and gets keep no order among themselves, cannot be cancelled, and go on
/// when they or this are dropped. They may need the peer to be making progress.
pub struct Remote<B: Backend, S: Sharing = Unshared> {
    handle: Handle<B, S>,
    id: raw::Remote,
}

impl<B: Backend, S: Sharing> Remote<B, S> {
    /// Starts to write contiguous `data` at byte `offset`. The request finishes when `data` may be
    /// reused; only a [`flush`](Self::flush) says that it has arrived.
    #[doc(alias = "MPI_Put")]
    pub fn put<T: SendBuffer + Send>(&self, offset: usize, data: T) -> Result<Request<T, B, S>, Failed<T>> {
        // SAFETY: the request keeps the operation until it has finished, or hands it to the engine.
        Operation::start(&self.handle, Held::for_send(data), |engine, data| unsafe {
            engine.put(self.id, offset, data)
        })
        .map(Request::new)
    }

    /// Starts to fill all of contiguous `buffer` from byte `offset` on.
    #[doc(alias = "MPI_Get")]
    pub fn get<T: RecvBuffer + Send>(&self, offset: usize, buffer: T) -> Result<Request<T, B, S>, Failed<T>> {
        // SAFETY: as for `put`.
        Operation::start(&self.handle, Held::for_recv(buffer), |engine, buffer| unsafe {
            engine.get(self.id, offset, buffer)
        })
        .map(Request::new)
    }

    /// A request that finishes when every earlier put to the region's owner is in its memory, and
    /// every earlier get from it is here.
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

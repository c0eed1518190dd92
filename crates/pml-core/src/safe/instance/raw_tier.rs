//! Using the raw tier on an instance, which gives it communicators and threads.

use crate::backend::{Backend, Buffer};
use crate::engine::{Collective, Driver, EMBEDDERS_TAGS, Engine, Queue, Request};
use crate::safe::{Comm, Pml, Sharing};
use crate::{Result, Status, Tag};

impl<B: Backend, S: Sharing> Pml<B, S> {
    /// Lends out the engine, for the raw tier. [`Comm::queue`] names a communicator there.
    ///
    /// # Safety
    ///
    /// `action` must not replace the engine with another, or forge a handle to one of the safe tiers'
    /// requests, since their buffers count on both. Nor may a hook or a handler that it sets.
    ///
    /// # Panics
    ///
    /// If `action` uses one of this instance's safe handles; a shared instance deadlocks instead.
    /// A panic in `action` ends the instance.
    #[inline(always)]
    pub unsafe fn with_engine<R>(&self, action: impl FnOnce(&mut Engine<B>) -> R) -> R {
        self.world.handle.engine(action)
    }

    /// [`Engine::wait`], outside the engine, so that other threads and the hook go on.
    #[inline]
    pub fn wait_raw(&self, request: Request) -> Result<Status> {
        self.world.handle.wait_slow(request)
    }

    /// [`Engine::pready`], without waiting for another thread. If one is inside the instance, that sends the partitions, and an error is
    /// the request's.
    ///
    /// # Safety
    ///
    /// The request must not be one of the safe tiers'.
    pub unsafe fn pready_raw(&self, request: Request, partitions: std::ops::Range<usize>) -> Result<()> {
        self.world.handle.pready(request, partitions)
    }

    /// [`Engine::collective`], outside the engine.
    ///
    /// # Safety
    ///
    /// As for that.
    pub unsafe fn collective_raw(
        &self,
        queue: Queue,
        what: &Collective,
        data: Option<Buffer>,
        buffer: Buffer,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.world.handle.collective(queue, what, (data, buffer)) }
    }

    /// Waits in the same way for the operations whose requests have been freed, buffered sends among them, on the queues that
    /// `is_wanted` picks. It is also asked about those that have been closed.
    pub fn wait_for_freed_raw(&self, is_wanted: impl Fn(Queue) -> bool) {
        for (_, request) in self
            .world
            .handle
            .engine(|engine| engine.freed_requests())
            .into_iter()
            .filter(|&(queue, _)| is_wanted(queue))
        {
            self.world.handle.driver().wait_until_finished(request, None);
        }
    }

    /// Waits in the same way until one of `requests` is not pending, and completes none.
    pub fn wait_for_any_raw(&self, requests: &[Request]) {
        let waits =
            self.world.handle.engine(|engine| requests.iter().all(|&request| engine.is_pending(request)));
        self.first_finished_raw(requests, waits);
    }

    /// Makes progress in the same way, and gives the index of the first of `requests` that is active and has finished.
    /// If it `waits`, that is `None` only when none is active. It completes none.
    pub fn first_finished_raw(&self, requests: &[Request], waits: bool) -> Option<usize> {
        self.world.handle.driver().first_finished(requests.iter().copied(), waits)
    }
}

impl<B: Backend> Pml<B> {
    /// The engine's address, for a fast path that cannot afford the six instructions of
    /// [`with_engine`](Self::with_engine). It is good until this `Pml` ends.
    ///
    /// A reference made from it must not live across any other call on this instance. Nothing that is
    /// done through it wakes a future, and a panic there does not end the instance. Asking for it ends the progress thread, if there is one.
    pub fn engine_ptr(&self) -> *mut Engine<B> {
        self.end_progress_thread("the program has the engine's address");
        self.world.handle.engine_ptr()
    }
}

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// A second queue among the same ranks, which no wildcard on the first can see, and the lowest tag
    /// that an embedder's collectives may use on it. They must use no wildcard tag, and receive every
    /// message before the communicator is closed.
    pub fn collective_queue(&self) -> (Queue, Tag) {
        (self.internal, EMBEDDERS_TAGS)
    }
}

//! Non-blocking operations on borrowed buffers.

#![expect(clippy::type_complexity, reason = "a collective's request holds a pair of buffers")]

use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::time::Duration;

use crate::backend::Backend;
use crate::engine::Driver;
use crate::safe::collectives::{Collective, Data, memory};
use crate::safe::instance::handle::Handle;
use crate::safe::requests::operation::{Live, Operation};
use crate::safe::{
    Comm, Completed, Contiguous, Failed, Message, RecvBuffer, ScopedPersistent, SendBuffer, Sharing, Unshared,
};
use crate::{Dest, Error, Mode, Result, Source, Status, Tag, TagFilter, raw};

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Lets `body` start operations on buffers that are only borrowed. None outlasts this call,
    /// whatever becomes of its request.
    ///
    /// If `body` succeeds, this waits for all of them, and fails with the first error that `body`
    /// has not seen. If it fails or panics, they are cancelled first. A send that the fabric cannot
    /// withdraw must still finish, which may mean waiting for its receiver.
    pub fn scope<'env, R>(&'env self, body: impl FnOnce(&Scope<'env, B, S>) -> Result<R>) -> Result<R> {
        self.try_scope(body)
    }

    /// The same, for a `body` with an error type of its own. A call that fails to start gives its buffer back with its
    /// error, and that borrow cannot leave the scope: `map_err(Error::from)` drops it.
    ///
    /// ```
    /// # use pml_core::{Comm, Error, backend::Backend};
    /// fn read(world: &Comm<impl Backend>, text: &mut [u8]) -> Result<u32, Box<dyn std::error::Error>> {
    ///     world.try_scope(|scope| {
    ///         let request = scope.irecv(text, 0, 0).map_err(Error::from)?;
    ///         let (status, text) = request.wait().map_err(Error::from)?;
    ///         Ok(str::from_utf8(&text[..status.bytes()])?.parse()?)
    ///     })
    /// }
    /// ```
    pub fn try_scope<'env, R, E: From<Error>>(
        &'env self,
        body: impl FnOnce(&Scope<'env, B, S>) -> Result<R, E>,
    ) -> Result<R, E> {
        let scope = Scope {
            comm: self,
            started: RefCell::default(),
            dropped: RefCell::default(),
            unseen: OnceCell::new(),
        };
        let value = body(&scope)?;
        scope
            .started
            .borrow()
            .iter()
            .for_each(|(handle, request)| _ = handle.driver().wait_until_finished(*request, None));
        scope.complete_dropped();
        // What is not stale by now was forgotten.
        for (handle, request) in scope.started.take() {
            let result =
                handle.engine(|engine| engine.try_complete(request)).map(|result| unseen(&handle, result));
            scope.note(result.and_then(Result::err).filter(|error| *error != Error::StaleHandle));
        }
        scope.unseen.get().cloned().map_or(Ok(value), |error| Err(error.into()))
    }
}

/// What the result of an operation that nobody waited for means for its scope. Finalizing cancels
/// receives, and the program must not take their buffers for filled.
fn unseen<B: Backend, S: Sharing>(handle: &Handle<B, S>, result: Result<Status>) -> Result<()> {
    if result?.is_cancelled() { handle.engine(|engine| engine.alive()) } else { Ok(()) }
}

/// Starts operations on one communicator, with buffers that live for `'env`. See [`Comm::scope`].
pub struct Scope<'env, B: Backend, S: Sharing = Unshared> {
    comm: &'env Comm<B, S>,
    /// Whatever has not been completed. A request can be forgotten, so the scope keeps its own list.
    started: RefCell<Vec<(Handle<B, S>, raw::Request)>>,
    dropped: RefCell<Vec<Box<dyn DroppedRequest + 'env>>>,
    /// The first error of a request that nobody waited for.
    unseen: OnceCell<Error>,
}

impl<'env, B: Backend, S: Sharing> Scope<'env, B, S> {
    /// Starts to send `data`.
    #[doc(alias = "MPI_Isend")]
    pub fn isend<T: SendBuffer + 'env>(
        &self,
        data: T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<Scoped<'_, T, B, S>, Failed<T>> {
        self.isend_as(Mode::Standard, data, dest, tag)
    }

    /// Starts to send `data` in `mode`.
    #[doc(alias("MPI_Issend", "MPI_Ibsend", "MPI_Irsend"))]
    pub fn isend_as<T: SendBuffer + 'env>(
        &self,
        mode: Mode,
        data: T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<Scoped<'_, T, B, S>, Failed<T>> {
        // SAFETY: the scope waits for it, and keeps it until then.
        unsafe { self.comm.start_send(mode, data, dest.into(), tag.into()) }
            .map(|started| self.track(started))
    }

    /// Posts a receive into the front of `buffer`.
    #[doc(alias = "MPI_Irecv")]
    pub fn irecv<T: RecvBuffer + 'env>(
        &self,
        buffer: T,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Scoped<'_, T, B, S>, Failed<T>> {
        // SAFETY: as for `isend_as`.
        unsafe { self.comm.start_recv(buffer, source.into(), tag.into()) }.map(|started| self.track(started))
    }

    /// Starts to receive a message that a matched probe took.
    #[doc(alias = "MPI_Imrecv")]
    pub fn imrecv<T: RecvBuffer + 'env>(
        &self,
        message: Message<B, S>,
        buffer: T,
    ) -> Result<Scoped<'_, T, B, S>, Failed<T>> {
        // SAFETY: as for `isend_as`.
        unsafe { message.start_recv(buffer) }.map(|started| self.track(started))
    }

    /// As [`Comm::start`].
    pub fn start<D, R>(
        &self,
        collective: Collective<D, R>,
    ) -> Result<Scoped<'_, (D, R), B, S>, Failed<(D, R)>>
    where
        D: Data<R::Item> + 'env,
        R: Contiguous + RecvBuffer + 'env,
    {
        // SAFETY: as for `isend_as`.
        unsafe { self.comm.begin(collective, raw::Engine::icollective) }.map(|started| self.track(started))
    }

    /// As [`Comm::init`].
    pub fn init<D, R>(
        &self,
        collective: Collective<D, R>,
    ) -> Result<ScopedPersistent<'_, (D, R), B, S>, Failed<(D, R)>>
    where
        D: Data<R::Item> + 'env,
        R: Contiguous + RecvBuffer + 'env,
    {
        // SAFETY: the scope waits for its last start, and keeps it until then.
        let operation = unsafe { self.comm.begin(collective, raw::Engine::collective_init) }?;
        Ok(ScopedPersistent::new(self.list(operation), Some(memory), self))
    }

    /// Makes a persistent send of whatever `data` holds at each start.
    #[doc(alias = "MPI_Send_init")]
    pub fn send_init<T: SendBuffer + 'env>(
        &self,
        data: T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<ScopedPersistent<'_, T, B, S>, Failed<T>> {
        self.send_init_as(Mode::Standard, data, dest, tag)
    }

    /// Makes a persistent send in `mode`.
    pub fn send_init_as<T: SendBuffer + 'env>(
        &self,
        mode: Mode,
        data: T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<ScopedPersistent<'_, T, B, S>, Failed<T>> {
        let operation = self.comm.init_send(mode, data, dest.into(), tag.into())?;
        Ok(ScopedPersistent::new(self.list(operation), None, self))
    }

    /// Makes a persistent receive.
    #[doc(alias = "MPI_Recv_init")]
    pub fn recv_init<T: RecvBuffer + 'env>(
        &self,
        buffer: T,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<ScopedPersistent<'_, T, B, S>, Failed<T>> {
        let operation = self.comm.init_recv(buffer, source.into(), tag.into())?;
        Ok(ScopedPersistent::new(self.list(operation), None, self))
    }

    fn track<T: 'env>(&self, operation: Operation<T, B, S>) -> Scoped<'_, T, B, S> {
        let (handle, raw) = (operation.handle.clone(), operation.raw);
        let request = Scoped { operation: Live(Some(operation)), scope: self };
        self.remember(handle, raw);
        request
    }

    /// For one that is inactive, and so may be dropped by a panic in here.
    fn list<T>(&self, operation: Operation<T, B, S>) -> Live<T, B, S> {
        self.remember(operation.handle.clone(), operation.raw);
        Live(Some(operation))
    }

    fn remember(&self, handle: Handle<B, S>, request: raw::Request) {
        self.started.borrow_mut().push((handle, request));
        // A loop inside one scope must not grow the lists for ever.
        let mut started = self.started.borrow_mut();
        if started.len() == started.capacity() {
            self.complete_dropped();
            let stale = Some(Err(Error::StaleHandle));
            started.retain(|(handle, request)| handle.engine(|engine| engine.peek(*request)) != stale);
            let len = started.len();
            started.reserve(len);
        }
    }

    /// Completes those that have finished.
    fn complete_dropped(&self) {
        for mut request in self.dropped.borrow_mut().extract_if(.., |request| !request.is_pending()) {
            self.note(request.complete().err());
        }
    }

    fn note(&self, error: Option<Error>) {
        _ = error.map(|error| self.unseen.set(error));
    }
}

impl<B: Backend, S: Sharing> Drop for Scope<'_, B, S> {
    fn drop(&mut self) {
        // After a normal exit, both lists are empty.
        self.started.get_mut().iter().for_each(|(handle, request)| handle.cancel_quietly(*request));
        self.started.get_mut().iter().for_each(|(handle, request)| handle.wait_quietly(*request));
        self.dropped.get_mut().iter().for_each(|request| request.discard());
    }
}

/// A request that was dropped inside its scope.
trait DroppedRequest {
    fn is_pending(&self) -> bool;
    fn complete(&mut self) -> Result<()>;
    /// Frees it once it has finished. A message that it received is reported as lost.
    fn discard(&self);
}

impl<T, B: Backend, S: Sharing> DroppedRequest for Live<T, B, S> {
    fn is_pending(&self) -> bool {
        self.get().handle.engine(|engine| engine.is_pending(self.get().raw))
    }

    fn complete(&mut self) -> Result<()> {
        let (seen, handle, raw) = (self.get().status_taken, self.get().handle.clone(), self.get().raw);
        let result = self.wait().map(|(status, _)| status).map_err(Error::from);
        // Only a persistent one is not stale by now.
        _ = handle.engine(|engine| engine.free(raw));
        if seen { Ok(()) } else { unseen(&handle, result) }
    }

    fn discard(&self) {
        let Operation { handle, raw, status_taken, .. } = self.get();
        handle.engine(|engine| match status_taken {
            true => drop(engine.try_complete(*raw)),
            false => engine.free_and_keep(*raw, Box::new(())),
        });
    }
}

/// The scope, without its own lifetime in the request's type.
pub(super) trait Adopter<T> {
    fn adopt_dropped(&self, request: T);
}

impl<'env, T: DroppedRequest + 'env, B: Backend, S: Sharing> Adopter<T> for Scope<'env, B, S> {
    fn adopt_dropped(&self, request: T) {
        self.dropped.borrow_mut().push(Box::new(request));
    }
}

/// A send, receive or collective in a [`Scope`]. If it is dropped it goes on, and the scope waits for it.
pub struct Scoped<'scope, T, B: Backend, S: Sharing = Unshared> {
    pub(super) operation: Live<T, B, S>,
    scope: &'scope dyn Adopter<Live<T, B, S>>,
}

impl<T, B: Backend, S: Sharing> Scoped<'_, T, B, S> {
    /// Waits for the operation, and gives the buffer back.
    #[doc(alias = "MPI_Wait")]
    pub fn wait(mut self) -> Completed<T> {
        self.operation.wait()
    }

    /// Like [`wait`](Self::wait), but after `timeout` gives the request back, still live.
    pub fn wait_timeout(self, timeout: Duration) -> Result<Completed<T>, Self> {
        if self.operation.get().finishes_within(timeout) { Ok(self.wait()) } else { Err(self) }
    }

    /// Makes progress, and completes the request if it has finished. Otherwise gives it back.
    #[doc(alias = "MPI_Test")]
    pub fn test(self) -> Result<Completed<T>, Self> {
        if self.operation.get().has_finished() { Ok(self.wait()) } else { Err(self) }
    }

    /// Asks that the operation move no message. Its status then says whether it was cancelled.
    #[doc(alias = "MPI_Cancel")]
    pub fn cancel(&self) -> Result<()> {
        self.operation.get().cancel()
    }
}

impl<T, B: Backend, S: Sharing> Drop for Scoped<'_, T, B, S> {
    fn drop(&mut self) {
        if let Some(operation) = self.operation.0.take() {
            self.scope.adopt_dropped(Live(Some(operation)));
        }
    }
}

impl<T, B: Backend, S: Sharing> fmt::Debug for Scoped<'_, T, B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scoped").finish_non_exhaustive()
    }
}

impl<B: Backend, S: Sharing> fmt::Debug for Scope<'_, B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(self.comm).finish()
    }
}

//! Probes, and the messages that matched probes take.

use std::fmt;

use bytemuck::Pod;

use crate::backend::Backend;
use crate::engine::{Awaited, Driver};
use crate::safe::buffers::{Held, commit_recv};
use crate::safe::instance::handle::Handle;
use crate::safe::requests::operation::Operation;
use crate::safe::{Comm, Failed, RecvBuffer, Request, Sharing, UninitVec, Unshared};
use crate::{Error, Result, Source, Status, TagFilter, raw};

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Waits for the message that this receive would get, and leaves it where it is.
    #[doc(alias = "MPI_Probe")]
    pub fn probe(&self, source: impl Into<Source>, tag: impl Into<TagFilter>) -> Result<Status> {
        let (source, tag) = (source.into(), tag.into());
        self.handle.driver().block(
            || Awaited::Message(self.queue, source, tag),
            |engine| engine.try_probe(self.queue, source, tag),
        )
    }

    /// Makes progress, and reports the message that this receive would get, if one has arrived.
    #[doc(alias = "MPI_Iprobe")]
    pub fn iprobe(&self, source: impl Into<Source>, tag: impl Into<TagFilter>) -> Result<Option<Status>> {
        let (source, tag) = (source.into(), tag.into());
        self.handle
            .driver()
            .try_once(|engine| engine.probe_now(self.queue, source, tag).transpose())
            .transpose()
    }

    /// Waits for the message that this receive would get, and takes it.
    #[doc(alias = "MPI_Mprobe")]
    pub fn mprobe(&self, source: impl Into<Source>, tag: impl Into<TagFilter>) -> Result<Message<B, S>> {
        let (source, tag) = (source.into(), tag.into());
        self.handle
            .driver()
            .take_or_block(
                || Awaited::Message(self.queue, source, tag),
                |engine| engine.try_mprobe(self.queue, source, tag),
            )
            .map(|taken| self.message(taken))
    }

    /// [`mprobe`](Self::mprobe), as a future. It takes the message only as it returns it, so it can
    /// be dropped at any time.
    pub async fn mprobe_async(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Message<B, S>> {
        let (source, tag, mut entry) = (source.into(), tag.into(), None);
        let taken = std::future::poll_fn(|context| {
            let awaited = Awaited::Message(self.queue, source, tag);
            self.handle
                .poll(&mut entry, context, awaited, |engine| engine.try_mprobe(self.queue, source, tag))
        });
        taken.await.map(|taken| self.message(taken))
    }

    /// Takes the message that this receive would get, if one has arrived. If none has, it makes progress and looks again.
    #[doc(alias = "MPI_Improbe")]
    pub fn improbe(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Option<Message<B, S>>> {
        let (source, tag) = (source.into(), tag.into());
        let taken = self
            .handle
            .driver()
            .take_or_try_once(|engine| engine.mprobe_now(self.queue, source, tag).transpose())
            .transpose()?;
        Ok(taken.map(|taken| self.message(taken)))
    }

    fn message(&self, (raw, status): (raw::Message, Status)) -> Message<B, S> {
        Message { handle: self.handle.clone(), raw, status }
    }
}

/// A message that a matched probe took. Only this handle can receive it; dropping the handle
/// discards the message and releases its sender.
#[must_use = "dropping a message discards it"]
#[doc(alias = "MPI_Message")]
pub struct Message<B: Backend, S: Sharing = Unshared> {
    handle: Handle<B, S>,
    raw: raw::Message,
    status: Status,
}

impl<B: Backend, S: Sharing> Message<B, S> {
    /// The message's source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives the message into the front of `buffer` (`MPI_Mrecv`).
    #[doc(alias = "MPI_Mrecv")]
    pub fn recv<T: RecvBuffer + ?Sized>(mut self, buffer: &mut T) -> Result<Status> {
        let (layout, message) = (buffer.layout_mut().inspect_err(|error| self.lose(error))?, self.take());
        // SAFETY: `guard` sees to it that the receive ends within the borrow, and gives its status.
        unsafe {
            let request = self.handle.engine(|engine| engine.imrecv(message, layout.buffer()))?;
            let status = self.handle.guard(request).wait()?;
            commit_recv(buffer, status)
        }
    }

    /// Starts to receive the message into the front of `buffer` (`MPI_Imrecv`).
    #[doc(alias = "MPI_Imrecv")]
    pub fn irecv<T: RecvBuffer + Send>(self, buffer: T) -> Result<Request<T, B, S>, Failed<T>> {
        // SAFETY: the request keeps the operation until it has finished, or hands it to the engine.
        unsafe { self.start_recv(buffer) }.map(Request::new)
    }

    /// Receives the message into a vector of just its length. If that is more than `most` elements,
    /// it is discarded and fails as [`Error::Truncated`].
    pub fn recv_vec<T: Pod>(self, most: usize) -> Result<(Status, Vec<T>)> {
        let mut buffer = self.room(most)?;
        self.recv(&mut buffer).map(|status| (status, buffer.0))
    }

    /// Starts [`recv_vec`](Self::recv_vec).
    pub fn irecv_vec<T: Pod + Send>(self, most: usize) -> Result<Request<UninitVec<T>, B, S>> {
        let buffer = self.room(most)?;
        Ok(self.irecv(buffer)?)
    }

    /// Its handle in the raw tier, where it must now be received or discarded.
    pub fn into_raw(mut self) -> raw::Message {
        self.take()
    }

    fn room<T>(&self, most: usize) -> Result<UninitVec<T>> {
        let (status, capacity) = (self.status, most.saturating_mul(size_of::<T>()));
        if status.bytes() > capacity {
            return Err(Error::Truncated { status, capacity });
        }
        UninitVec::with_capacity(status.bytes().div_ceil(size_of::<T>().max(1)))
            .inspect_err(|error| self.lose(error))
    }

    /// For an error that does not name the message, which is about to be dropped.
    #[cold]
    fn lose(&self, reason: &Error) {
        self.handle.engine(|engine| engine.note_lost(self.status, reason));
    }

    /// # Safety
    ///
    /// As for [`Comm::start_send`].
    pub(in crate::safe) unsafe fn start_recv<T: RecvBuffer>(
        self,
        buffer: T,
    ) -> Result<Operation<T, B, S>, Failed<T>> {
        // SAFETY: the caller's promise.
        let started = Operation::start(&self.handle, Held::for_recv(buffer), |engine, buffer| unsafe {
            engine.imrecv(self.raw, buffer)
        });
        let mut message = self;
        started.inspect(|_| _ = message.take()).inspect_err(|failed| message.lose(&failed.error))
    }

    fn take(&mut self) -> raw::Message {
        std::mem::replace(&mut self.raw, raw::Message::NULL)
    }
}

impl<B: Backend, S: Sharing> Drop for Message<B, S> {
    fn drop(&mut self) {
        if self.raw != raw::Message::NULL {
            let message = self.raw;
            // An error means that the instance has ended, and taken the message with it.
            self.handle.enter_or_defer(move |instance| drop(instance.engine.discard(message)));
        }
    }
}

impl<B: Backend, S: Sharing> fmt::Debug for Message<B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({})", self.status)
    }
}

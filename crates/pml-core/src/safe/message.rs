//! Probes, and the messages that matched probes take.

use std::fmt;

use bytemuck::Pod;

use super::buffer::Held;
use super::request::Operation;
use super::sharing::Handle;
use super::{Comm, Failed, RecvBuffer, Request, Sharing, Unshared};
use crate::backend::Backend;
use crate::{Result, Source, Status, TagFilter, raw};

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Waits for the message that this receive would get, and leaves it where it is.
    pub fn probe(&self, source: impl Into<Source>, tag: impl Into<TagFilter>) -> Result<Status> {
        let (source, tag) = (source.into(), tag.into());
        self.handle.block(|engine| engine.look(self.queue, source, tag).transpose())
    }

    /// Makes progress, and reports the message that this receive would get, if one has arrived.
    pub fn iprobe(&self, source: impl Into<Source>, tag: impl Into<TagFilter>) -> Result<Option<Status>> {
        let (source, tag) = (source.into(), tag.into());
        self.handle.try_once(|engine| engine.look(self.queue, source, tag).transpose()).transpose()
    }

    /// Waits for the message that this receive would get, and takes it.
    pub fn mprobe(&self, source: impl Into<Source>, tag: impl Into<TagFilter>) -> Result<Message<B, S>> {
        let (source, tag) = (source.into(), tag.into());
        self.handle
            .block(|engine| engine.claim(self.queue, source, tag).transpose())
            .map(|taken| self.message(taken))
    }

    /// Makes progress, and takes the message that this receive would get, if one has arrived.
    pub fn improbe(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Option<Message<B, S>>> {
        let (source, tag) = (source.into(), tag.into());
        let taken =
            self.handle.try_once(|engine| engine.claim(self.queue, source, tag).transpose()).transpose()?;
        Ok(taken.map(|taken| self.message(taken)))
    }

    fn message(&self, (raw, status): (raw::Message, Status)) -> Message<B, S> {
        Message { handle: self.handle.clone(), raw, status }
    }
}

/// A message that a matched probe took. Only this handle can receive it; dropping the handle
/// discards the message and releases its sender.
#[must_use = "dropping a message discards it"]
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
    pub fn recv<T: Pod>(mut self, buffer: &mut [T]) -> Result<Status> {
        let message = self.take();
        // SAFETY: `lent` sees to it that the receive ends within the borrow.
        let request = self.handle.engine(|engine| unsafe { engine.imrecv(message, buffer.into()) })?;
        self.handle.lent(request).wait()
    }

    /// Starts to receive the message into the front of `buffer` (`MPI_Imrecv`).
    pub fn irecv<T: RecvBuffer>(mut self, buffer: T) -> Result<Request<T, B, S>, Failed<T>> {
        let message = self.take();
        // SAFETY: the operation holds the buffer until the fabric is done with it.
        Operation::start(&self.handle, Held::for_recv(buffer), |engine, buffer| unsafe {
            engine.imrecv(message, buffer)
        })
        .map(Request)
    }

    fn take(&mut self) -> raw::Message {
        std::mem::replace(&mut self.raw, raw::Message::NULL)
    }
}

impl<B: Backend, S: Sharing> Drop for Message<B, S> {
    fn drop(&mut self) {
        if self.raw != raw::Message::NULL {
            // An error means that the instance has ended, and taken the message with it.
            let _ = self.handle.engine(|engine| engine.discard(self.raw));
        }
    }
}

impl<B: Backend, S: Sharing> fmt::Debug for Message<B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({})", self.status)
    }
}

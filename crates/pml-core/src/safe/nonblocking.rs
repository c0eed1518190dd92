//! Starting the operations that own their buffers.

use super::buffer::Held;
use super::request::Operation;
use super::{Comm, Failed, Persistent, RecvBuffer, Request, SendBuffer, Sharing};
use crate::backend::Backend;
use crate::{Dest, Mode, Source, Tag, TagFilter};

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Starts to send `data`.
    #[inline]
    pub fn isend<T: SendBuffer>(
        &self,
        data: T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<Request<T, B, S>, Failed<T>> {
        self.isend_as(Mode::Standard, data, dest, tag)
    }

    /// Starts to send `data` in `mode`.
    #[inline]
    pub fn isend_as<T: SendBuffer>(
        &self,
        mode: Mode,
        data: T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<Request<T, B, S>, Failed<T>> {
        let (dest, tag, data) = (dest.into(), tag.into(), Held::for_send(data));
        // SAFETY: the operation holds the buffer until the fabric is done with it.
        Operation::start(&self.handle, data, |engine, data| unsafe {
            engine.isend(self.queue, data, dest, tag, mode)
        })
        .map(Request)
    }

    /// Posts a receive into the front of `buffer`, whose length stays as it is.
    #[inline]
    pub fn irecv<T: RecvBuffer>(
        &self,
        buffer: T,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Request<T, B, S>, Failed<T>> {
        let (source, tag, buffer) = (source.into(), tag.into(), Held::for_recv(buffer));
        // SAFETY: the operation holds the buffer until the fabric is done with it.
        Operation::start(&self.handle, buffer, |engine, buffer| unsafe {
            engine.irecv_apart(self.queue, buffer, source, tag)
        })
        .map(Request)
    }

    /// Makes a persistent send of whatever `data` holds at each start.
    pub fn send_init<T: RecvBuffer>(
        &self,
        data: T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<Persistent<T, B, S>, Failed<T>> {
        self.send_init_as(Mode::Standard, data, dest, tag)
    }

    /// Makes a persistent send in `mode`.
    pub fn send_init_as<T: RecvBuffer>(
        &self,
        mode: Mode,
        data: T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<Persistent<T, B, S>, Failed<T>> {
        let (dest, tag, data) = (dest.into(), tag.into(), Held::for_recv(data));
        // SAFETY: the operation holds the buffer, and lends it out only while it is inactive.
        Operation::start(&self.handle, data, |engine, data| unsafe {
            engine.send_init(self.queue, data, dest, tag, mode)
        })
        .map(Persistent::new)
    }

    /// Makes a persistent receive.
    pub fn recv_init<T: RecvBuffer>(
        &self,
        buffer: T,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Persistent<T, B, S>, Failed<T>> {
        let (source, tag, buffer) = (source.into(), tag.into(), Held::for_recv(buffer));
        // SAFETY: the operation holds the buffer, and lends it out only while it is inactive.
        Operation::start(&self.handle, buffer, |engine, buffer| unsafe {
            engine.recv_init(self.queue, buffer, source, tag)
        })
        .map(Persistent::new)
    }
}

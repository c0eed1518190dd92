//! Starting the operations that own their buffers.

use crate::backend::{Backend, Buffer};
use crate::error::boxed;
use crate::safe::buffers::Held;
use crate::safe::requests::operation::Operation;
use crate::safe::{Comm, Failed, Persistent, RecvBuffer, Request, SendBuffer, Sharing};
use crate::{Dest, Error, Mode, Source, Tag, TagFilter, raw};

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Starts to send `data`.
    #[inline(always)]
    #[doc(alias = "MPI_Isend")]
    pub fn isend<T: SendBuffer + Send>(
        &self,
        data: T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<Request<T, B, S>, Failed<T>> {
        self.isend_as(Mode::Standard, data, dest, tag)
    }

    /// Starts to send `data` in `mode`.
    #[inline(always)]
    #[doc(alias("MPI_Issend", "MPI_Ibsend", "MPI_Irsend"))]
    pub fn isend_as<T: SendBuffer + Send>(
        &self,
        mode: Mode,
        data: T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<Request<T, B, S>, Failed<T>> {
        // SAFETY: the request keeps the operation until it has finished, or hands it to the engine.
        Ok(Request::new(unsafe { self.start_send(mode, data, dest.into(), tag.into()) }?))
    }

    /// Posts a receive into the front of `buffer`.
    #[inline(always)]
    #[doc(alias = "MPI_Irecv")]
    pub fn irecv<T: RecvBuffer + Send>(
        &self,
        buffer: T,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Request<T, B, S>, Failed<T>> {
        // SAFETY: as for `isend_as`.
        Ok(Request::new(unsafe { self.start_recv(buffer, source.into(), tag.into()) }?))
    }

    /// Makes a persistent send of whatever `data` holds at each start.
    #[doc(alias = "MPI_Send_init")]
    pub fn send_init<T: SendBuffer + Send>(
        &self,
        data: T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<Persistent<T, B, S>, Failed<T>> {
        self.send_init_as(Mode::Standard, data, dest, tag)
    }

    /// Makes a persistent send in `mode`.
    #[doc(alias("MPI_Ssend_init", "MPI_Bsend_init", "MPI_Rsend_init"))]
    pub fn send_init_as<T: SendBuffer + Send>(
        &self,
        mode: Mode,
        data: T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<Persistent<T, B, S>, Failed<T>> {
        Ok(Persistent::new(self.init_send(mode, data, dest.into(), tag.into())?, None))
    }

    /// Makes a persistent receive.
    #[doc(alias = "MPI_Recv_init")]
    pub fn recv_init<T: RecvBuffer + Send>(
        &self,
        buffer: T,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Persistent<T, B, S>, Failed<T>> {
        Ok(Persistent::new(self.init_recv(buffer, source.into(), tag.into())?, None))
    }

    pub(in crate::safe) fn init_send<T: SendBuffer>(
        &self,
        mode: Mode,
        data: T,
        dest: Dest,
        tag: Tag,
    ) -> Result<Operation<T, B, S>, Failed<T>> {
        // SAFETY: the operation holds the buffer, and lends it out only while it is inactive.
        Operation::start(&self.handle, Held::for_send(data), |engine, data| unsafe {
            engine.send_init(self.queue, data, dest, tag, mode)
        })
    }

    pub(in crate::safe) fn init_recv<T: RecvBuffer>(
        &self,
        buffer: T,
        source: Source,
        tag: TagFilter,
    ) -> Result<Operation<T, B, S>, Failed<T>> {
        // SAFETY: as above.
        Operation::start(&self.handle, Held::for_recv(buffer), |engine, buffer| unsafe {
            engine.recv_init(self.queue, buffer, source, tag)
        })
    }

    /// # Safety
    ///
    /// The operation must not be dropped, nor a borrow in `data` end, before it has finished.
    #[inline(always)]
    pub(in crate::safe) unsafe fn start_send<T: SendBuffer>(
        &self,
        mode: Mode,
        data: T,
        dest: Dest,
        tag: Tag,
    ) -> Result<Operation<T, B, S>, Failed<T>> {
        // SAFETY: the caller's promise.
        Operation::start_outside(
            &self.handle,
            Held::for_send(data),
            #[inline(always)]
            |data| unsafe { self.isend_bytes(mode, data, dest, tag) },
        )
    }

    #[inline(never)]
    unsafe fn isend_bytes(
        &self,
        mode: Mode,
        data: Buffer,
        dest: Dest,
        tag: Tag,
    ) -> Result<raw::Request, Box<Error>> {
        self.handle.engine(
            #[inline(always)]
            |engine| {
                // SAFETY: the caller's promise.
                unsafe { engine.isend(self.queue, data, dest, tag, mode) }.map_err(|error| boxed(|| error))
            },
        )
    }

    /// # Safety
    ///
    /// As for [`start_send`](Self::start_send).
    #[inline(always)]
    pub(in crate::safe) unsafe fn start_recv<T: RecvBuffer>(
        &self,
        buffer: T,
        source: Source,
        tag: TagFilter,
    ) -> Result<Operation<T, B, S>, Failed<T>> {
        // SAFETY: the caller's promise.
        Operation::start_outside(
            &self.handle,
            Held::for_recv(buffer),
            #[inline(always)]
            |buffer| unsafe { self.irecv_bytes(buffer, source, tag) },
        )
    }

    #[inline(never)]
    unsafe fn irecv_bytes(
        &self,
        buffer: Buffer,
        source: Source,
        tag: TagFilter,
    ) -> Result<raw::Request, Box<Error>> {
        self.handle.engine(
            #[inline(always)]
            |engine| {
                // SAFETY: the caller's promise.
                unsafe { engine.irecv(self.queue, buffer, source, tag) }.map_err(|error| boxed(|| error))
            },
        )
    }
}

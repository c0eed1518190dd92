//! Blocking sends and receives, which borrow their buffers.

use bytemuck::Pod;

use crate::backend::{Backend, Buffer};
use crate::engine::Queue;
use crate::safe::buffers::commit_recv;
use crate::safe::{Comm, RecvBuffer, SendBuffer, Sharing};
use crate::{Dest, Mode, Result, Source, Status, Tag, TagFilter};

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Sends `data`, and returns when it may be reused.
    #[inline]
    #[doc(alias = "MPI_Send")]
    pub fn send<T: SendBuffer + ?Sized>(
        &self,
        data: &T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<()> {
        self.send_as(Mode::Standard, data, dest, tag)
    }

    /// Sends `data`, and returns when `mode` is satisfied.
    #[inline]
    #[doc(alias("MPI_Ssend", "MPI_Bsend", "MPI_Rsend"))]
    pub fn send_as<T: SendBuffer + ?Sized>(
        &self,
        mode: Mode,
        data: &T,
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<()> {
        let layout = data.layout()?;
        self.send_bytes(mode, layout.buffer(), dest.into(), tag.into())
    }

    // Not generic over the buffer, so that the fast path is compiled once.
    fn send_bytes(&self, mode: Mode, data: Buffer, dest: Dest, tag: Tag) -> Result<()> {
        let started = self.handle.engine(
            #[inline(always)]
            |engine| {
                // SAFETY: `guard` sees to it that the send ends within the borrow.
                unsafe { engine.start_send::<true>(self.queue, data, dest, tag, mode) }
            },
        );
        match started? {
            None => Ok(()),
            Some(request) => self.handle.guard(request).wait().map(drop),
        }
    }

    /// Receives a message into the front of `buffer`.
    #[inline]
    #[doc(alias = "MPI_Recv")]
    pub fn recv<T: RecvBuffer + ?Sized>(
        &self,
        buffer: &mut T,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Status> {
        let layout = buffer.layout_mut()?;
        let status = self.recv_bytes(layout.buffer(), source.into(), tag.into())?;
        // SAFETY: that is the receive's status.
        unsafe { commit_recv(buffer, status) }
    }

    fn recv_bytes(&self, buffer: Buffer, source: Source, tag: TagFilter) -> Result<Status> {
        // SAFETY: `guard` sees to it that the receive ends within the borrow.
        let request = self.handle.engine(
            #[inline(always)]
            |engine| unsafe { engine.irecv(self.queue, buffer, source, tag) },
        )?;
        self.handle.guard(request).wait()
    }

    /// Receives a message of unknown length, and allocates just what it needs. One of more than
    /// `most` elements is consumed and fails as [`Truncated`](crate::Error::Truncated). To decide
    /// first, use [`mprobe`](Self::mprobe).
    pub fn recv_vec<T: Pod>(
        &self,
        most: usize,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<(Status, Vec<T>)> {
        self.mprobe(source, tag)?.recv_vec(most)
    }

    /// Sends and receives at once, so that a ring of these cannot deadlock.
    #[doc(alias = "MPI_Sendrecv")]
    pub fn sendrecv<T: SendBuffer + ?Sized, U: RecvBuffer + ?Sized>(
        &self,
        (data, dest, send_tag): (&T, impl Into<Dest>, impl Into<Tag>),
        (buffer, source, recv_tag): (&mut U, impl Into<Source>, impl Into<TagFilter>),
    ) -> Result<Status> {
        self.sendrecv_on(
            self.queue,
            (data, dest.into(), send_tag.into()),
            (buffer, source.into(), recv_tag.into()),
        )
    }

    pub(in crate::safe) fn sendrecv_on<T: SendBuffer + ?Sized, U: RecvBuffer + ?Sized>(
        &self,
        queue: Queue,
        (data, dest, send_tag): (&T, Dest, Tag),
        (buffer, source, recv_tag): (&mut U, Source, TagFilter),
    ) -> Result<Status> {
        let (from, into) = (data.layout()?, buffer.layout_mut()?);
        let (outgoing, incoming) = ((from.buffer(), dest, send_tag), (into.buffer(), source, recv_tag));
        // SAFETY: `guard` sees to it that both end within the borrows.
        let (send, recv) =
            self.handle.engine(|engine| unsafe { engine.start_sendrecv(queue, outgoing, incoming) })?;
        let (send, recv) = (send.map(|send| self.handle.guard(send)), self.handle.guard(recv));
        let (sent, received) = (send.map(|send| send.wait()).transpose(), recv.wait());
        // SAFETY: that is the receive's status.
        unsafe { commit_recv(buffer, sent.and(received)?) }
    }
}

//! Blocking sends and receives, which borrow their buffers.

use bytemuck::Pod;

use crate::backend::{Backend, Buffer};
use crate::safe::buffers::commit_recv;
use crate::safe::{Comm, RecvBuffer, SendBuffer, Sharing};
use crate::{Dest, Error, Mode, Result, Source, Status, Tag, TagFilter};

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

    /// Receives one value. An empty message is an error, but from the null process it gives zeros.
    pub fn recv_value<T: Pod>(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<(Status, T)> {
        let mut value = [T::zeroed()];
        match self.recv(&mut value, source, tag)? {
            status if status.bytes() < size_of::<T>() && !status.is_null() => {
                Err(Error::PartialElement { status, element: size_of::<T>() })
            }
            status => Ok((status, value[0])),
        }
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
        let (from, into) = (data.layout()?, buffer.layout_mut()?);
        let (outgoing, incoming) =
            ((from.buffer(), dest.into(), send_tag.into()), (into.buffer(), source.into(), recv_tag.into()));
        // SAFETY: `guard` sees to it that both end within the borrows.
        let (send, recv) =
            self.handle.engine(|engine| unsafe { engine.start_sendrecv(self.queue, outgoing, incoming) })?;
        let (send, recv) = (send.map(|send| self.handle.guard(send)), self.handle.guard(recv));
        let (sent, received) = (send.map(|send| send.wait()).transpose(), recv.wait());
        // SAFETY: that is the receive's status.
        unsafe { commit_recv(buffer, sent.and(received)?) }
    }
}

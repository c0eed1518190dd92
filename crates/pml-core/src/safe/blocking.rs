//! Blocking sends and receives, which borrow their buffers.

use bytemuck::{NoUninit, Pod, cast_slice, cast_slice_mut};

use super::{Comm, Sharing};
use crate::backend::Backend;
use crate::engine::Queue;
use crate::{Dest, Mode, Result, Source, Status, Tag, TagFilter};

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Sends `data`, and returns when it may be reused.
    #[inline]
    pub fn send<T: NoUninit>(&self, data: &[T], dest: impl Into<Dest>, tag: impl Into<Tag>) -> Result<()> {
        self.send_as(Mode::Standard, data, dest, tag)
    }

    /// Sends `data`, and returns when `mode` is satisfied.
    #[inline]
    pub fn send_as<T: NoUninit>(
        &self,
        mode: Mode,
        data: &[T],
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<()> {
        self.send_bytes(mode, cast_slice(data), dest.into(), tag.into())
    }

    // The short path is inlined into these, which exist once whatever the callers' types.
    fn send_bytes(&self, mode: Mode, data: &[u8], dest: Dest, tag: Tag) -> Result<()> {
        let started = self.handle.engine(|engine| {
            // SAFETY: `lent` sees to it that the send ends within the borrow.
            unsafe { engine.start_send(self.queue, data.into(), dest, tag, mode) }
        });
        match started? {
            None => Ok(()),
            Some(request) => self.handle.lent(request).wait().map(drop),
        }
    }

    /// Receives a message into the front of `buffer`.
    #[inline]
    pub fn recv<T: Pod>(
        &self,
        buffer: &mut [T],
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Status> {
        self.recv_bytes(cast_slice_mut(buffer), source.into(), tag.into())
    }

    fn recv_bytes(&self, buffer: &mut [u8], source: Source, tag: TagFilter) -> Result<Status> {
        // SAFETY: `lent` sees to it that the receive ends within the borrow.
        let request =
            self.handle.engine(|engine| unsafe { engine.irecv(self.queue, buffer.into(), source, tag) })?;
        self.handle.lent(request).wait()
    }

    /// Sends and receives at once, so that a ring of these cannot deadlock.
    pub fn sendrecv<T: NoUninit, U: Pod>(
        &self,
        (data, dest, send_tag): (&[T], impl Into<Dest>, impl Into<Tag>),
        (buffer, source, recv_tag): (&mut [U], impl Into<Source>, impl Into<TagFilter>),
    ) -> Result<Status> {
        self.sendrecv_on(
            self.queue,
            (data, dest.into(), send_tag.into()),
            (buffer, source.into(), recv_tag.into()),
        )
    }

    pub(super) fn sendrecv_on<T: NoUninit, U: Pod>(
        &self,
        queue: Queue,
        (data, dest, send_tag): (&[T], Dest, Tag),
        (buffer, source, recv_tag): (&mut [U], Source, TagFilter),
    ) -> Result<Status> {
        let (outgoing, incoming) = ((data.into(), dest, send_tag), (buffer.into(), source, recv_tag));
        // SAFETY: `lent` sees to it that both end within the borrows.
        let requests =
            self.handle.engine(|engine| unsafe { engine.start_sendrecv(queue, outgoing, incoming) })?;
        let [send, recv] = requests.map(|request| self.handle.lent(request));
        let (sent, received) = (send.wait(), recv.wait());
        sent.and(received)
    }
}

//! Receives.

use crate::backend::{Backend, Buffer, Pattern, RecvOp};
use crate::engine::{Engine, Queue, Request};
use crate::error::boxed;
use crate::slots::Account;
use crate::unwind::on_panic;
use crate::{Dest, Error, Mode, Result, Source, Status, Tag, TagFilter};

impl<B: Backend> Engine<B> {
    /// Receives a message into `buffer`.
    ///
    /// # Safety
    ///
    /// `buffer` must be writable, and otherwise unused, throughout the call.
    #[inline(always)]
    #[doc(alias = "MPI_Recv")]
    pub unsafe fn recv(
        &mut self,
        queue: Queue,
        buffer: Buffer,
        source: Source,
        tag: TagFilter,
    ) -> Result<Status> {
        // SAFETY: the receive has finished before this returns.
        let request = unsafe { self.irecv(queue, buffer, source, tag)? };
        self.wait_blocking(request)
    }

    /// Posts a receive.
    ///
    /// # Safety
    ///
    /// `buffer` must be writable, and otherwise unused, until the receive has finished, even if it
    /// is freed.
    #[inline(always)]
    #[doc(alias = "MPI_Irecv")]
    pub unsafe fn irecv(
        &mut self,
        queue: Queue,
        buffer: Buffer,
        source: Source,
        tag: TagFilter,
    ) -> Result<Request> {
        // One test of the layout here lets the compiler drop every later one from the fast path.
        let request = if buffer.contiguous().is_some()
            && let Some(state) = self.queues.open(queue)
            && let Some((pattern, account)) = state.fast_pattern(source, tag)
            && self.slots.requests.next_if_free().is_some()
        {
            let request = self.slots.requests.take_recv(queue.index, pattern, buffer.len(), account);
            state.traffic.taken += 1;
            // SAFETY: the caller's promise.
            unsafe { self.post_recv::<true>(queue, request, buffer, (pattern, account)) }?
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.post_recv_slow(queue, buffer, source, tag) }?
        };
        Ok(request)
    }

    #[cold]
    #[inline(never)]
    unsafe fn post_recv_slow(
        &mut self,
        queue: Queue,
        buffer: Buffer,
        source: Source,
        tag: TagFilter,
    ) -> Result<Request, Box<Error>> {
        let Some(pattern) = self.queue(queue)?.pattern(source, tag)? else {
            return Ok(self.slots.requests.take_done(Status::NULL));
        };
        self.check_source(queue.index, pattern)?;
        self.queues.traffic(queue.index).taken += 1;
        let account = self.slots.credits.named(queue.index, pattern);
        let request = self.slots.requests.take_recv(queue.index, pattern, buffer.len(), account);
        // SAFETY: the caller's promise.
        unsafe { self.post_recv::<false>(queue, request, buffer, (pattern, account)) }
    }

    /// A queue that is on the fast path has no message set aside.
    #[inline(always)]
    unsafe fn post_recv<const FAST: bool>(
        &mut self,
        queue: Queue,
        request: Request,
        buffer: Buffer,
        (pattern, account): (Pattern, Account),
    ) -> Result<Request, Box<Error>> {
        let op = RecvOp { buffer, token: request.token(), account };
        // SAFETY: the caller's promise.
        match unsafe {
            if FAST { self.backend.recv(pattern, op) } else { self.receive_in_order(pattern, op) }
        } {
            Ok(()) => Ok(request),
            Err(error) => Err(self.undo_recv(queue, request, boxed(|| error))),
        }
    }

    #[cold]
    fn undo_recv(&mut self, queue: Queue, request: Request, error: Box<Error>) -> Box<Error> {
        self.queues.traffic(queue.index).taken -= 1;
        self.release(request.token());
        error
    }

    /// Sends and receives at once, so that a ring of these cannot deadlock.
    ///
    /// # Safety
    ///
    /// As for [`send`](Self::send) and [`recv`](Self::recv).
    #[doc(alias = "MPI_Sendrecv")]
    pub unsafe fn sendrecv(
        &mut self,
        queue: Queue,
        outgoing: (Buffer, Dest, Tag),
        incoming: (Buffer, Source, TagFilter),
    ) -> Result<Status> {
        // SAFETY: both have finished before this returns.
        let (send, recv) = unsafe { self.start_sendrecv(queue, outgoing, incoming)? };
        let Some(send) = send else { return self.wait_blocking(recv) };
        let sent = on_panic(self, |engine| engine.wait_blocking(send), |engine| engine.cancel_and_wait(recv));
        sent.and(self.wait_blocking(recv))
    }

    /// Starts both halves of a `sendrecv`, or neither if an argument is bad. A send that has finished has no request.
    ///
    /// # Safety
    ///
    /// As for [`isend`](Self::isend) and [`irecv`](Self::irecv).
    pub(crate) unsafe fn start_sendrecv(
        &mut self,
        queue: Queue,
        (data, dest, send_tag): (Buffer, Dest, Tag),
        (buffer, source, recv_tag): (Buffer, Source, TagFilter),
    ) -> Result<(Option<Request>, Request)> {
        self.queue(queue)?.route(dest, send_tag)?;
        // SAFETY: the caller's promise.
        let recv = unsafe { self.irecv(queue, buffer, source, recv_tag)? };
        // SAFETY: the caller's promise.
        match unsafe { self.start_send::<true>(queue, data, dest, send_tag, Mode::Standard) } {
            Ok(send) => Ok((send, recv)),
            Err(error) => {
                self.cancel_and_wait(recv);
                Err(*error)
            }
        }
    }
}

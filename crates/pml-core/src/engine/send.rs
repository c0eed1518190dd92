//! Sends, in every mode.

use super::queues::Route;
use super::requests::{Kind, State};
use super::{Engine, Queue, Request};
use crate::backend::{Backend, Buffer, Posted, SendOp, Token};
use crate::{Dest, Result, Status, Tag};

/// What a send waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Completes when the buffer may be reused.
    #[default]
    Standard,
    /// Completes when a receive has matched it.
    Synchronous,
    /// Completes at once, having copied the data into the attached buffer.
    Buffered,
    /// The caller knows that the receive is posted. Completes as a standard send does.
    Ready,
}

impl<B: Backend> Engine<B> {
    /// Sends `data` and waits until `mode` is satisfied.
    ///
    /// # Safety
    ///
    /// `data` must be readable and unchanged throughout the call.
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        queue: Queue,
        data: Buffer,
        dest: Dest,
        tag: Tag,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the send has finished before this returns.
        match unsafe { self.start_send(queue, data, dest, tag, mode)? } {
            None => Ok(()),
            Some(request) => self.keep_waiting(request).map(drop),
        }
    }

    /// Starts a send.
    ///
    /// # Safety
    ///
    /// `data` must be readable and unchanged until the send has finished, even if it is freed.
    pub unsafe fn isend(
        &mut self,
        queue: Queue,
        data: Buffer,
        dest: Dest,
        tag: Tag,
        mode: Mode,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        let request = unsafe { self.start_send(queue, data, dest, tag, mode)? };
        Ok(request.unwrap_or_else(|| self.requests.take_done(Status::EMPTY)))
    }

    /// Starts a send, and makes a request only if it does not finish at once.
    ///
    /// # Safety
    ///
    /// As for [`isend`](Self::isend).
    #[inline(always)]
    pub(crate) unsafe fn start_send(
        &mut self,
        queue: Queue,
        data: Buffer,
        dest: Dest,
        tag: Tag,
        mode: Mode,
    ) -> Result<Option<Request>> {
        let state = self.queue(queue)?;
        let Some(route) = state.route(dest, tag)? else { return Ok(None) };
        state.balance += 1;
        let posted = if mode == Mode::Buffered {
            // SAFETY: the caller's promise.
            unsafe { self.send_copy(queue.index, route, data, false) }
        } else {
            let token = self.requests.next();
            // SAFETY: the caller's promise.
            unsafe { self.post_send(route, data, mode, token) }
        };
        match posted {
            Ok(Posted::Done) => Ok(None),
            Ok(Posted::Pending) => Ok(Some(self.requests.take(Kind::Send, State::Pending, queue.index, 0))),
            Err(error) => {
                self.queues.book(queue.index, -1);
                Err(error)
            }
        }
    }

    /// Hands a send to the fabric.
    ///
    /// # Safety
    ///
    /// As for [`Backend::send`].
    #[inline(always)]
    pub(super) unsafe fn post_send(
        &mut self,
        route: Route,
        buffer: Buffer,
        mode: Mode,
        token: Token,
    ) -> Result<Posted> {
        let synchronous = mode == Mode::Synchronous;
        // SAFETY: the caller's promise.
        unsafe {
            self.backend.send(SendOp { buffer, bits: route.bits, peer: route.peer, token, synchronous })
        }
    }
}

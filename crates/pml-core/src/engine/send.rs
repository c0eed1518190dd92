//! Sends, in every mode.

use super::queues::Route;
use super::requests::{Kind, State};
use super::{Engine, Queue, Request};
use crate::backend::{Backend, Buffer, Posted, SendOp, Token};
use crate::error::boxed;
use crate::{Dest, Error, Result, Status, Tag};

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
        match unsafe { self.start_send(queue, data, dest, tag, mode) } {
            Ok(None) => Ok(()),
            Ok(Some(request)) => self.keep_waiting(request).map(drop),
            Err(error) => Err(*error),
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
        let request = unsafe { self.start_send(queue, data, dest, tag, mode) }?;
        Ok(request.unwrap_or_else(|| self.requests.take_done(Status::EMPTY)))
    }

    /// Starts a send, and makes a request only if it does not finish at once. The box keeps the
    /// result in registers.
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
    ) -> Result<Option<Request>, Box<Error>> {
        // SAFETY: the caller's promise.
        unsafe {
            // One test here lets the compiler drop every later one from the short path.
            match data.contiguous() {
                Some(_) => self.start_any_send(queue, data, dest, tag, mode),
                None => self.start_send_apart(queue, data, dest, tag, mode),
            }
        }
    }

    #[cold]
    #[inline(never)]
    unsafe fn start_send_apart(
        &mut self,
        queue: Queue,
        data: Buffer,
        dest: Dest,
        tag: Tag,
        mode: Mode,
    ) -> Result<Option<Request>, Box<Error>> {
        // SAFETY: the caller's promise.
        unsafe { self.start_any_send(queue, data, dest, tag, mode) }
    }

    #[inline(always)]
    unsafe fn start_any_send(
        &mut self,
        queue: Queue,
        data: Buffer,
        dest: Dest,
        tag: Tag,
        mode: Mode,
    ) -> Result<Option<Request>, Box<Error>> {
        let state = self.queue(queue)?;
        let Some(route) = state.route(dest, tag)? else { return Ok(None) };
        state.traffic.count_send(data.len());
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
            Ok(Posted::Pending) => Ok(Some(self.pending_send(queue.index, route, data.len(), mode))),
            Err(error) => {
                self.queues.traffic(queue.index).sent -= 1;
                Err(boxed(|| error))
            }
        }
    }

    /// Takes the slot whose token a send that did not finish at once was given.
    #[inline(always)]
    pub(super) fn pending_send(&mut self, queue: u32, route: Route, len: usize, mode: Mode) -> Request {
        self.requests
            .take_with(Kind::Send, State::Pending, queue, |slot| slot.describe_send(route, len, mode))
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

//! Sends, in every mode.

use crate::backend::{Backend, Buffer, MatchBits, Posted, SendOp, Token};
use crate::engine::communicators::Route;
use crate::engine::requests::Owner;
use crate::engine::{Engine, Queue, Request};
use crate::error::boxed;
use crate::slots::{Account, Kind, NO_QUEUE, State};
use crate::{Dest, Error, Mode, Peer, Result, Status, Tag};

impl<B: Backend> Engine<B> {
    /// Sends `data` and waits until `mode` is satisfied.
    ///
    /// # Safety
    ///
    /// `data` must be readable and unchanged throughout the call.
    #[inline(always)]
    #[doc(alias = "MPI_Send")]
    pub unsafe fn send(
        &mut self,
        queue: Queue,
        data: Buffer,
        dest: Dest,
        tag: Tag,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the send has finished before this returns.
        match unsafe { self.start_send::<true>(queue, data, dest, tag, mode) } {
            Ok(None) => Ok(()),
            Ok(Some(request)) => self.finish_blocking(request).map(drop),
            Err(error) => Err(*error),
        }
    }

    /// Starts a send.
    ///
    /// # Safety
    ///
    /// `data` must be readable and unchanged until the send has finished, even if it is freed.
    #[inline(always)]
    #[doc(alias = "MPI_Isend")]
    pub unsafe fn isend(
        &mut self,
        queue: Queue,
        data: Buffer,
        dest: Dest,
        tag: Tag,
        mode: Mode,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        let request = unsafe { self.start_send::<false>(queue, data, dest, tag, mode) }?;
        Ok(match request {
            Some(request) => request,
            None => self.slots.requests.take_done(Status::EMPTY),
        })
    }

    /// Starts a send, and makes a request only if it does not finish at once. The box keeps the
    /// result in registers.
    ///
    /// # Safety
    ///
    /// As for [`isend`](Self::isend).
    #[inline(always)]
    pub(crate) unsafe fn start_send<const BLOCKING: bool>(
        &mut self,
        queue: Queue,
        data: Buffer,
        dest: Dest,
        tag: Tag,
        mode: Mode,
    ) -> Result<Option<Request>, Box<Error>> {
        // One test of the layout here lets the compiler drop every later one from the fast path.
        if data.contiguous().is_some()
            && mode != Mode::Buffered
            && let Some(state) = self.queues.open(queue)
            && let Some(route) = state.fast_route(dest, tag)
            && let Some(token) = self.slots.requests.next_if_free()
            // SAFETY: the peer is a member of the queue.
            && unsafe { self.slots.credits.try_charge(route.peer, data.len()) }
        {
            state.traffic.count_send(data.len());
            let op = SendOp { blocking: BLOCKING, ..route.send(data, mode, token) };
            // SAFETY: the caller's promise.
            return match unsafe { self.backend.send(op) } {
                Ok(Posted::Done) => {
                    self.after_immediate_send(route);
                    Ok(None)
                }
                Ok(Posted::Pending) => {
                    Ok(Some(self.after_pending_send(queue.index, route, data.len(), mode)))
                }
                Err(error) => Err(self.undo_send(queue.index, route.account, data.len(), boxed(|| error))),
            };
        }
        // SAFETY: the caller's promise.
        unsafe { self.start_send_slow::<BLOCKING>(queue, data, dest, tag, mode) }
    }

    #[cold]
    fn undo_send(&mut self, queue: u32, account: Account, len: usize, mut error: Box<Error>) -> Box<Error> {
        self.queues.traffic(queue).sent -= 1;
        self.slots.credits.refund(account, len);
        *error = self.name_failed_peer(queue, *error);
        error
    }

    #[cold]
    #[inline(never)]
    unsafe fn start_send_slow<const BLOCKING: bool>(
        &mut self,
        queue: Queue,
        data: Buffer,
        dest: Dest,
        tag: Tag,
        mode: Mode,
    ) -> Result<Option<Request>, Box<Error>> {
        let Some(route) = self.queue(queue)?.route(dest, tag)? else { return Ok(None) };
        // SAFETY: the caller's promise.
        let posted = unsafe { self.post_any_send::<BLOCKING>(queue.index, route, data, mode, None)? };
        if posted == Posted::Done {
            self.after_immediate_send(route);
        }
        Ok((posted == Posted::Pending).then(|| self.after_pending_send(queue.index, route, data.len(), mode)))
    }

    /// Follows a send of the program's that has finished in its own call.
    #[inline(always)]
    pub(super) fn after_immediate_send(&mut self, route: Route) {
        if self.slots.requests.pending_sends != 0 {
            self.advance_other_sends(route.peer, route.bits);
        }
    }

    /// A program whose sends all finish at once never waits, and nothing else would move its long sends.
    #[cold]
    #[inline(never)]
    fn advance_other_sends(&mut self, peer: Peer, bits: MatchBits) {
        self.note_send(peer, bits, None);
        self.poll();
    }

    /// Follows a send of the program's that is pending, and gives its request.
    #[inline(always)]
    fn after_pending_send(&mut self, queue: u32, route: Route, len: usize, mode: Mode) -> Request {
        let request = self.pending_send(queue, route, len, mode);
        self.note_send(route.peer, route.bits, Some(request));
        request
    }

    /// Checks, counts and posts a send of any kind, whose request is `own` or else the next.
    ///
    /// # Safety
    ///
    /// As for [`Backend::send`].
    #[inline(always)]
    pub(super) unsafe fn post_any_send<const BLOCKING: bool>(
        &mut self,
        queue: u32,
        route: Route,
        data: Buffer,
        mode: Mode,
        own: Option<Token>,
    ) -> Result<Posted, Box<Error>> {
        let within = self.charge_send(queue, route, data.len())?;
        self.queues.traffic(queue).count_send(data.len());
        let token = own.unwrap_or_else(|| self.slots.requests.next());
        // SAFETY: the caller's promise.
        unsafe {
            match mode {
                Mode::Buffered => self.send_copy(queue, route, data, within).map_err(Box::new),
                _ if within => self
                    .backend
                    .send(SendOp { blocking: BLOCKING, ..route.send(data, mode, token) })
                    .map_err(|error| boxed(|| error)),
                Mode::Synchronous => self.post_throttled(route, data, token).map_err(Box::new),
                Mode::Standard | Mode::Ready => {
                    self.send_bounced(route, data, own, BLOCKING).map_err(Box::new)
                }
            }
        }
        .map_err(|error| self.undo_send(queue, route.account, data.len(), error))
    }

    /// Sends a message of the core's own, which a dead peer need not get. If no request has to keep
    /// `owner`, it comes back.
    ///
    /// # Safety
    ///
    /// `data` must live as long as `owner`.
    pub(in crate::engine) unsafe fn send_internal(
        &mut self,
        route: Route,
        data: Buffer,
        mode: Mode,
        owner: Owner,
    ) -> Result<Option<Owner>> {
        let token = self.slots.requests.next();
        let connected = self.connect_if_new(route.peer);
        // SAFETY: the caller's promise.
        match connected.and_then(|()| unsafe { self.backend.send(route.send(data, mode, token)) }) {
            Ok(Posted::Pending) => {
                self.pending_send(NO_QUEUE, route, data.len(), mode);
                self.extra(token).owner = owner;
                Ok(None)
            }
            Ok(Posted::Done) | Err(Error::PeerDied(_)) => Ok(Some(owner)),
            Err(error) => Err(error),
        }
    }

    /// Takes the slot whose token a send that did not finish at once was given.
    #[inline(always)]
    pub(in crate::engine) fn pending_send(
        &mut self,
        queue: u32,
        route: Route,
        len: usize,
        mode: Mode,
    ) -> Request {
        self.slots.requests.pending_sends += 1;
        self.slots.requests.take_with(Kind::Send, State::Pending, queue, |slot| {
            slot.describe_send(route.bits, route.account, len, mode)
        })
    }
}

impl Route {
    #[inline(always)]
    pub(in crate::engine) fn send(self, buffer: Buffer, mode: Mode, token: Token) -> SendOp {
        let (Self { peer, bits, .. }, synchronous) = (self, mode == Mode::Synchronous);
        SendOp { buffer, bits, peer, token, synchronous, throttled: false, blocking: false }
    }
}

//! Completing, cancelling and freeing one request.

use std::time::Duration;

use crate::backend::{Backend, Envelope, Glance, Outcome, Token};
use crate::engine::requests::Owner;
use crate::engine::{Driver, Engine, Request};
use crate::slots::{Kind, State};
use crate::unwind::on_panic;
use crate::{Error, Result, Status};

impl<B: Backend> Engine<B> {
    /// Waits for a request and completes it: a persistent one becomes inactive, and any other's
    /// handle becomes stale. An inactive request returns at once, with an empty status.
    #[inline(always)]
    #[doc(alias = "MPI_Wait")]
    pub fn wait(&mut self, request: Request) -> Result<Status> {
        match self.complete_quickly(request) {
            Some(status) => Ok(status),
            None => self.wait_slow(request),
        }
    }

    #[inline(never)]
    pub(in crate::engine) fn wait_slow(&mut self, request: Request) -> Result<Status> {
        self.wait_fast(request, || true).map_or_else(|| self.keep_waiting(request), Ok)
    }

    /// The fast path of a wait: completes a request that has succeeded, or that one [`glance`](Backend::glance)
    /// finishes. It calls nothing on its way, so an embedder that tries it before [`wait`](Self::wait), and keeps
    /// that out of line, is spared a large frame. It never runs the hook, and `None` says nothing about the request.
    #[inline(always)]
    #[doc(alias = "fast path")]
    pub fn complete_quickly(&mut self, request: Request) -> Option<Status> {
        if !self.is_pending(request) {
            return self.slots.requests.try_complete_fast(request);
        }
        if !self.slots.deferred.is_empty() {
            return None;
        }
        let Glance::Received(token, envelope) = self.backend.glance() else { return None };
        // SAFETY: the request is pending.
        unsafe { self.take_glanced(request, token, envelope) }
    }

    /// A wait's first polls, with nothing between a message's arrival and the caller. It completes
    /// only a plain request that succeeds, and polls only while it `may`.
    #[inline(always)]
    pub(crate) fn wait_fast(&mut self, request: Request, may: impl Fn() -> bool) -> Option<Status> {
        self.glance_for(request, self.policy.fast_polls, may)
    }

    /// The same, for at most so many `polls`.
    #[inline(always)]
    pub(in crate::engine) fn glance_for(
        &mut self,
        request: Request,
        mut polls: u32,
        may: impl Fn() -> bool,
    ) -> Option<Status> {
        while self.is_pending(request) {
            let mut glance = if self.slots.deferred.is_empty() { Glance::Nothing } else { Glance::Unsure };
            polls = polls.checked_sub(1).filter(|_| may())?;
            while let Glance::Nothing = glance {
                polls = polls.checked_sub(1).filter(|_| may())?;
                glance = self.backend.glance();
            }
            if let Glance::Received(token, envelope) = glance {
                // SAFETY: the request is pending.
                if let Some(status) = unsafe { self.take_glanced(request, token, envelope) } {
                    return Some(status);
                }
            } else {
                self.poll_backend();
            }
        }
        self.slots.requests.try_complete_fast(request)
    }

    /// Finishes the receive that a glance has found, and completes it if it is plainly `request`.
    ///
    /// # Safety
    ///
    /// `request` must be pending.
    #[inline(always)]
    unsafe fn take_glanced(&mut self, request: Request, token: Token, envelope: Envelope) -> Option<Status> {
        if token == request.token()
            // SAFETY: the caller's promise.
            && let Some(status) = unsafe { self.slots.complete_received(token, envelope) }
        {
            return Some(status);
        }
        self.finish_glanced(request, token, envelope)
    }

    /// The same for a wildcard, whose sender has to be looked up, and for any other receive.
    #[inline(never)]
    fn finish_glanced(&mut self, request: Request, token: Token, envelope: Envelope) -> Option<Status> {
        if token == request.token() {
            self.slots.name_sender(token, envelope.bits);
            // SAFETY: the backend has only now finished with the token.
            if let Some(status) = unsafe { self.slots.complete_received(token, envelope) } {
                return Some(status);
            }
        }
        self.finish_received(token, envelope);
        self.slots.requests.try_complete_fast(request)
    }

    #[inline(never)]
    fn finish_received(&mut self, token: Token, envelope: Envelope) {
        self.slots.finish(token, Outcome::Received(envelope));
        if !self.slots.deferred.is_empty() {
            self.run_deferred();
        }
    }

    /// The wait of a blocking call, whose buffer is lent only until the call returns or unwinds.
    #[inline(always)]
    pub(in crate::engine) fn wait_blocking(&mut self, request: Request) -> Result<Status> {
        self.complete_quickly(request).map_or_else(|| self.finish_blocking(request), Ok)
    }

    #[inline(never)]
    pub(in crate::engine) fn finish_blocking(&mut self, request: Request) -> Result<Status> {
        let status =
            on_panic(self, |engine| engine.wait_slow(request), |engine| engine.cancel_and_wait(request))?;
        self.unless_cut_short(status)
    }

    /// A blocking call has no handle to cancel, so only finalizing can have cancelled it.
    #[inline]
    pub(crate) fn unless_cut_short(&self, status: Status) -> Result<Status> {
        if status.is_cancelled() { Err(self.ended.clone().unwrap_or(Error::Finalized)) } else { Ok(status) }
    }

    /// Like [`wait`](Self::wait), but gives `None` after `timeout` and leaves the request live.
    pub fn wait_timeout(&mut self, request: Request, timeout: Duration) -> Result<Option<Status>> {
        self.wait_until_finished(request, Some(timeout)).then(|| self.wait_slow(request)).transpose()
    }

    /// Makes progress, and completes the request if it has finished.
    #[inline(always)]
    #[doc(alias = "MPI_Test")]
    pub fn test(&mut self, request: Request) -> Result<Option<Status>> {
        self.complete_quickly(request).map_or_else(|| self.test_slow(request), |status| Ok(Some(status)))
    }

    #[inline(never)]
    fn test_slow(&mut self, request: Request) -> Result<Option<Status>> {
        self.take_or_try_once(|engine| engine.try_complete(request)).transpose()
    }

    /// What waiting would return, if the request has finished. It makes no progress, and leaves the
    /// request to be completed.
    #[inline]
    #[doc(alias = "MPI_Request_get_status")]
    pub fn peek(&mut self, request: Request) -> Option<Result<Status>> {
        match self.state_if_live(request) {
            Some(State::Done) => Some(match self.slots.requests.error(request.token()) {
                Some(error) => Err(Error::clone(error)),
                None => self.slots.requests.slot(request.token()).result(),
            }),
            Some(State::Pending) => None,
            Some(_) => Some(Ok(Status::EMPTY)),
            None => Some(Err(Error::StaleHandle)),
        }
    }

    /// Asks that an operation move no message. It must still be completed, and its status then says
    /// whether it was cancelled. A send to this engine itself that has not matched is cancelled within the
    /// call. Any other that has left needs its receiver to keep calling in, and one that a matched probe has
    /// taken finishes only when its message is received or discarded.
    #[doc(alias = "MPI_Cancel")]
    pub fn cancel(&mut self, request: Request) -> Result<()> {
        self.request_state(request)?;
        self.cancel_any(request)
    }

    /// Also takes a request that the engine owns.
    pub(in crate::engine) fn cancel_any(&mut self, request: Request) -> Result<()> {
        if !self.is_pending(request) {
            return Ok(());
        }
        let kind = self.slots.requests.slot(request.token()).kind;
        match kind {
            Kind::Send if self.finish_bounced(request) => {
                self.poll();
                Ok(())
            }
            Kind::Send if self.can_withdraw(request) => self.withdraw(request),
            Kind::Send => self.backend.cancel_send(request.token()),
            Kind::Recv => self.backend.cancel_recv(request.token()),
            Kind::Collective => {
                self.cancel_collective(request);
                self.cancel_partitioned(request);
                self.cancel_agreement(request);
                Ok(())
            }
            Kind::Committed | Kind::Transfer => Ok(()),
        }
    }

    /// Gives up the handle. The operation goes on, and still needs its buffer.
    #[doc(alias = "MPI_Request_free")]
    pub fn free(&mut self, request: Request) -> Result<()> {
        self.set_owner(request, Owner::Nobody)
    }

    /// Like [`free`](Self::free), and drops `data` when the operation has finished. That is how its
    /// [`Layout`](crate::raw::Layout) outlives the handle.
    pub fn free_with(&mut self, request: Request, data: impl Send + 'static) -> Result<()> {
        self.set_owner(request, Owner::FreedWithData { _data: Box::new(data) })
    }

    /// Gives up the handle, cancelling a receive, and keeps `buffer` for as long as the fabric
    /// needs it. A message that was received all the same is reported by `finalize`.
    pub(crate) fn free_and_keep(&mut self, request: Request, buffer: Box<dyn Send>) {
        let is_posted =
            self.is_pending(request) && self.slots.requests.slot(request.token()).kind == Kind::Recv;
        // A stale handle has no operation left that could need the buffer.
        if self.set_owner(request, Owner::Dropped { _buffer: buffer }).is_ok() && is_posted {
            // If this fails the receive stays posted, which is safe: we keep its buffer.
            let _ = self.backend.cancel_recv(request.token());
        }
    }

    /// Cancels a request and waits it out, because its buffer is about to go.
    pub(crate) fn cancel_and_wait(&mut self, request: Request) {
        // If this fails the operation finishes as usual, or with the fabric.
        let _ = self.cancel(request);
        self.wait_without_hook(request);

        self.free_and_keep(request, Box::new(()));
    }

    #[inline(always)]
    pub(crate) fn is_pending(&self, request: Request) -> bool {
        self.slots.requests.is_pending(request)
    }

    /// Whether the request is neither null nor an inactive persistent one.
    #[inline]
    pub fn is_active(&self, request: Request) -> bool {
        self.state_if_live(request) != Some(State::Inactive)
    }

    /// Completes the request, unless it is pending.
    #[inline(always)]
    pub(crate) fn try_complete(&mut self, request: Request) -> Option<Result<Status>> {
        if self.is_pending(request) {
            return None;
        }
        match self.slots.requests.try_complete_fast(request) {
            Some(status) => Some(Ok(status)),
            None => self.try_complete_slow(request),
        }
    }

    #[inline(never)]
    fn try_complete_slow(&mut self, request: Request) -> Option<Result<Status>> {
        if self.state_if_live(request) != Some(State::Done) {
            return self.peek(request);
        }
        let token = request.token();
        let (slot, error) = (*self.slots.requests.slot(token), self.slots.requests.error(token).take());
        if slot.is_persistent {
            let has_owner = !matches!(self.extra(token).owner, Owner::Caller);
            let slot = self.slots.requests.slot(token);
            (slot.state, slot.has_extra) = (State::Inactive, has_owner);
        } else {
            self.release(token);
        }
        Some(error.map_or_else(|| slot.result(), |error| Err(*error)))
    }
}

//! The `Backend` trait on UCP's tag matching.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pml_core::backend::{
    Armed, Backend, Claim, Description, Envelope, Events, Exposed, Glance, MAX_ACTIVE, MatchBits, OneSided,
    Pattern, Peer, Posted, RecvOp, SendOp, Token,
};
use pml_core::{Activity, Error, Limits, Result};
use ucx_sys::{ucp_tag_message_h, ucp_tag_recv_info_t, ucs_status_ptr_t};

use crate::library::{failure, means_death};
use crate::read_only::is_unregistered;
use crate::requests::Call;
use crate::{Ucx, headroom};

/// While completions keep coming from inside our own calls, the worker is polled once in this many
/// turns.
const POLL_EVERY: u32 = 16;

/// How long nothing must arrive before a dead peer is taken to have been heard out.
const QUIET: Duration = Duration::from_millis(2);

impl Ucx {
    #[inline(always)]
    pub(crate) fn posted(&self, call: &str, peer: Peer, result: ucs_status_ptr_t) -> Result<Posted> {
        // The errors are the last few addresses, so they are negative as numbers.
        match result as isize {
            0 => Ok(Posted::Done),
            1.. => Ok(Posted::Pending),
            status => Err(*self.refusal(call, peer, status as ucx_sys::ucs_status_t)),
        }
    }

    #[cold]
    #[inline(never)]
    fn refusal(&self, call: &str, peer: Peer, status: ucx_sys::ucs_status_t) -> Box<Error> {
        if means_death(status) { Box::new(Error::PeerDied(peer)) } else { failure(self.ucp, call, status) }
    }

    #[inline(always)]
    fn has_skipped_enough(&mut self) -> bool {
        self.turns = self.turns.wrapping_add((256 / POLL_EVERY) as u8);
        self.turns == 0
    }

    #[inline(always)]
    fn posted_receive(&mut self, result: ucs_status_ptr_t) -> Result<()> {
        if (result as isize) < 0 {
            self.requests.fail_last(result as ucx_sys::ucs_status_t);
        }
        Ok(())
    }

    /// Reports active messages, deaths and disconnects, and says whether there were any.
    #[inline(never)]
    fn report_rare_events(&mut self, mut events: Events<'_>) -> bool {
        let closed =
            self.endpoints.are_closing() && self.endpoints.finish_closing(self.ucp, events.reborrow());
        // If a token has been used again, its copy only stays a little longer.
        self.copies.retain(|&(token, _)| events.is_pending(token));
        self.inbox.due.set(self.endpoints.are_closing() || !self.copies.is_empty());
        self.unreachable.drain(..).for_each(|peer| events.died(peer));
        let failed = self.endpoints.report_failures(&mut events);
        if failed {
            self.requests.expect_severed();
        }
        self.inbox.report(&mut events) || failed || closed
    }

    fn search(&mut self, pattern: Pattern, remove: bool) -> Option<(Envelope, ucp_tag_message_h)> {
        let mut info = ucp_tag_recv_info_t::default();
        // SAFETY: the worker is live.
        let message = unsafe {
            self.ucp.ucp_tag_probe_nb(
                self.handle,
                pattern.bits().get(),
                !pattern.ignore(),
                remove.into(),
                &mut info,
            )
        };
        (!message.is_null())
            .then(|| (Envelope::new(MatchBits::from_wire(info.sender_tag), info.length), message))
    }
}

// SAFETY: UCP keeps to a buffer's bounds, and is done with it when its request completes.
unsafe impl Backend for Ucx {
    fn description(&self) -> Description {
        self.description.clone()
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        (limits.max_active, limits.max_regions) = (MAX_ACTIVE, usize::MAX);
        limits
    }

    fn address(&self) -> Vec<u8> {
        self.locality.before(&self.address)
    }

    unsafe fn connect(&mut self, peers: &[(Peer, &[u8])]) -> Result<()> {
        self.endpoints.add(self.locality, peers)
    }

    fn has_contacted(&self, peer: Peer) -> bool {
        self.endpoints.is_open(peer)
    }

    unsafe fn disconnect(&mut self, peers: &[Peer], token: Token) -> Result<Posted> {
        peers.iter().for_each(|&peer| self.keepalives.disconnect(self.ucp, peer));
        self.endpoints.close(self.ucp, peers, token);
        self.inbox.due.set(true);
        Ok(Posted::Pending)
    }

    fn watch(&mut self, peer: Peer) {
        match self.keepalives.watch(self.ucp, &mut self.endpoints, self.handle, peer) {
            Ok(dead) => self.unreachable.extend(dead),
            Err(Error::PeerDied(peer)) => self.unreachable.push(peer),
            Err(error) => tracing::warn!("a peer's death may go unnoticed: {error}"),
        }
        self.inbox.due.set(self.inbox.due.get() || !self.unreachable.is_empty());
    }

    fn abandon(&mut self, peer: Peer) -> Result<()> {
        // Its last messages may still be in the kernel's sockets.
        let (start, mut last) = (Instant::now(), Instant::now());
        while last.elapsed() < QUIET && start.elapsed() < 50 * QUIET {
            // SAFETY: the worker is live.
            if unsafe { self.ucp.ucp_worker_progress(self.handle) } != 0 {
                last = Instant::now();
            }
        }
        self.requests.expect_severed();
        self.keepalives.disconnect(self.ucp, peer);
        self.endpoints.abandon(self.ucp, peer);
        Ok(())
    }

    #[inline(always)]
    unsafe fn send(&mut self, op: SendOp) -> Result<Posted> {
        // SAFETY: the peer has been connected.
        let endpoint = unsafe { self.endpoints.get_added(self.ucp, self.handle, op.peer())? };
        let call = if op.is_synchronous() { self.ucp.ucp_tag_send_sync_nbx } else { self.tag_send };
        // SAFETY: the caller's promise.
        let result = unsafe {
            let kind = match (op.is_blocking(), op.is_synchronous()) {
                (false, _) => Call::Send,
                (true, false) => Call::BlockingSend,
                (true, true) => Call::BlockingSynchronousSend,
            };
            let (start, count, parameters) = self.requests.prepare(op.token(), op.buffer(), kind);
            call(endpoint, start, count, op.bits().get(), parameters)
        };
        match result as isize {
            0 => Ok(Posted::Done),
            1.. => {
                self.requests.give_spare_to(op.token(), op.buffer());
                Ok(Posted::Pending)
            }
            // SAFETY: the caller's promise.
            _ if is_unregistered(result) => unsafe { self.send_packed(op) },
            _ => self.posted("send", op.peer(), result),
        }
    }

    #[inline(always)]
    unsafe fn recv(&mut self, pattern: Pattern, op: RecvOp) -> Result<()> {
        let (tag, mask) = (pattern.bits().get(), !pattern.ignore());
        // SAFETY: the caller's promise, and the request's memory is this token's.
        let result = unsafe {
            let (start, count, parameters) = self.requests.prepare(op.token(), op.buffer(), Call::Recv);
            (self.tag_recv)(self.handle, start, count, tag, mask, parameters)
        };
        self.posted_receive(result)
    }

    fn probe(&mut self, pattern: Pattern) -> Result<Option<Envelope>> {
        Ok(self.search(pattern, false).map(|(envelope, _)| envelope))
    }

    fn claim(&mut self, pattern: Pattern) -> Result<Option<(Envelope, Claim)>> {
        Ok(self.search(pattern, true).map(|(envelope, message)| (envelope, Claim(message as usize))))
    }

    unsafe fn recv_claimed(&mut self, Claim(message): Claim, op: RecvOp) -> Result<()> {
        // SAFETY: the caller's promise, and the request's memory is this token's.
        let result = unsafe {
            let (start, count, parameters) = self.requests.prepare(op.token(), op.buffer(), Call::Recv);
            self.ucp.ucp_tag_msg_recv_nbx(self.handle, start, count, message as ucp_tag_message_h, parameters)
        };
        self.posted_receive(result)
    }

    fn cancel_recv(&mut self, token: Token) -> Result<()> {
        // SAFETY: the worker is live.
        unsafe { self.requests.cancel(self.handle, token) };
        Ok(())
    }

    #[inline(always)]
    fn progress(&mut self, events: &mut Events<'_>) -> Result<Activity> {
        let mut busy = self.requests.any_completed();
        if !busy || self.has_skipped_enough() {
            // SAFETY: the worker is live.
            busy |= unsafe { self.ucp.ucp_worker_progress(self.handle) } != 0;
            if self.inbox.due.get() {
                busy |= self.report_rare_events(events.reborrow());
            }
        }
        busy |= self.requests.report_completed(events);
        if self.requests.copy_refused.get() {
            return Err(crate::single_copy::refused());
        }
        if headroom::is_starved() {
            return Err(headroom::starvation());
        }
        Ok(Activity::when(busy))
    }

    #[inline(always)]
    fn glance(&mut self) -> Glance {
        if !self.requests.any_completed() || self.has_skipped_enough() {
            // SAFETY: the worker is live.
            unsafe { self.ucp.ucp_worker_progress(self.handle) };
            if self.inbox.due.get() {
                return Glance::Unsure;
            }
        }
        self.requests.glance()
    }

    fn arm(&mut self) -> Armed {
        match &self.worker {
            _ if self.requests.any_completed() => Armed::Busy,
            _ if self.endpoints.are_closing() || !self.copies.is_empty() => Armed::Unable,
            _ if self.inbox.due.get() => Armed::Busy,
            Some(worker) => {
                worker.arm().map_or(Armed::Unable, |wakeup| Armed::Ready(Arc::clone(wakeup) as _))
            }
            None => Armed::Unable,
        }
    }

    #[inline]
    fn one_sided(&mut self) -> Option<&mut dyn OneSided> {
        Some(self)
    }

    unsafe fn stop(&mut self) -> Exposed {
        Exposed::Only(self.step_closing())
    }

    unsafe fn close(&mut self) {
        self.shut_down();
    }
}

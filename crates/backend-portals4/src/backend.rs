//! The `Backend` trait, in terms of the other modules.

use std::sync::Arc;
use std::time::Duration;

use pml_core::backend::{
    Armed, Backend, Claim, Clock, Description, Envelope, Events, Exposed, Exposure, Glance, Inspection,
    MAX_ACTIVE, OneSided, Outcome, Pattern, Peer, Posted, RecvOp, SendOp, Sleeper, Token, WireUp,
    wait_while_exposed,
};
use pml_core::{Activity, Limits, Result};
use portals4::Provider;

use crate::recv::ShortMessage;
use crate::wire::{self, Header};
use crate::{Portals4, core_error};

// SAFETY: a buffer goes to the provider only as an entry, put or get within its bounds, and an
// operation finishes only once those have been reported or unlinked.
unsafe impl<P: Provider> Backend for Portals4<P> {
    fn description(&self) -> Description {
        let info = self.provider.info();
        let mut description = Description::new(
            format!("portals4 ({})", info.name),
            format!("portals4-{}/{}", wire::VERSION, info.wire),
        );
        description.version = info.version;
        description.transports = vec![info.transport];
        description.spins_a_thread = info.spins_a_thread;
        description.wire_up = if info.adds_together { WireUp::Together } else { WireUp::AtStart };
        description.thresholds = self.sizing.thresholds();
        description
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.max_message = Header::MAX_LEN;
        limits.withdraws_sends = true;
        limits.adds_peers_later = !self.provider.info().has_rank_map;
        (limits.max_active, limits.max_regions, limits.guards_regions) =
            (MAX_ACTIVE, self.sizing.regions, true);
        limits
    }

    fn address(&self) -> Vec<u8> {
        [bytemuck::bytes_of(&self.terms()), &self.provider.address()].concat()
    }

    unsafe fn connect(&mut self, peers: &[(Peer, &[u8])]) -> Result<()> {
        self.add_peers(peers)
    }

    fn has_contacted(&self, peer: Peer) -> bool {
        self.links[self.processes[peer.index()].index()].has_sent()
    }

    unsafe fn disconnect(&mut self, peers: &[Peer], token: Token) -> Result<Posted> {
        self.remove_peers(peers, token);
        Ok(Posted::Pending)
    }

    fn abandon(&mut self, peer: Peer) -> Result<()> {
        self.abandon_link(self.processes[peer.index()])
    }

    #[inline(always)]
    unsafe fn send(&mut self, op: SendOp) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.start_send(op) }
    }

    #[inline(always)]
    unsafe fn recv(&mut self, pattern: Pattern, op: RecvOp) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.post_recv(pattern, op.token(), op.buffer()) };
        Ok(())
    }

    fn probe(&mut self, pattern: Pattern) -> Result<Option<Envelope>> {
        self.peek(wire::criteria(pattern))
    }

    fn claim(&mut self, pattern: Pattern) -> Result<Option<(Envelope, Claim)>> {
        Ok(self.take(wire::criteria(pattern))?.map(|key| (self.backlog.message(key).envelope(), Claim(key))))
    }

    unsafe fn recv_claimed(&mut self, Claim(key): Claim, op: RecvOp) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.deliver_stored(key, op.token(), op.buffer()) }
    }

    fn cancel_recv(&mut self, token: Token) -> Result<()> {
        self.cancel_receive(token)
    }

    fn cancel_send(&mut self, token: Token) -> Result<()> {
        self.withdraw(token);
        Ok(())
    }

    #[inline(always)]
    fn progress(&mut self, events: &mut Events<'_>) -> Result<Activity> {
        let mut busy = self.provider.progress().map_err(core_error)?;
        let mut delivered = false;
        while let Some(event) = self.provider.event().map_err(core_error)? {
            busy = true;
            if let Some(message) = ShortMessage::expected(event) {
                let (token, envelope) = self.deliver_short(message);
                events.finish(token, Outcome::Received(envelope));
                delivered = true;
            } else {
                let event = *event;
                self.handle_in_progress(&event, events.reborrow())?;
            }
        }
        if self.deferred.due {
            busy |= self.run_deferred(events.reborrow(), delivered)?;
        }
        Ok(Activity::when(busy))
    }

    #[inline(always)]
    fn glance(&mut self) -> Glance {
        if self.deferred.due {
            return Glance::Unsure;
        }
        match self.provider.glance(ShortMessage::expected) {
            portals4::Glance::Nothing => Glance::Nothing,
            portals4::Glance::Unsure => Glance::Unsure,
            portals4::Glance::Picked(message) => {
                let (token, envelope) = self.deliver_short(message);
                Glance::Received(token, envelope)
            }
        }
    }

    fn arm(&mut self) -> Armed {
        if self.has_urgent_work() {
            return Armed::Busy;
        }
        let has_new_messages = std::mem::take(&mut self.deferred.has_new_messages);
        match self.provider.arm() {
            // A library is polled anyway, and there the answer to every search counts as a new message.
            portals4::Armed::Ready(..) if has_new_messages => Armed::Busy,
            portals4::Armed::Ready(segment, armed) => Armed::Ready(Arc::new(DoorbellSleeper(segment, armed))),
            portals4::Armed::Busy => Armed::Busy,
            portals4::Armed::Unable => Armed::Unable,
        }
    }

    fn doze(&mut self) -> bool {
        self.provider.doze()
    }

    /// A search shows only the oldest match, so the messages are first drained into the backlog.
    fn inspect(&mut self) -> Result<Inspection> {
        self.drain()?;
        let mut inspection = Inspection::default();
        let envelope = |&key: &usize| self.backlog.message(key).envelope();
        inspection.unexpected = Some(self.backlog.messages.iter().map(envelope).collect());
        inspection.counters = vec![
            ("portals4.credit_stalls", self.credit_stalls),
            ("portals4.queued_sends", self.links.iter().map(|link| link.sends.len() as u64).sum()),
            ("portals4.bounce_bytes", self.bounces.bytes() as u64),
        ];
        Ok(inspection)
    }

    #[inline]
    fn one_sided(&mut self) -> Option<&mut dyn OneSided> {
        Some(self)
    }

    unsafe fn stop(&mut self) -> Exposed {
        let is_vacant = *self.is_vacant.insert(self.provider.stop());
        if is_vacant { Exposed::NONE } else { Exposed::All }
    }

    unsafe fn close(&mut self) {
        match self.is_vacant {
            Some(true) => {}
            Some(false) => self.leak_memory(),
            None => wait_while_exposed(Clock::SYSTEM, || {
                if self.provider.stop() { Exposure::None } else { Exposure::Lent }
            }),
        }
        self.provider.close();
    }
}

struct DoorbellSleeper(Arc<shmem::Segment>, shmem::Armed);

impl Sleeper for DoorbellSleeper {
    fn sleep(&self, timeout: Duration) {
        self.0.doorbell().sleep(self.1, timeout);
    }

    fn wake(&self) {
        self.0.doorbell().ring();
    }
}

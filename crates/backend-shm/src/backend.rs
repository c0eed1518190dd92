//! The `Backend` trait, in terms of the other modules.

use std::sync::Arc;
use std::time::Duration;

use pml_core::backend::{
    Armed, Backend, Claim, Description, Envelope, Events, Glance, Inspection, MAX_ACTIVE, OneSided, Pattern,
    Peer, Posted, RecvOp, SendOp, Sleeper, Token, WireUp,
};
use pml_core::{Activity, Limits, Result};

use crate::link::LinkId;
use crate::one_sided::TRANSPORT;
use crate::{Shm, wire};

// SAFETY: every copy is clamped to its buffer, and an operation finishes only when no frame, offer or queue names it.
// Only a neighbour's single copy touches a buffer outside our own calls, and closing waits for those.
unsafe impl Backend for Shm {
    fn description(&self) -> Description {
        let mut description = Description::new("shm", format!("shm-{}/{}", wire::VERSION, shmem::VERSION));
        description.version = env!("CARGO_PKG_VERSION").into();
        description.transports = vec![TRANSPORT.into()];
        description.thresholds = vec![shmem::INLINE, self.config.eager_limit];
        description.thresholds.dedup();
        description.wire_up = WireUp::AtStart;
        description
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.withdraws_sends = true;
        (limits.max_active, limits.max_regions, limits.guards_regions) = (MAX_ACTIVE, usize::MAX, true);
        limits
    }

    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.links[LinkId::LOOPBACK].address).to_vec()
    }

    unsafe fn connect(&mut self, peers: &[(Peer, &[u8])]) -> Result<()> {
        self.links.add_peers(peers)
    }

    fn has_contacted(&self, peer: Peer) -> bool {
        self.links[self.links.of(peer)].connection.is_some()
    }

    unsafe fn disconnect(&mut self, peers: &[Peer], token: Token) -> Result<Posted> {
        let links = peers.iter().map(|&peer| self.links.of(peer)).collect();
        self.deferred.due().disconnects.push((token, links));
        Ok(Posted::Pending)
    }

    fn abandon(&mut self, peer: Peer) -> Result<()> {
        self.lose(self.links.of(peer));
        Ok(())
    }

    #[inline(always)]
    unsafe fn send(&mut self, op: SendOp) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.start_send(op) }
    }

    #[inline(always)]
    unsafe fn recv(&mut self, pattern: Pattern, op: RecvOp) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.post(pattern, op.into()) };
        Ok(())
    }

    #[inline]
    fn probe(&mut self, pattern: Pattern) -> Result<Option<Envelope>> {
        Ok(self.peek(pattern))
    }

    #[inline(always)]
    fn claim(&mut self, pattern: Pattern) -> Result<Option<(Envelope, Claim)>> {
        Ok(self.take(pattern))
    }

    #[inline(always)]
    unsafe fn recv_claimed(&mut self, claim: Claim, op: RecvOp) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.deliver_claimed(claim, op.buffer(), op.token()) };
        Ok(())
    }

    fn cancel_recv(&mut self, token: Token) -> Result<()> {
        self.unpost(token);
        Ok(())
    }

    fn cancel_send(&mut self, token: Token) -> Result<()> {
        self.withdraw(token)
    }

    #[inline(always)]
    fn progress(&mut self, events: &mut Events<'_>) -> Result<Activity> {
        self.poll(events)
    }

    #[inline(always)]
    fn glance(&mut self) -> Glance {
        self.glance_at_rings()
    }

    fn arm(&mut self) -> Armed {
        // A receiver that makes room in a ring rings no doorbell.
        if !self.deferred.congested.is_empty() {
            return Armed::Unable;
        }
        let segment = self.rings.segment().clone();
        let armed = segment.doorbell().arm(&mut self.armed_since);
        if self.has_work() { Armed::Busy } else { Armed::Ready(Arc::new(OnDoorbell(segment, armed))) }
    }

    fn inspect(&mut self) -> Result<Inspection> {
        let mut inspection = Inspection::default();
        inspection.unexpected = Some(self.unexpected.iter().map(|message| message.envelope).collect());
        inspection.counters = vec![
            ("shm.queued_frames", self.links.iter_mut().map(|link| link.queue.len() as u64).sum()),
            ("shm.polled_rings", self.rings.polled().len() as u64),
            ("shm.single_copies", self.counters.single_copies),
            ("shm.shared_copies", self.counters.offers_accepted),
        ];
        Ok(inspection)
    }

    #[inline]
    fn one_sided(&mut self) -> Option<&mut dyn OneSided> {
        Some(self)
    }

    unsafe fn close(&mut self) {
        self.rings.close();
        self.links.iter_mut().for_each(|link| link.connection = None);
    }
}

struct OnDoorbell(Arc<shmem::Segment>, shmem::Armed);

impl Sleeper for OnDoorbell {
    fn sleep(&self, timeout: Duration) {
        self.0.doorbell().sleep(self.1, timeout);
    }

    fn wake(&self) {
        self.0.doorbell().ring();
    }
}

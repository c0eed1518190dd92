//! The `Backend` trait, in terms of the two halves.

use pml_core::backend::{
    Armed, Backend, Buffer, Claim, Description, Envelope, Events, Exposed, Glance, Inspection, MatchBits,
    OneSided, Pattern, Peer, Posted, RecvDetails, RecvOp, SendOp, Simulation, Token,
};
use pml_core::{Activity, Limits, Result};

use super::{Paired, Place};

// These stay out of line, since the core inlines every other built-in fabric beside them.  Their operations come in registers.
impl Paired {
    /// # Safety
    ///
    /// As for [`Backend::send`].
    #[inline(never)]
    unsafe fn start_send(
        &mut self,
        buffer: Buffer,
        bits: MatchBits,
        to: (Peer, Token),
        manner: [bool; 3],
    ) -> Result<Posted> {
        let op = SendOp::from_parts(buffer, bits, (to, manner));
        // SAFETY: the caller's promise.
        unsafe {
            if !self.is_near(op.peer()) {
                return self.send_on_network(buffer, bits, to, manner);
            }
            let posted = self.near.send(op)?;
            if posted == Posted::Pending {
                self.set_place(op.token(), Place::Near);
            }
            Ok(posted)
        }
    }

    /// # Safety
    ///
    /// As for [`Backend::recv`].
    #[inline(never)]
    unsafe fn start_recv(&mut self, pattern: Pattern, buffer: Buffer, details: RecvDetails) -> Result<()> {
        let op = RecvOp::from_parts(buffer, details);
        // SAFETY: the caller's promise.
        unsafe {
            if !op.source().is_some_and(|peer| self.is_near(peer)) {
                return self.post_beyond_neighbours(pattern, op);
            }
            self.set_place(op.token(), Place::Near);
            self.near.recv(pattern, op)
        }
    }

    /// # Safety
    ///
    /// As for [`Backend::recv_claimed`].
    #[inline(never)]
    unsafe fn start_recv_claimed(
        &mut self,
        claim: Claim,
        buffer: Buffer,
        details: RecvDetails,
    ) -> Result<()> {
        let op = RecvOp::from_parts(buffer, details);
        self.set_place(op.token(), Place::Near);
        // SAFETY: the caller's promise, and every claim is the near half's.
        unsafe { self.near.recv_claimed(claim, op)? };
        self.hand_over();
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Backend::send`].
    #[inline(never)]
    unsafe fn send_on_network(
        &mut self,
        buffer: Buffer,
        bits: MatchBits,
        to: (Peer, Token),
        manner: [bool; 3],
    ) -> Result<Posted> {
        let op = SendOp::from_parts(buffer, bits, (to, manner));
        // SAFETY: the caller's promise.
        unsafe { self.network.send(op) }.map(|posted| self.on_network(op.token(), posted))
    }

    #[inline(never)]
    fn glance_at_network(&mut self) -> Glance {
        let glance = if self.has_own_work() { Glance::Unsure } else { self.network.glance() };
        match glance {
            Glance::Nothing => self.pace.count_poll(0, false),
            Glance::Received(..) => self.pace.count_poll(1, true),
            _ => {}
        }
        glance
    }
}

// SAFETY: each operation is in one half at a time, which answers for its buffer.
unsafe impl Backend for Paired {
    fn description(&self) -> Description {
        let (near, mut description) = (self.near.description(), self.network.description());
        description.name = format!("{} + {}", near.name, description.name);
        description.transports.splice(..0, near.transports);
        description.thresholds.extend(near.thresholds);
        description.thresholds.sort_unstable();
        description.thresholds.dedup();
        description
    }

    /// Shared memory's are the widest. But a message that has been pulled is beyond its sender's recall.
    fn limits(&self) -> Limits {
        let mut limits = self.network.limits();
        (limits.withdraws_sends, limits.max_active) =
            (false, limits.max_active.min(self.near.limits().max_active));
        limits
    }

    fn address(&self) -> Vec<u8> {
        self.network.address()
    }

    fn nearby_address(&self) -> Vec<u8> {
        [&self.neighbourhood.to_ne_bytes()[..], &self.near.address()].concat()
    }

    fn connect_nearby(&mut self, peers: &[(Peer, &[u8])]) -> Result<()> {
        let ours = self.neighbourhood.to_ne_bytes();
        let neighbours = Vec::from_iter(
            peers.iter().filter_map(|&(peer, address)| Some((peer, address.strip_prefix(&ours)?))),
        );
        self.near.links.add_peers(&neighbours)?;
        // The number may have been meant for another, whose `connect` failed.
        peers
            .iter()
            .for_each(|(peer, _)| _ = self.is_near.get_mut(peer.index()).map(|is_near| *is_near = false));
        for (peer, _) in neighbours {
            self.is_near.resize(self.is_near.len().max(peer.index() + 1), false);
            self.is_near[peer.index()] = true;
        }
        Ok(())
    }

    unsafe fn connect(&mut self, peers: &[(Peer, &[u8])]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.network.connect(peers) }
    }

    fn has_contacted(&self, peer: Peer) -> bool {
        if self.is_near(peer) { self.near.has_contacted(peer) } else { self.network.has_contacted(peer) }
    }

    unsafe fn disconnect(&mut self, peers: &[Peer], token: Token) -> Result<Posted> {
        self.disconnects.push((token, peers.to_vec()));
        Ok(self.on_network(token, Posted::Pending))
    }

    /// Even of a neighbour, since shared memory tells of no death.
    fn watch(&mut self, peer: Peer) {
        self.network.watch(peer);
    }

    fn abandon(&mut self, peer: Peer) -> Result<()> {
        if self.is_near(peer) {
            self.near.abandon(peer)?;
        }
        self.pace.hurry();
        self.network.abandon(peer)
    }

    #[inline(always)]
    unsafe fn send(&mut self, op: SendOp) -> Result<Posted> {
        let (buffer, bits, (to, manner)) = op.into_parts();
        // SAFETY: the caller's promise.
        unsafe { self.start_send(buffer, bits, to, manner) }
    }

    #[inline(always)]
    unsafe fn recv(&mut self, pattern: Pattern, op: RecvOp) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.start_recv(pattern, op.buffer(), op.details()) }
    }

    fn probe(&mut self, pattern: Pattern) -> Result<Option<Envelope>> {
        Ok(self.look_in_network(pattern)?.or_else(|| self.near.peek(pattern)))
    }

    #[inline(never)]
    fn claim(&mut self, pattern: Pattern) -> Result<Option<(Envelope, Claim)>> {
        match self.look_in_network(pattern)? {
            Some(envelope) => self.claim_in_network(envelope.bits()),
            None => Ok(self.near.take(pattern)),
        }
    }

    #[inline(always)]
    unsafe fn recv_claimed(&mut self, claim: Claim, op: RecvOp) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.start_recv_claimed(claim, op.buffer(), op.details()) }
    }

    fn cancel_recv(&mut self, token: Token) -> Result<()> {
        match self.places[token.index()] {
            Place::Network => return self.network.cancel_recv(token),
            Place::Near | Place::Wildcard | Place::Held => self.unpost(token),
            Place::Claimed => {}
        }
        Ok(())
    }

    fn cancel_send(&mut self, token: Token) -> Result<()> {
        match self.places[token.index()] {
            Place::Network => self.network.cancel_send(token),
            _ => self.near.cancel_send(token),
        }
    }

    #[inline(never)]
    fn progress(&mut self, events: &mut Events<'_>) -> Result<Activity> {
        self.hand_over();
        let near = self.near.poll(events)? == Activity::Busy;
        let network = self.pace.is_due(near) && self.poll_network(events.reborrow())? == Activity::Busy;
        Ok(Activity::when(near || network))
    }

    #[inline(never)]
    fn glance(&mut self) -> Glance {
        if self.pace.has_glanced_enough() {
            return Glance::Unsure;
        }
        match self.near.glance_at_rings() {
            Glance::Nothing if !self.pace.is_quiet() => self.glance_at_network(),
            glance => glance,
        }
    }

    fn arm(&mut self) -> Armed {
        self.arm_both()
    }

    fn doze(&mut self) -> bool {
        self.network.doze()
    }

    fn inspect(&mut self) -> Result<Inspection> {
        self.pull_all()?;
        let (mut inspection, network) = (self.near.inspect()?, self.network.inspect()?);
        inspection.unexpected =
            inspection.unexpected.zip(network.unexpected).map(|(near, far)| [near, far].concat());
        inspection.counters.extend(network.counters);
        inspection.counters.push(("pair.pulled_messages", self.wildcards.pulled));
        inspection.counters.push(("pair.merged_contexts", self.wildcards.contexts() as u64));
        Ok(inspection)
    }

    fn one_sided(&mut self) -> Option<&mut dyn OneSided> {
        self.network.one_sided()?;
        Some(self)
    }

    fn simulation(&self) -> Option<Simulation> {
        self.network.simulation()
    }

    unsafe fn stop(&mut self) -> Exposed {
        // SAFETY: the caller's promise. Closing the near half waits for its neighbours by itself.
        unsafe { self.network.stop() }
    }

    unsafe fn close(&mut self) {
        // SAFETY: the caller's promise.
        unsafe {
            self.near.close();
            self.network.close();
        }
    }
}

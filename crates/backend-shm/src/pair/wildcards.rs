//! Receives from any source, which either half may satisfy.
//!
//! No receive is ever posted on both. Instead a context is in one of two states.
//!
//! | | Its receives from remote peers | The network's messages for it |
//! |---|---|---|
//! | *Direct*, at first | Go to the network, which may match them in hardware | Wait there |
//! | *Merged*, from its first wildcard | Join the neighbours' in the near half's matcher | Are *pulled*: claimed in order, and given to that matcher as arrivals |
//!
//! A pulled message's data stays in the network until it has matched. The receives that the network still has when a context
//! is merged are older than all others, so they rightly get first pick. And a pulled message is older than any that the network
//! still has. A context becomes direct again when it has gone a while without a wildcard, and the matcher has nothing left that
//! concerns the network.

use pml_core::backend::{Claim, Envelope, MatchBits, Outcome, Pattern, Posted, RecvOp, Token};
use pml_core::{Context, Result};

use super::{Paired, Place};
use crate::link::LinkId;
use crate::recv::{Receive, node};
use crate::unexpected::{Body, Message};
use crate::wire::Id;

/// A merged context is reviewed after this many receives from remote peers, or pulls, with no wildcard between. Each review that
/// finds it still in use doubles that, since it searches the queues.
const FIRST_REVIEW: u32 = 64;

#[derive(Default)]
pub(super) struct Wildcards {
    merged: Vec<Merged>,
    pub(super) pulled: u64,
}

struct Merged {
    context: Context,
    /// Since its last wildcard.
    receives: u32,
    pulls: u32,
}

impl Wildcards {
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.merged.is_empty()
    }

    pub(super) fn contexts(&self) -> usize {
        self.merged.len()
    }

    #[inline]
    fn find(&self, context: Context) -> Option<usize> {
        self.merged.iter().position(|merged| merged.context == context)
    }
}

/// Counts, and says whether that makes a review due.
fn is_review_due(count: &mut u32) -> bool {
    *count = count.saturating_add(1);
    *count >= FIRST_REVIEW && count.is_power_of_two()
}

fn in_network(envelope: Envelope, Claim(claim): Claim) -> Message {
    Message { envelope, link: LinkId::LOOPBACK, send: Id::NONE, body: Body::InNetwork(claim) }
}

impl Paired {
    /// Posts a receive that does not name a neighbour.
    ///
    /// # Safety
    ///
    /// As for [`Backend::recv`](pml_core::backend::Backend::recv).
    #[inline(never)]
    pub(super) unsafe fn post_beyond_neighbours(&mut self, pattern: Pattern, op: RecvOp) -> Result<()> {
        let context = pattern.bits().context();
        if op.source().is_none() {
            self.merge(context)?;
            self.set_place(op.token(), Place::Wildcard);
        } else if self.stays_merged(context) {
            self.set_place(op.token(), Place::Held);
            self.pace.pending += 1;
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.network.recv(pattern, op)? };
            self.on_network(op.token(), Posted::Pending);
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.near.post(pattern, op.into()) };
        self.hand_over();
        Ok(())
    }

    /// Follows each wildcard.
    #[inline]
    fn merge(&mut self, context: Context) -> Result<()> {
        let merged = Merged { context, receives: 0, pulls: 0 };
        match self.wildcards.find(context) {
            Some(index) => self.wildcards.merged[index] = merged,
            None => {
                self.wildcards.merged.push(merged);
                self.pull(context)?;
            }
        }
        Ok(())
    }

    /// Counts a receive from a remote peer.
    #[inline]
    fn stays_merged(&mut self, context: Context) -> bool {
        let Some(index) = self.wildcards.find(context) else { return false };
        !(is_review_due(&mut self.wildcards.merged[index].receives) && self.try_to_part(index))
    }

    /// Makes a merged context direct, if the matcher has nothing of it that concerns the network.
    #[cold]
    fn try_to_part(&mut self, index: usize) -> bool {
        let is_ours = |bits: MatchBits| bits.context() == self.wildcards.merged[index].context;
        let is_needed = self.near.posted.iter().any(|(criteria, receive)| {
            self.places[receive.token.index()] != Place::Near && is_ours(MatchBits::from_wire(criteria.bits))
        }) || self
            .near
            .unexpected
            .iter()
            .any(|message| matches!(message.body, Body::InNetwork(_)) && is_ours(message.envelope.bits()));
        if !is_needed {
            self.wildcards.merged.swap_remove(index);
        }
        !is_needed
    }

    /// Says whether there was any message.
    pub(super) fn pull_all(&mut self) -> Result<bool> {
        let before = self.wildcards.pulled;
        for index in (0..self.wildcards.merged.len()).rev() {
            self.pull(self.wildcards.merged[index].context)?;
            if is_review_due(&mut self.wildcards.merged[index].pulls) {
                self.try_to_part(index);
            }
        }
        Ok(self.wildcards.pulled != before)
    }

    fn pull(&mut self, context: Context) -> Result<()> {
        while let Some((envelope, claim)) = self.network.claim(Pattern::all_of(context))? {
            self.on_pulled(envelope, claim);
        }
        Ok(())
    }

    fn on_pulled(&mut self, envelope: Envelope, claim: Claim) {
        self.wildcards.pulled += 1;
        match self.near.match_arrival(envelope) {
            Some(receive) => self.fetch(claim, receive),
            None => _ = self.near.unexpected.push((), envelope.bits().get(), in_network(envelope, claim)),
        }
    }

    /// Gives the network the receives that the matcher has found its messages for.
    #[inline(always)]
    pub(super) fn hand_over(&mut self) {
        while let Some((claim, receive)) = self.near.deferred.for_network.pop() {
            self.fetch(claim, receive);
        }
    }

    #[inline(never)]
    fn fetch(&mut self, claim: Claim, Receive { buffer, token }: Receive) {
        self.pace.pending -= u64::from(self.places[token.index()] == Place::Held && self.pace.pending > 0);
        // SAFETY: the claim is the network's, and has just left the matcher. The receive is unfinished.
        match unsafe { self.network.recv_claimed(claim, RecvOp::of_claim(buffer, token)) } {
            Ok(()) => _ = self.on_network(token, Posted::Pending),
            Err(error) => self.near.deferred.due().finished.push((token, Outcome::Failed(error.into()))),
        }
        self.set_place(token, Place::Claimed);
    }

    pub(super) fn unpost(&mut self, token: Token) {
        if self.places[token.index()] == Place::Held && self.near.posted.contains(node(token)) {
            self.pace.pending = self.pace.pending.saturating_sub(1);
        }
        self.near.unpost(token);
    }

    /// Brings into the matcher what a search for `pattern` must see. It gives the network's oldest other message that
    /// `pattern` accepts, if the matcher has none.
    pub(super) fn look_in_network(&mut self, pattern: Pattern) -> Result<Option<Envelope>> {
        if let Some(context) = pattern.context().filter(|&context| self.wildcards.find(context).is_some()) {
            if pattern.is_for_any_source() {
                self.merge(context)?;
            }
            return if self.near.peek(pattern).is_none() {
                self.pull(context).map(|()| None)
            } else {
                Ok(None)
            };
        }
        // A wildcard looks even so, or busy neighbours would starve the remote peers.
        if !pattern.is_for_any_source() && self.near.peek(pattern).is_some() {
            return Ok(None);
        }
        while let Some(envelope) = self.network.probe(pattern)? {
            let context = envelope.bits().context();
            if self.wildcards.find(context).is_some() {
                // It may be for a receive that the matcher has.
                self.pull(context)?;
            } else if pattern.context().is_some() && pattern.is_for_any_source() {
                return self.merge(context).map(|()| None);
            } else {
                return Ok(Some(envelope).filter(|_| self.near.peek(pattern).is_none()));
            }
        }
        Ok(None)
    }

    /// Claims the network's oldest message with these bits, under a claim of the near half's.
    pub(super) fn claim_in_network(&mut self, bits: MatchBits) -> Result<Option<(Envelope, Claim)>> {
        Ok(self.network.claim(Pattern::exactly(bits))?.map(|(envelope, claim)| {
            let node = self.near.unexpected.push((), bits.get(), in_network(envelope, claim));
            self.near.unexpected.remove_reserving(node);
            (envelope, Claim(node.0 as usize))
        }))
    }
}

//! Recovery after the ULFM proposal: [revoking](revoke) a communicator, [agreeing](agree) despite deaths, and
//! [acknowledging](acknowledge) them.
//!
//! The first two talk by active messages, which pass outside every queue and are answered even by a rank that has gone on. Both count on
//! a rank that is held for dead being so.

mod acknowledge;
mod agree;
mod revoke;

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, pod_read_unaligned, try_cast_slice};

use self::agree::Agreements;
pub(crate) use self::agree::Verdict;
use self::revoke::Revocation;
use crate::backend::Backend;
use crate::engine::one_sided::active::RECOVERY;
use crate::engine::{Engine, Queue};
use crate::{Context, Error, Peer, Rank, Result};

/// What a communicator's members all call it. A message may come before it is open here, or never be for one that is, so its context alone
/// would not do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
struct Name {
    context: u64,
    /// A digest of their names.
    members: u64,
}

/// The start of a message. A list of dead ranks may follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    name: Name,
    kind: u32,
    /// The sender's.
    rank: u32,
    /// The rest is for agreements.
    sequence: u64,
    floor: u64,
    acknowledged: usize,
    value: [i64; 4],
}

/// A message's kinds.
const REVOKE: u32 = 0;
const DECLINE: u32 = 1;
const VOTE: u32 = 2;
const QUERY: u32 = 3;
const DECISION: u32 = 4;

#[derive(Default)]
pub(super) struct Recovery {
    /// They are kept for ever.
    revocations: BTreeMap<Name, Revocation>,
    agreements: BTreeMap<Name, Agreements>,
    /// By queue: how many of its deaths have been acknowledged, if that has ever been asked for.
    acknowledged: BTreeMap<u32, usize>,
}

impl<B: Backend> Engine<B> {
    fn name_of(&self, queue: u32) -> Name {
        let mut digest = std::hash::DefaultHasher::new();
        self.queues.peers(queue).iter().for_each(|&peer| self.peers.name_of_known(peer).hash(&mut digest));
        Name { context: self.queues.context(queue).0.into(), members: digest.finish() }
    }

    /// The queue that has this name, if it is open or closing.
    fn named_queue(&self, name: Name) -> Option<u32> {
        let queue = self.queues.index_of(Context(name.context as u32));
        (!self.queues.peers(queue).is_empty() && self.name_of(queue) == name).then_some(queue)
    }

    /// Checks that a queue can recover.
    fn recoverable(&mut self, queue: Queue) -> Result<Name> {
        self.internal_queue(queue)?;
        self.one_sided().map(drop).map(|()| self.name_of(queue.index))
    }

    fn head(&self, name: Name, queue: u32, kind: u32) -> Head {
        Head { name, kind, rank: self.queues.place(queue).0.0, ..Head::zeroed() }
    }

    /// A dead peer need not get it.
    fn send_recovery(&mut self, peer: Peer, head: Head, dead: &[u32]) {
        let mut fragment = self.own_fragment(size_of::<Head>() + size_of_val(dead));
        let (front, list) = fragment.payload_mut().split_at_mut(size_of::<Head>());
        front.copy_from_slice(bytes_of(&head));
        list.copy_from_slice(cast_slice(dead));
        let (bytes, max) = (fragment.payload_mut().len(), self.limits.max_active);
        match if bytes > max {
            Err(Error::TooLong { bytes, max })
        } else {
            self.transmit(peer, RECOVERY, fragment)
        } {
            Ok(()) | Err(Error::UnknownPeer(_)) => {}
            Err(Error::PeerDied(_)) => self.slots.dead_peers.extend((!self.is_dead(peer)).then_some(peer)),
            Err(error) => self.fail(error),
        }
    }

    #[cold]
    pub(super) fn on_recovery_message(&mut self, peer: Peer, message: &[u8]) {
        let parts = message.split_at_checked(size_of::<Head>());
        let Some((head, Ok(dead))) =
            parts.map(|(head, dead)| (pod_read_unaligned::<Head>(head), try_cast_slice(dead)))
        else {
            return self.fail_on_malformed();
        };
        match head.kind {
            REVOKE => self.on_revoke(peer, head),
            DECLINE => self.on_decline(head.name, Rank(head.rank)),
            _ => self.on_agreement_message(peer, head, dead),
        }
        // A handler that runs next might wait for what has finished.
        if !self.slots.deferred.is_empty() {
            self.run_deferred();
        }
    }

    /// Follows a peer's being marked as failed.
    pub(super) fn recover_from(&mut self, peer: Peer) -> Result<()> {
        self.interrupt_wildcards()?;
        self.fail_partitioned();
        self.spread_revocations_past(peer);
        self.advance_agreements();
        self.alive()
    }

    /// No member has any more use for what we know of a queue.
    #[inline]
    pub(super) fn forget_recovery(&mut self, queue: u32) {
        if !(self.recovery.acknowledged.is_empty() && self.recovery.agreements.is_empty()) {
            self.forget_recovery_slow(queue);
        }
    }

    #[cold]
    fn forget_recovery_slow(&mut self, queue: u32) {
        self.recovery.acknowledged.remove(&queue);
        self.recovery.agreements.remove(&self.name_of(queue));
    }
}

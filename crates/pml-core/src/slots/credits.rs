//! The credit counters of flow control, in bytes. [`flow_control`](crate::engine) acts on them.
//!
//! A sender is charged for every message, and a receiver counts what its receives consume. On the fast path each is
//! one subtraction, and everything else waits until a counter goes below zero.

use std::sync::Arc;

use crate::bits::{MatchBits, Pattern};

use crate::{Limits, Peer};

/// A peer, and whether the message is the engine's own, such as a notice. Those cost no credits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Account(u32);

impl Account {
    /// Of a wildcard receive, or of an operation that has no peer.
    pub(crate) const NONE: Self = Self(u32::MAX);
    const INTERNAL: u32 = 1 << 31;

    #[inline(always)]
    pub(crate) fn new(peer: Peer, internal: bool) -> Self {
        Self(if internal { peer.0 | Self::INTERNAL } else { peer.0 })
    }

    #[inline]
    pub(crate) fn peer(self) -> Option<Peer> {
        (self != Self::NONE).then_some(Peer(self.0 & !Self::INTERNAL))
    }

    #[inline]
    pub(crate) fn is_internal(self) -> bool {
        self.0 & Self::INTERNAL != 0
    }
}

/// How much a sender spends between two visits to the slow path. It is small, so that a credit return is soon
/// taken out of the unexpected messages, where it slows every receive.
const FAST_CREDITS: i64 = 256 << 10;

/// A receiver returns credits each time that it has consumed this much of an allowance.
fn return_threshold(allowance: i64) -> i64 {
    allowance / 4
}

#[inline(always)]
fn cost(len: usize) -> i64 {
    Limits::charge(len) as i64
}

/// Our credits with one receiver.
#[derive(Clone, Copy)]
struct Balance {
    allowance: i64,
    /// What is left of the allowance besides the fast path's share. It is negative while we are over.
    reserve: i64,
}

pub(crate) struct Credits {
    /// By peer: what we may yet send on the fast path, and consume before a credit return is due.
    fast_credits: Vec<i64>,
    until_return: Vec<i64>,
    balances: Vec<Balance>,
    /// By queue, for finding whose message a wildcard took.
    members: Vec<Arc<[Peer]>>,
    /// How much of one peer's messages we consume between credit returns.
    return_threshold: i64,
    /// The peers that are due a credit return.
    pub(crate) returns_due: Vec<Peer>,
}

impl Credits {
    pub(super) fn new(our_allowance: usize) -> Self {
        Self {
            fast_credits: Vec::new(),
            until_return: Vec::new(),
            balances: Vec::new(),
            members: Vec::new(),
            return_threshold: return_threshold(our_allowance as i64),
            returns_due: Vec::new(),
        }
    }

    /// Opens the accounts of the peers below `count`. Nothing can be sent to one on the fast path before its
    /// [`grant`](Self::grant).
    pub(crate) fn add_peers(&mut self, count: usize) {
        self.fast_credits.resize(count, 0);
        self.until_return.resize(count, self.return_threshold);
        self.balances.resize(count, Balance { allowance: 0, reserve: 0 });
    }

    /// Notes the `allowance` that `peer` grants us.
    pub(crate) fn grant(&mut self, peer: Peer, allowance: u64) {
        let allowance = allowance.min(1 << 62) as i64;
        self.balances[peer.index()] = Balance { allowance, reserve: allowance };
    }

    pub(crate) fn set_members(&mut self, queue: u32, peers: Arc<[Peer]>) {
        self.members.resize(self.members.len().max(queue as usize + 1), Arc::default());
        self.members[queue as usize] = peers;
    }

    /// The account of a message on `queue`.
    #[inline]
    pub(crate) fn sender(&self, queue: u32, bits: MatchBits) -> Account {
        let peer = self.members.get(queue as usize).and_then(|peers| peers.get(bits.source().0 as usize));
        peer.map_or(Account::NONE, |&peer| Account::new(peer, false))
    }

    /// The account of the sender that a receive on `queue` names.
    pub(crate) fn named(&self, queue: u32, pattern: Pattern) -> Account {
        if pattern.is_for_any_source() { Account::NONE } else { self.sender(queue, pattern.bits) }
    }

    /// Charges a send, unless the fast path's share has run out.
    ///
    /// # Safety
    ///
    /// `peer` must have been added, as every member of a queue has.
    #[inline(always)]
    pub(crate) unsafe fn try_charge(&mut self, peer: Peer, len: usize) -> bool {
        // SAFETY: the caller's promise.
        let fast = unsafe { self.fast_credits.get_unchecked_mut(peer.index()) };
        let left = *fast - cost(len);
        if left >= 0 {
            *fast = left;
        }
        left >= 0
    }

    /// Charges a send come what may, and says whether it is within the allowance.
    pub(crate) fn charge(&mut self, peer: Peer, len: usize) -> bool {
        self.adjust(peer, -cost(len))
    }

    /// Takes back the charge for a send that was cancelled or has failed.
    pub(crate) fn refund(&mut self, account: Account, len: usize) {
        if let Some(peer) = account.peer().filter(|_| !account.is_internal()) {
            self.adjust(peer, cost(len));
        }
    }

    /// Changes our balance and gives the fast path a new share. Says whether we are within the allowance.
    pub(crate) fn adjust(&mut self, peer: Peer, by: i64) -> bool {
        let (balance, fast) = (&mut self.balances[peer.index()], &mut self.fast_credits[peer.index()]);
        let left = (balance.reserve + *fast).saturating_add(by).min(balance.allowance);
        *fast = left.clamp(0, FAST_CREDITS);
        balance.reserve = left - *fast;
        left >= 0
    }

    pub(crate) fn allowance(&self, peer: Peer) -> usize {
        self.balances[peer.index()].allowance as usize
    }

    /// Whether we have sent `peer` enough that, with `len` more, it may have returned credits.
    pub(crate) fn may_have_returns(&self, peer: Peer, len: usize) -> bool {
        let Balance { allowance, reserve } = self.balances[peer.index()];
        allowance - reserve - self.fast_credits[peer.index()] + cost(len) >= return_threshold(allowance)
    }

    /// Counts a message that a receive has consumed. False if its sender is unknown, or is now due a credit return.
    #[inline(always)]
    pub(super) fn consume(&mut self, account: Account, len: usize) -> bool {
        let Some(until_return) = self.until_return.get_mut(account.0 as usize) else { return false };
        *until_return -= cost(len);
        *until_return >= 0
    }

    /// The same, but it changes nothing if it gives false.
    #[inline(always)]
    pub(super) fn try_consume(&mut self, account: Account, len: usize) -> bool {
        let Some(until_return) = self.until_return.get_mut(account.0 as usize) else { return false };
        let left = *until_return - cost(len);
        if left >= 0 {
            *until_return = left;
        }
        left >= 0
    }

    /// Follows a `consume` that gave false, and says whether a credit return has become due.
    #[inline]
    pub(super) fn consume_slow(&mut self, account: Account, queue: u32, bits: MatchBits, len: usize) -> bool {
        let sender = if account == Account::NONE { self.sender(queue, bits) } else { account };
        let returns_due = sender.peer().filter(|_| sender == account || !self.consume(sender, len));
        returns_due.inspect(|&peer| self.returns_due.push(peer)).is_some()
    }

    /// What we have consumed of `peer`'s messages since the last credit return, if another is due.
    pub(crate) fn take_consumed(&mut self, peer: Peer) -> Option<i64> {
        let until_return = &mut self.until_return[peer.index()];
        (*until_return < 0)
            .then(|| self.return_threshold - std::mem::replace(until_return, self.return_threshold))
    }
}

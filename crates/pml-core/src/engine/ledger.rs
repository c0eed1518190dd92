//! Who has how much of whose memory in unmatched messages. [`throttle`](super::throttle) acts on it.
//!
//! A sender is charged for every message, and a receiver credits it when a receive consumes it. On
//! the short path each is one subtraction, and everything else waits until that goes below zero.

use std::sync::Arc;

use crate::backend::{MatchBits, Pattern};
use crate::bits::ANY_SOURCE;
use crate::{Limits, Peer};

/// A peer, and whether the traffic is internal. Only the program's traffic indexes the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Account(u32);

impl Account {
    /// Of a wildcard receive, or of an operation that has no peer.
    pub(super) const NONE: Self = Self(u32::MAX);
    const INTERNAL: u32 = 1 << 31;

    #[inline(always)]
    pub(super) fn new(peer: Peer, internal: bool) -> Self {
        Self(if internal { peer.0 | Self::INTERNAL } else { peer.0 })
    }

    pub(super) fn peer(self) -> Option<Peer> {
        (self != Self::NONE).then_some(Peer(self.0 & !Self::INTERNAL))
    }

    #[inline]
    pub(super) fn is_internal(self) -> bool {
        self.0 & Self::INTERNAL != 0
    }
}

/// How much a sender spends between two looks at its position. It is small, so that a report is soon
/// taken out of the unexpected messages, where it slows every receive.
const SLICE: i64 = 256 << 10;

/// A receiver reports each time that it has consumed this much of an allowance.
fn worth_a_report(allowance: i64) -> i64 {
    allowance / 4
}

#[inline(always)]
fn charge(len: usize) -> i64 {
    Limits::charge(len) as i64
}

/// Our position with a receiver.
#[derive(Clone, Copy)]
struct Position {
    allowance: i64,
    /// What is left of it besides the slice. It is negative while we are over.
    reserve: i64,
}

pub(super) struct Ledger {
    /// By peer: what we may yet send without a look, and consume without a report.
    slices: Vec<i64>,
    until_report: Vec<i64>,
    positions: Vec<Position>,
    /// By queue, for finding whose message a wildcard took.
    members: Vec<Arc<[Peer]>>,
    /// How much of one peer's messages we consume between reports.
    step: i64,
    /// The peers that have a report due.
    pub(super) due: Vec<Peer>,
}

impl Ledger {
    pub(super) fn new(our_allowance: usize) -> Self {
        Self {
            slices: Vec::new(),
            until_report: Vec::new(),
            positions: Vec::new(),
            members: Vec::new(),
            step: worth_a_report(our_allowance as i64),
            due: Vec::new(),
        }
    }

    /// Opens the accounts of the next peer, which grants us `allowance`.
    pub(super) fn add_peer(&mut self, allowance: u64) {
        let allowance = allowance.min(1 << 62) as i64;
        self.slices.push(0);
        self.until_report.push(self.step);
        self.positions.push(Position { allowance, reserve: allowance });
    }

    pub(super) fn set_members(&mut self, queue: u32, peers: Arc<[Peer]>) {
        self.members.resize(self.members.len().max(queue as usize + 1), Arc::default());
        self.members[queue as usize] = peers;
    }

    /// The account of a message on `queue`.
    pub(super) fn sender(&self, queue: u32, bits: MatchBits) -> Account {
        let peer = self.members.get(queue as usize).and_then(|peers| peers.get(bits.source().0 as usize));
        peer.map_or(Account::NONE, |&peer| Account::new(peer, bits.context().is_internal()))
    }

    /// The account of the sender that a receive on `queue` names.
    pub(super) fn named(&self, queue: u32, pattern: Pattern) -> Account {
        if pattern.ignore & ANY_SOURCE == 0 { self.sender(queue, pattern.bits) } else { Account::NONE }
    }

    /// Charges a send, unless that takes a look at our position.
    ///
    /// # Safety
    ///
    /// `peer` must have been added, as every member of a queue has.
    #[inline(always)]
    pub(super) unsafe fn spend(&mut self, peer: Peer, len: usize) -> bool {
        // SAFETY: the caller's promise.
        let slice = unsafe { self.slices.get_unchecked_mut(peer.index()) };
        *slice -= charge(len);
        if *slice < 0 {
            self.unspend(peer, len);
            return false;
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn unspend(&mut self, peer: Peer, len: usize) {
        self.slices[peer.index()] += charge(len);
    }

    /// Charges a send come what may, and says whether it is within the allowance.
    pub(super) fn draw(&mut self, peer: Peer, len: usize) -> bool {
        self.adjust(peer, -charge(len))
    }

    /// Takes back the charge for a send that came to nothing.
    pub(super) fn refund(&mut self, account: Account, len: usize) {
        if let Some(peer) = account.peer().filter(|_| !account.is_internal()) {
            self.adjust(peer, charge(len));
        }
    }

    /// Changes our position and cuts a new slice. Says whether we are within the allowance.
    pub(super) fn adjust(&mut self, peer: Peer, by: i64) -> bool {
        let (position, slice) = (&mut self.positions[peer.index()], &mut self.slices[peer.index()]);
        let left = (position.reserve + *slice).saturating_add(by).min(position.allowance);
        *slice = left.clamp(0, SLICE);
        position.reserve = left - *slice;
        left >= 0
    }

    pub(super) fn allowance(&self, peer: Peer) -> usize {
        self.positions[peer.index()].allowance as usize
    }

    /// Whether we have sent `peer` enough that it may have reported, or that `len` more would not fit.
    pub(super) fn is_worth_a_look(&self, peer: Peer, len: usize) -> bool {
        let Position { allowance, reserve } = self.positions[peer.index()];
        allowance - reserve - self.slices[peer.index()] + charge(len) >= worth_a_report(allowance)
    }

    /// Credits a message that a receive has consumed, unless its sender is unknown or is now due a report.
    #[inline(always)]
    pub(super) fn consume(&mut self, account: Account, len: usize) -> bool {
        let Some(until_report) = self.until_report.get_mut(account.0 as usize) else { return false };
        *until_report -= charge(len);
        *until_report >= 0
    }

    /// The same, but it changes nothing if it is refused.
    #[inline(always)]
    pub(super) fn try_consume(&mut self, account: Account, len: usize) -> bool {
        let Some(until_report) = self.until_report.get_mut(account.0 as usize) else { return false };
        let left = *until_report - charge(len);
        if left >= 0 {
            *until_report = left;
        }
        left >= 0
    }

    /// Follows a `consume` that was refused, and says whether a report has become due.
    pub(super) fn consume_apart(
        &mut self,
        account: Account,
        queue: u32,
        bits: MatchBits,
        len: usize,
    ) -> bool {
        let sender = if account == Account::NONE { self.sender(queue, bits) } else { account };
        let due = sender
            .peer()
            .filter(|_| !sender.is_internal() && (sender == account || !self.consume(sender, len)));
        due.inspect(|&peer| self.due.push(peer)).is_some()
    }

    /// What we have consumed of `peer`'s messages since the last report, if that is worth another.
    pub(super) fn take_consumed(&mut self, peer: Peer) -> Option<i64> {
        let until_report = &mut self.until_report[peer.index()];
        (*until_report < 0).then(|| self.step - std::mem::replace(until_report, self.step))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_allowance_can_be_spent_and_reports_give_it_back() {
        let (peer, count) = (Peer(0), 4096);
        let (allowance, account) = (count * Limits::charge(8), Account::new(peer, false));
        let mut ledger = Ledger::new(allowance);
        ledger.add_peer(allowance as u64);
        // SAFETY: the peer has been added.
        let send = |ledger: &mut Ledger| unsafe { ledger.spend(peer, 8) } || ledger.draw(peer, 8);
        assert_eq!((0..count + 1).filter(|_| send(&mut ledger)).count(), count);

        assert_eq!((0..).position(|_| !ledger.consume(account, 8)), Some(count / 4));
        let consumed = ledger.take_consumed(peer).unwrap();
        assert!(ledger.adjust(peer, consumed) && ledger.take_consumed(peer).is_none());
        assert_eq!((0..count).filter(|_| send(&mut ledger)).count(), count / 4);
    }
}

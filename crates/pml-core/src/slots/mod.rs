//! What a backend's events are written into: request slots, credits, active messages and dead peers.
//!
//! Nothing here calls the engine or the program. Whatever more an event needs is left as [`Deferred`] work, which
//! the engine does once the backend has returned.

mod credits;
mod inbox;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

pub(crate) use self::credits::{Account, Credits};
use self::inbox::Inbox;
pub(crate) use self::requests::{Kind, NO_QUEUE, RequestSlots, Slot, State};
pub use self::requests::{Request, Token};
use crate::bits::MatchBits;
use crate::data::Fragments;
use crate::envelope::Envelope;
use crate::{CoreConfig, Error, Peer, Status};

/// How an operation ended.
#[derive(Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// Anything but a receive finished.
    Done,
    /// A receive consumed this message.
    Received(Envelope),
    /// The operation was cancelled, and moved no message.
    Cancelled,
    /// The operation's peer died. A receive gives the bits of the message that it had matched.
    Severed(Option<MatchBits>),
    /// The operation failed, and the fabric lives on.
    Failed(Box<Error>),
}

/// Work that an event leaves for the engine. It is all in one list, so that progress tests only that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Deferred {
    /// Completion handling for a request that `has_extra`.
    Completion(Token),
    /// Running the handlers.
    ActiveMessages,
    /// Sending the ready partitions that have been held back.
    Partitions,
    /// Sending the credit returns that are due.
    CreditReturns,
    /// Freeing a closed queue, whose last request has finished.
    UnusedQueue(u32),
}

pub(crate) struct Slots {
    pub(crate) requests: RequestSlots,
    pub(crate) credits: Credits,
    pub(crate) inbox: Inbox,
    /// The peers that have died, and that the engine has yet to mark as failed.
    pub(crate) dead_peers: Vec<Peer>,
    pub(crate) deferred: Vec<Deferred>,
}

impl Slots {
    pub(crate) fn new(config: &CoreConfig, max_active: usize) -> Self {
        Self {
            requests: RequestSlots::new(config),
            credits: Credits::new(config.allowance()),
            inbox: Inbox {
                arrivals: VecDeque::new(),
                fragments: Fragments::new(max_active, config.active_window),
            },
            dead_peers: Vec::new(),
            deferred: Vec::new(),
        }
    }

    /// Marks a pending request as done, and counts its credits.
    #[inline(always)]
    pub(crate) fn finish(&mut self, token: Token, outcome: Outcome) {
        let (slot, pending_sends, bytes_received) = self.requests.slot_and_counters(token);
        debug_assert_eq!(slot.state, State::Pending, "a backend finished {token:?} twice");
        let Slot { queue, has_extra, .. } = *slot;
        match outcome {
            Outcome::Done => {
                *pending_sends -= usize::from(slot.kind == Kind::Send);
                (slot.state, slot.status) = (State::Done, Status::EMPTY);
            }
            Outcome::Received(envelope) => {
                *bytes_received = bytes_received.wrapping_add(envelope.len as u64);
                (slot.state, slot.status) = (State::Done, Status::of(envelope));
                if !self.credits.consume(slot.account, envelope.len) {
                    self.count_receive_slow(token, envelope);
                }
            }
            Outcome::Cancelled => return self.finish_unsuccessful(token, None),
            Outcome::Severed(matched) => return self.finish_severed(token, matched),
            Outcome::Failed(error) => return self.finish_unsuccessful(token, Some(error)),
        }
        self.after_finishing(token, queue, has_extra);
    }

    #[inline(always)]
    fn after_finishing(&mut self, token: Token, queue: u32, has_extra: bool) {
        self.requests.changes += 1;
        if has_extra {
            self.defer(Deferred::Completion(token));
        }
        // Second, because completion handling uses the queue.
        if self.requests.drop_reference(queue) {
            self.defer(Deferred::UnusedQueue(queue));
        }
    }

    /// Finishes and completes a receive in one step. If it needs more than the fast path does, this changes nothing.
    ///
    /// # Safety
    ///
    /// `token` must be that of a pending request.
    #[inline(always)]
    pub(crate) unsafe fn complete_received(&mut self, token: Token, envelope: Envelope) -> Option<Status> {
        // SAFETY: the caller's promise.
        let is_complete = unsafe {
            self.requests.complete_if(
                token,
                #[inline(always)]
                |slot| envelope.len <= slot.capacity && self.credits.try_consume(slot.account, envelope.len),
            )
        };
        if !is_complete {
            return None;
        }
        self.requests.bytes_received = self.requests.bytes_received.wrapping_add(envelope.len as u64);
        Some(Status::of(envelope))
    }

    /// Tells a receive whose message it has taken.
    #[inline(always)]
    pub(crate) fn name_sender(&mut self, token: Token, bits: MatchBits) {
        let slot = self.requests.slot(token);
        if slot.account == Account::NONE {
            slot.account = self.credits.sender(slot.queue, bits);
        }
    }

    /// For a wildcard, whose sender must be looked up, and for a receive that makes a credit return due.
    #[inline(never)]
    fn count_receive_slow(&mut self, token: Token, Envelope { bits, len }: Envelope) {
        let Slot { account, queue, .. } = *self.requests.slot(token);
        if self.credits.consume_slow(account, queue, bits, len) {
            self.defer(Deferred::CreditReturns);
        }
    }

    /// For a request that was cancelled or has failed. A send gets its credits back.
    #[cold]
    fn finish_unsuccessful(&mut self, token: Token, error: Option<Box<Error>>) {
        let (slot, pending_sends, _) = self.requests.slot_and_counters(token);
        if slot.kind == Kind::Send {
            *pending_sends -= 1;
            self.credits.refund(slot.account, slot.status.bytes());
        }
        (slot.state, slot.status, slot.has_extra) = (State::Done, Status::CANCELLED, true);
        let queue = slot.queue;
        *self.requests.error(token) = error;
        self.after_finishing(token, queue, true);
    }

    #[cold]
    fn finish_severed(&mut self, token: Token, matched: Option<MatchBits>) {
        let slot = *self.requests.slot(token);
        let peer = matched.map_or(slot.account, |bits| self.credits.sender(slot.queue, bits)).peer();
        self.dead_peers.extend(peer);
        let unnamed =
            || matched.map_or(Error::Fabric("a peer has died".into()), |bits| Error::RankDied(bits.source()));
        self.finish_unsuccessful(token, Some(peer.map_or_else(unnamed, Error::PeerDied).into()));
    }

    #[cold]
    #[inline(never)]
    fn defer(&mut self, work: Deferred) {
        self.deferred.push(work);
    }
}

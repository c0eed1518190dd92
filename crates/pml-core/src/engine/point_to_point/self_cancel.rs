//! Cancelling a send to this engine itself, within the call and on any fabric.
//!
//! We are the receiver too, so we claim the message and throw it away. But a claim takes the oldest match. So
//! all our own waiting messages on that queue are claimed, and the others are *set aside*, where receives and
//! probes look before they ask the fabric.
//!
//! Messages with the same bits, *twins*, look alike and match in order. So if ours still waits, every later twin
//! does too, and counting those from the end finds it.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::backend::{Backend, Buffer, Claim, Envelope, MatchBits, Pattern, RecvOp, Token};
use crate::bits::{ANY_TAG, MAX_RANK, MAX_TAG};
use crate::engine::communicators::Route;
use crate::engine::requests::Owner;
use crate::engine::{Engine, Request};
use crate::slots::{Account, NO_QUEUE};
use crate::{Activity, Context, Mode, Peer, Rank, Result, Status, Tag};

/// A pending send of the program's to ourselves.
#[derive(Clone, Copy)]
pub(in crate::engine) struct SelfSend {
    bits: MatchBits,
    /// How many twins had been counted before it.
    place: u64,
    is_withdrawn: bool,
}

/// The sends with one set of bits, for as long as any of them is a [`SelfSend`].
#[derive(Default)]
struct Twins {
    sent: u64,
    pending: usize,
    /// The places of those that have been thrown away.
    withdrawn: Vec<u64>,
}

#[derive(Default)]
pub(in crate::engine) struct SelfSends {
    twins: FxHashMap<u64, Twins>,
    /// Oldest first, and older than all of ours that the fabric has on their queues.
    set_aside: VecDeque<(Envelope, Claim)>,
}

impl SelfSends {
    pub(in crate::engine) fn set_aside(&self) -> impl Iterator<Item = Envelope> {
        self.set_aside.iter().map(|&(envelope, _)| envelope)
    }
}

impl<B: Backend> Engine<B> {
    /// Follows every send of the program's while any send is pending. If that one is, it has a `token`.
    #[inline(always)]
    pub(super) fn note_send(&mut self, peer: Peer, bits: MatchBits, token: Option<Token>) {
        if Some(peer) == self.peers.ours {
            self.count_twin(bits, token);
        }
    }

    #[inline(never)]
    fn count_twin(&mut self, bits: MatchBits, token: Option<Token>) {
        if let Some(token) = token {
            let twins = self.self_sends.twins.entry(bits.get()).or_default();
            twins.pending += 1;
            self.extra(token).to_self = Some(SelfSend { bits, place: twins.sent, is_withdrawn: false });
        }
        if let Some(twins) = self.self_sends.twins.get_mut(&bits.get()) {
            twins.sent += 1;
        }
    }

    /// Follows the end of any request. To the fabric, a send that we have thrown away was received.
    pub(in crate::engine) fn end_self_send(&mut self, token: Token) {
        let Some(SelfSend { bits, is_withdrawn, .. }) = self.extra(token).to_self.take() else {
            return;
        };
        if is_withdrawn {
            self.slots.requests.slot(token).status = Status::CANCELLED;
        }
        if let Entry::Occupied(mut twins) = self.self_sends.twins.entry(bits.get()) {
            twins.get_mut().pending -= 1;
            if twins.get().pending == 0 {
                twins.remove();
            }
        }
    }

    /// Whether a pending send is to ourselves, on a queue where no other peer sends as our rank.
    pub(in crate::engine) fn can_withdraw(&mut self, request: Request) -> bool {
        let (queue, send) =
            (self.slots.requests.slot(request.token()).queue, self.extra(request.token()).to_self);
        send.is_some_and(|send| {
            self.queues.peers(queue).get(send.bits.source().0 as usize) == self.peers.ours.as_ref()
        })
    }

    pub(in crate::engine) fn withdraw(&mut self, request: Request) -> Result<()> {
        self.flush_self_sends()?;
        let (token, is_pending) = (request.token(), self.is_pending(request));
        let send = is_pending.then(|| self.extra(token).to_self).flatten();
        let Some(send @ SelfSend { bits, place, is_withdrawn: false }) = send else { return Ok(()) };
        let queue = self.slots.requests.slot(token).queue;
        self.queues.disable_fast_path(queue);
        let ours =
            Pattern { bits: MatchBits::of(bits.context()).with_source(bits.source()), ignore: ANY_TAG };
        while let Some(claimed) = self.backend.claim(ours)? {
            self.self_sends.set_aside.push_back(claimed);
        }

        let SelfSends { twins, set_aside } = &mut self.self_sends;
        let twins = twins.get_mut(&bits.get()).expect("it is one of them");
        let later = (twins.sent - place - 1) as usize
            - twins.withdrawn.iter().filter(|&&other| other > place).count();
        let index = (0..set_aside.len()).rev().filter(|&index| set_aside[index].0.bits == bits).nth(later);
        twins.withdrawn.extend(index.map(|_| place));
        let Some(claimed) = self.take_set_aside(index) else { return Ok(()) };
        self.extra(token).to_self = Some(SelfSend { is_withdrawn: true, ..send });
        let (message, _) = self.make_message(queue, claimed);
        self.drop_message(message)?;
        while self.is_pending(request) {
            self.poll_or_yield()?;
        }
        Ok(())
    }

    /// Returns when all that we have sent ourselves has arrived, which a last message shows.
    fn flush_self_sends(&mut self) -> Result<()> {
        let peer = self.peers.ours.expect("we have sent to it");
        let bits =
            MatchBits::of(Context::WORLD.internal()).with_source(Rank(MAX_RANK)).with_tag(Tag(MAX_TAG - 1));
        let route = Route { peer, bits, account: Account::new(peer, true) };
        // SAFETY: an empty buffer is never touched.
        unsafe { self.send_internal(route, Buffer::EMPTY, Mode::Standard, Owner::Nobody)? };
        loop {
            self.poll_or_yield()?;
            if let Some(claimed) = self.backend.claim(Pattern { bits, ignore: 0 })? {
                let (message, _) = self.make_message(NO_QUEUE, claimed);
                return self.drop_message(message).map(drop);
            }
        }
    }

    fn poll_or_yield(&mut self) -> Result<()> {
        if self.poll() == Activity::Idle {
            self.policy.clock.yield_now();
        }
        self.alive()
    }

    fn take_set_aside(&mut self, index: Option<usize>) -> Option<(Envelope, Claim)> {
        let claimed = index.and_then(|index| self.self_sends.set_aside.remove(index));
        if self.self_sends.set_aside.is_empty() {
            self.queues.enable_fast_paths();
        }
        claimed
    }

    #[inline]
    fn find_set_aside(&self, pattern: Pattern) -> Option<usize> {
        self.self_sends.set_aside().position(|envelope| pattern.accepts(envelope.bits))
    }

    /// [`Backend::probe`], with what has been set aside first.
    #[inline]
    pub(super) fn probe_in_order(&mut self, pattern: Pattern) -> Result<Option<Envelope>> {
        match self.find_set_aside(pattern) {
            Some(index) => Ok(Some(self.self_sends.set_aside[index].0)),
            None => self.backend.probe(pattern),
        }
    }

    /// [`Backend::claim`], likewise.
    #[inline]
    pub(super) fn claim_in_order(&mut self, pattern: Pattern) -> Result<Option<(Envelope, Claim)>> {
        match self.find_set_aside(pattern) {
            None => self.backend.claim(pattern),
            index => Ok(self.take_set_aside(index)),
        }
    }

    /// [`Backend::recv`], likewise.
    ///
    /// # Safety
    ///
    /// As for that.
    #[inline]
    pub(super) unsafe fn receive_in_order(&mut self, pattern: Pattern, op: RecvOp) -> Result<()> {
        // SAFETY: the caller's promise, and a claim leaves the list once.
        unsafe {
            match self.find_set_aside(pattern).and_then(|index| self.take_set_aside(Some(index))) {
                Some((_, claim)) => self.backend.recv_claimed(claim, op),
                None => self.backend.recv(pattern, op),
            }
        }
    }
}

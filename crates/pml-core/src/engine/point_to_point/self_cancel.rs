//! Cancelling a send to this engine itself, within the call and on any fabric.
//!
//! We are the receiver too, so we claim the message and throw it away. But a claim takes the oldest match. So
//! all our own waiting messages on that queue are claimed, and the others are *set aside*, where receives and
//! probes look before they ask the fabric.
//!
//! Messages with the same bits, *twins*, look alike and match in order. So if ours still waits, every later twin
//! does too, and counting those from the end finds it.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use crate::backend::{Backend, Buffer, Claim, Envelope, MatchBits, Pattern, RecvOp};
use crate::bits::{ANY_TAG, MAX_RANK, MAX_TAG};
use crate::engine::communicators::Route;
use crate::engine::requests::Owner;
use crate::engine::{Engine, Request};
use crate::slots::{Account, NO_QUEUE};
use crate::{Activity, Context, Mode, Peer, Rank, Result, Tag};

#[derive(Default)]
pub(in crate::engine) struct SelfSends {
    /// The program's sends to ourselves, oldest first, with the request of each that was left pending. It has at least
    /// those that still are, and all their later twins but the withdrawn ones.
    log: Vec<(MatchBits, Option<Request>)>,
    /// Oldest first, and older than all of ours that the fabric has on their queues.
    set_aside: VecDeque<(Envelope, Claim)>,
}

impl SelfSends {
    pub(in crate::engine) fn set_aside(&self) -> impl Iterator<Item = Envelope> {
        self.set_aside.iter().map(|&(envelope, _)| envelope)
    }

    #[cold]
    fn oldest_accepted_by(&self, pattern: Pattern) -> Option<usize> {
        self.set_aside().position(|envelope| pattern.accepts(envelope.bits))
    }

    /// The last, since a persistent request is there for each start.
    fn place_of(&self, request: Request) -> Option<usize> {
        self.log.iter().rposition(|&(_, logged)| logged == Some(request))
    }
}

impl<B: Backend> Engine<B> {
    /// Follows every send of the program's while any send is pending. If that one is, it has a `request`.
    #[inline(always)]
    pub(super) fn note_send(&mut self, peer: Peer, bits: MatchBits, request: Option<Request>) {
        if Some(peer) == self.peers.ours {
            self.log_self_send(bits, request);
        }
    }

    #[inline(never)]
    fn log_self_send(&mut self, bits: MatchBits, request: Option<Request>) {
        if request.is_some() && self.slots.requests.pending_sends == 1 {
            self.self_sends.log.clear();
        }
        self.self_sends.log.push((bits, request));
        if self.self_sends.log.len() == self.self_sends.log.capacity() {
            self.shorten_log();
        }
    }

    #[cold]
    fn shorten_log(&mut self) {
        let (log, mut later, mut pending) =
            (&mut self.self_sends.log, FxHashSet::default(), FxHashSet::default());
        for (_, request) in log.iter_mut().rev() {
            request
                .take_if(|&mut request| !(self.slots.requests.is_pending(request) && later.insert(request)));
        }
        log.retain(|(bits, request)| {
            pending.extend(request.map(|_| bits.get()));
            pending.contains(&bits.get())
        });
        log.reserve(log.len() + 1);
    }

    /// Whether a pending send is to ourselves, on a queue where no other peer sends as our rank.
    pub(in crate::engine) fn can_withdraw(&mut self, request: Request) -> bool {
        let slot = *self.slots.requests.slot(request.token());
        let sender = slot.status.source().and_then(|rank| self.queues.peers(slot.queue).get(rank.0 as usize));
        sender.is_some() && sender == self.peers.ours.as_ref() && slot.account.peer() == self.peers.ours
    }

    pub(in crate::engine) fn withdraw(&mut self, request: Request) -> Result<()> {
        self.flush_self_sends()?;
        let token = request.token();
        let is_waiting = self.is_pending(request) && !self.extra(token).is_withdrawn;
        let Some(place) = self.self_sends.place_of(request).filter(|_| is_waiting) else { return Ok(()) };
        let (queue, (bits, _)) = (self.slots.requests.slot(token).queue, self.self_sends.log[place]);
        self.queues.disable_fast_path(queue);
        let ours =
            Pattern { bits: MatchBits::of(bits.context()).with_source(bits.source()), ignore: ANY_TAG };
        while let Some(claimed) = self.backend.claim(ours)? {
            self.self_sends.set_aside.push_back(claimed);
        }

        let SelfSends { log, set_aside } = &self.self_sends;
        let later = log[place + 1..].iter().filter(|&&(other, _)| other == bits).count();
        let index = (0..set_aside.len()).rev().filter(|&index| set_aside[index].0.bits == bits).nth(later);
        let Some(claimed) = self.take_set_aside(index) else { return Ok(()) };
        self.self_sends.log.remove(place);
        self.extra(token).is_withdrawn = true;
        let (message, _) = self.make_message(queue, queue, claimed);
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
            if let Some(claimed) = self.backend.claim(Pattern::exactly(bits))? {
                let (message, _) = self.make_message(NO_QUEUE, NO_QUEUE, claimed);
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

    #[cold]
    fn take_set_aside(&mut self, index: Option<usize>) -> Option<(Envelope, Claim)> {
        let claimed = index.and_then(|index| self.self_sends.set_aside.remove(index));
        if self.self_sends.set_aside.is_empty() {
            self.queues.enable_fast_paths(&self.peers);
        }
        claimed
    }

    #[inline(always)]
    fn find_set_aside(&self, pattern: Pattern) -> Option<usize> {
        if self.self_sends.set_aside.is_empty() { None } else { self.self_sends.oldest_accepted_by(pattern) }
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
    #[inline(always)]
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

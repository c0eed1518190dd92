//! Marking a peer as failed, and failing what waits for it.

#![forbid(unsafe_code)]

use crate::backend::{Backend, Envelope, Pattern, Token};
use crate::engine::communicators::Route;
use crate::engine::failure::pidfd::Detector;
use crate::engine::notices::Subject;
use crate::engine::{Awaited, Engine, Queue, Request};
use crate::slots::{Account, Kind, State};
use crate::{Error, Peer, Rank, Result, Source};

impl<B: Backend> Engine<B> {
    /// Whether `peer` is known to have died. Deaths are noticed in calls that make progress.
    pub fn is_dead(&self, peer: Peer) -> bool {
        self.peers.is_dead(peer)
    }

    pub(in crate::engine) fn mark_failed(&mut self, peer: Peer) -> Result<()> {
        // It may have sent to us, and the backend must be able to name it. One that has no address has sent nothing.
        let _ = self.connect_if_new(peer);
        let detector = self.failures.detectors.remove(&peer);
        let was_watched = !matches!(detector, None | Some(Detector::Needless));
        self.failures.neighbours.retain(|&(neighbours, _)| neighbours != peer);
        if self.ended.is_some() || self.is_dead(peer) || !(was_watched || self.peers.has(peer)) {
            return Ok(());
        }
        if detector.is_some() {
            self.backend.abandon(peer)?;
        }
        if !self.peers.has(peer) {
            return Ok(());
        }
        // Once all have sent their last messages, a peer that leaves looks just the same.
        if !self.failures.is_finalizing {
            tracing::warn!(target: "pml::died", "{}", Error::PeerDied(peer));
        }
        self.stop_awaiting_acks(peer);
        self.peers.mark_failed(peer);
        self.failures.dead.push(peer);
        self.failures.is_troubled = true;
        // A wildcard may have become hopeless.
        self.watched.is_all_news = true;
        self.queues.mark_member_failed(peer);
        // Its last messages go to their receives first.
        self.poll();
        self.alive()?;
        self.fail_pipeline(peer);
        self.recover_from(peer)?;
        self.poll();
        self.alive()?;
        for request in
            self.slots.requests.select(|slot| slot.state == State::Pending && slot.kind == Kind::Recv)
        {
            if self.request_failure(request.token()).is_some() {
                self.backend.cancel_recv(request.token())?;
            }
        }
        Ok(())
    }

    /// Releases the living senders of the collectives that have failed here, and those on revoked queues.
    pub(in crate::engine) fn discard_failed_traffic(&mut self) {
        self.discard_on_failed_contexts().unwrap_or_else(|error| self.fail(error));
    }

    fn discard_on_failed_contexts(&mut self) -> Result<()> {
        for context in self.queues.failed_contexts.clone() {
            while self.ended.is_none()
                && let Some(Envelope { bits, .. }) = self.backend.probe(Pattern::all_of(context))?
            {
                if let Some(subject) = Subject::of(bits) {
                    self.receive_notices(subject);
                } else {
                    self.warn_sender(self.queues.index_of(context), bits.source());
                    // Its queue names the sender, who is owed the credits.
                    self.discard_all(self.queues.index_of(context), Pattern::exactly(bits))?;
                }
            }
        }
        Ok(())
    }

    /// The error of a request that a death has made impossible.
    pub(in crate::engine) fn request_failure(&mut self, token: Token) -> Option<Error> {
        let slot = *self.slots.requests.slot(token);
        match slot.account.peer().filter(|&peer| self.is_dead(peer)) {
            Some(peer) => Some(self.peer_failure_error(slot.queue, peer)),
            None if slot.kind == Kind::Recv => self.queues.check(slot.queue).err(),
            None => None,
        }
    }

    /// Names a dead peer as the caller knows it.
    pub(in crate::engine) fn peer_failure_error(&self, queue: u32, peer: Peer) -> Error {
        self.queues.rank_of(queue, peer).map_or(Error::PeerDied(peer), Error::RankDied)
    }

    /// Names the rank in a send's error. The fabric may have been first to find its receiver dead.
    #[cold]
    pub(in crate::engine) fn name_failed_peer(&mut self, queue: u32, error: Error) -> Error {
        let Error::PeerDied(peer) = error else { return error };
        if !self.is_dead(peer) {
            self.slots.dead_peers.push(peer);
        }
        self.peer_failure_error(queue, peer)
    }

    pub(in crate::engine) fn check_destination(&self, queue: u32, route: Route) -> Result<()> {
        if self.is_dead(route.peer) && !self.queues.is_revoked(queue) {
            return Err(Error::PeerDied(route.peer));
        }
        self.queues.check(queue)
    }

    /// Fails unless a receive or a probe with this pattern may yet get a message.
    #[inline(always)]
    pub(in crate::engine) fn check_source(&mut self, queue: u32, pattern: Pattern) -> Result<(), Box<Error>> {
        if self.failures.any() { self.check_source_slow(queue, pattern) } else { Ok(()) }
    }

    #[cold]
    fn check_source_slow(&mut self, queue: u32, pattern: Pattern) -> Result<(), Box<Error>> {
        self.queues.check(queue)?;
        let dead = match self.slots.credits.named(queue, pattern).peer() {
            Some(peer) => self.is_dead(peer).then(|| pattern.bits.source()),
            None => self.unacknowledged(queue),
        };
        match dead {
            Some(rank) if self.backend.probe(pattern)?.is_none() => Err(Error::RankDied(rank).into()),
            _ => Ok(()),
        }
    }

    /// The first other member of a queue that is not known to be dead.
    pub(super) fn first_living(&self, queue: u32) -> Option<Peer> {
        self.queues
            .peers(queue)
            .iter()
            .copied()
            .find(|&peer| Some(peer) != self.peers.ours && !self.is_dead(peer))
    }

    /// A dead rank of a queue on which nobody but this rank could still send.
    fn without_living_sender(&self, queue: u32) -> Option<Rank> {
        self.queues.first_dead(queue).filter(|_| self.first_living(queue).is_none())
    }

    /// Has the fabric watch the peer for whose message a probe has looked in vain.
    #[inline]
    pub(in crate::engine) fn note_miss(&mut self, queue: u32, pattern: Pattern) {
        if self.failures.relies_on_fabric {
            self.failures.probed.insert((queue, self.slots.credits.named(queue, pattern)));
        }
    }

    /// Fails a blocking probe that has found nothing, and never will.
    #[inline]
    pub(in crate::engine) fn check_probe(&mut self, queue: Queue, source: Source) -> Result<()> {
        match source {
            Source::Any if self.failures.any() => {
                self.without_living_sender(queue.index).map_or(Ok(()), |rank| Err(Error::RankDied(rank)))
            }
            _ => Ok(()),
        }
    }

    /// Fails the wildcard receives that a waiter waits for, if every other sender is dead. Only a wait can
    /// tell: until then, this rank might send the message itself.
    #[inline]
    pub(crate) fn fail_hopeless_wildcards(&mut self, awaited: impl FnOnce() -> Awaited) {
        if self.failures.any() {
            match awaited() {
                Awaited::Request(request) => self.fail_if_hopeless(request),
                Awaited::AnyOf(requests) => {
                    requests.into_iter().for_each(|request| self.fail_if_hopeless(request))
                }
                _ => {}
            }
        }
    }

    #[cold]
    fn fail_if_hopeless(&mut self, request: Request) {
        if self.is_pending(request)
            && let slot = *self.slots.requests.slot(request.token())
            && (slot.kind, slot.account) == (Kind::Recv, Account::NONE)
            && let Some(rank) = self.without_living_sender(slot.queue)
        {
            self.extra(request.token()).hopeless = Some(rank);
            if let Err(error) = self.backend.cancel_recv(request.token()) {
                self.fail(error);
            }
        }
    }
}

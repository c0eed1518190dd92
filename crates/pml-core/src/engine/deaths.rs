//! Noticing that a peer has died, and failing what waits for it.
//!
//! The short path knows nothing of this. Calls that make progress look at the clock, and a queue with
//! a dead member sends all its operations the long way round, where they are checked.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashSet;
use rustix::time::{ClockId, clock_gettime};

use super::ledger::Account;
use super::queues::Route;
use super::requests::{Kind, NO_QUEUE, State};
use super::throttle::report_bits;
use super::{Awaited, Engine, Queue, Request};
use crate::backend::{Backend, Envelope, Pattern, Token};
use crate::neighbours::{self, Watch};
use crate::presence::Presence;
use crate::{Activity, Error, Peer, Rank, Result, Source};

/// How often the watches are looked at.
const ROUND: Duration = Duration::from_millis(50);
/// How many neighbours' presence is looked for in a round. Each takes a system call.
const LOOKS: usize = 16;
/// How long the fabric has to let go of an operation with a dead peer.
const GRACE: Duration = Duration::from_secs(1);

/// The kernel's last tick, which costs a few nanoseconds to read.
#[inline]
fn now() -> Duration {
    clock_gettime(ClockId::MonotonicCoarse).try_into().unwrap_or_default()
}

#[derive(Default)]
pub(super) struct Deaths {
    /// By peer.
    pub(super) watches: Vec<Watch>,
    /// Until the engine ends. The neighbours that have one too, and their names, are looked for in rotation.
    pub(super) presence: Option<Presence>,
    pub(super) present: VecDeque<(Peer, u64)>,
    /// Whether any watch is the fabric's.
    pub(super) relies_on_fabric: bool,
    /// The peers that probes have looked for since the last round.
    probed: FxHashSet<Peer>,
    pub(super) count: u64,
    next_round: Duration,
    /// The operations with dead peers that were pending in the last round, and since when.
    overdue: Vec<(Request, Duration)>,
    /// Removed peers, in order, are watched until their disconnect has finished.
    pub(super) leaving: Vec<(Request, Vec<Peer>)>,
    /// Whether the job outlives its ranks, so that a collective must hear of any member's death.
    pub(super) are_survived: bool,
    /// Whether we have said farewell to our peers.
    pub(super) parting: bool,
}

impl Deaths {
    pub(super) fn new(presence: Option<Presence>) -> Self {
        Self { presence, ..Self::default() }
    }

    /// Those of the next `most` neighbours whose engines have ended.
    pub(super) fn departed(&mut self, most: usize) -> Vec<Peer> {
        let count = most.min(self.present.len());
        let is_missed = |name: u64| self.presence.as_ref().is_some_and(|presence| presence.misses(name));
        let next = self.present.range(..count);
        let departed = next.filter(|&&(_, name)| is_missed(name)).map(|&(peer, _)| peer).collect();
        self.present.rotate_left(count);
        departed
    }
    #[inline]
    pub(super) fn any(&self) -> bool {
        self.count > 0
    }
}

impl<B: Backend> Engine<B> {
    /// Whether `peer` is known to have died. Deaths are noticed in calls that make progress.
    pub fn is_dead(&self, peer: Peer) -> bool {
        self.peers.is_dead(peer)
    }

    pub(crate) fn expect_deaths(&mut self) {
        self.deaths.are_survived = true;
    }

    /// Does what is done on a timer, and buries the peers that the fabric has reported.
    #[inline]
    pub(super) fn keep_watch(&mut self) -> Activity {
        let is_due = !self.requests.deaths.is_empty() || now() >= self.deaths.next_round;
        if is_due && self.ended.is_none() { self.make_round() } else { Activity::Idle }
    }

    #[cold]
    fn make_round(&mut self) -> Activity {
        self.deaths.next_round = now() + ROUND;
        for (_, peers) in
            self.deaths.leaving.extract_if(.., |(request, _)| !self.requests.is_pending(*request))
        {
            peers.iter().for_each(|peer| self.deaths.watches[peer.index()] = Watch::Needless);
            self.deaths.present.retain(|(peer, _)| peers.binary_search(peer).is_err());
        }
        self.requests.deaths.extend(neighbours::ended(&self.deaths.watches));
        self.requests.deaths.extend(self.deaths.departed(LOOKS));
        let mut busy = !self.requests.deaths.is_empty();
        while let Some(peer) = self.requests.deaths.pop() {
            if let Err(error) = self.bury(peer) {
                self.fail(error);
            }
        }
        if self.ended.is_none() && self.deaths.relies_on_fabric {
            self.point_out_awaited_peers();
        }
        if self.ended.is_none() && self.deaths.any() {
            self.discard_doomed().unwrap_or_else(|error| self.fail(error));
            self.end_if_overdue();
        }
        // A program that only sends would otherwise never serve its posted receives.
        busy |= self.poll() == Activity::Busy;
        busy |= self.throttle.expects_reports && self.claim_reports();
        Activity::when(busy || self.ended.is_some())
    }

    fn bury(&mut self, peer: Peer) -> Result<()> {
        let was_watched = !matches!(
            std::mem::replace(&mut self.deaths.watches[peer.index()], Watch::Needless),
            Watch::Needless
        );
        self.deaths.present.retain(|&(present, _)| present != peer);
        if self.ended.is_some() || self.is_dead(peer) || !(was_watched || self.peers.has(peer)) {
            return Ok(());
        }
        self.backend.abandon(peer)?;
        if !self.peers.has(peer) {
            return Ok(());
        }
        // Once all have said farewell, a peer that leaves looks just the same.
        if !self.deaths.parting {
            tracing::warn!(target: "pml::died", "{}", Error::PeerDied(peer));
        }
        self.stop_awaiting_echoes(peer);
        self.peers.bury(peer);
        self.deaths.count += 1;
        self.queues.mourn(peer);
        // Its last messages go to their receives first.
        self.poll();
        self.alive()?;
        for request in self.requests.select(|slot| slot.state == State::Pending && slot.kind == Kind::Recv) {
            if self.blame(request.token()).is_some() {
                self.backend.cancel_recv(request.token())?;
            }
        }
        Ok(())
    }

    /// Releases the living senders of the collectives that have failed here.
    fn discard_doomed(&mut self) -> Result<()> {
        for context in self.queues.doomed.clone() {
            while self.ended.is_none()
                && let Some(Envelope { bits, .. }) = self.backend.probe(Pattern::all_of(context))?
            {
                if bits == report_bits() {
                    self.claim_reports();
                } else {
                    self.discard_all(NO_QUEUE, Pattern { bits, ignore: 0 })?;
                }
            }
        }
        Ok(())
    }

    /// The death that dooms a request, if one does.
    pub(super) fn blame(&mut self, token: Token) -> Option<Error> {
        let slot = *self.requests.slot(token);
        match slot.account.peer().filter(|&peer| self.is_dead(peer)) {
            Some(peer) => Some(self.obituary(slot.queue, peer)),
            None if slot.kind == Kind::Recv => self.queues.fatal_death(slot.queue).map(Error::RankDied),
            None => None,
        }
    }

    /// Names a dead peer as the caller knows it.
    pub(super) fn obituary(&self, queue: u32, peer: Peer) -> Error {
        self.queues.rank_of(queue, peer).map_or(Error::PeerDied(peer), Error::RankDied)
    }

    /// Passes on a send's error. The fabric may have been first to find its receiver dead.
    #[cold]
    pub(super) fn explain(&mut self, queue: u32, error: Error) -> Error {
        let Error::PeerDied(peer) = error else { return error };
        if !self.is_dead(peer) {
            self.requests.deaths.push(peer);
        }
        self.obituary(queue, peer)
    }

    pub(super) fn check_living(&self, queue: u32, route: Route) -> Result<()> {
        if self.is_dead(route.peer) {
            return Err(Error::PeerDied(route.peer));
        }
        self.queues.fatal_death(queue).map_or(Ok(()), |rank| Err(Error::RankDied(rank)))
    }

    /// Fails unless a receive or a probe with this pattern may yet get a message.
    #[inline]
    pub(super) fn check_source(&mut self, queue: u32, pattern: Pattern) -> Result<()> {
        if self.deaths.any() { self.check_source_apart(queue, pattern) } else { Ok(()) }
    }

    #[cold]
    fn check_source_apart(&mut self, queue: u32, pattern: Pattern) -> Result<()> {
        if let Some(rank) = self.queues.fatal_death(queue) {
            return Err(Error::RankDied(rank));
        }
        let named = self.requests.ledger.named(queue, pattern).peer();
        if named.is_some_and(|peer| self.is_dead(peer)) && self.backend.probe(pattern)?.is_none() {
            return Err(Error::RankDied(pattern.bits.source()));
        }
        Ok(())
    }

    /// The first other member of a queue that is not known to be dead.
    fn first_living(&self, queue: u32) -> Option<Peer> {
        self.queues
            .peers(queue)
            .iter()
            .copied()
            .find(|&peer| Some(peer) != self.peers.ours && !self.is_dead(peer))
    }

    /// A dead rank of a queue on which nobody but this rank could still send.
    fn deserted(&self, queue: u32) -> Option<Rank> {
        self.queues.first_dead(queue).filter(|_| self.first_living(queue).is_none())
    }

    /// Has the fabric watch the peer for whose message a probe has looked in vain.
    #[inline]
    pub(super) fn note_miss(&mut self, queue: u32, pattern: Pattern) {
        if self.deaths.relies_on_fabric {
            let named = self.requests.ledger.named(queue, pattern).peer();
            self.deaths.probed.extend(named.or_else(|| self.first_living(queue)));
        }
    }

    /// Fails a blocking probe that has found nothing, and never will.
    #[inline]
    pub(super) fn check_probe(&mut self, queue: Queue, source: Source) -> Result<()> {
        match source {
            Source::Any if self.deaths.any() => {
                self.deserted(queue.index).map_or(Ok(()), |rank| Err(Error::RankDied(rank)))
            }
            _ => Ok(()),
        }
    }

    /// Fails the wildcard receives that a waiter waits for in vain. Only a wait can tell: until then,
    /// this rank might send the message itself.
    #[inline]
    pub(crate) fn give_up_on(&mut self, awaited: impl FnOnce() -> Awaited) {
        if self.deaths.any() {
            match awaited() {
                Awaited::Request(request) => self.give_up(request),
                Awaited::AnyOf(requests) => requests.into_iter().for_each(|request| self.give_up(request)),
                _ => {}
            }
        }
    }

    #[cold]
    fn give_up(&mut self, request: Request) {
        if self.is_pending(request)
            && let slot = *self.requests.slot(request.token())
            && (slot.kind, slot.account) == (Kind::Recv, Account::NONE)
            && let Some(rank) = self.deserted(slot.queue)
        {
            self.requests.extra(request.token()).given_up = Some(rank);
            if let Err(error) = self.backend.cancel_recv(request.token()) {
                self.fail(error);
            }
        }
    }

    /// A wildcard needs just one living sender, so one is watched at a time.
    fn point_out_awaited_peers(&mut self) {
        let pending = self.requests.slots().iter().filter(|slot| slot.state == State::Pending);
        let mut awaited: Vec<(u32, Account)> = pending
            .filter(|slot| slot.account != Account::NONE || slot.kind == Kind::Recv)
            .map(|slot| (slot.queue, slot.account))
            .collect();
        awaited.dedup();
        let mut peers = std::mem::take(&mut self.deaths.probed);
        peers.extend(self.unechoed_peers());
        for (queue, account) in awaited {
            peers.extend(account.peer().or_else(|| self.first_living(queue)));
            if self.deaths.are_survived && account.is_internal() {
                peers.extend(self.queues.peers(queue));
            }
        }
        for peer in peers {
            if self.peers.has(peer) && matches!(self.deaths.watches[peer.index()], Watch::Fabric) {
                self.backend.watch(peer);
            }
        }
    }

    /// A buffer that the fabric may yet touch cannot be handed back, and its owner cannot wait for ever.
    fn end_if_overdue(&mut self) {
        let earlier = std::mem::take(&mut self.deaths.overdue);
        for request in self.requests.select(|slot| slot.state == State::Pending) {
            let slot = *self.requests.slot(request.token());
            let given_up = slot.special.then(|| self.requests.extra(request.token()).given_up).flatten();
            let named = slot.account.peer().filter(|&peer| self.is_dead(peer));
            let Some(death) =
                named.map(|peer| self.obituary(slot.queue, peer)).or(given_up.map(Error::RankDied))
            else {
                continue;
            };
            let place = earlier.binary_search_by_key(&request.index(), |(earlier, _)| earlier.index());
            let seen = place.ok().map(|place| earlier[place]).filter(|&(earlier, _)| earlier == request);
            let since = seen.map_or_else(now, |(_, since)| since);
            if now() - since > GRACE {
                return self.fail(Error::Fabric(format!(
                    "{death}, and the fabric cannot abandon a transfer with it"
                )));
            }
            self.deaths.overdue.push((request, since));
        }
    }
}

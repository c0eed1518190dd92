//! Agreeing on a value, and on who has died, while members die.
//!
//! A member *votes* to its *coordinator*, the first rank that it does not know to be dead, and again to each next one. A coordinator
//! that has every living member's vote *decides*, and tells all. One that is not rank 0 first *queries* those who have not voted to it,
//! since its predecessor may have told some before it died. Whoever has a decision answers any vote or query with that, and it is adopted.
//!
//! # Why the living agree
//!
//! A member votes to a new coordinator only once it knows the earlier ones to be dead, and takes no decision from the dead. A new
//! decision needs such a vote from every living member. So none of them has an older one, or will ever get one.
//!
//! # Why they all finish
//!
//! A member that has decided keeps the decision until a later agreement shows that all have it, and answers in any call that makes
//! progress, `finalize` included.

use std::collections::BTreeMap;

use super::{DECISION, Head, Name, QUERY, VOTE};
use crate::backend::{Backend, Buffer, Outcome, Token};
use crate::engine::{Engine, Queue, Request};
use crate::slots::{Kind, State};
use crate::{Error, Peer, Rank, Result, Status};

/// A vote, or a decision.
#[derive(Clone)]
pub(crate) struct Verdict {
    pub(crate) value: [i64; 4],
    /// The first `acknowledged` of them are: by the voter, or by all.
    pub(crate) dead: Vec<u32>,
    acknowledged: usize,
    /// The voter has, or all have, decided every agreement before this one.
    floor: u64,
}

impl Verdict {
    pub(crate) fn unacknowledged(&self) -> Option<Rank> {
        self.dead.get(self.acknowledged).copied().map(Rank)
    }
}

/// One communicator's, by their places in its sequence.
#[derive(Default)]
pub(super) struct Agreements {
    next: u64,
    floor: u64,
    rounds: BTreeMap<u64, Round>,
}

#[derive(Default)]
struct Round {
    /// From when this rank enters it until it decides.
    part: Option<Part>,
    votes: BTreeMap<Rank, Verdict>,
    /// Those who wait to hear from us.
    askers: Vec<Peer>,
    decision: Option<Verdict>,
}

struct Part {
    queue: u32,
    /// The program's request, unless that has been cancelled, and where it wants the value.
    request: Option<(Token, Buffer)>,
    combine: fn(i64, i64) -> i64,
    vote: Verdict,
    coordinator: Option<Rank>,
}

type Place = (Name, u64);

impl<B: Backend> Engine<B> {
    /// Starts to agree with the living ranks of an intracommunicator's queue, which all start their agreements in the same order. `flags`
    /// becomes the bitwise and of theirs, and perhaps of some that have died meanwhile. It works on a revoked queue too.
    ///
    /// The request fails as [`Error::RankDied`] if a rank has died that not all had [acknowledged](Self::acknowledge_failures)
    /// beforehand. `flags` is set even so. All the living get the same flags and the same result. A rank answers for the decision
    /// while it has the queue, so it must not close that before the others have finished.
    ///
    /// # Safety
    ///
    /// `flags` must be writable, and otherwise unused, until the request has finished, even if it is freed.
    #[doc(alias("MPIX_Comm_iagree", "MPIX_Comm_agree"))]
    pub unsafe fn iagree(&mut self, queue: Queue, flags: *mut u32) -> Result<Request> {
        // SAFETY: the caller's promise.
        let (ours, flags) = (unsafe { flags.read() }, Buffer::new(flags.cast(), size_of::<u32>()));
        self.enter_agreement(queue, [ours.into(); 4], |one, other| one & other, flags)
            .map(|(request, _)| request)
    }

    /// Gives its request, and its place for [`decision`](Self::decision).
    pub(crate) fn enter_agreement(
        &mut self,
        queue: Queue,
        value: [i64; 4],
        combine: fn(i64, i64) -> i64,
        flags: Buffer,
    ) -> Result<(Request, u64)> {
        let (name, dead) =
            (self.recoverable(queue)?, self.dead_ranks(queue)?.into_iter().map(|Rank(rank)| rank).collect());
        let acknowledged = self.recovery.acknowledged.get(&queue.index).copied().unwrap_or(0);
        let request = self.slots.requests.take(Kind::Collective, State::Pending, queue.index, usize::MAX);
        self.slots.requests.slot(request.token()).status = Status::EMPTY;

        let agreements = self.recovery.agreements.entry(name).or_default();
        let sequence = agreements.next;
        agreements.next += 1;
        let floor = agreements
            .rounds
            .iter()
            .find(|(_, round)| round.part.is_some())
            .map_or(sequence, |(&first, _)| first);
        let vote = Verdict { value, dead, acknowledged, floor };
        let part = Part {
            queue: queue.index,
            request: Some((request.token(), flags)),
            combine,
            vote,
            coordinator: None,
        };
        let round = agreements.rounds.entry(sequence).or_default();
        round.part = Some(part);
        // There is a decision only if the others hold this rank for dead.
        match round.decision.take() {
            Some(decision) => self.decide((name, sequence), decision),
            None => self.advance_agreement((name, sequence)),
        }
        // If it has finished, its completion handling must come before any wait.
        if !self.slots.deferred.is_empty() {
            self.poll();
        }
        Ok((request, sequence))
    }

    /// What the queue's last agreement has come to.
    pub(crate) fn decision(&mut self, queue: Queue, sequence: u64) -> Result<Verdict> {
        let name = self.recoverable(queue)?;
        self.run_timers();
        self.round((name, sequence)).and_then(|round| round.decision.clone()).ok_or(Error::Finalized)
    }

    fn round(&mut self, (name, sequence): Place) -> Option<&mut Round> {
        self.recovery.agreements.get_mut(&name)?.rounds.get_mut(&sequence)
    }

    fn undecided(&self) -> impl Iterator<Item = (Place, &Round, &Part)> {
        self.recovery.agreements.iter().flat_map(|(&name, agreements)| {
            agreements
                .rounds
                .iter()
                .filter_map(move |(&sequence, round)| Some(((name, sequence), round, round.part.as_ref()?)))
        })
    }

    fn living(&self, queue: u32) -> impl Iterator<Item = (Rank, Peer)> {
        (0..).map(Rank).zip(self.queues.peers(queue).iter().copied()).filter(|&(_, peer)| !self.is_dead(peer))
    }

    /// Those whose votes a coordinator lacks.
    fn silent<'a>(&'a self, queue: u32, round: &'a Round) -> impl Iterator<Item = Peer> {
        self.living(queue).filter(|(rank, _)| !round.votes.contains_key(rank)).map(|(_, peer)| peer)
    }

    /// The peers whose deaths an agreement must hear of.
    pub(in crate::engine) fn awaited_by_agreements(&self) -> Vec<Peer> {
        let awaited = |(_, round, &Part { queue, coordinator, .. })| match coordinator {
            Some(rank) if rank != self.queues.place(queue).0 => vec![self.queues.peers(queue)[rank.index()]],
            _ => self.silent(queue, round).collect(),
        };
        self.undecided().flat_map(awaited).collect()
    }

    pub(super) fn advance_agreements(&mut self) {
        Vec::from_iter(self.undecided().map(|(place, ..)| place))
            .into_iter()
            .for_each(|place| self.advance_agreement(place));
    }

    fn advance_agreement(&mut self, place @ (name, sequence): Place) {
        let Some(&mut Round { part: Some(Part { queue, .. }), .. }) = self.round(place) else { return };
        let ((ours, size), (coordinator, peer)) =
            (self.queues.place(queue), self.living(queue).next().expect("this rank is alive"));
        let Some(Round { part: Some(part), votes, .. }) = self.round(place) else { return };
        if part.coordinator.replace(coordinator) != Some(coordinator) {
            let vote = part.vote.clone();
            if coordinator != ours {
                return self.send_verdict(peer, (place, ours), VOTE, &vote);
            }
            votes.insert(ours, vote);
            let round = &self.recovery.agreements[&name].rounds[&sequence];
            for peer in Vec::from_iter(self.silent(queue, round).filter(|_| ours != Rank(0))) {
                self.send_recovery(peer, Head { sequence, ..self.head(name, queue, QUERY) }, &[]);
            }
        }
        let round = &self.recovery.agreements[&name].rounds[&sequence];
        // The first test keeps the second from being made for every vote.
        if coordinator == ours
            && round.votes.len() + self.failures.dead.len() >= size as usize
            && self.silent(queue, round).next().is_none()
        {
            self.decide(place, self.count_votes(queue, round));
        }
    }

    fn count_votes(&self, queue: u32, Round { part, votes, .. }: &Round) -> Verdict {
        let Part { combine, vote: ours, .. } = part.as_ref().expect("the coordinator has entered");
        let mut dead = Vec::from_iter(
            self.failed_in(queue)
                .map(|Rank(rank)| rank)
                .chain(votes.values().flat_map(|vote| vote.dead.iter().copied())),
        );
        dead.sort_unstable();
        dead.dedup();
        let is_acknowledged = |rank: &u32| {
            votes.values().all(|vote| vote.dead.iter().take(vote.acknowledged).any(|known| known == rank))
        };
        dead.sort_by_cached_key(|rank| !is_acknowledged(rank));
        Verdict {
            value: votes.values().fold(ours.value, |all, vote| {
                std::array::from_fn(|word| combine(all[word], vote.value[word]))
            }),
            acknowledged: dead.partition_point(is_acknowledged),
            floor: votes.values().map(|vote| vote.floor).fold(ours.floor, u64::min),
            dead,
        }
    }

    fn send_verdict(
        &mut self,
        peer: Peer,
        ((name, sequence), Rank(rank)): (Place, Rank),
        kind: u32,
        verdict: &Verdict,
    ) {
        let Verdict { value, acknowledged, floor, ref dead } = *verdict;
        self.send_recovery(peer, Head { name, kind, rank, sequence, floor, acknowledged, value }, dead);
    }

    pub(super) fn on_agreement_message(&mut self, peer: Peer, head: Head, dead: &[u32]) {
        let (Head { name, kind, sequence, floor, acknowledged, value, .. }, is_from_the_dead) =
            (head, self.is_dead(peer));
        let (place, verdict) = ((name, sequence), Verdict { value, dead: dead.into(), acknowledged, floor });
        let agreements = self.recovery.agreements.entry(name).or_default();
        if sequence < agreements.floor || is_from_the_dead {
            return;
        }
        let round = agreements.rounds.entry(sequence).or_default();
        match (kind, round.decision.clone()) {
            (DECISION, Some(_)) => {}
            (DECISION, None) => self.decide(place, verdict),
            (_, Some(decision)) => self.send_verdict(peer, (place, Rank(0)), DECISION, &decision),
            (_, None) => {
                round.askers.push(peer);
                round.votes.extend((kind == VOTE).then_some((Rank(head.rank), verdict)));
                self.advance_agreement(place);
            }
        }
    }

    fn decide(&mut self, place @ (name, sequence): Place, decision: Verdict) {
        let agreements = self.recovery.agreements.entry(name).or_default();
        let decided = Round { decision: Some(decision.clone()), ..Round::default() };
        let Round { part, askers, .. } = agreements.rounds.insert(sequence, decided).unwrap_or_default();
        agreements.floor = agreements.floor.max(decision.floor);
        agreements.rounds = agreements.rounds.split_off(&agreements.floor);
        // Those who have yet to vote to us will ask, and be answered then.
        askers.into_iter().for_each(|peer| self.send_verdict(peer, (place, Rank(0)), DECISION, &decision));

        let Some(Part { queue, request, .. }) = part.filter(|_| self.ended.is_none()) else { return };
        let dead =
            decision.dead.iter().filter_map(|&rank| self.queues.peers(queue).get(rank as usize).copied());
        self.slots
            .dead_peers
            .extend(dead.filter(|&peer| !self.peers.is_dead(peer) && Some(peer) != self.peers.ours));
        if let Some((token, flags)) = request {
            // SAFETY: the request is unfinished.
            unsafe { flags.unpack(0, &(decision.value[0] as u32).to_ne_bytes()) };
            let failure = decision.unacknowledged().filter(|_| !flags.is_empty());
            self.slots.finish(
                token,
                failure.map_or(Outcome::Done, |rank| Outcome::Failed(Error::RankDied(rank).into())),
            );
        }
    }

    /// This rank plays its part all the same.
    pub(in crate::engine) fn cancel_agreement(&mut self, request: Request) {
        let rounds =
            self.recovery.agreements.values_mut().flat_map(|agreements| agreements.rounds.values_mut());
        let mut cancelled = rounds
            .filter_map(|round| round.part.as_mut()?.request.take_if(|(token, _)| *token == request.token()));
        if cancelled.next().is_some() {
            self.slots.finish(request.token(), Outcome::Cancelled);
            self.poll();
        }
    }
}

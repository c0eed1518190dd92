//! Revoking a communicator: a broadcast that reaches every living member, whoever dies meanwhile.
//!
//! Each member that learns of it tells those at each power of two to its left and right, passing over the dead, and does so again after
//! every death. So each tells at least the next living member of the ring. One that does not have the communicator cannot pass the word on,
//! and *declines*: it is passed over too, and remembers, in case it is about to open it.

#![forbid(unsafe_code)]

use std::collections::BTreeSet;

use bytemuck::Zeroable;

use super::{DECLINE, Head, Name, REVOKE};
use crate::backend::{Backend, Token};
use crate::engine::requests::Owner;
use crate::engine::{Engine, Queue};
use crate::slots::{Kind, Slot, State};
use crate::{Error, Peer, Rank, Result, Status};

#[derive(Default)]
pub(super) struct Revocation {
    /// Once it has been revoked here.
    queue: Option<u32>,
    told: BTreeSet<Rank>,
    declined: BTreeSet<Rank>,
}

impl<B: Backend> Engine<B> {
    /// Ends all communication on an intracommunicator's queue, on every member, without waiting for them. Its sends, receives, probes and
    /// collectives fail as [`Error::Revoked`], whether they are pending or come later. Its messages are thrown away, and a pending send
    /// waits for that. It can still be [agreed](Self::iagree) on and closed. Its
    /// context id is never free again.
    #[doc(alias = "MPIX_Comm_revoke")]
    pub fn revoke(&mut self, queue: Queue) -> Result<()> {
        let name = self.recoverable(queue)?;
        self.revoke_here(name, queue.index);
        self.alive()
    }

    /// Whether this rank has learnt that the queue is revoked.
    #[doc(alias = "MPIX_Comm_is_revoked")]
    pub fn is_revoked(&mut self, queue: Queue) -> Result<bool> {
        self.queue(queue)?;
        Ok(self.queues.is_revoked(queue.index))
    }

    fn revoke_here(&mut self, name: Name, queue: u32) {
        if self.recovery.revocations.entry(name).or_default().queue.replace(queue).is_some() {
            return;
        }
        // That keeps its id, and its members for passing the word on.
        self.slots.requests.add_reference(queue);
        (self.failures.is_troubled, self.watched.is_all_news) = (true, true);
        self.queues.revoke(queue);
        self.spread(name);
        for request in
            self.slots.requests.select(|slot| slot.state == State::Pending && slot.kind == Kind::Recv)
        {
            if self.ended.is_none() && self.queues.is_revoked(self.slots.requests.slot(request.token()).queue)
            {
                self.backend.cancel_recv(request.token()).unwrap_or_else(|error| self.fail(error));
            }
        }
        self.fail_sends(queue);
        self.fail_partitioned();
        self.discard_failed_traffic();
    }

    /// To the fabric, a message that its receiver has thrown away was received. So no send that the program has yet to complete may succeed.
    fn fail_sends(&mut self, queue: u32) {
        let is_send = |slot: &Slot| (slot.kind, slot.queue) == (Kind::Send, queue);
        for request in self
            .slots
            .requests
            .select(|slot| is_send(slot) && matches!(slot.state, State::Pending | State::Done))
        {
            let (token, extra) = (request.token(), self.extra(request.token()));
            if matches!(extra.owner, Owner::Caller | Owner::Completions(_)) {
                extra.is_revoked = true;
                if !self.is_pending(request) {
                    self.report_revocation(token);
                }
            }
        }
    }

    /// Makes that the result of a send that has finished.
    pub(in crate::engine) fn report_revocation(&mut self, token: Token) {
        self.slots.requests.slot(token).status = Status::CANCELLED;
        *self.slots.requests.error(token) = Some(Error::Revoked.into());
    }

    /// Comes before a message on `queue` is thrown away, so that its sender hears why.
    pub(in crate::engine) fn warn_sender(&mut self, queue: u32, sender: Rank) {
        let revocation =
            self.recovery.revocations.iter_mut().find(|(_, revocation)| revocation.queue == Some(queue));
        if let Some((&name, revocation)) = revocation
            && revocation.told.insert(sender)
        {
            self.send_revocation(name, queue, sender);
        }
    }

    fn send_revocation(&mut self, name: Name, queue: u32, rank: Rank) {
        if let Some(&peer) = self.queues.peers(queue).get(rank.index()) {
            // One that lacks the communicator does not know its rank either.
            self.send_recovery(peer, Head { sequence: rank.0.into(), ..self.head(name, queue, REVOKE) }, &[]);
        }
    }

    fn spread(&mut self, name: Name) {
        let Some(Revocation { queue: Some(queue), told, declined }) =
            self.recovery.revocations.get_mut(&name)
        else {
            return;
        };
        let (queue, (Rank(ours), size), peers) =
            (*queue, self.queues.place(*queue), self.queues.peers(*queue));
        let can_relay = |rank: &Rank| !(self.peers.is_dead(peers[rank.index()]) || declined.contains(rank));
        let nearest = |distance: u32| {
            let ahead = (distance..size).map(|step| Rank((ours + step) % size)).find(can_relay);
            [ahead, (distance..size).map(|step| Rank((ours + size - step) % size)).find(can_relay)]
        };
        let ranks =
            (0..).map(|power| 1 << power).take_while(|&distance| distance < size).flat_map(nearest).flatten();
        for rank in Vec::from_iter(ranks.filter(|&rank| told.insert(rank))) {
            self.send_revocation(name, queue, rank);
        }
    }

    pub(super) fn on_revoke(&mut self, peer: Peer, Head { name, rank, sequence, .. }: Head) {
        self.recovery.revocations.entry(name).or_default().told.insert(Rank(rank));
        match self.named_queue(name) {
            Some(queue) => self.revoke_here(name, queue),
            None => self.send_recovery(
                peer,
                Head { name, kind: DECLINE, rank: sequence as u32, ..Head::zeroed() },
                &[],
            ),
        }
    }

    pub(super) fn on_decline(&mut self, name: Name, rank: Rank) {
        self.recovery.revocations.entry(name).or_default().declined.insert(rank);
        self.spread(name);
    }

    pub(super) fn spread_revocations_past(&mut self, dead: Peer) {
        let has_member = |revocation: &Revocation| {
            revocation.queue.is_some_and(|queue| self.queues.rank_of(queue, dead).is_some())
        };
        let names = self
            .recovery
            .revocations
            .iter()
            .filter(|(_, revocation)| has_member(revocation))
            .map(|(&name, _)| name);
        Vec::from_iter(names).into_iter().for_each(|name| self.spread(name));
    }

    /// Follows a queue's opening. The word may have come first.
    pub(in crate::engine) fn revoke_if_told(&mut self, queue: u32) {
        if !self.recovery.revocations.is_empty()
            && let name = self.name_of(queue)
            && self.recovery.revocations.contains_key(&name)
        {
            self.revoke_here(name, queue);
        }
    }
}

//! Completion handling: the deferred work for requests that have finished, and the completion queue.

#![forbid(unsafe_code)]

use crate::backend::{Backend, Token};
use crate::engine::point_to_point::persistent::PersistentOp;
use crate::engine::requests::Owner;
use crate::engine::{Engine, Request};
use crate::slots::{Deferred, Kind, NO_QUEUE, State};
use crate::unwind::on_panic;
use crate::{Activity, Error, Result, Status, Unreceived};

/// An entry of the completion queue.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The word that was given to [`Engine::notify`].
    pub word: u64,
    /// What waiting for the request would have returned.
    pub result: Result<Status>,
}

impl<B: Backend> Engine<B> {
    /// Sends `request` to the completion queue, with `word`, when it finishes: after every start,
    /// if it is persistent.
    pub fn notify(&mut self, request: Request, word: u64) -> Result<()> {
        self.set_owner(request, Owner::Completions(word))
    }

    /// Takes the next entry of the completion queue, which completes its request as a wait would.
    /// It makes no progress.
    pub fn completion(&mut self) -> Option<Completion> {
        while let Some((request, word)) = self.completions.pop_front() {
            // A wait may have got there first.
            if self.state_if_live(request) == Some(State::Done) {
                return Some(Completion { word, result: self.try_complete(request)? });
            }
        }
        None
    }

    /// Does all the work that the backend's events have left.
    #[inline(never)]
    pub(in crate::engine) fn run_deferred(&mut self) -> Activity {
        // Handlers and buffers' destructors run in here, and a panic would leave the list half done.
        on_panic(
            self,
            |engine| {
                if engine.slots.deferred == [Deferred::ActiveMessages] {
                    engine.slots.deferred.clear();
                    engine.run_handlers();
                } else {
                    engine.run_each_deferred();
                }
            },
            |engine| engine.end(Error::Panicked),
        );
        Activity::Busy
    }

    #[inline(never)]
    fn run_each_deferred(&mut self) {
        let (mut has_active_messages, mut has_partitions) = (false, false);
        let were_held = std::mem::replace(&mut self.collectives.are_held, true);
        // Handling one completion may finish another request.
        loop {
            let mut deferred = std::mem::take(&mut self.slots.deferred);
            for work in deferred.drain(..) {
                match work {
                    Deferred::ActiveMessages => has_active_messages = true,
                    Deferred::Partitions => has_partitions = true,
                    Deferred::CreditReturns => self.send_credit_returns(),
                    Deferred::Completion(token) => self.handle_completion(token),
                    Deferred::UnusedQueue(queue) => self.free_queue(queue),
                }
            }
            if self.slots.deferred.is_empty() {
                self.slots.deferred = deferred;
                match (!were_held).then(|| self.collectives.ready.pop_front()).flatten() {
                    Some(run) => self.resume(run),
                    None if std::mem::take(&mut has_partitions) => self.send_all_held(),
                    None => break,
                }
            }
        }
        self.collectives.are_held = were_held;
        if has_active_messages {
            self.run_handlers();
        }
    }

    /// Takes a request that moved no message out of its queue's counts, names the death that caused that, and tells
    /// the owner of any request.
    fn handle_completion(&mut self, token: Token) {
        let slot = *self.slots.requests.slot(token);
        let extra = self.extra(token);
        let hopeless = extra.hopeless.take().or(extra.interrupted_by.take());
        if slot.status.is_cancelled() {
            match slot.kind {
                Kind::Send if slot.queue != NO_QUEUE => self.queues.traffic(slot.queue).sent -= 1,
                Kind::Recv => self.queues.traffic(slot.queue).taken -= 1,
                _ => {}
            }
            let error = match self.slots.requests.error(token).take().map(|error| *error) {
                Some(Error::PeerDied(peer)) => Some(self.peer_failure_error(slot.queue, peer)),
                None if self.failures.any() => self.request_failure(token).or(hopeless.map(Error::RankDied)),
                error => error,
            };
            *self.slots.requests.error(token) = error.map(Box::new);
        } else if slot.kind == Kind::Transfer {
            self.slots.requests.slot(token).status = Status::moved(slot.capacity);
        }
        // To the fabric, a send that we have thrown away was received.
        if std::mem::take(&mut self.extra(token).is_withdrawn) {
            self.slots.requests.slot(token).status = Status::CANCELLED;
        }
        if self.extra(token).is_revoked {
            self.report_revocation(token);
        }
        if std::mem::take(&mut self.extra(token).is_watched) {
            self.watched.finished.push(token.index());
        }
        self.notify_owner(token);
    }

    /// Passes a finished request to its owner, or releases it if the program has no handle.
    pub(in crate::engine) fn notify_owner(&mut self, token: Token) {
        match self.extra(token).owner {
            Owner::Caller => {}
            Owner::Completions(word) => self.completions.push_back((self.slots.requests.handle(token), word)),
            Owner::Collective(run) => {
                self.extra(token).owner = Owner::Caller;
                self.collectives.ready.push_back(run);
            }
            Owner::BounceCopy(_) | Owner::NoticeRecv(..) | Owner::Piece(_) | Owner::Step(_) => {
                self.release(token)
            }
            _ => {
                self.log_unseen_result(token);
                self.release(token);
            }
        }
    }

    /// Warns of an error, or of a lost message, that no wait is going to show.
    fn log_unseen_result(&mut self, token: Token) {
        let slot = *self.slots.requests.slot(token);
        let error = self.slots.requests.error(token).take().map(|error| *error).or(slot.result().err());
        // A death has been logged once already, and a revocation is meant.
        if let Some(error) = error.filter(|error| {
            self.ended.is_none() && !matches!(error, Error::RankDied(_) | Error::PeerDied(_) | Error::Revoked)
        }) {
            tracing::warn!(%error, "an operation failed after its request was freed");
        }
        if matches!(self.extra(token).owner, Owner::Dropped { .. }) && Unreceived::of(slot.status).is_some() {
            tracing::warn!(target: "pml::unreceived", "a receive was dropped after it had matched {}", slot.status);
            self.discarded.add(slot.status);
            self.discards += 1;
        }
    }

    /// Gives a request a new owner, who is told at once if it has finished.
    pub(in crate::engine) fn set_owner(&mut self, request: Request, owner: Owner) -> Result<()> {
        let (state, token) = (self.request_state(request)?, request.token());
        if request == Request::NULL || state == State::Claimed {
            return Err(Error::StaleHandle);
        }
        let freed = !matches!(owner, Owner::Completions(_));
        self.extra(token).owner = owner;
        if freed {
            self.slots.requests.disown(token);
        }
        match state {
            State::Done => self.notify_owner(token),
            State::Inactive if freed => self.release(token),
            _ => {}
        }
        Ok(())
    }

    /// Frees a request's slot, and gives back what it held.
    pub(in crate::engine) fn release(&mut self, token: Token) {
        let (slot, extra) = (*self.slots.requests.slot(token), std::mem::take(self.extra(token)));
        let error = self.slots.requests.release(token);
        match extra.owner {
            Owner::Pool(lease) => self.end_lease(lease),
            Owner::Fragment(fragment) => {
                self.active.in_flight -= 1;
                self.slots.inbox.fragments.give_back(fragment);
            }
            Owner::Remote(remote) => self.forget_remote(remote),
            Owner::Piece(piece) => self.on_piece(piece, error),
            // A piece that is too long is an error of the whole message.
            Owner::Step(step) => self.on_step(*step, error.map_or(Ok(slot.status), |error| Err(*error))),
            Owner::BounceCopy(bounce) => self.on_bounce_sent(bounce, error),
            Owner::NoticeRecv(subject, notice) => {
                self.on_notice(subject, notice, !slot.status.is_cancelled())
            }
            Owner::NoticeSend(notice) => self.spare_notices.push(notice),
            Owner::Caller
            | Owner::Completions(_)
            | Owner::Collective(_)
            | Owner::Nobody
            | Owner::FreedWithData { .. }
            | Owner::Dropped { .. } => {}
        }
        if slot.is_persistent {
            *self.queues.persistent_receives(slot.queue) -= u32::from(slot.kind == Kind::Recv);
            match self.persistent[token.index()] {
                PersistentOp::Collective(run) => self.collectives.free(run),
                PersistentOp::Partitioned => self.partitioned.forget(token),
                _ => {}
            }
        }
        // One that is pending here has failed to start.
        if slot.is_persistent || slot.state == State::Pending {
            self.drop_queue_ref(slot.queue);
        }
    }
}

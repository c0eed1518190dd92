//! Ending an engine, at whatever point its operations are.
//!
//! Once it has ended, every request has finished and every buffer goes back to its owner. So the fabric
//! must have let go first. A buffer that it will not let go of is leaked if it is the engine's, and
//! otherwise waited for.

use super::pidfd;
use crate::backend::{Backend, Exposed, Exposure, Outcome, Token, wait_while_exposed};
use crate::engine::requests::Owner;
use crate::engine::{Engine, Request};
use crate::slots::{Kind, State};
use crate::{Error, Peer};

impl<B: Backend> Engine<B> {
    #[cold]
    pub(in crate::engine) fn fail(&mut self, error: Error) {
        // First, since a subscriber may panic.
        self.end(error.clone());
        tracing::error!(%error, "the fabric has failed");
    }

    /// Closes the backend, and fails whatever is pending with `reason`.
    pub(crate) fn end(&mut self, reason: Error) {
        if self.ended.is_some() {
            return;
        }
        let pending = self.slots.requests.select(|slot| slot.state == State::Pending);
        let mut exposed = Vec::new();
        wait_while_exposed(self.policy.clock, || {
            exposed = self.stop_backend(&pending);
            let exposure = |&request: &Request| match self.can_leak(request) {
                true => Exposure::Leakable,
                false => Exposure::Lent,
            };
            exposed.iter().map(exposure).max().unwrap_or(Exposure::None)
        });
        exposed.iter().for_each(|&request| self.leak(request));
        // Whatever unwinds out of `close`, the backend is not called again.
        self.queues.invalidate();
        self.ended = Some(reason.clone());
        // SAFETY: an engine that has ended calls nothing else.
        unsafe { self.backend.close() };
        self.failures.liveness = None;

        self.forget_bounces();
        self.watched.is_all_news = true;
        for request in pending {
            self.slots.finish(request.token(), Outcome::Failed(Box::new(reason.clone())));
        }
        self.run_deferred();
    }

    /// Those of `pending` whose buffers a living peer may yet touch.
    fn stop_backend(&mut self, pending: &[Request]) -> Vec<Request> {
        // SAFETY: `close` is next.
        let mut exposed = match unsafe { self.backend.stop() } {
            Exposed::Only(tokens) => {
                tokens.into_iter().filter_map(|token| self.slots.requests.pending(token)).collect()
            }
            Exposed::All => pending.to_vec(),
        };
        if !exposed.is_empty() {
            let mut gone = pidfd::ended(&self.failures.detectors);
            gone.extend(self.failures.ended_neighbours(usize::MAX).into_iter().chain(self.peers.ours));
            exposed.retain(|&request| self.has_buffer(request) && self.has_living_peer(request, &gone));
        }
        exposed
    }

    fn has_buffer(&mut self, request: Request) -> bool {
        let slot = self.slots.requests.slot(request.token());
        let len = if slot.kind == Kind::Send { slot.status.bytes() } else { slot.capacity };
        // A message that is being discarded has an endless capacity.
        (1..usize::MAX).contains(&len) || matches!(self.extra(request.token()).owner, Owner::Fragment(_))
    }

    fn has_living_peer(&mut self, request: Request, gone: &[Peer]) -> bool {
        let slot = *self.slots.requests.slot(request.token());
        let is_living = |peer: &Peer| !(self.is_dead(*peer) || gone.contains(peer));
        match (slot.account.peer(), self.queues.peers(slot.queue)) {
            (Some(peer), _) => is_living(&peer),
            (None, []) => true,
            (None, members) => members.iter().any(is_living),
        }
    }

    /// The request whose buffer this one uses: a step's is its collective's, or its partitioned request's.
    fn lender(&self, request: Request) -> Token {
        let partitioned = match self.extras.get(request.index()).map(|extra| &extra.owner) {
            Some(Owner::Step(step)) => step.transfer(),
            _ => None,
        };
        partitioned.or_else(|| Some(self.collectives.starter_of(request)?.1)).unwrap_or(request.token())
    }

    fn can_leak(&mut self, request: Request) -> bool {
        match self.extras.get(self.lender(request).index()).map_or(&Owner::Caller, |extra| &extra.owner) {
            Owner::Caller
            | Owner::Completions(_)
            | Owner::Collective(_)
            | Owner::Nobody
            | Owner::FreedWithData { .. } => false,
            Owner::Pool(lease) => self.pools.owns(lease),
            Owner::Dropped { .. }
            | Owner::Fragment(_)
            | Owner::Remote(_)
            // Its operation's own request answers for the program's memory.
            | Owner::Piece(_)
            | Owner::Step(_)
            | Owner::BounceCopy(_)
            | Owner::NoticeRecv(..)
            | Owner::NoticeSend(_) => true,
        }
    }

    fn leak(&mut self, request: Request) {
        self.collectives.starter_of(request).inspect(|&(run, _)| self.collectives.leak(run));
        for token in [self.lender(request), request.token()] {
            match std::mem::replace(&mut self.extra(token).owner, Owner::Nobody) {
                Owner::Pool(lease) => self.pools.leak(lease),
                owner => std::mem::forget(owner),
            }
        }
    }
}

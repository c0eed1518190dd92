//! What follows when a request finishes.

use super::requests::{ARRIVALS, Kind, NO_QUEUE, Owner, REPORTS, State};
use super::{Engine, Request};
use crate::backend::{Backend, Token};
use crate::unwind::on_panic;
use crate::{Activity, Error, Result, Status, Unreceived};

impl<B: Backend> Engine<B> {
    #[inline(never)]
    pub(super) fn follow_up_all(&mut self) -> Activity {
        // Handlers and buffers' destructors run in here, and a panic would leave the list half done.
        on_panic(
            self,
            |engine| {
                if matches!(engine.requests.finished[..], [only] if only.index() == ARRIVALS) {
                    engine.requests.finished.clear();
                    engine.run_handlers();
                } else {
                    engine.follow_up_each();
                }
            },
            |engine| engine.end(Error::Panicked),
        );
        Activity::Busy
    }

    #[inline(never)]
    fn follow_up_each(&mut self) {
        let mut arrivals = false;
        // One request's end may be another's.
        while !self.requests.finished.is_empty() {
            let mut finished = std::mem::take(&mut self.requests.finished);
            for token in finished.drain(..) {
                match token.index() {
                    ARRIVALS => arrivals = true,
                    REPORTS => self.send_reports(),
                    _ => self.settle(token),
                }
            }
            if self.requests.finished.is_empty() {
                self.requests.finished = finished;
            }
        }
        if arrivals {
            self.run_handlers();
        }
    }

    /// Puts the books right for a request that the fabric has finished, and follows it up.
    fn settle(&mut self, token: Token) {
        let slot = *self.requests.slot(token);
        let given_up = self.requests.extra(token).given_up.take();
        if slot.status.is_cancelled() {
            match slot.kind {
                Kind::Send if slot.queue != NO_QUEUE => self.queues.traffic(slot.queue).sent -= 1,
                Kind::Recv => self.queues.traffic(slot.queue).taken -= 1,
                _ => {}
            }
            self.requests.extra(token).error = match self.requests.extra(token).error.take() {
                Some(Error::PeerDied(peer)) => Some(self.obituary(slot.queue, peer)),
                None if self.deaths.any() => self.blame(token).or(given_up.map(Error::RankDied)),
                error => error,
            };
        } else if slot.kind == Kind::Transfer {
            self.requests.slot(token).status = Status::moved(slot.capacity);
        }
        self.settle_self_send(token);
        self.follow_up(token);
    }

    /// Passes a finished request to its owner.
    pub(super) fn follow_up(&mut self, token: Token) {
        let (slot, request) = (*self.requests.slot(token), self.requests.handle(token));
        let extra = self.requests.extra(token);
        match extra.owner {
            Owner::Caller => {}
            Owner::Completions(word) => self.completions.push_back((request, word)),
            Owner::StandIn(_) | Owner::Report(_) => return self.release(token),
            Owner::Nobody
            | Owner::Holder { .. }
            | Owner::Keeper { .. }
            | Owner::Pool(_)
            | Owner::Fragment(_)
            | Owner::Receipt(_)
            | Owner::Remote(_) => {
                if let Some(error) =
                    extra.error.take().or(slot.result().err()).filter(|_| self.ended.is_none())
                    // A death has been logged once already.
                    && !matches!(error, Error::RankDied(_) | Error::PeerDied(_))
                {
                    tracing::warn!(%error, "an operation failed after its request was freed");
                }
                if matches!(extra.owner, Owner::Keeper { .. }) && Unreceived::of(slot.status).is_some() {
                    tracing::warn!(target: "pml::unreceived", "a receive was dropped after it had matched {}", slot.status);
                    self.discarded.add(slot.status);
                    self.discards += 1;
                }

                return self.release(token);
            }
        }
        if extra.plan.is_none() && std::mem::take(&mut extra.holds_queue) {
            self.requests.slot(token).queue = NO_QUEUE;
            self.let_go_of_queue(slot.queue);
        }
    }

    /// Gives a request a new owner, who is told at once if it has finished.
    pub(super) fn hand_over(&mut self, request: Request, owner: Owner) -> Result<()> {
        let (state, token) = (self.requests.state(request)?, request.token());
        if request == Request::NULL || state == State::Claimed {
            return Err(Error::StaleHandle);
        }
        let freed = !matches!(owner, Owner::Completions(_));
        self.requests.extra(token).owner = owner;
        if freed {
            self.requests.disown(token);
        }
        match state {
            State::Done => self.follow_up(token),
            State::Inactive if freed => self.release(token),
            _ => {}
        }
        Ok(())
    }

    /// Ends a request's life, and lets go of what it held.
    pub(super) fn release(&mut self, token: Token) {
        let queue = self.requests.slot(token).queue;
        let extra = self.requests.release(token);
        match extra.owner {
            Owner::Pool(lease) => self.pool.give_back(lease),
            Owner::Fragment(fragment) => {
                self.active.leaving -= 1;
                self.requests.fragments.give_back(fragment);
            }
            Owner::Remote(remote) => self.forget_remote(remote),
            Owner::StandIn(stand_in) => self.on_stand_in(stand_in, extra.error),
            Owner::Report(receipt) => self.on_report(receipt),
            Owner::Receipt(receipt) => self.throttle.spare_receipts.push(receipt),
            Owner::Caller
            | Owner::Completions(_)
            | Owner::Nobody
            | Owner::Holder { .. }
            | Owner::Keeper { .. } => {}
        }
        if extra.holds_queue {
            self.let_go_of_queue(queue);
        }
    }
}

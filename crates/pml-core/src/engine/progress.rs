//! Making progress, and what follows when a request finishes.

use std::time::Duration;

use super::requests::{ARRIVALS, Kind, NO_QUEUE, Owner, REPORTS, State};
use super::{Awaited, Engine, Request};
use crate::backend::{Armed, Backend, Envelope, Events, Outcome, Token};
use crate::idle::{Idle, Next};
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
    /// Moves messages and runs the hook, without blocking. An error means that the engine has
    /// ended; every request that was pending has then failed with the same error.
    #[inline]
    pub fn progress(&mut self) -> Result<Activity> {
        let activity = self.turn();
        if activity == Activity::Idle {
            self.pace.missed();
        }
        self.alive().map(|()| activity)
    }

    /// Has `hook` run in every turn of progress, and so in every wait, test and probe that has to
    /// wait. It may start and test operations, and keeps waiters awake by returning `Busy`. It is
    /// not entered again from its own calls. It replaces any earlier hook.
    pub fn set_hook(&mut self, hook: impl FnMut(&mut Self) -> Activity + Send + 'static) {
        self.hook = Some(Box::new(hook));
        self.pace.set_hooked();
    }

    /// Sends `request` to the completion queue, with `word`, when it finishes: after every start,
    /// if it is persistent.
    pub fn notify(&mut self, request: Request, word: u64) -> Result<()> {
        self.hand_over(request, Owner::Completions(word))
    }

    /// Takes the next entry of the completion queue, which completes its request as a wait would.
    /// It makes no progress.
    pub fn completion(&mut self) -> Option<Completion> {
        while let Some((request, word)) = self.completions.pop_front() {
            // A wait may have got there first.
            if self.requests.state(request) == Ok(State::Done) {
                return Some(Completion { word, result: self.collect(request)? });
            }
        }
        None
    }

    #[inline(never)]
    pub(crate) fn turn(&mut self) -> Activity {
        let activity = self.keep_watch().or(self.bare_turn());
        activity.or(Activity::when(self.throttle.is_holding() && self.claim_reports()))
    }

    #[inline]
    pub(super) fn bare_turn(&mut self) -> Activity {
        let activity = if self.ended.is_some() { Activity::Idle } else { self.poll_backend() };
        if self.hook.is_some() { self.run_hook().or(activity) } else { activity }
    }

    #[inline(never)]
    fn run_hook(&mut self) -> Activity {
        let Some(mut hook) = self.hook.take() else { return Activity::Idle };
        let activity = hook(self);
        self.hook.get_or_insert(hook);
        activity
    }

    /// Progress without the hook or the handlers.
    pub(super) fn poll(&mut self) {
        let (hook, held) = (self.hook.take(), std::mem::replace(&mut self.active.held, true));
        self.bare_turn();
        (self.hook, self.active.held) = (hook, held);
        self.remind_of_handlers();
    }

    /// Only while the backend is open, as it is if any request is pending.
    #[inline(never)]
    pub(super) fn poll_backend(&mut self) -> Activity {
        let activity = self.backend.progress(&mut Events(&mut self.requests)).unwrap_or_else(|error| {
            self.fail(error);
            Activity::Busy
        });
        if !self.requests.finished.is_empty() {
            return self.follow_up_all();
        }
        activity
    }

    /// Finishes a receive that a glance has found.
    #[cold]
    #[inline(never)]
    pub(super) fn report(&mut self, token: Token, envelope: Envelope) {
        self.requests.finish(token, Outcome::Received(envelope));
        if !self.requests.finished.is_empty() {
            self.follow_up_all();
        }
    }

    #[inline(never)]
    fn follow_up_all(&mut self) -> Activity {
        if matches!(self.requests.finished[..], [only] if only.index() == ARRIVALS) {
            self.requests.finished.clear();
            self.run_handlers();
        } else {
            self.follow_up_each();
        }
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
                let failed = extra.error.is_some();
                if let Some(error) =
                    extra.error.take().or(slot.result().err()).filter(|_| self.ended.is_none())
                    // A death has been logged once already.
                    && !matches!(error, Error::RankDied(_) | Error::PeerDied(_))
                {
                    tracing::warn!(%error, "an operation failed after its request was freed");
                }
                if matches!(extra.owner, Owner::Keeper { .. }) {
                    if Unreceived::of(slot.status).is_some() {
                        tracing::warn!(target: "pml::unreceived", "a receive was dropped after it had matched {}", slot.status);
                        self.discarded.add(slot.status);
                        self.discards += 1;
                    }
                    if self.ended.is_some() && failed {
                        // A peer that was copying straight into our memory has not been told to stop.
                        std::mem::forget(std::mem::take(&mut extra.owner));
                    }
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
        if request == Request::NULL {
            return Err(Error::StaleHandle);
        }
        let (state, token) = (self.requests.state(request)?, request.token());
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

    #[cold]
    pub(super) fn fail(&mut self, error: Error) {
        tracing::error!(%error, "the fabric has failed");
        self.end(error);
    }

    /// Closes the backend, and fails whatever is pending with `reason`.
    pub(crate) fn end(&mut self, reason: Error) {
        if self.ended.is_some() {
            return;
        }
        self.backend.close();
        self.queues.invalidate();
        self.forget_held();
        for request in self.requests.select(|slot| slot.state == State::Pending) {
            self.requests.finish(request.token(), Outcome::Failed(Box::new(reason.clone())));
        }
        self.ended = Some(reason);
        self.follow_up_all();
    }

    pub(crate) fn arm(&mut self) -> Armed {
        match self.ended {
            Some(_) => Armed::Unable,
            None if !(self.requests.finished.is_empty() && self.requests.deaths.is_empty()) => Armed::Busy,
            None => self.backend.arm(),
        }
    }

    /// For a thread that has the engine to itself, and so may as well wait inside the fabric.
    pub(crate) fn arm_or_doze(&mut self) -> Armed {
        match self.arm() {
            Armed::Unable if self.ended.is_none() && self.backend.doze() => Armed::Busy,
            armed => armed,
        }
    }

    /// Asks `ready` after one turn of progress.
    #[inline]
    pub(super) fn try_once<T>(&mut self, ready: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.turn();
        let value = ready(self);
        if value.is_none() {
            self.pace.missed();
        }
        value
    }

    /// Makes progress until `ready` has something.
    #[inline]
    pub(super) fn block<T>(&mut self, ready: impl FnMut(&mut Self) -> Option<T>) -> T {
        self.block_on(None, ready)
    }

    #[inline]
    pub(super) fn block_on<T>(
        &mut self,
        awaited: Option<&Awaited>,
        ready: impl FnMut(&mut Self) -> Option<T>,
    ) -> T {
        self.block_for(None, awaited, ready).expect("a wait without a timeout does not expire")
    }

    #[inline]
    pub(super) fn block_for<T>(
        &mut self,
        timeout: Option<Duration>,
        awaited: Option<&Awaited>,
        mut ready: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let mut idle = Idle::new(self.pace, timeout);
        loop {
            let activity = self.turn();
            if let Some(value) = ready(self) {
                return Some(value);
            }
            if let Some(awaited) = awaited.filter(|_| idle.has_time()) {
                self.give_up_on(|| awaited.clone());
            }
            match idle.rest(activity) {
                Next::Poll => {}
                Next::Sleep(rest) => rest.on(self.arm_or_doze()),
                Next::Complain(waited) => self.report_stall(waited, awaited),
                Next::GiveUp => return None,
            }
        }
    }
}

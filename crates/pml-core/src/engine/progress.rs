//! One turn of progress, and the completion queue that it fills.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::requests::{Owner, State};
use super::{Engine, Request};
use crate::backend::{Backend, Envelope, Events, Outcome, Token};
use crate::{Activity, Result, Status};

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
    ///
    /// If it panics it stays installed, and a blocking send or receive is cancelled and waited out
    /// before the panic leaves that call.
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
        let mut hook = self.hook.take();
        let activity = catch_unwind(AssertUnwindSafe(|| hook.as_mut().map(|hook| hook(self))));
        // It may have installed its successor.
        self.hook = self.hook.take().or(hook);
        activity.unwrap_or_else(|payload| resume_unwind(payload)).unwrap_or(Activity::Idle)
    }

    /// Progress without the hook or the handlers.
    pub(super) fn poll(&mut self) -> Activity {
        let (hook, held) = (self.hook.take(), std::mem::replace(&mut self.active.held, true));
        let activity = self.bare_turn();
        (self.hook, self.active.held) = (hook, held);
        self.remind_of_handlers();
        activity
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
}

//! What a sleeping waiter waits for, as data, so that whoever makes progress can tell when to wake it.

use crate::backend::Backend;
use crate::engine::{Engine, Queue, Request};
use crate::{Context, Source, TagFilter};

#[derive(Clone)]
pub(crate) enum Awaited {
    /// Something that only the waiter can tell. It must have the engine to itself.
    Unnamed,
    Request(Request),
    AnyOf(Vec<Request>),
    Message(Queue, Source, TagFilter),
    /// The last buffered message's leaving.
    Detach,
    /// A closed communicator's context id becoming free.
    ContextFreed(Context),
    /// Room to send an active message.
    Window,
    /// A handler's run, after this many.
    Handler(u64),
    /// The last flush of a peer's region that has been closed.
    Flushes,
    /// Word that peers have handled our active messages.
    Acks,
}

impl<B: Backend> Engine<B> {
    /// Whether the waiter should look again. This consumes nothing.
    pub(crate) fn is_ready(&mut self, awaited: &Awaited) -> bool {
        if self.ended.is_some() {
            return true;
        }
        self.fail_hopeless_wildcards(|| awaited.clone());
        match *awaited {
            Awaited::Request(request) => !self.is_pending(request),
            Awaited::AnyOf(ref requests) => self.scan_for_finished(requests).is_some(),
            Awaited::Unnamed => false,
            Awaited::Message(queue, source, tag) => self.try_probe(queue, source, tag).is_some(),
            Awaited::Detach => self.buffered_messages() == 0,
            Awaited::ContextFreed(context) => !self.uses_context(context.internal()),
            Awaited::Window => self.may_send_active(),
            Awaited::Handler(runs) => self.handled() != runs,
            Awaited::Acks => !self.awaits_acks(),
            Awaited::Flushes => !self.remotes.are_closing(),
        }
    }

    /// A wait's first polls, until a handler has run for the `runs + 1`th time. It polls only while it `may`.
    #[inline(always)]
    pub(crate) fn poll_for_handler(&mut self, runs: u64, may: impl Fn() -> bool) -> bool {
        for _ in 0..self.policy.fast_polls {
            if self.handled() != runs || self.ended.is_some() || !may() {
                break;
            }
            self.poll_and_run_hook();
        }
        self.handled() != runs
    }

    pub(crate) fn handled(&self) -> u64 {
        self.active.handled
    }
}

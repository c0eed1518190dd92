//! What a sleeping waiter waits for, as data, so that whoever makes progress can tell when to wake it.

use super::{Engine, Queue, Request};
use crate::backend::Backend;
use crate::{Context, Source, TagFilter};

#[derive(Clone)]
pub(crate) enum Awaited {
    Request(Request),
    AnyOf(Vec<Request>),
    Message(Queue, Source, TagFilter),
    /// The last buffered message's leaving.
    Detach,
    /// The end of a closed communicator.
    Retirement(Context),
    /// Room to send an active message.
    Window,
    /// A handler's run, after this many.
    Handler(u64),
    /// The last flush of a peer's region that has been closed.
    Flushes,
    /// Word that peers have handled our active messages.
    Echoes,
}

impl<B: Backend> Engine<B> {
    /// Whether its waiter should look again. It takes nothing.
    pub(crate) fn has_come(&mut self, awaited: &Awaited) -> bool {
        if self.ended.is_some() {
            return true;
        }
        self.give_up_on(|| awaited.clone());
        match *awaited {
            Awaited::Request(request) => !self.is_pending(request),
            Awaited::AnyOf(ref requests) => requests.iter().any(|&request| !self.is_pending(request)),
            Awaited::Message(queue, source, tag) => self.await_look(queue, source, tag).is_some(),
            Awaited::Detach => self.buffered_messages() == 0,
            Awaited::Retirement(context) => !self.uses_context(context.internal()),
            Awaited::Window => self.may_send_active(),
            Awaited::Handler(runs) => self.handled() != runs,
            Awaited::Echoes => !self.awaits_echoes(),
            Awaited::Flushes => !self.remotes.are_closing(),
        }
    }

    /// A wait's first polls, until a handler has run for the `runs + 1`th time. It polls only while it `may`.
    #[inline(always)]
    pub(crate) fn await_handler_briefly(&mut self, runs: u64, may: impl Fn() -> bool) -> bool {
        for _ in 0..self.pace.bare_polls {
            if self.handled() != runs || self.ended.is_some() || !may() {
                break;
            }
            self.bare_turn();
        }
        self.handled() != runs
    }

    pub(crate) fn handled(&self) -> u64 {
        self.active.handled
    }
}

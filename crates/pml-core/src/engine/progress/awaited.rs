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

/// The requests that sleeping waiters wait for. A completion then wakes its own waiter, and looks at no other.
#[derive(Default)]
pub(in crate::engine) struct Watched {
    /// The indexes of those that have finished.
    pub(in crate::engine) finished: Vec<usize>,
    /// Whether something has happened that concerns any waiter.
    pub(in crate::engine) is_all_news: bool,
}

impl<B: Backend> Engine<B> {
    /// If the waiter waits for one pending request, gives the index by which [`take_news`](Self::take_news) will name it.
    pub(crate) fn watch(&mut self, awaited: &Awaited) -> Option<usize> {
        let &Awaited::Request(request) = awaited else { return None };
        self.is_pending(request).then(|| {
            self.extra(request.token()).is_watched = true;
            request.index()
        })
    }

    /// The watched requests that may be ready since the last call. `None` if any may be.
    pub(crate) fn take_news(&mut self) -> Option<Vec<usize>> {
        let Watched { finished, is_all_news } = std::mem::take(&mut self.watched);
        (!is_all_news).then_some(finished)
    }
    /// Whether the waiter should look again. This consumes nothing.
    pub(crate) fn is_ready(&mut self, awaited: &Awaited) -> bool {
        if self.ended.is_some() {
            return true;
        }
        self.fail_hopeless_wildcards(|| awaited.clone());
        match *awaited {
            Awaited::Request(request) => !self.is_pending(request),
            Awaited::AnyOf(ref requests) => self.scan_for_finished(requests.iter().copied()).is_some(),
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

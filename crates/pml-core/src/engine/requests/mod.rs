//! Requests above their [slots](crate::slots): who owns each, and how it is completed.
//!
//! A send or receive lives in its slot alone. Everything rarer is in a parallel table of [`Extra`]s, which
//! the fast path skips by testing one flag.

mod completion;
mod sets;
mod wait;

pub use completion::Completion;

use crate::backend::{Backend, Token};
use crate::data::Fragment;
use crate::engine::collectives::RunId;
use crate::engine::flow_control::BounceCopy;
use crate::engine::notices::{Notice, Subject};
use crate::engine::one_sided::pipeline::Piece;
use crate::engine::partitioned::Step;
use crate::engine::point_to_point::pool::Lease;
use crate::engine::{Engine, Queue, Remote, Request};
use crate::slots::State;
use crate::{Error, Rank, Result};

/// Who deals with a request when it finishes.
#[derive(Default)]
pub(super) enum Owner {
    /// Whoever holds the handle.
    #[default]
    Caller,
    /// The completion queue, with this word.
    Completions(u64),
    /// Nobody: the request has been freed, or is the engine's own and has no buffer.
    Nobody,
    /// It has been freed, and this is dropped when it finishes. A receive's message still counts as received.
    FreedWithData { _data: Box<dyn Send> },
    /// The safe tier has dropped it with its buffer. A receive's message is reported as lost.
    Dropped { _buffer: Box<dyn Send> },
    /// It sends the pool's copy of a buffered message.
    Pool(Lease),
    /// It sends an active message, whose memory goes back to the freelist.
    Fragment(Fragment),
    /// It flushes a peer's region that has been closed.
    Remote(Remote),
    /// It is one piece of a one-sided operation.
    Piece(Piece),
    /// It sends flow control's copy of a throttled message.
    BounceCopy(BounceCopy),
    /// It is a step that a collective waits for.
    Collective(RunId),
    /// It is a step of a partitioned send or receive.
    Step(Box<Step>),
    /// It receives a peer's notice.
    NoticeRecv(Subject, Box<Notice>),
    /// It sends a notice of ours.
    NoticeSend(Box<Notice>),
}

#[derive(Default)]
pub(super) struct Extra {
    pub(super) owner: Owner,

    /// It is a wildcard receive that has been cancelled because this rank, and every other sender, is dead.
    pub(super) hopeless: Option<Rank>,
    /// It is a wildcard receive that has been cancelled because this death has yet to be acknowledged.
    pub(super) interrupted_by: Option<Rank>,
    /// It is a send to this engine itself, whose message has been thrown away.
    pub(super) is_withdrawn: bool,
    /// It is a send whose queue has been revoked.
    pub(super) is_revoked: bool,
    /// A waiter sleeps until it has finished.
    pub(super) is_watched: bool,
}

impl<B: Backend> Engine<B> {
    /// A request's rarer parts. Asking for them takes it off the fast path.
    #[inline]
    pub(super) fn extra(&mut self, token: Token) -> &mut Extra {
        self.slots.requests.slot(token).has_extra = true;
        if token.index() >= self.extras.len() {
            self.grow_extras();
        }
        &mut self.extras[token.index()]
    }

    #[cold]
    fn grow_extras(&mut self) {
        self.extras.resize_with(self.slots.requests.all().len(), Extra::default);
    }

    /// The state of a live request of the program's. Any word can be made a handle, so the owner is checked too.
    #[inline(always)]
    fn state_if_live(&self, request: Request) -> Option<State> {
        let is_programs = |extra: &Extra| matches!(extra.owner, Owner::Caller | Owner::Completions(_));
        match self.slots.requests.live(request) {
            Some(slot) => (!slot.has_extra || self.extras.get(request.index()).is_none_or(is_programs))
                .then_some(slot.state),
            None => (request == Request::NULL).then_some(State::Inactive),
        }
    }

    /// The same, with an error for any other handle.
    #[inline(always)]
    pub(super) fn request_state(&self, request: Request) -> Result<State> {
        let Some(state) = self.state_if_live(request) else { return Err(Error::StaleHandle) };
        Ok(state)
    }

    /// The operations that go on though the program has no handle to them, and their queues.
    pub(crate) fn freed_requests(&self) -> Vec<(Queue, Request)> {
        let pending = self.slots.requests.select(|slot| slot.state == State::Pending).into_iter();
        let freed = pending.filter(|&request| {
            self.state_if_live(request).is_none()
                && !matches!(self.extras[request.index()].owner, Owner::Collective(_) | Owner::Step(_))
        });
        freed
            .filter_map(|request| {
                Some((self.queues.name(self.slots.requests.all()[request.index()].queue)?, request))
            })
            .collect()
    }
}

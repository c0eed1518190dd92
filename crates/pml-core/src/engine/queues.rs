//! Communicators as message queues: a context, our rank in it, and a table of peers.

use std::collections::HashMap;
use std::sync::Arc;

use super::Engine;
use super::requests::{Kind, State};
use crate::backend::{Backend, MatchBits, Pattern, Peer, Token};
use crate::bits::{ANY_SOURCE, ANY_TAG, MAX_CONTEXT, MAX_RANK, MAX_TAG};
use crate::{Context, Dest, Error, Rank, Report, Result, Source, Tag, TagFilter};

/// The name of an open communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Queue {
    pub(super) index: u32,
    generation: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Open,
    /// Closed, and kept for the sake of this many requests and other holders.
    Closing(usize),
    Free,
}

pub(super) struct QueueState {
    generation: u32,
    life: Life,
    /// The context alone, and with our rank as the source.
    incoming: MatchBits,
    outgoing: MatchBits,
    peers: Arc<[Peer]>,
    /// Messages sent less messages taken. Its sum over the members is what is still on its way.
    pub(super) balance: i64,
}

/// A checked destination.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub(super) peer: Peer,
    pub(super) bits: MatchBits,
}

impl QueueState {
    /// `None` is the null process.
    #[inline(always)]
    pub(super) fn route(&self, dest: Dest, tag: Tag) -> Result<Option<Route>> {
        let bits = self.outgoing.with_tag(checked(tag)?);
        match dest {
            Dest::Rank(rank) => Ok(Some(Route { peer: self.peer(rank)?, bits })),
            Dest::Null => Ok(None),
        }
    }

    /// `None` is the null process.
    #[inline(always)]
    pub(super) fn pattern(&self, source: Source, tag: TagFilter) -> Result<Option<Pattern>> {
        let (bits, ignore) = match tag {
            TagFilter::Tag(tag) => (self.incoming.with_tag(checked(tag)?), 0),
            TagFilter::Any => (self.incoming, ANY_TAG),
        };
        Ok(match source {
            Source::Rank(rank) => {
                self.peer(rank).map(|_| Some(Pattern { bits: bits.with_source(rank), ignore }))?
            }
            Source::Any => Some(Pattern { bits, ignore: ignore | ANY_SOURCE }),
            Source::Null => None,
        })
    }

    #[inline(always)]
    fn peer(&self, rank: Rank) -> Result<Peer> {
        match self.peers.get(rank.0 as usize) {
            Some(&peer) => Ok(peer),
            None => Err(Error::InvalidRank { rank, size: self.peers.len() as u32 }),
        }
    }
}

#[inline(always)]
fn checked(tag: Tag) -> Result<Tag> {
    if tag.0 <= MAX_TAG { Ok(tag) } else { Err(Error::InvalidTag(tag)) }
}

#[derive(Default)]
pub(super) struct Queues {
    states: Vec<QueueState>,
    free: Vec<u32>,
    by_context: HashMap<Context, u32>,
}

impl Queues {
    /// Every peer of every queue that is open or closing.
    pub(super) fn members(&self) -> impl Iterator<Item = Peer> {
        self.states.iter().flat_map(|state| state.peers.iter().copied())
    }

    /// Books messages sent (positive) or taken (negative) on a queue, if the request has one.
    pub(super) fn book(&mut self, index: u32, messages: i64) {
        if let Some(state) = self.states.get_mut(index as usize) {
            state.balance += messages;
        }
    }

    /// Makes every handle stale.
    pub(super) fn invalidate(&mut self) {
        for state in &mut self.states {
            state.generation = state.generation.wrapping_add(1);
        }
    }
}

impl<B: Backend> Engine<B> {
    /// Opens a communicator on `context`, here alone: choosing an id that its members agree on is
    /// the caller's job. We send as `rank`, and rank `i` is `peers[i]`. For an intercommunicator,
    /// `peers` is the remote group.
    ///
    /// Messages that arrived for `context` before it was opened are waiting in it.
    pub fn open_queue(
        &mut self,
        context: Context,
        rank: Rank,
        peers: impl Into<Arc<[Peer]>>,
    ) -> Result<Queue> {
        if context.0 > MAX_CONTEXT {
            return Err(Error::InvalidContext(context));
        }
        self.open_any_queue(context, rank, peers.into())
    }

    /// Also opens internal contexts.
    pub(crate) fn open_any_queue(
        &mut self,
        context: Context,
        rank: Rank,
        peers: Arc<[Peer]>,
    ) -> Result<Queue> {
        self.alive()?;
        let highest = rank.max(Rank(u32::try_from(peers.len().saturating_sub(1)).unwrap_or(u32::MAX)));
        if highest.0 > MAX_RANK {
            return Err(Error::InvalidRank { rank: highest, size: MAX_RANK + 1 });
        }
        if self.uses_context(context) {
            return Err(Error::ContextInUse(context));
        }
        self.peers.check(&peers)?;

        let queues = &mut self.queues;
        let incoming = MatchBits::of(context);
        let outgoing = incoming.with_source(rank);
        let state = |generation: u32| QueueState {
            generation,
            life: Life::Open,
            incoming,
            outgoing,
            peers,
            balance: 0,
        };
        let index = queues.free.pop().unwrap_or(queues.states.len() as u32);
        match queues.states.get_mut(index as usize) {
            Some(old) => *old = state(old.generation),
            None => queues.states.push(state(0)),
        }
        queues.by_context.insert(context, index);
        Ok(Queue { index, generation: queues.states[index as usize].generation })
    }

    /// Closes a communicator, here alone, and discards and reports the messages that wait in it.
    ///
    /// Its requests go on, persistent ones too, and its context stays in use until the last is
    /// gone. What arrives meanwhile and is never received is in the report of `finalize`.
    pub fn close_queue(&mut self, queue: Queue) -> Result<Report> {
        let report = self.close_and_hold(queue)?;
        self.let_go_of_queue(queue.index);
        Ok(report)
    }

    /// Closes a queue, and keeps it until [`let_go`](Self::let_go) as well.
    pub(crate) fn close_and_hold(&mut self, queue: Queue) -> Result<Report> {
        self.queue(queue)?;
        self.poll();
        self.alive()?;
        let mut holders = 1;
        let mut may_receive = false;
        for request in self.requests.select(|slot| slot.queue == queue.index) {
            let slot = *self.requests.slot(request.token());
            let extra = self.requests.extra(request.token());
            extra.holds_queue = slot.state != State::Done || extra.plan.is_some();
            may_receive |= slot.kind == Kind::Recv && extra.plan.is_some();
            holders += usize::from(extra.holds_queue);
        }
        let state = &mut self.queues.states[queue.index as usize];
        state.generation = state.generation.wrapping_add(1);
        state.life = Life::Closing(holders);
        // A persistent receive may yet be started for one of the waiting messages.
        if may_receive { Ok(Report::default()) } else { self.purge(queue.index) }
    }

    /// The balance of a held queue, once no request is left on it and what waits in it is purged.
    pub(crate) fn final_balance(&mut self, queue: Queue) -> Result<Option<i64>> {
        if self.queues.states[queue.index as usize].life != Life::Closing(1) {
            return Ok(None);
        }
        let late = self.purge(queue.index)?;
        self.discarded.absorb(late);
        Ok(Some(self.queues.states[queue.index as usize].balance))
    }

    /// Keeps a closing queue for the sake of one more request.
    pub(super) fn hold_queue(&mut self, token: Token) {
        self.requests.extra(token).holds_queue = true;
        if let Life::Closing(holders) = &mut self.queues.states[self.requests.slot(token).queue as usize].life
        {
            *holders += 1;
        }
    }

    pub(crate) fn let_go(&mut self, queue: Queue) {
        self.let_go_of_queue(queue.index);
    }

    pub(super) fn let_go_of_queue(&mut self, index: u32) {
        let Life::Closing(holders) = &mut self.queues.states[index as usize].life else { return };
        *holders -= 1;
        if *holders == 0 {
            // Should the fabric fail here, its next progress says so.
            let late = self.purge(index).unwrap_or_default();
            self.discarded.absorb(late);
            let state = &mut self.queues.states[index as usize];
            (state.life, state.peers) = (Life::Free, Arc::default());
            self.queues.by_context.remove(&state.incoming.context());
            self.queues.free.push(index);
        }
    }

    fn purge(&mut self, index: u32) -> Result<Report> {
        let context = self.queues.states[index as usize].incoming.context();
        let report = self.discard_all(Pattern::all_of(context))?;
        self.queues.book(index, -(report.total() as i64));
        Ok(report)
    }

    pub(crate) fn uses_context(&self, context: Context) -> bool {
        self.queues.by_context.contains_key(&context)
    }

    #[inline(always)]
    pub(super) fn queue(&mut self, queue: Queue) -> Result<&mut QueueState> {
        match self.queues.states.get_mut(queue.index as usize) {
            Some(state) if state.generation == queue.generation => Ok(state),
            _ => Err(why_closed(self.ended.as_ref())),
        }
    }
}

#[cold]
fn why_closed(ended: Option<&Error>) -> Error {
    ended.cloned().unwrap_or(Error::Closed)
}

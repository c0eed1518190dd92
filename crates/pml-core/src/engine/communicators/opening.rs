//! Opening a queue, and the internal one that goes with it.

use std::sync::Arc;

use super::{Generation, Queue, QueueState, Stage, Traffic, Trouble};
use crate::backend::{Backend, MatchBits, Peer};
use crate::bits::{MAX_CONTEXT, MAX_TAG};
use crate::engine::{Engine, Pool};
use crate::error::boxed;
use crate::{Context, Error, Limits, Rank, Result, Tag};

impl<B: Backend> Engine<B> {
    /// Opens a communicator on `context`, here alone: choosing an id that its members agree on is
    /// the caller's job. We send as `rank`, and rank `i` is `peers[i]`. For an intercommunicator,
    /// `peers` is the remote group. Only `peers[i]` may send to us as rank `i`: flow control credits that peer, and a
    /// pair of fabrics listens in its half.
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
        self.open_any_queue(context, rank, peers.into()).inspect(|queue| self.revoke_if_told(queue.index))
    }

    /// The queue that carries an open queue's collectives.
    #[inline]
    pub(crate) fn internal_queue(&mut self, queue: Queue) -> Result<Queue, Box<Error>> {
        self.queue(queue)?.twin.map_or_else(|| self.open_twin(queue), Ok)
    }

    #[cold]
    fn open_twin(&mut self, queue: Queue) -> Result<Queue, Box<Error>> {
        let state = &self.queues.states[queue.index as usize];
        let (context, rank, peers) = (state.incoming.context(), state.outgoing.source(), state.peers.clone());
        let is_member = self.peers.ours.is_some_and(|ours| peers.get(rank.0 as usize) == Some(&ours));
        if state.internal || !is_member {
            return Err(Error::Collective("its queue must be an intracommunicator".into()).into());
        }
        let twin = self.open_any_queue(context.internal(), rank, peers)?;
        let state = &mut self.queues.states[twin.index as usize];
        state.hosts = self.collectives.hosts_of(&state.peers, &self.peers);
        self.collectives.forget_schedules(twin.index);
        if self.queues.is_revoked(queue.index) {
            self.queues.revoke(twin.index);
        }
        Ok(*self.queues.states[queue.index as usize].twin.insert(twin))
    }

    /// Also opens internal contexts.
    fn open_any_queue(&mut self, context: Context, rank: Rank, peers: Arc<[Peer]>) -> Result<Queue> {
        self.alive()?;
        let highest = rank.max(Rank(u32::try_from(peers.len().saturating_sub(1)).unwrap_or(u32::MAX)));
        let Limits { max_tag, max_rank, max_context, .. } = self.limits;
        if highest > max_rank {
            return Err(Error::InvalidRank { rank: highest, size: max_rank.0 + 1 });
        }
        if context.public() > max_context {
            return Err(Error::InvalidContext(context.public()));
        }
        if self.uses_context(context) {
            return Err(Error::ContextInUse(context));
        }
        self.peers.check(&peers)?;

        let first_dead = peers.iter().position(|&peer| self.is_dead(peer)).map(|rank| Rank(rank as u32));
        let queues = &mut self.queues;
        let incoming = MatchBits::of(context);
        let outgoing = incoming.with_source(rank);
        let state = |generation: Generation| QueueState {
            generation,
            stage: Stage::Open,
            sealed: false,
            persistent_receives: 0,
            incoming,
            outgoing,
            internal: context.is_internal(),
            max_tag: if context.is_internal() { Tag(MAX_TAG) } else { max_tag },
            peers: peers.clone(),
            fast_peers: Arc::default(),
            first_dead,
            trouble: Trouble::None,
            twin: None,
            collectives: [0; 3],
            hosts: None,
            pool: Pool::DEFAULT,
            traffic: Traffic::default(),
        };
        let index = queues.free.pop().unwrap_or(queues.states.len() as u32);
        match queues.states.get_mut(index as usize) {
            Some(old) => *old = state(old.generation.reopened()),
            None => queues.states.push(state(Generation::FIRST)),
        }
        queues.states[index as usize].enable_fast_path(&self.peers);
        queues.by_context.insert(context, index);
        self.slots.requests.open_queue(index);
        queues.failed_contexts.extend((context.is_internal() && first_dead.is_some()).then_some(context));
        self.slots.credits.set_members(index, peers);
        Ok(Queue { index, generation: queues.states[index as usize].generation })
    }

    pub(in crate::engine) fn uses_context(&self, context: Context) -> bool {
        self.queues.by_context.contains_key(&context)
    }

    #[inline(always)]
    pub(in crate::engine) fn queue(&mut self, queue: Queue) -> Result<&mut QueueState, Box<Error>> {
        self.queues.open(queue).ok_or_else(|| boxed(|| self.ended.clone().unwrap_or(Error::Closed)))
    }
}

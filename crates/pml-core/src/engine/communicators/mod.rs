//! Communicators as message queues: a context, our rank in it, and a table of peers.

pub(super) mod address;
mod closing;
pub(super) mod context_ids;
mod context_reuse;
mod opening;
pub(super) mod peers;
mod routes;
mod tallies;

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use pml_collectives::Hosts;

use self::peers::Peers;
pub(super) use self::routes::Route;
use crate::backend::{MatchBits, Peer};
use crate::engine::Pool;
use crate::slots::NO_QUEUE;
use crate::{Context, Error, Rank, Result, Tag};

/// The name of an open communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias("communicator", "MPI_Comm"))]
pub struct Queue {
    pub(super) index: u32,
    generation: Generation,
}

/// It is odd while the queue is open. So no handle, not even another engine's, names a closed queue.
/// It is never zero, so an `Option<Queue>` in an embedder's table is one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Generation(NonZeroU32);

impl Generation {
    const FIRST: Self = Self(NonZeroU32::MIN);

    fn closed(self) -> Self {
        Self(NonZeroU32::new(self.0.get().wrapping_add(1) & !1).unwrap_or(Self::FIRST.0.saturating_add(1)))
    }

    fn reopened(self) -> Self {
        Self(self.0 | 1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Open,
    /// Closed, and kept for as long as it has references.
    Closing,
    Free,
}

/// What keeps a queue off the fast path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trouble {
    None,
    /// A death, which its wildcards are to hear of.
    Unacknowledged,
    /// For good.
    Revoked,
}

/// Its size is a power of two, so that finding it is one shift.
#[repr(align(128))]
pub(super) struct QueueState {
    generation: Generation,
    stage: Stage,
    /// Whether all of this communicator's messages are accounted for. Any others are for the next on its context.
    sealed: bool,
    /// After it has been closed, these may yet be started for a message that waits.
    persistent_receives: u32,
    /// The context alone, and with our rank as the source.
    incoming: MatchBits,
    outgoing: MatchBits,
    internal: bool,
    /// The instance's limit, which does not bind an internal queue.
    max_tag: Tag,
    peers: Arc<[Peer]>,
    /// The same for the fast path, with [`DEAD`] for each member that has died. It has none while a message is set
    /// aside, or if the queue is internal and has had a death.
    fast_peers: Arc<[Peer]>,
    first_dead: Option<Rank>,
    trouble: Trouble,
    /// The internal queue that goes with it, once that is open. It closes when this one is freed.
    twin: Option<Queue>,
    /// If it is internal, how many collectives of each form it has had.
    pub(super) collectives: [u32; 3],
    /// If it is internal, which of its members share a host.
    hosts: Option<Arc<Hosts>>,
    /// Where its buffered sends keep their copies.
    pool: Pool,
    pub(super) traffic: Traffic,
}

/// What has been started on a queue, less what was cancelled or has failed.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Traffic {
    pub(super) sent: i64,
    /// Messages that receives and claims have taken, or are waiting to.
    pub(super) taken: i64,
    /// Not beside `sent`, or the two additions become six vector instructions.
    pub(super) bytes_sent: u64,
}

impl Traffic {
    #[inline(always)]
    pub(super) fn count_send(&mut self, len: usize) {
        self.sent += 1;
        self.bytes_sent = self.bytes_sent.wrapping_add(len as u64);
    }

    fn and(self, other: Self) -> Self {
        let bytes_sent = self.bytes_sent.wrapping_add(other.bytes_sent);
        Self { sent: self.sent + other.sent, bytes_sent, taken: self.taken + other.taken }
    }
}

const DEAD: Peer = Peer(u32::MAX);

/// Marks a branch that the compiler is to keep out of the fast path's way.
#[cold]
fn seldom<T>(value: T) -> T {
    value
}

#[derive(Default)]
pub(super) struct Queues {
    states: Vec<QueueState>,
    free: Vec<u32>,
    by_context: HashMap<Context, u32>,
    tallies: tallies::Tallies,
    /// Of the queues that are gone, and of requests on none.
    past: Traffic,
    /// The internal contexts that have had a dead member, and those that are revoked. They are never used again, though their queues may go.
    pub(super) failed_contexts: Vec<Context>,
}

impl Queues {
    /// Every peer of every queue that is open or closing.
    pub(super) fn members(&self) -> impl Iterator<Item = Peer> {
        self.states.iter().flat_map(|state| state.peers.iter().copied())
    }

    /// The traffic of the queue that a request is on.
    #[inline]
    pub(super) fn traffic(&mut self, index: u32) -> &mut Traffic {
        match self.states.get_mut(index as usize) {
            Some(state) => &mut state.traffic,
            None => seldom(&mut self.past),
        }
    }

    pub(super) fn all_traffic(&self) -> Traffic {
        self.states.iter().map(|state| state.traffic).fold(self.past, Traffic::and)
    }

    /// The context, our rank and the peers of each queue that is open or closing, by index.
    pub(super) fn list(&self) -> impl Iterator<Item = (u32, Context, Rank, &Arc<[Peer]>)> {
        let live = (0..).zip(&self.states).filter(|(_, state)| state.stage != Stage::Free);
        live.map(|(index, state)| (index, state.incoming.context(), state.outgoing.source(), &state.peers))
    }

    /// A queue's members. There are none for `NO_QUEUE`.
    pub(super) fn peers(&self, index: u32) -> &[Peer] {
        self.states.get(index as usize).map_or(&[], |state| &state.peers)
    }

    pub(super) fn hosts(&self, index: u32) -> Option<&Hosts> {
        self.states[index as usize].hosts.as_deref()
    }

    pub(super) fn rank_of(&self, index: u32, peer: Peer) -> Option<Rank> {
        self.peers(index).iter().position(|&member| member == peer).map(|rank| Rank(rank as u32))
    }

    /// Notes a dead peer in each of its queues.
    pub(super) fn mark_member_failed(&mut self, peer: Peer) {
        for index in 0..self.states.len() {
            if let Some(rank) = self.rank_of(index as u32, peer) {
                let state = &mut self.states[index];
                let kept = state.fast_peers.iter().filter(|_| !state.internal);
                state.fast_peers = kept.map(|&member| if member == peer { DEAD } else { member }).collect();
                self.failed_contexts
                    .extend((state.internal && state.first_dead.is_none()).then(|| state.incoming.context()));
                state.first_dead.get_or_insert(rank);
            }
        }
    }

    pub(super) fn disable_fast_path(&mut self, index: u32) {
        self.states[index as usize].fast_peers = Arc::default();
    }

    /// Puts back those that [`disable_fast_path`](Self::disable_fast_path) took off it.
    pub(super) fn enable_fast_paths(&mut self, known: &Peers) {
        self.states
            .iter_mut()
            .filter(|state| state.fast_peers.is_empty())
            .for_each(|state| state.enable_fast_path(known));
    }

    /// If it has been closed, the name is no open queue's.
    pub(super) fn name(&self, index: u32) -> Option<Queue> {
        Some(Queue { index, generation: self.states.get(index as usize)?.generation })
    }

    pub(super) fn pool(&mut self, index: u32) -> &mut Pool {
        &mut self.states[index as usize].pool
    }

    pub(super) fn persistent_receives(&mut self, index: u32) -> &mut u32 {
        &mut self.states[index as usize].persistent_receives
    }

    pub(super) fn is_internal(&self, index: u32) -> bool {
        self.states.get(index as usize).is_some_and(|state| state.internal)
    }

    pub(super) fn index_of(&self, context: Context) -> u32 {
        self.by_context.get(&context).copied().unwrap_or(NO_QUEUE)
    }

    pub(super) fn first_dead(&self, index: u32) -> Option<Rank> {
        self.states.get(index as usize)?.first_dead
    }

    /// Fails if no receive and no new send on a queue can succeed. A collective that lacks one member can never finish, whoever it
    /// waits for here, so on an internal queue any death does that.
    pub(super) fn check(&self, index: u32) -> Result<()> {
        match self.states.get(index as usize) {
            Some(QueueState { trouble: Trouble::Revoked, .. }) => Err(Error::Revoked),
            Some(&QueueState { internal: true, first_dead: Some(rank), .. }) => Err(Error::RankDied(rank)),
            _ => Ok(()),
        }
    }

    pub(super) fn is_revoked(&self, index: u32) -> bool {
        self.states.get(index as usize).is_some_and(|state| state.trouble == Trouble::Revoked)
    }

    pub(super) fn set_trouble(&mut self, index: u32, trouble: Trouble) {
        if !self.is_revoked(index) {
            self.states[index as usize].trouble = trouble;
        }
        if trouble != Trouble::None {
            self.disable_fast_path(index);
        }
    }

    /// With its internal queue.
    pub(super) fn revoke(&mut self, index: u32) {
        let (context, twin) = (self.context(index), self.states[index as usize].twin);
        self.set_trouble(index, Trouble::Revoked);
        self.failed_contexts.extend((!self.failed_contexts.contains(&context)).then_some(context));
        twin.filter(|&twin| self.open(twin).is_some()).inspect(|twin| self.revoke(twin.index));
    }

    pub(super) fn context(&self, index: u32) -> Context {
        self.states[index as usize].incoming.context()
    }

    pub(super) fn place(&self, index: u32) -> (Rank, u32) {
        self.states[index as usize].place()
    }

    /// The state behind a handle that is not stale.
    #[inline(always)]
    pub(super) fn open(&mut self, queue: Queue) -> Option<&mut QueueState> {
        self.states.get_mut(queue.index as usize).filter(|state| state.generation == queue.generation)
    }

    /// Makes every handle stale.
    pub(super) fn invalidate(&mut self) {
        for state in &mut self.states {
            state.generation = state.generation.closed();
        }
    }
}

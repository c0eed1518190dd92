//! A communicator's life: opening, duplicating, splitting and closing.

mod collective;
pub(super) mod context_ids;
mod context_reuse;
mod join;

use std::fmt;
use std::sync::Arc;

use crate::backend::{Backend, Peer};
use crate::engine::Queue;
use crate::safe::communicators::context_reuse::ClosedContext;
use crate::safe::instance::handle::{Handle, Instance};
use crate::safe::{Sharing, Unshared};
use crate::{Context, Rank, Report, Result};

/// A group of ranks and a private message queue among them. Dropping it closes it.
#[doc(alias("MPI_Comm", "communicator"))]
pub struct Comm<B: Backend, S: Sharing = Unshared> {
    pub(super) handle: Handle<B, S>,
    pub(super) queue: Queue,
    /// Carries barriers and the agreement on contexts.
    pub(super) internal: Queue,
    context: Context,
    rank: Rank,
    peers: Arc<[Peer]>,
}

impl<B: Backend, S: Sharing> Comm<B, S> {
    pub(super) fn open(
        handle: Handle<B, S>,
        context: Context,
        rank: Rank,
        peers: Arc<[Peer]>,
    ) -> Result<Self> {
        let queue = handle.engine(|engine| engine.open_any_queue(context, rank, peers.clone()))?;
        let internal =
            handle.engine(|engine| engine.open_any_queue(context.internal(), rank, peers.clone()))?;
        Ok(Self { handle, queue, internal, context, rank, peers })
    }

    /// Another handle to the world, which no handle closes.
    pub(super) fn alias(&self) -> Self {
        Self { handle: self.handle.clone(), peers: self.peers.clone(), ..*self }
    }

    /// This process's rank.
    #[inline]
    #[doc(alias = "MPI_Comm_rank")]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// How many ranks there are.
    #[inline]
    #[doc(alias = "MPI_Comm_size")]
    pub fn size(&self) -> u32 {
        self.peers.len() as u32
    }

    /// The context id, as reports name it.
    pub fn context(&self) -> Context {
        self.context
    }

    /// This communicator's name in the raw tier.
    #[inline]
    pub fn queue(&self) -> Queue {
        self.queue
    }

    /// The peer behind each rank, for active messages and for opening queues in the raw tier.
    pub fn peers(&self) -> &[Peer] {
        &self.peers
    }

    /// The ranks that are known to have died. Deaths are noticed in calls that make progress.
    pub fn dead_ranks(&self) -> Vec<Rank> {
        let ranks = (0..).map(Rank).zip(self.peers.iter());
        self.handle
            .engine(|engine| ranks.filter(|&(_, &peer)| engine.is_dead(peer)).map(|(rank, _)| rank).collect())
    }

    /// A new communicator of the same ranks. Every rank must call it.
    #[doc(alias = "MPI_Comm_dup")]
    pub fn dup(&self) -> Result<Self> {
        let context = self.agree_on_context()?;
        Self::open(self.handle.clone(), context.id, self.rank, self.peers.clone())
    }

    /// One new communicator for each `color`, its ranks ordered by `key` and then as they are here.
    /// Every rank must call it; one whose color is `None` joins none.
    #[doc(alias = "MPI_Comm_split")]
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        let color = color.map_or(-1, i64::from);
        let wishes = self.allgather(&[[color, key.into()]])?;
        // The groups are disjoint, so they can all have the same context.
        let context = self.agree_on_context()?;
        let mut members: Vec<usize> =
            (0..wishes.len()).filter(|&rank| color >= 0 && wishes[rank][0] == color).collect();
        members.sort_by_key(|&rank| wishes[rank][1]);
        let Some(rank) = members.iter().position(|&rank| rank == self.rank.0 as usize) else {
            return Ok(None);
        };
        let peers = members.iter().map(|&rank| self.peers[rank]).collect();
        Self::open(self.handle.clone(), context.id, Rank(rank as u32), peers).map(Some)
    }

    /// Closes the communicator without waiting for the other ranks, and reports the messages that
    /// were waiting in it. Its requests go on. What arrives later and is never received is in the
    /// report of [`Pml::finalize`](super::Pml::finalize). The world stays open until then.
    #[doc(alias = "MPI_Comm_free")]
    pub fn close(self) -> Result<Report> {
        self.handle.enter(self.closing())
    }

    fn closing(&self) -> impl FnOnce(&mut Instance<B>) -> Result<Report> + Send + use<B, S> {
        let (context, queue) = (self.context, self.queue);
        let mut closed = ClosedContext::new(queue, self.internal, self.rank, self.size());
        move |instance| {
            if context == Context::WORLD {
                return Ok(Report::default());
            }
            let report = instance.engine.close_and_hold(queue)?;
            closed.needs_another_wave = instance.contexts.is_embedders(context);
            instance.contexts.start_reuse(closed, &mut instance.engine);
            Ok(report)
        }
    }
}

impl<B: Backend, S: Sharing> Drop for Comm<B, S> {
    fn drop(&mut self) {
        let close = self.closing();
        self.handle.enter_or_defer(|instance| {
            // An error means that it is closed already.
            let report = close(instance).unwrap_or_default();
            instance.engine.discarded.absorb(report);
        });
    }
}

impl<B: Backend, S: Sharing> fmt::Debug for Comm<B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Comm(context {}, rank {} of {})", self.context, self.rank, self.size())
    }
}

//! A communicator's life: opening, cloning and closing.

mod derive;
mod join;
mod recovery;

use std::fmt;
use std::sync::Arc;

pub use self::derive::Duplicating;
pub use self::recovery::Agreed;
use crate::backend::{Backend, Peer};
use crate::engine::Queue;
use crate::safe::instance::handle::Handle;
use crate::safe::{Sharing, Unshared};
use crate::{Context, Rank, Report, Result};

/// A group of ranks and a private message queue among them. Its clones are the same communicator, and
/// dropping the last closes it.
#[doc(alias("MPI_Comm", "communicator"))]
pub struct Comm<B: Backend, S: Sharing = Unshared> {
    pub(super) handle: Handle<B, S>,
    pub(super) queue: Queue,
    /// Carries its collectives.
    pub(super) internal: Queue,
    context: Context,
    rank: Rank,
    peers: Arc<[Peer]>,
    /// Counts the clones. The world has none, since no handle closes it.
    clones: Option<Arc<()>>,
}

impl<B: Backend, S: Sharing> Comm<B, S> {
    pub(super) fn open(
        handle: Handle<B, S>,
        context: Context,
        rank: Rank,
        peers: Arc<[Peer]>,
    ) -> Result<Self> {
        let (queue, internal) = handle.engine(|engine| -> Result<_> {
            engine.contexts.release(context);
            let queue = engine.open_queue(context, rank, peers.clone())?;
            Ok((queue, engine.internal_queue(queue)?))
        })?;
        Ok(Self {
            handle,
            queue,
            internal,
            context,
            rank,
            peers,
            clones: (context != Context::WORLD).then(Arc::default),
        })
    }

    /// This process's rank.
    #[inline]
    #[doc(alias = "MPI_Comm_rank")]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// Whether this process has that rank, as in `world.is_rank(0)`.
    #[inline]
    pub fn is_rank(&self, rank: impl Into<Rank>) -> bool {
        self.rank == rank.into()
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

    /// Closes the communicator, for its clones too, without waiting for the other ranks, and reports the messages that
    /// were waiting in it. Its requests go on. What arrives later and is never received is in the
    /// report of [`Pml::finalize`](super::Pml::finalize). The world stays open until then.
    #[doc(alias = "MPI_Comm_free")]
    pub fn close(self) -> Result<Report> {
        let close = |_| self.handle.engine(|engine| engine.close_for_reuse(self.queue));
        self.clones.as_ref().map_or(Ok(Report::default()), close)
    }
}

impl<B: Backend, S: Sharing> Clone for Comm<B, S> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), peers: self.peers.clone(), clones: self.clones.clone(), ..*self }
    }
}

impl<B: Backend, S: Sharing> Drop for Comm<B, S> {
    fn drop(&mut self) {
        if self.clones.take().and_then(Arc::into_inner).is_some() {
            let queue = self.queue;
            self.handle.enter_or_defer(move |instance| {
                // An error means that it is closed already.
                let report = instance.engine.close_for_reuse(queue).unwrap_or_default();
                instance.engine.discarded.absorb(report);
            });
        }
    }
}

impl<B: Backend, S: Sharing> fmt::Debug for Comm<B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Comm(context {}, rank {} of {})", self.context, self.rank, self.size())
    }
}

//! Going on after a death.

#![forbid(unsafe_code)]

use crate::backend::{Backend, Buffer};
use crate::engine::{Engine, Verdict};
use crate::safe::{Comm, Sharing};
use crate::{Error, Rank, Result};

/// What the living ranks have agreed on. Each gets the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Agreed {
    /// The bitwise and of their flags, and perhaps of those of ranks that died meanwhile.
    pub flags: u32,
    /// A rank that has died, if there is one that not all had [acknowledged](Comm::acknowledge_failures) beforehand.
    pub unacknowledged: Option<Rank>,
}

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Ends all communication on the communicator, on every rank, without waiting for them. That is how a rank which has met a death
    /// frees those who wait for it. Sends, receives, probes and collectives fail as [`Error::Revoked`], whether they are pending or come
    /// later. Messages are thrown away, and a pending send waits for that. The ranks can still [`agree`](Self::agree)
    /// and [`shrink`](Self::shrink).
    #[doc(alias = "MPIX_Comm_revoke")]
    pub fn revoke(&self) -> Result<()> {
        self.handle.engine(|engine| engine.revoke(self.queue))
    }

    /// Whether this rank has learnt that the communicator is revoked.
    #[doc(alias = "MPIX_Comm_is_revoked")]
    pub fn is_revoked(&self) -> Result<bool> {
        self.handle.engine(|engine| engine.is_revoked(self.queue))
    }

    /// Acknowledges every death that this rank knows of, and gives the dead ranks in the order in which they were noticed.
    ///
    /// From the first call on, a death that has yet to be acknowledged fails the communicator's receives and probes from any source,
    /// since their message might have been the dead rank's. So a program that wants that calls this once at the start.
    #[doc(alias("MPIX_Comm_failure_ack", "MPIX_Comm_ack_failed", "MPIX_Comm_get_failed"))]
    pub fn acknowledge_failures(&self) -> Result<Vec<Rank>> {
        self.handle.engine(|engine| {
            let dead = engine.dead_ranks(self.queue)?;
            engine.acknowledge_failures(self.queue, dead.len()).map(|_| dead)
        })
    }

    /// Agrees on `flags` with the living ranks, whoever dies meanwhile. Every living rank must call it.
    #[doc(alias = "MPIX_Comm_agree")]
    pub fn agree(&self, flags: u32) -> Result<Agreed> {
        let verdict = self.decide([flags.into(); 4], |one, other| one & other)?;
        Ok(Agreed { flags: verdict.value[0] as u32, unacknowledged: verdict.unacknowledged() })
    }

    /// A new communicator of the living ranks, in the order that they have here. Every living rank must call it. It leaves out every death
    /// that any of them knew of. A rank that dies meanwhile may be in it, on all alike.
    #[doc(alias = "MPIX_Comm_shrink")]
    pub fn shrink(&self) -> Result<Self> {
        let (mut agreement, mut dead) = (self.handle.engine(Engine::begin_agreement), Vec::new());
        let release = |context| self.handle.engine(|engine| engine.contexts.release(context));
        while !agreement.is_reached {
            Verdict { value: agreement.ballot, dead, .. } =
                self.decide(agreement.ballot, i64::max).inspect_err(|_| release(agreement.proposal()))?;
            self.handle.engine(|engine| engine.next_round(&mut agreement))?;
        }
        dead.sort_unstable();
        let living = Vec::from_iter((0..self.size()).filter(|rank| dead.binary_search(rank).is_err()));
        let rank = living
            .binary_search(&self.rank.0)
            .map_err(|_| Error::RankDied(self.rank))
            .inspect_err(|_| release(agreement.proposal()))?;
        let peers = living.into_iter().map(|rank| self.peers[rank as usize]).collect();
        Self::open(self.handle.clone(), agreement.proposal(), Rank::at(rank), peers)
    }

    fn decide(&self, value: [i64; 4], combine: fn(i64, i64) -> i64) -> Result<Verdict> {
        let (request, place) =
            self.handle.engine(|engine| engine.enter_agreement(self.queue, value, combine, Buffer::EMPTY))?;
        self.handle.guard(request).wait()?;
        self.handle.engine(|engine| engine.decision(self.queue, place))
    }
}

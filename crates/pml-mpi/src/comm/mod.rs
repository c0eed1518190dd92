//! Communicators.
//!
//! An intercommunicator is one of the layer's communicators over both groups, one after the other.
//! A group never sends to itself on it, so a wildcard hears only the other.

mod constructors;
mod queries;

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use pml::raw::Queue;
use pml::{Comm, Dest, Fabric, Peer, Shared, Source, Tag, TagFilter};

use crate::abi::*;
use crate::collective::Team;
use crate::failure::{Result, ensure};
use crate::fast_path;
use crate::instance::{Either, either, instance};
use crate::state::state;

type Inner = Either<Comm, Comm<Fabric, Shared>>;

pub(crate) struct Communicator {
    pub(crate) inner: Inner,
    /// The inner ranks of our group, and of the one that ranks refer to: the same, unless it is inter.
    local: Range<u32>,
    pub(crate) remote: Range<u32>,
    /// Our group, for collectives.
    pub(crate) team: Team,
}

pub(crate) struct Entry {
    comm: Arc<Communicator>,
    /// `None` until the program has chosen one.
    pub(crate) handler: Option<Handle>,
    name: String,
}

/// What sending and receiving need of a communicator.
#[derive(Clone, Copy)]
pub(crate) struct Endpoint {
    pub(crate) comm: Handle,
    pub(crate) queue: Queue,
    /// The inner rank of the remote group's first, and its size.
    pub(crate) first: u32,
    size: u32,
}

pub(crate) fn comm(handle: Handle) -> Result<Arc<Communicator>> {
    state(|state| state.comms.get(handle).map(|entry| entry.comm.clone()))
}

pub(crate) fn endpoint(handle: Handle) -> Result<Endpoint> {
    state(|state| state.comms.get(handle).map(|entry| entry.comm.endpoint(handle)))
}

pub(crate) fn predefine() -> Result<()> {
    MAX_TAG.store(either!(instance()?, pml => pml.limits().max_tag.0), Ordering::Relaxed);
    let world: Inner = either!(map instance()?, pml => pml.world());
    let us = either!(&world, world => world.peers()[world.rank().0 as usize]);
    let alone: Inner = either!(map instance()?, pml => pml.assemble(&[us], |_| Ok(()))?);
    for (handle, name, inner) in [(COMM_WORLD, "MPI_COMM_WORLD", world), (COMM_SELF, "MPI_COMM_SELF", alone)]
    {
        let entry = Entry::new(Communicator::new(inner, None), None, name);
        fast_path::set_queue(handle, entry.comm.fast_queue());
        state(|state| state.comms.predefine(handle, entry));
    }
    Ok(())
}

/// The instance's. There is no communicator before it has been set.
static MAX_TAG: AtomicU32 = AtomicU32::new(0);

fn max_tag() -> u32 {
    MAX_TAG.load(Ordering::Relaxed)
}

impl Entry {
    #[expect(clippy::arc_with_non_send_sync, reason = "it is both, on an instance that threads share")]
    fn new(comm: Communicator, handler: Option<Handle>, name: &str) -> Self {
        Self { comm: Arc::new(comm), handler, name: name.into() }
    }
}

impl Communicator {
    /// With a `border`, the inner ranks from there on are a second group.
    fn new(inner: Inner, border: Option<u32>) -> Self {
        let (rank, size, (queue, tag)) =
            either!(&inner, inner => (inner.rank().0, inner.size(), inner.collective_queue()));
        let (local, remote) = match border {
            None => (0..size, 0..size),
            Some(border) if rank < border => (0..border, border..size),
            Some(border) => (border..size, 0..border),
        };
        let team = Team { queue, tag, ranks: local.clone().collect(), me: (rank - local.start) as usize };
        Self { inner, local, remote, team }
    }

    pub(crate) fn is_inter(&self) -> bool {
        self.local != self.remote
    }

    fn border(&self) -> Option<u32> {
        self.is_inter().then(|| self.local.start.max(self.remote.start))
    }

    /// Of both groups.
    pub(crate) fn peers(&self) -> &[Peer] {
        either!(&self.inner, inner => inner.peers())
    }

    fn members(&self, ranks: &Range<u32>) -> &[Peer] {
        &self.peers()[ranks.start as usize..ranks.end as usize]
    }

    pub(crate) fn endpoint(&self, comm: Handle) -> Endpoint {
        let queue = either!(&self.inner, inner => inner.queue());
        Endpoint { comm, queue, first: self.remote.start, size: self.remote.len() as u32 }
    }

    fn fast_queue(&self) -> Option<Queue> {
        (!self.is_inter()).then(|| either!(&self.inner, inner => inner.queue()))
    }
}

impl Endpoint {
    fn rank(&self, rank: c_int) -> Result<u32> {
        ensure!((rank as u32) < self.size, ERR_RANK, "there is no rank {rank} among {}", self.size);
        Ok(self.first + rank as u32)
    }

    pub(crate) fn dest(&self, rank: c_int) -> Result<Dest> {
        if rank == PROC_NULL { Ok(Dest::Null) } else { self.rank(rank).map(Dest::from) }
    }

    pub(crate) fn tag(&self, tag: c_int) -> Result<Tag> {
        ensure!(tag as u32 <= max_tag(), ERR_TAG, "tag {tag} is not from 0 to {}", max_tag());
        Ok(Tag(tag as u32))
    }

    pub(crate) fn pattern(&self, source: c_int, tag: c_int) -> Result<(Source, TagFilter)> {
        let source = match source {
            ANY_SOURCE => Source::Any,
            PROC_NULL => Source::Null,
            rank => self.rank(rank)?.into(),
        };
        Ok((source, if tag == ANY_TAG { TagFilter::Any } else { self.tag(tag)?.into() }))
    }
}

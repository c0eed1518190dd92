//! Communicators.
//!
//! An intercommunicator is one of the layer's communicators over both groups, one after the other.
//! A group never sends to itself on it, so a wildcard hears only the other.

mod constructors;
mod endpoint;
mod queries;

use std::ops::Range;
use std::sync::Arc;

use pml::{Comm, Fabric, Peer, Rank, Shared};

pub(crate) use self::endpoint::{Endpoint, Freed, Origin, check_tag, refuse_tag, tag_filter};
use self::endpoint::{max_tag, set_max_tag};
use crate::abi::*;
use crate::collective::Team;
use crate::failure::Result;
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

pub(crate) fn comm(handle: Handle) -> Result<Arc<Communicator>> {
    state(|state| state.comms.get(handle).map(|entry| entry.comm.clone()))
}

pub(crate) fn endpoint(handle: Handle) -> Result<Endpoint> {
    state(|state| state.endpoint(handle).copied())
}

pub(crate) fn predefine() -> Result<()> {
    set_max_tag(either!(instance()?, pml => pml.limits().max_tag));
    let world: Inner = either!(map instance()?, pml => pml.world());
    let us = either!(&world, world => world.peers()[world.rank().0 as usize]);
    let alone: Inner = either!(map instance()?, pml => pml.assemble(&[us], |_| Ok(()))?);
    for (handle, name, inner) in [(COMM_WORLD, "MPI_COMM_WORLD", world), (COMM_SELF, "MPI_COMM_SELF", alone)]
    {
        let entry = Entry::new(Communicator::new(inner, None), None, name);
        state(|state| {
            state.comms.predefine(handle, entry);
            state.open_endpoint(handle)
        })?;
    }
    Ok(())
}

impl Entry {
    #[expect(clippy::arc_with_non_send_sync, reason = "it is both, on an instance that threads share")]
    fn new(comm: Communicator, handler: Option<Handle>, name: &str) -> Self {
        Self { comm: Arc::new(comm), handler, name: name.into() }
    }

    pub(crate) fn handler(&self) -> Handle {
        self.handler.unwrap_or(ERRORS_ARE_FATAL)
    }
}

impl Communicator {
    /// With a `border`, the inner ranks from there on are a second group.
    fn new(inner: Inner, border: Option<u32>) -> Self {
        let (rank, size, queue, (internal, tag)) =
            either!(&inner, inner => (inner.rank().0, inner.size(), inner.queue(), inner.collective_queue()));
        let (local, remote) = match border {
            None => (0..size, 0..size),
            Some(border) if rank < border => (0..border, border..size),
            Some(border) => (border..size, 0..border),
        };
        let team = Team {
            queue,
            internal,
            tag,
            ranks: local.clone().map(Rank).collect(),
            me: (rank - local.start) as usize,
        };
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
}

//! Communicators.
//!
//! An intercommunicator is one of the layer's communicators over both groups, one after the other.
//! A group never sends to itself on it, so a wildcard hears only the other.

mod constructors;
mod duplicate;
mod endpoint;
mod hints;
mod joining;
mod queries;
mod recovery;

use std::ops::Range;
use std::sync::Arc;

use pml::{Comm, Duplicating, Fabric, Peer, Rank, Shared};

pub(crate) use self::constructors::{publish, ranks_within, split};
pub(crate) use self::duplicate::{duplicate, finish_duplicating};
use self::endpoint::set_max_tag;
pub(crate) use self::endpoint::{
    Endpoint, Freed, Origin, check_tag, max_tag, refuse_rank, refuse_tag, tag_filter,
};
pub(crate) use self::recovery::{ERR_REVOKED, EXTRA_CLASSES, is_written_for_ulfm};
use crate::abi::*;
use crate::collective::Team;
use crate::failure::{Result, failure};
use crate::info::Info;
use crate::instance::{Either, either, instance};
use crate::point_to_point::{Attachment, BufferOwner};
use crate::state::{enter, state};
use crate::topology::Topology;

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
    /// While it is being duplicated, its parent.
    pub(crate) comm: Arc<Communicator>,
    duplicating: Option<Either<Duplicating, Duplicating<Fabric, Shared>>>,
    /// `None` until the program has chosen one.
    pub(crate) handler: Option<Handle>,
    name: Vec<u8>,
    /// Those that the program has given, and that we know.
    hints: Info,
    pub(crate) topology: Option<Arc<Topology>>,
    /// The one that it comes from, or the null one if that is the world.
    pub(crate) session: Handle,
    /// Its own buffer for buffered sends.
    pub(crate) attachment: Option<Attachment>,
}

pub(crate) fn comm(handle: Handle) -> Result<Arc<Communicator>> {
    state(|state| state.comms.get(handle).map(|entry| entry.comm.clone()))
}

pub(crate) fn endpoint(handle: Handle) -> Result<Endpoint> {
    state(|state| state.endpoint(handle).copied())
}

/// Leaves the program all the memory that it has lent on a session's communicators, or with the null one on the world's.
pub(crate) fn quiesce(session: Handle) -> Result<()> {
    let (ours, others): (Vec<_>, Vec<_>) = state(|state| {
        let all = [COMM_WORLD, COMM_SELF].into_iter().chain(state.comms.made().map(|(handle, _)| handle));
        let described = all.filter_map(|handle| {
            Some((handle, state.endpoint(handle).ok()?.queue, state.comms.get(handle).ok()?.session))
        });
        described.partition(|&(_, _, of)| of == session)
    });
    // Nothing says any more whose a freed communicator was.
    either!(instance()?, pml => pml.wait_for_freed_raw(|queue| others.iter().all(|&(_, other, _)| other != queue)));
    let common = if session == SESSION_NULL { BufferOwner::Process } else { BufferOwner::Session(session) };
    ours.into_iter()
        .map(|(handle, ..)| BufferOwner::Communicator(handle))
        .chain([common])
        .try_for_each(|owner| owner.detach().map(drop))
}

pub(crate) fn predefine() -> Result<()> {
    set_max_tag(either!(instance()?, pml => pml.limits().max_tag));
    let world: Inner = either!(map instance()?, pml => pml.world());
    let us = either!(&world, world => world.peers()[world.rank().0 as usize]);
    let alone: Inner = either!(map instance()?, pml => pml.assemble(&[us], |_| Ok(()))?);
    for (handle, name, inner) in [(COMM_WORLD, "MPI_COMM_WORLD", world), (COMM_SELF, "MPI_COMM_SELF", alone)]
    {
        let entry =
            Entry { name: name.into(), ..Entry::new(Communicator::new(inner, None), None, SESSION_NULL) };
        enter::<false, _>(|state, engine| {
            state.comms.predefine(handle, entry);
            state.open_endpoint(engine, handle)
        })?;
    }
    Ok(())
}

impl Entry {
    fn new(comm: impl Into<Arc<Communicator>>, handler: Option<Handle>, session: Handle) -> Self {
        let (name, hints) = Default::default();
        Self {
            comm: comm.into(),
            duplicating: None,
            handler,
            name,
            hints,
            topology: None,
            session,
            attachment: None,
        }
    }

    /// The entry of a communicator that is made from this one.
    fn child(&self, comm: impl Into<Arc<Communicator>>) -> Self {
        Self::new(comm, self.handler, self.session)
    }

    pub(crate) fn topology(&self) -> Result<&Arc<Topology>> {
        self.topology.as_ref().ok_or_else(|| failure!(ERR_TOPOLOGY, "the communicator has no topology"))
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

    pub(crate) fn dup(&self) -> Result<Self> {
        Ok(Self::new(either!(map &self.inner, inner => inner.dup()?), self.border()))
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

    /// Of our group.
    pub(crate) fn size(&self) -> usize {
        self.local.len()
    }

    fn members(&self, ranks: &Range<u32>) -> &[Peer] {
        &self.peers()[ranks.start as usize..ranks.end as usize]
    }
}

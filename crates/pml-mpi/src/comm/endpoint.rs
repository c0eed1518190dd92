//! What sending and receiving need of a communicator, and what a request remembers of it.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering};

use pml::raw::{Engine, Queue};
use pml::{Dest, Fabric, Rank, Source, Tag, TagFilter};

use super::Entry;
use crate::abi::*;
use crate::failure::{Failure, Result, failure};

use crate::state::State;

#[derive(Clone, Copy)]
pub(crate) struct Endpoint {
    pub(crate) queue: Queue,
    pub(crate) origin: Origin,
    /// Ours, unless it is an intercommunicator.
    pub(crate) rank: Option<Rank>,
}

/// Which communicator a request or a message is on. The default is none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin {
    comm: u32,
    /// How many have had that handle before it.
    generation: u32,
    /// The queue's rank of the remote group's first, and that group's size.
    pub(crate) first: u32,
    pub(crate) size: u32,
}

impl Origin {
    /// For a one-sided operation's request, whose errors are its window's.
    pub(crate) fn of_window(window: Handle) -> Self {
        Self { comm: window.0 as u32, ..Self::default() }
    }

    pub(crate) fn comm(self) -> Handle {
        Handle(self.comm as usize)
    }
}

/// The error handlers that freed communicators had, for their requests' errors. So freeing looks at no request.
pub(crate) struct Freed(
    /// By handle, oldest first: each handler, and the last of the generations in a row that had it.
    BTreeMap<u32, Vec<(Handle, u32)>>,
);

impl Freed {
    pub(crate) const NONE: Self = Self(BTreeMap::new());

    fn add(&mut self, origin: Origin, handler: Handle) {
        let handlers = self.0.entry(origin.comm).or_default();
        handlers.pop_if(|(last, _)| *last == handler);
        handlers.push((handler, origin.generation));
    }

    fn next_generation(&self, comm: u32) -> u32 {
        self.0.get(&comm).and_then(|handlers| handlers.last()).map_or(0, |(_, last)| last.wrapping_add(1))
    }

    /// `None` if it has not been freed.
    pub(crate) fn last_handler(&self, origin: Origin) -> Option<Handle> {
        self.0
            .get(&origin.comm)?
            .iter()
            .find(|&&(_, last)| last >= origin.generation)
            .map(|&(handler, _)| handler)
    }
}

impl State {
    #[inline(always)]
    pub(crate) fn endpoint(&self, comm: Handle) -> Result<&Endpoint> {
        match self.endpoints.get(comm.0) {
            Some(Some(endpoint)) => Ok(endpoint),
            _ => Err(self.comms.refuse(comm)),
        }
    }

    /// Follows a communicator's getting its handle.
    pub(super) fn open_endpoint(&mut self, engine: &mut Engine<Fabric>, handle: Handle) -> Result<()> {
        let (made, comm) = (&self.comms.get(handle)?.comm, handle.0 as u32);
        super::recovery::suit_wildcards(made, engine)?;
        let (first, size) = (made.remote.start, made.remote.len() as u32);
        let origin = Origin { comm, generation: self.freed.next_generation(comm), first, size };
        let rank = (!made.is_inter()).then(|| Rank::at(made.team.me));
        self.endpoints.set(handle.0, Some(Endpoint { queue: made.team.queue, origin, rank }));
        Ok(())
    }

    /// Dropping the entry, outside the state, closes the communicator.
    pub(super) fn remove_comm(&mut self, handle: Handle) -> Result<Entry> {
        let (origin, entry) = (self.endpoint(handle)?.origin, self.comms.remove(handle)?);
        self.freed.add(origin, entry.handler());
        self.endpoints.set(handle.0, None);
        Ok(entry)
    }
}

impl Endpoint {
    /// The queue's rank for one of the remote group.
    #[inline(always)]
    pub(super) fn rank(&self, rank: c_int) -> Result<u32> {
        let Origin { first, size, .. } = self.origin;
        if (rank as u32) < size { Ok(first + rank as u32) } else { Err(refuse_rank(rank, size)) }
    }

    #[inline(always)]
    pub(crate) fn dest(&self, rank: c_int) -> Result<Dest> {
        if self.has(rank) || rank != PROC_NULL { self.rank(rank).map(Dest::from) } else { Ok(Dest::Null) }
    }

    #[inline(always)]
    pub(crate) fn source(&self, rank: c_int) -> Result<Source> {
        match rank {
            _ if self.has(rank) => Ok(self.rank(rank)?.into()),
            ANY_SOURCE => Ok(Source::Any),
            PROC_NULL => Ok(Source::Null),
            _ => Err(refuse_rank(rank, self.origin.size)),
        }
    }

    #[inline(always)]
    pub(crate) fn has(&self, rank: c_int) -> bool {
        (rank as u32) < self.origin.size
    }
}

#[cold]
pub(crate) fn refuse_rank(rank: c_int, size: u32) -> Box<Failure> {
    failure!(ERR_RANK, "there is no rank {rank} among {size}")
}

/// The instance's. There is no communicator before it has been set.
static MAX_TAG: AtomicU32 = AtomicU32::new(0);

pub(super) fn set_max_tag(Tag(tag): Tag) {
    MAX_TAG.store(tag, Ordering::Relaxed);
}

#[inline]
pub(crate) fn max_tag() -> u32 {
    MAX_TAG.load(Ordering::Relaxed)
}

/// The engine checks the tag.
#[inline(always)]
pub(crate) fn tag_filter(tag: c_int) -> TagFilter {
    if tag == ANY_TAG { TagFilter::Any } else { (tag as u32).into() }
}

/// For a tag that the engine would see too late, or never.
#[inline]
pub(crate) fn check_tag(tag: c_int) -> Result<u32> {
    if tag as u32 <= max_tag() { Ok(tag as u32) } else { Err(refuse_tag(tag)) }
}

#[cold]
pub(crate) fn refuse_tag(tag: c_int) -> Box<Failure> {
    failure!(ERR_TAG, "tag {tag} is not from 0 to {}", max_tag())
}

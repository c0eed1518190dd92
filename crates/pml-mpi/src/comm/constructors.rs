//! Splitting and freeing communicators.

use std::ffi::c_int;

use pml::Peer;

use super::hints::RESOURCE_TYPE;
use super::{Communicator, Entry, Inner, comm};
use crate::abi::*;
use crate::arguments::Ref;
use crate::attribute::{self, Kind};
use crate::errhandler::HandlerOwner;
use crate::export::export;
use crate::failure::{Result, ensure, failure};
use crate::group::{self, group, our_rank};
use crate::info::{self, Info};
use crate::instance::{Either, either, instance};
use crate::point_to_point::BufferOwner;
use crate::session;
use crate::state::{enter, state};

/// Gives a new communicator its handle.
pub(super) fn publish_as(entry: Option<Entry>, new: Ref<Handle>) -> Result<()> {
    let Some(entry) = entry else { return new.set(COMM_NULL) };
    new.set(enter::<false, _>(|state, engine| {
        let handle = state.comms.insert(entry);
        state
            .open_endpoint(engine, handle)
            .and_then(|()| state.choose_buffer(engine, handle))
            .map(|()| handle)
    })?)
}

/// The same, with its parent's error handler and session.
pub(crate) fn publish(made: Option<Communicator>, parent: Handle, new: Ref<Handle>) -> Result<()> {
    let entry = made.map(|made| state(|state| state.comms.get(parent).map(|parent| parent.child(made))));
    publish_as(entry.transpose()?, new)
}

/// Splits both groups as one.
fn split_inner(parent: &Communicator, color: Option<u32>, key: c_int) -> Result<Option<Inner>> {
    Ok(match &parent.inner {
        Either::Alone(inner) => inner.split(color, key)?.map(Either::Alone),
        Either::Shared(inner) => inner.split(color, key)?.map(Either::Shared),
    })
}

/// Every inner rank's two numbers.
fn gather_pairs(parent: &Communicator, ours: [c_int; 2]) -> Result<Vec<[c_int; 2]>> {
    let mut pairs = vec![[0; 2]; parent.peers().len()];
    either!(&parent.inner, inner => inner.allgather([ours], &mut pairs))?;
    Ok(pairs)
}

pub(crate) fn split(parent: &Communicator, color: Option<u32>, key: c_int) -> Result<Option<Communicator>> {
    let Some(border) = parent.border() else {
        return Ok(split_inner(parent, color, key)?.map(|inner| Communicator::new(inner, None)));
    };
    let ours = color.map_or(UNDEFINED, |color| color as c_int);
    let wishes = gather_pairs(parent, [ours, key])?;
    let mut members: Vec<u32> =
        (0..wishes.len() as u32).filter(|&rank| wishes[rank as usize][0] == ours).collect();
    members.sort_by_key(|&rank| (rank >= border, wishes[rank as usize][1]));
    let place = members.iter().position(|&rank| rank == parent.team.ranks[parent.team.me].0).unwrap_or(0);
    let new_border = members.partition_point(|&rank| rank < border);
    // A color that only one side has makes nothing.
    let color = color.filter(|_| (1..members.len()).contains(&new_border));
    Ok(split_inner(parent, color, place as c_int)?
        .map(|inner| Communicator::new(inner, Some(new_border as u32))))
}

/// The inner ranks of `members`, which must all be in our group.
pub(crate) fn ranks_within(parent: &Communicator, members: &[Peer]) -> Result<Vec<u32>> {
    let ranks = group::ranks(parent.members(&parent.local));
    let ranks = members.iter().map(|member| Some(parent.local.start + *ranks.get(member)? as u32));
    ranks
        .collect::<Option<Vec<u32>>>()
        .ok_or_else(|| failure!(ERR_GROUP, "the group is not part of the communicator's"))
}

/// Each host's ranks, or all, or each rank alone: what a kind of split and its hints come to. `None` joins nothing.
fn color_by_type(parent: &Communicator, kind: c_int, hints: &Info) -> Result<Option<u32>> {
    // Every rank has its part in this, whatever it asks for.
    let host = either!(&parent.inner, inner => inner.split_by_host()?.peers().to_vec());
    let color = |peer: Peer| parent.peers().iter().position(|&member| member == peer).map(|rank| rank as u32);
    let is_by_host = hints.get(RESOURCE_TYPE) == Some(b"mpi_shared_memory");
    let set = hints.get("mpi_pset_name").and_then(|name| session::process_set(name).ok());
    Ok(match kind {
        COMM_TYPE_SHARED => color(host[0]),
        COMM_TYPE_HW_GUIDED | COMM_TYPE_RESOURCE_GUIDED if is_by_host => color(host[0]),
        COMM_TYPE_HW_UNGUIDED if host.len() < parent.peers().len() => color(host[0]),
        COMM_TYPE_RESOURCE_GUIDED if set == Some(COMM_WORLD) => Some(0),
        COMM_TYPE_RESOURCE_GUIDED if set == Some(COMM_SELF) => Some(parent.team.ranks[parent.team.me].0),
        UNDEFINED | COMM_TYPE_HW_GUIDED | COMM_TYPE_RESOURCE_GUIDED | COMM_TYPE_HW_UNGUIDED => None,
        _ => return Err(failure!(ERR_ARG, "{kind} is no kind of split")),
    })
}

pub(super) fn free(handle: Ref<Handle>) -> Result<()> {
    let freed = handle.get();
    let removed = state(|state| state.comms.check_freeable(freed)).and_then(|()| {
        attribute::delete_all(Kind::Communicator, freed)?;
        BufferOwner::Communicator(freed).detach()?;
        state(|state| state.remove_comm(freed))
    });
    removed.map_err(|failure| failure.handled_by(HandlerOwner::Comm(freed)))?;
    handle.set(COMM_NULL)
}

export! {
    fn Comm_split(parent: MPI_Comm, color: c_int, key: c_int, new: Ref<MPI_Comm>) on parent {
        let old = comm(parent)?;
        ensure!(color >= 0 || color == UNDEFINED, ERR_ARG, "the color {color} is negative");
        publish(split(&old, color.try_into().ok(), key)?, parent, new)
    }

    fn Comm_create(parent: MPI_Comm, members: MPI_Group, new: Ref<MPI_Comm>) on parent {
        let (old, members) = (comm(parent)?, group(members)?);
        let (ranks, place) = (ranks_within(&old, &members)?, our_rank(&members)?);
        // An intracommunicator's ranks may name different groups, which do not overlap.
        let color = place.map(|_| if old.is_inter() { 0 } else { ranks[0] });
        publish(split(&old, color, place.unwrap_or(0) as c_int)?, parent, new)
    }

    fn Comm_split_type(parent: MPI_Comm, kind: c_int, key: c_int, hints: MPI_Info, new: Ref<MPI_Comm>) on parent {
        let (old, mut hints) = (comm(parent)?, info::hints(hints)?);
        let made = split(&old, color_by_type(&old, kind, &hints)?, key)?;
        if kind == COMM_TYPE_HW_UNGUIDED {
            hints.set(RESOURCE_TYPE, "mpi_shared_memory");
        }
        let entry = made.map(|made| state(|state| state.comms.get(parent).map(|parent| parent.child(made).with_hints(&hints))));
        publish_as(entry.transpose()?, new)
    }

    fn Intercomm_merge(parent: MPI_Comm, high: c_int, new: Ref<MPI_Comm>) on parent {
        let old = comm(parent)?;
        ensure!(old.is_inter(), ERR_COMM, "the communicator is no intercommunicator");
        let merged = split_inner(&old, Some(0), (high != 0).into())?;
        publish(merged.map(|inner| Communicator::new(inner, None)), parent, new)
    }

    fn Comm_free(handle: Ref<MPI_Comm>) {
        free(handle)
    }

    // All ranks are of one job, and so stay connected.
    fn Comm_disconnect(handle: Ref<MPI_Comm>) {
        state(|state| state.comms.check_freeable(handle.get()))?;
        let ending = comm(handle.get())?;
        either!(instance()?, pml => pml.wait_for_freed_raw(|queue| queue == ending.team.queue));
        either!(&ending.inner, inner => inner.barrier())?;
        drop(ending);
        free(handle)
    }
}

//! Making and freeing communicators.

use std::ffi::c_int;

use bytemuck::{cast_slice, cast_slice_mut};
use pml::raw::{Collective, Reduction};
use pml::{Peer, Rank, Tag};

use super::endpoint::refuse_rank;
use super::{Communicator, Entry, Inner, check_tag, comm, max_tag};
use crate::abi::*;
use crate::arguments::Ref;
use crate::collective::Team;
use crate::export::export;
use crate::failure::{Result, ensure, failure};

use crate::group::{self, group, our_rank};
use crate::instance::{Either, either, instance};
use crate::state::state;

/// Gives a new communicator its handle, and its parent's error handler.
fn publish(made: Option<Communicator>, parent: Handle, new: Ref<Handle>) -> Result<()> {
    let Some(made) = made else { return new.set(COMM_NULL) };

    let handle = state(|state| {
        let handler = state.comms.get(parent).ok().and_then(|parent| parent.handler);
        let handle = state.comms.insert(Entry::new(made, handler, ""));
        state.open_endpoint(handle).map(|()| handle)
    })?;
    new.set(handle)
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

fn split(parent: &Communicator, color: Option<u32>, key: c_int) -> Result<Option<Communicator>> {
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
fn ranks_within(parent: &Communicator, members: &[Peer]) -> Result<Vec<u32>> {
    let ranks = group::ranks(parent.members(&parent.local));
    let ranks = members.iter().map(|member| Some(parent.local.start + *ranks.get(member)? as u32));
    ranks
        .collect::<Option<Vec<u32>>>()
        .ok_or_else(|| failure!(ERR_GROUP, "the group is not part of the communicator's"))
}

/// A team on a communicator's collective queue, for one of the two calls that have a tag of their own.
fn tagged_team(on: Handle, (tag, call): (c_int, u32), ranks: Vec<u32>, me: usize) -> Result<Team> {
    let on = comm(on)?;
    let (tag, first) = (check_tag(tag)?, on.team.tag.0 + 1);
    let ranks = ranks.into_iter().map(Rank).collect();
    Ok(Team { tag: Tag(first + (2 * tag + call) % (max_tag() - first)), ranks, me, ..on.team })
}

/// Opens a communicator of `members`, who are `team`, and perhaps another that its leader reaches.
fn assemble(members: &[Peer], team: &Team, other: Option<(&Team, u32)>) -> Result<Inner> {
    let largest = Collective::Reduce { root: Rank(0), with: Reduction::new(i64::max) };
    let all_max = |values: &mut [i64]| {
        team.run(&largest, None, cast_slice_mut(values))?;
        if let Some((bridge, leader)) = other {
            let mut theirs = values.to_vec();
            bridge.exchange(leader, Some(cast_slice(values)), Some(cast_slice_mut(&mut theirs)))?;
            values.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours = theirs.max(*ours));
        }
        team.broadcast(cast_slice_mut(values))
    };
    Ok(either!(map instance()?, pml => pml.assemble(members, all_max)?))
}

/// The groups learn of each other by their ranks in the world.
fn intercomm(
    local: &Communicator,
    leader: c_int,
    bridge: impl FnOnce() -> Result<(Team, u32)>,
) -> Result<Communicator> {
    ensure!(!local.is_inter(), ERR_COMM, "the local communicator is an intercommunicator");
    let size = local.remote.len();
    let leader = usize::try_from(leader)
        .ok()
        .filter(|&leader| leader < size)
        .ok_or_else(|| refuse_rank(leader, size as u32))?;
    // With the leader first.
    let (mut team, world) = (local.team.clone(), comm(COMM_WORLD)?);
    team.ranks.rotate_left(leader);
    team.me = (team.me + team.ranks.len() - leader) % team.ranks.len();
    let ours = ranks_within(&world, local.peers())?;

    // Only the leader's arguments count, and the rest must hear if they are bad.
    let bridge = (team.me == 0).then(bridge).transpose();
    let other = bridge.as_ref().ok().and_then(Option::as_ref).map(|(bridge, leader)| (bridge, *leader));
    let swap = |ours: &[u32], theirs: &mut [u32]| {
        other.map_or(Ok(()), |(bridge, leader)| {
            bridge.exchange(leader, Some(cast_slice(ours)), Some(cast_slice_mut(theirs)))
        })?;
        team.broadcast(cast_slice_mut(theirs))
    };
    let mut size = [0];
    swap(&[ours.len() as u32], &mut size)?;
    if size == [0] {
        return Err(bridge
            .err()
            .unwrap_or_else(|| failure!(ERR_ARG, "the local leader's arguments are bad")));
    }
    let mut theirs = vec![0; size[0] as usize];
    swap(&ours, &mut theirs)?;

    let groups = if ours[0] < theirs[0] { [ours, theirs] } else { [theirs, ours] };
    let members: Vec<Peer> = groups.iter().flatten().map(|&rank| world.peers()[rank as usize]).collect();
    ensure!(group::ranks(&members).len() == members.len(), ERR_COMM, "the two groups overlap");
    Ok(Communicator::new(assemble(&members, &team, other)?, Some(groups[0].len() as u32)))
}

export! {
    fn Comm_dup(parent: Handle, new: Ref<Handle>) on parent {
        let old = comm(parent)?;
        publish(Some(Communicator::new(either!(map &old.inner, inner => inner.dup()?), old.border())), parent, new)
    }

    fn Comm_split(parent: Handle, color: c_int, key: c_int, new: Ref<Handle>) on parent {
        let old = comm(parent)?;
        ensure!(color >= 0 || color == UNDEFINED, ERR_ARG, "the color {color} is negative");
        publish(split(&old, color.try_into().ok(), key)?, parent, new)
    }

    fn Comm_create(parent: Handle, members: Handle, new: Ref<Handle>) on parent {
        let (old, members) = (comm(parent)?, group(members)?);
        let (ranks, place) = (ranks_within(&old, &members)?, our_rank(&members)?);
        // An intracommunicator's ranks may name different groups, which do not overlap.
        let color = place.map(|_| if old.is_inter() { 0 } else { ranks[0] });
        publish(split(&old, color, place.unwrap_or(0) as c_int)?, parent, new)
    }

    fn Comm_create_group(parent: Handle, members: Handle, tag: c_int, new: Ref<Handle>) on parent {
        let (old, members) = (comm(parent)?, group(members)?);
        ensure!(!old.is_inter(), ERR_COMM, "the communicator is an intercommunicator");
        let place = our_rank(&members)?;
        let team = tagged_team(parent, (tag, 0), ranks_within(&old, &members)?, place.unwrap_or(0))?;
        let inner = place.map(|_| assemble(&members, &team, None)).transpose()?;
        publish(inner.map(|inner| Communicator::new(inner, None)), parent, new)
    }

    fn Intercomm_create(
        local: Handle, leader: c_int, peer: Handle, remote_leader: c_int, tag: c_int, new: Ref<Handle>,
    ) on local {
        let bridge = || Ok((tagged_team(peer, (tag, 1), Vec::new(), 0)?, super::endpoint(peer)?.rank(remote_leader)?));
        publish(Some(intercomm(&*comm(local)?, leader, bridge)?), local, new)
    }

    fn Intercomm_merge(parent: Handle, high: c_int, new: Ref<Handle>) on parent {
        let old = comm(parent)?;
        ensure!(old.is_inter(), ERR_COMM, "the communicator is no intercommunicator");
        let merged = split_inner(&old, Some(0), (high != 0).into())?;
        publish(merged.map(|inner| Communicator::new(inner, None)), parent, new)
    }

    fn Comm_free(handle: Ref<Handle>) {
        let freed = handle.get();
        let removed = state(|state| state.remove_comm(freed));
        removed.map_err(|failure| failure.handled_by(crate::errhandler::HandlerOwner::Comm(freed)))?;
        handle.set(COMM_NULL)
    }
}

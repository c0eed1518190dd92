//! Communicators that only their members make: of a group, and between two groups.

use std::ffi::c_int;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bytemuck::{cast_slice, cast_slice_mut};
use pml::raw::{Collective, Reduction};
use pml::{Peer, Rank, Tag};

use super::constructors::{publish, publish_as, ranks_within};
use super::{Communicator, Entry, Inner, check_tag, comm, endpoint, max_tag, refuse_rank};
use crate::abi::*;
use crate::arguments::{Ref, Text};
use crate::collective::Team;
use crate::errhandler::{self, HandlerOwner, Subject};
use crate::export::export;
use crate::failure::{Result, ensure, failure};
use crate::group::{self, group, our_rank};
use crate::info;
use crate::instance::{either, instance};

/// What a team is for. The same tag may serve each at once.
#[derive(Clone, Copy)]
enum Purpose {
    Group,
    Bridge,
    NamedGroup,
    NamedBridge,
}

/// A team on a communicator's collective queue, for a call that has a tag of its own.
fn tagged_team(on: Handle, (tag, purpose): (u32, Purpose), ranks: Vec<u32>, me: usize) -> Result<Team> {
    let on = comm(on)?;
    let (ranks, first) = (ranks.into_iter().map(Rank).collect(), on.team.tag.0 + 1);
    Ok(Team { tag: Tag(first + (4 * tag + purpose as u32) % (max_tag() - first)), ranks, me, ..on.team })
}

/// The number that stands for a string tag.
fn tag_named(name: Text) -> u32 {
    (BuildHasherDefault::<DefaultHasher>::new().hash_one(name.bytes()) % u64::from(max_tag())) as u32
}

/// The team of `members`, if we are one of them.
fn team_of(on: Handle, members: &[Peer], tag: (u32, Purpose)) -> Result<Option<Team>> {
    let ranks = ranks_within(&*comm(on)?, members)?;
    our_rank(members)?.map(|me| tagged_team(on, tag, ranks, me)).transpose()
}

fn of_group(on: Handle, members: Handle, tag: (u32, Purpose)) -> Result<Option<Communicator>> {
    let members = group(members)?;
    let inner = team_of(on, &members, tag)?.map(|team| assemble(&members, &team, None)).transpose()?;
    Ok(inner.map(|inner| Communicator::new(inner, None)))
}

/// Opens a communicator of `members`, who are `team`, and perhaps another that its leader reaches.
fn assemble(members: &[Peer], team: &Team, other: Option<(&Team, u32)>) -> Result<Inner> {
    let largest = Collective::Reduce { root: Rank(0), with: Reduction::new(i64::max) };
    let all_max = |values: &mut [i64]| {
        team.run(&largest, None, cast_slice_mut(values))?;
        if let Some((bridge, leader)) = other {
            let mut theirs = values.to_vec();
            bridge.exchange(leader, cast_slice(values), cast_slice_mut(&mut theirs))?;
            values.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours = theirs.max(*ours));
        }
        team.broadcast(cast_slice_mut(values))
    };
    Ok(either!(map instance()?, pml => pml.assemble(members, all_max)?))
}

/// The groups learn of each other by their ranks in the world.
fn intercomm(
    (mut team, members): (Team, &[Peer]),
    leader: c_int,
    bridge: impl FnOnce() -> Result<(Team, u32)>,
) -> Result<Communicator> {
    let size = members.len();
    let leader = usize::try_from(leader)
        .ok()
        .filter(|&leader| leader < size)
        .ok_or_else(|| refuse_rank(leader, size as u32))?;
    // With the leader first.
    let world = comm(COMM_WORLD)?;
    team.ranks.rotate_left(leader);
    team.me = (team.me + team.ranks.len() - leader) % team.ranks.len();
    let ours = ranks_within(&world, members)?;

    // Only the leader's arguments count, and the rest must hear if they are bad.
    let bridge = (team.me == 0).then(bridge).transpose();
    let other = bridge.as_ref().ok().and_then(Option::as_ref).map(|(bridge, leader)| (bridge, *leader));
    let swap = |ours: &[u32], theirs: &mut [u32]| {
        other.map_or(Ok(()), |(bridge, leader)| {
            bridge.exchange(leader, cast_slice(ours), cast_slice_mut(theirs))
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

/// For the two calls that have no parent.
fn from_groups(
    members: Handle,
    (hints, handler): (Handle, Handle),
    new: Ref<Handle>,
    make: impl FnOnce() -> Result<Option<Communicator>>,
) -> Result<()> {
    let handler = if handler == ERRHANDLER_NULL { ERRORS_ARE_FATAL } else { handler };
    errhandler::check(handler, Some(Subject::Communicator))?;
    let made = info::hints(hints).and_then(|hints| {
        let entry = make()?
            .map(|made| Entry::new(made, Some(handler), group::session(&[members])).with_hints(&hints));
        publish_as(entry, new)
    });
    made.map_err(|failure| failure.handled_by(HandlerOwner::Given(COMM_NULL, handler)))
}

export! {
    fn Comm_create_group(parent: MPI_Comm, members: MPI_Group, tag: c_int, new: Ref<MPI_Comm>) on parent {
        ensure!(!comm(parent)?.is_inter(), ERR_COMM, "the communicator is an intercommunicator");
        publish(of_group(parent, members, (check_tag(tag)?, Purpose::Group))?, parent, new)
    }

    fn Comm_create_from_group(members: MPI_Group, tag: Text, hints: MPI_Info, handler: MPI_Errhandler, new: Ref<MPI_Comm>) {
        from_groups(members, (hints, handler), new, || {
            instance().and_then(|_| of_group(COMM_WORLD, members, (tag_named(tag), Purpose::NamedGroup)))
        })
    }

    fn Intercomm_create(
        local: MPI_Comm, leader: c_int, peer: MPI_Comm, remote_leader: c_int, tag: c_int, new: Ref<MPI_Comm>,
    ) on local {
        let ours = comm(local)?;
        ensure!(!ours.is_inter(), ERR_COMM, "the local communicator is an intercommunicator");
        let bridge = || {
            Ok((tagged_team(peer, (check_tag(tag)?, Purpose::Bridge), Vec::new(), 0)?, endpoint(peer)?.rank(remote_leader)?))
        };
        publish(Some(intercomm((ours.team.clone(), ours.peers()), leader, bridge)?), local, new)
    }

    fn Intercomm_create_from_groups(
        local: MPI_Group, leader: c_int, remote: MPI_Group, remote_leader: c_int, tag: Text, hints: MPI_Info,
        handler: MPI_Errhandler, new: Ref<MPI_Comm>,
    ) {
        from_groups(local, (hints, handler), new, || {
            let (ours, tag) = (group(local)?, tag_named(tag));
            let bridge = || {
                let theirs = ranks_within(&*comm(COMM_WORLD)?, &group(remote)?)?;
                let found = theirs.get(remote_leader as usize).ok_or_else(|| refuse_rank(remote_leader, theirs.len() as u32))?;
                Ok((tagged_team(COMM_WORLD, (tag, Purpose::NamedBridge), Vec::new(), 0)?, *found))
            };
            let team = team_of(COMM_WORLD, &ours, (tag, Purpose::NamedGroup))?.filter(|_| remote != GROUP_EMPTY);
            team.map(|team| intercomm((team, &ours), leader, bridge)).transpose()
        })
    }
}

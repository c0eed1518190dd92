//! Groups, which are lists of peers.

use std::collections::{HashMap, HashSet};
use std::ffi::c_int;
use std::sync::Arc;

use pml::Peer;

use crate::abi::*;
use crate::arguments::{Array, List, Ref, or_undefined};
use crate::comm::comm;
use crate::export::export;
use crate::failure::{Result, ensure};
use crate::state::state;

pub(crate) type Group = Arc<[Peer]>;

pub(crate) struct Entry {
    members: Group,
    /// The one that it comes from, or the null one if that is the world.
    session: Handle,
}

pub(crate) fn predefine() {
    state(|state| {
        state.groups.predefine(GROUP_EMPTY, Entry { members: Group::default(), session: SESSION_NULL })
    });
}

pub(crate) fn group(handle: Handle) -> Result<Group> {
    state(|state| state.groups.get(handle).map(|entry| entry.members.clone()))
}

/// That of the first of these groups that has one.
pub(crate) fn session(groups: &[Handle]) -> Handle {
    let of = |&handle: &Handle| state(|state| Some(state.groups.get(handle).ok()?.session));
    groups.iter().filter_map(of).find(|&session| session != SESSION_NULL).unwrap_or(SESSION_NULL)
}

pub(crate) fn publish(members: Group, session: Handle, handle: Ref<Handle>) -> Result<()> {
    handle.set(if members.is_empty() {
        GROUP_EMPTY
    } else {
        state(|state| state.groups.insert(Entry { members, session }))
    })
}

/// Each member's rank.
pub(crate) fn ranks(group: &[Peer]) -> HashMap<Peer, usize> {
    group.iter().copied().zip(0..).collect()
}

pub(crate) fn our_rank(group: &[Peer]) -> Result<Option<usize>> {
    let us = comm(COMM_SELF)?.peers()[0];
    Ok(group.iter().position(|&member| member == us))
}

pub(crate) fn compare(one: &[Peer], other: &[Peer]) -> c_int {
    match one.len() == other.len() && those(one, other, false).next().is_none() {
        true if one == other => IDENT,
        true => SIMILAR,
        false => UNEQUAL,
    }
}

/// The members of `group` that are, or are not, in `other`.
fn those(group: &[Peer], other: &[Peer], inside: bool) -> impl Iterator<Item = Peer> {
    let other = ranks(other);
    group.iter().copied().filter(move |member| other.contains_key(member) == inside)
}

fn member(group: &[Peer], rank: c_int) -> Result<Peer> {
    ensure!((rank as usize) < group.len(), ERR_RANK, "there is no rank {rank} among {}", group.len());
    Ok(group[rank as usize])
}

/// The members at `ranks`, or all the others.
fn select(from: Handle, ranks: impl Iterator<Item = c_int>, include: bool, new: Ref<Handle>) -> Result<()> {
    let (session, from, mut seen) = (session(&[from]), group(from)?, HashSet::new());
    let named = ranks.map(|rank| {
        ensure!(seen.insert(rank), ERR_RANK, "rank {rank} is named twice");
        member(&from, rank)
    });
    let named: Group = named.collect::<Result<_>>()?;
    publish(if include { named } else { those(&from, &named, false).collect() }, session, new)
}

fn expand(ranges: &[[c_int; 3]]) -> Result<impl Iterator<Item = c_int>> {
    let steps = |&[first, last, stride]: &[c_int; 3]| {
        (Wide::from(last) - Wide::from(first)).checked_div(stride.into())
    };
    for &range @ [first, last, stride] in ranges {
        let leads_there = stride != 0 && (first == last || (first < last) == (stride > 0));
        ensure!(
            leads_there && steps(&range).is_some(),
            ERR_ARG,
            "steps of {stride} do not lead from {first} to {last}"
        );
    }
    Ok(ranges.iter().flat_map(move |range @ &[first, _, stride]| {
        (0..=steps(range).unwrap_or(0))
            .map(move |step| (Wide::from(first) + step * Wide::from(stride)) as c_int)
    }))
}

export! {
    fn Group_size(of: MPI_Group, size: Ref<c_int>) {
        size.set(group(of)?.len() as c_int)
    }

    fn Group_rank(of: MPI_Group, rank: Ref<c_int>) {
        rank.set(or_undefined::<c_int>(our_rank(&group(of)?)?))
    }

    fn Group_translate_ranks(from: MPI_Group, count: c_int, these: List<c_int>, to: MPI_Group, those: Array<c_int>) {
        let (from, to) = (group(from)?, ranks(&group(to)?));
        let translate = |&rank: &c_int| match rank {
            PROC_NULL => Ok(PROC_NULL),
            _ => Ok(or_undefined(to.get(&member(&from, rank)?).copied())),
        };
        let translated: Vec<c_int> = these.read(count)?.iter().map(translate).collect::<Result<_>>()?;
        those.write(count).map(|those| those.copy_from_slice(&translated))
    }

    fn Group_compare(one: MPI_Group, other: MPI_Group, result: Ref<c_int>) {
        result.set(compare(&group(one)?, &group(other)?))
    }

    fn Group_union(one: MPI_Group, other: MPI_Group, new: Ref<MPI_Group>) {
        let (session, one, other) = (session(&[one, other]), group(one)?, group(other)?);
        publish(one.iter().copied().chain(those(&other, &one, false)).collect(), session, new)
    }

    fn Group_intersection(one: MPI_Group, other: MPI_Group, new: Ref<MPI_Group>) {
        publish(those(&group(one)?, &group(other)?, true).collect(), session(&[one]), new)
    }

    fn Group_difference(one: MPI_Group, other: MPI_Group, new: Ref<MPI_Group>) {
        publish(those(&group(one)?, &group(other)?, false).collect(), session(&[one]), new)
    }

    fn Group_incl(from: MPI_Group, count: c_int, ranks: List<c_int>, new: Ref<MPI_Group>) {
        select(from, ranks.read(count)?.iter().copied(), true, new)
    }

    fn Group_excl(from: MPI_Group, count: c_int, ranks: List<c_int>, new: Ref<MPI_Group>) {
        select(from, ranks.read(count)?.iter().copied(), false, new)
    }

    fn Group_range_incl(from: MPI_Group, count: c_int, ranges: Array<[c_int; 3]>, new: Ref<MPI_Group>) {
        select(from, expand(ranges.read(count)?)?, true, new)
    }

    fn Group_range_excl(from: MPI_Group, count: c_int, ranges: Array<[c_int; 3]>, new: Ref<MPI_Group>) {
        select(from, expand(ranges.read(count)?)?, false, new)
    }

    fn Group_free(group: Ref<MPI_Group>) {
        if group.get() != GROUP_EMPTY {
            state(|state| state.groups.remove(group.get()))?;
        }
        group.set(GROUP_NULL)
    }
}

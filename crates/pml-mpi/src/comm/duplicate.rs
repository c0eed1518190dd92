//! Duplicating a communicator, with its topology and its attributes.

use std::sync::Arc;

use super::constructors::{free, publish_as};
use super::{Communicator, Entry, comm, endpoint};
use crate::abi::*;
use crate::arguments::Ref;
use crate::attribute::{self, Kind};
use crate::export::export;
use crate::failure::Result;
use crate::info;
use crate::instance::either;
use crate::request::Composite;
use crate::state::{enter, state};

/// The entry of a duplicate.
fn entry_for(made: impl Into<Arc<Communicator>>, parent: Handle, hints: Handle) -> Result<Entry> {
    let entry = state(|state| {
        state
            .comms
            .get(parent)
            .map(|parent| Entry { topology: parent.topology.clone(), ..parent.child(made) })
    })?;
    Ok(if hints == INFO_NULL { entry } else { entry.with_hints(&info::hints(hints)?) })
}

/// Without the attributes.
pub(crate) fn duplicate(parent: Handle, hints: Handle, new: Ref<Handle>) -> Result<()> {
    publish_as(Some(entry_for(comm(parent)?.dup()?, parent, hints)?), new)
}

/// If a function fails, the duplicate goes.
fn copy_attributes(parent: Handle, new: Ref<Handle>, finish: impl FnOnce()) -> Result<()> {
    attribute::copy_all(Kind::Communicator, parent, new.get()).inspect_err(|_| {
        finish();
        attribute::discard_all(Kind::Communicator, new.get());
        let _ = free(new);
    })
}

/// The new handle names nothing that can be used until the program has seen the request finish.
fn start(parent: Handle, hints: Handle, new: Ref<Handle>, request: Ref<Handle>) -> Result<()> {
    let (old, origin) = (comm(parent)?, endpoint(parent)?.origin);
    let entry = entry_for(old.clone(), parent, hints)?;
    let duplicating = either!(map &old.inner, inner => inner.idup()?);
    let agreement = either!(&duplicating, duplicating => duplicating.raw_request());
    new.set(state(|state| state.comms.insert(Entry { duplicating: Some(duplicating), ..entry })))?;
    copy_attributes(parent, new, || _ = finish_duplicating(new.get()))?;
    request.set(state(|state| state.requests.insert(Composite::duplicating(agreement, origin, new.get()))))
}

/// Waits for the other ranks, and opens the communicator.
pub(crate) fn finish_duplicating(handle: Handle) -> Result<()> {
    let (parent, duplicating) = state(|state| {
        state.comms.get_mut(handle).map(|entry| (entry.comm.clone(), entry.duplicating.take()))
    })?;
    let Some(duplicating) = duplicating else { return Ok(()) };
    let made =
        Communicator::new(either!(map duplicating, duplicating => duplicating.wait()?), parent.border());
    enter::<false, _>(|state, engine| {
        state.comms.get_mut(handle)?.comm = made.into();
        state.open_endpoint(engine, handle).and_then(|()| state.choose_buffer(engine, handle))
    })
}

export! {
    fn Comm_dup(parent: MPI_Comm, new: Ref<MPI_Comm>) on parent {
        duplicate(parent, INFO_NULL, new).and_then(|()| copy_attributes(parent, new, || ()))
    }

    fn Comm_dup_with_info(parent: MPI_Comm, hints: MPI_Info, new: Ref<MPI_Comm>) on parent {
        duplicate(parent, hints, new).and_then(|()| copy_attributes(parent, new, || ()))
    }

    fn Comm_idup(parent: MPI_Comm, new: Ref<MPI_Comm>, request: Ref<MPI_Request>) on parent {
        start(parent, INFO_NULL, new, request)
    }

    fn Comm_idup_with_info(parent: MPI_Comm, hints: MPI_Info, new: Ref<MPI_Comm>, request: Ref<MPI_Request>) on parent {
        start(parent, hints, new, request)
    }
}

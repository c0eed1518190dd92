//! Generalized requests. Each is a receive from ourselves, which completing it satisfies, so every
//! wait and test works on it unchanged, and sleeps.

use std::ffi::{c_int, c_void};

use pml::raw::{Buffer, Queue, Request};
use pml::{Mode, Rank, Tag};

use super::{Access, Composite, Ending, Lifetime, Operation};
use crate::abi::*;
use crate::arguments::{Ref, Statuses};
use crate::comm::{Origin, comm};
use crate::export::export;
use crate::failure::{Result, ensure, failure};
use crate::instance::instance;
use crate::state::state;

type Query = unsafe extern "C" fn(*mut c_void, *mut Status) -> c_int;
type Free = unsafe extern "C" fn(*mut c_void) -> c_int;
type Cancel = unsafe extern "C" fn(*mut c_void, c_int) -> c_int;

aliases! {
    Query: MPI_Grequest_query_function;
    Free: MPI_Grequest_free_function;
    Cancel: MPI_Grequest_cancel_function;
}

#[derive(Clone, Copy)]
pub(super) struct Callbacks {
    query: Option<Query>,
    free: Option<Free>,
    cancel: Option<Cancel>,
    argument: *mut c_void,
    /// Whichever of these comes second ends a request that nobody waits for.
    completed: bool,
    freed: bool,
}

fn outcome(callback: &str, code: Option<c_int>) -> Result<()> {
    ensure!(
        code.is_none_or(|code| code == SUCCESS),
        code.unwrap_or(ERR_OTHER),
        "the request's {callback} function failed"
    );
    Ok(())
}

impl Callbacks {
    pub(super) fn write_result(self, status: Statuses, access: Access) -> Result<()> {
        let mut found = Status::EMPTY;
        // SAFETY: the program gave us the function for this.
        let queried = outcome("query", self.query.map(|query| unsafe { query(self.argument, &mut found) }));
        status.update(|status| *status = Status { error: status.error, ..found });
        if access == Access::Complete { self.free().and(queried) } else { queried }
    }

    fn free(self) -> Result<()> {
        // SAFETY: as above.
        outcome("free", self.free.map(|free| unsafe { free(self.argument) }))
    }

    pub(super) fn cancel(self, completed: bool) -> Result<()> {
        // SAFETY: as above.
        outcome("cancel", self.cancel.map(|cancel| unsafe { cancel(self.argument, completed.into()) }))
    }
}

/// `MPI_COMM_SELF`'s collectives send nothing, so their queue is free for this.
fn channel(handle: Handle) -> Result<(Queue, Tag)> {
    Ok((comm(COMM_SELF)?.team.queue, Tag(handle.0 as u32)))
}

/// Sets one of the two flags, and gives the request's receive and its callbacks as they then are.
fn mark(handle: Handle, flag: fn(&mut Callbacks) -> &mut bool) -> Result<(Request, Callbacks)> {
    state(|state| {
        let operation = &mut state.requests.get_mut(handle)?.operation;
        let Ending::Generalized(callbacks) = &mut operation.ending else {
            return Err(failure!(ERR_REQUEST, "the request is not generalized"));
        };
        ensure!(
            !std::mem::replace(flag(callbacks), true),
            ERR_REQUEST,
            "that has been done to the request already"
        );
        Ok((operation.parts[0], *callbacks))
    })
}

fn end_if_over(handle: Handle, (receive, callbacks): (Request, Callbacks)) -> Result<()> {
    if callbacks.completed && callbacks.freed {
        instance()?.wait(receive)?;
        state(|state| state.requests.remove(handle))?;
        callbacks.free()?;
    }
    Ok(())
}

pub(super) fn free(handle: Handle) -> Result<()> {
    end_if_over(handle, mark(handle, |callbacks| &mut callbacks.freed)?)
}

export! {
    fn Grequest_start(
        query: Option<MPI_Grequest_query_function>, free: Option<MPI_Grequest_free_function>,
        cancel: Option<MPI_Grequest_cancel_function>, argument: *mut c_void, request: Ref<MPI_Request>,
    ) {
        let ending = Ending::Generalized(Callbacks { query, free, cancel, argument, completed: false, freed: false });
        let operation = Operation { ending, ..Operation::of(Request::NULL, Origin::default(), Lifetime::Once) };
        let instance = instance()?;
        request.set(state(|state| state.requests.insert(Composite { operation, kept: [None, None] })))?;
        let (queue, tag) = channel(request.get())?;
        // SAFETY: an empty buffer is never touched.
        let receive = instance.engine(|engine| unsafe { engine.irecv(queue, Buffer::EMPTY, Rank(0).into(), tag.into()) })?;
        state(|state| state.requests.get_mut(request.get()).map(|entry| entry.operation.parts[0] = receive))
    }

    fn Grequest_complete(request: MPI_Request) {
        let (instance, (queue, tag)) = (instance()?, channel(request)?);
        let marked = mark(request, |callbacks| &mut callbacks.completed)?;
        // SAFETY: as above.
        let send = instance.engine(|engine| unsafe { engine.isend(queue, Buffer::EMPTY, Rank(0).into(), tag, Mode::Standard) })?;
        instance.wait(send)?;
        instance.first_finished(&[marked.0], true);
        end_if_over(request, marked)
    }
}

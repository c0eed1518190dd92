//! Sessions, with the two process sets that the standard requires.

use std::ffi::{c_char, c_int};

use crate::abi::*;
use crate::arguments::{Array, Ref, Text};
use crate::comm::{self, comm};
use crate::errhandler::{self, HandlerOwner, Subject};
use crate::export::export;
use crate::failure::{Result, failure};
use crate::info::{self, Info, MEMORY_KINDS, THREAD_LEVELS};
use crate::point_to_point::Attachment;
use crate::state::state;
use crate::{group, lifecycle};

const PROCESS_SETS: [(&str, Handle); 2] = [("mpi://WORLD", COMM_WORLD), ("mpi://SELF", COMM_SELF)];

pub(crate) struct Session {
    handler: Handle,
    level: c_int,
    pub(crate) attachment: Option<Attachment>,
}

/// Runs a call whose error goes to a session's handler.
pub(crate) fn on<R>(session: Handle, call: impl FnOnce() -> Result<R>) -> Result<R> {
    let handler = state(|state| state.sessions.get(session).map(|session| session.handler))?;
    call().map_err(|failure| failure.handled_by(HandlerOwner::Given(session, handler)))
}

/// The communicator that has a process set's members.
pub(crate) fn process_set(name: &[u8]) -> Result<Handle> {
    let found = PROCESS_SETS.iter().find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(name));
    found
        .map(|&(_, members)| members)
        .ok_or_else(|| failure!(ERR_ARG, "there is no process set {}", name.escape_ascii()))
}

fn open(hints: Handle, handler: Handle) -> Result<Handle> {
    let level = match info::hints(hints)?.get("thread_level") {
        Some(name) => THREAD_LEVELS
            .iter()
            .find(|(_, known)| known.as_bytes() == name)
            .map(|&(level, _)| level)
            .ok_or_else(|| failure!(ERR_ARG, "{} is no thread level", name.escape_ascii()))?,
        None => THREAD_MULTIPLE,
    };
    let level = lifecycle::open_session(level)?;
    Ok(state(|state| state.sessions.insert(Session { handler, level, attachment: None })))
}

export! {
    fn Session_init(hints: MPI_Info, handler: MPI_Errhandler, new: Ref<MPI_Session>) {
        let handler = if handler == ERRHANDLER_NULL { ERRORS_ARE_FATAL } else { handler };
        errhandler::check(handler, Some(Subject::Session))?;
        new.set(open(hints, handler).map_err(|failure| failure.handled_by(HandlerOwner::Given(SESSION_NULL, handler)))?)
    }

    fn Session_finalize(session: Ref<MPI_Session>) {
        let handle = session.get();
        on(handle, || {
            comm::quiesce(handle)?;
            state(|state| state.sessions.remove(handle))?;
            session.set(SESSION_NULL).and(lifecycle::close())
        })
    }

    fn Session_get_info(session: MPI_Session, new: Ref<MPI_Info>) {
        let mut info = Info::of([MEMORY_KINDS]);
        info.set_thread_level(state(|state| state.sessions.get(session).map(|session| session.level))?);
        info.publish(new)
    }

    fn Session_get_num_psets(session: MPI_Session, hints: MPI_Info, count: Ref<c_int>) {
        on(session, || info::hints(hints).and_then(|_| count.set(PROCESS_SETS.len() as c_int)))
    }

    fn Session_get_nth_pset(session: MPI_Session, hints: MPI_Info, place: c_int, room: Ref<c_int>, name: Array<c_char>) {
        on(session, || {
            info::hints(hints)?;
            let (found, _) = PROCESS_SETS.get(place as usize).ok_or_else(|| failure!(ERR_ARG, "there is no process set number {place}"))?;
            name.offer_text(found.as_bytes(), room)
        })
    }

    fn Session_get_pset_info(session: MPI_Session, name: Text, new: Ref<MPI_Info>) {
        on(session, || Info::of([("mpi_size", comm(process_set(name.bytes())?)?.peers().len().to_string())]).publish(new))
    }

    fn Group_from_session_pset(session: MPI_Session, name: Text, new: Ref<MPI_Group>) {
        on(session, || group::publish(comm(process_set(name.bytes())?)?.peers().into(), session, new))
    }

    fn Session_set_errhandler(session: MPI_Session, handler: MPI_Errhandler) {
        on(session, || {
            errhandler::check(handler, Some(Subject::Session))?;
            state(|state| state.sessions.get_mut(session).map(|session| session.handler = handler))
        })
    }

    fn Session_get_errhandler(session: MPI_Session, handler: Ref<MPI_Errhandler>) {
        handler.set(state(|state| state.sessions.get(session).map(|session| session.handler))?)
    }

    fn Session_call_errhandler(session: MPI_Session, code: c_int) {
        let handler = state(|state| state.sessions.get(session).map(|session| session.handler))?;
        let failure = failure!(code, "the program has called its handler");
        errhandler::raise(NAME, COMM_NULL, failure.handled_by(HandlerOwner::Given(session, handler)));
        Ok(())
    }
}

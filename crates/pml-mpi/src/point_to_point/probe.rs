//! Probes, and receiving what a matched probe took.

use std::ffi::c_int;

use pml::raw;

use super::{is_rank, is_run};
use crate::abi::*;
use crate::arguments::{Memory, Ref, Statuses};
use crate::comm::{Endpoint, Origin, comm, endpoint, tag_filter};
use crate::datatype::{Payload, Triple};
use crate::export::export;
use crate::failure::Result;
use crate::instance::{self, either};
use crate::request::{Lifetime, Started, failure_of};
use crate::state::enter;

#[derive(Clone, Copy)]
pub(crate) struct Matched {
    message: raw::Message,
    origin: Origin,
}

/// A probe's source, tag and communicator.
type Arguments = (c_int, c_int, Handle);

/// With a `flag`, it does not wait.
fn probe((source, tag, handle): Arguments, flag: Option<Ref<c_int>>, status: Statuses) -> Result<()> {
    let endpoint = endpoint(handle)?;
    let (source, tag) = (endpoint.source(source)?, tag_filter(tag));
    let found = either!(&comm(handle)?.inner, inner => match flag {
        Some(_) => inner.iprobe(source, tag)?,
        None => Some(inner.probe(source, tag)?),
    });
    found.inspect(|&found| status.fill(found, || endpoint.origin.first));
    flag.map_or(Ok(()), |flag| flag.set(found.is_some()))
}

#[inline(always)]
fn take<const ALONE: bool>(
    (source, tag, handle): Arguments,
    flag: Option<Ref<c_int>>,
    message: Ref<Handle>,
    status: Statuses,
) -> Result<()> {
    let endpoint = enter::<ALONE, _>(
        #[inline(always)]
        |state, _| state.endpoint(handle).copied(),
    )?;
    let (source, tag, Endpoint { queue, origin, .. }) = (endpoint.source(source)?, tag_filter(tag), endpoint);
    let found = match (ALONE, flag) {
        (true, Some(_)) => instance::engine::<ALONE, _>(
            #[inline(always)]
            |engine| Ok(engine.improbe(queue, source, tag)?),
        )?,
        (true, None) => Some(instance::engine::<ALONE, _>(
            #[inline(always)]
            |engine| Ok(engine.mprobe(queue, source, tag)?),
        )?),
        // These wait outside the engine.
        (false, _) => either!(&comm(handle)?.inner, inner => match flag {
            Some(_) => inner.improbe(source, tag)?,
            None => Some(inner.mprobe(source, tag)?),
        }.map(|message| (message.status(), message.into_raw())))
        .map(|(found, taken)| (taken, found)),
    };
    flag.map_or(Ok(()), |flag| flag.set(found.is_some()))?;
    let Some((taken, found)) = found else { return message.set(MESSAGE_NULL) };
    status.fill(found, || origin.first);
    if found.is_null() {
        return message.set(MESSAGE_NO_PROC);
    }
    enter::<ALONE, _>(
        #[inline(always)]
        |state, _| message.set(state.messages.insert(Matched { message: taken, origin })),
    )
}

#[inline(always)]
fn receive<const ALONE: bool>(data: Triple, handle: Ref<Handle>) -> Result<Started> {
    enter::<ALONE, _>(
        #[inline(always)]
        |state, engine| {
            let named = Some(handle.get()).filter(|&handle| handle != MESSAGE_NO_PROC);
            let Matched { message, origin } = match named {
                Some(named) => *state.messages.get(named)?,
                None => Matched { message: raw::Message::NULL, origin: Origin::default() },
            };
            let Payload { buffer, kept } =
                Payload::incoming(state, data).map_err(move |failure| failure.handled_by(origin))?;
            // SAFETY: the program lends the buffer as MPI says, and the request keeps its description.
            let request =
                unsafe { engine.imrecv(message, buffer) }.map_err(move |error| failure_of(origin, error))?;
            if let Some(named) = named {
                state.messages.remove(named)?;
            }
            handle.set(MESSAGE_NULL)?;
            Ok(Started { request, origin, kept })
        },
    )
}

export! {
    fn Probe(source: c_int, tag: c_int, comm: MPI_Comm, status: Statuses) on comm {
        probe((source, tag, comm), None, status)
    }

    fn Iprobe(source: c_int, tag: c_int, comm: MPI_Comm, flag: Ref<c_int>, status: Statuses) on comm {
        probe((source, tag, comm), Some(flag), status)
    }

    #[critical_path(is_rank(source, comm) && tag >= 0, true)]
    fn Mprobe(source: c_int, tag: c_int, comm: MPI_Comm, message: Ref<MPI_Message>, status: Statuses) on comm {
        take::<ALONE>((source, tag, comm), None, message, status)
    }

    #[critical_path(is_rank(source, comm) && tag >= 0, true)]
    fn Improbe(source: c_int, tag: c_int, comm: MPI_Comm, flag: Ref<c_int>, message: Ref<MPI_Message>, status: Statuses) on comm {
        take::<ALONE>((source, tag, comm), Some(flag), message, status)
    }

    #[critical_path(is_run(buf, count, of))]
    fn Mrecv | Mrecv_c(buf: Memory, count: Int, of: MPI_Datatype, message: Ref<MPI_Message>, status: Statuses) {
        receive::<ALONE>((buf, count.into(), of), message)?.wait::<ALONE>(status)
    }

    #[critical_path(is_run(buf, count, of))]
    fn Imrecv | Imrecv_c(buf: Memory, count: Int, of: MPI_Datatype, message: Ref<MPI_Message>, request: Ref<MPI_Request>) {
        let started = receive::<ALONE>((buf, count.into(), of), message)?;
        enter::<ALONE, _>(|state, _| request.set(started.publish(state, Lifetime::Once)))
    }
}

//! Probes, and receiving what a matched probe took.

use std::ffi::c_int;

use pml::raw;

use crate::abi::*;
use crate::arguments::{Memory, Ref, Statuses};
use crate::comm::comm;
use crate::datatype::Data;
use crate::datatype::Triple;
use crate::errhandler::HandlerOwner;
use crate::export::export;
use crate::failure::Result;
use crate::instance::{either, instance};
use crate::request::Entry;
use crate::state::state;

#[derive(Clone, Copy)]
pub(crate) struct Matched {
    message: raw::Message,
    pub(crate) handler_owner: HandlerOwner,
    first_source: u32,
}

/// With a `flag`, it does not wait.
fn probe(
    source: c_int,
    tag: c_int,
    handle: Handle,
    flag: Option<Ref<c_int>>,
    status: Statuses,
) -> Result<()> {
    let comm = comm(handle)?;
    let (source, tag) = comm.endpoint(handle).pattern(source, tag)?;
    let found = either!(&comm.inner, inner => match flag {
        Some(_) => inner.iprobe(source, tag)?,
        None => Some(inner.probe(source, tag)?),
    });
    found.inspect(|&found| status.fill(found, comm.remote.start));
    flag.map_or(Ok(()), |flag| flag.set(found.is_some()))
}

fn take(
    (source, tag, handle): (c_int, c_int, Handle),
    flag: Option<Ref<c_int>>,
    message: Ref<Handle>,
    status: Statuses,
) -> Result<()> {
    let comm = comm(handle)?;
    let (source, tag) = comm.endpoint(handle).pattern(source, tag)?;
    let found = either!(&comm.inner, inner => match flag {
        Some(_) => inner.improbe(source, tag)?,
        None => Some(inner.mprobe(source, tag)?),
    }.map(|message| (message.status(), message.into_raw())));
    flag.map_or(Ok(()), |flag| flag.set(found.is_some()))?;
    let Some((found, taken)) = found else { return message.set(MESSAGE_NULL) };
    status.fill(found, comm.remote.start);
    let matched =
        Matched { message: taken, handler_owner: HandlerOwner::on(handle), first_source: comm.remote.start };
    message.set(if found.is_null() { MESSAGE_NO_PROC } else { state(|state| state.messages.insert(matched)) })
}

fn receive(data: Triple, handle: Ref<Handle>) -> Result<Entry> {
    let Matched { message, handler_owner, first_source } = match handle.get() {
        MESSAGE_NO_PROC => {
            Matched { message: raw::Message::NULL, handler_owner: HandlerOwner::default(), first_source: 0 }
        }
        handle => state(|state| state.messages.get(handle).copied())?,
    };
    let start = || {
        let data = Data::new(data)?.for_recv()?;
        // SAFETY: the program lends the buffer as MPI says, and the entry keeps its description.
        let request = instance()?.engine(|engine| unsafe { engine.imrecv(message, data.buffer()) })?;
        Result::<Entry>::Ok(Entry::new(request, Some(data), handler_owner, first_source))
    };
    let entry = start().map_err(|failure| failure.handled_by(handler_owner))?;
    if handle.get() != MESSAGE_NO_PROC {
        state(|state| state.messages.remove(handle.get()))?;
    }
    handle.set(MESSAGE_NULL).map(|()| entry)
}

export! {
    fn Probe(source: c_int, tag: c_int, comm: Handle, status: Statuses) on comm {
        probe(source, tag, comm, None, status)
    }

    fn Iprobe(source: c_int, tag: c_int, comm: Handle, flag: Ref<c_int>, status: Statuses) on comm {
        probe(source, tag, comm, Some(flag), status)
    }

    fn Mprobe(source: c_int, tag: c_int, comm: Handle, message: Ref<Handle>, status: Statuses) on comm {
        take((source, tag, comm), None, message, status)
    }

    fn Improbe(source: c_int, tag: c_int, comm: Handle, flag: Ref<c_int>, message: Ref<Handle>, status: Statuses) on comm {
        take((source, tag, comm), Some(flag), message, status)
    }

    fn Mrecv | Mrecv_c(buf: Memory, count: Int, of: Handle, message: Ref<Handle>, status: Statuses) {
        receive((buf, count.into(), of), message)?.wait(status)
    }

    fn Imrecv | Imrecv_c(buf: Memory, count: Int, of: Handle, message: Ref<Handle>, request: Ref<Handle>) {
        receive((buf, count.into(), of), message)?.publish(request)
    }
}

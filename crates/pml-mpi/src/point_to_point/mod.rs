//! Sends and receives.

mod buffered;
mod partitioned;
mod probe;

use std::ffi::c_int;

use pml::raw::Engine;
use pml::{Dest, Fabric, Mode, Source, Tag, TagFilter};

pub(crate) use self::buffered::{Attachment, BufferOwner};
pub(crate) use self::probe::Matched;
use crate::abi::*;
use crate::arguments::{Input, Memory, Ref, Statuses};
use crate::comm::{Endpoint, check_tag, tag_filter};
use crate::datatype::{Payload, Triple};
use crate::export::export;
use crate::failure::Result;
use crate::request::{Composite, Lifetime, Started, postponed};
use crate::state::{State, enter, state};

/// A send whose arguments have been checked, but for the tag, which the engine checks.
struct Outgoing<'a> {
    endpoint: &'a Endpoint,
    payload: Payload,
    dest: Dest,
    tag: Tag,
}

/// The same of a receive.
struct Incoming<'a> {
    endpoint: &'a Endpoint,
    payload: Payload,
    source: Source,
    tag: TagFilter,
}

/// A send's or a receive's arguments: its data, its peer's rank, its tag and its communicator.
type Arguments = (Triple, c_int, c_int, Handle);

/// Asks a question of the state, before the call of a program that is alone.
#[inline(always)]
fn holds(condition: impl FnOnce(&State) -> bool) -> bool {
    matches!(
        enter::<true, _>(
            #[inline(always)]
            |state, _| Ok(condition(state))
        ),
        Ok(true)
    )
}

/// The usual data of a call on the critical path: one run of bytes.
#[inline(always)]
fn is_run(buf: Memory, count: impl Into<Wide>, of: Handle) -> bool {
    holds(
        #[inline(always)]
        |state| Payload::run(state, (buf, count.into(), of)).is_some(),
    )
}

/// Its usual source or destination: a rank.
#[inline(always)]
fn is_rank(rank: c_int, comm: Handle) -> bool {
    holds(
        #[inline(always)]
        |state| matches!(state.endpoints.get(comm.0), Some(Some(endpoint)) if endpoint.has(rank)),
    )
}

impl<'a> Outgoing<'a> {
    #[inline(always)]
    fn new(state: &'a State, (data, dest, tag, comm): Arguments) -> Result<Self> {
        let endpoint = state.endpoint(comm)?;
        let dest = endpoint.dest(dest)?;
        Ok(Self { endpoint, payload: Payload::outgoing(state, data)?, dest, tag: Tag(tag as u32) })
    }

    /// For a blocking call. Gives what is left to wait for outside the engine, where other threads go on.
    #[inline(always)]
    fn send<const ALONE: bool>(self, engine: &mut Engine<Fabric>, mode: Mode) -> Result<Option<Started>> {
        if ALONE {
            // SAFETY: the program lends the buffer until this returns.
            unsafe { engine.send(self.endpoint.queue, self.payload.buffer, self.dest, self.tag, mode)? };
            return Ok(None);
        }
        let started = self.start(engine, mode, Lifetime::Once)?;
        Ok(engine.complete_quickly(started.request).is_none().then_some(started))
    }

    #[inline(always)]
    fn start(self, engine: &mut Engine<Fabric>, mode: Mode, lifetime: Lifetime) -> Result<Started> {
        let Self {
            endpoint: &Endpoint { queue, ref origin, .. },
            payload: Payload { buffer, kept },
            dest,
            tag,
        } = self;
        // SAFETY: the program lends the buffer as MPI says, and the request keeps its description.
        let request = unsafe {
            match lifetime {
                Lifetime::Once => engine.isend(queue, buffer, dest, tag, mode)?,
                Lifetime::Persistent => engine.send_init(queue, buffer, dest, tag, mode)?,
            }
        };
        Ok(Started { request, origin: *origin, kept })
    }
}

impl<'a> Incoming<'a> {
    #[inline(always)]
    fn new(state: &'a State, (data, source, tag, comm): Arguments) -> Result<Self> {
        let (endpoint, payload) = (state.endpoint(comm)?, Payload::incoming(state, data)?);
        Ok(Self { endpoint, payload, source: endpoint.source(source)?, tag: tag_filter(tag) })
    }

    #[inline(always)]
    fn start(self, engine: &mut Engine<Fabric>, lifetime: Lifetime) -> Result<Started> {
        let Self {
            endpoint: &Endpoint { queue, ref origin, .. },
            payload: Payload { buffer, kept },
            source,
            tag,
        } = self;
        // SAFETY: as for a send.
        let request = unsafe {
            match lifetime {
                Lifetime::Once => engine.irecv(queue, buffer, source, tag)?,
                Lifetime::Persistent => engine.recv_init(queue, buffer, source, tag)?,
            }
        };
        Ok(Started { request, origin: *origin, kept })
    }
}

#[inline(always)]
fn send<const ALONE: bool>(arguments: Arguments, mode: Mode) -> Result<()> {
    let pending = enter::<ALONE, _>(
        #[inline(always)]
        |state, engine| Outgoing::new(state, arguments)?.send::<ALONE>(engine, mode),
    )?;
    match pending {
        Some(started) => started.wait::<false>(Statuses::IGNORED),
        None => Ok(()),
    }
}

#[inline(always)]
fn isend<const ALONE: bool>(
    arguments: Arguments,
    mode: Mode,
    lifetime: Lifetime,
    request: Ref<Handle>,
) -> Result<()> {
    enter::<ALONE, _>(
        #[inline(always)]
        |state, engine| {
            request.set(match Outgoing::new(state, arguments)?.start(engine, mode, lifetime) {
                Ok(started) => started.publish(state, lifetime),
                Err(failure) => postponed(state, engine, arguments.3, failure)?,
            })
        },
    )
}

#[inline(always)]
fn recv<const ALONE: bool>(arguments: Arguments, status: Statuses) -> Result<()> {
    enter::<ALONE, _>(
        #[inline(always)]
        |state, engine| Incoming::new(state, arguments)?.start(engine, Lifetime::Once),
    )?
    .wait::<ALONE>(status)
}

#[inline(always)]
fn irecv<const ALONE: bool>(arguments: Arguments, lifetime: Lifetime, request: Ref<Handle>) -> Result<()> {
    enter::<ALONE, _>(
        #[inline(always)]
        |state, engine| {
            request.set(match Incoming::new(state, arguments)?.start(engine, lifetime) {
                Ok(started) => started.publish(state, lifetime),
                Err(failure) => postponed(state, engine, arguments.3, failure)?,
            })
        },
    )
}

/// Starts a sendrecv's receive and its send, or neither. If it `replaces`, the send is of a copy.
#[inline(always)]
fn start_both<const ALONE: bool, T>(
    outgoing: Arguments,
    incoming: Arguments,
    replaces: bool,
    start: impl FnOnce(Outgoing<'_>, &mut Engine<Fabric>) -> Result<T>,
) -> Result<(Started, T)> {
    let (receive, send) = enter::<ALONE, _>(
        #[inline(always)]
        |state, engine| {
            let mut send = Outgoing::new(state, outgoing)?;
            check_tag(send.tag.0 as c_int)?;
            if replaces {
                send.payload = send.payload.copied();
            }
            let receive = Incoming::new(state, incoming)?.start(engine, Lifetime::Once)?;
            Ok((receive, start(send, engine)))
        },
    )?;
    match send {
        Ok(send) => Ok((receive, send)),
        Err(failure) => {
            receive.cancel_and_wait();
            Err(failure)
        }
    }
}

#[inline(always)]
fn sendrecv<const ALONE: bool>(
    outgoing: Arguments,
    incoming: Arguments,
    replaces: bool,
    status: Statuses,
) -> Result<()> {
    let (receive, pending) = start_both::<ALONE, _>(
        outgoing,
        incoming,
        replaces,
        #[inline(always)]
        |send, engine| send.send::<ALONE>(engine, Mode::Standard),
    )?;
    let Some(send) = pending else { return receive.wait::<ALONE>(status) };
    receive.wait::<false>(status).and(send.wait::<false>(Statuses::IGNORED))
}

#[inline(never)]
fn isendrecv(outgoing: Arguments, incoming: Arguments, replaces: bool, request: Ref<Handle>) -> Result<()> {
    let both = Composite::pair(
        start_both::<false, _>(outgoing, incoming, replaces, |send, engine| {
            send.start(engine, Mode::Standard, Lifetime::Once)
        })?
        .into(),
    );
    request.set(state(|state| state.requests.insert(both)))
}

/// A mode's three forms.
macro_rules! sends {
    ($($mode:ident: $($send:ident)|+, $($isend:ident)|+, $($init:ident)|+;)*) => {
        export! {$(
            #[critical_path(is_rank(dest, comm) && is_run(buf, count, of))]
            fn $($send)|+(buf: Input, count: Int, of: MPI_Datatype, dest: c_int, tag: c_int, comm: MPI_Comm) on comm {
                send::<ALONE>(((buf, count.into(), of), dest, tag, comm), Mode::$mode)
            }

            #[critical_path(is_rank(dest, comm) && is_run(buf, count, of))]
            fn $($isend)|+(
                buf: Input, count: Int, of: MPI_Datatype, dest: c_int, tag: c_int, comm: MPI_Comm, request: Ref<MPI_Request>,
            ) on comm {
                isend::<ALONE>(((buf, count.into(), of), dest, tag, comm), Mode::$mode, Lifetime::Once, request)
            }

            fn $($init)|+(
                buf: Input, count: Int, of: MPI_Datatype, dest: c_int, tag: c_int, comm: MPI_Comm, request: Ref<MPI_Request>,
            ) on comm {
                isend::<ALONE>(((buf, count.into(), of), dest, tag, comm), Mode::$mode, Lifetime::Persistent, request)
            }
        )*}
    };
}

sends! {
    Standard: Send | Send_c, Isend | Isend_c, Send_init | Send_init_c;
    Synchronous: Ssend | Ssend_c, Issend | Issend_c, Ssend_init | Ssend_init_c;
    Buffered: Bsend | Bsend_c, Ibsend | Ibsend_c, Bsend_init | Bsend_init_c;
    Ready: Rsend | Rsend_c, Irsend | Irsend_c, Rsend_init | Rsend_init_c;
}

export! {
    #[critical_path(
        is_rank(dest, comm) && is_run(sendbuf, sendcount, sendtype)
            && is_rank(source, comm) && is_run(recvbuf, recvcount, recvtype) && recvtag >= 0
    )]
    fn Sendrecv | Sendrecv_c(
        sendbuf: Input, sendcount: Int, sendtype: MPI_Datatype, dest: c_int, sendtag: c_int,
        recvbuf: Memory, recvcount: Int, recvtype: MPI_Datatype, source: c_int, recvtag: c_int,
        comm: MPI_Comm, status: Statuses,
    ) on comm {
        let (from, into) = ((sendbuf, sendcount.into(), sendtype), (recvbuf, recvcount.into(), recvtype));
        sendrecv::<ALONE>((from, dest, sendtag, comm), (into, source, recvtag, comm), false, status)
    }

    fn Sendrecv_replace | Sendrecv_replace_c(
        buf: Memory, count: Int, of: MPI_Datatype, dest: c_int, sendtag: c_int, source: c_int, recvtag: c_int,
        comm: MPI_Comm, status: Statuses,
    ) on comm {
        let data = (buf, count.into(), of);
        sendrecv::<false>((data, dest, sendtag, comm), (data, source, recvtag, comm), true, status)
    }

    fn Isendrecv | Isendrecv_c(
        sendbuf: Input, sendcount: Int, sendtype: MPI_Datatype, dest: c_int, sendtag: c_int,
        recvbuf: Memory, recvcount: Int, recvtype: MPI_Datatype, source: c_int, recvtag: c_int,
        comm: MPI_Comm, request: Ref<MPI_Request>,
    ) on comm {
        let (from, into) = ((sendbuf, sendcount.into(), sendtype), (recvbuf, recvcount.into(), recvtype));
        isendrecv((from, dest, sendtag, comm), (into, source, recvtag, comm), false, request)
    }

    fn Isendrecv_replace | Isendrecv_replace_c(
        buf: Memory, count: Int, of: MPI_Datatype, dest: c_int, sendtag: c_int, source: c_int, recvtag: c_int,
        comm: MPI_Comm, request: Ref<MPI_Request>,
    ) on comm {
        let data = (buf, count.into(), of);
        isendrecv((data, dest, sendtag, comm), (data, source, recvtag, comm), true, request)
    }

    #[critical_path(
        is_rank(source, comm) && is_run(buf, count, of) && tag >= 0,
        source == ANY_SOURCE && is_run(buf, count, of)
    )]
    fn Recv | Recv_c(buf: Memory, count: Int, of: MPI_Datatype, source: c_int, tag: c_int, comm: MPI_Comm, status: Statuses) on comm {
        recv::<ALONE>(((buf, count.into(), of), source, tag, comm), status)
    }

    #[critical_path(
        is_rank(source, comm) && is_run(buf, count, of) && tag >= 0,
        source == ANY_SOURCE && is_run(buf, count, of)
    )]
    fn Irecv | Irecv_c(
        buf: Memory, count: Int, of: MPI_Datatype, source: c_int, tag: c_int, comm: MPI_Comm, request: Ref<MPI_Request>,
    ) on comm {
        irecv::<ALONE>(((buf, count.into(), of), source, tag, comm), Lifetime::Once, request)
    }

    fn Recv_init | Recv_init_c(
        buf: Memory, count: Int, of: MPI_Datatype, source: c_int, tag: c_int, comm: MPI_Comm, request: Ref<MPI_Request>,
    ) on comm {
        irecv::<ALONE>(((buf, count.into(), of), source, tag, comm), Lifetime::Persistent, request)
    }
}

//! Sends and receives.

mod buffered;
mod probe;

use std::ffi::c_int;

use pml::{Dest, Mode, Source, Tag, TagFilter};

pub(crate) use self::buffered::Attachment;
pub(crate) use self::probe::Matched;
use crate::abi::*;
use crate::arguments::{Memory, Ref, Statuses};
use crate::comm::{self, Endpoint};
use crate::datatype::Triple;
use crate::datatype::{Data, Described};
use crate::errhandler::HandlerOwner;
use crate::export::export;
use crate::failure::Result;
use crate::fast_path;
use crate::instance::instance;
use crate::request::Entry;

/// A send whose arguments have been checked.
struct Outgoing {
    endpoint: Endpoint,
    data: Described,
    dest: Dest,
    tag: Tag,
}

/// The same of a receive.
struct Incoming {
    endpoint: Endpoint,
    data: Described,
    source: Source,
    tag: TagFilter,
}

fn outgoing(data: Triple, dest: c_int, tag: c_int, comm: Handle) -> Result<Outgoing> {
    let endpoint = comm::endpoint(comm)?;
    Ok(Outgoing {
        data: Data::new(data)?.for_send()?,
        dest: endpoint.dest(dest)?,
        tag: endpoint.tag(tag)?,
        endpoint,
    })
}

fn incoming(data: Triple, source: c_int, tag: c_int, comm: Handle) -> Result<Incoming> {
    let endpoint = comm::endpoint(comm)?;
    let (data, (source, tag)) = (Data::new(data)?.for_recv()?, endpoint.pattern(source, tag)?);
    Ok(Incoming { endpoint, data, source, tag })
}

fn entry(request: pml::raw::Request, data: Described, endpoint: Endpoint) -> Entry {
    Entry::new(request, Some(data), HandlerOwner::on(endpoint.comm), endpoint.first)
}

impl Outgoing {
    fn start(self, mode: Mode) -> Result<Entry> {
        let Self { endpoint, data, dest, tag } = self;
        // SAFETY: the program lends the buffer as MPI says, and the entry keeps its description.
        let request = instance()?
            .engine(|engine| unsafe { engine.isend(endpoint.queue, data.buffer(), dest, tag, mode) })?;
        Ok(entry(request, data, endpoint))
    }

    fn init(self, mode: Mode) -> Result<Entry> {
        let Self { endpoint, data, dest, tag } = self;
        // SAFETY: as above.
        let request = instance()?
            .engine(|engine| unsafe { engine.send_init(endpoint.queue, data.buffer(), dest, tag, mode) })?;
        Ok(entry(request, data, endpoint).persistent())
    }

    /// Starts both, or neither.
    fn start_with(self, incoming: Incoming) -> Result<Entry> {
        let receive = incoming.start()?;
        match self.start(Mode::Standard) {
            Ok(send) => Ok(receive.with(send)),
            Err(failure) => {
                receive.cancel_and_wait();
                Err(failure)
            }
        }
    }

    /// Sends a copy, so that the buffer can be received into.
    fn copied(self) -> Self {
        Self { data: self.data.copied(), ..self }
    }
}

impl Incoming {
    fn start(self) -> Result<Entry> {
        let Self { endpoint, data, source, tag } = self;
        // SAFETY: as for a send.
        let request = instance()?
            .engine(|engine| unsafe { engine.irecv(endpoint.queue, data.buffer(), source, tag) })?;
        Ok(entry(request, data, endpoint))
    }

    fn init(self) -> Result<Entry> {
        let Self { endpoint, data, source, tag } = self;
        // SAFETY: as for a send.
        let request = instance()?
            .engine(|engine| unsafe { engine.recv_init(endpoint.queue, data.buffer(), source, tag) })?;
        Ok(entry(request, data, endpoint).persistent())
    }
}

/// Only the standard mode has a fast path.
#[inline(always)]
fn fast_send(
    function: &'static str,
    mode: Mode,
    (buf, count, of): Triple,
    comm: Handle,
) -> Option<fast_path::Call> {
    if mode == Mode::Standard { fast_path::call(function, buf, count, of, comm) } else { None }
}

/// A mode's three forms.
macro_rules! sends {
    ($($mode:ident: $($send:ident)|+, $($isend:ident)|+, $($init:ident)|+;)*) => {
        export! {$(
            fn $($send)|+(buf: Memory, count: Int, of: Handle, dest: c_int, tag: c_int, comm: Handle) on comm
            first (fast_send(NAME, Mode::$mode, (buf, count.into(), of), comm).and_then(|call| call.send(dest, tag))) {
                outgoing((buf, count.into(), of), dest, tag, comm)?.start(Mode::$mode)?.wait(Statuses::IGNORED)
            }

            fn $($isend)|+(
                buf: Memory, count: Int, of: Handle, dest: c_int, tag: c_int, comm: Handle, request: Ref<Handle>,
            ) on comm
            first (fast_send(NAME, Mode::$mode, (buf, count.into(), of), comm).and_then(|call| call.isend(dest, tag, request))) {
                outgoing((buf, count.into(), of), dest, tag, comm)?.start(Mode::$mode)?.publish(request)
            }

            fn $($init)|+(
                buf: Memory, count: Int, of: Handle, dest: c_int, tag: c_int, comm: Handle, request: Ref<Handle>,
            ) on comm {
                outgoing((buf, count.into(), of), dest, tag, comm)?.init(Mode::$mode)?.publish(request)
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

/// A sendrecv's blocking and non-blocking forms, which differ in their last argument.
macro_rules! sendrecvs {
    ($($($plain:ident)|+, $($replace:ident)|+: $last:ty => $finish:ident;)*) => {
        export! {$(
            fn $($plain)|+(
                sendbuf: Memory, sendcount: Int, sendtype: Handle, dest: c_int, sendtag: c_int,
                recvbuf: Memory, recvcount: Int, recvtype: Handle, source: c_int, recvtag: c_int,
                comm: Handle, result: $last,
            ) on comm {
                let send = outgoing((sendbuf, sendcount.into(), sendtype), dest, sendtag, comm)?;
                send.start_with(incoming((recvbuf, recvcount.into(), recvtype), source, recvtag, comm)?)?.$finish(result)
            }

            fn $($replace)|+(
                buf: Memory, count: Int, of: Handle, dest: c_int, sendtag: c_int, source: c_int, recvtag: c_int,
                comm: Handle, result: $last,
            ) on comm {
                let send = outgoing((buf, count.into(), of), dest, sendtag, comm)?.copied();
                send.start_with(incoming((buf, count.into(), of), source, recvtag, comm)?)?.$finish(result)
            }
        )*}
    };
}

sendrecvs! {
    Sendrecv | Sendrecv_c, Sendrecv_replace | Sendrecv_replace_c: Statuses => wait;
    Isendrecv | Isendrecv_c, Isendrecv_replace | Isendrecv_replace_c: Ref<Handle> => publish;
}

export! {
    fn Recv | Recv_c(buf: Memory, count: Int, of: Handle, source: c_int, tag: c_int, comm: Handle, status: Statuses) on comm
    first (fast_path::call(NAME, buf, count.into(), of, comm).and_then(|call| call.recv(source, tag, status))) {
        incoming((buf, count.into(), of), source, tag, comm)?.start()?.wait(status)
    }

    fn Irecv | Irecv_c(
        buf: Memory, count: Int, of: Handle, source: c_int, tag: c_int, comm: Handle, request: Ref<Handle>,
    ) on comm
    first (fast_path::call(NAME, buf, count.into(), of, comm).and_then(|call| call.irecv(source, tag, request))) {
        incoming((buf, count.into(), of), source, tag, comm)?.start()?.publish(request)
    }

    fn Recv_init | Recv_init_c(
        buf: Memory, count: Int, of: Handle, source: c_int, tag: c_int, comm: Handle, request: Ref<Handle>,
    ) on comm {
        incoming((buf, count.into(), of), source, tag, comm)?.init()?.publish(request)
    }
}

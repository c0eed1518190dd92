//! The collectives' arguments. The layer has the algorithms.

mod inter;
mod long_double;
mod operations;
mod team;

use std::ffi::c_int;

use pml::Rank;
use pml::raw::{Buffer, Collective, Queue};

use self::inter::Inter;
use self::operations::operation;
pub(crate) use self::team::Team;
use crate::abi::*;
use crate::arguments::Memory;
use crate::comm::{Endpoint, comm, endpoint};
use crate::datatype::{Data, Payload, Triple};
use crate::export::export;
use crate::failure::{Result, ensure};
use crate::instance::{self, instance};
use crate::state::state;

fn check_root(root: c_int, size: usize) -> Result<Rank> {
    ensure!((root as usize) < size, ERR_ROOT, "there is no rank {root} among {size}");
    Ok(Rank(root as u32))
}

impl Endpoint {
    /// A buffer with a block for each rank of the remote group.
    fn blocks(&self, (buf, count, of): Triple) -> Triple {
        (buf, count.saturating_mul(self.origin.size.into()), of)
    }

    /// The root, and whether we are it.
    fn root(&self, root: c_int) -> Result<(Rank, bool)> {
        check_root(root, self.origin.size as usize).map(|root| (root, Some(root) == self.rank))
    }
}

/// `None` if it is `MPI_IN_PLACE`, and `may_be`.
fn unless_in_place(triple: Triple, may_be: bool) -> Option<Triple> {
    (!(may_be && triple.0.is_in_place())).then_some(triple)
}

/// Runs a collective on what is `sent` and `received`. Where there is only one, it is in place.
#[inline]
fn run(queue: Queue, what: &Collective, sent: Option<Triple>, received: Option<Triple>) -> Result<()> {
    let plain = |triple: Option<Triple>| {
        triple.map(|triple| state(|state| Payload::run(state, triple)).ok_or(())).transpose()
    };
    match (plain(sent), plain(received)) {
        (Ok(data), Ok(buffer)) if data.map(Buffer::contiguous) != buffer.map(Buffer::contiguous) => {
            run_on(queue, what, data, buffer)
        }
        _ => run_packed(queue, what, sent.map(Data::new).transpose()?, received.map(Data::new).transpose()?),
    }
}

/// Data with gaps goes through a packed copy.
#[inline(never)]
fn run_packed(queue: Queue, what: &Collective, sent: Option<Data>, received: Option<Data>) -> Result<()> {
    sent.iter().zip(&received).try_for_each(|(sent, received)| received.check_disjoint(sent))?;
    let packed = sent.as_ref().map(Data::read);
    let data = packed.as_deref().map(Buffer::from);
    match received {
        Some(mut received) => received.fill(|bytes| run_on(queue, what, data, Some(bytes.into()))),
        None => run_on(queue, what, data, None),
    }
}

fn run_on(queue: Queue, what: &Collective, data: Option<Buffer>, buffer: Option<Buffer>) -> Result<()> {
    // A rank that only sends has its data read, and never written.
    let (data, buffer) = (data.filter(|_| buffer.is_some()), buffer.or(data).unwrap_or(Buffer::EMPTY));
    let instance = instance()?;
    // SAFETY: the program has lent the memory for this call, which waits.
    unsafe {
        if instance::is_alone() {
            return Ok(instance.engine(|engine| engine.collective(queue, what, data, buffer))?);
        }
        Ok(instance
            .wait(instance.engine(|engine| engine.icollective(queue, what, data, buffer))?)
            .map(drop)?)
    }
}

/// Has `intra` or `inter` deal with a communicator, whichever it is.
#[inline]
fn on(
    among: Handle,
    intra: impl FnOnce(Endpoint) -> Result<()>,
    inter: impl FnOnce(Inter<'_>, Endpoint) -> Result<()>,
) -> Result<()> {
    let at = endpoint(among)?;
    if at.rank.is_some() { intra(at) } else { inter(Inter(&*comm(among)?), at) }
}

export! {
    fn Barrier(among: Handle) on among {
        run_on(endpoint(among)?.queue, &Collective::Barrier, None, None)
    }

    fn Bcast | Bcast_c(buf: Memory, count: Int, of: Handle, root: c_int, among: Handle) on among {
        let data = (buf, count.into(), of);
        let intra = |at: Endpoint| {
            let (root, is_root) = at.root(root)?;
            run(at.queue, &Collective::Broadcast { root }, is_root.then_some(data), (!is_root).then_some(data))
        };
        on(among, intra, |inter, _| inter.broadcast(data, root))
    }

    fn Reduce | Reduce_c(sendbuf: Memory, recvbuf: Memory, count: Int, of: Handle, op: Handle, root: c_int, among: Handle) on among {
        let (sent, received, with) = ((sendbuf, count.into(), of), (recvbuf, count.into(), of), || operation(op, of, count.into()));
        let intra = |at: Endpoint| {
            let (root, is_root) = at.root(root)?;
            run(at.queue, &Collective::Reduce { root, with: with()? }, unless_in_place(sent, is_root), is_root.then_some(received))
        };
        on(among, intra, |inter, _| inter.collect_at_root((sent, received), || with().map(Some), root))
    }

    fn Allreduce | Allreduce_c(sendbuf: Memory, recvbuf: Memory, count: Int, of: Handle, op: Handle, among: Handle) on among {
        let (sent, received, with) = ((sendbuf, count.into(), of), (recvbuf, count.into(), of), || operation(op, of, count.into()));
        let intra = |at: Endpoint| run(at.queue, &Collective::Allreduce { with: with()? }, unless_in_place(sent, true), Some(received));
        on(among, intra, |inter, _| inter.collect_at_all((sent, received), Some(with()?)))
    }

    fn Gather | Gather_c(
        sendbuf: Memory, sendcount: Int, sendtype: Handle, recvbuf: Memory, recvcount: Int, recvtype: Handle,
        root: c_int, among: Handle,
    ) on among {
        let (sent, each) = ((sendbuf, sendcount.into(), sendtype), (recvbuf, recvcount.into(), recvtype));
        let intra = |at: Endpoint| {
            let (root, is_root) = at.root(root)?;
            run(at.queue, &Collective::Gather { root, blocks: None }, unless_in_place(sent, is_root), is_root.then(|| at.blocks(each)))
        };
        on(among, intra, |inter, at| inter.collect_at_root((sent, at.blocks(each)), || Ok(None), root))
    }

    fn Allgather | Allgather_c(
        sendbuf: Memory, sendcount: Int, sendtype: Handle, recvbuf: Memory, recvcount: Int, recvtype: Handle,
        among: Handle,
    ) on among {
        let (sent, each) = ((sendbuf, sendcount.into(), sendtype), (recvbuf, recvcount.into(), recvtype));
        let intra = |at: Endpoint| run(at.queue, &Collective::Allgather { blocks: None }, unless_in_place(sent, true), Some(at.blocks(each)));
        on(among, intra, |inter, at| inter.collect_at_all((sent, at.blocks(each)), None))
    }

    fn Scatter | Scatter_c(
        sendbuf: Memory, sendcount: Int, sendtype: Handle, recvbuf: Memory, recvcount: Int, recvtype: Handle,
        root: c_int, among: Handle,
    ) on among {
        let (each, received) = ((sendbuf, sendcount.into(), sendtype), (recvbuf, recvcount.into(), recvtype));
        let intra = |at: Endpoint| {
            let (root, is_root) = at.root(root)?;
            run(at.queue, &Collective::Scatter { root, blocks: None }, is_root.then(|| at.blocks(each)), unless_in_place(received, is_root))
        };
        on(among, intra, |inter, at| inter.scatter((at.blocks(each), received), root))
    }

    fn Alltoall | Alltoall_c(
        sendbuf: Memory, sendcount: Int, sendtype: Handle, recvbuf: Memory, recvcount: Int, recvtype: Handle,
        among: Handle,
    ) on among {
        let (sent, received) = ((sendbuf, sendcount.into(), sendtype), (recvbuf, recvcount.into(), recvtype));
        let intra = |at: Endpoint| {
            let what = Collective::Alltoall { sent: None, received: None };
            run(at.queue, &what, unless_in_place(at.blocks(sent), true), Some(at.blocks(received)))
        };
        on(among, intra, |inter, at| inter.alltoall((at.blocks(sent), at.blocks(received))))
    }
}

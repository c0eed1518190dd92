//! The collectives: their arguments, and the hop between an intercommunicator's groups, which goes
//! through each one's first rank.

mod long_double;
mod operations;
mod team;

use std::ffi::c_int;

use self::operations::operation;
pub(crate) use self::team::Team;
use crate::abi::*;
use crate::arguments::Memory;
use crate::comm::{Communicator, comm};
use crate::datatype::Data;
use crate::datatype::Triple;
use crate::export::export;
use crate::failure::{Result, ensure};
use crate::instance::either;

/// Where a collective's root is.
#[derive(Clone, Copy, PartialEq)]
enum Root {
    /// At this place in our own group.
    Among(usize),
    /// In the other group, at this rank of the queue.
    Across(u32),
    /// We are the root, for the other group.
    Here,
    /// Another of our group is.
    Beside,
}

impl Communicator {
    fn root(&self, root: c_int) -> Result<Root> {
        match root {
            ROOT if self.is_inter() => return Ok(Root::Here),
            PROC_NULL if self.is_inter() => return Ok(Root::Beside),
            _ => ensure!(
                (root as usize) < self.remote.len(),
                ERR_ROOT,
                "there is no rank {root} among {}",
                self.remote.len()
            ),
        }
        Ok(if self.is_inter() {
            Root::Across(self.remote.start + root as u32)
        } else {
            Root::Among(root as usize)
        })
    }

    /// A buffer with a block for each rank of the remote group.
    fn blocks(&self, (buf, count, of): Triple) -> Result<Data> {
        Data::new((
            buf,
            crate::arguments::count(count)?.saturating_mul(self.remote.len()).min(Wide::MAX as usize) as Wide,
            of,
        ))
    }

    /// What we contribute: `sent`, or with `MPI_IN_PLACE` our one of the `blocks` blocks of `result`.
    fn contribution(&self, sent: Triple, result: Option<&Data>, blocks: usize) -> Result<Vec<u8>> {
        match result.filter(|_| sent.0.is_in_place() && !self.is_inter()) {
            Some(result) => {
                let each = result.len() / blocks;
                Ok(result.read()[self.team.me % blocks * each..][..each].into())
            }
            None => {
                let sent = Data::new(sent)?;
                result.map_or(Ok(()), |result| result.check_disjoint(&sent)).map(|()| sent.read().into())
            }
        }
    }

    /// Has `collect` bring the contributions to one place of the team, and takes them on to the root.
    fn to_root(
        &self,
        root: Root,
        (sent, blocks): (Triple, usize),
        result: impl FnOnce() -> Result<Data>,
        collect: impl FnOnce(usize, &mut Vec<u8>) -> pml::Result<()>,
    ) -> Result<()> {
        let team = &self.team;
        match root {
            Root::Among(root) => {
                let result = (root == team.me).then(result).transpose()?;
                let mut all = self.contribution(sent, result.as_ref(), blocks)?;
                collect(root, &mut all)?;
                result.map_or(Ok(()), |mut result| result.write(&all))
            }
            Root::Across(root) => {
                let mut all = self.contribution(sent, None, blocks)?;
                Ok(collect(0, &mut all).and(if team.me == 0 { team.send(root, &all) } else { Ok(()) })?)
            }
            Root::Here => result()?.fill(|bytes| Ok(team.recv(self.remote.start, bytes)?)),
            Root::Beside => Ok(()),
        }
    }

    /// Has `collect` bring the contributions to our first rank, and gives them to the remote group.
    fn to_all(
        &self,
        (sent, blocks): (Triple, usize),
        mut result: Data,
        collect: impl FnOnce(&mut Vec<u8>) -> pml::Result<()>,
    ) -> Result<()> {
        let (mut all, other) =
            (self.contribution(sent, Some(&result), blocks)?, self.is_inter().then_some(self.remote.start));
        result.fill(|bytes| Ok(collect(&mut all).and(self.team.share(&all, other, bytes))?))
    }

    fn broadcast(&self, data: Triple, root: Root) -> Result<()> {
        let (team, data) = (&self.team, || Data::new(data));
        match root {
            Root::Among(root) if root == team.me => Ok(team.pass_on(root, &data()?.read())?),
            Root::Among(root) => data()?.fill(|bytes| Ok(team.broadcast(root, bytes)?)),
            Root::Across(root) => data()?.fill(|bytes| {
                let heard = if team.me == 0 { team.recv(root, bytes) } else { Ok(()) };
                Ok(heard.and(team.broadcast(0, bytes))?)
            }),
            Root::Here => Ok(team.send(self.remote.start, &data()?.read())?),
            Root::Beside => Ok(()),
        }
    }

    fn scatter(&self, sent: Triple, received: Triple, root: Root) -> Result<()> {
        let team = &self.team;
        match root {
            Root::Among(root) if root == team.me => {
                let result = (!received.0.is_in_place()).then(|| Data::new(received)).transpose()?;
                let all = self.blocks(sent)?;
                result.iter().try_for_each(|result| result.check_disjoint(&all))?;
                let mut bytes = all.read().into();
                team.scatter(root, &mut bytes, all.len() / team.ranks.len())?;
                result.map_or(Ok(()), |mut result| result.write(&bytes))
            }
            Root::Among(root) => {
                let (mut result, mut bytes) = (Data::new(received)?, Vec::new());
                team.scatter(root, &mut bytes, result.len())?;
                result.write(&bytes)
            }
            Root::Across(root) => {
                let (mut result, mut bytes, mut heard) = (Data::new(received)?, Vec::new(), Ok(()));
                if team.me == 0 {
                    bytes.resize(result.len() * team.ranks.len(), 0);
                    heard = team.recv(root, &mut bytes);
                }
                heard.and(team.scatter(0, &mut bytes, result.len()))?;
                result.write(&bytes)
            }
            Root::Here => Ok(team.send(self.remote.start, &self.blocks(sent)?.read())?),
            Root::Beside => Ok(()),
        }
    }
}

export! {
    fn Barrier(among: Handle) on among {
        Ok(either!(&comm(among)?.inner, inner => inner.barrier())?)
    }

    fn Bcast | Bcast_c(buf: Memory, count: Int, of: Handle, root: c_int, among: Handle) on among {
        let comm = comm(among)?;
        comm.broadcast((buf, count.into(), of), comm.root(root)?)
    }

    fn Reduce | Reduce_c(sendbuf: Memory, recvbuf: Memory, count: Int, of: Handle, op: Handle, root: c_int, among: Handle) on among {
        let comm = comm(among)?;
        let (root, result) = (comm.root(root)?, || Data::new((recvbuf, count.into(), of)));
        let combine = if root == Root::Beside { return Ok(()) } else { operation(op, of, count.into())? };
        comm.to_root(root, ((sendbuf, count.into(), of), 1), result, |root, ours| comm.team.reduce(root, ours, combine))
    }

    fn Allreduce | Allreduce_c(sendbuf: Memory, recvbuf: Memory, count: Int, of: Handle, op: Handle, among: Handle) on among {
        let (comm, result, combine) = (comm(among)?, Data::new((recvbuf, count.into(), of))?, operation(op, of, count.into())?);
        comm.to_all(((sendbuf, count.into(), of), 1), result, |ours| comm.team.reduce(0, ours, combine))
    }

    fn Gather | Gather_c(
        sendbuf: Memory, sendcount: Int, sendtype: Handle, recvbuf: Memory, recvcount: Int, recvtype: Handle,
        root: c_int, among: Handle,
    ) on among {
        let comm = comm(among)?;
        let sent = ((sendbuf, sendcount.into(), sendtype), comm.remote.len());
        let result = || comm.blocks((recvbuf, recvcount.into(), recvtype));
        comm.to_root(comm.root(root)?, sent, result, |root, ours| comm.team.gather(root, ours))
    }

    fn Allgather | Allgather_c(
        sendbuf: Memory, sendcount: Int, sendtype: Handle, recvbuf: Memory, recvcount: Int, recvtype: Handle,
        among: Handle,
    ) on among {
        let comm = comm(among)?;
        let result = comm.blocks((recvbuf, recvcount.into(), recvtype))?;
        let sent = ((sendbuf, sendcount.into(), sendtype), comm.remote.len());
        comm.to_all(sent, result, |ours| comm.team.gather(0, ours))
    }

    fn Scatter | Scatter_c(
        sendbuf: Memory, sendcount: Int, sendtype: Handle, recvbuf: Memory, recvcount: Int, recvtype: Handle,
        root: c_int, among: Handle,
    ) on among {
        let comm = comm(among)?;
        comm.scatter((sendbuf, sendcount.into(), sendtype), (recvbuf, recvcount.into(), recvtype), comm.root(root)?)
    }

    fn Alltoall | Alltoall_c(
        sendbuf: Memory, sendcount: Int, sendtype: Handle, recvbuf: Memory, recvcount: Int, recvtype: Handle,
        among: Handle,
    ) on among {
        let comm = comm(among)?;
        let (mut result, others) = (comm.blocks((recvbuf, recvcount.into(), recvtype))?, Vec::from_iter(comm.remote.clone()));
        let is_in_place = sendbuf.is_in_place() && !comm.is_inter();
        let sent = (!is_in_place).then(|| comm.blocks((sendbuf, sendcount.into(), sendtype))).transpose()?;
        sent.iter().try_for_each(|sent| result.check_disjoint(sent))?;
        let ours = sent.as_ref().map_or_else(|| result.read().into_owned().into(), Data::read);
        result.fill(|theirs| Ok(comm.team.all_to_all(&others, &ours, theirs)?))
    }
}

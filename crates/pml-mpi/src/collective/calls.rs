//! From each collective's arguments to the layer's.

#![forbid(unsafe_code)]

use std::ffi::c_int;

use pml::Rank;
use pml::raw::{Collective, Reduction};

use super::blocks::{Blocks, Numbers};
use super::operations::operation;
use crate::abi::*;
use crate::arguments::{self, Memory};
use crate::comm::{Endpoint, Entry};
use crate::datatype::{Payload, Triple};
use crate::failure::{Result, ensure};
use crate::state::State;

/// A collective whose arguments have been checked. With only one of its buffers, it is in place.
pub(super) struct Call {
    pub(super) what: Collective,
    pub(super) sent: Option<Payload>,
    pub(super) received: Option<Payload>,
}

/// The communicator of a call.
#[derive(Clone, Copy)]
pub(super) struct On<'a> {
    pub(super) state: &'a State,
    pub(super) endpoint: &'a Endpoint,
}

/// A reduction's two buffers, its datatype and its operation.
pub(super) type Operands = (Memory, Memory, Handle, Handle);

/// This rank's part in a collective that has a root. On an intercommunicator it may have neither.
struct Role {
    /// In the queue.
    root: Rank,
    is_root: bool,
    has_block: bool,
}

impl On<'_> {
    #[inline(always)]
    fn is_inter(self) -> bool {
        self.endpoint.rank.is_none()
    }

    fn entry(&self) -> Result<&Entry> {
        self.state.comms.get(self.endpoint.origin.comm())
    }

    #[inline(always)]
    fn role(self, root: c_int) -> Result<Role> {
        match self.endpoint.has(root) {
            true => {
                let root = Rank(self.endpoint.origin.first + root as u32);
                Ok(Role { root, is_root: Some(root) == self.endpoint.rank, has_block: true })
            }
            false => self.role_beside_root(root),
        }
    }

    #[cold]
    fn role_beside_root(self, root: c_int) -> Result<Role> {
        let team = &self.entry()?.comm.team;
        let is_named = root == ROOT || (root == PROC_NULL && team.ranks.len() > 1);
        ensure!(
            self.is_inter() && is_named,
            ERR_ROOT,
            "there is no rank {root} among {}",
            self.endpoint.origin.size
        );
        let is_root = root == ROOT;
        Ok(Role {
            root: team.ranks[(team.me + usize::from(!is_root)) % team.ranks.len()],
            is_root,
            has_block: false,
        })
    }

    #[inline(always)]
    fn data_if(self, is_used: bool, data: Triple) -> Result<Option<Payload>> {
        if is_used { Payload::either_way(self.state, data).map(Some) } else { Ok(None) }
    }

    #[inline(always)]
    fn is_in_place(self, buffer: Memory) -> bool {
        buffer.is_in_place() && !self.is_inter()
    }

    #[inline(always)]
    fn blocks_if(self, is_used: bool, blocks: Blocks) -> Result<(Option<Payload>, super::blocks::Places)> {
        if !is_used {
            return Ok((None, blocks.unknown()));
        }
        blocks
            .describe(self.state, self.endpoint.origin.size as usize)
            .map(|(payload, places)| (Some(payload), places))
    }

    /// On an intercommunicator, a collective is between its groups.
    #[inline(always)]
    fn call(self, what: Collective, sent: Option<Payload>, received: Option<Payload>) -> Result<Call> {
        let what = if self.is_inter() { self.between(what) } else { what };
        Ok(Call { what, sent, received })
    }

    #[cold]
    fn between(self, what: Collective) -> Collective {
        let origin = self.endpoint.origin;
        Collective::Between {
            border: Rank(if origin.first > 0 { origin.first } else { origin.size }),
            what: what.into(),
        }
    }

    /// The same for two buffers of the plain form, which must not be one.
    #[inline(always)]
    fn call_apart(self, what: Collective, sent: Option<Payload>, received: Option<Payload>) -> Result<Call> {
        let start = |payload: &Option<Payload>| {
            payload.as_ref().filter(|payload| !payload.buffer.is_empty())?.buffer.contiguous()
        };
        ensure!(
            start(&sent).is_none() || start(&sent) != start(&received),
            ERR_BUFFER,
            "the two buffers are one: use MPI_IN_PLACE"
        );
        self.call(what, sent, received)
    }

    #[inline(always)]
    fn call_with(
        self,
        blocks: Blocks,
        what: Collective,
        sent: Option<Payload>,
        received: Option<Payload>,
    ) -> Result<Call> {
        if let Blocks::Even(_) = blocks {
            self.call_apart(what, sent, received)
        } else {
            self.call(what, sent, received)
        }
    }

    #[inline(always)]
    pub(super) fn barrier(self) -> Result<Call> {
        Ok(Call { what: Collective::Barrier, sent: None, received: None })
    }

    #[inline]
    pub(super) fn broadcast(self, data: Triple, root: c_int) -> Result<Call> {
        let Role { root, is_root, has_block } = self.role(root)?;
        self.call(Collective::Broadcast { root }, None, self.data_if(is_root || has_block, data)?)
    }

    pub(super) fn gather(self, ours: Triple, all: Blocks, root: c_int) -> Result<Call> {
        let Role { root, is_root, has_block } = self.role(root)?;
        let sent = self.data_if(has_block && !(is_root && ours.0.is_in_place()), ours)?;
        let (received, blocks) = self.blocks_if(is_root, all)?;
        self.call_with(all, Collective::Gather { root, blocks }, sent, received)
    }

    pub(super) fn scatter(self, all: Blocks, ours: Triple, root: c_int) -> Result<Call> {
        let Role { root, is_root, has_block } = self.role(root)?;
        let received = self.data_if(has_block && !(is_root && ours.0.is_in_place()), ours)?;
        let (sent, blocks) = self.blocks_if(is_root, all)?;
        self.call_with(all, Collective::Scatter { root, blocks }, sent, received)
    }

    pub(super) fn allgather(self, ours: Triple, all: Blocks) -> Result<Call> {
        let (sent, (received, blocks)) =
            (self.data_if(!self.is_in_place(ours.0), ours)?, self.blocks_if(true, all)?);
        self.call_with(all, Collective::Allgather { blocks }, sent, received)
    }

    #[inline]
    pub(super) fn alltoall(self, ours: Blocks, theirs: Blocks) -> Result<Call> {
        let ((data, sent), (buffer, received)) =
            (self.blocks_if(!self.is_in_place(ours.base()), ours)?, self.blocks_if(true, theirs)?);
        self.call_with(theirs, Collective::Alltoall { sent, received }, data, buffer)
    }

    #[inline]
    pub(super) fn reduce(
        self,
        (sendbuf, recvbuf, of, op): Operands,
        count: Wide,
        root: c_int,
    ) -> Result<Call> {
        let Role { root, is_root, has_block } = self.role(root)?;
        if !is_root && !has_block {
            return self.call(Collective::Broadcast { root }, None, None);
        }
        let sent = self.data_if(has_block && !(is_root && sendbuf.is_in_place()), (sendbuf, count, of))?;
        let received = self.data_if(is_root, (recvbuf, count, of))?;
        self.call_apart(
            Collective::Reduce { root, with: operation(self.state, op, of, count)? },
            sent,
            received,
        )
    }

    #[inline]
    pub(super) fn allreduce(self, operands: Operands, count: Wide) -> Result<Call> {
        self.combine(operands, (count, Some(count)), |with| Collective::Allreduce { with })
    }

    pub(super) fn scan(self, operands: Operands, count: Wide, is_inclusive: bool) -> Result<Call> {
        ensure!(!self.is_inter(), ERR_COMM, "an intercommunicator has no scans");
        // The first rank of an exclusive one need have no buffer.
        let has_result = is_inclusive || self.endpoint.rank != Some(Rank(0)) || operands.0.is_in_place();
        self.combine(operands, (count, has_result.then_some(count)), |with| match is_inclusive {
            true => Collective::Scan { with },
            false => Collective::ExclusiveScan { with },
        })
    }

    /// With no `counts`, every rank gets `each`.
    pub(super) fn reduce_scatter(
        self,
        operands: Operands,
        counts: Option<Numbers>,
        each: Wide,
    ) -> Result<Call> {
        let (team, of) = (&self.entry()?.comm.team, operands.2);
        let size = self.state.types.get(of).map_or(0, |entry| entry.datatype.typemap.size());
        let (mut total, mut blocks) = (0_usize, Vec::new());
        match counts {
            Some(counts) => {
                for rank in 0..team.ranks.len() {
                    let before = total;
                    total = total.saturating_add(arguments::count(counts.at(rank)?)?);
                    blocks.push(before.saturating_mul(size)..total.saturating_mul(size));
                }
            }
            None => total = arguments::count(each)?.saturating_mul(team.ranks.len()),
        }
        let total = total.try_into().unwrap_or(Wide::MAX);
        let result = if self.is_in_place(operands.0) {
            total
        } else {
            counts.map_or(Ok(each), |counts| counts.at(team.me))?
        };
        self.combine(operands, (total, Some(result)), |with| Collective::ReduceScatter {
            blocks: counts.map(|_| blocks),
            with,
        })
    }

    /// The counts are those of the two buffers.
    #[inline(always)]
    fn combine(
        self,
        (sendbuf, recvbuf, of, op): Operands,
        (count, result): (Wide, Option<Wide>),
        what: impl FnOnce(Reduction) -> Collective,
    ) -> Result<Call> {
        let sent = self.data_if(!self.is_in_place(sendbuf), (sendbuf, count, of))?;
        let received = self.data_if(result.is_some(), (recvbuf, result.unwrap_or(0), of))?;
        self.call_apart(what(operation(self.state, op, of, count)?), sent, received)
    }

    pub(super) fn neighbour_allgather(self, ours: Triple, theirs: Blocks) -> Result<Call> {
        self.neighbours(theirs, |count| {
            let data = Payload::either_way(self.state, ours)?;
            let places = vec![0..data.buffer.len(); count];
            Ok((data, Some(places)))
        })
    }

    pub(super) fn neighbour_alltoall(self, ours: Blocks, theirs: Blocks) -> Result<Call> {
        self.neighbours(theirs, |count| ours.describe(self.state, count))
    }

    /// `ours` describes the data for so many destinations.
    fn neighbours(
        self,
        theirs: Blocks,
        ours: impl FnOnce(usize) -> Result<(Payload, super::blocks::Places)>,
    ) -> Result<Call> {
        let (entry, rank) = (self.entry()?, self.endpoint.rank.unwrap_or(Rank(0)));
        let topology = entry.topology()?;
        let (destinations, mut sources) = topology.neighbours(rank);
        let ((data, sent), (buffer, mut received)) =
            (ours(destinations.len())?, theirs.list(self.state, sources.len())?);
        // What a rank sends down an axis comes from above, even where the ranks above and below are the same.
        if topology.is_cartesian() {
            sources.chunks_mut(2).for_each(<[_]>::reverse);
            received.chunks_mut(2).for_each(<[_]>::reverse);
        }
        self.call(
            Collective::NeighbourAlltoall { destinations, sent, sources, received: Some(received) },
            Some(data),
            Some(buffer),
        )
    }
}

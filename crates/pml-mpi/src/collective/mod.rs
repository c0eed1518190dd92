//! The collectives, each blocking, non-blocking and persistent. The layer has the algorithms.

mod blocks;
mod calls;
mod operations;
mod team;
mod user;

use std::ffi::c_int;

use pml::raw::{Buffer, Queue};

use self::blocks::Blocks::{Even, Typed, Varying};
use self::calls::{Call, On};
pub(crate) use self::operations::predefined_operation;
pub(crate) use self::team::Team;
pub(crate) use self::user::UserOperation;
use crate::abi::*;
use crate::arguments::{Input, List, Memory, Ref};
use crate::comm::Origin;
use crate::export::export;
use crate::failure::Result;
use crate::info;
use crate::instance::{self, either, instance};
use crate::request::Lifetime;
use crate::state::state;

impl Call {
    /// A rank that only sends has its data read, and never written.
    #[inline(always)]
    fn buffers(&self) -> (Option<Buffer>, Buffer) {
        match (&self.sent, &self.received) {
            (Some(sent), Some(received)) => (Some(sent.buffer), received.buffer),
            (Some(only), None) | (None, Some(only)) => (None, only.buffer),
            (None, None) => (None, Buffer::EMPTY),
        }
    }

    #[inline(never)]
    fn run(&self, queue: Queue) -> Result<()> {
        let (data, buffer) = self.buffers();
        // SAFETY: the program has lent the memory for this call, which waits.
        unsafe {
            if instance::is_alone() {
                return instance::engine::<true, _>(
                    #[inline(always)]
                    |engine| Ok(engine.collective(queue, &self.what, data, buffer)?),
                );
            }
            Ok(either!(instance()?, pml => pml.collective_raw(queue, &self.what, data, buffer))?)
        }
    }
}

/// With `hints`, it is persistent.
fn start(comm: Handle, hints: Option<Handle>, make: &dyn Fn(On<'_>) -> Result<Call>) -> Result<Handle> {
    hints.map(info::hints).transpose()?;
    let (call, queue, origin) = check(comm, make)?;
    let ((data, buffer), lifetime) = (call.buffers(), hints.map_or(Lifetime::Once, |_| Lifetime::Persistent));
    // SAFETY: the program lends the memory as MPI says, and the request keeps its description.
    let request = instance()?.engine(|engine| unsafe {
        match lifetime {
            Lifetime::Once => engine.icollective(queue, &call.what, data, buffer),
            Lifetime::Persistent => engine.collective_init(queue, &call.what, data, buffer),
        }
    })?;
    let kept = [call.sent, call.received].map(|payload| payload?.kept);
    Ok(state(|state| state.publish_collective(request, origin, lifetime, kept)))
}

#[inline(always)]
fn check(comm: Handle, make: impl FnOnce(On<'_>) -> Result<Call>) -> Result<(Call, Queue, Origin)> {
    state(
        #[inline(always)]
        |state| {
            let endpoint = state.endpoint(comm)?;
            Ok((make(On { state, endpoint })?, endpoint.queue, endpoint.origin))
        },
    )
}

/// A collective's three forms, each with its large one. The communicator follows the arguments.
macro_rules! collectives {
    ($($($blocking:ident)|+, $($started:ident)|+, $($persistent:ident)|+ ($($argument:ident: $type:ty),* $(,)?) $make:expr;)*) => {
        export! {$(
            fn $($blocking)|+($($argument: $type,)* comm: MPI_Comm) on comm {
                let (call, queue, _) = check(comm, #[inline(always)] $make)?;
                call.run(queue)
            }

            fn $($started)|+($($argument: $type,)* comm: MPI_Comm, request: Ref<MPI_Request>) on comm {
                request.set(start(comm, None, &$make)?)
            }

            fn $($persistent)|+($($argument: $type,)* comm: MPI_Comm, info: MPI_Info, request: Ref<MPI_Request>) on comm {
                request.set(start(comm, Some(info), &$make)?)
            }
        )*}
    };
}

collectives! {
    Barrier, Ibarrier, Barrier_init () |on| on.barrier();

    Bcast | Bcast_c, Ibcast | Ibcast_c, Bcast_init | Bcast_init_c (buf: Memory, count: Int, of: MPI_Datatype, root: c_int)
        |on| on.broadcast((buf, count.into(), of), root);

    Gather | Gather_c, Igather | Igather_c, Gather_init | Gather_init_c (
        sendbuf: Input, sendcount: Int, sendtype: MPI_Datatype,
        recvbuf: Memory, recvcount: Int, recvtype: MPI_Datatype, root: c_int,
    ) |on| on.gather((sendbuf, sendcount.into(), sendtype), Even((recvbuf, recvcount.into(), recvtype)), root);

    Gatherv | Gatherv_c, Igatherv | Igatherv_c, Gatherv_init | Gatherv_init_c (
        sendbuf: Input, sendcount: Int, sendtype: MPI_Datatype,
        recvbuf: Memory, recvcounts: List<Int>, rdispls: List<Place>, recvtype: MPI_Datatype, root: c_int,
    ) |on| on.gather((sendbuf, sendcount.into(), sendtype), Varying(recvbuf, recvcounts.into(), rdispls.into(), recvtype), root);

    Scatter | Scatter_c, Iscatter | Iscatter_c, Scatter_init | Scatter_init_c (
        sendbuf: Input, sendcount: Int, sendtype: MPI_Datatype,
        recvbuf: Memory, recvcount: Int, recvtype: MPI_Datatype, root: c_int,
    ) |on| on.scatter(Even((sendbuf, sendcount.into(), sendtype)), (recvbuf, recvcount.into(), recvtype), root);

    Scatterv | Scatterv_c, Iscatterv | Iscatterv_c, Scatterv_init | Scatterv_init_c (
        sendbuf: Input, sendcounts: List<Int>, sdispls: List<Place>, sendtype: MPI_Datatype,
        recvbuf: Memory, recvcount: Int, recvtype: MPI_Datatype, root: c_int,
    ) |on| on.scatter(Varying(sendbuf, sendcounts.into(), sdispls.into(), sendtype), (recvbuf, recvcount.into(), recvtype), root);

    Allgather | Allgather_c, Iallgather | Iallgather_c, Allgather_init | Allgather_init_c (
        sendbuf: Input, sendcount: Int, sendtype: MPI_Datatype, recvbuf: Memory, recvcount: Int, recvtype: MPI_Datatype,
    ) |on| on.allgather((sendbuf, sendcount.into(), sendtype), Even((recvbuf, recvcount.into(), recvtype)));

    Allgatherv | Allgatherv_c, Iallgatherv | Iallgatherv_c, Allgatherv_init | Allgatherv_init_c (
        sendbuf: Input, sendcount: Int, sendtype: MPI_Datatype,
        recvbuf: Memory, recvcounts: List<Int>, rdispls: List<Place>, recvtype: MPI_Datatype,
    ) |on| on.allgather((sendbuf, sendcount.into(), sendtype), Varying(recvbuf, recvcounts.into(), rdispls.into(), recvtype));

    Alltoall | Alltoall_c, Ialltoall | Ialltoall_c, Alltoall_init | Alltoall_init_c (
        sendbuf: Input, sendcount: Int, sendtype: MPI_Datatype, recvbuf: Memory, recvcount: Int, recvtype: MPI_Datatype,
    ) |on| on.alltoall(Even((sendbuf, sendcount.into(), sendtype)), Even((recvbuf, recvcount.into(), recvtype)));

    Alltoallv | Alltoallv_c, Ialltoallv | Ialltoallv_c, Alltoallv_init | Alltoallv_init_c (
        sendbuf: Input, sendcounts: List<Int>, sdispls: List<Place>, sendtype: MPI_Datatype,
        recvbuf: Memory, recvcounts: List<Int>, rdispls: List<Place>, recvtype: MPI_Datatype,
    ) |on| on.alltoall(
        Varying(sendbuf, sendcounts.into(), sdispls.into(), sendtype),
        Varying(recvbuf, recvcounts.into(), rdispls.into(), recvtype),
    );

    Alltoallw | Alltoallw_c, Ialltoallw | Ialltoallw_c, Alltoallw_init | Alltoallw_init_c (
        sendbuf: Input, sendcounts: List<Int>, sdispls: List<Place>, sendtypes: List<MPI_Datatype>,
        recvbuf: Memory, recvcounts: List<Int>, rdispls: List<Place>, recvtypes: List<MPI_Datatype>,
    ) |on| on.alltoall(
        Typed(sendbuf, sendcounts.into(), sdispls.into(), sendtypes),
        Typed(recvbuf, recvcounts.into(), rdispls.into(), recvtypes),
    );

    Reduce | Reduce_c, Ireduce | Ireduce_c, Reduce_init | Reduce_init_c (
        sendbuf: Input, recvbuf: Memory, count: Int, of: MPI_Datatype, op: MPI_Op, root: c_int,
    ) |on| on.reduce((sendbuf, recvbuf, of, op), count.into(), root);

    Allreduce | Allreduce_c, Iallreduce | Iallreduce_c, Allreduce_init | Allreduce_init_c (
        sendbuf: Input, recvbuf: Memory, count: Int, of: MPI_Datatype, op: MPI_Op,
    ) |on| on.allreduce((sendbuf, recvbuf, of, op), count.into());

    Scan | Scan_c, Iscan | Iscan_c, Scan_init | Scan_init_c (
        sendbuf: Input, recvbuf: Memory, count: Int, of: MPI_Datatype, op: MPI_Op,
    ) |on| on.scan((sendbuf, recvbuf, of, op), count.into(), true);

    Exscan | Exscan_c, Iexscan | Iexscan_c, Exscan_init | Exscan_init_c (
        sendbuf: Input, recvbuf: Memory, count: Int, of: MPI_Datatype, op: MPI_Op,
    ) |on| on.scan((sendbuf, recvbuf, of, op), count.into(), false);

    Reduce_scatter_block | Reduce_scatter_block_c, Ireduce_scatter_block | Ireduce_scatter_block_c,
    Reduce_scatter_block_init | Reduce_scatter_block_init_c (
        sendbuf: Input, recvbuf: Memory, count: Int, of: MPI_Datatype, op: MPI_Op,
    ) |on| on.reduce_scatter((sendbuf, recvbuf, of, op), None, count.into());

    Reduce_scatter | Reduce_scatter_c, Ireduce_scatter | Ireduce_scatter_c,
    Reduce_scatter_init | Reduce_scatter_init_c (
        sendbuf: Input, recvbuf: Memory, counts: List<Int>, of: MPI_Datatype, op: MPI_Op,
    ) |on| on.reduce_scatter((sendbuf, recvbuf, of, op), Some(counts.into()), 0);

    Neighbor_allgather | Neighbor_allgather_c, Ineighbor_allgather | Ineighbor_allgather_c,
    Neighbor_allgather_init | Neighbor_allgather_init_c (
        sendbuf: Input, sendcount: Int, sendtype: MPI_Datatype, recvbuf: Memory, recvcount: Int, recvtype: MPI_Datatype,
    ) |on| on.neighbour_allgather((sendbuf, sendcount.into(), sendtype), Even((recvbuf, recvcount.into(), recvtype)));

    Neighbor_allgatherv | Neighbor_allgatherv_c, Ineighbor_allgatherv | Ineighbor_allgatherv_c,
    Neighbor_allgatherv_init | Neighbor_allgatherv_init_c (
        sendbuf: Input, sendcount: Int, sendtype: MPI_Datatype,
        recvbuf: Memory, recvcounts: List<Int>, rdispls: List<Place>, recvtype: MPI_Datatype,
    ) |on| on.neighbour_allgather(
        (sendbuf, sendcount.into(), sendtype),
        Varying(recvbuf, recvcounts.into(), rdispls.into(), recvtype),
    );

    Neighbor_alltoall | Neighbor_alltoall_c, Ineighbor_alltoall | Ineighbor_alltoall_c,
    Neighbor_alltoall_init | Neighbor_alltoall_init_c (
        sendbuf: Input, sendcount: Int, sendtype: MPI_Datatype, recvbuf: Memory, recvcount: Int, recvtype: MPI_Datatype,
    ) |on| on.neighbour_alltoall(Even((sendbuf, sendcount.into(), sendtype)), Even((recvbuf, recvcount.into(), recvtype)));

    Neighbor_alltoallv | Neighbor_alltoallv_c, Ineighbor_alltoallv | Ineighbor_alltoallv_c,
    Neighbor_alltoallv_init | Neighbor_alltoallv_init_c (
        sendbuf: Input, sendcounts: List<Int>, sdispls: List<Place>, sendtype: MPI_Datatype,
        recvbuf: Memory, recvcounts: List<Int>, rdispls: List<Place>, recvtype: MPI_Datatype,
    ) |on| on.neighbour_alltoall(
        Varying(sendbuf, sendcounts.into(), sdispls.into(), sendtype),
        Varying(recvbuf, recvcounts.into(), rdispls.into(), recvtype),
    );

    Neighbor_alltoallw | Neighbor_alltoallw_c, Ineighbor_alltoallw | Ineighbor_alltoallw_c,
    Neighbor_alltoallw_init | Neighbor_alltoallw_init_c (
        sendbuf: Input, sendcounts: List<Int>, sdispls: List<MPI_Aint>, sendtypes: List<MPI_Datatype>,
        recvbuf: Memory, recvcounts: List<Int>, rdispls: List<MPI_Aint>, recvtypes: List<MPI_Datatype>,
    ) |on| on.neighbour_alltoall(
        Typed(sendbuf, sendcounts.into(), sdispls.into(), sendtypes),
        Typed(recvbuf, recvcounts.into(), rdispls.into(), recvtypes),
    );
}

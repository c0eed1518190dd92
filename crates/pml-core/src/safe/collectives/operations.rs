//! The list of collectives. Each is a blocking method of [`Comm`], and a constructor of [`Collective`].

#![forbid(unsafe_code)]

use bytemuck::Pod;

use super::arguments::places;
use super::{Block, Collective, Data, InPlace, Operator};
use crate::backend::Backend;
use crate::raw::Collective::*;
use crate::safe::buffers::Contiguous;
use crate::safe::{Comm, RecvBuffer, Sharing};
use crate::{Dest, Rank, Result};

macro_rules! collectives {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) = $what:expr;)*) => {
        impl<D: Data<R::Item>, R: Contiguous + RecvBuffer> Collective<D, R> {$(
            #[doc = concat!("As [`Comm::", stringify!($name), "`].")]
            #[inline]
            pub fn $name(data: D, buffer: R $(, $argument: $type)*) -> Self {
                Self { what: $what, buffers: (data, buffer) }
            }
        )*}

        impl<B: Backend, S: Sharing> Comm<B, S> {$(
            $(#[$doc])*
            #[inline]
            pub fn $name<R>(&self, data: impl Data<R::Item>, buffer: &mut R $(, $argument: $type)*) -> Result<()>
            where
                R: Contiguous + RecvBuffer + ?Sized,
            {
                self.run(Collective::$name(data, buffer $(, $argument)*))
            }
        )*}
    };
}

fn listed(ranks: &[impl Into<Dest> + Copy]) -> Vec<Option<Rank>> {
    ranks.iter().map(|&rank| if let Dest::Rank(rank) = rank.into() { Some(rank) } else { None }).collect()
}

collectives! {
    /// Each rank's `data` becomes its block of the root's `buffer`. The other ranks' buffers are ignored, but in place they
    /// hold those ranks' data.
    #[doc(alias = "MPI_Gather")]
    fn gather(root: impl Into<Rank>) = Gather { root: root.into(), blocks: None };

    /// The same with a [`Block`] for each rank, which only the root need give.
    #[doc(alias = "MPI_Gatherv")]
    fn gatherv(blocks: &[impl Block], root: impl Into<Rank>) = Gather { root: root.into(), blocks: places::<R::Item>(blocks) };

    /// Each block of the root's `data` becomes its rank's `buffer`. The other ranks' data is ignored. In place, the root's
    /// buffer holds all the blocks, and stays as it is.
    #[doc(alias = "MPI_Scatter")]
    fn scatter(root: impl Into<Rank>) = Scatter { root: root.into(), blocks: None };

    /// The same with a [`Block`] for each rank, which only the root need give.
    #[doc(alias = "MPI_Scatterv")]
    fn scatterv(blocks: &[impl Block], root: impl Into<Rank>) = Scatter { root: root.into(), blocks: places::<R::Item>(blocks) };

    /// Each rank's `data` becomes its block of every rank's `buffer`.
    #[doc(alias = "MPI_Allgather")]
    fn allgather() = Allgather { blocks: None };

    /// The same with a [`Block`] for each rank.
    #[doc(alias = "MPI_Allgatherv")]
    fn allgatherv(blocks: &[impl Block]) = Allgather { blocks: places::<R::Item>(blocks) };

    /// Block `i` of `data` goes to rank `i`, and block `i` of `buffer` comes from it.
    #[doc(alias = "MPI_Alltoall")]
    fn alltoall() = Alltoall { sent: None, received: None };

    /// The same with a [`Block`] of each buffer for each rank. In place, `sent` is ignored.
    #[doc(alias = "MPI_Alltoallv")]
    fn alltoallv(sent: &[impl Block], received: &[impl Block]) =
        Alltoall { sent: places::<R::Item>(sent), received: places::<R::Item>(received) };

    /// Block `i` of `data` goes to `destinations[i]`, and block `i` of `buffer` comes from `sources[i]`. A rank may be listed
    /// twice, and `None` is the null process. Every rank of the communicator must call it, and none in place.
    #[doc(alias = "MPI_Neighbor_alltoall")]
    fn neighbour_alltoall(destinations: &[impl Into<Dest> + Copy], sources: &[impl Into<Dest> + Copy]) =
        NeighbourAlltoall { destinations: listed(destinations), sent: None, sources: listed(sources), received: None };

    /// The same with a [`Block`] for each neighbour. Those that are sent may overlap, or all be the same.
    #[doc(alias("MPI_Neighbor_alltoallv", "MPI_Neighbor_allgather", "MPI_Neighbor_allgatherv"))]
    fn neighbour_alltoallv(
        destinations: &[impl Into<Dest> + Copy], sent: &[impl Block],
        sources: &[impl Into<Dest> + Copy], received: &[impl Block]
    ) = NeighbourAlltoall {
        destinations: listed(destinations), sent: places::<R::Item>(sent),
        sources: listed(sources), received: places::<R::Item>(received),
    };

    /// Combines all ranks' `data`, element by element, into the root's `buffer`. The other ranks' buffers are left alone.
    #[doc(alias = "MPI_Reduce")]
    fn reduce(with: impl Operator<R::Item>, root: impl Into<Rank>) = Reduce { root: root.into(), with: with.reduction() };

    /// Combines all ranks' `data`, element by element, into every rank's `buffer`. All get the same bits, in every run.
    #[doc(alias = "MPI_Allreduce")]
    fn allreduce(with: impl Operator<R::Item>) = Allreduce { with: with.reduction() };

    /// Combines all ranks' `data`, and gives each rank one equal block of the result: in place, at the front of its buffer.
    #[doc(alias = "MPI_Reduce_scatter_block")]
    fn reduce_scatter(with: impl Operator<R::Item>) = ReduceScatter { blocks: None, with: with.reduction() };

    /// The same with a number of elements for each rank.
    #[doc(alias = "MPI_Reduce_scatter")]
    fn reduce_scatterv(counts: &[usize], with: impl Operator<R::Item>) =
        ReduceScatter { blocks: places::<R::Item>(counts), with: with.reduction() };

    /// Gives each rank the combination of the `data` of the ranks from 0 to itself.
    #[doc(alias = "MPI_Scan")]
    fn scan(with: impl Operator<R::Item>) = Scan { with: with.reduction() };

    /// The same without its own. Rank 0's buffer is left alone.
    #[doc(alias = "MPI_Exscan")]
    fn exclusive_scan(with: impl Operator<R::Item>) = ExclusiveScan { with: with.reduction() };
}

impl Collective<InPlace, [u8; 0]> {
    /// As [`Comm::barrier`].
    #[inline]
    pub fn barrier() -> Self {
        Self { what: Barrier, buffers: (InPlace, []) }
    }
}

impl<R: Contiguous + RecvBuffer> Collective<InPlace, R> {
    /// As [`Comm::broadcast`].
    #[inline]
    pub fn broadcast(buffer: R, root: impl Into<Rank>) -> Self {
        Self { what: Broadcast { root: root.into() }, buffers: (InPlace, buffer) }
    }
}

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Returns once every rank has called it.
    #[doc(alias = "MPI_Barrier")]
    pub fn barrier(&self) -> Result<()> {
        self.run(Collective::barrier())
    }

    /// The root's `buffer` becomes every rank's.
    #[inline]
    #[doc(alias = "MPI_Bcast")]
    pub fn broadcast<R: Contiguous + RecvBuffer + ?Sized>(
        &self,
        buffer: &mut R,
        root: impl Into<Rank>,
    ) -> Result<()> {
        self.run(Collective::broadcast(buffer, root))
    }

    /// [`allreduce`](Self::allreduce) for one value.
    #[inline]
    pub fn allreduce_value<T: Pod>(&self, value: T, with: impl Operator<T>) -> Result<T> {
        let mut result = [value];
        self.allreduce([value], &mut result, with).map(|()| result[0])
    }

    /// Every rank's values, in rank order, however many each has.
    pub(in crate::safe) fn allgather_lists<T: Pod>(&self, ours: &[T]) -> Result<Vec<Vec<T>>> {
        let mut counts = vec![0; self.size() as usize];
        self.allgather(ours.len(), &mut counts)?;
        let mut all = vec![T::zeroed(); counts.iter().sum()];
        self.allgatherv(ours, &mut all, &counts)?;
        let mut all = all.into_iter();
        Ok(counts.into_iter().map(|count| all.by_ref().take(count).collect()).collect())
    }
}

//! Cartesian grids. The last coordinate runs fastest.

use std::ffi::c_int;

use super::{Topology, create, intra, place, topology};
use crate::abi::*;
use crate::arguments::{Array, List, Ref, or_undefined};
use crate::comm::refuse_rank;
use crate::export::export;
use crate::failure::{Result, ensure, failure};

#[derive(Clone)]
pub(crate) struct Grid {
    sizes: Vec<c_int>,
    /// 1 for each axis that wraps round, and otherwise 0.
    periods: Vec<c_int>,
}

/// How many ranks a grid has, if no size is negative and that fits.
pub(crate) fn volume(sizes: &[c_int]) -> Option<c_int> {
    sizes.iter().try_fold(1, |volume: c_int, &size| volume.checked_mul(size).filter(|_| size >= 0))
}

pub(crate) fn coordinates(sizes: &[c_int], mut rank: c_int) -> Vec<c_int> {
    let mut coordinates = sizes.to_vec();
    for size in coordinates.iter_mut().rev() {
        (*size, rank) = (rank % *size, rank / *size);
    }
    coordinates
}

impl Grid {
    /// With how many ranks it has.
    fn new(dimensions: c_int, sizes: List<c_int>, periods: List<c_int>) -> Result<(Self, c_int)> {
        ensure!(dimensions >= 0, ERR_DIMS, "a grid cannot have {dimensions} dimensions");
        let (sizes, periods) = (sizes.read(dimensions)?.to_vec(), periods.read(dimensions)?);
        let volume =
            volume(&sizes).ok_or_else(|| failure!(ERR_DIMS, "a grid cannot have the sizes {sizes:?}"))?;
        Ok((Self { sizes, periods: periods.iter().map(|&period| (period != 0).into()).collect() }, volume))
    }

    /// A communicator's, and our rank.
    fn of(comm: Handle) -> Result<(Self, c_int)> {
        let (found, rank) = topology(comm)?;
        let Topology::Cartesian(grid) = &*found else {
            return Err(failure!(ERR_TOPOLOGY, "the topology is not Cartesian"));
        };
        Ok((grid.clone(), rank))
    }

    /// `None` beyond an edge.
    fn rank_at(&self, coordinates: impl Iterator<Item = Wide>) -> Option<c_int> {
        coordinates.zip(&self.sizes).zip(&self.periods).try_fold(0, |rank, ((at, &size), &period)| {
            let within = at.rem_euclid(size.into());
            (period != 0 || within == at).then(|| rank * size + within as c_int)
        })
    }

    fn shifted(&self, rank: c_int, axis: usize, distance: Wide) -> c_int {
        let moved = |(index, at): (usize, c_int)| Wide::from(at) + if index == axis { distance } else { 0 };
        self.rank_at(coordinates(&self.sizes, rank).into_iter().enumerate().map(moved)).unwrap_or(PROC_NULL)
    }

    pub(super) fn neighbours(&self, rank: c_int) -> Vec<c_int> {
        (0..self.sizes.len())
            .flat_map(|axis| [-1, 1].map(|distance| self.shifted(rank, axis, distance)))
            .collect()
    }
}

export! {
    fn Cart_create(
        parent: MPI_Comm, dimensions: c_int, sizes: List<c_int>, periods: List<c_int>, _reorder: c_int, new: Ref<MPI_Comm>,
    ) on parent {
        let (old, (grid, volume)) = (intra(parent)?, Grid::new(dimensions, sizes, periods)?);
        create(parent, place(&old, volume)?.map(|_| 0), Topology::Cartesian(grid), new)
    }

    fn Cart_map(of: MPI_Comm, dimensions: c_int, sizes: List<c_int>, periods: List<c_int>, rank: Ref<c_int>) on of {
        rank.set(or_undefined::<c_int>(place(&*intra(of)?, Grid::new(dimensions, sizes, periods)?.1)?))
    }

    fn Cart_sub(parent: MPI_Comm, kept: List<c_int>, new: Ref<MPI_Comm>) on parent {
        let (grid, rank) = Grid::of(parent)?;
        let kept = kept.read(grid.sizes.len() as Wide)?;
        let keep = |values: &[c_int]| values.iter().zip(kept).filter(|&(_, &kept)| kept != 0).map(|(&value, _)| value).collect();
        let corner = coordinates(&grid.sizes, rank).into_iter().zip(kept).map(|(at, &kept)| if kept == 0 { at.into() } else { 0 });
        let part = Grid { sizes: keep(&grid.sizes), periods: keep(&grid.periods) };
        create(parent, grid.rank_at(corner).map(|corner| corner as u32), Topology::Cartesian(part), new)
    }

    fn Cartdim_get(of: MPI_Comm, dimensions: Ref<c_int>) on of {
        dimensions.set(Grid::of(of)?.0.sizes.len() as c_int)
    }

    fn Cart_get(of: MPI_Comm, room: c_int, sizes: Array<c_int>, periods: Array<c_int>, ours: Array<c_int>) on of {
        let (grid, rank) = Grid::of(of)?;
        sizes.fill(&grid.sizes, room).and(periods.fill(&grid.periods, room)).and(ours.fill(&coordinates(&grid.sizes, rank), room))
    }

    fn Cart_coords(of: MPI_Comm, rank: c_int, room: c_int, found: Array<c_int>) on of {
        let sizes = Grid::of(of)?.0.sizes;
        let size = sizes.iter().product();
        if (0..size).contains(&rank) { found.fill(&coordinates(&sizes, rank), room) } else { Err(refuse_rank(rank, size as u32)) }
    }

    fn Cart_rank(of: MPI_Comm, at: List<c_int>, rank: Ref<c_int>) on of {
        let (grid, _) = Grid::of(of)?;
        let at = at.read(grid.sizes.len() as Wide)?;
        let found = grid.rank_at(at.iter().map(|&at| at.into()));
        rank.set(found.ok_or_else(|| failure!(ERR_ARG, "{at:?} is outside a grid of {:?}", grid.sizes))?)
    }

    fn Cart_shift(of: MPI_Comm, axis: c_int, distance: c_int, source: Ref<c_int>, dest: Ref<c_int>) on of {
        let (grid, rank) = Grid::of(of)?;
        ensure!((axis as usize) < grid.sizes.len(), ERR_ARG, "a grid of {:?} has no axis {axis}", grid.sizes);
        let shifted = |distance: Wide| grid.shifted(rank, axis as usize, distance);
        source.set(shifted(-Wide::from(distance))).and(dest.set(shifted(distance.into())))
    }
}

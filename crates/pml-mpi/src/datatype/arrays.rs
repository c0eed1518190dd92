//! Parts of an array of any dimension: a subarray, and one rank's share of a distributed array.

use std::ffi::c_int;

use super::constructors::publish;
use super::{Contents, Typemap, datatype, product};
use crate::abi::*;
use crate::arguments::{List, Ref};
use crate::export::export;
use crate::failure::{Result, ensure, failure};

/// The elements that are taken along one dimension: blocks of `len` from `first` on, each `period` after the last. The
/// dimension's end may cut the last short.
struct Axis {
    size: Wide,
    first: Wide,
    len: Wide,
    period: Wide,
}

impl Axis {
    fn within(size: Wide, len: Wide, first: Wide) -> Result<Self> {
        let fits = (0..=size).contains(&len) && (0..=size - len).contains(&first);
        ensure!(size > 0 && fits, ERR_ARG, "{len} elements from {first} on do not lie within {size}");
        Ok(Self { size, first, len, period: size })
    }

    /// The share of the rank at `place` among `ranks`.
    fn dealt(size: Wide, (distribution, block): (c_int, c_int), place: Wide, ranks: Wide) -> Result<Self> {
        ensure!(size > 0, ERR_ARG, "a dimension has {size} elements");
        let (even, chosen) =
            ((size - 1) / ranks + 1, (block != DISTRIBUTE_DFLT_DARG).then_some(Wide::from(block)));
        let len = match distribution {
            DISTRIBUTE_NONE => even,
            DISTRIBUTE_BLOCK => chosen.unwrap_or(even),
            DISTRIBUTE_CYCLIC => chosen.unwrap_or(1),
            _ => return Err(failure!(ERR_ARG, "{distribution} is no distribution")),
        };
        let least = if distribution == DISTRIBUTE_BLOCK { even } else { 1 };
        ensure!(len >= least, ERR_ARG, "blocks of {len} cannot deal {size} elements to {ranks} ranks");
        Ok(Self { size, first: product(place, len)?.min(size), len, period: product(ranks, len)? })
    }
}

/// The axes are in the order of the program's lists.
fn array(element: &Typemap, mut axes: Vec<Axis>, order: c_int) -> Result<Typemap> {
    ensure!(matches!(order, ORDER_C | ORDER_FORTRAN), ERR_ARG, "{order} is no order");
    if order == ORDER_C {
        axes.reverse();
    }
    let (mut part, mut stride) = (element.clone(), element.extent());
    for Axis { size, first, len, period } in axes {
        let (whole, periods) = (product(size, stride)?, (size - first) / period);
        let last = first + periods * period;
        let blocks = part
            .repeat(len.min(size) as usize, stride)?
            .repeat(periods as usize, period.min(size) * stride)?;
        let rest = part.repeat(len.min(size - last) as usize, stride)?;
        (part, stride) = (Typemap::joined(&[(first * stride, blocks), (last * stride, rest)])?, whole);
    }
    part.basic = element.basic;
    part.resized(0, stride)
}

export! {
    fn Type_create_subarray | Type_create_subarray_c(
        rank: c_int, sizes: List<Int>, subsizes: List<Int>, starts: List<Int>, order: c_int, old: MPI_Datatype,
        new: Ref<MPI_Datatype>,
    ) {
        ensure!(rank > 0, ERR_DIMS, "an array cannot have {rank} dimensions");
        let (sizes, subsizes, starts, old) = (sizes.read(rank)?, subsizes.read(rank)?, starts.read(rank)?, datatype(old)?);
        let axes = (0..sizes.len()).map(|axis| Axis::within(sizes[axis].into(), subsizes[axis].into(), starts[axis].into()));
        let made = array(&old.typemap, axes.collect::<Result<_>>()?, order)?;
        let contents = Contents::of::<Int>(COMBINER_SUBARRAY, [old]).integers(&[rank]);
        publish(made, contents.counts(sizes).counts(subsizes).counts(starts).integers(&[order]), new)
    }

    fn Type_create_darray | Type_create_darray_c(
        size: c_int, rank: c_int, dimensions: c_int, sizes: List<Int>, distributions: List<c_int>, blocks: List<c_int>,
        grid: List<c_int>, order: c_int, old: MPI_Datatype, new: Ref<MPI_Datatype>,
    ) {
        ensure!(dimensions > 0, ERR_DIMS, "an array cannot have {dimensions} dimensions");
        ensure!((0..size).contains(&rank), ERR_RANK, "there is no rank {rank} among {size}");
        let (sizes, distributions) = (sizes.read(dimensions)?, distributions.read(dimensions)?);
        let (blocks, grid, old) = (blocks.read(dimensions)?, grid.read(dimensions)?, datatype(old)?);
        ensure!(crate::topology::volume(grid) == Some(size), ERR_ARG, "a grid of {grid:?} does not have {size} ranks");
        let axes = crate::topology::coordinates(grid, rank).into_iter().enumerate().map(|(axis, place)| {
            Axis::dealt(sizes[axis].into(), (distributions[axis], blocks[axis]), place.into(), grid[axis].into())
        });
        let made = array(&old.typemap, axes.collect::<Result<_>>()?, order)?;
        let contents = Contents::of::<Int>(COMBINER_DARRAY, [old]).integers(&[size, rank, dimensions]).counts(sizes);
        publish(made, contents.integers(distributions).integers(blocks).integers(grid).integers(&[order]), new)
    }
}

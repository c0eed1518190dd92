//! What a schedule is made from. Every length and offset is in bytes.

use std::ops::Range;

/// One rank's call.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// Ours. It and any root must be below `size`.
    pub rank: u32,
    /// How many ranks take part.
    pub size: u32,
    /// Whether there is only one buffer, the output, as with `MPI_IN_PLACE`. Where the operation has a root, only the
    /// root's counts.
    pub in_place: bool,
    /// What to do.
    pub operation: Operation<'a>,
}

/// MPI's collectives. One with [`Blocks::Listed`] is the `v` form, and must then be so on every rank.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Operation<'a> {
    /// Nobody leaves before all have entered.
    Barrier,
    /// The root's output becomes everyone's.
    Broadcast { root: u32, len: usize },
    /// Each rank's input of `len` becomes its block of the root's output. Only the root's list is read.
    Gather { root: u32, len: usize, blocks: Blocks<'a> },
    /// The reverse. In place, the root's blocks are in its output, and its own stays there.
    Scatter { root: u32, len: usize, blocks: Blocks<'a> },
    /// Each rank's input of `len` becomes its block of everyone's output.
    Allgather { len: usize, blocks: Blocks<'a> },
    /// Each block of the input goes to its rank. In place, `received` describes both.
    Alltoall { sent: Blocks<'a>, received: Blocks<'a> },
    /// The same with lists of ranks, which may repeat, and may hold [`NOBODY`]. It has no form in place.
    Neighbours { destinations: &'a [u32], sent: Blocks<'a>, sources: &'a [u32], received: Blocks<'a> },
    /// The inputs are combined, element by element, into the root's output.
    Reduce { root: u32, len: usize, elements: Elements },
    /// The same, into everyone's.
    Allreduce { len: usize, elements: Elements },
    /// The same, and each rank gets its block at the front of its output. The blocks must follow one another from 0.
    ReduceScatter { blocks: Blocks<'a>, elements: Elements },
    /// Each rank gets the combination of the inputs up to its own.
    Scan { len: usize, elements: Elements },
    /// The same without its own. Rank 0's output is left alone.
    ExclusiveScan { len: usize, elements: Elements },
}

/// A neighbour that is not there, as at a grid's edge. Its block is passed over.
pub const NOBODY: u32 = u32::MAX;

/// Where each rank's block is in a buffer.
#[derive(Clone, Copy, Debug)]
pub enum Blocks<'a> {
    /// All have this length, and follow one another.
    Even(usize),
    /// Each has its own place.
    Listed(&'a [Range<usize>]),
}

impl Blocks<'_> {
    /// The place of one.
    #[inline]
    pub fn at(self, index: u32) -> Range<usize> {
        match self {
            Self::Even(len) => index as usize * len..(index as usize + 1) * len,
            Self::Listed(places) => places[index as usize].clone(),
        }
    }

    /// The length of several together.
    pub(crate) fn total(self, indices: Range<u32>) -> usize {
        match self {
            Self::Even(len) => indices.len() * len,
            Self::Listed(_) => indices.map(|index| self.at(index).len()).sum(),
        }
    }
}

/// What a reduction combines. Its operation must be associative.
#[derive(Clone, Copy, Debug)]
pub struct Elements {
    /// The length of one, which is not zero. Data is cut only between them.
    pub size: usize,
    /// Whether they may be combined in any order.
    pub commute: bool,
}

/// The lengths from which the algorithms for long data take over. Every rank must have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Thresholds {
    /// A broadcast's.
    pub long_broadcast: usize,
    /// The input of a reduction.
    pub long_reduction: usize,
    /// One rank's block in a gather, a scatter or an allgather, and in the ring of an allreduce.
    pub long_block: usize,
    /// One block of an all-to-all, or of a reduce-scatter.
    pub long_alltoall: usize,
    /// Data that is longer than this moves in segments of this length and one element.
    pub segment: usize,
    /// Whether the ranks take turns on too few cores. A round then costs each a trip through the scheduler, and a message
    /// next to nothing, so algorithms with fewer rounds are chosen. They give the same bits.
    pub is_crowded: bool,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            long_broadcast: 512 << 10,
            long_reduction: 16 << 10,
            long_block: 4 << 10,
            long_alltoall: 256,
            segment: 512 << 10,
            is_crowded: false,
        }
    }
}

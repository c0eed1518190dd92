//! Reduce-scatter: an allreduce for short blocks, and pairwise exchanges for long ones.

use crate::planner::Planner;
use crate::{Area, Blocks, Elements, Span};

impl Planner<'_> {
    pub(crate) fn reduce_scatter(&mut self, blocks: Blocks<'_>, elements: Elements) {
        let (total, ours) = (blocks.total(0..self.size), blocks.at(self.rank));
        let front = Area::Output.span(0..ours.len());
        let limits = self.thresholds;
        if total < limits.long_reduction.max(limits.long_alltoall.saturating_mul(self.size as usize)) {
            let (all, input) = (self.reserve(total), self.input().span(0..total));
            self.allreduce(elements, input, all);
            return self.copy(all.part(ours), front);
        }
        // In place, the front is another rank's block until that has been sent.
        let result = if self.in_place { Area::Output.span(ours) } else { front };
        let longest = (0..self.size).map(|rank| blocks.at(rank).len()).max().unwrap_or(0);
        let input = self.input();
        for bytes in self.segments(longest, elements.size) {
            let segment = |block: Span| block.part(bytes.start.min(block.len)..bytes.end.min(block.len));
            self.combine_pairwise(|rank| segment(input.span(blocks.at(rank))), segment(result));
            self.release();
        }
        self.copy(result, front);
    }

    /// The others' data comes from the rank below ours downwards, round the ring. So that of the ranks above is combined
    /// apart, and joins from the right at the end.
    fn combine_pairwise(&mut self, data_for: impl Fn(u32) -> Span, result: Span) {
        let (mut ours, uppers) = (data_for(self.rank), self.reserve(result.len));
        for distance in 1..self.size {
            let (dest, source) = (self.above(distance), self.below(distance));
            let send = (dest, data_for(dest));
            if source < self.rank {
                self.recv_and_combine(source, std::mem::replace(&mut ours, result), result, Some(send));
            } else if source == self.size - 1 {
                self.sendrecv(send, (source, uppers));
            } else {
                let theirs = self.spare(result.len);
                self.sendrecv(send, (source, theirs));
                self.combine(theirs, uppers, uppers);
            }
        }
        if self.rank == self.size - 1 { self.copy(ours, result) } else { self.combine(ours, uppers, result) }
    }
}

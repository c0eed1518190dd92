//! Allgather: Bruck's algorithm for short blocks, and a ring for long ones.

use std::ops::Range;

use crate::planner::{Planner, doublings};
use crate::{Area, Blocks, Span};

impl Planner<'_> {
    pub(crate) fn allgather(&mut self, len: usize, blocks: Blocks<'_>) {
        let block = |rank: u32| Area::Output.span(blocks.at(rank));
        let ours = if self.in_place { block(self.rank) } else { Area::Input.span(0..len) };
        let total = blocks.total(0..self.size);
        let is_long = total >= self.thresholds.long_block.saturating_mul(self.size as usize);
        match self.hosts {
            Some(hosts) if is_long => return self.ring_allgather_by_host(hosts, ours, block),
            Some(hosts) => return self.short_allgather_by_host(hosts, ours, blocks),
            // Up to three ranks, the ring has no more rounds.
            None if is_long || self.size <= 3 => return self.ring_allgather(ours, block),
            None => {}
        }
        // Listed blocks may lie anywhere, so they are gathered side by side and then put in their places.
        let all =
            if let Blocks::Even(_) = blocks { Area::Output.span(0..total) } else { self.reserve(total) };
        let run = |ranks: Range<u32>| all.part(blocks.total(0..ranks.start)..blocks.total(0..ranks.end));
        self.copy(ours, run(self.rank..self.rank + 1));
        self.bruck_allgather(run);
        if all.area == Area::Scratch {
            self.put_in_places(all, (0..self.size).map(block));
        }
    }

    /// Copies out blocks that lie side by side.
    pub(crate) fn put_in_places(&mut self, all: Span, places: impl Iterator<Item = Span>) {
        let mut start = 0;
        for into in places {
            self.copy(all.part(start..start + into.len), into);
            start += into.len;
        }
    }

    /// Each round doubles the run of blocks that a rank has, from its own up. A run that wraps round goes as two
    /// messages, which spares the usual rotation at the end.
    pub(crate) fn bruck_allgather(&mut self, run: impl Fn(Range<u32>) -> Span) {
        let size = self.size;
        for distance in doublings(size) {
            let count = distance.min(size - distance);
            let runs_from = |first: u32| {
                let halves = [first..size.min(first + count), 0..(first + count).saturating_sub(size)];
                halves.into_iter().filter(|ranks| !ranks.is_empty()).map(&run)
            };
            let (dest, source) = (self.below(distance), self.above(distance));
            runs_from(source).for_each(|into| self.recv(source, into));
            runs_from(self.rank).for_each(|data| self.send(dest, data));
            self.wait();
        }
    }

    /// In each round a rank passes on the block that it has just got. Its own is copied while that is on its way.
    pub(crate) fn ring_allgather(&mut self, ours: Span, block: impl Fn(u32) -> Span) {
        let mut latest = ours;
        for distance in 1..self.size {
            self.wait();
            let into = block(self.below(distance));
            self.recv(self.below(1), into);
            self.send(self.above(1), std::mem::replace(&mut latest, into));
        }
        self.copy(ours, block(self.rank));
    }
}

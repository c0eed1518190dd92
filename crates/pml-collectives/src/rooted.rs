//! Broadcast, gather and scatter.

use std::ops::Range;

use crate::planner::Planner;
use crate::tree::{Edge, Tree};
use crate::{Area, Blocks, Span};

/// Up to this many ranks, a tree saves no round.
const FEW: u32 = 3;

impl Planner<'_> {
    pub(crate) fn tree(&self, root: u32) -> Tree {
        Tree { rank: self.rank, size: self.size, root }
    }

    pub(crate) fn broadcast(&mut self, root: u32, len: usize) {
        if let Some(hosts) = self.hosts {
            return self.broadcast_by_host(hosts, root, len);
        }
        let data = Area::Output.span(0..len);
        match self.prefers_star() {
            true if self.rank == root => self.for_each_other(|planner, rank| planner.send(rank, data)),
            true => self.recv(root, data),
            false if len >= self.thresholds.long_broadcast && self.size > FEW => {
                self.pipelined_broadcast(root, len)
            }
            false => self.hand_down(root, |_| data),
        }
    }

    /// Down the binomial tree. Each edge carries the `part` for its subtree.
    pub(crate) fn hand_down(&mut self, root: u32, part: impl Fn(Range<u32>) -> Span) {
        for edge in self.tree(root).downwards() {
            match edge {
                Edge::Parent(parent, ranks) => {
                    self.recv(parent, part(ranks));
                    self.wait();
                }
                Edge::Child(child, ranks) => self.send(child, part(ranks)),
            }
        }
    }

    /// The reverse.
    pub(crate) fn hand_up(&mut self, root: u32, part: impl Fn(Range<u32>) -> Span) {
        self.tree(root).upwards(|edge| match edge {
            Edge::Child(child, ranks) => self.recv(child, part(ranks)),
            Edge::Parent(parent, ranks) => {
                self.wait();
                self.send(parent, part(ranks));
            }
        });
    }

    /// Down a binary tree, so that no rank sends the data more than twice. A segment leaves while the next comes.
    fn pipelined_broadcast(&mut self, root: u32, len: usize) {
        let (size, place) = (self.size, self.below(root));
        let rank_at = |place: u32| (place + root) % size;
        for segment in self.segments_of_bytes(len).map(|bytes| Area::Output.span(bytes)) {
            if place > 0 {
                self.recv(rank_at((place - 1) / 2), segment);
            }
            self.wait();
            (2 * place + 1..size.min(2 * place + 3)).for_each(|child| self.send(rank_at(child), segment));
        }
    }

    pub(crate) fn gather(&mut self, root: u32, len: usize, blocks: Blocks<'_>) {
        let ours = Area::Input.span(0..len);
        if self.rank == root && !self.in_place {
            self.copy(ours, Area::Output.span(blocks.at(root)));
        }
        if let Some(part) = self.subtree_blocks(root, ours, (Area::Output, blocks)) {
            if self.rank != root {
                self.copy(ours, part(self.rank..self.rank + 1));
            }
            self.hand_up(root, part);
        } else if self.rank == root {
            self.for_each_other(|planner, rank| planner.recv(rank, Area::Output.span(blocks.at(rank))));
        } else {
            self.send(root, ours);
        }
    }

    pub(crate) fn scatter(&mut self, root: u32, len: usize, blocks: Blocks<'_>) {
        let (ours, all) = (Area::Output.span(0..len), self.input());
        if let Some(part) = self.subtree_blocks(root, ours, (all, blocks)) {
            self.hand_down(root, &part);
            if self.rank != root {
                self.copy(part(self.rank..self.rank + 1), ours);
            }
        } else if self.rank == root {
            self.for_each_other(|planner, rank| planner.send(rank, all.span(blocks.at(rank))));
        } else {
            self.recv(root, ours);
        }
        if self.rank == root && !self.in_place {
            self.copy(all.span(blocks.at(root)), ours);
        }
    }

    /// If the blocks go by the tree, where this rank has those of a part of its subtree. Listed blocks cannot, since
    /// only the root knows their lengths.
    fn subtree_blocks(
        &mut self,
        root: u32,
        ours: Span,
        (all, blocks): (Area, Blocks<'_>),
    ) -> Option<impl Fn(Range<u32>) -> Span + use<>> {
        let Blocks::Even(at_root) = blocks else { return None };
        let each = if self.rank == root { at_root } else { ours.len };
        (self.is_short(each) && self.size > FEW && !self.prefers_star()).then(|| {
            let subtree = self.tree(root).subtree();
            let held = match subtree.len() {
                count if self.rank == root => all.span(0..count * each),
                1 => ours,
                count => self.reserve(count * each),
            };
            let offset = move |rank: u32| (rank - subtree.start) as usize * each;
            move |ranks: Range<u32>| held.part(offset(ranks.start)..offset(ranks.end))
        })
    }

    fn for_each_other(&mut self, start: impl Fn(&mut Self, u32)) {
        self.in_windows(self.size - 1, |planner, index| start(planner, planner.above(index + 1)));
    }
}

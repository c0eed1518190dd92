//! The binomial tree, made by halving the range of ranks.
//!
//! The root leads the half that it is in, and the other half's first rank is its child. So whatever the root, every
//! subtree is a run of ranks: a gather needs no rotation, and a reduction keeps rank order.

use std::ops::Range;

/// One of a rank's edges, and the subtree that hangs from it.
pub(crate) enum Edge {
    Parent(u32, Range<u32>),
    Child(u32, Range<u32>),
}

#[derive(Clone, Copy)]
pub(crate) struct Tree {
    pub(crate) rank: u32,
    pub(crate) size: u32,
    pub(crate) root: u32,
}

impl Tree {
    /// The parent, and then the children from the largest.
    #[inline]
    pub(crate) fn downwards(self) -> impl Iterator<Item = Edge> {
        let (mut ranks, mut leader) = (0..self.size, self.root);
        std::iter::from_fn(move || {
            while ranks.len() > 1 {
                let middle = ranks.start.midpoint(ranks.end);
                let (lower, upper) = (ranks.start..middle, middle..ranks.end);
                let (near, far) = if leader < middle { (lower, upper) } else { (upper, lower) };
                if far.contains(&self.rank) {
                    let parent = std::mem::replace(&mut leader, far.start);
                    ranks = far.clone();
                    if leader == self.rank {
                        return Some(Edge::Parent(parent, far));
                    }
                } else {
                    ranks = near;
                    if leader == self.rank {
                        return Some(Edge::Child(far.start, far));
                    }
                }
            }
            None
        })
    }

    /// The same in reverse.
    pub(crate) fn upwards(self, mut visit: impl FnMut(Edge)) {
        fn reverse(mut edges: impl Iterator<Item = Edge>, visit: &mut impl FnMut(Edge)) {
            if let Some(edge) = edges.next() {
                reverse(edges, visit);
                visit(edge);
            }
        }
        reverse(self.downwards(), &mut visit);
    }

    /// This rank and all below it.
    pub(crate) fn subtree(self) -> Range<u32> {
        match self.downwards().next() {
            Some(Edge::Parent(_, ranks)) => ranks,
            _ => 0..self.size,
        }
    }
}

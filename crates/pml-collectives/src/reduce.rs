//! Reduce and allreduce: a tree or recursive doubling for short data, and Rabenseifner's algorithm or a ring for long.

use crate::planner::{Planner, cut, doublings};
use crate::tree::Edge;
use crate::{Area, Elements, Span};

/// The ranks as a power of two of *places*. Each of the first few places is a pair of ranks, of which one plays.
#[derive(Clone, Copy)]
struct Hypercube {
    places: u32,
    pairs: u32,
    /// `None` if all get the result.
    root: Option<u32>,
}

impl Hypercube {
    fn new(size: u32, root: Option<u32>) -> Self {
        let places = 1 << size.ilog2();
        Self { places, pairs: size - places, root }
    }

    fn place_of(self, rank: u32) -> u32 {
        if rank < 2 * self.pairs { rank / 2 } else { rank - self.pairs }
    }

    fn player_at(self, place: u32) -> u32 {
        match place < self.pairs {
            true => self.root.filter(|root| root / 2 == place).unwrap_or(2 * place),
            false => place + self.pairs,
        }
    }

    fn partner(self, rank: u32, distance: u32) -> u32 {
        self.player_at(self.place_of(rank) ^ distance)
    }
}

impl Planner<'_> {
    pub(crate) fn reduce(&mut self, root: u32, len: usize, elements: Elements) {
        let (is_long, hosts) =
            (len >= self.thresholds.long_reduction, self.hosts_for_reducing(len, elements));
        // Between two ranks, halving would send half of the data there and back.
        let reduce =
            |planner: &mut Self, root: u32, ours: Span, result: Span| match is_long && planner.size > 2 {
                true => planner.rabenseifner(Some(root), elements, ours, result),
                false => planner.reduce_by_tree(root, ours, result),
            };
        for bytes in self.segments(len, elements.size) {
            let (ours, result) = match self.rank == root {
                true => (self.input().span(bytes.clone()), Area::Output.span(bytes)),
                false => (Area::Input.span(bytes.clone()), self.reserve(bytes.len())),
            };
            match hosts {
                Some(hosts) => self.reduce_by_host(hosts, root, (ours, result), |planner, root| {
                    reduce(planner, root, result, result)
                }),
                None => reduce(self, root, ours, result),
            }
            self.release();
        }
    }

    pub(crate) fn reduce_by_tree(&mut self, root: u32, mut ours: Span, result: Span) {
        self.tree(root).upwards(|edge| match edge {
            Edge::Child(child, _) => {
                self.recv_and_combine(child, std::mem::replace(&mut ours, result), result, None)
            }
            Edge::Parent(parent, _) => self.send(parent, ours),
        });
        if self.rank == root {
            self.copy(ours, result);
        }
    }

    #[inline]
    pub(crate) fn allreduce(&mut self, elements: Elements, ours: Span, result: Span) {
        if let Some(hosts) = self.hosts_for_reducing(ours.len, elements) {
            return self.allreduce_by_host(hosts, elements, ours, result);
        }
        let (len, size, limits) = (ours.len, self.size as usize, self.thresholds);
        let is_long = len >= limits.long_reduction;
        if !is_long && self.prefers_star() && len * size <= limits.segment {
            return self.star(ours, result, |planner, block| {
                planner.combine_as_hypercube(block, result);
                None
            });
        }
        // The ring has many more rounds, but spares the pairs their two transfers of all the data.
        let is_ring =
            is_long && elements.commute && !size.is_power_of_two() && len / size >= limits.long_block;
        // In a ring, each rank has a segment on its way.
        let most = if is_ring {
            limits.segment.max(elements.size) / elements.size * elements.size * size
        } else if limits.is_crowded {
            limits.segment.saturating_mul(2)
        } else {
            limits.segment
        };
        for bytes in self.segments_over(most, len, elements.size) {
            let (ours, result) = (ours.part(bytes.clone()), result.part(bytes));
            match (is_ring, is_long) {
                (true, _) => self.ring_allreduce(elements, ours, result),
                (_, true) => self.rabenseifner(None, elements, ours, result),
                _ => self.recursive_doubling(ours, result),
            }
        }
    }

    /// Has the pairs combine their data, runs `play` among the players, and gives the others the result if it is theirs.
    #[inline]
    fn on_hypercube(
        &mut self,
        root: Option<u32>,
        (ours, result): (Span, Span),
        play: impl FnOnce(&mut Self, Hypercube, Span),
    ) {
        let (cube, mate) = (Hypercube::new(self.size, root), self.rank ^ 1);
        if self.rank >= 2 * cube.pairs {
            play(self, cube, ours);
        } else if cube.partner(self.rank, 0) == self.rank {
            self.recv_and_combine(mate, ours, result, None);
            play(self, cube, result);
            if root.is_none() {
                self.send(mate, result);
            }
        } else {
            self.send(mate, ours);
            self.wait();
            if root.is_none() {
                self.recv(mate, result);
            }
        }
        self.wait();
    }

    /// Both partners combine the same two values in the same order, so they get the same bits.
    #[inline]
    fn recursive_doubling(&mut self, ours: Span, result: Span) {
        self.on_hypercube(None, (ours, result), |planner, cube, mut ours| {
            for distance in doublings(cube.places) {
                let partner = cube.partner(planner.rank, distance);
                planner.recv_and_combine(partner, ours, result, Some((partner, ours)));
                ours = result;
            }
            planner.copy(ours, result);
        });
    }

    /// What recursive doubling comes to, worked out by one rank that has all the blocks.
    fn combine_as_hypercube(&mut self, block: impl Fn(u32) -> Span, result: Span) {
        let cube = Hypercube::new(self.size, None);
        let pairs = (0..cube.pairs).map(|place| (2 * place, 2 * place + 1));
        let partners = doublings(cube.places).flat_map(|distance| {
            let places = (0..cube.places).step_by(2 * distance as usize);
            places.map(move |place| (cube.player_at(place), cube.player_at(place + distance)))
        });
        for (lower, upper) in pairs.chain(partners) {
            self.combine(block(lower), block(upper), block(lower));
        }
        self.copy(block(0), result);
    }

    fn rabenseifner(&mut self, root: Option<u32>, elements: Elements, ours: Span, result: Span) {
        self.on_hypercube(root, (ours, result), |planner, cube, ours| {
            planner.halve(cube, 1, elements.size, (ours, result));
        });
    }

    /// Partners each take half of the data to reduce further, and then give each other, or the root's side, their
    /// results. The nearest come first, which keeps rank order.
    fn halve(&mut self, cube: Hypercube, distance: u32, element: usize, (ours, result): (Span, Span)) {
        if distance == cube.places {
            return self.copy(ours, result);
        }
        let (place, partner) = (cube.place_of(self.rank), cube.partner(self.rank, distance));
        let half = |of: u32| cut(result.len, element, usize::from(of & distance != 0), 2);
        let (kept, given) = (result.part(half(place)), result.part(half(!place)));
        self.recv_and_combine(
            partner,
            ours.part(half(place)),
            kept,
            Some((partner, ours.part(half(!place)))),
        );
        self.halve(cube, 2 * distance, element, (kept, kept));
        match cube.root.map(|root| (cube.place_of(root) ^ place) / distance) {
            None => self.sendrecv((partner, kept), (partner, given)),
            Some(0) => self.recv(partner, given),
            Some(1) => {
                self.wait();
                self.send(partner, kept);
            }
            Some(_) => {}
        }
    }

    /// Each block goes round once to be combined, and ends at its own rank. Then the results go round.
    fn ring_allreduce(&mut self, elements: Elements, ours: Span, result: Span) {
        let size = self.size;
        let block = |rank: u32| cut(result.len, elements.size, rank as usize, size as usize);
        let mut latest = ours.part(block(self.below(1)));
        for distance in 2..=size {
            let bytes = block(self.below(distance));
            let into = result.part(bytes.clone());
            self.recv_and_combine(self.below(1), ours.part(bytes), into, Some((self.above(1), latest)));
            latest = into;
        }
        self.ring_allgather(latest, |rank| result.part(block(rank)));
    }
}

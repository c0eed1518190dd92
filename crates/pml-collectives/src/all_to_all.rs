//! All-to-all, by Bruck's algorithm or pairwise, and the exchange with neighbours.

use crate::planner::{Planner, WINDOW, doublings};
use crate::{Area, Blocks, NOBODY};

/// Among fewer ranks, one round of all the messages beats several rounds of few.
const FEWEST_FOR_BRUCK: u32 = 16;

impl Planner<'_> {
    pub(crate) fn alltoall(&mut self, sent: Blocks<'_>, received: Blocks<'_>) {
        match (if self.in_place { received } else { sent }, received) {
            (Blocks::Even(each), Blocks::Even(_)) if each < self.thresholds.long_alltoall => {
                if let Some(hosts) = self.hosts_for_alltoall(each) {
                    return self.alltoall_by_host(
                        hosts,
                        each,
                        Area::Output.span(0..received.total(0..self.size)),
                    );
                }
                match self.size {
                    size if self.prefers_star()
                        && each * (size * size) as usize <= self.thresholds.segment =>
                    {
                        self.star_alltoall(each, received)
                    }
                    FEWEST_FOR_BRUCK.. => self.bruck_alltoall(each, received),
                    _ => self.pairwise(sent, received),
                }
            }
            _ => self.pairwise(sent, received),
        }
    }

    fn pairwise(&mut self, sent: Blocks<'_>, received: Blocks<'_>) {
        if self.in_place { self.swap_pairwise(received) } else { self.send_pairwise(sent, received) }
    }

    /// Rank 0 transposes everyone's blocks.
    fn star_alltoall(&mut self, each: usize, received: Blocks<'_>) {
        let (size, block) = (self.size, |index: u32| Blocks::Even(each).at(index));
        let (ours, result) =
            (self.input().span(0..block(size).start), Area::Output.span(0..received.total(0..size)));
        self.star(ours, result, |planner, data_of| {
            let results = planner.reserve(ours.len * size as usize);
            for (to, from) in (0..size).flat_map(|to| (0..size).map(move |from| (to, from))) {
                planner.copy(data_of(from).part(block(to)), results.part(block(to * size + from)));
            }
            planner.copy(results.part(0..ours.len), result);
            Some(results)
        });
    }

    /// A block makes its way in hops of the powers of two that add up to its distance.
    fn bruck_alltoall(&mut self, each: usize, received: Blocks<'_>) {
        let (size, bytes) = (self.size, |blocks: u32| blocks as usize * each);
        let (ours, by_distance) = (self.input().span(0..bytes(size)), self.reserve(bytes(size)));
        let (before, after) = (bytes(self.rank), bytes(size - self.rank));
        self.copy(ours.part(before..ours.len), by_distance.part(0..after));
        self.copy(ours.part(0..before), by_distance.part(after..ours.len));

        let (leaving, arriving) = (self.reserve(bytes(size / 2)), self.reserve(bytes(size / 2)));
        for hop in doublings(size) {
            // Each run of blocks whose distance has this bit, and its place in the message.
            let runs = (hop..size).step_by(2 * hop as usize).zip((0..).step_by(hop as usize)).map(
                |(first, place)| {
                    let count = hop.min(size - first);
                    (by_distance.part(bytes(first)..bytes(first + count)), bytes(place)..bytes(place + count))
                },
            );
            let len = runs.clone().map(|(run, _)| run.len).sum();
            runs.clone().for_each(|(run, place)| self.copy(run, leaving.part(place)));
            self.sendrecv((self.above(hop), leaving.part(0..len)), (self.below(hop), arriving.part(0..len)));
            runs.for_each(|(run, place)| self.copy(arriving.part(place), run));
        }
        for distance in 0..size {
            let into = Area::Output.span(received.at(self.below(distance)));
            self.copy(by_distance.part(Blocks::Even(each).at(distance)), into);
        }
    }

    /// All ranks send the same distance at once, so none is everyone's target.
    fn send_pairwise(&mut self, sent: Blocks<'_>, received: Blocks<'_>) {
        for first in (1..self.size).step_by(WINDOW as usize) {
            self.wait();
            let distances = first..self.size.min(first + WINDOW);
            let send = |planner: &mut Self| {
                for distance in distances.clone() {
                    let dest = planner.above(distance);
                    planner.send(dest, Area::Input.span(sent.at(dest)));
                }
            };
            // As in a sendrecv.
            let is_short = matches!(sent, Blocks::Even(each) if self.is_short(each));
            if is_short {
                send(self);
            }
            for distance in distances.clone() {
                self.recv(self.below(distance), Area::Output.span(received.at(self.below(distance))));
            }
            if !is_short {
                send(self);
            }
        }
        self.copy(Area::Input.span(sent.at(self.rank)), Area::Output.span(received.at(self.rank)));
    }

    /// In each turn, the ranks that have a certain sum swap their blocks.
    fn swap_pairwise(&mut self, blocks: Blocks<'_>) {
        let (rank, size) = (self.rank, self.size);
        for partner in (0..size).map(|sum| (sum + size - rank) % size).filter(|&partner| partner != rank) {
            let block = Area::Output.span(blocks.at(partner));
            for ours in self.segments_of_bytes(block.len).map(|bytes| block.part(bytes)) {
                let theirs = self.spare(ours.len);
                self.sendrecv((partner, ours), (partner, theirs));
                self.copy(theirs, ours);
            }
        }
    }

    /// All in one round: the ranks' lists have no common order in which to take turns.
    pub(crate) fn neighbours(
        &mut self,
        (destinations, sent): (&[u32], Blocks<'_>),
        (sources, received): (&[u32], Blocks<'_>),
    ) {
        for (index, &source) in (0..).zip(sources).filter(|&(_, &rank)| rank != NOBODY) {
            self.recv(source, Area::Output.span(received.at(index)));
        }
        for (index, &dest) in (0..).zip(destinations).filter(|&(_, &rank)| rank != NOBODY) {
            self.send(dest, Area::Input.span(sent.at(index)));
        }
    }
}

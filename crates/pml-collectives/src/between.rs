//! Collectives between two groups, as on MPI's intercommunicators. Data is combined or shared out within each group,
//! and crosses between their first ranks. Blocks go straight to their ranks.

use crate::planner::Planner;
use crate::{Area, Blocks, Call, Elements, Operation, Schedule, Span, Thresholds};

impl Schedule {
    /// Becomes the schedule of `call` between its group and one of `others` ranks, which are numbered from `call.size`
    /// on. Blocks are for the other group's ranks, but for those of a reduce-scatter. Only a call with a root may be in
    /// place, and the rest of the root's group make no call.
    ///
    /// # Panics
    ///
    /// On a barrier, a scan or a neighbour exchange, which have no such form.
    pub fn plan_between(&mut self, call: &Call<'_>, others: u32, thresholds: &Thresholds) {
        let mut planner = Planner::new(self, call, thresholds);
        let (rank, first, input) = (call.rank, call.size, planner.input());
        match call.operation {
            Operation::Broadcast { root, len } if root == rank => {
                planner.send(first, Area::Output.span(0..len))
            }
            Operation::Broadcast { root, len } => {
                if rank == 0 {
                    planner.recv(root, Area::Output.span(0..len));
                    planner.wait();
                }
                planner.broadcast(0, len);
            }
            Operation::Gather { root, blocks, .. } if root == rank => {
                planner.in_windows(others, |planner, other| {
                    planner.recv(first + other, Area::Output.span(blocks.at(other)))
                });
            }
            Operation::Gather { root, len, .. } => planner.send(root, input.span(0..len)),
            Operation::Scatter { root, blocks, .. } if root == rank => {
                planner.in_windows(others, |planner, other| {
                    planner.send(first + other, input.span(blocks.at(other)))
                });
            }
            Operation::Scatter { root, len, .. } => planner.recv(root, Area::Output.span(0..len)),
            Operation::Allgather { len, blocks } => {
                planner.swap_with_all(others, |_| input.span(0..len), blocks)
            }
            Operation::Alltoall { sent, received } => {
                planner.swap_with_all(others, |other| input.span(sent.at(other)), received)
            }
            Operation::Reduce { root, len, elements } if root == rank => {
                for bytes in planner.segments(len, elements.size) {
                    planner.recv(first, Area::Output.span(bytes));
                    planner.wait();
                }
            }
            Operation::Reduce { root, len, elements } => {
                planner.reduce_at_first(len, elements, |planner, _, reduced| {
                    if rank == 0 {
                        planner.send(root, reduced);
                    }
                })
            }
            Operation::Allreduce { len, elements } => {
                planner.reduce_at_first(len, elements, |planner, start, reduced| {
                    if rank == 0 {
                        planner.sendrecv(
                            (first, reduced),
                            (first, Area::Output.span(start..start + reduced.len)),
                        );
                    }
                });
                planner.broadcast(0, len);
            }
            Operation::ReduceScatter { blocks, elements } => {
                planner.reduce_at_first(blocks.total(0..call.size), elements, |planner, start, reduced| {
                    planner.swap_and_scatter(start, reduced, blocks);
                });
            }
            other => panic!("{other:?} has no form between groups"),
        }
        planner.wait();
    }
}

impl Planner<'_> {
    /// All in one round: groups of different sizes have no common order in which to take turns.
    fn swap_with_all(&mut self, others: u32, sent: impl Fn(u32) -> Span, received: Blocks<'_>) {
        let (first, rank) = (self.size, self.rank);
        (0..others).for_each(|other| self.recv(first + other, Area::Output.span(received.at(other))));
        for other in (0..others).map(|distance| (rank + distance) % others) {
            self.send(first + other, sent(other));
        }
    }

    /// Reduces each segment to this group's first rank, and shows `then` its offset and that rank's result.
    fn reduce_at_first(&mut self, len: usize, elements: Elements, then: impl Fn(&mut Self, usize, Span)) {
        for bytes in self.segments(len, elements.size) {
            let reduced = self.reserve(bytes.len());
            self.reduce_by_tree(0, Area::Input.span(bytes.clone()), reduced);
            then(self, bytes.start, reduced);
            self.release();
        }
    }

    /// The first ranks swap the segment at `start`, and give each of their own ranks its share.
    fn swap_and_scatter(&mut self, start: usize, reduced: Span, blocks: Blocks<'_>) {
        let theirs = self.spare(reduced.len);
        // Where a rank's share is in the segment, and in its block.
        let share = |rank: u32| {
            let block = blocks.at(rank);
            let (from, to) = (block.start.max(start), block.end.min(start + reduced.len));
            (from < to).then(|| {
                (
                    theirs.part(from - start..to - start),
                    Area::Output.span(from - block.start..to - block.start),
                )
            })
        };
        if self.rank > 0 {
            return share(self.rank).into_iter().for_each(|(_, into)| self.recv(0, into));
        }
        self.sendrecv((self.size, reduced), (self.size, theirs));
        self.in_windows(self.size, |planner, rank| match share(rank) {
            Some((data, into)) if rank == 0 => planner.copy(data, into),
            Some((data, _)) => planner.send(rank, data),
            None => {}
        });
    }
}

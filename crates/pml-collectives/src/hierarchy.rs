//! Algorithms that cross the network once for each host. A host's ranks hand their data to its *leader*, the leaders run an
//! ordinary algorithm, and each hands the result down.

use std::ops::Range;

use crate::planner::Planner;
use crate::{Area, Blocks, Elements, Hosts, Span};

impl<'a> Planner<'a> {
    /// Plans among the ranks of our host. `plan` is given their leader.
    fn on_host(&mut self, hosts: &Hosts, root: u32, plan: impl FnOnce(&mut Self, u32)) {
        let host = hosts.host_of(self.rank);
        let (ranks, leader) = (hosts.ranks_on(host), hosts.local_rank(hosts.leader(host, root)));
        let place = (hosts.local_rank(self.rank), ranks.len() as u32);
        self.among(place, |local| ranks[local as usize], |planner| plan(planner, leader));
    }

    /// Plans among the leaders, if this rank is one. `plan` is given the root's host.
    fn among_leaders(&mut self, hosts: &Hosts, root: u32, plan: impl FnOnce(&mut Self, u32)) {
        let (host, leader) = (hosts.host_of(self.rank), |host: u32| hosts.leader(host, root));
        if leader(host) == self.rank {
            self.among((host, hosts.count()), leader, |planner| plan(planner, hosts.host_of(root)));
        }
    }

    pub(crate) fn barrier_by_host(&mut self, hosts: &Hosts) {
        let nothing = |_| Area::Output.span(0..0);
        self.on_host(hosts, 0, |planner, leader| planner.hand_up(leader, nothing));
        self.among_leaders(hosts, 0, |planner, _| planner.barrier());
        self.on_host(hosts, 0, |planner, leader| planner.hand_down(leader, nothing));
    }

    pub(crate) fn broadcast_by_host(&mut self, hosts: &Hosts, root: u32, len: usize) {
        self.among_leaders(hosts, root, |planner, root| planner.broadcast(root, len));
        self.on_host(hosts, root, |planner, leader| planner.broadcast(leader, len));
    }

    /// The hosts, if a reduction of `len` bytes may go by them and gains by it. Where they have runs of ranks, the algorithms
    /// for long data send no more between hosts, and keep every core busy.
    pub(crate) fn hosts_for_reducing(&self, len: usize, elements: Elements) -> Option<&'a Hosts> {
        self.hosts.filter(|hosts| {
            if hosts.are_runs { len < self.thresholds.long_reduction } else { elements.commute }
        })
    }

    /// Has `combine` reduce among the leaders what each has reduced on its host into `result`.
    pub(crate) fn reduce_by_host(
        &mut self,
        hosts: &Hosts,
        root: u32,
        (ours, result): (Span, Span),
        combine: impl FnOnce(&mut Self, u32),
    ) {
        self.on_host(hosts, root, |planner, leader| planner.reduce_by_tree(leader, ours, result));
        self.among_leaders(hosts, root, combine);
    }

    pub(crate) fn allreduce_by_host(&mut self, hosts: &Hosts, elements: Elements, ours: Span, result: Span) {
        for bytes in self.segments(ours.len, elements.size) {
            let (ours, result) = (ours.part(bytes.clone()), result.part(bytes));
            self.reduce_by_host(hosts, 0, (ours, result), |planner, _| {
                planner.allreduce(elements, result, result)
            });
            self.on_host(hosts, 0, |planner, leader| planner.hand_down(leader, |_| result));
        }
    }

    /// The ring visits all of a host's ranks before it leaves.
    pub(crate) fn ring_allgather_by_host(&mut self, hosts: &Hosts, ours: Span, block: impl Fn(u32) -> Span) {
        let (host, rank_at) = (hosts.host_of(self.rank), |position: u32| hosts.ranks[position as usize]);
        let position = hosts.positions(host..host).start + hosts.local_rank(self.rank);
        self.among((position, self.size), rank_at, |planner| {
            planner.ring_allgather(ours, |position| block(rank_at(position)));
        });
    }

    /// The blocks are gathered side by side, host by host. Unless that is where they belong, they are then put in their places.
    pub(crate) fn short_allgather_by_host(&mut self, hosts: &Hosts, ours: Span, blocks: Blocks<'_>) {
        let (host, total) = (hosts.host_of(self.rank), blocks.total(0..self.size));
        let is_in_place = hosts.are_runs && matches!(blocks, Blocks::Even(_));
        let all = if is_in_place { Area::Output.span(0..total) } else { self.reserve(total) };
        let offset = |position: u32| match blocks {
            Blocks::Even(each) => position as usize * each,
            Blocks::Listed(_) => {
                hosts.ranks[..position as usize].iter().map(|&rank| blocks.at(rank).len()).sum()
            }
        };
        let run = |positions: Range<u32>| all.part(offset(positions.start)..offset(positions.end));
        let first = hosts.positions(host..host).start;
        let local_run = |ranks: Range<u32>| run(first + ranks.start..first + ranks.end);

        self.on_host(hosts, 0, |planner, leader| {
            planner.copy(ours, local_run(planner.rank..planner.rank + 1));
            planner.hand_up(leader, local_run);
        });
        self.among_leaders(hosts, 0, |planner, _| planner.bruck_allgather(|some| run(hosts.positions(some))));
        self.on_host(hosts, 0, |planner, leader| planner.hand_down(leader, |_| all));
        if !is_in_place {
            self.put_in_places(all, hosts.ranks.iter().map(|&rank| Area::Output.span(blocks.at(rank))));
        }
    }

    /// The hosts, if a leader has room for its ranks' blocks of `each` bytes, three times over.
    pub(crate) fn hosts_for_alltoall(&self, each: usize) -> Option<&'a Hosts> {
        let held = |hosts: &Hosts| (hosts.largest as usize * self.size as usize).saturating_mul(each.max(8));
        self.hosts.filter(|hosts| held(hosts) <= self.thresholds.segment / 2)
    }

    /// Each two hosts exchange one message, which has all the blocks between them.
    pub(crate) fn alltoall_by_host(&mut self, hosts: &Hosts, each: usize, result: Span) {
        let (size, host, block) =
            (self.size, hosts.host_of(self.rank), |index: u32| Blocks::Even(each).at(index));
        let (count, ours) = (hosts.ranks_on(host).len() as u32, self.input().span(0..each * size as usize));
        // A leader has a row for each of its ranks: first what that sends, and then what it receives.
        let [rows, leaving, arriving] = [(); 3].map(|()| self.reserve(ours.len * count as usize));
        let row = |local: u32| rows.part(Blocks::Even(ours.len).at(local));
        let message = |all: Span, host: u32| {
            let Range { start, end } = hosts.positions(host..host + 1);
            all.part(block(start * count).start..block(end * count).start)
        };

        self.on_host(hosts, 0, |planner, _| match planner.rank {
            0 => {
                (1..count).for_each(|local| planner.recv(local, row(local)));
                planner.copy(ours, row(0));
            }
            _ => planner.send(0, ours),
        });
        self.among_leaders(hosts, 0, |planner, _| {
            // A message has its blocks by receiver, and then by sender.
            let pairs = || {
                (0..hosts.count()).flat_map(|other| {
                    let theirs = (0..).zip(hosts.ranks_on(other));
                    theirs.flat_map(move |(place, &rank)| {
                        (0..count).map(move |local| (other, place, rank, local))
                    })
                })
            };
            for (other, place, rank, local) in pairs() {
                planner.copy(
                    row(local).part(block(rank)),
                    message(leaving, other).part(block(place * count + local)),
                );
            }
            planner.in_windows(planner.size - 1, |planner, index| {
                let (dest, source) = (planner.above(index + 1), planner.below(index + 1));
                planner.recv(source, message(arriving, source));
                planner.send(dest, message(leaving, dest));
            });
            planner.copy(message(leaving, host), message(arriving, host));
            planner.wait();
            for (other, place, rank, local) in pairs() {
                let index = local * hosts.ranks_on(other).len() as u32 + place;
                planner.copy(message(arriving, other).part(block(index)), row(local).part(block(rank)));
            }
        });
        self.on_host(hosts, 0, |planner, _| match planner.rank {
            0 => {
                (1..count).for_each(|local| planner.send(local, row(local)));
                planner.copy(row(0), result);
            }
            _ => planner.recv(0, result),
        });
    }
}

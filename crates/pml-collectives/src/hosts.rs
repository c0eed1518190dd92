//! Which ranks share a host.

use std::collections::BTreeMap;
use std::ops::Range;

/// The ranks, host by host. Hosts are numbered in the order of their first ranks.
#[derive(Debug)]
pub struct Hosts {
    /// A rank's index here is its *position*.
    pub(crate) ranks: Vec<u32>,
    /// By host, the position of its first rank; and then the number of ranks.
    starts: Vec<u32>,
    /// By rank.
    host_of: Vec<u32>,
    /// Whether each host has a run of ranks, so that a rank is its own position.
    pub(crate) are_runs: bool,
    /// The most ranks that one has.
    pub(crate) largest: u32,
}

impl Hosts {
    /// From any name for each rank's host. `None` if all share one, or none does: no algorithm could then gain.
    pub fn of(names: &[u32]) -> Option<Self> {
        let mut numbers = BTreeMap::new();
        let number = |&name: &u32| {
            let next = numbers.len() as u32;
            *numbers.entry(name).or_insert(next)
        };
        let host_of: Vec<u32> = names.iter().map(number).collect();
        if !(2..names.len()).contains(&numbers.len()) {
            return None;
        }
        let mut ranks = Vec::from_iter(0..names.len() as u32);
        ranks.sort_by_key(|&rank| host_of[rank as usize]);
        let start = |host: u32| ranks.partition_point(|&rank| host_of[rank as usize] < host) as u32;
        let starts: Vec<u32> = (0..=numbers.len() as u32).map(start).collect();
        let largest = starts.windows(2).map(|pair| pair[1] - pair[0]).max()?;
        Some(Self { are_runs: ranks.is_sorted(), ranks, starts, host_of, largest })
    }

    pub(crate) fn count(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    pub(crate) fn host_of(&self, rank: u32) -> u32 {
        self.host_of[rank as usize]
    }

    /// Those of some hosts' ranks.
    pub(crate) fn positions(&self, hosts: Range<u32>) -> Range<u32> {
        self.starts[hosts.start as usize]..self.starts[hosts.end as usize]
    }

    pub(crate) fn ranks_on(&self, host: u32) -> &[u32] {
        let Range { start, end } = self.positions(host..host + 1);
        &self.ranks[start as usize..end as usize]
    }

    /// A rank's place among those of its host.
    pub(crate) fn local_rank(&self, rank: u32) -> u32 {
        self.ranks_on(self.host_of(rank)).partition_point(|&other| other < rank) as u32
    }

    /// The rank that speaks for a host: the root on its own, and the first on any other.
    pub(crate) fn leader(&self, host: u32, root: u32) -> u32 {
        if self.host_of(root) == host { root } else { self.ranks_on(host)[0] }
    }
}

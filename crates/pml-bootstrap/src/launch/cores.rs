//! Dividing this process's cores among the ranks.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use rustix::thread::{CpuSet, sched_getaffinity};

/// An equal share for each of `ranks`, or nothing if there are too few. Two ranks share a physical
/// core's threads only if they must.
pub(super) fn shares(ranks: usize) -> Vec<CpuSet> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let mut cores: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
        cores.entry(first_sibling(cpu).unwrap_or(cpu)).or_default().push(cpu);
    }
    let share = |cpus: Vec<usize>| {
        let mut set = CpuSet::new();
        cpus.into_iter().for_each(|cpu| set.set(cpu));
        set
    };
    divide(cores.into_values().collect(), ranks).into_iter().map(share).collect()
}

fn first_sibling(cpu: usize) -> Option<usize> {
    let list =
        std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
            .ok()?;
    list.trim().split([',', '-']).next()?.parse().ok()
}

fn divide(mut cores: Vec<Vec<usize>>, ranks: usize) -> Vec<Vec<usize>> {
    if cores.len() < ranks {
        cores = cores.concat().into_iter().map(|thread| vec![thread]).collect();
    }
    match cores.len().checked_div(ranks) {
        None | Some(0) => Vec::new(),
        Some(each) => cores.chunks(each).take(ranks).map(<[Vec<usize>]>::concat).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::divide;

    #[test]
    fn ranks_get_whole_cores_then_threads_then_nothing() {
        let cores = || vec![vec![0, 2], vec![1, 3]];
        assert_eq!(divide(cores(), 1), [[0, 2, 1, 3]]);
        assert_eq!(divide(cores(), 2), [[0, 2], [1, 3]]);
        assert_eq!(divide(cores(), 3), [[0], [2], [1]]);
        assert!(divide(cores(), 5).is_empty());
    }
}

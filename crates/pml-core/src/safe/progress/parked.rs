//! The list of parked waiters.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use rustc_hash::FxHashMap;

pub(super) struct Waiter<A> {
    pub(super) awaited: A,
    /// The name under which news of its wait comes, if any does.
    pub(super) key: Option<usize>,
    pub(super) waker: Waker,
}

/// Waiters, by their entries' numbers. Finding those that are ready costs nothing for one that has a key and no news.
pub(super) struct Parked<A> {
    /// Oldest first.
    all: BTreeMap<u64, Waiter<A>>,
    by_key: FxHashMap<usize, u64>,
    /// Those that have no key, or another's.
    unkeyed: BTreeSet<u64>,
}

impl<A> Parked<A> {
    pub(super) fn new() -> Self {
        Self { all: BTreeMap::new(), by_key: FxHashMap::default(), unkeyed: BTreeSet::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Gives the waker that it replaces.
    pub(super) fn insert(&mut self, number: u64, mut waiter: Waiter<A>) -> Option<Waker> {
        let replaced = self.remove(number);
        waiter.key.take_if(|key| *self.by_key.entry(*key).or_insert(number) != number);
        if waiter.key.is_none() {
            self.unkeyed.insert(number);
        }
        self.all.insert(number, waiter);
        replaced
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<Waker> {
        let Waiter { key, waker, .. } = self.all.remove(&number)?;
        match key {
            Some(key) => _ = self.by_key.remove(&key),
            None => _ = self.unkeyed.remove(&number),
        }
        Some(waker)
    }

    pub(super) fn pop_oldest(&mut self) -> Option<Waker> {
        self.remove(*self.all.first_key_value()?.0)
    }

    /// Removes the waiters whose wait is over. Of those with keys it asks only the ones in `news`, if that is given.
    pub(super) fn take_ready(
        &mut self,
        news: Option<&[usize]>,
        mut is_ready: impl FnMut(&A) -> bool,
    ) -> Vec<Waker> {
        let mut asked: Vec<u64> = match news {
            Some(keys) => {
                keys.iter().filter_map(|key| self.by_key.get(key)).chain(&self.unkeyed).copied().collect()
            }
            None => self.all.keys().copied().collect(),
        };
        asked.retain(|number| is_ready(&self.all[number].awaited));
        asked.into_iter().filter_map(|number| self.remove(number)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_waiters_with_news_and_those_without_a_key_of_their_own_are_asked() {
        let mut parked = Parked::new();
        for (number, key) in (0..).zip([Some(5), Some(6), None, Some(6), Some(7)]) {
            parked.insert(number, Waiter { awaited: number, key, waker: Waker::noop().clone() });
        }
        let mut asked_with = |news: Option<&[usize]>, ready: u64| {
            let mut asked = Vec::new();
            let woken = parked.take_ready(news, |&number| {
                asked.push(number);
                number == ready
            });
            (asked, woken.len())
        };
        assert_eq!(asked_with(Some(&[7, 9]), 4), (vec![4, 2, 3], 1));
        assert_eq!(asked_with(Some(&[7]), 3), (vec![2, 3], 1));
        assert_eq!(asked_with(Some(&[6]), 9), (vec![1, 2], 0));
        assert_eq!(asked_with(None, 0), (vec![0, 1, 2], 1));
    }
}

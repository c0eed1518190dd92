//! A hash index over a list: each bucket chains its nodes in arrival order.
//!
//! There is a bucket for every node of the list, so a search expects to pass over one node with another key.

use crate::list::NIL;

#[derive(Clone, Copy)]
struct Pair {
    before: u32,
    after: u32,
}

const UNLINKED: Pair = Pair { before: NIL, after: NIL };

/// The same for all the match bits that differ only where they are ignored.
#[inline(always)]
pub(crate) fn key(bits: u64, ignore: u64) -> u64 {
    bits | ignore
}

#[derive(Default)]
pub(crate) struct Chains {
    /// Each bucket's first and last node. Their number is a power of two.
    ends: Vec<Pair>,
    /// Each node's neighbours in its chain.
    links: Vec<Pair>,
    /// Takes a hash to its bucket.
    shift: u32,
    /// Nodes with a lower serial are in the index.
    pub(crate) indexed: u64,
}

impl Chains {
    /// Makes room for a list of `nodes`. That may empty the index, and it then says so.
    #[inline]
    pub(crate) fn make_room(&mut self, nodes: usize) -> bool {
        let is_outgrown = nodes > self.links.len();
        if is_outgrown {
            let ends = vec![UNLINKED; nodes.next_power_of_two().max(2)];
            *self = Self { shift: u64::BITS - ends.len().ilog2(), links: ends.clone(), ends, indexed: 0 };
        }
        is_outgrown
    }

    /// Fibonacci hashing. The fold brings a context's bits down to where the product mixes them.
    #[inline(always)]
    fn bucket(&self, key: u64) -> usize {
        ((key ^ key >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, key: u64, id: u32) {
        let bucket = self.bucket(key);
        let ends = &mut self.ends[bucket];
        let last = std::mem::replace(&mut ends.after, id);
        self.links[id as usize] = Pair { before: last, after: NIL };
        match self.links.get_mut(last as usize) {
            Some(last) => last.after = id,
            None => ends.before = id,
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: u64, id: u32) {
        let (bucket, Pair { before, after }) = (self.bucket(key), self.links[id as usize]);
        let ends = &mut self.ends[bucket];
        match self.links.get_mut(before as usize) {
            Some(link) => link.after = after,
            None => ends.before = after,
        }
        match self.links.get_mut(after as usize) {
            Some(link) => link.before = before,
            None => ends.after = before,
        }
    }

    /// The oldest node in `key`'s bucket that is `wanted`.
    #[inline(always)]
    pub(crate) fn find(&self, key: u64, mut wanted: impl FnMut(u32) -> bool) -> Option<u32> {
        let mut id = self.ends[self.bucket(key)].before;
        loop {
            let link = self.links.get(id as usize)?;
            if wanted(id) {
                return Some(id);
            }
            id = link.after;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The queues would still be right with one bucket, but would search in linear time.
    #[test]
    fn keys_that_count_up_in_any_field_spread_over_the_buckets() {
        for shift in [0, 8, 24, 44] {
            let (mut chains, mut passed) = (Chains::default(), 0);
            let key_of = |id: u32| key(u64::from(id) << shift, 0);
            chains.make_room(4096);
            (0..4096).for_each(|id| chains.push(key_of(id), id));
            for id in 0..4096 {
                let found = chains.find(key_of(id), |other| {
                    passed += usize::from(other != id);
                    other == id
                });
                assert_eq!(found, Some(id));
            }
            assert!(passed < 2 * 4096, "{passed} with keys from bit {shift}");
        }
    }
}

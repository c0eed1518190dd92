//! A hash index over a list: for each key, its nodes in arrival order.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::list::NIL;

#[derive(Clone, Copy)]
struct Pair {
    before: u32,
    after: u32,
}

/// An ignore mask, and the bits outside it.
pub(crate) type Key = (u64, u64);

#[inline]
pub(crate) fn key(bits: u64, ignore: u64) -> Key {
    (ignore, bits & !ignore)
}

#[derive(Default)]
pub(crate) struct Chains {
    /// Each chain's first and last node.
    ends: FxHashMap<Key, Pair>,
    /// Each node's neighbours in its chain.
    links: Vec<Pair>,
    /// Nodes with a lower serial are in the index.
    pub(crate) indexed: u64,
}

impl Chains {
    pub(crate) fn push(&mut self, key: Key, id: u32) {
        if self.links.len() <= id as usize {
            self.links.resize(id as usize + 1, Pair { before: NIL, after: NIL });
        }
        let ends = self.ends.entry(key).or_insert(Pair { before: id, after: NIL });
        let last = std::mem::replace(&mut ends.after, id);
        self.links[id as usize] = Pair { before: last, after: NIL };
        if let Some(last) = self.links.get_mut(last as usize) {
            last.after = id;
        }
    }

    pub(crate) fn remove(&mut self, key: Key, id: u32) {
        let Entry::Occupied(mut ends) = self.ends.entry(key) else {
            unreachable!("an indexed node is in a chain")
        };
        let Pair { before, after } = self.links[id as usize];
        if (before, after) == (NIL, NIL) {
            ends.remove();
            return;
        }
        match self.links.get_mut(before as usize) {
            Some(link) => link.after = after,
            None => ends.get_mut().before = after,
        }
        match self.links.get_mut(after as usize) {
            Some(link) => link.before = before,
            None => ends.get_mut().after = before,
        }
    }

    /// The nodes that have `key`, oldest first.
    pub(crate) fn chain(&self, key: Key) -> impl Iterator<Item = u32> {
        let first = self.ends.get(&key).map(|ends| ends.before);
        std::iter::successors(first, |&id| Some(self.links[id as usize].after).filter(|&next| next != NIL))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The queues would still be right if all keys were equal, but would search in linear time.
    #[test]
    fn a_chain_has_only_the_nodes_whose_unmasked_bits_agree() {
        let mut chains = Chains::default();
        (0..64).for_each(|id| chains.push(key(id.into(), 0o70), id));
        assert!(chains.chain(key(0o15, 0o70)).eq((0o05..64).step_by(8)));
    }
}

//! The posted queue: receives that wait for a message.

use crate::Criteria;
use crate::chains::{Chains, key};
use crate::list::{List, NIL, NodeId};

/// Items that each accept some messages. A message finds the oldest that accepts it.
pub struct Posted<S, T> {
    list: List<(Criteria<S>, T)>,
    chains: Chains,
    /// The distinct ignore masks in the index, and how many items have each.
    masks: Vec<(u64, usize)>,
}

impl<S, T> Default for Posted<S, T> {
    fn default() -> Self {
        Self { list: List::default(), chains: Chains::default(), masks: Vec::new() }
    }
}

impl<S: Copy + Default + PartialEq, T: Copy + Default> Posted<S, T> {
    /// Trying this many in order is cheaper than hashing once.
    const SCANNED: usize = 4;

    /// Whether nothing waits.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.head == NIL
    }

    /// Adds the newest item.
    #[inline(always)]
    pub fn push(&mut self, criteria: Criteria<S>, item: T) -> NodeId {
        self.list.push((criteria, item))
    }

    /// The same, for a caller that numbers all its items itself, densely. `node` must hold none.
    #[inline(always)]
    pub fn push_at(&mut self, node: NodeId, criteria: Criteria<S>, item: T) {
        self.list.push_at(node, (criteria, item));
    }

    /// Whether [`push_at`](Self::push_at) can take `node` without growing.
    #[inline(always)]
    pub fn has_node(&self, node: NodeId) -> bool {
        (node.0 as usize) < self.list.nodes.len()
    }

    /// Whether it can take one more without growing.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.list.has_room()
    }

    /// The oldest item that accepts a message from `sender` with `bits`.
    #[inline(always)]
    pub fn find(&mut self, sender: S, bits: u64) -> Option<NodeId> {
        let head = self.list.nodes.get(self.list.head as usize)?;
        if head.item.0.accepts(sender, bits) {
            Some(NodeId(self.list.head))
        } else {
            self.find_deeper(sender, bits)
        }
    }

    /// Removes the oldest item, if it accepts the message, `wanted` makes something of it, and that needs no
    /// hashing. This is all of matching for a program that receives in order.
    #[inline(always)]
    pub fn pop_if<R>(&mut self, sender: S, bits: u64, wanted: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        let head = self.list.nodes.get(self.list.head as usize)?;
        let (criteria, item) = &head.item;
        if !criteria.accepts(sender, bits) || head.serial < self.chains.indexed {
            return None;
        }
        let taken = wanted(item)?;
        self.list.remove_head();
        Some(taken)
    }

    /// The items, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &(Criteria<S>, T)> {
        self.list.since(0).map(|(_, item)| item)
    }

    /// The oldest item.
    pub fn first(&self) -> Option<&T> {
        self.list.nodes.get(self.list.head as usize).map(|node| &node.item.1)
    }

    /// The oldest item, if it accepts the message.
    #[inline(always)]
    pub fn first_if(&mut self, sender: S, bits: u64) -> Option<&mut T> {
        let (criteria, item) = &mut self.list.nodes.get_mut(self.list.head as usize)?.item;
        criteria.accepts(sender, bits).then_some(item)
    }

    #[inline(never)]
    fn find_deeper(&mut self, sender: S, bits: u64) -> Option<NodeId> {
        let mut id = self.list.head;
        for _ in 0..Self::SCANNED {
            let node = self.list.nodes.get(id as usize)?;
            if node.item.0.accepts(sender, bits) {
                return Some(NodeId(id));
            }
            id = node.next;
        }

        if self.chains.make_room(self.list.nodes.len()) {
            self.masks.clear();
        }
        for (id, (criteria, _)) in self.list.since(self.chains.indexed) {
            self.chains.push(key(criteria.bits, criteria.ignore), id);
            match self.masks.iter_mut().find(|(mask, _)| *mask == criteria.ignore) {
                Some((_, count)) => *count += 1,
                None => self.masks.push((criteria.ignore, 1)),
            }
        }
        self.chains.indexed = self.list.serial;

        let node = |id: u32| &self.list.nodes[id as usize];
        let oldest_with =
            |mask: u64| self.chains.find(key(bits, mask), |id| node(id).item.0.accepts(sender, bits));
        self.masks
            .iter()
            .filter_map(|&(mask, _)| oldest_with(mask))
            .min_by_key(|&id| node(id).serial)
            .map(NodeId)
    }

    /// Whether `node` holds an item.
    pub fn contains(&self, node: NodeId) -> bool {
        self.list.contains(node)
    }

    /// The item at `node`.
    #[inline(always)]
    pub fn item(&mut self, node: NodeId) -> &mut T {
        &mut self.list.nodes[node.0 as usize].item.1
    }

    /// Removes the item at `node`.
    #[inline(always)]
    pub fn remove(&mut self, node: NodeId) -> T {
        if self.list.nodes[node.0 as usize].serial < self.chains.indexed {
            self.unindex(node);
        }
        self.list.remove(node).1
    }

    /// The same, but no other item gets `node` until it is [`release`](Self::release)d.
    pub fn remove_reserving(&mut self, node: NodeId) {
        if self.list.nodes[node.0 as usize].serial < self.chains.indexed {
            self.unindex(node);
        }
        self.list.remove_reserving(node);
    }

    /// Lets another item have a node that [`remove_reserving`](Self::remove_reserving) has kept.
    pub fn release(&mut self, node: NodeId) {
        self.list.release(node);
    }

    #[inline(never)]
    fn unindex(&mut self, node: NodeId) {
        let (criteria, _) = self.list.nodes[node.0 as usize].item;
        self.chains.remove(key(criteria.bits, criteria.ignore), node.0);
        self.masks.retain_mut(|(mask, count)| {
            *count -= usize::from(*mask == criteria.ignore);
            *count > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every mask that is kept costs each deep search a hash.
    #[test]
    fn a_mask_is_forgotten_with_its_last_receive() {
        let mut queue = Posted::default();
        let nodes =
            [0, 0, 0, 1, 1, 2].map(|ignore| queue.push(Criteria { bits: 0, ignore, source: None }, ()));
        assert_eq!(queue.find((), 8), None);
        nodes[2..5].iter().for_each(|&node| queue.remove(node));
        assert_eq!(queue.masks, [(0, 2), (2, 1)]);
    }
}

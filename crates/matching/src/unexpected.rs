//! The unexpected queue: messages that wait for a receive.

use crate::Criteria;
use crate::chains::{Chains, key};
use crate::list::{List, NIL, NodeId};

/// Messages. A search finds the oldest that it accepts.
pub struct Unexpected<S, T> {
    list: List<(S, u64, T)>,
    /// An index for each ignore mask that a search has needed.
    indexes: Vec<(u64, Chains)>,
}

impl<S, T> Default for Unexpected<S, T> {
    fn default() -> Self {
        Self { list: List::default(), indexes: Vec::new() }
    }
}

impl<S: Copy + Default + PartialEq, T: Copy + Default> Unexpected<S, T> {
    /// Whether nothing waits.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.head == NIL
    }

    /// Adds the newest message.
    #[inline]
    pub fn push(&mut self, sender: S, bits: u64, item: T) -> NodeId {
        self.list.push((sender, bits, item))
    }

    /// The oldest message that both `criteria` and `wanted` accept.
    #[inline]
    pub fn find(&mut self, criteria: &Criteria<S>, wanted: impl Fn(&T) -> bool) -> Option<NodeId> {
        let accepted = |(sender, bits, item): &(S, u64, T)| criteria.accepts(*sender, *bits) && wanted(item);
        let head = self.list.nodes.get(self.list.head as usize)?;
        if accepted(&head.item) {
            return Some(NodeId(self.list.head));
        }
        if head.next == NIL {
            return None;
        }
        let index = self.index(criteria.ignore);
        let mut chain = self.indexes[index].1.chain(key(criteria.bits, criteria.ignore));
        chain.find(|&id| accepted(&self.list.nodes[id as usize].item)).map(NodeId)
    }

    /// Brings the index for `ignore` up to date, and says which it is.
    fn index(&mut self, ignore: u64) -> usize {
        let index = self.indexes.iter().position(|(mask, _)| *mask == ignore).unwrap_or_else(|| {
            self.indexes.push((ignore, Chains::default()));
            self.indexes.len() - 1
        });
        let chains = &mut self.indexes[index].1;
        for (id, &(_, bits, _)) in self.list.since(chains.indexed) {
            chains.push(key(bits, ignore), id);
        }
        chains.indexed = self.list.serial;
        index
    }

    /// The messages, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.list.since(0).map(|(_, (_, _, item))| item)
    }

    /// The message at `node`.
    #[inline]
    pub fn item(&mut self, node: NodeId) -> &mut T {
        &mut self.list.nodes[node.0 as usize].item.2
    }

    /// Removes the message at `node`.
    #[inline]
    pub fn remove(&mut self, node: NodeId) -> T {
        let serial = self.list.nodes[node.0 as usize].serial;
        let (_, bits, item) = self.list.remove(node);
        for (ignore, chains) in &mut self.indexes {
            if serial < chains.indexed {
                chains.remove(key(bits, *ignore), node.0);
            }
        }
        item
    }
}

//! The unexpected queue: messages that wait for a receive.

use crate::Criteria;
use crate::chains::{Chains, key};
use crate::list::{List, NIL, Node, NodeId};

/// Messages. A search finds the oldest that it accepts.
pub struct Unexpected<S, T> {
    list: List<(S, u64, T)>,
    /// An index for each ignore mask that a search has needed.
    indexes: Vec<(u64, Chains)>,
    /// Messages from this serial on are in none.
    indexed: u64,
}

impl<S, T> Default for Unexpected<S, T> {
    fn default() -> Self {
        Self { list: List::default(), indexes: Vec::new(), indexed: 0 }
    }
}

impl<S: Copy + Default + PartialEq, T: Copy + Default> Unexpected<S, T> {
    /// Whether nothing waits.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.head == NIL
    }

    /// Whether it can take one more without growing.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.list.has_room()
    }

    /// Adds the newest message.
    #[inline(always)]
    pub fn push(&mut self, sender: S, bits: u64, item: T) -> NodeId {
        self.list.push((sender, bits, item))
    }

    /// The oldest message that both `criteria` and `wanted` accept.
    #[inline(always)]
    pub fn find(&mut self, criteria: &Criteria<S>, wanted: impl Fn(&T) -> bool) -> Option<NodeId> {
        let Node { item: (sender, bits, item), next, .. } = self.list.nodes.get(self.list.head as usize)?;
        if criteria.accepts(*sender, *bits) && wanted(item) {
            return Some(NodeId(self.list.head));
        }
        if *next == NIL { None } else { self.find_deeper(*criteria, wanted) }
    }

    /// Removes the oldest message, if `criteria` accept it, `wanted` makes something of it, and it is in no index. This
    /// is all of matching for a program that receives in order.
    #[inline(always)]
    pub fn pop_if<R>(&mut self, criteria: &Criteria<S>, wanted: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        let Node { item: (sender, bits, item), serial, .. } = self.list.nodes.get(self.list.head as usize)?;
        if !criteria.accepts(*sender, *bits) || *serial < self.indexed {
            return None;
        }
        let taken = wanted(item)?;
        self.list.remove_head();
        Some(taken)
    }

    #[inline(never)]
    fn find_deeper(&mut self, criteria: Criteria<S>, wanted: impl Fn(&T) -> bool) -> Option<NodeId> {
        let Criteria { bits, ignore, .. } = criteria;
        let index = self.indexes.iter().position(|(mask, _)| *mask == ignore).unwrap_or_else(|| {
            self.indexes.push((ignore, Chains::default()));
            self.indexes.len() - 1
        });
        let (list, chains) = (&self.list, &mut self.indexes[index].1);
        if chains.indexed != list.serial {
            chains.make_room(list.nodes.len());
            list.since(chains.indexed).for_each(|(id, &(_, bits, _))| chains.push(key(bits, ignore), id));
            (chains.indexed, self.indexed) = (list.serial, list.serial);
        }
        let accepted = |(sender, bits, item): &(S, u64, T)| criteria.accepts(*sender, *bits) && wanted(item);
        chains.find(key(bits, ignore), |id| accepted(&list.nodes[id as usize].item)).map(NodeId)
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
    #[inline(always)]
    pub fn remove(&mut self, node: NodeId) -> T {
        if self.list.nodes[node.0 as usize].serial < self.indexed {
            self.unindex(node);
        }
        self.list.remove(node).2
    }

    /// The same, but the message keeps its node until that is [`release`](Self::release)d.
    #[inline(always)]
    pub fn remove_reserving(&mut self, node: NodeId) {
        if self.list.nodes[node.0 as usize].serial < self.indexed {
            self.unindex(node);
        }
        self.list.remove_reserving(node);
    }

    /// Lets another message have a node that [`remove_reserving`](Self::remove_reserving) has kept.
    #[inline(always)]
    pub fn release(&mut self, node: NodeId) {
        self.list.release(node);
    }

    #[inline(never)]
    fn unindex(&mut self, node: NodeId) {
        let Node { item: (_, bits, _), serial, .. } = self.list.nodes[node.0 as usize];
        for (ignore, chains) in self.indexes.iter_mut().filter(|(_, chains)| serial < chains.indexed) {
            chains.remove(key(bits, *ignore), node.0);
        }
    }
}

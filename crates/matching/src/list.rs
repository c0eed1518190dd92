//! A doubly linked list in a slab, in arrival order.

/// An item's place in a queue. It is reused once the item has been removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(pub u32);

pub(crate) const NIL: u32 = u32::MAX;
/// The serial of a free node.
const FREE: u64 = u64::MAX;

pub(crate) struct Node<T> {
    pub(crate) item: T,
    /// Rises with arrival.
    pub(crate) serial: u64,
    previous: u32,
    pub(crate) next: u32,
}

pub(crate) struct List<T> {
    pub(crate) nodes: Vec<Node<T>>,
    pub(crate) head: u32,
    tail: u32,
    free: u32,
    /// The next item's serial.
    pub(crate) serial: u64,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), head: NIL, tail: NIL, free: NIL, serial: 0 }
    }
}

// `NIL` is never a valid index, so `get` tests for the end of a list and checks the bounds at once.
impl<T: Copy + Default> List<T> {
    #[inline(always)]
    pub(crate) fn has_room(&self) -> bool {
        (self.free as usize) < self.nodes.len()
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, item: T) -> NodeId {
        let (id, free) = match self.nodes.get(self.free as usize) {
            Some(node) => (self.free, node.next),
            None => (self.nodes.len() as u32, NIL),
        };
        self.push_at(NodeId(id), item);
        self.free = free;
        NodeId(id)
    }

    /// Passes the freelist by.
    #[inline(always)]
    pub(crate) fn push_at(&mut self, NodeId(id): NodeId, item: T) {
        let (tail, serial) = (self.tail, self.serial);
        let node = match self.nodes.get_mut(id as usize) {
            Some(node) => node,
            None => Self::grow(&mut self.nodes, id),
        };
        (self.tail, self.serial) = (id, serial + 1);
        *node = Node { item, serial, previous: tail, next: NIL };
        match self.nodes.get_mut(tail as usize) {
            Some(tail) => tail.next = id,
            None => self.head = id,
        }
    }

    #[cold]
    fn grow(nodes: &mut Vec<Node<T>>, id: u32) -> &mut Node<T> {
        nodes.resize_with(id as usize + 1, || Node {
            item: T::default(),
            serial: FREE,
            previous: NIL,
            next: NIL,
        });
        &mut nodes[id as usize]
    }

    /// `remove` for the head, which has fewer neighbours.
    #[inline(always)]
    pub(crate) fn remove_head(&mut self) {
        let id = self.head;
        let node = &mut self.nodes[id as usize];
        let next = node.next;
        (node.serial, node.next) = (FREE, self.free);
        (self.free, self.head) = (id, next);
        match self.nodes.get_mut(next as usize) {
            Some(node) => node.previous = NIL,
            None => self.tail = NIL,
        }
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, NodeId(id): NodeId) -> T {
        let node = &mut self.nodes[id as usize];
        let (item, previous, next) = (node.item, node.previous, node.next);
        (node.serial, node.next) = (FREE, self.free);
        self.free = id;
        match self.nodes.get_mut(previous as usize) {
            Some(node) => node.next = next,
            None => self.head = next,
        }
        match self.nodes.get_mut(next as usize) {
            Some(node) => node.previous = previous,
            None => self.tail = previous,
        }
        item
    }

    /// Removes an item, and keeps its place from being reused until it is [`release`](Self::release)d.
    #[inline(always)]
    pub(crate) fn remove_reserving(&mut self, node: NodeId) {
        let free = self.free;
        self.remove(node);
        self.free = free;
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, NodeId(id): NodeId) {
        (self.nodes[id as usize].next, self.free) = (self.free, id);
    }

    pub(crate) fn contains(&self, NodeId(id): NodeId) -> bool {
        self.nodes.get(id as usize).is_some_and(|node| node.serial != FREE)
    }

    /// The items whose serial is `serial` or later, oldest first.
    pub(crate) fn since(&self, serial: u64) -> impl Iterator<Item = (u32, &T)> {
        let (mut first, mut id) = (NIL, self.tail);
        while let Some(node) = self.nodes.get(id as usize).filter(|node| node.serial >= serial) {
            (first, id) = (id, node.previous);
        }
        std::iter::from_fn(move || {
            let node = self.nodes.get(first as usize)?;
            Some((std::mem::replace(&mut first, node.next), &node.item))
        })
    }
}

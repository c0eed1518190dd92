//! Messages that wait for their receives, and the memory that keeps their data.

use std::mem::MaybeUninit;

use pml_core::backend::{Envelope, MatchBits};
use shmem::INLINE;
use slab::Slab;

use crate::link::LinkId;
use crate::wire::Id;

/// How many blocks of each size are kept for later messages.
const SPARES: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Message {
    pub(crate) envelope: Envelope,
    pub(crate) link: LinkId,
    /// The send that waits for its match, if it does.
    pub(crate) send: Id,
    pub(crate) body: Body,
}

/// Where a message's data is.
#[derive(Clone, Copy)]
pub(crate) enum Body {
    Inline(MaybeUninit<[u64; INLINE / 8]>),
    /// In this block of the [`Copies`].
    Copied(usize),
    /// At this address there, or at none that can be read if it is zero.
    AtSender(u64),
    /// In the network's backend of a [pair](crate::Paired), under this claim.
    InNetwork(usize),
}

impl Default for Message {
    fn default() -> Self {
        let envelope = Envelope::new(MatchBits::from_wire(0), 0);
        Self { envelope, link: LinkId::LOOPBACK, send: Id::NONE, body: Body::AtSender(0) }
    }
}

type Block = Box<[MaybeUninit<u8>]>;

/// The data that is too long for its message's node. A block's size is a power of two.
#[derive(Default)]
pub(crate) struct Copies {
    blocks: Slab<Block>,
    /// By the logarithm of their size.
    spares: [Vec<Block>; 17],
}

impl Copies {
    /// A block with room for `len` bytes, and its first.
    pub(crate) fn take(&mut self, len: usize) -> (usize, *mut u8) {
        let size = len.next_power_of_two();
        let spare = self.spares.get_mut(size.ilog2() as usize).and_then(Vec::pop);
        let block = self.blocks.insert(spare.unwrap_or_else(|| Box::new_uninit_slice(size)));
        (block, self.start(block))
    }

    pub(crate) fn start(&mut self, block: usize) -> *mut u8 {
        self.blocks[block].as_mut_ptr().cast()
    }

    pub(crate) fn give_back(&mut self, block: usize) {
        let block = self.blocks.remove(block);
        if let Some(spares) =
            self.spares.get_mut(block.len().ilog2() as usize).filter(|spares| spares.len() < SPARES)
        {
            spares.push(block);
        }
    }
}

//! The blocks that unexpected messages land in.
//!
//! A block packs messages end to end, and Portals unlinks it when the longest might no longer fit.
//! It can be linked again once every byte in it has been copied out. We learn that from the copies
//! alone: the events that announce unlinking and freeing come in an order that differs by library.

use pml_core::{Error, Result};
use portals4::{Criteria, Entry, Event, List, Options, Provider};

use crate::sizing::Sizing;
use crate::wire::{Protocol, Subject};
use crate::{Portals4, lift, violation};

#[derive(Clone, Copy, Default)]
struct Block {
    copied: usize,
    /// Where its last message ends, once that one has been copied out.
    end: Option<usize>,
}

pub(crate) struct Overflow {
    /// Only its capacity is used, so pages are touched only when messages land in them.
    memory: Vec<u8>,
    block_size: usize,
    /// A message that ends past this offset is its block's last.
    usable: usize,
    blocks: Vec<Block>,
    /// Linked space that nobody holds credits for. Credits go back only while this is not negative.
    room: isize,
    /// Blocks that are ready to be linked again, and how many are not linked for any reason of ours.
    emptied: Vec<usize>,
    unlinked: usize,
}

impl Overflow {
    pub(crate) fn new(sizing: &Sizing) -> Result<Self> {
        let mut memory = Vec::new();
        let bytes = sizing.overflow_bytes();
        memory.try_reserve_exact(bytes).map_err(|_| {
            Error::Config(format!(
                "cannot allocate {bytes} bytes of overflow blocks; see overflow_size in [portals4]"
            ))
        })?;
        let usable = sizing.block_size - sizing.short_limit;
        Ok(Self {
            memory,
            block_size: sizing.block_size,
            usable,
            // As if each had been filled and emptied.
            blocks: vec![Block { copied: usable, end: Some(usable) }; sizing.blocks],
            room: -(sizing.promised_bytes() as isize),
            emptied: (0..sizing.blocks).rev().collect(),
            unlinked: sizing.blocks,
        })
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.room >= 0
    }

    pub(crate) fn is_linked(&self) -> bool {
        self.unlinked == 0
    }

    pub(crate) fn has_emptied_blocks(&self) -> bool {
        !self.emptied.is_empty()
    }

    pub(crate) fn on_linked(&mut self, index: usize) {
        self.room += std::mem::take(&mut self.blocks[index]).copied as isize;
        self.unlinked -= 1;
    }
}

impl<P: Provider> Portals4<P> {
    pub(crate) fn link_overflow_entries(&mut self) -> Result<()> {
        let entry = Entry {
            start: std::ptr::null_mut(),
            len: 0,
            criteria: Criteria { bits: Protocol::HEADER_ONLY, ignore: !Protocol::HEADER_ONLY, source: None },
            options: Options::PUT,
            min_free: 0,
            user: Subject::HeaderOnlyEntry.pack(),
        };
        // SAFETY: the entry has no memory.
        unsafe { self.provider.append(self.portals.messages, List::Overflow, entry) }.map_err(lift)?;
        self.link_emptied_blocks()
    }

    pub(crate) fn link_emptied_blocks(&mut self) -> Result<()> {
        while let Some(index) = self.overflow.emptied.pop() {
            let entry = Entry {
                start: self.overflow.memory.as_mut_ptr().wrapping_add(index * self.overflow.block_size),
                len: self.overflow.block_size,
                criteria: Criteria { bits: 0, ignore: !Protocol::HEADER_ONLY, source: None },
                options: Options::PUT | Options::MANAGE_LOCAL | Options::REPORT_LINK,
                min_free: self.sizing.short_limit,
                user: Subject::Block(index).pack(),
            };
            // SAFETY: the block is empty, and outlives the provider.
            unsafe { self.provider.append(self.portals.messages, List::Overflow, entry) }.map_err(lift)?;
        }
        Ok(())
    }

    /// Lets `copy` read the payload of an unexpected message, then frees its space and its credits.
    #[inline]
    pub(crate) fn copy_out(&mut self, event: &Event, copy: impl FnOnce(&[u8])) -> Result<()> {
        let stored = Protocol::of(event.bits).stored(event.sent);
        if stored > 0 {
            let overflow = &mut self.overflow;
            let offset = (event.start as usize).wrapping_sub(overflow.memory.as_ptr() as usize);
            let (index, end) = (offset / overflow.block_size, offset % overflow.block_size + stored);
            let Some(block) =
                overflow.blocks.get_mut(index).filter(|_| event.kept == stored && end <= overflow.block_size)
            else {
                return Err(violation(event.initiator, "a message that its overflow block did not hold"));
            };
            // SAFETY: the bytes have landed, within a block that stays put until they are counted.
            copy(unsafe { std::slice::from_raw_parts(overflow.memory.as_ptr().add(offset), stored) });

            block.copied += stored;
            overflow.room -= stored as isize;
            if end > overflow.usable {
                block.end = Some(end);
            }
            if block.end == Some(block.copied) {
                overflow.emptied.push(index);
                overflow.unlinked += 1;
                self.chores.due = true;
            }
        }
        self.owe(event.initiator, stored);
        Ok(())
    }
}

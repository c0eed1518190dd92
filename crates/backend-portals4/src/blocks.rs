//! Memory that puts land in end to end, and the room in it that credits stand for.
//!
//! Portals unlinks a block when the longest put might no longer fit. It can be linked again once every
//! byte in it has been copied out. We learn that from the copies alone: the events that announce
//! unlinking and freeing come in an order that differs by library.

use pml_core::{Error, Result};
use portals4::{Criteria, Entry, Event, Options};

use crate::user_ptr::UserPtr;
use crate::violation;

#[derive(Clone, Copy, Default)]
struct Block {
    copied: usize,
    /// Where its last put ends, once that one has been copied out.
    end: Option<usize>,
}

pub(crate) struct Blocks {
    /// Only its capacity is used, so pages are touched only when puts land in them.
    memory: Vec<u8>,
    size: usize,
    /// A put that ends past this offset is its block's last.
    usable: usize,
    blocks: Vec<Block>,
    /// Linked space that nobody holds credits for. Credits go back only while this is not negative.
    room: isize,
    /// Blocks that are ready to be linked again, and how many are not linked for any reason of ours.
    emptied: Vec<usize>,
    unlinked: usize,
}

impl Blocks {
    /// `count` blocks of `size`, for puts of at most `longest`. Peers hold credits for `promised` bytes.
    pub(crate) fn new(count: usize, size: usize, longest: usize, promised: usize) -> Result<Self> {
        let (mut memory, bytes, usable) = (Vec::new(), count * size, size - longest);
        memory.try_reserve_exact(bytes).map_err(|_| {
            Error::Config(format!("cannot allocate {bytes} bytes of blocks; see overflow_size in [portals4]"))
        })?;
        Ok(Self {
            memory,
            size,
            usable,
            // As if each had been filled and emptied.
            blocks: vec![Block { copied: usable, end: Some(usable) }; count],
            room: -(promised as isize),
            emptied: (0..count).rev().collect(),
            unlinked: count,
        })
    }

    pub(crate) fn leak(&mut self) {
        std::mem::forget(std::mem::take(&mut self.memory));
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.room >= 0
    }

    pub(crate) fn are_linked(&self) -> bool {
        self.unlinked == 0
    }

    #[inline]
    pub(crate) fn any_emptied(&self) -> bool {
        !self.emptied.is_empty()
    }

    /// The entry for a block that is ready to be linked again. Its memory lives as long as `self`.
    pub(crate) fn next_emptied(
        &mut self,
        criteria: Criteria,
        reports: Options,
        user_ptr: fn(usize) -> UserPtr,
    ) -> Option<Entry> {
        self.emptied.pop().map(|index| Entry {
            start: self.memory.as_mut_ptr().wrapping_add(index * self.size),
            len: self.size,
            criteria,
            options: Options::PUT | Options::MANAGE_LOCAL | Options::REPORT_LINK | reports,
            min_free: self.size - self.usable,
            user: user_ptr(index).pack(),
        })
    }

    pub(crate) fn on_linked(&mut self, index: usize) {
        self.room += std::mem::take(&mut self.blocks[index]).copied as isize;
        self.unlinked -= 1;
    }

    fn offset(&self, event: &Event) -> usize {
        (event.start as usize).wrapping_sub(self.memory.as_ptr() as usize)
    }

    /// The block that a put has landed in, if its event does not say.
    #[inline]
    pub(crate) fn holding(&self, event: &Event) -> usize {
        self.offset(event) / self.size
    }

    /// Lets `copy` read the `len` bytes of a put in block `index`, and then frees their space.
    #[inline(always)]
    pub(crate) fn copy_out(
        &mut self,
        index: usize,
        event: &Event,
        len: usize,
        copy: impl FnOnce(&[u8]),
    ) -> Result<()> {
        let offset = self.offset(event);
        let end = offset.wrapping_sub(index * self.size).saturating_add(len);
        let Some(block) = self.blocks.get_mut(index).filter(|_| event.kept == len && end <= self.size) else {
            return Err(violation(event.initiator, "a message that its block did not hold"));
        };
        // SAFETY: the bytes have landed, within a block that stays put until they are counted.
        copy(unsafe { std::slice::from_raw_parts(self.memory.as_ptr().add(offset), len) });

        block.copied += len;
        self.room -= len as isize;
        if end > self.usable {
            block.end = Some(end);
        }
        if block.end == Some(block.copied) {
            self.emptied.push(index);
            self.unlinked += 1;
        }
        Ok(())
    }
}

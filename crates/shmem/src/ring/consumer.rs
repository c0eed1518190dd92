//! A ring's reading end.

use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use super::{Chunk, Frame, Geometry, INLINE, INLINE_KIND, LINE, Owner, Ring, note_read, note_write};
use crate::Address;
use crate::copy::prefetch;
use crate::single_copy::Copies;

/// A ring's reading end.
pub struct Consumer(Ring);

/// A frame and its data, which is valid until the consumer [consumes](Consumer::consume) it.
#[derive(Clone, Copy)]
pub struct Received {
    /// What the cell says.
    pub frame: Frame,
    /// The data that came with it.
    pub data: *const u8,
    /// How much that is.
    pub len: usize,
    /// The ring's position in bytes after it.
    end: u32,
}

impl Consumer {
    /// The reading end and the producer's address, once the ring has been claimed.
    ///
    /// # Safety
    ///
    /// `start` must be a page-aligned ring of this geometry that stays mapped, and has no other
    /// consumer.
    pub(crate) unsafe fn new(start: NonNull<u8>, geometry: Geometry) -> Option<(Self, Address)> {
        let ring = Ring { control: start.cast(), geometry, cell: 0, byte: 0 };
        let Owner { is_ready, sender, .. } = &ring.control().owner.0;
        // SAFETY: it was written before the flag, and never again.
        let address = (is_ready.load(Ordering::Acquire) == 1).then(|| unsafe { sender.get().read() })?;
        note_read(sender.get(), 1);
        Some((Self(ring), address))
    }

    pub(crate) fn copies(&self) -> &Copies {
        &self.0.control().copies.0
    }

    pub(crate) fn is_dormant(&self) -> bool {
        self.0.is_dormant()
    }

    pub(crate) fn set_dormant(&self, is_dormant: bool) {
        self.0.set_dormant(is_dormant);
    }

    /// How many frames it has consumed. The count wraps.
    pub(crate) fn consumed(&self) -> u32 {
        self.0.cell
    }

    /// Whether the next cell has been published.
    #[inline(always)]
    pub fn has_input(&self) -> bool {
        // SAFETY: the cell is mapped, and its stamp is atomic.
        unsafe { &(*self.0.next_cell()).stamp }.load(Ordering::Acquire) == self.0.cell.wrapping_add(1)
    }

    /// Has the next chunk's first line cross with its cell, and not after it.
    #[inline(always)]
    pub fn prefetch_chunk(&self) {
        prefetch(self.0.data(self.0.byte));
    }

    /// The next frame. Its data is clamped to the ring, whatever the producer wrote.
    ///
    /// # Safety
    ///
    /// The ring must [have input](Self::has_input).
    #[inline(always)]
    pub unsafe fn peek(&self) -> Received {
        // SAFETY: the stamp gives us the cell until we consume it.
        let cell = unsafe { &*self.0.next_cell() };
        note_read(cell, LINE);
        let frame = |offset: usize, len: usize| Frame {
            kind: cell.kind,
            channel: cell.channel,
            key: cell.key,
            word: cell.word,
            offset,
            len,
        };
        if cell.kind == INLINE_KIND {
            let len = usize::from(cell.inline_len).min(INLINE);
            return Received {
                frame: frame(0, len),
                data: (&raw const cell.rest).cast(),
                len,
                end: self.0.byte,
            };
        }
        // SAFETY: any bytes are a valid chunk.
        let Chunk { total, offset, position, len } = unsafe { cell.rest.chunk };
        let len = len.min(self.0.geometry.data - self.0.offset(position));
        Received {
            frame: frame(offset as usize, total as usize),
            data: self.0.data(position),
            len: len as usize,
            end: Ring::after(position, len),
        }
    }

    /// Gives the producer back the frame that [`peek`](Self::peek) showed.
    #[inline(always)]
    pub fn consume(&mut self, received: Received) {
        note_write(self.0.next_cell(), LINE);
        // Writing to the cell takes it out of the producer's cache. A processor fetches absent lines several
        // at a time, but wins back the lines that it shares one by one, which halves the message rate.
        // SAFETY: the cell is still ours.
        unsafe { (&raw mut (*self.0.next_cell()).kind).write_volatile(0) };
        self.0.cell = self.0.cell.wrapping_add(1);
        // A producer that has filled the ring polls this line, so cells go back an eighth of the ring at a time.
        if self.0.byte != received.end || self.0.cell & ((self.0.geometry.cells - 1) / 8) == 0 {
            self.0.byte = received.end;
            let consumed = u64::from(self.0.byte) << 32 | u64::from(self.0.cell);
            self.0.control().consumed.0.store(consumed, Ordering::Release);
        }
    }
}

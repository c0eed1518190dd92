//! A ring's writing end.

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::{Ordering, compiler_fence};
use std::time::{Duration, Instant};

use super::distance::Distance;
use super::{Cell, Chunk, Chunking, Frame, Geometry, LINE, Owner, Ring, note_write};
use crate::Address;
use crate::copy::{copy_any, copy_long, prefetch_for_write, streaming};
use crate::single_copy::Copies;

/// The chunks of a longer transfer are small enough that the two sides' copies overlap.
const PIECE: usize = 16 << 10;
/// Fewer bytes reach even a far reader sooner through the caches.
const WORTH_STREAMING: usize = 256;
/// How much of the ring is taken over for the next message, while this one is on its way.
const AHEAD: u32 = 4 << 10;
/// How many lines ahead a run of short messages takes them over, so that several cross at once.
const LEAD: u32 = 8;

/// How much of its data a ring uses at first. Every page costs both sides a fault, and a place in their caches.
const FIRST_REACH: u32 = 128 << 10;
/// In a lap that takes longer than this, the reader has other work, which evicts the ring's lines anyway.
const QUICK_LAP: Duration = Duration::from_millis(2);

/// A ring's writing end.
pub struct Producer {
    ring: Ring,
    /// How far each position may go, as of our last look at `consumed`.
    cell_limit: u32,
    byte_limit: u32,
    distance: Distance,
    /// Chunks go back to the start from this offset on. It doubles when traffic needs that.
    reach: u32,
    lap_began: Instant,
}

impl Producer {
    /// Marks a ring as ours.
    ///
    /// # Safety
    ///
    /// `start` must be a page-aligned, zeroed ring of this geometry that stays mapped, and has no
    /// other producer.
    pub(crate) unsafe fn new(start: NonNull<u8>, geometry: Geometry, address: Address) -> Self {
        let ring = Ring { control: start.cast(), geometry, cell: 0, byte: 0 };
        let Owner { is_ready, sender, .. } = &ring.control().owner.0;
        note_write(sender.get(), 1);
        // SAFETY: the consumer reads it only after the flag.
        unsafe { sender.get().write(address) };
        is_ready.store(1, Ordering::Release);
        let (reach, lap_began) = (geometry.data.min(FIRST_REACH), Instant::now());
        Self {
            ring,
            cell_limit: geometry.cells,
            byte_limit: geometry.data,
            distance: Distance::new(),
            reach,
            lap_began,
        }
    }

    /// The most data that one frame can carry.
    #[inline]
    pub fn largest_chunk(&self) -> usize {
        self.ring.geometry.largest_chunk()
    }

    /// Whether the consumer's core seems to share no cache with ours.
    #[inline]
    pub fn is_far(&self) -> bool {
        self.distance.is_far()
    }

    pub(crate) fn copies(&self) -> &Copies {
        &self.ring.control().copies.0
    }

    /// Whether the consumer has stopped polling. It must be asked after a frame has been published.
    #[inline(always)]
    pub(crate) fn is_dormant(&self) -> bool {
        compiler_fence(Ordering::SeqCst);
        self.ring.is_dormant()
    }

    pub(crate) fn wake(&self) {
        self.ring.set_dormant(false);
    }

    #[inline]
    fn reload_consumed(&mut self) {
        self.set_limits(self.ring.control().consumed.0.load(Ordering::Acquire));
    }

    #[cold]
    fn measure_distance(&mut self) {
        let (known, mut consumed) = (self.cell_limit.wrapping_sub(self.ring.geometry.cells), 0);
        self.distance.measure(|| {
            consumed = self.ring.control().consumed.0.load(Ordering::Acquire);
            consumed as u32 != known
        });
        self.set_limits(consumed);
    }

    #[inline]
    fn set_limits(&mut self, consumed: u64) {
        self.cell_limit = (consumed as u32).wrapping_add(self.ring.geometry.cells);
        self.byte_limit = ((consumed >> 32) as u32).wrapping_add(self.ring.geometry.data);
    }

    /// Whether an inline frame would fit.
    #[inline(always)]
    pub fn has_cell(&mut self) -> bool {
        if self.ring.cell == self.cell_limit {
            self.reload_consumed();
        }
        self.ring.cell != self.cell_limit
    }

    /// # Safety
    ///
    /// `cell` must be the next cell, and free.
    #[inline(always)]
    unsafe fn publish(&mut self, cell: *mut Cell, frame: Frame) {
        self.ring.cell = self.ring.cell.wrapping_add(1);
        note_write(cell, LINE);
        // SAFETY: the consumer reads only the stamp until the stamp says so.
        unsafe {
            ((*cell).kind, (*cell).channel, (*cell).inline_len) =
                (frame.kind, frame.channel, frame.len as u8);
            ((*cell).key, (*cell).word) = (frame.key, frame.word);
            (*cell).stamp.store(self.ring.cell, Ordering::Release);
        }
        prefetch_for_write(self.ring.cell_at(self.ring.cell.wrapping_add(LEAD)).cast());
    }

    /// Sends a frame with its data in the cell, unless the ring is full.
    ///
    /// # Safety
    ///
    /// `data` must have `frame.len` readable bytes, at most [`INLINE`](super::INLINE).
    #[inline(always)]
    pub unsafe fn push_inline(&mut self, frame: Frame, data: *const u8) -> bool {
        if !self.has_cell() {
            return false;
        }
        let cell = self.ring.next_cell();
        // SAFETY: the cell is free, and the data fits it.
        unsafe {
            copy_any(data, (&raw mut (*cell).rest).cast(), frame.len);
            self.publish(cell, frame);
        }
        true
    }

    /// Sends a frame with the first chunk of `len` bytes, and says how long that was. `None` if the
    /// ring is too full.
    ///
    /// # Safety
    ///
    /// `data` must have `len` readable bytes.
    #[inline(always)]
    pub unsafe fn push(
        &mut self,
        frame: Frame,
        chunking: Chunking,
        data: *const u8,
        len: usize,
    ) -> Option<usize> {
        // SAFETY: the caller's promise, and the chunk starts a line.
        self.push_chunk(frame, chunking, len, |to, len, streams| unsafe {
            if streams { streaming::copy(data, to, len) } else { copy_long(data, to, len) }
        })
    }

    /// The same for data that is not at hand: each call of `gather` stores the next so many bytes.
    pub fn push_gathered(
        &mut self,
        frame: Frame,
        chunking: Chunking,
        len: usize,
        mut gather: impl FnMut(*mut u8, usize),
    ) -> Option<usize> {
        self.push_chunk(frame, chunking, len, |to, len, streams| {
            if !streams {
                return gather(to, len);
            }
            let mut scratch = MaybeUninit::<[u8; PIECE]>::uninit();
            for at in (0..len).step_by(PIECE) {
                let (scratch, len) = (scratch.as_mut_ptr().cast::<u8>(), PIECE.min(len - at));
                gather(scratch, len);
                // SAFETY: the scratch has just been filled, and the part starts a line of the chunk.
                unsafe { streaming::copy(scratch, to.add(at), len) };
            }
        })
    }

    /// Where a chunk of `len` bytes goes that does not fit what the ring uses. A chunk does not wrap.
    #[cold]
    fn end_lap(&mut self, len: u32) -> u32 {
        let (size, offset) = (self.ring.geometry.data, self.ring.offset(self.ring.byte));
        if self.reach < size {
            self.reload_consumed();
            let (unread, now) =
                (self.ring.byte.wrapping_add(size).wrapping_sub(self.byte_limit), Instant::now());
            let is_quick = now - std::mem::replace(&mut self.lap_began, now) < QUICK_LAP;
            // The count comes from the reader, which may have been misled.
            if is_quick || unread.saturating_add(len.max(self.reach / 2)) > offset {
                self.reach *= 2;
                return self.ring.byte;
            }
        }
        self.ring.byte.wrapping_add(size - offset)
    }

    /// `fill` is told where the chunk goes, how long it is, and whether to stream it.
    #[inline(always)]
    fn push_chunk(
        &mut self,
        frame: Frame,
        chunking: Chunking,
        len: usize,
        fill: impl FnOnce(*mut u8, usize, bool),
    ) -> Option<usize> {
        let largest = self.largest_chunk();
        let is_whole = chunking == Chunking::Whole && len <= largest;
        let len = if is_whole { len } else { len.min(largest).min(PIECE) } as u32;
        if self.distance.is_stale_after(len as usize) {
            self.measure_distance();
        }
        let position = if self.ring.offset(self.ring.byte) + len > self.reach {
            self.end_lap(len)
        } else {
            self.ring.byte
        };
        let end = Ring::after(position, len);
        let fits = |limit: u32| limit.wrapping_sub(end) as i32 >= 0;
        if !fits(self.byte_limit) {
            self.reload_consumed();
        }
        if !fits(self.byte_limit) || !self.has_cell() {
            return None;
        }
        self.ring.byte = end;
        let (cell, is_far) = (self.ring.next_cell(), self.is_far());
        note_write(self.ring.data(position), len as usize);
        fill(self.ring.data(position), len as usize, is_far && len as usize >= WORTH_STREAMING);
        // SAFETY: the cell is free.
        unsafe {
            (*cell).rest.chunk =
                Chunk { total: frame.len as u64, offset: frame.offset as u64, position, len };
            self.publish(cell, frame);
        }
        if len as usize <= LINE {
            prefetch_for_write(self.ring.data(end.wrapping_add(LEAD * LINE as u32)));
        } else if is_whole && !is_far {
            let next = self.ring.data(end);
            (LINE..len.min(AHEAD) as usize)
                .step_by(LINE)
                .for_each(|at| prefetch_for_write(next.wrapping_add(at)));
        }
        Some(len as usize)
    }
}

//! A one-way channel between two processes.
//!
//! ```text
//! ┌───────────┬──────────┬──────────────────────────┬──────────────────────┐
//! │ signature │ consumed │ cells, a cache line each │ data, a ring of bytes│
//! └───────────┴──────────┴──────────────────────────┴──────────────────────┘
//! ```
//!
//! A cell is ready when its stamp is one more than its position, so a short message and the flag
//! that announces it cross between cores as one line. Longer data goes in chunks through the byte
//! ring, and both sides copy at once. The producer reads `consumed` only when it seems to be full.

#[cfg(test)]
mod models;

use std::cell::UnsafeCell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering;
#[cfg(not(test))]
use std::sync::atomic::{AtomicU32, AtomicU64};

#[cfg(test)]
use self::models::{AtomicU32, AtomicU64, note_read, note_write};
use super::frame::{Frame, INLINE, kind};
use super::segment::Identity;

const LINE: usize = 64;

/// Plain accesses to shared memory are noted for the model checker. Elsewhere that is nothing.
#[cfg(not(test))]
#[inline(always)]
fn note_write<T>(_: *const T, _: usize) {}
#[cfg(not(test))]
use note_write as note_read;

/// Two lines apart, because processors fetch lines in pairs.
#[repr(C, align(128))]
struct Apart<T>(T);

#[repr(C)]
struct Control {
    signature: Apart<(AtomicU32, UnsafeCell<Identity>)>,
    /// The consumer's two positions: cells in the low half, bytes in the high.
    consumed: Apart<AtomicU64>,
}

#[repr(C, align(64))]
struct Cell {
    stamp: AtomicU32,
    kind: u8,
    portal: u8,
    inline_len: u8,
    bits: u64,
    word: u64,
    rest: Rest,
}

#[repr(C)]
union Rest {
    inline: [u8; INLINE],
    chunk: Chunk,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Chunk {
    total: u64,
    offset: u64,
    position: u32,
    len: u32,
}

const _: () = assert!(size_of::<Cell>() == LINE);

/// A ring's size. Both parts are powers of two.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    cells: u32,
    data: u32,
}

impl Geometry {
    /// Rings shrink as they get many, so that a busy process keeps to a few megabytes.
    pub(super) fn for_one_of(rings: usize) -> Self {
        let data = ((4 << 20) / rings.next_power_of_two()).clamp(32 << 10, 256 << 10) as u32;
        Self { cells: data / 512, data }
    }

    pub(super) fn bytes(self) -> usize {
        size_of::<Control>() + self.cells as usize * LINE + self.data as usize
    }

    /// Small enough that the two sides' copies overlap.
    pub(super) fn largest_chunk(self) -> usize {
        (self.data as usize / 2).min(32 << 10)
    }
}

/// What both ends know.
struct Ring {
    control: NonNull<Control>,
    geometry: Geometry,
    /// The next cell, and the end of the last chunk. Both count for ever, and wrap.
    cell: u32,
    byte: u32,
}

impl Ring {
    #[inline(always)]
    fn control(&self) -> &Control {
        // SAFETY: the constructors' callers keep the ring mapped.
        unsafe { self.control.as_ref() }
    }

    #[inline(always)]
    fn next_cell(&self) -> *mut Cell {
        // SAFETY: the cells follow the control block, and the index is masked.
        unsafe {
            self.control.add(1).cast::<Cell>().add((self.cell & (self.geometry.cells - 1)) as usize).as_ptr()
        }
    }

    #[inline(always)]
    fn offset(&self, position: u32) -> u32 {
        position & (self.geometry.data - 1)
    }

    #[inline(always)]
    fn data(&self, position: u32) -> *mut u8 {
        let offset = self.geometry.cells as usize * LINE + self.offset(position) as usize;
        // SAFETY: the data follows the cells, and the offset is masked.
        unsafe { self.control.add(1).cast::<u8>().add(offset).as_ptr() }
    }
}

pub(super) struct Producer {
    ring: Ring,
    /// How far each position may go, as of our last look at `consumed`.
    cell_limit: u32,
    byte_limit: u32,
}

impl Producer {
    /// Signs a ring as ours.
    ///
    /// # Safety
    ///
    /// `start` must be a page-aligned, zeroed ring of this geometry that stays mapped, and has no
    /// other producer.
    pub(super) unsafe fn new(start: NonNull<u8>, geometry: Geometry, identity: Identity) -> Self {
        let ring = Ring { control: start.cast(), geometry, cell: 0, byte: 0 };
        let (signed, signature) = &ring.control().signature.0;
        note_write(signature.get(), 1);
        // SAFETY: the consumer reads it only after the flag.
        unsafe { signature.get().write(identity) };
        signed.store(1, Ordering::Release);
        Self { ring, cell_limit: geometry.cells, byte_limit: geometry.data }
    }

    #[inline]
    fn look_again(&mut self) {
        let consumed = self.ring.control().consumed.0.load(Ordering::Acquire);
        self.cell_limit = (consumed as u32).wrapping_add(self.ring.geometry.cells);
        self.byte_limit = ((consumed >> 32) as u32).wrapping_add(self.ring.geometry.data);
    }

    #[inline(always)]
    fn has_cell(&mut self) -> bool {
        if self.ring.cell == self.cell_limit {
            self.look_again();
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
            ((*cell).kind, (*cell).portal, (*cell).inline_len) = (frame.kind, frame.portal, frame.len as u8);
            ((*cell).bits, (*cell).word) = (frame.bits, frame.word);
            (*cell).stamp.store(self.ring.cell, Ordering::Release);
        }
    }

    /// Sends a frame with its data in the cell, unless the ring is full.
    ///
    /// # Safety
    ///
    /// `data` must have `frame.len` readable bytes, at most [`INLINE`].
    #[inline(always)]
    pub(super) unsafe fn push_inline(&mut self, frame: Frame, data: *const u8) -> bool {
        if !self.has_cell() {
            return false;
        }
        let cell = self.ring.next_cell();
        // SAFETY: the cell is free, and the data fits it.
        unsafe {
            ptr::copy_nonoverlapping(data, (&raw mut (*cell).rest).cast(), frame.len);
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
    #[inline]
    pub(super) unsafe fn push(&mut self, frame: Frame, data: *const u8, len: usize) -> Option<usize> {
        let len = len.min(self.ring.geometry.largest_chunk()) as u32;
        // A chunk starts on a line, and does not wrap.
        let mut position = self.ring.byte.wrapping_add(LINE as u32 - 1) & !(LINE as u32 - 1);
        let until_wrap = self.ring.geometry.data - self.ring.offset(position);
        if len > until_wrap {
            position = position.wrapping_add(until_wrap);
        }
        let end = position.wrapping_add(len);
        let fits = |limit: u32| limit.wrapping_sub(end) as i32 >= 0;
        if !fits(self.byte_limit) {
            self.look_again();
        }
        if !fits(self.byte_limit) || !self.has_cell() {
            return None;
        }
        self.ring.byte = end;
        let cell = self.ring.next_cell();
        note_write(self.ring.data(position), len as usize);
        // SAFETY: the cell and these bytes of the ring are free.
        unsafe {
            ptr::copy_nonoverlapping(data, self.ring.data(position), len as usize);
            (*cell).rest.chunk =
                Chunk { total: frame.len as u64, offset: frame.offset as u64, position, len };
            self.publish(cell, frame);
        }
        Some(len as usize)
    }
}

pub(super) struct Consumer(Ring);

/// A frame and its data, which is valid until the consumer [releases](Consumer::release) it.
pub(super) struct Received {
    pub(super) frame: Frame,
    pub(super) data: *const u8,
    pub(super) len: usize,
}

impl Consumer {
    /// The reading end and the producer's identity, once the ring has been signed.
    ///
    /// # Safety
    ///
    /// `start` must be a page-aligned ring of this geometry that stays mapped, and has no other
    /// consumer.
    pub(super) unsafe fn new(start: NonNull<u8>, geometry: Geometry) -> Option<(Self, Identity)> {
        let ring = Ring { control: start.cast(), geometry, cell: 0, byte: 0 };
        let (signed, signature) = &ring.control().signature.0;
        // SAFETY: it was written before the flag, and never again.
        let identity = (signed.load(Ordering::Acquire) == 1).then(|| unsafe { signature.get().read() })?;
        note_read(signature.get(), 1);
        Some((Self(ring), identity))
    }

    #[inline(always)]
    pub(super) fn has_input(&self) -> bool {
        // SAFETY: the cell is mapped, and its stamp is atomic.
        unsafe { &(*self.0.next_cell()).stamp }.load(Ordering::Acquire) == self.0.cell.wrapping_add(1)
    }

    /// Takes the next frame. Its data is clamped to the ring, whatever the producer wrote.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Received> {
        if !self.has_input() {
            return None;
        }
        // SAFETY: the stamp gives us the cell until we release it.
        let cell = unsafe { &*self.0.next_cell() };
        note_read(cell, LINE);
        self.0.cell = self.0.cell.wrapping_add(1);
        let frame = |offset: usize, len: usize| Frame {
            kind: cell.kind,
            portal: cell.portal,
            bits: cell.bits,
            word: cell.word,
            offset,
            len,
        };
        if cell.kind == kind::INLINE_PUT {
            let len = usize::from(cell.inline_len).min(INLINE);
            return Some(Received { frame: frame(0, len), data: (&raw const cell.rest).cast(), len });
        }
        // SAFETY: any bytes are a valid chunk.
        let Chunk { total, offset, position, len } = unsafe { cell.rest.chunk };
        let len = len.min(self.0.geometry.data - self.0.offset(position));
        self.0.byte = position.wrapping_add(len);
        Some(Received {
            frame: frame(offset as usize, total as usize),
            data: self.0.data(position),
            len: len as usize,
        })
    }

    /// Gives the producer back everything that has been taken.
    #[inline(always)]
    pub(super) fn release(&mut self) {
        self.0
            .control()
            .consumed
            .0
            .store(u64::from(self.0.byte) << 32 | u64::from(self.0.cell), Ordering::Release);
    }
}

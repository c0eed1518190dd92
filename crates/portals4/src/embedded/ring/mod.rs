//! A one-way channel between two processes.
//!
//! ```text
//! ┌───────────┬──────────┬─────────┬──────────────────────────┬───────────────────────┐
//! │ signature │ consumed │ writing │ cells, a cache line each │ data, a ring of bytes │
//! └───────────┴──────────┴─────────┴──────────────────────────┴───────────────────────┘
//! ```
//!
//! A cell is ready when its stamp is one more than its position, so a short message and the flag
//! that announces it cross between cores as one line. Longer data goes in chunks through the byte
//! ring, and both sides copy at once. The producer reads `consumed` only when it seems to be full.

mod consumer;
mod copy;
mod distance;
#[cfg(test)]
mod models;
mod producer;

use std::cell::UnsafeCell;
use std::ptr::NonNull;
#[cfg(not(test))]
use std::sync::atomic::{AtomicU32, AtomicU64};

pub(super) use self::consumer::{Consumer, Received};
pub(super) use self::copy::copy_any;
#[cfg(test)]
use self::models::{AtomicU32, AtomicU64, note_read, note_write};
pub(super) use self::producer::Producer;
use super::frame::INLINE;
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
    signature: Apart<Signature>,
    /// The consumer's two positions: cells in the low half, bytes in the high.
    consumed: Apart<AtomicU64>,
    /// Whether the producer is in a [direct](super::direct) write to the consumer's own memory.
    writing: Apart<AtomicU32>,
}

/// Who writes to the ring.
#[repr(C)]
struct Signature {
    signed: AtomicU32,
    signature: UnsafeCell<Identity>,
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
    /// A ring that is larger than its reader's own cache is twice as fast, since the producer finds each
    /// line evicted and need not take it away. Rings shrink as they get many.
    pub(super) fn for_one_of(rings: usize) -> Self {
        let data =
            ((512 << 20) / rings.next_power_of_two().saturating_pow(2)).clamp(32 << 10, 2 << 20) as u32;
        Self { cells: (data / 512).min(512), data }
    }

    pub(super) fn bytes(self) -> usize {
        size_of::<Control>() + self.cells as usize * LINE + self.data as usize
    }

    /// The longest put that goes as one chunk.
    pub(super) fn largest_chunk(self) -> usize {
        (self.data as usize / 2).min(64 << 10)
    }
}

/// What both ends know.
struct Ring {
    control: NonNull<Control>,
    geometry: Geometry,
    /// The next cell, and the line after the last chunk. Both count for ever, and wrap.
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
        self.cell_at(self.cell)
    }

    #[inline(always)]
    fn cell_at(&self, position: u32) -> *mut Cell {
        let index = position & (self.geometry.cells - 1);
        // SAFETY: the cells follow the control block, and the index is masked.
        unsafe { self.control.add(1).cast::<Cell>().add(index as usize).as_ptr() }
    }

    #[inline(always)]
    fn after(position: u32, len: u32) -> u32 {
        position.wrapping_add(len).wrapping_add(LINE as u32 - 1) & !(LINE as u32 - 1)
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

//! A ring: a one-way, single-producer, single-consumer channel between two processes.
//!
//! ```text
//! ┌───────┬──────────┬────────┬──────────────────────────┬───────────────────────┐
//! │ owner │ consumed │ copies │ cells, a cache line each │ data, a ring of bytes │
//! └───────┴──────────┴────────┴──────────────────────────┴───────────────────────┘
//! ```
//!
//! Each [`Frame`] takes one cell. Up to [`INLINE`] bytes travel in the cell, so a short message and the stamp that
//! announces it cross between cores as one line. Longer data goes in chunks through the byte ring, and both sides
//! copy at once.
//!
//! # Who may touch a cell
//!
//! | State | How it is told | Who may touch it and its chunk |
//! |---|---|---|
//! | Free | Its position is below `consumed` plus the ring's size, and has not been stamped | The producer |
//! | Published | Its stamp is its position plus one | The consumer |
//! | Consumed | The consumer has moved past it, and has yet to store `consumed` | Nobody |
//!
//! The stamp is stored with release and loaded with acquire, and so is `consumed`, the other way. So each side sees
//! all of the other's accesses before it makes its own. A stamp from an earlier lap is a whole ring too small, so
//! cells need no clearing. The producer loads `consumed` when the ring seems full, and now and then to
//! measure how far away the consumer is.
//!
//! The producer writes its address into `owner` once, before its first frame. Beside it is the flag of a
//! [dormant](crate::PollSet) ring. `copies` has the two words of [single copies](crate::single_copy).
//!
//! The consumer does not trust the producer: it clamps every length to the ring, so a peer that scribbles can
//! garble a message but cannot make it read elsewhere. `models.rs` checks the hand-offs under loom.

mod consumer;
mod distance;
#[cfg(test)]
mod models;
mod producer;

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;
#[cfg(not(test))]
use std::sync::atomic::{AtomicU32, AtomicU64};

pub use self::consumer::{Consumer, Received};
#[cfg(test)]
use self::models::{AtomicU32, AtomicU64, note_read, note_write};
pub use self::producer::Producer;
use crate::Address;
use crate::single_copy::Copies;

pub(crate) const LINE: usize = 64;

/// The most data that travels in the cell itself.
pub const INLINE: usize = 40;
/// The kind of a frame whose data is in its cell. Every other kind is the caller's to define.
pub const INLINE_KIND: u8 = 1;

/// What a cell carries. The ring looks only at `len`, and at whether `kind` is [`INLINE_KIND`].
#[derive(Clone, Copy, Default)]
pub struct Frame {
    /// What sort of frame it is. The other end may write any number.
    pub kind: u8,
    /// Which of the receiver's channels it is for.
    pub channel: u8,
    /// The first of two words for the caller.
    pub key: u64,
    /// The second.
    pub word: u64,
    /// A third word, for which an inline frame has no room.
    pub offset: usize,
    /// The length of the whole transfer that the frame begins.
    pub len: usize,
}

/// How data is cut into chunks.
#[derive(Clone, Copy, PartialEq)]
pub enum Chunking {
    /// As one chunk if it can be, so that the receiver has it all at once.
    Whole,
    /// In pieces that are small enough for the two sides' copies to overlap.
    Pipelined,
}

/// Plain accesses to shared memory are noted for the model checker. Elsewhere that is nothing.
#[cfg(not(test))]
#[inline(always)]
fn note_write<T>(_: *const T, _: usize) {}
#[cfg(not(test))]
use note_write as note_read;

/// Two lines apart, because processors fetch lines in pairs.
#[repr(C, align(128))]
struct CachePadded<T>(T);

#[repr(C)]
struct Control {
    owner: CachePadded<Owner>,
    /// The consumer's two positions: cells in the low half, bytes in the high.
    consumed: CachePadded<AtomicU64>,
    copies: CachePadded<Copies>,
}

/// Who writes to the ring.
#[repr(C)]
struct Owner {
    is_ready: AtomicU32,
    sender: UnsafeCell<Address>,
    /// Only a hint, so the model checker does not see it.
    is_dormant: std::sync::atomic::AtomicU32,
}

#[repr(C, align(64))]
struct Cell {
    stamp: AtomicU32,
    kind: u8,
    channel: u8,
    inline_len: u8,
    key: u64,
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
pub(crate) struct Geometry {
    cells: u32,
    data: u32,
}

impl Geometry {
    /// A ring that is larger than its reader's own cache is twice as fast, since the producer finds each
    /// line evicted and need not take it away. Rings shrink as they get many.
    pub(crate) fn for_one_of(rings: usize) -> Self {
        let data =
            ((512 << 20) / rings.next_power_of_two().saturating_pow(2)).clamp(32 << 10, 2 << 20) as u32;
        Self { cells: (data / 512).min(512), data }
    }

    pub(crate) fn bytes(self) -> usize {
        size_of::<Control>() + self.cells as usize * LINE + self.data as usize
    }

    /// The longest put that goes as one chunk.
    pub(crate) fn largest_chunk(self) -> usize {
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
    fn is_dormant(&self) -> bool {
        self.control().owner.0.is_dormant.load(Ordering::Relaxed) != 0
    }

    fn set_dormant(&self, is_dormant: bool) {
        self.control().owner.0.is_dormant.store(is_dormant.into(), Ordering::SeqCst);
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

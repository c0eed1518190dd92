//! The memory of buffered sends' copies.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;

use crate::backend::Buffer;
use crate::engine::Request;
use crate::{Error, Result};

/// The name of a buffer that [only some queues](crate::raw::Engine::attach_pool) use for their buffered sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pool(pub(super) u32);

impl Pool {
    /// The engine's own, which all other queues use.
    pub(in crate::engine) const DEFAULT: Self = Self(0);
}

#[derive(Default)]
pub(super) enum Storage {
    #[default]
    Detached,
    Attached(Attached),
    /// Grows as needed, and keeps a few small copies' memory for the next ones.
    Growing(Vec<Vec<u8>>),
}

/// A message is admitted whenever the copies add up to no more than the buffer. One for which no gap is wide
/// enough goes to the heap, so whatever fits the standard's circular queue, or any other placement, fits here.
pub(super) struct Attached {
    pub(super) buffer: Buffer,
    taken: Extents,
    free: usize,
}

/// The memory of one copy.
pub(in crate::engine) struct Lease {
    place: Place,
    len: usize,
    pub(super) pool: Pool,
    /// How many its pool has made before it.
    number: u64,
}

enum Place {
    /// At this offset in the attached buffer.
    Extent(usize),
    Heap(Vec<u8>),
}

#[derive(Default)]
pub(super) struct Store {
    pub(super) storage: Storage,
    pub(super) leases: usize,
    made: u64,
    flushes: Vec<Flush>,
    /// The attached buffer, if the safe tier has given it to us.
    pub(super) owned: Option<Vec<u8>>,
}

/// A request that waits for the leases before a certain one.
struct Flush {
    request: Request,
    before: u64,
    left: usize,
}

impl Storage {
    /// With no buffer, it grows.
    pub(super) fn on(buffer: Option<Buffer>) -> Result<Self> {
        let Some(buffer) = buffer else { return Ok(Self::Growing(Vec::new())) };
        buffer.contiguous().ok_or(Error::Layout("the attached buffer must be contiguous"))?;
        Ok(Self::Attached(Attached { buffer, taken: Extents::default(), free: buffer.len() }))
    }
}

impl Store {
    const SPARES: usize = 64;
    const LARGEST_SPARE: usize = 64 << 10;

    pub(super) fn lease(&mut self, pool: Pool, needed: usize) -> Result<(Lease, *mut u8)> {
        let full = |free: usize| Error::BufferFull { needed, free };
        let on_heap = |mut memory: Vec<u8>| {
            memory.try_reserve(needed).map_err(|_| full(0))?;
            let start = memory.as_mut_ptr();
            Result::<_>::Ok((Place::Heap(memory), start))
        };
        let (place, start) = match &mut self.storage {
            _ if needed == 0 => on_heap(Vec::new())?,
            Storage::Detached => return Err(full(0)),
            Storage::Attached(Attached { free, .. }) if *free < needed => return Err(full(*free)),
            Storage::Attached(Attached { buffer, taken, free }) => {
                let start = buffer.contiguous().expect("attaching has checked it");
                let extent = |offset: usize| Ok((Place::Extent(offset), start.wrapping_add(offset)));
                let placed = taken.take(needed, buffer.len()).map_or_else(|| on_heap(Vec::new()), extent)?;
                *free -= needed;
                placed
            }
            Storage::Growing(spares) => on_heap(spares.pop().unwrap_or_default())?,
        };
        (self.leases, self.made) = (self.leases + 1, self.made + 1);
        Ok((Lease { place, len: needed, pool, number: self.made - 1 }, start))
    }

    /// Has `request` wait for the leases that there are now.
    pub(super) fn flush(&mut self, request: Request) {
        self.flushes.push(Flush { request, before: self.made, left: self.leases });
    }

    /// A flush that has nothing left to wait for.
    pub(super) fn take_flushed(&mut self) -> Option<Request> {
        self.flushes.iter().position(|flush| flush.left == 0).map(|index| self.flushes.remove(index).request)
    }

    pub(super) fn give_back(&mut self, Lease { place, len, number, .. }: Lease) {
        self.leases -= 1;
        self.flushes.iter_mut().filter(|flush| number < flush.before).for_each(|flush| flush.left -= 1);
        match (&mut self.storage, place) {
            (Storage::Attached(attached), place) => {
                attached.free += len;
                if let Place::Extent(offset) = place {
                    attached.taken.give_back(offset);
                }
            }
            (Storage::Growing(spares), Place::Heap(memory))
                if spares.len() < Self::SPARES && (1..=Self::LARGEST_SPARE).contains(&memory.capacity()) =>
            {
                spares.push(memory);
            }
            _ => {}
        }
    }

    /// Whether a copy's memory is ours, and not the program's.
    pub(super) fn owns(&self, lease: &Lease) -> bool {
        matches!(lease.place, Place::Heap(_)) || self.owned.is_some()
    }

    pub(super) fn leak(&mut self, lease: Lease) {
        std::mem::forget(match lease.place {
            Place::Extent(_) => self.owned.take(),
            Place::Heap(memory) => Some(memory),
        });
    }
}

/// The taken parts of the attached buffer, in address order. Nothing else is stored in the buffer,
/// so a message needs exactly its length.
#[derive(Default)]
struct Extents(VecDeque<Range<usize>>);

impl Extents {
    /// The offset of `len` free bytes out of `capacity`, if any gap is that wide.
    fn take(&mut self, len: usize, capacity: usize) -> Option<usize> {
        let gap_before = |index: usize| {
            let start = index.checked_sub(1).map_or(0, |previous| self.0[previous].end);
            start..self.0.get(index).map_or(capacity, |next| next.start)
        };
        // The end first: until the buffer fills up, that takes constant time.
        let mut places = std::iter::once(self.0.len()).chain(0..self.0.len());
        let index = places.find(|&index| gap_before(index).len() >= len)?;
        let start = gap_before(index).start;
        self.0.insert(index, start..start + len);
        Some(start)
    }

    fn give_back(&mut self, offset: usize) {
        self.0.remove(self.0.partition_point(|extent| extent.start < offset));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_fill_the_buffer_exactly_and_gaps_are_reused() {
        let mut taken = Extents::default();
        assert_eq!([40, 20, 40].map(|len| taken.take(len, 100)), [Some(0), Some(40), Some(60)]);
        assert_eq!(taken.take(1, 100), None);
        taken.give_back(40);
        assert_eq!(taken.take(21, 100), None);
        taken.give_back(0);
        assert_eq!(taken.take(60, 100), Some(0));
    }
}

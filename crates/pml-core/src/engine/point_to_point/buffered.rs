//! Buffered sends: a standard send of a copy, which lives in the pool until it has left.

use std::collections::VecDeque;
use std::ops::Range;

use crate::backend::{Backend, Buffer, Posted};
use crate::engine::communicators::Route;
use crate::engine::requests::Owner;
use crate::engine::{Awaited, Driver, Engine};
use crate::{Activity, Error, Mode, Result};

/// A peer that floods us must not keep a send that has no room from failing.
const POLLS_FOR_ROOM: usize = 10_000;

#[derive(Default)]
enum Storage {
    #[default]
    Detached,
    Attached(Attached),
    /// Grows as needed, and keeps a few small copies' memory for the next ones.
    Growing(Vec<Vec<u8>>),
}

/// A message is admitted whenever the copies add up to no more than the buffer. One for which no gap is wide
/// enough goes to the heap, so whatever fits the standard's circular queue, or any other placement, fits here.
struct Attached {
    buffer: Buffer,
    taken: Extents,
    free: usize,
}

/// The memory of one copy.
pub(in crate::engine) struct Lease {
    place: Place,
    len: usize,
}

enum Place {
    /// At this offset in the attached buffer.
    Extent(usize),
    Heap(Vec<u8>),
}

#[derive(Default)]
pub(in crate::engine) struct Pool {
    storage: Storage,
    leases: usize,
    /// The attached buffer, if the safe tier has given it to us.
    owned: Option<Vec<u8>>,
}

impl Pool {
    const SPARES: usize = 64;
    const LARGEST_SPARE: usize = 64 << 10;

    fn lease(&mut self, needed: usize) -> Result<(Lease, *mut u8)> {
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
        self.leases += 1;
        Ok((Lease { place, len: needed }, start))
    }

    pub(in crate::engine) fn give_back(&mut self, Lease { place, len }: Lease) {
        self.leases -= 1;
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
    pub(in crate::engine) fn owns(&self, lease: &Lease) -> bool {
        matches!(lease.place, Place::Heap(_)) || self.owned.is_some()
    }

    pub(in crate::engine) fn leak(&mut self, lease: Lease) {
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

impl<B: Backend> Engine<B> {
    /// Gives buffered sends `buffer` to copy into. A message takes exactly its length.
    ///
    /// # Safety
    ///
    /// `buffer` must be writable, and otherwise unused, until it is detached or the engine ends.
    #[doc(alias = "MPI_Buffer_attach")]
    pub unsafe fn attach(&mut self, buffer: Buffer) -> Result<()> {
        buffer.contiguous().ok_or(Error::Layout("the attached buffer must be contiguous"))?;
        self.attach_storage(Storage::Attached(Attached {
            buffer,
            taken: Extents::default(),
            free: buffer.len(),
        }))
    }

    /// [`attach`](Self::attach), for a buffer that the engine keeps until it is taken back.
    pub(crate) fn attach_owned(&mut self, mut buffer: Vec<u8>) -> Result<(), (Error, Vec<u8>)> {
        // SAFETY: the pool keeps the vector, untouched, until it has been detached.
        match unsafe { self.attach(Buffer::new(buffer.as_mut_ptr(), buffer.len())) } {
            Ok(()) => {
                self.pool.owned = Some(buffer);
                Ok(())
            }
            Err(error) => Err((error, buffer)),
        }
    }

    /// `None` while messages remain.
    pub(crate) fn try_detach_owned(&mut self) -> Option<Option<Vec<u8>>> {
        self.try_detach().map(|_| self.pool.owned.take())
    }

    /// Lets buffered sends allocate what they need (`MPI_BUFFER_AUTOMATIC`).
    #[doc(alias = "MPI_BUFFER_AUTOMATIC")]
    pub fn attach_growing(&mut self) -> Result<()> {
        self.attach_storage(Storage::Growing(Vec::new()))
    }

    fn attach_storage(&mut self, storage: Storage) -> Result<()> {
        let Storage::Detached = self.pool.storage else { return Err(Error::BufferAttached) };
        (self.pool.storage, self.pool.owned) = (storage, None);
        Ok(())
    }

    /// Waits until every buffered message has left, and returns the buffer if one was attached.
    #[doc(alias = "MPI_Buffer_detach")]
    pub fn detach(&mut self) -> Option<Buffer> {
        self.block(|| Awaited::Unnamed, Self::try_detach)
    }

    pub(in crate::engine) fn buffered_messages(&self) -> usize {
        self.pool.leases
    }

    /// `None` while messages remain.
    fn try_detach(&mut self) -> Option<Option<Buffer>> {
        (self.pool.leases == 0 || self.ended.is_some()).then(|| {
            match std::mem::take(&mut self.pool.storage) {
                Storage::Attached(attached) => Some(attached.buffer),
                Storage::Detached | Storage::Growing(_) => None,
            }
        })
    }

    /// Sends a copy of `data` in the background. For the caller that is always `Done`.
    ///
    /// # Safety
    ///
    /// `data` must be readable throughout the call.
    #[inline(never)]
    pub(super) unsafe fn send_copy(
        &mut self,
        queue: u32,
        route: Route,
        data: Buffer,
        within_allowance: bool,
    ) -> Result<Posted> {
        let (mut leased, mut activity) = (self.pool.lease(data.len()), Activity::Busy);
        // Earlier copies may have left without our noticing, and the word may be behind other messages.
        for _ in 0..POLLS_FOR_ROOM {
            if leased.is_ok() || activity == Activity::Idle {
                break;
            }
            activity = self.poll();
            self.alive()?;
            leased = self.pool.lease(data.len());
        }
        let (lease, copy) = leased?;
        // SAFETY: the lease is `data.len()` bytes that are ours alone until it is given back.
        let posted = unsafe {
            match data.contiguous() {
                Some(start) => start.copy_to_nonoverlapping(copy, data.len()),
                None => _ = data.pack(0, std::slice::from_raw_parts_mut(copy, data.len())),
            }
            let copy = Buffer::new(copy, data.len());
            match within_allowance {
                true => self.backend.send(route.send(copy, Mode::Standard, self.slots.requests.next())),
                false => self.send_bounced(route, copy, None, false),
            }
        };
        if posted == Ok(Posted::Pending) {
            let token = self.pending_send(queue, route, data.len(), Mode::Buffered).token();
            self.extra(token).owner = Owner::Pool(lease);
        } else {
            self.pool.give_back(lease);
        }
        posted.map(|_| Posted::Done)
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

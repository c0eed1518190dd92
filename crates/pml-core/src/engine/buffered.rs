//! Buffered sends: a standard send of a copy, which lives in the pool until it has left.

use std::collections::VecDeque;
use std::ops::Range;

use super::queues::Route;
use super::requests::Owner;
use super::{Engine, Mode};
use crate::backend::{Backend, Buffer, Posted};
use crate::{Error, Result};

#[derive(Default)]
enum Storage {
    #[default]
    Detached,
    Attached(Buffer, Stretches),
    /// Grows as needed, and keeps a few small copies' memory for the next ones.
    Growing(Vec<Vec<u8>>),
}

/// The memory of one copy.
pub(super) enum Lease {
    Empty,
    /// Starts at this offset in the attached buffer.
    Stretch(usize),
    Heap(Vec<u8>),
}

#[derive(Default)]
pub(super) struct Pool {
    storage: Storage,
    leases: usize,
}

impl Pool {
    const SPARES: usize = 64;
    const LARGEST_SPARE: usize = 64 << 10;

    fn lease(&mut self, needed: usize) -> Result<(Lease, *mut u8)> {
        let leased = match &mut self.storage {
            _ if needed == 0 => (Lease::Empty, std::ptr::null_mut()),
            Storage::Detached => return Err(Error::BufferFull { needed, free: 0 }),
            Storage::Attached(buffer, taken) => {
                let start = buffer.contiguous().expect("attaching has checked it");
                let offset =
                    taken.take(needed, buffer.len()).map_err(|free| Error::BufferFull { needed, free })?;
                (Lease::Stretch(offset), start.wrapping_add(offset))
            }
            Storage::Growing(spares) => {
                let mut memory = spares.pop().unwrap_or_default();
                memory.try_reserve(needed).map_err(|_| Error::BufferFull { needed, free: 0 })?;
                let start = memory.as_mut_ptr();
                (Lease::Heap(memory), start)
            }
        };
        self.leases += 1;
        Ok(leased)
    }

    pub(super) fn give_back(&mut self, lease: Lease) {
        self.leases -= 1;
        match (&mut self.storage, lease) {
            (Storage::Attached(_, taken), Lease::Stretch(offset)) => taken.give_back(offset),
            (Storage::Growing(spares), Lease::Heap(memory))
                if spares.len() < Self::SPARES && memory.capacity() <= Self::LARGEST_SPARE =>
            {
                spares.push(memory);
            }
            _ => {}
        }
    }
}

/// The taken parts of the attached buffer, in address order. Nothing else is stored in the buffer,
/// so a message needs exactly its length.
#[derive(Default)]
struct Stretches(VecDeque<Range<usize>>);

impl Stretches {
    /// The offset of `len` free bytes out of `capacity`, or else the size of the largest gap.
    fn take(&mut self, len: usize, capacity: usize) -> Result<usize, usize> {
        let gap_before = |index: usize| {
            let start = index.checked_sub(1).map_or(0, |previous| self.0[previous].end);
            start..self.0.get(index).map_or(capacity, |next| next.start)
        };
        // The end first: until the buffer fills up, that takes constant time.
        let places = || std::iter::once(self.0.len()).chain(0..self.0.len());
        let Some(index) = places().find(|&index| gap_before(index).len() >= len) else {
            return Err(places().map(|index| gap_before(index).len()).max().unwrap_or(0));
        };
        let start = gap_before(index).start;
        self.0.insert(index, start..start + len);
        Ok(start)
    }

    fn give_back(&mut self, offset: usize) {
        self.0.remove(self.0.partition_point(|stretch| stretch.start < offset));
    }
}

impl<B: Backend> Engine<B> {
    /// Gives buffered sends `buffer` to copy into. A message takes exactly its length.
    ///
    /// # Safety
    ///
    /// `buffer` must be writable, and otherwise unused, until it is detached or the engine ends.
    pub unsafe fn attach(&mut self, buffer: Buffer) -> Result<()> {
        buffer.contiguous().ok_or(Error::Layout("the attached buffer must be contiguous"))?;
        self.attach_storage(Storage::Attached(buffer, Stretches::default()))
    }

    /// Lets buffered sends allocate what they need (`MPI_BUFFER_AUTOMATIC`).
    pub fn attach_growing(&mut self) -> Result<()> {
        self.attach_storage(Storage::Growing(Vec::new()))
    }

    fn attach_storage(&mut self, storage: Storage) -> Result<()> {
        let Storage::Detached = self.pool.storage else { return Err(Error::BufferAttached) };
        self.pool.storage = storage;
        Ok(())
    }

    /// Waits until every buffered message has left, and returns the buffer if one was attached.
    pub fn detach(&mut self) -> Option<Buffer> {
        self.block(Self::try_detach)
    }

    pub(super) fn buffered_messages(&self) -> usize {
        self.pool.leases
    }

    /// `None` while messages remain.
    pub(crate) fn try_detach(&mut self) -> Option<Option<Buffer>> {
        (self.pool.leases == 0).then(|| match std::mem::take(&mut self.pool.storage) {
            Storage::Attached(buffer, _) => Some(buffer),
            Storage::Detached | Storage::Growing(_) => None,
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
        closing: bool,
    ) -> Result<Posted> {
        let (lease, copy) = self.pool.lease(data.len()).or_else(|_| {
            // Earlier copies may have left without our noticing.
            self.poll();
            self.alive()?;
            self.pool.lease(data.len())
        })?;
        // SAFETY: the lease is `data.len()` bytes that are ours alone until it is given back.
        let posted = unsafe {
            match data.contiguous() {
                Some(start) => start.copy_to_nonoverlapping(copy, data.len()),
                None => _ = data.pack(0, std::slice::from_raw_parts_mut(copy, data.len())),
            }
            let copy = Buffer::new(copy, data.len());
            match within_allowance {
                true => self.backend.send(route.send(copy, Mode::Standard, self.requests.next())),
                false => self.hold(route, copy, None, false),
            }
        };
        if posted == Ok(Posted::Pending) {
            let token = self.pending_send(queue, route, data.len(), Mode::Buffered).token();
            self.requests.extra(token).owner = Owner::Pool(lease);
            if closing {
                self.hold_queue(token);
            }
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
        let mut taken = Stretches::default();
        assert_eq!([40, 20, 40].map(|len| taken.take(len, 100)), [Ok(0), Ok(40), Ok(60)]);
        assert_eq!(taken.take(1, 100), Err(0));
        taken.give_back(40);
        assert_eq!(taken.take(21, 100), Err(20));
        taken.give_back(0);
        assert_eq!(taken.take(60, 100), Ok(0));
    }
}

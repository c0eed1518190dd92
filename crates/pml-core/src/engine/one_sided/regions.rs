//! Memory of ours that peers may read or write.

use std::sync::atomic::{Ordering, fence};

use rustc_hash::FxHashMap;

use crate::backend::{Backend, Buffer, Key, Registration};
use crate::data::{Access, Descriptor};
use crate::engine::{Engine, Request};
use crate::{Error, Result};

/// The name of a registered region. Once it has been deregistered, it is an error to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias("window", "MPI_Win"))]
pub struct Region(u64);

struct Registered {
    key: Key,
    memory: Buffer,
    descriptor: Descriptor,
}

#[derive(Default)]
pub(in crate::engine) struct Regions {
    live: FxHashMap<Region, Registered>,
    made: u64,
}

/// Checks that `bytes` at `offset` lie within `len`.
pub(super) fn check_range(offset: usize, bytes: usize, len: usize) -> Result<()> {
    offset.checked_add(bytes).filter(|&end| end <= len).map(drop).ok_or(Error::OutOfRange {
        offset,
        bytes,
        len,
    })
}

impl<B: Backend> Engine<B> {
    /// Opens contiguous memory of the caller's to peers (as `MPI_Win_create` does).
    ///
    /// # Safety
    ///
    /// `memory` must be readable and writable until it has been deregistered or the engine has
    /// ended. While peers may write it, no reference may point into it.
    #[doc(alias = "MPI_Win_create")]
    pub unsafe fn register(&mut self, memory: Buffer, access: Access) -> Result<Region> {
        let start = memory.contiguous().ok_or(Error::Layout("a region must be contiguous"))?;
        // SAFETY: the caller's promise.
        unsafe { self.add_region(Some(start), memory.len(), access) }
    }

    /// Opens `len` new, zeroed bytes to peers (as `MPI_Win_allocate` does). The fabric chooses the
    /// memory, so this may be faster to reach. It is freed with the region.
    #[doc(alias = "MPI_Win_allocate")]
    pub fn allocate(&mut self, len: usize, access: Access) -> Result<Region> {
        isize::try_from(len).map_err(|_| Error::OutOfMemory(len))?;
        // SAFETY: the memory is the backend's, and no peer has its key yet.
        unsafe {
            let region = self.add_region(None, len, access)?;
            self.start_of_range(region, 0, len)?.write_bytes(0, len);
            Ok(region)
        }
    }

    unsafe fn add_region(&mut self, start: Option<*mut u8>, len: usize, access: Access) -> Result<Region> {
        self.one_sided()?;
        if let Some(peer) = access.peer() {
            self.peers.check(&[peer])?;
            self.connect_if_new(peer)?;
            if !self.limits().guards_regions {
                return Err(Error::Unsupported("restrict a region to one peer"));
            }
        }
        // SAFETY: the caller's promise.
        let Registration { region: key, start, key: packed, nearby_key } =
            unsafe { self.one_sided()?.register(start, len, access)? };
        let descriptor =
            Descriptor { nearby_key, ..Descriptor::new(self.identity.name, len, access, packed) };
        self.regions.made += 1;
        // Another engine's handle is then stale here too.
        let region = Region(self.identity.name.wrapping_add(self.regions.made));
        self.regions.live.insert(region, Registered { key, memory: Buffer::new(start, len), descriptor });
        Ok(region)
    }

    /// What a peer needs to reach the region.
    pub fn descriptor(&self, region: Region) -> Result<Descriptor> {
        self.registered(region).map(|region| region.descriptor.clone())
    }

    /// The region's memory.
    pub fn memory(&self, region: Region) -> Result<Buffer> {
        self.registered(region).map(|region| region.memory)
    }

    /// Closes a region, and returns when the fabric is done with its memory.
    pub fn deregister(&mut self, region: Region) -> Result<()> {
        let request = self.start_deregister(region)?;
        self.wait_slow(request).map(drop)
    }

    pub(crate) fn start_deregister(&mut self, region: Region) -> Result<Request> {
        let (key, token) = (self.registered(region)?.key, self.slots.requests.next());
        // SAFETY: the token is ours, and free.
        let posted = unsafe { self.one_sided()?.deregister(key, token)? };
        self.regions.live.remove(&region);
        Ok(self.transfer_request(posted, None, 0))
    }

    fn registered(&self, region: Region) -> Result<&Registered> {
        self.alive()?;
        self.regions.live.get(&region).ok_or(Error::StaleHandle)
    }

    fn start_of_range(&self, region: Region, offset: usize, bytes: usize) -> Result<*mut u8> {
        let memory = self.memory(region)?;
        check_range(offset, bytes, memory.len())?;
        Ok(memory.contiguous().expect("registering has checked it").wrapping_add(offset))
    }

    /// Copies out of a region. A put that races with it makes no reference dangle or change.
    pub(crate) fn read_region(&self, region: Region, offset: usize, into: &mut [u8]) -> Result<()> {
        let start = self.start_of_range(region, offset, into.len())?;
        fence(Ordering::Acquire);
        // SAFETY: the stretch is within a live region.
        unsafe { start.copy_to(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    pub(crate) fn write_region(&mut self, region: Region, offset: usize, data: &[u8]) -> Result<()> {
        // SAFETY: the stretch is within a live region.
        unsafe { self.start_of_range(region, offset, data.len())?.copy_from(data.as_ptr(), data.len()) };
        fence(Ordering::Release);
        Ok(())
    }
}

//! Memory of ours that peers may read or write.

use std::collections::BTreeMap;
use std::sync::atomic::{Ordering, fence};

use rustc_hash::FxHashMap;
use shmem::{Arenas, OwnRegion};

use super::effect::Effect;
use crate::backend::{Backend, Buffer, Key, Posted, Registration};
use crate::data::{Access, Descriptor, Reduction, Served, Stride, Terms};
use crate::engine::requests::Owner;
use crate::engine::{Engine, Request};
use crate::{Error, Peer, Result};

/// No accumulator's elements are longer, or need more alignment.
const LONGEST_ELEMENT: usize = 256;

/// The name of a registered region. Once it has been deregistered, it is an error to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias("window", "MPI_Win"))]
pub struct Region(pub(super) u64);

pub(super) struct Registered {
    /// The fabric does not know of a dynamic one.
    key: Option<Key>,
    start: *mut u8,
    access: Access,
    descriptor: Descriptor,
    /// A dynamic one's memory: where each stretch starts and ends.
    attached: BTreeMap<usize, usize>,
    /// Its memory, if it was allocated as shared.
    shared: Option<OwnRegion>,
}

// SAFETY: a region's memory belongs to no thread.
unsafe impl Send for Registered {}

pub(super) struct Accumulator {
    pub(super) with: Reduction,
    pub(super) alignment: usize,
}

#[derive(Default)]
pub(in crate::engine) struct Regions {
    live: FxHashMap<Region, Registered>,
    made: u64,
    arenas: Arenas,
    pub(super) accumulators: FxHashMap<u16, Accumulator>,
}

impl Regions {
    pub(super) fn get(&self, region: Region) -> Option<&Registered> {
        self.live.get(&region)
    }
}

impl Registered {
    pub(super) fn is(&self, served: Served) -> bool {
        self.descriptor.terms.is(served)
    }

    /// The address that offsets count from, if `origin` may do this there.
    pub(super) fn admit(
        &self,
        origin: Peer,
        effect: Effect,
        writes: bool,
        mut strides: impl Iterator<Item = Stride>,
    ) -> Option<*mut u8> {
        let is_dynamic = self.is(Served::Dynamically);
        let is_within = |stride: Stride| {
            stride.check(self.descriptor.bytes()).is_ok()
                && (!is_dynamic || stride.runs().all(|(start, len)| self.is_attached(start, start + len)))
        };
        let is_allowed =
            effect.check(self.access, writes).is_ok() && self.access.peer().is_none_or(|only| only == origin);
        (is_allowed && strides.all(is_within)).then_some(self.start)
    }

    fn is_attached(&self, mut start: usize, end: usize) -> bool {
        while start < end {
            match self.attached.range(..=start).next_back() {
                Some((_, &stretch_end)) if stretch_end > start => start = stretch_end,
                _ => return false,
            }
        }
        true
    }
}

/// Where a new region's memory comes from.
enum Source {
    Caller(*mut u8),
    Fabric,
    SharedMemory,
    Attachments,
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
        let start = memory.contiguous().ok_or(SCATTERED)?;
        // SAFETY: the caller's promise.
        unsafe { self.add_region(Source::Caller(start), memory.len(), access) }
    }

    /// Opens `len` new, zeroed bytes to peers (as `MPI_Win_allocate` does). The fabric chooses the
    /// memory, so this may be faster to reach. It is freed with the region.
    #[doc(alias = "MPI_Win_allocate")]
    pub fn allocate(&mut self, len: usize, access: Access) -> Result<Region> {
        // SAFETY: the memory is the backend's, and no peer has its key yet.
        unsafe {
            let region = self.add_region(Source::Fabric, len, access)?;
            self.start_of_range(region, 0, len)?.write_bytes(0, len);
            Ok(region)
        }
    }

    /// The same in memory that every process of this host can [map](Descriptor::map), whatever the fabric. Those can read and
    /// write it, so `access` must allow both, to all.
    #[doc(alias = "MPI_Win_allocate_shared")]
    pub fn allocate_shared(&mut self, len: usize, access: Access) -> Result<Region> {
        if access != Access::READ_WRITE && access != Access::ACCUMULATE {
            return Err(Error::Unsupported("restrict a region that neighbours map"));
        }
        // SAFETY: the memory is the region's own.
        unsafe { self.add_region(Source::SharedMemory, len, access) }
    }

    /// Makes a region whose memory comes and goes (as `MPI_Win_create_dynamic` does). An offset in it is an address here. It
    /// takes none of the fabric's regions: every operation on it is served by this engine, which refuses those outside what is
    /// [attached](Self::attach_memory).
    #[doc(alias = "MPI_Win_create_dynamic")]
    pub fn register_dynamic(&mut self, access: Access) -> Result<Region> {
        // SAFETY: it has no memory.
        unsafe { self.add_region(Source::Attachments, isize::MAX as usize, access) }
    }

    unsafe fn add_region(&mut self, source: Source, len: usize, access: Access) -> Result<Region> {
        isize::try_from(len).map_err(|_| Error::OutOfMemory(len))?;
        let has_atomics =
            self.one_sided()?.has_atomics() && access.reads() && access.writes() && !access.accumulates();
        if let Some(peer) = access.peer() {
            self.peers.check(&[peer])?;
            self.connect_if_new(peer)?;
            if !self.limits().guards_regions {
                return Err(Error::Unsupported("restrict a region to one peer"));
            }
        }
        self.regions.made += 1;
        // Another engine's handle is then stale here too.
        let region = Region(self.identity.name.wrapping_add(self.regions.made));
        let (mut terms, mut shared) = (Terms::new(self.identity.name, region.0, len, access), None);
        // SAFETY: the caller's promise, and shared memory is kept until the fabric has let go.
        let registration = unsafe {
            match source {
                Source::Caller(start) => Some(self.one_sided()?.register(Some(start), len, access)?),
                Source::Fabric => Some(self.one_sided()?.register(None, len, access)?),
                Source::SharedMemory => {
                    let own = shared.insert(
                        self.regions.arenas.allocate(terms.seal()).map_err(|_| Error::OutOfMemory(len))?,
                    );
                    (terms.process, terms.place) = (std::process::id(), own.place());
                    Some(self.one_sided()?.register(Some(own.start()), len, access)?)
                }
                Source::Attachments => None,
            }
        };
        terms.serve(match &registration {
            None => Served::Dynamically,
            Some(_) if shared.is_some() => Served::InSharedMemory,
            Some(_) if has_atomics => Served::ByAdapter,
            Some(Registration { is_mappable: true, .. }) => Served::InSharedMemory,
            Some(_) => Served::ByOwner,
        });
        let own_key = registration.as_ref().map(|registration| registration.region);
        let Registration { start, key, nearby_key, .. } = registration.unwrap_or(Registration::new(
            Key(0),
            std::ptr::with_exposed_provenance_mut(0),
            Vec::new(),
        ));
        terms.base = start.addr() as u16;
        let (descriptor, attached) = (Descriptor { terms, key, nearby_key }, BTreeMap::new());
        self.regions
            .live
            .insert(region, Registered { key: own_key, start, access, descriptor, attached, shared });
        Ok(region)
    }

    /// Adds contiguous `memory` to a [dynamic](Self::register_dynamic) region. It must not be empty, or overlap what is there.
    ///
    /// # Safety
    ///
    /// As for [`register`](Self::register), until it has been detached.
    #[doc(alias = "MPI_Win_attach")]
    pub unsafe fn attach_memory(&mut self, region: Region, memory: Buffer) -> Result<()> {
        let (start, attached) =
            (memory.contiguous().ok_or(SCATTERED)?.expose_provenance(), self.attached(region)?);
        let end = start.saturating_add(memory.len());
        if memory.is_empty()
            || attached.range(..end).next_back().is_some_and(|(_, &other_end)| other_end > start)
        {
            return Err(Error::Layout("the memory is empty, or overlaps some that is attached"));
        }
        attached.insert(start, end);
        Ok(())
    }

    /// Takes the memory that begins at `start` out of a dynamic region, at once.
    #[doc(alias = "MPI_Win_detach")]
    pub fn detach_memory(&mut self, region: Region, start: *const u8) -> Result<()> {
        self.attached(region)?
            .remove(&start.addr())
            .map(drop)
            .ok_or(Error::Layout("no attached memory begins there"))
    }

    fn attached(&mut self, region: Region) -> Result<&mut BTreeMap<usize, usize>> {
        self.registered(region)?;
        let dynamic = self.regions.live.get_mut(&region).filter(|region| region.is(Served::Dynamically));
        dynamic.map(|region| &mut region.attached).ok_or(Error::Layout("the region is not dynamic"))
    }

    /// Says what [accumulates](Self::accumulate) with `id` do, from here and on our regions. It replaces any earlier one. An
    /// origin and an owner must both have set the same. `with` gets the region's element first, and may be called for one more than once.
    /// An element whose address is no multiple of `alignment` is an error.
    ///
    /// # Panics
    ///
    /// If an element has over 256 bytes, or `alignment` is no power of two that divides its size.
    pub fn set_accumulator(&mut self, id: u16, with: Reduction, alignment: usize) {
        let size = with.elements.size;
        assert!(
            size <= LONGEST_ELEMENT && alignment.is_power_of_two() && size.is_multiple_of(alignment),
            "the element is too long, or its alignment is not its own"
        );
        self.regions.accumulators.insert(id, Accumulator { with, alignment });
    }

    /// What a peer needs to reach the region.
    pub fn descriptor(&self, region: Region) -> Result<Descriptor> {
        self.registered(region).map(|region| region.descriptor.clone())
    }

    /// The region's memory. A dynamic one has none of its own.
    pub fn memory(&self, region: Region) -> Result<Buffer> {
        let region = self.registered(region)?;
        Ok(region.key.map_or(Buffer::EMPTY, |_| Buffer::new(region.start, region.descriptor.bytes())))
    }

    /// Comes before this process's own loads and stores on words that atomics have updated, since an adapter may keep those in a cache.
    #[doc(alias("MPI_Win_sync", "PtlAtomicSync"))]
    pub fn sync_region(&mut self, region: Region) -> Result<()> {
        if self.registered(region)?.is(Served::ByAdapter) {
            self.one_sided()?.sync_atomics()?;
        }
        Ok(())
    }

    /// Closes a region, and returns when the fabric is done with its memory.
    pub fn deregister(&mut self, region: Region) -> Result<()> {
        let request = self.start_deregister(region)?;
        self.wait_slow(request).map(drop)
    }

    pub(crate) fn start_deregister(&mut self, region: Region) -> Result<Request> {
        let (key, token) = (self.registered(region)?.key, self.slots.requests.next());
        // SAFETY: the token is ours, and free.
        let posted =
            key.map_or(Ok(Posted::Done), |key| unsafe { self.one_sided()?.deregister(key, token) })?;
        let shared = self.regions.live.remove(&region).and_then(|region| region.shared);
        let request = self.transfer_request(posted, None, 0);
        let Some(memory) = shared.filter(|_| posted == Posted::Pending) else { return Ok(request) };
        // The fabric may be in the middle of a transfer. So the memory goes with that request, and the caller has no need to wait.
        self.set_owner(request, Owner::Dropped { _buffer: Box::new(memory) })?;
        Ok(self.transfer_request(Posted::Done, None, 0))
    }

    fn registered(&self, region: Region) -> Result<&Registered> {
        self.alive()?;
        self.regions.get(region).ok_or(Error::StaleHandle)
    }

    fn start_of_range(&self, region: Region, offset: usize, bytes: usize) -> Result<*mut u8> {
        let memory = self.memory(region)?;
        Stride::run(offset, bytes).check(memory.len())?;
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
        self.sync_region(region)?;
        // SAFETY: the stretch is within a live region.
        unsafe { self.start_of_range(region, offset, data.len())?.copy_from(data.as_ptr(), data.len()) };
        fence(Ordering::Release);
        Ok(())
    }
}

const SCATTERED: Error = Error::Layout("a region must be contiguous");

//! A process's shared memory: a header page, then a ring for each process that talks to it.
//!
//! It is a `memfd`, so it has no name to leave behind, takes nothing from `/dev/shm`, and uses
//! memory only where it has been touched. Others open it through `/proc/<pid>/fd`, which the kernel
//! allows to the same user alone.

use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::fs::{self, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::param::page_size;
use rustix::process::{self, DumpableBehavior};

use super::direct::Access;
use super::ring::{Consumer, Geometry, Producer};
use crate::{Error, Result};

/// The version of everything in shared memory.
pub(super) const VERSION: u32 = 1;

/// Where a segment is. This is the provider's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Identity {
    /// The running kernel, and the namespace in which `pid` means something.
    boot: [u8; 16],
    namespace: u64,
    /// Tells the segment from a later one with the same pid and descriptor.
    nonce: u64,
    pub(super) pid: u32,
    descriptor: u32,
}

impl Identity {
    /// Parses an address, and checks that it is within our reach.
    pub(super) fn neighbour(&self, address: &[u8]) -> Result<Self> {
        let refuse = |why: &str| Err(Error::Address(format!("the embedded provider {why}")));
        match bytemuck::try_pod_read_unaligned::<Self>(address) {
            Err(_) => refuse("cannot parse it"),
            Ok(other) if other.boot != self.boot => {
                refuse("reaches only this host, and the peer is on another")
            }
            Ok(other) if other.namespace != self.namespace => {
                refuse("cannot reach a peer in another PID namespace")
            }
            Ok(other) => Ok(other),
        }
    }
}

/// The start of a segment. Only the atomics change once the address is out.
#[repr(C)]
pub(super) struct Header {
    pub(super) nonce: u64,
    /// Where its owner has it mapped.
    pub(super) address: u64,
    rings: u32,
    /// Rings claimed, and rings whose claimant has also signed them.
    claimed: AtomicU32,
    signed: AtomicU32,
    pub(super) bell: AtomicU32,
    /// Whether its owner's other memory is out of bounds.
    pub(super) closed: AtomicU32,
}

/// Some pages of a segment.
pub(super) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: shared memory belongs to no thread, and is only reached through atomics and rings.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(file: &OwnedFd, offset: usize, len: usize) -> rustix::io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start =
            unsafe { mm::mmap(std::ptr::null_mut(), len, access, MapFlags::SHARED, file, offset as u64)? };
        Ok(Self { start: NonNull::new(start.cast()).expect("the kernel does not map page zero"), len })
    }

    /// Only for a mapping of a segment's start.
    #[inline(always)]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: a page holds a header, and any bytes are a valid one.
        unsafe { self.start.cast().as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the rings inside live no longer than their mapping's owner.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// Our own segment.
pub(super) struct Segment {
    pub(super) mapping: Mapping,
    identity: Identity,
    rings: usize,
    _file: OwnedFd,
}

/// The shape of each of `rings` rings, and how far apart they are.
fn layout(rings: usize) -> (Geometry, usize) {
    let geometry = Geometry::for_one_of(rings);
    (geometry, geometry.bytes().next_multiple_of(page_size()))
}

impl Segment {
    pub(super) fn create(rings: usize) -> Result<Self> {
        // The kernel closes such a process's /proc/<pid>/fd to everyone but root.
        if process::dumpable_behavior() != Ok(DumpableBehavior::Dumpable) && !process::geteuid().is_root() {
            return Err(Error::Unavailable(
                "peers cannot open the memory of a process that is not dumpable, such as a setuid one".into(),
            ));
        }
        Self::try_create(rings)
            .map_err(|error| Error::Unavailable(format!("cannot create shared memory: {error}")))
    }

    fn try_create(rings: usize) -> std::io::Result<Self> {
        let len = page_size() + rings * layout(rings).1;
        let file = fs::memfd_create("pml-portals4", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
        fs::ftruncate(&file, len as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let mapping = Mapping::new(&file, 0, len)?;

        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().replace('-', "");
        let mut nonce = [0; 8];
        rustix::rand::getrandom(&mut nonce, rustix::rand::GetRandomFlags::empty())?;
        let identity = Identity {
            boot: u128::from_str_radix(&boot, 16).map_err(std::io::Error::other)?.to_ne_bytes(),
            namespace: fs::stat("/proc/self/ns/pid")?.st_ino,
            nonce: u64::from_ne_bytes(nonce),
            pid: std::process::id(),
            descriptor: file.as_raw_fd() as u32,
        };
        let zero = || AtomicU32::new(0);
        let header = Header {
            nonce: identity.nonce,
            address: mapping.start.addr().get() as u64,
            rings: rings as u32,
            claimed: zero(),
            signed: zero(),
            bell: zero(),
            closed: zero(),
        };
        // SAFETY: the mapping is at least a page, and nobody else has it yet.
        unsafe { mapping.start.cast().write(header) };
        Ok(Self { mapping, identity, rings, _file: file })
    }

    /// The longest put that arrives in one piece.
    pub(super) fn largest_chunk(&self) -> usize {
        layout(self.rings).0.largest_chunk()
    }

    pub(super) fn identity(&self) -> Identity {
        self.identity
    }

    /// How many claimants have said that their rings are ready to be read.
    #[inline(always)]
    pub(super) fn signed(&self) -> usize {
        self.mapping.header().signed.load(Ordering::Acquire) as usize
    }

    /// How many rings have been claimed, signed or not.
    pub(super) fn claimed(&self) -> usize {
        self.rings.min(self.mapping.header().claimed.load(Ordering::Relaxed) as usize)
    }

    /// The reading end of ring `index` and who writes to it, once it has been signed.
    ///
    /// # Safety
    ///
    /// `index` must be below [`claimed`](Self::claimed). A ring may have one consumer, which must
    /// not outlive the segment.
    pub(super) unsafe fn consumer(&self, index: usize) -> Option<(Consumer, Identity)> {
        let (geometry, stride) = layout(self.rings);
        // SAFETY: the ring lies within the mapping, and the caller promises the rest.
        unsafe { Consumer::new(self.mapping.start.add(page_size() + index * stride), geometry) }
    }
}

/// Our ring in another process's segment.
pub(super) struct Claimed {
    pub(super) producer: Producer,
    pub(super) header: Mapping,
    pub(super) pid: u32,
    pub(super) access: Access,
    _ring: Mapping,
}

/// From the moment that a process begins to exit, its descriptors look like root's, and cannot be opened.
pub(super) fn has_lost_its_memory(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/statm"))
        .map_or_else(|error| error.kind() == ErrorKind::NotFound, |sizes| sizes.starts_with("0 "))
}

impl Claimed {
    /// `None` if the process, or its interface, has ended.
    pub(super) fn new(ours: Identity, theirs: Identity) -> Result<Option<Self>> {
        match Self::try_new(ours, theirs) {
            Ok(claimed) => Ok(Some(claimed)),
            Err(error) if error.kind() == ErrorKind::NotFound || has_lost_its_memory(theirs.pid) => Ok(None),
            Err(error) => Err(Error::Failed(format!(
                "cannot reach the shared memory of process {}: {error}",
                theirs.pid
            ))),
        }
    }

    fn try_new(ours: Identity, theirs: Identity) -> std::io::Result<Self> {
        let gone = || std::io::Error::from(ErrorKind::NotFound);
        let path = format!("/proc/{}/fd/{}", theirs.pid, theirs.descriptor);
        // The descriptor may be anything by now, and opening some things has effects.
        if !std::fs::read_link(&path)?.to_string_lossy().starts_with("/memfd:pml-portals4") {
            return Err(gone());
        }
        let file = fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
        let len = fs::fstat(&file)?.st_size as usize;
        let mapping = Mapping::new(&file, 0, page_size())?;
        let header = mapping.header();
        if len < page_size() || header.nonce != theirs.nonce {
            return Err(gone());
        }

        let (geometry, stride) = layout(header.rings as usize);
        let offset = page_size() + header.claimed.fetch_add(1, Ordering::Relaxed) as usize * stride;
        if offset + stride > len {
            return Err(std::io::Error::other(format!("all its {} rings are taken", header.rings)));
        }
        let ring = Mapping::new(&file, offset, stride)?;
        // SAFETY: the claim makes us the ring's only producer, and we keep it mapped.
        let producer = unsafe { Producer::new(ring.start, geometry, ours) };
        header.signed.fetch_add(1, Ordering::Release);
        Ok(Self { producer, header: mapping, pid: theirs.pid, access: Access::Untried, _ring: ring })
    }
}

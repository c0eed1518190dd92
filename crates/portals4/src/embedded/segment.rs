//! A process's shared memory: a header page, then a ring for each process that talks to it.
//!
//! It is a System V segment that is marked for removal as soon as it is attached, so it ends with its last user,
//! takes nothing from `/dev/shm`, and uses memory only where it has been touched. Linux lets the same user
//! attach it by its id all the same. A `memfd` would have to be opened through `/proc`, which user namespaces
//! and undumpable processes forbid, and counts against the file-size limit.

use std::io::{self, ErrorKind};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::param::page_size;
use rustix::process::{Pid, test_kill_process};
use rustix::{fs, mm};

use super::peer_memory::PeerMemory;
use super::ring::{Consumer, Geometry, Producer};
use crate::{Error, Result};

/// The version of everything in shared memory.
pub(super) const VERSION: u32 = 2;

/// Where a segment is. This is the provider's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Identity {
    /// The running kernel, and the namespaces in which `pid` and `id` mean something.
    boot: [u8; 16],
    namespaces: [u64; 2],
    /// Tells the segment from a later one with the same id.
    nonce: u64,

    pub(super) pid: u32,
    id: i32,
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
            Ok(other) if other.namespaces != self.namespaces => {
                refuse("cannot reach a peer in another PID or IPC namespace")
            }
            Ok(other) => Ok(other),
        }
    }
}

/// The start of a segment. Only the atomics change once the address is out.
#[repr(C)]
pub(super) struct Header {
    nonce: u64,
    /// Where its owner has it mapped.
    address: u64,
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

fn succeeded<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Mapping {
    /// All of segment `id`, which has `len` bytes.
    fn attach(id: i32, len: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = succeeded(unsafe { libc::shmat(id, std::ptr::null(), 0) } as isize)?;
        Ok(Self { start: NonNull::new(start as *mut u8).expect("the kernel does not map page zero"), len })
    }

    /// Gives up the pages from `offset` on.
    fn split_off(&mut self, offset: usize) -> Self {
        let len = std::mem::replace(&mut self.len, offset) - offset;
        // SAFETY: the offset is within the mapping, or at its end.
        Self { start: unsafe { self.start.add(offset) }, len }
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
}

/// The shape of each of `rings` rings, and how far apart they are.
fn layout(rings: usize) -> (Geometry, usize) {
    let geometry = Geometry::for_one_of(rings);
    (geometry, geometry.bytes().next_multiple_of(page_size()))
}

impl Segment {
    pub(super) fn create(rings: usize) -> Result<Self> {
        Self::try_create(rings).map_err(|error| {
            let is_limited = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::InvalidInput);
            let hint = if is_limited { "; `ipcs -lm` shows this host's limits" } else { "" };
            Error::Unavailable(format!("cannot create shared memory: {error}{hint}"))
        })
    }

    fn try_create(rings: usize) -> io::Result<Self> {
        let len = page_size() + rings * layout(rings).1;
        // SAFETY: neither call touches our memory.
        let (id, mapping) = unsafe {
            let id = succeeded(libc::shmget(libc::IPC_PRIVATE, len, libc::SHM_NORESERVE | 0o600))?;
            let mapping = Mapping::attach(id, len);
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            (id, mapping?)
        };

        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().replace('-', "");
        let mut nonce = [0; 8];
        rustix::rand::getrandom(&mut nonce, rustix::rand::GetRandomFlags::empty())?;
        let identity = Identity {
            boot: u128::from_str_radix(&boot, 16).map_err(io::Error::other)?.to_ne_bytes(),
            namespaces: [fs::stat("/proc/self/ns/pid")?.st_ino, fs::stat("/proc/thread-self/ns/ipc")?.st_ino],
            nonce: u64::from_ne_bytes(nonce),
            pid: std::process::id(),
            id,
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
        Ok(Self { mapping, identity, rings })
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
    pub(super) memory: PeerMemory,
    _ring: Mapping,
}

/// Whether a process has begun to exit. Where `/proc` hides other processes, that is seen only once it is gone.
pub(super) fn has_lost_its_memory(pid: u32) -> bool {
    let is_gone = |_| {
        Pid::from_raw(pid as i32).is_none_or(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
    };
    std::fs::read_to_string(format!("/proc/{pid}/statm"))
        .map_or_else(is_gone, |sizes| sizes.starts_with("0 "))
}

impl Claimed {
    /// `None` if the process, or its interface, has ended.
    pub(super) fn new(ours: Identity, theirs: Identity) -> Result<Option<Self>> {
        match Self::try_new(ours, theirs) {
            Ok(claimed) => Ok(Some(claimed)),
            Err(error)
                if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EIDRM))
                    || has_lost_its_memory(theirs.pid) =>
            {
                Ok(None)
            }
            Err(error) => Err(Error::Failed(format!(
                "cannot reach the shared memory of process {}: {error}",
                theirs.pid
            ))),
        }
    }

    fn try_new(ours: Identity, theirs: Identity) -> io::Result<Self> {
        let gone = || io::Error::from_raw_os_error(libc::EIDRM);
        // SAFETY: zero is a valid description, and the call only fills it in.
        let about = unsafe {
            let mut about: libc::shmid_ds = std::mem::zeroed();
            succeeded(libc::shmctl(theirs.id, libc::IPC_STAT, &mut about)).map(|_| about)?
        };
        // The id may be another segment's by now.
        let len =
            Some(about.shm_segsz).filter(|&len| len >= page_size() && about.shm_cpid as u32 == theirs.pid);
        let len = len.ok_or_else(gone)?;
        let mut mapping = Mapping::attach(theirs.id, len)?;
        let mut rings = mapping.split_off(page_size());
        let header = mapping.header();
        // Others keep a segment alive after its owner has closed it.
        if header.nonce != theirs.nonce || header.closed.load(Ordering::SeqCst) != 0 {
            return Err(gone());
        }

        let (geometry, stride) = layout(header.rings as usize);
        let offset = page_size() + header.claimed.fetch_add(1, Ordering::Relaxed) as usize * stride;
        if offset + stride > len {
            return Err(io::Error::other(format!("all its {} rings are taken", header.rings)));
        }
        let mut ring = rings.split_off(offset - page_size());
        drop(ring.split_off(stride));
        // SAFETY: the claim makes us the ring's only producer, and we keep it mapped.
        let producer = unsafe { Producer::new(ring.start, geometry, ours) };
        header.signed.fetch_add(1, Ordering::Release);
        let memory = PeerMemory::new(theirs.pid, header.address, header.nonce);
        Ok(Self { producer, header: mapping, memory, _ring: ring })
    }
}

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
use rustix::{fs, mm};

use crate::Doorbell;
use crate::ring::{Consumer, Geometry};

/// The version of everything in shared memory.
pub const VERSION: u32 = 3;

/// What a neighbour needs to find a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Address {
    /// The running kernel, and the namespaces in which `pid` and `id` mean something.
    boot: [u8; 16],
    namespaces: [u64; 2],
    /// Tells the segment from a later one with the same id.
    pub(crate) nonce: u64,
    pub(crate) pid: u32,
    pub(crate) id: i32,
}

impl Address {
    /// Parses a neighbour's address. If the owner of this segment cannot attach it, the error says why.
    pub fn neighbour(&self, bytes: &[u8]) -> Result<Self, &'static str> {
        let other: Self = bytemuck::try_pod_read_unaligned(bytes).map_err(|_| "cannot parse it")?;
        match (self.boot == other.boot, self.namespaces == other.namespaces) {
            (false, _) => Err("reaches only this host, and the peer is on another"),
            (true, false) => Err("cannot reach a peer in another PID or IPC namespace"),
            (true, true) => Ok(other),
        }
    }

    /// Its owner's process id.
    pub fn process(&self) -> u32 {
        self.pid
    }

    /// A random number that stands for the segment.
    pub fn nonce(&self) -> u64 {
        self.nonce
    }
}

/// The start of a segment. Only the atomics change once the address is out.
#[repr(C)]
pub(crate) struct Header {
    pub(crate) nonce: u64,
    /// Where its owner has it mapped.
    pub(crate) mapped_at: u64,
    pub(crate) rings: u32,
    /// Rings that have been claimed.
    pub(crate) claimed: AtomicU32,
    /// Rises when a ring is new, or has a frame and [is not being polled](crate::PollSet).
    pub(crate) knocks: AtomicU32,
    pub(crate) doorbell: Doorbell,
    /// Whether its owner's private memory is closed to single copies.
    pub(crate) closed: AtomicU32,
}

/// Some pages of a segment.
pub(crate) struct Mapping {
    pub(crate) start: NonNull<u8>,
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
    /// A new segment of `len` bytes, which ends with its last user, and its id. `flags` are for `shmget`.
    pub(crate) fn create(len: usize, flags: i32) -> io::Result<(i32, Self)> {
        // SAFETY: neither call touches our memory.
        unsafe {
            let id = succeeded(libc::shmget(libc::IPC_PRIVATE, len, flags | 0o600))?;
            let mapping = Self::attach(id, len);
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            Ok((id, mapping?))
        }
    }

    /// All of segment `id`. The id may be another process's by now, which counts as its removal.
    pub(crate) fn attach_made_by(pid: u32, id: i32) -> io::Result<Self> {
        // SAFETY: zero is a valid description, and the call only fills it in.
        let about = unsafe {
            let mut about: libc::shmid_ds = std::mem::zeroed();
            succeeded(libc::shmctl(id, libc::IPC_STAT, &mut about)).map(|_| about)?
        };
        if about.shm_segsz < page_size() || about.shm_cpid as u32 != pid {
            return Err(io::Error::from_raw_os_error(libc::EIDRM));
        }
        Self::attach(id, about.shm_segsz)
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    fn attach(id: i32, len: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = succeeded(unsafe { libc::shmat(id, std::ptr::null(), 0) } as isize)?;
        Ok(Self { start: NonNull::new(start as *mut u8).expect("the kernel does not map page zero"), len })
    }

    /// Gives up the pages from `offset` on.
    pub(crate) fn split_off(&mut self, offset: usize) -> Self {
        let len = std::mem::replace(&mut self.len, offset) - offset;
        // SAFETY: the offset is within the mapping, or at its end.
        Self { start: unsafe { self.start.add(offset) }, len }
    }

    /// Only for a mapping of a segment's start.
    #[inline(always)]
    pub(crate) fn header(&self) -> &Header {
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
pub struct Segment {
    pub(crate) mapping: Mapping,
    address: Address,
    rings: usize,
}

/// The shape of each of `rings` rings, and how far apart they are.
pub(crate) fn layout(rings: usize) -> (Geometry, usize) {
    let geometry = Geometry::for_one_of(rings);
    (geometry, geometry.bytes().next_multiple_of(page_size()))
}

impl Segment {
    /// A segment that `rings` connections can be opened to.
    pub fn create(rings: usize) -> io::Result<Self> {
        Self::try_create(rings).map_err(|error| match error.kind() {
            kind @ (ErrorKind::StorageFull | ErrorKind::InvalidInput) => {
                io::Error::new(kind, format!("{error}; `ipcs -lm` shows this host's limits"))
            }
            _ => error,
        })
    }

    fn try_create(rings: usize) -> io::Result<Self> {
        let len = page_size() + rings * layout(rings).1;
        let (id, mapping) = Mapping::create(len, libc::SHM_NORESERVE)?;

        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().replace('-', "");
        let mut nonce = [0; 8];
        rustix::rand::getrandom(&mut nonce, rustix::rand::GetRandomFlags::empty())?;
        let address = Address {
            boot: u128::from_str_radix(&boot, 16).map_err(io::Error::other)?.to_ne_bytes(),
            namespaces: [fs::stat("/proc/self/ns/pid")?.st_ino, fs::stat("/proc/thread-self/ns/ipc")?.st_ino],
            nonce: u64::from_ne_bytes(nonce),
            pid: std::process::id(),
            id,
        };
        let zero = || AtomicU32::new(0);
        let header = Header {
            nonce: address.nonce,
            mapped_at: mapping.start.addr().get() as u64,
            rings: rings as u32,
            claimed: zero(),
            knocks: zero(),
            doorbell: Doorbell::default(),
            closed: zero(),
        };
        // SAFETY: the mapping is at least a page, and nobody else has it yet.
        unsafe { mapping.start.cast().write(header) };
        Ok(Self { mapping, address, rings })
    }

    /// The longest data that arrives in one piece.
    pub fn largest_chunk(&self) -> usize {
        layout(self.rings).0.largest_chunk()
    }

    /// What a neighbour needs to connect.
    pub fn address(&self) -> Address {
        self.address
    }

    /// What this process sleeps on until a frame comes.
    pub fn doorbell(&self) -> &Doorbell {
        &self.mapping.header().doorbell
    }

    #[inline(always)]
    pub(crate) fn knocks(&self) -> u32 {
        self.mapping.header().knocks.load(Ordering::Acquire)
    }

    /// How many rings have been claimed, ready or not.
    pub(crate) fn claimed(&self) -> usize {
        self.rings.min(self.mapping.header().claimed.load(Ordering::Relaxed) as usize)
    }

    /// The reading end of ring `index` and who writes to it, once it is ready.
    ///
    /// # Safety
    ///
    /// `index` must be below [`claimed`](Self::claimed). A ring may have one consumer, which must
    /// not outlive the segment.
    pub(crate) unsafe fn consumer(&self, index: usize) -> Option<(Consumer, Address)> {
        let (geometry, stride) = layout(self.rings);
        // SAFETY: the ring lies within the mapping, and the caller promises the rest.
        unsafe { Consumer::new(self.mapping.start.add(page_size() + index * stride), geometry) }
    }
}

//! Shared memory with no matching, no credits and no sleep.
//!
//! A short message shares a cache line with its flag. For a longer one there are several [methods](Method), and each turn takes
//! whichever is fastest on this machine.

use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use pml::bootstrap::Job;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::bench::loops::{WINDOW, Wire};

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// Into a ring and out of it, in chunks of this length, so that the two copies overlap.
    Ring(usize),
    /// Whole, through only so many bytes of the ring, which stay in the cache. The sender waits for room.
    Cached(usize),
    /// Whole, and the sender then takes the lines for the next out of the receiver's cache.
    Ahead,
    /// Whole, with stores that pass the sender's cache by. That pays between dies.
    Streaming,
    /// The receiver reads it with `process_vm_readv`.
    Read,
    /// It reads half, and the sender writes the other half.
    Halves,
}

const METHODS: [Method; 9] = [
    Method::Ring(LONGEST_IN_RING),
    Method::Ring(8 << 10),
    Method::Ring(32 << 10),
    Method::Cached(128 << 10),
    Method::Cached(512 << 10),
    Method::Ahead,
    Method::Streaming,
    Method::Read,
    Method::Halves,
];

const INLINE: usize = 56;
const LONGEST_IN_RING: usize = 512 << 10;
/// Each has room for the most that the loops can have under way.
const CELLS: usize = 8 * WINDOW;
const BYTES: usize = 4 << 20;

#[repr(C, align(64))]
struct Cell {
    stamp: AtomicU64,
    data: [u8; INLINE],
}

#[repr(C)]
struct Ring {
    cells: [Cell; CELLS],
    bytes: [u8; BYTES],
    /// The reader's count of the messages that it has taken by [`Method::Cached`].
    taken: AtomicU64,
}

/// One end of a ring, which stays mapped until the process ends.
struct End {
    ring: *mut Ring,
    cell: usize,
    byte: usize,
    /// How many messages have passed this end by [`Method::Cached`], and how many the writer knows to have been taken.
    cached: u64,
    taken: u64,
}

impl End {
    fn map(file: impl std::os::fd::AsFd) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address.
        let ring =
            unsafe { mmap(std::ptr::null_mut(), size_of::<Ring>(), access, MapFlags::SHARED, file, 0)? };
        Ok(Self { ring: ring.cast(), cell: 0, byte: 0, cached: 0, taken: 0 })
    }

    fn taken(&self) -> &AtomicU64 {
        // SAFETY: the ring is mapped.
        unsafe { &(*self.ring).taken }
    }

    /// Moves to the next of the slots that fit in `room`, and says how many there are.
    fn next_slot(&mut self, room: usize, len: usize) -> u64 {
        let size = len.next_power_of_two();
        let slots = (room >> size.ilog2()) as u64;
        self.byte = (self.cached & (slots - 1)) as usize * size;
        self.cached += 1;
        slots
    }

    /// The next message's flag, its value, and where the data is. Both ends work that out alike.
    #[inline(always)]
    fn next(&mut self, len: usize) -> (&AtomicU64, u64, *mut u8) {
        // SAFETY: the ring is mapped, and both places are within it.
        unsafe {
            let cell = &raw mut (*self.ring).cells[self.cell % CELLS];
            let mut data = (&raw mut (*cell).data).cast::<u8>();
            if len > INLINE {
                let at = if self.byte + len > BYTES { 0 } else { self.byte };
                (data, self.byte) =
                    ((&raw mut (*self.ring).bytes).cast::<u8>().add(at), (at + len).next_multiple_of(64));
            }
            self.cell += 1;
            (&(*cell).stamp, self.cell as u64, data)
        }
    }
}

/// Copies as much as streaming stores can, and says how much.
///
/// # Safety
///
/// `to` must start a line, and have room for `data`.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
unsafe fn stream(data: &[u8], to: *mut u8) -> usize {
    #[cfg(not(target_arch = "x86_64"))]
    return 0;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's promise.
    unsafe {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        let whole = data.len() / 16 * 16;
        (0..whole).step_by(16).for_each(|at| {
            _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(data.as_ptr().add(at).cast()))
        });
        _mm_sfence();
        whole
    }
}

pub(super) struct Memory {
    outgoing: End,
    incoming: End,
    other: libc::pid_t,
    /// Whether the kernel allows copies between the two processes.
    may_copy: bool,
    method: Method,
}

impl Memory {
    /// Also gives the longest message that it takes. `None` if the ranks cannot share memory.
    pub(super) fn connect(job: &mut Job) -> Result<Option<(Self, usize)>> {
        let namespace = std::fs::read_link("/proc/self/ns/pid")?.into_os_string().into_encoded_bytes();
        if super::swap(job, &namespace)? != namespace || job.local_size() < job.size() {
            return Ok(None);
        }
        let file = std::fs::File::from(memfd_create("pml-bench", MemfdFlags::CLOEXEC)?);
        file.set_len(size_of::<Ring>() as u64)?;
        let theirs = super::swap(job, &serde_json::to_vec(&(std::process::id(), file.as_raw_fd()))?)?;
        let (other, descriptor): (libc::pid_t, i32) = serde_json::from_slice(&theirs)?;
        let theirs =
            std::fs::File::options().read(true).write(true).open(format!("/proc/{other}/fd/{descriptor}"))?;
        let mut memory = Self {
            outgoing: End::map(theirs)?,
            incoming: End::map(&file)?,
            other,
            may_copy: false,
            method: METHODS[0],
        };

        memory.tell(memory.incoming.ring.addr());
        let address = memory.hear();
        let may_copy = memory.copy(false, [0].as_mut_ptr(), address, 1).is_ok();
        memory.may_copy = super::swap(job, &[may_copy.into()])? == [1] && may_copy;
        let longest = if memory.may_copy { usize::MAX } else { LONGEST_IN_RING };
        Ok(Some((memory, longest)))
    }

    #[inline(always)]
    fn push(&mut self, data: &[u8]) {
        if let (Method::Cached(room), true) = (self.method, data.len() > INLINE) {
            let end = &mut self.outgoing;
            let slots = end.next_slot(room, data.len());
            while end.cached - end.taken > slots {
                end.taken = end.taken().load(Ordering::Acquire);
            }
        }
        let (flag, stamp, to) = self.outgoing.next(data.len());
        // SAFETY: the reader has long passed that place, which starts a line unless it is in the cell.
        unsafe {
            let done =
                if data.len() > INLINE && self.method == Method::Streaming { stream(data, to) } else { 0 };
            to.add(done).copy_from_nonoverlapping(data.as_ptr().add(done), data.len() - done);
        }
        flag.store(stamp, Ordering::Release);
    }

    #[inline(always)]
    fn pop(&mut self, buffer: &mut [u8]) {
        let slots = match self.method {
            Method::Cached(room) if buffer.len() > INLINE => {
                Some(self.incoming.next_slot(room, buffer.len()))
            }
            _ => None,
        };
        let (flag, stamp, from) = self.incoming.next(buffer.len());
        while flag.load(Ordering::Acquire) != stamp {}
        // SAFETY: the flag says that the data is there.
        unsafe { from.copy_to_nonoverlapping(buffer.as_mut_ptr(), buffer.len()) };
        slots.inspect(|_| self.incoming.taken().store(self.incoming.cached, Ordering::Release));
    }

    fn tell(&mut self, word: usize) {
        self.push(&word.to_ne_bytes());
    }

    fn hear(&mut self) -> usize {
        let mut word = [0; size_of::<usize>()];
        self.pop(&mut word);
        usize::from_ne_bytes(word)
    }

    fn copy(&self, writes: bool, ours: *mut u8, theirs: usize, len: usize) -> Result<()> {
        let [ours, theirs] =
            [ours, theirs as *mut u8].map(|at| libc::iovec { iov_base: at.cast(), iov_len: len });
        let call = if writes { libc::process_vm_writev } else { libc::process_vm_readv };
        // SAFETY: each side has given the address of a buffer that it leaves alone until both are done.
        let copied = unsafe { call(self.other, &ours, 1, &theirs, 1, 0) };
        ensure!(
            copied == len as isize,
            "cannot copy between the processes: {}",
            std::io::Error::last_os_error()
        );
        Ok(())
    }

    /// Messages that are all of length `len`, straight from buffer to buffer.
    fn copy_directly(&mut self, outgoing: &[*mut u8], incoming: &[*mut u8], len: usize) -> Result<()> {
        let read = if self.method == Method::Read { len } else { len / 2 };
        let written = if read < len { (outgoing, incoming) } else { (&[][..], &[][..]) };
        written.1.iter().chain(outgoing).for_each(|start| self.tell(start.expose_provenance()));
        for start in written.0 {
            let theirs = self.hear();
            self.copy(true, start.wrapping_add(read), theirs + read, len - read)?;
        }
        for &start in incoming {
            let theirs = self.hear();
            self.copy(false, start, theirs, read)?;
        }
        self.tell(0);
        self.hear();
        Ok(())
    }

    /// The length of a message's chunks, if it goes through the ring.
    #[inline(always)]
    fn chunk(&self, len: usize) -> Option<usize> {
        match self.method {
            Method::Ring(chunk) => Some(chunk),
            Method::Cached(_) | Method::Ahead | Method::Streaming => Some(LONGEST_IN_RING),
            _ => (len <= INLINE).then_some(INLINE),
        }
    }
}

impl Wire for Memory {
    fn methods(&self, len: usize) -> Vec<usize> {
        let suits = |&method: &usize| match METHODS[method] {
            Method::Ring(chunk) => len <= LONGEST_IN_RING && (method == 0 || chunk < len),
            Method::Cached(room) => (1 << 10..=room / 2).contains(&len),
            Method::Ahead => (INLINE + 1..=64 << 10).contains(&len),
            Method::Streaming => {
                cfg!(target_arch = "x86_64") && (INLINE + 1..=LONGEST_IN_RING).contains(&len)
            }
            Method::Read | Method::Halves => self.may_copy && len >= 4 << 10,
        };
        (0..METHODS.len()).filter(suits).collect()
    }

    fn choose(&mut self, method: usize) {
        self.method = METHODS[method];
    }

    fn exchange(&mut self, outgoing: &[Vec<u8>], incoming: &mut [Vec<u8>]) -> Result<()> {
        let len = outgoing.iter().chain(&*incoming).next().map_or(0, Vec::len);
        if self.chunk(len).is_none() {
            let outgoing = Vec::from_iter(outgoing.iter().map(|data| data.as_ptr().cast_mut()));
            return self.copy_directly(
                &outgoing,
                &Vec::from_iter(incoming.iter_mut().map(Vec::as_mut_ptr)),
                len,
            );
        }
        if matches!(self.method, Method::Cached(_)) && outgoing.len() == incoming.len() {
            // Neither could send all before it receives any.
            return outgoing
                .iter()
                .zip(incoming)
                .try_for_each(|(data, buffer)| self.send(data).and_then(|()| self.recv(buffer)));
        }
        outgoing.iter().try_for_each(|data| self.send(data))?;
        incoming.iter_mut().try_for_each(|buffer| self.recv(buffer))
    }

    #[inline(always)]
    fn send(&mut self, data: &[u8]) -> Result<()> {
        match self.chunk(data.len()) {
            Some(chunk) if data.len() <= chunk => self.push(data),
            Some(chunk) => data.chunks(chunk).for_each(|chunk| self.push(chunk)),
            None => self.copy_directly(&[data.as_ptr().cast_mut()], &[], data.len())?,
        }
        if self.method == Method::Ahead && data.len() > INLINE {
            for at in (self.outgoing.byte..BYTES.min(self.outgoing.byte + data.len())).step_by(64) {
                // SAFETY: as in `push`.
                unsafe { (&raw mut (*self.outgoing.ring).bytes[at]).write_volatile(0) };
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn recv(&mut self, buffer: &mut [u8]) -> Result<()> {
        match self.chunk(buffer.len()) {
            Some(chunk) if buffer.len() <= chunk => self.pop(buffer),
            Some(chunk) => buffer.chunks_mut(chunk).for_each(|chunk| self.pop(chunk)),
            None => self.copy_directly(&[], &[buffer.as_mut_ptr()], buffer.len())?,
        }
        Ok(())
    }
}

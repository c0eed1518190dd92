//! Shared memory with no matching, no flow control and no sleep.
//!
//! A short message shares a cache line with its flag, and a longer one goes through a ring. Both ranks copy
//! half of a long one, with `process_vm_readv` and `process_vm_writev`.

use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use pml::bootstrap::Job;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::bench::loops::{WINDOW, Wire};

const INLINE: usize = 56;
const DIRECT: usize = 32 << 10;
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
}

/// One end of a ring, which stays mapped until the process ends.
struct End {
    ring: *mut Ring,
    cell: usize,
    byte: usize,
}

impl End {
    fn map(file: impl std::os::fd::AsFd) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address.
        let ring =
            unsafe { mmap(std::ptr::null_mut(), size_of::<Ring>(), access, MapFlags::SHARED, file, 0)? };
        Ok(Self { ring: ring.cast(), cell: 0, byte: 0 })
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

pub(super) struct Memory {
    outgoing: End,
    incoming: End,
    other: libc::pid_t,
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
        let mut memory = Self { outgoing: End::map(theirs)?, incoming: End::map(&file)?, other };

        memory.tell(memory.incoming.ring.addr());
        let address = memory.hear();
        let may_copy = memory.copy(false, [0].as_mut_ptr(), address, 1).is_ok();
        let longest =
            if super::swap(job, &[may_copy.into()])? == [1] && may_copy { usize::MAX } else { DIRECT - 1 };
        Ok(Some((memory, longest)))
    }

    #[inline(always)]
    fn push(&mut self, data: &[u8]) {
        let (flag, stamp, to) = self.outgoing.next(data.len());
        // SAFETY: the reader has long passed that place.
        unsafe { to.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        flag.store(stamp, Ordering::Release);
    }

    #[inline(always)]
    fn pop(&mut self, buffer: &mut [u8]) {
        let (flag, stamp, from) = self.incoming.next(buffer.len());
        while flag.load(Ordering::Acquire) != stamp {}
        // SAFETY: the flag says that the data is there.
        unsafe { from.copy_to_nonoverlapping(buffer.as_mut_ptr(), buffer.len()) };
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

    /// Long messages, all of length `len`.
    fn copy_halves(&mut self, outgoing: &[*mut u8], incoming: &[*mut u8], len: usize) -> Result<()> {
        incoming.iter().chain(outgoing).for_each(|start| self.tell(start.expose_provenance()));
        for start in outgoing {
            let theirs = self.hear();
            self.copy(true, start.wrapping_add(len / 2), theirs + len / 2, len - len / 2)?;
        }
        for &start in incoming {
            let theirs = self.hear();
            self.copy(false, start, theirs, len / 2)?;
        }
        self.tell(0);
        self.hear();
        Ok(())
    }
}

impl Wire for Memory {
    fn exchange(&mut self, outgoing: &[Vec<u8>], incoming: &mut [Vec<u8>]) -> Result<()> {
        if let Some(len @ DIRECT..) = outgoing.iter().chain(&*incoming).next().map(Vec::len) {
            let outgoing: Vec<*mut u8> = outgoing.iter().map(|data| data.as_ptr().cast_mut()).collect();
            return self.copy_halves(
                &outgoing,
                &incoming.iter_mut().map(Vec::as_mut_ptr).collect::<Vec<_>>(),
                len,
            );
        }
        outgoing.iter().for_each(|data| self.push(data));
        incoming.iter_mut().for_each(|buffer| self.pop(buffer));
        Ok(())
    }

    #[inline(always)]
    fn send(&mut self, data: &[u8]) -> Result<()> {
        if data.len() >= DIRECT {
            return self.copy_halves(&[data.as_ptr().cast_mut()], &[], data.len());
        }
        self.push(data);
        Ok(())
    }

    #[inline(always)]
    fn recv(&mut self, buffer: &mut [u8]) -> Result<()> {
        if buffer.len() >= DIRECT {
            return self.copy_halves(&[], &[buffer.as_mut_ptr()], buffer.len());
        }
        self.pop(buffer);
        Ok(())
    }
}

//! Copying to and from another process's private memory, while its id is still its own.

use std::time::{Duration, Instant};

/// No process id comes round again this soon.
const TRUSTED_FOR: Duration = Duration::from_millis(10);

/// Whether the kernel lets us in.
#[derive(Clone, Copy)]
enum Access {
    Untried,
    Granted(Instant),
    Refused,
}

type Call = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;

pub(super) struct PeerMemory {
    pid: u32,
    /// Where the process keeps its nonce, which no later owner of the id has there.
    nonce_address: u64,
    nonce: u64,
    access: Access,
}

impl PeerMemory {
    pub(super) fn new(pid: u32, nonce_address: u64, nonce: u64) -> Self {
        Self { pid, nonce_address, nonce, access: Access::Untried }
    }

    /// Says whether all of it was copied.
    ///
    /// # Safety
    ///
    /// `ours` must have room for `len` bytes.
    pub(super) unsafe fn read(&mut self, ours: *mut u8, theirs: u64, len: usize) -> bool {
        // SAFETY: the caller's promise.
        self.has_access() && unsafe { self.copy(libc::process_vm_readv, ours, theirs, len) }
    }

    /// Says whether all of it was copied.
    ///
    /// # Safety
    ///
    /// `ours` must have `len` readable bytes.
    pub(super) unsafe fn write(&mut self, ours: *const u8, theirs: u64, len: usize) -> bool {
        // SAFETY: the caller's promise.
        self.has_access() && unsafe { self.copy(libc::process_vm_writev, ours.cast_mut(), theirs, len) }
    }

    /// Also makes sure that the process id is still that of the nonce's owner.
    pub(super) fn has_access(&mut self) -> bool {
        match self.access {
            Access::Granted(when) if when.elapsed() < TRUSTED_FOR => return true,
            Access::Refused => return false,
            Access::Untried | Access::Granted(_) => {}
        }
        let (mut nonce, now) = (0_u64, Instant::now());
        // SAFETY: the nonce has room for itself.
        let is_read =
            unsafe { self.copy(libc::process_vm_readv, (&raw mut nonce).cast(), self.nonce_address, 8) };
        let is_granted = is_read && nonce == self.nonce;
        if !is_granted {
            tracing::debug!(pid = self.pid, "long messages go through the ring: its memory cannot be read");
        }
        self.access = if is_granted { Access::Granted(now) } else { Access::Refused };
        is_granted
    }

    /// # Safety
    ///
    /// `ours` must have `len` bytes for `call` to use.
    unsafe fn copy(&self, call: Call, ours: *mut u8, theirs: u64, len: usize) -> bool {
        let [ours, theirs] =
            [ours, theirs as *mut u8].map(|at| libc::iovec { iov_base: at.cast(), iov_len: len });
        // SAFETY: the caller's promise. The kernel checks the other side.
        unsafe { call(self.pid as libc::pid_t, &ours, 1, &theirs, 1, 0) == len as isize }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    #[test]
    fn nothing_is_copied_once_the_id_is_another_processs() {
        for reads in [true, false] {
            let (nonce, theirs, mut ours) = (AtomicU64::new(1), AtomicU64::new(0), 0_u8);
            let [nonce_address, address] =
                [&nonce, &theirs].map(|word| word.as_ptr().expose_provenance() as u64);
            let mut memory = PeerMemory::new(std::process::id(), nonce_address, 1);
            // SAFETY: both sides have a byte.
            let mut copy = || unsafe {
                if reads { memory.read(&mut ours, address, 1) } else { memory.write(&ours, address, 1) }
            };
            assert!(copy());
            nonce.store(2, Ordering::SeqCst);
            std::thread::sleep(TRUSTED_FOR);
            assert!(!copy());
        }
    }
}

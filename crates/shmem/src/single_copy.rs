//! Single-copy transfers (CMA, cross-memory attach): copying straight to and from a neighbour's private memory.
//!
//! Two things could make a copy hit the wrong memory. The neighbour's process id may have been reused, so we check
//! a nonce in its memory first. And the neighbour may have closed and reused its buffers, so a reader checks
//! `closed` after its copy, and a writer raises a flag that closing waits for.
//!
//! Two processes can share one copy. A ring's producer *offers* its consumer a part, under a ticket that it stores in
//! the ring. Whichever of the two first takes the ticket back copies that part, so the producer never waits for a
//! consumer that has not begun.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
use std::time::{Duration, Instant};

use rustix::process::{PTracer, Pid, set_ptracer, test_kill_process};

use crate::{Address, Connection, Consumer, Segment};

/// Lifts Yama's rule that only an ancestor may reach this process's memory.
pub fn allow_single_copies() {
    // It fails where there is no such rule.
    let _ = set_ptracer(PTracer::Any);
}

/// What the two ends of a ring know of each other's single copies.
#[repr(C)]
pub(crate) struct Copies {
    /// Whether the producer is writing to the consumer's private memory.
    writing: AtomicU32,
    /// The ticket that is on offer, or zero.
    offer: AtomicU64,
}

impl Copies {
    fn take_offer(&self, ticket: u64) -> bool {
        self.offer.compare_exchange(ticket, 0, Ordering::AcqRel, Ordering::Relaxed).is_ok()
    }
}

impl Connection {
    /// Offers the neighbour part of a copy. A frame must tell it the `ticket`, which is not zero and has not been used.
    pub fn offer(&self, ticket: u64) {
        self.producer.copies().offer.store(ticket, Ordering::Release);
    }

    /// Takes an offer back, unless the neighbour has accepted it.
    pub fn retract_offer(&self, ticket: u64) -> bool {
        self.producer.copies().take_offer(ticket)
    }

    /// Whether the kernel lets us copy to and from the neighbour's private memory.
    pub fn allows_single_copy(&mut self) -> bool {
        self.memory.has_access()
    }

    /// Copies `len` bytes from the neighbour's address `theirs`, and says whether they are good.
    ///
    /// # Safety
    ///
    /// `ours` must have room for `len` bytes.
    pub unsafe fn read_from_peer(&mut self, ours: *mut u8, theirs: u64, len: usize) -> bool {
        // SAFETY: the caller's promise.
        let is_copied = unsafe { self.memory.read(ours, theirs, len) };
        fence(Ordering::SeqCst);
        is_copied && self.is_open()
    }

    /// Copies `len` bytes to the neighbour's address `theirs`, and says whether all arrived.
    ///
    /// # Safety
    ///
    /// `ours` must have `len` readable bytes.
    pub unsafe fn write_to_peer(&mut self, ours: *const u8, theirs: u64, len: usize) -> bool {
        // A neighbour that closes says so first and then looks at this flag, so one of us sees the other.
        self.producer.copies().writing.store(1, Ordering::SeqCst);
        // SAFETY: the caller's promise.
        let is_copied = self.is_open() && unsafe { self.memory.write(ours, theirs, len) };
        self.producer.copies().writing.store(0, Ordering::SeqCst);
        is_copied
    }

    fn is_open(&self) -> bool {
        self.header.header().closed.load(Ordering::SeqCst) == 0
    }
}

impl Segment {
    /// Refuses new connections and single copies. For those under way, see [`Consumer::wait_for_writer`].
    pub(crate) fn close(&self) {
        self.mapping.header().closed.store(1, Ordering::SeqCst);
        fence(Ordering::SeqCst);
    }
}

impl Consumer {
    /// Accepts the producer's [offer](Connection::offer), unless that has been retracted.
    pub fn accept_offer(&self, ticket: u64) -> bool {
        self.copies().take_offer(ticket)
    }

    /// Returns when the ring's producer, `sender`, is not writing to our private memory.
    pub(crate) fn wait_for_writer(&self, sender: &Address) {
        while self.copies().writing.load(Ordering::SeqCst) != 0 && !has_exited(sender.pid) {
            std::thread::yield_now();
        }
    }
}

/// Whether a process has begun to exit. Where `/proc` hides other processes, that is seen only once it is gone.
pub(crate) fn has_exited(pid: u32) -> bool {
    let is_gone = |_| {
        Pid::from_raw(pid as i32).is_none_or(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
    };
    std::fs::read_to_string(format!("/proc/{pid}/statm"))
        .map_or_else(is_gone, |sizes| sizes.starts_with("0 "))
}

/// Linux copies a little under 2 GiB in one call.
const LONGEST_CALL: usize = 1 << 30;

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

pub(crate) struct PeerMemory {
    pid: u32,
    /// Where the process keeps its nonce, which no later owner of the id has there.
    nonce_address: u64,
    nonce: u64,
    access: Access,
}

impl PeerMemory {
    pub(crate) fn new(pid: u32, nonce_address: u64, nonce: u64) -> Self {
        Self { pid, nonce_address, nonce, access: Access::Untried }
    }

    /// Says whether all of it was copied.
    ///
    /// # Safety
    ///
    /// `ours` must have room for `len` bytes.
    unsafe fn read(&mut self, ours: *mut u8, theirs: u64, len: usize) -> bool {
        // SAFETY: the caller's promise.
        self.has_access() && unsafe { self.copy(libc::process_vm_readv, ours, theirs, len) }
    }

    /// Says whether all of it was copied.
    ///
    /// # Safety
    ///
    /// `ours` must have `len` readable bytes.
    unsafe fn write(&mut self, ours: *const u8, theirs: u64, len: usize) -> bool {
        // SAFETY: the caller's promise.
        self.has_access() && unsafe { self.copy(libc::process_vm_writev, ours.cast_mut(), theirs, len) }
    }

    /// Also makes sure that the process id is still that of the nonce's owner.
    fn has_access(&mut self) -> bool {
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
        (0..len).step_by(LONGEST_CALL).all(|offset| {
            let iov_len = LONGEST_CALL.min(len - offset);
            let [ours, theirs] = [ours, theirs as *mut u8]
                .map(|at| libc::iovec { iov_base: at.wrapping_add(offset).cast(), iov_len });
            // SAFETY: the caller's promise. The kernel checks the other side.
            unsafe { call(self.pid as libc::pid_t, &ours, 1, &theirs, 1, 0) == iov_len as isize }
        })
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

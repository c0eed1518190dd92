//! UCX aborts, hangs or takes a peer for dead if it runs out of descriptors or memory. So we ask for them first.

use std::os::fd::OwnedFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

use pml_core::{Error, Result};
use rustix::event::{EventfdFlags, eventfd};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// Over twice what UCX 1.22 takes with shared memory and one TCP device.
const DESCRIPTORS: usize = 48;
const MEMORY: usize = 128 << 20;
/// What it may take to make one connection, while others come in.
const TO_CONNECT: usize = 8;
/// A neighbour that is reached by TCP has a pidfd and, while both sides connect, two sockets. No host has more.
const FOR_A_NEIGHBOUR: usize = 3;
const MOST_NEIGHBOURS: usize = 256;
/// With less, a worker on verbs cannot fill its first queue, and tries for ever. It is systemd's default.
const LEAST_LOCKED: u64 = 8 << 20;

/// Whether UCX has found no memory for an adapter's queue. It only logs that, and tries again in every poll.
static IS_STARVED: AtomicBool = AtomicBool::new(false);

fn descriptors(count: usize, purpose: &str) -> Result<()> {
    let spare: Result<Vec<OwnedFd>, _> = (0..count).map(|_| eventfd(0, EventfdFlags::CLOEXEC)).collect();
    spare
        .map(drop)
        .map_err(|error| Error::Fabric(format!("UCX needs {count} file descriptors to {purpose}: {error}")))
}

/// The `posix` transport makes files of over 4 MiB, and the kernel kills a process that passes its limit.
pub(crate) fn for_files() -> Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit @ ..0x50_0000) => Err(Error::Unavailable(format!(
            "UCX's posix transport needs larger files than the limit of {limit} bytes: raise `ulimit -f`, or allow sysv in transports in [ucx]"
        ))),
        _ => Ok(()),
    }
}

/// The limit on locked memory, unless this process has none.
fn lock_limit() -> Option<u64> {
    let is_exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt)
}

#[cold]
fn too_little_locked(limit: u64) -> Error {
    let advice = "set `ulimit -l unlimited` where the ranks start, as in the limits of the launcher's daemon";
    Error::Fabric(format!(
        "UCX needs to lock more than {} KiB of memory for its adapter: {advice}",
        limit >> 10
    ))
}

/// Before a worker opens these transports.
pub(crate) fn for_adapters(transports: &[String]) -> Result<()> {
    let has_verbs =
        transports.iter().any(|name| ["rc_", "ud_", "dc_"].iter().any(|kind| name.starts_with(kind)));
    lock_limit().filter(|&limit| has_verbs && limit < LEAST_LOCKED).map(too_little_locked).map_or(Ok(()), Err)
}

/// Follows each error in UCX's log.
pub(crate) fn on_complaint(text: &str) {
    if text.starts_with("Failed to allocate memory pool") && text.contains("recv") && lock_limit().is_some() {
        IS_STARVED.store(true, Ordering::Relaxed);
    }
}

#[inline(always)]
pub(crate) fn is_starved() -> bool {
    IS_STARVED.load(Ordering::Relaxed)
}

#[cold]
pub(crate) fn starvation() -> Error {
    too_little_locked(lock_limit().unwrap_or_default())
}

pub(crate) fn to_connect() -> Result<()> {
    descriptors(TO_CONNECT, "connect")
}

/// `networked` is how many peers are to be reached through the network even if they are neighbours.
pub(crate) fn to_start(networked: usize) -> Result<()> {
    descriptors(DESCRIPTORS + FOR_A_NEIGHBOUR * networked.min(MOST_NEIGHBOURS), "start")?;
    // Not from the allocator, which might keep it.
    // SAFETY: the mapping is new, and is removed unused.
    unsafe {
        mmap_anonymous(null_mut(), MEMORY, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
            .and_then(|memory| munmap(memory, MEMORY))
    }
    .map_err(|_| Error::Fabric(format!("cannot allocate the {} MiB that UCX needs to start", MEMORY >> 20)))
}

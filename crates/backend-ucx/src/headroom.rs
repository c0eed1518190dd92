//! UCX aborts, hangs or takes a peer for dead if it runs out of descriptors or memory. So we ask for them first.

use std::os::fd::OwnedFd;
use std::ptr::null_mut;

use pml_core::{Error, Result};
use rustix::event::{EventfdFlags, eventfd};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

/// Over twice what UCX 1.22 takes with shared memory and one TCP device.
const DESCRIPTORS: usize = 48;
const MEMORY: usize = 128 << 20;
/// What it may take to make one connection, while others come in.
const TO_CONNECT: usize = 8;
/// A neighbour that is reached by TCP has a pidfd and, while both sides connect, two sockets. No host has more.
const FOR_A_NEIGHBOUR: usize = 3;
const MOST_NEIGHBOURS: usize = 256;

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

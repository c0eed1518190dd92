//! UCX aborts, hangs or takes a peer for dead if it runs out of descriptors or memory. So we ask for them first.

use std::os::fd::OwnedFd;

use pml_core::{Error, Result};
use rustix::event::{EventfdFlags, eventfd};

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

pub(crate) fn to_connect() -> Result<()> {
    descriptors(TO_CONNECT, "connect")
}

/// `networked` is how many peers are to be reached through the network even if they are neighbours.
pub(crate) fn to_start(networked: usize) -> Result<()> {
    descriptors(DESCRIPTORS + FOR_A_NEIGHBOUR * networked.min(MOST_NEIGHBOURS), "start")?;
    let mut memory = Vec::<u8>::new();
    memory.try_reserve_exact(MEMORY).map_err(|_| {
        Error::Fabric(format!("cannot allocate the {} MiB that UCX needs to start", MEMORY >> 20))
    })?;
    // Or the compiler would leave the allocation out.
    std::hint::black_box(memory);
    Ok(())
}

//! UCX aborts if it runs out of descriptors or memory while it starts. So we ask for them first.

use std::os::fd::OwnedFd;

use pml_core::{Error, Result};
use rustix::event::{EventfdFlags, eventfd};

/// Over twice what UCX 1.22 takes with shared memory and one TCP device.
const DESCRIPTORS: usize = 48;
const MEMORY: usize = 128 << 20;

pub(crate) fn check() -> Result<()> {
    let descriptors: Result<Vec<OwnedFd>, _> =
        (0..DESCRIPTORS).map(|_| eventfd(0, EventfdFlags::CLOEXEC)).collect();
    descriptors.map_err(|error| {
        Error::Fabric(format!("UCX needs {DESCRIPTORS} file descriptors to start: {error}"))
    })?;
    let mut memory = Vec::<u8>::new();
    memory.try_reserve_exact(MEMORY).map_err(|_| {
        Error::Fabric(format!("cannot allocate the {} MiB that UCX needs to start", MEMORY >> 20))
    })?;
    // Or the compiler would leave the allocation out.
    std::hint::black_box(memory);
    Ok(())
}

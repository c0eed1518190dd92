//! Sleeping until a worker has events.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use pml_core::backend::Sleeper;
use pml_core::{Error, Result};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use ucx_sys::{Ucp, ucp_worker_h};

use crate::library::check;

/// The worker's event descriptor, and a way for another thread to end a sleep on it. It owns its
/// descriptors, because a sleeper may outlive the worker.
pub(crate) struct Wakeup {
    worker: OwnedFd,
    wakes: OwnedFd,
}

impl Wakeup {
    /// # Safety
    ///
    /// `worker` must be live, and have wake-ups.
    pub(crate) unsafe fn new(ucp: &Ucp, worker: ucp_worker_h) -> Result<Self> {
        let mut descriptor = -1;
        // SAFETY: the caller's promise. The descriptor lives as long as the worker.
        let descriptor = unsafe {
            check(ucp, "give its event descriptor", ucp.ucp_worker_get_efd(worker, &mut descriptor))?;
            BorrowedFd::borrow_raw(descriptor)
        };
        Self::on(descriptor)
            .map_err(|error| Error::Fabric(format!("cannot prepare to sleep on UCX: {error}")))
    }

    fn on(worker: BorrowedFd<'_>) -> io::Result<Self> {
        let wakes = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { worker: worker.try_clone_to_owned()?, wakes })
    }
}

impl Sleeper for Wakeup {
    fn sleep(&self, timeout: Duration) {
        let mut watched = [&self.worker, &self.wakes].map(|fd| PollFd::new(fd, PollFlags::IN));
        // A signal only ends the sleep early.
        let _ = poll(&mut watched, Timespec::try_from(timeout).ok().as_ref());
        if !watched[1].revents().is_empty() {
            // Nothing to read means that another sleeper took it.
            let _ = rustix::io::read(&self.wakes, &mut [0; 8]);
        }
    }

    fn wake(&self) {
        // A full counter wakes the sleeper just as well.
        let _ = rustix::io::write(&self.wakes, &1_u64.to_ne_bytes());
    }
}

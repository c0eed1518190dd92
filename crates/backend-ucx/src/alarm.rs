//! Sleeping until a worker has events.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::ptr::null;
use std::time::Duration;

use pml_core::backend::Sleeper;
use pml_core::{Error, Result};
use ucx_sys::{Ucp, ucp_worker_h};

use crate::library::check;

/// The worker's event descriptor, and a way for another thread to end a sleep on it. It owns its
/// descriptors, because a sleeper may outlive the worker.
pub(crate) struct Alarm {
    worker: OwnedFd,
    wakes: (UnixStream, UnixStream),
}

impl Alarm {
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
        let wakes = UnixStream::pair()?;
        wakes.0.set_nonblocking(true)?;
        wakes.1.set_nonblocking(true)?;
        Ok(Self { worker: worker.try_clone_to_owned()?, wakes })
    }
}

impl Sleeper for Alarm {
    fn sleep(&self, timeout: Duration) {
        let mut watched = [self.worker.as_raw_fd(), self.wakes.0.as_raw_fd()].map(|fd| libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        });
        let timeout =
            libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
        // SAFETY: the array and the timeout are valid for the call.
        unsafe { libc::ppoll(watched.as_mut_ptr(), 2, &timeout, null()) };
        if watched[1].revents != 0 {
            // Nothing to read means that another sleeper took it.
            let _ = (&self.wakes.0).read(&mut [0; 64]);
        }
    }

    fn wake(&self) {
        // A full socket wakes the sleeper just as well.
        let _ = (&self.wakes.1).write(&[0]);
    }
}

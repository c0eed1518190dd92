//! The library's own threads.

#![forbid(unsafe_code)]

use std::io;
use std::thread::{Builder, JoinHandle, current, sleep};
use std::time::{Duration, Instant};

/// A thread that is joined when this is dropped, so that it holds no lock of the allocator's if the program then forks.
#[derive(Debug)]
pub struct Joined {
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Joined {
    /// Starts one with this name.
    pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        Ok(Self { thread: Some(Builder::new().name(name.into()).spawn(body)?), process: std::process::id() })
    }

    /// A child of a fork does not have the thread, and the thread cannot wait for itself.
    fn take(&mut self) -> Option<JoinHandle<()>> {
        let thread = self.thread.take()?;
        if self.process != std::process::id() {
            std::mem::forget(thread);
            return None;
        }
        (thread.thread().id() != current().id()).then_some(thread)
    }

    /// For a thread that runs the program's code, which may be waiting for a lock that the caller holds.
    pub(crate) fn join_or_detach_after(mut self, limit: Duration) {
        let (Some(thread), start) = (self.take(), Instant::now()) else { return };
        while !thread.is_finished() && start.elapsed() < limit {
            sleep(Duration::from_micros(50));
        }
        self.thread = thread.is_finished().then_some(thread);
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        drop(self.take().map(JoinHandle::join));
    }
}

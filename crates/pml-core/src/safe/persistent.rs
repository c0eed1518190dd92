//! Persistent requests that own their buffers.

use std::fmt;
use std::time::Duration;

use super::request::Operation;
use super::{RecvBuffer, Sharing, Unshared};
use crate::backend::Backend;
use crate::{Error, Result, Status};

/// A send or receive that is set up once and started any number of times.
///
/// It is active from a start until it has been waited for, and its buffer is out of reach
/// meanwhile. Dropping it is like dropping a [`Request`](super::Request).
#[must_use = "a persistent request does nothing until it is started"]
pub struct Persistent<T: RecvBuffer, B: Backend, S: Sharing = Unshared> {
    pub(super) operation: Operation<T, B, S>,
}

impl<T: RecvBuffer, B: Backend, S: Sharing> Persistent<T, B, S> {
    pub(super) fn new(operation: Operation<T, B, S>) -> Self {
        Self { operation }
    }

    /// Starts the operation. It is an error if it is active.
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        self.operation.handle.engine(|engine| engine.start(self.operation.raw))
    }

    /// Starts the operations in order. If one is active, none is started.
    pub fn start_all(requests: &mut [Self]) -> Result<()> {
        for Self { operation } in requests.iter() {
            operation.handle.engine(|engine| engine.check_startable(operation.raw))?;
        }
        requests.iter_mut().try_for_each(Self::start)
    }

    /// Waits for the operation. If it is inactive, returns an empty status at once.
    #[inline]
    pub fn wait(&mut self) -> Result<Status> {
        self.operation.handle.wait(self.operation.raw)
    }

    /// Like [`wait`](Self::wait), but gives `None` after `timeout` and stays active.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Option<Status>> {
        self.operation.finishes_within(timeout).then(|| self.wait()).transpose()
    }

    /// Makes progress, and completes the operation if it has finished.
    pub fn test(&mut self) -> Result<Option<Status>> {
        self.operation.has_finished().then(|| self.wait()).transpose()
    }

    /// Asks that this start move no message. Its status then says whether it was cancelled.
    pub fn cancel(&self) -> Result<()> {
        self.operation.cancel()
    }

    /// Whether it has been started and not yet waited for.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.operation.handle.engine(|engine| engine.is_active(self.operation.raw))
    }

    /// The buffer, unless the request is active.
    pub fn buffer(&self) -> Result<&[T::Element]> {
        // SAFETY: the fabric is not using it, and cannot be started on it while `self` is borrowed.
        self.idle_elements().map(|elements| unsafe { &*elements })
    }

    /// The buffer, unless the request is active.
    pub fn buffer_mut(&mut self) -> Result<&mut [T::Element]> {
        // SAFETY: as for `buffer`, and the borrow of `self` is exclusive.
        self.idle_elements().map(|elements| unsafe { &mut *elements })
    }

    fn idle_elements(&self) -> Result<*mut [T::Element]> {
        if self.is_active() { Err(Error::Active) } else { Ok(self.operation.buffer().elements()) }
    }

    /// Frees the request and gives the buffer back, or gives the request back if it is active.
    pub fn into_buffer(self) -> Result<T, Self> {
        if self.is_active() || self.operation.handle.engine(|engine| engine.free(self.operation.raw)).is_err()
        {
            return Err(self);
        }
        // SAFETY: it was inactive, and is now freed.
        Ok(unsafe { self.operation.into_buffer() })
    }
}

impl<T: RecvBuffer, B: Backend, S: Sharing> fmt::Debug for Persistent<T, B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.operation.raw.fmt(f)
    }
}

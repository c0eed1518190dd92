//! Requests that own their buffers.

pub(super) mod operation;
mod persistent;
mod scope;
mod set;

pub use self::persistent::{Persistent, ScopedPersistent};
pub use self::scope::{Scope, Scoped};
pub use self::set::{AnyRequest, RequestSet};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::backend::Backend;
use crate::safe::requests::operation::{Live, Operation};
use crate::safe::{Sharing, Unshared};
use crate::{Error, Result, Status};

/// What a request comes to. The buffer comes back either way.
pub type Completed<T> = Result<(Status, T), Failed<T>>;

/// An error, and the buffer that the call had been given. `?` turns it into an [`Error`].
#[derive(thiserror::Error)]
#[error("{error}")]
pub struct Failed<T> {
    /// What went wrong.
    pub error: Error,
    /// The buffer, which the fabric is done with.
    pub buffer: T,
}

impl<T> From<Failed<T>> for Error {
    fn from(failed: Failed<T>) -> Self {
        failed.error
    }
}

impl<T> fmt::Debug for Failed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failed").field("error", &self.error).finish_non_exhaustive()
    }
}

/// A send, receive, collective, put or get that is under way, and owns its buffer `T`. Wait for it, or `.await` it
/// on any executor.
///
/// Dropping it cancels a receive and lets a send go on; the instance keeps the buffer for as long
/// as the fabric needs it, and then drops it inside one of its calls. So, like a handler, the buffer's
/// destructor may drop the instance's handles but not use them. Forgetting a request only leaks.
///
/// A receive that is dropped after it has matched, as the loser of a `select!` can be, has consumed
/// its message. That is logged as a warning, counted, and listed in the report of
/// [`Pml::finalize`](super::Pml::finalize). To keep the message, select on `&mut request`, and
/// afterwards await the request, perhaps after a [`cancel`](Self::cancel).
#[must_use = "dropping a receive cancels it"]
#[doc(alias = "MPI_Request")]
pub struct Request<T: Send + 'static, B: Backend, S: Sharing = Unshared>(Live<T, B, S>);

impl<T: Send + 'static, B: Backend, S: Sharing> Request<T, B, S> {
    #[inline]
    pub(super) fn raw(&self) -> crate::raw::Request {
        self.0.get().raw
    }

    pub(super) fn new(operation: Operation<T, B, S>) -> Self {
        Self(Live(Some(operation)))
    }

    /// Waits for the operation, and gives the buffer back.
    #[inline(always)]
    #[doc(alias = "MPI_Wait")]
    pub fn wait(mut self) -> Completed<T> {
        let completed = self.0.wait();
        // It is empty now.
        std::mem::forget(self);
        completed
    }

    /// Like [`wait`](Self::wait), but after `timeout` gives the request back, still live.
    pub fn wait_timeout(self, timeout: Duration) -> Result<Completed<T>, Self> {
        if self.0.get().finishes_within(timeout) { Ok(self.wait()) } else { Err(self) }
    }

    /// Makes progress, and completes the request if it has finished. Otherwise gives it back.
    #[doc(alias = "MPI_Test")]
    pub fn test(self) -> Result<Completed<T>, Self> {
        if self.0.get().has_finished() { Ok(self.wait()) } else { Err(self) }
    }

    /// Asks that the operation move no message. Wait for it afterwards: a receive that had matched
    /// already comes to its message, and otherwise the status [is cancelled](Status::is_cancelled).
    #[doc(alias = "MPI_Cancel")]
    pub fn cancel(&self) -> Result<()> {
        self.0.get().cancel()
    }
}

/// The buffer is never pinned.
impl<T: Send + 'static, B: Backend, S: Sharing> Unpin for Request<T, B, S> {}

impl<T: Send + 'static, B: Backend, S: Sharing> Future for Request<T, B, S> {
    type Output = Completed<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Completed<T>> {
        // SAFETY: that is its result.
        self.0.get_mut().poll(context).map(|result| unsafe { self.0.complete_with(result) })
    }
}

impl<T: Send + 'static, B: Backend, S: Sharing> Drop for Request<T, B, S> {
    #[inline]
    fn drop(&mut self) {
        if let Some(operation) = self.0.0.take() {
            operation.hand_to_engine();
        }
    }
}

impl<T: Send + 'static, B: Backend, S: Sharing> fmt::Debug for Request<T, B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

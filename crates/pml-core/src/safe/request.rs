//! Requests that own their buffers.

use std::fmt;
use std::time::Duration;

use super::buffer::Held;
use super::sharing::Handle;
use super::{SendBuffer, Sharing, Unshared};
use crate::backend::{Backend, Buffer};
use crate::{Error, Result, Status, raw};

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

/// A raw request and its buffer. If it is dropped, the engine inherits the buffer.
pub(super) struct Operation<T: SendBuffer, B: Backend, S: Sharing> {
    pub(super) handle: Handle<B, S>,
    pub(super) raw: raw::Request,
    /// Taken only on the way out.
    buffer: Option<Held<T>>,
}

impl<T: SendBuffer, B: Backend, S: Sharing> Operation<T, B, S> {
    #[inline]
    pub(super) fn start(
        handle: &Handle<B, S>,
        buffer: Held<T>,
        start: impl FnOnce(&mut raw::Engine<B>, Buffer) -> Result<raw::Request>,
    ) -> Result<Self, Failed<T>> {
        match handle.engine(|engine| start(engine, buffer.memory)) {
            Ok(raw) => Ok(Self { handle: handle.clone(), raw, buffer: Some(buffer) }),
            Err(error) => Err(Failed { error, buffer: buffer.into_inner() }),
        }
    }

    pub(super) fn buffer(&self) -> &Held<T> {
        self.buffer.as_ref().expect("an operation has its buffer until it is consumed")
    }

    /// # Safety
    ///
    /// The raw request must have been completed or freed, and not be pending.
    #[inline]
    pub(super) unsafe fn into_buffer(mut self) -> T {
        self.buffer.take().expect("an operation has its buffer until it is consumed").into_inner()
    }

    pub(super) fn cancel(&self) -> Result<()> {
        self.handle.engine(|engine| engine.cancel(self.raw))
    }

    /// Whether the operation finishes within `timeout`.
    pub(super) fn finishes_within(&self, timeout: Duration) -> bool {
        self.handle.block_for(Some(timeout), |engine| (!engine.is_pending(self.raw)).then_some(())).is_some()
    }

    /// Whether the operation has finished, after one turn of progress.
    pub(super) fn has_finished(&self) -> bool {
        self.handle.try_once(|engine| (!engine.is_pending(self.raw)).then_some(())).is_some()
    }
}

impl<T: SendBuffer, B: Backend, S: Sharing> Drop for Operation<T, B, S> {
    #[inline]
    fn drop(&mut self) {
        if let Some(buffer) = self.buffer.take() {
            self.handle.engine(|engine| engine.free_and_keep(self.raw, Box::new(buffer)));
        }
    }
}

/// A send or receive that is under way, and owns its buffer `T`.
///
/// Dropping it cancels a receive and lets a send go on; the instance keeps the buffer for as long
/// as the fabric needs it. If a dropped receive had matched already, its message is in the report
/// of [`Pml::finalize`](super::Pml::finalize). Forgetting a request only leaks.
#[must_use = "dropping a receive cancels it"]
pub struct Request<T: SendBuffer, B: Backend, S: Sharing = Unshared>(pub(super) Operation<T, B, S>);

impl<T: SendBuffer, B: Backend, S: Sharing> Request<T, B, S> {
    /// Waits for the operation, and gives the buffer back.
    #[inline]
    pub fn wait(self) -> Completed<T> {
        let result = self.0.handle.wait(self.0.raw);
        // SAFETY: the wait has completed it.
        let buffer = unsafe { self.0.into_buffer() };
        match result {
            Ok(status) => Ok((status, buffer)),
            Err(error) => Err(Failed { error, buffer }),
        }
    }

    /// Like [`wait`](Self::wait), but after `timeout` gives the request back, still live.
    pub fn wait_timeout(self, timeout: Duration) -> Result<Completed<T>, Self> {
        if self.0.finishes_within(timeout) { Ok(self.wait()) } else { Err(self) }
    }

    /// Makes progress, and completes the request if it has finished. Otherwise gives it back.
    pub fn test(self) -> Result<Completed<T>, Self> {
        if self.0.has_finished() { Ok(self.wait()) } else { Err(self) }
    }

    /// Asks that the operation move no message. Its status then says whether it was cancelled.
    pub fn cancel(&self) -> Result<()> {
        self.0.cancel()
    }
}

impl<T: SendBuffer, B: Backend, S: Sharing> fmt::Debug for Request<T, B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.raw.fmt(f)
    }
}

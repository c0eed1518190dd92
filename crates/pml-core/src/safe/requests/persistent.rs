//! Persistent requests, which own their buffers or borrow them for a scope.

use std::fmt;
use std::time::Duration;

use super::scope::Adopter;
use crate::backend::{Backend, Buffer};
use crate::engine::Awaited;
use crate::safe::collectives::Memory;
use crate::safe::instance::handle::Handle;
use crate::safe::requests::operation::{Live, Operation};
use crate::safe::{Sharing, Unshared};
use crate::{Error, Result, Status, raw};

/// Finds a collective's two buffers. A send or a receive has none.
pub(in crate::safe) type FindMemory<T> = Option<fn(&mut T) -> Result<Memory>>;

/// A send, receive or collective that is set up once and started any number of times.
///
/// It is active from a start until it has been waited for, and its buffer is out of reach
/// meanwhile. Dropping it is like dropping a [`Request`](super::Request).
#[must_use = "a persistent request does nothing until it is started"]
pub struct Persistent<T: Send + 'static, B: Backend, S: Sharing = Unshared> {
    pub(super) operation: Live<T, B, S>,
    is_active: bool,
    collective: FindMemory<T>,
}

/// The same in a [`Scope`](super::Scope). If it is dropped while it is active it goes on, and the scope waits for it.
#[must_use = "a persistent request does nothing until it is started"]
pub struct ScopedPersistent<'scope, T, B: Backend, S: Sharing = Unshared> {
    pub(super) operation: Live<T, B, S>,
    is_active: bool,
    collective: FindMemory<T>,
    scope: &'scope dyn Adopter<Live<T, B, S>>,
}

impl<T: Send + 'static, B: Backend, S: Sharing> Persistent<T, B, S> {
    pub(in crate::safe) fn new(operation: Operation<T, B, S>, collective: FindMemory<T>) -> Self {
        Self { operation: Live(Some(operation)), is_active: false, collective }
    }
}

impl<'scope, T, B: Backend, S: Sharing> ScopedPersistent<'scope, T, B, S> {
    pub(super) fn new(
        operation: Live<T, B, S>,
        collective: FindMemory<T>,
        scope: &'scope dyn Adopter<Live<T, B, S>>,
    ) -> Self {
        Self { operation, is_active: false, collective, scope }
    }
}

macro_rules! persistent {
    ($request:ty, $($bounds:tt)*) => {
        impl<T: $($bounds)*, B: Backend, S: Sharing> $request {
            /// Starts the operation. It is an error if it is active.
            #[inline(always)]
            #[doc(alias = "MPI_Start")]
            pub fn start(&mut self) -> Result<()> {
                if self.is_active {
                    return self.check_startable();
                }
                let Operation { handle, raw, buffer, .. } = self.operation.get_mut();
                // SAFETY: it is inactive, and lends the buffer out only while it is. The buffer may have
                // moved or grown since the last start, so it is described afresh.
                unsafe {
                    match self.collective {
                        None => handle.start_on(*raw, buffer.describe()?)?,
                        Some(memory) => handle.restart_collective(*raw, memory(buffer.get_mut())?)?,
                    }
                }
                self.is_active = true;
                Ok(())
            }

            #[inline(never)]
            fn check_startable(&self) -> Result<()> {
                let Operation { handle, raw, .. } = self.operation.get();
                handle.engine(|engine| engine.check_startable(*raw))
            }

            /// Starts the operations in order. If one is active, none is started.
            #[doc(alias = "MPI_Startall")]
            pub fn start_all(requests: &mut [Self]) -> Result<()> {
                requests.iter().try_for_each(Self::check_startable)?;
                requests.iter_mut().try_for_each(Self::start)
            }

            /// Waits for the operation. If it is inactive, returns an empty status at once.
            #[inline(always)]
            #[doc(alias = "MPI_Wait")]
            pub fn wait(&mut self) -> Result<Status> {
                let Operation { handle, raw, .. } = self.operation.get();
                let result = handle.wait(*raw);
                self.commit_recv(result)
            }

            /// [`wait`](Self::wait), as a future. Dropping the future leaves the request active.
            pub async fn wait_async(&mut self) -> Result<Status> {
                let Operation { handle, raw, .. } = self.operation.get_mut();
                let (raw, mut entry) = (*raw, None);
                let result = std::future::poll_fn(move |context| {
                    handle.poll(&mut entry, context, Awaited::Request(raw), |engine| engine.try_complete(raw))
                })
                .await;
                self.commit_recv(result)
            }

            /// Follows the completion of a start.
            #[inline(always)]
            fn commit_recv(&mut self, result: Result<Status>) -> Result<Status> {
                self.is_active = false;
                let operation = self.operation.get_mut();
                match result {
                    // SAFETY: a message is this start's result, and the fabric is done.
                    Ok(status) if status.source().is_some() => unsafe { operation.buffer.commit_recv(Ok(status)) },
                    other => other,
                }
            }

            /// Like [`wait`](Self::wait), but gives `None` after `timeout` and stays active.
            pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Option<Status>> {
                self.operation.get().finishes_within(timeout).then(|| self.wait()).transpose()
            }

            /// Makes progress, and completes the operation if it has finished.
            #[doc(alias = "MPI_Test")]
            pub fn test(&mut self) -> Result<Option<Status>> {
                self.operation.get().has_finished().then(|| self.wait()).transpose()
            }

            /// Asks that this start move no message. Its status then says whether it was cancelled. A collective
            /// that has been cancelled cannot start again.
            #[doc(alias = "MPI_Cancel")]
            pub fn cancel(&self) -> Result<()> {
                self.operation.get().cancel()
            }

            /// Whether it has been started and not yet waited for.
            #[inline]
            pub fn is_active(&self) -> bool {
                self.is_active
            }

            /// The buffer, unless the request is active.
            pub fn buffer(&self) -> Result<&T> {
                // SAFETY: the fabric is not using it, and cannot be started on it while `self` is borrowed.
                self.check_inactive().map(|()| unsafe { self.operation.get().buffer.get() })
            }

            /// The buffer, unless the request is active. The next start uses whatever it then is.
            pub fn buffer_mut(&mut self) -> Result<&mut T> {
                // SAFETY: as for `buffer`.
                self.check_inactive().map(|()| unsafe { self.operation.get_mut().buffer.get_mut() })
            }

            fn check_inactive(&self) -> Result<()> {
                if self.is_active() { Err(Error::StillActive) } else { Ok(()) }
            }

            /// Frees the request and gives the buffer back, or gives the request back if it is active.
            pub fn into_buffer(mut self) -> Result<T, Self> {
                let freed = |operation: &mut Operation<T, B, S>| {
                    operation
                        .handle
                        .engine(|engine| !engine.is_active(operation.raw) && engine.free(operation.raw).is_ok())
                };
                // SAFETY: it was inactive, and is now freed.
                self.operation.0.take_if(freed).map(|operation| unsafe { operation.buffer.into_inner() }).ok_or(self)
            }
        }

        impl<T: $($bounds)*, B: Backend, S: Sharing> fmt::Debug for $request {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct("Persistent").finish_non_exhaustive()
            }
        }
    };
}

persistent!(Persistent<T, B, S>, Send + 'static);
persistent!(ScopedPersistent<'_, T, B, S>, Sized);

impl<B: Backend, S: Sharing> Handle<B, S> {
    #[inline(never)]
    unsafe fn restart_collective(&self, request: raw::Request, memory: Memory) -> Result<()> {
        // SAFETY: the caller's request holds that memory.
        self.engine(|engine| unsafe { engine.restart_collective(request, memory) })
    }

    /// Not generic over the buffer, so that it is compiled once.
    #[inline(never)]
    fn start_on(&self, request: raw::Request, memory: Buffer) -> Result<(), Box<Error>> {
        self.engine(
            #[inline(always)]
            |engine| engine.start_on(request, |buffer| *buffer = memory),
        )
    }
}

impl<T: Send + 'static, B: Backend, S: Sharing> Drop for Persistent<T, B, S> {
    fn drop(&mut self) {
        if let Some(operation) = self.operation.0.take() {
            operation.hand_to_engine();
        }
    }
}

impl<T, B: Backend, S: Sharing> Drop for ScopedPersistent<'_, T, B, S> {
    fn drop(&mut self) {
        match self.operation.0.take() {
            Some(operation) if self.is_active => self.scope.adopt_dropped(Live(Some(operation))),
            Some(Operation { handle, raw, .. }) => {
                handle.enter_or_defer(move |instance| instance.engine.free(raw))
            }
            None => {}
        }
    }
}

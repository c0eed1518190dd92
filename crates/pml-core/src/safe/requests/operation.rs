//! What every kind of request is made of.

use std::task::{Context, Poll};
use std::time::Duration;

use crate::backend::{Backend, Buffer};
use crate::engine::{Awaited, Driver};
use crate::safe::buffers::Held;
use crate::safe::instance::handle::Handle;
use crate::safe::progress::sleepers::WaitEntry;
use crate::safe::{Completed, Failed, Sharing};
use crate::{Error, Result, Status, raw};

/// A raw request and its buffer. Its owner must not drop it while it is pending.
pub(in crate::safe) struct Operation<T, B: Backend, S: Sharing> {
    pub(in crate::safe) handle: Handle<B, S>,
    pub(in crate::safe) raw: raw::Request,
    pub(in crate::safe) buffer: Held<T>,
    /// Whether a set has given its status, and so passes over it.
    pub(super) status_taken: bool,
    pub(in crate::safe) entry: Option<Box<WaitEntry<Awaited>>>,
}

impl<T, B: Backend, S: Sharing> Operation<T, B, S> {
    #[inline]
    pub(in crate::safe) fn start(
        handle: &Handle<B, S>,
        buffer: Held<T>,
        start: impl FnOnce(&mut raw::Engine<B>, Buffer) -> Result<raw::Request>,
    ) -> Result<Self, Failed<T>> {
        Self::start_outside(handle, buffer, |memory| Ok(handle.engine(|engine| start(engine, memory))?))
    }

    /// The same, for a `start` that enters the engine itself, and so is compiled once for all buffer types.
    #[inline(always)]
    pub(in crate::safe) fn start_outside(
        handle: &Handle<B, S>,
        buffer: Held<T>,
        start: impl FnOnce(Buffer) -> Result<raw::Request, Box<Error>>,
    ) -> Result<Self, Failed<T>> {
        // SAFETY: nothing has been started on the buffer.
        Self::start_on_held(
            handle,
            buffer,
            #[inline(always)]
            |buffer| start(unsafe { buffer.describe() }?),
        )
    }

    /// If `start` fails, it must have started nothing.
    #[inline(always)]
    pub(in crate::safe) fn start_on_held(
        handle: &Handle<B, S>,
        mut buffer: Held<T>,
        start: impl FnOnce(&mut Held<T>) -> Result<raw::Request, Box<Error>>,
    ) -> Result<Self, Failed<T>> {
        match start(&mut buffer) {
            Ok(raw) => Ok(Self { handle: handle.clone(), raw, buffer, status_taken: false, entry: None }),
            // SAFETY: the fabric does not have it.
            Err(error) => Err(Failed { error: *error, buffer: unsafe { buffer.into_inner() } }),
        }
    }

    /// Waits, and gives the result without completing the request.
    pub(super) fn wait_for_status(&mut self) -> Result<Status> {
        self.handle.driver().wait_until_finished(self.raw, None);
        self.status_taken = true;
        let result = self.handle.engine(|engine| engine.peek(self.raw)).expect("it has just finished");
        // SAFETY: that is its result.
        unsafe { self.buffer.commit_recv(result) }
    }

    /// Completes the raw request if it has finished.
    pub(in crate::safe) fn poll(&mut self, context: &Context<'_>) -> Poll<Result<Status>> {
        let raw = self.raw;
        self.handle.poll(&mut self.entry, context, Awaited::Request(raw), |engine| engine.try_complete(raw))
    }

    pub(in crate::safe) fn cancel(&self) -> Result<()> {
        self.handle.engine(|engine| engine.cancel(self.raw))
    }

    pub(super) fn finishes_within(&self, timeout: Duration) -> bool {
        self.handle.driver().wait_until_finished(self.raw, Some(timeout))
    }

    /// Whether the operation has finished, after one turn of progress.
    pub(super) fn has_finished(&self) -> bool {
        self.handle.driver().try_once(|engine| (!engine.is_pending(self.raw)).then_some(())).is_some()
    }

    /// Cancels a receive or lets a send go on. The engine inherits the buffer.
    #[inline(never)]
    pub(super) fn hand_to_engine(self)
    where
        T: Send + 'static,
    {
        let Self { handle, raw, buffer, status_taken, .. } = self;
        handle.enter_or_defer(move |instance| match status_taken {
            // The program has had its status, so its message is not lost.
            true => drop(instance.engine.try_complete(raw)),
            false => instance.engine.free_and_keep(raw, Box::new(buffer)),
        });
    }
}

/// A request's operation, which is taken only on the way out.
pub(super) struct Live<T, B: Backend, S: Sharing>(pub(in crate::safe) Option<Operation<T, B, S>>);

const SPENT: &str = "a request was used after it had been awaited to its end";

impl<T, B: Backend, S: Sharing> Live<T, B, S> {
    #[inline]
    pub(in crate::safe) fn get(&self) -> &Operation<T, B, S> {
        self.0.as_ref().expect(SPENT)
    }

    #[inline]
    pub(in crate::safe) fn get_mut(&mut self) -> &mut Operation<T, B, S> {
        self.0.as_mut().expect(SPENT)
    }

    /// # Safety
    ///
    /// `result` must be what completing the raw request gave.
    #[inline(always)]
    pub(super) unsafe fn complete_with(&mut self, result: Result<Status>) -> Completed<T> {
        // SAFETY: the caller's promise.
        let result = unsafe { self.get_mut().buffer.commit_recv(result) };
        // SAFETY: as above.
        let buffer = unsafe { self.0.take().expect(SPENT).buffer.into_inner() };
        match result {
            Ok(status) => Ok((status, buffer)),
            Err(error) => Err(Failed { error, buffer }),
        }
    }

    /// The operation stays in place until it has finished, in case a hook panics.
    #[inline(always)]
    pub(in crate::safe) fn wait(&mut self) -> Completed<T> {
        match self.get().handle.complete_quickly(self.get().raw) {
            // SAFETY: that is its result.
            Some(status) => unsafe { self.complete_with(Ok(status)) },
            None => self.wait_slow(),
        }
    }

    #[inline(never)]
    fn wait_slow(&mut self) -> Completed<T> {
        let result = self.get().handle.wait_slow(self.get().raw);
        // SAFETY: that is its result.
        unsafe { self.complete_with(result) }
    }
}

//! Keeping a borrow alive until the fabric is done with it, whatever panics.

use crate::backend::Backend;
use crate::engine::{Driver, Request};
use crate::safe::Sharing;
use crate::safe::instance::handle::Handle;
use crate::unwind::returns;
use crate::{Result, Status};

impl<B: Backend, S: Sharing> Handle<B, S> {
    /// Takes charge of a request whose buffer is only borrowed.
    #[inline]
    pub(in crate::safe) fn guard(&self, request: Request) -> BorrowGuard<'_, B, S> {
        BorrowGuard { handle: self, request }
    }

    /// Cancels a request whose buffer is about to go. If that fails, it finishes as usual.
    pub(in crate::safe) fn cancel_quietly(&self, request: Request) {
        retry_on_panic(|| _ = self.engine(|engine| engine.cancel(request)));
    }

    /// Waits out a request whose buffer is about to go.
    pub(in crate::safe) fn wait_quietly(&self, request: Request) {
        retry_on_panic(|| self.driver().wait_without_hook(request));
    }
}

/// Repeats `step` until it returns. Any wait may run a waker, and one that panics must not end a
/// borrow while the fabric has the buffer.
fn retry_on_panic(mut step: impl FnMut()) {
    while !returns(&mut step) {}
}

/// An operation on a borrowed buffer. Should a hook panic during the wait, dropping this cancels
/// the operation and waits it out, so that it never outlives the borrow.
pub(in crate::safe) struct BorrowGuard<'a, B: Backend, S: Sharing> {
    handle: &'a Handle<B, S>,
    request: Request,
}

impl<B: Backend, S: Sharing> BorrowGuard<'_, B, S> {
    #[inline]
    pub(in crate::safe) fn wait(self) -> Result<Status> {
        let result = self.handle.finish_blocking(self.request);
        std::mem::forget(self);
        result
    }
}

impl<B: Backend, S: Sharing> Drop for BorrowGuard<'_, B, S> {
    fn drop(&mut self) {
        self.handle.cancel_quietly(self.request);
        self.handle.wait_quietly(self.request);
        self.handle.engine(|engine| engine.free_and_keep(self.request, Box::new(())));
    }
}

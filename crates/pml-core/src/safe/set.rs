//! Completing all, any or some of several requests.

use super::request::Operation;
use super::{Completed, Persistent, RecvBuffer, Request, SendBuffer, Sharing};
use crate::backend::Backend;
use crate::{Result, Status};

/// Several requests, completed together. This trait is sealed.
///
/// A `Vec<Request>` gives up each request that it completes, and keeps the rest in order. A slice
/// of [`Persistent`] requests keeps them all, and passes over the inactive ones. An index is the
/// request's position before the call.
pub trait RequestSet: sealed::Members {
    /// Waits for all the requests, and returns their results in order.
    fn wait_all(&mut self) -> Vec<Self::Output> {
        self.complete_all()
    }

    /// Makes progress. If all the requests have finished, completes them; otherwise none.
    fn test_all(&mut self) -> Option<Vec<Self::Output>> {
        self.finished(Patience::None);
        self.none_pending().then(|| self.complete_all())
    }

    /// Waits for one request and completes it. `None` if none is active.
    fn wait_any(&mut self) -> Option<(usize, Self::Output)> {
        let first = *self.finished(Patience::UntilOne).first()?;
        self.complete(&[first]).pop()
    }

    /// Makes progress, and completes one request if any has finished.
    fn test_any(&mut self) -> Option<(usize, Self::Output)> {
        let first = *self.finished(Patience::None).first()?;
        self.complete(&[first]).pop()
    }

    /// Waits for one request, and completes all that have finished. Empty only if none is active.
    fn wait_some(&mut self) -> Vec<(usize, Self::Output)> {
        let finished = self.finished(Patience::UntilOne);
        self.complete(&finished)
    }

    /// Makes progress, and completes all the requests that have finished.
    fn test_some(&mut self) -> Vec<(usize, Self::Output)> {
        let finished = self.finished(Patience::None);
        self.complete(&finished)
    }
}

use sealed::Patience;

mod sealed {
    #[derive(Clone, Copy, PartialEq)]
    pub enum Patience {
        None,
        UntilOne,
    }

    pub trait Members {
        /// What one request comes to.
        type Output;
        /// Makes progress, and lists the active requests that have finished, in order.
        fn finished(&self, patience: Patience) -> Vec<usize>;
        fn none_pending(&self) -> bool;
        fn complete(&mut self, indices: &[usize]) -> Vec<(usize, Self::Output)>;
        fn complete_all(&mut self) -> Vec<Self::Output>;
    }
}

fn is_pending<T: SendBuffer, B: Backend, S: Sharing>(operation: &Operation<T, B, S>) -> bool {
    operation.handle.engine(|engine| engine.is_pending(operation.raw))
}

fn finished<'a, T: SendBuffer, B: Backend, S: Sharing>(
    operations: impl Iterator<Item = &'a Operation<T, B, S>> + Clone,
    patience: Patience,
) -> Vec<usize> {
    let active = || {
        operations.clone().enumerate().filter(|(_, op)| op.handle.engine(|engine| engine.is_active(op.raw)))
    };
    let Some((_, first)) = active().next() else { return Vec::new() };
    let list = || active().filter(|(_, op)| !is_pending(op)).map(|(index, _)| index).collect::<Vec<usize>>();

    if patience == Patience::UntilOne && active().all(|(_, op)| op.handle.is(&first.handle)) {
        first.handle.block(|engine| {
            operations.clone().any(|op| engine.is_active(op.raw) && !engine.is_pending(op.raw)).then_some(())
        });
        return list();
    }
    // Requests of several instances have nothing in common to sleep on, so each is polled in turn.
    loop {
        first.has_finished();
        for (_, other) in active().filter(|(_, op)| !op.handle.is(&first.handle)) {
            other.has_finished();
        }
        let finished = list();
        if patience == Patience::None || !finished.is_empty() {
            return finished;
        }
        std::thread::yield_now();
    }
}

impl<T: SendBuffer, B: Backend, S: Sharing> RequestSet for Vec<Request<T, B, S>> {}

impl<T: SendBuffer, B: Backend, S: Sharing> sealed::Members for Vec<Request<T, B, S>> {
    type Output = Completed<T>;

    fn finished(&self, patience: Patience) -> Vec<usize> {
        finished(self.iter().map(|request| &request.0), patience)
    }

    fn none_pending(&self) -> bool {
        !self.iter().any(|request| is_pending(&request.0))
    }

    fn complete(&mut self, indices: &[usize]) -> Vec<(usize, Self::Output)> {
        let mut positions = 0..;
        let chosen = self
            .extract_if(.., |_| positions.next().is_some_and(|index| indices.binary_search(&index).is_ok()));
        indices.iter().copied().zip(chosen.map(Request::wait)).collect()
    }

    fn complete_all(&mut self) -> Vec<Self::Output> {
        self.drain(..).map(Request::wait).collect()
    }
}

impl<T: RecvBuffer, B: Backend, S: Sharing> RequestSet for [Persistent<T, B, S>] {}

impl<T: RecvBuffer, B: Backend, S: Sharing> sealed::Members for [Persistent<T, B, S>] {
    type Output = Result<Status>;

    fn finished(&self, patience: Patience) -> Vec<usize> {
        finished(self.iter().map(|request| &request.operation), patience)
    }

    fn none_pending(&self) -> bool {
        !self.iter().any(|request| is_pending(&request.operation))
    }

    fn complete(&mut self, indices: &[usize]) -> Vec<(usize, Self::Output)> {
        indices.iter().map(|&index| (index, self[index].wait())).collect()
    }

    fn complete_all(&mut self) -> Vec<Self::Output> {
        self.iter_mut().map(Persistent::wait).collect()
    }
}

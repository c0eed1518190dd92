//! Completing all, any or some of several requests.

#![forbid(unsafe_code)]

use std::any::Any;
use std::time::Duration;

use self::sealed::{AnyInstance, Member, Members};
use crate::backend::{Backend, Clock};
use crate::engine::{Awaited, Driver};
use crate::safe::instance::handle::Handle;
use crate::safe::requests::operation::Live;
use crate::safe::{Completed, Persistent, Request, Scoped, ScopedPersistent, Sharing};
use crate::{Result, Status, raw};

/// Several requests, completed together. This trait is sealed.
///
/// A `Vec` of [`Request`] or [`Scoped`] gives up each request that it completes, with its buffer,
/// and keeps the rest in order. An index is the request's position before the call.
///
/// A slice or array of [`AnyRequest`] keeps them all, gives only statuses, and passes over those
/// that it has reported or that are inactive. It can mix kinds of request and types of buffer.
pub trait RequestSet: Members {
    /// Waits for all the requests, and returns their results in order.
    #[doc(alias = "MPI_Waitall")]
    fn wait_all(&mut self) -> Vec<Self::Output> {
        self.complete_all()
    }

    /// Makes progress. If all the requests have finished, completes them; otherwise none.
    #[doc(alias = "MPI_Testall")]
    fn test_all(&mut self) -> Option<Vec<Self::Output>> {
        self.finished(false, 1);
        self.none_pending().then(|| self.complete_all())
    }

    /// Waits for one request and completes it. `None` if none is active.
    #[doc(alias = "MPI_Waitany")]
    fn wait_any(&mut self) -> Option<(usize, Self::Output)> {
        let first = *self.finished(true, 1).first()?;
        self.complete(&[first]).pop()
    }

    /// Makes progress, and completes one request if any has finished.
    #[doc(alias = "MPI_Testany")]
    fn test_any(&mut self) -> Option<(usize, Self::Output)> {
        let first = *self.finished(false, 1).first()?;
        self.complete(&[first]).pop()
    }

    /// Waits for one request, and completes all that have finished. Empty only if none is active.
    #[doc(alias = "MPI_Waitsome")]
    fn wait_some(&mut self) -> Vec<(usize, Self::Output)> {
        let finished = self.finished(true, usize::MAX);
        self.complete(&finished)
    }

    /// Makes progress, and completes all the requests that have finished.
    #[doc(alias = "MPI_Testsome")]
    fn test_some(&mut self) -> Vec<(usize, Self::Output)> {
        let finished = self.finished(false, usize::MAX);
        self.complete(&finished)
    }
}

/// A [`Request`], [`Scoped`] or [`Persistent`], whatever its buffer, or a reference or a `Box` to one.
/// This trait is sealed.
///
/// Once a set has reported one, its own `wait` returns at once, with the buffer.
///
/// ```
/// # use pml_core::{AnyRequest, Comm, RequestSet, Result, backend::Backend};
/// # fn example(world: Comm<impl Backend>) -> Result<()> {
/// let (mut numbers, mut text) = (world.irecv(vec![0.0_f64; 8], 1, 0)?, world.irecv(vec![0_u8; 80], 1, 1)?);
/// let mut set: [&mut dyn AnyRequest; 2] = [&mut numbers, &mut text];
/// while let Some((index, status)) = set.wait_any() {
///     println!("request {index} has {}", status?);
/// }
/// let ((_, numbers), (_, text)) = (numbers.wait()?, text.wait()?);
/// # Ok(()) }
/// ```
pub trait AnyRequest: Member {}

mod sealed {
    use super::*;

    pub trait Members {
        /// What one request comes to.
        type Output;
        /// Makes progress, and lists the first `most` active requests that have finished, or more, in order.
        #[doc(hidden)]
        fn finished(&self, waits: bool, most: usize) -> Vec<usize>;
        #[doc(hidden)]
        fn none_pending(&self) -> bool;
        #[doc(hidden)]
        fn complete(&mut self, indices: &[usize]) -> Vec<(usize, Self::Output)>;
        #[doc(hidden)]
        fn complete_all(&mut self) -> Vec<Self::Output>;
    }

    pub trait Member {
        #[doc(hidden)]
        fn raw(&self) -> (&dyn AnyInstance, raw::Request);
        #[doc(hidden)]
        fn is_active_member(&self) -> bool;
        /// Waits, and gives the result.
        #[doc(hidden)]
        fn wait_for_status(&mut self) -> Result<Status>;
    }

    /// An instance, whatever its backend and sharing.
    pub trait AnyInstance: Any {
        fn is(&self, other: &dyn AnyInstance) -> bool;
        fn is_pending(&self, request: raw::Request) -> bool;
        fn first_finished(&self, requests: &[raw::Request], waits: bool) -> Option<usize>;
        fn clock(&self) -> Clock;
        /// Logs a stall, if `waited` is one to this instance, and says so.
        fn log_if_stalled(&self, waited: Duration) -> bool;
    }
}

impl<B: Backend, S: Sharing> AnyInstance for Handle<B, S> {
    fn is(&self, other: &dyn AnyInstance) -> bool {
        (other as &dyn Any).downcast_ref().is_some_and(|other| self.is(other))
    }

    fn is_pending(&self, request: raw::Request) -> bool {
        self.engine(|engine| engine.is_pending(request))
    }

    fn first_finished(&self, requests: &[raw::Request], waits: bool) -> Option<usize> {
        self.driver().first_finished(requests.iter().copied(), waits)
    }

    fn clock(&self) -> Clock {
        self.engine(|engine| engine.policy.clock)
    }

    fn log_if_stalled(&self, waited: Duration) -> bool {
        self.engine(|engine| {
            (waited >= engine.policy.stall).then(|| engine.log_stall(waited, &Awaited::Unnamed))
        })
        .is_some()
    }
}

fn is_pending(member: &impl Member) -> bool {
    let (instance, request) = member.raw();
    instance.is_pending(request)
}

fn finished<'a, M: Member + 'a>(active: impl Iterator<Item = (usize, &'a M)>, waits: bool) -> Vec<usize> {
    let active: Vec<(usize, &M)> = active.collect();
    let mut instances: Vec<(&dyn AnyInstance, Vec<raw::Request>)> = Vec::new();
    for (instance, request) in active.iter().map(|(_, member)| member.raw()) {
        match instances.iter_mut().find(|(known, _)| known.is(instance)) {
            Some((_, requests)) => requests.push(request),
            None => instances.push((instance, vec![request])),
        }
    }
    // Several instances have nothing in common to sleep on, so each is tested in turn.
    let (sleeps, mut stall) = (waits && instances.len() == 1, None);
    loop {
        let found =
            instances.iter().filter_map(|(instance, requests)| instance.first_finished(requests, sleeps));
        if found.count() > 0 || !waits || active.is_empty() {
            return active
                .iter()
                .filter(|(_, member)| !is_pending(*member))
                .map(|&(index, _)| index)
                .collect();
        }
        let clock = instances[0].0.clock();
        let (began, unlogged) = stall.get_or_insert_with(|| {
            (clock.now(), Vec::from_iter(instances.iter().map(|&(instance, _)| instance)))
        });
        unlogged.retain(|instance| !instance.log_if_stalled(clock.since(*began)));
        clock.yield_now();
    }
}

/// [`finished`] for requests of one type, without a copy or a call for each. `None` if it meets a second instance.
fn finished_in_one_instance<R, T, B: Backend, S: Sharing>(
    members: &[R],
    live: impl Fn(&R) -> &Live<T, B, S> + Copy,
    waits: bool,
    most: usize,
) -> Option<Vec<usize>> {
    /// It is stale, so a search stops at it.
    const FOREIGN: u64 = u64::MAX;
    let handle = &live(members.first()?).get().handle;
    let raw = move |member: &R| match &live(member).0 {
        Some(operation) if operation.handle.is(handle) => operation.raw,
        _ => raw::Request::from_bits(FOREIGN),
    };
    let Some(first) = handle.driver().first_finished(members.iter().map(raw), waits) else {
        return Some(Vec::new());
    };
    handle.engine(|engine| {
        let finished = (first..)
            .zip(members[first..].iter().map(raw))
            .filter(|&(_, request)| !engine.is_pending(request));
        finished.take(most).map(|(index, request)| (request.to_bits() != FOREIGN).then_some(index)).collect()
    })
}

impl<T, B: Backend, S: Sharing> Live<T, B, S> {
    fn raw(&self) -> (&dyn AnyInstance, raw::Request) {
        (&self.get().handle, self.get().raw)
    }
}

macro_rules! one_shot {
    ($request:ty, $operation:tt, $($bounds:tt)*) => {
        impl<T: $($bounds)*, B: Backend, S: Sharing> AnyRequest for $request {}

        impl<T: $($bounds)*, B: Backend, S: Sharing> Member for $request {
            fn raw(&self) -> (&dyn AnyInstance, raw::Request) {
                self.$operation.raw()
            }

            fn is_active_member(&self) -> bool {
                !self.$operation.get().status_taken
            }

            fn wait_for_status(&mut self) -> Result<Status> {
                self.$operation.get_mut().wait_for_status()
            }
        }

        impl<T: $($bounds)*, B: Backend, S: Sharing> RequestSet for Vec<$request> {}

        impl<T: $($bounds)*, B: Backend, S: Sharing> Members for Vec<$request> {
            type Output = Completed<T>;

            fn finished(&self, waits: bool, most: usize) -> Vec<usize> {
                finished_in_one_instance(self, |request| &request.$operation, waits, most)
                    .unwrap_or_else(|| finished(self.iter().enumerate(), waits))
            }

            fn none_pending(&self) -> bool {
                !self.iter().any(is_pending)
            }

            fn complete(&mut self, indices: &[usize]) -> Vec<(usize, Self::Output)> {
                if let [only] = *indices {
                    return vec![(only, self.remove(only).wait())];
                }
                let mut positions = 0..;
                let is_chosen = |_: &mut _| positions.next().is_some_and(|at| indices.binary_search(&at).is_ok());
                let chosen = self.extract_if(.., is_chosen).map(|request| request.wait());
                indices.iter().copied().zip(chosen).collect()
            }

            fn complete_all(&mut self) -> Vec<Self::Output> {
                self.drain(..).map(|request| request.wait()).collect()
            }
        }
    };
}

one_shot!(Request<T, B, S>, 0, Send + 'static);
one_shot!(Scoped<'_, T, B, S>, operation, Sized);

macro_rules! persistent {
    ($request:ty, $($bounds:tt)*) => {
        impl<T: $($bounds)*, B: Backend, S: Sharing> AnyRequest for $request {}

        impl<T: $($bounds)*, B: Backend, S: Sharing> Member for $request {
            fn raw(&self) -> (&dyn AnyInstance, raw::Request) {
                self.operation.raw()
            }

            fn is_active_member(&self) -> bool {
                self.is_active()
            }

            fn wait_for_status(&mut self) -> Result<Status> {
                self.wait()
            }
        }
    };
}

persistent!(Persistent<T, B, S>, Send + 'static);
persistent!(ScopedPersistent<'_, T, B, S>, Sized);

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<R: AnyRequest + ?Sized> AnyRequest for $pointer {}

        impl<R: AnyRequest + ?Sized> Member for $pointer {
            fn raw(&self) -> (&dyn AnyInstance, raw::Request) {
                R::raw(self)
            }

            fn is_active_member(&self) -> bool {
                R::is_active_member(self)
            }

            fn wait_for_status(&mut self) -> Result<Status> {
                R::wait_for_status(self)
            }
        }
    )*};
}

pointers!(&mut R, Box<R>);

impl<R: AnyRequest> RequestSet for [R] {}

impl<R: AnyRequest> Members for [R] {
    type Output = Result<Status>;

    fn finished(&self, waits: bool, _: usize) -> Vec<usize> {
        finished(self.iter().enumerate().filter(|(_, request)| request.is_active_member()), waits)
    }

    fn none_pending(&self) -> bool {
        !self.iter().any(is_pending)
    }

    fn complete(&mut self, indices: &[usize]) -> Vec<(usize, Self::Output)> {
        indices.iter().map(|&index| (index, self[index].wait_for_status())).collect()
    }

    fn complete_all(&mut self) -> Vec<Self::Output> {
        self.iter_mut().map(R::wait_for_status).collect()
    }
}

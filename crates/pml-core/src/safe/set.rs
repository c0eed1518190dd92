//! Completing all, any or some of several requests.

use std::any::Any;
use std::time::{Duration, Instant};

use self::sealed::{Driver, Member, Members, Patience};
use super::handle::Handle;
use super::operation::Live;
use super::{Completed, Persistent, Request, Scoped, Sharing};
use crate::backend::Backend;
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

/// A [`Request`], [`Scoped`] or [`Persistent`], whatever its buffer. This trait is sealed.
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

    #[derive(Clone, Copy, Debug, PartialEq)]
    pub enum Patience {
        None,
        UntilOne,
    }

    pub trait Members {
        /// What one request comes to.
        type Output;
        /// Makes progress, and lists the active requests that have finished, in order.
        #[doc(hidden)]
        fn finished(&self, patience: Patience) -> Vec<usize>;
        #[doc(hidden)]
        fn none_pending(&self) -> bool;
        #[doc(hidden)]
        fn complete(&mut self, indices: &[usize]) -> Vec<(usize, Self::Output)>;
        #[doc(hidden)]
        fn complete_all(&mut self) -> Vec<Self::Output>;
    }

    pub trait Member {
        #[doc(hidden)]
        fn raw(&self) -> (&dyn Driver, raw::Request);
        #[doc(hidden)]
        fn is_due_a_report(&self) -> bool;
        /// Waits, and gives the result.
        #[doc(hidden)]
        fn report(&mut self) -> Result<Status>;
    }

    /// An instance, whatever its backend and sharing.
    pub trait Driver: Any {
        fn is(&self, other: &dyn Driver) -> bool;
        fn is_pending(&self, request: raw::Request) -> bool;
        fn turn_once(&self, request: raw::Request);
        fn outlast_one_of(&self, requests: &[raw::Request]);
        /// Reports a stall, if `waited` is one to this instance, and says so.
        fn complain(&self, waited: Duration) -> bool;
    }
}

impl<B: Backend, S: Sharing> Driver for Handle<B, S> {
    fn is(&self, other: &dyn Driver) -> bool {
        (other as &dyn Any).downcast_ref().is_some_and(|other| self.is(other))
    }

    fn is_pending(&self, request: raw::Request) -> bool {
        self.engine(|engine| engine.is_pending(request))
    }

    fn turn_once(&self, request: raw::Request) {
        self.try_once(|engine| (!engine.is_pending(request)).then_some(()));
    }

    fn outlast_one_of(&self, requests: &[raw::Request]) {
        self.outlast_any(requests);
    }

    fn complain(&self, waited: Duration) -> bool {
        self.engine(|engine| (waited >= engine.pace.stall).then(|| engine.report_stall(waited, None)))
            .is_some()
    }
}

fn is_pending(member: &impl Member) -> bool {
    let (driver, request) = member.raw();
    driver.is_pending(request)
}

fn finished<'a, M: Member + 'a>(
    active: impl Iterator<Item = (usize, &'a M)>,
    patience: Patience,
) -> Vec<usize> {
    let active: Vec<(usize, &M)> = active.collect();
    let mut instances: Vec<(&dyn Driver, Vec<raw::Request>)> = Vec::new();
    for (driver, request) in active.iter().map(|(_, member)| member.raw()) {
        match instances.iter_mut().find(|(known, _)| known.is(driver)) {
            Some((_, requests)) => requests.push(request),
            None => instances.push((driver, vec![request])),
        }
    }
    let mut unreported: Option<(Instant, Vec<&dyn Driver>)> = None;
    loop {
        match &instances[..] {
            [(driver, requests)] if patience == Patience::UntilOne => driver.outlast_one_of(requests),
            // Several instances have nothing in common to sleep on, so each is polled in turn.
            _ => instances.iter().for_each(|(driver, requests)| driver.turn_once(requests[0])),
        }
        let finished: Vec<usize> =
            active.iter().filter(|(_, member)| !is_pending(*member)).map(|&(index, _)| index).collect();
        if patience == Patience::None || active.is_empty() || !finished.is_empty() {
            return finished;
        }
        let (began, drivers) = unreported
            .get_or_insert_with(|| (Instant::now(), instances.iter().map(|&(driver, _)| driver).collect()));
        drivers.retain(|driver| !driver.complain(began.elapsed()));
        std::thread::yield_now();
    }
}

impl<T, B: Backend, S: Sharing> Live<T, B, S> {
    fn raw(&self) -> (&dyn Driver, raw::Request) {
        (&self.get().handle, self.get().raw)
    }
}

macro_rules! one_shot {
    ($request:ty, $operation:tt, $($bounds:tt)*) => {
        impl<T: $($bounds)*, B: Backend, S: Sharing> AnyRequest for $request {}

        impl<T: $($bounds)*, B: Backend, S: Sharing> Member for $request {
            fn raw(&self) -> (&dyn Driver, raw::Request) {
                self.$operation.raw()
            }

            fn is_due_a_report(&self) -> bool {
                !self.$operation.get().reported
            }

            fn report(&mut self) -> Result<Status> {
                self.$operation.get_mut().report()
            }
        }

        impl<T: $($bounds)*, B: Backend, S: Sharing> RequestSet for Vec<$request> {}

        impl<T: $($bounds)*, B: Backend, S: Sharing> Members for Vec<$request> {
            type Output = Completed<T>;

            fn finished(&self, patience: Patience) -> Vec<usize> {
                finished(self.iter().enumerate(), patience)
            }

            fn none_pending(&self) -> bool {
                !self.iter().any(is_pending)
            }

            fn complete(&mut self, indices: &[usize]) -> Vec<(usize, Self::Output)> {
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

impl<T: Send + 'static, B: Backend, S: Sharing> AnyRequest for Persistent<T, B, S> {}

impl<T: Send + 'static, B: Backend, S: Sharing> Member for Persistent<T, B, S> {
    fn raw(&self) -> (&dyn Driver, raw::Request) {
        self.operation.raw()
    }

    fn is_due_a_report(&self) -> bool {
        self.is_active()
    }

    fn report(&mut self) -> Result<Status> {
        self.wait()
    }
}

impl<R: AnyRequest + ?Sized> AnyRequest for &mut R {}

impl<R: AnyRequest + ?Sized> Member for &mut R {
    fn raw(&self) -> (&dyn Driver, raw::Request) {
        R::raw(self)
    }

    fn is_due_a_report(&self) -> bool {
        R::is_due_a_report(self)
    }

    fn report(&mut self) -> Result<Status> {
        R::report(self)
    }
}

impl<R: AnyRequest> RequestSet for [R] {}

impl<R: AnyRequest> Members for [R] {
    type Output = Result<Status>;

    fn finished(&self, patience: Patience) -> Vec<usize> {
        finished(self.iter().enumerate().filter(|(_, request)| request.is_due_a_report()), patience)
    }

    fn none_pending(&self) -> bool {
        !self.iter().any(is_pending)
    }

    fn complete(&mut self, indices: &[usize]) -> Vec<(usize, Self::Output)> {
        indices.iter().map(|&index| (index, self[index].report())).collect()
    }

    fn complete_all(&mut self) -> Vec<Self::Output> {
        self.iter_mut().map(R::report).collect()
    }
}

//! How the handles of one instance reach its engine, and wait on it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::contexts::Contexts;
use crate::backend::Backend;
use crate::bootstrap::Job;
use crate::engine::{Engine, Request};
use crate::idle::Idle;
use crate::{Activity, Result, Status};

/// Whether an instance's handles may cross threads. This trait is sealed.
pub trait Sharing: sealed::Cell {}

/// One thread owns the instance and all its handles, and pays for no atomics.
#[derive(Debug)]
pub enum Unshared {}

impl Sharing for Unshared {}

mod sealed {
    pub trait Cell: 'static {
        type Of<T>: Clone;
        fn new<T>(value: T) -> Self::Of<T>;
        fn same<T>(one: &Self::Of<T>, other: &Self::Of<T>) -> bool;
        fn with<T, R>(cell: &Self::Of<T>, action: impl FnOnce(&mut T) -> R) -> R;
    }
}

impl sealed::Cell for Unshared {
    type Of<T> = Rc<RefCell<T>>;

    fn new<T>(value: T) -> Self::Of<T> {
        Rc::new(RefCell::new(value))
    }

    fn same<T>(one: &Self::Of<T>, other: &Self::Of<T>) -> bool {
        Rc::ptr_eq(one, other)
    }

    #[inline(always)]
    fn with<T, R>(cell: &Self::Of<T>, action: impl FnOnce(&mut T) -> R) -> R {
        action(&mut cell.borrow_mut())
    }
}

/// Everything that an instance owns.
pub(super) struct Instance<B: Backend> {
    /// First, so that the fabric has stopped before the attached buffer is dropped.
    pub(super) engine: Engine<B>,
    pub(super) attached: Option<Vec<u8>>,
    pub(super) contexts: Contexts,
    pub(super) job: Job,
    pub(super) hook: Option<Box<dyn FnMut() -> Activity>>,
}

/// A counted reference to an instance. No user code runs, and nobody sleeps, while it is entered.
pub(super) struct Handle<B: Backend, S: Sharing>(S::Of<Instance<B>>);

impl<B: Backend, S: Sharing> Clone for Handle<B, S> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: Backend, S: Sharing> Handle<B, S> {
    pub(super) fn new(instance: Instance<B>) -> Self {
        Self(S::new(instance))
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        S::same(&self.0, &other.0)
    }

    #[inline(always)]
    pub(super) fn enter<R>(&self, action: impl FnOnce(&mut Instance<B>) -> R) -> R {
        S::with(&self.0, action)
    }

    #[inline(always)]
    pub(super) fn engine<R>(&self, action: impl FnOnce(&mut Engine<B>) -> R) -> R {
        self.enter(|instance| action(&mut instance.engine))
    }

    /// One turn of progress, after which `ready` is asked and the hook runs.
    #[inline(always)]
    pub(super) fn turn<T>(&self, ready: impl FnOnce(&mut Engine<B>) -> Option<T>) -> (Activity, Option<T>) {
        let (activity, value, hooked) = self.enter(|instance| {
            let activity = instance.engine.turn();
            // With a hook, `ready` comes last: what it takes must not be lost if the hook panics,
            // and what the hook's own calls finish must be seen before we sleep.
            match instance.hook.is_some() {
                false => (activity, ready(&mut instance.engine), None),
                true => (activity, None, Some(ready)),
            }
        });
        match hooked {
            None => (activity, value),
            Some(ready) => (self.run_hook().or(activity), self.engine(ready)),
        }
    }

    #[inline(never)]
    fn run_hook(&self) -> Activity {
        let Some(mut hook) = self.enter(|instance| instance.hook.take()) else { return Activity::Idle };
        let activity = hook();
        // It may have installed its successor. It is then dropped out here, with the handles it holds.
        let mut hook = Some(hook);
        self.enter(|instance| instance.hook = instance.hook.take().or_else(|| hook.take()));
        activity
    }

    /// Asks `ready` after one turn of progress.
    #[inline]
    pub(super) fn try_once<T>(&self, ready: impl FnOnce(&mut Engine<B>) -> Option<T>) -> Option<T> {
        let (_, value) = self.turn(ready);
        if value.is_none() {
            self.engine(|engine| engine.pace).missed();
        }
        value
    }

    /// Makes progress until `ready` has something.
    #[inline]
    pub(super) fn block<T>(&self, ready: impl FnMut(&mut Engine<B>) -> Option<T>) -> T {
        self.block_for(None, ready).expect("a wait without a timeout does not expire")
    }

    #[inline]
    pub(super) fn block_for<T>(
        &self,
        timeout: Option<Duration>,
        mut ready: impl FnMut(&mut Engine<B>) -> Option<T>,
    ) -> Option<T> {
        let mut idle = Idle::new(self.engine(|engine| engine.pace), timeout);
        loop {
            let (activity, value) = self.turn(&mut ready);
            if value.is_some() {
                return value;
            }
            if idle.has_time() {
                self.enter(|instance| instance.contexts.retire_some(&mut instance.engine));
            }
            idle.rest(activity, || self.engine(Engine::arm)).ok()?;
        }
    }

    /// Waits for a request and completes it.
    pub(super) fn wait(&self, request: Request) -> Result<Status> {
        let brief = |instance: &mut Instance<B>| {
            if instance.hook.is_none() { instance.engine.wait_briefly(request) } else { None }
        };
        match self.enter(brief) {
            Some(status) => Ok(status),
            None => self.keep_waiting(request),
        }
    }

    #[inline(never)]
    fn keep_waiting(&self, request: Request) -> Result<Status> {
        self.engine(|engine| engine.collect(request))
            .unwrap_or_else(|| self.block(|engine| engine.collect(request)))
    }

    /// Takes charge of a request whose buffer is only borrowed.
    #[inline]
    pub(super) fn lent(&self, request: Request) -> Lent<'_, B, S> {
        Lent { handle: self, request }
    }
}

/// An operation on a borrowed buffer. Should a hook panic during the wait, dropping this cancels
/// the operation and waits it out, so that it never outlives the borrow.
pub(super) struct Lent<'a, B: Backend, S: Sharing> {
    handle: &'a Handle<B, S>,
    request: Request,
}

impl<B: Backend, S: Sharing> Lent<'_, B, S> {
    #[inline]
    pub(super) fn wait(self) -> Result<Status> {
        let result = self.handle.wait(self.request);
        std::mem::forget(self);
        result
    }
}

impl<B: Backend, S: Sharing> Drop for Lent<'_, B, S> {
    fn drop(&mut self) {
        self.handle.engine(|engine| engine.abandon(self.request));
    }
}

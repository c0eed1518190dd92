//! Whether an instance's handles may cross threads, and what that takes.

mod cell;
pub(super) mod lock;
pub(super) mod sync;

use std::rc::Rc;
use std::sync::Arc;

use self::cell::EngineCell;
use self::lock::EngineLock;

/// Whether an instance's handles may cross threads: [`Unshared`] or [`Shared`]. This trait is sealed.
pub trait Sharing: sealed::Cell {}

/// One thread owns the instance and all its handles, and pays for no atomics.
#[derive(Debug)]
pub enum Unshared {}

/// Any thread may use the instance and its handles, all at once (`MPI_THREAD_MULTIPLE`).
#[derive(Debug)]
#[doc(alias = "MPI_THREAD_MULTIPLE")]
pub enum Shared {}

impl Sharing for Unshared {}
impl Sharing for Shared {}

/// Does an action in a cell, from another thread, unless a thread of the program's is inside or wants to be.
pub(super) type Visit<T> = Box<dyn Fn(&mut dyn FnMut(&mut T))>;

mod sealed {
    use super::Visit;

    pub trait Cell: 'static {
        #[doc(hidden)]
        const THREADS: bool;
        #[doc(hidden)]
        type Of<T>: Clone;
        #[doc(hidden)]
        fn new<T>(value: T) -> Self::Of<T>;
        #[doc(hidden)]
        fn same<T>(one: &Self::Of<T>, other: &Self::Of<T>) -> bool;
        #[doc(hidden)]
        fn with<T, R>(cell: &Self::Of<T>, action: impl FnOnce(&mut T) -> R) -> R;
        /// `None` if the cell is held, even by this thread.
        #[doc(hidden)]
        fn try_with<T, R>(cell: &Self::Of<T>, action: impl FnOnce(&mut T) -> R) -> Option<R>;
        /// # Safety
        ///
        /// A cell may have one visitor, whose actions touch only what is `Send`. An unshared cell must outlive its last visit.
        #[doc(hidden)]
        unsafe fn visitor<T: 'static>(cell: &Self::Of<T>) -> Visit<T>;
        /// Does `work` now, and drops its result after unlocking. If the cell is held, even by this thread, the
        /// next to enter does it first, unless the holder of a lock has on leaving. It never waits.
        #[doc(hidden)]
        fn enter_or_defer<T, R>(cell: &Self::Of<T>, work: impl FnOnce(&mut T) -> R + Send + 'static);
        /// Whether another thread is waiting to get in.
        #[doc(hidden)]
        fn is_contended<T>(cell: &Self::Of<T>) -> bool;
    }
}

impl sealed::Cell for Unshared {
    const THREADS: bool = false;
    type Of<T> = Rc<EngineCell<T>>;

    fn new<T>(value: T) -> Self::Of<T> {
        Rc::new(EngineCell::new(value))
    }

    fn same<T>(one: &Self::Of<T>, other: &Self::Of<T>) -> bool {
        Rc::ptr_eq(one, other)
    }

    #[inline(always)]
    fn with<T, R>(cell: &Self::Of<T>, action: impl FnOnce(&mut T) -> R) -> R {
        cell.enter(action)
    }

    fn enter_or_defer<T, R>(cell: &Self::Of<T>, work: impl FnOnce(&mut T) -> R + Send + 'static) {
        cell.enter_or_defer(work);
    }

    fn try_with<T, R>(cell: &Self::Of<T>, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        cell.try_enter(action)
    }

    unsafe fn visitor<T: 'static>(cell: &Self::Of<T>) -> Visit<T> {
        cell.expect_visitor();
        let cell = Rc::as_ptr(cell);
        // SAFETY: the caller's promise.
        Box::new(move |action| unsafe { EngineCell::visit(cell, action) })
    }

    #[inline(always)]
    fn is_contended<T>(_: &Self::Of<T>) -> bool {
        false
    }
}

impl sealed::Cell for Shared {
    const THREADS: bool = true;
    type Of<T> = Arc<EngineLock<T>>;

    fn new<T>(value: T) -> Self::Of<T> {
        Arc::new(EngineLock::new(value))
    }

    fn same<T>(one: &Self::Of<T>, other: &Self::Of<T>) -> bool {
        Arc::ptr_eq(one, other)
    }

    #[inline(always)]
    fn with<T, R>(cell: &Self::Of<T>, action: impl FnOnce(&mut T) -> R) -> R {
        cell.enter(action)
    }

    fn enter_or_defer<T, R>(cell: &Self::Of<T>, work: impl FnOnce(&mut T) -> R + Send + 'static) {
        cell.enter_or_defer(work);
    }

    fn try_with<T, R>(cell: &Self::Of<T>, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        cell.try_enter(action)
    }

    unsafe fn visitor<T: 'static>(cell: &Self::Of<T>) -> Visit<T> {
        let cell = cell.clone();
        Box::new(move |action| _ = (!cell.is_contended()).then(|| cell.try_enter(action)))
    }

    #[inline(always)]
    fn is_contended<T>(cell: &Self::Of<T>) -> bool {
        cell.is_contended()
    }
}

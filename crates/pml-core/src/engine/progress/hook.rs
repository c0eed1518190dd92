//! The embedder's progress hook.
//!
//! A hook may call back into its instance, replace itself, or panic. So it is taken out of the instance while it
//! runs, and put back afterwards unless it has been replaced.

use crate::engine::Driver;

/// The place of a hook of type `F`.
pub(crate) struct Hook<F> {
    /// `None` also while it has been taken out.
    function: Option<F>,
    replacements: u64,
}

impl<F> Hook<F> {
    pub(crate) const NONE: Self = Self { function: None, replacements: 0 };

    #[inline(always)]
    pub(crate) fn is_set(&self) -> bool {
        self.function.is_some()
    }

    /// Returns the earlier one, unless that has been taken out: it is then not put back.
    pub(crate) fn replace(&mut self, function: Option<F>) -> Option<F> {
        self.replacements += 1;
        std::mem::replace(&mut self.function, function)
    }
}

/// A hook that is out of its instance. Dropping this puts it back, in a panic too.
pub(super) struct TakenHook<'a, D: Driver> {
    driver: &'a mut D,
    hook: Hook<D::HookFn>,
}

impl<'a, D: Driver> TakenHook<'a, D> {
    pub(in crate::engine) fn from(driver: &'a mut D) -> Self {
        let hook = driver.with_hook(|place| Hook { function: place.function.take(), ..*place });
        Self { driver, hook }
    }

    pub(super) fn lend<R>(mut self, body: impl FnOnce(&mut D, Option<&mut D::HookFn>) -> R) -> R {
        body(self.driver, self.hook.function.as_mut())
    }
}

impl<D: Driver> Drop for TakenHook<'_, D> {
    fn drop(&mut self) {
        // One that has been replaced is dropped out here, with the handles that it holds.
        if self.hook.is_set() {
            self.driver.with_hook(|place| {
                if place.replacements == self.hook.replacements {
                    place.function = self.hook.function.take();
                }
            });
        }
    }
}

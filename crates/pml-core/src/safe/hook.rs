//! The embedder's hook, which runs outside the engine so that it may use the whole API.

use super::Sharing;
use super::handle::Handle;
use crate::Activity;
use crate::backend::Backend;

/// `Send`, if the instance is shared.
pub(super) type Function = Box<dyn FnMut() -> Activity>;

#[derive(Default)]
pub(super) struct Hook {
    /// `None` also while it has been taken out.
    function: Option<Function>,
    replacements: u64,
}

impl Hook {
    #[inline(always)]
    pub(super) fn is_ready(&self) -> bool {
        self.function.is_some()
    }

    /// Returns the earlier one, unless that has been taken out: it is then not put back.
    pub(super) fn replace(&mut self, function: Option<Function>) -> Option<Function> {
        self.replacements += 1;
        std::mem::replace(&mut self.function, function)
    }
}

/// The hook, out of its instance so that no call enters it. Dropping this puts it back, in a panic too.
pub(super) struct TakenHook<'a, B: Backend, S: Sharing> {
    handle: &'a Handle<B, S>,
    hook: Hook,
}

impl<B: Backend, S: Sharing> Handle<B, S> {
    pub(super) fn take_hook(&self) -> TakenHook<'_, B, S> {
        let hook = self.enter(|instance| Hook { function: instance.hook.function.take(), ..instance.hook });
        TakenHook { handle: self, hook }
    }
}

impl<B: Backend, S: Sharing> TakenHook<'_, B, S> {
    pub(super) fn run(mut self) -> Activity {
        self.hook.function.as_mut().map_or(Activity::Idle, |function| function())
    }
}

impl<B: Backend, S: Sharing> Drop for TakenHook<'_, B, S> {
    fn drop(&mut self) {
        // One that has been replaced is dropped out here, with the handles that it holds.
        if self.hook.is_ready() {
            self.handle.enter(|instance| {
                if instance.hook.replacements == self.hook.replacements {
                    instance.hook.function = self.hook.function.take();
                }
            });
        }
    }
}

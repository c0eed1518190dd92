//! The program's progress hooks.

#![forbid(unsafe_code)]

use crate::Activity;
use crate::backend::Backend;
use crate::engine::{HookId, Hooks};
use crate::safe::progress::SafeHook;
use crate::safe::{Pml, Shared, Sharing, Unshared};

impl<B: Backend, S: Sharing> Pml<B, S> {
    /// Removes a hook, which may be the one that calls this. Removing one twice does nothing.
    pub fn remove_hook(&self, id: HookId) {
        self.change_hooks(|hooks| hooks.remove(id));
    }

    /// What `change` gives is dropped outside the instance, with the handles that it holds.
    fn change_hooks<R>(&self, change: impl FnOnce(&mut Hooks<SafeHook>) -> R) -> R {
        self.world.handle.enter(|instance| {
            let result = change(&mut instance.hooks);
            instance.engine.policy.set_hooked(instance.hooks.any() || instance.engine.hooks.any());
            result
        })
    }
}

impl<B: Backend> Pml<B, Unshared> {
    /// Has `hook` run in every turn of progress, and so in every wait, test and probe that has to wait, after those that
    /// were added before it. It may use the whole API, and keeps waiters awake by returning `Busy`. Its own calls run no
    /// hook.
    ///
    /// If it panics, the call that ran it unwinds and the hook stays installed. A blocking send or
    /// receive is first cancelled and waited out. A collective is left half done.
    #[doc(alias = "progress_callback")]
    pub fn add_hook(&self, hook: impl FnMut() -> Activity + 'static) -> HookId {
        self.change_hooks(|hooks| hooks.add(Box::new(hook)))
    }

    /// [`add_hook`](Self::add_hook), in place of the last one that this call was given.
    pub fn set_hook(&self, hook: impl FnMut() -> Activity + 'static) {
        self.change_hooks(|hooks| hooks.replace(Box::new(hook)));
    }
}

impl<B: Backend> Pml<B, Shared> {
    /// As for an unshared instance. Any thread that makes progress runs the hooks, one thread at a time.
    #[doc(alias = "progress_callback")]
    pub fn add_hook(&self, hook: impl FnMut() -> Activity + Send + 'static) -> HookId {
        self.change_hooks(|hooks| hooks.add(Box::new(hook)))
    }

    /// As for an unshared instance.
    pub fn set_hook(&self, hook: impl FnMut() -> Activity + Send + 'static) {
        self.change_hooks(|hooks| hooks.replace(Box::new(hook)));
    }
}

//! The embedder's progress hooks.
//!
//! A hook may call back into its instance, add or remove hooks, or panic. So it is taken out of the instance while it
//! runs, and put back afterwards unless it has been removed.

use crate::Activity;
use crate::engine::Driver;

/// The name of a hook, by which it can be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HookId(u64);

/// An instance's hooks of type `F`.
pub(crate) struct Hooks<F> {
    /// In the order of their ids. One that is running is `None`.
    entries: Vec<(HookId, Option<F>)>,
    last: HookId,
    /// The one that `set_hook` replaces.
    replaceable: Option<HookId>,
    /// How many calls under way keep all of them from running.
    suspensions: u32,
}

impl<F> Hooks<F> {
    pub(crate) const NONE: Self =
        Self { entries: Vec::new(), last: HookId(0), replaceable: None, suspensions: 0 };

    #[inline(always)]
    pub(crate) fn any(&self) -> bool {
        !self.entries.is_empty()
    }

    pub(crate) fn add(&mut self, hook: F) -> HookId {
        self.last.0 += 1;
        self.entries.push((self.last, Some(hook)));
        self.last
    }

    /// Gives it back, unless it is running.
    pub(crate) fn remove(&mut self, id: HookId) -> Option<F> {
        self.entries.extract_if(.., |(known, _)| *known == id).next()?.1
    }

    pub(crate) fn replace(&mut self, hook: F) -> Option<F> {
        let id = self.add(hook);
        self.replaceable.replace(id).and_then(|earlier| self.remove(earlier))
    }

    pub(crate) fn remove_all(&mut self) -> impl Sized + use<F> {
        std::mem::take(&mut self.entries)
    }
}

/// While this lives, no other call runs a hook. Dropping it puts back the one that it runs, in a panic too.
pub(super) struct Suspension<'a, D: Driver> {
    pub(super) driver: &'a mut D,
    running: Option<(HookId, D::HookFn)>,
    is_outermost: bool,
}

impl<'a, D: Driver> Suspension<'a, D> {
    pub(super) fn new(driver: &'a mut D) -> Self {
        let is_outermost = driver.with_hooks(|hooks| {
            hooks.suspensions += 1;
            hooks.suspensions == 1
        });
        Self { driver, running: None, is_outermost }
    }

    /// Runs each hook once, in the order in which they were added.
    pub(super) fn run_each(mut self, call: impl Fn(&mut D, &mut D::HookFn) -> Activity) -> Activity {
        let (mut activity, mut newest) = (Activity::Idle, None);
        while self.is_outermost {
            let after = self.running.as_ref().map(|&(id, _)| id);
            // One that has been removed is dropped out here, with the handles that it holds.
            let _removed = self.driver.with_hooks(|hooks| {
                let (removed, newest) =
                    (put_back(hooks, self.running.take()), *newest.get_or_insert(hooks.last));
                let next = hooks.entries.iter_mut().find(|(id, _)| Some(*id) > after && *id <= newest);
                self.running = next.and_then(|(id, hook)| Some((*id, hook.take()?)));
                removed
            });
            let Some((_, hook)) = &mut self.running else { break };
            activity = activity.or(call(self.driver, hook));
        }
        activity
    }
}

fn put_back<F>(hooks: &mut Hooks<F>, running: Option<(HookId, F)>) -> Option<F> {
    let (id, hook) = running?;
    match hooks.entries.iter_mut().find(|(known, _)| *known == id) {
        Some((_, place)) => place.replace(hook),
        None => Some(hook),
    }
}

impl<D: Driver> Drop for Suspension<'_, D> {
    fn drop(&mut self) {
        let _removed = self.driver.with_hooks(|hooks| {
            hooks.suspensions -= 1;
            put_back(hooks, self.running.take())
        });
    }
}

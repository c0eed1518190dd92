//! The rules of `docs/semantics.md`, as tests that any [`Backend`] can run.
//!
//! A [`Case`] is the program of one whole job, of any number of ranks. [`judge_all`] runs it in
//! processes of its own, so that a hang or a crash fails that case alone.

mod cases;
mod scene;
mod trial;
mod verdict;

use std::time::Duration;

pub use pml_bootstrap::launch::Stage;
use pml_core::backend::Backend;
use pml_core::bootstrap::Job;
use pml_core::{CoreConfig, Result};
pub use verdict::{Ruling, Verdict, judge_all};

/// How hard the cases try.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Effort {
    /// Whether to run the long loops.
    pub long: bool,
    /// The seed of the random programs.
    pub seed: u64,
}

/// What a case needs besides ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Needs {
    Nothing,
    /// Gigabytes of memory.
    LongEffort,
    /// All but this many context ids kept from `dup` and `split`.
    FreeContexts(u32),
    /// Context id 1 kept from them.
    OwnContext,
    /// Waits that stall after this long.
    StallAfter(Duration),
    /// This much room for active messages that have no handler.
    KeepActive(usize),
    /// This allowance for each peer's unmatched messages.
    Allowance(usize),
}

/// One rule.
pub struct Case<B: Backend> {
    name: &'static str,
    needs: Needs,
    body: fn(B, Job, &CoreConfig, Effort) -> Result<()>,
}

impl<B: Backend> Case<B> {
    /// Every case.
    pub fn all() -> Vec<Self> {
        cases::all()
    }

    /// Its group and its rule, as `group::a_sentence`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether it runs only with [`Effort::long`].
    pub fn is_long(&self) -> bool {
        self.needs == Needs::LongEffort
    }

    /// Plays this rank's part, from start to finalize.
    ///
    /// # Panics
    ///
    /// If the rule is broken.
    pub fn run(&self, backend: B, job: Job, core: &CoreConfig, effort: Effort) -> Result<()> {
        let core = match self.needs {
            Needs::FreeContexts(free) => {
                core.clone().with_reserved_contexts(backend.limits().max_context.0 - free)
            }
            Needs::OwnContext => core.clone().with_reserved_contexts(1),
            Needs::StallAfter(time) => core.clone().with_stall_after(time),
            Needs::KeepActive(bytes) => core.clone().with_active_kept(bytes),
            Needs::Allowance(bytes) => core.clone().with_allowance(bytes),
            Needs::Nothing | Needs::LongEffort => core.clone(),
        };
        (self.body)(backend, job, &core, effort)
    }
}

//! One rule, as the program of a whole job.

#![forbid(unsafe_code)]

use std::io;
use std::time::Duration;

use pml_core::backend::Backend;
use pml_core::bootstrap::Job;
use pml_core::{CoreConfig, Result, Tuning};

use crate::{Options, cases};

/// How hard a case tries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Effort {
    pub(crate) long: bool,
    pub(crate) seed: u64,
}

/// What a case needs besides ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Needs {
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
    /// Collectives that take data of this length for long.
    LongFrom(usize),
    /// Sleeps that only the fabric ends, so that a lost wake-up is a hang.
    NoTimeouts,
    /// A progress thread, and such sleeps.
    ProgressThread,
}

/// One rule.
#[derive(Debug)]
pub struct Case<B: Backend> {
    pub(crate) name: &'static str,
    pub(crate) needs: Needs,
    pub(crate) body: fn(B, Job, &CoreConfig, Effort) -> Result<()>,
}

impl<B: Backend> Case<B> {
    /// The cases whose names contain `filter`.
    pub fn matching(filter: &str) -> io::Result<Vec<Self>> {
        let cases: Vec<Self> = cases::all().into_iter().filter(|case| case.name.contains(filter)).collect();
        if cases.is_empty() {
            return Err(io::Error::other(format!("no test's name contains {filter:?}")));
        }
        Ok(cases)
    }

    /// The case that has this name, which is `group::a_sentence`.
    pub fn named(name: &str) -> io::Result<Self> {
        let case = cases::all().into_iter().find(|case| case.name == name);
        case.ok_or_else(|| io::Error::other(format!("no test is named {name:?}")))
    }

    /// Its group and its rule.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether it runs only with [`Options::long`].
    pub fn is_long(&self) -> bool {
        self.needs == Needs::LongEffort
    }

    /// Plays this rank's part, from start to finalize.
    ///
    /// # Panics
    ///
    /// If the rule is broken.
    pub fn run(&self, backend: B, job: Job, core: &CoreConfig, options: &Options) -> Result<()> {
        let core = match self.needs {
            Needs::FreeContexts(free) => {
                core.clone().with_reserved_contexts(backend.limits().max_context.0 - free)
            }
            Needs::OwnContext => core.clone().with_reserved_contexts(1),
            Needs::StallAfter(time) => core.clone().with_stall_after(time),
            Needs::KeepActive(bytes) => core.clone().with_active_kept(bytes),
            Needs::Allowance(bytes) => core.clone().with_allowance(bytes),
            Needs::LongFrom(bytes) => core.clone().with_long_from(bytes),
            Needs::NoTimeouts => core.clone().without_timeouts(),
            Needs::ProgressThread => core.clone().without_timeouts().with_progress_thread(true),
            Needs::Nothing | Needs::LongEffort => core.clone(),
        };
        (self.body)(backend, job, &core, Effort { long: options.long, seed: options.seed })
    }
}

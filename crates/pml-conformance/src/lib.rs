//! The rules of `docs/semantics.md`, as tests that any [`Backend`] can run. Call [`check`] from a `main`.

#![warn(missing_debug_implementations)]

mod case;
mod cases;
mod mapping;
mod scene;
mod trial;
mod verdict;

use std::error::Error;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, io};

use case::{Case, Effort, Needs};
use pml_bootstrap::launch::Stage;
use pml_core::CoreConfig;
use pml_core::backend::Backend;
use pml_core::bootstrap::{Job, Placement};
pub use verdict::{Ruling, Verdict};

/// The parts of [`check`], for `pml check`, which also runs under other launchers. They may change in any
/// release.
#[doc(hidden)]
pub mod internal {
    pub use crate::case::Case;
    pub use crate::verdict::{CASE, judge_all};
}

/// Which tests to run, and how. Change the fields of the [`default`](Self::default).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How many ranks each test has. The default is 2.
    pub ranks: u32,
    /// Only the tests whose names contain this are run.
    pub filter: String,
    /// Whether to add the huge messages, which need 9 GiB of memory, and the long loops.
    pub long: bool,
    /// The first seed of the random programs.
    pub seed: u64,
    /// How long a test may take before it counts as hung. The default is a minute.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { ranks: 2, filter: String::new(), long: false, seed: 0, timeout: Duration::from_secs(60) }
    }
}

/// Tests the backend that `open` makes, and prints a line for each test. Later releases may add tests.
///
/// Each test is a job of its own on this host, so that a hang or a crash fails that test alone. Its
/// ranks are this program again, with the same arguments, and in them this call does not return.
pub fn check<B: Backend, E: Into<Box<dyn Error + Send + Sync>>>(
    options: &Options,
    open: impl FnOnce(Placement) -> Result<B, E>,
) -> io::Result<Vec<Ruling>> {
    if let Ok(name) = env::var(verdict::CASE) {
        let job = pml_bootstrap::detect().and_then(Job::join).map_err(io::Error::other)?;
        let case = Case::named(&name)?;
        let backend = open(job.placement()).map_err(io::Error::other)?;
        let played = case.run(backend, job, &CoreConfig::default(), options);
        process::exit(played.inspect_err(|error| eprintln!("{error}")).is_err().into());
    }
    if options.ranks == 0 {
        return Err(io::Error::other("a job needs a rank"));
    }
    let (program, mut stage) = (env::current_exe()?, Stage::Here(options.ranks as usize));
    verdict::judge_all(&Case::<B>::matching(&options.filter)?, options, &mut stage, &mut io::stdout(), || {
        let mut rank = Command::new(&program);
        rank.args(env::args_os().skip(1));
        rank
    })
}

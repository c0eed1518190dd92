//! Starting an instance on a built-in fabric.

#![forbid(unsafe_code)]

use pml_core::bootstrap::{Bootstrap, Job};
use pml_core::{Result, Shared, Sharing};

use crate::fabric::Note;
use crate::raw::Engine;
use crate::{Config, Fabric, Pml};

/// Starts this rank, with the configuration and the log filter from the environment.
/// Every rank must call it.
///
/// A program that no launcher started is a world of one.
#[doc(alias = "MPI_Init")]
pub fn init() -> Result<Pml> {
    crate::log_to_stderr()?;
    open(&Config::from_env()?)
}

/// Starts this rank with `config`. Every rank must call it, and they all succeed or all fail.
pub fn open(config: &Config) -> Result<Pml> {
    open_with(config, pml_bootstrap::detect()?)
}

/// [`init`], for an instance that any thread may use.
#[doc(alias = "MPI_Init_thread")]
pub fn init_shared() -> Result<Pml<Fabric, Shared>> {
    crate::log_to_stderr()?;
    open_with(&Config::from_env()?, pml_bootstrap::detect()?)
}

/// [`open`], shared or not, among the ranks of any `bootstrap`: the launcher's
/// ([`detect`](crate::bootstrap::detect)), [a communicator](pml_core::Comm::into_bootstrap), or
/// the embedder's own.
pub fn open_with<S: Sharing>(config: &Config, bootstrap: Box<dyn Bootstrap>) -> Result<Pml<Fabric, S>> {
    // `Job::join`, `Fabric::agree` and `Pml::start`, in two fences between them.
    let (mut job, notes) = Job::join_sharing(bootstrap, &Note::of(config).to_bytes())?;
    let engine =
        Fabric::settle(config, &mut job, &notes, |opened, job| Engine::wire_up(opened, job, config.core()))?;
    #[cfg(feature = "ucx")]
    let quirks = crate::fabric::Quirks::of(&engine.description(), config, &job);
    let pml = Pml::on(engine, job)?;
    #[cfg(feature = "ucx")]
    quirks.apply(&pml)?;
    Ok(pml)
}

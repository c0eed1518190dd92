//! Rank, size, address exchange and fence, from whichever launcher started this process; and a
//! launcher of our own, for the ranks of one host.

mod abort;
pub mod launch;
mod launcher_watchdog;
mod pmi;
mod pmix;
mod session;
mod solo;
pub mod testing;

use std::env;

pub use abort::abort;
use pml_core::bootstrap::Bootstrap;
use pml_core::{Error, Result};
pub use session::disconnect;
use session::{Launcher, Member};
pub use solo::Solo;

/// Variables by which a launcher gives the job's size, and those of launchers that give none.
const SIZES: [&str; 4] = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "MV2_COMM_WORLD_SIZE"];
const TRACES: [&str; 3] = ["PMI_PORT", "PALS_RANKID", "ALPS_APP_PE"];

type Connect = fn() -> Result<Box<dyn Launcher>>;

/// How to reach the launcher that started this process, if one did.
fn launcher() -> Result<Option<Connect>> {
    // PMI-1 first: `pml run` may itself have been started by a launcher that speaks PMIx.
    if env::var_os("PMI_FD").is_some() {
        return Ok(Some(|| Ok(Box::new(pmi::Client::connect()?))));
    }
    if env::var_os("PMIX_RANK").is_some() {
        return Ok(Some(|| Ok(Box::new(pmix::Client::connect()?))));
    }
    // Going on alone would turn one job into many worlds of one.
    let telling = |name: &'static str| {
        env::var(name).ok().filter(|value| value != "1" || TRACES.contains(&name)).map(|value| (name, value))
    };
    match SIZES.into_iter().chain(TRACES).find_map(telling) {
        Some((name, value)) => Err(Error::Bootstrap(format!(
            "{name}={value} says that this is one rank of many, but the launcher offers neither PMI-1 (PMI_FD) nor PMIx \
             (PMIX_RANK): give srun --mpi=pmix or --mpi=pmi2, or use mpirun, mpiexec or `pml run`"
        ))),
        None => Ok(None),
    }
}

/// Whether a launcher started this process, be it one that [`detect`] cannot speak to.
pub fn is_launched() -> bool {
    !matches!(launcher(), Ok(None))
}

/// Connects to the launcher that started this process. With none, the world is this process alone.
///
/// Each call begins a new job over the same ranks, so every rank must make its calls in the same
/// order.
pub fn detect() -> Result<Box<dyn Bootstrap>> {
    Ok(match launcher()? {
        Some(connect) => Box::new(Member::join(connect)?),
        None => Box::new(Solo::default()),
    })
}

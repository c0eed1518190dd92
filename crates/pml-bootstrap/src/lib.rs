//! Rank, size, address exchange and fence, from whichever launcher started this process; and a
//! launcher of our own, for the ranks of one host.

pub mod launch;
mod pmi;
mod solo;
pub mod testing;

use std::env;

use pml_core::bootstrap::Bootstrap;
use pml_core::{Error, Result};
pub use solo::Solo;

/// Variables by which a launcher gives the job's size.
const SIZES: [&str; 3] = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

/// Connects to the launcher that started this process. With none, the world is this process alone.
///
/// Each call begins a new job over the same ranks, so every rank must make its calls in the same
/// order.
pub fn detect() -> Result<Box<dyn Bootstrap>> {
    if env::var_os("PMI_FD").is_some() {
        return Ok(Box::new(pmi::Client::connect()?));
    }
    // Going on alone would turn one job into many worlds of one.
    match SIZES
        .iter()
        .find_map(|name| env::var(name).ok().filter(|size| size != "1").map(|size| (name, size)))
    {
        Some((name, size)) => Err(Error::Bootstrap(format!(
            "{name}={size} says that this is one rank of many, but the launcher offers no PMI-1 connection (PMI_FD): use `pml run`"
        ))),
        None => Ok(Box::new(Solo::default())),
    }
}

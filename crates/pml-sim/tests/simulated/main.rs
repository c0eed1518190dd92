//! The core on the simulated fabric.

#![forbid(unsafe_code)]

mod context_reuse;
mod deaths;
mod finalize;
mod flow_control;
mod recovery;
mod replay;
mod start;
mod suite;

use fastrand::Rng;
use pml_core::Result;
use pml_sim::{Fabric, Process};

type Comm = pml_core::Comm<Fabric>;
type Pml = pml_core::Pml<Fabric>;

/// Mostly a few ranks, where races are dense. One seed in fifty has up to 64.
fn ranks(seed: u64, fewest: usize) -> usize {
    match seed % 100 {
        49 => Rng::with_seed(seed).usize(7..64),
        99 => 64,
        _ => Rng::with_seed(!seed).usize(fewest..=5),
    }
}

/// Runs `program` on every rank, and gives the results of those that were not killed, which must succeed.
fn job<T: 'static>(seed: u64, ranks: usize, program: impl Fn(Process) -> Result<T> + 'static) -> Vec<T> {
    let must_succeed = move |process: Process| {
        let rank = process.job.rank();
        program(process).unwrap_or_else(|error| panic!("rank {rank} of {ranks} failed: {error}"))
    };
    pml_sim::run(seed, ranks, must_succeed).into_iter().flatten().collect()
}

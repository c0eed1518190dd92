//! A simulated fabric: a whole job in one thread, on a clock that the test owns, replayed exactly from a seed.
//!
//! Each rank is a coroutine that runs an ordinary program on the real engine. Every call into its [`Fabric`] is a
//! *step*, at which the scheduler may run any other rank, or kill this one. The seed chooses the order, every delay,
//! and the fabric's conditions, within what the [`Backend`](pml_core::backend::Backend) trait allows.
//!
//! A test that fails names its seed, and `PML_SIM_SEED=<seed> cargo test -p fabric-pml-sim <test>` replays it.

mod bootstrap;
mod conditions;
mod fabric;
mod network;
mod nic;
mod port;
mod scheduler;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use fabric::Fabric;
use pml_core::bootstrap::Job;
use pml_core::{CoreConfig, Pml, Result};
pub use scheduler::{die_within, now, random, run};

/// What a rank starts with.
pub struct Process {
    /// Its end of the fabric.
    pub fabric: Fabric,
    /// The job, which it has joined.
    pub job: Job,
    /// The seed's settings.
    pub config: CoreConfig,
}

impl Process {
    /// Starts an instance on the seed's settings, as `change` leaves them.
    pub fn start(self, change: impl FnOnce(CoreConfig) -> CoreConfig) -> Result<Pml<Fabric>> {
        Pml::start(self.fabric, self.job, &change(self.config))
    }
}

/// Runs `test` on seeds 0 to `count`, or on 30 times as many if `PML_TEST_LONG` is set, or on `PML_SIM_SEED` alone.
///
/// # Panics
///
/// At the first seed that fails, with its number.
pub fn for_seeds(count: u64, test: impl Fn(u64)) {
    let seeds =
        match std::env::var("PML_SIM_SEED").map(|seed| seed.parse().expect("PML_SIM_SEED is a number")) {
            Ok(seed) => seed..seed + 1,
            Err(_) => 0..count * if std::env::var_os("PML_TEST_LONG").is_some() { 30 } else { 1 },
        };
    for seed in seeds {
        let has_passed = catch_unwind(AssertUnwindSafe(|| test(seed))).is_ok();
        assert!(has_passed, "replay it with PML_SIM_SEED={seed}");
    }
}

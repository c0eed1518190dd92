//! Portals below the public API: the providers, and the backend on a provider that misbehaves.

mod disorder;
#[path = "../harness/mod.rs"]
mod harness;
mod providers;
mod sizing;

use std::process::Command;
use std::time::Duration;

use libtest_mimic::Arguments;
use pml_bootstrap::launch::Stage;

/// Runs this program as a job whose ranks play `role`.
fn run_job(ranks: usize, role: &str) {
    let rank = || {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env("PML_TEST_ROLE", role).env("PTL_IFACE_NAME", "lo");
        command
    };
    if let (Err(failure), why) = Stage::Here(ranks).capture(Duration::from_secs(120), rank).unwrap() {
        panic!("{failure}\n{why}");
    }
}

fn main() {
    if let Ok(role) = std::env::var("PML_TEST_ROLE") {
        return match role.split_once(' ').unwrap() {
            ("disorder", case) => disorder::play(case),
            (provider, rule) => providers::play(provider, rule),
        };
    }
    let trials = [providers::trials(), disorder::trials(), sizing::trials()];
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.into_iter().flatten().collect()).exit();
}

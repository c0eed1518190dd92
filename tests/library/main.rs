//! The library, used from inside one process.

mod allocations;
mod callbacks;
mod config;
mod corruption;
mod guards;
#[path = "../harness/mod.rs"]
mod harness;
mod manual;
mod narrowed;
mod peers;
mod soundness;
mod system;
mod ucx;

use libtest_mimic::{Arguments, Trial};
use pml::bootstrap::Placement;
use pml::raw::Engine;
use pml::{Config, Fabric, FabricKind};

use harness::{needing, test};

/// The defaults, with UCX kept to the loopback device.
fn loopback() -> Config {
    "ucx.devices = ['lo']".parse().unwrap()
}

fn has_ucx() -> bool {
    Fabric::open(FabricKind::Ucx, &loopback(), Placement::first_of(1)).is_ok()
}

fn engine(kind: FabricKind) -> Engine<Fabric> {
    Engine::new(Fabric::open(kind, &loopback(), Placement::first_of(2)).unwrap(), loopback().core())
}

fn on_each_fabric(name: &str, body: fn(FabricKind)) -> [Trial; 3] {
    let on = |kind, suffix| test(format!("{name}::{suffix}"), move || body(kind));
    [
        on(FabricKind::Shm, "shm"),
        on(FabricKind::EmbeddedPortals, "portals4"),
        needing("ucx", has_ucx(), on(FabricKind::Ucx, "ucx")),
    ]
}

/// A trial for each function on each fabric, named after it and its module.
macro_rules! on_every_fabric {
    ($($body:ident),* $(,)?) => {
        [$(crate::on_each_fabric(&format!("{}::{}", module_path!().rsplit("::").next().unwrap(), stringify!($body)), $body)),*]
            .into_iter()
            .flatten()
    };
}
use on_every_fabric;

/// Plays `role` in a process that has yet to load any library, and returns what it printed.
fn fresh(role: &str, variables: &[(&str, &str)]) -> String {
    let output = std::process::Command::new("timeout")
        .arg("120")
        .arg(std::env::current_exe().unwrap())
        .env("PTL_IFACE_NAME", "lo")
        .env("PML_TEST_ROLE", role)
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{text}");
    text
}

fn main() {
    if let Ok(role) = std::env::var("PML_TEST_ROLE") {
        return role.strip_prefix("system ").map_or_else(|| ucx::play(&role), system::play);
    }
    let trials = [
        allocations::trials(),
        callbacks::trials(),
        config::trials(),
        corruption::trials(),
        guards::trials(),
        manual::trials(),
        peers::trials(),
        soundness::trials(),
        system::trials(),
        ucx::trials(),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit();
}

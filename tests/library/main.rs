//! The library, used from inside one process.

mod allocations;
mod config;
mod harness;
mod peers;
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

fn on_both_fabrics(name: &str, body: fn(FabricKind)) -> [Trial; 2] {
    let on = |kind, suffix| test(format!("{name}::{suffix}"), move || body(kind));
    [on(FabricKind::EmbeddedPortals, "portals4"), needing("ucx", has_ucx(), on(FabricKind::Ucx, "ucx"))]
}

fn main() {
    if let Ok(role) = std::env::var("PML_TEST_ROLE") {
        return ucx::play(&role);
    }
    let trials = [allocations::trials(), config::trials(), peers::trials(), ucx::trials()];
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit();
}

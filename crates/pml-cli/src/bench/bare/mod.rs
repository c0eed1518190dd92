//! The fabrics without the layer: the least that moves the same messages.

mod memory;
#[cfg(feature = "portals4")]
mod portals;
#[cfg(feature = "portals4-system")]
mod system;
#[cfg(feature = "ucx")]
mod ucp;

use anyhow::Result;
use pml::bootstrap::Job;
use pml::{Config, FabricKind, Pml, Rank};

use super::loops::Wire;
use super::rounds::{Bare, Contestant};

/// A column's name, and what fills it.
pub(super) type Named = (&'static str, Box<dyn Contestant>);

fn named(name: &'static str, job: &Job, wire: impl Wire + 'static, longest: usize, streams: bool) -> Named {
    (name, Box::new(Bare { wire, leads: job.rank() == Rank(0), longest, streams }))
}

/// The other rank's `value`.
fn swap(job: &mut Job, value: &[u8]) -> Result<Vec<u8>> {
    Ok(job.exchange(value)?.swap_remove(1 - job.rank().0 as usize))
}

/// Whether both ranks are confined to the same core.
pub(super) fn share_a_core(job: &mut Job) -> Result<bool> {
    let cores = rustix::thread::sched_getaffinity(None)?;
    let place = format!("{} {cores:?}", job.host());
    Ok(swap(job, place.as_bytes())? == place.as_bytes() && cores.count() == 1)
}

/// What `pml` runs on, which was opened with `config`.
#[cfg_attr(not(feature = "ucx"), expect(unused_variables))]
pub(super) fn beneath(pml: &Pml, config: &Config, job: &mut Job) -> Result<Option<Named>> {
    let name = pml.description().name;
    // Which half of a pair would be beneath it depends on where the ranks are.
    if name.contains(" + ") {
        return Ok(None);
    }
    // A site's Portals goes by its library's name.
    let kind = FabricKind::ALL.iter().copied().find(|kind| kind.to_string() == name);
    match kind.unwrap_or(FabricKind::SystemPortals) {
        #[cfg(feature = "ucx")]
        FabricKind::Ucx => {
            let wire = ucp::Ucp::connect(config, job.local_size() == job.size(), job)?;
            Ok(Some(named("bare UCP", job, wire, usize::MAX, true)))
        }
        #[cfg(feature = "portals4")]
        FabricKind::EmbeddedPortals => {
            let wire = portals::Portals::connect(job)?;
            Ok(Some(named("bare Portals", job, wire, portals::LONGEST, false)))
        }
        #[cfg(feature = "portals4-system")]
        FabricKind::SystemPortals => {
            let wire = system::Library::connect(!pml.limits().adds_peers_later, job)?;
            Ok(Some(named("bare Portals", job, wire, system::LONGEST, false)))
        }
        _ => Ok(None),
    }
}

/// Shared memory, if the ranks can have any.
pub(super) fn floor(job: &mut Job) -> Result<Option<Named>> {
    Ok(memory::Memory::connect(job)?.map(|(wire, longest)| named("bare memory", job, wire, longest, true)))
}

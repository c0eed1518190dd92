//! The fabrics without the layer: the least that moves the same messages.

mod memory;
mod portals;
#[cfg(feature = "portals4-system")]
mod system;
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

/// What `pml` runs on, which was opened with `config`.
pub(super) fn beneath(pml: &Pml, config: &Config, job: &mut Job) -> Result<Option<Named>> {
    let name = pml.description().name;
    Ok(match FabricKind::ALL.iter().find(|kind| kind.to_string() == name) {
        Some(FabricKind::Ucx) => {
            let wire = ucp::Ucp::connect(config, job)?;
            Some(named("bare UCP", job, wire, usize::MAX, true))
        }
        Some(FabricKind::EmbeddedPortals) => {
            let wire = portals::Portals::connect(job)?;
            Some(named("bare Portals", job, wire, portals::LONGEST, false))
        }
        #[cfg(feature = "portals4-system")]
        Some(FabricKind::SystemPortals) => {
            let wire = system::Library::connect(!pml.limits().adds_peers_later, job)?;
            Some(named("bare Portals", job, wire, system::LONGEST, false))
        }
        _ => None,
    })
}

/// Shared memory, if the ranks can have any.
pub(super) fn floor(job: &mut Job) -> Result<Option<Named>> {
    Ok(memory::Memory::connect(job)?.map(|(wire, longest)| named("bare memory", job, wire, longest, true)))
}

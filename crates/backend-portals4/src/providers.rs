//! Opening the backend on each provider. Nothing else here knows which one runs.

#![forbid(unsafe_code)]

use pml_core::Result;
use portals4::Embedded;
#[cfg(feature = "portals4-system")]
use portals4::System;

use crate::{Portals4, Portals4Config, Sizing, core_error};

impl Portals4<Embedded> {
    /// Opens the embedded provider, for a job of `ranks`.
    pub fn embedded(config: &Portals4Config, ranks: usize) -> Result<Self> {
        // Its entries cost nothing until they are used.
        let provider = Embedded::open(Sizing::desired_limits(config, ranks, 1 << 16), config.peers(ranks))
            .map_err(core_error)?;
        Self::on(if config.direct_copies { provider.with_direct_copies() } else { provider }, config, ranks)
    }
}

#[cfg(feature = "portals4-system")]
impl Portals4<System> {
    /// Opens the site's library.
    pub fn system(config: &Portals4Config, placement: pml_core::bootstrap::Placement) -> Result<Self> {
        let (ranks, interfaces) = (placement.size as usize, &config.interfaces);
        let interface =
            interfaces.iter().cycle().nth(placement.local_rank as usize).map(|&number| number.into());
        let logical = (config.addressing != crate::config::Addressing::Auto)
            .then_some(config.addressing == crate::config::Addressing::Logical);
        Self::on(
            pml_core::float_env::shielded(|| {
                System::open(Sizing::desired_limits(config, ranks, 1 << 14), interface, logical)
            })
            .map_err(core_error)?,
            config,
            ranks,
        )
    }
}

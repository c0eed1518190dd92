//! Putting shared memory beside a network.

#![forbid(unsafe_code)]

use backend_shm::{Paired, Shm};
use pml_core::Result;
use pml_core::backend::Backend;
use pml_core::bootstrap::Placement;

use super::Fabric;
use crate::config::NeighboursChoice;
use crate::{Config, FabricKind};

/// A fabric that reaches the job's ranks on this host through shared memory, and every other peer through `network`.
/// That needs to know nothing of it. `config` gives the `[shm]` table.
pub fn paired(network: impl Backend, config: &Config, placement: Placement) -> Result<Fabric> {
    Ok(pair(near_half(config, placement)?, network, config, placement))
}

fn near_half(config: &Config, placement: Placement) -> Result<Shm> {
    Shm::open(&config.in_effect().shm, placement.local_size as usize)
}

fn pair(near: Shm, network: impl Backend, config: &Config, placement: Placement) -> Fabric {
    Fabric::of(Paired::new(near, Box::new(network), config.core(), placement))
}

impl Fabric {
    /// Pairs a network, if `config` says so. The ranks need not choose alike: a pair talks to any other peer by the network.
    pub(super) fn beside_shared_memory(
        self,
        kind: FabricKind,
        config: &Config,
        placement: Placement,
    ) -> Result<Self> {
        let would_gain = (2..placement.size).contains(&placement.hosts);
        match config.settings.neighbours {
            NeighboursChoice::Shm => paired(self, config, placement),
            // Unasked, it must not take away a cancel that the network can grant.
            NeighboursChoice::Auto if config.is_open() && would_gain && !self.limits().withdraws_sends => {
                Ok(match near_half(config, placement) {
                    Ok(near) => pair(near, self, config, placement),
                    Err(error) => {
                        tracing::warn!(
                            "neighbours are reached through {kind}, since shm is unavailable: {error}"
                        );
                        self
                    }
                })
            }
            NeighboursChoice::Auto | NeighboursChoice::Network => Ok(self),
        }
    }
}

//! The fabrics' names, and which of them a configuration allows.

#![forbid(unsafe_code)]

use std::fmt;

use super::ProviderChoice;
use crate::Config;
use crate::config::BackendChoice;

/// The fabrics that can be asked for, whether or not they were built in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FabricKind {
    /// Portals 4 on our own shared-memory provider.
    EmbeddedPortals,
    /// Portals 4 on the site's library.
    SystemPortals,
    /// UCX.
    Ucx,
    /// Shared memory, on one host.
    Shm,
}

impl FabricKind {
    /// All of them, in the order in which `auto` tries them.
    pub const ALL: &[Self] = &[Self::Shm, Self::EmbeddedPortals, Self::SystemPortals, Self::Ucx];

    /// Those that `config` allows, in the same order.
    pub fn allowed_by(config: &Config) -> Vec<Self> {
        let (backend, provider) = (config.settings.backend, config.settings.portals4.provider);
        let is_open = config.is_open();
        let allows_portals = matches!(backend, BackendChoice::Auto | BackendChoice::Portals4);
        let allowed = |kind: &Self| match kind {
            Self::Shm => is_open || backend == BackendChoice::Shm,
            Self::EmbeddedPortals => allows_portals && provider != ProviderChoice::System,
            Self::SystemPortals => allows_portals && provider != ProviderChoice::Embedded,
            Self::Ucx => is_open || backend == BackendChoice::Ucx,
        };
        Self::ALL.iter().copied().filter(allowed).collect()
    }

    pub(super) fn is_built_in(self) -> bool {
        match self {
            Self::Shm => cfg!(feature = "shm"),
            Self::EmbeddedPortals => cfg!(feature = "portals4"),
            Self::SystemPortals => cfg!(feature = "portals4-system"),
            Self::Ucx => cfg!(feature = "ucx"),
        }
    }
}

impl fmt::Display for FabricKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EmbeddedPortals => "portals4 (embedded)",
            Self::SystemPortals => "portals4 (system)",
            Self::Ucx => "ucx",
            Self::Shm => "shm",
        })
    }
}

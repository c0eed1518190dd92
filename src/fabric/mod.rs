//! The built-in backends, as one type.

mod dispatch;

use std::fmt;

use backend_portals4::{Portals4, ProviderChoice};
use backend_ucx::{OpenError, Ucx};
use pml_core::Result;
use pml_core::bootstrap::Placement;

use self::dispatch::Builtin;
use crate::Config;
use crate::config::BackendChoice;

/// Whichever built-in [`Backend`](pml_core::backend::Backend) the configuration chose. Calls are
/// dispatched statically.
pub struct Fabric(Builtin);

/// The fabrics that can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FabricKind {
    /// Portals 4 on our own shared-memory provider.
    EmbeddedPortals,
    /// Portals 4 on the site's library.
    SystemPortals,
    /// UCX.
    Ucx,
}

impl FabricKind {
    /// All of them, in the order in which `auto` tries them.
    pub const ALL: &[Self] = &[Self::EmbeddedPortals, Self::SystemPortals, Self::Ucx];

    /// Those that `config` allows, in the same order.
    pub fn allowed_by(config: &Config) -> Vec<Self> {
        let (backend, provider) = (config.settings.backend, config.settings.portals4.provider());
        let allowed = |kind: &Self| match kind {
            Self::EmbeddedPortals => backend != BackendChoice::Ucx && provider != ProviderChoice::System,
            Self::SystemPortals => backend != BackendChoice::Ucx && provider != ProviderChoice::Embedded,
            // To name a provider is to name Portals.
            Self::Ucx => {
                backend == BackendChoice::Ucx
                    || (backend, provider) == (BackendChoice::Auto, ProviderChoice::Auto)
            }
        };
        Self::ALL.iter().copied().filter(allowed).collect()
    }
}

impl fmt::Display for FabricKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EmbeddedPortals => "portals4 (embedded)",
            Self::SystemPortals => "portals4 (system)",
            Self::Ucx => "ucx",
        })
    }
}

impl Fabric {
    /// Opens one fabric, here alone, with `config`'s settings for it and room for its job.
    pub fn open(kind: FabricKind, config: &Config, placement: Placement) -> Result<Self> {
        let (settings, ranks) = (&config.settings, placement.size as usize);
        let portals = |error| config.locate("portals4", &[], error);
        Ok(Self(match kind {
            FabricKind::EmbeddedPortals => {
                Portals4::embedded(&settings.portals4, ranks).map_err(portals)?.into()
            }
            #[cfg(feature = "portals4-system")]
            FabricKind::SystemPortals => {
                Portals4::system(&settings.portals4, placement).map_err(portals)?.into()
            }
            #[cfg(not(feature = "portals4-system"))]
            FabricKind::SystemPortals => {
                let remedy =
                    "build with `--features portals4-system`, and PORTALS4_DIR set to the library's prefix";
                return Err(pml_core::Error::Unavailable(remedy.into()));
            }
            FabricKind::Ucx => Ucx::open(&settings.ucx, placement)
                .map_err(|OpenError { error, key }| config.locate("ucx", &key, error))?
                .into(),
        }))
    }
}

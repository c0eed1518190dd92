//! The built-in backends, as one type.

mod absent;
mod agreement;
mod dispatch;
mod kind;
#[cfg(feature = "shm")]
mod pair;
#[cfg(feature = "ucx")]
mod quirks;

use std::fmt;

#[cfg(feature = "portals4")]
pub(crate) use backend_portals4::{Portals4Config, ProviderChoice};
#[cfg(feature = "shm")]
pub(crate) use backend_shm::ShmConfig;
#[cfg(feature = "ucx")]
pub(crate) use backend_ucx::UcxConfig;
use pml_core::backend::Backend;
use pml_core::bootstrap::Placement;
use pml_core::{Error, Result};

#[cfg(not(feature = "shm"))]
pub(crate) use self::absent::ShmConfig;
#[cfg(not(feature = "ucx"))]
pub(crate) use self::absent::UcxConfig;
#[cfg(not(feature = "portals4"))]
pub(crate) use self::absent::portals4::{Portals4Config, ProviderChoice};
pub(crate) use self::agreement::Note;
use self::dispatch::Builtin;
pub use self::kind::FabricKind;
#[cfg(feature = "shm")]
pub use self::pair::paired;
#[cfg(feature = "ucx")]
pub(crate) use self::quirks::Quirks;
use crate::Config;

/// Whichever built-in [`Backend`] the configuration chose. Calls are dispatched statically.
pub struct Fabric(
    Builtin,
    /// Whether that is a pair.
    #[cfg_attr(not(feature = "shm"), expect(dead_code))]
    bool,
);

impl Fabric {
    /// Opens one fabric, here alone, with `config`'s settings for it and room for its job. One that was
    /// not built in is [`Unavailable`](Error::Unavailable).
    pub fn open(kind: FabricKind, config: &Config, placement: Placement) -> Result<Self> {
        Self::open_among(kind, config, placement, true)
    }

    /// The same, for a rank that knows whether it `reads_neighbours`' memory.
    fn open_among(
        kind: FabricKind,
        config: &Config,
        placement: Placement,
        reads_neighbours: bool,
    ) -> Result<Self> {
        let alone = Self::open_alone(kind, config, placement, reads_neighbours)?;
        if kind == FabricKind::Shm { Ok(alone) } else { alone.beside_shared_memory(kind, config, placement) }
    }

    #[cfg(not(feature = "shm"))]
    fn beside_shared_memory(self, _: FabricKind, config: &Config, _: Placement) -> Result<Self> {
        let why = || format!("its neighbours need shm: {}", absent::remedy(FabricKind::Shm));
        if config.names_a_pair() { Err(Error::Unavailable(why())) } else { Ok(self) }
    }

    #[cfg_attr(not(feature = "ucx"), expect(unused_variables))]
    fn open_alone(
        kind: FabricKind,
        config: &Config,
        placement: Placement,
        reads_neighbours: bool,
    ) -> Result<Self> {
        match kind {
            #[cfg(feature = "shm")]
            FabricKind::Shm => {
                backend_shm::Shm::open(&config.in_effect().shm, placement.size as usize).map(Self::of)
            }
            #[cfg(feature = "portals4")]
            FabricKind::EmbeddedPortals => {
                backend_portals4::Portals4::embedded(&config.settings.portals4, placement.size as usize)
                    .map(Self::of)
                    .map_err(|error| config.locate("portals4", &[], error))
            }
            #[cfg(feature = "portals4-system")]
            FabricKind::SystemPortals => {
                backend_portals4::Portals4::system(&config.settings.portals4, placement)
                    .map(Self::of)
                    .map_err(|error| config.locate("portals4", &[], error))
            }
            #[cfg(feature = "ucx")]
            FabricKind::Ucx => backend_ucx::Ucx::open(&config.in_effect().ucx, placement, reads_neighbours)
                .map(Self::of)
                .map_err(|failure| config.locate("ucx", &failure.key, failure.error)),
            #[allow(unreachable_patterns, reason = "a build may have them all")]
            _ => Err(Error::Unavailable(absent::remedy(kind).into())),
        }
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fabric({})", self.description().name)
    }
}

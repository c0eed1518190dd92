//! The built-in backends, as one type.

use std::fmt;

use backend_portals4::{Portals4, ProviderChoice};
use backend_ucx::{OpenError, Ucx};
use enum_dispatch::enum_dispatch;
use pml_core::backend::{
    Armed, Backend, Claim, Description, Envelope, Events, Pattern, Peer, Posted, RecvOp, SendOp, Token,
};
use pml_core::{Activity, Error, Limits, Result};

use crate::Config;
use crate::config::BackendChoice;

/// enum_dispatch cannot see into another crate, so it is shown this copy of the signatures. What it
/// generates implements the real trait, which is how the compiler keeps the copy true.
#[expect(dead_code, clippy::missing_safety_doc)]
mod signatures {
    use super::*;

    #[enum_dispatch]
    unsafe trait Backend {
        fn description(&self) -> Description;
        fn limits(&self) -> Limits;
        fn address(&self) -> Vec<u8>;
        fn connect(&mut self, peers: &[(Peer, &[u8])]) -> Result<()>;
        fn has_contacted(&self, peer: Peer) -> bool;
        fn disconnect(&mut self, peers: &[Peer], token: Token) -> Result<Posted>;
        unsafe fn send(&mut self, op: SendOp) -> Result<Posted>;
        unsafe fn recv(&mut self, pattern: Pattern, op: RecvOp) -> Result<()>;
        fn probe(&mut self, pattern: Pattern) -> Result<Option<Envelope>>;
        fn claim(&mut self, pattern: Pattern) -> Result<Option<(Envelope, Claim)>>;
        unsafe fn recv_claimed(&mut self, claim: Claim, op: RecvOp) -> Result<()>;
        fn cancel_recv(&mut self, token: Token) -> Result<()>;
        fn cancel_send(&mut self, token: Token) -> Result<()>;
        fn progress(&mut self, events: &mut Events<'_>) -> Result<Activity>;
        fn arm(&mut self) -> Armed;
        fn close(&mut self);
    }
}

/// Whichever built-in backend the configuration chose. Calls are dispatched statically.
#[enum_dispatch(Backend)]
#[expect(
    clippy::large_enum_variant,
    reason = "there is one for each instance, and a box would cost every call a load"
)]
#[non_exhaustive]
pub enum Fabric {
    /// Portals 4, on any provider.
    Portals4(Portals4),
    /// UCX.
    Ucx(Ucx),
}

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
            Self::Ucx => backend != BackendChoice::Portals4,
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
    /// Opens one fabric, here alone, with `config`'s settings for it and room for a job of `ranks`.
    pub fn open(kind: FabricKind, config: &Config, ranks: u32) -> Result<Self> {
        let (settings, ranks) = (&config.settings, ranks as usize);
        match kind {
            FabricKind::EmbeddedPortals => Portals4::embedded(&settings.portals4, ranks).map(Self::from),
            FabricKind::SystemPortals => {
                Err(Error::Unavailable("this version has no provider for a system Portals library".into()))
            }
            FabricKind::Ucx => {
                Ucx::open(&settings.ucx, ranks).map(Self::from).map_err(|OpenError { error, key }| {
                    if key.is_empty() {
                        error
                    } else {
                        config.locate(["ucx"].into_iter().chain(key.iter().map(String::as_str)), error)
                    }
                })
            }
        }
    }
}

//! What stands in for a backend whose feature is off. Its table is kept unread, so that one file serves
//! every build.

use super::FabricKind;

pub(super) fn remedy(kind: FabricKind) -> &'static str {
    match kind {
        FabricKind::EmbeddedPortals => "build with `--features portals4`",
        FabricKind::SystemPortals => {
            "build with `--features portals4-system`, and PORTALS4_DIR set to the library's prefix"
        }
        FabricKind::Shm => "build with `--features shm`",
        FabricKind::Ucx => "build with `--features ucx`",
    }
}

#[cfg(not(feature = "shm"))]
pub(crate) type ShmConfig = toml::Table;

#[cfg(not(feature = "ucx"))]
pub(crate) type UcxConfig = toml::Table;

/// The provider is read all the same, since to name one is to rule out UCX.
#[cfg(not(feature = "portals4"))]
pub(super) mod portals4 {
    pml_core::choices! {
        #[derive(Default)]
        pub(crate) enum ProviderChoice {
            #[default]
            Auto = "auto",
            Embedded = "embedded",
            System = "system",
        }
    }

    #[derive(Clone, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize)]
    #[serde(default, expecting = "the table [portals4]")]
    pub(crate) struct Portals4Config {
        pub(crate) provider: ProviderChoice,
        #[serde(flatten)]
        unread: toml::Table,
    }
}

/// With no backend at all there is never a `Fabric`, but the type is still a `Backend`.
#[cfg(not(any(feature = "shm", feature = "portals4", feature = "ucx")))]
pub(super) mod never {
    use pml_core::backend::*;
    use pml_core::{Activity, Limits, Result};

    pub(crate) enum Never {}

    macro_rules! never {
        ($($(@$safety:tt)? $name:ident($this:ty $(, $argument:ty)*) -> $output:ty;)*) => {
            $($($safety)? fn $name(self: $this $(, _: $argument)*) -> $output { match *self {} })*
        };
    }

    // SAFETY: none of it can be called.
    unsafe impl Backend for Never {
        never! {
            description(&Self) -> Description;
            limits(&Self) -> Limits;
            address(&Self) -> Vec<u8>;
            @unsafe connect(&mut Self, &[(Peer, &[u8])]) -> Result<()>;
            @unsafe disconnect(&mut Self, &[Peer], Token) -> Result<Posted>;
            @unsafe send(&mut Self, SendOp) -> Result<Posted>;
            @unsafe recv(&mut Self, Pattern, RecvOp) -> Result<()>;
            probe(&mut Self, Pattern) -> Result<Option<Envelope>>;
            claim(&mut Self, Pattern) -> Result<Option<(Envelope, Claim)>>;
            @unsafe recv_claimed(&mut Self, Claim, RecvOp) -> Result<()>;
            cancel_recv(&mut Self, Token) -> Result<()>;
            progress(&mut Self, &mut Events<'_>) -> Result<Activity>;
            @unsafe close(&mut Self) -> ();
        }
    }
}

//! The `[portals4]` table.

#![forbid(unsafe_code)]

use pml_core::setting::{count, size};
use serde::{Deserialize, Serialize};

pml_core::choices! {
    /// Which implementation of Portals runs.
    pub enum ProviderChoice {
        /// The embedded one if all ranks share a host, and otherwise the system's.
        Auto = "auto",
        /// Ours, over shared memory.
        Embedded = "embedded",
        /// The site's `libportals`.
        System = "system",
    }
}

pml_core::choices! {
    /// How messages above the short limit travel.
    pub(crate) enum LongProtocol {
        Rendezvous = "rendezvous",
        Eager = "eager",
        Staged = "staged",
    }
}

pml_core::choices! {
    /// Who matches receives with messages.
    pub(crate) enum Matching {
        Auto = "auto",
        Portals = "portals",
        Software = "software",
    }
}

pml_core::choices! {
    /// How the system provider names processes.
    pub(crate) enum Addressing {
        Auto = "auto",
        Logical = "logical",
        Physical = "physical",
    }
}

const GIB: usize = 1 << 30;

/// The Portals backend's settings. `docs/configuration.md` describes each.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "the table [portals4]")]
pub struct Portals4Config {
    /// The provider that was asked for.
    pub provider: ProviderChoice,
    #[serde(deserialize_with = "size::<_, 0, { 1 << 20 }>")]
    pub(crate) short_limit: usize,
    pub(crate) long_protocol: LongProtocol,
    #[serde(deserialize_with = "size::<_, 0, GIB>")]
    pub(crate) eager_limit: usize,
    #[serde(deserialize_with = "size::<_, 64, GIB>")]
    pub(crate) max_transfer: usize,
    pub(crate) matching: Matching,
    #[serde(deserialize_with = "count::<_, 0, { 1 << 24 }>")]
    pub(crate) entries: usize,
    #[serde(deserialize_with = "count::<_, 1, { 1 << 24 }>")]
    pub(crate) headers: usize,
    #[serde(deserialize_with = "count::<_, 1, 32768>")]
    pub(crate) credits: usize,
    #[serde(deserialize_with = "size::<_, 256, { 16 * GIB }>")]
    pub(crate) overflow_size: usize,
    #[serde(deserialize_with = "size::<_, 256, GIB>")]
    pub(crate) overflow_block: usize,
    #[serde(deserialize_with = "count::<_, 0, { 1 << 20 }>")]
    pub(crate) window: usize,
    /// Room for peers beyond the job's own ranks.
    #[serde(deserialize_with = "count::<_, 0, { 1 << 20 }>")]
    pub spare_peers: usize,
    #[serde(deserialize_with = "count::<_, 0, 252>")]
    pub(crate) first_portal: usize,
    /// Whether the embedded provider copies a long message straight between the two processes.
    pub direct_copies: bool,
    pub(crate) addressing: Addressing,
    pub(crate) interfaces: Vec<u16>,
}

impl Portals4Config {
    /// How many peers an instance in a job of `ranks` has room for.
    pub(crate) fn peers(&self, ranks: usize) -> usize {
        (ranks + self.spare_peers).max(1)
    }
}

impl Default for Portals4Config {
    fn default() -> Self {
        Self {
            provider: ProviderChoice::Auto,
            short_limit: 64 << 10,
            long_protocol: LongProtocol::Rendezvous,
            eager_limit: 1 << 20,
            max_transfer: 16 << 20,
            matching: Matching::Auto,
            entries: 0,
            headers: 1 << 20,
            credits: 1024,
            overflow_size: 8 << 20,
            overflow_block: 256 << 10,
            window: 0,
            spare_peers: 8,
            first_portal: 0,
            direct_copies: true,
            addressing: Addressing::Auto,
            interfaces: Vec::new(),
        }
    }
}

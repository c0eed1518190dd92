//! The `[shm]` table.

#![forbid(unsafe_code)]

use pml_core::setting::{count, size};
use serde::{Deserialize, Serialize};

/// The shared-memory backend's settings. `docs/configuration.md` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "the table [shm]")]
pub struct ShmConfig {
    #[serde(deserialize_with = "size::<_, { shmem::INLINE }, { 64 << 10 }>")]
    pub(crate) eager_limit: usize,
    /// Room for peers beyond the job's own ranks.
    #[serde(deserialize_with = "count::<_, 0, { 1 << 20 }>")]
    pub spare_peers: usize,
    /// Whether a long message is copied straight between the two processes.
    pub direct_copies: bool,
}

impl Default for ShmConfig {
    fn default() -> Self {
        Self { eager_limit: 64 << 10, spare_peers: 8, direct_copies: true }
    }
}

//! Where a rank runs, and with whom it can share memory.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

/// What a fabric needs to know of a job before it is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// How many ranks the job has.
    pub size: u32,
    /// This rank's position among those on its host.
    pub local_rank: u32,
    /// How many of the job's ranks run on this host.
    pub local_size: u32,
    /// How many hosts the job spans. Ranks that cannot share memory count as being on different ones.
    pub hosts: u32,
    /// Whether the job goes on when a rank dies.
    pub keeps_going: bool,
    /// Ranks that have the same are neighbours.
    #[doc(hidden)]
    pub neighbourhood: u64,
}

impl Placement {
    /// The first rank on its host, in a job of `size`.
    pub fn first_of(size: u32) -> Self {
        let neighbourhood = digest((host_name(), memory_domain()));
        Self { size, local_rank: 0, local_size: size, hosts: 1, keeps_going: false, neighbourhood }
    }
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Processes can share memory if they have the same kernel, and see the same processes and segments. A host's name does not
/// tell: its clones and its containers may have it too.
pub(super) fn memory_domain() -> u64 {
    let namespaces = ["pid", "ipc"].map(|kind| std::fs::read_link(format!("/proc/self/ns/{kind}")).ok());
    digest((std::fs::read("/proc/sys/kernel/random/boot_id").ok(), namespaces))
}

/// It is the same in every process.
pub(super) fn digest(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

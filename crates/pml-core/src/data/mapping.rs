//! A shared region in this process's own memory.

use std::fmt;

use shmem::MappedRegion;

use super::Descriptor;
use crate::{Error, Result};

/// A region that was [allocated as shared](crate::Pml::allocate_shared), for plain loads and stores. It may outlive the
/// region, whose contents are gone then.
#[doc(alias = "MPI_Win_shared_query")]
pub struct Mapping(MappedRegion);

impl Descriptor {
    /// Maps the region into this process, which must be its owner or on its owner's host.
    pub fn map(&self) -> Result<Mapping> {
        let terms = self.terms;
        let mapped = MappedRegion::open(terms.process, terms.place, terms.seal());
        mapped.map(Mapping).ok_or(Error::Descriptor("its region is not in this host's shared memory"))
    }
}

impl Mapping {
    /// The region's bytes, which start a page.
    #[inline]
    pub fn memory(&self) -> *mut [u8] {
        self.0.memory()
    }

    /// The memory, until the region ends.
    #[inline]
    pub(crate) fn live_memory(&self) -> Option<*mut [u8]> {
        self.0.live_memory()
    }
}

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mapping({} bytes)", self.memory().len())
    }
}

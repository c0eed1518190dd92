//! Regions: entries on the data portal that report nothing. Portals itself checks the initiator and
//! the operation, and drops whatever names a region that is gone.

use std::hash::{BuildHasher, RandomState};

use pml_core::backend::{Key, Outcome, Posted, Registration, Token};
use pml_core::one_sided::Access;
use pml_core::{Error, Result};
use portals4::{Criteria, Entry, EntryHandle, List, Options, Provider, Unlinked};
use slab::Slab;

use crate::user_ptr::UserPtr;
use crate::wire::RegionId;
use crate::{Portals4, core_error};

#[repr(C, align(64))]
struct CacheLine([u8; 64]);

struct Region {
    entry: EntryHandle,
    linked: bool,
    /// Its capacity is the region, if we allocated that.
    _memory: Vec<CacheLine>,
}

pub(crate) struct Regions {
    table: Slab<Region>,
    /// Starts at random, so that a later instance on the same portals does not repeat an id.
    made: u64,
    /// Those that were in use when they were deregistered.
    closing: Vec<(Key, Token)>,
}

impl Regions {
    pub(crate) fn new() -> Self {
        Self { table: Slab::new(), made: RandomState::new().hash_one(()), closing: Vec::new() }
    }

    pub(crate) fn on_linked(&mut self, index: usize) {
        self.table[index].linked = true;
    }

    pub(crate) fn are_closing(&self) -> bool {
        !self.closing.is_empty()
    }
}

impl<P: Provider> Portals4<P> {
    /// # Safety
    ///
    /// As for [`OneSided::register`](pml_core::backend::OneSided::register).
    pub(super) unsafe fn link_region(
        &mut self,
        start: Option<*mut u8>,
        len: usize,
        access: Access,
    ) -> Result<Registration> {
        if self.regions.table.len() == self.sizing.regions {
            return Err(Error::TooManyRegions(self.sizing.regions));
        }
        let mut memory: Vec<CacheLine> = Vec::new();
        if start.is_none() {
            memory
                .try_reserve_exact(len.div_ceil(size_of::<CacheLine>()))
                .map_err(|_| Error::OutOfMemory(len))?;
        }
        self.regions.made = self.regions.made.wrapping_add(1);
        let (index, id) = (self.regions.table.vacant_key(), RegionId::new(self.regions.made));
        let mut options = Options::REPORT_LINK;
        options.set(Options::GET, access.reads());
        options.set(Options::PUT, access.writes());
        let source = access.peer().map(|peer| self.processes[peer.index()]);
        let start = start.unwrap_or(memory.as_mut_ptr().cast());
        let criteria = Criteria { bits: id.0, ignore: 0, source };
        let entry = Entry { start, len, criteria, options, min_free: 0, user: UserPtr::Region(index).pack() };
        // SAFETY: the caller's promise, and our own memory stays until the entry is unlinked.
        let entry =
            unsafe { self.provider.append(self.portals.data, List::Priority, entry) }.map_err(core_error)?;
        self.regions.table.insert(Region { entry, linked: false, _memory: memory });
        // On hardware, a peer's put could beat the entry to its list.
        let linked = self.wait_until(|backend| backend.regions.table[index].linked.then_some(()));
        self.note_failure(linked);
        Ok(Registration::new(Key(index as u64), start, id.0.to_le_bytes().to_vec()))
    }

    pub(super) fn close_region(&mut self, region: Key, token: Token) -> Result<Posted> {
        if self.unlink_region(region)? {
            return Ok(Posted::Done);
        }
        self.regions.closing.push((region, token));
        self.deferred.due = true;
        Ok(Posted::Pending)
    }

    pub(crate) fn unlink_closing_regions(&mut self) -> Result<()> {
        for (region, token) in std::mem::take(&mut self.regions.closing) {
            if self.close_region(region, token)? == Posted::Done {
                self.finish(token, Outcome::Done);
            }
        }
        Ok(())
    }

    fn unlink_region(&mut self, Key(index): Key) -> Result<bool> {
        let gone = self.provider.unlink(self.regions.table[index as usize].entry).map_err(core_error)?
            == Unlinked::Yes;
        if gone {
            self.regions.table.remove(index as usize);
        }
        Ok(gone)
    }
}

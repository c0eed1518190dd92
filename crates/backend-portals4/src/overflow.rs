//! The overflow list, where unexpected messages land.

use pml_core::Result;
use portals4::{Criteria, Entry, Event, List, Options, Provider};

use crate::user_ptr::UserPtr;
use crate::wire::Protocol;
use crate::{Portals4, core_error};

impl<P: Provider> Portals4<P> {
    pub(crate) fn link_overflow_entries(&mut self) -> Result<()> {
        let entry = Entry {
            start: std::ptr::null_mut(),
            len: 0,
            criteria: Criteria { bits: Protocol::HEADER_ONLY, ignore: !Protocol::HEADER_ONLY, source: None },
            options: Options::PUT,
            min_free: 0,
            user: UserPtr::HeaderOnlyEntry.pack(),
        };
        // SAFETY: the entry has no memory.
        unsafe { self.provider.append(self.portals.messages, List::Overflow, entry) }.map_err(core_error)?;
        self.link_emptied_blocks()
    }

    pub(crate) fn link_emptied_blocks(&mut self) -> Result<()> {
        let with_payload = Criteria { bits: 0, ignore: !Protocol::HEADER_ONLY, source: None };
        while let Some(entry) = self.overflow.next_emptied(with_payload, Options::empty(), UserPtr::Block) {
            // SAFETY: the block is empty, and outlives the provider.
            unsafe { self.provider.append(self.portals.messages, List::Overflow, entry) }
                .map_err(core_error)?;
        }
        Ok(())
    }

    /// Lets `copy` read the payload of an unexpected message, then frees its space and its credits.
    #[inline]
    pub(crate) fn copy_out(&mut self, event: &Event, copy: impl FnOnce(&[u8])) -> Result<()> {
        let stored = Protocol::of(event.bits).stored(event.sent);
        if stored > 0 {
            self.overflow.copy_out(self.overflow.holding(event), event, stored, copy)?;
            self.deferred.due |= self.overflow.any_emptied();
        }
        self.owe(event.initiator, stored);
        Ok(())
    }
}

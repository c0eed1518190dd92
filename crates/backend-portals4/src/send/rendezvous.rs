//! The sender's half of the rendezvous: exposing a long message to its receiver's gets. A long eager message is
//! exposed too, in case it is unexpected.

use pml_core::Result;
use pml_core::backend::{Buffer, Token};
use portals4::{Criteria, Entry, EntryHandle, List, Options, Provider, Unlinked};

use super::{Answer, Stage};
use crate::config::LongProtocol;
use crate::packing::Memory;
use crate::user_ptr::UserPtr;
use crate::wire::{Protocol, Terms};
use crate::{Portals4, core_error};

/// An entry on the data portal.
#[derive(Clone, Copy)]
pub(super) enum Exposure {
    Whole(EntryHandle),
    /// This many bytes of a staged message.
    Chunk(EntryHandle, usize),
}

/// What waits for an entry to be unlinked.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Finish(Token, Answer),
    /// The staged chunk at this offset.
    Expose(Token, usize),
}

impl<P: Provider> Portals4<P> {
    pub(super) fn long_protocol(&self, buffer: Buffer, terms: &Terms) -> Protocol {
        let fits_one_put = buffer.len() <= terms.longest_put as usize && buffer.contiguous().is_some();
        let is_exposable = self.sizing.packs || self.in_place(buffer).is_some();
        match self.sizing.long_protocol {
            _ if self.sends.free_exposure_entries == 0 || !is_exposable => Protocol::Staged,
            LongProtocol::Staged => Protocol::Staged,
            LongProtocol::Eager if fits_one_put => Protocol::Eager,
            // With no first piece there is nothing for an overflow block to hold.
            LongProtocol::Eager | LongProtocol::Rendezvous if terms.short_limit == 0 => Protocol::Staged,
            LongProtocol::Eager | LongProtocol::Rendezvous => Protocol::Rendezvous,
        }
    }

    /// Exposes the whole buffer. If the library has no entry after all, the send is staged.
    pub(super) fn expose_whole(&mut self, token: Token) -> Result<bool> {
        let buffer = self.sends.get(token).buffer;
        let Some(entry) =
            self.exposable(token, buffer).map_or(Ok(None), |memory| self.expose(token, memory))?
        else {
            self.sends.get(token).protocol = Protocol::Staged;
            return Ok(false);
        };
        self.sends.free_exposure_entries -= 1;
        let send = self.sends.get(token);
        (send.exposure, send.stage) = (Some(Exposure::Whole(entry)), Stage::Linking);
        Ok(true)
    }

    /// Opens a send's memory to its receiver alone, under the send's id.
    pub(super) fn expose(&mut self, token: Token, (start, len, kind): Memory) -> Result<Option<EntryHandle>> {
        let id = self.id_of(token);
        let send = self.sends.get(token);
        let entry = Entry {
            start,
            len,
            criteria: Criteria { bits: id.get(), ignore: 0, source: Some(send.target) },
            options: Options::GET | Options::REPORT_LINK | kind,
            min_free: 0,
            user: UserPtr::Exposure(token).pack(),
        };
        // SAFETY: the send finishes only after the entry has been unlinked.
        match unsafe { self.provider.append(self.portals.data, List::Priority, entry) } {
            Err(portals4::Error::NoSpace) => Ok(None),
            appended => appended.map(Some).map_err(core_error),
        }
    }

    pub(crate) fn on_exposed(&mut self, token: Token) {
        // Its receiver may have died meanwhile.
        let Some(send) = &mut self.sends.table[token.index()] else { return };
        match send.exposure {
            Some(Exposure::Chunk(_, len)) => self.announce_chunk(token, len),
            _ => send.stage = Stage::Exposed,
        }
    }

    /// A library may hold an entry for a moment after its last reply has arrived.
    pub(crate) fn unlink_spent_exposures(&mut self) -> Result<()> {
        let mut index = 0;
        while let Some(&(exposure, ending)) = self.sends.spent.get(index) {
            let (entry, free) = match exposure {
                Exposure::Whole(entry) => (entry, &mut self.sends.free_exposure_entries),
                Exposure::Chunk(entry, _) => (entry, &mut self.sends.free_staging_entries),
            };
            if self.provider.unlink(entry).map_err(core_error)? == Unlinked::InUse {
                index += 1;
                continue;
            }
            *free += 1;
            self.sends.spent.swap_remove(index);
            match ending {
                Ending::Finish(token, answer) => self.finish(token, answer.outcome()),
                Ending::Expose(token, offset) => self.sends.asked.push_back((token, offset)),
            }
        }
        Ok(())
    }
}

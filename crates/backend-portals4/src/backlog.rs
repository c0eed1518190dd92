//! The software matcher that keeps finite hardware from deadlocking a correct program.
//!
//! It is normally empty. Unexpected messages are *drained* into it, the oldest of all first, when a
//! sender needs the credits that they hold; so every message here is older than any in Portals, and
//! receives and probes look here first. Receives wait in it when match entries run out, and so do
//! all later ones until it has none; so every receive here is newer than any in Portals.

use matching::{Posted, Unexpected};
use pml_core::Result;
use pml_core::backend::{Buffer, Envelope, Token};
use portals4::{Criteria, Event, Process, Provider, Search};
use slab::Slab;

use crate::Portals4;
use crate::recv::Matched;
use crate::wire::Header;

/// A message that has been taken out of Portals.
pub(crate) struct Stored {
    from: Process,
    bits: u64,
    header: Header,
    /// As much of it as came with the put.
    payload: Vec<u8>,
}

impl Stored {
    pub(crate) fn envelope(&self) -> Envelope {
        self.header.envelope(self.bits)
    }
}

#[derive(Default)]
pub(crate) struct Backlog {
    /// Their tokens' indexes.
    pub(crate) receives: Posted<Process, usize>,
    /// The keys of the stored messages that nobody has claimed.
    pub(crate) messages: Unexpected<Process, usize>,
    stored: Slab<Stored>,
    /// Memory for the next payloads, so that a loop of matched probes does not allocate.
    spares: Vec<Vec<u8>>,
}

impl Backlog {
    const SPARES: usize = 64;

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.receives.is_empty() & self.messages.is_empty()
    }

    pub(crate) fn message(&self, key: usize) -> &Stored {
        &self.stored[key]
    }

    /// Takes the oldest message that `criteria` accepts out of matching.
    pub(crate) fn take(&mut self, criteria: &Criteria) -> Option<usize> {
        let node = self.messages.find(criteria, |_| true)?;
        Some(self.messages.remove(node))
    }

    /// Forgets the one message from `from` that has this header's id, if it is here.
    pub(crate) fn forget(&mut self, from: Process, bits: u64, id: crate::wire::SendId) -> bool {
        let criteria = Criteria { bits, ignore: 0, source: Some(from) };
        let node = self.messages.find(&criteria, |&key| self.stored[key].header.id == Some(id));
        node.map(|node| self.stored.remove(self.messages.remove(node))).is_some()
    }
}

impl<P: Provider> Portals4<P> {
    /// Moves every unexpected message out of Portals: to a receive that waits here, or else to the
    /// backlog. It ends, because no credits go back meanwhile.
    pub(crate) fn drain(&mut self) -> Result<()> {
        while let Some(event) = self.search(Criteria::ALL, Search::Delete)? {
            if let Some(node) = self.backlog.receives.find(event.initiator, event.bits) {
                let token = Token::from_index(self.backlog.receives.remove(node));
                // SAFETY: the receive's buffer is ours until it finishes.
                unsafe { self.deliver_unexpected(&event, token, self.receives.waiting(token))? };
            } else {
                let key = self.store(&event)?;
                self.backlog.messages.push(event.initiator, event.bits, key);
            }
        }
        Ok(())
    }

    /// Copies out a message whose header a search has deleted.
    pub(crate) fn store(&mut self, event: &Event) -> Result<usize> {
        let mut payload = self.backlog.spares.pop().unwrap_or_default();
        self.copy_out(event, |bytes| payload.extend_from_slice(bytes))?;
        let stored =
            Stored { from: event.initiator, bits: event.bits, header: Header::unpack(event.header), payload };
        Ok(self.backlog.stored.insert(stored))
    }

    /// Gives a stored message to a receive.
    ///
    /// # Safety
    ///
    /// `buffer` must be ours until the receive finishes.
    pub(crate) unsafe fn deliver_stored(&mut self, key: usize, token: Token, buffer: Buffer) -> Result<()> {
        let Stored { from, bits, header, mut payload } = self.backlog.stored.remove(key);
        // SAFETY: the caller's promise.
        let landed = unsafe { buffer.unpack(0, &payload) };
        if self.backlog.spares.len() < Backlog::SPARES {
            payload.clear();
            self.backlog.spares.push(payload);
        }
        self.on_matched(token, buffer, Matched { from, bits, header, landed, sender_knows: false })
    }
}

//! Probes and claims: the backlog first, then a search of Portals' unexpected headers.

#![forbid(unsafe_code)]

use pml_core::Result;
use pml_core::backend::Envelope;
use portals4::{Criteria, Event, EventKind, Provider, Search};

use crate::user_ptr::UserPtr;
use crate::wire::Header;
use crate::{Portals4, core_error};

impl<P: Provider> Portals4<P> {
    pub(crate) fn peek(&mut self, criteria: Criteria) -> Result<Option<Envelope>> {
        let may_search = self.update_backlog()?;
        if let Some(node) = self.backlog.messages.find(&criteria, |_| true) {
            let key = *self.backlog.messages.item(node);
            return Ok(Some(self.backlog.message(key).envelope()));
        }
        let found = if may_search { self.search(criteria, Search::Only)? } else { None };
        Ok(found.map(|event| Header::unpack(event.header).envelope(event.bits)))
    }

    /// Takes a message out of matching, and gives the key that it is stored under.
    pub(crate) fn take(&mut self, criteria: Criteria) -> Result<Option<usize>> {
        let may_search = self.update_backlog()?;
        match self.backlog.take(&criteria) {
            None if may_search => {
                self.search(criteria, Search::Delete)?.map(|event| self.store(&event)).transpose()
            }
            key => Ok(key),
        }
    }

    /// Whether a search can be believed. Portals does not know the receives that wait in the
    /// backlog, so while there are any, it might show a message that belongs to one of them.
    fn update_backlog(&mut self) -> Result<bool> {
        if !self.backlog.receives.is_empty() {
            self.drain()?;
        }
        Ok(self.backlog.receives.is_empty())
    }

    /// Searches, and waits for the answer: no append or other search may come between.
    pub(crate) fn search(&mut self, criteria: Criteria, search: Search) -> Result<Option<Event>> {
        self.provider
            .search(self.portals.messages, criteria, search, UserPtr::Search.pack())
            .map_err(core_error)?;
        let event = self.wait_until(|backend| backend.searched.take())?;
        Ok((event.kind != EventKind::NotFound).then_some(event))
    }
}

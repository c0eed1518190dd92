//! Giving an instance's portals back to the library.

#![forbid(unsafe_code)]

use std::time::Instant;

use portals4_sys::PML_IS_BULL;

use super::resources::Resources;
use super::{System, TIMEOUT};
use crate::{Criteria, EntryHandle, EventKind, Provider, Result, Search};

impl System {
    /// Says whether the library has none of our memory left.
    pub(super) fn try_to_vacate(&mut self) -> bool {
        if self.live.as_ref().is_none_or(|live| live.resources.is_none()) {
            return true;
        }
        self.is_stopped = true;
        if let Err(error) = self.vacate() {
            tracing::debug!(%error, "cannot empty the portals");
        }
        self.is_vacant()
    }

    pub(super) fn release(&mut self) {
        if self.live.as_ref().is_some_and(|live| live.resources.is_some()) {
            if !(if self.is_stopped { self.is_vacant() } else { self.try_to_vacate() }) {
                // The library still has our memory, and may yet report to our queue. On Bull's, freeing
                // would wait for ever, and any further progress, by any instance, could touch that memory.
                if PML_IS_BULL {
                    self.live().share.interface.poison();
                }
                return std::mem::forget(self.live.take());
            }

            let live = self.live();
            if !live.resources.as_mut().is_some_and(Resources::free_portals) {
                live.share.leak_portals();
            }
        }
        self.live = None;
    }

    fn is_vacant(&mut self) -> bool {
        self.in_flight == 0 && self.live().entries.users().is_empty()
    }

    /// Takes our entries and unexpected headers off the portals, so that they can be freed.
    fn vacate(&mut self) -> Result<()> {
        let start = Instant::now();
        while !self.is_vacant() && start.elapsed() < TIMEOUT {
            for portal in self.live().share.portals.clone() {
                self.events.clear();
                while self.events.iter().all(|event| event.kind != EventKind::NotFound)
                    && start.elapsed() < TIMEOUT
                {
                    self.events.clear();
                    self.search(portal, Criteria::ALL, Search::Delete, 0)?;
                    self.pull_until_empty()?;
                }
            }
            self.live()
                .entries
                .users()
                .into_iter()
                .try_for_each(|user| self.unlink(EntryHandle(user)).map(drop))?;
        }
        Ok(())
    }
}

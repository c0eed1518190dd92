//! Handing each event to the protocol that it belongs to.

use pml_core::backend::{Events, Outcome};
use pml_core::{Error, Result};
use portals4::{Event, EventKind, Failure, List, Provider};

use crate::subject::Subject;
use crate::{Portals4, lift};

impl<P: Provider> Portals4<P> {
    /// Inside `progress`, an active message can go straight to the core.
    #[inline(never)]
    pub(crate) fn handle_in_progress(&mut self, event: &Event, mut events: Events<'_>) -> Result<()> {
        match Subject::active_block(event.user) {
            Some(block) if event.kind == EventKind::Put => self.on_piece(block, event, Some(&mut events)),
            _ => self.handle(*event),
        }
    }

    /// Takes note of an event. It never calls the provider.
    #[inline(never)]
    pub(crate) fn handle(&mut self, event: Event) -> Result<()> {
        match (event.kind, Subject::unpack(event.user)) {
            (EventKind::Failed(Failure::Undeliverable), Some(subject))
                if self.on_undeliverable(subject, &event) => {}
            (
                EventKind::Put | EventKind::PutOverflow,
                Some(Subject::Receive(token) | Subject::BouncedReceive(token)),
            ) => self.on_message(token, &event)?,
            (EventKind::Put, Some(Subject::ActiveBlock(block))) => self.on_piece(block, &event, None)?,
            (_, Some(Subject::Transfer(target, token))) => self.on_transferred(target, token, &event)?,
            (EventKind::Put, Some(Subject::ControlEntry)) => self.on_control(&event)?,
            (EventKind::Sent | EventKind::Ack(_), Some(Subject::ShortPut(target, token))) => {
                self.leave_window(target);
                self.finish(token, Outcome::Done);
            }
            (EventKind::Sent | EventKind::Ack(_), Some(Subject::ControlPut(target))) => {
                self.leave_window(target)
            }
            (EventKind::Ack(list), Some(Subject::AckedPut(target, token))) => {
                self.leave_window(target);
                self.on_ack(token, list);
            }
            (EventKind::Sent, Some(Subject::AckedPut(target, token))) => {
                self.leave_window(target);
                self.on_ack(token, List::Overflow);
            }
            (EventKind::Reply, Some(Subject::Get(target, token))) => {
                self.leave_window(target);
                self.on_reply(token, event.kept)?;
            }
            (EventKind::Link, Some(Subject::Exposure(token))) => self.on_exposed(token),
            (EventKind::Link, Some(Subject::Block(index))) => self.overflow.on_linked(index),
            (EventKind::Link, Some(Subject::ActiveBlock(index))) => self.arrivals.blocks.on_linked(index),
            (EventKind::Link, Some(Subject::Region(index))) => self.regions.on_linked(index),
            (EventKind::Found | EventKind::NotFound | EventKind::PutOverflow, Some(Subject::Search)) => {
                self.searched = Some(event)
            }
            (EventKind::Failed(failure), None) => return Err(Error::Fabric(format!("Portals: {failure}"))),
            (EventKind::Failed(failure), Some(subject)) => {
                return Err(Error::Fabric(format!("Portals: {failure}, in {subject:?}")));
            }
            (kind, subject) => {
                return Err(Error::Fabric(format!("Portals: unexpected event {kind:?} for {subject:?}")));
            }
        }
        Ok(())
    }

    /// Empties the event queue, and says whether there was anything in it.
    pub(crate) fn handle_all(&mut self) -> Result<bool> {
        let mut any = false;
        while let Some(&event) = self.provider.event().map_err(lift)? {
            self.handle(event)?;
            any = true;
        }
        Ok(any)
    }

    /// Handles events until `ready` has something. Only for what the local interface answers.
    pub(crate) fn wait_until<T>(&mut self, mut ready: impl FnMut(&mut Self) -> Option<T>) -> Result<T> {
        loop {
            if let Some(value) = ready(self) {
                return Ok(value);
            }
            match self.provider.event().map_err(lift)?.copied() {
                Some(event) => self.handle(event)?,
                None if self.provider.progress().map_err(lift)? => self.chores.stirred = true,
                None => std::thread::yield_now(),
            }
        }
    }
}
